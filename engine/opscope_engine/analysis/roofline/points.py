"""The roofline: each operator and shape by its arithmetic intensity and its rate, under the device's peaks."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.operators import has_shapes, no_tasks
from opscope_engine.analysis.roofline.work import RATES_SQL, rate_columns, task_work
from opscope_engine.core.sql import literal
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.peaks import Peaks
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, Table

# The operators in the last hundredth of the time would stretch the plot's axes over many more powers of ten.
_PLOTTED_SHARE = 0.99
_MAX_POINTS = 2000

_POINT_SQL = f"""
    {RATES_SQL},
    sum(work_flops) FILTER (work_bytes > 0) / sum(work_bytes) FILTER (work_flops > 0) AS intensity,
    sum(work_flops) FILTER (compute_floor_ns > 0) / sum(compute_floor_ns) / 1e3 AS peak_tflops"""


class Point(NamedTuple):
    intensity: float
    """FLOPs a byte."""
    tflops: float


class Roofline(Struct, frozen=True):
    operators: Table
    """A row for each type and shape that has an estimate, longest first. Not all have both coordinates."""
    points: tuple[Point, ...]
    """The points that take nearly all of the time."""
    peaks: Peaks
    covered_share: float
    """Of the summed compute time, the part that has an estimate."""


@remembered
def roofline(selection: Selection) -> Roofline | Unavailable:
    if not selection.has("tasks") or selection.window is None:
        return no_tasks(selection)
    work, rates = task_work(selection), {column.key: column for column in rate_columns(selection)}
    columns = (
        Column("operator", "Operator"),
        Column("input_shapes", "Input shapes"),
        Column("total_ns", "Total", Unit.NS, adds_up=True),
        *(rates.pop(key) for key in ("tflops", "peak_share", "gb_s")),
        Column("intensity", "FLOP/B", Unit.NUMBER, meaning="FLOPs for each byte moved"),
        *rates.values(),
        Column("count", "Count", Unit.COUNT, adds_up=True),
    )
    table = selection.table(
        columns,
        f"""
        SELECT work_operator AS operator, input_shapes, input_dtypes, count(*) AS count,
            sum(dur_ns)::BIGINT AS total_ns, arg_max(task_id, (dur_ns, -task_id)) AS longest_task_id,
            {_POINT_SQL}
        FROM {work.source} WHERE has_work GROUP BY operator, input_shapes, input_dtypes
        ORDER BY total_ns DESC, operator, input_shapes, input_dtypes""",
    )
    if not len(table):
        if has_shapes(selection.whole):
            return Unavailable("No operator here has a formula that fits its recorded shapes.")
        return selection.lacks("shapes", "No input shapes were recorded, so FLOPs and bytes cannot be estimated.")
    covered_share = selection.value(f"""
        SELECT sum(dur_ns) FILTER (has_work) / nullif(sum(dur_ns), 0)
        FROM {work.source} WHERE kind = 'compute'""")
    return Roofline(table, tuple(_main_points(table.page(0, _MAX_POINTS))), selection.peaks, covered_share or 0.0)


def _main_points(rows: list[Row]) -> Iterator[Point]:
    timed = [(point, row["total_ns"]) for row in rows if (point := point_of(row))]
    left_ns = _PLOTTED_SHARE * sum(total_ns for _, total_ns in timed)
    for point, total_ns in timed:
        if left_ns >= 0:
            yield point
        left_ns -= total_ns


def point_of(row: Row) -> Point | None:
    return Point(row["intensity"], row["tflops"]) if row["intensity"] and row["tflops"] else None


def tasks_of(row: Row) -> TaskFilter:
    """The tasks behind a row of `Roofline.operators`: on a GPU, every kernel that its operator launched."""
    name = literal(row["operator"])
    named = TaskFilter(f"op_type = {name} OR op_span_id IN (SELECT span_id FROM host_spans WHERE name = {name})")
    return named.where(kind="compute", input_shapes=row["input_shapes"], input_dtypes=row["input_dtypes"])


def roof_tflops(intensity: float, peak_tflops: float | None, memory_gb_s: float | None) -> float | None:
    """The highest rate that the known peaks allow at an intensity."""
    limits = (peak_tflops, memory_gb_s and memory_gb_s * intensity / 1e3)
    return min(filter(None, limits), default=None)


def rates_of(selection: Selection, among: TaskFilter = ALL_TASKS) -> Row | None:
    """The figures of `Roofline.operators` for any set of tasks, or None where none of them has an estimate."""
    if not selection.has("tasks"):
        return None
    work = task_work(selection)
    rows = selection.records(f"""
        SELECT {_POINT_SQL} FROM {work.source} WHERE has_work AND ({among.sql}) HAVING count(*) > 0""")
    return rows[0] if rows else None
