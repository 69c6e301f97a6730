"""Exact arithmetic on sets of half-open time intervals, in integer nanoseconds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Indices = NDArray[np.int32]
"""For a column that is kept for every task."""

_BLOCK = 32
_GATHER_COST = 4
"""Of a number picked by its index, against one read in order."""


class Span(NamedTuple):
    start_ns: int
    end_ns: int

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns


class Intervals(Struct, frozen=True, eq=False, dict=True):
    """Sorted, disjoint, non-empty intervals. Build one with `union`; combine with `|`, `&` and `-`."""

    starts: Ints
    ends: Ints

    @staticmethod
    def union(starts: ArrayLike = (), ends: ArrayLike = ()) -> Intervals:
        """The time covered by intervals in any order. O(n log n), and O(n) when nearly sorted."""
        first, last = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
        if not (real := last > first).all():
            first, last = first[real], last[real]
        # Which start goes with which end does not change the cover, so each side sorts alone.
        first, last = _in_order(first), _in_order(last)
        if (gap := first[1:] > last[:-1]).all():
            return Intervals(first, last)
        return Intervals(first[np.append(True, gap)], last[np.append(gap, True)])

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    @property
    def length_ns(self) -> int:
        # Either sum may wrap around, and their difference is still exact.
        return int(np.subtract(self.ends.sum(keepdims=True), self.starts.sum(keepdims=True))[0])

    @property
    def longest(self) -> Span | None:
        index = np.argmax(self.lengths) if self else None
        return None if index is None else Span(int(self.starts[index]), int(self.ends[index]))

    def __or__(self, other: Intervals) -> Intervals:
        if not self or not other:
            return self or other
        if len(self) < len(other):
            return other | self
        sides = ((self.starts, other.starts), (self.ends, other.ends))
        return Intervals.union(*(np.insert(mine, np.searchsorted(mine, theirs), theirs) for mine, theirs in sides))

    def __and__(self, other: Intervals) -> Intervals:
        if len(self) > len(other):
            return other & self
        mine, theirs = pairs(
            np.searchsorted(other.ends, self.starts, "right"), np.searchsorted(other.starts, self.ends)
        )
        return Intervals(
            np.maximum(self.starts[mine], other.starts[theirs]), np.minimum(self.ends[mine], other.ends[theirs])
        )

    def __sub__(self, other: Intervals) -> Intervals:
        if not self or not other:
            return self
        # In three parts, since the gaps between the other's intervals need no copy of them.
        parts = (
            self.clip(Span(int(self.starts[0]), int(other.starts[0]))),
            self & Intervals(other.ends[:-1], other.starts[1:]),
            self.clip(Span(int(other.ends[-1]), int(self.ends[-1]))),
        )
        return Intervals(np.concatenate([part.starts for part in parts]), np.concatenate([part.ends for part in parts]))

    def clip(self, span: Span) -> Intervals:
        inside = self.overlapping(span)
        return Intervals(np.maximum(self.starts[inside], span.start_ns), np.minimum(self.ends[inside], span.end_ns))

    def gaps(self, span: Span) -> Intervals:
        """The parts of `span` that are not covered."""
        inside = self.overlapping(span)
        starts, ends = self.ends[inside], self.starts[inside]
        if len(ends) and ends[0] <= span.start_ns and starts[-1] >= span.end_ns:
            # As for a device's whole window. These are views, which cost no memory.
            return Intervals(starts[:-1], ends[1:])
        starts, ends = np.append(span.start_ns, starts), np.append(ends, span.end_ns)
        # Only the first and the last can be empty.
        real = slice(int(ends[0] <= starts[0]), len(starts) - int(ends[-1] <= starts[-1]))
        return Intervals(starts[real], ends[real])

    def overlapping(self, span: Span) -> slice:
        """The places of the intervals that overlap `span`."""
        if span.length_ns <= 0:
            return slice(0)
        return slice(np.searchsorted(self.ends, span.start_ns, side="right"), np.searchsorted(self.starts, span.end_ns))

    def covered_before(self, times: ArrayLike) -> Ints:
        """Covered time up to each instant. O(log n) an instant, so a frame costs what it draws."""
        instants = np.asarray(times, np.int64)
        if not self:
            return np.zeros_like(instants)
        begun = np.searchsorted(self.starts, instants, side="right")
        overhang = np.where(begun > 0, np.maximum(self.ends[begun - 1] - instants, 0), 0)
        covered: Ints = self._length_of_first(begun) - overhang
        return covered

    def covered_within(self, starts: ArrayLike, ends: ArrayLike) -> Ints:
        """Covered time inside each of the given intervals, which may overlap one another."""
        return self.covered_before(ends) - self.covered_before(starts)

    def _length_of_first(self, counts: Ints) -> Ints:
        """For a few counts, from the totals of whole blocks: a total kept for each interval would add half again."""
        if counts.size * _BLOCK * _GATHER_COST > len(self):
            running = np.zeros(len(self) + 1, np.int64)
            np.cumsum(np.subtract(self.ends, self.starts, out=running[1:]), out=running[1:])
            return running[counts]
        rest = (counts - counts % _BLOCK)[..., None] + np.arange(_BLOCK)
        lengths = self.ends.take(rest, mode="clip") - self.starts.take(rest, mode="clip")
        totals: Ints = self._block_totals[counts // _BLOCK] + lengths.sum(axis=-1, where=rest < counts[..., None])
        return totals

    @cached_property
    def _block_totals(self) -> Ints:
        firsts = np.arange(0, len(self), _BLOCK)
        return np.append(0, np.cumsum(np.add.reduceat(self.ends, firsts) - np.add.reduceat(self.starts, firsts)))


def pairs(firsts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every `(i, j)` with `firsts[i] <= j < stops[i]`, in order, as two columns."""
    counts = stops - firsts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)


def order_by_time(groups: NDArray[Any], starts: Ints, tie_breaks: Callable[[Ints], Sequence[NDArray[Any]]]) -> Ints:
    """Indices by group, by start, and then by the columns that `tie_breaks` gives for some indices.

    Files hold long runs in order of time, which a stable sort merely merges. Few things start together.
    """
    groups = groups.astype(np.min_scalar_type(groups.max(initial=0)))
    order = np.argsort(starts, kind="stable")
    order = order[np.argsort(groups[order], kind="stable")]
    in_order = starts[order]
    with_next = in_order[1:] == in_order[:-1]
    places = np.flatnonzero(np.append(with_next, False) | np.append(False, with_next))
    tied = order[places]
    order[places] = tied[np.lexsort((*reversed(tie_breaks(tied)), starts[tied], groups[tied]))]
    return order


def highest_held(times: Ints, values: NDArray[Any], edges: Ints, before: int) -> NDArray[Any]:
    """The highest value between each two edges, where a sample holds until the next, and `before` until the first."""
    if not len(times):
        return np.full(len(edges) - 1, before)
    first = np.searchsorted(times, edges[:-1], side="right") - 1
    last = np.maximum(np.searchsorted(times, edges[1:]) - 1, first)
    highest = np.maximum.reduceat(values[: max(last[-1], 0) + 1], np.maximum(first, 0))
    return np.where(last >= 0, np.maximum(highest, values[last]), before)


def cell_edges(span: Span, cells: int) -> Ints:
    return span.start_ns + np.linspace(0, span.length_ns, cells + 1).astype(np.int64)


def _in_order(times: Ints) -> Ints:
    return np.sort(times, kind="stable") if (times[1:] < times[:-1]).any() else times
