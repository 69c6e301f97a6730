"""The model that a tape shows: each task's phase, layer and part."""

from typing import NamedTuple

import numpy as np

from opscope_engine.core.intervals import Indices
from opscope_engine.core.nesting import NONE
from opscope_engine.sequence.blocks import Blocks, Codes, Part, Tape
from opscope_engine.sequence.layers import Layers, find_layers, of_each
from opscope_engine.sequence.letters import among
from opscope_engine.sequence.phases import Phase, fill_phases, named_phases, without_recomputation

_MOST_CASTS_IN_A_ROW = 3


class Outline(NamedTuple):
    phase: Codes
    part: Codes
    visit: Indices
    """The task's index in the arrays of `layers`; NONE outside them."""
    layers: Layers | None


def outline(tape: Tape, blocks: Blocks, recorded: Codes | None = None) -> Outline:
    """`recorded` has the phases that the host's calls show, and NONE for the other tasks."""
    layers = find_layers(tape, blocks)
    shown = without_recomputation(named_phases(tape))
    if layers:
        part, visit = blocks.part.copy(), of_each(blocks.block, layers.visit)
        _clear_cut_edges(part, layers)
        shown[(shown == Phase.FORWARD) & (part == Part.OTHER)] = NONE
        shown = np.where(visit == NONE, shown, layers.backward.astype(np.int8)[visit])
    else:
        part, visit = np.full(len(shown), Part.OTHER, np.int8), np.full(len(shown), NONE, np.int32)
    if recorded is not None:
        if Phase.OPTIMIZER in recorded:
            shown[shown == Phase.OPTIMIZER] = NONE
        shown = np.where(recorded == NONE, shown, recorded)
    phase = fill_phases(tape, shown, part)
    if layers:
        _bound_heads(tape, part, visit, phase, layers)
        _clear_transfers(tape, part)
        part[(part == Part.NORM) & (tape.letters == ord("V"))] = Part.OTHER
    part[phase == Phase.OPTIMIZER], visit[phase == Phase.OPTIMIZER] = Part.OPTIMIZER, NONE
    return Outline(phase, part, visit, layers)


def _clear_cut_edges(part: Codes, layers: Layers) -> None:
    """Where a capture cuts a pass, the tasks at its edge are a piece of a layer, and no embedding or head."""
    first, last = layers.passes[0], layers.passes[-1]
    if not first.whole:
        part[: first.start] = Part.OTHER
    if not last.whole:
        part[last.end :] = Part.OTHER


def _bound_heads(tape: Tape, part: Codes, visit: Indices, phase: Codes, layers: Layers) -> None:
    """A head ends with its step, and holds no transfer. Inside a pass, what no block claims is a norm's."""
    heads, owned = np.flatnonzero(part == Part.HEAD), np.flatnonzero(visit != NONE)
    following = np.searchsorted(owned, heads)
    before, after = owned[np.maximum(following - 1, 0)], owned[np.minimum(following, len(owned) - 1)]
    backward = phase[heads] == Phase.BACKWARD
    steps = tape.steps[np.where(backward, after, before)]
    stray = (tape.steps[heads] != steps) | among(tape.letters[heads], b"ph")
    part[heads[stray | (backward & ~layers.backward[visit[after]])]] = Part.OTHER
    for one in layers.passes:
        if one.backward and layers.recomputed[visit[one.start]]:
            inside = slice(one.start, one.end)
            loose = np.flatnonzero((visit[inside] == NONE) & (part[inside] != Part.EMBEDDING)) + one.start
            part[loose], visit[loose] = Part.NORM, visit[owned[np.searchsorted(owned, loose) - 1]]


def _clear_transfers(tape: Tape, part: Codes) -> None:
    """Weights that are fetched between two blocks, and gradients that are sent off, serve no norm."""
    moving = np.flatnonzero((part == Part.NORM) & among(tape.letters, b"hcpy"))
    run = np.cumsum(np.diff(moving, prepend=-2) > 1)
    transfers = np.bincount(run, tape.letters[moving] != ord("y")) > 0
    part[moving[(transfers | (np.bincount(run) > _MOST_CASTS_IN_A_ROW))[run]]] = Part.OTHER


def pass_starts(found: Outline, tape: Tape) -> list[int]:
    """Where each pass begins, with its embedding, or with its head's gradient. It lasts until the next."""
    passes = found.layers.passes if found.layers else ()
    turns = np.append(0, np.flatnonzero(np.diff(found.phase) | np.diff(tape.steps)) + 1)
    alike_from = turns[np.searchsorted(turns, [one.start for one in passes], side="right") - 1].tolist()
    parts, starts = found.part.tobytes(), []
    for one, floor, start in zip(passes, [0, *(one.end for one in passes)], alike_from, strict=False):
        theirs = parts.rfind(Part.EMBEDDING if one.backward else Part.HEAD, floor, one.start) if floor else NONE
        starts.append(max(floor, start, theirs + 1))
    return starts
