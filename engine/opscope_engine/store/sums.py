"""The one pass over tasks that all totals come from. An entry keeps it for its whole capture, as `task_sums`."""

from opscope_engine.platforms.counters.pipes import WEAK_RATIO
from opscope_engine.store.database import Queries

CLASS_KEYS = "kind, unit, bound, bound_pipe"
_CAPTURE_KEYS = "device, op_type, name, scope, input_shapes, block_dim"

# Sums must not depend on the threads. So of equally long tasks the first is taken, by one wide number, which costs
# half of what a pair does. And ratios are weighted in whole picoseconds, which doubles add without rounding.
LONGEST_TASK = f"arg_max(task_id, dur_ns::HUGEINT * {2**62} - task_id)"
_SUMS = f"""
    count(*) AS tasks, count(step) AS in_steps, sum(dur_ns)::BIGINT AS part_ns,
    sum(if(bound_ratio < {WEAK_RATIO}, dur_ns, 0))::BIGINT AS weak_ns, TRY_CAST(sum(wait_ns) AS BIGINT) AS wait_ns,
    max(dur_ns) AS max_ns, min(dur_ns) AS min_ns,
    {LONGEST_TASK} AS longest_task_id, max(workspace_bytes) AS workspace_bytes,
    sum(round(bound_ratio * 1000 * greatest(dur_ns, 1))) AS busy_ps, sum(greatest(dur_ns, 1))::BIGINT AS weight_ns"""


def sums_sql(keys: str, tasks: str) -> str:
    """The sums of what can follow FROM, by `keys` and `CLASS_KEYS`."""
    return f"SELECT {keys}, {CLASS_KEYS}, {_SUMS} FROM {tasks} GROUP BY ALL"


def regrouped_sql(keys: str, sums: str) -> str:
    """Sums by fewer keys, with the mean `bound_ratio` over their time."""
    return f"""
        SELECT {keys}, {CLASS_KEYS}, sum(tasks) AS tasks, sum(in_steps) AS in_steps, sum(part_ns) AS part_ns,
            sum(weak_ns) AS weak_ns, sum(wait_ns) AS wait_ns, max(max_ns) AS max_ns, min(min_ns) AS min_ns,
            arg_max(longest_task_id, (max_ns, -longest_task_id)) AS longest_task_id,
            max(workspace_bytes) AS workspace_bytes, sum(busy_ps) / (1000 * sum(weight_ns)) AS bound_ratio
        FROM {sums} GROUP BY ALL"""


def capture_sums_sql() -> str:
    """By every key that a table groups by or a rule asks about, and with what indexing needs to know."""
    further = """
        min(start_ns) AS start_ns, max(start_ns + dur_ns) AS end_ns, count(wait_ns) AS with_wait,
        max(bound_ratio) AS max_ratio, count(launch_ns) AS launched,
        count(*) FILTER (has_counters) AS counted, count_if(has_counters IS NULL) AS distrusted"""
    return sums_sql(f"{_CAPTURE_KEYS}, {further}", "tasks")


def recounted_sql() -> str:
    """`task_sums` once steps are found."""
    keys = f"({_CAPTURE_KEYS}, {CLASS_KEYS})"
    return f"""
        SELECT task_sums.* REPLACE (tasks - coalesce(outside, 0) AS in_steps) FROM task_sums LEFT JOIN (
            SELECT hash{keys} AS key, count(*) AS outside FROM tasks WHERE step IS NULL GROUP BY 1)
        ON key = hash{keys}"""


def communication_tasks(db: Queries) -> int:
    return int(db.value("SELECT coalesce(sum(tasks), 0) FROM task_sums WHERE kind = 'communication'"))
