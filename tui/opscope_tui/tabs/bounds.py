"""The Bounds tab: compute time by the pipe that limits it, and the roofline."""

from functools import partial

from msgspec.structs import asdict, replace
from rich.text import Text

from opscope_engine.analysis.bounds import bound_summary
from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.roofline.points import roofline, tasks_of
from opscope_engine.core.units import Unit, duration, percent
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, list_table
from opscope_tui.page import Content, Page
from opscope_tui.present.bars import bar
from opscope_tui.present.bounds import bound_name
from opscope_tui.present.grid import Drawn
from opscope_tui.present.roofline import RATE_CELLS, plot_lines
from opscope_tui.present.split import units_line
from opscope_tui.present.text import Draw, Room, labelled, line, wrapped
from opscope_tui.tabs.ops import launches_page, longest_launch, operators_page

_COLUMNS = (
    Column("name", "Class"),
    Column("total_ns", "Time", Unit.NS),
    Column("share", "Share", Unit.SHARE),
    Column("bar", "", Unit.SHARE),
    Column("weak_share", "Weak", Unit.SHARE, meaning="of its time, in tasks whose pipe is under half busy"),
    Column("tasks", "Tasks", Unit.COUNT),
    Column("top_op_type", "Largest operator"),
)
_MEANINGS = {
    "cube": "The matrix unit is the busiest. That is where a model's time should go.",
    "vector": "The vector unit is the busiest: element-wise work, reductions and normalisation. Fusing helps.",
    "scalar": "Indexing and control flow are the busiest. That is usual in tiny kernels, and a fault in long ones.",
    "mte": "Moving data is the busiest: mte2 loads, mte3 stores, mte1 feeds the cube and fixpipe drains it.",
    None: "AI CPU tasks, and tasks with no pipe ratio above zero. They are outside the shares.",
}

_MOST_OF_IT = 0.5


def bounds_view(selection: Selection) -> Content:
    summary = bound_summary(selection)
    if isinstance(summary, Unavailable):
        accelerator = selection.platform.accelerator
        if accelerator.is_device and not accelerator.has_pipe_counters and selection.has("tasks"):
            return replace(summary, reason=f"{summary.reason} Press v for an estimate from shapes.")
        return summary
    units, largest = selection.units, summary.classes[0]
    rows = [
        asdict(item) | {"name": bound_name(item.bound), "bar": item.share, "weak_share": item.weak_share}
        for item in (*summary.classes, summary.unclassified)
        if item.bound or item.tasks
    ]

    def head(room: Room) -> list[Text]:
        sentence = line(
            (f"{percent(largest.share, 0)} of {duration(summary.classified_ns)} is ", "title"),
            (f"{bound_name(largest.bound)}-bound", largest.bound or "muted"),
            f". {percent(summary.weak_share, 0)} of it is weak: no pipe is half busy there.",
        )
        aicpu = labelled("AI CPU", units_line(units), room.width) if units else []
        return [*wrapped(sentence, room.width), *aicpu, line()]

    def meaning(row: Row) -> Draw:
        return lambda room: wrapped(_MEANINGS[row["bound"]], room.width)

    return Page(
        "",
        head,
        list_table(_COLUMNS, rows),
        {"bar": Drawn(lambda row, width: line((bar(row["bar"] or 0, width), row["bound"] or "muted")), 12, 50)},
        detail=meaning,
        detail_role="fills",
        open=lambda row: operators_page(selection, TaskFilter().where(kind="compute", bound=row["bound"]), row["name"]),
    )


def roofline_view(selection: Selection) -> Content:
    found = roofline(selection)
    if isinstance(found, Unavailable):
        return found
    unplotted = "" if found.points else " Nothing here has both FLOPs and bytes to plot."
    if found.covered_share < _MOST_OF_IT:
        unplotted += " Most compute time is not here: its kernels have no recorded shapes, or no formula."
    return Page(
        f"{percent(found.covered_share, 0)} of compute time",
        head=lambda room: wrapped((found.peaks.source + unplotted, "muted"), room.width, most=3),
        table=found.operators,
        cells=RATE_CELLS,
        detail=lambda row: partial(plot_lines, found, row),
        detail_role="leads" if found.points else "aside",
        open=lambda row: launches_page(selection, tasks_of(row), row["operator"]),
        locate=longest_launch,
    )
