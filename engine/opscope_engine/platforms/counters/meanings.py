"""What each counter column measures, in words, whichever way an export spells it."""

import re
from typing import NamedTuple


class CounterMeaning(NamedTuple):
    unit: str
    """`µs`, `cycles`, `ratio` (1 is all of it), `%`, `GB/s`, `KB`, `ops`, `count`, or empty when unknown."""
    meaning: str

    @property
    def adds_up(self) -> bool:
        """Whether the values of several launches are summed, and not averaged."""
        return self.unit in ("µs", "cycles", "KB", "ops", "count")


# The parts that names are built from.
_PARTS = {
    "mac": "the cube (matrix) unit",
    "cube": "the cube (matrix) unit",
    "vec": "the vector unit",
    "vector": "the vector unit",
    "scalar": "the scalar unit",
    "scalar_ld": "the scalar unit's load path",
    "scalar_st": "the scalar unit's store path",
    "mte": "the transfer engine",
    "mte1": "MTE1 (L1 to L0)",
    "mte2": "MTE2 (loads from memory)",
    "mte3": "MTE3 (stores to memory)",
    "mte_preload": "the transfer engine's preloading",
    "fixpipe": "fixpipe (cube results out)",
    "flowctrl": "flow control (branches and loops)",
    "all": "the whole core",
    "ub": "the vector unit's buffer",
    "l1": "the L1 buffer",
    "l2": "the L2 cache",
    "l0a": "the cube's left input buffer",
    "l0b": "the cube's right input buffer",
    "l0c": "the cube's result buffer",
    "gm": "main memory",
    "main_mem": "main memory",
    "bank": "a buffer bank",
    "bankgroup": "a group of buffer banks",
    "resc": "an execution unit",
}

_PIPE = "(mac|cube|vec|vector|scalar|scalar_ld|scalar_st|mte[123]?|mte_preload|fixpipe|flowctrl|all)"
_STORE = "(ub|l[12]|l0[abc]|gm|main_mem)"

