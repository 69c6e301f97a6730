"""Rules about single kernels, by what keeps their pipes busy. They see the tasks that `kernels` has left."""

import re

from opscope_engine.advice.case import Case, shapes
from opscope_engine.advice.finding import Evidence
from opscope_engine.advice.kernel_rule import KernelRule, types_sql
from opscope_engine.advice.kernel_scan import Test, one_of
from opscope_engine.advice.kernels import BUSY, LONG
from opscope_engine.analysis.roofline.work import task_work
from opscope_engine.core.sql import identifier
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.counters.pipes import WEAK_RATIO, pipe_columns, pipe_ratio_sql
from opscope_engine.platforms.op_classes import OpClass
from opscope_engine.store.database import Row

CONFLICT_RATIO = 0.04

_FIRST_INPUT_IS_WIDE = "regexp_matches(input_dtypes, '(?i)^(dt_)?(float(32)?(;|$)|double|int64)')"
_NEAR_PEAK_BANDWIDTH = 0.5
_WIDENING_ADD = "op_type = 'Add' AND input_dtypes IN ('FLOAT;DT_BF16', 'FLOAT;FLOAT16')"
_IN_OPTIMIZER = """EXISTS (FROM host_spans AS call WHERE prefix(call.name, 'Optimizer.step#')
    AND (SELECT op.start_ns FROM host_spans AS op WHERE op.span_id = op_span_id)
        BETWEEN call.start_ns AND call.start_ns + call.dur_ns)"""


def _pipe_counters(case: Case) -> bool | Unavailable:
    missing = case.selection.lacks("counters", "No pipe counters were recorded.")
    return case.accelerator.has_pipe_counters and (bool(pipe_columns(case.counters)) or missing)


def _ratios(case: Case) -> dict[str, str]:
    return {pipe: f"coalesce({sql}, 0)" for pipe, sql in pipe_ratio_sql(case.counters).items()}


def _pipe_test(case: Case, summary: str, kernel: str, task: str, saving: str) -> Test:
    def busiest(row: Row) -> str:
        ratios = sorted((max(row[n] or 0 for n in names), pipe) for pipe, names in pipe_columns(case.counters).items())
        pipes = [Evidence("{pipe} {share:0}", pipe=pipe, share=ratio) for ratio, pipe in ratios[:-4:-1] if ratio]
        return Evidence("{pipes} busy", pipes=pipes)

    return Test(summary, f"{LONG} AND {kernel}", task, saving, busiest)


@KernelRule.of(
    "bank-conflicts",
    "In the kernel, offset the operands' buffers by 32 bytes or change the block stride, so that one "
    "instruction's reads and writes fall in different banks. For a built-in operator, try another shape or a "
    "newer CANN.",
    needs=[lambda case: case.accelerator.has_pipe_counters],
)
def bank_conflicts(case: Case) -> Test | Unavailable:
    names = [name for name in case.counters if re.search("vec_bank(group)?_cflt_ratio$", name)]
    if not names:
        return case.selection.lacks("conflicts", "The conflict counters were not recorded.")
    ratio = f"greatest({', '.join(map(identifier, names))})"

    def stall(task: Row) -> str:
        return Evidence("conflicts stall the vector unit for {share:0} of it", share=max(task[n] or 0 for n in names))

    summary = "Bank conflicts in the vector buffer"
    return Test(summary, LONG, f"{ratio} > {CONFLICT_RATIO}", ratio, stall)


@KernelRule.of(
    "vector-held",
    "Lighten the vector part of the fused kernel: drop a mask, bias or dropout that is not needed, keep it "
    "in one dtype, or overlap it with the next tile's cube work.",
    needs=[_pipe_counters],
)
def vector_held(case: Case) -> Test:
    ratio = _ratios(case)
    saving = f"bound_ratio - greatest({ratio['mac']}, {ratio['mte2']})"
    held = f"{ratio['vec']} >= {BUSY} AND {ratio['mac']} > 0 AND {ratio['mac']} < {WEAK_RATIO}"
    return _pipe_test(case, "Vector work holds up the cube", f"bound_ratio >= {BUSY}", held, saving)


@KernelRule.of(
    "scalar-bound",
    {
        "int64": "Use int32 in place of int64, for which the vector unit has no arithmetic, if the values fit.",
        "no-dtypes !matmul": "If the tensors are int64, use int32.",
    },
    {
        "msprof matmul no-cube": "The cube does none of this matmul. Give it the products, with Ascend C's Matmul API.",
        "msprof": "In a kernel of your own, replace per-element GetValue and SetValue loops with vector instructions, "
        "move index arithmetic into the tiling, and use larger tiles.",
        "matmul|attention|convolution": "The kernel spends its time on tiling and addresses. Try another shape or "
        "layout, or a newer CANN.",
        "any": "Replace element-wise indexing by slices or masks, and compute constant index tensors once.",
    },
    needs=[_pipe_counters],
)
def scalar_bound(case: Case) -> Test:
    """The scalar unit also counts as busy while it waits for another pipe, so no other may be busy."""
    others = f"greatest({', '.join(sql for pipe, sql in _ratios(case).items() if pipe != 'scalar')})"
    busy = f"bound = 'scalar' AND bound_ratio >= {BUSY}"
    signs = {
        "int64": "input_dtypes ILIKE '%int64%' AND NOT " + types_sql(case, OpClass.ATTENTION, OpClass.MATMUL),
        "no-dtypes": "input_dtypes IS NULL",
        "no-cube": f"{_ratios(case)['mac']} = 0",
    }
    test = _pipe_test(case, "Scalar-bound kernels", busy, f"{others} < {WEAK_RATIO}", f"bound_ratio - {others}")
    return test._replace(signs=signs)


