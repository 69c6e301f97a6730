"""Everything that changed between two runs, on one device of each."""

from functools import cached_property
from typing import Any

from msgspec import Struct

from opscope_engine.analysis.completeness import run_notes
from opscope_engine.analysis.diff.model import ModelChange, model_change
from opscope_engine.analysis.diff.operators import (
    Matching,
    chips_differ,
    collective_changes,
    matchings,
    operator_changes,
)
from opscope_engine.analysis.diff.timing import Change, TimeChange, time_change
from opscope_engine.analysis.kernel.changes import KernelChange, kernel_changes
from opscope_engine.analysis.memory import memory_summary
from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.store.table import Table


class Comparison(Struct, frozen=True, dict=True):
    base: Selection
    new: Selection
    time: TimeChange
    by: Matching
    operators: Table
    collectives: Table
    peak_memory_bytes: Change | None

    @property
    def incomplete(self) -> list[str]:
        """The sides that are known to lack data, so that any change may be only that."""
        return [name for name, side in (("base", self.base), ("new", self.new)) if lacks_data(side.profile)]

    @cached_property
    def model(self) -> ModelChange | None:
        """Found when it is first asked for, since the tables of operators do not need it."""
        return model_change(self.base, self.new, self.time.per_step)

    @property
    def chips(self) -> tuple[str, str] | None:
        """The names of the two, if they differ."""
        base, new = (side.device.chip.name or side.facts.accelerator for side in (self.base, self.new))
        return (base, new) if chips_differ(self.base, self.new) else None

    @cached_property
    def kernels(self) -> list[KernelChange]:
        """Where both runs are of `msprof op`."""
        return kernel_changes(self.base, self.new)

    def fails(self, limit_percent: float) -> bool | None:
        """The verdict of a regression gate, or None if it cannot judge."""
        return None if self.incomplete else self.time.slower_than(limit_percent)

    def as_json(self) -> dict[str, Any]:
        time, memory = self.time, self.peak_memory_bytes
        return {
            "schema": 1,
            "base": side_json(self.base),
            "new": side_json(self.new),
            "basis": time.basis,
            "time": time.total_ns.as_row("ns")
            | {"noise": time.noise, "p_value": time.samples and time.samples.p_value, "trimmed": time.trimmed},
            "parts": {part.removesuffix("_ns"): ns.as_row("ns") for part, ns in time.parts_ns.items()},
            "model": self.model and self.model.as_json(),
            "matched_by": self.by,
            "operators": list(self.operators),
            "collectives": list(self.collectives),
            "kernels": [change.as_json() for change in self.kernels],
            "peak_memory": memory and memory.as_row("bytes"),
        }


def compare(base: Selection, new: Selection, by: Matching | None = None) -> Comparison:
    """Per step when both runs have steps. `by` defaults to the type, or across chips to the operator or class."""
    offered = matchings(base, new)
    if by is not None and by not in offered:
        raise ProfileError(f"These runs cannot be matched by {by}. They can by {', '.join(offered)}.")
    by = by or offered[0]
    time = time_change(base, new)
    return Comparison(
        base,
        new,
        time,
        by,
        operator_changes(base, new, by, per_step=time.per_step),
        collective_changes(base, new, per_step=time.per_step),
        _peak_change(base, new),
    )


def paired(
    base: Profile, new: Profile, rank: int | None = None, device: int | None = None, step: int | None = None
) -> tuple[Selection, Selection]:
    """A device of each run: the lowest rank that has tasks in both, if there is one."""
    if rank is None:
        with_tasks = [{s.device.rank for s in run.matching(None, device) if s.device.tasks} for run in (base, new)]
        rank = min((rank for rank in with_tasks[0] & with_tasks[1] if rank is not None), default=None)
    return base.select(rank, device, step), new.select(rank, device, step)


def caveats(profile: Profile) -> list[str]:
    """Everything that the reader of a comparison should know about one side."""
    return [*filter(None, [profile.other_runs_note]), *run_notes(profile)]


def lacks_data(profile: Profile) -> bool:
    return bool(profile.unread) or any(entry.summary.facts.incomplete for entry in profile.entries)


def _peak_change(base: Selection, new: Selection) -> Change | None:
    """What one run allocated does not compare with what the other reserved."""
    before, after = memory_summary(base), memory_summary(new)
    if isinstance(before, Unavailable) or isinstance(after, Unavailable) or before.is_reserved != after.is_reserved:
        return None
    return Change(before.peak_bytes, after.peak_bytes)


def side_json(selection: Selection) -> dict[str, Any]:
    return {
        "path": str(selection.profile.run.path),
        "rank": selection.device.rank,
        "device": selection.device.device,
        "chip": selection.device.chip.name,
        "incomplete": lacks_data(selection.profile),
        "notes": caveats(selection.profile),
    }
