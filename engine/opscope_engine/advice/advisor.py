"""Runs the rules on some devices, and makes one ranked list of what they find."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opscope_engine.advice.case import Case
from opscope_engine.advice.finding import SMALLER_SHARE, Advice, Diagnosis, Finding, NotRun
from opscope_engine.advice.host import unrelated_pauses_ns
from opscope_engine.advice.rules import DEVICE_RULES, JOB_RULES
from opscope_engine.cluster.findings import ClusterFinding, cluster_findings
from opscope_engine.cluster.links import links
from opscope_engine.cluster.roster import roster
from opscope_engine.cluster.straggler import find_stragglers
from opscope_engine.missing import Unavailable
from opscope_engine.selection import Selection, remembered
from opscope_engine.units import counted, duration, percent

_ALL_JUDGED_DEVICES = 8
_ALL_JUDGED_TASKS = 200_000
_PARTS_OF_TIME = ("compute_ns", "exposed_communication_ns", "exposed_copy_ns", "idle_ns")


@dataclass(frozen=True)
class _Examined:
    findings: list[Finding]
    not_run: dict[str, Unavailable]
    notes: list[str]
    judged_ns: int


def advise(selections: Sequence[Selection]) -> Advice:
    """The findings on these devices of one run, and those about its job as a whole."""
    judged = _worth_judging(selections)
    examined = [_examine(selection) for selection in judged]
    by_rule = defaultdict(list)
    for finding in (finding for device in examined for finding in device.findings):
        by_rule[finding.rule].append(finding)
    findings = [*map(_under_worst_device, by_rule.values()), *map(_job_finding, _of_job(judged[0]))]
    findings.sort(key=lambda finding: (finding.smaller, -finding.recoverable_ns))

    notes = list(dict.fromkeys(note for device in examined for note in device.notes))
    if len(judged) < len(selections):
        notes.append(
            f"Of {len(selections):,} devices, advice looks in depth at {_named(judged)}: the first, and those with "
            "the most compute, exposed communication, exposed copies and idle time. Select another to see its own."
        )
    not_run = _not_run(examined, judged[0])
    verdict = _verdict(findings, not_run, measured=any(device.judged_ns for device in examined))
    return Advice(tuple(findings), not_run, tuple(notes), verdict)


def _worth_judging(selections: Sequence[Selection]) -> list[Selection]:
    """Devices with tasks come first. A large job is judged by a few, chosen from the summaries alone."""
    ordered = sorted(selections, key=lambda selection: not selection.device.tasks)
    if len(ordered) <= _ALL_JUDGED_DEVICES and sum(s.device.tasks for s in ordered) <= _ALL_JUDGED_TASKS:
        return ordered
    detailed = [selection for selection in ordered if selection.device.tasks] or ordered
    times = {selection: selection.device.time if selection.span else selection.time for selection in detailed}
    worst = (max(detailed, key=lambda s: getattr(times[s], part, 0)) for part in _PARTS_OF_TIME)
    return list(dict.fromkeys([ordered[0], *worst]))


@remembered
def _of_job(selection: Selection) -> list[ClusterFinding]:
    """Ranks are compared step by step, which a range of one rank's time does not allow."""
    profile = selection.profile
    if selection.span or len(profile.selections) < 2:
        return []
    return profile.memo.recall((cluster_findings, selection.step), lambda: cluster_findings(profile, selection.step))


@remembered
def _examine(selection: Selection) -> _Examined:
    case = Case(selection, _of_job(selection))
    answers = {rule: find(case) for rule, find in DEVICE_RULES.items()}
    notes, judged_ns = [*case.notes], case.window_ns
    if paused_ns := unrelated_pauses_ns(case):
        judged_ns -= paused_ns
        notes.append(
            f"Advice leaves out long, unexplained pauses ({duration(paused_ns)} on {selection.device.label}): "
            "with no steps, they may lie outside the work."
        )
    findings = [
        Finding(**vars(found), rule=rule, selection=case.selection, share=found.recoverable_ns / max(judged_ns, 1))
        for rule, found in answers.items()
        if isinstance(found, Diagnosis) and (found.regardless_of_time or case.worth_listing(found.recoverable_ns))
    ]
    not_run = {rule: why for rule, why in answers.items() if isinstance(why, Unavailable)}
    return _Examined(findings, not_run, notes, judged_ns)


def _under_worst_device(findings: list[Finding]) -> Finding:
    """A device with tasks goes before one with only totals, which has less to show."""
    worst = max(findings, key=lambda finding: (finding.selection.has("tasks"), finding.recoverable_ns))
    others = [finding for finding in findings if finding is not worst]
    if not others:
        return worst
    least, most = (duration(pick(other.recoverable_ns for other in others)) for pick in (min, max))
    amount = most if least == most else f"{least} to {most}"
    also = f"Also on {_named([other.selection for other in others])}: {amount}."
    return replace(worst, evidence=(*worst.evidence, also))


def _named(selections: Sequence[Selection]) -> str:
    job = roster(selections[0].profile)
    return job.named(sorted(job.members.index(selection.whole) for selection in selections))


def _job_finding(found: ClusterFinding) -> Finding:
    time = found.selection.time
    return Finding(
        rule=found.rule,
        selection=found.selection,
        title=found.title,
        recoverable_ns=found.recoverable_ns,
        share=time.share(found.recoverable_ns) if time else 1.0,
        evidence=found.evidence,
        action=found.action,
        behind=JOB_RULES[found.rule],
        job_wide=True,
    )


def _not_run(examined: Sequence[_Examined], first: Selection) -> tuple[NotRun, ...]:
    """The rules that ran on no device, by their reason on the first."""
    missing = {
        rule: why for rule, why in examined[0].not_run.items() if all(rule in device.not_run for device in examined)
    }
    if len(first.profile.selections) > 1 and not first.span:
        for rule, judge in (("straggler", find_stragglers), ("slow-link", links)):
            if isinstance(answer := judge(first.profile, first.step), Unavailable):
                missing[rule] = answer
    by_reason = defaultdict(list)
    for rule, why in missing.items():
        by_reason[why].append(rule)
    return tuple(NotRun(tuple(rules), why) for why, rules in by_reason.items())


def _verdict(findings: Sequence[Finding], not_run: Sequence[NotRun], *, measured: bool) -> str:
    main = sum(not finding.smaller for finding in findings)
    if main:
        return f"{counted(main, 'finding')}, ranked by an estimate of the most time that each could save."
    if not measured:
        return "No device time was recorded here, so there is nothing to judge."
    skipped = sum(len(group.rules) for group in not_run)
    limit = f" {counted(skipped, 'rule')} could not run." if skipped else ""
    return f"This profile looks healthy: no rule finds {percent(SMALLER_SHARE, 0)} of the time to recover.{limit}"
