"""Runs the rules on some devices, and makes one ranked list of what they find."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from opscope_engine.advice.case import USUAL_SHARE, Case, judged_steps
from opscope_engine.advice.finding import SMALLER_SHARE, Advice, Diagnosis, Evidence, Finding, NotJudged, NotRun
from opscope_engine.advice.idle_time import BEHIND_UNSEEN, idle_time, judged_ns
from opscope_engine.advice.job import JobCase, JobRule, job_notes
from opscope_engine.advice.model import with_places
from opscope_engine.advice.rules import RULES
from opscope_engine.advice.verdict import lost_data, unjudged_time, verdict_of
from opscope_engine.advice.workload import workload
from opscope_engine.analysis.cluster.members import absent_ranks, cluster_of, once_per_profile
from opscope_engine.analysis.steps import marked_steps
from opscope_engine.core.units import duration, listed, percent
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Profile, Selection, remembered

_ALL_JUDGED_DEVICES = 8
_ALL_JUDGED_TASKS = 200_000
_PARTS_OF_TIME = ("compute_ns", "exposed_communication_ns", "exposed_copy_ns", "idle_ns")


class Answers(NamedTuple):
    """What the rules say of one device, or of a job. Each is by the rule's id."""

    findings: dict[str, Finding]
    not_run: dict[str, Unavailable]
    notes: list[str]
    not_judged: Sequence[NotJudged] = ()
    why_late: Finding | None = None
    """What makes this device a straggler, if it is one."""


def advise(selections: Sequence[Selection]) -> Advice:
    """The findings on these devices of one run, and those about its job as a whole."""
    if selections[0].has("kernels"):
        from opscope_engine.advice.launch_advice import advise_on_kernels

        return advise_on_kernels(selections)
    if selections[0].has("allocator_trace"):
        from opscope_engine.advice.memory import advise_on_snapshots

        return advise_on_snapshots(selections)
    judged = _worth_judging(selections)
    examined = [_examine(selection) for selection in judged]
    job, by_rule = _of_job(judged[0]), defaultdict(list)
    for finding in (finding for device in examined for finding in device.findings.values()):
        by_rule[finding.rule].append(finding)
    findings = [*map(_under_worst_device, by_rule.values()), *map(_with_cause, job.findings.values())]
    findings.sort(key=lambda finding: (finding.smaller, -finding.recoverable_ns))
    if ran_out := [selection for selection in selections if selection.has("out_of_memory")]:
        from opscope_engine.advice.memory import memory_findings

        findings[:0] = memory_findings(ran_out)[0]

    notes = [*dict.fromkeys(note for device in examined for note in device.notes), *job.notes]
    if len(judged) < len(selections):
        notes.append(
            f"Of {len(selections):,} devices, advice looks in depth at {_named(judged)}: the first, and those with "
            "the most compute, exposed communication, exposed copies and idle time. Select another to see its own."
        )
    not_judged = lost_data(selections)
    if all(finding.smaller for finding in findings):
        not_judged += max((device.not_judged for device in examined), key=lambda ps: sum(p.share or 0 for p in ps))
    verdict, summary = verdict_of(findings, not_judged)
    return Advice(
        tuple(with_places(findings)), _not_run(examined, job), tuple(notes), verdict, summary, tuple(not_judged)
    )


def advise_on_job(selection: Selection) -> Advice:
    """What the report says of every device in this step. A range is of one device's time, and so is its advice."""
    if selection.span:
        return advise([selection])
    return _advise_on_all(selection.profile, cluster_of(selection.profile).step_of(selection))


@once_per_profile
def _advise_on_all(profile: Profile, step: int | None) -> Advice:
    return advise(cluster_of(profile).lined_up(profile.selections, step))


