"""Where a step's time goes in the model: by phase, by part and by layer. Times are sums of task durations."""

from collections.abc import Mapping
from statistics import median

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.structure.labels import PARTS, PHASES, Labels, no_model, task_labels
from opscope_engine.analysis.structure.model import in_one_step
from opscope_engine.core.intervals import Indices, Ints
from opscope_engine.core.nesting import NONE
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.steps import MEDIAN_DEVIATIONS
from opscope_engine.query.profile import Selection, remembered_small
from opscope_engine.sequence.letters import Flags, among

_ODD_SHARE = 0.15
_FEWEST_LAYERS_TO_COMPARE = 3
_FEWEST_STEPS_TO_COMPARE = 3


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
    passing: bool = False
    """Whether it is odd here, but not in most steps."""
    communication_ns: int = 0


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


def _sums(keys: Ints | Indices, dur_ns: Ints) -> dict[int, int]:
    totals = np.zeros(keys.max(initial=0) + 1, np.int64)
    np.add.at(totals, keys, dur_ns)
    return {int(key): int(totals[key]) for key in np.flatnonzero(np.bincount(keys))}


def _by_phase_and_part(labels: Labels, chosen: Flags) -> dict[tuple[str, str], int]:
    sums = _sums(labels.phase[chosen].astype(np.int64) * len(PARTS) + labels.part[chosen], labels.tasks.dur_ns[chosen])
    return {(PHASES[key // len(PARTS)], PARTS[key % len(PARTS)]): ns for key, ns in sums.items()}


def _layer_times(labels: Labels, chosen: Flags) -> tuple[LayerTime, ...]:
    found, dur_ns = [], labels.tasks.dur_ns
    for stack in np.flatnonzero(np.bincount(labels.stack[chosen])).tolist():
        own = chosen & (labels.stack == stack)
        layer, parts = labels.layer[own], dict[int, dict[str, int]]()
        for key, ns in _sums(layer * len(PARTS) + labels.part[own], dur_ns[own]).items():
            parts.setdefault(key // len(PARTS), {})[PARTS[key % len(PARTS)]] = ns
        tasks, communication_ns = np.bincount(layer), _sums(layer, (dur_ns * labels.tasks.communicates)[own])
        judged = _comparable(labels, own)
        judged_ns, visits = _sums(labels.layer[judged], dur_ns[judged]), _visits(labels, judged)
        each = {number: ns / visits[number] for number, ns in judged_ns.items()}
        usual, odd = median(each.values()), _odd(each)
        passing = _passing(labels, stack, odd) if odd else set()
        for number, part_ns in parts.items():
            total_ns = sum(part_ns.values())
            usual_ns = usual * visits[number] + total_ns - judged_ns[number] if number in each else usual
            times = total_ns, part_ns, int(tasks[number]), round(usual_ns)
            found.append(LayerTime(stack, number, *times, number in odd, number in passing, communication_ns[number]))
    return tuple(found)


def _comparable(labels: Labels, chosen: Flags) -> Flags:
    """Without the passes that the capture cuts, whose batch may differ. With no others, without the cut layers."""
    assert labels.outline.layers
    passes, visit = labels.outline.layers.passes, labels.outline.visit
    in_whole_pass, in_whole_layer = chosen.copy(), chosen.copy()
    for one, edge, inwards in ((passes[0], 0, 1), (passes[-1], visit.max(), -1)):
        if not one.whole:
            in_whole_pass[one.start : one.end] = False
            products = visit[among(labels.tasks.tape.letters, b"MGA")]
            if np.count_nonzero(products == edge) < np.count_nonzero(products == edge + inwards):
                in_whole_layer[visit == edge] = False
    return next(flags for flags in (in_whole_pass, in_whole_layer, chosen) if flags.any())


def _odd(layer_ns: Mapping[int, float]) -> dict[int, bool]:
    """The layers that are far from the median, and whether each is the longer."""
    if len(layer_ns) < _FEWEST_LAYERS_TO_COMPARE:
        return {}
    usual = median(layer_ns.values())
    reach = max(_ODD_SHARE * usual, MEDIAN_DEVIATIONS * median(abs(ns - usual) for ns in layer_ns.values()))
    return {number: ns > usual for number, ns in layer_ns.items() if abs(ns - usual) > reach}


def _passing(labels: Labels, stack: int, odd: Mapping[int, bool]) -> set[int]:
    """The odd layers that stand out in at most half of the steps."""
    steps = labels.tasks.tape.steps
    own = labels.of_layers & (labels.stack == stack) & (steps != NONE)
    row, layer = np.cumsum(np.diff(steps[own], prepend=NONE) != 0) - 1, labels.layer[own]
    width = labels.layer.max() + 1
    sums = np.bincount(row * width + layer, labels.tasks.dur_ns[own], (row.max(initial=0) + 1) * width)
    grid = sums.reshape(-1, width)[:, : layer.max(initial=0) + 1]
    grid = grid[grid.all(axis=1)]
    if len(grid) < _FEWEST_STEPS_TO_COMPARE:
        return set()
    excess = dict(enumerate((grid / np.median(grid, axis=1, keepdims=True) - 1).T))
    stands_out = {n: (excess[n] if longer else -excess[n]) > _ODD_SHARE / 2 for n, longer in odd.items() if n in excess}
    return {number for number, in_step in stands_out.items() if in_step.mean() <= 0.5}


def _visits(labels: Labels, chosen: Flags) -> list[int]:
    """How often each layer was visited."""
    firsts = np.flatnonzero(np.diff(labels.outline.visit[chosen], prepend=NONE))
    counts: list[int] = np.bincount(labels.layer[chosen][firsts]).tolist()
    return counts
