"""How the time of a run changed, and the figure that a regression gate judges."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Literal

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.steps import marked_steps
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import Unit
from opscope_engine.domain.activity import TimeSplit
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, Table, list_table

SIGNIFICANCE = 0.05

Basis = Literal["typical step", "step", "busy time", "operator time"]

PARTS = {
    "compute_ns": "compute",
    "exposed_communication_ns": "exposed communication",
    "exposed_copy_ns": "exposed copies",
    "idle_ns": "idle",
}

ChangeUnit = Literal["ns", "bytes"]
CHANGE_COLUMNS = {
    unit: (
        Column(f"base_{unit}", "Base", amount),
        Column(f"new_{unit}", "New", amount),
        Column(f"change_{unit}", "Change", difference),
        Column("change_share", "%", Unit.SHARE_CHANGE),
    )
    for unit, amount, difference in (("ns", Unit.NS, Unit.NS_CHANGE), ("bytes", Unit.BYTES, Unit.BYTES_CHANGE))
}


class StepSamples(Struct, frozen=True):
    """A figure in each step of two runs, for the Mann-Whitney rank test of whether they differ by more than chance.

    Only their order counts, so one wild step hides nothing.
    """

    base_ns: Sequence[int]
    new_ns: Sequence[int]
    slower: bool
    """The direction of the change that is in question."""

    @property
    def agreeing_share(self) -> float:
        """Of all pairs of a base step and a new one, those that differ in that direction. A tie counts half."""
        base = np.sort(self.base_ns)
        below = (np.searchsorted(base, self.new_ns, "left") + np.searchsorted(base, self.new_ns, "right")).sum() / 2
        share = float(below) / (len(self.base_ns) * len(self.new_ns))
        return share if self.slower else 1 - share

    @property
    def p_value(self) -> float:
        """One-sided, by the normal approximation with a correction for continuity."""
        base, new = len(self.base_ns), len(self.new_ns)
        pairs = base * new
        return 1 - NormalDist(pairs / 2, (pairs * (base + new + 1) / 12) ** 0.5).cdf(self.agreeing_share * pairs - 0.5)

    @property
    def significant(self) -> bool:
        return self.p_value <= SIGNIFICANCE

    @property
    def separate(self) -> bool:
        """Whether every new step is on one side of every base step."""
        return self.agreeing_share == 1

    @property
    def noise(self) -> bool:
        """Separate steps are never called noise, though two of each are too few to be significant."""
        return not self.significant and not self.separate


class Change(Struct, frozen=True):
    base: int
    new: int

    @property
    def difference(self) -> int:
        return self.new - self.base

    @property
    def fraction(self) -> float | None:
        return self.difference / self.base if self.base else None

    def as_row(self, unit: ChangeUnit) -> Row:
        figures = (self.base, self.new, self.difference, self.fraction)
        return {column.key: figure for column, figure in zip(CHANGE_COLUMNS[unit], figures, strict=True)}


def change_table(key: str, title: str, changes: Mapping[str, Change], unit: ChangeUnit) -> Table:
    rows = ({key: name} | change.as_row(unit) for name, change in changes.items())
    return list_table([Column(key, title), *CHANGE_COLUMNS[unit]], rows)


class TimeChange(Struct, frozen=True):
    basis: Basis
    total_ns: Change
    parts_ns: dict[str, Change]
    """By field of `TimeSplit`. They add up to the total."""
    samples: StepSamples | None = None
    """The lengths of the whole steps, where the time changed and either run has several."""
    trimmed: bool = False
    """Just one of the two steps ends its capture, so the other was also cut at its last task."""

    @property
    def per_step(self) -> bool:
        return self.basis in ("typical step", "step")

    @property
    def noise(self) -> bool:
        return self.samples is not None and self.samples.noise

    def slower_than(self, percent: float) -> bool:
        return self.total_ns.difference * 100 > percent * self.total_ns.base


def timed_steps(selection: Selection) -> list[int]:
    return [step for step in selection.device.steps.times if selection.step in (None, step)]


def time_change(base: Selection, new: Selection) -> TimeChange:
    for side in (base, new):
        if side.step is not None and not side.time:
            raise ProfileError(f"{side.profile.run.path}: step {side.step} has no tasks to compare.")
    if timed_steps(base) and timed_steps(new):
        steps = [_compared_step(side) for side in (base, new)]
        open_ended = sum(step.step == step.device.steps.open_step for step in steps)
        trimmed = all(step.has("tasks") for step in steps) and open_ended == 1
        before, after = (_step_time(step, trimmed) for step in steps)
        lengths = _whole_steps_ns(base), _whole_steps_ns(new)
        testable = all(lengths) and max(map(len, lengths)) > 1 and after.window_ns != before.window_ns
        return TimeChange(
            "typical step" if base.step is None else "step",
            Change(before.window_ns, after.window_ns),
            _parts(before, after, *PARTS),
            StepSamples(*lengths, after.window_ns > before.window_ns) if testable else None,
            trimmed,
        )
    if base.time and new.time:
        # With no steps, idle time depends on when the profiler was started and stopped.
        busy = Change(base.time.busy_ns, new.time.busy_ns)
        return TimeChange("busy time", busy, _parts(base.time, new.time, *list(PARTS)[:-1]))
    return TimeChange("operator time", Change(_operator_time_ns(base), _operator_time_ns(new)), {})


def _compared_step(selection: Selection) -> Selection:
    typical = selection.device.typical_step
    return selection.in_step(typical.step) if typical and selection.step is None else selection


def _step_time(step: Selection, trimmed: bool) -> TimeSplit:
    if trimmed and step.window and (busy := step.activity.busy.clip(step.window)):
        step = step.in_span(Span(step.window.start_ns, int(busy.ends[-1])))
    assert step.time
    return step.time


def _whole_steps_ns(selection: Selection) -> list[int]:
    """Those like the typical one. The last is not, since it lacks the wait before the next."""
    steps = marked_steps(selection.whole)
    unlike = {steps.open_step, *steps.unlike_typical}
    return [steps.lengths[step] for step in timed_steps(selection) if step not in unlike]


def _parts(before: TimeSplit, after: TimeSplit, *fields: str) -> dict[str, Change]:
    return {field: Change(getattr(before, field), getattr(after, field)) for field in fields}


def _operator_time_ns(selection: Selection) -> int:
    total_ns = selection.value("SELECT sum(coalesce(total_ns, mean_ns)) FROM op_totals")
    if total_ns is None:
        raise ProfileError(f"{selection.profile.run.path}: holds no tasks, steps or operator totals to compare.")
    return int(total_ns)
