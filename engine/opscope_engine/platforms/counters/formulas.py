"""Turns recorded event counts into metric columns, as SQL."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from opscope_engine.platforms.counters.events import GROUPS, UNGROUPED, Generation, Metrics
from opscope_engine.platforms.counters.pipes import counter_name, pipe_columns

Prefix = Literal["", "aic_", "aiv_"]
"""What a side's columns start with: nothing, on chips whose cores do both cube and vector work."""

_EVENT = re.compile(r"e\[([0-9a-f]+)\]")

# Both sides record a group's events, but each lacks the other's hardware.
_ABSENT = {
    "aic_": re.compile(r"vec_|vector_fops|ub_(read|write)_bw(\(|_vector)|l0c_(read|write)_bw\("),
    "aiv_": re.compile(r"mac_|cube_fops|mte1_(time|ratio)|fixpipe_|l1_|l0[ab]_|l0c_.*_cube"),
}
_NOT_COUNTED_ON_V1_1 = re.compile(r"vec_(?!exe|iq)|(ub_read|ub_write|l0c_write|l2_write)_bw\(")


class CounterSetup(Struct, frozen=True):
    """What one kind of core was told to count."""

    generation: Generation
    prefix: Prefix
    group: str
    events: tuple[int, ...]
    """The event in each counter slot."""
    mhz: float | None
    """The rated clock."""


def core_time_sql(cycles: str, mhz: str, blocks: str, cores: str) -> str:
    """Microseconds on the cores, if the blocks are equal and run in full waves."""
    return f"({cycles} / {mhz} / nullif({blocks}, 0) * ceil({blocks} / {cores}))"


def side_metrics(recording: CounterSetup, cycles: str, slots: Sequence[str], core_us: str | None) -> dict[str, str]:
    """SQL for each metric that the events allow, by column name. Samples have no `core_us`, and so no times."""
    counts = {f"{event:x}": slot for event, slot in zip(recording.events, slots, strict=False)}
    divisor = f"nullif({cycles}, 0)"
    # The first chip gives the rate of all its cores together, the others that of one core.
    whole_chip = recording.generation == "v1" and core_us
    transfer_us = f"nullif({core_us}, 0)" if whole_chip else f"({divisor} / {recording.mhz or 'NULL'})"

    columns = {"aiv_time_us" if recording.prefix == "aiv_" else "aicore_time_us": _rounded(core_us)} if core_us else {}
    columns[f"{recording.prefix}total_cycles"] = cycles
    for header, formula in _metrics(recording):
        if set(_EVENT.findall(formula)) <= counts.keys() and (core_us or "{core_us}" not in formula):
            filled = formula.format(cycles=divisor, core_us=core_us, transfer_us=transfer_us)
            sql = _EVENT.sub(lambda event: counts[event[1]], filled)
            columns.setdefault(recording.prefix + counter_name(header), _rounded(sql) if "/" in formula else sql)
    return columns


def task_metrics(sides: Mapping[str, str], dur_ns: str, mhz: float | None, cube_cores: int | None) -> dict[str, str]:
    """The metrics that combine a task's `side_metrics`."""
    columns = {}
    pipes = {pipe: sides[names[0]] for pipe, names in pipe_columns(sides).items()}
    if "total_cycles" in sides and pipes.keys() >= {"mte2", "mac", "vec"}:
        columns["memory_bound"] = _rounded(f"{pipes['mte2']} / nullif(greatest({pipes['mac']}, {pipes['vec']}), 0)")
    for prefix in ("", "aic_"):
        if f"{prefix}mac_ratio" in sides and mhz and cube_cores:
            available_cycles = f"({mhz * cube_cores / 1000} * nullif({dur_ns}, 0))"
            columns["cube_utilization_pct"] = _rounded(f"100 * {sides[f'{prefix}total_cycles']} / {available_cycles}")
    return columns


def _metrics(recording: CounterSetup) -> Metrics:
    """A group that we do not know, such as a custom one, gives its plain counts."""
    groups = GROUPS[recording.generation]
    group = recording.group
    if group == "PipeUtilization":
        # Asking for this group records its variant on the chips that have one.
        variants = [name for name in groups if name.startswith(("PipeUtilization", "PipelineExecute"))]
        group = max(variants, key=lambda name: len(_events_of(groups[name]) & set(recording.events)))
    metrics = groups.get(group) or [(f"r{event:x}", f"e[{event:x}]") for event in recording.events]
    if recording.generation not in ("v5", "v6"):
        metrics = metrics + UNGROUPED
    absent = _NOT_COUNTED_ON_V1_1 if recording.generation == "v1_1" else _ABSENT.get(recording.prefix)
    return [(header, formula) for header, formula in metrics if not (absent and absent.match(header))]


def _events_of(metrics: Metrics) -> set[int]:
    return {int(code, 16) for _, formula in metrics for code in _EVENT.findall(formula)}


def _rounded(sql: str) -> str:
    """To three decimals, as in the exports, so that every form of a run has the same bounds."""
    return f"round({sql}, 3)"
