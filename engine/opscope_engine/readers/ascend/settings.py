"""The named capture settings, chips and groups that the profiler records beside its data."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from opscope_engine.domain.captures import Capture, ProfileFile
from opscope_engine.domain.summary import ASCEND, Chip, Facts, Group
from opscope_engine.readers.ascend.identity import dig, natural, settings_in
from opscope_engine.readers.ascend.roles import SIDE_FOLDER
from opscope_engine.readers.contract import Recording
from opscope_engine.store.staging import Staging

_ENVIRONMENT = (
    *("ASCEND_GLOBAL_LOG_LEVEL", "ASCEND_LAUNCH_BLOCKING", "ACLNN_CACHE_LIMIT", "HOST_CACHE_CAPACITY"),
    *("HCCL_RDMA_TC", "HCCL_RDMA_SL", "HCCL_ALGO", "PYTORCH_NPU_ALLOC_CONF"),
)
_PARALLEL_SIZES = {
    "tensor_parallel": "tensor_model_parallel_size",
    "pipeline_parallel": "pipeline_model_parallel_size",
    "data_parallel": "data_parallel_size",
    "context_parallel": "context_parallel_size",
    "expert_parallel": "expert_model_parallel_size",
}
_METRIC_GROUPS = {
    "ACL_AICORE_PIPE_UTILIZATION": "PipeUtilization",
    "PipeUtilizationExct": "PipeUtilization",
    "PipelineExecuteUtilization": "PipeUtilization",
    "ACL_AICORE_ARITHMETIC_UTILIZATION": "ArithmeticUtilization",
    "ACL_AICORE_MEMORY_BANDWIDTH": "Memory",
    "ACL_AICORE_L0B_AND_WIDTH": "MemoryL0",
    "ACL_AICORE_MEMORY_UB": "MemoryUB",
    "ACL_AICORE_MEMORY_ACCESS": "MemoryAccess",
    "ACL_AICORE_RESOURCE_CONFLICT_RATIO": "ResourceConflictRatio",
    "ACL_AICORE_L2_CACHE": "L2Cache",
    "ACL_AICORE_NONE": "none",
}
_CHIPS_BY_PLATFORM = {
    0: "Ascend310",
    1: "Ascend910",
    4: "Ascend310P",
    5: "Ascend910B",
    7: "Ascend310B",
    15: "Ascend950",
}
_MAX_SETTING_CHARACTERS = 200
_MAX_CORES = 4096


def read_settings(capture: Capture, staging: Staging) -> Recording:
    recording = Recording(Facts(capture.rank, _runtime(capture), ASCEND, "totals"))
    for role, take in (("sample", _take_sample), ("profiler_info", _take_info), ("profiler_metadata", take_metadata)):
        for file in capture.having(role)[:1]:
            take(_noted_settings(file, staging), recording.facts)
    for file in capture.having("device_info"):
        if file.path.parent.name != "host":
            recording.chips[device_of(file)] = _chip(_noted_settings(file, staging))
    return recording


def device_of(file: ProfileFile) -> int | None:
    """The device whose folder holds the file."""
    folders = (SIDE_FOLDER.fullmatch(folder) for folder in file.path.parts[-3:-1])
    return next((natural(match[1]) for match in folders if match), None)


def name_chip(recording: Recording, device: int | None, name: str) -> None:
    """A database knows the chip's family, and nothing else about it."""
    recording.chips[device] = replace(recording.chips.get(device, Chip()), name=name[:_MAX_SETTING_CHARACTERS])


