"""A place for spills, for unpacked archives, and for entries that are not cached."""

import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path

_PREFIX, _LOCK = "opscope-", ".scratch-lock"
_HOST = os.fsencode(os.uname().nodename)


class Scratch:
    """A private temporary folder, removed on `close` or when the program ends, or if that is killed, by the next."""

    def __init__(self) -> None:
        _remove_abandoned(Path(tempfile.gettempdir()))
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        lock = None
        with suppress(OSError):
            lock = os.open(self.path / _LOCK, os.O_WRONLY | os.O_CREAT, 0o600)
            fcntl.flock(lock, fcntl.LOCK_EX)
            # The name says that it was locked, and where: a shared file system may keep each host's locks apart.
            os.write(lock, _HOST)
        self.close = weakref.finalize(self, _remove, self.path, lock)


def _remove(folder: Path, lock: int | None) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if lock is not None:
        os.close(lock)


@cache
def _remove_abandoned(temporary: Path) -> None:
    """The user's own scratch folders whose lock was taken on this host, and is held no longer."""
    for folder in temporary.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
                with (folder / _LOCK).open("rb") as lock:
                    if lock.read() == _HOST:
                        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                        shutil.rmtree(folder, ignore_errors=True)
