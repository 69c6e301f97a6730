"""A recording's CSV files."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from opscope_engine.core.intervals import Intervals, Ints
from opscope_engine.core.options import MIB
from opscope_engine.synthetic.kernels import KernelSpec, Shape
from opscope_engine.synthetic.program import weights
from opscope_engine.synthetic.simulation import RankRun
from opscope_engine.synthetic.spec import CUBE_CORES, TASK_IDS, VECTOR_CORES

_CUBE_PIPES = ("mac", "scalar", "mte1", "mte2", "fixpipe")
_VECTOR_PIPES = ("vec", "scalar", "mte2", "mte3")
_COUNTERS = (
    *("aicore_time(us)", "aic_total_cycles"),
    *(f"aic_{pipe}_{measure}" for pipe in _CUBE_PIPES for measure in ("time(us)", "ratio")),
    *("aic_icache_miss_rate", "aiv_time(us)", "aiv_total_cycles"),
    *(f"aiv_{pipe}_{measure}" for pipe in _VECTOR_PIPES for measure in ("time(us)", "ratio")),
    *("aiv_icache_miss_rate", "cube_utilization(%)"),
)
_NO_COUNTERS = ",N/A" * len(_COUNTERS)
_TIMES = "%d.%03d\t,%.3f,%.3f"
_CORE_SHARE = 0.96
_BATCH_ROWS = 50_000

_TOTALS = ("Total Allocated(MB)", "Total Reserved(MB)", "Total Active(MB)")
_RECORD_HEADER = f"Component,Timestamp(us),{','.join(_TOTALS)},Stream Ptr,Device Type"
_OPERATOR_HEADER = (
    "Name,Size(KB),Allocation Time(us),Release Time(us),Duration(us),"
    + "".join(f"{moment} {total}," for moment in ("Allocation", "Release") for total in _TOTALS)
    + "Stream Ptr,Device Type"
)


def microseconds(time_ns: int) -> str:
    return f"{time_ns // 1000}.{time_ns % 1000:03d}"


def kernel_details(run: RankRun) -> Iterator[str]:
    yield (
        "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,Start Time(us),Duration(us),"
        "Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,"
        f"Output Shapes,Output Data Types,Output Formats,Context ID,{','.join(_COUNTERS)}"
    )
    listed = np.array(sorted(run.kernels | run.collectives))
    order = run.start[:, listed].argsort(axis=None, kind="stable")
    steps, places = order // len(listed), listed[order % len(listed)]
    start, end = run.start[steps, places], run.end[steps, places]
    waits = np.maximum(start - np.append(start[0], end[:-1]), 0)
    times = np.column_stack([*divmod(start, 1000), (end - start) / 1000, waits / 1000])
    task_ids = (steps * len(run.program) + places) % TASK_IDS
    kinds = {kernel: kind for kind, kernel in enumerate(dict.fromkeys(run.kernels.values()))}
    kind_at = np.array([kinds[run.kernels[p]] if p in run.kernels else -1 for p in range(len(run.program))])

    for first in range(0, len(order), _BATCH_ROWS):
        batch = kind_at[places[first : first + _BATCH_ROWS]]
        lines = np.empty(len(batch), object)
        for kernel, kind in kinds.items():
            rows = first + np.flatnonzero(batch == kind)
            template, counters = _kernel_row(run, kernel, end[rows] - start[rows])
            values = np.column_stack([steps[rows] + 1, task_ids[rows], times[rows], *counters])
            lines[rows - first] = [template % tuple(row) for row in values.tolist()]
        for row in first + np.flatnonzero(batch < 0):
            step, place = int(steps[row]), int(places[row])
            lines[row - first] = (
                f"{step + 1},{run.device},4294967295,N/A,N/A,{run.collective_name(step, place)},"
                f"hcom_{run.collectives[place].op}_,N/A,COMMUNICATION,{_TIMES % tuple(times[row])},0"
                f"{',N/A' * 9}{_NO_COUNTERS}"
            )
        yield "\n".join(lines)


def _kernel_row(run: RankRun, kernel: KernelSpec, dur_ns: Ints) -> tuple[str, list[NDArray[np.float64]]]:
    """A %-template of the kernel's rows, and the columns that fill its counters."""
    cube = CUBE_CORES if kernel.cube_ratios else 0
    vector = (1 if kernel.dur_ns < 4000 else VECTOR_CORES) if kernel.vector_ratios else 0
    template = (
        f"%d,{run.device},4294967295,%d,2,{kernel.name},{kernel.op_type},dynamic,{kernel.unit},{_TIMES},"
        f"{cube or vector},{cube and vector},NO,{_tensors(kernel, kernel.inputs)},"
        f"{_tensors(kernel, (kernel.output,))},N/A"
    )
    if not cube and not vector:
        return template + _NO_COUNTERS, []
    core_us, wobble = dur_ns * (_CORE_SHARE / 1000), 1 - dur_ns % 31 / 1000
    columns = []
    for blocks, ratios, pipes in (
        (cube, kernel.cube_ratios, _CUBE_PIPES),
        (vector, kernel.vector_ratios, _VECTOR_PIPES),
    ):
        if blocks:
            template += ",%.3f,%d" + ",%.3f,%.3f" * len(pipes) + ",0.002"
            columns += [core_us, core_us * (blocks * run.spec.mhz(run.rank))]
            columns += [column for ratio in ratios for column in (core_us * wobble * ratio, wobble * ratio)]
        else:
            template += ",0.0,0" + ",0.0,0.0" * len(pipes) + ",0.0"
    return f"{template},{100 * _CORE_SHARE if cube else 0:.3f}", columns


