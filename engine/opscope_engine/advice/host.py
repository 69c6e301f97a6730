"""Rules about a device that stands idle. Each gap has one cause, so no two of them count the same time."""

from dataclasses import dataclass

import numpy as np

from opscope_engine.advice.case import USUAL_SHARE, Answer, Case, longest, once_per_case
from opscope_engine.advice.finding import Diagnosis, IdleGaps, short
from opscope_engine.analysis.gaps import CAUSES, LONGEST_LAUNCH_NS, Gaps, find_gaps
from opscope_engine.analysis.host_activity import Cause
from opscope_engine.analysis.operators import no_tasks
from opscope_engine.intervals import Intervals
from opscope_engine.missing import Unavailable
from opscope_engine.units import counted, duration, percent

DISPATCH_NS = 10_000
"""A shorter gap is the device's own cost of starting a task."""

_BETWEEN_STEPS_NS = 1_000_000
_MOST_NAMED = 3
_ONE_OFF = (Cause.COMPILING, Cause.ALLOCATING)
_VERBOSE_LOG_LEVELS = ("0", "1", "2")


@dataclass(frozen=True)
class Idle:
    """The gaps that the host may be to blame for, each in one group."""

    by_activity: dict[Cause, Gaps]
    late_launches: Gaps
    pauses: Gaps
    from_settings: Gaps


@once_per_case
def idle_time(case: Case) -> Idle | Unavailable:
    gaps = find_gaps(case.selection) if case.window else no_tasks(case.selection)
    if isinstance(gaps, Unavailable):
        return gaps
    gaps = gaps[(gaps.lengths >= DISPATCH_NS) & ~gaps.queued]
    lengths = gaps.lengths
    waits_for_data = 2 * _data_waits(case).covered_within(gaps.start_ns, gaps.end_ns) > lengths
    gaps.cause[waits_for_data & _caused(gaps, Cause.UNKNOWN)] = CAUSES.index(Cause.DATA_LOADING)

    ends_step = np.isin(gaps.end_ns, [step.window.start_ns for step in case.selection.device.steps if step.window])
    pause = _caused(gaps, Cause.UNKNOWN) & (lengths > np.where(ends_step, _BETWEEN_STEPS_NS, LONGEST_LAUNCH_NS))
    late = _caused(gaps, Cause.LAUNCHING, Cause.UNKNOWN) & ~pause
    settings = _harmful_settings(case)
    forced = _caused(gaps, Cause.SYNCHRONISING) & ("ASCEND_LAUNCH_BLOCKING" in settings)
    from_settings = forced | (late & bool(settings))
    others = gaps[~(from_settings | late | pause)]
    by_activity = {cause: others.caused_by(cause) for cause in Cause}
    return Idle(by_activity, gaps[late & ~from_settings], gaps[pause], gaps[from_settings])


def _caused(gaps: Gaps, *causes: Cause) -> np.ndarray:
    return np.isin(gaps.cause, [CAUSES.index(cause) for cause in causes])


def _data_waits(case: Case) -> Intervals:
    """As a graph-mode step trace records them."""
    if not case.selection.has("step_phases"):
        return Intervals.union()
    waits = case.selection.arrays("""
        SELECT lag(start_ns + total_ns) OVER (ORDER BY start_ns) AS from_ns, from_ns + data_wait_ns AS to_ns
        FROM step_phases QUALIFY to_ns IS NOT NULL""")
    return Intervals.union(waits["from_ns"], waits["to_ns"])


def unrelated_pauses_ns(case: Case) -> int:
    """With no steps, a long unexplained gap may lie between two runs, and says nothing of either."""
    idle = idle_time(case)
    return 0 if isinstance(idle, Unavailable) or _has_steps(case) else idle.pauses.time.length_ns


def _has_steps(case: Case) -> bool:
    return any(step.time for step in case.selection.device.steps)


@dataclass(frozen=True)
class ActivityRule:
    """Idle time while the host is in one kind of call."""

    cause: Cause
    title: str

    def __call__(self, case: Case) -> Answer:
        idle, selection = idle_time(case), case.selection
        if isinstance(idle, Unavailable):
            return idle
        gaps = idle.by_activity[self.cause]
        if not gaps:
            return None if selection.has("host_spans") else selection.lacks("host", "No host calls were recorded.")
        # The rest of such a gap would remain. A wait for the device is different: the gap follows it.
        whole_gaps = self.cause is Cause.SYNCHRONISING or not gaps.activity_ns.any()
        recoverable_ns = gaps.time.length_ns if whole_gaps else int(gaps.activity_ns.sum())
        evidence = [_extent(case, gaps), *_host_calls(case, gaps)]
        if not gaps.activity_ns.any() and self.cause is Cause.DATA_LOADING:
            evidence.append("The step trace puts them between one step's end and the next forward pass.")
        if self.cause in _ONE_OFF and not _has_steps(case):
            evidence.append("The capture has no steps: if it includes the first iteration, this may happen only once.")
        return Diagnosis(
            title=self.title,
            recoverable_ns=recoverable_ns,
            evidence=tuple(evidence),
            action=case.action(self.cause),
            behind=IdleGaps(self.cause) if gaps.activity_ns.any() else IdleGaps(),
            worst=longest(gaps.time),
        )


