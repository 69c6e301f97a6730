"""Millions of rows share a few thousand combinations of name, thread, shapes and so on: their labels.

Text is worked out once for each label, and comes back to the rows as an ENUM, which DuckDB sorts, joins and writes
at the cost of a small integer. Parquet stores it as text.
"""

from collections.abc import Mapping, Sequence
from itertools import count

from opscope_engine.store.database import Arrays, Queries

# An ENUM cannot spill to disk.
MAX_ENUM_LABELS = 1 << 18

_serial = count()


class Labels:
    def __init__(self, db: Queries, rows: str, by: Sequence[str]) -> None:
        """`rows` is a query, and runs twice. `by` are the columns that make a label."""
        self._db, columns = db, ", ".join(by)
        self._rows = f"SELECT * EXCLUDE ({columns}), hash({columns}) AS label FROM ({rows})"
        self.table = f"labels_{next(_serial)}"
        """Has `label` and the columns of `by`."""
        distinct = f"SELECT hash({columns}) AS label, * FROM (SELECT DISTINCT {columns} FROM ({rows}))"
        self.are_few = db.value(f"CREATE TABLE {self.table} AS {distinct}") <= MAX_ENUM_LABELS
        """Otherwise text stays text."""

    def rows_with(self, query: str, using: Mapping[str, Arrays] | None = None) -> str:
        """A query of the rows, with the columns of `query` in place of `by`. That reads `table`, and keeps `label`."""
        described, words = f"{self.table}_described", f"{self.table}_word"
        self._db.execute(f"CREATE TABLE {described} AS {query}", using=using)
        texts = [name for name, kind in self._db.columns(described).items() if kind == "VARCHAR"]
        if self.are_few:
            self._db.execute(f"""
                CREATE TYPE {words} AS ENUM (
                    SELECT DISTINCT coalesce(unnest([{", ".join(texts)}]), '') FROM {described} ORDER BY 1);
                CREATE OR REPLACE TABLE {described} AS
                SELECT * REPLACE ({", ".join(f"{name}::{words} AS {name}" for name in texts)}) FROM {described}""")
        return f"SELECT * EXCLUDE (label) FROM ({self._rows}) JOIN {described} USING (label)"


def cast_sql(name: str, given_type: str | None, wanted_type: str) -> str:
    """A column as a table's type, or NULL if it is not given. An ENUM stays one."""
    if given_type and given_type.startswith("ENUM"):
        return name
    return f"{name if given_type else 'NULL'}::{wanted_type} AS {name}"