def _tensors(kernel: KernelSpec, shapes: tuple[Shape, ...]) -> str:
    sizes = ";".join(",".join(map(str, shape)) for shape in shapes)
    return f'"""{sizes}""",{";".join([kernel.dtype] * len(shapes))},{";".join(["ND"] * len(shapes))}'


def step_trace_time(run: RankRun) -> Iterator[str]:
    yield (
        "Device_id,Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,Stage,Bubble,"
        "Communication(Not Overlapped and Exclude Receive),Preparing"
    )
    compute, network = (
        Intervals.union(run.start[:, places].ravel(), run.end[:, places].ravel())
        for places in (list(run.kernels), list(run.collectives))
    )
    starts = run.start[:, list(run.kernels | run.collectives)].min(axis=1)
    ends = np.append(starts[1:], compute.ends[-1])
    computing, exposed, total = (lane.covered_within(starts, ends) for lane in (compute, network - compute, network))
    window, preparing = ends - starts, starts - run.host_start[:, 0]
    columns = [computing, exposed, total - exposed, total, window - computing - exposed, window, 0 * window, exposed]
    for step, row in enumerate(np.column_stack([*columns, preparing]).tolist(), 1):
        yield f"{run.device},{step},{','.join(map(microseconds, row))}"


def api_statistic(calls: Iterator[tuple[str, str, int]]) -> Iterator[str]:
    """From each call's level, name and duration."""
    yield "Device_id,Level,API Name,Time(us),Count,Avg(us),Min(us),Max(us),Variance"
    durations_us = defaultdict(list)
    for level, name, dur_ns in calls:
        durations_us[level, name].append(dur_ns / 1000)
    for (level, name), us in durations_us.items():
        spread = f"{np.mean(us):.3f},{min(us):.3f},{max(us):.3f},{np.var(us):.3f}"
        yield f"host,{level},{name},{sum(us):.3f},{len(us)},{spread}"


def memory_tables(run: RankRun) -> tuple[list[str], list[str]]:
    """memory_record and operator_memory. An activation lives until its backward call; other outputs briefly."""
    last_use = {call.forward: place for place, call in enumerate(run.program) if call.forward in run.kernels}
    following = dict(zip(run.made, run.made[1:], strict=False))
    places = [place for place in run.kernels if "optim" not in run.program[place].frames[-1]]
    sizes = np.tile([run.kernels[place].output_bytes for place in places], run.spec.steps)
    made_ns = ((run.host_start + run.host_end) // 2)[:, places].ravel()
    freed_ns = run.host_end[:, [last_use.get(place) or following[place] for place in places]].ravel()

    times = np.append(made_ns, freed_ns)
    order = times.argsort(kind="stable")
    # Weights and gradients in bfloat16, and three float32 values for each in the optimizer.
    allocated_mb = (16 * weights(run.spec) + np.append(sizes, -sizes)[order].cumsum()) / MIB
    reserved_mb = np.maximum.accumulate(np.ceil(allocated_mb * 1.12 / 256) * 256)
    totals = [f"{used},{held},{used}" for used, held in zip(allocated_mb.tolist(), reserved_mb.tolist(), strict=True)]
    where = f"2,NPU:{run.device}"

    record = [_RECORD_HEADER]
    for time_ns, total in zip(times[order].tolist(), totals, strict=True):
        record += [f"{component},{microseconds(time_ns)}\t,{total},{where}" for component in ("PTA", "PTA+GE")]
    operators = [_OPERATOR_HEADER]
    turns = order.argsort().reshape(2, -1)
    rows = np.column_stack([places * run.spec.steps, sizes, made_ns, freed_ns, *turns]).tolist()
    for place, size, made, freed, made_turn, freed_turn in rows:
        operators.append(
            f"{run.program[place].operator},{size / 1024},{microseconds(made)}\t,{microseconds(freed)}\t,"
            f"{microseconds(freed - made)},{totals[made_turn]},{totals[freed_turn]},{where}"
        )
    return record, operators
