"""What there is to say about a stretch of time or a host span."""

from msgspec import Struct

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.launch import Site, site_of
from opscope_engine.analysis.timeline.search import launched_by
from opscope_engine.core.intervals import Span
from opscope_engine.domain.activity import TimeSplit
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row

_MOST_OPERATORS = 10


class OperatorTime(Struct, frozen=True):
    op_type: str
    tasks: int
    total_ns: int


class TaskTotals(Struct, frozen=True):
    """Some tasks, summed up."""

    tasks: int
    total_ns: int
    top: list[OperatorTime]


class RangeDetail(Struct, frozen=True):
    time: TimeSplit | None
    """None for a capture with no tasks."""
    work: TaskTotals


class SpanDetail(Struct, frozen=True):
    span: Row
    """Its row of `host_spans`."""
    site: Site
    launched: TaskTotals


def range_detail(selection: Selection, span: Span, among: TaskFilter = ALL_TASKS) -> RangeDetail:
    """Tasks are clipped to the range, as in every tab that is limited to it."""
    limited = selection.in_span(span)
    return RangeDetail(limited.time if selection.has("tasks") else None, _work(limited, among))


def span_detail(selection: Selection, span_id: int) -> SpanDetail:
    [span] = selection.records(f"FROM host_spans WHERE span_id = {span_id:d}")
    return SpanDetail(span, site_of(selection, span_id), _work(selection.whole, launched_by(selection, span_id)))


def _work(selection: Selection, among: TaskFilter) -> TaskTotals:
    rows = selection.rows(f"""
        SELECT op_type, count(*), sum(dur_ns)::BIGINT AS total_ns,
            sum(count(*)) OVER ()::BIGINT, sum(sum(dur_ns)) OVER ()::BIGINT
        FROM selected WHERE {among.sql} GROUP BY op_type ORDER BY total_ns DESC, op_type LIMIT {_MOST_OPERATORS}""")
    tasks, total_ns = rows[0][3:] if rows else (0, 0)
    return TaskTotals(tasks, total_ns, [OperatorTime(*row[:3]) for row in rows])
