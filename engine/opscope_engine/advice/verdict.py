"""The verdict. Health is earned: the rules must have been able to judge nearly all of the time."""

from collections.abc import Sequence

from opscope_engine.advice.case import USUAL_SHARE, Case
from opscope_engine.advice.finding import SMALLER_SHARE, Finding, NotJudged, Verdict
from opscope_engine.advice.idle_time import BEHIND_UNSEEN, idle_time, judged_share
from opscope_engine.advice.kernel_rule import WHOLE_GRAPH, holding_communication
from opscope_engine.advice.kernels import LONG
from opscope_engine.advice.workload import workload
from opscope_engine.core.sql import literal
from opscope_engine.core.units import counted, percent
from opscope_engine.query.profile import Selection

LEAST_JUDGED_SHARE = 0.9

_NOTHING = f"no finding reaches {percent(SMALLER_SHARE, 0)} of the time"


def verdict_of(findings: Sequence[Finding], not_judged: Sequence[NotJudged]) -> tuple[Verdict, str]:
    judged = max(1 - sum(part.share or 0 for part in not_judged), 0)
    lost = any(part.share is None for part in not_judged)
    if main := sum(not finding.smaller for finding in findings):
        order, which = ("ranked by", "each") if main > 1 else ("with", "it")
        ranked = f"{counted(main, 'finding')}, {order} an estimate of the most time that {which} could save."
        return Verdict.FINDINGS, f"{ranked} Some data is lost, so there may be more." if lost else ranked
    if lost:
        return Verdict.INCONCLUSIVE, f"Inconclusive: {_NOTHING}, but some data is lost."
    if judged < LEAST_JUDGED_SHARE:
        how_much = f"only {percent(judged, 0)}" if judged >= 0.005 else "none"
        return Verdict.INCONCLUSIVE, f"Inconclusive: {_NOTHING}, but the rules could judge {how_much} of it."
    return Verdict.HEALTHY, f"Healthy: {_NOTHING}, and the rules could judge {percent(judged, 0)} of it."


def lost_data(selections: Sequence[Selection]) -> list[NotJudged]:
    lost = {
        "work that the capture has lost (see the notes)": any(s.facts.incomplete for s in selections),
        "files that could not be read (see the notes)": selections[0].profile.unread,
    }
    return [NotJudged(what) for what, holds in lost.items() if holds]


def unjudged_time(case: Case) -> list[NotJudged]:
    """The time of a device with no main finding in which a fault would have gone unseen, longest first."""
    if case.window is None or case.time is None:
        what = "a step with no tasks"
        if not case.selection.has("tasks"):
            what = "all of the work, since most rules need single tasks and none were recorded"
        return [NotJudged(what, case.window_ns, 1.0)]
    idle, parts = idle_time(case), _unjudged_compute(case, case.time.compute_ns)
    explained_ns = sum(gaps.time.length_ns for gaps in idle) - idle.late_starts.time.length_ns
    if judged_share(case, unexplained_ns := case.time.idle_ns - explained_ns) >= USUAL_SHARE:
        parts["idle time that the host does not explain, in very short gaps or before launched work"] = unexplained_ns
    parts["idle time that looks like start-up or a pause between runs"] = idle.outside_work.time.length_ns
    parts[f"time {BEHIND_UNSEEN}"] = idle.behind_unseen.time.length_ns
    parts["time in which the device's work was not recorded"] = idle.unrecorded.time.length_ns
    whole_ns = max(case.time.window_ns - idle.between_requests.time.length_ns, 1)
    listed = (NotJudged(what, ns, ns / whole_ns) for what, ns in parts.items() if case.worth_listing(ns))
    return sorted(listed, key=lambda part: -(part.time_ns or 0))


def _unjudged_compute(case: Case, compute_ns: int) -> dict[str, int]:
    """Tasks can overlap, so each reason takes its tasks' share of the compute time."""
    if not case.accelerator.is_device:
        return {"operators on a CPU, whose efficiency no rule can tell": compute_ns}
    shapeless = "kernels with no recorded shapes"
    if "graphs" in workload(case.selection.whole):
        shapeless += ". A graph's replay records none, so capture once with graphs off"
    unmeasured = (
        "WHEN bound IS NULL THEN 'kernels with no pipe counters'"
        if case.accelerator.has_pipe_counters
        else f"WHEN coalesce(trim(input_shapes, ';'), '') = '' THEN {literal(shapeless)}"
    )
    rows = case.selection.rows(f"""
        SELECT CASE WHEN {holding_communication(case)} THEN 'kernels that hold communication, and may wait in it'
            WHEN op_type = '{WHOLE_GRAPH}' THEN 'graphs that were recorded whole: capture with --cuda-graph-trace=node'
            WHEN unit = 'AI_CPU' THEN NULL {unmeasured}
            WHEN NOT {LONG} THEN 'kernels under 20 µs, which are too short to judge' END AS reason,
            sum(dur_ns) / sum(sum(dur_ns)) OVER ()
        FROM selected WHERE kind = 'compute' AND dur_ns > 0 GROUP BY reason ORDER BY reason""")
    return {reason: round(share * compute_ns) for reason, share in rows if reason}
