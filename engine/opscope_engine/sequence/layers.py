"""From blocks to layers, from layers to stacks, and from stacks to passes through the model."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from opscope_engine.core.intervals import Indices, Ints
from opscope_engine.core.nesting import NONE
from opscope_engine.sequence.blocks import Blocks, Part, Tape
from opscope_engine.sequence.letters import Flags

_OUTPUT = re.compile(b"[aLOp]")
_TRANSFERS = b"cpyhz"


class Stack(NamedTuple):
    layers: int
    attention_blocks: int
    """In each layer."""


class LayerRun(Struct, eq=False):
    """Layers that follow one another in one direction, with nothing between them."""

    visits: range
    start: int
    """Its first task."""
    end: int
    backward: bool
    attention_blocks: int
    embedded: bool
    """Whether an embedding comes just before it."""
    convolved: bool
    """Whether that embedding is of pixels or sound."""
    after_output: bool
    """Whether a model gave its output, or a step ended, since the run before."""
    recomputed: bool = False
    whole: bool = True


class Pass(NamedTuple):
    """One way through the model, as far as its layers reach."""

    start: int
    end: int
    backward: bool
    whole: bool
    """False where the capture starts or stops inside it."""


class Layers(NamedTuple):
    """A visit is one layer's turn in one pass."""

    stacks: tuple[Stack, ...]
    passes: tuple[Pass, ...]
    visit: Ints
    """For each block."""
    stack: Ints
    """For each visit, as are the rest."""
    layer: Ints
    backward: Flags
    """True too for a layer that the backward pass computes again."""
    recomputed: Flags


def of_each(owners: Indices, values: Ints) -> Indices:
    """For each task the value of its block or visit, and NONE for one that has none."""
    return np.append(values, NONE).astype(np.int32).take(owners)


def find_layers(tape: Tape, blocks: Blocks) -> Layers | None:
    """None where the blocks do not make layers, as when attention is measured alone."""
    # One softmax between matmuls is no proof of a transformer, unless it repeats.
    if not (blocks.follows.any() or (blocks.feeds_forward.any() and ord("A") in tape.letters)):
        return None
    visit, runs = _runs(tape, blocks)
    if _is_convolutional(tape, runs):
        return None
    _find_recomputed(runs)
    forward = [run for run in runs if not run.backward and not run.recomputed] or runs
    # A forward pass ran between the backward passes of two steps, and it showed no such layers.
    if forward is runs and len({tape.steps[run.start] for run in runs} - {NONE}) > 1:
        return None
    stacks, passes = _stacks(forward, runs)
    _find_cut_layers(tape, of_each(blocks.block, visit), runs)

    count = int(visit[-1]) + 1
    places = np.zeros((count, 2), np.int64)
    for run, stack in (pair for members in passes for pair in members):
        late = not run.whole and run is runs[0] and not run.backward
        first = stacks[stack].layers - len(run.visits) if late else 0
        places[run.visits, 0], places[run.visits, 1] = stack, np.arange(first, first + len(run.visits))
    found = [Pass(p[0][0].start, p[-1][0].end, False, all(run.whole for run, _ in p)) for p in passes]
    found = [*(found if forward is not runs else ()), *_backward_passes(runs, passes, stacks, places)]
    sizes = [len(run.visits) for run in runs]
    recomputed = np.repeat([run.recomputed for run in runs], sizes)
    backward = np.repeat([run.backward for run in runs], sizes) | recomputed
    return Layers(tuple(stacks), tuple(sorted(found)), visit, places[:, 0], places[:, 1], backward, recomputed)


def _runs(tape: Tape, blocks: Blocks) -> tuple[Ints, list[LayerRun]]:
    """A layer ends with its feed-forward block. In a stack that has none, each block is a layer."""
    opens_run, backward = ~blocks.follows, blocks.cores.backward
    firsts = np.flatnonzero(opens_run)
    bare = ~np.logical_or.reduceat(blocks.feeds_forward, firsts)[np.cumsum(opens_run) - 1]
    opens_visit = opens_run | bare | np.where(backward, blocks.feeds_forward, np.roll(blocks.feeds_forward, 1))
    visit = np.cumsum(opens_visit) - 1
    widths = np.maximum.reduceat(np.bincount(visit), visit[firsts])

    owned = np.flatnonzero(blocks.block != NONE)
    edges = np.searchsorted(blocks.block[owned], np.append(firsts, len(visit)))
    starts, ends = owned[edges[:-1]].tolist(), (owned[edges[1:] - 1] + 1).tolist()
    text, visits = tape.letters.tobytes(), [*visit[firsts].tolist(), int(visit[-1]) + 1]
    embeds = blocks.part == Part.EMBEDDING
    convolves, runs = (embeds & ~tape.backward & (tape.letters == ord("V"))).tobytes(), []
    for index, (start, end, previous) in enumerate(zip(starts, ends, [0, *ends], strict=False)):
        output = _OUTPUT.search(text, previous, start) or tape.steps[start] != tape.steps[previous - 1]
        # The gradient of a decoder's embedding comes just before the encoder's last layer is computed again.
        look_up = max(text.rfind(letter, previous, start) for letter in b"EV")
        after_gradient = look_up >= 0 and tape.backward[look_up]
        runs.append(
            LayerRun(
                range(visits[index], visits[index + 1]),
                start,
                end,
                bool(backward[firsts[index]]),
                int(widths[index]),
                embedded=start > 0 and bool(embeds[start - 1]) and not after_gradient,
                convolved=convolves.find(1, previous, start) >= 0,
                after_output=bool(output),
            )
        )
    return visit, runs


