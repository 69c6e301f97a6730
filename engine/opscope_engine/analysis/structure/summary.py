"""All that one screen says of a model: its shape, its step by phase and part, its layers, and how well it runs."""

from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.structure.labels import PARTS, PHASES, task_labels
from opscope_engine.analysis.structure.mfu import Utilisation, model_utilisation
from opscope_engine.analysis.structure.model import Structure, in_one_step, model_structure
from opscope_engine.analysis.structure.serving import Serving, ServingStep, serving_summary
from opscope_engine.analysis.structure.times import LayerTime, ModelTimes, model_times
from opscope_engine.core.intervals import Span
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.tape import CLASSES

_STALL_SHARE = 1 / 3


class PhaseTime(Struct, frozen=True):
    phase: str
    selection: Selection
    """The step or span that it is drawn from."""
    part_ns: Mapping[str, int]
    communication_ns: Mapping[str, int]
    """How much of each part is communication."""
    class_ns: Mapping[str, int]

    @property
    def total_ns(self) -> int:
        return sum(self.part_ns.values())


class Phases(NamedTuple):
    times: tuple[PhaseTime, ...]
    apart: bool
    """Whether each is a step of its own, as a server's are, so that their sum means nothing."""


class OddLayer(NamedTuple):
    layer: LayerTime
    part: str
    """The part that differs most from the other layers'."""
    part_excess_ns: int
    communicates: bool
    """Whether most of the difference is in communication, and so may be a wait for a peer."""

    @property
    def excess_ns(self) -> int:
        return self.layer.total_ns - self.layer.usual_ns


class ModelSummary(Struct, frozen=True):
    selection: Selection
    """As it was asked for."""
    structure: Structure
    times: ModelTimes | Unavailable
    """Unavailable for a capture of totals."""
    phases: Phases
    serving: Serving | None
    utilisation: Utilisation | Unavailable

    @property
    def step(self) -> Selection:
        """What `times` and `utilisation` are of."""
        return in_one_step(self.selection)

    @property
    def stall_ns(self) -> int | None:
        """The length of a single gap that takes so much of that step that rates over it mislead."""
        window = self.step.window
        gap = self.step.activity.idle(window).longest if window and self.step.has("tasks") else None
        return gap.length_ns if window and gap and gap.length_ns > _STALL_SHARE * window.length_ns else None


@remembered
def model_summary(selection: Selection) -> ModelSummary | Unavailable:
    structure, times = model_structure(selection), model_times(selection)
    if isinstance(structure, Unavailable):
        return structure
    if isinstance(times, Unavailable) and selection.has("tasks"):
        return times
    serving = serving_summary(selection)
    served = serving if isinstance(serving, Serving) and serving.phases else None
    return ModelSummary(selection, structure, times, phase_times(selection), served, model_utilisation(selection))


@remembered
def phase_times(selection: Selection) -> Phases:
    """The phases of the typical step. A server's step has only one, so each of its phases gives its median step."""
    times, serving = model_times(selection), serving_summary(selection)
    if isinstance(times, Unavailable):
        return Phases((), apart=False)
    if isinstance(serving, Serving) and any(one.phase not in times.phase_ns for one in serving.phases):
        medians = {
            one.phase: next(s for s in serving.steps if (s.batch.phase, s.latency_ns) == (one.phase, one.median_ns))
            for one in serving.phases
        }
        own = (_phase_time(selection_of(selection, step), phase) for phase, step in medians.items())
        return Phases(tuple(own), apart=True)
    return Phases(tuple(_phase_time(in_one_step(selection), phase) for phase in times.phase_ns), apart=False)


def selection_of(selection: Selection, step: ServingStep) -> Selection:
    """A batch as a step, where it has one to itself. Otherwise its time, with room for a task of no length."""
    window = None if step.step is None else selection.device.steps.windows.get(step.step)
    if window == Span(step.span.start_ns, step.span.end_ns + (step.idle_after_ns or 0)):
        return selection.in_step(step.step)
    return selection.in_span(Span(step.span.start_ns, max(step.span.end_ns, step.span.start_ns + 1)))


def _phase_time(selection: Selection, phase: str) -> PhaseTime:
    times = model_times(selection)
    assert isinstance(times, ModelTimes)
    part_ns, communication_ns = (
        {part: ns for (own, part), ns in sums.items() if own == phase}
        for sums in (times.phase_part_ns, times.communication_ns)
    )
    return PhaseTime(phase, selection, part_ns, communication_ns, class_times(selection, phase))


def class_times(selection: Selection, phase: str, part: str | None = None) -> dict[str, int]:
    labels = task_labels(selection)
    chosen = labels.within(selection) & (labels.phase == PHASES.index(phase))
    if part:
        chosen &= labels.part == PARTS.index(part)
    sums = np.bincount(labels.tasks.op_class[chosen], labels.tasks.dur_ns[chosen])
    return {str(CLASSES[code]): round(sums[code]) for code in np.flatnonzero(sums)}


def odd_layers(times: ModelTimes) -> list[OddLayer]:
    """Those that stay odd first, and then the furthest from the usual."""
    found = (_odd_layer(layer, times.layers) for layer in times.layers if layer.odd)
    return sorted(found, key=lambda odd: (odd.layer.passing, -abs(odd.excess_ns)))


def _odd_layer(layer: LayerTime, layers: Sequence[LayerTime]) -> OddLayer:
    peers = [other for other in layers if other.stack == layer.stack]

    def usual(peers_ns: list[int]) -> int:
        # A layer may have had more turns than its peers, which its usual time allows for.
        return median_low(ns * layer.usual_ns // (peer.usual_ns or 1) for ns, peer in zip(peers_ns, peers, strict=True))

    excess_ns = {part: ns - usual([peer.part_ns.get(part, 0) for peer in peers]) for part, ns in layer.part_ns.items()}
    part = max(excess_ns, key=lambda part: abs(excess_ns[part]))
    communication_ns = layer.communication_ns - usual([peer.communication_ns for peer in peers])
    return OddLayer(layer, part, excess_ns[part], 2 * communication_ns / (layer.total_ns - layer.usual_ns or 1) > 1)
