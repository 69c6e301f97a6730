"""A device's idle intervals, each with one cause. See docs/reference/definitions.md for the rules."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace
from numpy.typing import NDArray

from opscope_engine.analysis.host_activity import IdleCause, host_activity, linked_tasks, on_driving_threads
from opscope_engine.analysis.operators import no_tasks
from opscope_engine.core.intervals import Indices, Intervals, Ints, Span, pairs
from opscope_engine.core.nesting import NONE
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Arrays

CAUSES = tuple(IdleCause)

LAUNCH_LATENCY_NS = 100_000
"""A task that starts this soon after its launch call returned was held up by nothing else."""
LONGEST_LAUNCH_NS = 10_000_000
"""A host that launches nothing for longer than this is not launching slowly, but doing something else."""
DISPATCH_NS = 10_000
"""A shorter gap is the device's own cost of starting a task."""
_LONG_GAP_NS = 500_000
_LEAST_LAGGED_GAPS = 20
_LAG_SCATTER_NS = 25_000


class Gaps(Struct, frozen=True, eq=False, dict=True):
    """Idle intervals in order of time, with a column for each fact."""

    start_ns: Ints
    end_ns: Ints
    cause: NDArray[np.int8]
    """An index into `CAUSES`."""
    activity_ns: Ints
    """How much of the gap the host spent in the activity that is its cause."""
    span_id: Ints
    """The host call behind it, or NONE."""
    queued: NDArray[np.bool_]
    """The next task had been launched for most of the gap, so the host is not to blame."""

    def __len__(self) -> int:
        return len(self.start_ns)

    def __getitem__(self, chosen: NDArray[np.bool_] | Ints | slice) -> Gaps:
        if isinstance(chosen, np.ndarray) and chosen.dtype == np.bool_:
            # Found once, and not again for each column.
            chosen = np.flatnonzero(chosen)
        starts = self.start_ns[chosen]
        # A column of one value over and over stays that, and takes no memory.
        others = astuple(self)[1:]
        return Gaps(starts, *(column[chosen] if column.strides[0] else column[: len(starts)] for column in others))

    @cached_property
    def lengths(self) -> Ints:
        return self.end_ns - self.start_ns

    @property
    def time(self) -> Intervals:
        return Intervals(self.start_ns, self.end_ns)

    def caused_by(self, cause: IdleCause) -> Gaps:
        return self[self.cause == CAUSES.index(cause)]

    def longest(self, count: int) -> Gaps:
        if len(self) <= count:
            return self
        lengths = self.lengths
        long = np.flatnonzero(lengths >= np.partition(lengths, -count)[-count])
        return self[np.sort(long[np.argsort(-lengths[long], kind="stable")[:count]])]

    def clip(self, span: Span) -> Gaps:
        inside = self[self.time.overlapping(span)]
        starts, ends = np.maximum(inside.start_ns, span.start_ns), np.minimum(inside.end_ns, span.end_ns)
        return replace(inside, start_ns=starts, end_ns=ends, activity_ns=np.minimum(inside.activity_ns, ends - starts))


def find_gaps(selection: Selection) -> Gaps | Unavailable:
    """The gaps that add up to the selection's idle time. One that a range cuts keeps the cause of the whole gap."""
    window, whole = selection.window, selection.device.window
    if window is None or whole is None:
        return no_tasks(selection)
    both = Span(min(window.start_ns, whole.start_ns), max(window.end_ns, whole.end_ns))
    gaps = _gaps_within(selection.whole, both)
    return gaps if window == both else gaps.clip(window)


@remembered
def _gaps_within(selection: Selection, window: Span) -> Gaps:
    idle = selection.activity.idle(window)
    unexplained = (np.int8(CAUSES.index(IdleCause.UNKNOWN)), np.int64(0), np.int64(NONE), np.False_)
    # Until a rule writes to them, the columns take no memory.
    columns: list[NDArray[Any]] = [np.broadcast_to(value, len(idle)) for value in unexplained]
    if not has_causes(selection) or not idle:
        return Gaps(idle.starts, idle.ends, *columns)
    gaps = Gaps(idle.starts, idle.ends, *(column.copy() for column in columns))
    # Each rule overrides those before it.
    if selection.has("host_spans"):
        launch_ns, lag_ns = _blame_launches(selection, gaps)
        _name_long_gaps(selection, gaps)
        if bare_launch := selection.platform.runtime.bare_launch:
            _name_callers(selection, gaps, bare_launch)
        not_waited = _blame_synchronising(selection, gaps, launch_ns, lag_ns)
        _blame_activities(selection, gaps, not_waited)
    _blame_data_waits(selection, gaps)
    lost = touch_unrecorded(selection, gaps)
    gaps.cause[lost], gaps.activity_ns[lost], gaps.span_id[lost], gaps.queued[lost] = unexplained
    return gaps