def _is_convolutional(tape: Tape, runs: list[LayerRun]) -> bool:
    """Whether the runs are scattered through one network of convolutions, as in a U-Net, and are no passes.

    A stem before each pass would always have as many convolutions.
    """
    places = np.flatnonzero((tape.letters == ord("V")) & ~tape.backward)
    gaps = [(before.end, run.start) for before, run in pairwise(runs) if not run.backward]
    counts = np.diff(np.searchsorted(places, np.reshape(gaps, (-1, 2))))
    several = counts[counts > 1]
    return 2 * len(several) > len(gaps) and several.min() < several.max()


def _find_recomputed(runs: list[LayerRun]) -> None:
    """Checkpointing computes a few layers again just before their gradients."""
    longest = max((len(run.visits) for run in runs if not run.backward), default=0)
    for run, following in pairwise(runs):
        short = len(run.visits) < longest and len(run.visits) <= len(following.visits)
        alone = not run.embedded and not following.after_output
        run.recomputed = not run.backward and following.backward and short and alone


def _stacks(forward: list[LayerRun], runs: list[LayerRun]) -> tuple[list[Stack], list[list[tuple[LayerRun, int]]]]:
    """The stacks in the order of their first whole run, and each forward pass as its runs and their stacks."""
    like = {run: run for run in forward}
    if len(forward) > 1:
        for cut, others in ((runs[0], forward[1:]), (runs[-1], forward[-2::-1])):
            if cut in like and (whole := _longer_twin(cut, others, runs)):
                cut.whole, like[cut] = False, whole

    numbers: dict[tuple[Stack, bool, int], int] = {}
    passes: list[list[tuple[LayerRun, int]]] = []
    seen: Counter[tuple[Stack, bool]] = Counter()
    previous = None
    for run in forward:
        model = like[run]
        key = Stack(len(model.visits), model.attention_blocks), model.convolved
        next_in_line = passes and passes[-1][-1][0].visits.stop == run.visits.start
        if not next_in_line or run.after_output or key in (next(iter(seen)), previous):
            passes.append([])
            seen.clear()
        passes[-1].append((run, numbers.setdefault((*key, seen[key]), len(numbers))))
        seen[key] += 1
        previous = key
    return [stack for stack, *_ in numbers], passes


def _longer_twin(run: LayerRun, others: list[LayerRun], runs: list[LayerRun]) -> LayerRun | None:
    """The whole run of which the first or last of a capture is a piece."""
    at_start = run is runs[0]
    if at_start and run.embedded:
        return None
    alike = [
        other
        for other in others
        if other.attention_blocks >= run.attention_blocks and (at_start or other.convolved == run.convolved)
    ]
    if any(len(other.visits) == len(run.visits) for other in alike if other not in (runs[0], runs[-1])):
        return None
    return next((other for other in alike if len(other.visits) > len(run.visits)), None)


def _find_cut_layers(tape: Tape, visit: Indices, runs: list[LayerRun]) -> None:
    """A forward run with no longer twin is cut too, if the capture's edge is a piece of the layers beside it.

    The piece must differ from a layer in its matmuls. At the end, one matmul more may be the head.
    """
    first, last, count = runs[0], runs[-1], len(visit)

    def spelt(start: int, end: int) -> bytes:
        return tape.letters[start:end].tobytes().translate(None, _TRANSFERS)

    def matmuls(text: bytes) -> int:
        return text.count(b"M") + text.count(b"G")

    def is_open(run: LayerRun, edge: int) -> bool:
        return run.whole and not run.backward and len(run.visits) > 2 and tape.steps[edge] == NONE

    def edges(run: LayerRun, visits: range) -> list[int]:
        return [run.start + int(np.argmax(visit[run.start : run.end] == one)) for one in visits]

    if is_open(first, 0) and not first.embedded and len(first.visits) > 3:
        second, third, fourth = edges(first, first.visits[1:4])
        piece = spelt(0, second)
        first.whole = not spelt(0, fourth).endswith(piece) or matmuls(piece) == matmuls(spelt(third, fourth))
    if is_open(last, -1):
        third, second, final = edges(last, last.visits[-3:])
        piece = spelt(final, count)
        more = matmuls(piece) - matmuls(spelt(third, second))
        last.whole = not spelt(third, count).startswith(piece) or more in (0, 1)


def _backward_passes(
    runs: list[LayerRun], forward: list[list[tuple[LayerRun, int]]], stacks: list[Stack], places: Ints
) -> list[Pass]:
    """Number the backward visits: they retrace the latest forward pass from its end."""

    @cache
    def route(*passed: int) -> Ints:
        return np.array([(stack, layer) for stack in passed for layer in range(stacks[stack].layers)][::-1])

    if not any(run.backward for run in runs):
        return []
    starting = {members[0][0]: route(*(stack for _, stack in members)) for members in forward}
    way = starting[forward[0][0][0]]
    # A capture can open inside a backward pass, whose end is then known and whose start is not.
    done = -sum(len(run.visits) for run in runs if run.backward and run.start < forward[0][0][0].start) % len(way)
    passes: list[Pass] = []
    start, whole = None, not done
    for run in runs:
        if not run.backward and not run.recomputed:
            if run in starting:
                way, done, start, whole = starting[run], 0, None, True
            continue
        steps = way[(done + np.arange(len(run.visits))) % len(way)]
        places[run.visits] = steps if run.backward else steps[::-1]
        if start is None:
            start = run.start
            passes.append(Pass(start, run.end, True, False))
        if run.backward:
            done += len(run.visits)
            passes[-1] = Pass(start, run.end, True, whole and (done >= len(way) or run is not runs[-1]))
            if done >= len(way):
                done, start, whole = done % len(way), None, True
    return passes
