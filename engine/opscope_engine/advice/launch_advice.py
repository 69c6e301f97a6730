"""Runs the rules of `measured` on the launches of an `msprof op` run. No other rule has a meaning there."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from opscope_engine.advice import measured
from opscope_engine.advice.finding import Advice, Diagnosis, Evidence, Finding, NotJudged, NotRun, short
from opscope_engine.advice.launch_rule import SHORTEST_JUDGED_NS, LaunchRule
from opscope_engine.advice.rule import Rule
from opscope_engine.advice.verdict import lost_data, verdict_of
from opscope_engine.analysis.kernel.launches import Kernel, longest_kernels, total_ns, typical_of
from opscope_engine.analysis.kernel.study import study_of
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection

LAUNCH_RULES: list[LaunchRule] = [rule for rule in vars(measured).values() if isinstance(rule, Rule)]

_MOST_JUDGED_KERNELS = 40


def advise_on_kernels(selections: Sequence[Selection]) -> Advice:
    """Each kernel is judged by its typical launch, on the device where it takes longest."""
    return _advice(longest_kernels(selections))


def advise_on_launch(selection: Selection, kernel: Kernel) -> Advice:
    return _advice([(selection.whole, [kernel])])


def _advice(kernels: Sequence[tuple[Selection, Sequence[Kernel]]]) -> Advice:
    whole_ns = max(sum(total_ns(launches) for _, launches in kernels), 1)
    findings, unjudged_ns = list[Finding](), Counter[str]()
    not_run: dict[Unavailable, dict[str, None]] = defaultdict(dict)
    for place, (selection, launches) in enumerate(kernels):
        kernel = typical_of(launches)
        if why := _why_unjudged(kernel, place):
            unjudged_ns[why] += total_ns(launches) or 1
        for rule in LAUNCH_RULES if place < _MOST_JUDGED_KERNELS else ():
            found = rule.answer(study_of(selection, kernel.kernel_id))
            if isinstance(found, Unavailable):
                not_run[found][rule.id] = None
            elif found and found.recoverable_ns > 0:
                found = _of_all(found, launches, is_alone=len(kernels) == 1)
                share, action = found.recoverable_ns / whole_ns, rule.action(found, set())
                diagnosis = asdict(replace(found, selection=selection))
                findings.append(Finding(**diagnosis, rule=rule.id, share=share, step_ns=None, action=action))
    findings.sort(key=lambda finding: -finding.recoverable_ns)
    not_judged = lost_data([selection for selection, _ in kernels])
    if all(finding.smaller for finding in findings):
        not_judged += [NotJudged(why, ns, ns / whole_ns) for why, ns in unjudged_ns.items()]
    skipped = tuple(NotRun(tuple(rules), why) for why, rules in not_run.items())
    overlap = sum(finding.share for finding in findings) > 1
    notes = ("Each saving is the most that one change could gain, so they do not add up.",) if overlap else ()
    return Advice(tuple(findings), skipped, notes, *verdict_of(findings, not_judged), tuple(not_judged))


def _why_unjudged(kernel: Kernel, place: int) -> str | None:
    if place >= _MOST_JUDGED_KERNELS:
        return f"kernels beyond the {_MOST_JUDGED_KERNELS} longest"
    if kernel.bound is None:
        return "kernels with no pipe times"
    is_short = kernel.on_cores_ns < SHORTEST_JUDGED_NS
    return "kernels so short that their start-up code hides the rest" if is_short else None


def _of_all(found: Diagnosis, launches: Sequence[Kernel], is_alone: bool) -> Diagnosis:
    """From the typical launch of a kernel to all of them."""
    typical = typical_of(launches)
    found = replace(found, subject="" if is_alone else short(typical.label))
    if len(launches) == 1:
        return found
    which = Evidence("These figures are of the typical one of its {count:launch/launches}.", count=len(launches))
    saved_ns = found.recoverable_ns * total_ns(launches) // typical.time_ns
    return replace(found, recoverable_ns=saved_ns, evidence=(*found.evidence, which))
