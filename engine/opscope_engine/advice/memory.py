"""Rules about memory: running out of it, fragmentation and growth. They put bytes at stake, not time."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import asdict, replace

from opscope_engine.advice.finding import (
    MOST_NAMED,
    Advice,
    Diagnosis,
    Evidence,
    Finding,
    MemoryAt,
    NotJudged,
    NotRun,
    Verdict,
)
from opscope_engine.advice.rule import Rule
from opscope_engine.advice.verdict import lost_data
from opscope_engine.analysis.out_of_memory import OutOfMemory, out_of_memory
from opscope_engine.analysis.snapshot.growth import growth
from opscope_engine.analysis.snapshot.history import history, is_snapshot
from opscope_engine.analysis.snapshot.holders import short_frame, site
from opscope_engine.analysis.snapshot.segments import layout
from opscope_engine.core.options import MIB
from opscope_engine.core.units import counted, size
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.summary import named
from opscope_engine.query.profile import Selection

MemoryRule = Rule[Selection, Diagnosis]

_WASTED_SHARE, _WASTED_BYTES = 0.1, 64 * MIB
_HORIZON_STEPS, _GROWN_SHARE = 1000, 0.01
_CALLERS = 4

_DEFRAGMENT = {
    "fragmented expandable": "Expandable segments are on already, so the holes are between live blocks or in the "
    "pools of other streams and graphs. Allocate what lives long before the first step, and pad sizes that vary to a "
    "few lengths.",
    # Ascend/pytorch 00ebc60 (2026), NPUAllocatorConfig.cpp: it refuses to start with either of the other two.
    "fragmented torch_npu": "Set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True, so that one segment grows in place. "
    "Remove max_split_size_mb and garbage_collection_threshold if they are set: torch_npu refuses them beside it.",
    # pytorch/pytorch 009e6da (2026), c10/cuda/CUDAAllocatorConfig.cpp: a build without the driver API ignores it.
    "fragmented": "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that one segment grows in place. If "
    "PyTorch warns that the platform does not support it, try max_split_size_mb:128, which keeps larger blocks whole.",
}


@MemoryRule.of(
    "out-of-memory",
    _DEFRAGMENT,
    {
        "memory-growth": "Stop the growth first: see that finding.",
        "capped": "The device had room, so look for a limit on this process, such as set_per_process_memory_fraction.",
        "oversized": "This one request is larger than all else together: check the shapes at that line, or split it.",
        "!fragmented": "Hold less at once: a smaller micro-batch, recomputed activations, or sharded optimizer state. "
        "If the allocator reserved far less than the device has, another process or library holds the rest.",
    },
)
def ran_out(selection: Selection) -> Diagnosis | None:
    if not (failure := out_of_memory(selection)):
        return None
    signs = {
        "fragmented": failure.is_fragmented,
        "capped": (failure.device_free_bytes or 0) >= failure.requested_bytes + 20 * MIB,
        "oversized": failure.requested_bytes > (failure.reserved_bytes or failure.requested_bytes),
    }
    return Diagnosis(
        summary=failure_title(failure),
        recoverable_ns=0,
        at_stake_bytes=failure.requested_bytes,
        evidence=failure_evidence(failure),
        signs=tuple(sign for sign, holds in signs.items() if holds),
        behind=MemoryAt(failure.entry, in_segments=failure.is_fragmented),
    )


def failure_title(failure: OutOfMemory) -> str:
    template = "Out of memory: {asked_by} asked for {requested_bytes}"
    return Evidence(template, asked_by=failure.asked_by or "the program", requested_bytes=failure.requested_bytes)


def failure_evidence(failure: OutOfMemory) -> tuple[str, ...]:
    holders = [f"{name} {size(held_bytes)}" for name, held_bytes in failure.largest_holders(MOST_NAMED)]
    largest_bytes = failure.largest_free_block_bytes
    sentences = {
        "The device had {device_free_bytes} free.": failure.device_free_bytes is not None,
        "The allocator had {cached_bytes} free of the {reserved_bytes} that it had reserved.": failure.cached_bytes
        is not None,
        "Its largest free block was about {largest_free_block_bytes}.": largest_bytes,
        "A trace records neither the free blocks nor what the device had left: a snapshot does.": largest_bytes is None,
        "Enough was free, but not in one block that the request could use.": failure.is_fragmented,
        "Of the {allocated_bytes} in use, the most was held by: {names}.": holders,
        "It is the last of {failures:failed request}.": failure.failures > 1,
        "Allocations follow it, so the program may have caught the error.": failure.went_on,
    }
    figures = asdict(failure) | {"cached_bytes": failure.cached_bytes, "names": holders}
    return tuple(Evidence(sentence, **figures) for sentence, holds in sentences.items() if holds)


@MemoryRule.of(
    "memory-growth",
    "Find what keeps these tensors, such as a list, a cache or a running sum. Keep loss.item() or tensor.detach() in "
    "place of a tensor that has a graph. A cache that is meant to grow, as in generation, needs a bound.",
    needs=[is_snapshot],
)
def grows(selection: Selection) -> Diagnosis | Unavailable | None:
    if isinstance(grown := growth(selection), Unavailable):
        return grown
    if grown.step_bytes * _HORIZON_STEPS <= _GROWN_SHARE * (history(selection).totals.peak_allocated_bytes or 0):
        return None
    most = grown.kept[0]
    return Diagnosis(
        summary=Evidence("Memory grows by {step_bytes} a step", step_bytes=grown.step_bytes),
        subject=site(most.stack),
        recoverable_ns=0,
        at_stake_bytes=sum(held.bytes for held in grown.kept),
        evidence=(
            Evidence(
                "Over {steps:step}, found by repetition, this stack left {kept_bytes} in {count:block}: {stack}.",
                steps=grown.steps,
                kept_bytes=most.bytes,
                count=most.blocks,
                stack=" ← ".join(map(short_frame, most.stack[: -_CALLERS - 1 : -1])),
            ),
            *(f"{site(held.stack)} left {size(held.bytes)}." for held in grown.kept[1:MOST_NAMED]),
        ),
        behind=MemoryAt(grown.last_entry, stack_ids=tuple(held.stack_id for held in grown.kept)),
    )


@MemoryRule.of("memory-fragmentation", _DEFRAGMENT, needs=[is_snapshot])
def fragments(selection: Selection) -> Diagnosis | None:
    """Unused memory alone may be the cache of an earlier peak. It must be stranded, or have been passed over."""
    past = history(selection)
    peak_bytes, reserved_bytes = past.totals.peak_allocated_bytes or 0, past.totals.peak_reserved_bytes or 0
    wasted_bytes, least_bytes = reserved_bytes - peak_bytes, max(_WASTED_SHARE * reserved_bytes, _WASTED_BYTES)
    if wasted_bytes < least_bytes:
        return None
    # The entry before the one that took reserved memory to its peak.
    entry = int(np.argmax(past.curve.reserved.bytes)) - 2
    if entry >= -1 and (placed := layout(selection, entry)).all_free_bytes >= least_bytes / 2:
        when = "When it last grew, by {added_bytes}, it had {free_bytes} free"
    elif not _is_expandable(selection) and (placed := layout(selection, past.peak_entry)).stranded_bytes >= least_bytes:
        entry, when = past.peak_entry, "At {point} it had {free_bytes} free"
    else:
        return None
    return Diagnosis(
        summary=Evidence(
            "Fragmentation: {wasted_bytes} more is reserved than was ever in use", wasted_bytes=wasted_bytes
        ),
        recoverable_ns=0,
        at_stake_bytes=wasted_bytes,
        evidence=(
            Evidence(
                "The allocator reserved {reserved_bytes} for a peak of {peak_bytes}. " + when + ", with no block over "
                "{largest_bytes}. Of that, {stranded_bytes} lay in segments that live blocks keep from being released.",
                reserved_bytes=reserved_bytes,
                peak_bytes=peak_bytes,
                added_bytes=reserved_bytes - past.reserved_bytes(entry),
                point=past.name(entry),
                free_bytes=placed.all_free_bytes,
                largest_bytes=placed.largest_free_block_bytes,
                stranded_bytes=placed.stranded_bytes,
            ),
        ),
        signs=("fragmented",),
        behind=MemoryAt(entry, in_segments=True),
    )


MEMORY_RULES = (ran_out, grows, fragments)


def _is_expandable(selection: Selection) -> bool:
    return selection.facts.settings.get("expandable_segments") == "True"


def memory_findings(selections: Sequence[Selection]) -> tuple[list[Finding], list[NotRun]]:
    """For each rule, its finding on the device with the most at stake. A rule has not run if it ran on no device."""
    found: dict[str, list[Finding]] = defaultdict(list)
    not_run: dict[str, list[Unavailable]] = defaultdict(list)
    for selection in (selection.whole for selection in selections):
        answers = {rule: rule.answer(selection) for rule in MEMORY_RULES}
        signs = {rule.id for rule, answer in answers.items() if isinstance(answer, Diagnosis)}
        signs |= {selection.facts.runtime, *(["expandable"] if _is_expandable(selection) else [])}
        for rule, answer in answers.items():
            if isinstance(answer, Unavailable):
                not_run[rule.id].append(answer)
            elif answer:
                diagnosis, action = asdict(replace(answer, selection=selection)), rule.action(answer, signs)
                found[rule.id].append(Finding(**diagnosis, rule=rule.id, share=0, step_ns=None, action=action))
    findings = [_on_worst_device(found[rule.id]) for rule in MEMORY_RULES if rule.id in found]
    return findings, [NotRun((rule,), why[0]) for rule, why in not_run.items() if len(why) == len(selections)]


def _on_worst_device(findings: list[Finding]) -> Finding:
    worst = max(findings, key=lambda finding: finding.at_stake_bytes or 0)
    others = [finding.selection.device for finding in findings if finding is not worst]
    return replace(worst, evidence=(*worst.evidence, f"Also on {named(others)}.")) if others else worst


def advise_on_snapshots(selections: Sequence[Selection]) -> Advice:
    findings, not_run = memory_findings(selections)
    not_judged = lost_data(selections)
    if findings:
        verdict, summary = Verdict.FINDINGS, f"{counted(len(findings), 'finding')} about memory."
    elif not_judged:
        verdict, summary = Verdict.INCONCLUSIVE, "Inconclusive: nothing was found, but some entries are missing."
    elif not_run:
        not_judged = [NotJudged("growth from step to step")]
        verdict = Verdict.INCONCLUSIVE
        summary = "Inconclusive: no request failed and little is lost to fragmentation, but growth cannot be judged."
    else:
        verdict, summary = Verdict.HEALTHY, "Healthy: no request failed, memory does not grow, and little is wasted."
    return Advice(tuple(findings), tuple(not_run), (), verdict, summary, tuple(not_judged))
