"""From an id, a name or a launch to a place on the timeline. These query, so they belong on a worker thread."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.timeline.device import DeviceLanes
from opscope_engine.analysis.timeline.lanes import Lane, LaneGroup
from opscope_engine.analysis.timeline.navigator import ItemPosition, Subject
from opscope_engine.analysis.timeline.reading import TABLE_OF, Stored
from opscope_engine.analysis.timeline.tracks import NamedTrack, Track
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Ints, Span
from opscope_engine.core.sql import literal
from opscope_engine.query.profile import Selection

MOST_MATCHES = 2_000_000


class ItemId(NamedTuple):
    source: Stored
    id: int


def item_of(subject: Subject) -> ItemId | None:
    track = subject.lane.track if subject.lane else None
    if isinstance(track, NamedTrack) and (source := track.names.source) != "step" and source != "label":
        return ItemId(source, track.id(subject.item))
    return None


def step_of(subject: Subject) -> int | None:
    track = subject.lane.track if subject.lane else None
    return track.id(subject.item) if isinstance(track, NamedTrack) and track.names.source == "step" else None


def locate(selection: Selection, lanes: DeviceLanes, item: ItemId, levels: Mapping[LaneGroup, int]) -> ItemPosition:
    """Where an item is, with its group unfolded no further beyond `levels` than it must be."""
    for row in selection.records(f"FROM {TABLE_OF[item.source]} WHERE {item.source}_id = {item.id:d}"):
        if item.source == "task":
            group = lanes.streams
        else:
            group = lanes.host.ranges if row["category"] == "range" else lanes.host.threads[row["thread"]]
        if group and (place := _place_in(group, levels[group], item.id, row["start_ns"])):
            return place
    raise ProfileError(f"That {item.source} is not on the timeline of {selection.device.label}.")


def _place_in(group: LaneGroup, least_level: int, item_id: int, start_ns: int) -> ItemPosition | None:
    for level in range(least_level, len(group.levels)):
        for lane in group.levels[level]():
            if isinstance(lane.track, NamedTrack) and (index := lane.track.find(item_id, start_ns)) is not None:
                return ItemPosition(group, level, lane, index)
    return None


def launcher(selection: Selection, item: ItemId) -> ItemId:
    """The host call that launched a task, or the span that holds a host span."""
    if item.source == "task":
        span_id = selection.value(f"SELECT coalesce(call_span_id, op_span_id) FROM tasks WHERE task_id = {item.id:d}")
        lack = str(selection.lacks("host", "No host activity was recorded."))
        problem = "This task has no launch record." if selection.has("host_spans") else lack
    else:
        span_id = selection.value(f"SELECT parent_id FROM host_spans WHERE span_id = {item.id:d}")
        problem = "No other span holds this one."
    if span_id is None:
        raise ProfileError(problem)
    return ItemId("span", span_id)


def launched_by(selection: Selection, span_id: int) -> TaskFilter:
    """The tasks that a host span launched, itself or through the spans that it holds."""
    [(thread, end_ns)] = selection.rows(f"SELECT thread, start_ns + dur_ns FROM host_spans WHERE span_id = {span_id:d}")
    # Ids rise with the start, so a span's descendants follow it up to the first span that outlasts it.
    stop_id = selection.value(f"""
        SELECT coalesce(min(span_id) FILTER (start_ns + dur_ns > {end_ns}), max(span_id) + 1) FROM host_spans
        WHERE span_id >= {span_id} AND start_ns <= {end_ns} AND thread IS NOT DISTINCT FROM {literal(thread)}""")
    inside = f"BETWEEN {span_id} AND {stop_id - 1}"
    return TaskFilter(f"call_span_id {inside} OR op_span_id {inside}")


def first_launched(selection: Selection, span_id: int, preferred: ItemId | None = None) -> ItemId:
    """One call can launch a whole graph, so `preferred`, the task that one came from, wins."""
    task_id = selection.value(f"""
        SELECT task_id FROM tasks WHERE {launched_by(selection, span_id).sql}
        ORDER BY task_id = {preferred.id if preferred else -1} DESC, start_ns, task_id LIMIT 1""")
    if task_id is None:
        raise ProfileError("No task on this device is recorded as launched from here.")
    return ItemId("task", task_id)


def longest_task(selection: Selection, span: Span, among: TaskFilter) -> ItemId:
    sql = f"SELECT task_id FROM selected WHERE {among.sql} ORDER BY dur_ns DESC, task_id LIMIT 1"
    task_id = selection.in_span(span).value(sql)
    if task_id is None:
        raise ProfileError("No task ran then.")
    return ItemId("task", task_id)


class Matches(Struct, frozen=True, eq=False):
    """The tasks that a search found, in order of time, then the host spans. Its lane shows where they are."""

    text: str
    lane: Lane
    ids: Ints
    starts: Ints
    tasks: int

    def __len__(self) -> int:
        return len(self.ids)

    def item(self, index: int) -> ItemId:
        return ItemId("task" if index < self.tasks else "span", int(self.ids[index]))

    def first_from(self, time_ns: int, on_host: bool) -> int:
        """The first match from a time on, on the side that is asked for if that has any."""
        on_host = not self.tasks or (on_host and self.tasks < len(self))
        first, stop = (self.tasks, len(self)) if on_host else (0, self.tasks)
        return first + int(np.searchsorted(self.starts[first:stop], time_ns)) % (stop - first)


def search(selection: Selection, text: str) -> Matches:
    """Tasks and host spans whose name, or type, has every word of `text`, in any letter case."""

    def matching(source: Stored, *columns: str) -> list[Ints]:
        tests = (" OR ".join(f"contains(lower({c}), lower({literal(word)}))" for c in columns) for word in text.split())
        rows = f"{TABLE_OF[source]} WHERE ({') AND ('.join(tests)})"
        found = selection.arrays(
            f"SELECT {source}_id, start_ns, start_ns + dur_ns FROM {rows} LIMIT {MOST_MATCHES + 1}"
        )
        if len(found["start_ns"]) > MOST_MATCHES:
            raise ProfileError(f"More than {MOST_MATCHES:,} match {text}. Add a word.")
        order = np.argsort(found["start_ns"], kind="stable")
        return [column[order] for column in found.values()]

    tasks, spans = matching("task", "name", "op_type"), matching("span", "name")
    ids, starts, ends = (np.concatenate(pair) for pair in zip(tasks, spans, strict=True))
    order = np.argsort(starts, kind="stable")
    return Matches(text, Lane("matches", "warning", Track(starts[order], ends[order])), ids, starts, len(tasks[0]))
