"""Rules about kernels taken together: runs of tiny ones, and scratch memory."""

import numpy as np

from opscope_engine.advice.case import Case, DeviceRule, device, tasks
from opscope_engine.advice.clock import lost_to_clock
from opscope_engine.advice.finding import MOST_NAMED, Diagnosis, Evidence, Operators
from opscope_engine.advice.kernel_rule import scanned
from opscope_engine.advice.kernel_scan import UNCLAIMED, described, heading, leading_types
from opscope_engine.advice.rule import Answer
from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.gaps import DISPATCH_NS, LONGEST_LAUNCH_NS
from opscope_engine.analysis.operators import operator_parts
from opscope_engine.core.intervals import Intervals, Span

TINY_NS = 5_000
LEAST_RUN = 5
LARGE_WORKSPACE = TaskFilter(f"workspace_bytes >= {256 << 20}")


@DeviceRule.of(
    "tiny-kernels",
    {
        "serving": "Fuse each run into one kernel, or let the engine's compiler cover that part of the model.",
        "torch_npu": "Replace each run by a fused operator of torch_npu, or a loop over tensors by a torch._foreach "
        "one.",
        "pytorch compiled": "These run outside what torch.compile covers, or it could not fuse them: compile more of "
        "the step.",
        "pytorch": "Let torch.compile fuse them.",
        # mindspore 2.10.0, graph/api.py
        "mindspore": 'Run them inside a graph with kernel fusion on: mindspore.jit(jit_level="O1").',
        "any": "Write each run as one kernel, or give each launch more data.",
    },
    {
        "fused-optimizer": "",
        "!training": "",
        # torch_npu 2.15.0, optim/npu_fused_optim_base.py: any other dtype raises a TypeError.
        "torch_npu": "If the parameters are float32 or float16, use the optimizer's fused twin in torch_npu.optim, "
        "such as NpuFusedAdamW; those do not take bfloat16.",
        # torch 2.14.1, optim/adamw.py and optim/sgd.py
        "pytorch": "Give the optimizer fused=True, if it is Adam, AdamW or SGD.",
    },
    needs=[device, tasks],
)
def tiny_kernels(case: Case) -> Answer:
    """A fused run costs one kernel, and none of the device's gaps between them. Longer gaps are the host's."""
    scan = scanned(case)
    tiny = np.flatnonzero(scan.end_ns - scan.start_ns < TINY_NS)
    gap_ns = scan.start_ns[tiny] - scan.end_ns[tiny - 1]
    follows = (np.diff(tiny, prepend=-2) == 1) & (gap_ns < LONGEST_LAUNCH_NS)
    firsts = np.flatnonzero(~follows)
    sizes = np.diff(firsts, append=len(tiny))
    in_run = np.repeat(sizes >= LEAST_RUN, sizes) & follows & (scan.rule[tiny] == UNCLAIMED)
    spared, dispatched = tiny[in_run], tiny[in_run & (gap_ns < DISPATCH_NS)]
    # One kernel over and over, with nothing else, is a benchmark of that kernel.
    if not len(spared) or (scan.type_hash == scan.type_hash[0]).all():
        return None
    between = case.within(Intervals.union(scan.end_ns[dispatched - 1], scan.start_ns[dispatched]))
    kernels_ns = (case.within(scan.alone(spared)) - lost_to_clock(case).lost).length_ns
    between_ns = between.length_ns - (between & case.selection.activity.busy).length_ns
    if not case.worth_listing(kernels_ns + between_ns):
        return None
    types = leading_types(scan, spared, scan.end_ns[spared] - scan.start_ns[spared])
    first, count = tiny[firsts[np.argmax(sizes)]], sizes.max()
    run = Span(int(scan.start_ns[first]), int(scan.end_ns[first + count - 1]))
    runs = sizes[sizes >= LEAST_RUN]
    extent = "{kernels} kernels under 5 µs come in {runs:run}, the longest of {longest}: {operators}."
    gain = "Fusing would spare {kernels_ns} of kernels and {between_ns} between them, and the host would have fewer"
    return Diagnosis(
        summary="Runs of tiny kernels could fuse",
        subject=heading(total.op_type for total in types),
        recoverable_ns=kernels_ns + between_ns,
        evidence=(
            Evidence(extent, kernels=runs.sum(), runs=len(runs), longest=count, operators=described(types)),
            Evidence(f"{gain} to launch.", kernels_ns=kernels_ns, between_ns=between_ns),
        ),
        behind=run,
        during=case.within(scan.alone(spared)) | between,
        worst=run,
    )


@DeviceRule.of(
    "workspace",
    "Split the operator's input into pieces, or give it the format that it computes in.",
    needs=[lambda case: case.accelerator.records_workspace and case.window is not None],
    behind=Operators(LARGE_WORKSPACE),
)
def workspace(case: Case) -> Answer:
    parts = operator_parts(case.selection, "type", ALL_TASKS)
    rows = case.selection.records(f"""
        SELECT op_type AS name, max(workspace_bytes) AS most_bytes FROM {parts.name} WHERE {LARGE_WORKSPACE.sql}
        GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MOST_NAMED}""")
    if not rows:
        return None
    each = Evidence("Scratch memory: {operators}.", operators=[Evidence("{name} {most_bytes}", **row) for row in rows])
    return Diagnosis(
        summary="Large workspace",
        subject=Evidence("{name} takes {most_bytes}", **rows[0]),
        recoverable_ns=0,
        evidence=(each, "It costs memory that a larger batch could use, and no time of its own."),
        regardless_of_time=True,
    )
