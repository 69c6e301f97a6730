"""The launches that `msprof op` measured or simulated."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.analysis.kernel.cores import Bound, Core, Side
from opscope_engine.domain.summary import Chip
from opscope_engine.platforms.counters.pipes import side_of
from opscope_engine.platforms.npus import NPUS, Npu, named_npu
from opscope_engine.platforms.peaks import Peaks, ascend_peaks
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Row

# The other side of a kernel that uses only one still runs its start-up code.
_STARTUP_SHARE = 0.1

_SIDE_PREFIX = re.compile("^ai(?:c|v|core)_")


class Kernel(Struct, frozen=True, eq=False, dict=True):
    """One launch."""

    kernel_id: int
    name: str | None
    launch: int | None
    source: Literal["chip", "simulator", "cycles"]
    core_kind: str | None
    dur_ns: int | None
    block_dim: int | None
    mhz: float | None
    remarks: tuple[str, ...]
    chip: Chip
    npu: Npu | None
    """Where the chip is not named, the smallest that the clock and the blocks allow."""
    peaks: Peaks
    sides: tuple[Side, ...]
    """The one that has the longest core first."""

    @property
    def label(self) -> str:
        return self.name or ("simulated kernel" if self.is_simulated else "unnamed kernel")

    @property
    def is_simulated(self) -> bool:
        return self.source != "chip"

    @property
    def is_throttled(self) -> bool:
        return bool(self.mhz and self.chip.mhz and self.mhz < self.chip.mhz)

    @property
    def main(self) -> Side | None:
        return self.sides[0] if self.sides else None

    @cached_property
    def working_sides(self) -> tuple[Side, ...]:
        return tuple(side for side in self.sides if side.longest_ns >= _STARTUP_SHARE * self.sides[0].longest_ns)

    @property
    def bound(self) -> Bound | None:
        return self.main.bound if self.main else None

    @property
    def cores(self) -> list[Core]:
        return [core for side in self.sides for core in side.cores]

    @property
    def idle_cores(self) -> int:
        return sum(len(side.idle) for side in self.sides)

    @property
    def has_every_block(self) -> bool:
        return len({core.block for core in self.cores}) >= (self.block_dim or 0)

    @property
    def time_ns(self) -> int:
        """Its duration, or else what its longest core took."""
        return self.dur_ns or (self.main.longest_ns if self.main else 0)

    @property
    def on_cores_ns(self) -> int:
        """The part of that in which a core runs. The rest is the cost of a launch."""
        main = self.main
        return 0 if main is None else min(self.time_ns or main.longest_ns, main.longest_ns * main.waves)

    @property
    def imbalance_ns(self) -> int | None:
        """What it would save if the cores in use shared their work evenly."""
        main = self.main
        if main is None or not main.is_timed or not self.has_every_block:
            return None
        return max(0, self.on_cores_ns - main.total_ns // min(len(main.cores), main.chip_cores or len(main.cores)))

    @property
    def unused_cores_ns(self) -> int | None:
        """What it would save beyond that, with every core of the chip in use."""
        main = self.main
        if main is None or self.imbalance_ns is None or not main.chip_cores:
            return None
        return max(0, main.mean_ns - main.total_ns // main.chip_cores)


@remembered
def launches_of(selection: Selection) -> tuple[Kernel, ...]:
    """Every launch, with only the counters that are times. `kernel_of` gives one in full."""
    return _kernels(selection, "true", "regexp_matches(counter, 'time_us$|^ai._instructions')")


@remembered
def kernel_of(selection: Selection, kernel_id: int) -> Kernel:
    return _kernels(selection, f"kernel_id = {kernel_id:d}", "true")[0]


def typical_launches(selection: Selection) -> list[Kernel]:
    """The typical launch of each kernel, in full."""
    return [kernel_of(selection, typical_of(launches).kernel_id) for launches in by_name(selection)]


def typical_of(launches: Sequence[Kernel]) -> Kernel:
    """The lower median of launches that are in order of their time."""
    return launches[(len(launches) - 1) // 2]


def by_name(selection: Selection) -> list[list[Kernel]]:
    """The launches of each kernel, shortest first. The kernel with the most time comes first."""
    named = defaultdict(list)
    for kernel in sorted(launches_of(selection), key=lambda kernel: kernel.time_ns):
        named[kernel.name].append(kernel)
    return sorted(named.values(), key=lambda launches: -total_ns(launches))


def longest_kernels(selections: Sequence[Selection]) -> list[tuple[Selection, list[Kernel]]]:
    """Each kernel's launches on the device where they take longest. The kernel with the most time comes first."""
    named = [(selection.whole, launches) for selection in selections for launches in by_name(selection.whole)]
    longest: dict[str | None, tuple[Selection, list[Kernel]]] = {}
    for selection, launches in sorted(named, key=lambda kernel: -total_ns(kernel[1])):
        longest.setdefault(launches[0].name, (selection, launches))
    return list(longest.values())


