"""The last request for memory that failed, in a snapshot or a trace, and what held the memory then."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from opscope_engine.analysis.memory import MemorySummary, live_at_peak, moment_of
from opscope_engine.analysis.snapshot.history import history
from opscope_engine.analysis.snapshot.holders import Stack, by_site, site, stacks, telling
from opscope_engine.analysis.snapshot.segments import layout
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.table import Table

_JSON_ROWS = 5


class OutOfMemory(Struct, frozen=True):
    failures: int
    requested_bytes: int
    allocated_bytes: int | None
    reserved_bytes: int | None
    device_free_bytes: int | None
    """What the device had left, outside the allocator. Only a snapshot records it."""
    largest_free_block_bytes: int | None = None
    asked_by: str | None = None
    went_on: bool = False
    """Whether allocations followed, so that the program may have caught the error."""
    holders: Table | None = None
    """What was live, largest first. The first column names it."""
    entry: int | None = None
    stack: Stack = ()
    moment: MemorySummary | None = None
    """In a trace, its time and step."""

    @property
    def cached_bytes(self) -> int | None:
        """Reserved by the allocator, and not in use."""
        if self.reserved_bytes is None or self.allocated_bytes is None:
            return None
        return max(self.reserved_bytes - self.allocated_bytes, 0)

    @property
    def is_fragmented(self) -> bool:
        """Whether enough was free, had it been in one piece."""
        cached_bytes, free_bytes = self.cached_bytes or 0, self.device_free_bytes or 0
        return free_bytes < self.requested_bytes <= cached_bytes + free_bytes

    def largest_holders(self, most: int) -> list[tuple[str, int]]:
        holders = self.holders
        return [] if holders is None else [(row[holders.columns[0].key], row["bytes"]) for row in holders.page(0, most)]

    def as_json(self) -> dict[str, Any]:
        figures = {name: value for name, value in asdict(self).items() if name not in ("holders", "moment")}
        return figures | {"holders": [{"name": name, "bytes": size} for name, size in self.largest_holders(_JSON_ROWS)]}


def out_of_memory(selection: Selection) -> OutOfMemory | None:
    return _last_failure(selection.whole) if selection.has("out_of_memory") else None


def telling_entry(selection: Selection) -> int:
    """Where to look first in a snapshot: at its failed request, or else at its peak."""
    failure = out_of_memory(selection)
    return failure.entry if failure and failure.entry is not None else history(selection).peak_entry


@remembered
def _last_failure(selection: Selection) -> OutOfMemory | None:
    rows = selection.records("""
        SELECT *, count(*) OVER () AS failures FROM out_of_memory ORDER BY entry DESC, time_ns DESC LIMIT 1""")
    if not rows:
        return None
    row, entry = rows[0], rows[0]["entry"]
    keys = ("failures", "bytes", "allocated_bytes", "reserved_bytes", "device_free_bytes")
    failure = OutOfMemory(*(row[key] for key in keys))
    if entry is None:
        return _in_trace(selection, failure, row["time_ns"])
    stack = () if row["stack_id"] is None else telling(stacks(selection)[row["stack_id"]])
    return replace(
        failure,
        largest_free_block_bytes=layout(selection, entry).largest_free_block_bytes,
        asked_by=site(stack) if stack else None,
        went_on=selection.value(f"SELECT count(*) > 0 FROM allocator_lives WHERE alloc_entry > {entry}"),
        holders=by_site(selection, entry),
        entry=entry,
        stack=stack,
    )


def _in_trace(selection: Selection, failure: OutOfMemory, time_ns: int) -> OutOfMemory:
    moment = moment_of(selection, "allocator", time_ns, failure.allocated_bytes or 0)
    holders = live_at_peak(selection, moment, "Live")
    return replace(
        failure,
        asked_by=selection.value(f"""
            SELECT arg_min(name, depth) FROM host_spans
            WHERE category = 'operator' AND {time_ns} BETWEEN start_ns AND start_ns + dur_ns
                AND thread = (SELECT any_value(thread) FROM out_of_memory WHERE time_ns = {time_ns})"""),
        went_on=bool(
            selection.value(f"SELECT count(*) FROM allocations WHERE component = 'allocator' AND alloc_ns > {time_ns}")
        ),
        holders=holders if isinstance(holders, Table) else None,
        moment=moment,
    )
