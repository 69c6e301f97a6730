"""A server's figures: prefill against decode, by latency, tokens a second, batch size and the idle time between."""

from collections import Counter
from itertools import compress
from statistics import median_low

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.structure.evidence import KnownFrom
from opscope_engine.analysis.structure.labels import PHASES, no_model, task_labels
from opscope_engine.core.intervals import Span
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.serving import Batch
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.sequence.letters import read_kernel


class ServingStep(Struct, frozen=True):
    """One batch's way through the model. A step of the profiler's own may hold many."""

    step: int | None
    batch: Batch
    span: Span
    """From its first task's start to its last task's end."""
    idle_after_ns: int | None
    """Until the next batch's first task; None for the last."""

    @property
    def latency_ns(self) -> int:
        return self.span.end_ns - self.span.start_ns


class ServingPhase(Struct, frozen=True):
    phase: str
    steps: int
    total_ns: int
    median_ns: int
    p99_ns: int
    tokens_per_s: float | None
    """Over its steps' latencies and the idle time after them."""
    median_requests: int | None
    median_tokens: int | None
    median_idle_ns: int | None
    """After one of its steps."""


class Serving(Struct, frozen=True):
    phases: tuple[ServingPhase, ...]
    steps: tuple[ServingStep, ...]
    idle_between_ns: int
    how: str
    """What the phases are known from. Shapes include a graph's padding, and cannot tell mixed from prefill."""


@remembered
def serving_summary(selection: Selection) -> Serving | Unavailable:
    """Of every batch that starts in the selection."""
    if not selection.has("tasks"):
        return no_model(selection)
    labels = task_labels(selection)
    starts, batches, evidence = labels.batches
    if not evidence or not batches:
        return Unavailable("Nothing in the ranges, shapes or kernels tells prefill from decode.")
    tasks = labels.tasks
    start_ns = np.minimum.reduceat(tasks.start_ns, starts).tolist()
    end_ns = np.maximum.reduceat(tasks.start_ns + tasks.dur_ns, starts).tolist()
    idle_ns = [*(max(start - end, 0) for start, end in zip(start_ns[1:], end_ns, strict=False)), None]
    numbers = [None if number < 0 else number for number in tasks.tape.steps[starts].tolist()]
    every = map(ServingStep, numbers, batches, map(Span, start_ns, end_ns), idle_ns)
    chosen = labels.within(selection)[starts]
    if evidence is not KnownFrom.RANGES and labels.outline.layers:
        # A pass that the capture cuts would pass for a fast one.
        chosen &= [one.whole for one in labels.outline.layers.passes]
    steps = tuple(compress(every, chosen))
    by_phase = {phase: [step for step in steps if step.batch.phase == phase] for phase in PHASES}
    phases = tuple(_figures(phase, own) for phase, own in by_phase.items() if own)
    return Serving(phases, steps, sum(step.idle_after_ns or 0 for step in steps), str(evidence))


def prefill_steps(selection: Selection) -> dict[int, str]:
    """The phase of each step that is one `prefill` or `mixed` batch, where a server's steps are of several phases."""
    # Ruling out training by its kernels' names saves placing every task in the model.
    kernels = selection.rows("SELECT DISTINCT kind, op_type FROM op_totals") if selection.has("tasks") else []
    if not kernels or any(read_kernel(*kernel).backward for kernel in kernels):
        return {}
    if isinstance(serving := serving_summary(selection.whole), Unavailable) or len(serving.phases) < 2:
        return {}
    batches = Counter(one.step for one in serving.steps)
    return {
        one.step: one.batch.phase
        for one in serving.steps
        if one.step is not None and batches[one.step] == 1 and one.batch.phase in ("prefill", "mixed")
    }


def _figures(phase: str, steps: list[ServingStep]) -> ServingPhase:
    latencies = [step.latency_ns for step in steps]
    counted = [step for step in steps if step.batch.tokens]
    counted_ns = sum(step.latency_ns + (step.idle_after_ns or 0) for step in counted)
    return ServingPhase(
        phase,
        len(steps),
        sum(latencies),
        median_low(latencies),
        int(np.quantile(latencies, 0.99, method="inverted_cdf")),
        sum(step.batch.tokens or 0 for step in counted) * 1e9 / counted_ns if counted_ns else None,
        _median([step.batch.requests for step in steps]),
        _median([step.batch.tokens for step in steps]),
        _median([step.idle_after_ns for step in steps]),
    )


def _median(values: list[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return median_low(known) if known else None