@KernelRule.of(
    "memory-bound",
    {
        "matmul serving": "These read more weights than they compute with. Serve larger batches, or quantise the "
        "weights.",
        "matmul": "These read more than they compute with. Give each call more rows, so that the weights are reused.",
        # MindSpeed 03b8b45, docs/features/npu_matmul_add.md
        "megatron widening-add": "Adding 16-bit gradients to float32 ones is a pass of its own. Drop "
        "--no-gradient-accumulation-fusion, so that the matmul which makes a gradient also adds it. On Ascend that "
        "needs ATB, and an embedding's gradient stays apart.",
        # torch_npu 2.15.0, optim/npu_fused_optim_base.py
        "torch_npu in-optimizer !fused-optimizer": "The optimizer passes over each parameter several times. If those "
        "are float32 or float16, time its fused twin in torch_npu.optim, such as NpuFusedSGD or NpuFusedAdamW.",
        "msprof": "Move fewer bytes: fuse the kernel with its neighbours, use a 16-bit dtype, or reuse tiles that are "
        "on the chip. Copy in large, 512-byte aligned pieces.",
        "pytorch !compiled": "Move fewer bytes: let torch.compile fuse these with their neighbours, so that a tensor "
        "is read once, or keep activations in a 16-bit dtype.",
        "any": "Move fewer bytes: fuse these with their neighbours, so that a tensor is read once, or keep "
        "activations in a 16-bit dtype.",
    },
    {"training !matmul|widening-add|in-optimizer": "Leave master weights and optimizer state in float32."},
    needs=[lambda case: _pipe_counters(case) or (bool(case.selection.peaks.memory_gb_s) and shapes(case))],
)
def memory_bound(case: Case) -> Test:
    """Moving data is all that an optimizer, a fill or a 16-bit element-wise kernel does, so those are in order."""
    summary, by_nature = "Memory-bound kernels", types_sql(case, OpClass.OPTIMIZER, OpClass.FILL)
    by_nature = f"({by_nature} OR {types_sql(case, named='foreach|multi_tensor')})"
    if case.accelerator.has_pipe_counters:
        ratio = _ratios(case)
        arithmetic = f"greatest({ratio['mac']}, {ratio['vec']})"
        moves = f"bound = 'mte' AND bound_ratio >= {BUSY} AND NOT {by_nature}"
        task = f"{arithmetic} < {WEAK_RATIO} AND ({ratio['mac']} > 0 OR coalesce({_FIRST_INPUT_IS_WIDE}, true))"
        test = _pipe_test(case, summary, moves, task, f"least(bound_ratio / 2, bound_ratio - {arithmetic})")
        in_optimizer = _IN_OPTIMIZER if case.selection.has("host_spans") else "false"
        return test._replace(signs={"widening-add": _WIDENING_ADD, "in-optimizer": in_optimizer})
    # With no counters, the roofline's estimate stands in for them.
    wide = f"{LONG} AND {_FIRST_INPUT_IS_WIDE} AND NOT {by_nature}"
    kernel, near_peak, share = "hash(op_type, input_shapes, input_dtypes)", [], _NEAR_PEAK_BANDWIDTH
    if case.selection.value(f"SELECT 1 FROM selected WHERE {wide} LIMIT 1"):
        near_peak = case.selection.rows(f"""
            SELECT {kernel} FROM {task_work(case.selection).source} WHERE {wide} AND NOT compute_bound
            GROUP BY 1 HAVING sum(memory_floor_ns) / sum(work_ns) >= {share} ORDER BY 1""")
    fault = Evidence("estimated from its shapes, it takes over {share:0} of the memory bandwidth", share=share)
    return Test(summary, LONG, one_of(kernel, (key for (key,) in near_peak)), str(share / 2), lambda _: fault)


@KernelRule.of(
    "no-busy-pipe",
    {
        "msprof": "Let the pipes overlap: double-buffer the queues, use larger tiles, and remove barriers that are "
        "not needed.",
        "any": "Look for a fused operator that does this work, or make its inputs contiguous. For a built-in "
        "operator, try another shape or a newer CANN. In a kernel of your own, double-buffer so that the pipes "
        "overlap.",
    },
    needs=[_pipe_counters],
)
def no_busy_pipe(case: Case) -> Test:
    summary = "Long kernels keep no pipe busy"
    return _pipe_test(case, summary, "bound IS NOT NULL", f"bound_ratio < {WEAK_RATIO}", f"1 - bound_ratio / {BUSY}")
