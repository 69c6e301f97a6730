"""Recognises traces, and takes their rank, origin and rough times from the two ends of the file."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from opscope_engine.core.jobs import current_job
from opscope_engine.core.options import MIB
from opscope_engine.core.units import YEAR_2001_NS
from opscope_engine.domain.captures import HEAD_BYTES, Capture, Companion, Origin, ProfileFile
from opscope_engine.formats.trace.chunks import (
    EVENT_START,
    MAX_EVENT_BYTES,
    MAX_GZIP_RATIO,
    Header,
    array_start,
    whole_number,
)
from opscope_engine.readers.unsupported import ACL_GRAPH_DUMP

EXPORT_KEY = "opscopeExport"
"""The header key that marks a trace written by opscope."""

_READER = __name__.rpartition(".")[0]
_OBJECT_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"')
_HEADER_KEY = re.compile(
    rb'"(?:schemaVersion|deviceProperties|distributedInfo|traceName|displayTimeUnit|otherData|%b)"'
    % EXPORT_KEY.encode()
)
_FIRST_EVENTS_BYTES = 8 * HEAD_BYTES
_EVENT = re.compile(EVENT_START + rb'\s*"\w"')
_ACL_GRAPH = re.compile(ACL_GRAPH_DUMP.signature.encode())
_TIME_US = re.compile(rb'"ts"\s*:\s*"?([1-9]\d{0,17})')
_LAST_EVENT_NS = 10**9
"""How long a trace may go on after the latest start among its last events."""

_KINETO_CATEGORY = re.compile(rb'"cat"\s*:\s*"(?:cpu_op|cuda_runtime|kernel|user_annotation|python_function)"')
# A device's row has its small id for a pid.
_HOST_PID = re.compile(rb'"pid"\s*:\s*([1-9]\d{1,8})')
_DEVICE = re.compile(rb'(?:"device"|"cat"\s*:\s*"kernel"[^{}]*?"pid")\s*:\s*(\d{1,9})')
_XLA_PROCESS = re.compile(rb"/(?:host:CPU|device:[GT]PU:)")
_TENSORBOARD_NAME = re.compile(r"(.+)_\d+\.(?:async_llm\.)?\d+\.pt\.trace\.json")
_XLA_NAME = re.compile(r"(.+)\.trace\.json")
_XLA_SESSION_FORMAT = "%Y_%m_%d_%H_%M_%S"
_GRAPH_RECORDING = re.compile(rb'"capture_\d+_(?:FULL|PIECEWISE|DECODE)"')
_MERGED_PID = re.compile(rb'"pid"\s*:\s*"\[[A-Z]{2}\d')
_MERGED_NAME = re.compile(r"(?:^|[-_.])(?:merged|combined)[-_.]|^perfetto_trace\.", re.IGNORECASE)


def find(files: Sequence[ProfileFile], root: Path) -> Iterator[Capture]:
    starts = {file: start for file in files if (start := _glance(file))}
    series = Counter(_series(file.path) for file in starts)
    for file, (before, events) in starts.items():
        header = Header(before)
        if ranks := _exported_ranks(header):
            rank = None if ranks[1:] else ranks[0]
            yield Capture(_READER, file.path, (("export", file),), rank, companion=Companion.EXPORT)
            continue
        end = _end_of(file, header, alone=len(starts) == 1)
        header = Header(before, end)
        role = "trace" if header.get("deviceProperties") is None else "kineto"
        started_ns, ended_ns = _times_ns(header, events, end)
        origin = None
        if role == "kineto" or _KINETO_CATEGORY.search(events):
            origin = _kineto_origin(file.path, header, events + end)
        elif _XLA_PROCESS.search(events) and (host := _XLA_NAME.match(file.path.name)):
            # XLA names a file for its host, and times it from its own start. A user's renamed copies are no hosts.
            started_ns, ended_ns = _xla_session_ns(file.path.parent), None
            in_session = started_ns or file.path.parent.parent.name == "profile"
            origin = Origin(host[1]) if in_session or series[_series(file.path)] > 1 else None
        rank, companion = recorded_rank(header), _companion(file.path, events)
        world_size = whole_number(header.get("distributedInfo"), "world_size")
        yield Capture(
            _READER, file.path, ((role, file),), rank, started_ns, ended_ns, origin, companion, world_size=world_size
        )


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a header's list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def recorded_rank(header: Header) -> int | None:
    return whole_number(header.get("distributedInfo"), "rank")


def _exported_ranks(header: Header) -> list[int | None]:
    return [whole_number(capture.get("facts"), "rank") for capture in objects(header.get(EXPORT_KEY))]


def _glance(file: ProfileFile) -> tuple[bytes, bytes] | None:
    """The text before the events and the first of them, or None if the file is no trace."""
    current_job().check()
    parts, size_bytes, wanted_bytes = [], 0, HEAD_BYTES
    with suppress(OSError, EOFError, zlib.error), file.open() as stream:
        while size_bytes < wanted_bytes and (part := stream.read1(wanted_bytes - size_bytes)):
            parts.append(part)
            if (size_bytes := size_bytes + len(part)) == wanted_bytes:
                wanted_bytes = min(4 * size_bytes, _patience_bytes(b"".join(parts)))
    if not (start := array_start(data := b"".join(parts))):
        return None
    before, events = data[: start.end()], data[start.end() : start.end() + _FIRST_EVENTS_BYTES]
    if _ACL_GRAPH.search(events, endpos=HEAD_BYTES):
        return None
    is_bare_array = start.start() == 0 and events.lstrip(b", \t\r\n").startswith(b"{") and _EVENT.search(events)
    return (before, events) if is_bare_array or _OBJECT_START.match(before) else None


def _patience_bytes(data: bytes) -> int:
    """How far to look: a header can hold megabytes of metadata, but so can any other JSON file."""
    if start := array_start(data):
        return start.end() + _FIRST_EVENTS_BYTES
    if _OBJECT_START.match(data):
        return MAX_EVENT_BYTES if _HEADER_KEY.search(data) else MIB // 4
    return 0


def _end_of(file: ProfileFile, before: Header, alone: bool) -> bytes:
    """A gzip file has to be unpacked to reach its end, which is only worth it to tell ranks or runs apart."""
    tail = b""
    with suppress(OSError, EOFError, zlib.error), file.open() as stream:
        if not file.gzipped:
            stream.seek(max(stream.seek(0, os.SEEK_END) - MIB // 4, 0))
            return stream.read()
        in_usual_order = file.size_bytes > MIB and before.get("deviceProperties") is not None
        if alone or in_usual_order or recorded_rank(before) is not None:
            return b""
        while stream.tell() < file.size_bytes * MAX_GZIP_RATIO and (block := stream.read(MIB)):
            current_job().check()
            tail = tail[-MIB:] + block
    return tail


def _times_ns(header: Header, events: bytes, end: bytes) -> tuple[int | None, int | None]:
    """Events are in no order, but Kineto closes a trace with the two ends of its window."""
    base_ns = header.base_ns
    first, last = (
        [ns for us in _TIME_US.findall(text) if YEAR_2001_NS < (ns := base_ns + int(us) * 1000) < 4 * YEAR_2001_NS]
        for text in (events[:HEAD_BYTES], end[-HEAD_BYTES:])
    )
    return first[0] if first else None, max(first + last) + _LAST_EVENT_NS if last else None


def _kineto_origin(path: Path, header: Header, events: bytes) -> Origin | None:
    named = _TENSORBOARD_NAME.match(path.name)
    host = header.get("host_name") or (named and named[1])
    process, device = (int(found[1]) if (found := mark.search(events)) else None for mark in (_HOST_PID, _DEVICE))
    origin = Origin(str(host) if host else None, process, device)
    return None if origin == Origin() else origin


def _series(path: Path) -> Path:
    """Hosts are named alike, but for a number or a last letter."""
    return path.with_name(re.sub(r"\d+|.(?=\.trace\.json)", "0", path.name))


def _xla_session_ns(folder: Path) -> int | None:
    with suppress(ValueError, OverflowError):
        return int(datetime.strptime(folder.name, _XLA_SESSION_FORMAT).timestamp()) * 10**9
    return None


def _companion(path: Path, events: bytes) -> Companion | None:
    if ".async_llm." in path.name:
        return Companion.FRONT_END
    if path.parent.name == "capture_traces" or _GRAPH_RECORDING.search(events):
        return Companion.GRAPH_RECORDING
    return Companion.MERGED_COPY if _MERGED_PID.search(events) or _MERGED_NAME.search(path.name) else None
