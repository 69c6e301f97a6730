"""From a reader's query of tasks to the query that is stored."""

from typing import NamedTuple

from opscope_engine.core.sql import identifier
from opscope_engine.domain.schema import TABLES
from opscope_engine.ingest.relations import typed_sql
from opscope_engine.platforms.collectives import communicates_sql
from opscope_engine.platforms.counters.pipes import pipe_columns, with_bounds, without_garbage
from opscope_engine.readers.contract import TASK_INPUT, OperatorTasks, Tasks
from opscope_engine.store.launches import KEY_COLUMNS, LAUNCH_COLUMNS, with_launches
from opscope_engine.store.staging import Staging

_BOUND_COLUMNS = ("bound", "bound_pipe", "bound_ratio")
_STORED = {field.name: field.type for field in TABLES["tasks"].fields if field.name not in ("rank", "task_id")}
_STORED |= dict.fromkeys(("key", *LAUNCH_COLUMNS), "BIGINT")
# With no order of its own, a window streams.
_SAME_DEVICE = "lag(device) OVER () IS NOT DISTINCT FROM device"
WAIT_SQL = f"greatest(if({_SAME_DEVICE}, start_ns - lag(start_ns + dur_ns) OVER (), 0), 0)"


class StoredTasks(NamedTuple):
    given: Tasks
    query: str
    is_linked: bool
    """Whether the query reads `keyed_spans`."""
    counters: tuple[str, ...]
    left_out: dict[str, str]
    """The types of the columns that nothing fills. Even an empty one would cost half as much to write as a full one."""


def operator_tasks(operators: OperatorTasks, staging: Staging) -> Tasks:
    op_type = "coalesce(op_type, name)" if "op_type" in staging.columns(operators.details) else "name"
    computes = f"category = 'operator' AND NOT {communicates_sql(op_type)}"
    return Tasks(f"""
        SELECT thread AS stream, name, if({computes}, 'compute', 'communication') AS kind,
            '{operators.unit}' AS unit, start_ns, dur_ns, key AS op_key, key, details.* EXCLUDE (key)
        FROM (
            SELECT spans.*, key FROM host_spans spans JOIN keyed_spans USING (span_id)
            WHERE category = 'operator' AND outermost OR category = 'communication' AND name LIKE 'gloo:%')
        LEFT JOIN ({operators.details}) details USING (key)""")


def stored_tasks(tasks: Tasks, staging: Staging, has_spans: bool) -> StoredTasks:
    query, given = typed_sql("tasks", tasks.rows, TASK_INPUT | dict.fromkeys(tasks.counters, "DOUBLE"), staging)
    counters = tuple(tasks.counters) if tasks.stores_counters else ()
    linked = has_spans and any(key in given for key in KEY_COLUMNS)
    filled = {*given, "op_type", "wait_ns", *(_BOUND_COLUMNS if pipe_columns(tasks.counters) else ())}
    if linked:
        query = with_launches(f"SELECT * EXCLUDE ({', '.join(LAUNCH_COLUMNS)}) FROM ({query})", given)
        filled |= {"step", *LAUNCH_COLUMNS}
    # Joins shuffle rows, and ids must not depend on the number of threads.
    if linked or "wait_ns" not in given:
        query += " ORDER BY device, start_ns, dur_ns, stream, name"

    stored = {name: name for name in _STORED if name in filled}
    stored["op_type"] = "coalesce(op_type, name)"
    stored["has_counters"] = "has_counters"
    if "wait_ns" not in given:
        stored["wait_ns"] = WAIT_SQL
    columns = ", ".join([*(f"{sql} AS {name}" for name, sql in stored.items()), *map(identifier, counters)])
    left_out = {name: kind for name, kind in _STORED.items() if name not in filled}
    query = with_bounds(without_garbage(query, tasks.counters), tasks.counters)
    return StoredTasks(tasks, f"SELECT {columns} FROM ({query})", linked, counters, left_out)
