"""Rules about a kernel that `msprof op` ran alone. Each judges one launch, by its cores, pipes and paths."""

from opscope_engine.advice.finding import Diagnosis, Evidence
from opscope_engine.advice.launch_rule import (
    ALL_TABLES,
    LaunchRule,
    busy_pipes,
    core_times,
    diagnosis,
    every_block,
    long_enough,
    main_side,
    on_a_chip,
    pipe_times,
    working_pipes,
)
from opscope_engine.advice.rule import Answer
from opscope_engine.analysis.kernel.cores import PIPES, named_blocks
from opscope_engine.analysis.kernel.paths import Flow
from opscope_engine.analysis.kernel.study import CONFLICTS, Study
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.memory_paths import GM_READS, L2_TRAFFIC

_BUSY = 0.8
_HALF = 0.5
_WORTH_FIXING = 0.1
_CONFLICT_SHARE = 0.04
_FED_BY_L2 = 0.9
_POOR_HIT_RATE = 0.6
_MOVERS = [pipe for pipe, bound in PIPES.items() if bound == "mte"]
_WHAT_MOVES = {"mte1": "Feeding the cube from L1", "mte2": "Loading", "mte3": "Storing", "fixpipe": "Draining L0C"}


def _above_floor(study: Study, saved_ns: int) -> float:
    """As a share. However many cores share the work, memory must still move its bytes."""
    floor_ns = max(study.traffic.shared_floors_ns.values(), default=0)
    return max(0, min(saved_ns / study.kernel.on_cores_ns, 1 - floor_ns / study.kernel.on_cores_ns))


@LaunchRule.of(
    "few-blocks",
    "Split the work over all the cores: raise the block dim (the grid, in Triton), and tile a second axis if the "
    "first is too short to go round.",
    needs=[on_a_chip, core_times, long_enough, every_block],
)
def few_blocks(study: Study) -> Answer:
    kernel, side = study.kernel, main_side(study)
    if not side.chip_cores:
        return Unavailable("The chip's number of cores is unknown.")
    if (share := _above_floor(study, kernel.unused_cores_ns or 0)) < _WORTH_FIXING:
        return None
    figures = {"used": len(side.cores), "all": side.chip_cores, "side": side.name}
    summary = Evidence(
        f"Too few blocks: it runs on {{used}} of {'' if kernel.chip.name else 'at least '}{{all}} {{side}} cores",
        **figures,
    )
    spread = "The block dim is {blocks}. Over all the cores, the {total_ns} of work would take {spread_ns} each."
    blocks, spread_ns = kernel.block_dim or len(side.cores), side.total_ns // side.chip_cores
    return diagnosis(
        study, summary, share, Evidence(spread, blocks=blocks, total_ns=side.total_ns, spread_ns=spread_ns)
    )


@LaunchRule.of(
    "uneven-cores",
    {
        "waves": "Launch {all} blocks, or a multiple of that, and loop over the tiles inside the kernel. Take the "
        "number of cores from the platform, and not from a constant.",
        "idle": "Cut the work into at least as many tiles as there are cores: use smaller tiles, or split a second "
        "axis too and add up the parts.",
        "any": "Give each block the same work: spread the last tiles and any remainder over the blocks, or use "
        "smaller tiles.",
    },
    needs=[core_times, long_enough, every_block],
)
def uneven_cores(study: Study) -> Answer:
    kernel, side = study.kernel, main_side(study)
    saved_ns = kernel.imbalance_ns or (side.longest_ns - side.mean_ns if side.idle else 0)
    if (share := _above_floor(study, saved_ns)) < _WORTH_FIXING:
        return None
    figures = {"side": side.name, "used": len(side.cores), "longest_ns": side.longest_ns, "mean_ns": side.mean_ns}
    if side.waves > 1:
        summary = Evidence(
            "{used} blocks on {all} {side} cores need {waves} waves", **figures, all=side.chip_cores, waves=side.waves
        )
        spread = "The kernel takes {total_ns}. Spread evenly over the cores, the blocks' work would take {spread_ns}."
        waited = Evidence(spread, total_ns=kernel.time_ns, spread_ns=kernel.on_cores_ns - saved_ns)
        return diagnosis(study, summary, share, waited, signs=("waves",))
    known = "" if side.is_timed else "at least "
    evidence = [
        Evidence(f"The longest core takes {known}{{longest_ns}}, and the mean is {known}{{mean_ns}}.", **figures)
    ]
    for word, cores in (("Idle", side.idle), ("Slow", side.slow)):
        evidence += [Evidence("{word}: {cores}.", word=word, cores=named_blocks(side, cores))] if cores else []
    if side.idle:
        summary = Evidence("{idle} of {used} {side} cores have no work", **figures, idle=len(side.idle))
        return diagnosis(study, summary, share, *evidence, signs=("idle",))
    return diagnosis(study, Evidence("The {side} cores have uneven work", **figures), share, *evidence)


