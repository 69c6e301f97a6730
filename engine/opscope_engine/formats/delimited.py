"""Tables of text as people keep them: fresh from a profiler, or after a spreadsheet or an editor.

The head of a file tells where its header is and how it spells numbers. DuckDB reads a sound file in one
strict pass. Any other is read again with care, and the rows and cells that cannot be used are counted.
"""

import csv
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import count

import duckdb

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.sql import file_literal, identifier, literal
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.formats.delimited_columns import (
    MACROS,
    MISSING,
    TOTAL_LABELS,
    VOTING_ROWS,
    Layout,
    decimal_marks,
    doubtful_mark,
    find_header,
    fits,
    plain_sql,
    respelled_sql,
    typed_sql,
)
from opscope_engine.store.parquet import GROUP_ROWS
from opscope_engine.store.staging import Staging

_SAMPLE_BYTES = 1 << 16
# Below this size a second thread has nothing to do.
_PARALLEL_BYTES = 8 << 20
# Round sizes, since DuckDB's reader loses its place at the end of a buffer that batches do not divide.
_BATCH_BYTES = (2_000_000, 4_000_000, 8_000_000)
# Larger numbers are left to the careful pass, which knows each column's range.
_PLAIN_LIMIT = "1e15"

_FAULTS = {
    "ragged": "ragged rows left out, with more or fewer cells than the header",
    "incomplete": "rows left out that are totals, or lack a name, a time or another needed value",
    "garbage": "garbage cells ignored where a number belongs",
}
_UNREADABLE = "rows left out because they are not UTF-8 text or are too long"
_LOSSES = (_FAULTS["ragged"], _UNREADABLE)

# By exact type: the parallel reader raises the base class, whose other heirs are not the file's fault.
_CONTENT_ERRORS = (
    duckdb.Error,
    duckdb.ConversionException,
    duckdb.InvalidInputException,
    duckdb.NotImplementedException,
    duckdb.OutOfRangeException,
)

_serial = count()


