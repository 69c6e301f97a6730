"""A timeline as data. Whatever can be put in lanes can be shown: one device, or a lane for each rank."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.timeline.tracks import ROLES, Name, NamedTrack, Names, Track
from opscope_engine.core.intervals import Span

_SHORT_TRACK_ITEMS = 1000


class Lane(Struct, frozen=True, eq=False):
    label: str
    role: str
    track: Track
    among: TaskFilter | None = None
    """The tasks that its stretches are made of, where they are made of tasks."""
    depth: int = 0
    """In a flame, how many lanes of its group are above it."""

    def __post_init__(self) -> None:
        # Lanes are made on a worker thread, which is the place to build the indexes of a long track.
        if len(self.track) > _SHORT_TRACK_ITEMS:
            probe = np.arange(2)
            self.track.levels(probe)
            self.track.at(probe)


Level = Callable[[], Sequence[Lane]]


class LaneGroup(Struct, frozen=True, eq=False):
    """Lanes that fold together. Each level shows more than the one before, and is loaded when first asked for."""

    levels: Sequence[Level]
    first_level: int = 0
    roomy: bool = False
    """Whether to unfold it once more at the start, on a screen that has the room."""

    @staticmethod
    def of(*levels: Sequence[Lane]) -> LaneGroup:
        """A group of lanes that are at hand. It starts unfolded."""
        return LaneGroup([partial(list, lanes) for lanes in levels], len(levels) - 1)


class Timeline(Struct, frozen=True, eq=False):
    groups: Sequence[LaneGroup]
    bounds: Span
    """How far one can pan."""
    home: Span
    """The first view."""
    origin_ns: int
    """The ruler's zero."""
    steps: Mapping[int, Span] = {}
    first_lane: Lane | None = None
    """Where the cursor starts."""
    top_lane: Lane | None = None
    """Where the lanes that matter most begin, for a screen that cannot show them all."""
    late_group: Callable[[], LaneGroup | None] = lambda: None
    """Loads lanes that the first frame does not wait for. They go above `top_lane`."""


def step_lane(steps: Mapping[int, Span]) -> Lane:
    numbers = np.array(list(steps))
    starts, ends = np.array(list(steps.values()), np.int64).T.copy()
    names = Names("step", lambda wanted: {number: Name(f"step {number}", str(number)) for number in wanted})
    roles = np.full(len(numbers), ROLES.index("muted"), np.int8)
    track = NamedTrack(starts, ends, numbers.astype(np.int32), numbers.astype(np.uint64), roles, names)
    return Lane("steps", "muted", track.in_order())
