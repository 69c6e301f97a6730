"""What `visualize_data.bin` says of a run on a chip, as the counters that the tables beside it would have."""

import re
from collections.abc import Iterator
from typing import Any

from opscope_engine.platforms.counters.pipes import core_time_counter, side_prefix
from opscope_engine.readers.msprof_op.launch import LaunchRecord, figure, listed, objects, text, whole
from opscope_engine.readers.msprof_op.records import Records, RecordType

_INFO_KEYS = ("name", "op_type", "duration", "block_dim", "mix_block_dim", "device_id", "cur_freq", "rated_freq")
_PIPES = {"MTE1": "mte1", "MTE2": "mte2", "MTE3": "mte3", "FIXP": "fixpipe", "Scalar": "scalar"}
_CUBE_ONLY_PIPES = ("mte1", "fixpipe")
_UNITS = {"Cube": "cube", "Vector": "vec", "Vector1": "vec"}

_CYCLE_SHARES = {
    "Cube FP": "cube_fp16_ratio",
    "Cube INT": "cube_int8_ratio",
    "Cube Wait": "cube_wait_ratio",
    "Vector FP32": "vec_fp32_ratio",
    "Vector FP16": "vec_fp16_ratio",
    "Vector All Block": "vec_total_cflt_ratio",
    "Vector Bank Group Conflict Block": "vec_bankgroup_cflt_ratio",
    "Vector Bank Conflict Block": "vec_bank_cflt_ratio",
    "Vector VALU Resource Conflict Block": "vec_resc_cflt_ratio",
    "Vector MTE Urgent Request Block": "vec_mte_cflt_ratio",
}
_OPERATIONS = {"Cube Compute Data Size": "cube_fops", "Vector Compute Data Size": "vec_fops"}

_BANDWIDTHS = {
    2: "l1_write_bw",
    4: "l0a_write_bw",
    5: "l0b_write_bw",
    6: "l0a_read_bw",
    7: "l0b_read_bw",
    8: "l0c_write_bw_cube",
    11: "l0c_read_bw_cube",
    12: "gm_to_ub_bw",
    13: "ub_to_gm_bw",
    14: "ub_read_bw_vector",
    15: "ub_write_bw_vector",
}
"""By the id of a memory path. Ids from 16 repeat those from 12, for a block's second vector core."""
_VOLUMES = {
    2: ("gm_to_l1_datas_kb", 256),
    3: ("l1_to_gm_datas_kb_estimate", 128),
    9: ("l0c_to_l1_datas_kb", 128),
    10: ("l0c_to_gm_datas_kb", 128),
    12: ("gm_to_ub_datas_kb", 128),
    13: ("ub_to_gm_datas_kb", 128),
}
"""Likewise, each with the bytes of one request."""
_MEMORY_REQUEST_BYTES = 128


class _Core:
    """Writes one core's counters. Those of a mix kernel are shares of the task's time, and not of the core's own."""

    def __init__(self, launch: LaunchRecord, name: str) -> None:
        self.launch, self.name, self.prefix = launch, name, side_prefix(name)
        self.time_us = launch.cores[name].get(core_time_counter(self.prefix), 0)
        is_mix = launch.facts.get("core_kind") == "mix"
        self.base_us = launch.facts.get("dur_ns", 0) / 1000 if is_mix else self.time_us

    def count(self, counter: str, value: object) -> None:
        self.launch.count(self.name, f"{self.prefix}_{counter}", figure(value))

    def volume(self, counter: str, requests: object, request_bytes: int) -> None:
        if (count := figure(requests)) is not None:
            self.launch.count(self.name, counter, count * request_bytes / 1024)

    def _time_us(self, cycles: object) -> float | None:
        count, total = figure(cycles), self.launch.cores[self.name].get(f"{self.prefix}_total_cycles")
        return count / total * self.time_us if count is not None and total else None

    def share(self, counter: str, time_us: float | None) -> None:
        if time_us is not None and self.base_us:
            self.count(counter, time_us / self.base_us)

    def cycle_share(self, counter: str, cycles: object) -> None:
        self.share(counter, self._time_us(cycles))

    def busy(self, pipe: str, cycles: object) -> None:
        self.count(f"{pipe}_time_us", self._time_us(cycles))
        self.cycle_share(f"{pipe}_ratio", cycles)


def read_visualized(records: Records, launch: LaunchRecord) -> None:
    kinds = (kind for kind in RecordType if kind >= RecordType.INFO)
    found = {kind: records.json(kind) for kind in kinds}
    info = found[RecordType.INFO]
    launch.learn_info(*map(info.get, _INFO_KEYS))
    launch.learn(soc=text(info.get("soc")), remarks=list(dict.fromkeys(_remarks(found))) or None)
    for name, time_us in _core_times(info):
        launch.count(name, core_time_counter(side_prefix(name)), figure(time_us))

    has_l2 = any("_cache_hit" in counter for counters in launch.cores.values() for counter in counters)
    for block in objects(found[RecordType.MEMORY_MAP], "core_memory_map"):
        _read_memory_map(block, launch)
    for block in objects(found[RecordType.MEMORY_TABLES], "table_per_block"):
        for table in objects(block, "table_detail"):
            if core := _core(launch, block.get("block_id"), table.get("table_name")):
                _read_table(table, core, with_l2=not has_l2)
    # Where both records have a name, the first has its cycles and the second a count of instructions.
    for kind, key in ((RecordType.LOAD_SHARES, "origin_value"), (RecordType.LOAD_COUNTS, "value")):
        for item in objects(found[kind], "subblock_detail"):
            if core := _core(launch, item.get("block_id"), item.get("block_type")):
                _read_load(str(item.get("name")), item.get(key), core)


