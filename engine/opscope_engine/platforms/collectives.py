"""One vocabulary for communication, whichever library ran it."""

import re

_HCCL_PREFIX = "hcom_"
# The AI CPU runs other work under this suffix too, such as `batch_getAicpuKernel`.
_ON_AICPU = "(?i:reduce|gather|scatter|to_?all|broadcast|send|recv|receive).*AicpuKernel$"
_EXPERT_EXCHANGE = "MoeDistribute"

_COLLECTIVE = r"(all[_-]?(reduce|gather|to[_-]?all)|reduce[_-]?scatter)"
# At the start of a word, so that `small_reduce` is none.
_NAMED_FOR_COLLECTIVE = rf"(([\w-]*([_-]|shot))?{_COLLECTIVE}|\w*(?-i:All(?i:reduce|gather|toall)|ReduceScatter))"
_NAMESPACES = r"(\w+ )?((\w+|\(anonymous namespace\))::)*"
_MATMUL = r"(gemm|mat_?mul)"
# Tokens to experts and back: DeepEP and its forks, pplx, MORI, TensorRT-LLM and CANN.
_EXPERTS = (
    r"(intranode|internode(_ll)?|(deep|uccl|hybrid)_?ep\w*|pplx\w*)::(notify_|cached_notify_)?(dispatch|combine)"
    r"|(intranode|internode(_ll)?)::cached_notify|\bEp(Dispatch|Combine)\w*Kernel|\ba2a_(dispatch|combine)"
    r"|moe_?(A2A|Distribute_?)(Dispatch|Combine)"
)
_EXCHANGES = (
    rf"(?-i:^{_HCCL_PREFIX}|AivKernel$|{_ON_AICPU}|(^|/){_EXPERT_EXCHANGE})",
    rf"^{_NAMESPACES}([nrmx]ccl|msccl|oneccl|mscclpp::|ccl::)",
    # A framework's own operator types. Case tells MindSpore's `Broadcast` from XLA's local `broadcast`.
    r"^(neighborexchange(v2)?|(?-i:Broadcast|Send|Receive)|collective(reduce|gather|bcast(send|recv))(v\d)?)$",
    r"^(collective-(permute|broadcast)|async-collective|(?-i:send|recv))(-start|-done)?$",
    # Any function that is named for a collective. Its template arguments may name one that is only within a block.
    rf"^{_NAMESPACES}{_NAMED_FOR_COLLECTIVE}",
    r"multimem_\w*(reduce|broadcast)|cross_device_reduce|local_device_load_rmsnorm|quickreduce::",
    _EXPERTS,
    r"nvshmemi_|rocshmem::|barrier_on_stream_kernel|userbuffers_|(intranode|internode(_ll)?)::barrier",
)
_EXCHANGE = f"(?i){'|'.join(_EXCHANGES)}"
_FUSED = (
    rf"(?i)^{_NAMESPACES}\w*({_MATMUL}\w*({_COLLECTIVE}|_(rs|ar)(_|\b))|{_COLLECTIVE}\w*{_MATMUL}|DispatchFFNCombine)"
    r"|(\b|_)ag_gemm|Gemm\w*ReduceScatter|AGKernel|PersistentAsyncInputScheduler"
)
# Inductor names a kernel for the graph's nodes around it, a collective among them.
_LOCAL = r"^triton_(poi|red|per|tem|for)_|\bat::native::|get_dispatch_layout"
_NOT_ONLY_EXCHANGE = f"{_FUSED}|{_LOCAL}"

_OPERATOR = (
    r"(?i)^(record_param_comms$|c10d::|_?c10d_functional\w*::|symm_mem::|deep_?ep|Fused(Dispatch|Combine))"
    rf"|^(\w+::)?{_NAMED_FOR_COLLECTIVE}"
)

COMMUNICATION_WORDS = r"[nrh]ccl|hcom|gloo|all reduce|all gather|reduce scatter|all to all"
"""Words that show work to hold or launch communication, though not to be nothing else."""


def communicates(name: str) -> bool:
    """Whether a kernel's name or an operator's type says that it exchanges data with a peer, and is no matmul."""
    return re.search(_EXCHANGE, name) is not None and re.search(_NOT_ONLY_EXCHANGE, name) is None


def communicates_sql(name_sql: str) -> str:
    return f"(regexp_matches({name_sql}, '{_EXCHANGE}') AND NOT regexp_matches({name_sql}, '{_NOT_ONLY_EXCHANGE}'))"


def holds_communication(name: str) -> bool:
    """Whether a name is that of a matmul fused with a collective. Such a task is compute, but also waits for peers."""
    return re.search(_FUSED, name) is not None


