"""Moves a SQLite table into DuckDB as batches of Arrow columns, so that Python never holds a row."""

import sqlite3
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, suppress
from itertools import count
from typing import NamedTuple

import adbc_driver_manager as adbc
import adbc_driver_sqlite

from opscope_engine.core.sql import identifier
from opscope_engine.store.staging import Staging

_RAISE_OVERFLOW = f"abs({-(2**63) + 1} - 1)"
"""Outside a trigger, SQLite has no other way to stop a query."""

_serial = count()


class Column(NamedTuple):
    """SQLite lets any value have any type. The driver gives a batch the widest, which can round its numbers."""

    name: str
    type: str
    """The DuckDB type that is wanted. A value that is no such thing becomes NULL."""
    value_sql: str = "NULL"
    declared_type: str = ""
    sole_value_sql: str | None = None
    """What every row is thought to hold. SQLite checks a value in a quarter of the time that handing it over takes."""

    def is_exact_as(self, batch_type: str) -> bool:
        if batch_type == "VARCHAR":
            # SQLite turns any number that is put in such a column into text.
            return any(word in self.declared_type for word in ("TEXT", "CHAR"))
        return batch_type in ("BIGINT", self.type)

    @property
    def as_text_sql(self) -> str:
        """For SQLite: every value with all its digits. This takes twice as long."""
        value = self.value_sql
        real = {"VARCHAR": value, "DOUBLE": f"printf('%!.17g', {value})"}.get(
            self.type, f"CASE WHEN abs({value}) < 4e18 THEN CAST(round({value}) AS INTEGER) END"
        )
        return f"CAST(CASE typeof({value}) WHEN 'real' THEN {real} WHEN 'blob' THEN NULL ELSE {value} END AS TEXT)"

    @property
    def typed_sql(self) -> str:
        """For DuckDB, which takes the driver's text to be valid UTF-8."""
        name = identifier(self.name)
        if self.sole_value_sql:
            return f"TRY_CAST({self.sole_value_sql} AS {self.type}) AS {name}"
        if self.type == "VARCHAR":
            return f"decode(encode({name}::VARCHAR), 'replace') AS {name}"
        typed = f"TRY_CAST({name} AS {self.type})"
        return f"CASE WHEN isfinite({typed}) THEN {typed} END AS {name}" if self.type == "DOUBLE" else f"{typed} {name}"


class _Batch(NamedTuple):
    columns: Sequence[Column]
    rows_sql: str
    stream: object
    held: ExitStack


class Batches:
    """Reads a file that nothing writes to. SQLite's own work is most of the time, so it gets several threads."""

    def __init__(self, address: str, most_rows: int, pool: Executor, threads: int) -> None:
        self.address, self._most_rows, self._pool, self._threads = address, most_rows, pool, threads

    def read(self, columns: Sequence[Column], parts: Iterable[str], staging: Staging) -> Generator[str]:
        """For each part, which is a FROM and a WHERE, a query that can run once before the next is asked for."""
        ahead = deque[Future[_Batch]]()
        try:
            for rows_sql in parts:
                ahead.append(self._pool.submit(self._fetch_unless_sole, columns, rows_sql))
                if len(ahead) > self._threads:
                    batch = ahead.popleft().result()
                    # After one wrong guess at a sole value, the next batches make none.
                    columns = columns if any(column.sole_value_sql for column in batch.columns) else batch.columns
                    yield from self._offer(batch, staging)
            while ahead:
                yield from self._offer(ahead.popleft().result(), staging)
        except adbc.Error as error:
            raise sqlite3.DatabaseError(str(error)) from error
        finally:
            for unread in ahead:
                if not unread.exception():
                    unread.result().held.close()

    def _fetch_unless_sole(self, columns: Sequence[Column], rows_sql: str) -> _Batch:
        if holds := " AND ".join(f"{c.value_sql} IS {c.sole_value_sql}" for c in columns if c.sole_value_sql):
            with suppress(adbc.Error):
                return self._fetch(columns, f"{rows_sql} AND CASE WHEN {holds} THEN 1 ELSE {_RAISE_OVERFLOW} END")
        return self._fetch([column._replace(sole_value_sql=None) for column in columns], rows_sql)

    def _fetch(self, columns: Sequence[Column], rows_sql: str, as_text: Collection[Column] = ()) -> _Batch:
        fetched = (column for column in columns if not column.sole_value_sql)
        values = (f"{c.as_text_sql if c in as_text else c.value_sql} AS {identifier(c.name)}" for c in fetched)
        with ExitStack() as held:
            database = held.enter_context(adbc_driver_sqlite.connect(self.address))
            statement = held.enter_context(adbc.AdbcStatement(held.enter_context(adbc.AdbcConnection(database))))
            # The driver chooses types from its first batch, so that one must be all.
            statement.set_options(**{adbc_driver_sqlite.StatementOptions.BATCH_ROWS.value: str(self._most_rows)})
            statement.set_sql_query(f"SELECT {', '.join(values) or 'NULL'} {rows_sql}")
            stream, _ = statement.execute_query()
            held.callback(stream.release)
            return _Batch(columns, rows_sql, stream, held.pop_all())

    def _offer(self, batch: _Batch, staging: Staging) -> Iterator[str]:
        name, connection, columns = f"sqlite_batch_{next(_serial)}", staging.connection, batch.columns
        with batch.held as held:
            connection.register(name, batch.stream)
            held.callback(connection.unregister, name)
            types = staging.columns(name)
            if inexact := [c for c in columns if not (c.sole_value_sql or c.is_exact_as(types[c.name]))]:
                again = self._fetch(columns, batch.rows_sql, as_text=inexact)
                held.enter_context(again.held)
                connection.register(name, again.stream)
            yield f"SELECT {', '.join(column.typed_sql for column in columns)} FROM {name}"