def has_causes(selection: Selection) -> bool:
    """Whether anything was recorded that could explain a gap."""
    return selection.has("host_spans") or bool(_data_waits(selection.whole))


def touch_unrecorded(selection: Selection, gaps: Gaps) -> NDArray[np.bool_]:
    """For each gap, whether work that the capture lost may have run in it."""
    if not (stretches := selection.facts.unrecorded):
        return np.zeros(len(gaps), bool)
    return Intervals.union(*zip(*stretches, strict=True)).covered_within(gaps.start_ns, gaps.end_ns) > 0


def _blame_launches(selection: Selection, gaps: Gaps) -> tuple[Ints, int]:
    """Judge each gap by the launch of the task that ends it.

    Returns when that launch began, or else the gap's end, and the fixed lag of the device behind the host.
    """
    tasks = linked_tasks(selection)
    ended, task = _next_tasks(gaps, tasks)
    launch_ns = gaps.end_ns.copy()
    launch_ns[ended] = tasks["launch_ns"][task]
    returned_ns = launch_ns[ended] + _durations_ns(selection, tasks["call_id"][task])
    start_ns, end_ns = gaps.start_ns[ended], gaps.end_ns[ended]
    lag_ns = _fixed_lag_ns(end_ns - returned_ns, end_ns - start_ns)
    returned_ns += lag_ns
    queued = (returned_ns <= start_ns) | (end_ns - returned_ns > np.maximum(returned_ns - start_ns, LAUNCH_LATENCY_NS))
    slow = ~queued & (launch_ns[ended] - start_ns <= LONGEST_LAUNCH_NS)
    gaps.queued[ended] = queued
    gaps.cause[ended[slow]] = CAUSES.index(IdleCause.LAUNCHING)
    gaps.span_id[ended[slow]] = tasks["operator_id"][task[slow]]
    return launch_ns, lag_ns


def _next_tasks(gaps: Gaps, tasks: Arrays) -> tuple[Ints, Indices]:
    """The gaps that one of the tasks ends, and the place of that task."""
    gap = np.searchsorted(gaps.end_ns[:-1], tasks["start_ns"])
    ending = np.flatnonzero((gaps.end_ns[gap] == tasks["start_ns"]) & tasks["takes_time"])
    next_task = np.full(len(gaps), NONE, np.int32)
    # Of tasks that start together, the last one written wins, and that is to be the first.
    next_task[gap[ending[::-1]]] = ending[::-1]
    ended = np.flatnonzero(next_task != NONE)
    return ended, next_task[ended]


def _durations_ns(selection: Selection, span_ids: Ints) -> Ints:
    return selection.arrays("SELECT dur_ns FROM host_spans")["dur_ns"].take(span_ids - selection.first_id)


def _fixed_lag_ns(delay_ns: Ints, length_ns: Ints) -> int:
    """The time from launch to start that stays the same however long the gap, as when the two clocks are apart.

    Such tasks start when their launch lets them. A task in a queue starts at a time unrelated to its launch.
    """
    long = length_ns >= DISPATCH_NS
    if long.sum() < _LEAST_LAGGED_GAPS:
        return 0
    least_ns, median_ns = np.quantile(delay_ns[long], [0.1, 0.5])
    if not median_ns - least_ns < _LAG_SCATTER_NS < least_ns < LONGEST_LAUNCH_NS:
        return 0
    shortest_ns, longest_ns = np.quantile(length_ns[long & (delay_ns <= median_ns)], [0.1, 0.9])
    return int(least_ns) if longest_ns - shortest_ns > 2 * (median_ns - least_ns) + DISPATCH_NS else 0


