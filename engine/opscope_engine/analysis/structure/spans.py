"""When the device was in each phase, layer and part."""

from typing import Literal, NamedTuple

import numpy as np

from opscope_engine.analysis.structure.labels import PARTS, PHASES, Labels, task_labels
from opscope_engine.core.intervals import Indices, Ints, Span
from opscope_engine.core.nesting import NONE
from opscope_engine.query.profile import Selection
from opscope_engine.sequence.blocks import Codes


class Stretches(NamedTuple):
    """Runs of tasks with one label."""

    first: Ints
    """The place of each one's first task among the labels."""
    start_ns: Ints
    end_ns: Ints


def stretches(labels: Labels, by: Literal["phase", "layer", "part"]) -> Stretches:
    """A stretch ends with its step, and a layer's or a part's with its visit. Unlabelled tasks are in none."""
    tasks, visit = labels.tasks, labels.outline.visit
    end_ns = tasks.start_ns + tasks.dur_ns
    # A collective that runs on beside later work would stretch its label over theirs.
    beside = tasks.communicates & (end_ns > np.append(tasks.start_ns[1:], end_ns[-1]))
    keys: list[Ints | Indices | Codes] = [tasks.tape.steps, labels.phase, visit, labels.part]
    kept = np.flatnonzero(~beside)
    changes = np.zeros(len(kept), np.bool_)
    changes[0] = True
    for key in (key[kept] for key in keys[: {"phase": 2, "layer": 3, "part": 4}[by]]):
        changes[1:] |= key[1:] != key[:-1]
    firsts = np.flatnonzero(changes)
    found = kept[firsts], np.minimum.reduceat(tasks.start_ns[kept], firsts), np.maximum.reduceat(end_ns[kept], firsts)
    labelled = visit[kept[firsts]] != NONE if by == "layer" else slice(None)
    return Stretches(*(column[labelled] for column in found))


def longest_span(
    selection: Selection, *, phase: str = "", part: str = "", stack: int = 0, layer: int = NONE
) -> Span | None:
    """The longest stretch in the selection of one phase, one part or one layer."""
    labels = task_labels(selection)
    first, start_ns, end_ns = stretches(labels, "phase" if phase else "part" if part else "layer")
    if phase:
        wanted = labels.phase[first] == PHASES.index(phase)
    elif part:
        wanted = labels.part[first] == PARTS.index(part)
    else:
        wanted = (labels.stack[first] == stack) & (labels.layer[first] == layer)
    if not (wanted := wanted & labels.within(selection)[first]).any():
        return None
    longest = np.argmax(np.where(wanted, end_ns - start_ns, -1))
    return Span(int(start_ns[longest]), int(end_ns[longest]))
