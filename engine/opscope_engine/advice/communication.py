"""The rule about communication that compute does not hide, with an action for each kind of parallelism."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from opscope_engine.advice.case import USUAL_SHARE, Case, DeviceRule
from opscope_engine.advice.finding import MOST_NAMED, Collectives, Diagnosis, Evidence, Operators
from opscope_engine.advice.idle_time import judged_share
from opscope_engine.advice.rule import Answer, only
from opscope_engine.advice.transfers import MERGE, by_op, collectives, in_slow_transfers, time_of
from opscope_engine.advice.workload import exchange_kind, parallelism_sql
from opscope_engine.analysis.cluster.matching import match_collectives
from opscope_engine.analysis.cluster.members import cluster_of
from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.core.intervals import Intervals
from opscope_engine.core.units import rough_duration
from opscope_engine.platforms.collectives import collective_op_sql
from opscope_engine.store.database import Arrays

_EXPOSED = "Exposed communication"
_MANY_OPS = 100
_OVERLAPPED_SHARE = 0.1
_LEAST_PART_SHARE = 0.05
# A dispatch and its combine move the same tokens, so neither takes this much longer without waiting.
_LATE_DISPATCH_RATIO = 3

# Time in which two kinds are exposed goes to the earlier: a posted receive may only be waiting its turn.
_KINDS = {
    "tensor": "Tensor-parallel collectives",
    "expert": "All-to-all with the experts",
    "lookup": "All-to-all of embedding lookups",
    "all-to-all": "All-to-all",
    "context": "Context-parallel exchange",
    "data": "Data-parallel collectives",
    "embedding": "Embedding all-reduce between stages",
    "collectives": "Collectives",
    "pipeline": "Pipeline send and receive waiting",
}

# Whole tasks, since one that a range cuts would seem quick.
_COMMUNICATION_BY_TYPE = """SELECT op_type, sum(dur_ns) FROM tasks
    WHERE kind = 'communication' AND task_id IN (SELECT task_id FROM selected WHERE kind = 'communication')
    GROUP BY op_type"""

_OVERLAP = {
    "pipeline serving": "Keep every stage busy: serve more requests at once, and give the stages equal work.",
    # Megatron-LM 000c4ac, megatron/training/arguments.py, for every flag of Megatron's here.
    "pipeline|early-stage": "Shrink the bubble: run more micro-batches a step, give the stages equal work, and "
    "interleave them (--num-virtual-stages-per-pipeline-rank in Megatron), which can also hide sends and receives.",
    "tensor serving": "Each layer waits for these. Use the smallest tensor-parallel size that fits the model, within "
    "one node, and scale out with replicas.",
    # MindSpeed fad5ae8, docs/en/features/mc2.md
    "tensor torch_npu": "Fuse them with their matmuls: --use-ascend-mc2 with --sequence-parallel in MindSpeed (not for "
    "MoE models, nor on Atlas 900 A3). Keep the group within one node, and as small as memory allows.",
    "tensor pytorch": "Overlap them with their matmuls: --tp-comm-overlap with --sequence-parallel in Megatron, on "
    "Transformer Engine. Keep the group within one node, and as small as memory allows.",
    "tensor": "Keep the tensor-parallel group within one node, and as small as memory allows.",
    "late-dispatch": "Find the rank that reaches these layers late: compare the ranks' batches, attention and hosts. "
    "Uneven experts would show in the combine instead.",
    # vLLM 0135b5b, docs/design/dbo.md; sglang 0.5.10, srt/server_args.py
    "expert vllm GPU": "Even out the experts' load, since all ranks wait for the busiest. With --data-parallel-size "
    "over 1 and --enable-expert-parallel, --enable-dbo hides one half-batch's exchange under the other's compute.",
    "expert sglang": "Even out the experts' load with --enable-eplb, since all ranks wait for the busiest. With a "
    "--moe-a2a-backend, --enable-two-batch-overlap hides one half-batch's exchange under the other's compute.",
    "expert serving": "All ranks wait for the busiest, so even out their tokens and the experts' load. Then hide one "
    "half-batch's exchange under the other's compute, if the engine can.",
    # MindSpeed fad5ae8, docs/en/features/megatron_moe/megatron-moe-alltoall-overlap-comm.md
    "expert megatron torch_npu": "Even out the experts' load, and overlap the exchange: --moe-alltoall-overlap-comm "
    "with --moe-token-dispatcher-type alltoall and --moe-grouped-gemm in MindSpeed. It takes more memory.",
    # megatron-core 0.16.1, transformer/transformer_config.py
    "expert pytorch megatron": "Even out the experts' load, and overlap the exchange with "
    "--overlap-moe-expert-parallel-comm. It needs the alltoall or flex dispatcher, no full recomputation, and virtual "
    "stages in a pipeline.",
    "expert|all-to-all": "All ranks wait for the one with the most to send or compute, so even that out. Keep the "
    "group within one node, and run another micro-batch's compute beside the exchange.",
    # torchrec 1.9.2, distributed/train_pipeline/train_pipelines.py and distributed/fbgemm_qcomm_codec.py
    "lookup": "Shard the tables so that ranks do equal lookups, and send 16-bit values (QCommsConfig in TorchRec). "
    "TrainPipelineSparseDist, if it is not in use, hides the exchange of the next batch's ids.",
    "context": "Give each rank more of the sequence, with a smaller context-parallel size, so that attention lasts "
    "long enough to hide the exchange.",
    "embedding": "The first and last stages add up the gradients of the embedding that they share, once a step. More "
    "micro-batches a step make that rarer. Untying the weights removes it, but changes the model.",
    # torch 2.14.1, nn/parallel/distributed.py, distributed/algorithms/ddp_comm_hooks and distributed/fsdp
    "data|collectives CPU": "Exchange gradients less often: accumulate several batches (under no_sync() in DDP), or "
    "use larger ones. Leave the communication threads a core of their own.",
    "data pytorch|torch_npu !overlapped|ddp|fsdp": "Hide them under compute: in Megatron, with --overlap-grad-reduce. "
    "With --use-distributed-optimizer, add --overlap-param-gather.",
    "data fsdp": "Gather the next layers earlier (set_modules_to_forward_prefetch in FSDP2), or give each rank more "
    "compute between gathers, with a larger batch.",
    "data ddp": "DDP already starts them during the backward pass, so send less: accumulate several batches under "
    "no_sync(), or halve float32 gradients with register_comm_hook and bf16_compress_hook.",
    # mindspore 2.10.0, context.py
    "data|collectives mindspore !overlapped|many|small-transfers": "Split the gradient all-reduce so that its first "
    "parts run during the backward pass: all_reduce_fusion_config in set_auto_parallel_context.",
    "data overlapped": "They overlap with compute already, so exchange less often: accumulate more micro-batches.",
    "data": "Start the gradient exchange during the backward pass, on a stream of its own, or accumulate more "
    "micro-batches a step.",
    "many": "",
    "serving": "In a server these are nearly always tensor-parallel. Use the smallest size that fits the model.",
    "totals": "Totals do not tell what these serve. Open a capture that has single tasks to see each op.",
    "any": "What these serve was not recorded, so open them to see what launches each. If it is a gradient exchange, "
    "accumulate more micro-batches a step, or start it during the backward pass.",
}


@DeviceRule.of(
    "exposed-communication",
    {
        "minor": "",
        "first-op": "Capture three steps or more, on all ranks. If only the first waits so long, nothing needs fixing.",
        "late-rank !late-dispatch": "First find the rank that arrives late: open several steps of all ranks together.",
    },
    only("many", MERGE),
    {"minor": "This is a small part. In the app, open it to see what launches each op.", **only("!first-op", _OVERLAP)},
    behind=Collectives(ALL_TASKS),
)
def exposed_communication(case: Case) -> Answer:
    time = case.time
    if time is None:
        return _from_operator_totals(case) if case.selection == case.selection.whole else None
    if (share := judged_share(case, exposed_ns := time.exposed_communication_ns)) < USUAL_SHARE:
        return None
    parts = _parts(case) if case.window else [_from_totals(case, exposed_ns)]
    parts = sorted((part for part in parts if part.recoverable_ns), key=lambda part: -part.recoverable_ns)
    recoverable_ns = sum(part.recoverable_ns for part in parts)
    if judged_share(case, recoverable_ns) < USUAL_SHARE:
        return None
    hidden = "{hidden_ns} more" if time.hidden_communication_ns else "none"
    figures = {"exposed_ns": exposed_ns, "share": share, "hidden_ns": time.hidden_communication_ns}
    only_that = "Only communication runs for {exposed_ns}, {share} of the time; "
    evidence = [Evidence(f"{only_that}{hidden} is hidden.", **figures)]
    if others_ns := exposed_ns - recoverable_ns:
        evidence.append(Evidence("Other findings explain {others_ns}, which is not counted here.", others_ns=others_ns))
    if len(parts) == 1:
        [part] = parts
        return replace(part, summary=_EXPOSED, subject=part.summary.lower(), evidence=(*evidence, *part.evidence))
    return Diagnosis(
        summary=_EXPOSED,
        subject=", ".join(f"{_in_a_word(part)} {rough_duration(part.recoverable_ns)}" for part in parts[:2]),
        recoverable_ns=recoverable_ns,
        evidence=tuple(evidence),
        during=case.within(case.selection.activity.exposed_communication),
        worst=parts[0].during.longest if parts[0].during else None,
        parts=tuple(parts),
    )


def _in_a_word(part: Diagnosis) -> str:
    return "opening wait" if "first-op" in part.signs else part.signs[0]


def _parts(case: Case) -> list[Diagnosis]:
    """A part for each kind of parallelism. Kinds that take little time go with the collectives of no known kind."""
    ops = collectives(case)
    left = case.within(case.selection.activity.exposed_communication) - in_slow_transfers(case)
    of_kind = {kind: ops["kind"] == kind for kind in _KINDS}
    for kind in _KINDS.keys() - {"collectives", "pipeline"}:
        if (left & time_of(ops, of_kind[kind])).length_ns < _LEAST_PART_SHARE * left.length_ns:
            of_kind["collectives"] |= of_kind.pop(kind)
    exposed = {}
    for kind, chosen in of_kind.items():
        exposed[kind] = left & time_of(ops, chosen)
        left -= exposed[kind]
    exposed["collectives"] |= left
    # A late rank or a slow link takes its time out of every kind of collective alike.
    collective_ns = sum(time.length_ns for kind, time in exposed.items() if kind != "pipeline")
    kept, total_ns = _less_ranks(case, collective_ns), sum(time.length_ns for time in exposed.values())
    parts = []
    for kind, time in exposed.items():
        if time:
            part = _part(case, kind, {name: column[of_kind[kind]] for name, column in ops.items()}, time)
            own_ns = time.length_ns if kind == "pipeline" else time.length_ns * kept // collective_ns
            minor = ("minor",) if time.length_ns < _LEAST_PART_SHARE * total_ns else ()
            parts.append(replace(part, recoverable_ns=own_ns, signs=(*part.signs, *minor)))
    return parts


def _part(case: Case, kind: str, ops: Arrays, exposed: Intervals) -> Diagnosis:
    lengths, remarks = ops["end_ns"] - ops["start_ns"], {}
    if kind == "pipeline":
        if "stage-imbalance" in case.of_job:
            remarks["unequal"] = "The stages are unequal: see stage-imbalance, whose saving is part of this."
    elif len(lengths):
        remarks = _waiting(case, ops, lengths)
        if kind == "expert":
            remarks |= _late_dispatch(case.selection.rows(_COMMUNICATION_BY_TYPE))
        if kind == "embedding":
            remarks = _early_stage(case, ops, exposed) or remarks
        per_step = len(lengths) // max(case.steps, 1)
        # Where sizes are unknown, `small-transfers` cannot run, and the count is the only sign.
        if kind in ("data", "collectives") and not ops["bytes"].any() and case.steps and per_step >= _MANY_OPS:
            remarks["many"] = Evidence("That is {per_step} a step, so they are probably small.", per_step=per_step)
    own = time_of(ops, np.ones(len(lengths), np.bool_))
    overlapped = (own & case.selection.activity.compute).length_ns > _OVERLAPPED_SHARE * own.length_ns
    return Diagnosis(
        summary="One long wait as the capture opens" if "first-op" in remarks else _KINDS[kind],
        recoverable_ns=exposed.length_ns,
        evidence=(by_op(ops, np.ones(len(lengths), np.bool_), exposed), *remarks.values()),
        signs=(kind, *remarks, "overlapped" if overlapped else "serial"),
        behind=Collectives(_ops_of(case, ops)),
        during=exposed,
    )


def _ops_of(case: Case, ops: Arrays) -> TaskFilter:
    kinds = ", ".join(f"'{kind}'" for kind in sorted(set(ops["kind"].tolist()))) or "NULL"
    return TaskFilter(
        f"task_id IN (SELECT task_id FROM collectives WHERE {parallelism_sql(case.selection)} IN ({kinds}))"
    )


def _waiting(case: Case, ops: Arrays, lengths: np.ndarray) -> dict[str, str]:
    """The sign, if any, that some collectives wait for a peer more than they move data, with its evidence."""
    total_ns, wait_ns, longest = lengths.sum(), np.minimum(ops["wait_ns"], lengths).sum(), np.argmax(lengths)
    missing = case.of_job.get("uncaptured-straggler")
    explained = "straggler" in case.of_job or (missing and 2 * missing.recoverable_ns >= wait_ns)
    sign = "waiting" if explained else "late-rank"
    if len(lengths) > 2 and 2 * lengths[longest] > total_ns and 2 * ops["bytes"][longest] <= ops["bytes"].sum():
        alone = "One op alone takes {longest_ns}. "
        if ops["start_ns"][longest] == collectives(case)["start_ns"][0] and _opens_capture(case):
            late_start = "It is the first, so a peer may only have started its profiler later."
            return {"first-op": Evidence(alone + late_start, longest_ns=lengths[longest])}
        return {sign: Evidence(alone + "That suggests a wait for a peer.", longest_ns=lengths[longest])}
    if 2 * wait_ns > total_ns:
        return {sign: Evidence("{share:0} of their time is spent waiting for peers.", share=wait_ns / total_ns)}
    return {}


def _early_stage(case: Case, ops: Arrays, exposed: Intervals) -> dict[str, str]:
    """The last stage ends its backward pass first, and then spends its bubble in the embedding's all-reduce."""
    profile = case.selection.profile
    if not case.window or not profile.selections[1:]:
        return {}
    matches, member = match_collectives(profile), cluster_of(profile).members.index(case.selection.whole)
    # `ops` are clipped to the window.
    own = (matches.member == member) & np.isin(matches.start_ns.clip(min=case.window.start_ns), ops["start_ns"])
    starts = matches.start_ns[own]
    wait_ns = (Intervals.union(starts, starts + matches.wait_ns[own]) & exposed).length_ns
    early = "In {wait_ns} of that it waits for the other stage to arrive, which is part of the pipeline's bubble."
    return {"early-stage": Evidence(early, wait_ns=wait_ns)} if 2 * wait_ns > exposed.length_ns else {}