class DelimitedFile:
    """One file. Either `load` it, or hand `streaming` a query of its `view`."""

    def __init__(self, file: ProfileFile, layout: Layout, staging: Staging) -> None:
        head = file.head(_SAMPLE_BYTES)
        header = find_header(head, lambda keys: fits(layout, keys))
        if not header:
            raise ProfileError(f"{file.path}: {_what_is_missing(head, layout)}.")
        self.file, self.layout, self.staging, self.header = file, layout, staging, header
        self._name = f"delimited_{next(_serial)}"
        self._careful = False
        self._faults = dict(_FAULTS)
        self._losses = set(_LOSSES)
        # DuckDB cannot pad rows in parallel when a cell holds a line break.
        one_line_rows = not any("\n" in cell for row in header.sample for cell in row)
        self._parallel = one_line_rows and file.size_bytes > _PARALLEL_BYTES

    @property
    def most_careful(self) -> bool:
        return self._careful and not self._parallel

    def has(self, name: str) -> bool:
        return name in self.layout and self.header.place(self.layout[name]) is not None

    def load(self, layout: Layout | None = None) -> str:
        """Read the usable rows into a table, and return its name."""
        create = f"CREATE TABLE {self._name}_rows AS FROM {self.view(layout)}"
        streaming([self], lambda: self.staging.execute(create))
        return f"{self._name}_rows"

    def view(self, layout: Layout | None = None) -> str:
        """The name of a view of the usable rows. `layout` can be one that was worked out from the header."""
        self.layout = layout or self.layout
        spaced = any(cell != cell.strip(" ") for row in self.header.sample[:VOTING_ROWS] for cell in row)
        if spaced or self._plain_mark is None or self._ends_badly():
            self.take_more_care()
        else:
            self.staging.execute(f"CREATE VIEW {self._name} AS {self._quick_sql()}")
        return self._name

    def take_more_care(self) -> None:
        """Make the view forgive faults and count them from 0: first in parallel, and if that fails on one thread."""
        self._parallel &= not self._careful
        self._careful = True
        sequences = "".join(map(self._new_counter, self._faults))
        self.staging.execute(f"{sequences} CREATE OR REPLACE VIEW {self._name} AS {self._careful_sql()}")

    def counting(self, what: str, *, lost: bool = False) -> str:
        """SQL that is false, and counts the rows for which a query of the view comes to it, to note them as `what`."""
        fault = f"counted_{len(self._faults)}"
        self._faults[fault] = what
        if lost:
            self._losses.add(what)
        self.staging.execute(self._new_counter(fault))
        return self._count(fault)

    def _new_counter(self, fault: str) -> str:
        """A sequence is a counter that a streaming query can add to."""
        return f"CREATE OR REPLACE SEQUENCE {self._name}_{fault}; "

    def note_faults(self) -> None:
        if self._careful or self._faults != _FAULTS:
            counts = dict(self.staging.rows("SELECT sequence_name, last_value FROM duckdb_sequences()"))
            found = {what: counts.get(f"{self._name}_{fault}") for fault, what in self._faults.items()}
            rejects = "FROM duckdb_tables() WHERE table_name = ?"
            if self._careful and self.staging.rows(rejects, [f"{self._name}_rejects"]):
                found[_UNREADABLE] = self.staging.value(f"SELECT count(DISTINCT line) FROM {self._name}_rejects")
            for what, total in found.items():
                if total:
                    self.staging.note(f"{self.file.path.name}: {what}: {total:,}.", lost=what in self._losses)

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {name: self.header.place(column) for name, column in self.layout.items()}
        return {name: place for name, place in places.items() if place is not None}

    @cached_property
    def _marks(self) -> dict[str, str]:
        numeric = {name: place for name, place in self._places.items() if self.layout[name].kind != "text"}
        marks = dict(zip(numeric, decimal_marks(self.header, numeric.values()), strict=True))
        for name in [name for name in marks if self.layout[name].kind == "duration"]:
            cells = self.header.cells(self.layout[name])
            if (mark := doubtful_mark(cells)) and mark != marks[name]:
                marks[name], column = mark, self.header.names[numeric[name]]
                self.staging.note(
                    f"{self.file.path.name}: {cells[0]} in {column} was read as a decimal, not as thousands."
                )
        return marks

    @cached_property
    def _plain_mark(self) -> str | None:
        """The decimal mark, if DuckDB can be left to parse the numbers with it."""
        marks = {mark for name, mark in self._marks.items() if self.layout[name].kind != "instant" or mark == ","}
        if "," not in marks:
            return "."
        return "," if marks == {","} and self.header.separator != "," else None

    def _ends_badly(self) -> bool:
        """A row of totals, or one that is cut short, would fail the quick pass at its very end."""
        if not self._parallel or self.file.gzipped:
            return False
        with self.file.open() as content:
            content.seek(-_SAMPLE_BYTES, os.SEEK_END)
            last_line = content.read().decode(errors="replace").strip("\r\n").splitlines()[-1:]
        last = next(csv.reader(last_line, delimiter=self.header.separator), [])
        needed = (place for name, place in self._places.items() if self.layout[name].needed)
        return len(last) != len(self.header.names) or not all(last[place] for place in needed)

    def _read_csv(self, types: Sequence[str], options: str) -> str:
        columns = ", ".join(f"c{place}: '{kind}'" for place, kind in enumerate(types))
        path = file_literal(self.staging.readable(self.file.path))
        return f"""read_csv({path}, columns = {{{columns}}}, auto_detect = false,
            header = false, skip = {self.header.row_number}, delim = {literal(self.header.separator)}, quote = '"',
            escape = '"', compression = '{"gzip" if self.file.gzipped else "none"}', hive_partitioning = false,
            {options})"""

    def _select(self, values: Mapping[str, str]) -> str:
        return "SELECT " + ", ".join(
            f"{typed_sql(values.get(name, 'NULL'), column)} AS {identifier(name)}"
            for name, column in self.layout.items()
        )

    def _quick_sql(self) -> str:
        """For a table as a profiler writes it: a fraction of the careful query's cost, and an error at any fault."""
        types = ["VARCHAR"] * len(self.header.names)
        values, checks, faults = {}, ["true"], ["false"]
        for name, place in self._places.items():
            column = self.layout[name]
            values[name] = plain_sql(f"c{place}", column, self.header)
            if column.kind not in ("text", "instant"):
                types[place] = "DOUBLE"
                faults.append(f"abs(c{place}) >= {_PLAIN_LIMIT}")
            if column.needed:
                checks.append(
                    f"lower(c{place}) NOT IN {TOTAL_LABELS}" if column.kind == "text" else f"c{place} IS NOT NULL"
                )
            if column.kind == "text" and not (column.detail and self._parallel):
                faults.append(f"prefix(c{place}, ' ') OR suffix(c{place}, ' ')")
            if column.kind == "duration":
                checks.append(f"coalesce(c{place}, 0) >= 0")
        options = f"nullstr = {list(MISSING)}, decimal_separator = '{self._plain_mark}', {self._batch_options()}"
        return f"""
            {self._select(values)} FROM {self._read_csv(types, options)}
            WHERE CASE WHEN {" AND ".join(checks)} AND ({" OR ".join(faults)}) IS NOT TRUE
                THEN true ELSE error('A row has a fault.') END"""

    def _batch_options(self) -> str:
        """A thread takes four longest lines at a time. Batches of more rows than a row group pile up unwritten."""
        group_bytes = GROUP_ROWS * _SAMPLE_BYTES // max(len(self.header.sample), 1)
        batch_bytes = max((size for size in _BATCH_BYTES if size <= group_bytes), default=_BATCH_BYTES[0])
        return f"max_line_size = {batch_bytes // 4}, buffer_size = {2 * batch_bytes}"

    def _careful_sql(self) -> str:
        values = {}
        for name, place in self._places.items():
            column, cell = self.layout[name], f"c{place}"
            if column.kind == "text":
                named = f"AND lower(trim({cell})) NOT IN {TOTAL_LABELS}" if column.needed else ""
                # Without `whole`, DuckDB would run a reader's filter on a text first, and leave ragged rows uncounted.
                values[name] = f"CASE WHEN whole AND trim({cell}) NOT IN {MISSING} {named} THEN trim({cell}) END"
            else:
                garbage = f"CASE WHEN is_recorded({cell}) AND {self._count('garbage')} THEN 0 END"
                value = respelled_sql(cell, column, self._marks[name])
                values[name] = value if column.needed else f"coalesce({value}, {garbage})"
        complete = " AND ".join(f"{identifier(name)} IS NOT NULL" for name in self.layout if self.layout[name].needed)
        self.staging.execute(MACROS)
        return f"""
            FROM ({self._select(values)} FROM ({self._cells_sql()}) WHERE whole)
            WHERE CASE WHEN {complete or "true"} THEN true ELSE {self._count("incomplete")} END"""

    def _cells_sql(self) -> str:
        """Rows as text, `whole` if of the header's width. Only padding is NULL, and a spare column shows a long row."""
        width = len(self.header.names)
        last_named = max(place for place, name in enumerate(self.header.names) if name.strip())
        cells = ", ".join(f"c{place}" for place in range(width))
        options = f"""nullstr = e'\\x01', null_padding = true, strict_mode = false,
            parallel = {self._parallel},
            rejects_table = '{self._name}_rejects', rejects_scan = '{self._name}_scans'"""
        return f"""
            SELECT *, CASE WHEN trim(coalesce(c0, ''), e' \\t') = '' AND trim(concat({cells}), e' \\t') = '' THEN false
                WHEN c{last_named} IS NULL OR c{width} != '' THEN {self._count("ragged")} ELSE true END AS whole
            FROM {self._read_csv(["VARCHAR"] * (width + 1), options)}"""

    def _count(self, fault: str) -> str:
        """SQL that counts a fault, and is false."""
        return f"nextval('{self._name}_{fault}') < 0"


def _what_is_missing(head: str, layout: Layout) -> str:
    near = find_header(head, lambda keys: sum(column.among(keys) for column in layout.values()) > 1)
    absent = [column for column in layout.values() if column.needed and not (near and column.among(set(near.keys)))]
    names = " and no ".join(f"column {' or '.join(column.headers)}" for column in absent)
    return f"its header has no {names}"


def streaming(files: Sequence[DelimitedFile], run: Callable[[], object]) -> None:
    """Run a statement that reads each file's view once, and note the faults. It runs again if there are any."""
    while True:
        try:
            run()
            break
        except duckdb.Error as error:
            if type(error) not in _CONTENT_ERRORS or all(file.most_careful for file in files):
                raise
            for file in files:
                file.take_more_care()
    for file in files:
        file.note_faults()


def load_table(file: ProfileFile, layout: Layout, staging: Staging) -> str:
    return DelimitedFile(file, layout, staging).load()
