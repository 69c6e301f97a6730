"""Steps from repetition, for a capture that has no marks."""

import numpy as np

from opscope_engine.core.intervals import Indices, Ints
from opscope_engine.sequence.blocks import Codes, Tape, find_blocks
from opscope_engine.sequence.outline import Outline, outline, pass_starts
from opscope_engine.sequence.phases import Phase

_FEWEST_REPEATS = 3
_FEWEST_KERNELS = 4
"""Fewer in a loop are a benchmark of an operator, or the layers of a plain network."""
_LEAST_ALIKE = 0.8
"""The share of the tasks that must lie in steps that run the same kernels."""
_MOST_CANDIDATES = 8


def repeated_steps(tape: Tape, recorded: Codes | None = None) -> Ints:
    """Where each step starts on the tape, and where the last one ends. Empty unless there are two or more.

    A step that the capture cuts is left out, since it would pass for a fast one.
    """
    found = outline(tape, find_blocks(tape), recorded)
    if (found.phase == Phase.BACKWARD).any():
        edges = _training_steps(tape, found)
    elif found.layers:
        passes, edges = found.layers.passes, np.array([*pass_starts(found, tape), len(tape.letters)])
        edges = edges[int(not passes[0].whole) : len(edges) - (not passes[-1].whole)]
    else:
        edges = _loop(tape)
        loop = set(tape.letters[edges[0] : edges[-1]].tobytes() if len(edges) else b"")
        if loop >= set(b"MN+") and not loop & set(b"EVhaL"):
            # Norms and residual adds with no input or output are layers, whose attention has no known name.
            return edges[:0]
    return edges if len(edges) > 2 else edges[:0]


def _training_steps(tape: Tape, found: Outline) -> Ints:
    """A step ends with its optimizer. Where no kernel is known as one, it is the longest loop."""
    turns = np.flatnonzero(np.diff(found.phase, prepend=Phase.OPTIMIZER))
    phases, passes = found.phase[turns], found.layers.passes if found.layers else ()
    forward = phases == Phase.FORWARD
    if (found.phase == Phase.OPTIMIZER).any():
        starts = turns[forward & np.append(not passes or passes[0].whole, phases[:-1] == Phase.OPTIMIZER)]
        ends_whole = len(starts) and Phase.OPTIMIZER in found.phase[starts[-1] :]
        return np.append(starts, len(found.phase)) if ends_whole else starts
    if passes and ord("p") in tape.letters:
        # The passes of a pipeline stage are its micro-batches.
        return turns[:0]
    # The loop may have been entered anywhere, and a step starts with its forward pass.
    edges = np.append(turns[forward], len(found.phase))
    return np.unique(edges[np.searchsorted(edges, _loop(tape))])


def _loop(tape: Tape) -> Ints:
    """The edges of the longest period in which the same kernels run again and again."""
    kernels, counts = tape.kernels, np.bincount(tape.kernels)
    # A sum of random weights is the same for two stretches that run the same kernels, in any order.
    sums = np.append(0, np.random.default_rng(0).integers(1 << 40, size=len(counts)).take(kernels).cumsum())
    for count in np.unique(counts[counts >= _FEWEST_REPEATS])[:_MOST_CANDIDATES]:
        marker = kernels[(counts == count).take(kernels).argmax()]
        starts = np.flatnonzero(kernels == marker)
        starts = starts[:: _period(np.diff(sums[starts]))]
        contents, sizes = np.diff(sums[starts]), np.diff(starts)
        values, repeats = np.unique(contents, return_counts=True)
        alike = contents == values[repeats.argmax()]
        usual = int(alike.argmax())
        once = slice(starts[usual], starts[usual + 1])
        varied = len(np.unique(kernels[once])) >= _FEWEST_KERNELS or ord("g") in tape.letters[once]
        if varied and alike.sum() >= 2 and sizes[alike].sum() + sizes[usual] >= _LEAST_ALIKE * len(kernels):
            edges: Ints = np.append(starts, starts[-1] + sizes[usual]) - _lead_in(kernels, starts, usual)
            return edges[edges <= len(kernels)]
    return np.empty(0, np.int64)


def _period(contents: Ints) -> int:
    """How often a marker runs in a step. Where it is more than once, unlike stretches between its runs take turns."""
    values, repeats = np.unique(contents, return_counts=True)
    rarest = np.flatnonzero(contents == values[repeats.argmin()])
    period = int(rarest[-1] - rarest[0]) // max(len(rarest) - 1, 1)
    recurs = len(rarest) >= _FEWEST_REPEATS and (contents[period:] == contents[:-period]).all()
    return period if recurs else 1


def _lead_in(kernels: Indices, starts: Ints, usual: int) -> int:
    """How many tasks before its marker a step begins: as many as come before the first marker too."""
    most = min(int(starts[0]), int(starts[usual + 1] - starts[usual]) - 1)
    first, later = (kernels[start - most : start][::-1] for start in (starts[0], starts[usual + 1]))
    return int(np.append(first != later, True).argmax())
