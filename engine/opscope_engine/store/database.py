"""The one way to query DuckDB, which a job can cancel."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import duckdb
from numpy.typing import NDArray

from opscope_engine.core.jobs import current_job

Params = Sequence[object] | Mapping[str, object]
Arrays = dict[str, NDArray[Any]]
Row = dict[str, Any]


class Queries:
    """Ways to run a query. `using` names numpy columns that the query reads as tables."""

    __slots__ = ()

    @abstractmethod
    def _cursor(self) -> AbstractContextManager[duckdb.DuckDBPyConnection]: ...

    def resolve(self, sql: str) -> str:
        """The query as DuckDB sees it."""
        return sql

    @contextmanager
    def running(
        self, sql: str, params: Params = (), using: Mapping[str, Arrays] | None = None
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._cursor() as cursor, current_job().interruptible(cursor.interrupt):
            for name, arrays in (using or {}).items():
                cursor.register(name, arrays)
            yield cursor.execute(self.resolve(sql), params or None)
            for name in using or {}:
                cursor.unregister(name)

    def rows(self, sql: str, params: Params = (), using: Mapping[str, Arrays] | None = None) -> list[tuple[Any, ...]]:
        with self.running(sql, params, using) as result:
            return result.fetchall()

    def records(self, sql: str, params: Params = (), using: Mapping[str, Arrays] | None = None) -> list[Row]:
        with self.running(sql, params, using) as result:
            names = [column[0] for column in result.description]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def value(self, sql: str, params: Params = (), using: Mapping[str, Arrays] | None = None) -> Any:
        """The first value of the first row, or None."""
        rows = self.rows(sql, params, using)
        return rows[0][0] if rows else None

    def arrays(self, sql: str, params: Params = (), using: Mapping[str, Arrays] | None = None) -> Arrays:
        """Whole columns. One with NULLs is masked, and an uncast `sum` arrives as a float."""
        with self.running(sql, params, using) as result:
            return dict(result.fetchnumpy())

    def execute(self, sql: str, params: Params = (), using: Mapping[str, Arrays] | None = None) -> None:
        self.rows(sql, params, using)

    def columns(self, sql: str, using: Mapping[str, Arrays] | None = None) -> dict[str, str]:
        """The names and types of a query's columns, without running it."""
        return {row[0]: row[1] for row in self.rows(f"SELECT * FROM (DESCRIBE {sql})", using=using)}


class Database(Queries):
    """A connection for many threads: each query has a cursor of its own."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def _cursor(self) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
        return self.connection.cursor()


class Session(Database):
    """A connection for one thread, which keeps temporary tables and settings between queries."""

    def _cursor(self) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
        return nullcontext(self.connection)
