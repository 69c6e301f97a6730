"""The user's own SQL, over the tables of every rank."""

from dataclasses import replace
from functools import partial

import duckdb

from opscope_engine.errors import ProfileError
from opscope_engine.profile import Profile
from opscope_engine.store.database import identifier
from opscope_engine.store.schema import TABLES
from opscope_engine.table import Column, Table, Unit, list_table

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_FRACTIONS = ("FLOAT", "DOUBLE", "DECIMAL")


def run_query(profile: Profile, query: str) -> Table:
    try:
        statement = _single_statement(profile, query)
        for name in TABLES:
            if name in query.lower() or "tables" in query.lower():
                profile.memo.recall(("view", name), partial(_create_view, profile, name))
        # The line break ends a trailing comment.
        table = profile.table((), f"FROM (\n{statement}\n)")
        types = profile.db.columns(table.result.name)
        return replace(table, columns=tuple(_column(name, kind) for name, kind in types.items()))
    except duckdb.Error as error:
        raise ProfileError(str(error).partition("\n\nLINE ")[0]) from error


def schema_table(profile: Profile) -> Table:
    """Every column that a query can name, with what it holds."""
    counters = dict.fromkeys(name for entry in profile.entries for name in entry.summary.counters)
    rows = []
    for table in TABLES.values():
        fields = [(field.name, field.type, field.meaning) for field in table.fields]
        if table.name == "counters":
            fields += [(name, "DOUBLE", "a hardware counter") for name in counters]
        size = sum(entry.summary.row_counts.get(table.name, 0) for entry in profile.entries)
        size = len(profile.devices) if table.name == "devices" else size
        rows += [{"table": table.name, "rows": size, "column": n, "type": t, "meaning": m} for n, t, m in fields]
    columns = (
        Column("table", "Table"),
        Column("column", "Column"),
        Column("meaning", "Meaning"),
        Column("type", "Type"),
        Column("rows", "Rows", Unit.COUNT),
    )
    return list_table(columns, rows)


def _create_view(profile: Profile, name: str) -> None:
    profile.db.execute(f"CREATE VIEW IF NOT EXISTS {identifier(name)} AS {profile.across_ranks(name)}")


def _single_statement(profile: Profile, query: str) -> str:
    """Only queries run: any other statement could write a file or fetch an extension."""
    with profile.db.connection.cursor() as cursor:
        statements = cursor.extract_statements(query)
    # DuckDB expands a PIVOT into several statements, of which only the last has text.
    written = [statement for statement in statements if statement.query.strip()]
    if len(written) != 1 or written[0].type != duckdb.StatementType.SELECT:
        raise ProfileError("Give one query: SELECT, FROM, WITH, DESCRIBE, SUMMARIZE or SHOW. The tables are read-only.")
    ends = [offset for offset, _ in duckdb.tokenize(query) if query.encode()[offset : offset + 1] == b";"]
    return query.encode()[: ends[0]].decode() if ends else query


def _column(name: str, kind: str) -> Column:
    if kind.removeprefix("U") in _INTEGERS:
        return Column(name, name, Unit.ID)
    return Column(name, name, Unit.NUMBER if kind.startswith(_FRACTIONS) and "[" not in kind else Unit.TEXT)
