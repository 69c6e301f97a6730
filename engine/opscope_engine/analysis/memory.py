"""Memory over time, its peak, and what holds it. One recorded component at a time, as they overlap."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.analysis.call_tree import host_steps, host_window, in_host_window
from opscope_engine.core.intervals import Ints, Span, cell_edges, highest_held
from opscope_engine.core.sql import literal
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.steps import StepWindows, step_at_sql
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, Table, list_table

BEFORE_CAPTURE = "(made before the capture)"
NO_OPERATOR = "(outside any operator)"

_PARTS = {"PTA+GE": ("allocator", "GE")}
_MAKER = f"CASE WHEN alloc_ns IS NULL THEN '{BEFORE_CAPTURE}' ELSE coalesce(name, '{NO_OPERATOR}') END"
_OPERATOR = Column("operator", "Operator")
_BLOCKS = Column("count", "Blocks", Unit.COUNT)


class MemorySummary(Struct, frozen=True):
    component: str
    peak_bytes: int
    """The most allocated, or the most reserved where a component records only that."""
    is_reserved: bool
    peak_ns: int
    peak_offset_ns: int
    """The peak's time from the device's first task."""
    peak_step: int | None
    reserved_bytes: int | None
    """The most reserved."""
    capacity_bytes: int | None


class MemoryTotals(Struct, frozen=True):
    """The peaks, and the state at the end. Only a snapshot has free blocks."""

    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None
    allocated_bytes: int | None
    reserved_bytes: int | None
    largest_free_block_bytes: int | None = None


class Series(Struct, frozen=True, eq=False):
    """Samples of memory use. A value holds from its sample to the next."""

    time_ns: Ints
    bytes: Ints

    def at(self, times_ns: Ints) -> Ints:
        """The value at each time, or -1 before the first sample."""
        return np.append(-1, self.bytes)[np.searchsorted(self.time_ns, times_ns, side="right")]

    def highest(self, span: Span, cells: int) -> list[int]:
        """The highest value in each of `cells` equal parts of the span, or -1 where nothing is known yet."""
        return list(highest_held(self.time_ns, self.bytes, cell_edges(span, cells), before=-1).tolist())


class MemoryCurve(NamedTuple):
    span: Span
    allocated: Series
    reserved: Series


@remembered
def components(selection: Selection) -> Table:
    """The recorded components: the device's largest allocated total first, and the host's memory last."""
    columns = (
        Column("component", "Component"),
        Column("allocated_bytes", "Peak allocated", Unit.BYTES),
        Column("reserved_bytes", "Peak reserved", Unit.BYTES),
        Column("samples", "Samples", Unit.COUNT),
    )
    rows = selection.records(f"""
        SELECT component, max(allocated_bytes) AS allocated_bytes, max(reserved_bytes) AS reserved_bytes,
            count(*) AS samples
        FROM ({_samples_sql(selection)}) WHERE {in_host_window(selection, "time_ns")}
            AND component IS NOT NULL AND coalesce(allocated_bytes, reserved_bytes) IS NOT NULL
        GROUP BY component ORDER BY component = 'host', 2 DESC, 3 DESC, component != 'allocator', component""")
    return list_table(columns, rows)


@remembered
def memory_summary(selection: Selection, component: str | None = None) -> MemorySummary | Unavailable:
    if selection.has("allocator_trace"):
        return Unavailable("A snapshot has entries in place of times: use `snapshot_history`.")
    if not selection.has("memory") and not selection.has("allocations"):
        return selection.lacks("memory", "No memory use was recorded.")
    found = next((row for row in components(selection) if component in (None, row["component"])), None)
    if found is None:
        return Unavailable("No memory use was recorded in the selected time.")
    column = "reserved_bytes" if found["allocated_bytes"] is None else "allocated_bytes"
    peak_ns = selection.value(f"""
        SELECT min(time_ns) FROM ({_samples_sql(selection)}) WHERE component = {literal(found["component"])}
            AND {column} = {found[column]} AND {in_host_window(selection, "time_ns")}""")
    peak = moment_of(selection, found["component"], peak_ns, found[column])
    return replace(peak, is_reserved=column == "reserved_bytes", reserved_bytes=found["reserved_bytes"])


def moment_of(selection: Selection, component: str, time_ns: int, allocated_bytes: int) -> MemorySummary:
    """Any instant, described as the peak is."""
    [step], [in_step] = StepWindows.of(host_steps(selection.whole)).at(np.array([time_ns]))
    offset_ns = time_ns - _origin_ns(selection, time_ns)
    capacity_bytes = None if component == "host" else selection.device.chip.memory_bytes
    in_which = int(step) if in_step else None
    return MemorySummary(component, allocated_bytes, False, time_ns, offset_ns, in_which, None, capacity_bytes)


def memory_totals(selection: Selection) -> MemoryTotals | None:
    """Of the first of the `components`, in the selected time."""
    if not (selection.has("memory") or selection.has("allocations")) or not len(components(selection)):
        return None
    [first] = components(selection).page(0, 1)
    curve = memory_curve(selection, first["component"])
    window = host_window(selection)
    end_ns = np.array([window.end_ns - 1 if window else np.iinfo(np.int64).max])
    last = (int(series.at(end_ns)[0]) for series in (curve.allocated, curve.reserved))
    return MemoryTotals(first["allocated_bytes"], first["reserved_bytes"], *(None if n < 0 else n for n in last))


def memory_curve(selection: Selection, component: str) -> MemoryCurve:
    allocated, reserved = (_series(selection.whole, component, f"{kind}_bytes") for kind in ("allocated", "reserved"))
    times = allocated.time_ns if len(allocated.time_ns) else reserved.time_ns
    return MemoryCurve(host_window(selection) or Span(int(times[0]), int(times[-1]) + 1), allocated, reserved)


def live_at_peak(selection: Selection, peak: MemorySummary, title: str = "Live at peak") -> Table | Unavailable:
    """The allocations live at the peak, by operator. What they leave of the peak is a row of its own."""
    rows = selection.records(f"""
        SELECT {_MAKER} AS operator, sum(bytes)::BIGINT AS bytes, count(*) AS count, max(bytes) AS largest_bytes
        FROM {_allocations_sql(peak.component)} AND {_live_at(peak.peak_ns)} GROUP BY 1 ORDER BY 1""")
    if not rows:
        return Unavailable(f"No single allocations of {peak.component} were recorded at the peak.")
    made = [row for row in rows if row["operator"] != BEFORE_CAPTURE]
    if (rest_bytes := peak.peak_bytes - sum(row["bytes"] for row in made)) > 0:
        made.append({"operator": BEFORE_CAPTURE, "bytes": rest_bytes, "count": None, "largest_bytes": None})
    columns = (
        _OPERATOR,
        Column("bytes", title, Unit.BYTES),
        Column("share", "Share", Unit.SHARE, meaning="of the peak"),
        _BLOCKS,
        Column("largest_bytes", "Largest", Unit.BYTES),
    )
    shares = [row | {"share": row["bytes"] / peak.peak_bytes if peak.peak_bytes else None} for row in made]
    return list_table(columns, shares).sorted("bytes")


def kept_across_steps(selection: Selection, component: str) -> Table | Unavailable:
    """Allocations that outlive the step that made them, by operator."""
    steps = host_steps(selection.whole)
    if not steps:
        return selection.lacks("steps", "No steps were recorded.")
    columns = (
        _OPERATOR,
        Column("bytes", "Outlives its step", Unit.BYTES, meaning="summed over the steps"),
        Column("unfreed_bytes", "Never freed", Unit.BYTES, meaning="still live when the capture ended"),
        _BLOCKS,
        Column("steps", "Steps", Unit.COUNT, meaning="how many steps left some behind"),
    )
    return selection.table(
        columns,
        f"""SELECT {_MAKER} AS operator, sum(bytes)::BIGINT AS bytes, count(*) AS count, count(DISTINCT step) AS steps,
            coalesce(sum(bytes) FILTER (free_ns IS NULL), 0)::BIGINT AS unfreed_bytes
        FROM ({_kept_sql(selection, component)}) GROUP BY 1 ORDER BY 1""",
    ).sorted("bytes")


def memory_by_step(selection: Selection, component: str) -> Table | Unavailable:
    """Each step's peak and growth. Steady growth is the mark of a leak."""
    steps, series = host_steps(selection.whole), _series(selection.whole, component, "allocated_bytes")
    if not steps or not len(series.bytes):
        return selection.lacks("steps", "No steps were recorded.")
    rows = []
    for step, span in steps.items():
        first, last = (None if size < 0 else size for size in series.at(np.array(span) - 1).tolist())
        peak = series.highest(span, 1)[0]
        growth = None if first is None or last is None else last - first
        rows.append({"step": step, "peak_bytes": None if peak < 0 else peak, "end_bytes": last, "growth_bytes": growth})
    columns = (
        Column("step", "Step", Unit.ID),
        Column("peak_bytes", "Peak", Unit.BYTES),
        Column("end_bytes", "Live at its end", Unit.BYTES),
        Column("growth_bytes", "Growth", Unit.BYTES, meaning="from its start to its end"),
    )
    return list_table(columns, rows)


