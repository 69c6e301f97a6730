"""What kind of work a device does, and which remedies it uses already, as signs that actions are chosen by."""

from opscope_engine.core.sql import literal
from opscope_engine.query.profile import Selection, remembered

_IN_HOST_CALLS = {
    "training": r"^autograd::engine|^Optimizer\.step#",
    "serving": r"^execute_(new_|\d*_?context_)|^step\[[A-Z]|^\[Executor\] _forward_step",
    "sglang": r"^step\[[A-Z]|sglang/srt/",
    "vllm": r"^execute_(new_|\d*_?context_)|(^|/)vllm(_ascend)?/|^vllm::",
    "graphs": r"GraphLaunch|aclmdlRIExecute",
    "compiled": r"^Torch-Compiled Region|^CompiledFunction|^## Call CompiledFxGraph",
    "ddp": r"^DistributedDataParallel\.forward",
    "fsdp": r"^FSDP::|^FullyShardedDataParallel",
    "megatron": r"(^|/)megatron/",
    "sync-batch-norm": r"SyncBatchNorm",
    "fused-optimizer": r"^Optimizer\.step#\w*Fused|^aten::_fused_(adam|sgd)",
    "loader-workers": r"_MultiProcessingDataLoaderIter",
}
_IN_OPERATORS = {
    "training": r"Grad|Backprop|[dw]grad|_backward|_bwd|Adam",
    "serving": r"(?i)(FusedInfer|paged_?|IncreFlash|PromptFlash)Attention|reshape_?and_?cache|PaKvCache|MoeDistribute",
    "compiled": r"^triton_(poi|red|per)_",
    "fused-optimizer": r"(?i)Fused(Adam|Sgd|Optimizer)|Apply(Adam|Momentum)|AdamFunctor",
    "graphs": r"^CUDA graph$",
    # A profiler outside the framework does not record which it is.
    "pytorch": r"^(vectorized_|unrolled_)?elementwise_kernel|^multi_tensor_apply_kernel",
    "experts": r"(?i)moe|expert|grouped_?(matmul|gemm|mm)|gating|routing|deep_?ep|::dispatch|matmul_ogs",
    "torchrec": r"split_embedding|fbgemm",
    "data-sink": r"GetNext",
    "pinned": r"Pinned",
}
_PARALLELISMS = {
    **dict.fromkeys(("dp", "dp_cp", "ep_dp"), "data"),
    **dict.fromkeys(("tp", "ep_tp"), "tensor"),
    **dict.fromkeys(("ep", "exp", "tp_exp"), "expert"),
    **dict.fromkeys(("embd", "pos_embd"), "embedding"),
    "pp": "pipeline",
    "cp": "context",
}
"""By a group's role."""


@remembered
def workload(whole: Selection) -> frozenset[str]:
    """The names of the runtime and the accelerator are signs too."""
    facts = whole.facts
    signs = {facts.runtime, facts.accelerator, *_seen(whole, _IN_OPERATORS, "op_type", "op_totals")}
    if whole.has("host_spans"):
        signs |= _seen(whole, _IN_HOST_CALLS, "name", "span_sums")
    also = {
        "serving": signs & {"vllm", "sglang"},
        "graphs": whole.has("step_phases") or "data-sink" in signs,
        "megatron": any(group.role in ("embd", "mp") for group in facts.groups),
        "pipelined": whole.has("collectives") and whole.value("SELECT bool_or(p2p) FROM collectives"),
        "expandable": "expandable_segments:True" in facts.environment.get("PYTORCH_NPU_ALLOC_CONF", ""),
    }
    signs |= {sign for sign, holds in also.items() if holds}
    # A trainer that also generates takes a trainer's advice, and SGLang can write vLLM's step names beside its own.
    ruled_out = {"serving", "vllm", "sglang"} if "training" in signs else {"vllm"} if "sglang" in signs else set()
    return frozenset(signs - ruled_out)


def _seen(whole: Selection, patterns: dict[str, str], column: str, table: str) -> set[str]:
    tests = ", ".join(f"bool_or(regexp_matches({column}, {literal(pattern)}))" for pattern in patterns.values())
    [seen] = whole.rows(f"SELECT {tests} FROM (SELECT DISTINCT {column} FROM {table})")
    return {sign for sign, matched in zip(patterns, seen, strict=True) if matched}


def exchange_kind(selection: Selection) -> str:
    """What an all-to-all serves where its group does not say. A dense model has them too, to split its sequence."""
    signs = workload(selection.whole)
    return "lookup" if "torchrec" in signs else "expert" if "experts" in signs else "all-to-all"


def parallelism_sql(selection: Selection) -> str:
    """What a row of `collectives` serves: by its group's recorded role, else by its op and the workload."""
    signs, cases = workload(selection.whole), []
    for group in selection.facts.groups:
        if kind := _PARALLELISMS.get(group.role or ""):
            cases.append(f"WHEN group_name = {literal(group.name)} THEN '{kind}'")
    rest = "tensor" if "serving" in signs else "data" if "fsdp" in signs else "collectives"
    of_ddp = "op IN ('all_reduce', 'broadcast')" if "ddp" in signs else "false"
    return f"""CASE {" ".join(cases)} WHEN p2p THEN 'pipeline'
        WHEN op = 'all_to_all' THEN '{exchange_kind(selection)}'
        WHEN {of_ddp} THEN 'data' ELSE '{rest}' END"""
