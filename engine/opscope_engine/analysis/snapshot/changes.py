"""What changed between two snapshots: their totals, and what is live by the function that allocated it."""

import re
from collections import Counter
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from opscope_engine.analysis.diff.comparison import lacks_data, side_json
from opscope_engine.analysis.diff.timing import Change, change_table
from opscope_engine.analysis.snapshot.history import history, is_snapshot
from opscope_engine.analysis.snapshot.holders import holdings, site
from opscope_engine.core.errors import ProfileError
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Table

Point = Literal["peak", "dump"]

_LINE_NUMBER = re.compile(r"\(-?\d+\)(?=: )")


class SnapshotChange(Struct, frozen=True):
    base: Selection
    new: Selection
    totals: dict[str, Change]
    """By field of `MemoryTotals`."""
    holders: dict[Point, Table]

    @property
    def peak(self) -> Change:
        return self.totals["peak_allocated_bytes"]

    def fails(self, limit_percent: float) -> bool | None:
        """Whether the allocated peak grew by more than the limit, or None if a trace lacks entries."""
        if lacks_data(self.base.profile) or lacks_data(self.new.profile):
            return None
        return self.peak.difference * 100 > limit_percent * self.peak.base

    def as_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "base": side_json(self.base),
            "new": side_json(self.new),
            "basis": "peak memory",
            "time": None,
            "peak_memory": self.peak.as_row("bytes"),
            "memory": {name.removesuffix("_bytes"): one.as_row("bytes") for name, one in self.totals.items()},
            **{f"live_at_{point}": list(table) for point, table in self.holders.items()},
        }


def compare_snapshots(base: Selection, new: Selection) -> SnapshotChange:
    if other := next((side for side in (base, new) if not is_snapshot(side)), None):
        raise ProfileError(
            f"{other.profile.run.path} is no memory snapshot, and a snapshot compares only with another."
        )
    before, after = history(base), history(new)
    return SnapshotChange(
        base,
        new,
        {name: Change(size, getattr(after.totals, name)) for name, size in asdict(before.totals).items()},
        {
            "peak": _changes(_by_function(base, before.peak_entry), _by_function(new, after.peak_entry)),
            "dump": _changes(_by_function(base, before.dump), _by_function(new, after.dump)),
        },
    )


def _by_function(selection: Selection, entry: int) -> Counter[str]:
    """Folders and line numbers are left out, since they differ between machines and versions of the code."""
    sizes = Counter[str]()
    for held in holdings(selection, entry):
        sizes[_LINE_NUMBER.sub("", site(held.stack))] += held.bytes
    return sizes


def _changes(base: Counter[str], new: Counter[str]) -> Table:
    names = sorted({*base, *new}, key=lambda name: (-abs(new[name] - base[name]), -new[name], name))
    return change_table("function", "Allocated by", {name: Change(base[name], new[name]) for name in names}, "bytes")
