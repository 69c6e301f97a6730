"""Forward, backward and optimizer, for any model. A few tasks show their phase, and the rest go with them."""

import re
from enum import IntEnum

import numpy as np

from opscope_engine.core.intervals import Ints
from opscope_engine.core.nesting import NONE
from opscope_engine.sequence.blocks import Codes, Part, Tape
from opscope_engine.sequence.letters import among


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    OPTIMIZER = 2
    PREFILL = 3
    DECODE = 4
    MIXED = 5


_ONLY_FORWARD = b"VLSx"
"""Their gradients have kernels of other names, which a matmul's have not."""
_AFTER_GRADIENT = re.compile(rb"(?:[^Ooh]*[MGV])?(?:[kyz+.cp]*[Eij*][kyz+.cpEij*]*c|[kyz+.cp]*)(?:d\.+\*c+)*")
"""The last gradients, and their exchange, before which each bucket may be checked for NaN and scaled.

Any other collective after a reduction is of their norm, and the optimizer's.
"""
_LATE_BUCKETS = re.compile(rb"[^Ooh]*c[yz.]*c(?=[yz.]*$)")
"""Collectives in a row, with no arithmetic on what they give, exchange gradients and not their norm."""
_BEFORE_FORWARD = re.compile(rb"[yz.]{0,8}[hMVEp]")


def named_phases(tape: Tape) -> Codes:
    """The phases that the tasks' names show; NONE for the rest."""
    shown = np.full(len(tape.letters), NONE, np.int8)
    shown[among(tape.letters, _ONLY_FORWARD)] = Phase.FORWARD
    shown[tape.backward] = Phase.BACKWARD
    shown[tape.letters == ord("O")] = Phase.OPTIMIZER
    # A loop over many tensors is the optimizer's if it comes after gradients.
    known, loops = np.flatnonzero(shown != NONE), np.flatnonzero(tape.letters == ord("o"))
    latest = np.append(Phase.FORWARD, shown[known])[np.searchsorted(known, loops)]
    shown[loops[latest != Phase.FORWARD]] = Phase.OPTIMIZER
    return shown


def without_recomputation(shown: Codes) -> Codes:
    """A short stretch of forward kernels inside a backward pass is computed again for it."""
    tasks = np.flatnonzero(shown != NONE)
    firsts = np.flatnonzero(np.diff(shown[tasks], prepend=NONE))
    phases, sizes = shown[tasks[firsts]], np.diff(firsts, append=len(tasks))
    forward = phases == Phase.FORWARD
    after_backward = np.append(False, phases[:-1] == Phase.BACKWARD)
    again = forward & after_backward & (2 * sizes < sizes[forward].max(initial=0))
    again[-1:] = False
    shown = shown.copy()
    shown[tasks[np.repeat(again, sizes)]] = Phase.BACKWARD
    return shown


def fill_phases(tape: Tape, shown: Codes, part: Codes) -> Codes:
    """A phase for every task, given those that are `shown`."""
    tasks = np.flatnonzero(shown != NONE)
    if not len(tasks):
        return np.full(len(shown), Phase.FORWARD, np.int8)
    changes = np.flatnonzero(np.diff(shown[tasks]))
    lasts, firsts = tasks[changes], tasks[changes + 1]
    # A phase turns where the next step starts, else where an embedding does, else where the letters say.
    step_starts = np.append(_step_edges(tape.steps), len(shown))
    turns = step_starts[np.searchsorted(step_starts, lasts, side="right")]
    text, embeds, phases = tape.letters.tobytes(), (part == Part.EMBEDDING).tobytes(), tuple(Phase)
    for change in np.flatnonzero((turns >= firsts) | (tape.steps[lasts] == NONE)).tolist():
        last, first = int(lasts[change]), int(firsts[change])
        before, after = phases[shown[last]], phases[shown[first]]
        if after is Phase.FORWARD and embeds[first - 1] and (other := embeds.rfind(0, last + 1, first)) >= 0:
            turns[change] = other + 1
        else:
            turns[change] = last + 1 + _turn(text[last + 1 : first], before, after, text[last] == ord("L"))
    return np.repeat(shown[np.append(tasks[0], firsts)], np.diff(turns, prepend=0, append=len(shown)))


def _step_edges(steps: Ints) -> Ints:
    """Where the step changes. Tasks with no step in the middle of one, such as some copies, do not end it."""
    edges = np.flatnonzero(np.diff(steps)) + 1
    before, after = steps[edges - 1], steps[edges]
    inside = np.flatnonzero((after[:-1] == NONE) & (before[:-1] == after[1:]))
    return np.delete(edges, np.append(inside, inside + 1))


def _turn(text: bytes, before: Phase, after: Phase, after_loss: bool) -> int:
    """How many of the tasks between two phases belong to the earlier."""
    if before is Phase.FORWARD and after is Phase.BACKWARD:
        # The backward pass starts by filling the loss's gradient with ones, or by receiving a gradient.
        head = 0 if after_loss else text.find(b"M") + 1
        return next((turn for turn in (text.find(b"f", head), text.find(b"p")) if turn >= 0), head)
    if before is Phase.BACKWARD and after is Phase.OPTIMIZER:
        gradients = _LATE_BUCKETS.match(text) or _AFTER_GRADIENT.match(text)
        return gradients.end() if gradients else 0
    if before is Phase.BACKWARD:
        return min((turn for turn in map(text.find, b"phEV") if turn >= 0), default=len(text))
    forward = _BEFORE_FORWARD.search(text) if after is Phase.FORWARD else None
    return forward.start() if forward else len(text)
