"""Fetches a column for every task. In one go, DuckDB would grow each to twice its size, on fresh pages."""

import numpy as np

from opscope_engine.store.database import Arrays, Queries

BATCH_ROWS = 1 << 20
_MOST_BATCHES = 20
"""Planning a query takes longer as the file grows, so ever more of them would take quadratic time."""


def id_batches(ids: range) -> list[str]:
    """Conditions that split the tasks with these ids."""
    size = max(BATCH_ROWS, len(ids) // _MOST_BATCHES + 1)
    return [f"task_id >= {first} AND task_id < {first + size}" for first in ids[::size]]


def long_arrays(db: Queries, sql: str, ids: range) -> Arrays:
    """For a query that ends with its WHERE, and gives at most one row for each id and no NULL."""
    if len(ids) <= BATCH_ROWS:
        return db.arrays(sql)
    columns: Arrays = {}
    filled = 0
    for within in id_batches(ids):
        for name, values in db.arrays(f"{sql} AND {within}").items():
            # Pages that are never filled cost nothing.
            columns.setdefault(name, np.empty(len(ids), values.dtype))[filled : filled + len(values)] = values
        filled += len(values)
    return {name: values[:filled] for name, values in columns.items()}
