"""The lanes of one device: the host above it, where it is in the model, how its work overlaps, streams and counters."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise, starmap

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.memory import memory_curve, memory_summary
from opscope_engine.analysis.operators import no_tasks
from opscope_engine.analysis.structure.labels import PARTS, PHASES, task_labels
from opscope_engine.analysis.structure.spans import Stretches, stretches
from opscope_engine.analysis.timeline.host import HostLanes, read_host_lanes
from opscope_engine.analysis.timeline.lanes import Lane, LaneGroup, Timeline
from opscope_engine.analysis.timeline.reading import read_tasks_by
from opscope_engine.analysis.timeline.tracks import ROLES, CounterSeries, Name, NamedTrack, Names, Track
from opscope_engine.core.intervals import Ints, Span
from opscope_engine.core.sql import literal
from opscope_engine.core.units import Unit
from opscope_engine.domain.activity import CORE_UNITS
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.sequence.blocks import Codes

_COMPUTE = ALL_TASKS.where(kind="compute")
_COMMUNICATION = ALL_TASKS.where(kind="communication")

_PART_NAMES = {"attention": Name("attention", "attn"), "mlp": Name("MLP", "MLP"), "moe": Name("MoE", "MoE")}
_PHASE_NAMES = {"forward": "fwd", "backward": "bwd", "optimizer": "opt"}


class DeviceLanes(Struct, frozen=True, eq=False):
    """A timeline, with what it takes to find a task or a host span in it."""

    timeline: Timeline
    streams: LaneGroup | None
    host: HostLanes


def device_lanes(selection: Selection, with_host: bool = True) -> DeviceLanes | Unavailable:
    """The lanes over all of the device's time. The selection only sets the first view."""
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
    counters = _memory_lanes(selection, bounds.end_ns), _sample_lanes(selection, bounds.end_ns)
    groups += [LaneGroup.of(overlap[:1], overlap), stream_group]
    groups += [LaneGroup.of(lanes[:1], lanes) if len(lanes) > 1 else LaneGroup.of(lanes) for lanes in counters if lanes]
    steps = selection.device.steps.windows
    sampled = [Span(int(lane.track.starts[0]), int(lane.track.ends[-1])) for lanes in counters for lane in lanes]
    bounds, model = _around(bounds, *sampled), partial(model_lanes, selection)
    timeline = Timeline(groups, bounds, window, selection.origin_ns, steps, streams[0], overlap[0], model)
    return DeviceLanes(timeline, stream_group, host)


def _around(*spans: Span) -> Span:
    start_ns = min(span.start_ns for span in spans)
    return Span(start_ns, max(start_ns + 1, *(span.end_ns for span in spans)))


def _overlap_lanes(selection: Selection, window: Span) -> list[Lane]:
    """The time split's lanes that apply. Without AI CPU work, an AI Core lane would only repeat the compute lane."""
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
    """A lane for each stream: the one with the most compute time first, then the others by name."""
    named = "coalesce(stream, '')"
    counted = f"""
        SELECT {named}, count(*) FROM tasks GROUP BY 1
        ORDER BY sum(dur_ns) FILTER (kind = 'compute') DESC NULLS LAST, 1"""
    counts = dict(selection.rows(counted))
    main, *others = counts
    streams = [main, *sorted(others, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))]
    code = f"enum_code({named}::ENUM({', '.join(map(literal, streams))}))"
    tracks = read_tasks_by(selection, code, [counts[stream] for stream in streams])
    return [_stream_lane(stream, tasks) for stream, tasks in zip(streams, tracks, strict=True)]


def _stream_lane(stream: str, tasks: NamedTrack) -> Lane:
    role = tasks.main_role
    unnamed = "collectives" if role == "communication" else "tasks"
    return Lane(f"stream {stream}" if stream.isdigit() else stream or unnamed, role, tasks.in_order())


def _memory_lanes(selection: Selection, end_ns: int) -> list[Lane]:
    """Components overlap, so only the one whose peak the Mem tab reports is shown."""
    peak = memory_summary(selection)
    if isinstance(peak, Unavailable):
        return []
    curve = memory_curve(selection, peak.component)
    return [
        Lane(label, "good", CounterSeries.held(series.time_ns, series.bytes, end_ns, Unit.BYTES))
        for label, series in (("mem allocated", curve.allocated), ("mem reserved", curve.reserved))
        if len(series.time_ns)
    ]


def _sample_lanes(selection: Selection, end_ns: int) -> list[Lane]:
    usable = "samples WHERE name NOTNULL AND time_ns NOTNULL AND isfinite(value)"
    order = "name != 'core_mhz', name"
    counts = dict(selection.rows(f"SELECT name, count(*) FROM {usable} GROUP BY name ORDER BY {order}"))
    times, values = selection.arrays(f"SELECT time_ns, value FROM {usable} ORDER BY {order}, time_ns, value").values()
    parts = starmap(slice, pairwise(accumulate(counts.values(), initial=0)))
    return [
        Lane(name, "warning", CounterSeries.held(times[part], values[part], end_ns, Unit.NUMBER))
        for name, part in zip(counts, parts, strict=True)
    ]


@remembered
def model_lanes(selection: Selection) -> LaneGroup | None:
    """The phase, the layer and the part that the device is in. None for a model with no layers, and one phase."""
    labels = task_labels(selection)
    layers = labels.outline.layers
    if not layers and labels.phase.min() == labels.phase.max():
        return None
    phases = stretches(labels, "phase")
    names = [Name(phase, _PHASE_NAMES.get(phase, phase)) for phase in PHASES]
    lanes = [_model_lane("phase", "range", phases, labels.phase[phases.first], names)]
    if not layers:
        return LaneGroup.of(lanes)

    visits, most = stretches(labels, "layer"), int(labels.layer.max()) + 1
    names = [
        Name(f"stack {stack} layer {layer}" if layers.stacks[1:] else f"layer {layer}", str(layer))
        for stack in range(len(layers.stacks))
        for layer in range(most)
    ]
    lanes.append(_model_lane("layer", "module", visits, (labels.stack * most + labels.layer)[visits.first], names))
    parts, names = stretches(labels, "part"), [_PART_NAMES.get(part, Name(part, part)) for part in PARTS]
    lanes.append(_model_lane("part", "muted", parts, labels.part[parts.first], names, roles=PARTS))
    return LaneGroup.of(lanes[:1], lanes)


def _model_lane(
    label: str,
    role: str,
    found: Stretches,
    codes: Ints | Codes,
    names: Sequence[Name],
    roles: Sequence[str] = (),
) -> Lane:
    """`codes` index `names`, and `roles` if each name has its own."""
    role_codes = np.array([ROLES.index(own) for own in roles or [role] * len(names)], np.int8)[codes]
    named = Names("label", lambda wanted: {code: names[code] for code in wanted})
    track = NamedTrack(found.start_ns, found.end_ns, codes.astype(np.int32), codes.astype(np.uint64), role_codes, named)
    return Lane(label, role, track.in_order(), ALL_TASKS)
