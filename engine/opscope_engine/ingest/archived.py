"""Captures in an archive, whose files are known by paths through it, such as `job.zip/job/rank0.json`.

Only a search or a reader needs the files themselves. They share one unpacked copy, and its paths never leave here.
"""

import os
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.captures import Capture, ProfileFile
from opscope_engine.ingest.foreign import is_worth_unpacking
from opscope_engine.store.scratch import Scratch

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)

_SIGNATURE = re.compile(rb"(?s)PK\x03\x04|PK\x05\x06|PK\x07\x08|BZh[1-9]1AY|\xfd7zXZ|.{257}ustar")
_ZIPS_OF_OTHER_THINGS = (".xlsx", ".ods", ".pt", ".pth", ".ckpt", ".npz")


class Unpacked:
    """An archive's members in a scratch folder, which goes when this does, or when the program ends."""

    def __init__(self, archive: ProfileFile) -> None:
        from opscope_engine.formats.unpacking import unpack

        self._archive_path, self._scratch = archive.path, Scratch()
        self.close, self.users = self._scratch.close, 0
        self._top = self._scratch.path / "archive"
        try:
            self._top.mkdir()
            self.left_out = unpack(archive, self._top, is_worth_unpacking)
            if ProfileFile.at(archive.path) != archive:
                raise ProfileError(f"{archive.path}: it changed while it was read. Is it still being copied?")
            self.root = self._folder_inside()
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError):
                raise
            if error.filename == str(archive.path):
                raise ProfileError(f"{archive.path}: {error.strerror}.") from error
            raise ProfileError(
                f"{archive.path}: cannot be unpacked in {self._scratch.path.parent}. {error.strerror}. "
                "Set TMPDIR to a folder with room for it."
            ) from error

    def _folder_inside(self) -> Path:
        """Its one folder, and on to a hidden one that holds everything. Loose members get a folder of its name."""
        chain = [self._top]
        while len(inside := list(chain[-1].iterdir())) == 1 and inside[0].is_dir() and not inside[0].is_symlink():
            chain += inside
        if chain[1:]:
            return next((folder for folder in reversed(chain) if folder.name.startswith(".")), chain[1])
        name = self._archive_path.name
        suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), "")
        self._top = self._top.rename(self._top.with_name(name[: len(name) - len(suffix)].strip(".") or name))
        return self._top

    def on_disk(self, path: Path) -> Path:
        return self._top / path.relative_to(self._archive_path)

    def in_archive(self, path: Path) -> Path:
        return self._archive_path / (path.relative_to(self._top) if path.is_relative_to(self._top) else "")

    def retold(self, text: str) -> str:
        """A message, in the archive's terms."""
        places = "|".join(re.escape(str(place)) for place in (self._top, self._scratch.path))
        return re.sub(places, lambda _: str(self._archive_path), text)


_unpacked = WeakKeyDictionary[ProfileFile, Unpacked]()
"""Each lasts until it is released, or until no capture refers to its archive."""
_lock = threading.RLock()


def archive_around(path: Path) -> ProfileFile | None:
    """The archive that `path` is, or leads through. Its content tells, whatever its name."""
    found = next((place for place in (path, *path.parents) if os.path.exists(place)), path)  # noqa: PTH110
    if not found.is_file() or (name := found.name.lower()).endswith(_ZIPS_OF_OTHER_THINGS):
        return None
    file = ProfileFile.at(found)
    with suppress(OSError, EOFError, zlib.error), file.open() as content:
        return file if _SIGNATURE.match(content.read(512)) else None
    return file if name.endswith(TAR_SUFFIXES) else None


@contextmanager
def unpacked(archive: ProfileFile) -> Iterator[Unpacked]:
    """The archive's members on disk. A `ProfileError` that leaves the block is put in the archive's terms."""
    with _lock:
        copy = _unpacked[archive] = _unpacked.get(archive) or Unpacked(archive)
        copy.users += 1
    try:
        yield copy
    except ProfileError as error:
        error.args = (copy.retold(str(error)),)
        raise
    finally:
        with _lock:
            copy.users -= 1


def release(archives: Iterable[ProfileFile | None]) -> None:
    """Remove what was unpacked of these, unless it is being read. It is unpacked again if it is needed."""
    for archive in filter(None, set(archives)):
        with _lock:
            if (copy := _unpacked.get(archive)) and not copy.users:
                _unpacked.pop(archive).close()


@contextmanager
def on_disk(capture: Capture) -> Iterator[tuple[Capture, Callable[[str], str]]]:
    """The capture with paths that a reader can open, and what puts its notes in the user's terms."""
    if not capture.archive:
        yield capture, str
        return
    with unpacked(capture.archive) as copy:
        yield moved(capture, copy.on_disk, None), copy.retold


def moved(capture: Capture, place: Callable[[Path], Path], archive: ProfileFile | None) -> Capture:
    """The change time of an unpacked file is only that of its unpacking, so the archive's stands for it."""
    changed_ns = archive.changed_ns if archive else 0
    files = tuple((role, replace(file, path=place(file.path), changed_ns=changed_ns)) for role, file in capture.files)
    return replace(capture, path=place(capture.path), files=files, archive=archive)
