"""Rules about transfers that are too small or misaligned, and about copies that compute does not hide."""

import numpy as np

from opscope_engine.advice.case import USUAL_SHARE, Case, DeviceRule, once_per_case, tasks
from opscope_engine.advice.finding import MOST_NAMED, Collectives, Diagnosis, Evidence, Operators
from opscope_engine.advice.idle_time import judged_share
from opscope_engine.advice.rule import Answer
from opscope_engine.advice.workload import parallelism_sql
from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.core.intervals import Intervals
from opscope_engine.domain.missing import Need
from opscope_engine.store.database import Arrays

SMALL_BYTES = 1 << 20
LEAST_SMALL_OPS = 16
"""In a step. Every step has a few, for its loss and its gradient norm."""
ALIGNMENT_BYTES = 512

_ASSUMED_SLOWDOWN = 0.25
_LEAST_SLOWDOWN = 0.1
_HOST_WORDS = ("htod", "dtoh", "host", "pageable")

_MISALIGNED = f"link != 'RDMA' AND packet_bytes > {ALIGNMENT_BYTES} AND packet_bytes % {ALIGNMENT_BYTES} != 0"

MERGE = {
    "serving": "Their number follows the layers, so give each more to carry: serve larger batches, or use a smaller "
    "tensor-parallel size.",
    # torch 2.14.1, nn/parallel/distributed.py
    "sync-batch-norm": "SyncBatchNorm exchanges statistics in every layer: use plain batch norm if the batch allows.",
    "ddp": "Merge them: raise bucket_cap_mb if they are DDP's buckets, and reduce anything else as one tensor.",
    "fsdp": "Merge them: shard larger units, such as whole layers, and reduce metrics as one tensor.",
    # mindspore 2.10.0, context.py
    "mindspore": "Merge them with comm_fusion in set_auto_parallel_context.",
    "any": "Merge them: pack the small tensors into one buffer, and send that.",
}


def by_op(ops: Arrays, chosen: np.ndarray, exposed: Intervals) -> str:
    own = {op: ops["op"] == op for op in set(ops["op"][chosen].tolist())}
    totals = sorted(((time_of(ops, own[op]) & exposed).length_ns, op, own[op].sum()) for op in own)[::-1]
    named = [Evidence("{op} {exposed_ns} in {ops:op}", op=op, exposed_ns=ns, ops=n) for ns, op, n in totals if ns]
    return Evidence("Exposed: {by_op}.", by_op=named[:MOST_NAMED])


@DeviceRule.of(
    "small-transfers", MERGE, behind=Collectives(TaskFilter(f"kind = 'collective' AND bytes < {SMALL_BYTES}"))
)
def small_transfers(case: Case) -> Answer:
    ops = collectives(case)
    if len(ops["bytes"]) and not ops["bytes"].any():
        need: Need = "communication" if case.accelerator.records_transfers else "messages"
        return case.selection.lacks(need, "The sizes of the collectives were not recorded.")
    small, saved = _small(case)
    if not saved:
        return None
    median = Evidence(
        "Their median size is {median_bytes}, at which latency sets the time.",
        median_bytes=np.median(ops["bytes"][small]),
    )
    return Diagnosis(
        summary="Many small collectives",
        subject=Evidence("{ops} under {limit_bytes}", ops=small.sum(), limit_bytes=SMALL_BYTES),
        recoverable_ns=saved.length_ns,
        evidence=(median, by_op(ops, small, saved)),
        during=saved,
    )


@once_per_case
def _small(case: Case) -> tuple[np.ndarray, Intervals]:
    """The small ops, and their exposed time. What an op takes beyond the median is waiting, which merging keeps."""
    ops = collectives(case)
    small = ~ops["p2p"] & (ops["bytes"] > 0) & (ops["bytes"] < SMALL_BYTES)
    if small.sum() < LEAST_SMALL_OPS * max(len(set(ops["step"].tolist())), 1):
        return small, Intervals.union()
    starts, ends = ops["start_ns"][small], ops["end_ns"][small]
    latency = Intervals.union(np.maximum(starts, ends - int(np.median(ends - starts))), ends)
    return small, _exposed(case, latency - time_of(ops, ~small))


@DeviceRule.of(
    "misaligned-transfers",
    "Pad each buffer, so that every rank's share of it is a multiple of 512 bytes.",
    needs=[lambda case: case.accelerator.records_transfers and case.selection.has("collectives"), tasks],
)
def misaligned_transfers(case: Case) -> Answer:
    if not case.selection.has("transfers"):
        return case.selection.lacks("communication", "The packets of the collectives were not recorded.")
    slow, saved = _misaligned(case)
    if not saved:
        return None
    basis = "than aligned packets of a like size." if slow["measured"].all() else "than aligned ones, by assumption."
    figures = {"ops": len(slow["task_id"]), "packet": slow["packet_bytes"][0], "share": slow["slowdown"].max()}
    return Diagnosis(
        summary=f"Transfers are not aligned to {ALIGNMENT_BYTES} bytes",
        recoverable_ns=saved.length_ns,
        evidence=(
            Evidence(
                "{ops:op} send packets such as {packet} bytes, which move up to {share:0} slower " + basis, **figures
            ),
        ),
        behind=Collectives(TaskFilter(f"task_id IN {slow['task_id'].tolist()}")),
        during=saved,
    )


