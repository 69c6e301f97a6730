"""Each task's part, and the block of attention that it goes with."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope_engine.core.intervals import Indices, Ints
from opscope_engine.core.nesting import NONE
from opscope_engine.sequence import segments
from opscope_engine.sequence.cores import Cores, find_cores
from opscope_engine.sequence.letters import Flags, Letters, among
from opscope_engine.sequence.segments import Reading, Segment, read_segments

Codes = NDArray[np.int8]
_Fields = tuple[bytes, bool | None, bool | None, int, bool]
"""Those of a `Segment`. Plain tuples are made several times as fast."""
_SPELT_OUT_NORM = b"NNNNN"
"""More in a row than norms with kernels of their own ever make."""


class Part(IntEnum):
    EMBEDDING = 0
    ATTENTION = 1
    MLP = 2
    MOE = 3
    NORM = 4
    HEAD = 5
    OPTIMIZER = 6
    OTHER = 7


_PARTS = np.full(256, Part.OTHER, np.int8)
for _part in set(Part) - {Part.OPTIMIZER}:
    _label: bytes = getattr(segments, _part.name)
    _PARTS[list(_label + _label.upper())] = _part


class Tape(NamedTuple):
    """A device's tasks, in the order in which they were asked for."""

    letters: Letters
    kernels: Indices
    """Equal for tasks that run the same kernel."""
    backward: Flags
    """Whether a task's name says that it computes gradients."""
    steps: Ints
    """NONE where a task has no step."""


class Blocks(NamedTuple):
    """A block is a core of attention with its projections and norms, and the feed-forward block after it."""

    cores: Cores
    follows: Flags
    """For each block, whether it goes on with the stack that the block before it is in."""
    feeds_forward: Flags
    part: Codes
    """For each task."""
    block: Indices
    """For each task; NONE outside the blocks."""


def find_blocks(tape: Tape) -> Blocks:
    cores = find_cores(tape.letters, tape.backward)
    count = len(cores.starts)
    if not count:
        nowhere = np.full(len(tape.letters), NONE, np.int32)
        return Blocks(cores, cores.backward, cores.backward, np.full(len(nowhere), Part.OTHER, np.int8), nowhere)
    letters = _with_norms(tape, cores)
    # A convolution's gradient ends a pass as a look-up's does, and is no part of the next one's stem.
    letters[tape.backward & (letters == ord("V"))] = ord("E")
    found = _segments(letters.tobytes(), tape, cores)
    readings: Mapping[_Fields, Reading] = dict(read_segments(list(map(Segment._make, dict.fromkeys(found)))).items())
    read = [readings[segment] for segment in found]

    inside = np.zeros(len(tape.letters) + 1, np.int8)
    inside[cores.starts] += 1
    inside[cores.ends] -= 1
    labels = np.full(len(tape.letters), ord(segments.ATTENTION), np.uint8)
    labels[inside[:-1].cumsum(dtype=np.int8) == 0] = np.frombuffer(b"".join([r.labels for r in read]), np.uint8)
    block = np.repeat(np.arange(-1, count, dtype=np.int32), np.diff(cores.starts, prepend=0, append=len(labels)))
    block += labels < ord("a")
    block[labels < ord("A")] = NONE
    part = _PARTS.take(labels)
    feeds_forward = np.zeros(count, np.bool_)
    feeds_forward[block[(part == Part.MLP) | (part == Part.MOE)]] = True
    return Blocks(cores, np.array([reading.inner for reading in read[:-1]]), feeds_forward, part, block)


def _with_norms(tape: Tape, cores: Cores) -> Letters:
    """Every block has a norm. Where too few are named, the likeliest tasks stand in for them."""
    letters = tape.letters.copy()
    if cores.backward.any() and (_SPELT_OUT_NORM in letters.tobytes() or not tape.backward[letters == ord("N")].any()):
        # The gradient of a norm that is spelt out has no root, but it still has a power.
        letters[letters == ord("w")] = ord("N")
    for stand_ins in (b"?d", b"+"):
        if np.count_nonzero(letters == ord("N")) < len(cores.starts) - 1:
            letters[among(letters, stand_ins)] = ord("N")
    return letters


def _segments(text: bytes, tape: Tape, cores: Cores) -> list[_Fields]:
    """The text before each core, and after the last."""
    spans = zip([0, *cores.ends.tolist()], [*cores.starts.tolist(), len(text)], strict=True)
    directions, steps = cores.backward.tolist(), tape.steps[cores.starts]
    kernels = tape.kernels[np.where(cores.backward, cores.ends - 1, cores.starts)]
    # A backward block's lead comes after its core.
    leading = np.where(np.append(cores.backward, True), np.append(NONE, kernels), np.append(kernels, NONE))
    new_step = (steps[1:] != steps[:-1]) & (steps[1:] != NONE) & (steps[:-1] != NONE)
    texts = [text[start:end] for start, end in spans]
    columns = (texts, [None, *directions], [*directions, None], leading.tolist(), [False, *new_step.tolist(), False])
    return list(zip(*columns, strict=True))
