"""Idle time as tables: by cause, by host call, and gap by gap."""

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from opscope_engine.analysis.gaps import CAUSES, Gaps, find_gaps, has_causes, touch_unrecorded
from opscope_engine.analysis.host_activity import IdleCause, on_driving_threads
from opscope_engine.core.intervals import Span
from opscope_engine.core.nesting import NONE
from opscope_engine.core.sql import literal
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.steps import StepWindows
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, Table, list_table


class CauseTotal(Struct, frozen=True):
    cause: IdleCause
    gaps: int
    idle_ns: int
    share: float
    """The cause's share of all idle time."""
    longest_ns: int


class IdleSummary(Struct, frozen=True):
    idle_ns: int
    causes: tuple[CauseTotal, ...]
    """The causes that have a gap, largest first. They add up to `idle_ns`."""
    queued_ns: int
    """The part of `unknown` in which the next task had been launched already."""
    unrecorded_ns: int = 0
    """The part of `unknown` in which work that the capture lost may have run."""


class LaunchDelay(Struct, frozen=True):
    """The time from the start of a launch to the start of its task."""

    median_ns: int
    p95_ns: int


def idle_summary(selection: Selection) -> IdleSummary | Unavailable:
    gaps = find_gaps(selection)
    if isinstance(gaps, Unavailable):
        return gaps
    lengths = gaps.lengths
    idle_ns = int(lengths.sum())
    if idle_ns and not has_causes(selection):
        return IdleSummary(idle_ns, (CauseTotal(IdleCause.UNKNOWN, len(gaps), idle_ns, 1.0, int(lengths.max())),), 0)
    totals = [
        CauseTotal(cause, len(own), int(own.sum()), int(own.sum()) / idle_ns, int(own.max()))
        for index, cause in enumerate(CAUSES)
        if len(own := lengths[gaps.cause == index])
    ]
    totals.sort(key=lambda total: -total.idle_ns)
    queued_ns, unrecorded_ns = (int(lengths[own].sum()) for own in (gaps.queued, touch_unrecorded(selection, gaps)))
    return IdleSummary(idle_ns, tuple(totals), queued_ns, unrecorded_ns)


def cause_table(selection: Selection) -> Table | Unavailable:
    idle = idle_summary(selection)
    if isinstance(idle, Unavailable):
        return idle
    columns = (
        Column("cause", "Cause"),
        Column("idle_ns", "Idle", Unit.NS),
        Column("share", "Share", Unit.SHARE, meaning="of all idle time"),
        Column("gaps", "Gaps", Unit.COUNT),
        Column("host_call", "Host call", meaning="the one behind most of its time"),
        Column("longest_ns", "Longest", Unit.NS),
    )
    gaps = find_gaps(selection)
    assert isinstance(gaps, Gaps)
    rows = (asdict(one) | {"host_call": _main_host_call(selection, gaps.caused_by(one.cause))} for one in idle.causes)
    return list_table(columns, rows).sorted("idle_ns")


def _main_host_call(selection: Selection, gaps: Gaps) -> str | None:
    name: str | None = selection.value(
        "SELECT name FROM own JOIN host_spans USING (span_id) GROUP BY name ORDER BY sum(idle_ns) DESC, name LIMIT 1",
        using={"own": {"span_id": gaps.span_id, "idle_ns": gaps.lengths}},
    )
    return name


@remembered
def launch_delay(selection: Selection) -> LaunchDelay | None:
    if not _has_delays(selection):
        return None
    quantiles = selection.value("SELECT quantile_disc(start_ns - launch_ns, [0.5, 0.95]) FROM selected")
    return LaunchDelay(*quantiles) if quantiles else None


def gap_table(selection: Selection, cause: IdleCause | None = None, most: int | None = None) -> Table | Unavailable:
    """A row for each gap, or for the `most` longest, largest first."""
    gaps = find_gaps(selection)
    if isinstance(gaps, Unavailable):
        return gaps
    gaps = gaps.caused_by(cause) if cause else gaps
    gaps = gaps if most is None else gaps.longest(most)
    columns = (
        Column("dur_ns", "Idle", Unit.NS, adds_up=True),
        Column("cause", "Cause", shown=has_causes(selection)),
        Column("host_call", "Host call", shown=selection.has("host_spans"), meaning="what the host was in"),
        Column("offset_ns", "At", Unit.NS, meaning="its start, from the device's first task"),
        Column("step", "Step", Unit.ID, shown=len(selection.device.steps) > 1),
        Column("delay_ns", "Delay", Unit.NS, _has_delays(selection), "from the next task's launch to its start"),
        Column("next_task", "Next task"),
        Column("queued", "Queued", shown=False, meaning="whether the next task had been launched already"),
        Column("start_ns", "Start", Unit.ID, shown=False),
    )
    found = {name: np.ascontiguousarray(column) for name, column in asdict(gaps).items()}
    found["step"], found["in_step"] = StepWindows.of(selection.device.steps.windows).at(gaps.start_ns)
    return selection.table(
        columns,
        f"""
        WITH next AS (
            SELECT start_ns AS end_ns, min(task_id) AS task_id FROM tasks
            WHERE dur_ns > 0 AND start_ns IN (SELECT end_ns FROM found) GROUP BY start_ns)
        SELECT {literal(selection.device.rank)}::INTEGER AS rank, {literal(selection.device.device)}::INTEGER AS device,
            if(in_step, found.step, NULL)::INTEGER AS step, found.start_ns, end_ns - found.start_ns AS dur_ns,
            {[str(cause) for cause in CAUSES]}[cause::BIGINT + 1] AS cause, host_spans.name AS host_call,
            nullif(span_id, {NONE}) AS span_id, activity_ns, queued, task_id AS next_task_id,
            tasks.op_type AS next_task, end_ns - launch_ns AS delay_ns,
            found.start_ns - {selection.origin_ns} AS offset_ns
        FROM found LEFT JOIN next USING (end_ns) LEFT JOIN tasks USING (task_id) LEFT JOIN host_spans USING (span_id)
        ORDER BY found.start_ns""",
        using={"found": found},
    ).sorted("dur_ns")


def _has_delays(selection: Selection) -> bool:
    return selection.has("launches") and selection.platform.accelerator.is_device


def gap_span(gap: Row) -> Span:
    """The span of a row of `gap_table`."""
    return Span(gap["start_ns"], gap["start_ns"] + gap["dur_ns"])


def host_during(selection: Selection, span: Span) -> list[Row]:
    """The host calls with most time inside a span: `name, category, calls, covered_ns`.

    A Python frame or a module that spends nearly all of that time in one call gives way to the call.
    """
    return selection.records(f"""
        WITH inside AS MATERIALIZED (
            SELECT span_id, parent_id, depth, name, category,
                least(start_ns + dur_ns, {span.end_ns}) - greatest(start_ns, {span.start_ns}) AS covered_ns
            FROM host_spans WHERE start_ns < {span.end_ns} AND start_ns + dur_ns > {span.start_ns}
                AND category != 'step' AND (category = 'gc' OR {on_driving_threads(selection.whole)}))
        SELECT name, category, count(*) AS calls, sum(covered_ns)::BIGINT AS covered_ns
        FROM inside LEFT JOIN (SELECT parent_id AS span_id, max(covered_ns) AS child_ns FROM inside GROUP BY 1)
            USING (span_id)
        WHERE category NOT IN ('python', 'module') OR coalesce(child_ns, 0) < 0.9 * covered_ns
        GROUP BY name, category, depth ORDER BY covered_ns DESC, depth, name LIMIT 12""")
