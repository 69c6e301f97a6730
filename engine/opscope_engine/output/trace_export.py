"""Writes selections as a Chrome trace that Perfetto opens, and that opscope reads back with the same figures."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from opscope_engine.core.intervals import Span
from opscope_engine.core.sql import identifier, literal
from opscope_engine.output.writers import copy_lines
from opscope_engine.query.profile import Selection
from opscope_engine.readers.chrome.exported import (
    COLLECTIVE_ARGS,
    PIDS_PER_CAPTURE,
    SPAN_ARGS,
    TASK_ARGS,
    ExportedCapture,
)
from opscope_engine.readers.chrome.sniffing import EXPORT_KEY

_RAW_LINES = "QUOTE '', ESCAPE '', DELIMITER '\x1f'"


def write_trace(selections: Sequence[Selection], path: Path, notes: Sequence[str] = ()) -> int:
    """Write the selected tasks with their host spans, launches and counters, and return how many tasks that is.

    The trace keeps the notes of its source, and gains `notes`.
    """
    captures: dict[int, list[Selection]] = {}
    for selection in selections:
        captures.setdefault(selection.capture_index, []).append(selection)
    # Viewers read times as doubles, which are exact only near zero. Zero itself stands for a lost time.
    base_ns = min((s.summary.span.start_ns for s in selections if s.summary.span), default=0) - 1000
    header = {
        EXPORT_KEY: [to_builtins(_describe(devices, notes)) for devices in captures.values()],
        "baseTimeNanoseconds": base_ns,
        "displayTimeUnit": "ns",
    }
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(json.dumps(header)[:-1] + ', "traceEvents": [\n')
        for number, devices in enumerate(captures.values()):
            for query in _Events(number, devices, base_ns).queries():
                copy_lines(devices[0].profile.db, f"SELECT event || ',' FROM ({query}) events(event)", _RAW_LINES, file)
        file.write('{"ph": "M", "name": "process_sort_index", "pid": 1, "args": {"sort_index": 0}}\n]}\n')
    return sum(
        selection.profile.db.value(f"SELECT count(*) FROM ({_shown_sql(selection)})") for selection in selections
    )


def _shown_sql(selection: Selection) -> str:
    """A step's split is of all work in its window, so other work there comes too: clipped, and in no step."""
    own = selection.resolve("SELECT * FROM selected")
    if selection.step is None or selection.window is None:
        return own
    others = f"SELECT * REPLACE (NULL AS step) FROM selected WHERE step IS DISTINCT FROM {selection.step}"
    return f"({own}) UNION ALL ({selection.in_span(selection.window).resolve(others)})"


def _describe(devices: Sequence[Selection], notes: Sequence[str]) -> ExportedCapture:
    # A capture has room for one stated window. Devices whose windows differ get theirs from their tasks again.
    windows = {selection.window for selection in devices if selection != selection.whole}
    first, unread = devices[0], devices[0].profile.unread
    window = windows.pop() if len(windows) == 1 else first.facts.window
    facts = replace(first.facts, window=window, incomplete=first.facts.incomplete or bool(unread))
    chips = [{"device": selection.device.device, **asdict(selection.device.chip)} for selection in devices]
    return ExportedCapture(facts, chips, list(first.summary.counters), [*unread, *first.summary.notes, *notes])


