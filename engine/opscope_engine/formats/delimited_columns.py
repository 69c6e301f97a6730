"""The columns of a table of text: how a header names them, and how their cells spell numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

MISSING = ("", "N/A", "NA")
# Sum and Mean are not among them: they are operators too.
TOTAL_LABELS = ("total", "totals", "grand total", "合计", "总计", "汇总", "summe", "gesamt", "ergebnis")
VOTING_ROWS = 50

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 40
_SPACES = "' \xa0\u202f"
_TYPES = {"text": "VARCHAR", "number": "DOUBLE"}
# Far above any real time or size, and low enough that two of them can be added.
_MAX_WHOLE = 4 * 10**18
_MIN_UNIX_NS = 10**18
# What a DECIMAL(18, 3) holds: eleven days.
_PLAIN_RANGE_NS = 10**15
# All that a spreadsheet keeps of a Unix time that it shows as 1.73641E+15.
_ROUNDED_INSTANT = r"\s*\d([.,]\d{0,9})?[eE]\+?0?1[5-8]\s*"

# Temporary, which makes them one connection's own: files are read side by side.
MACROS = """
    CREATE OR REPLACE TEMP MACRO is_recorded(cell) AS
        lower(trim(cell, e' \\t')) NOT IN ('', 'n/a', 'na', '#n/a', 'nan', 'none', 'null', '-');
    CREATE OR REPLACE TEMP MACRO ungrouped(cell, separators, mark) AS CASE
        WHEN regexp_matches(cell, '^\\s*[-+]?[1-9]\\d?\\d?(' || separators || '\\d{3})+(' || mark || '\\d*)?\\s*$')
        THEN regexp_replace(cell, separators, '', 'g') ELSE cell END"""


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    """What every spelling of a header has in common: `Start Time (µs)` and `start_time(us)` are one."""
    return re.sub(r"[\W_]+", "", re.sub("[µμ]", "u", header.lower()))


class CsvColumn(Struct, frozen=True, dict=True):
    """A column to read, under the first of its `headers` that the file has. Without one it is all NULL."""

    kind: Literal["text", "number", "whole", "duration", "id", "instant"]
    headers: tuple[str, ...]
    scale: float = 1
    needed: bool = False
    unix: bool = False
    """Whether an instant is known to be a Unix time, so that any other, such as 0, is garbage."""
    detail: bool = False
    """Whether text only describes its row. A large table's details are not searched for stray spaces: it is slow."""

    @property
    def required(self) -> "CsvColumn":
        """A table must have this column, and a row without a value in it is left out."""
        return replace(self, needed=True)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(header_key, self.headers))

    def among(self, keys: Set[str]) -> bool:
        return not keys.isdisjoint(self.keys)


def text(*headers: str) -> CsvColumn:
    return CsvColumn("text", headers)


def detail(*headers: str) -> CsvColumn:
    return CsvColumn("text", headers, detail=True)


def number(*headers: str) -> CsvColumn:
    return CsvColumn("number", headers)


def whole(*headers: str, scale: float = 1) -> CsvColumn:
    """A BIGINT, rounded after scaling: 1000 turns microseconds into nanoseconds."""
    return CsvColumn("whole", headers, scale)


def duration(*headers: str, unit_ns: float = 1000) -> CsvColumn:
    """Nanoseconds, by default from microseconds. A negative one is garbage."""
    return CsvColumn("duration", headers, unit_ns)


def small_id(*headers: str) -> CsvColumn:
    """An INTEGER. A negative or larger one, such as 4294967295, stands for none."""
    return CsvColumn("id", headers)


def instant_us(*headers: str) -> CsvColumn:
    """Microseconds as exact nanoseconds: a Unix time has more digits than a double."""
    return CsvColumn("instant", headers, 1000)


Layout = Mapping[str, CsvColumn]
"""The columns of a kind of table, by the names that its query gives them."""


def fits(layout: Layout, keys: Set[str]) -> bool:
    return all(column.among(keys) for column in layout.values() if column.needed)


class Header(Struct, frozen=True, dict=True):
    separator: str
    row_number: int
    """Counting from 1, with any title and empty rows."""
    names: list[str]
    sample: list[list[str]]
    """The first whole rows."""

    @cached_property
    def keys(self) -> list[str]:
        return [header_key(name) for name in self.names]

    def place(self, column: CsvColumn) -> int | None:
        return next((self.keys.index(key) for key in column.keys if key in self.keys), None)

    def cells(self, column: CsvColumn) -> list[str]:
        """The column's values in the sample, without the missing ones."""
        place = self.place(column)
        cells = [] if place is None else [row[place].strip() for row in self.sample]
        return [cell for cell in cells if cell not in MISSING]


def find_header(head: str, wanted: Callable[[Set[str]], bool]) -> Header | None:
    """The first row of `head` that is `wanted`, going by the `header_key` of its cells."""
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(head if separator in head else "", newline=None), delimiter=separator)
        for row_number, names in enumerate(islice(rows, _MAX_TITLE_ROWS), 1):
            if len(names) > 1 and wanted({header_key(name) for name in names}):
                return Header(separator, row_number, names, [row for row in rows if len(row) == len(names)])
    return None


