"""Counter column names, by pipe and by the kind of core, and the pipe that limits a task."""

import re
from collections.abc import Collection, Iterable

from opscope_engine.core.sql import identifier, literal, word_sql

BOUNDS = ("cube", "vector", "scalar", "mte")

BOUND_OF_PIPE = {
    "mac": "cube",
    "vec": "vector",
    "scalar": "scalar",
    "mte1": "mte",
    "mte2": "mte",
    "mte3": "mte",
    "fixpipe": "mte",
}
"""In the order that breaks ties."""

WEAK_RATIO = 0.5

# Real core times reach twice the task's duration, and garbage has been seen from seven times. Level 0 has only
# cycles, and no chip's cores together run more than 130 in a nanosecond.
_MOST_PER_NS = dict.fromkeys(("aicore_time_us", "aiv_time_us"), 4 / 1000)
_MOST_PER_NS |= dict.fromkeys(("total_cycles", "aic_total_cycles", "aiv_total_cycles"), 260)

_PIPE_RATIO = re.compile(r"(?:ai[cv]_)?(mac|cube|vec|scalar|mte[123]|fixpipe)(?:_exe)?_ratio")


_PIPE_WORDS = {"VECTOR": "vec", "FIXP": "fixpipe"}


def counter_name(header: str) -> str:
    """`aic_mac_time(us)` becomes `aic_mac_time_us`, `l1_read_bw(GB/s)` `l1_read_bw_gb_s`, `(%)` `_pct`."""
    return re.sub(r"[^a-z0-9]+", "_", header.lower().replace("%", "pct")).strip("_")


def pipe_columns(counters: Iterable[str]) -> dict[str, list[str]]:
    """Each pipe's ratio columns, in tie order. Empty unless a pipe group was recorded."""
    found: dict[str, list[str]] = {pipe: [] for pipe in BOUND_OF_PIPE}
    for name in counters:
        if match := _PIPE_RATIO.fullmatch(name):
            found[match[1].replace("cube", "mac")].append(name)
    # Some memory groups count an MTE pipe too, which says nothing about the bound.
    if not found["mac"] and not found["vec"]:
        return {}
    return {pipe: names for pipe, names in found.items() if names}


def pipe_ratio_sql(counters: Iterable[str]) -> dict[str, str]:
    """SQL for every pipe's ratio: its larger side on split cores, NULL where it was not counted."""
    columns = pipe_columns(counters)
    return {
        pipe: f"greatest({', '.join(map(identifier, columns[pipe]))})" if pipe in columns else "NULL::DOUBLE"
        for pipe in BOUND_OF_PIPE
    }


def without_garbage(tasks_sql: str, counters: Collection[str]) -> str:
    """Add `has_counters` to a query of tasks. Where they are garbage it is unknown, as is every counter."""
    names = list(map(identifier, counters))
    limits = (f"{name} > {most} * greatest(dur_ns, 1000)" for name, most in _MOST_PER_NS.items() if name in counters)
    values = {name: name for name in names} | {"has_counters": f"coalesce({', '.join([*names, 'NULL'])}) IS NOT NULL"}
    return f"""
        SELECT * EXCLUDE ({", ".join([*names, "is_garbage"])}),
            {", ".join(f"CASE WHEN is_garbage THEN NULL ELSE {sql} END AS {name}" for name, sql in values.items())}
        FROM (SELECT *, {" OR ".join([*limits, "false"])} AS is_garbage FROM ({tasks_sql}))"""


def with_bounds(tasks_sql: str, counters: Iterable[str]) -> str:
    """Add `bound`, `bound_pipe` and `bound_ratio` to a query of tasks and their counters."""
    ratios = pipe_ratio_sql(counters)
    highest = f"greatest({', '.join(ratios.values())})"
    pipe = word_sql({ratio: pipe for pipe, ratio in ratios.items()}, "bound_ratio")
    bound = word_sql({literal(pipe): bound for pipe, bound in BOUND_OF_PIPE.items()}, "bound_pipe")
    return f"""
        SELECT *, {bound} AS bound FROM (
            SELECT *, {pipe} AS bound_pipe FROM (
                SELECT *, CASE WHEN kind = 'compute' AND unit IS DISTINCT FROM 'AI_CPU'
                    THEN nullif(greatest({highest}, 0), 0) END AS bound_ratio
                FROM ({tasks_sql})))"""


def side_of(core: str) -> str:
    """`vector`, `cube`, or `AI` for a core that has both units, from a name such as `block 3 vector1`."""
    return "vector" if "vec" in core else "cube" if "cube" in core else "AI"


def side_prefix(core: str) -> str:
    return "aiv" if side_of(core) == "vector" else "aic"


def core_time_counter(prefix: str) -> str:
    return "aiv_time_us" if prefix == "aiv" else "aicore_time_us"


def pipe_word(pipe: str) -> str:
    """What counters call a pipe of the simulator's."""
    return _PIPE_WORDS.get(pipe) or counter_name(pipe)
