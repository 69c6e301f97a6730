"""The whole of a diff, of profiles or of memory snapshots, for the command and the export key."""

from opscope_engine.analysis.diff.comparison import Comparison, compare
from opscope_engine.analysis.diff.operators import Matching
from opscope_engine.analysis.snapshot.changes import SnapshotChange, compare_snapshots
from opscope_engine.query.profile import Selection
from opscope_tui.present.diff import diff_blocks, note_blocks
from opscope_tui.present.document import Block, Heading
from opscope_tui.present.sides import side_names
from opscope_tui.present.snapshot import snapshot_diff_blocks


def compared(base: Selection, new: Selection, by: Matching | None = None) -> Comparison | SnapshotChange:
    of_memory = base.has("allocator_trace") or new.has("allocator_trace")
    return compare_snapshots(base, new) if of_memory else compare(base, new, by)


def diff_document(
    change: Comparison | SnapshotChange, form: str, most: int, limit_percent: float | None = None
) -> list[Block]:
    """A page has a title, and text leaves its notes to stderr."""
    title = [Heading(" → ".join(side_names(change.base, change.new)), level=1)] if form == "html" else []
    if isinstance(change, SnapshotChange):
        return [*title, *snapshot_diff_blocks(change, most, limit_percent)]
    notes = [] if form == "text" else note_blocks(change)
    return [*title, *diff_blocks(change, most, limit_percent), *notes]
