"""The user's own SQL: one query, which can read tables and files and change nothing."""

import re
from collections.abc import Callable, Iterable

import duckdb
from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError, first_line
from opscope_engine.core.units import Unit
from opscope_engine.domain.schema import DERIVED_TABLES, TABLES
from opscope_engine.query.tables import words_in
from opscope_engine.store.database import Database, Session
from opscope_engine.store.table import Column, QueryTable, StoredResult

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_FRACTIONS = ("FLOAT", "DOUBLE", "DECIMAL")
_CATALOG_WORDS = {"show", "tables", "views", "duckdb_views", "duckdb_columns", "information_schema"}
# The other table functions change settings, write logs, or run SQL that they are given as text.
_READING_FUNCTION = re.compile(
    r"(read|parquet|duckdb|pragma)_\w+|glob|sniff_csv|range|generate_series|repeat|repeat_row|unnest|json_each"
    r"|json_tree|query_table|summary|histogram|histogram_values|pg_timezone_names|icu_calendar_names|test_all_types"
)
_PERHAPS_CALLED = re.compile(r"\w+(?=\W*?(?:\(|--|/\*))", re.ASCII)


def run_query(
    db: Database, query: str, stored: Callable[[str], str], derived: Callable[[str], Iterable[QueryTable]]
) -> QueryTable:
    """By a table's name, `stored` gives a query of it, and `derived` works out its parts."""
    result, words = StoredResult(db), words_in(query)
    lists_tables = bool(words & _CATALOG_WORDS)
    try:
        with db.connection.cursor() as cursor:
            session = Session(cursor)
            statement = _read_only(session, query)
            # Defining a view opens a file of each rank, so only those that the query could mean are defined.
            for name in (name for name in TABLES if lists_tables or name in words):
                session.execute(f"CREATE TEMP VIEW {name} AS {stored(name)}")
            for name in DERIVED_TABLES if lists_tables else ():
                _fill(session, name, derived(name) if name in words else ())
            # The line break ends a trailing comment.
            _run_deriving(session, f"CREATE TABLE {result.name} AS FROM (\n{statement}\n)", derived)
        columns = tuple(_column(name, kind) for name, kind in db.columns(result.name).items())
        size = db.value(f"SELECT count(*) FROM {result.name}")
        return _with_own_row_ids(QueryTable(columns=columns, result=result, size=size))
    except duckdb.Error as error:
        raise ProfileError(str(error).partition("\n\nLINE ")[0]) from error


def _run_deriving(session: Session, sql: str, derived: Callable[[str], Iterable[QueryTable]]) -> None:
    """A derived table is costly, so it is worked out only once DuckDB has looked for it."""
    waiting = set(DERIVED_TABLES)
    while True:
        try:
            return session.execute(sql)
        except duckdb.CatalogException as error:
            if not (missed := waiting & words_in(first_line(error))):
                raise
        waiting -= missed
        for name in missed:
            _fill(session, name, derived(name))


def _fill(session: Session, name: str, parts: Iterable[QueryTable]) -> None:
    schema = DERIVED_TABLES[name]
    session.execute(f"CREATE TEMP TABLE {name} ({', '.join(f'{f.name} {f.type}' for f in schema.fields)})")
    for part in parts:
        session.execute(f"INSERT INTO {name} SELECT {', '.join(schema.names)} FROM {part.result.name}")


def _read_only(session: Session, query: str) -> str:
    """The query with no semicolon. It must run as a subquery, where DuckDB takes nothing that writes."""
    kinds = [statement.type.name for statement in session.connection.extract_statements(query)]
    if kinds not in (["SELECT"], ["MULTI"]):
        raise ProfileError(
            "Give one query: SELECT, FROM, WITH, PIVOT, DESCRIBE, SUMMARIZE or SHOW. Tables are read-only."
        )
    refused = [name for name in _table_functions(session, query) if not _READING_FUNCTION.fullmatch(name)]
    # The one scalar function that binds SQL given as text.
    if refused := [*refused, *words_in(query) & {"json_serialize_plan"}]:
        raise ProfileError(f"{refused[0]}() is not available. A query can only read tables and files.")
    text = bytearray(query.encode())
    for offset, _ in duckdb.tokenize(query):
        if text[offset : offset + 1] == b";":
            text[offset] = ord(" ")
    return text.decode()


def _table_functions(session: Session, query: str) -> list[str]:
    calls = "SELECT tree ->> 'error', tree ->> '$..function.function_name' FROM (SELECT json_serialize_sql(?) AS tree)"
    [(failed, called)] = session.rows(calls, [query])
    if failed == "false":
        return [name.lower() for name in called]
    # A PIVOT becomes several statements, and has no syntax tree. So every word that could be a call counts as one.
    known = "SELECT function_name FROM duckdb_functions() WHERE function_type LIKE 'table%' AND function_name IN ?"
    return [name for (name,) in session.rows(known, [_PERHAPS_CALLED.findall(query.lower())])]


def _with_own_row_ids(table: QueryTable) -> QueryTable:
    """A column of the user's that is called `rowid` hides DuckDB's own."""
    if all(column.key.lower() != table.row_id for column in table.columns):
        return table
    name, row_id = table.result.name, '"# row"'
    numbered = f"SELECT *, row_number() OVER () - 1 AS {row_id} FROM {name}"
    table.result.db.execute(f"CREATE OR REPLACE TABLE {name} AS {numbered}")
    return replace(table, row_id=row_id)


def _column(name: str, kind: str) -> Column:
    if kind.removeprefix("U") in _INTEGERS:
        return Column(name, name, Unit.ID)
    return Column(name, name, Unit.NUMBER if kind.startswith(_FRACTIONS) and "[" not in kind else Unit.TEXT)
