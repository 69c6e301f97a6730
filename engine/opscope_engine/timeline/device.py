"""The lanes of one device: the host above it, how its work overlaps, its streams and its counters."""

import re
from dataclasses import dataclass, replace

import numpy as np

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.operators import no_tasks
from opscope_engine.analysis.overlap import CORE_UNITS
from opscope_engine.intervals import Span
from opscope_engine.missing import Unavailable
from opscope_engine.selection import Selection, remembered
from opscope_engine.store.database import literal
from opscope_engine.table import Unit
from opscope_engine.timeline.host import HostLanes, read_host_lanes
from opscope_engine.timeline.lanes import Lane, LaneGroup, Timeline
from opscope_engine.timeline.reading import read_track, stored_names
from opscope_engine.timeline.tracks import NamedTrack, Series, Track

_COMPUTE = ALL_TASKS.where(kind="compute")
_COMMUNICATION = ALL_TASKS.where(kind="communication")


@dataclass(frozen=True, eq=False)
class DeviceLanes:
    """A timeline, with what it takes to find a task or a host span in it."""

    timeline: Timeline
    streams: LaneGroup | None
    host: HostLanes


def device_lanes(selection: Selection, with_host: bool = True) -> DeviceLanes | Unavailable:
    """All of the device's time, whatever the selection, which only sets the first view."""
    if not selection.has("tasks") and not selection.has("host_spans"):
        return no_tasks(selection)
    lanes = _whole_device(selection.whole, with_host)
    home = selection.window if selection.window and selection.window.length_ns else lanes.timeline.home
    return replace(lanes, timeline=replace(lanes.timeline, home=home, bounds=_around(lanes.timeline.bounds, home)))


@remembered
def _whole_device(selection: Selection, with_host: bool) -> DeviceLanes:
    window, *others = (span for span in (selection.device.window, selection.summary.span) if span)
    bounds = _around(window, *others)
    host = read_host_lanes(selection) if with_host else HostLanes(None, {})
    groups = [group for group in (host.ranges, *host.threads.values()) if group]
    if not selection.has("tasks"):
        return DeviceLanes(Timeline(groups, bounds, window, window.start_ns), None, host)
    overlap, streams = _overlap_lanes(selection, window), _stream_lanes(selection)
    busy = Lane("streams", "compute", Track.of(selection.activity.busy), ALL_TASKS)
    stream_group = LaneGroup.of([busy], streams)
    counters = _counter_lanes(selection, bounds)
    groups += [LaneGroup.of(overlap[:1], overlap), stream_group]
    groups += [LaneGroup.of(*([lanes[:1]] * (len(lanes) > 1)), lanes) for lanes in counters if lanes]
    steps = {step.step: step.window for step in selection.device.steps if step.window}
    sampled = [Span(int(lane.track.starts[0]), int(lane.track.ends[-1])) for lanes in counters for lane in lanes]
    timeline = Timeline(groups, _around(bounds, *sampled), window, selection.origin_ns, steps, streams[0], overlap[0])
    return DeviceLanes(timeline, stream_group, host)


def _around(*spans: Span) -> Span:
    start_ns = min(span.start_ns for span in spans)
    return Span(start_ns, max(start_ns + 1, *(span.end_ns for span in spans)))


def _overlap_lanes(selection: Selection, window: Span) -> list[Lane]:
    """Those that apply. Without AI CPU work, an AI Core lane would only repeat the compute lane."""
    activity = selection.activity
    lanes = [Lane("compute", "compute", Track.of(activity.compute), _COMPUTE)]
    if activity.communication:
        lanes.append(Lane("communication", "communication", Track.of(activity.communication), _COMMUNICATION))
        lanes.append(Lane("exposed comm", "exposed", Track.of(activity.exposed_communication), _COMMUNICATION))
    if activity.exposed_copy:
        lanes.append(Lane("exposed copy", "copy", Track.of(activity.exposed_copy), ALL_TASKS.where(kind="copy")))
    if activity.aicpu:
        on_cores = TaskFilter(f"{_COMPUTE.sql} AND unit IN {CORE_UNITS}")
        lanes.append(Lane("AI Core", "cube", Track.of(activity.core), on_cores))
        lanes.append(Lane("AI CPU", "aicpu", Track.of(activity.aicpu), _COMPUTE.where(unit="AI_CPU")))
    return [*lanes, Lane("idle", "idle", Track.of(activity.idle(window)))]


def _stream_lanes(selection: Selection) -> list[Lane]:
    """The stream with the most compute time first, then the others by name."""
    named = "coalesce(stream, '')"
    main, *others = (row[0] for row in selection.rows(f"""
        SELECT {named} FROM tasks GROUP BY 1
        ORDER BY sum(dur_ns) FILTER (kind = 'compute') DESC NULLS LAST, 1"""))  # fmt: skip
    streams = [main, *sorted(others, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))]
    code = f"enum_code({named}::ENUM({', '.join(map(literal, streams))}))"
    tasks, extras = read_track(selection, "task", stored_names(selection, "task"), stream_code=code)
    tracks = tasks.split(extras["stream_code"]) if others else {0: tasks}
    return [_stream_lane(streams[code], track) for code, track in tracks.items()]


def _stream_lane(stream: str, tasks: NamedTrack) -> Lane:
    role = tasks.main_role
    unnamed = "collectives" if role == "communication" else "tasks"
    return Lane(f"stream {stream}" if stream.isdigit() else stream or unnamed, role, tasks.in_order())


def _counter_lanes(selection: Selection, bounds: Span) -> tuple[list[Lane], list[Lane]]:
    """Memory, and the other sampled series. Memory components overlap, so only one of them is shown."""

    def lanes(label: str, role: str, unit: Unit, column: str, rows: str) -> list[Lane]:
        times, values = selection.arrays(f"""
            SELECT time_ns, {column}::DOUBLE FROM {rows} AND time_ns NOTNULL AND isfinite({column}::DOUBLE)""").values()
        order = np.argsort(times, kind="stable")
        edges = np.append(times[order], max(bounds.end_ns, times.max(initial=0) + 1))
        return [Lane(label, role, Series(edges[:-1], edges[1:], values[order], unit))] if len(times) else []

    memory, samples = [], []
    if selection.has("memory"):
        component = selection.value("""
            SELECT component FROM memory GROUP BY 1
            ORDER BY component = 'allocator' DESC, component = 'host', max(allocated_bytes) DESC NULLS LAST, 1""")
        rows = f"memory WHERE component = {literal(component)}"
        for kind in ("allocated", "reserved"):
            memory += lanes(f"mem {kind}", "good", Unit.BYTES, f"{kind}_bytes", rows)
    if selection.has("samples"):
        for (name,) in selection.rows("SELECT DISTINCT name FROM samples ORDER BY name != 'core_mhz', name"):
            samples += lanes(name, "warning", Unit.NUMBER, "value", f"samples WHERE name = {literal(name)}")
    return memory, samples