@once_per_case
def _misaligned(case: Case) -> tuple[Arrays, Intervals]:
    selection = case.selection
    if not selection.has("transfers") or case.window is None:
        return {}, Intervals.union()
    slow = selection.arrays(f"""
        WITH sized AS (
            SELECT *, {_MISALIGNED} AS misaligned, floor(log(4, packet_bytes)) AS size_class
            FROM transfers WHERE packet_bytes > 0 AND transit_ns > 0),
        aligned AS (
            SELECT link, size_class, sum(bytes) / sum(transit_ns) AS rate FROM sized WHERE NOT misaligned GROUP BY ALL),
        slowed AS (
            SELECT name, step, max(packet_bytes) AS packet_bytes, bool_and(rate IS NOT NULL) AS measured,
                max(coalesce(1 - bytes / transit_ns / rate, {_ASSUMED_SLOWDOWN})) AS slowdown,
                max(transit_ns) AS packets_ns
            FROM sized LEFT JOIN aligned USING (link, size_class) WHERE misaligned GROUP BY ALL)
        SELECT task_id, packet_bytes, measured, slowdown, start_ns + dur_ns AS end_ns,
            (slowdown * least(packets_ns, nullif(transit_ns, 0), dur_ns))::BIGINT AS lost_ns
        FROM slowed JOIN collectives ops ON ops.name = slowed.name AND coalesce(ops.step = slowed.step, true)
        WHERE slowdown >= {_LEAST_SLOWDOWN} AND task_id IS NOT NULL
            AND start_ns BETWEEN {case.window.start_ns} AND {case.window.end_ns - 1}
        ORDER BY lost_ns DESC, task_id""")
    lost = case.within(Intervals.union(slow["end_ns"] - slow["lost_ns"], slow["end_ns"]))
    return slow, _exposed(case, lost - _small(case)[1])


def in_slow_transfers(case: Case) -> Intervals:
    """The exposed time that the rules here count."""
    return _small(case)[1] | _misaligned(case)[1]


def _exposed(case: Case, intervals: Intervals) -> Intervals:
    """Too little to list stays with the rest of the exposed communication."""
    exposed = intervals & case.selection.activity.exposed_communication
    return exposed if case.worth_listing(exposed.length_ns) else Intervals.union()


@DeviceRule.of(
    "exposed-copies",
    {
        "from-host outlasts fsdp": "Copy less. If these are parameters that FSDP offloads to the CPU, keep them on "
        "the device, sharded over more ranks if they do not fit, or give each step a larger batch.",
        "from-host outlasts": "Copy less: keep tensors on the device between uses, and send the rest in a narrower "
        "dtype, from pinned memory.",
        "from-host pinned": "Keep tensors on the device between uses. Start the other copies one batch ahead, on a "
        "stream of their own, and pin any source that is still pageable.",
        "from-host": "Keep tensors on the device between uses. Copy the rest from pinned memory, asynchronously and "
        "on a stream of their own, one batch ahead.",
        "onert": "Assign neighbouring operators to one backend, so that no Permute is needed between them.",
        "any": "Open the copies to see what launches them. Write results in place or into views, and drop clones "
        "and contiguous() calls that nothing needs.",
    },
    behind=Operators(ALL_TASKS.where(kind="copy")),
)
def exposed_copies(case: Case) -> Answer:
    if case.time is None or (share := judged_share(case, exposed_ns := case.time.exposed_copy_ns)) < USUAL_SHARE:
        return None
    copies = case.selection.records(f"""
        SELECT op_type AS name, count(*) AS copies, sum(dur_ns) AS total_ns,
            if(count(bytes) = copies, sum(bytes), NULL) AS total_bytes
        FROM selected WHERE kind = 'copy' GROUP BY op_type ORDER BY total_ns DESC, op_type LIMIT {MOST_NAMED}""")
    from_host = bool(copies) and any(word in copies[0]["name"].lower() for word in _HOST_WORDS)
    each = "{name}: {total_ns} in {copies:copy/copies}"
    alone = "For {exposed_ns}, {share} of the time, only copies run."
    evidence: list[str] = [
        Evidence(alone, exposed_ns=exposed_ns, share=share),
        *(Evidence(each + (" of {total_bytes} in all." if row["total_bytes"] else "."), **row) for row in copies),
    ]
    signs = ["from-host"] if from_host else []
    if from_host and exposed_ns > 2 * case.time.compute_ns:
        little = "Compute takes only {compute_ns}, so overlap can hide little."
        evidence.append(Evidence(little, compute_ns=case.time.compute_ns))
        signs.append("outlasts")
    if from_host and not case.steps:
        evidence.append("If the capture includes start-up, some may happen only once.")
    return Diagnosis(
        summary="Copies hold up compute",
        recoverable_ns=exposed_ns,
        evidence=tuple(evidence),
        signs=tuple(signs),
        during=case.within(case.selection.activity.exposed_copy),
    )


@once_per_case
def collectives(case: Case) -> Arrays:
    """The ops in the window, clipped to it. An unknown size or wait is 0 here, and is never shown."""
    start_ns, end_ns = case.window or (0, 0)
    return case.selection.arrays(f"""
        SELECT op, {parallelism_sql(case.selection)} AS kind, coalesce(p2p, false) AS p2p,
            coalesce(bytes, 0) AS bytes, coalesce(wait_ns, 0) AS wait_ns,
            coalesce(step, -1) AS step, greatest(start_ns, {start_ns}) AS start_ns,
            least(start_ns + dur_ns, {end_ns}) AS end_ns
        FROM collectives WHERE task_id IS NOT NULL AND start_ns < {end_ns} AND start_ns + dur_ns > {start_ns}
        ORDER BY start_ns""")


def time_of(ops: Arrays, chosen: np.ndarray) -> Intervals:
    return Intervals.union(ops["start_ns"][chosen], ops["end_ns"][chosen])