def _name_long_gaps(selection: Selection, gaps: Gaps) -> None:
    """Name the shortest host call that covers most of each long gap."""
    long = np.flatnonzero((gaps.lengths >= _LONG_GAP_NS) & ~gaps.queued)
    if not len(long):
        return
    spans = selection.arrays(f"""
        SELECT span_id, start_ns, start_ns + dur_ns AS end_ns, depth FROM host_spans
        WHERE dur_ns >= {_LONG_GAP_NS // 2} AND category != 'step' AND {on_driving_threads(selection)}""")
    # Such a call holds the gap's middle.
    middles = (gaps.start_ns + gaps.lengths // 2)[long]
    call, gap = pairs(np.searchsorted(middles, spans["start_ns"]), np.searchsorted(middles, spans["end_ns"], "right"))
    start_ns, end_ns = gaps.start_ns[long[gap]], gaps.end_ns[long[gap]]
    covered_ns = np.minimum(spans["end_ns"][call], end_ns) - np.maximum(spans["start_ns"][call], start_ns)
    covering = np.flatnonzero(2 * covered_ns >= end_ns - start_ns)
    call, gap = call[covering], gap[covering]
    # The last one written wins, and that is the shortest, then the deepest, then the first.
    order = np.lexsort((-call, spans["depth"][call], spans["start_ns"][call] - spans["end_ns"][call]))
    gaps.span_id[long[gap[order]]] = spans["span_id"][call[order]]


def _name_callers(selection: Selection, gaps: Gaps, bare_launch: str) -> None:
    """With no framework above it, a task is linked only to its launch. The call around that says more."""
    calls = selection.arrays(
        "SELECT span_id, parent_id FROM host_spans WHERE name = ? AND parent_id IS NOT NULL ORDER BY span_id",
        [bare_launch],
    )
    bare = np.isin(gaps.span_id, calls["span_id"])
    gaps.span_id[bare] = calls["parent_id"][np.searchsorted(calls["span_id"], gaps.span_id[bare])]


def _blame_synchronising(selection: Selection, gaps: Gaps, launch_ns: Ints, lag_ns: int) -> NDArray[np.bool_]:
    """A host that waits for the device lets its queue run dry, and so causes the gap that begins as it waits.

    Not waiting would have put the host ahead by as long as it waited, so it explains no much longer pause.
    Returns the gaps that lie in a wait and are not its doing.
    """
    waits = host_activity(selection)[IdleCause.SYNCHRONISING]
    until_ns = np.minimum(waits.ends, np.append(waits.starts[1:], waits.ends[-1:]))
    wait, gap = pairs(*(np.searchsorted(gaps.start_ns, edges + lag_ns) for edges in (waits.starts, until_ns)))
    wait, gap = wait[~gaps.queued[gap]], gap[~gaps.queued[gap]]
    pause_ns = launch_ns[gap] - waits.ends[wait]
    # A task with no launch record that starts while the host still waits was queued before the wait.
    queued = (
        (launch_ns[gap] == gaps.end_ns[gap]) & (pause_ns < 0) & (gaps.cause[gap] == CAUSES.index(IdleCause.UNKNOWN))
    )
    gaps.queued[gap[queued]], gaps.span_id[gap[queued]] = True, NONE
    lead_ns = np.maximum(waits.ends[wait] - waits.starts[wait], LONGEST_LAUNCH_NS)
    # Launches that go on during the wait, as from torch_npu's task queue, leave only its last gap to it.
    goes_on = (pause_ns < 0) & (launch_ns[gap] != gaps.end_ns[gap]) & (np.diff(wait, append=NONE) == 0)
    not_waited = np.zeros(len(gaps), np.bool_)
    not_waited[gap[goes_on]] = True
    caused = (pause_ns <= lead_ns) & ~queued & ~goes_on
    gap, wait = gap[caused], wait[caused]
    gaps.cause[gap] = CAUSES.index(IdleCause.SYNCHRONISING)
    gaps.span_id[gap] = waits.span_ids[wait]
    gaps.activity_ns[gap] = waits.time.covered_within(gaps.start_ns[gap], gaps.end_ns[gap])
    return not_waited


def _blame_activities(selection: Selection, gaps: Gaps, not_waited: NDArray[np.bool_]) -> None:
    """The activity that covers most of a gap is its cause, if it covers a third of it."""
    taken, most_ns = Intervals.union(), (gaps.lengths - 1) // 3
    for cause, calls in host_activity(selection).items():
        own = calls.time - taken
        _, gap = pairs(np.searchsorted(gaps.end_ns, own.starts, "right"), np.searchsorted(gaps.start_ns, own.ends))
        gap = gap[(np.diff(gap, prepend=NONE) > 0) & ~gaps.queued[gap]]
        gap = gap[~not_waited[gap]] if cause is IdleCause.SYNCHRONISING else gap
        covered_ns = own.covered_within(gaps.start_ns[gap], gaps.end_ns[gap])
        leads = covered_ns > most_ns[gap]
        gap = gap[leads]
        gaps.cause[gap] = CAUSES.index(cause)
        gaps.span_id[gap] = calls.longest_within(gaps.start_ns[gap], gaps.end_ns[gap])
        gaps.activity_ns[gap] = most_ns[gap] = covered_ns[leads]
        taken |= calls.time


def _blame_data_waits(selection: Selection, gaps: Gaps) -> None:
    """A gap that nothing else explains is data loading if most of it lies in a step trace's wait for data."""
    if waits := _data_waits(selection):
        waiting = 2 * waits.covered_within(gaps.start_ns, gaps.end_ns) > gaps.lengths
        unknown = (gaps.cause == CAUSES.index(IdleCause.UNKNOWN)) & ~gaps.queued
        gaps.cause[waiting & unknown] = CAUSES.index(IdleCause.DATA_LOADING)


@remembered
def _data_waits(selection: Selection) -> Intervals:
    if not selection.has("step_phases"):
        return Intervals.union()
    waits = selection.arrays("""
        SELECT lag(start_ns + total_ns) OVER (ORDER BY start_ns) AS from_ns, from_ns + data_wait_ns AS to_ns
        FROM step_phases QUALIFY to_ns IS NOT NULL""")
    return Intervals.union(waits["from_ns"], waits["to_ns"])
