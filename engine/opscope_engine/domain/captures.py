"""The files that a profiler wrote, and which of them belong together."""

import gzip
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum, StrEnum
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

HEAD_BYTES = 8192
_SMALL_BYTES = 8 << 20
_USUAL_GZIP_RATIO = 20


class Inaccessible(Exception):
    """The system refused a file, which says nothing of its content. No `OSError`, so no reader takes it for damage."""

    def __str__(self) -> str:
        path, cause = self.args
        return f"{path}: cannot be read. {cause}."


class ProfileFile(Struct, frozen=True, weakref=True):
    path: Path
    size_bytes: int
    modified_ns: int
    changed_ns: int = 0
    """The inode's change time, which no copy can preserve."""

    @staticmethod
    def at(path: Path, status: os.stat_result | None = None) -> "ProfileFile":
        status = status or path.stat()
        return ProfileFile(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def gzipped(self) -> bool:
        with self._opened(open) as file:
            return file.read(2) == b"\x1f\x8b"

    def open(self) -> BufferedIOBase:
        """The content, unpacked if it is gzipped."""
        return self._opened(gzip.open if self.gzipped else open)

    def _opened(self, opener: Callable[[Path, str], Any]) -> BufferedIOBase:
        try:
            file: BufferedIOBase = opener(self.path, "rb")
        except OSError as error:
            raise Inaccessible(self.path, error.strerror) from error
        return file

    def head(self, size_bytes: int = HEAD_BYTES) -> str:
        """As much of the start of the content as can be read, for recognising it."""
        start = bytearray()
        with suppress(gzip.BadGzipFile, EOFError, zlib.error), self.open() as file:
            while len(start) < size_bytes and (part := file.read1(size_bytes - len(start))):
                start += part
        return start.decode("utf-8-sig", errors="replace")


class Origin(NamedTuple):
    """Where a capture was recorded, which tells the members of a job apart when they have no rank."""

    host: str | None = None
    process: int | None = None
    device: int | None = None
    session: int | None = None
    """Never shown. It tells apart two captures that are alike in the rest, as in containers on two hosts."""


class Companion(StrEnum):
    """What lies beside a job's captures and is none of its members. However new it is, they open before it."""

    MERGED_COPY = "merged copy"
    FRONT_END = "front end"
    GRAPH_RECORDING = "graph recording"
    DIGEST = "digest of the job"
    EXPORT = "export"
    SIDE_FILES = "side files"
    SNAPSHOT = "memory snapshot"


class Stage(IntEnum):
    """How much has been read. Each stage holds those before it."""

    DEVICE = 1
    """The tasks and their recorded steps, for a first look: kinds and copies may change, and details are missing."""
    OPERATORS = 2
    """The tasks as they will stay, with the operators that launched them."""
    HOST = 3
    """All of a capture: also the host's whole call tree, and memory."""
    JOB = 4
    """All of every capture of a run."""


class Capture(Struct, frozen=True):
    """The files that one process recorded in one go."""

    reader: str
    """The module that reads it: a `Reader`'s `__name__`."""
    path: Path
    """The folder or file that names it to the user."""
    files: tuple[tuple[str, ProfileFile], ...]
    """Each file with its role, in the reader's own words. They key the cache: list all that `read` opens."""
    rank: int | None = None
    started_ns: int | None = None
    """Unix time, where a bounded look tells. It only groups and orders runs, so it may be rough."""
    ended_ns: int | None = None
    origin: Origin | None = None
    """Only for a format in which a job's members can lack a rank. With neither, a capture is a run of its own."""
    companion: Companion | None = None
    stage: Stage = Stage.HOST
    """How much of it to read. A reader is asked only for the `early_stages` that it offers."""
    archive: ProfileFile | None = None
    """The archive that its paths lead through. A reader never sees one: it is given the files unpacked."""
    world_size: int | None = None
    """Where a bounded look tells. It keeps the ranks of unrelated jobs apart before they are read."""

    def having(self, role: str) -> list[ProfileFile]:
        return [file for its_role, file in self.files if its_role == role]

    @property
    def unpacked_bytes(self) -> int:
        """An estimate."""
        return sum(file.size_bytes * (_USUAL_GZIP_RATIO if file.path.suffix == ".gz" else 1) for _, file in self.files)

    @property
    def is_small(self) -> bool:
        return self.unpacked_bytes <= _SMALL_BYTES

    @property
    def recency_ns(self) -> int:
        return self.started_ns or max(file.modified_ns for _, file in self.files)
