"""SQL that turns the vendor's words, which differ from form to form, into ours."""

import re

from opscope_engine.counters.pipes import counter_name

_UNITS = {
    "AI_CORE": ("AI_CORE", "KERNEL_AICORE"),
    "AI_VECTOR_CORE": ("AI_VECTOR_CORE", "KERNEL_AIVEC", "AIV_SQE"),
    "MIX_AIC": ("MIX_AIC", "KERNEL_MIX_AIC"),
    "MIX_AIV": ("MIX_AIV", "KERNEL_MIX_AIV"),
    "AI_CPU": ("AI_CPU", "KERNEL_AICPU"),
    "DSA_SQE": ("DSA_SQE", "DSA"),
    "DVPP": ("DVPP",),
}
_COPY_TYPES = ("MEMCPY_ASYNC", "SDMA", "SDMA_SQE", "PCIE_DMA_SQE", "PCIE_DMA")

_COUNTER = re.compile(
    r"(?:ai[cv]_)?(?:total_cycles|(?:aicore_)?time_us|memory_bound|cube_utilization_pct|(?:cube|vector)_fops"
    r"|(?:mac|cube|vec|scalar|mte\d?|fixpipe|fixp2\w+|icache|ub|l0[abc]|l[12]|main_mem|gm|acess|control|bif)_\w*"
    r"(?:ratio|time_us|rate|bw\w*_gb_s|datas_kb\w*|instructions|number|pct\w*)"
    r"|(?:read|write)_main_memory_datas_kb|(?:r\d_)?(?:read|write|total)_(?:cache|local_l2|remote_l2|hit)_\w+"
    r"|(?:r0x|0x)[0-9a-f]+)"
)
_RENAMED_COUNTERS = {
    "aic_time_us": "aicore_time_us",
    "aic_total_time_us": "aicore_time_us",
    "total_time_us": "aicore_time_us",
    "aiv_total_time_us": "aiv_time_us",
    "cube_utilization": "cube_utilization_pct",
}


def counter_for(header: str) -> str | None:
    """The counter that a CSV header or database column stands for. None for any other, such as a user's own."""
    name = re.sub(r"(?<=_ratio)_extra$", "", counter_name(re.sub("[µμ]", "u", header)))
    name = re.sub(r"_time$", "_time_us", name)
    name = re.sub(r"(_bw(?:_cube|_vector|_scalar|_mte2?)?)$", r"\1_gb_s", name)
    name = re.sub(r"_datas$", "_datas_kb", name)
    name = _RENAMED_COUNTERS.get(name, name)
    return name if _COUNTER.fullmatch(name) and name != "time_us" else None


def unit_sql(task_type: str) -> str:
    cases = " ".join(f"WHEN '{word}' THEN '{unit}'" for unit, words in _UNITS.items() for word in words)
    return f"CASE upper({task_type}) {cases} END"


def is_copy_sql(task_type: str) -> str:
    return f"upper({task_type}) IN {_COPY_TYPES}"


def is_named_sql(name: str, task_type: str) -> str:
    """False for housekeeping: a task whose name is `N/A` or only its task type."""
    return f"({name} != 'N/A' AND {name} IS DISTINCT FROM {task_type})"


def kernel_kind_sql(name: str, task_type: str) -> str:
    """For a row of a kernel table. At level 0 only the name tells communication from compute."""
    return f"""CASE WHEN {task_type} IN ('HCCL', 'COMMUNICATION') OR prefix({name}, 'hcom_') THEN 'communication'
        ELSE 'compute' END"""


def op_type_sql(name: str) -> str:
    """The type that a name implies, for level 0: `aclnnMm_MatMulCommon_MatMulV2`, `trans_Cast_19`, `Conv2D17`."""
    leaf = f"regexp_replace({name}, '^.*/', '')"
    return f"""coalesce(nullif(CASE
        WHEN prefix({name}, 'hcom_') THEN regexp_extract({name}, '^hcom_[^_]*_?')
        WHEN regexp_matches({name}, '^aclnn.*_|_MemSet$') THEN regexp_extract({name}, '[^_]*$')
        WHEN regexp_matches({name}, 'V\\d$') THEN {leaf}
        ELSE regexp_replace({leaf}, '^trans_|(?:[-_]?(?:op)?\\d+)+$', '', 'g') END, ''), {name})"""


def shapes_sql(shapes: str) -> str:
    """The vendor wraps shapes in a second pair of quotes."""
    return f"""replace({shapes}, '"', '')"""
