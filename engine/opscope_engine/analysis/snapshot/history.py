"""A snapshot's memory entry by entry. Its only axis is the entry's index, since torch_npu records no times."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.memory import MemoryCurve, MemoryTotals, Series
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import Unit
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.table import Column, Table, list_table

START = -1
"""The state before the first entry."""

_STRETCHES = 100


class History(Struct, frozen=True, eq=False):
    curve: MemoryCurve
    """By entry in place of time. What is allocated counts the sizes that were asked for."""
    peak_entry: int
    totals: MemoryTotals

    @property
    def entries(self) -> int:
        return self.curve.span.end_ns

    @property
    def dump(self) -> int:
        """The point after the last entry, which the segments describe."""
        return self.entries

    def allocated_bytes(self, entry: int) -> int:
        return int(self.curve.allocated.bytes[min(entry + 1, self.entries)])

    def reserved_bytes(self, entry: int) -> int:
        return int(self.curve.reserved.bytes[min(entry + 1, self.entries)])

    def name(self, entry: int) -> str:
        if entry == self.dump or not self.entries:
            return "the dump"
        return "the peak" if entry == self.peak_entry else "the start" if entry == START else f"entry {entry:,}"

    def entry_named(self, text: str) -> int:
        """An index, a percentage of the trace, or `start`, `peak` or `dump`."""
        named, word = {"start": START, "peak": self.peak_entry, "dump": self.dump}, text.strip().replace(",", "")
        if word in named:
            return named[word]
        if (digits := word.removesuffix("%")).isdecimal() and len(digits) < 19:
            entry = int(digits) if digits == word else int(digits) * self.entries // 100
            if entry <= self.dump:
                return entry
        raise ProfileError(f"Give an entry from 0 to {self.dump:,}, a percentage, or start, peak or dump.")


def is_snapshot(selection: Selection) -> bool:
    return selection.has("allocator_trace")


@remembered
def history(selection: Selection) -> History:
    entry, allocated, reserved = selection.arrays(
        "SELECT entry, allocated_bytes, reserved_bytes FROM allocator_trace"
    ).values()
    [(in_blocks_bytes, largest_free_bytes)] = selection.rows("""
        SELECT coalesce(sum(bytes) FILTER (state = 'active_allocated'), 0),
            coalesce(max(bytes) FILTER (state = 'inactive'), 0) FROM allocator_blocks""")
    return History(
        MemoryCurve(Span(START, len(entry) - 1), Series(entry, allocated), Series(entry, reserved)),
        int(entry[allocated.argmax()]),
        MemoryTotals(int(allocated.max()), int(reserved.max()), in_blocks_bytes, int(reserved[-1]), largest_free_bytes),
    )


def points(selection: Selection) -> Table:
    """Entries to choose from: the highest of each hundredth of the trace, its ends, and each failed request."""
    past = history(selection)
    allocated = past.curve.allocated.bytes
    edges = np.unique(np.linspace(0, len(allocated), _STRETCHES + 1).astype(int))
    highest = {int(first + allocated[first:end].argmax()) - 1: None for first, end in pairwise(edges)}
    failed = selection.rows(f"SELECT entry, 'out of memory' FROM out_of_memory ORDER BY 1 DESC LIMIT {_STRETCHES}")
    marks = highest | {START: "start", past.peak_entry: "peak", past.dump: "dump"} | dict(failed)
    offsets = selection.rows(f"""
        SELECT entry, time_ns - (SELECT min(time_ns) FROM allocator_trace) FROM allocator_trace
        WHERE entry IN ({", ".join(map(str, marks))}) AND time_ns IS NOT NULL""")
    offset_ns = dict(offsets)
    columns = (
        Column("entry", "Entry", Unit.COUNT),
        *([Column("offset_ns", "Time", Unit.NS, meaning="from the first entry")] if offsets else []),
        Column("allocated_bytes", "Allocated", Unit.BYTES),
        Column("reserved_bytes", "Reserved", Unit.BYTES),
        Column("mark", "Point"),
    )
    rows = (
        {
            "entry": entry,
            "offset_ns": offset_ns.get(entry),
            "allocated_bytes": past.allocated_bytes(entry),
            "reserved_bytes": past.reserved_bytes(entry),
            "mark": marks[entry] or "",
        }
        for entry in sorted(marks)
    )
    return list_table(columns, rows)
