"""Runs the step program on every rank at once: devices follow their hosts, and collectives wait for every member."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.core.intervals import Ints
from opscope_engine.synthetic.kernels import COPY_UNIT, KernelSpec
from opscope_engine.synthetic.network import group_of, parties, transfers
from opscope_engine.synthetic.program import LOAD_BATCH, Collective, ProgramCall, block_frame, step_program
from opscope_engine.synthetic.spec import RANKS_PER_HOST, RATED_MHZ, JobSpec

START_NS = 1_767_603_600 * 10**9
_DISPATCH_NS = 1_200
_JITTER = 0.015


class RankRun(Struct, frozen=True, eq=False, dict=True):
    """What one rank did, on its own clock. Each array has a row per step and a column per call of `program`."""

    spec: JobSpec
    rank: int
    program: list[ProgramCall]
    made: list[int]
    """The places in `program` of the calls that this rank makes."""
    host_start: Ints
    host_end: Ints
    start: Ints
    end: Ints

    @property
    def device(self) -> int:
        return self.rank % RANKS_PER_HOST

    @cached_property
    def kernels(self) -> dict[int, KernelSpec]:
        """By place, without copies."""
        work = ((place, self.program[place].work) for place in self.made)
        return {place: kernel for place, kernel in work if isinstance(kernel, KernelSpec) and kernel.unit != COPY_UNIT}

    @cached_property
    def collectives(self) -> dict[int, Collective]:
        return {place: work for place in self.made if isinstance(work := self.program[place].work, Collective)}

    def collective_name(self, step: int, place: int) -> str:
        """The same on every member of the group."""
        collective = self.collectives[place]
        key = group_of(self.spec, collective.role, self.rank).key
        first, per_step = self._sequence[place]
        return f"hcom_{collective.op}__{key[-3:]}_{first + step * per_step}_1"

    @cached_property
    def _sequence(self) -> dict[int, tuple[int, int]]:
        reductions = [place for place, work in self.collectives.items() if work.role == "dp"]
        handovers = [place for place, call in enumerate(self.program) if getattr(call.work, "role", None) == "pp"]
        return {place: (nth, len(ops)) for ops in (reductions, handovers) for nth, place in enumerate(ops)}


class _Exchange(Struct, frozen=True, eq=False):
    """A collective call. `ranks` has a row for each set of ranks that wait for one another."""

    ranks: Ints
    transit_ns: Ints
    blocks: bool


def simulate(spec: JobSpec) -> Iterator[RankRun]:
    random = np.random.default_rng(spec.seed)
    program = step_program(spec)
    makes = _who_makes(spec, program)
    host_ns, device_ns = _costs(spec, program, makes)
    shape = (spec.steps, spec.ranks, len(program))
    host_cost, device_cost = (
        (cost * random.normal(1, _JITTER, shape)).astype(np.int64) for cost in (host_ns, device_ns)
    )
    if spec.warm_up:
        host_cost[0] += makes * [call.compile_ns for call in program]
    times = _run(spec, program, host_cost, device_cost)
    offsets = START_NS + random.integers(-spec.clock_skew_ns, spec.clock_skew_ns, spec.ranks, endpoint=True)
    for rank in range(spec.ranks):
        made = np.flatnonzero(makes[rank]).tolist()
        yield RankRun(spec, rank, program, made, *(clock[:, rank] + offsets[rank] for clock in times))


def _who_makes(spec: JobSpec, program: list[ProgramCall]) -> NDArray[np.bool_]:
    stage = np.arange(spec.ranks)[:, None] // spec.ranks_per_stage
    first = np.array([call.stage or 0 for call in program])
    handover = np.array([getattr(call.work, "role", None) == "pp" for call in program])
    everywhere = np.array([call.stage is None for call in program])
    makes: NDArray[np.bool_] = everywhere | (stage == first) | (handover & (stage == first + 1))
    return makes


def _costs(spec: JobSpec, program: list[ProgramCall], makes: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The usual host and device time of each rank and call, with the faults planted."""
    kernels = [call.work if isinstance(call.work, KernelSpec) else None for call in program]
    host_ns = makes * [float(call.host_ns) for call in program]
    device_ns = makes * [float(kernel.dur_ns if kernel else 0) for kernel in kernels]
    if operator := spec.slow_operator:
        device_ns[:, [bool(kernel and kernel.op_type == operator.op_type) for kernel in kernels]] *= operator.factor
    if layer := spec.slow_layer:
        block = block_frame(layer.layer)
        within = [block in (call if call.forward is None else program[call.forward]).frames for call in program]
        attends = [bool(kernel and kernel.op_type.startswith("FlashAttention")) for kernel in kernels]
        device_ns[:, np.logical_and(within, attends)] *= layer.factor
    if slow := spec.slow_rank:
        if slow.cause == "host":
            host_ns[slow.rank, program.index(LOAD_BATCH)] += (slow.factor - 1) * device_ns[slow.rank].sum()
        elif slow.cause == "clock":
            device_ns[slow.rank] *= RATED_MHZ / spec.mhz(slow.rank)
        else:
            device_ns[slow.rank, [bool(kernel and kernel.cube_ratios) for kernel in kernels]] *= slow.factor
    return np.stack([host_ns, device_ns])


def _exchange(spec: JobSpec, collective: Collective, stage: int) -> _Exchange:
    sets = parties(spec, collective, stage)
    slowest = [max(t.transit_ns for rank in ranks for t in transfers(spec, collective, stage, rank)) for ranks in sets]
    return _Exchange(np.array(sets), np.array(slowest)[:, None], collective.blocks)


def _run(
    spec: JobSpec, program: list[ProgramCall], host_cost: Ints, device_cost: Ints
) -> tuple[Ints, Ints, Ints, Ints]:
    exchanges = {
        place: _exchange(spec, call.work, call.stage or 0)
        for place, call in enumerate(program)
        if isinstance(call.work, Collective)
    }
    # Between two calls that wait for something, a whole stretch is one running sum and one running maximum.
    stops = [place + 1 for place, call in enumerate(program) if call.synchronises or place in exchanges]
    host_start, host_end, start, end = (np.zeros_like(host_cost) for _ in range(4))
    host, stream, network = (np.zeros(spec.ranks, np.int64) for _ in range(3))
    for step in range(spec.steps):
        for first, stop in pairwise([0, *stops]):
            here, last = np.s_[step, :, first:stop], stop - 1
            host_end[here] = launched = host[:, None] + host_cost[here].cumsum(axis=1)
            host_start[here] = launched - host_cost[here]
            occupied = device_cost[here] + _DISPATCH_NS * (device_cost[here] > 0)
            queued = occupied.cumsum(axis=1)
            ready = np.maximum(launched - queued + occupied, stream[:, None])
            end[here] = queued + np.maximum.accumulate(ready, axis=1)
            start[here] = end[here] - device_cost[here]
            host, stream = launched[:, -1], end[step, :, last].copy()
            if exchange := exchanges.get(last):
                ranks = exchange.ranks
                start[step, ranks, last] = arrivals = np.maximum(stream[ranks], network[ranks]) + _DISPATCH_NS
                end[step, ranks, last] = network[ranks] = arrivals.max(axis=1, keepdims=True) + exchange.transit_ns
                if exchange.blocks:
                    stream[ranks] = network[ranks]
            else:
                host_end[step, :, last] = host = stream + 10 * _DISPATCH_NS
    return host_start, host_end, start, end
