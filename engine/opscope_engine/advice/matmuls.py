"""Rules about matmuls and convolutions that cannot use the matrix units well: by their dtype, or by their shapes."""

from opscope_engine.advice.case import Case, device, shapes
from opscope_engine.advice.finding import Evidence
from opscope_engine.advice.kernel_rule import KernelRule, types_sql
from opscope_engine.advice.kernel_scan import Test, one_of
from opscope_engine.advice.kernels import BUSY, LONG, LONG_NS
from opscope_engine.domain.tensors import dtype_bytes, parse_tensors
from opscope_engine.platforms.counters.pipes import pipe_columns, pipe_ratio_sql
from opscope_engine.platforms.op_classes import OpClass
from opscope_engine.store.database import Row

_FLOAT32_INPUT = "regexp_matches(input_dtypes, '(?i)^(dt_)?float(32)?(;|$)')"
_FLOAT32_KERNEL = r"regexp_matches(name, 'sgemm|scudnn|[dw]grad\w*<float|f32f32_f32f32|^Cijk_\w{9}_SB?_')"
# TF32 runs on tensor cores already, and a matrix-vector product never does.
_NO_GAIN = "regexp_matches(name, '(?i)tf32|tensorop|s1688|s884|_MX_|gemv|fp16|bf16|half')"
# Every GPU since Ampere has them, with TF32. Volta's kernels also run on chips that do not.
_BESIDE_TENSOR_CORES = r"regexp_matches(name, '(^|_)ampere_|^sm(8\d|9\d|1\d\d)_')"
_MOST_FLOAT32_GAIN = 0.75
_ASSUMED_GAIN = 0.5

_CUBE_LINE_BYTES = 512
_SHORTEST_PADDED_AXIS = 256
_PADDING_GAIN = 0.25
_MOST_SHAPES = 2000
_OPERANDS = "input_shapes, input_dtypes, input_strides"


@KernelRule.of(
    "float32-matmul",
    {
        # torch 2.14.1, __init__.py, backends/cudnn/__init__.py and amp/autocast_mode.py
        "pytorch tf32 convolution": "Set torch.backends.cudnn.allow_tf32 = True, or gain more under torch.autocast.",
        "pytorch tf32": 'Call torch.set_float32_matmul_precision("high"), or gain more under torch.autocast.',
        "pytorch training": "Run the forward pass under torch.autocast, with torch.amp.GradScaler if it is float16.",
        "pytorch": "Run the model under torch.autocast.",
        # torch_npu 2.15.0, npu/npu_config.py
        "torch_npu convolution": "Set torch.npu.conv.allow_hf32 = True, or gain more under torch.autocast.",
        "torch_npu": "Set torch.npu.matmul.allow_hf32 = True, or gain more under torch.autocast.",
        "any": "Give them float16 or bfloat16 inputs.",
    },
    "That lowers their precision, so check the results, and leave alone any that need float32.",
    needs=[device, lambda case: types_sql(case, OpClass.MATMUL, OpClass.CONVOLUTION) != "false"],
)
def float32_matmul(case: Case) -> Test | None:
    rates, products = case.selection.peaks.rates, (OpClass.MATMUL, OpClass.CONVOLUTION)
    half, plain, summary = rates.get("fp16_tflops"), rates.get("vector_fp32_tflops"), "Float32 matmuls or convolutions"
    kernels = f"{LONG} AND {types_sql(case, *products)}"
    if not half or not plain or "fp32_tflops" not in rates:
        by_name = f"{_FLOAT32_KERNEL} AND {_BESIDE_TENSOR_CORES} AND NOT {_NO_GAIN}"
        idle = "it runs in float32, and its name shows a GPU that has tensor cores"
        return Test(summary, kernels, by_name, str(_ASSUMED_GAIN), lambda _: idle, signs={"tf32": "true"})
    if case.accelerator.has_pipe_counters:
        # Unless the profile says otherwise, HF32 is off for matmuls and on for convolutions.
        exact = f"{_FLOAT32_INPUT} AND NOT coalesce(hf32, {types_sql(case, OpClass.CONVOLUTION)})"
        return Test(summary, kernels, exact, str(_ASSUMED_GAIN), lambda _: "it runs in float32, without HF32")
    if half < 2 * plain:
        return None
    fault = "it runs in float32, at a peak of {plain} TFLOPS against {half} on the tensor cores"
    return Test(
        summary,
        kernels,
        f"({_FLOAT32_INPUT} OR {_FLOAT32_KERNEL}) AND NOT {_NO_GAIN}",
        str(min(1 - plain / half, _MOST_FLOAT32_GAIN)),
        lambda _: Evidence(fault, plain=plain, half=half),
        signs={"tf32": "true"} if rates["fp32_tflops"] > 2 * plain else {},
    )


