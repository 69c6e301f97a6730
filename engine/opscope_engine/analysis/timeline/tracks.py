"""The things along one lane, as sorted arrays. A look-up is a binary search, so a frame costs what it draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.core.intervals import Intervals, Ints, Span, highest_held
from opscope_engine.core.units import Unit
from opscope_engine.sequence.blocks import Part

Floats = NDArray[np.float64]
ItemKind = Literal["task", "span", "step", "label"]

NOTHING = -1

STORED_ROLES = (
    "compute", "aicpu", "communication", "copy", "python", "module", "operator", "runtime", "range", "muted",
)  # fmt: skip
ROLES = (*STORED_ROLES, *(part.name.lower() for part in Part))
"""The kinds of named item, as the themes call them."""


class Track(Struct, frozen=True, eq=False, dict=True):
    """Items in order of their start. They may overlap, and may have no length."""

    starts: Ints
    ends: Ints

    @staticmethod
    def of(intervals: Intervals) -> Track:
        return Track(intervals.starts, intervals.ends)

    def __len__(self) -> int:
        return len(self.starts)

    def span(self, index: int) -> Span:
        return Span(int(self.starts[index]), int(self.ends[index]))

    @cached_property
    def _reach(self) -> Ints:
        """The latest end so far."""
        return self.ends if np.all(self.ends[1:] >= self.ends[:-1]) else np.maximum.accumulate(self.ends)

    @cached_property
    def cover(self) -> Intervals:
        apart = np.all(self.starts[1:] >= self.ends[:-1])
        return Intervals(self.starts, self.ends) if apart else Intervals.union(self.starts, self.ends)

    def levels(self, edges: Ints) -> Floats:
        """How full each cell is, from 0 to 1: exactly the share of its time that is covered."""
        return np.diff(self.cover.covered_before(edges)) / np.diff(edges)

    def at(self, times: Ints) -> Ints:
        """The item that runs at each time, or `NOTHING`. Of several, the last to start, else the first."""
        if not len(self):
            return np.full(len(times), NOTHING)
        latest = np.searchsorted(self.starts, times, side="right") - 1
        earliest = np.searchsorted(self._reach, times, side="right")
        return np.where(earliest > latest, NOTHING, np.where(self.ends[latest] > times, latest, earliest))

    def first_from(self, time_ns: int) -> int:
        """The first item to start at `time_ns` or later; `len(self)` if there is none."""
        return int(np.searchsorted(self.starts, time_ns))

    def nearest(self, time_ns: int, cell: Span) -> int | None:
        """The item that runs at `time_ns`, else the closest that shows in `cell`."""
        if (running := int(self.at(np.array([time_ns]))[0])) != NOTHING:
            return running
        after = self.first_from(time_ns)
        distances = {}
        if after < len(self) and self.starts[after] < cell.end_ns:
            distances[after] = self.starts[after] - time_ns
        if after and (end_ns := self._reach[after - 1]) > cell.start_ns:
            distances[int(np.searchsorted(self._reach, end_ns))] = time_ns - end_ns
        return min(distances, key=distances.__getitem__, default=None)

    def shows_in(self, span: Span) -> bool:
        before = self.first_from(span.end_ns)
        return before > 0 and bool(self._reach[before - 1] >= span.start_ns)

    def longest(self, span: Span) -> int | None:
        """The longest of the items that start in `span`."""
        first, stop = map(self.first_from, span)
        return first + int(np.argmax(self.ends[first:stop] - self.starts[first:stop])) if first < stop else None


class Name(NamedTuple):
    full: str
    short: str
    """The name for a bar that has no room for the full one."""


class Names(Struct, frozen=True, eq=False):
    """Names by key, each fetched when it first comes on screen."""

    source: ItemKind
    fetch: Callable[[list[int]], Mapping[int, Name]]
    """Looks up the names of item ids."""
    first_id: int = 0
    known: dict[int, Name] = {}

    def learn(self, ids_by_key: Mapping[int, int]) -> None:
        if missing := {item_id: key for key, item_id in ids_by_key.items() if key not in self.known}:
            self.known.update((missing[item_id], name) for item_id, name in self.fetch(list(missing)).items())


class NamedTrack(Track, frozen=True, eq=False):
    """Tasks, host spans, steps or stretches of the model. Equal names share a key."""

    id_offsets: NDArray[np.int32]
    name_keys: NDArray[np.uint64]
    role_codes: NDArray[np.int8]
    names: Names

    def id(self, index: int) -> int:
        return self.names.first_id + int(self.id_offsets[index])

    def role(self, index: int) -> str:
        return ROLES[int(self.role_codes[index])]

    def name(self, index: int) -> Name:
        key = int(self.name_keys[index])
        self.names.learn({key: self.id(index)})
        return self.names.known[key]

    @property
    def main_role(self) -> str:
        return max(STORED_ROLES, key=lambda role: np.count_nonzero(self.role_codes == ROLES.index(role)))

    def find(self, item_id: int, start_ns: int) -> int | None:
        first, stop = self.first_from(start_ns), self.first_from(start_ns + 1)
        found = np.flatnonzero(self.id_offsets[first:stop] == item_id - self.names.first_id)
        return first + int(found[0]) if len(found) else None

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        return self.starts, self.ends, self.id_offsets, self.name_keys, self.role_codes

    def mapped(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> NamedTrack:
        starts, ends, id_offsets, name_keys, role_codes = map(change, self.columns)
        return NamedTrack(starts, ends, id_offsets, name_keys, role_codes, self.names)

    def part(self, chosen: slice | Ints | NDArray[np.bool_]) -> NamedTrack:
        return self.mapped(lambda column: column[chosen])

    def in_order(self) -> NamedTrack:
        """The track sorted by start, and the longer first, for arrays that were read in another order."""
        return self if np.all(self.starts[1:] >= self.starts[:-1]) else self.part(np.lexsort((-self.ends, self.starts)))

    def outermost(self) -> NamedTrack:
        return self.part(np.append(True, self.ends[1:] > self._reach[:-1])[: len(self)])

    def split(self, groups: NDArray[np.integer]) -> dict[int, NamedTrack]:
        """A track for each small number in `groups`, which has one for every item."""
        order = np.argsort(groups, kind="stable")
        stops = np.cumsum(np.bincount(groups))
        return {group: self.part(chosen) for group, chosen in enumerate(np.split(order, stops[:-1])) if len(chosen)}


class CounterSeries(Track, frozen=True, eq=False, dict=True):
    """A counter. Each item is a sample, which holds until the next."""

    values: Floats
    unit: Unit

    @staticmethod
    def held(times: Ints, values: Ints | Floats, until_ns: int, unit: Unit) -> CounterSeries:
        """A series of samples in order of time, the last of which holds `until_ns`."""
        edges = np.append(times, max(until_ns, times[-1] + 1))
        return CounterSeries(edges[:-1], edges[1:], values.astype(np.float64), unit)

    @cached_property
    def peak(self) -> float:
        return float(self.values.max())

    def levels(self, edges: Ints) -> Floats:
        """The highest value in each cell, against the peak, so that zooming out hides no spike."""
        highest = highest_held(self.starts, self.values, edges, before=0)
        return np.where(edges[:-1] < self.ends[-1], highest / (self.peak or 1), 0)