def _worth_judging(selections: Sequence[Selection]) -> list[Selection]:
    """Devices with tasks come first. A large job is judged by a few, chosen from the summaries alone."""
    ordered = sorted(selections, key=lambda selection: not selection.device.tasks)
    if len(ordered) <= _ALL_JUDGED_DEVICES and sum(s.device.tasks for s in ordered) <= _ALL_JUDGED_TASKS:
        return ordered
    detailed = [selection for selection in ordered if selection.device.tasks] or ordered
    times = {selection: selection.device.time if selection.span else selection.time for selection in detailed}
    worst = (max(detailed, key=lambda s: getattr(times[s], part, 0)) for part in _PARTS_OF_TIME)
    return list(dict.fromkeys([ordered[0], *worst]))


def _of_job(selection: Selection) -> Answers:
    """Ranks are compared step by step, which a range of one rank's time does not allow."""
    alone = selection.span or not (selection.profile.selections[1:] or absent_ranks(selection.profile))
    if alone:
        return Answers({}, {}, [])
    return examine_job(selection.profile, cluster_of(selection.profile).step_of(selection))


@once_per_profile
def examine_job(profile: Profile, step: int | None = None) -> Answers:
    case, answers = JobCase(profile, step), Answers({}, {}, job_notes(profile, step))
    for rule in (rule for rule in RULES.values() if isinstance(rule, JobRule)):
        if isinstance(found := rule.answer(case), Unavailable):
            answers.not_run[rule.id] = found
        elif found and found.selection:
            finding = _finding(rule.id, found, found.selection, max(case.window_ns, found.recoverable_ns), set())
            step_ns = found.recoverable_ns // case.steps if case.steps else None
            answers.findings[rule.id] = replace(finding, step_ns=step_ns, job_wide=True)
    return answers


@remembered
def _examine(selection: Selection) -> Answers:
    case = Case(selection, [r for r in RULES.values() if not isinstance(r, JobRule)], _of_job(selection).findings)
    answers = {rule.id: rule.answer(case) for rule in case.rules}
    found = {
        rule: answer
        for rule, answer in answers.items()
        if isinstance(answer, Diagnosis) and (answer.regardless_of_time or case.worth_listing(answer.recoverable_ns))
    }
    whole_ns, signs = judged_ns(case), {*found, *case.of_job}
    findings = {rule: _finding(rule, found[rule], case.selection, whole_ns, signs) for rule in found}
    not_run = {rule: why for rule, why in answers.items() if isinstance(why, Unavailable)}
    straggler = case.of_job.get("straggler")
    why_late = _take_cause(straggler, findings) if straggler and straggler.selection == selection else None
    not_judged = unjudged_time(case) if all(finding.smaller for finding in findings.values()) else []
    notes = _left_out(case)
    # Its shared work is large, and refers back to it, so that only the collector would free it.
    case.shared.clear()
    return Answers(findings, not_run, notes, not_judged, why_late)


def _left_out(case: Case) -> list[str]:
    asked, steps, notes = case.asked, case.asked.device.steps, []
    where = f" on {asked.device.label}" if asked.profile.selections[1:] else ""
    if case.selection != asked and asked.window:
        if case.worth_listing(before_ns := min(steps.windows.values()).start_ns - asked.window.start_ns):
            notes.append(f"Advice leaves out the {duration(before_ns)} before the first step{where}.")
        if warm_up := steps.warm_up and marked_steps(asked).warm_up:
            which, one = (f"steps {listed(warm_up)}", "one") if warm_up[1:] else (f"step {warm_up[0]}", "it")
            notes.append(f"Advice leaves out the warm-up ({which}): select {one} to see what made it slow.")
    if asked == asked.whole and asked.window and (after := steps.share_after(asked.window)) >= SMALLER_SHARE:
        notes.append(
            f"The last {duration(round(after * asked.window.length_ns))}{where} ({percent(after, 0)} of the time) "
            "is in no step. It counts in the totals and the advice, and in no figure for a step."
        )
    if asked == asked.whole and asked.has("step_phases") and not case.steps:
        share = asked.value("SELECT sum(data_wait_ns) / nullif(sum(total_ns), 0) FROM step_phases") or 0
        if share >= USUAL_SHARE:
            notes.append(
                f"The step trace{where} puts {percent(share, 0)} of its time between steps, probably waiting for data. "
                "No finding counts that, since those steps have no tasks."
            )
    if case.window:
        idle = idle_time(case)
        for gaps, which in (
            (idle.outside_work, "that looks like start-up or a pause between runs"),
            (idle.behind_unseen, BEHIND_UNSEEN),
            (idle.between_requests, "between requests, which is the caller's"),
            (idle.unrecorded, "in which the device's work was not recorded"),
        ):
            if case.worth_listing(idle_ns := gaps.time.length_ns):
                notes.append(
                    f"Advice leaves out {duration(idle_ns)} of idle time{where} {which}. Shares are of the rest."
                )
    return notes


