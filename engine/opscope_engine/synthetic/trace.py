"""A recording's trace_view.json."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from opscope_engine.synthetic.kernels import KernelSpec
from opscope_engine.synthetic.network import group_of
from opscope_engine.synthetic.program import Collective, ProgramCall
from opscope_engine.synthetic.simulation import RankRun
from opscope_engine.synthetic.spec import TASK_IDS
from opscope_engine.synthetic.tables import microseconds

Event = dict[str, Any]
Lane = tuple[int, int]

_PYTHON, _CANN, _HARDWARE, _NETWORK, _FREQUENCY = 4100, 4200, 4300, 4400, 4500
_MAIN, _AUTOGRAD = 4100, 4117
_STREAM = (_HARDWARE, 2)
_GROUP_THREADS = {"dp": 0, "pp": 1}
_FRAME_NS = 300
"""How much later than its caller a Python frame starts, and how much sooner it ends."""
_OPERATOR_INSET_NS, _API_INSET_NS, _LAUNCH_INSET_NS = 5_000, 12_000, 16_000


def trace_events(run: RankRun) -> Iterator[Event]:
    yield from _names(run)
    for step in range(run.spec.steps):
        starts, ends = run.host_start[step].tolist(), run.host_end[step].tolist()
        first_ns, last_ns = starts[run.made[0]], ends[run.made[-1]]
        yield _span((_PYTHON, _MAIN), f"ProfilerStep#{step + 1}", first_ns, last_ns, cat="cpu_op")
        for time_ns in (first_ns, last_ns - 1000):
            yield _event("C", (_FREQUENCY, 0), "AI Core Freq", time_ns, args={"MHz": run.spec.mhz(run.rank)})
        yield from _frames(run.program, run.made, 0, starts, ends)
        for place in run.made:
            yield from _call(run, step, place, starts, ends)


def api_calls(run: RankRun) -> Iterator[tuple[str, str, int]]:
    """The level, name and duration of each CANN call in the trace."""
    for step in range(run.spec.steps):
        for place in run.made:
            for level, name, start_ns, end_ns in _cann_calls(run, step, place):
                yield level, name, end_ns - start_ns


def _event(phase: str, lane: Lane, name: str, time_ns: int, **more: object) -> Event:
    return {"ph": phase, "name": name, "pid": lane[0], "tid": lane[1], "ts": microseconds(time_ns), **more}


def _span(lane: Lane, name: str, start_ns: int, end_ns: int, **more: object) -> Event:
    return _event("X", lane, name, start_ns, dur=(end_ns - start_ns) / 1000, **more)


def _flow(category: str, name: str, key: int | str, source: tuple[Lane, int], target: tuple[Lane, int]) -> list[Event]:
    ends = (("s", source), ("f", target))
    return [_event(phase, lane, name, time_ns, cat=category, id=key, bp="e") for phase, (lane, time_ns) in ends]


def _names(run: RankRun) -> Iterator[Event]:
    threads = {thread: f"Thread {thread}" for thread in (_MAIN, _AUTOGRAD)}
    roles = sorted({collective.role for collective in run.collectives.values()})
    groups = {_GROUP_THREADS[role]: f"Group {group_of(run.spec, role, run.rank).key} Communication" for role in roles}
    processes = {
        _PYTHON: ("Python", threads),
        _CANN: ("CANN", threads),
        _HARDWARE: ("Ascend Hardware", {_STREAM[1]: f"Stream {_STREAM[1]}"}),
        _NETWORK: ("Communication", groups),
        _FREQUENCY: ("AI Core Freq", {}),
    }
    for pid, (process, its_threads) in processes.items():
        label = "CPU" if pid in (_PYTHON, _CANN) else f"NPU {run.device}"
        yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": process}}
        yield {"ph": "M", "name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": label}}
        for tid, thread in its_threads.items():
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": thread}}


def _frames(
    program: list[ProgramCall], places: list[int], depth: int, starts: list[int], ends: list[int]
) -> Iterator[Event]:
    """Consecutive calls that share a frame run inside one span of it."""
    inset_ns = (depth + 1) * _FRAME_NS
    for frame, sharing in groupby(places, lambda place: program[place].frames[depth : depth + 1]):
        if frame:
            inside = list(sharing)
            start_ns, end_ns = starts[inside[0]] + inset_ns, ends[inside[-1]] - inset_ns
            yield _span((_PYTHON, _MAIN), frame[0], start_ns, end_ns, cat="python_function")
            yield from _frames(program, inside, depth + 1, starts, ends)


def _cann_calls(run: RankRun, step: int, place: int) -> list[tuple[str, str, int, int]]:
    """Outermost first. The last one launches the call's work."""
    call, start_ns, end_ns = run.program[place], int(run.host_start[step, place]), int(run.host_end[step, place])
    if not call.work and not call.synchronises:
        return []
    calls = []
    if call.compile_ns and run.spec.warm_up and step == 0:
        calls.append(("acl", "aclopCompileAndExecute", start_ns + _API_INSET_NS, start_ns + call.compile_ns))
        start_ns += call.compile_ns
    api = call.work.api if isinstance(call.work, KernelSpec) else call.work and f"hcom_{call.work.op}_"
    calls.append(("acl", api or "aclrtSynchronizeStream", start_ns + _API_INSET_NS, end_ns - _API_INSET_NS))
    if place in run.kernels or place in run.collectives:
        calls.append(("node", "launch", start_ns + _LAUNCH_INSET_NS, end_ns - _LAUNCH_INSET_NS))
    return calls