def single_allocations(selection: Selection, peak: MemorySummary, operator: str, *, kept: bool) -> Table:
    """An operator's allocations that are live at the peak, or else those `kept` across steps."""
    live = f"FROM {_allocations_sql(peak.component)} AND {_live_at(peak.peak_ns)}"
    columns = (
        Column("bytes", "Size", Unit.BYTES),
        Column("offset_ns", "Made at", Unit.NS, meaning="from the device's first task"),
        Column("held_ns", "Held for", Unit.NS, meaning="unknown if it began before the capture, or outlived it"),
        Column("component", "Component"),
        Column("thread", "Thread"),
    )
    return selection.table(
        columns,
        f"""SELECT *, alloc_ns - {_origin_ns(selection, peak.peak_ns)} AS offset_ns, free_ns - alloc_ns AS held_ns
        FROM ({_kept_sql(selection, peak.component) if kept else live}) WHERE {_MAKER} = {literal(operator)}""",
    ).sorted("bytes")


def older_than_capture(selection: Selection, peak: MemorySummary) -> Table:
    """What is known of the memory that was in use before the capture: the blocks that it freed later, and the rest."""
    rows = selection.records(f"""
        SELECT 'freed during the capture' AS fate, bytes AS block_bytes, count(*) AS count, sum(bytes)::BIGINT AS bytes
        FROM {_allocations_sql(peak.component)} AND alloc_ns IS NULL AND {_live_at(peak.peak_ns)}
        GROUP BY block_bytes ORDER BY 4 DESC, 2""")
    known = f"SELECT coalesce(sum(bytes), 0) FROM {_allocations_sql(peak.component)} AND {_live_at(peak.peak_ns)}"
    if (rest_bytes := peak.peak_bytes - selection.value(known)) > 0:
        rows.insert(0, {"fate": "never freed", "block_bytes": None, "count": None, "bytes": rest_bytes})
    columns = (Column("fate", "What became of it"), Column("bytes", "Live", Unit.BYTES), _BLOCKS)
    return list_table((*columns, Column("block_bytes", "Each", Unit.BYTES)), rows)


