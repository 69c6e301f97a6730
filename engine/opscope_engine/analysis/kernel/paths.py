"""What moved along each memory path, against that path's peak. A GB is 10**9 bytes here, and 2**30 in counters."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from opscope_engine.analysis.kernel.cores import Side
from opscope_engine.analysis.kernel.launches import Kernel
from opscope_engine.platforms.memory_paths import CORE_PATHS, GB_PER_GIB, GM_READS, GM_WRITES, L2_TRAFFIC, MemoryPath

_READ_MISS_BYTES = 128
_WRITE_MISS_BYTES = 512


class Flow(NamedTuple):
    path: MemoryPath
    bytes: float | None
    gb_s: float
    """The whole chip's for GM and L2, and otherwise one working core's."""
    peak_gb_s: float | None
    busy_gb_s: float | None = None
    """While its pipe was busy."""

    @property
    def share(self) -> float | None:
        return self.gb_s / self.peak_gb_s if self.peak_gb_s else None


class Traffic(Struct, frozen=True):
    flows: Mapping[MemoryPath, Flow]
    read_hit_rate: float | None
    """In L2."""

    @property
    def busiest(self) -> Flow | None:
        return max((flow for flow in self.flows.values() if flow.share), key=lambda flow: flow.share or 0, default=None)

    @property
    def shared_floors_ns(self) -> dict[str, float]:
        """The least time in which GM and L2, which all cores share, could move their bytes."""
        floors = dict[str, float]()
        for path, level in ((GM_READS, "GM"), (GM_WRITES, "GM"), (L2_TRAFFIC, "L2")):
            if (flow := self.flows.get(path)) and flow.peak_gb_s:
                floors[level] = floors.get(level, 0) + (flow.bytes or 0) / flow.peak_gb_s
        return floors


def traffic_of(kernel: Kernel) -> Traffic:
    flows = [flow for side in kernel.working_sides if side.total_ns for flow in _core_flows(kernel, side)]
    counters = [counter for core in kernel.cores for counter in core.counters.items()]
    read_hit_rate = hit_rate(counters)
    if kernel.time_ns and any(side.has("read_main_memory_datas_kb") for side in kernel.sides):
        read, written = (
            1024 * sum(side.total(f"{way}_main_memory_datas_kb") for side in kernel.sides) for way in ("read", "write")
        )
        moved = {L2_TRAFFIC: (read + written, kernel.npu and kernel.npu.l2_gb_s)}
        if read_hit_rate is not None:
            missed_reads = _READ_MISS_BYTES * _l2_count(counters, "read", "miss")
            missed_writes = _WRITE_MISS_BYTES * _l2_count(counters, "write", "miss")
            moved[GM_READS] = (min(read, missed_reads), kernel.peaks.memory_gb_s)
            moved[GM_WRITES] = (min(written, missed_writes), kernel.peaks.memory_gb_s)
        flows += [Flow(path, size, size / kernel.time_ns, peak or None) for path, (size, peak) in moved.items()]
    return Traffic({flow.path: flow for flow in flows}, read_hit_rate)


def hit_rate(counters: Collection[tuple[str, float]]) -> float | None:
    hits, misses = (_l2_count(counters, "read", outcome) for outcome in ("hit", "miss"))
    return hits / (hits + misses) if hits + misses else None


def _l2_count(counters: Collection[tuple[str, float]], way: str, outcome: str) -> float:
    pattern = re.compile(f"{way}_(?:cache|close|far|local_l2)_{outcome}")
    return sum(value for name, value in counters if pattern.search(name))


def _core_flows(kernel: Kernel, side: Side) -> Iterator[Flow]:
    # The rates of a mix kernel are over its duration.
    has_rates = kernel.dur_ns or len(kernel.sides) == 1
    for path in (path for path in CORE_PATHS if side.name in (path.side, "AI")):
        if path.volume and side.has(path.volume):
            size = 1024 * side.total(path.volume)
        elif has_rates and (rate := next(filter(side.has, path.rates), None)):
            size = GB_PER_GIB * sum(core.counters.get(rate, 0) * core.rated_ns for core in side.cores)
        else:
            continue
        # What leaves L1 for memory is the profiler's estimate, and can be more than all that the cores wrote.
        if path.is_estimate and size > 1024 * side.total("write_main_memory_datas_kb"):
            continue
        busy_ns = 1000 * side.total(f"{path.pipe}_time_us")
        yield Flow(path, size, size / side.total_ns, path.peak_gb_s(kernel.npu), size / busy_ns if busy_ns else None)
