"""Immutable entries that appear by an atomic rename, so processes share the cache and never wait for each other.

An entry has a numbered folder for each member of its capture. A process that uses entries names them in a lease: a
file that it keeps locked, so that the lease ends however the process does.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from opscope_engine.core.options import Source
from opscope_engine.core.units import Unit
from opscope_engine.domain.captures import Capture, ProfileFile
from opscope_engine.domain.summary import Summary, summary_from_json, summary_to_json
from opscope_engine.store.database import Row
from opscope_engine.store.parquet import Entry
from opscope_engine.store.table import Column, Table, list_table

_SUMMARIES, _ORIGIN, _SEAL = "summaries.jsonl", "origin", "seal"
_UNFINISHED, _LEASE, _SUFFIX = "unfinished-", "lease-", "-opscope"
# The cache folder is the user's choice and may hold other things, so only these names are ever removed.
_OURS = re.compile(rf"(entry|demo)-[0-9a-f]{{32}}|{_UNFINISHED}[\w-]+{_SUFFIX}")
_ENTRY_NAME = re.compile("entry-[0-9a-f]{32}")
_ABANDONED_AFTER_S = 6 * 3600
_SEALED_TAIL_BYTES = 1 << 16
_LAYERS_THAT_MAKE_ENTRIES = ("core", "domain", "platforms", "sequence", "store", "formats", "readers", "ingest")
_ENGINE = Path(__file__).parents[1]


@cache
def engine_version() -> str:
    """A digest of the code that makes entries: one made by any other code is stale."""
    digest = hashlib.sha256()
    for layer in _LAYERS_THAT_MAKE_ENTRIES:
        for source in _files_under(_ENGINE / layer):
            if source.name.endswith(".py"):
                with open(source, "rb", buffering=0) as file:  # noqa: PTH123
                    digest.update(file.read())
    return digest.hexdigest()


def entry_name(capture: Capture, source: Source) -> str:
    files = [(role, *_state(file)) for role, file in capture.files]
    return _name(
        capture.reader, capture.rank, capture.stage, source, files, capture.archive and _state(capture.archive)
    )


def listing_name(archive: ProfileFile, path: Path) -> str:
    """Names the entry that lists the captures at `path` in an archive."""
    return _name(str(path), _state(archive))


def _state(file: ProfileFile) -> tuple[object, ...]:
    return str(file.path), file.size_bytes, file.modified_ns, file.changed_ns


def _name(*parts: object) -> str:
    key = json.dumps([engine_version(), *parts])
    return f"entry-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


class CachedItem(NamedTuple):
    folder: Path
    size_bytes: int
    used_at_s: float

    @property
    def profile_path(self) -> str | None:
        with suppress(OSError, ValueError):
            return os.fsdecode((self.folder / _ORIGIN).read_bytes())
        return None


class Cache(Struct, frozen=True):
    root: Path

    def has(self, name: str) -> bool:
        """A quick look, which does not tell whether the entry is sound."""
        return os.path.isdir(self.root / name)  # noqa: PTH112

    def load(self, name: str) -> list[Entry] | None:
        """The entry's members, if it is there and as it was written."""
        text = self.load_text(name)
        return None if text is None else _members(self.root / name, text)

    def load_text(self, name: str) -> str | None:
        """An entry's own text: its members' summaries, or what an archive holds."""
        folder = self.root / name
        try:
            text = (folder / _SUMMARIES).read_text()
            if (folder / _SEAL).read_text() != _seal(folder, name, text):
                return None
        except (OSError, ValueError):
            return None
        with suppress(OSError):
            os.utime(folder)
        return text

    def store(self, name: str, path: Path, fill: Callable[[Path], Sequence[Summary]]) -> list[Entry]:
        """`fill` writes member n into the subfolder `n` of the folder that it is given."""
        text = self.store_text(name, path, lambda folder: "\n".join(map(summary_to_json, fill(folder))))
        return _members(self.root / name, text)

    def store_text(self, name: str, path: Path, fill: Callable[[Path], str]) -> str:
        """Publish the folder that `fill` is given, with the text that it returns."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(_SUFFIX, f"{_UNFINISHED}{name}-", self.root))
        try:
            text = fill(unfinished)
            (unfinished / _SUMMARIES).write_text(text)
            (unfinished / _ORIGIN).write_bytes(os.fsencode(path))
            (unfinished / _SEAL).write_text(_seal(unfinished, name, text))
            try:
                unfinished.rename(self.root / name)
            except OSError:
                # Either another process got there first, or a damaged entry is in the way.
                if theirs := self.load_text(name):
                    return theirs
                _remove(self.root / name)
                unfinished.rename(self.root / name)
            return text
        finally:
            _remove(unfinished)

    @contextmanager
    def lease(self, names: Iterable[str]) -> Iterator[None]:
        """Keep every process from removing these entries, whether they are there yet or not."""
        with ExitStack() as held:
            with suppress(OSError):
                self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
                descriptor, path = tempfile.mkstemp(_SUFFIX, _LEASE, self.root)
                held.callback(_remove, Path(path))
                held.callback(os.close, descriptor)
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.write(descriptor, " ".join(names).encode())
                # Closing is what sends the content to an NFS server.
                os.close(os.dup(descriptor))
            yield

    def _leased(self) -> set[str]:
        names: set[str] = set()
        for path in self.root.glob(f"{_LEASE}*{_SUFFIX}"):
            with suppress(OSError), path.open("rb") as lease:
                text = lease.read().decode(errors="replace")
                if _has_ended(lease.fileno(), is_written=bool(text)):
                    path.unlink()
                else:
                    names.update(text.split())
        return names

    def items(self) -> list[CachedItem]:
        """Most recently used first."""
        items = []
        with suppress(OSError):
            for folder in self.root.iterdir():
                with suppress(OSError):
                    if _OURS.fullmatch(folder.name):
                        size_bytes = sum(file.stat().st_size for file in _files_under(folder))
                        items.append(CachedItem(folder, size_bytes, folder.stat().st_mtime))
        return sorted(items, key=lambda item: -item.used_at_s)

    def trim(self, limit_bytes: int, keep: Collection[str]) -> None:
        """Drop what killed processes left, and the least recently used entries past the limit."""
        total_bytes, unwanted = 0, []
        for item in self.items():
            if not item.folder.name.startswith(_UNFINISHED):
                total_bytes += item.size_bytes
                if total_bytes > limit_bytes and item.folder.name not in keep:
                    unwanted.append(item)
            elif time.time() - item.used_at_s > _ABANDONED_AFTER_S:
                unwanted.append(item)
        self.remove(unwanted)

    def remove(self, items: Sequence[CachedItem]) -> list[CachedItem]:
        """Remove those that no process uses, and return them."""
        leased, moved = self._leased(), {}
        for item in items:
            with suppress(OSError):
                if leased.isdisjoint(_ENTRY_NAME.findall(item.folder.name)):
                    moved[item] = item.folder.rename(self.root / f"{_UNFINISHED}{os.urandom(8).hex()}{_SUFFIX}")
        # A process may have leased and loaded one just before it was moved.
        leased = self._leased()
        for item, folder in moved.items():
            if item.folder.name in leased:
                with suppress(OSError):
                    folder.rename(item.folder)
        for folder in moved.values():
            _remove(folder)
        return [item for item in moved if item.folder.name not in leased]


def usage_table(items: Sequence[CachedItem]) -> Table:
    """The room that each profile takes. Entries for several forms of it share a row."""
    rows: dict[str, Row] = {}
    for item in items:
        path = Path(item.profile_path or item.folder.name)
        name = str(Path(*path.parts[-2:]))
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(item.used_at_s))
        rows.setdefault(name, {"profile": name, "bytes": 0, "used": used})["bytes"] += item.size_bytes
    columns = (Column("profile", "Profile"), Column("bytes", "Size", Unit.BYTES), Column("used", "Last used"))
    return list_table(columns, rows.values())


def _members(folder: Path, summaries: str) -> list[Entry]:
    return [Entry(folder / str(number), summary_from_json(line)) for number, line in enumerate(summaries.splitlines())]


def _has_ended(lease: int, is_written: bool) -> bool:
    """Its age decides while it may not be locked yet, and on a file system with no locks."""
    try:
        fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        is_written = False
    return is_written or time.time() - os.fstat(lease).st_mtime > _ABANDONED_AFTER_S


def _files_under(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    for item in sorted(os.scandir(folder), key=lambda item: item.name):
        yield from _files_under(item.path) if item.is_dir(follow_symlinks=False) else (item,)


def _seal(folder: Path, name: str, summaries: str) -> str:
    """A digest of an entry, whose cost does not grow with its tables.

    Any write moves a file's change time. A crash of the machine loses data without doing so, and loses the end first.
    """
    marks = []
    for item in _files_under(folder):
        if item.name != _SEAL:
            with open(item, "rb", buffering=0) as file:  # noqa: PTH123
                status = os.fstat(file.fileno())
                file.seek(max(0, status.st_size - _SEALED_TAIL_BYTES))
                marks.append((item.name, status.st_size, status.st_ctime_ns, zlib.crc32(file.read())))
    return hashlib.sha256(f"{name}{marks}{summaries}".encode()).hexdigest()


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