def total_ns(launches: Sequence[Kernel]) -> int:
    return sum(kernel.time_ns for kernel in launches)


def _kernels(selection: Selection, which: str, counters: str) -> tuple[Kernel, ...]:
    counted: dict[int, dict[str, dict[str, float]]] = defaultdict(dict)
    for kernel_id, core, names, values in selection.rows(f"""
            SELECT kernel_id, core, list(counter), list(value) FROM core_counters
            WHERE {which} AND ({counters}) GROUP BY ALL"""):
        counted[kernel_id][core] = {_SIDE_PREFIX.sub("", name): n for name, n in zip(names, values, strict=True)}
    rows = selection.records(f"FROM kernels WHERE {which} ORDER BY kernel_id")
    return tuple(_kernel(selection, row, counted[row["kernel_id"]]) for row in rows)


def _kernel(selection: Selection, row: Row, counted: dict[str, dict[str, float]]) -> Kernel:
    task_ns = row["dur_ns"] if row["core_kind"] == "mix" else None
    by_side = defaultdict(list)
    for name, counters in counted.items():
        by_side[side_of(name)].append(Core(name, counters, task_ns))
    chip = selection.device.chip
    needed = max(len(by_side.get("cube", ())), -(-len(by_side.get("vector", ())) // 2))
    npu = named_npu(chip) or (None if chip.name or not needed else _smallest_npu(chip, needed))
    cube_cores = npu.cube_cores if npu else None
    sides = (
        Side(
            name,
            tuple(sorted(cores, key=lambda core: (core.block, core.name))),
            cube_cores and cube_cores * (2 if name == "vector" else 1),
        )
        for name, cores in by_side.items()
    )
    taken_for = replace(chip, cube_cores=cube_cores, vector_cores=cube_cores and 2 * cube_cores)
    peaks = ascend_peaks(taken_for).overridden(selection.profile.options.peaks)
    recorded = ("kernel_id", "name", "launch", "source", "core_kind", "dur_ns", "block_dim", "mhz")
    return Kernel(
        **{key: row[key] for key in recorded},
        remarks=tuple(row["remarks"] or ()),
        chip=chip,
        npu=npu,
        peaks=peaks,
        sides=tuple(sorted(sides, key=lambda side: (-side.longest_ns, side.name))),
    )


def _smallest_npu(chip: Chip, cube_cores: int) -> Npu | None:
    """Of those with its clock. If none has enough cores the blocks ran in waves, and the largest is taken."""
    alike = sorted(
        (npu for npu in NPUS if npu.cube_cores and npu.has_split_cores and npu.mhz == chip.mhz),
        key=lambda npu: npu.cube_cores or 0,
    )
    return next((npu for npu in alike if (npu.cube_cores or 0) >= cube_cores), alike[-1] if alike else None)