def is_exchange_operator_sql(name_sql: str) -> str:
    """Whether a framework's operator launches communication, whatever its kernels are called."""
    return f"(regexp_matches({name_sql}, '{_OPERATOR}') AND NOT regexp_matches({name_sql}, '{_NOT_ONLY_EXCHANGE}'))"


def is_local_sql(name_sql: str) -> str:
    """Whether a kernel is compute even where a collective launched it, as one that packs its input is."""
    return f"regexp_matches({name_sql}, '{_NOT_ONLY_EXCHANGE}|{_MATMUL}|nvjet|Cijk_|cutlass')"


def is_hccl_sql(name_sql: str) -> str:
    """The part of `communicates_sql` that an Ascend table needs. It runs on every row, so few reach its regex."""
    return f"(prefix({name_sql}, '{_HCCL_PREFIX}') OR {is_hccl_kernel_sql(name_sql)})"


def is_hccl_kernel_sql(name_sql: str) -> str:
    """Whether it is the kernel that carries out an HCCL op, on the vector cores or the AI CPU."""
    return f"""CASE WHEN suffix({name_sql}, 'AicpuKernel') THEN regexp_matches({name_sql}, '{_ON_AICPU}')
        ELSE suffix({name_sql}, 'AivKernel') END"""


def exchanges_tokens_sql(op_type_sql: str) -> str:
    """Whether an Ascend operator sends tokens to the experts on other ranks, or back."""
    return f"prefix({op_type_sql}, '{_EXPERT_EXCHANGE}')"


# Matched against a name's letters. First match wins, so a name that contains another comes before it.
_OPS = {
    "sendrecv|sendreceive|collectivepermute": "send_receive",
    "reducescattercrossdevicestore|localdeviceloadrmsnorm|crossdevicereduce|quickreduce|collectivereduce": "all_reduce",
    "reducescatter|userbuffers.*gpur[rw]rs": "reduce_scatter",
    "allreduce|oneshotreduce": "all_reduce",
    "allgather|collectivegather|userbuffers.*gpur[rw]ag": "all_gather",
    "alltoall|all2all|moedistribute|dispatch|combine|cachednotify": "all_to_all",
    "userbuffers.*suminplace": "all_reduce",
    "broadcast|bcast": "broadcast",
    "barrier": "barrier",
    "send": "send",
    "recv|receive": "receive",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}


def collective_op_sql(name_sql: str) -> str:
    """SQL for the `op` that a name such as `hcom_allReduce_`, `all-reduce-start` or `_reduce_scatter_base` means."""
    letters = f"translate(lower({name_sql}), '_-', '')"
    cases = " ".join(f"WHEN regexp_matches({letters}, '{words}') THEN '{op}'" for words, op in _OPS.items())
    return f"CASE {cases} END"


def bus_factor_sql(op_sql: str, ranks_sql: str) -> str:
    """What turns an op's algorithm bandwidth into its bus bandwidth, as nccl-tests defines them."""
    others = f"({ranks_sql} - 1) / nullif({ranks_sql}, 0)"
    return f"""CASE WHEN {op_sql} = 'all_reduce' THEN 2 * {others}
        WHEN {op_sql} IN ('all_gather', 'reduce_scatter', 'all_to_all', 'gather', 'scatter') THEN {others}
        WHEN {op_sql} IN ('broadcast', 'reduce', 'send', 'receive', 'send_receive') THEN 1 END"""


# Megatron's descriptions, without `_GROUP` and `_GLOO`.
_ROLES = {
    "TENSOR_MODEL_PARALLEL": "tp",
    "PIPELINE_MODEL_PARALLEL": "pp",
    "MODEL_PARALLEL": "mp",
    "DATA_PARALLEL": "dp",
    "DATA_PARALLEL_WITH_CP": "dp_cp",
    "INTRA_PARTIAL_DATA_PARALLEL_WITH_CP": "dp_cp",
    "CONTEXT_PARALLEL": "cp",
    "EXPERT_MODEL_PARALLEL": "ep",
    "EXPERT_TENSOR_PARALLEL": "ep_tp",
    "EXPERT_DATA_PARALLEL": "ep_dp",
    "EMBEDDING": "embd",
    "POSITION_EMBEDDING": "pos_embd",
}
_MESH_ROLES = {"dp_shard": "dp", "dp_replicate": "dp", "fsdp": "dp", "dp_shard_cp": "dp_cp"}


def group_role(description: str) -> str | None:
    """The short name of a process group's purpose, from Megatron's or a device mesh's words. Others are kept."""
    if description in ("undefined", "default_pg", "mesh_default", ""):
        return None
    dimension = description.removeprefix("mesh_")
    return _ROLES.get(re.sub("_GROUP|_GLOO", "", description)) or _MESH_ROLES.get(dimension, dimension)