def _call(run: RankRun, step: int, place: int, starts: list[int], ends: list[int]) -> Iterator[Event]:
    call, number = run.program[place], step * len(run.program) + place
    thread = _AUTOGRAD if call.frames[-1].endswith("backward") else _MAIN
    python, cann = (_PYTHON, thread), (_CANN, thread)
    start_ns, end_ns = starts[place] + _OPERATOR_INSET_NS, ends[place] - _OPERATOR_INSET_NS
    if call.forward is not None:
        node = call.operator.rpartition("::")[2].title().replace("_", "") + "Backward0"
        yield _span(python, f"autograd::engine::evaluate_function: {node}", start_ns - 900, end_ns + 900, cat="cpu_op")
        yield _span(python, node, start_ns - 500, end_ns + 500, cat="cpu_op")
        forward = ((_PYTHON, _MAIN), starts[call.forward] + _OPERATOR_INSET_NS)
        yield from _flow("fwdbwd", "fwdbwd", number, forward, (python, start_ns - 500))
    arguments = {"Call stack": ";\r\n".join(reversed(call.frames))} if thread == _MAIN else {}
    if isinstance(call.work, KernelSpec):
        arguments["Input Dims"] = ";\r\n".join(",".join(map(str, shape)) for shape in call.work.inputs)
    yield _span(python, call.operator, start_ns, end_ns, cat="cpu_op", args=arguments)

    cann_calls = _cann_calls(run, step, place)
    for nth, (level, name, first_ns, last_ns) in enumerate(cann_calls, 1 - len(cann_calls)):
        about = {"level": level, "id": name, "connection_id": 4 * number + 3 + nth}
        yield _span(cann, f"{'AscendCL' if level == 'acl' else 'Node'}@{name}", first_ns, last_ns, args=about)
    if call.work:
        connection, task_ns = 4 * number + 3, int(run.start[step, place])
        lane, name, details = _task(run, step, place, call.work)
        yield _span(lane, name, task_ns, int(run.end[step, place]), args=details | {"connection_id": connection})
        yield from _flow("async_npu", "torch_to_npu", task_ns, (python, start_ns), (lane, task_ns))
        launch = (cann, cann_calls[-1][2])
        yield from _flow("HostToDevice", f"HostToDevice{connection}", str(connection), launch, (lane, task_ns))


def _task(run: RankRun, step: int, place: int, work: KernelSpec | Collective) -> tuple[Lane, str, Event]:
    if isinstance(work, KernelSpec):
        task_id = (step * len(run.program) + place) % TASK_IDS
        ids = {"Model Id": 4294967295, "Physic Stream Id": _STREAM[1], "Task Id": task_id, "Batch Id": 0}
        return _STREAM, work.name, {"Task Type": work.unit, **ids}
    details = {"data_type": "BFP16", "alg_type": "MESH-RING", "count": work.bytes // 2}
    return (_NETWORK, _GROUP_THREADS[work.role]), run.collective_name(step, place), details