# Pattern, unit, meaning. The first match wins, and {n} stands for the pattern's n-th group.
_MEANINGS = (
    ("(?:aicore_|total_)?time_us", "µs", "Time on the cores: cycles a block, times the waves of blocks."),
    ("total_cycles", "cycles", "Core cycles, summed over all blocks."),
    ("cube_utilization_pct", "%", "How long the cube cores were held, multiplying or not."),
    ("memory_bound", "ratio", "Load time over compute time; above 1, loads outlast compute."),
    ("icache_miss_rate", "ratio", "Instruction fetches that missed the cache."),
    ("control_flow_mis_prediction_rate", "ratio", "Branches that were predicted wrongly."),
    ("acc?ess_stack_ratio", "ratio", "Share of cycles spent on stack accesses."),
    ("acc?ess_stack_time_us", "µs", "Time spent on stack accesses."),
    ("iq_full_ratio", "ratio", "Cycles with a full issue queue, added over pipes; can pass 1."),
    (f"{_PIPE}_iq_full_ratio", "ratio", "Share of cycles in which the queue of {0} was full."),
    (f"{_PIPE}(?:_exe)?_ratio", "ratio", "Share of cycles in which {0} was busy."),
    (f"{_PIPE}(?:_exe)?_time_us", "µs", "Time for which {0} was busy."),
    (f"{_PIPE}_wait(?:flag)?_ratio", "ratio", "Share of cycles in which {0} waited for another pipe."),
    (f"{_PIPE}_wait_time_us", "µs", "Time for which {0} waited for a flag."),
    (f"{_PIPE}_barrier_time_us", "µs", "Time for which {0} stood at a barrier."),
    ("least_time_us", "µs", "The time of the core's longest instruction address: a lower bound."),
    ("instructions", "count", "Instructions that the core ran."),
    (f"{_PIPE}_active_bw_gb_s", "GB/s", "The rate of {0} while it was busy, per core."),
    ("mac_total_ratio", "ratio", "Share of cycles in which the cube ran either type."),
    (f"{_PIPE}_misc_ratio", "ratio", "Share of cycles in which {0} ran other instructions."),
    (rf"{_PIPE}_((?:fp|int)\d+)_ratio", "ratio", "Share of cycles in which {0} ran {1} instructions."),
    (f"{_PIPE}_fops", "ops", "Arithmetic operations done by {0}: a count, not a rate."),
    (f"{_PIPE}_(?:instructions|total_instr_number)", "count", "Instructions run by {0}."),
    (f"{_PIPE}_(fp|int)_instr_number", "count", "Instructions of type {1} run by {0}."),
    ("vec_total_cflt_ratio", "ratio", "Share of cycles that the vector unit lost to any conflict."),
    ("vec_(bank|bankgroup|resc|mte)_cflt_ratio", "ratio", "How often the vector unit waited for {0}."),
    (f"{_PIPE}_self_stall_cycles", "cycles", "Cycles in which {0} waited for its own results."),
    (f"{_PIPE}_{_PIPE}(?:_cflt)?_stall_cycles", "cycles", "Cycles in which {0} waited for {1}."),
    (f"{_STORE}_(read|write)_bw_gb_s", "GB/s", "Mean {1} rate of {0}, per core."),
    (f"{_STORE}_(read|write)_bw_{_PIPE}_gb_s", "GB/s", "Mean {1} rate of {0} by {2}, per core."),
    ("fixp2ub_write_bw_gb_s", "GB/s", "Mean rate of cube results into UB, per core."),
    (f"{_STORE}_to_{_STORE}_bw_gb_s", "GB/s", "Mean rate from {0} to {1}."),
    (f"{_STORE}_to_{_STORE}_bw_usage_rate_pct.*", "%", "Use of the path from {0} to {1}."),
    (f"{_STORE}_to_{_STORE}_datas_kb.*", "KB", "Data moved from {0} to {1}."),
    ("(read|write)_main_memory_datas_kb", "KB", "Data in {0}s of main memory."),
    ("(read|write)_(?:cache|local_l2)_hit", "count", "How many {0}s hit the L2 cache."),
    ("(read|write)_(?:cache_miss_allocate|local_l2_miss)", "count", "How many {0}s missed L2."),
    ("(read|write)_(close|far)_(hit|miss|victim)", "count", "A {2} by a {0} of the {1} L2."),
    ("(read|write)_local_l2_victim", "count", "How many {0}s pushed a line out of L2."),
    (r"r(\d)_read_cache_hit", "count", "How many reads on channel {0} hit the L2 cache."),
    (r"r(\d)_read_cache_miss_allocate", "count", "How many reads on channel {0} missed L2."),
    ("(read|write)_hit_rate_pct", "%", "Share of {0}s that hit the L2 cache."),
    ("total_hit_rate_pct", "%", "Share of accesses that hit the L2 cache."),
    ("(?:l2_)?hit_rate", "ratio", "Share of accesses that hit the L2 cache."),
    ("(?:l2_)?victim_rate", "ratio", "Share of accesses that pushed a line out of L2."),
    ("r([0-9a-f]+)", "count", "How often hardware event 0x{0} occurred."),
)  # fmt: skip

_UNIT_OF_SUFFIX = {"_us": "µs", "_cycles": "cycles", "_ratio": "ratio", "_pct": "%", "_gb_s": "GB/s", "_kb": "KB"}


def describe_counter(name: str) -> CounterMeaning:
    """`name` is a column of `counters`. It means the same on either side of a split core."""
    metric = re.sub("^ai[cv]_|_extra$", "", name)
    for pattern, unit, meaning in _MEANINGS:
        if match := re.fullmatch(pattern, metric):
            return CounterMeaning(unit, meaning.format(*(_PARTS.get(group, group) for group in match.groups())))
    unit = next((unit for suffix, unit in _UNIT_OF_SUFFIX.items() if metric.endswith(suffix)), "")
    return CounterMeaning(unit, "A counter that opscope does not know, shown as it was recorded.")
