"""The cores of attention: the tasks that mix tokens, between a block's projections. All else is placed by them."""

import re
from typing import NamedTuple

import numpy as np

from opscope_engine.core.intervals import Ints
from opscope_engine.sequence.letters import Flags, Letters, among

# Attention that is spelt out is a softmax between two matmuls, with the output projection still to come.
# A router's softmax is followed by a top-k or by indexing, a sampler's by a choice, a classifier's by the next input.
_SPELT_OUT = re.compile(rb"M[^MNSVGEtax]*+x?[^MNSVGEtax]*+S[^MNSVGEitaRLx]*+M(?=[^MNSVx]*+x?[^MNSVx]*+M)")

# A softmax may itself be spelt out. Its gradient is then a sum between products, with no power, as a norm's has.
_SPELT_OUT_SOFTMAX = re.compile(rb"e(?=z?dy?\*)")
_ITS_GRADIENT = re.compile(rb"(?<=M)[^MGNwxeSd*]*+\*[^MGNwxeSd]*+(d)[^MGNwxeS*]*+\*[^MGNwxeS]*+M")

# A mixer that is spelt out convolves a projection over the tokens, and gates the result: at once, or after a scan,
# which decays its state by an exponential. A feed-forward block with a convolution in it has no gate, nor has the
# embedding of a patch and a time step.
_CONVOLVES = rb"M[^MNVxEaLOh]*+(V"
_SPELT_OUT_MIXER = re.compile(_CONVOLVES + rb"(?:[y.]*+\*[y.]*+(?=M)|[^VASaLe]*+e[^VASaLx]*+x(?=[y.]*+\*)))")

_MOST_INNER_MATMULS = 4


class Cores(NamedTuple):
    starts: Ints
    ends: Ints
    backward: Flags


def find_cores(letters: Letters, backward: Flags) -> Cores:
    """`backward` flags the tasks that are known to compute gradients."""
    letters, backward = _with_softmaxes(letters, backward)
    inside = letters == ord("A")
    softmax = letters == ord("S")
    # Gradients come in the reverse order.
    for direction, elsewhere in ((1, backward), (-1, ~backward)):
        if (softmax & ~elsewhere).any():
            for core in _SPELT_OUT.finditer(np.where(softmax & elsewhere, ord("L"), letters)[::direction].tobytes()):
                inside[::direction][core.start() : core.end()] = True
    if not inside.any():
        # A kernel that no word names still runs beside its cache write or its rotation.
        inside = letters == ord("K" if ord("K") in letters else "T")
    if inside.any():
        _add_mixers(inside, letters, backward)
    tasks = np.flatnonzero(inside)
    if not len(tasks):
        return Cores(tasks, tasks, inside[:0])

    # Two blocks have at least two projections between them. Latent attention has a few more inside one block.
    matmuls = _count_between(among(letters, b"MG"), tasks)
    dividers = _count_between(among(letters, b"N+x?RGEaLO"), tasks)
    turns = backward[tasks[:-1]] & ~backward[tasks[1:]]
    apart = (matmuls > _MOST_INNER_MATMULS) | ((matmuls >= 2) & ((dividers > 0) | turns))
    firsts = np.flatnonzero(np.append(True, apart))
    lasts = np.append(firsts[1:], len(tasks)) - 1
    return Cores(tasks[firsts], tasks[lasts] + 1, np.logical_or.reduceat(backward[tasks], firsts))


def _add_mixers(inside: Flags, letters: Letters, backward: Flags) -> None:
    """The layers of a hybrid that have no attention. Each core runs from its convolution to its output projection."""
    text = letters.tobytes()
    if not (mixer := b"V" in text and _SPELT_OUT_MIXER.search(text)):
        return
    # The gradient of a scan has no exponential, but it has as many activations.
    pattern = re.compile(_CONVOLVES + rb"(?:[^VASx]*+x){%d}[^VASMx]*+)(?=M)" % mixer[1].count(b"x"))
    for direction, elsewhere in ((1, backward), (-1, ~backward)):
        for core in pattern.finditer(text[::direction]):
            if not elsewhere[::direction][core.start(1)]:
                inside[::direction][slice(*core.span(1))] = True


def _with_softmaxes(letters: Letters, backward: Flags) -> tuple[Letters, Flags]:
    text = letters.tobytes()
    softmaxes = [found.start() for found in _SPELT_OUT_SOFTMAX.finditer(text)]
    if not softmaxes or b"A" in text:
        return letters, backward
    gradients = [found.start(1) for found in _ITS_GRADIENT.finditer(text)]
    letters, backward = letters.copy(), backward.copy()
    letters[softmaxes + gradients], backward[gradients] = ord("S"), True
    return letters, backward


def _count_between(flags: Flags, tasks: Ints) -> Ints:
    flags[tasks] = False
    return np.diff(np.searchsorted(np.flatnonzero(flags), tasks))
