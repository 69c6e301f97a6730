"""The shape of the model that a device ran, and how each fact of it is known."""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from statistics import median_low

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.structure.batches import describe_tasks
from opscope_engine.analysis.structure.evidence import KnownFrom
from opscope_engine.analysis.structure.labels import PHASES, Labels, hidden_in_graphs, no_model, task_labels
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.steps import StepSource
from opscope_engine.domain.tensors import parse_tensors
from opscope_engine.query.profile import Selection, remembered_small
from opscope_engine.sequence.blocks import Part
from opscope_engine.sequence.layers import Stack
from opscope_engine.sequence.letters import Flags, among, read_kernel
from opscope_engine.sequence.phases import Phase


class Experts(Struct, frozen=True):
    """A count that the shapes do not give is None."""

    total: int | None
    local: int | None
    """Those on this device."""
    per_token: int | None


class Structure(Struct, frozen=True):
    stacks: tuple[Stack, ...] = ()
    """In forward order; empty for a model with no transformer layers."""
    passes: int | None = None
    """Whole forward passes through the layers, in all of the capture."""
    phases: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    """The phases of one step as they ran, each pass on its own."""
    micro_batches: int | None = None
    """In one step of training."""
    tokens: int | None = None
    """In one pass or micro-batch: the lower median."""
    has_embedding: bool | None = None
    has_head: bool | None = None
    recomputes: bool = False
    """Whether the backward pass runs layers forward again."""
    experts: Experts | None = None
    leading_tasks: int = 0
    """The tasks that end a pass which began before the capture."""
    how: Mapping[str, str] = {}
    """What each of `layers`, `phases`, `steps` and `tokens` is known from, where it is known."""
    may_have_more_layers: bool = False
    """Whether the capture cuts every pass. The layers then count from the first that it shows."""

    @property
    def layers(self) -> list[int]:
        return [stack.layers for stack in self.stacks]


def in_one_step(selection: Selection) -> Selection:
    """The selection if it is of a step or a span, and else of the typical step, where one stands for the rest."""
    steps = selection.device.steps
    typical = None if steps.source is StepSource.SESSIONS else steps.typical
    return selection.in_step(typical.step) if selection == selection.whole and typical and typical.time else selection


@remembered_small
def model_structure(selection: Selection) -> Structure | Unavailable:
    """Of the whole device. `order` and `micro_batches` are of the selected step, else of the typical one."""
    if not selection.has("tasks"):
        return _from_totals(selection) if selection.has("op_totals") else no_model(selection)
    if hidden := hidden_in_graphs(selection.whole):
        return hidden
    labels = task_labels(selection)
    layers, order = labels.outline.layers, _order(labels, labels.within(in_one_step(selection)))
    tokens = [batch.tokens for batch in labels.batches.batches if batch.tokens]
    parts, passes = np.bincount(labels.part, minlength=len(Part)), layers.passes if layers else ()
    how = {
        "layers": labels.layers_from,
        "phases": labels.phases_from,
        "steps": selection.device.steps.source if selection.device.steps else None,
        "tokens": tokens and (KnownFrom.RANGES if labels.batches.evidence is KnownFrom.RANGES else KnownFrom.SHAPES),
    }
    return Structure(
        layers.stacks if layers else (),
        sum(one.whole and not one.backward for one in passes) if layers else None,
        tuple(PHASES[code] for code in np.flatnonzero(np.bincount(labels.phase))),
        order,
        # By names alone, the phases of a dataflow graph take many turns.
        (min(map(order.count, ("forward", "backward"))) or None)
        if layers or labels.phases_from is KnownFrom.HOST
        else None,
        median_low(tokens) if tokens else None,
        bool(parts[Part.EMBEDDING]) if layers else None,
        bool(parts[Part.HEAD]) if layers else None,
        bool(layers and layers.recomputed.any()),
        _experts(selection, labels) if parts[Part.MOE] else None,
        _leading_tasks(labels),
        {fact: str(evidence) for fact, evidence in how.items() if evidence},
        bool(passes) and not any(one.whole for one in passes),
    )


def _order(labels: Labels, chosen: Flags) -> tuple[str, ...]:
    if not (layers := labels.outline.layers):
        phases = labels.phase[chosen & ~among(labels.tasks.tape.letters, b"cpyhz")]
        return tuple(PHASES[code] for code in phases[np.flatnonzero(np.diff(phases, prepend=-1))])
    optimizes = (labels.phase == Phase.OPTIMIZER) & chosen
    starts = [one.start for one in layers.passes if chosen[one.start]]
    starts += np.flatnonzero(optimizes & ~np.append(False, optimizes[:-1])).tolist()
    named = groupby(PHASES[labels.phase[start]] for start in sorted(starts))
    return tuple(phase for phase, run in named for phase in ([phase] if phase == "optimizer" else run))


def _leading_tasks(labels: Labels) -> int:
    passes = labels.outline.layers.passes if labels.outline.layers else ()
    if len(passes) < 2 or passes[0].whole:
        return 0
    between = labels.part[passes[0].end : passes[1].start]
    heads = np.flatnonzero(between == Part.HEAD)
    return passes[0].end + (int(heads[-1]) + 1 if len(heads) else 0)


def _experts(selection: Selection, labels: Labels) -> Experts:
    """Gating takes tokens by experts, and returns tokens by the experts chosen. Grouped weights start with experts."""
    letters = np.where(labels.part == Part.MOE, labels.tasks.tape.letters, 0).tobytes()
    gating = min((place for letter in b"Rt" if (place := letters.find(letter)) >= 0), default=-1)
    known = describe_tasks(selection, labels.tasks, [place for place in (gating, letters.find(b"G")) if place >= 0])
    scores = [shape for shape in known.pop(gating, ("", []))[1] if len(shape) == 2]
    weights = [shape for _, shapes in known.values() for shape in shapes if len(shape) == 3]
    outputs = selection.value(f"SELECT output_shapes FROM tasks WHERE task_id = {labels.tasks.task_id[gating]}")
    chosen = [tensor.shape for tensor in parse_tensors(outputs, None) if tensor.shape and gating >= 0]
    return Experts(
        # An operator that runs all of the block takes the hidden states too.
        min(shape[1] for shape in scores) if scores else None,
        weights[0][0] if weights else None,
        chosen[0][-1] if chosen else None,
    )


def _from_totals(selection: Selection) -> Structure:
    """Attention runs once in a layer, and a look-up or the choice of a token once in a pass."""
    totals = selection.rows("SELECT kind, op_type, sum(calls) FROM op_totals WHERE calls > 0 GROUP BY ALL ORDER BY ALL")
    kernels = [(read_kernel(kind, op_type), calls) for kind, op_type, calls in totals]
    counts = Counter(calls for kernel, calls in kernels if not kernel.backward)
    attention = [calls for kernel, calls in kernels if kernel.letter == "A" and not kernel.backward]
    if not attention:
        return Structure()
    # Layers may take turns between two kernels, or each run both.
    visits = max((max(attention), sum(attention)), key=counts.__getitem__)
    once = [calls for kernel, calls in kernels if kernel.letter in "EaL" and calls < visits and visits % calls == 0]
    if not once:
        return Structure()
    passes = max(once, key=counts.__getitem__)
    return Structure((Stack(visits // passes, 1),), passes, how={"layers": str(KnownFrom.COUNTS)})
