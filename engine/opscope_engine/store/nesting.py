"""The call tree that host spans imply by time, on whole columns."""

import numpy as np
from numpy.typing import NDArray

from opscope_engine.intervals import Ints

NONE = -1


def parents(ends: Ints, first_of_thread: NDArray[np.bool_]) -> Ints:
    """Each span's innermost holder. Spans are sorted by thread, start, and longest first.

    A span tries the one before it, then that one's own candidate, so runs of siblings are crossed in
    O(log n) rounds and a climb takes a round a level.
    """
    parent = np.where(first_of_thread, NONE, np.arange(len(ends)) - 1)
    searching = np.flatnonzero(parent != NONE)
    while len(searching := searching[ends[parent[searching]] < ends[searching]]):
        parent[searching] = parent[parent[searching]]
        searching = searching[parent[searching] != NONE]
    return parent


def depths(parent: Ints) -> Ints:
    depth: Ints = (parent != NONE).astype(np.int64)
    above = parent.copy()
    climbing = np.flatnonzero(above != NONE)
    while len(climbing):
        depth[climbing] += depth[above[climbing]]
        above[climbing] = above[above[climbing]]
        climbing = climbing[above[climbing] != NONE]
    return depth


def nearest(parent: Ints, wanted: NDArray[np.bool_]) -> Ints:
    """For each span, itself if it is wanted, else its innermost wanted holder."""
    found = np.where(wanted, np.arange(len(parent)), parent)
    climbing = np.flatnonzero(found != NONE)
    while len(climbing := climbing[~wanted[found[climbing]]]):
        found[climbing] = found[found[climbing]]
        climbing = climbing[found[climbing] != NONE]
    return found


def self_times(parent: Ints, durations: Ints) -> Ints:
    """Children that cross one another can add up to more than their parent, hence the floor at zero."""
    in_children = np.zeros(len(parent) + 1, np.int64)
    np.add.at(in_children, parent, durations)
    return np.asarray(np.maximum(durations - in_children[:-1], 0))
