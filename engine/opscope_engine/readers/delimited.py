"""Tables of text as people keep them: fresh from a profiler, or after a spreadsheet or an editor.

The head of a file tells where its header is and how it spells numbers. DuckDB reads the rest in one pass,
which also counts the rows and cells that it cannot use.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count, islice
from typing import TYPE_CHECKING, Literal

from opscope_engine.errors import ProfileError
from opscope_engine.readers.contract import ProfileFile
from opscope_engine.store.database import file_literal, identifier, literal

if TYPE_CHECKING:
    from opscope_engine.store.staging import Staging

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 40
_SAMPLE_BYTES = 1 << 16
_MISSING = ("", "N/A", "NA", "n/a", "#N/A", "NaN", "nan", "None", "null", "NULL", "-")
_MISSING_SQL = f"({', '.join(map(literal, _MISSING))})"
# Below this size a second thread has nothing to do.
_PARALLEL_BYTES = 8 << 20
# Far above any real time or size, and low enough that two of them can be added.
_MAX_WHOLE = 4 * 10**18

_serial = count()


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    """What every spelling of a header has in common: `Start Time (µs)` and `start_time(us)` are one."""
    return re.sub(r"[\W_]+", "", re.sub("[µμ]", "u", header.lower()))


@dataclass(frozen=True)
class Column:
    """A column to read, under the first of its `headers` that the file has. Without one it is all NULL."""

    kind: Literal["text", "number", "whole", "id", "instant"]
    headers: tuple[str, ...]
    scale: float = 1
    needed: bool = False

    @property
    def required(self) -> "Column":
        """A table must have this column, and a row without a value in it is left out."""
        return replace(self, needed=True)

    def among(self, keys: Set[str]) -> bool:
        return any(header_key(header) in keys for header in self.headers)


def text(*headers: str) -> Column:
    return Column("text", headers)


def number(*headers: str) -> Column:
    return Column("number", headers)


def whole(*headers: str, scale: float = 1) -> Column:
    """A BIGINT, rounded after scaling: 1000 turns microseconds into nanoseconds."""
    return Column("whole", headers, scale)


def small_id(*headers: str) -> Column:
    """An INTEGER. A negative or larger one, such as 4294967295, stands for none."""
    return Column("id", headers)


def instant_us(*headers: str) -> Column:
    """Microseconds as exact nanoseconds: a Unix time has more digits than a double."""
    return Column("instant", headers, 1000)


Layout = Mapping[str, Column]
"""The columns of a kind of table, by the names that its query gives them."""


def fits(layout: Layout, keys: Set[str]) -> bool:
    return all(column.among(keys) for column in layout.values() if column.needed)


@dataclass(frozen=True)
class Header:
    separator: str
    last_line: int
    names: list[str]
    sample: list[list[str]]
    """The first whole rows."""

    @cached_property
    def keys(self) -> list[str]:
        return [header_key(name) for name in self.names]

    def place(self, column: Column) -> int | None:
        return next((self.keys.index(key) for key in map(header_key, column.headers) if key in self.keys), None)

    def cells(self, column: Column) -> list[str]:
        """The column's values in the sample, without the missing ones."""
        place = self.place(column)
        cells = [] if place is None else [row[place].strip() for row in self.sample]
        return [cell for cell in cells if cell not in _MISSING]


def find_header(head: str, wanted: Callable[[Set[str]], bool]) -> Header | None:
    """The first row of `head` that is `wanted`, going by the `header_key` of its cells."""
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(head if separator in head else "", newline=None), delimiter=separator)
        for names in islice(rows, _MAX_TITLE_ROWS):
            if len(names) > 1 and wanted({header_key(name) for name in names}):
                return Header(separator, rows.line_num, names, [row for row in rows if len(row) == len(names)])
    return None


