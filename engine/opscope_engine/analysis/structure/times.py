"""Where a step's time goes in the model: by phase, by part and by layer. Times are sums of task durations."""

from collections.abc import Mapping
from statistics import median

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.structure.labels import PARTS, PHASES, Labels, no_model, task_labels
from opscope_engine.analysis.structure.model import in_one_step
from opscope_engine.core.intervals import Ints
from opscope_engine.core.nesting import NONE
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection, remembered_small
from opscope_engine.sequence.letters import Flags

_ODD_SHARE = 0.15
# Three standard deviations, where they are estimated from the median deviation.
_MEDIAN_DEVIATIONS = 3 * 1.4826
_FEWEST_LAYERS_TO_COMPARE = 3


class LayerTime(Struct, frozen=True):
    stack: int
    layer: int
    total_ns: int
    part_ns: Mapping[str, int]
    tasks: int
    usual_ns: int
    """The median of its stack's layers."""
    odd: bool
    """Whether it is far from that, either way."""


class ModelTimes(Struct, frozen=True):
    """The mappings are in the model's order, and leave out what took no task."""

    step: int | None
    """None for a span, or for all of a capture that has no steps."""
    total_ns: int
    phase_ns: Mapping[str, int]
    part_ns: Mapping[str, int]
    phase_part_ns: Mapping[tuple[str, str], int]
    communication_ns: Mapping[tuple[str, str], int]
    """How much of `phase_part_ns` is communication."""
    layers: tuple[LayerTime, ...]

    def share(self, ns: int) -> float | None:
        return ns / self.total_ns if self.total_ns else None


@remembered_small
def model_times(selection: Selection) -> ModelTimes | Unavailable:
    """Of the selected step or span, and else of the typical step."""
    if not selection.has("tasks"):
        return no_model(selection)
    selection, labels = in_one_step(selection), task_labels(selection)
    chosen = labels.within(selection)
    if not chosen.any():
        return Unavailable("No task ran in that time.")
    both = _by_phase_and_part(labels, chosen)
    return ModelTimes(
        selection.step,
        sum(both.values()),
        {name: sum(ns for (phase, _), ns in both.items() if phase == name) for name in dict(both.keys())},
        {
            name: sum(ns for (_, part), ns in both.items() if part == name)
            for name in sorted({part for _, part in both}, key=PARTS.index)
        },
        both,
        _by_phase_and_part(labels, chosen & labels.tasks.communicates),
        _layer_times(labels, chosen & labels.of_layers),
    )


def _sums(keys: Ints, dur_ns: Ints) -> dict[int, int]:
    totals = np.zeros(keys.max(initial=0) + 1, np.int64)
    np.add.at(totals, keys, dur_ns)
    return {int(key): int(totals[key]) for key in np.flatnonzero(np.bincount(keys))}


def _by_phase_and_part(labels: Labels, chosen: Flags) -> dict[tuple[str, str], int]:
    sums = _sums(labels.phase[chosen].astype(np.int64) * len(PARTS) + labels.part[chosen], labels.tasks.dur_ns[chosen])
    return {(PHASES[key // len(PARTS)], PARTS[key % len(PARTS)]): ns for key, ns in sums.items()}


def _layer_times(labels: Labels, chosen: Flags) -> tuple[LayerTime, ...]:
    found = []
    for stack in np.flatnonzero(np.bincount(labels.stack[chosen])).tolist():
        own = chosen & (labels.stack == stack)
        layer, parts = labels.layer[own], dict[int, dict[str, int]]()
        for key, ns in _sums(layer * len(PARTS) + labels.part[own], labels.tasks.dur_ns[own]).items():
            parts.setdefault(key // len(PARTS), {})[PARTS[key % len(PARTS)]] = ns
        totals = {number: sum(part_ns.values()) for number, part_ns in parts.items()}
        tasks, visits = np.bincount(layer), _visits(labels, own)
        # A capture that cuts a pass gives some layers one visit more than others.
        each = {number: total_ns / visits[number] for number, total_ns in totals.items()}
        usual = median(each.values())
        reach = max(_ODD_SHARE * usual, _MEDIAN_DEVIATIONS * median(abs(ns - usual) for ns in each.values()))
        for number, total_ns in totals.items():
            odd = len(totals) >= _FEWEST_LAYERS_TO_COMPARE and abs(each[number] - usual) > reach
            usual_ns = round(usual * visits[number])
            found.append(LayerTime(stack, number, total_ns, parts[number], int(tasks[number]), usual_ns, bool(odd)))
    return tuple(found)


def _visits(labels: Labels, chosen: Flags) -> list[int]:
    """How often each layer was visited."""
    firsts = np.flatnonzero(np.diff(labels.outline.visit[chosen], prepend=NONE))
    counts: list[int] = np.bincount(labels.layer[chosen][firsts]).tolist()
    return counts
