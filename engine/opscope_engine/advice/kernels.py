"""Rules about single kernels, by their names, shapes and blocks. A cause comes before the symptoms it would explain."""

from functools import partial

from opscope_engine.advice.case import Case, device, shapes
from opscope_engine.advice.finding import MOST_NAMED, Evidence
from opscope_engine.advice.host_calls import LOAD_AHEAD
from opscope_engine.advice.kernel_rule import KernelRule, op_types, types_sql
from opscope_engine.advice.kernel_scan import Test
from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.task import VECTOR_UNITS, cores_for
from opscope_engine.domain.activity import UnitSplit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.tensors import parse_tensors
from opscope_engine.platforms.op_classes import OpClass
from opscope_engine.store.database import Row

LONG_NS = 20_000
"""In a shorter kernel, starting up outweighs whatever the counters say."""
LONG = f"dur_ns >= {LONG_NS}"
BUSY = 0.8
WASTED_CORES = 0.25

# `InitData` opens the data queue, once.
_ON_AICPU = "unit = 'AI_CPU' AND op_type != 'InitData'"
# `aten::transpose` only makes a view, and a Triton kernel that is named for a cast has been fused already.
_CONVERSION = "trans_?data|(?<!aten::)transpose|^permute$|reorder|n(chw|hwc)to"
_CAST = "^(?!triton_).*(cast|to_copy)"
_WIDE_DTYPES = "(?i)int64|double|float64"


@KernelRule.of("data-queue", LOAD_AHEAD)
def data_queue(case: Case) -> Test:
    waits = types_sql(case, named="GetNext")
    return Test("The graph waits for its data queue", waits, totals_can_tell=True)


@KernelRule.of(
    "ai-cpu",
    {
        "torch_npu": "Give these operators a dtype that the AI Core supports (int32, float32), or replace them: a "
        "mask with torch.where for indexing by a mask, index_select for indexing by a tensor.",
        "any": "If these are built-in operators, give them a dtype that the AI Core supports (int32, float32), or "
        "replace them. If they only schedule a kernel of your own, give each launch more data.",
    },
    needs=[lambda case: case.accelerator.has_aicpu],
)
def aicpu(case: Case) -> Test | None:
    summary, units = "AI CPU time is not hidden", case.selection.units
    if not case.selection.has("tasks"):
        query = f"SELECT sum(total_ns) FILTER ({_ON_AICPU}) / sum(total_ns) FROM op_totals WHERE kind = 'compute'"
        exposed = (case.selection.value(query) or 0) > UnitSplit.AICPU_SHARE_LIMIT
        return Test(summary, _ON_AICPU, totals_can_tell=True) if exposed else None
    if not units or not units.aicpu_exposed:
        return None
    alone = Evidence("The AI CPU runs alone for {aicpu_share} of the compute time.", aicpu_share=units.aicpu_share)
    return Test(summary, _ON_AICPU, figures=_dtypes, remarks=lambda among: [alone, *_why_on_aicpu(case, among)])


@KernelRule.of(
    "ai-cpu-dtype",
    "Create these tensors as int32 or float32, if their values fit.",
    needs=[lambda case: case.accelerator.has_aicpu, shapes],
)
def aicpu_dtype(case: Case) -> Test:
    wide = f"regexp_matches(concat(input_dtypes, output_dtypes), '{_WIDE_DTYPES}')"
    summary, why = "INT64 or DOUBLE falls back to the AI CPU", partial(_why_on_aicpu, case)
    return Test(summary, f"{_ON_AICPU} AND {LONG}", wide, figures=_dtypes, remarks=why)


def _dtypes(task: Row) -> str:
    inputs, outputs = (
        ", ".join(dict.fromkeys(filter(None, (tensor.dtype for tensor in parse_tensors(None, task[column])))))
        for column in ("input_dtypes", "output_dtypes")
    )
    both = "it reads {inputs} and writes {outputs}" if outputs else "it reads {inputs}"
    return Evidence(both, inputs=inputs, outputs=outputs) if inputs else "no dtypes were recorded"


def _why_on_aicpu(case: Case, among: TaskFilter) -> list[str]:
    from opscope_engine.analysis.opstore import aicpu_verdicts

    verdicts = aicpu_verdicts(case.selection, among)
    if isinstance(verdicts, Unavailable):
        return ["With the CANN operator store (--opp), this says why each one left the AI Core."]
    return [verdict.sentence for verdict in verdicts[:MOST_NAMED]]


def _other_work(case: Case) -> bool:
    """Where there is only one operator, it is what is being measured."""
    return len(op_types(case)) > 1