def _flows_of(study: Study, pipe: str) -> list[Flow]:
    side = main_side(study).name
    return [flow for path, flow in study.traffic.flows.items() if path.pipe == pipe and side in (path.side, "AI")]


def _busiest_mover(study: Study) -> tuple[str, float]:
    return next(((pipe, ratio) for pipe, ratio in working_pipes(study).items() if pipe in _MOVERS), ("mte2", 0))


def _at_work(study: Study) -> int:
    """How many cores work at once."""
    side = main_side(study)
    return min(len(side.working), side.chip_cores or len(side.working))


def _reachable_gb_s(study: Study, flow: Flow) -> float | None:
    """A core's own peak, or its part of what all the working cores share. Unless nearly all reads hit, that is GM."""
    traffic = study.traffic
    if flow.path.pipe == "mte1" or not flow.peak_gb_s:
        return flow.peak_gb_s
    from_l2 = (traffic.read_hit_rate or 0) >= _FED_BY_L2 and L2_TRAFFIC in traffic.flows
    shared = traffic.flows[L2_TRAFFIC].peak_gb_s if from_l2 else study.kernel.peaks.memory_gb_s
    return shared and min(flow.peak_gb_s, shared / _at_work(study))


def _efficiency(study: Study, pipe: str) -> float | None:
    """How much of a pipe's busy time its bytes would need at the rates that they could reach."""
    rates = [(flow.busy_gb_s, _reachable_gb_s(study, flow)) for flow in _flows_of(study, pipe)]
    return sum(busy / reachable for busy, reachable in rates if busy and reachable) or None


@LaunchRule.of(
    "saturated-path",
    {
        "cube": "Load each tile fewer times: use larger M and N tiles, keep the operand that is reused in L1, and "
        "store in a 16-bit type.",
        "any": "Move fewer bytes: use a 16-bit type, keep in UB what is read again, or fuse the kernel with its "
        "neighbour. If each byte already moves once, this is as fast as it gets.",
    },
    needs=[pipe_times, long_enough],
)
def saturated_path(study: Study) -> Answer:
    (pipe, ratio), workers, flow = _busiest_mover(study), working_pipes(study), study.traffic.busiest
    cube, compute = workers.get("cube", 0), max(workers.get("cube", 0), workers.get("vec", 0))
    efficiency, evidence = _efficiency(study, pipe), [busy_pipes(study)]
    if flow and (flow.share or 0) >= _BUSY:
        summary = Evidence("The path from {path} runs at {share:0} of its peak", path=flow.path.label, share=flow.share)
        evidence.append(
            Evidence("It moves {moved_bytes} at {rate} GB/s.", moved_bytes=flow.bytes, rate=round(flow.gb_s))
        )
    elif (efficiency or 1) >= _HALF and (ratio >= _BUSY or (ratio >= _HALF and ratio >= 2 * cube > 0)):
        starved = ", and the cube is only {cube_share:0} busy" if cube else ""
        summary = Evidence(
            "{what} takes {share:0} of the time" + starved, what=_WHAT_MOVES[pipe], share=ratio, cube_share=cube
        )
        if rate := sum(flow.busy_gb_s or 0 for flow in _flows_of(study, pipe)):
            together = "While busy it moves {rate} GB/s a core, and {all} GB/s over the working cores."
            evidence.append(Evidence(together, rate=round(rate, 1), all=round(rate * _at_work(study))))
        if peak := rate and study.kernel.peaks.memory_gb_s:
            evidence.append(Evidence("GM's peak is {peak} GB/s; what L2 serves does not count against it.", peak=peak))
    else:
        return None
    share = min(ratio / 2, ratio - compute)
    return (
        diagnosis(study, summary, share, *evidence, signs=("cube",) if cube else ()) if share >= _WORTH_FIXING else None
    )


