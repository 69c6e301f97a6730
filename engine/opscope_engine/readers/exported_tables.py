"""The table of tasks that `opscope export` writes as CSV or Parquet."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path

import duckdb

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import current_job
from opscope_engine.core.sql import file_literal, identifier, literal
from opscope_engine.core.units import YEAR_2001_NS
from opscope_engine.domain.captures import Capture, Companion, ProfileFile
from opscope_engine.domain.schema import TABLES
from opscope_engine.domain.steps import StepSource
from opscope_engine.domain.summary import ASCEND, Facts
from opscope_engine.formats.csv_text import restored_sql
from opscope_engine.formats.delimited_columns import (
    MACROS,
    Header,
    decimal_marks,
    digits_sql,
    find_header,
    header_key,
    number,
    respelled_sql,
)
from opscope_engine.platforms.counters.pipes import counter_name
from opscope_engine.readers.ascend.vocabulary import is_counter
from opscope_engine.readers.contract import TASK_INPUT, Recording, Tasks
from opscope_engine.store.parquet import IDS_PER_CAPTURE, files_sql, nulls_sql
from opscope_engine.store.staging import Staging

_TYPES = {field.name: field.type for field in TABLES["tasks"].fields}
_NEEDED = ("task_id", "name", "op_type", "kind", "start_ns", "dur_ns")
_MAY_BE_EMPTY = ("rank", "device", "unit")
"""An export always has these too, but people drop the columns that hold nothing."""
_PARQUET_MARK = b"PAR1"
_MOST_FOOTER_BYTES = 1 << 16
_NEWER_THAN_0_1_0 = "graph_operator"
_HINT = re.compile("(?i)start[ _]ns")
# pandas makes 7.0 of 7 in a column with empty cells.
_TIDIED = {"kind": "lower(trim({}))", "stream": r"regexp_replace({}, '^(\d+)[.,]0$', '\1')"}
_ROUNDINGS = {10_000: "10 µs, as by a spreadsheet", 256: "256 ns, as by a column of floats"}
"""What 15 digits, or 53 bits, keep of a Unix time in nanoseconds."""
_USELESS_ROUNDING_NS = 10**12
_ROWS_THAT_RULE_OUT_CHANCE = 8
_TOO_ROUNDED = "its start times were rounded, as a spreadsheet does. Open the original export."
_SOUND = "kind IN ('compute', 'communication', 'copy') AND name NOTNULL AND start_ns NOTNULL AND dur_ns >= 0"


def find(files: Sequence[ProfileFile], root: Path) -> Iterator[Capture]:
    for file in files:
        current_job().check()
        if _has_task_schema(file) if _is_parquet(file) else _header(file):
            yield Capture(__name__, file.path, (("export", file),), companion=Companion.EXPORT)


def read(capture: Capture, staging: Staging) -> Iterator[Recording]:
    [file] = capture.having("export")
    header = None if _is_parquet(file) else _header(file)
    columns = _load_csv(file, header, staging) if header else _load_parquet(file, staging)
    staging.note(f"{file.path.name} is an exported table: it has tasks, but no host calls, chip or message sizes.")
    _check_rounding(file, staging)
    if "device" not in columns:
        staging.note(f"{file.path.name} has no column device, so the tasks of each rank count as one device's.")
    if unsound := staging.value(f"SELECT count(*) FROM exported WHERE ({_SOUND}) IS NOT TRUE"):
        staging.note(f"{file.path.name}: rows left out that lack a name, a kind or a time: {unsound:,}.", lost=True)
    counters = [name for name in columns if name not in _TYPES]
    # Members with no rank differ only in the block of ids that each was given.
    member = f"if(rank IS NULL, task_id // {IDS_PER_CAPTURE}, NULL)"
    members = staging.rows(f"""
        SELECT rank, {member}, list(DISTINCT unit), [{", ".join(f"count({identifier(name)})" for name in counters)}]
        FROM exported WHERE {_SOUND} GROUP BY 1, 2 ORDER BY 1, 2""")
    if unsound and not members:
        raise ProfileError(f"{file.path}: none of its rows has a name, a time and a kind of task, such as compute.")
    for rank, block, units, counts in members:
        own = [name for name, count in zip(counters, counts, strict=True) if count]
        tasks = f"""
            SELECT {", ".join(map(identifier, [*(name for name in columns if name in TASK_INPUT), *own]))} FROM exported
            WHERE rank IS NOT DISTINCT FROM {literal(rank)} AND {member} IS NOT DISTINCT FROM {literal(block)}
                AND {_SOUND} ORDER BY device, start_ns, task_id"""
        facts = Facts(rank, "opscope export", _accelerator(set(units)), "csv" if header else "parquet")
        facts.step_source = StepSource.TABLE
        yield Recording(facts, tasks=Tasks(tasks, own))


def _check_rounding(file: ProfileFile, staging: Staging) -> None:
    steps_ns = (_USELESS_ROUNDING_NS, *_ROUNDINGS)
    [(count, is_useless, *are_rounded)] = staging.rows(f"""
        SELECT count(*), {", ".join(f"bool_and(start_ns % {step_ns} = 0)" for step_ns in steps_ns)}
        FROM exported WHERE start_ns > {YEAR_2001_NS}""")
    if count < _ROWS_THAT_RULE_OUT_CHANCE:
        return
    if is_useless:
        raise ProfileError(f"{file.path}: {_TOO_ROUNDED}")
    if rounding := next(compress(_ROUNDINGS.values(), are_rounded), None):
        staging.note(f"{file.path.name}: start times are rounded to {rounding}, so gaps and overlaps are rough.")


def _accelerator(units: set[str | None]) -> str:
    if any(unit and unit.startswith(("AI_", "MIX_", "COMMUNICATION")) for unit in units):
        return ASCEND
    return min(filter(None, units - {"CPU"}), default="CPU" if "CPU" in units else "unknown device")


def _is_parquet(file: ProfileFile) -> bool:
    return file.head(len(_PARQUET_MARK)) == _PARQUET_MARK.decode() and not file.gzipped


def _has_task_schema(file: ProfileFile) -> bool:
    """The footer, whose length is in the last bytes, starts with the names of the columns."""
    with suppress(OSError), file.open() as content:
        content.seek(file.size_bytes - 8)
        content.seek(file.size_bytes - 8 - int.from_bytes(content.read(4), "little"))
        footer = content.read(_MOST_FOOTER_BYTES)
        return all(bytes([len(name)]) + name.encode() in footer for name in _NEEDED)
    return False


def _header(file: ProfileFile) -> Header | None:
    head = file.head()
    return find_header(head, lambda keys: keys >= set(map(header_key, _NEEDED))) if _HINT.search(head) else None


def _load_parquet(file: ProfileFile, staging: Staging) -> list[str]:
    """Create the view `exported`, and return its columns."""
    rows = f"FROM {files_sql([staging.readable(file.path)])}"
    columns = [name for name in staging.columns(rows) if _is_ours(name)]
    values = {name: f"TRY_CAST({identifier(name)} AS {_TYPES.get(name, 'DOUBLE')})" for name in columns}
    typed = (f"{_TIDIED.get(name, '{}').format(value)} AS {identifier(name)}" for name, value in values.items())
    staging.execute(f"CREATE VIEW exported AS SELECT {', '.join(typed)} {_dropped_sql(columns)} {rows}")
    return columns


def _load_csv(file: ProfileFile, header: Header, staging: Staging) -> list[str]:
    """Create the table `exported`, and return its columns. Text is kept to the letter, spaces and `N/A` included."""
    names = list(map(counter_name, header.names))
    places = {name: names.index(name) for name in names if _is_ours(name)}
    if missing := [name for name in _NEEDED if name not in places]:
        raise ProfileError(f"{file.path}: its header has no column {missing[0]}.")
    numeric = {name: place for name, place in places.items() if _TYPES.get(name) != "VARCHAR"}
    marks = dict(zip(numeric, decimal_marks(header, numeric.values()), strict=True))
    is_spaced = all(name.startswith(" ") for name in header.names[1:])
    # An export quotes only an empty text, which tells it from none. A tool that quotes the header quotes both.
    quotes_all = '"task_id"' in file.head().lower()

    def typed(name: str, cell: str) -> str:
        if name in marks:
            return _number_sql(name, cell, marks[name])
        if is_spaced:
            cell = f"nullif(regexp_replace({cell}, '^ ', ''), '')"
        text = restored_sql(cell, has_escapes=_NEWER_THAN_0_1_0 in places)
        return _TIDIED.get(name, "{}").format(text)

    garbage = (
        f"if({identifier(name)} IS NULL, is_recorded(c{place}), false) IS TRUE" for name, place in numeric.items()
    )
    as_text = {f"c{place}": "VARCHAR" for place in range(len(header.names))}
    staging.execute(MACROS)
    try:
        staging.execute(f"""
            CREATE TABLE exported AS
            SELECT {", ".join(map(identifier, places))}, regexp_matches(c{places["start_ns"]}, '\\d[eE]') AS is_rounded,
                {" + ".join(f"({is_garbage})::INTEGER" for is_garbage in garbage)} AS garbage_cells
                {_dropped_sql(places)}
            FROM (
                SELECT *, {", ".join(f"{typed(name, f'c{at}')} AS {identifier(name)}" for name, at in places.items())}
                FROM read_csv(
                    {file_literal(staging.readable(file.path))}, auto_detect = false, header = false,
                    skip = {header.row_number}, columns = {as_text}, delim = {literal(header.separator)},
                    quote = '"', escape = '"', allow_quoted_nulls = {quotes_all}, hive_partitioning = false,
                    compression = '{"gzip" if file.gzipped else "none"}', store_rejects = true))""")
    except duckdb.InvalidInputException as error:
        if "state machine" not in str(error):
            raise
        raise ProfileError(
            f"{file.path}: its lines do not all end alike, or a quote is misplaced. Save it again as CSV."
        ) from error
    if staging.value("SELECT bool_or(is_rounded) FROM exported"):
        raise ProfileError(f"{file.path}: {_TOO_ROUNDED}")
    if rejected := staging.value("SELECT count(DISTINCT line) FROM reject_errors"):
        staging.note(f"{file.path.name}: rows left out that are ragged or not UTF-8 text: {rejected:,}.", lost=True)
    if garbage_cells := staging.value("SELECT sum(garbage_cells) FROM exported"):
        staging.note(f"{file.path.name}: garbage cells ignored where a number belongs: {garbage_cells:,}.")
    return list(places)


def _dropped_sql(columns: Collection[str]) -> str:
    return nulls_sql({name: _TYPES[name] for name in _MAY_BE_EMPTY if name not in columns})


def _number_sql(name: str, cell: str, mark: str) -> str:
    """Whole numbers never pass through a double, which would round a Unix time."""
    if (kind := _TYPES.get(name, "DOUBLE")) == "DOUBLE":
        respelled = respelled_sql(cell, number(name.replace("pct", "%")), mark)
    else:
        respelled = f"TRY_CAST(trim({digits_sql(cell, mark)}) AS {kind})"
    plain = f"TRY_CAST({cell} AS {kind})" if mark == "." else "NULL"
    return f"CASE WHEN {cell} NOTNULL THEN coalesce({plain}, {respelled}) END"


def _is_ours(column: str) -> bool:
    """Any other column is one that the user added."""
    return column in _TYPES or is_counter(column)
