"""The cores that ran a launch, and each kind of them taken together."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from msgspec import Struct

from opscope_engine.core.units import listed
from opscope_engine.platforms.counters.pipes import BOUND_OF_PIPE, WEAK_RATIO

IDLE_SHARE = 0.05
"""Of the longest core of its kind."""
PIPES = {pipe.replace("mac", "cube"): bound for pipe, bound in BOUND_OF_PIPE.items()}
"""Each pipe's bound class, in the order that breaks ties."""

_SLOW_FACTOR = 1.1
# Cores start this far apart, whatever their work.
_START_SKEW_NS = 2000


class Bound(NamedTuple):
    side: str
    pipe: str
    ratio: float

    @property
    def name(self) -> str:
        return PIPES[self.pipe]

    @property
    def weak(self) -> bool:
        return self.ratio < WEAK_RATIO


class Core(Struct, frozen=True, eq=False):
    name: str
    counters: Mapping[str, float]
    """Without the prefix that names the side."""
    task_ns: int | None = None
    """The task's duration, where rates and ratios are recorded against that and not the core's own time."""

    @property
    def block(self) -> int:
        found = re.search(r"\d{1,9}", self.name)
        return int(found[0]) if found else 0

    @property
    def is_timed(self) -> bool:
        return "time_us" in self.counters

    @property
    def time_ns(self) -> int:
        """A lower bound, for a simulated core that has no trace."""
        return self.ns("time_us") or self.ns("least_time_us")

    def ns(self, counter: str) -> int:
        return round(1000 * self.counters.get(counter, 0))

    def ratio(self, pipe: str) -> float | None:
        return self.ns(f"{pipe}_time_us") / self.time_ns if self.is_timed and self.time_ns else None

    @property
    def rated_ns(self) -> int:
        """The time that its bandwidths are means over."""
        return self.task_ns or self.time_ns

    def share_ns(self, counter: str) -> float:
        """The time that a recorded ratio stands for. The profiler rounds its divisor, which the scalar pipe reveals."""
        ratio = self.counters.get("scalar_ratio", 0)
        whole_ns = self.ns("scalar_time_us") / ratio if ratio > 0.001 else self.rated_ns
        return self.counters.get(counter, 0) * (whole_ns or self.rated_ns)


class Side(Struct, frozen=True, eq=False, dict=True):
    """The cube cores, the vector cores, or the AI Cores of a chip that does not split them."""

    name: str
    cores: tuple[Core, ...]
    chip_cores: int | None
    """How many of them the chip has."""

    @cached_property
    def longest_ns(self) -> int:
        return max(core.time_ns for core in self.cores)

    @cached_property
    def total_ns(self) -> int:
        return sum(core.time_ns for core in self.cores)

    @property
    def mean_ns(self) -> int:
        return self.total_ns // len(self.cores)

    @cached_property
    def idle(self) -> tuple[Core, ...]:
        return tuple(core for core in self.cores if core.is_timed and core.time_ns < IDLE_SHARE * self.longest_ns)

    @cached_property
    def working(self) -> tuple[Core, ...]:
        idle = set(self.idle)
        return tuple(core for core in self.cores if core not in idle)

    @property
    def is_timed(self) -> bool:
        return self.longest_ns > 0 and all(core.is_timed for core in self.cores)

    @cached_property
    def slow(self) -> tuple[Core, ...]:
        usual_ns = median(core.time_ns for core in self.working)
        limit_ns = max(_SLOW_FACTOR * usual_ns, usual_ns + _START_SKEW_NS)
        return tuple(core for core in self.cores if self.is_timed and core.time_ns > limit_ns)

    @property
    def waves(self) -> int:
        """How many turns the chip's cores need for all the blocks."""
        return -(-len(self.cores) // self.chip_cores) if self.chip_cores else 1

    def levels(self, most: int, whole_ns: int) -> list[float]:
        """Each core's time as a share of `whole_ns`. Of more than `most` cores, neighbours share their mean."""
        each = -(-len(self.cores) // most)
        groups = (self.cores[first : first + each] for first in range(0, len(self.cores), each))
        return [fmean(core.time_ns for core in group) / (whole_ns or 1) for group in groups]

    def has(self, counter: str) -> bool:
        return any(counter in core.counters for core in self.cores)

    def total(self, counter: str) -> float:
        return sum(core.counters.get(counter, 0) for core in self.cores)

    def time_share(self, counter: str) -> float:
        """A time or a ratio as a share of the cores' time, so that each core weighs as much as it ran."""
        is_time = counter.endswith("_time_us")
        part_ns = 1000 * self.total(counter) if is_time else sum(core.share_ns(counter) for core in self.cores)
        return min(part_ns / self.total_ns, 1) if self.total_ns else 0

    @cached_property
    def ratios(self) -> dict[str, float]:
        """How busy each pipe was. Empty where that was not counted."""
        counted = (pipe for pipe in PIPES if self.is_timed and self.has(f"{pipe}_time_us"))
        return {pipe: self.time_share(f"{pipe}_time_us") for pipe in counted}

    @property
    def bound(self) -> Bound | None:
        pipe = max(self.ratios, key=self.ratios.__getitem__, default=None)
        return Bound(self.name, pipe, self.ratios[pipe]) if pipe and self.ratios[pipe] else None


def named_blocks(side: Side, cores: Sequence[Core]) -> str:
    """`blocks 8-19`, or `block 3, vector1 of blocks 4-5` where the other core of a block is not among them."""
    chosen = set(cores)
    split = {core.block for core in side.cores if core not in chosen}
    blocks = defaultdict(set)
    for core in cores:
        blocks[f"{re.split('[ .]', core.name)[-1]} of " if core.block in split else ""].add(core.block)
    return ", ".join(
        f"{which}block{'s' if len(ids) > 1 else ''} {listed(ids)}" for which, ids in sorted(blocks.items())
    )