def _remarks(found: dict[RecordType, dict[str, Any]]) -> Iterator[str]:
    holders = [
        *found.values(),
        *objects(found[RecordType.MEMORY_MAP], "core_memory_map"),
        *objects(found[RecordType.MEMORY_TABLES], "table_per_block"),
    ]
    for holder in holders:
        for advice in listed(holder, "advice") or [holder.get("advice")]:
            yield from filter(None, (re.sub(r"^\s*\d+\)", "", row).strip() for row in (text(advice) or "").split("\n")))


def _core_times(info: dict[str, Any]) -> Iterator[tuple[str, object]]:
    def name(block: object, kind: object) -> str:
        found = re.match(r"(cube|vector)(\d?)", str(kind).lower())
        return f"block {whole(block) or 0}" + (f" {found[1]}{found[2] or 0}" if found else "")

    mixed = info.get("mix_block_detail")
    for block, *times in filter(None, (listed(row, "value") for row in objects(mixed, "row"))):
        yield from zip((name(block, head) for head in listed(mixed, "head_name")[1:]), times, strict=False)
    for row in objects(info.get("block_detail"), "row"):
        if len(values := listed(row, "value")) >= 2:
            yield name(values[0], values[1] if len(values) > 2 else info.get("op_type")), values[-1]
    for row in objects(info, "block_detail"):
        yield name(row.get("block_id"), row.get("core_type", info.get("op_type"))), row.get("duration")


def _core(launch: LaunchRecord, block: object, label: object) -> _Core | None:
    """The core that a label such as `Pipe Vector Core1` names. One that names none stands for the block's first."""
    found = re.search(r"(cube|vector)(?: core)?(\d?)", str(label).lower())
    kinds = [f" {found[1]}{found[2] or 0}", ""] if found else [" cube0", " vector0", ""]
    names = (f"block {whole(block)}{kind}" for kind in kinds)
    return next((_Core(launch, name) for name in names if name in launch.cores), None)


def _read_memory_map(block: dict[str, Any], launch: LaunchRecord) -> None:
    number = block.get("core_no")
    for label, pipe in _UNITS.items():
        if isinstance(unit := block.get(label), dict) and (core := _core(launch, number, label)):
            core.count("total_cycles", unit.get("total_cycles"))
            core.busy(pipe, unit.get("cycle"))
    for unit in objects(block, "memory_unit"):
        path = whole(unit.get("memory_path")) or 0
        label, path = ("cube", path) if path < 12 else ("vector0", path) if path < 16 else ("vector1", path - 4)
        if core := _core(launch, number, label):
            if path in _BANDWIDTHS:
                core.count(f"{_BANDWIDTHS[path]}_gb_s", unit.get("bandwidth"))
            # The size of a request is known only for this family.
            if path in _VOLUMES and str(block.get("soc")).startswith("910"):
                core.volume(_VOLUMES[path][0], unit.get("request"), _VOLUMES[path][1])


def _read_table(table: dict[str, Any], core: _Core, with_l2: bool) -> None:
    for row in objects(table, "row"):
        name, (first, second, third, *_) = str(row.get("name")), [*listed(row, "value"), None, None, None]
        if (pipe := _PIPES.get(name)) and not (core.prefix == "aiv" and pipe in _CUBE_ONLY_PIPES):
            core.busy(pipe, second)
            core.cycle_share(f"{pipe}_wait_ratio", third)
            core.count(f"{pipe}_instructions", None if pipe == "scalar" else first)
        elif found := re.fullmatch("(Read|Write) Main Memory", name):
            core.volume(f"{found[1].lower()}_main_memory_datas_kb", first, _MEMORY_REQUEST_BYTES)
        elif (found := re.fullmatch("L2 Cache (Read|Write)", name)) and with_l2:
            # These are the whole block's, so they have no side.
            core.launch.count(core.name, f"{found[1].lower()}_cache_hit", figure(first))
            core.launch.count(core.name, f"{found[1].lower()}_cache_miss_allocate", figure(second))


def _read_load(name: str, value: object, core: _Core) -> None:
    if name in _CYCLE_SHARES:
        core.cycle_share(_CYCLE_SHARES[name], value)
    elif name in _OPERATIONS:
        core.count(_OPERATIONS[name], value)
    elif name == "Vector Wait":
        core.share("vec_wait_ratio", figure(value))
