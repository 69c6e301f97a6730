"""Rules about a device that stands idle while the host is in one kind of call."""

from functools import partial

from msgspec.structs import replace

from opscope_engine.advice.case import Case, DeviceRule, tasks
from opscope_engine.advice.finding import Diagnosis, Evidence, IdleGaps
from opscope_engine.advice.idle import NO_HOST, PRECOMPILED, extent, host_calls
from opscope_engine.advice.idle_time import graph_breaks, idle_time
from opscope_engine.advice.rule import TORCH, Action, Answer
from opscope_engine.analysis.host_activity import IdleCause

_ONE_OFF = (IdleCause.COMPILING, IdleCause.ALLOCATING)

LOAD_AHEAD = {
    # torch 2.14.1, utils/data/dataloader.py: persistent workers need num_workers > 0.
    f"{TORCH} loader-workers": "The DataLoader's workers do not keep up. Raise num_workers if cores are free, or else "
    "decode or tokenise ahead of time, or move the data to a local disk.",
    TORCH: "Load in parallel: give the DataLoader num_workers of 4 or more, with persistent_workers=True.",
    # mindspore 2.10.0, dataset/engine/datasets.py and train/model.py
    "mindspore data-sink|graphs": "Raise num_parallel_workers in the dataset's map and batch, and move any per-step "
    "callback, such as a loss print or a checkpoint, to every hundredth step.",
    "mindspore": "Raise num_parallel_workers in the dataset's map and batch, and give Model.train "
    "dataset_sink_mode=True.",
    "any": "Prepare the next batch in parallel workers while this one runs, and move per-step logging and "
    "checkpoints to every hundredth step.",
}


def _host_activity(cause: IdleCause, summary: str, case: Case) -> Answer:
    """Idle time while the host is in one kind of call."""
    gaps = idle_time(case).in_activities.caused_by(cause)
    if not gaps:
        return None if case.selection.has("host_spans") else case.selection.lacks("host", NO_HOST)
    evidence = [extent(gaps), *host_calls(case, gaps)]
    from_step_trace = cause is IdleCause.DATA_LOADING and not gaps.activity_ns.any()
    if from_step_trace:
        summary = "The device waits between steps, probably for data"
        evidence.append("The step trace puts that between one step's end and the next forward pass.")
    if cause in _ONE_OFF and case.steps < 2:
        evidence.append("If the capture includes the first iteration, this may happen only once.")
    # What the host did in the rest of a gap would remain. A wait for the device causes the whole gap after it.
    lost_ns = gaps.lengths if from_step_trace or cause is IdleCause.SYNCHRONISING else gaps.activity_ns
    return Diagnosis(
        summary=summary,
        recoverable_ns=int(lost_ns.sum()),
        evidence=tuple(evidence),
        behind=IdleGaps(IdleCause.UNKNOWN if from_step_trace else cause),
        during=gaps.time,
    )


def _activity_rule(id: str, cause: IdleCause, summary: str, *actions: Action) -> DeviceRule:
    return DeviceRule(id, partial(_host_activity, cause, summary), actions, needs=[tasks], explains="host")


data_loading = _activity_rule("data-loading", IdleCause.DATA_LOADING, "The device waits for data loading", LOAD_AHEAD)
synchronisation = _activity_rule(
    "synchronisation",
    IdleCause.SYNCHRONISING,
    "Forced synchronisation drains the device's queue",
    {
        "serving": "A server reads its sampled tokens back once a step. Remove any other read of a device value, and "
        "let the scheduler prepare the next step meanwhile.",
        TORCH: "Keep values on the device: take .item(), .cpu(), print and tensor conditions out of the step, or do "
        "them every hundredth step. Copy to the device from pinned memory, with non_blocking=True.",
        # mindspore 2.10.0, context.py: launch_blocking() replaces pynative_synchronize.
        "mindspore": "Take asnumpy(), print and tensor conditions out of the step, and remove any "
        "mindspore.runtime.launch_blocking() or pynative_synchronize=True.",
        "any": "Unless the waits are there to time the kernels, synchronise once, after the last launch. Order streams "
        "with events, and copy asynchronously.",
    },
    # torch 2.14.1, cuda/__init__.py
    {"pytorch GPU !serving": 'torch.cuda.set_sync_debug_mode("warn") points at each such line.'},
)


@DeviceRule.of(
    "compilation",
    {
        # torch 2.14.1, _logging/_registrations.py and _dynamo/decorators.py
        "recompiles": "Run with TORCH_LOGS=recompiles to see which guard fails. If it is a size, pad the inputs to a "
        "few fixed shapes, or mark that axis with torch._dynamo.mark_dynamic.",
        "torch_npu !compiled": PRECOMPILED,
        "any": "Warm up before measuring. If it recurs, pad inputs to a few fixed shapes, and keep a compile cache.",
    },
    needs=[tasks],
    explains="host",
)
def compilation(case: Case) -> Answer:
    found = _host_activity(IdleCause.COMPILING, "The device waits for online compilation", case)
    if not isinstance(found, Diagnosis):
        return found
    # torch 2.14.1, _dynamo/convert_frame.py: a region is named `frame/version`, and versions count from 0.
    versions = case.selection.value(r"""
        SELECT 1 + max(TRY_CAST(regexp_extract(name, '/(\d+)$', 1) AS INTEGER)) FROM span_sums
        WHERE prefix(name, 'Torch-Compiled Region')""")
    if (versions or 0) < 2:
        return found
    again = Evidence("One function has been compiled {versions} times.", versions=versions)
    return replace(found, subject="torch.compile recompiles", evidence=(*found.evidence, again), signs=("recompiles",))


@DeviceRule.of(
    "graph-breaks",
    # torch 2.14.1, _logging/_registrations.py
    "Run with TORCH_LOGS=graph_breaks to list them, and move what causes each (a print, .item(), a branch on a "
    "tensor) out of the compiled function. torch.compile(fullgraph=True) then fails on any that is left.",
    behind=IdleGaps(IdleCause.LAUNCHING),
    explains="host",
)
def broken_graphs(case: Case) -> Answer:
    if not (breaks := graph_breaks(case).breaks):
        return None
    gaps = idle_time(case).graph_breaks
    cost = "Kernels cannot fuse across a break, and Python runs between the pieces."
    return Diagnosis(
        summary="torch.compile breaks its graph",
        subject=Evidence("{breaks:time}", breaks=breaks),
        recoverable_ns=gaps.time.length_ns,
        evidence=(cost, extent(gaps) if gaps else "The device does not wait for that."),
        during=gaps.time,
        regardless_of_time=True,
    )


garbage_collection = _activity_rule(
    "garbage-collection",
    IdleCause.GARBAGE_COLLECTION,
    "The device waits for garbage collection",
    "Call gc.freeze() once the model is built.",
    {"!serving": "If that is not enough, call gc.disable(), and gc.collect() every few hundred steps on all ranks."},
)
allocator = _activity_rule(
    "allocator",
    IdleCause.ALLOCATING,
    "The device waits for allocator calls",
    {
        "expandable": "If it recurs after the first step, remove empty_cache() calls, and keep more memory free.",
        # torch_npu 2.15.0, npu/memory.py; torch 2.14.1, cuda/memory.py and include/c10/core/AllocatorConfig.h
        "torch_npu": "If it recurs after the first step, remove empty_cache() calls, and set "
        "PYTORCH_NPU_ALLOC_CONF=expandable_segments:True.",
        "pytorch GPU": "If it recurs after the first step, remove empty_cache() calls, and set "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
        "any": "Allocate the buffers once, before the loop, and reuse them.",
    },
)
