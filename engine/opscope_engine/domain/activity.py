"""How a device's time splits into compute, exposed communication, exposed copies and idle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from opscope_engine.core.intervals import Intervals, Span, cell_edges

CORE_UNITS = ("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV")

_LEAST_COPY_SHARE = 0.1


@dataclass(frozen=True)
class TimeSplit:
    """Compute, both exposed parts and idle add up to the window."""

    window_ns: int
    compute_ns: int
    communication_ns: int
    exposed_communication_ns: int
    exposed_copy_ns: int
    idle_ns: int

    @property
    def busy_ns(self) -> int:
        return self.window_ns - self.idle_ns

    @property
    def hidden_communication_ns(self) -> int:
        return self.communication_ns - self.exposed_communication_ns

    def share(self, part_ns: int) -> float:
        return part_ns / self.window_ns if self.window_ns else 0.0


@dataclass(frozen=True)
class UnitSplit:
    core_only_ns: int
    aicpu_only_ns: int
    both_ns: int

    AICPU_SHARE_LIMIT = 0.05

    @property
    def total_ns(self) -> int:
        return self.core_only_ns + self.aicpu_only_ns + self.both_ns

    @property
    def aicpu_share(self) -> float:
        return self.aicpu_only_ns / self.total_ns if self.total_ns else 0.0

    @property
    def aicpu_exposed(self) -> bool:
        return self.aicpu_share > self.AICPU_SHARE_LIMIT


class Activity(Struct, frozen=True, eq=False, dict=True):
    """When a device was doing each kind of work."""

    compute: Intervals
    communication: Intervals
    copy: Intervals
    core: Intervals
    aicpu: Intervals
    busy: Intervals

    @cached_property
    def exposed_communication(self) -> Intervals:
        return self.communication - self.compute

    @cached_property
    def exposed_copy(self) -> Intervals:
        return self.copy - self.communication - self.compute

    def idle(self, window: Span) -> Intervals:
        return self.busy.gaps(window)

    def splits(self, windows: Sequence[Span]) -> list[TimeSplit]:
        """The split of all work inside each window, clipped to it."""
        starts, ends = np.array(windows, np.int64).reshape(-1, 2).T
        compute, communication, exposed, copy = (
            lane.covered_within(starts, ends)
            for lane in (self.compute, self.communication, self.exposed_communication, self.exposed_copy)
        )
        idle = ends - starts - compute - exposed - copy
        parts = np.column_stack([ends - starts, compute, communication, exposed, copy, idle])
        return [TimeSplit(*row) for row in parts.tolist()]

    def units(self, window: Span) -> UnitSplit | None:
        """AI Core against AI CPU, or None where no task is known to have run on either."""
        if not self.core and not self.aicpu:
            return None
        aicpu = self.aicpu.clip(window)
        both_ns = (self.core & aicpu).length_ns
        return UnitSplit(int(self.core.covered_within(*window)) - both_ns, aicpu.length_ns - both_ns, both_ns)


def busy_fractions(activity: Activity, window: Span, cells: int) -> dict[str, list[float]]:
    """The busy fraction of each cell, for compute, any communication, copies if they take much time, and idle."""
    edges = cell_edges(window, cells)
    lengths = np.diff(edges)
    covered = {
        "compute": np.diff(activity.compute.covered_before(edges)),
        "communication": np.diff(activity.communication.covered_before(edges)),
        "copy": np.diff(activity.copy.covered_before(edges)),
        "idle": lengths - np.diff(activity.busy.covered_before(edges)),
    }
    if not activity.communication:
        del covered["communication"]
    if covered["copy"].sum() < _LEAST_COPY_SHARE * window.length_ns:
        del covered["copy"]
    return {lane: (ns / np.maximum(lengths, 1)).tolist() for lane, ns in covered.items()}
