"""A database's counters. It has a row for each value, which makes them its longest table by far."""

import sqlite3

import numpy as np

from opscope_engine.formats.sqlite import Tables
from opscope_engine.readers.ascend.vocabulary import counter_for
from opscope_engine.store.database import Arrays
from opscope_engine.store.staging import Staging

_TABLE = "TASK_PMU_INFO"
_MOST_NAMES = 256
# Most values are the zeros of the core kind that a task does not use, and SQLite skips a row in a third of the time
# that it takes to hand it over. The first task still shows every name, and the first name every task.
_FEW_ZEROS = f"""value IS NOT 0 OR name = (SELECT name FROM {_TABLE} LIMIT 1)
    OR globalTaskId = (SELECT globalTaskId FROM {_TABLE} LIMIT 1)"""


def read_counters(db: Tables, staging: Staging) -> tuple[list[str], str]:
    """The counters' names, and a query with a row for each `task`."""
    has_columns = {"globalTaskId", "name", "value"} <= set(db.columns(_TABLE))
    names, runs = _create_task_counters(db, _FEW_ZEROS if has_columns else "true", staging)
    # What was skipped can be taken for zeros only if every task has every counter.
    is_full = runs is not None and runs * len(names) == db.count(_TABLE)
    if not is_full:
        names, _ = _create_task_counters(db, "true", staging)
    # A task can lie in two batches.
    staging.execute("""
        CREATE TABLE split_counters AS SELECT task AS split, max(COLUMNS(*)) FROM task_counters
        WHERE task IN (SELECT task FROM task_counters GROUP BY task HAVING count(*) > 1) GROUP BY task;
        DELETE FROM task_counters WHERE task IN (SELECT split FROM split_counters);
        INSERT INTO task_counters SELECT * EXCLUDE (split) FROM split_counters""")
    values = {name: f"coalesce({name}, 0)" if is_full else name for name in names.values() if name}
    columns = (f", {sql} {'/ 1000' if name.endswith('time_us') else ''} AS {name}" for name, sql in values.items())
    return list(values), f"SELECT task {''.join(columns)} FROM task_counters"


def _create_task_counters(db: Tables, where: str, staging: Staging) -> tuple[dict[int, str | None], int | None]:
    """Make the rows wide as they arrive. Returns each id's counter, and the first one's rows if no value is NULL."""
    staging.execute("CREATE OR REPLACE TABLE task_counters (task BIGINT)")
    names: dict[int, str | None] = {}
    first_rows, has_nulls = 0, False
    strings, columns = db.strings, {"task": "BIGINT globalTaskId", "id": "BIGINT name", "value": "DOUBLE"}
    with staging.appending(), db.batches(_TABLE, where, **columns) as batches:
        known = "SELECT task, id, coalesce(value, 'nan') AS value FROM ({}) WHERE task IS NOT NULL AND id IS NOT NULL"
        for rows in batches:
            values = staging.arrays(known.format(rows))
            tasks, by_id = _widened(values)
            for id in [id for id in by_id if id not in names]:
                text = staging.value(f"SELECT min(text) FROM {strings} WHERE id = {id}")
                names[id] = text and counter_for(text, in_database=True)
                if names[id]:
                    staging.execute(f"ALTER TABLE task_counters ADD COLUMN IF NOT EXISTS {names[id]} DOUBLE")
            wide = {name: column for id, column in by_id.items() if (name := names[id])}
            staging.execute("INSERT INTO task_counters BY NAME FROM wide", using={"wide": {"task": tasks} | wide})
            first_rows += int(np.count_nonzero(values["id"] == next(iter(names), 0)))
            has_nulls |= bool(np.isnan(values["value"]).any())
    return names, None if has_nulls else first_rows


def _widened(values: Arrays) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The tasks, and each one's highest value by id, in the ids' order of appearance. DuckDB reads NaN as NULL."""
    tasks, rows = np.unique(values["task"], return_inverse=True)
    ids, firsts, columns = np.unique(values["id"], return_index=True, return_inverse=True)
    if len(ids) > _MOST_NAMES:
        raise sqlite3.DatabaseError(f"{_TABLE} names over {_MOST_NAMES} counters")
    cells = np.full(len(ids) * len(tasks), np.nan)
    np.fmax.at(cells, columns * len(tasks) + rows, values["value"])
    return tasks, {int(ids[n]): cells[n * len(tasks) : (n + 1) * len(tasks)] for n in np.argsort(firsts)}
