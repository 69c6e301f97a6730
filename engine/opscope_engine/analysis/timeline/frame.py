"""What some lanes look like through a viewport."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.timeline.lanes import Lane
from opscope_engine.analysis.timeline.tracks import NOTHING, CounterSeries, Floats, Name, NamedTrack, Names, Track
from opscope_engine.analysis.timeline.viewport import Viewport
from opscope_engine.core.intervals import Ints

LEAST_BAR_CELLS = 4

WantedNames = Mapping[Names, Mapping[int, int]]
"""For each source of names, an item's id by its name's key."""


class Bar(NamedTuple):
    """Cells that one named item fills completely."""

    first: int
    stop: int
    item: int
    name: Name
    role: str


class LaneFrame(Struct, frozen=True):
    levels: Floats
    bars: list[Bar]
    figure: float | None
    """The share of the view that is busy; for a counter, its highest value in view, if it has one."""


def frame(lanes: Sequence[Lane], viewport: Viewport) -> list[LaneFrame]:
    """O(lanes × cells × log items), and at most one query for each source of names."""
    wide = wide_items(lanes, viewport)
    learn_names(unknown_names({track: [item for _, _, item in items] for track, items in wide.items()}))
    bars: dict[Track, list[Bar]] = {
        track: [Bar(first, stop, item, track.name(item), track.role(item)) for first, stop, item in items]
        for track, items in wide.items()
    }
    return [_lane_frame(lane.track, viewport, bars.get(lane.track, [])) for lane in lanes]


def wide_items(lanes: Sequence[Lane], viewport: Viewport) -> dict[NamedTrack, list[list[int]]]:
    edges = viewport.edges
    return {lane.track: _wide_items(lane.track, edges) for lane in lanes if isinstance(lane.track, NamedTrack)}


def unknown_names(items: Mapping[NamedTrack, Sequence[int]]) -> WantedNames:
    wanted: dict[Names, dict[int, int]] = defaultdict(dict)
    for track, indexes in items.items():
        for item in indexes:
            if (key := int(track.name_keys[item])) not in track.names.known:
                wanted[track.names][key] = track.id(item)
    return wanted


def learn_names(wanted: WantedNames) -> None:
    for names, ids_by_key in wanted.items():
        names.learn(ids_by_key)


def _lane_frame(track: Track, viewport: Viewport, bars: list[Bar]) -> LaneFrame:
    levels = track.levels(viewport.edges)
    if not isinstance(track, CounterSeries):
        return LaneFrame(levels, bars, float(levels.mean()))
    return LaneFrame(levels, bars, float(levels.max()) * track.peak if track.shows_in(viewport.span) else None)


def _wide_items(track: Track, edges: Ints) -> list[list[int]]:
    """The first cell, the stop and the index of each item that fills enough cells for a name."""
    if not len(track):
        return []
    owners = track.at(edges[:-1])
    owners[track.ends[owners] < edges[1:]] = NOTHING
    cuts = np.flatnonzero(np.concatenate([[True], owners[1:] != owners[:-1], [True]]))
    runs = np.column_stack([cuts[:-1], cuts[1:], owners[cuts[:-1]]])
    wide: list[list[int]] = runs[(np.diff(cuts) >= LEAST_BAR_CELLS) & (runs[:, 2] != NOTHING)].tolist()
    return wide