def host_bound(case: Case) -> Answer:
    idle, selection = idle_time(case), case.selection
    if isinstance(idle, Unavailable):
        return _idle_from_totals(case) or idle
    gaps = idle.late_launches
    idle_ns = gaps.time.length_ns
    if not gaps or idle_ns < USUAL_SHARE * (case.time.window_ns - unrelated_pauses_ns(case) if case.time else 0):
        return None
    seen = 2 * gaps.caused_by(Cause.LAUNCHING).time.length_ns > idle_ns
    evidence = [_extent(case, gaps)]
    if case.on_cpu:
        title = "Time between operators goes to the framework and the caller"
    elif seen:
        title = "The device waits for the host to launch work"
        evidence.append("In most of it, the next task had not been launched yet.")
    else:
        title = "The device idles between tasks, probably waiting for the host"
        evidence.append("No launch was recorded for them, but many short gaps usually mean a host that is behind.")
    evidence += _host_calls(case, gaps)
    if selection.facts.settings.get("with_stack") == "true":
        evidence.append("Recording stacks slows the host: confirm this in a capture without them.")
    elif not case.on_cpu:
        evidence.append("Profiling slows the host too: compare with the time that the work takes unprofiled.")
    return Diagnosis(
        title=title,
        recoverable_ns=idle_ns,
        evidence=tuple(evidence),
        action=case.action("host-bound"),
        behind=IdleGaps(Cause.LAUNCHING if seen else Cause.UNKNOWN),
        worst=longest(gaps.time),
    )


def _idle_from_totals(case: Case) -> Diagnosis | None:
    if case.time is None or case.share(idle_ns := case.time.idle_ns) < USUAL_SHARE:
        return None
    return Diagnosis(
        title="The device idles, probably waiting for the host",
        recoverable_ns=idle_ns,
        evidence=(f"It is idle for {duration(idle_ns)}, {case.of_window(idle_ns)}. Totals do not tell why.",),
        action=case.action("host-bound"),
        behind="ranks",
    )


def long_pauses(case: Case) -> Answer:
    idle, selection = idle_time(case), case.selection
    if isinstance(idle, Unavailable):
        return idle
    gaps = idle.pauses
    if gaps and not _has_steps(case):
        return selection.lacks("steps", "No steps were recorded, so a long pause may lie outside the work.")
    if case.share(gaps.time.length_ns) < USUAL_SHARE:
        return None
    recorded = selection.has("host_spans")
    return Diagnosis(
        title=f"{counted(len(gaps), 'long pause')} with no work for the device",
        recoverable_ns=gaps.time.length_ns,
        evidence=(
            _extent(case, gaps),
            *(_host_calls(case, gaps) or ["No recorded host call explains them." if recorded else _NO_HOST]),
        ),
        action=case.action("long-pauses"),
        behind=IdleGaps(Cause.UNKNOWN),
        worst=longest(gaps.time),
    )


_NO_HOST = "No host calls were recorded, so the cause is unknown."


def environment(case: Case) -> Answer:
    settings, idle = _harmful_settings(case), idle_time(case)
    if not settings:
        return None
    gaps = None if isinstance(idle, Unavailable) else idle.from_settings
    recorded = case.selection.facts.environment
    return Diagnosis(
        title=f"Debug setting left on: {', '.join(f'{name}={recorded[name]}' for name in settings)}",
        recoverable_ns=gaps.time.length_ns if gaps else 0,
        evidence=(*settings.values(), *([_extent(case, gaps)] if gaps else [])),
        action=" ".join(map(case.action, settings)),
        behind=IdleGaps(),
        worst=longest(gaps.time) if gaps else None,
        regardless_of_time=True,
    )


def _harmful_settings(case: Case) -> dict[str, str]:
    """Each variable that is set to a harmful value, and what it does."""
    recorded, harmful = case.selection.facts.environment, {}
    if recorded.get("ASCEND_LAUNCH_BLOCKING", "").strip() == "1":
        harmful["ASCEND_LAUNCH_BLOCKING"] = "The host waits for each kernel before it launches the next."
    if recorded.get("ASCEND_GLOBAL_LOG_LEVEL", "").strip() in _VERBOSE_LOG_LEVELS:
        harmful["ASCEND_GLOBAL_LOG_LEVEL"] = "CANN logs more than errors, which slows each launch."
    return harmful


def _extent(case: Case, gaps: Gaps) -> str:
    lengths = gaps.lengths
    idle = f"Nothing runs for {duration(gaps.time.length_ns)}"
    if len(gaps) == 1:
        return f"{idle}, in one gap."
    spread = f"median {duration(np.median(lengths))}, longest {duration(lengths.max())}"
    return f"{idle}, in {len(gaps):,} gaps ({spread})."


def _host_calls(case: Case, gaps: Gaps) -> list[str]:
    calls = case.selection.rows(
        f"""SELECT name, sum(idle_ns) FROM blamed JOIN host_spans USING (span_id)
        GROUP BY name ORDER BY 2 DESC, name LIMIT {_MOST_NAMED}""",
        using={"blamed": {"span_id": gaps.span_id, "idle_ns": gaps.lengths}},
    )
    named = [f"{short(name)} ({percent(idle_ns / gaps.time.length_ns, 0)})" for name, idle_ns in calls]
    return [f"Host calls behind them: {', '.join(named)}."] if named else []