@LaunchRule.of(
    "slow-transfers",
    "Move data in long contiguous runs that start on 512-byte boundaries. Short rows, strides and a change of "
    "layout on the way all cost the pipe far more than their bytes.",
    needs=[on_a_chip, pipe_times, long_enough],
)
def slow_transfers(study: Study) -> Answer:
    pipe, ratio = _busiest_mover(study)
    if (efficiency := _efficiency(study, pipe)) is None:
        return Unavailable("The bytes moved, or the chip's peaks, are unknown.", ALL_TABLES)
    if ratio < _HALF or efficiency >= _HALF:
        return None
    flow = max(_flows_of(study, pipe), key=lambda flow: flow.bytes or 0)
    summary = Evidence("Data moves slowly from {path}", path=flow.path.label)
    figures = {"rate": round(flow.busy_gb_s or 0, 1), "reachable": round(_reachable_gb_s(study, flow) or 0)}
    slow = "While {pipe} is busy, {share:0} of the time, it moves {rate} GB/s a core, of the {reachable} that it could."
    evidence = [Evidence(slow, pipe=pipe, share=ratio, **figures)]
    if calls := main_side(study).total(f"{pipe}_instructions"):
        evidence.append(Evidence("An instruction moves {mean_bytes} on average.", mean_bytes=(flow.bytes or 0) / calls))
    next_ratio = max((other for name, other in working_pipes(study).items() if name != pipe), default=0)
    return diagnosis(study, summary, min(ratio * (1 - efficiency), 1 - next_ratio), *evidence)


@LaunchRule.of(
    "no-overlap",
    "Load the next tile while this one is computed: give each queue two buffers (multibuffer, in Triton), and "
    "remove barriers and waits that the data does not need.",
    {"mix": "Let the cube cores run a tile ahead of the vector cores, so that neither waits for the other."},
    needs=[pipe_times, long_enough],
)
def no_overlap(study: Study) -> Answer:
    workers, bound = working_pipes(study), study.kernel.bound
    top, total = max(workers.values()), sum(workers.values())
    if bound is None or bound.ratio >= _BUSY or total > 1 + _WORTH_FIXING:
        return None
    share = max(min(total - top, 1 - bound.ratio), 1 - bound.ratio / _BUSY)
    summary = "No pipe is even half busy" if bound.weak else "Its pipes take turns instead of overlapping"
    if not bound.weak and workers.get("cube"):
        summary = Evidence("The cube is only {share:0} busy: the pipes take turns", share=workers["cube"])
    added = Evidence("Without the scalar pipe that adds up to {share:0}; pipes that overlap pass 100%.", share=total)
    signs = ("mix",) if len(study.kernel.working_sides) > 1 else ()
    return diagnosis(study, summary, share, busy_pipes(study), added, signs=signs) if share >= _WORTH_FIXING else None


@LaunchRule.of(
    "scalar-heavy",
    "Replace GetValue and SetValue loops by vector instructions, move index arithmetic into the tiling, and use "
    "larger tiles, so that fewer instructions do the same work.",
    needs=[pipe_times, long_enough],
)
def scalar_heavy(study: Study) -> Answer:
    scalar, others = main_side(study).ratios.get("scalar", 0), max(working_pipes(study).values())
    if scalar < _HALF or scalar - others < 3 * _WORTH_FIXING:
        return None
    summary = Evidence("Scalar code takes {share:0} of the time", share=scalar)
    doubt = "The scalar pipe also counts as busy while another pipe's queue is full, so this is the most it can be."
    return diagnosis(study, summary, scalar - others, busy_pipes(study), doubt)


