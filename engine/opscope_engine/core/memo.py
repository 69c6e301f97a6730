"""A small, thread-safe store of recent answers."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

from msgspec import Struct, field

T = TypeVar("T")

MOST_ROWS = 4_000_000
"""The answers about a device take up to about 100 bytes for each of its tasks and host spans."""


class Origin(NamedTuple):
    """What some answers are made from, such as a device."""

    name: Hashable
    rows: int


class _Slot(Struct, frozen=True):
    source: Origin | None
    computing: threading.Lock = field(default_factory=threading.Lock)
    answer: list[Any] = []


class Memo:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def recall(self, key: Hashable, compute: Callable[[], T], source: Origin | None = None) -> T:
        """A thread that asks while another computes waits for that answer. A failure is not kept."""
        with self._lock:
            slot = self._slots.setdefault(key, _Slot(source))
            self._slots.move_to_end(key)
            self._make_room()
        with slot.computing:
            if not slot.answer:
                slot.answer.append(compute())
        return cast(T, slot.answer[0])

    def _make_room(self) -> None:
        """The answers from one source share their arrays, so they go together. The latest source always stays."""
        if len(self._slots) > self._capacity:
            self._slots.popitem(last=False)
        sources = list(dict.fromkeys(slot.source for slot in reversed(self._slots.values()) if slot.source))
        while sources[1:] and sum(source.rows for source in sources) > MOST_ROWS:
            oldest = sources.pop()
            self._slots = OrderedDict((key, slot) for key, slot in self._slots.items() if slot.source != oldest)
