"""Reads back a trace that `trace_export` wrote. Its args are the columns of our own tables."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.sql import identifier, literal
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.domain.schema import TABLES
from opscope_engine.domain.summary import Chip, Facts
from opscope_engine.formats.trace.chunks import whole_number
from opscope_engine.formats.trace.events import Arg, read_events
from opscope_engine.readers.chrome.sniffing import EXPORT_KEY, objects
from opscope_engine.readers.contract import TASK_INPUT, Recording, Tasks
from opscope_engine.store.staging import Staging

PIDS_PER_CAPTURE = 1000
"""From the capture's place in the header come the pids: one for its host, and then one for each chip."""

_IN_EVENT = {"rank", "name", "kind", "category", "start_ns", "dur_ns"}
_TYPES = {table: {f.name: f.type for f in TABLES[table].fields} for table in TABLES}

_TASK_COLUMNS = [name for name in TABLES["tasks"].names if name in TASK_INPUT and name not in _IN_EVENT]
_SPAN_COLUMNS = ["thread", "level", "step", "input_shapes", "input_dtypes", "call_stack", "scope"]
TASK_ARGS = (*_TASK_COLUMNS, "call_span_id", "op_span_id")
SPAN_ARGS = (*_SPAN_COLUMNS, "span_id", "forward_id")
COLLECTIVE_ARGS = {
    f"collective_{name}": name
    for name in (
        "op",
        "group_name",
        "group_ranks",
        "group_size",
        "match_key",
        "bytes",
        "dtype",
        "wait_ns",
        "transit_ns",
    )
}

_ARGS = {
    **{name: Arg(name, (_TYPES["launches"] | _TYPES["tasks"])[name]) for name in TASK_ARGS},
    **{name: Arg(name, _TYPES["host_spans"][name]) for name in SPAN_ARGS},
    **{alias: Arg(alias, _TYPES["collectives"][name]) for alias, name in COLLECTIVE_ARGS.items()},
    "counters": Arg("counters", "MAP(VARCHAR, DOUBLE)"),
}


class ExportedCapture(Struct, frozen=True):
    """One item of the header. Users keep their exports, so a new field, here or in `Facts`, needs a default."""

    facts: Facts
    chips: list[dict[str, Any]]
    """The fields of a `Chip`, and its `device`."""
    counters: list[str]
    notes: list[str] | None = None
    """0.1.0 wrote none."""


def read_export(staging: Staging, file: ProfileFile) -> Iterator[Recording]:
    described = objects(read_events(staging, file, _ARGS, keep="ph IN ('X', 'C')").get(EXPORT_KEY))
    try:
        captures = msgspec.convert(described, list[ExportedCapture])
        chips = [{whole_number(chip, "device"): msgspec.convert(chip, Chip) for chip in c.chips} for c in captures]
    except msgspec.ValidationError:
        raise ProfileError(f"{file.path}: the header of this exported trace is damaged. Export it again.") from None
    for number, capture in enumerate(captures):
        with staging.one_member():
            yield _member(staging, number, capture, chips[number])


def _member(staging: Staging, number: int, capture: ExportedCapture, chips: dict[int | None, Chip]) -> Recording:
    for note in capture.notes or ():
        staging.note(note)
    shares = "FROM event_labels WHERE collective_op IN ('all_gather', 'reduce_scatter')"
    if capture.notes is None and staging.value(f"SELECT count(*) {shares}"):
        staging.note(
            "opscope 0.1.0 exported this, so an all-gather's or reduce-scatter's size may be one rank's share, "
            "and its bandwidth too low. Export the profile again for those."
        )
    host_pid = number * PIDS_PER_CAPTURE + 1
    place = f"TRY_CAST(pid AS INTEGER) - {host_pid}"
    on_device = f"{place} BETWEEN 1 AND {len(chips)}"

    spans = f"""
        SELECT cat AS category, name, start_ns, dur_ns, span_id AS key, forward_id AS forward_key,
            {", ".join(_SPAN_COLUMNS)} FROM events WHERE {place} = 0 ORDER BY event_id"""
    values = "".join(f", counters[{literal(name)}] AS {identifier(name)}" for name in capture.counters)
    tasks = f"""
        SELECT cat AS kind, name, start_ns, dur_ns, call_span_id AS call_key, op_span_id AS op_key, event_id AS key,
            {", ".join(_TASK_COLUMNS)} {values}
        FROM events WHERE {on_device} AND cat IN ('compute', 'communication', 'copy')
        ORDER BY device, start_ns, event_id"""
    samples = f"""
        SELECT [{", ".join(map(literal, chips))}][{place}] AS device, name, start_ns AS time_ns, series, value
        FROM counter_events WHERE {on_device}"""
    tables = {
        "collectives": f"""
            SELECT tasks.device, task_id, tasks.step, tasks.name, tasks.start_ns, tasks.dur_ns,
                {", ".join(f"{alias} AS {name}" for alias, name in COLLECTIVE_ARGS.items())}
            FROM tasks JOIN events ON key = event_id WHERE kind = 'communication'""",
        "samples": f"SELECT * EXCLUDE (series) FROM ({samples}) WHERE series = 'value'",
        "memory": f"""
            SELECT if(name = 'memory host', NULL, device) AS device, name[8:] AS component, time_ns,
                max(value) FILTER (series = 'allocated_bytes') AS allocated_bytes,
                max(value) FILTER (series = 'reserved_bytes') AS reserved_bytes
            FROM ({samples}) WHERE series != 'value' GROUP BY ALL ORDER BY time_ns, component""",
    }
    has_spans = staging.value(f"SELECT count(*) FROM events WHERE {place} = 0")
    return Recording(capture.facts, chips, spans if has_spans else None, Tasks(tasks, capture.counters), tables)