def take_metadata(metadata: Mapping[str, Any], facts: Facts) -> None:
    """From `profiler_metadata.json`, or the same keys in a database."""
    recorded = {name: dig(metadata, "ENV_VARIABLES", name) for name in _ENVIRONMENT}
    facts.environment |= _as_text(recorded)
    facts.settings |= _as_text({name: dig(metadata, "distributed_args", key) for name, key in _PARALLEL_SIZES.items()})
    groups = metadata.get("parallel_group_info")
    if isinstance(groups, dict):
        facts.groups = [group for name in groups if (group := _group(name, groups[name]))]
    sizes = [natural(dig(metadata, "distributed_args", "world_size")), facts.world_size]
    facts.world_size = max(filter(None, [*sizes, *(max(group.ranks) + 1 for group in facts.groups)]), default=None)


def group_hash(name: str) -> str:
    """The number that stands for a group's name in `communication.json`, and whose end is in each op's name."""
    if name.isdecimal():
        return name
    high = low = 0
    for byte in name.encode(errors="replace"):
        high, low = (high * 29 + byte) % 2**32, (low * 131 + byte) % 2**32
    return str(high << 32 | low)


def _group(name: str, info: object) -> Group | None:
    listed, role = dig(info, "global_ranks"), dig(info, "group_name")
    ranks = [rank for rank in map(natural, listed) if rank is not None] if isinstance(listed, list) else []
    return Group(group_hash(name), role if isinstance(role, str) else None, ranks) if ranks else None


def _noted_settings(file: ProfileFile, staging: Staging) -> dict[str, Any]:
    settings = settings_in(file)
    if not settings:
        staging.note(f"{file.path.name} holds no readable settings, and was left out.")
    return settings


def _runtime(capture: Capture) -> str:
    paths = [file.path for _, file in capture.files]
    if any("ascend_mindspore" in path.name or "_ascend_ms" in "/".join(path.parts[-5:]) for path in paths):
        return "mindspore"
    of_torch = ("profiler_info", "kernel_details", "trace_view", "ascend_pytorch")
    exported = any(path.name.startswith(of_torch) or path.parent.name == "ASCEND_PROFILER_OUTPUT" for path in paths)
    return "torch_npu" if exported else "msprof"


def _take_info(info: Mapping[str, Any], facts: Facts) -> None:
    experimental = dig(info, "config", "experimental_config")
    facts.synthetic |= info.get("synthetic") is True
    if "ms_version" in info:
        facts.runtime = "mindspore"
    facts.settings |= _level_and_metrics(
        dig(experimental, "_profiler_level") or dig(experimental, "profiler_level"),
        dig(experimental, "_aic_metrics") or dig(experimental, "aic_metrics"),
    )
    switches = ("record_shapes", "with_stack", "with_modules", "profile_memory")
    facts.settings |= _as_text({name: dig(info, "config", "common_config", name) for name in switches})
    facts.settings |= _as_text({name: info.get(name) for name in ("cann_version", "torch_npu_version", "ms_version")})


def _take_sample(sample: Mapping[str, Any], facts: Facts) -> None:
    facts.synthetic |= sample.get("synthetic") is True
    level = sample.get("prof_level") or sample.get("profLevel")
    facts.settings |= _level_and_metrics(level, sample.get("ai_core_metrics") or None)


def _level_and_metrics(level: object, metrics: object) -> dict[str, str]:
    """A level is spelled `Level1`, `level1` or `l1`."""
    return _as_text({"level": natural(str(level)[-1:]), "metrics": _METRIC_GROUPS.get(str(metrics), metrics)})


def _as_text(values: Mapping[str, object]) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)[:_MAX_SETTING_CHARACTERS]
        for name, value in values.items()
        if isinstance(value, str | int)
    }


def _chip(info: Mapping[str, Any]) -> Chip:
    device = dig(info, "DeviceInfo", 0)
    platform = natural(info.get("platform_version"))
    return Chip(
        None if platform is None else _CHIPS_BY_PLATFORM.get(platform),
        natural(dig(device, "ai_core_num"), _MAX_CORES) or None,
        natural(dig(device, "aiv_num"), _MAX_CORES) or None,
        float(natural(str(dig(device, "aic_frequency")).partition(".")[0]) or 0) or None,
    )