def _late_dispatch(totals: Sequence[tuple[str, int]]) -> dict[str, str]:
    """The sign, if any, that ranks wait for one another before the experts run, from each kernel's total time."""
    dispatch_ns, combine_ns = (sum(ns for name, ns in totals if way in name.lower()) for way in ("dispatch", "combine"))
    if not dispatch_ns > _LATE_DISPATCH_RATIO * combine_ns > 0:
        return {}
    longer = "Dispatch takes {dispatch_ns} and combine {combine_ns} for the same tokens, so most is probably waiting."
    return {"late-dispatch": Evidence(longer, dispatch_ns=dispatch_ns, combine_ns=combine_ns)}


def _opens_capture(case: Case) -> bool:
    """Whether no communication was recorded before the time that is judged."""
    earlier = case.selection.activity.communication.starts[:1]
    return case.window is not None and not (earlier < case.window.start_ns).any()


def _from_totals(case: Case, exposed_ns: int) -> Diagnosis:
    """Totals do not split the exposed time, so the action is for the kind that runs longest."""
    step = case.selection.step
    kind = case.selection.value(f"""
        SELECT {parallelism_sql(case.selection)} FROM collectives WHERE {"true" if step is None else f"step = {step}"}
        GROUP BY 1 ORDER BY sum(dur_ns) DESC, 1 LIMIT 1""")
    return Diagnosis(
        summary=f"Mostly {_KINDS[kind].lower()}" if kind not in (None, "collectives") else "Collectives",
        recoverable_ns=_less_ranks(case, exposed_ns),
        evidence=("Only totals were recorded, so it cannot be split by op.",),
        signs=(kind or "collectives", "totals"),
    )