@KernelRule.of(
    "unaligned-matmul",
    "Pad that axis to the next multiple. If it is a vocabulary or a sequence, mask the padding so that the results "
    "stay the same.",
    needs=[device, lambda case: types_sql(case, OpClass.MATMUL) != "false", shapes],
)
def unaligned_matmul(case: Case) -> Test:
    products = types_sql(case, OpClass.MATMUL)
    # Without counters to show that the cube suffers, only a worse fit than its own line counts.
    line_bytes = _CUBE_LINE_BYTES if pipe_columns(case.counters) else case.accelerator.matmul_alignment_bytes
    # Only the shapes are kept in the sums, so those that fit any dtype and any strides are ruled out there.
    sums = case.selection.rows(f"""
        SELECT input_shapes FROM task_sums WHERE max_ns >= {LONG_NS} AND {products} AND input_shapes IS NOT NULL
        GROUP BY ALL ORDER BY sum(part_ns) DESC, input_shapes LIMIT {_MOST_SHAPES}""")
    suspects = one_of("input_shapes", (text for (text,) in sums if _has_odd_axis(text, line_bytes)))
    calls = case.selection.records(f"""
        SELECT DISTINCT hash({_OPERANDS}) AS key, {_OPERANDS} FROM selected WHERE {suspects} ORDER BY key""")

    def fault(task: Row) -> str | None:
        return _misfit(task, line_bytes, with_output=not case.accelerator.records_task_shapes)

    odd = one_of(f"hash({_OPERANDS})", (call["key"] for call in calls if fault(call)))
    cube_idle = f"1 - coalesce({pipe_ratio_sql(case.counters)['mac']}, 0) / {BUSY}"
    return Test(
        "Matmul shapes are not aligned",
        "false" if odd == "false" else f"{suspects} AND {LONG} AND {products}",
        f"{odd} AND {cube_idle} >= {_PADDING_GAIN / 2}",
        f"least({cube_idle}, {_PADDING_GAIN})",
        lambda task: fault(task) or "",
    )


def _has_odd_axis(shapes: str, multiple: int) -> bool:
    axes = (axis for shape, _, _ in parse_tensors(shapes, None) for axis in (shape or ())[-2:])
    return any(axis > _SHORTEST_PADDED_AXIS and axis % multiple for axis in axes)


def _misfit(task: Row, line_bytes: int, with_output: bool) -> str | None:
    """What keeps the rows of an operand, or of the product, from starting on a line.

    cuBLAS manual, Tensor Core Usage: each leading dimension, in bytes, must be a multiple of 16.
    """
    strides = [tensor.shape for tensor in parse_tensors(task["input_strides"], None)]
    rows, columns = [], None
    for index, (shape, dtype, _) in enumerate(parse_tensors(task["input_shapes"], task["input_dtypes"])):
        if shape and len(shape) in (2, 3):
            steps = strides[index] if index < len(strides) else None
            transposed = steps is not None and len(steps) == len(shape) and steps[-2] == 1 and steps[-1] != 1
            element_bytes = dtype_bytes(dtype) or 2
            rows.append((shape[-2 if transposed else -1], element_bytes))
            # The product of 8-bit operands is wider than they are.
            columns = (shape[-1], max(element_bytes, 2))
    for axis, element_bytes in rows + ([columns] if with_output and columns else []):
        if axis > _SHORTEST_PADDED_AXIS and axis * element_bytes % line_bytes:
            sentence = "its contiguous axis of {axis} is not a multiple of {multiple} ({line} bytes)"
            return Evidence(sentence, axis=axis, multiple=line_bytes / element_bytes, line=line_bytes)
    return None
