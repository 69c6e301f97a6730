"""Cancellation and progress for engine work that runs on another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from msgspec import Struct

from opscope_engine.core.errors import Cancelled

T = TypeVar("T")


class Progress(Struct, frozen=True):
    activity: str
    done: int
    total: int


class Job:
    """A handle on engine work: `run` it on one thread, `cancel` it from any other."""

    def __init__(self, on_progress: Callable[[Progress], None] = lambda _: None) -> None:
        self.on_progress = on_progress
        self.cancelled = False
        self._interrupts: list[Callable[[], None]] = []
        # Re-entrant, because a signal handler may cancel the job that it interrupted.
        self._lock = threading.RLock()

    def run(self, work: Callable[[], T]) -> T:
        token = _current.set(self)
        try:
            return work()
        finally:
            _current.reset(token)

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            for interrupt in self._interrupts:
                interrupt()

    def check(self) -> None:
        """Raise `Cancelled` if the job was cancelled. Long Python loops call this."""
        if self.cancelled:
            raise Cancelled

    @contextmanager
    def interruptible(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Have `cancel` call `interrupt` while the block runs."""
        with self._lock:
            self.check()
            self._interrupts.append(interrupt)
        try:
            yield
        except Exception:
            self.check()
            raise
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)


_current: ContextVar[Job] = ContextVar("job")


def current_job() -> Job:
    return _current.get(None) or Job()


@contextmanager
def meanwhile(work: Callable[[], object], threads: int) -> Iterator[None]:
    """Run `work` beside the block, on a core that the block leaves idle. With one thread, run it afterwards."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(current_job().run, work) if threads > 1 else None
        yield
        working.result() if working else work()