class DelimitedFile:
    """One file, read once: by `load`, or by running `query` and then calling `note_faults`."""

    def __init__(self, file: ProfileFile, layout: Layout, out: "Staging") -> None:
        header = find_header(file.head(_SAMPLE_BYTES), lambda keys: fits(layout, keys))
        if not header:
            needed = ", ".join(column.headers[0] for column in layout.values() if column.needed)
            raise ProfileError(f"{file.path}: found no header row with the columns {needed}.")
        self.file, self.layout, self.out, self.header = file, layout, out, header
        self._name = f"delimited_{next(_serial)}"

    def has(self, name: str) -> bool:
        return self.header.place(self.layout[name]) is not None

    def load(self, layout: Layout | None = None) -> str:
        """Read it into a table, and return the table's name."""
        self.out.execute(f"CREATE TABLE {self._name} AS {self.query(layout)}")
        self.note_faults()
        return self._name

    def query(self, layout: Layout | None = None) -> str:
        """The usable rows, streamed. `layout` can be one that was worked out from the header."""
        layout = layout or self.layout
        # A sequence is a counter that a streaming query can add to.
        self.out.execute("; ".join(f"CREATE SEQUENCE {self._name}_{fault}" for fault in _FAULTS))
        marks = _decimal_marks(self.header)
        quick, final = [], []
        for name, column in layout.items():
            place = self.header.place(column)
            cell = "NULL::VARCHAR" if place is None else f"c{place}"
            if place is None or column.kind == "text":
                value = f"{_text_sql(cell)}::{_TYPES[column.kind]}"
            else:
                quick.append(f"{_quick_sql(cell, column, marks[place])} AS quick{len(quick)}")
                value = self._number_sql(cell, f"quick{len(quick) - 1}", column, marks[place])
            final.append(f"{value} AS {identifier(name)}")
        complete = " AND ".join(f"{identifier(name)} IS NOT NULL" for name in layout if layout[name].needed)
        return f"""
            FROM (SELECT {", ".join(final)} FROM (SELECT {", ".join(["*", *quick])} FROM ({self._cells_sql()})))
            WHERE CASE WHEN {complete or "true"} THEN true ELSE {self._count("incomplete")} END"""

    def note_faults(self) -> None:
        counted = "SELECT sequence_name, last_value - 1 FROM duckdb_sequences()"
        counts = dict(self.out.rows(counted))
        unreadable = self.out.value(f"SELECT count(DISTINCT line) FROM {self._name}_rejects")
        found = {what: counts[f"{self._name}_{fault}"] for fault, what in _FAULTS.items()}
        for what, total in (found | {"rows left out because they are not UTF-8 text or too long": unreadable}).items():
            if total:
                self.out.note(f"{self.file.path.name}: {what}: {total:,}.")

    def _count(self, fault: str) -> str:
        """SQL that counts a fault, and is false."""
        return f"nextval('{self._name}_{fault}') < 0"

    def _cells_sql(self) -> str:
        """Rows of the header's width, as text. Only padding is NULL, and one spare column shows a long row."""
        width = len(self.header.names)
        last_named = max(place for place, name in enumerate(self.header.names) if name.strip())
        columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(width + 1))
        # DuckDB cannot pad rows in parallel when a cell holds a line break.
        one_line_rows = not any("\n" in cell for row in self.header.sample for cell in row)
        parallel = one_line_rows and self.file.size_bytes > _PARALLEL_BYTES
        blank = f"trim(concat({', '.join(f'c{place}' for place in range(width))}), e' \\t') = ''"
        first_needed = next((self.header.place(column) for column in self.layout.values() if column.needed), 0)
        return f"""
            FROM read_csv({file_literal(self.file.path)}, columns = {{{columns}}}, auto_detect = false,
                header = false, skip = {self.header.last_line}, delim = {literal(self.header.separator)},
                quote = '"', escape = '"', nullstr = e'\\x01', null_padding = true, strict_mode = false,
                compression = '{"gzip" if self.file.gzipped else "none"}', parallel = {parallel},
                hive_partitioning = false, rejects_table = '{self._name}_rejects', rejects_scan = '{self._name}_scan')
            WHERE CASE WHEN c{last_named} IS NOT NULL AND coalesce(c{width}, '') = '' AND c{first_needed} != ''
                THEN true WHEN {blank} THEN false
                WHEN c{last_named} IS NULL OR c{width} != '' THEN {self._count("ragged")} ELSE true END"""

    def _number_sql(self, cell: str, quick: str, column: Column, mark: str) -> str:
        """The quick reading where it worked. Only the other cells pay for a closer look."""
        garbage = "NULL" if column.needed else f"CASE WHEN {self._count('garbage')} THEN 0 END"
        value = f"""CASE WHEN {_plausible_sql(quick, column)} THEN {quick}
            WHEN {_text_sql(cell)} IS NOT NULL THEN coalesce({_careful_sql(cell, column, mark)}, {garbage}) END"""
        if column.kind == "id":
            return f"nullif(greatest(TRY_CAST({value} AS INTEGER), -1), -1)"
        return f"({value})::{_TYPES[column.kind]}"


