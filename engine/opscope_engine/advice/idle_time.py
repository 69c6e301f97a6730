"""Shares out a device's gaps among the rules, each gap to one, so that no two findings count the same idle time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope_engine.advice.case import Case, once_per_case
from opscope_engine.advice.workload import workload
from opscope_engine.analysis.gaps import CAUSES, DISPATCH_NS, LONGEST_LAUNCH_NS, Gaps, find_gaps, touch_unrecorded
from opscope_engine.analysis.host_activity import IdleCause
from opscope_engine.core.intervals import Intervals
from opscope_engine.domain.steps import StepWindows
from opscope_engine.query.profile import Selection

Mask = NDArray[np.bool_]

BEHIND_UNSEEN = "in which launched work waited, as it does behind kernels from before the capture, or at start-up"

_SHORTEST_PAUSE_NS = 1_000_000
_MANY_GAPS = 8
_START_UP_SHARE = 0.01
_START_UP_ALLOCATION_NS = 500_000_000
_VERBOSE_LOG_LEVELS = ("0", "1")


class IdleTime(NamedTuple):
    in_activities: Gaps
    """While the host loads data, synchronises, compiles, allocates or collects garbage."""
    late_launches: Gaps
    graph_breaks: Gaps
    """Late launches between the pieces of a compiled function."""
    late_starts: Gaps
    """The next task had been launched already."""
    pauses: Gaps
    from_settings: Gaps
    outside_work: Gaps
    """Start-up, or time between runs, which says nothing of the program."""
    behind_unseen: Gaps
    """Launched work waits long, so the device may have been busy with work that was not recorded."""
    between_requests: Gaps
    """The caller of an inference runtime decides when the next request comes."""
    unrecorded: Gaps
    """The capture has lost the device's work, so it may not have been idle at all."""


@once_per_case
def idle_time(case: Case) -> IdleTime:
    """Needs `tasks`."""
    gaps = find_gaps(case.selection)
    assert isinstance(gaps, Gaps)
    gaps = gaps[np.flatnonzero(gaps.lengths >= DISPATCH_NS)]
    touches_lost = touch_unrecorded(case.selection, gaps)
    unrecorded, gaps = gaps[touches_lost], gaps[~touches_lost]

    step_starts = StepWindows.of(case.selection.device.steps.windows).start_ns
    before_step = np.searchsorted(gaps.end_ns, step_starts)
    ends_step = np.zeros(len(gaps), np.bool_)
    ends_step[before_step[before_step < np.searchsorted(gaps.end_ns, step_starts, side="right")]] = True
    unknown = _caused(gaps, IdleCause.UNKNOWN) & ~gaps.queued
    pause = unknown & (gaps.lengths > np.where(ends_step, _SHORTEST_PAUSE_NS, LONGEST_LAUNCH_NS))
    late = _caused(gaps, IdleCause.LAUNCHING) | (unknown & ~pause)
    if late.sum() < _MANY_GAPS:
        pause, late = unknown & (gaps.lengths > _SHORTEST_PAUSE_NS), late & ~unknown
    settings = harmful_settings(case)
    forced = _caused(gaps, IdleCause.SYNCHRONISING) & ("ASCEND_LAUNCH_BLOCKING" in settings)
    from_settings = forced | (late & bool(settings))
    at_break = late & ~from_settings & _mostly_in(gaps, graph_breaks(case).between)
    between_requests = ends_step & case.runtime.steps_are_requests
    if between_requests.any() and case.selection.has("host_spans"):
        # A request may go on after its last kernel, with nodes that run on the CPU.
        runs = case.selection.arrays("SELECT start_ns, start_ns + dur_ns FROM host_spans WHERE category = 'step'")
        between_requests &= ~_mostly_in(gaps, Intervals.union(*runs.values()))
    outside = between_requests | _outside_work(case, gaps, pause)
    return IdleTime(
        in_activities=gaps[~(_caused(gaps, IdleCause.UNKNOWN) | late | forced | outside)],
        late_launches=gaps[late & ~from_settings & ~at_break & ~outside],
        graph_breaks=gaps[at_break & ~outside],
        late_starts=gaps[gaps.queued & ~outside],
        pauses=gaps[pause & ~outside],
        from_settings=gaps[from_settings & ~outside],
        outside_work=gaps[outside & ~between_requests & ~gaps.queued],
        behind_unseen=gaps[outside & ~between_requests & gaps.queued],
        between_requests=gaps[between_requests],
        unrecorded=unrecorded,
    )