def _finding(rule: str, found: Diagnosis, selection: Selection, whole_ns: int, signs: Set[str]) -> Finding:
    parts = tuple(_finding(rule, part, selection, whole_ns, signs) for part in found.parts)
    settled: dict[str, Any] = {
        "selection": selection,
        "parts": parts,
        "behind": found.behind or RULES[rule].behind,
        "worst": found.worst or (found.during.longest if found.during else None),
        # A finding is remembered, and its intervals can be as many as the tasks.
        "during": None,
    }
    return Finding(
        **asdict(found) | settled,
        rule=rule,
        share=found.recoverable_ns / max(whole_ns, 1),
        step_ns=_in_typical_step(found, selection),
        action="" if parts else RULES[rule].action(found, signs | workload(selection.whole)),
    )


def _in_typical_step(found: Diagnosis, selection: Selection) -> int | None:
    """Without times, the mean stands in. The last step lacks the wait before the next, which its nearest then gives."""
    steps, judged, during = selection.device.steps, judged_steps(selection), found.during
    if not during or not (typical := steps.typical) or not typical.window or typical.step not in judged:
        return found.recoverable_ns // len(judged) if judged else None
    within_ns = during.clip(typical.window).length_ns
    if not within_ns and typical.step == steps.open_step and (nearest := steps.reference(typical.step)) in judged:
        within_ns = during.clip(steps.windows[nearest]).length_ns
    return found.recoverable_ns * within_ns // during.length_ns


def _take_cause(straggler: Finding, findings: dict[str, Finding]) -> Finding | None:
    """The finding that says why a straggler is late. It keeps only the time that the straggler does not count."""
    causes = (finding for finding in findings.values() if RULES[finding.rule].explains in straggler.signs)
    cause = max(causes, key=lambda finding: finding.recoverable_ns, default=None)
    if cause is None or 2 * cause.recoverable_ns < straggler.recoverable_ns:
        return None
    left_ns = findings.pop(cause.rule).recoverable_ns - straggler.recoverable_ns
    if (share := cause.share * left_ns / cause.recoverable_ns) >= USUAL_SHARE:
        taken = Evidence("The straggler finding counts {taken_ns} of that.", taken_ns=straggler.recoverable_ns)
        left = replace(cause, recoverable_ns=left_ns, share=share, evidence=(*cause.evidence, taken))
        findings[cause.rule] = replace(left, step_ns=cause.step_ns and cause.step_ns * left_ns // cause.recoverable_ns)
    return cause


def _with_cause(found: Finding) -> Finding:
    if found.rule != "straggler" or not (cause := _examine(found.selection).why_late):
        return found
    return replace(found, evidence=(*found.evidence, f"{cause.title}.", *cause.evidence), action=cause.action)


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
    job = cluster_of(selections[0].profile)
    return job.named(sorted(job.members.index(selection.whole) for selection in selections))


def _not_run(examined: Sequence[Answers], job: Answers) -> tuple[NotRun, ...]:
    """The rules that ran on no device, by their reason on the first."""
    missing = {
        rule: why for rule, why in examined[0].not_run.items() if all(rule in device.not_run for device in examined)
    }
    by_reason = defaultdict(list)
    for rule, why in (missing | job.not_run).items():
        by_reason[why].append(rule)
    return tuple(NotRun(tuple(rules), why) for why, rules in by_reason.items())