def load_table(file: ProfileFile, layout: Layout, out: "Staging") -> str:
    return DelimitedFile(file, layout, out).load()


_FAULTS = {
    "ragged": "ragged rows left out, with more or fewer cells than the header",
    "incomplete": "rows left out for want of a name, a time or another needed value",
    "garbage": "garbage cells ignored where a number belongs",
}
_TYPES = {"text": "VARCHAR", "number": "DOUBLE", "whole": "BIGINT", "id": "INTEGER", "instant": "BIGINT"}
_OTHER_MARK = {".": ",", ",": "."}


def _decimal_marks(header: Header) -> list[str]:
    """Each column's decimal mark. They can differ: a spreadsheet leaves alone what it takes for text."""
    votes = [Counter(filter(None, (_decimal_mark(row[place]) for row in header.sample[:50])))
             for place in range(len(header.names))]  # fmt: skip
    usual = Counter(column.most_common(1)[0][0] for column in votes if column)
    default = usual.most_common(1)[0][0] if usual else "," if header.separator == ";" else "."
    return [column.most_common(1)[0][0] if column else default for column in votes]


def _decimal_mark(cell: str) -> str | None:
    """None where the cell is no fraction, or could as well be a whole number in groups, like `1,234`."""
    match = re.fullmatch(r"\s*[-+]?(?:[1-9]\d{0,2}(?:[.,]\d{3}\s*$|(?:([.,' \xa0\u202f])\d{3})+)|\d*)", cell)
    if match:
        return None
    match = re.fullmatch(r"\s*[-+]?[\d.,' \xa0\u202f]*([.,])\d+(?:[eE][-+]?\d+)?[\s%]*", cell)
    return match[1] if match else None


def _text_sql(cell: str) -> str:
    # `trim` copies every string, which a million clean rows need not pay for.
    trimmed = f"CASE WHEN {cell} LIKE ' %' OR {cell} LIKE '% ' THEN trim({cell}) ELSE {cell} END"
    return f"(CASE WHEN {trimmed} NOT IN {_MISSING_SQL} THEN {trimmed} END)"


def _quick_sql(cell: str, column: Column, mark: str) -> str:
    """The value of a cell that is spelled as a profiler writes it, else NULL."""
    if mark != ".":
        return "NULL::BIGINT"
    if column.kind == "instant":
        exact = f"regexp_full_match({cell}, '\\d+\\.\\d{{3}}\\t?')"
        return f"CASE WHEN {exact} THEN TRY_CAST(replace({cell}, '.', '') AS BIGINT) END"
    return _scaled_sql(f"TRY_CAST({cell} AS DOUBLE)", column)


def _careful_sql(cell: str, column: Column, mark: str) -> str:
    """The value of a cell with a decimal comma, thousands separators or a percent sign."""
    group = f"[{_OTHER_MARK[mark]}'' \\xa0\\x{{202f}}]"
    grouped = f"regexp_matches({cell}, '^\\s*[-+]?[1-9]\\d{{0,2}}({group}\\d{{3}})+([{mark}]\\d*)?\\s*$')"
    digits = f"CASE WHEN {grouped} THEN regexp_replace({cell}, '{group}', '', 'g') ELSE {cell} END"
    if mark == ",":
        digits = f"replace({digits}, ',', '.')"
    if column.kind == "instant":
        value = f"TRY_CAST(TRY_CAST({digits} AS DECIMAL(24, 3)) * 1000 AS BIGINT)"
    else:
        percent = 1 if any("%" in header for header in column.headers) else 100
        divisor = f"CASE WHEN suffix({cell}, '%') THEN {percent} ELSE 1 END"
        value = _scaled_sql(f"TRY_CAST(rtrim({digits}, '%') AS DOUBLE) / {divisor}", column)
    return f"CASE WHEN {_plausible_sql(value, column)} THEN {value} END"


def _scaled_sql(value: str, column: Column) -> str:
    return value if column.scale == 1 else f"round({value} * {column.scale})"


def _plausible_sql(value: str, column: Column) -> str:
    """Also false for NaN and the infinities."""
    return f"abs({value}) < {'1e300' if column.kind == 'number' else _MAX_WHOLE}"