def lifetime(allocation: Row, peak: MemorySummary) -> Span:
    """The span of a row of `single_allocations`. An end outside the capture is replaced by the peak."""
    start_ns, end_ns = (peak.peak_ns if allocation[key] is None else allocation[key] for key in ("alloc_ns", "free_ns"))
    return Span(start_ns, max(end_ns, start_ns + 1))


@remembered
def _series(selection: Selection, component: str, column: str) -> Series:
    samples = selection.arrays(f"""
        SELECT time_ns, {column} AS bytes FROM ({_samples_sql(selection)})
        WHERE component = {literal(component)} AND {column} IS NOT NULL""")
    order = np.argsort(samples["time_ns"], kind="stable")
    return Series(samples["time_ns"][order], samples["bytes"][order])


def _samples_sql(selection: Selection) -> str:
    """The recorded totals, or, in a file with only allocations, their running sum."""
    if selection.has("memory"):
        return "FROM memory WHERE time_ns IS NOT NULL"
    return """
        SELECT component, time_ns, NULL::BIGINT AS reserved_bytes,
            sum(sum(change)) OVER (PARTITION BY component ORDER BY time_ns)::BIGINT AS allocated_bytes
        FROM (
            SELECT component, unnest([alloc_ns, free_ns]) AS time_ns, unnest([bytes, -bytes]) AS change
            FROM allocations WHERE alloc_ns IS NOT NULL)
        WHERE time_ns IS NOT NULL GROUP BY component, time_ns"""


def _allocations_sql(component: str) -> str:
    parts = ", ".join(map(literal, _PARTS.get(component, (component,))))
    return f"allocations WHERE component IN ({parts}) AND bytes IS NOT NULL"


def _live_at(time_ns: int) -> str:
    return f"coalesce(alloc_ns <= {time_ns}, true) AND coalesce(free_ns > {time_ns}, true)"


def _kept_sql(selection: Selection, component: str) -> str:
    steps = ", ".join(f"({step}, {start}, {end})" for step, (start, end) in host_steps(selection.whole).items())
    step, join = step_at_sql(f"(FROM (VALUES {steps}) steps(step, start_ns, end_ns))", "alloc_ns")
    return f"""
        FROM (FROM {_allocations_sql(component)} AND {in_host_window(selection, "alloc_ns")}) {join}
        WHERE {step} IS NOT NULL AND coalesce(free_ns >= end_ns, true)"""


def _origin_ns(selection: Selection, latest_ns: int) -> int:
    """The instant that offsets count from: with no tasks, the first sample."""
    if selection.device.window:
        return selection.origin_ns
    return int(selection.value(f"SELECT least(min(time_ns), {latest_ns}) FROM ({_samples_sql(selection)})"))