class _Events:
    """Queries of one capture's events, each as a line of JSON. The host and each device are a process."""

    def __init__(self, number: int, devices: Sequence[Selection], base_ns: int) -> None:
        self.devices, self.base_ns = devices, base_ns
        self.host_pid = number * PIDS_PER_CAPTURE + 1

    def queries(self) -> Iterator[str]:
        windows = [selection.window for selection in self.devices if selection.window]
        if not windows:
            return
        first = self.devices[0]
        rank = "" if first.device.rank is None else f"rank {first.device.rank} "
        spans = self._host_spans(Span(min(w.start_ns for w in windows), max(w.end_ns for w in windows)))
        yield self._process_name(self.host_pid, f"{rank}host")
        yield self._thread_names(self.host_pid, f"SELECT thread FROM ({spans})")
        args = _as_json(SPAN_ARGS)
        yield f"SELECT {self._span(self.host_pid, 'thread', 'category', args)} FROM ({spans})"

        for pid, selection in enumerate(self.devices, self.host_pid + 1):
            device = "device" if selection.device.device is None else f"device {selection.device.device}"
            yield self._process_name(pid, rank + device)
            yield self._thread_names(pid, f"SELECT stream FROM ({_shown_sql(selection)})")
            yield from map(selection.resolve, self._tasks(pid, selection))
            yield self._flows(pid, selection, spans)
            if selection.window:
                yield selection.resolve(self._samples(pid, selection.window, with_shared=selection is first))

    def _host_spans(self, window: Span) -> str:
        """Those in the window, and those around the launches of its tasks, which can lie well before it."""
        first = self.devices[0]
        if all(selection == selection.whole for selection in self.devices):
            return first.resolve("SELECT * FROM host_spans")
        ids = "SELECT unnest([call_span_id, op_span_id]) FROM selected"
        launching = " UNION ".join(f"({selection.resolve(ids)})" for selection in self.devices)
        spans = f"({first.resolve('SELECT * FROM host_spans')})"
        return f"""
            SELECT spans.* FROM {spans} spans
            ASOF LEFT JOIN (SELECT thread, span_id, start_ns FROM {spans} WHERE span_id IN ({launching})) launch
                ON launch.thread = spans.thread AND spans.span_id <= launch.span_id
            WHERE launch.start_ns <= spans.start_ns + dur_ns
                OR spans.start_ns < {window.end_ns} AND spans.start_ns + dur_ns > {window.start_ns}
            ORDER BY spans.span_id"""

    def _tasks(self, pid: int, selection: Selection) -> Iterator[str]:
        """Only communication needs a join, and so a sort."""
        args = _as_json(TASK_ARGS)
        if names := selection.summary.counters:
            finite = "CASE WHEN isfinite({0}) THEN to_json({0}) END"
            args["counters"] = _object_sql({name: finite.format(identifier(name)) for name in names})
        tasks = f"({_shown_sql(selection)}) tasks"
        yield f"SELECT {self._span(pid, 'stream', 'kind', args)} FROM {tasks} WHERE kind != 'communication'"
        described = ", ".join(f"{name} AS {alias}" for alias, name in COLLECTIVE_ARGS.items())
        yield f"""
            SELECT {self._span(pid, "stream", "kind", args | _as_json(COLLECTIVE_ARGS))} FROM {tasks}
            LEFT JOIN (SELECT DISTINCT ON (task_id) task_id, {described} FROM collectives) USING (task_id)
            WHERE kind = 'communication' ORDER BY task_id"""

    def _flows(self, pid: int, selection: Selection, spans: str) -> str:
        """Arrows for other viewers. We read the links back from the tasks' args."""
        arrow = "cat := 'launch', name := 'launch', id := task_id + 1"
        start = self._event("spans.start_ns", f"ph := 's', {arrow}, pid := {self.host_pid}, tid := {_tid('thread')}")
        end = self._event("tasks.start_ns", f"ph := 'f', bp := 'e', {arrow}, pid := {pid}, tid := {_tid('stream')}")
        return f"""
            SELECT {start} || ',' || chr(10) || {end} FROM ({selection.resolve("SELECT * FROM selected")}) tasks
            JOIN ({spans}) spans ON span_id = coalesce(call_span_id, op_span_id)
            WHERE spans.start_ns < tasks.start_ns ORDER BY task_id"""

    def _samples(self, pid: int, window: Span, with_shared: bool) -> str:
        def counters(source: str, name: str, *args: str) -> str:
            fields = f"ph := 'C', name := {name}, pid := {pid}, tid := 0"
            event = self._event("time_ns", fields, {"args": _object_sql(_as_json(args))})
            return f"""(
                SELECT {event} FROM {source} WHERE time_ns BETWEEN {window.start_ns} AND {window.end_ns}
                AND (device IS NOT NULL OR {with_shared}) ORDER BY time_ns)"""

        samples = counters("(FROM samples WHERE isfinite(value))", "name", "value")
        memory = counters("memory", "'memory ' || component", "allocated_bytes", "reserved_bytes")
        return f"FROM {samples} UNION ALL {memory}"

    def _span(self, pid: int, lane: str, category: str, args: Mapping[str, str]) -> str:
        fields = f"ph := 'X', cat := {category}, name := name, pid := {pid}, tid := {_tid(lane)}"
        return self._event("start_ns", fields, {"dur": _microseconds("dur_ns"), "args": _object_sql(args)})

    def _event(self, time_ns: str, fields: str, more: Mapping[str, str] | None = None) -> str:
        """Times are joined in as text, since JSON functions would round them to doubles."""
        members = _members_sql({"ts": _microseconds(f"{time_ns} - {self.base_ns}"), **(more or {})})
        return f"concat(rtrim(to_json(struct_pack({fields})), '}}'), {members}, '}}')"

    def _process_name(self, pid: int, name: str) -> str:
        return f"SELECT {literal(json.dumps({'ph': 'M', 'name': 'process_name', 'pid': pid, 'args': {'name': name}}))}"

    def _thread_names(self, pid: int, lanes_sql: str) -> str:
        return f"""
            SELECT to_json({{ph: 'M', name: 'thread_name', pid: {pid}, tid: {_tid("lane")}, args: {{name: lane}}}})
            FROM (SELECT DISTINCT lane FROM ({lanes_sql}) lanes(lane) WHERE lane IS NOT NULL) ORDER BY lane"""


def _tid(lane: str) -> str:
    """Viewers want a number. The lane's name is in the event's args too, so a clash loses nothing."""
    return f"(hash({lane}) >> 34) + (1 << 30)"


def _microseconds(ns: str) -> str:
    return f"(({ns}) * 0.001)::VARCHAR"


def _as_json(columns: Iterable[str]) -> dict[str, str]:
    return {name: f"to_json({name})" for name in columns}


def _members_sql(texts: Mapping[str, str]) -> str:
    """Arguments for `concat`: each known value's JSON text, after a comma and its key."""
    return ", ".join(f"{literal(f',{json.dumps(key)}:')} || {text}" for key, text in texts.items())


def _object_sql(texts: Mapping[str, str]) -> str:
    """Joining text is several times quicker than building an object and taking out its unknown values."""
    return f"concat('{{', ltrim(concat({_members_sql(texts)}), ','), '}}')"
