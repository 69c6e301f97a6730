"""Tabular answers: immutable, sortable, filterable, and read a page at a time."""

from __future__ import annotations

import itertools
import weakref
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

import duckdb
from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.core.intervals import Ints
from opscope_engine.core.sql import identifier, literal
from opscope_engine.core.units import Unit
from opscope_engine.store.database import Database
from opscope_engine.store.database import Row as Row


class Column(Struct, frozen=True):
    key: str
    """The name in rows, CSV and JSON. It carries the unit: `total_ns`."""
    title: str
    unit: Unit = Unit.TEXT
    shown: bool = True
    """Whether it is on screen by default. Later columns give way first on a narrow one."""
    meaning: str = ""
    adds_up: bool = False
    """Whether its sum over some rows means anything, which that of a mean, a union or a nested time does not."""


class Ordering(NamedTuple):
    key: str
    descending: bool = True


class Table(Struct, frozen=True, eq=False, kw_only=True, dict=True):
    """Rows are dicts by column key. They may hold further keys, for drilling in."""

    columns: tuple[Column, ...]
    ordering: Ordering | None = None
    """None is the order in which the analysis gave the rows."""
    search: str = ""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def page(self, start: int, stop: int) -> list[Row]: ...

    def subtotal(self) -> dict[Column, float]:
        """The sums of the rows that match, for the columns that add up and have a value."""
        columns = [column for column in self.columns if column.adds_up]
        sums = self._sums([column.key for column in columns]) if columns else ()
        return {column: total for column, total in zip(columns, sums, strict=True) if total is not None}

    def _sums(self, keys: Sequence[str]) -> Sequence[float | None]:
        known = ([row[key] for row in self if row[key] is not None] for key in keys)
        return [sum(values) if values else None for values in known]

    def __iter__(self) -> Iterator[Row]:
        for start in range(0, len(self), _BATCH_ROWS):
            yield from self.page(start, start + _BATCH_ROWS)

    def records(self, most: int) -> list[Row]:
        """The first rows, with their columns alone."""
        return [{column.key: row[column.key] for column in self.columns} for row in self.page(0, most)]

    def sorted(self, key: str, descending: bool = True) -> Self:
        """Unknown values come last either way."""
        return replace(self, ordering=Ordering(key, descending))

    def filtered(self, search: str) -> Self:
        """The rows that have every word of `search` in some text column, in any letter case."""
        return replace(self, search=search)

    @cached_property
    def _searched(self) -> dict[str, list[str]]:
        """Each word of the search, with the columns that could hold it. Writing numbers out as text is slow."""
        texts = [column.key for column in self.columns if column.unit is Unit.TEXT]
        labels = [column.key for column in self.columns if column.unit is Unit.ID]
        return {word: texts + labels * (not word.strip("-0123456789")) for word in self.search.lower().split()}


_BATCH_ROWS = 20_000
_MOST_KNOWN_VALUES = 20_000


class ListTable(Table, frozen=True, eq=False, kw_only=True, dict=True):
    """For answers whose size does not grow with the number of tasks."""

    rows: Sequence[Row]

    @cached_property
    def _arranged(self) -> Sequence[Row]:
        rows = [row for row in self.rows if self._matches(row)] if self._searched else self.rows
        if not self.ordering:
            return rows
        key = self.ordering.key
        known = [row for row in rows if row[key] is not None]
        known.sort(key=lambda row: row[key], reverse=self.ordering.descending)
        return known + [row for row in rows if row[key] is None]

    def _matches(self, row: Row) -> bool:
        return all(
            any(row[key] is not None and word in str(row[key]).lower() for key in keys)
            for word, keys in self._searched.items()
        )

    def __len__(self) -> int:
        return len(self._arranged)

    def page(self, start: int, stop: int) -> list[Row]:
        return list(self._arranged[start:stop])


def list_table(columns: Iterable[Column], rows: Iterable[Row]) -> Table:
    return ListTable(columns=tuple(columns), rows=list(rows))


class StoredResult:
    """A query's result, held by DuckDB for as long as a table uses it."""

    _numbers = itertools.count()

    def __init__(self, db: Database) -> None:
        self.db = db
        self.name = f"results.r{next(self._numbers)}"
        weakref.finalize(self, self._drop, db, self.name).atexit = False
        self._vocabularies: dict[str, str | None] = {}

    def may_hold(self, key: str, word: str) -> bool:
        """A search is typed a letter at a time, and most columns have a few values, which rule it out at once."""
        if key not in self._vocabularies:
            self._vocabularies[key] = self.db.value(f"""
                SELECT coalesce(string_agg(lower(value::VARCHAR), ' '), '')
                FROM (SELECT DISTINCT {identifier(key)} AS value FROM {self.name} LIMIT {_MOST_KNOWN_VALUES})
                HAVING count(*) < {_MOST_KNOWN_VALUES}""")
        return (vocabulary := self._vocabularies[key]) is None or word in vocabulary

    @staticmethod
    def _drop(db: Database, name: str) -> None:
        # The collector may run this in the middle of any job, so it stays clear of the job's lock.
        with suppress(duckdb.Error), db.connection.cursor() as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {name}")


class QueryTable(Table, frozen=True, eq=False, kw_only=True, dict=True):
    """For answers of any size. Sorting and filtering move row ids, never rows."""

    result: StoredResult
    size: int
    row_id: str = "rowid"
    """The column that numbers the rows from 0."""

    def select_sql(self, values: str) -> str:
        """A query of the rows that match, in their order."""
        matches = " AND ".join(f"({self._match_sql(word, keys)})" for word, keys in self._searched.items())
        query = f"SELECT {values} FROM {self.result.name} stored WHERE {matches or 'true'}"
        if not self.ordering:
            return query
        direction = "DESC" if self.ordering.descending else "ASC"
        return f"{query} ORDER BY stored.{identifier(self.ordering.key)} {direction} NULLS LAST, {self.row_id}"

    def _sums(self, keys: Sequence[str]) -> Sequence[float | None]:
        sums = ", ".join(f"sum({identifier(key)})" for key in keys)
        return self.result.db.rows(replace(self, ordering=None).select_sql(sums))[0]

    def _match_sql(self, word: str, keys: Sequence[str]) -> str:
        likely = (key for key in keys if self.size <= _MOST_KNOWN_VALUES or self.result.may_hold(key, word))
        tests = (f"contains(lower({identifier(key)}::VARCHAR), {literal(word)})" for key in likely)
        return " OR ".join(tests) or "false"

    @cached_property
    def _row_ids(self) -> Ints | None:
        if not self.ordering and not self._searched:
            return None
        [ids] = self.result.db.arrays(self.select_sql(self.row_id)).values()
        return ids

    def __len__(self) -> int:
        return self.size if self._row_ids is None else len(self._row_ids)

    def page(self, start: int, stop: int) -> list[Row]:
        db, name, row_id = self.result.db, self.result.name, self.row_id
        if self._row_ids is None:
            return db.records(f"FROM {name} WHERE {row_id} >= {start} AND {row_id} < {stop}")
        ids = self._row_ids[start:stop].tolist()
        if not ids:
            return []
        found = db.records(f"FROM {name} WHERE {row_id} IN ({', '.join(map(str, ids))}) ORDER BY {row_id}")
        by_id = dict(zip(sorted(ids), found, strict=True))
        return [by_id[number] for number in ids]