def _caused(gaps: Gaps, cause: IdleCause) -> Mask:
    caused: Mask = gaps.cause == CAUSES.index(cause)
    return caused


def _mostly_in(gaps: Gaps, time: Intervals) -> Mask:
    return 2 * time.covered_within(gaps.start_ns, gaps.end_ns) > gaps.lengths


class GraphBreaks(NamedTuple):
    breaks: int = 0
    between: Intervals = Intervals.union()
    """The host's time in compiled functions that break, outside their graphs."""


@once_per_case
def graph_breaks(case: Case) -> GraphBreaks:
    """After a break, a function resumes in a compiled region of its own, which runs inside the one before."""
    if case.window is None or "compiled" not in workload(case.selection.whole):
        return GraphBreaks()
    spans = case.selection.arrays(f"""
        SELECT start_ns, start_ns + dur_ns AS end_ns, prefix(name, 'Torch-Compiled Region') AS region,
            coalesce(end_ns <= max(end_ns) OVER earlier, false) AS nested
        FROM host_spans
        WHERE (region OR prefix(name, '## Call CompiledFxGraph') OR name = 'CompiledFunction')
            AND start_ns < {case.window.end_ns} AND end_ns > {case.window.start_ns}
        WINDOW earlier AS (
            PARTITION BY thread, region ORDER BY span_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)""")
    starts, ends, region, nested = spans.values()
    resumed = Intervals.union(starts[region & nested], ends[region & nested])
    broken = region & (resumed.covered_within(starts, ends) > 0)
    between = Intervals.union(starts[broken], ends[broken]) - Intervals.union(starts[~region], ends[~region])
    return GraphBreaks(int((region & nested).sum()), between)


def _outside_work(case: Case, gaps: Gaps, pause: Mask) -> Mask:
    busy = case.selection.activity.busy
    long = gaps.lengths > LONGEST_LAUNCH_NS
    if not case.steps:
        # The first allocation also creates the context and loads the libraries.
        first_allocation = _caused(gaps, IdleCause.ALLOCATING) & (gaps.lengths > _START_UP_ALLOCATION_NS)
        recurring = long & ((pause & long).sum() >= _MANY_GAPS)
        outside: Mask = (pause & ~recurring) | (gaps.queued & long) | first_allocation
        return outside
    outside = np.zeros(len(gaps), np.bool_)
    # As a capture opens, launched work also waits behind kernels that were launched too early to be recorded.
    suspects = np.flatnonzero(long & (gaps.queued | (pause & (gaps.lengths > busy.length_ns))))
    outside[suspects] = busy.covered_before(gaps.start_ns[suspects]) < _START_UP_SHARE * busy.length_ns / case.steps
    return outside


def may_not_be_idle(selection: Selection) -> bool:
    """Whether work that was not recorded may have run in most of the idle time."""
    if (case := Case(selection, (), {})).window is None or selection.time is None:
        return False
    idle = idle_time(case)
    return 2 * (idle.behind_unseen.time.length_ns + idle.unrecorded.time.length_ns) > selection.time.idle_ns


def judged_ns(case: Case) -> int:
    """The window, without the idle time that no rule judges."""
    if case.window is None:
        return case.window_ns
    idle = idle_time(case)
    left_out = idle.outside_work, idle.behind_unseen, idle.between_requests, idle.unrecorded
    return case.window_ns - sum(gaps.time.length_ns for gaps in left_out)


def judged_share(case: Case, part_ns: int) -> float:
    return part_ns / max(judged_ns(case), 1)


def harmful_settings(case: Case) -> dict[str, str]:
    """Each variable that is set to a harmful value, and what it does."""
    recorded, harmful = case.selection.facts.environment, {}
    if recorded.get("ASCEND_LAUNCH_BLOCKING", "").strip() == "1":
        harmful["ASCEND_LAUNCH_BLOCKING"] = "The host waits for each kernel before it launches the next."
    if recorded.get("ASCEND_GLOBAL_LOG_LEVEL", "").strip() in _VERBOSE_LOG_LEVELS:
        harmful["ASCEND_GLOBAL_LOG_LEVEL"] = "CANN writes log lines for each launch."
    return harmful
