"""Kernels whose shapes, durations and pipe ratios fit together on a 24-core Ascend chip."""

from math import prod

from msgspec import Struct

Shape = tuple[int, ...]

COPY_UNIT = "PCIE_DMA_SQE"
_PEAK_FLOPS_PER_NS = 353_900
_MEMORY_BYTES_PER_NS = 1_100
_LAUNCH_NS = 2_000
_DTYPE_BYTES = {"DT_BF16": 2, "FLOAT": 4, "INT64": 8}


class KernelSpec(Struct, frozen=True):
    op_type: str
    api: str
    """The CANN call that launches it."""
    unit: str
    inputs: tuple[Shape, ...]
    output: Shape
    dur_ns: int
    cube_ratios: tuple[float, ...] = ()
    """mac, scalar, mte1, mte2 and fixpipe."""
    vector_ratios: tuple[float, ...] = ()
    """vec, scalar, mte2 and mte3."""
    dtype: str = "DT_BF16"

    @property
    def name(self) -> str:
        return "MEMCPY_ASYNC" if self.unit == COPY_UNIT else f"{self.api}_{self.op_type}AiCore_{self.op_type}"

    @property
    def output_bytes(self) -> int:
        return prod(self.output) * _DTYPE_BYTES[self.dtype]


def matmul(m: int, k: int, n: int) -> KernelSpec:
    # An axis that is not a multiple of 256 starves the cube.
    mac, mte2 = (0.89, 0.74) if k % 256 == n % 256 == 0 else (0.58, 0.95)
    dur_ns = round(2 * m * k * n / (_PEAK_FLOPS_PER_NS * mac * 0.92))
    return KernelSpec("MatMulV3", "aclnnMm", "AI_CORE", ((m, k), (k, n)), (m, n), dur_ns, (mac, 0.31, 0.52, mte2, 0.12))


def attention(shape: Shape, backward: bool) -> KernelSpec:
    """`shape` is batch, heads, tokens and head size."""
    op_type, products = ("FlashAttentionScoreGrad", 5) if backward else ("FlashAttentionScore", 2)
    dur_ns = round(2 * products * prod(shape) * shape[2] / (_PEAK_FLOPS_PER_NS * 0.55))
    cube = (0.6, 0.42, 0.3, 0.83, 0.71) if backward else (0.6, 0.87, 0.28, 0.7, 0.66)
    inputs = (shape,) * (4 if backward else 3)
    return KernelSpec(op_type, f"aclnn{op_type}", "MIX_AIC", inputs, shape, dur_ns, cube, (0.55, 0.33, 0.41, 0.27))


def vector(op_type: str, *inputs: Shape, output: Shape = (), vec: float = 0.2, dtype: str = "DT_BF16") -> KernelSpec:
    """Limited by memory, unless `vec` says that the vector pipe is the busier one."""
    output = output or inputs[0]
    moving_ns = sum(map(prod, (*inputs, output))) * _DTYPE_BYTES[dtype] / _MEMORY_BYTES_PER_NS
    if moving_ns < _LAUNCH_NS:
        ratios = (0.03, 0.44, 0.2, 0.08)
    elif vec > 0.5:
        ratios, moving_ns = (vec, 0.18, 0.46, 0.25), moving_ns * 2
    else:
        ratios = (vec, 0.07, 0.93, 0.42)
    dur_ns = round(moving_ns + _LAUNCH_NS)
    return KernelSpec(op_type, f"aclnn{op_type}", "AI_VECTOR_CORE", inputs, output, dur_ns, (), ratios, dtype)


def on_aicpu(op_type: str, shape: Shape, dur_ns: int) -> KernelSpec:
    return KernelSpec(op_type, f"aclnn{op_type}", "AI_CPU", (shape, shape), shape, dur_ns, dtype="INT64")


def copy_to_device(shape: Shape, dur_ns: int) -> KernelSpec:
    return KernelSpec("MEMCPY_ASYNC", "aclrtMemcpyAsync", COPY_UNIT, (shape,), shape, dur_ns, dtype="INT64")