@LaunchRule.of(
    "scalar-waits",
    "While the scalar pipe waits it starts nothing on any other. Read such values once for a whole tile, or keep "
    "them in UB and use a vector instruction that broadcasts them.",
    needs=[core_times, long_enough],
)
def scalar_waits(study: Study) -> Answer:
    wait = next((wait for wait in study.waits if wait.pipe == "SCALAR" and wait.calls > 1), None)
    if wait is None or (share := min(wait.time_ns / main_side(study).longest_ns, 1)) < 3 * _WORTH_FIXING:
        return None
    producer = wait.producer or "another pipe"
    summary = Evidence("The scalar pipe waits for {producer} {calls:time}", producer=producer, calls=wait.calls)
    evidence = Evidence(
        "The wait at {name} takes {wait_ns} on the longest core.", name=wait.place, wait_ns=wait.time_ns
    )
    return diagnosis(study, summary, share / 2, evidence)


@LaunchRule.of(
    "ub-conflicts",
    "Offset the operands' buffers in UB by 32 bytes, or change the block stride, so that one instruction's reads "
    "and writes fall in different banks.",
    needs=[on_a_chip, pipe_times, long_enough],
)
def ub_conflicts(study: Study) -> Answer:
    side = main_side(study)
    if side.name == "cube":
        return None
    if not any(map(side.has, CONFLICTS)):
        return Unavailable("The conflict counters were not recorded.", ALL_TABLES)
    stalls = [stall for stall in study.stalls if stall.conflict and stall.side == side.name]
    if (lost := min(sum(stall.share for stall in stalls), 1)) < _CONFLICT_SHARE:
        return None
    kinds = [Evidence("{share:0} to {kind}", share=stall.share, kind=stall.conflict) for stall in stalls]
    evidence = Evidence("Of the cores' time it loses {kinds}.", kinds=kinds)
    others = max((ratio for pipe, ratio in working_pipes(study).items() if pipe != "vec"), default=0)
    return diagnosis(study, "Conflicts stall the vector unit", min(lost, 1 - others), evidence, busy_pipes(study))


@LaunchRule.of(
    "l2-reuse",
    "Order the tiles so that the blocks that run together read the same rows and columns, and work through a "
    "large problem in parts that fit in L2.",
    needs=[on_a_chip, pipe_times, long_enough],
)
def l2_reuse(study: Study) -> Answer:
    """Only matrix products are known to read their inputs again. A vector kernel may have nothing to reuse."""
    workers, hit_rate = working_pipes(study), study.traffic.read_hit_rate
    if not workers.get("cube"):
        return None
    if hit_rate is None:
        return Unavailable("The L2 counters were not recorded.", ALL_TABLES)
    loads = workers.get("mte2", 0)
    if hit_rate >= _POOR_HIT_RATE or loads < max(_HALF, workers["cube"]):
        return None
    evidence = [busy_pipes(study)]
    if misses := study.traffic.flows.get(GM_READS):
        evidence.append(Evidence("{missed_bytes} come from GM.", missed_bytes=misses.bytes))
    summary = Evidence("Only {share:0} of the reads hit L2", share=hit_rate)
    return diagnosis(study, summary, min(loads * (1 - hit_rate) / 2, loads - workers["cube"]), *evidence)


@LaunchRule.of(
    "launch-cost",
    "No change inside the kernel gains much. Fuse it with its neighbour, or launch fewer blocks for so little work.",
    needs=[on_a_chip, core_times, every_block],
)
def launch_cost(study: Study) -> Answer:
    kernel = study.kernel
    if (outside_ns := kernel.time_ns - kernel.on_cores_ns) < _HALF * kernel.time_ns or not main_side(study).chip_cores:
        return None
    evidence = Evidence(
        "Of its {total_ns}, no core runs for more than {core_ns}.", total_ns=kernel.time_ns, core_ns=kernel.on_cores_ns
    )
    return Diagnosis(summary="Launching it takes longer than its work", recoverable_ns=outside_ns, evidence=(evidence,))
