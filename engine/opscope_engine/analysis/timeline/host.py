"""Host threads and user ranges as flame lanes."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.analysis.timeline.lanes import Lane, LaneGroup, Level
from opscope_engine.analysis.timeline.reading import read_track, stored_names
from opscope_engine.analysis.timeline.tracks import NamedTrack
from opscope_engine.core.nesting import Tree
from opscope_engine.query.profile import Selection
from opscope_engine.store.call_tree import BATCH_SPANS
from opscope_engine.store.database import Arrays

# Runaway recursion would otherwise make a lane of every frame. Deeper spans share the last lane.
MOST_DEPTH = 255

_LEAST_AWAKE_SHARE = 0.01
"""Of the main thread's calls. A thread with fewer mostly sleeps, and stays folded."""

_FRAMES = "'python', 'step'"
_IS_CALL = f"category NOT IN ({_FRAMES}, 'module', 'range')"

_Read = Callable[..., tuple[NamedTrack, Arrays]]


class _Thread(Struct, frozen=True):
    name: str | None
    first_id: int
    last_id: int
    spans: int
    calls: int
    """Spans that are work in themselves, rather than frames, modules or labels around it."""
    frames: int
    ranges: int
    depth: int


class HostLanes(Struct, frozen=True):
    ranges: LaneGroup | None
    threads: dict[str | None, LaneGroup]
    """A group for each thread. The one with the most calls comes last, next to the device that it feeds."""


def read_host_lanes(selection: Selection) -> HostLanes:
    counts = selection.rows(f"""
        SELECT thread, min(span_id), max(span_id), count(*) AS spans, count_if({_IS_CALL}) AS calls,
            count_if(category = 'python'), count_if(category = 'range'), max(depth)
        FROM host_spans GROUP BY thread ORDER BY calls, spans, thread""")
    threads = [_Thread(*row) for row in counts]
    if not threads:
        return HostLanes(None, {})
    read = partial(read_track, selection, "span", stored_names(selection, "span"))
    calls, _ = read(" OR ".join([_IS_CALL, *(_spans_of(thread) for thread in threads if not thread.calls)]))
    ranges = _range_group(read) if any(thread.ranges for thread in threads) else None
    least_calls = _LEAST_AWAKE_SHARE * threads[-1].calls
    groups = {t.name: _thread_group(t, calls, read, is_awake=t.calls >= least_calls) for t in threads}
    return HostLanes(ranges, groups)


def _thread_group(thread: _Thread, calls: NamedTrack, read: _Read, is_awake: bool) -> LaneGroup:
    """A thread's lanes, which unfold from its outermost calls, to everything but Python frames, to everything."""

    def by_stored_depth() -> list[NamedTrack]:
        spans, extras = read(_spans_of(thread), depth=f"least(depth, {MOST_DEPTH})::UTINYINT")
        return list(spans.split(extras["depth"]).values())

    label = thread.name or "host"
    offsets = np.array([thread.first_id, thread.last_id + 1]) - calls.names.first_id
    own = slice(*np.searchsorted(calls.id_offsets, offsets.astype(np.int32)))
    levels: list[Level] = [partial(list, [_lane(label, calls.part(own).outermost())])]
    if thread.frames and thread.calls:
        levels.append(_flame(label, lambda: _layers(read(f"{_spans_of(thread)} AND category NOT IN ({_FRAMES})")[0])))
    if thread.depth or 0 < thread.calls < thread.spans:
        levels.append(_flame(label, by_stored_depth))
    return LaneGroup(levels, roomy=is_awake and len(levels) > 1)


def _range_group(read: _Read) -> LaneGroup:
    ranges = read("category = 'range'")[0].in_order()
    outermost = ranges.outermost()
    levels: list[Level] = [partial(list, [_lane("ranges", outermost)])]
    if len(outermost) < len(ranges):
        levels.append(_flame("ranges", lambda: _layers(ranges)))
    return LaneGroup(levels)


def _spans_of(thread: _Thread) -> str:
    return f"span_id BETWEEN {thread.first_id} AND {thread.last_id}"


def _lane(label: str, spans: NamedTrack, depth: int = 0) -> Lane:
    return Lane(label, spans.main_role, spans, depth=depth)


def _flame(label: str, read_layers: Callable[[], Sequence[NamedTrack]]) -> Level:
    return cache(lambda: [_lane(label, spans, depth) for depth, spans in enumerate(read_layers())])


def _layers(spans: NamedTrack) -> list[NamedTrack]:
    """A track for each depth: how many of these spans hold a span."""
    tree = Tree(len(spans))
    for first in range(0, len(spans), BATCH_SPANS):
        ends = spans.ends[first : first + BATCH_SPANS]
        zeros = np.zeros_like(ends)
        tree.extend(zeros, ends, zeros, zeros.astype(np.bool_))
    depths: NDArray[np.uint8] = np.minimum(tree.depth, MOST_DEPTH).astype(np.uint8)
    return list(spans.split(depths).values())
