"""Cuts the event array of a trace into pieces that can be parsed side by side."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from queue import Queue
from typing import Any

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import current_job
from opscope_engine.core.options import MIB
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.formats.trace.array_file import ArrayFile

CHUNK_BYTES = 32 * MIB
"""Each chunk costs a query. The first and the last ones are smaller, so that threads start and end together."""
MAX_EVENT_BYTES = 64 * MIB
"""Also the limit for the header on either side of the events."""
MAX_GZIP_RATIO = 300
"""Real traces unpack to 13 to 30 times their size."""


_OBJECT = rb"\{[^{}]*+\}"
for _ in range(3):
    _OBJECT = rb"\{(?:[^{}]++|%b)*+\}" % _OBJECT
EVENT_START = rb'\{\s*(?="\w)(?:[^{}"]++|"(?!ph")|%b)*+"ph"\s*:' % _OBJECT
"""An object with a `ph` key of its own. No JSON string can hold a bare quote before a letter, so none matches."""
BETWEEN_EVENTS = re.compile(rb"(?<=\})\s*+,?\s*+(?=%b)" % EVENT_START)

Thinning = Callable[[memoryview], bytes | memoryview]
"""Takes whole events out of any block of a trace."""


def array_start(data: bytes | memoryview) -> re.Match[bytes] | None:
    """Ends with the bracket that opens the events, if the start of a file has it."""
    return re.match(rb"(?:\xef\xbb\xbf)?\s*\[", data) or re.search(rb'"traceEvents"\s*:\s*\[', data)


class Chunks:
    """Iterates over arrays of whole events, each in a file taken from `spare`. Then `head` and `tail` hold the rest."""

    def __init__(self, file: ProfileFile, spare: Queue[ArrayFile], thinning: Thinning | None = None) -> None:
        self.file = file
        self.head = b""
        """Up to and with the bracket that opens the array."""
        self.tail = b""
        """From the last event on."""
        self.damaged = False
        """Whether a gzip stream broke off."""
        self._spare, self._thinning = spare, thinning
        # Each thread holds a chunk, and several times its size while it parses.
        self._most_bytes = 2 * CHUNK_BYTES // max(spare.maxsize, 2)
        self._least_bytes = min(CHUNK_BYTES // 4, self._most_bytes, max(file.size_bytes, MIB // 16))
        self._read_bytes = self._kept_bytes = self._packed_bytes = 0

    def __iter__(self) -> Iterator[ArrayFile]:
        array = self._spare.get()
        with self.file.open() as stream:
            while text := self._read_on(stream, array):
                first = 1
                if not self.head and (start := array_start(text[1:])):
                    self.head, first = bytes(text[1 : start.end() + 1]), start.end() + 1
                    text[1:first] = b" " * len(self.head)
                cut = self.head and last_boundary(text, len(self.tail))
                self.tail = bytes(text[cut.end() if cut else first :])
                if cut:
                    array.resize(cut.start() + 1)[-1:] = b"]"
                    yield array
                    array = self._spare.get()
        self._spare.put(array)
        if not self.head:
            raise ProfileError(f"{self.file.path}: ends before its first trace event. Is it still being written?")

    def _read_on(self, stream: BufferedIOBase, array: ArrayFile) -> memoryview | None:
        """Fill the file with a bracket, the tail and the next block."""
        first = filled = 1 + len(self.tail)
        left_bytes = self._read_bytes * (self.file.size_bytes - self._packed_bytes) // max(self._packed_bytes, 1)
        text = array.resize(first + max(min(self._kept_bytes, left_bytes // 3, self._most_bytes), self._least_bytes))
        text[:first] = b"[" + self.tail
        while filled < len(text) and (size := self._read_block(stream, text[filled : filled + MIB])):
            filled += size
        if filled == first:
            return None
        self._kept_bytes += filled - first
        if len(self.tail) > MAX_EVENT_BYTES:
            limit = f"{MAX_EVENT_BYTES // MIB} MiB"
            raise ProfileError(f"{self.file.path}: an event or the header is larger than the limit of {limit}.")
        return text[:filled]

    def _read_block(self, stream: BufferedIOBase, room: memoryview) -> int:
        """How much was kept of the next block. One long read would lose all of a stream that breaks off."""
        current_job().check()
        try:
            size = 0 if self.damaged else stream.readinto1(room)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.damaged, size = True, 0
        self._read_bytes += size
        self._packed_bytes = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
        # Against what was read so far, so that a large file is refused as soon as a small one.
        if self._read_bytes > max(self._packed_bytes * MAX_GZIP_RATIO, MAX_EVENT_BYTES):
            limit = f"{MAX_GZIP_RATIO} times its size"
            raise ProfileError(f"{self.file.path}: unpacks to more than {limit}. Unpack it yourself first.")
        if self._thinning and len(kept := self._thinning(room[:size])) < size:
            room[: len(kept)], size = kept, len(kept)
        return size


def last_boundary(text: memoryview, searched_bytes: int) -> re.Match[bytes] | None:
    for look_back_bytes in (2048, MIB // 4, len(text)):
        if cuts := list(BETWEEN_EVENTS.finditer(text, max(len(text) - look_back_bytes, searched_bytes))):
            return cuts[-1]
    return None


class Header:
    """The text around the events. Keys are picked out one by one, since user metadata beside them is often broken."""

    def __init__(self, *parts: bytes) -> None:
        self._text = b"\0".join(parts).decode(errors="replace")

    def get(self, key: str) -> Any:
        """The key's value, or None if it is absent, broken or cut short."""
        if found := re.search(rf'"{re.escape(key)}"\s*:\s*', self._text):
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder(strict=False).raw_decode(self._text, found.end())
                return value if end < len(self._text) or not isinstance(value, int | float) else None
        return None

    @property
    def base_ns(self) -> int:
        """What to add to every time."""
        return whole_number(self, "baseTimeNanoseconds", 2**62, least=-(2**62)) or 0


def whole_number(mapping: Any, key: str, limit: int = 2**31, least: int = 0) -> int | None:
    """A count or an id from a header, spelt 3, 3.0 or "3". Anything may stand in place of the mapping or the value."""
    value = mapping.get(key) if isinstance(mapping, dict | Header) else None
    digits = re.fullmatch(r"(-?[0-9]{1,19})(\.0*)?", f"{value:.1f}" if isinstance(value, float) else str(value))
    return int(digits[1]) if digits and least <= int(digits[1]) < limit else None
