"""The batches that a model was given: their requests and tokens, from a serving engine's ranges or from shapes."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from opscope_engine.analysis.structure.evidence import KnownFrom
from opscope_engine.core.intervals import Indices, Ints
from opscope_engine.domain.tensors import Shape, parse_tensors
from opscope_engine.platforms.op_classes import OpClass
from opscope_engine.platforms.serving import Batch, phase_of_kernel
from opscope_engine.query.profile import Selection
from opscope_engine.sequence.blocks import Part
from opscope_engine.sequence.layers import Pass
from opscope_engine.sequence.outline import Outline, pass_starts
from opscope_engine.store.tape import CLASSES, TaskTape, serving_ranges

_QUERY_LENGTHS = 5
"""The input of `FusedInferAttentionScore` that has an element for each request."""
_NORMED_PROJECTION = re.compile(rb"N[^MNx]*M")
"""A denoiser first projects its time step to scale the norm, and that has a row for each sample, as a decode has."""


class TapeBatches(NamedTuple):
    starts: Ints
    """Where each begins on the tape. It lasts until the next."""
    batches: tuple[Batch, ...]
    evidence: KnownFrom | None
    """How their phases are known; None for a model that does not serve."""


class _Probe(NamedTuple):
    """The tasks of a pass whose shapes tell its size."""

    projection: int
    core: int
    logits: int


def find_batches(selection: Selection, tasks: TaskTape, found: Outline, trains: bool) -> TapeBatches:
    passes = found.layers.passes if found.layers else ()
    forward = [
        (start, one) for start, one in zip(pass_starts(found, tasks.tape), passes, strict=True) if not one.backward
    ]
    starts = np.array([start for start, _ in forward], np.int64)
    shaped, evidence = _from_tasks(selection, tasks, found, [one for _, one in forward])
    if trains:
        return TapeBatches(starts, tuple(Batch(None, tokens=batch.tokens) for batch in shaped), None)
    range_starts_ns, named = serving_ranges(selection) if selection.has("host_spans") else (starts, [])
    if not named:
        return TapeBatches(starts, tuple(shaped), evidence)

    range_starts = np.searchsorted(tasks.asked_ns, range_starts_ns)
    # A range that does not give its phase leaves that to the pass inside it.
    for (_, one), batch in zip(forward, shaped, strict=True):
        index = int(np.searchsorted(range_starts, one.start, side="right")) - 1
        if index >= 0 and not named[index].phase and batch.phase:
            named[index] = replace(batch, requests=named[index].requests)
    used = np.diff(range_starts, append=len(tasks.task_id)) > 0
    return TapeBatches(
        range_starts[used], tuple(b for b, kept in zip(named, used, strict=True) if kept), KnownFrom.RANGES
    )


def _from_tasks(
    selection: Selection, tasks: TaskTape, found: Outline, passes: list[Pass]
) -> tuple[list[Batch], KnownFrom | None]:
    text = tasks.tape.letters.tobytes()
    # Not a router's softmax, nor the tasks of a mixer that only its module names.
    attends = (tasks.op_class == CLASSES.index(OpClass.ATTENTION)) | (tasks.op_class == CLASSES.index(OpClass.SOFTMAX))
    cores = (attends & (found.part == Part.ATTENTION)).tobytes()
    probes = [_probe(text, cores, found, one) for one in passes]
    known = describe_tasks(selection, tasks, [place for probe in probes for place in probe if place >= 0])
    cached = b"K" in text
    sized = [_sized([known.get(place, ("", [])) for place in probe], cached) for probe in probes]
    decodes = [batch.tokens is not None and batch.tokens == batch.requests for batch in sized]
    if any(decodes) or (cached and any(batch.tokens and batch.requests for batch in sized)):
        return [_served(batch) for batch in sized], KnownFrom.SHAPES

    attention = np.flatnonzero(tasks.tape.letters == ord("A"))
    kernels, firsts = np.unique(tasks.tape.kernels[attention], return_index=True)
    names = describe_tasks(selection, tasks, attention[firsts].tolist())
    serves = {
        kernel: phase_of_kernel(names[place][0]) for kernel, place in zip(kernels, attention[firsts], strict=True)
    }
    if any(serves.values()):
        used = ({serves.get(kernel) for kernel in np.unique(tasks.tape.kernels[one.start : one.end])} for one in passes)
        phases, evidence = [_phase_of(kinds - {None}) for kinds in used], KnownFrom.NAMES
    elif not any(batch.tokens for batch in sized):
        phases, evidence = _phases_by_repetition(text, tasks.tape.kernels, found, passes), KnownFrom.ORDER
    else:
        return sized, None
    batches = [replace(batch, phase=phase) for batch, phase in zip(sized, phases, strict=True)]
    return batches, evidence if any(phases) else None


def _phase_of(kinds: set[str | None]) -> str | None:
    return "mixed" if len(kinds) > 1 else next(iter(kinds), None)


def _phases_by_repetition(text: bytes, kernels: Indices, found: Outline, passes: list[Pass]) -> list[str | None]:
    """While text is generated, the same pass runs again and again, and each ends by choosing a token.

    A pass that runs other kernels than those do is a prefill. Where all are alike, nothing says which they are.
    """
    ends = [one.start for one in passes[1:]] + [len(text)]
    chosen = [b"a" in text[one.end : end] for one, end in zip(passes, ends, strict=False)]
    # What the experts run changes with the tokens that they are sent.
    fixed = found.part != Part.MOE
    runs = [kernels[one.start : one.end][fixed[one.start : one.end]].tobytes() for one in passes]
    counts = Counter(runs)
    caches = any(b"K" in text[one.start : one.end] or b"j" in text[one.start : one.end] for one in passes[:1])
    if len(counts) < 2 or not all(chosen[:-1]) or b"E" not in text or not caches:
        return [None] * len(passes)
    usual = max(reversed(runs), key=counts.__getitem__)
    rare = [run != usual and 2 * counts[run] <= max(counts[usual], 2) for run in runs]
    return [("prefill" if odd else "decode") if one.whole else None for one, odd in zip(passes, rare, strict=True)]


def _probe(text: bytes, cores: bytes, found: Outline, one: Pass) -> _Probe:
    logits = text.find(b"M", one.end)
    in_head = logits >= 0 and found.part[logits] == Part.HEAD
    core = cores.find(1, one.start, one.end)
    normed = _NORMED_PROJECTION.search(text, one.start, core)
    projection = normed.end() - 1 if normed else text.find(b"M", one.start, one.end)
    return _Probe(projection, core, logits if in_head else -1)


def describe_tasks(selection: Selection, tasks: TaskTape, places: list[int]) -> dict[int, tuple[str, list[Shape]]]:
    """The name and the input shapes of the tasks at those places of the tape."""
    wanted = {"place": np.array(places, np.int64), "task_id": tasks.task_id[places]}
    query = "SELECT place, name, input_shapes FROM tasks JOIN wanted USING (task_id)"
    rows = selection.rows(query, using={"wanted": wanted}) if places else []
    return {place: (name, [t.shape or () for t in parse_tensors(shapes, None)]) for place, name, shapes in rows}


def _sized(probed: list[tuple[str, list[Shape]]], cached: bool) -> Batch:
    (projector, projection), (name, inputs), (_, logits) = probed
    tokens = _rows(projection)
    query = inputs[0] if inputs else ()
    if "FusedInfer" in name and inputs[_QUERY_LENGTHS:] and len(inputs[_QUERY_LENGTHS]) == 1:
        return Batch(None, inputs[_QUERY_LENGTHS][0], tokens or next(iter(query), None))
    if len(query) == 4:
        return Batch(None, query[0], tokens)
    if projector == "aten::linear" and projection and len(projection[0]) == 3 and projection[0][0] == 1:
        return Batch(None, 1, tokens)
    # A server computes logits only for the last token of each request.
    return Batch(None, _rows(logits) if cached else None, tokens)


def _rows(inputs: list[Shape]) -> int | None:
    """How many vectors a matmul multiplies: its first input that is no bias."""
    return next((math.prod(shape[:-1]) for shape in inputs if len(shape) > 1), None)


def _served(batch: Batch) -> Batch:
    """Shapes cannot tell a mixed batch from a prefill."""
    if batch.tokens is None or batch.requests is None:
        return batch
    if batch.tokens == batch.requests:
        return Batch.of(0, 0, batch.requests, batch.tokens)
    return Batch("prefill", batch.requests, batch.tokens)
