"""A kernel's place on the roofline, from the operations and the bytes that were counted."""

from msgspec import Struct
from msgspec.structs import asdict

from opscope_engine.analysis.kernel.cores import Side
from opscope_engine.analysis.kernel.launches import Kernel
from opscope_engine.analysis.kernel.paths import Traffic
from opscope_engine.analysis.roofline.points import Point, Roofline, roof_tflops
from opscope_engine.platforms.memory_paths import GM_READS, GM_WRITES, L2_TRAFFIC
from opscope_engine.platforms.peaks import CUBE_FLOPS_PER_CYCLE, Peaks
from opscope_engine.store.table import Row, list_table

# Some releases count each cube instruction as one cycle's operations. No data type is this much slower than FP16.
_LEAST_CUBE_YIELD = 1 / 16
_MARGIN = 3


class Roof(Struct, frozen=True):
    unit: str
    """`cube` or `vector`."""
    tflops: float
    is_estimate: bool
    """Whether the operations are those that the cube could do in its busy cycles, so at most that many."""
    peak_tflops: float | None
    level: str | None
    """`GM` or `L2`: of those whose bytes were counted, the one with the lower roof."""
    intensity: float | None
    """Operations for each byte at that level."""
    level_gb_s: float | None

    @property
    def roof_tflops(self) -> float | None:
        return roof_tflops(self.intensity or 0, self.peak_tflops, self.level_gb_s)

    @property
    def limit(self) -> str | None:
        """What sets the roof there."""
        return (self.roof_tflops and (self.unit if self.roof_tflops == self.peak_tflops else self.level)) or None

    @property
    def share(self) -> float | None:
        return self.tflops / self.roof_tflops if self.roof_tflops else None


def roof_of(kernel: Kernel, traffic: Traffic) -> Roof | None:
    """Of the cube if it worked at all, and otherwise of the vector unit."""
    counted = (found for unit in (_cube_work, _vector_work) for side in kernel.working_sides if (found := unit(side)))
    if not (work := next(counted, None)) or not kernel.time_ns:
        return None
    unit, flops, is_estimate, dtype = work
    floors, peak = traffic.shared_floors_ns, kernel.peaks.tflops(dtype, unit == "cube")
    level = max(floors, key=floors.__getitem__, default=None)
    paths = {"GM": (GM_READS, GM_WRITES), "L2": (L2_TRAFFIC,), None: ()}[level]
    size = sum(traffic.flows[path].bytes or 0 for path in paths)
    level_gb_s = traffic.flows[paths[0]].peak_gb_s if paths else None
    tflops = flops / kernel.time_ns / 1000
    return Roof(unit, tflops, is_estimate, peak, level, flops / size if size else None, level_gb_s)


def as_roofline(roof: Roof) -> tuple[Roofline, Row] | None:
    """A roofline with this one point, and its row."""
    if not (roof.intensity and roof.peak_tflops and roof.level_gb_s):
        return None
    row = dict.fromkeys(("peak_share", "gb_s", "bandwidth_share", "estimated_bound", "flops_from")) | asdict(roof)
    # A plot takes in every peak, so the two that are not drawn give it a margin.
    margins = {"above_tflops": _MARGIN * roof.peak_tflops, "below_tflops": min(roof.tflops, roof.peak_tflops) / _MARGIN}
    peaks = Peaks({"peak_tflops": roof.peak_tflops, "memory_gb_s": roof.level_gb_s, **margins}, "")
    return Roofline(list_table((), [row]), (Point(roof.intensity, roof.tflops),), peaks, 1), row


def _cube_work(side: Side) -> tuple[str, float, bool, str] | None:
    is_int8 = side.total("cube_int8_ratio") > side.total("cube_fp16_ratio")
    cycles = side.ratios.get("cube", 0) * side.total("total_cycles")
    counted, at_most = side.total("cube_fops"), cycles * CUBE_FLOPS_PER_CYCLE * (2 if is_int8 else 1)
    is_estimate = counted < _LEAST_CUBE_YIELD * at_most
    flops = at_most if is_estimate else counted
    return ("cube", flops, is_estimate, "int8" if is_int8 else "float16") if flops else None


def _vector_work(side: Side) -> tuple[str, float, bool, str] | None:
    dtype = "float16" if side.total("vec_fp16_ratio") > side.total("vec_fp32_ratio") else "float32"
    return ("vector", flops, False, dtype) if (flops := side.total("vec_fops")) else None
