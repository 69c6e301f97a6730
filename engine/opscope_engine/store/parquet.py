"""How tables are laid out in a cache entry, and the queries that read them back."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import astuple

from opscope_engine.core.sql import file_literal, identifier, literal
from opscope_engine.domain.schema import ID_COLUMNS, TABLES
from opscope_engine.domain.summary import Summary
from opscope_engine.store.database import Arrays, Queries
from opscope_engine.store.step_runs import StepRuns, step_sql

IDS_PER_CAPTURE = 10**10
GROUP_ROWS = 1 << 15
"""Small row groups bound the writer's memory, and let a look-up by id skip most of the file."""
# The writer clears a table of twice this size for each column of each row group. A ratio has 1,001 values.
_DICTIONARY_VALUES = 2000

# One file holds all three, so a wide table is parsed and written in a single pass.
TASK_TABLES = ("tasks", "counters", "launches")
_ROW_NUMBERS = dict.fromkeys(TASK_TABLES, "task_id") | {"host_spans": "span_id"}


class Entry(Struct, frozen=True):
    """One capture, indexed."""

    folder: Path
    summary: Summary
    member: str | None = None
    """Its name in a job where neither ranks nor device ids tell the members apart."""


def parquet_path(folder: Path, table: str) -> Path:
    return folder / f"{_file_of(table)}.parquet"


def _file_of(table: str) -> str:
    return "tasks" if table in TASK_TABLES else table


def stored_sql(folder: Path, table: str) -> str:
    return f"FROM {files_sql([parquet_path(folder, table)])}"


def files_sql(paths: Iterable[Path]) -> str:
    """What can follow FROM, for Parquet files with the same columns."""
    return f"read_parquet([{', '.join(map(file_literal, paths))}], hive_partitioning = false)"


def stored_columns(table: str) -> str:
    """The rank is in the summary, since a reader may learn it last."""
    return ", ".join(f'"{field.name}"::{field.type} AS "{field.name}"' for field in TABLES[table].fields[1:])


def nulls_sql(types: Mapping[str, str]) -> str:
    """Further select items, for columns that are not stored."""
    return "".join(f", NULL::{kind} AS {name}" for name, kind in types.items())


def write_parquet(db: Queries, query: str, path: Path, using: Mapping[str, Arrays] | None = None) -> int:
    # Version 2 stores times and ids as differences, which is half the size and quicker to read.
    options = f"""FORMAT parquet, ROW_GROUP_SIZE {GROUP_ROWS}, DICTIONARY_SIZE_LIMIT {_DICTIONARY_VALUES},
        WRITE_BLOOM_FILTER false, PARQUET_VERSION v2"""
    return int(db.value(f"COPY ({query}) TO {literal(path)} ({options})", using=using))


def table_sql(table: str, entries: Mapping[int, Entry], *, numbered: bool = False) -> str:
    """A query of `table` over entries, each keyed by its place in the run. `numbered` adds that as `capture_index`."""
    fields = TABLES[table].fields
    if table == "devices":
        return _devices_sql(entries, numbered)
    holders = {capture_index: entry for capture_index, entry in entries.items() if table in entry.summary.row_counts}
    if not holders:
        nulls = ", ".join(f"NULL::{field.type} AS {identifier(field.name)}" for field in fields)
        return f"SELECT {nulls}{', 0 AS capture_index' if numbered else ''} WHERE false"

    first_id = _per_file([capture_index * IDS_PER_CAPTURE for capture_index in holders])
    columns = [f"{_per_file([entry.summary.facts.rank for entry in holders.values()])}::INTEGER AS rank"]
    empty = [entry.summary.empty_columns.get(_file_of(table), {}) for entry in holders.values()]
    for field in fields[1:]:
        stored = "file_row_number" if field.name == _ROW_NUMBERS.get(table) else f'"{field.name}"'
        if all(field.name in names for names in empty):
            stored = f"NULL::{field.type} AS {stored}" if field.name not in ID_COLUMNS else "NULL::BIGINT"
        if (table, field.name) == ("tasks", "step") and (found := _found_steps_sql(list(holders.values()))):
            stored = f"CASE {found} ELSE {stored.partition(' AS ')[0]} END AS step"
        columns.append(f"{stored} + {first_id} AS {field.name}" if field.name in ID_COLUMNS else stored)
    if numbered:
        columns.append(f"{_per_file(list(holders))} AS capture_index")
    files = ", ".join(file_literal(parquet_path(entry.folder, table)) for entry in holders.values())
    differ = table == "counters" or any(names != empty[0] for names in empty)
    source = f"read_parquet([{files}], hive_partitioning = false, union_by_name = {differ})"
    if table == "counters":
        counters = dict.fromkeys(identifier(n) for entry in holders.values() for n in entry.summary.counters)
        return f"SELECT {', '.join([*columns, *counters])} FROM {source} WHERE has_counters"
    where = " WHERE launch_ns IS NOT NULL" if table == "launches" else ""
    return f"SELECT {', '.join(columns)} FROM {source}{where}"