@KernelRule.of(
    "layout-conversions",
    {
        "CPU": "Keep tensors in the layout that their consumers want, and transpose constant weights once.",
        # CANN's matmul_util.cpp, IsNdToNzOnTheFly: the operands' shapes decide, and no setting does.
        "in-matmul": "The matmul converts its own operands. On A2 and A3 chips it does so where a contiguous axis is "
        "over 65,535, or is under 128 and no multiple of 16. Split a long axis, such as a vocabulary, over several "
        "matmuls or tensor-parallel ranks, and pad a short one.",
        # torch_npu 2.15.0, npu/npu_config.py
        "torch_npu trans-data": "These convert to and from the cube's own formats. Time the step with "
        "torch.npu.config.allow_internal_format set to True and to False, and keep the faster.",
        # torch 2.14.1, nn/modules/module.py and testing/_internal/common_utils.py
        "pytorch cudnn|miopen": "The convolutions convert NCHW to NHWC and back on each call. Convert the model and "
        "its inputs once, with .to(memory_format=torch.channels_last).",
        "pytorch|torch_npu": "Drop permute().contiguous() pairs, or pass the consumer the layout that you have.",
        "any": "Keep tensors in one format from producer to consumer: see which operator each conversion feeds, "
        "and replace the ones that force it. Convert constant weights once.",
    },
    {"pytorch miopen": "On ROCm, also set PYTORCH_MIOPEN_SUGGEST_NHWC=1."},
    needs=[_other_work],
)
def layout_conversions(case: Case) -> Test:
    types = {"trans-data": "trans_?data", "cudnn": "n(chw|hwc)to", "miopen": "^batched_transpose"}
    signs = {sign: types_sql(case, named=pattern) for sign, pattern in types.items()}
    signs["in-matmul"] = "regexp_matches(name, '^aclnn(Matmul|Mm|Addmm|BatchMatMul)_TransData')"
    conversions = types_sql(case, OpClass.LAYOUT, named=_CONVERSION)
    return Test("Layout conversions", conversions, signs=signs, totals_can_tell=True)


@KernelRule.of(
    "casts",
    "Open them to see which operators they feed, and keep a tensor in one dtype from producer to consumer. Fused norm "
    "and loss operators widen inside the kernel.",
    {
        "training": "Mixed precision needs its casts of weights and gradients, so expect to save only a part.",
        "any": "Cast constant weights once.",
    },
    needs=[_other_work],
)
def casts(case: Case) -> Test:
    return Test("Casts between dtypes", types_sql(case, OpClass.CAST, named=_CAST), totals_can_tell=True)


def _core_counts(case: Case) -> bool | Unavailable:
    hint = " Open the whole capture folder, if there is one." if case.accelerator.runs_one_block_per_core else ""
    missing = Unavailable(f"The number of cores was not recorded.{hint}")
    return bool(case.selection.device.chip.cube_cores) or missing


def _cores_sql(case: Case) -> str:
    """How many cores a task could use."""
    chip = case.selection.device.chip
    return f"if(unit IN {VECTOR_UNITS}, {chip.vector_cores or chip.cube_cores}, {chip.cube_cores})"


def _blocks(case: Case, task: Row) -> str:
    chip, noun = case.selection.device.chip, case.accelerator.core_name.split()[-1].lower()
    cores = cores_for(chip, task["unit"]) or chip.cube_cores
    # The rules about pipes never see this task, and its pipe may cost it as much.
    busy = ", and its {pipe} pipe is {share:0} busy" if (task["bound_ratio"] or 0) >= BUSY else ""
    figures = {"blocks": task["block_dim"], "cores": cores, "pipe": task["bound_pipe"], "share": task["bound_ratio"]}
    return Evidence("its block count is {blocks}, for {cores} " + noun + "s" + busy, **figures)


@KernelRule.of(
    "unused-cores",
    {
        "msprof": "In a kernel of your own, raise the block count to the number of cores, and split the data evenly.",
        "any": "A library's kernel takes its block count from its input, so merge several calls into one, or try "
        "another layout or implementation of the operator. In a kernel of your own, raise the block count.",
    },
    needs=[device, _core_counts],
)
def unused_cores(case: Case) -> Test:
    unused = f"1 - block_dim / {_cores_sql(case)}"
    least = WASTED_CORES if case.accelerator.runs_one_block_per_core else 0.5
    where = f"{LONG} AND block_dim > 0 AND {unused} >= {least} AND unit NOT IN ('AI_CPU', 'DSA_SQE')"
    return Test("Long kernels leave cores unused", where, saving=unused, figures=partial(_blocks, case))


@KernelRule.of(
    "odd-tiling",
    "Make the block count a multiple of the number of cores, read from the platform and not fixed in the "
    "code. For a built-in operator, try another shape or a newer CANN.",
    needs=[lambda case: case.accelerator.runs_one_block_per_core, _core_counts],
)
def odd_tiling(case: Case) -> Test:
    cores = _cores_sql(case)
    wasted = f"1 - block_dim / (ceil(block_dim / {cores}) * {cores})"
    where = f"{LONG} AND block_dim > {cores} AND {wasted} >= {WASTED_CORES}"
    return Test("Blocks do not divide among the cores", where, saving=wasted, figures=partial(_blocks, case))