def decimal_marks(header: Header, places: Iterable[int]) -> list[str]:
    """These columns' decimal marks. They can differ: a spreadsheet leaves alone what it takes for text."""
    rows = header.sample[:VOTING_ROWS]
    votes = [Counter(filter(None, (_decimal_mark(row[place]) for row in rows))) for place in places]
    usual = Counter(column.most_common(1)[0][0] for column in votes if column)
    default = usual.most_common(1)[0][0] if usual else "," if header.separator == ";" else "."
    return [column.most_common(1)[0][0] if column else default for column in votes]


_MAYBE_GROUPED = re.compile(rf"\s*[-+]?[1-9]\d?\d?([.,{_SPACES}])\d{{3}}(?:\1\d{{3}})*\s*")
_ONE_GROUP = re.compile(r"\d{1,3}([.,])\d{3}")
_PLAIN_NUMBER = re.compile(r"[0-9]{1,20}(?:\.[0-9]*)?(?:[eE]\+?0?[01]?[0-9])?")
_FRACTION = re.compile(rf"\s*[-+]?[\d.,{_SPACES}]*([.,])\d+(?:[eE][-+]?\d+)?[\s%]*")


def _decimal_mark(cell: str) -> str | None:
    """None where the cell is no fraction, or could as well be a whole number in groups, like `1,234`."""
    match = len(cell) < 50 and not _MAYBE_GROUPED.fullmatch(cell) and _FRACTION.fullmatch(cell)
    return match[1] if match else None


def doubtful_mark(cells: Sequence[str]) -> str | None:
    """The mark of cells that all look like `12,345`. Times have three decimals far more often than one group."""
    marks = {match and match[1] for match in map(_ONE_GROUP.fullmatch, cells)}
    return marks.pop() if len(marks) == 1 else None


def sampled_numbers(header: Header, column: CsvColumn) -> list[Decimal]:
    """The column's exact values in the sample, before scaling, however they are spelled."""
    place = header.place(column)
    [mark] = "." if place is None else decimal_marks(header, [place])
    plain = (re.sub(_group_separators(mark), "", cell).replace(",", ".") for cell in header.cells(column))
    return [Decimal(cell) for cell in plain if _PLAIN_NUMBER.fullmatch(cell)]


def _group_separators(mark: str) -> str:
    return f"[{'.' if mark == ',' else ','}{_SPACES}]"


def typed_sql(value: str, column: CsvColumn) -> str:
    if column.kind == "id":
        return f"nullif(greatest(TRY_CAST({value} AS INTEGER), -1), -1)"
    return f"({value})::{_TYPES.get(column.kind, 'BIGINT')}"


def plain_sql(cell: str, column: CsvColumn, header: Header) -> str:
    """The value of a cell as a profiler writes it. Only text and instants are not yet doubles."""
    return _plain_instant_sql(cell, column, header) if column.kind == "instant" else _scaled_sql(cell, column)


def _plain_instant_sql(cell: str, column: CsvColumn, header: Header) -> str:
    """Counted from some days before the first row, since DuckDB is slow to scale a decimal of over 18 digits."""
    scale, first = int(column.scale), re.match("[0-9]{1,19}", "".join(header.cells(column)[:1]))
    from_ns = (int(first[0]) * scale if first else 0) - _PLAIN_RANGE_NS // 2
    origin = min(max(from_ns, _MIN_UNIX_NS if column.unix else 0), _MAX_WHOLE - _PLAIN_RANGE_NS) // scale
    since_ns = f"({cell}::DECIMAL(24, 3) - {origin})::DECIMAL(18, 3) * {scale}"
    return f"""CASE WHEN contains({cell}, 'E') OR contains({cell}, 'e') THEN error('A time may be rounded.')
        ELSE ({since_ns})::UBIGINT::BIGINT + {origin * scale} END"""


def digits_sql(cell: str, mark: str) -> str:
    """The text of a cell with no thousands separators, and with a point for its decimal `mark`."""
    separators = _group_separators(mark).replace("'", "''")
    digits = f"ungrouped({cell}, '{separators}', '[{mark}]')"
    return f"replace({digits}, ',', '.')" if mark == "," else digits


def respelled_sql(cell: str, column: CsvColumn, mark: str) -> str:
    """The value of a cell that may have a decimal comma, thousands separators or a percent sign, else NULL."""
    digits = digits_sql(cell, mark)
    if column.kind == "instant":
        exact = f"TRY_CAST({digits} AS DECIMAL(24, 3)) * {column.scale}"
        value = f"CASE WHEN NOT regexp_full_match({cell}, '{_ROUNDED_INSTANT}') THEN {exact} END"
    else:
        percent = 1 if any("%" in header for header in column.headers) else 100
        value = f"TRY_CAST(rtrim({digits}, '%') AS DOUBLE) / CASE WHEN suffix({cell}, '%') THEN {percent} ELSE 1 END"
        if mark == ".":
            value = f"coalesce(TRY_CAST({cell} AS DOUBLE), {value})"
        value = _scaled_sql(f"({value})", column)
    highest = "1e300" if column.kind == "number" else _MAX_WHOLE
    lowest = 0 if column.kind == "duration" else _MIN_UNIX_NS if column.unix else f"-{highest}"
    # A one-item list names the value without computing it twice. NaN is out of every range.
    return f"list_filter([{value}], lambda value: value BETWEEN {lowest} AND {highest})[1]"


def _scaled_sql(value: str, column: CsvColumn) -> str:
    return value if column.scale == 1 else f"round({value} * {column.scale})"