def _found_steps_sql(entries: Sequence[Entry]) -> str:
    """The branches of a CASE, for the files whose steps are kept as runs."""
    return " ".join(
        f"WHEN file_index = {index} THEN {step_sql(entry.summary.step_runs, 'file_row_number')}"
        for index, entry in enumerate(entries)
        if entry.summary.step_runs
    )


def stored_rows_sql(folder: Path, table: str, empty_columns: Mapping[str, str], runs: StepRuns = ()) -> str:
    """The rows of `tasks` or `host_spans` in one entry, with their ids and the columns that are not stored."""
    query = f"""
        SELECT file_row_number AS {_ROW_NUMBERS[table]}, * {nulls_sql(empty_columns)} {stored_sql(folder, table)}"""
    return f"SELECT * REPLACE ({step_sql(runs, 'task_id')} AS step) FROM ({query})" if runs else query


def task_details_sql(capture_index: int, entry: Entry) -> str:
    """One capture's tasks with their launch and counter columns beside them, which saves two joins."""
    if "tasks" not in entry.summary.row_counts:
        return f"FROM ({table_sql('tasks', {})}) NATURAL JOIN ({table_sql('launches', {})})"
    first_id = capture_index * IDS_PER_CAPTURE
    columns = [*TABLES["tasks"].names[1:], *TABLES["launches"].names[3:], *map(identifier, entry.summary.counters)]
    moved = ", ".join(f"{name} + {first_id} AS {name}" if name in ID_COLUMNS else name for name in columns)
    rows = stored_rows_sql(entry.folder, "tasks", entry.summary.empty_columns["tasks"], entry.summary.step_runs)
    return f"SELECT {literal(entry.summary.facts.rank)}::INTEGER AS rank, {moved} FROM ({rows})"


def task_sums_sql(capture_index: int, entry: Entry) -> str:
    return f"""
        SELECT * REPLACE (longest_task_id + {capture_index * IDS_PER_CAPTURE} AS longest_task_id)
        {stored_sql(entry.folder, "task_sums")}"""


def span_sums_sql(entry: Entry) -> str:
    """How many `spans` each `thread`, `category` and `name` has, which saves many a pass over them."""
    if "host_spans" in entry.summary.row_counts:
        return stored_sql(entry.folder, "span_sums")
    return f"SELECT thread, category, name, 0 AS spans FROM ({table_sql('host_spans', {})})"


def _per_file(values: Sequence[int | None]) -> str:
    if len(values) == 1:
        return literal(values[0])
    return f"[{', '.join(map(literal, values))}][file_index::BIGINT + 1]"


def _devices_sql(entries: Mapping[int, Entry], numbered: bool) -> str:
    rows = ", ".join(
        f"({', '.join(map(literal, (device.rank, device.device, *astuple(device.chip), capture_index)))})"
        for capture_index, entry in entries.items()
        for device in entry.summary.devices
    )
    names = ", ".join(TABLES["devices"].names)
    columns = f"rank::INTEGER AS rank, {stored_columns('devices')}{', capture_index' if numbered else ''}"
    return f"SELECT {columns} FROM (VALUES {rows}) devices({names}, capture_index)"
