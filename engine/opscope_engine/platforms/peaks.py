"""The most that a device can compute and move in a second."""

from collections.abc import Mapping

from msgspec import Struct

from opscope_engine.domain.summary import Chip
from opscope_engine.platforms.gpus import find_gpu
from opscope_engine.platforms.npus import find_npu, named_npu

PEAK_KEYS = (
    "fp16_tflops",
    "bf16_tflops",
    "fp32_tflops",
    "fp8_tflops",
    "int8_tflops",
    "vector_fp16_tflops",
    "vector_fp32_tflops",
    "memory_gb_s",
)
"""What a user can set."""

_MATRIX_KEYS = {"float16": "fp16_tflops", "bfloat16": "bf16_tflops", "float32": "fp32_tflops", "int8": "int8_tflops"}

# FP16 operations a core and cycle: a 16x16x16 multiply-add on the cube, and 128 of them on the vector unit.
CUBE_FLOPS_PER_CYCLE = 8192
_VECTOR_FLOPS_PER_CYCLE = 256


class Peaks(Struct, frozen=True):
    rates: Mapping[str, float]
    """By the names in `PEAK_KEYS`. What is unknown is absent."""
    source: str
    """Where they come from, as a sentence."""

    @property
    def memory_gb_s(self) -> float | None:
        return self.rates.get("memory_gb_s")

    @property
    def all_tflops(self) -> list[float]:
        return [rate for key, rate in self.rates.items() if key.endswith("_tflops")]

    @property
    def ridges(self) -> list[float]:
        """The intensities, in FLOPs a byte, above which each peak and not the bandwidth is the limit."""
        return [1e3 * tflops / self.memory_gb_s for tflops in self.all_tflops] if self.memory_gb_s else []

    def tflops(self, dtype: str | None, on_matrix_unit: bool) -> float | None:
        if dtype is None:
            return None
        if on_matrix_unit:
            return self.rates.get("fp8_tflops" if dtype.startswith("float8") else _MATRIX_KEYS.get(dtype, ""))
        return self.rates.get("vector_fp16_tflops" if dtype in ("float16", "bfloat16") else "vector_fp32_tflops")

    def overridden(self, settings: Mapping[str, float]) -> "Peaks":
        own = {key: rate for key, rate in settings.items() if key in PEAK_KEYS and rate > 0}
        if not own:
            return self
        yours = f"Your settings give {', '.join(own)}."
        return Peaks({**self.rates, **own}, f"{yours} {self.source}" if self.rates.keys() - own else yours)


def _unknown(why: str) -> Peaks:
    return Peaks({}, f"{why} Set [peaks] in the settings file.")


def gpu_peaks(chip: Chip) -> Peaks:
    gpu = find_gpu(chip)
    if gpu is None:
        return _unknown(f"No peaks are known for {chip.name}." if chip.name else "The chip was not recorded.")
    rates = {key: rate for key, rate in gpu._asdict().items() if key in PEAK_KEYS and rate}
    # Where a GPU runs these types at all, it runs them at the same rate as their twins.
    twins = {
        "bf16_tflops": gpu.fp16_tflops,
        "fp8_tflops": gpu.fp8_tflops or gpu.int8_tflops,
        "vector_fp16_tflops": gpu.vector_fp32_tflops,
    }
    return Peaks(
        rates | {key: rate for key, rate in twins.items() if rate}, f"Published dense peaks of the {gpu.name}."
    )


def ascend_peaks(chip: Chip) -> Peaks:
    npu = find_npu(chip)
    cores, mhz = chip.cube_cores or (npu and npu.cube_cores), chip.mhz or (npu and npu.mhz)
    if not cores or not mhz:
        return _unknown("No core count or clock was recorded.")
    split = npu.has_split_cores if npu else chip.vector_cores == 2 * cores
    cube = cores * mhz * CUBE_FLOPS_PER_CYCLE / 1e6
    vector = cores * (2 if split else 1) * mhz * _VECTOR_FLOPS_PER_CYCLE / 1e6
    rates = {"fp16_tflops": cube, "bf16_tflops": cube, "int8_tflops": 2 * cube}
    rates |= {"vector_fp16_tflops": vector, "vector_fp32_tflops": vector / 2}
    if split:
        rates["fp32_tflops"] = cube / 2
    source = f"Peaks of a {cores}-core chip at {mhz:,.0f} MHz"
    if not npu or not npu.memory_gb_s:
        return Peaks(rates, f"{source}. Set memory_gb_s under [peaks] for its bandwidth.")
    variant = f"a {npu.name}" if named_npu(chip) else f"taken for a {npu.name}"
    return Peaks(rates | {"memory_gb_s": npu.memory_gb_s}, f"{source}: {variant}, with {npu.memory_gb_s:,.0f} GB/s.")