def _from_operator_totals(case: Case) -> Diagnosis | None:
    rows = case.selection.records(f"""
        SELECT op_type AS name, sum(total_ns)::BIGINT AS total_ns, {collective_op_sql("op_type")} AS op
        FROM op_totals WHERE kind = 'communication' GROUP BY op_type ORDER BY 2 DESC, 1""")
    if (sum_ns := sum(row["total_ns"] for row in rows)) <= USUAL_SHARE * case.window_ns:
        return None
    named = [Evidence("{name} {total_ns}", **row) for row in rows[:MOST_NAMED]]
    total = Evidence("Its durations add up to {sum_ns}: {by_op}.", sum_ns=sum_ns, by_op=named)
    kind = exchange_kind(case.selection) if rows[0]["op"] == "all_to_all" else "collectives"
    remarks = _late_dispatch([(row["name"], row["total_ns"]) for row in rows]) if kind == "expert" else {}
    return Diagnosis(
        summary="Communication, which may be exposed",
        recoverable_ns=sum_ns,
        evidence=(total, "Totals do not tell how much of that is hidden.", *remarks.values()),
        signs=(kind, *remarks, "totals"),
        behind=Operators(ALL_TASKS.where(kind="communication")),
    )


def _less_ranks(case: Case, exposed_ns: int) -> int:
    """The exposed time, without what a late rank or a slow link explains."""
    own = case.selection.whole
    explained_ns = sum(
        found.recoverable_ns
        for found in case.of_job.values()
        if found.rule in ("slow-link", "uncaptured-straggler")
        or (found.rule == "straggler" and found.selection.whole != own)
    )
    return max(exposed_ns - explained_ns, 0)
