"""SQLite files, which DuckDB could only read with a download."""

import shutil
import sqlite3
import struct
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from copy import copy as shallow_copy
from functools import cached_property
from itertools import count
from pathlib import Path

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import current_job
from opscope_engine.core.sql import identifier, literal
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.formats.sqlite_batches import Batches, Column
from opscope_engine.store.spool import Spool
from opscope_engine.store.staging import Staging

MAX_UNPACKED_BYTES = 1 << 30
# Two of DuckDB's row groups.
_BATCH_ROWS = 245_760
# One thread stores the batches, and cannot keep more busy.
_MOST_THREADS = 8
_SAMPLED_ROWS = 50
_HIGHEST_ROWID = 2**63 - 1

_HEADER = struct.Struct(">16sH6xII60xI")
"""The mark, the page size, the count of changes, the count of pages, and the change for which that count holds."""

_serial = count()


def _address(path: Path) -> str:
    """An immutable database takes no lock, and gets no journal or other side file."""
    return f"{path.absolute().as_uri()}?mode=ro&immutable=1"


@contextmanager
def _opened(file: ProfileFile, address: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            with current_job().interruptible(connection.interrupt):
                yield connection
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise ProfileError(f"{file.path}: not a sound SQLite database ({error}).") from error


@contextmanager
def connected(file: ProfileFile) -> Iterator[sqlite3.Connection]:
    """For a look at a file, without its write-ahead log."""
    gzipped = file.gzipped
    with _opened(file, "file::memory:" if gzipped else _address(file.path)) as connection:
        if gzipped:
            connection.deserialize(_unpacked(file))
        yield connection


def log_of(file: ProfileFile) -> Path:
    """Where SQLite keeps its write-ahead log."""
    return file.path.with_name(f"{file.path.name}-wal")


def why_cut_short(file: ProfileFile) -> str | None:
    """SQLite calls such a file malformed, and fills a last page that is cut with zeros."""
    with suppress(OSError, struct.error), file.path.open("rb") as content:
        mark, page_bytes, changes, pages, counted_at = _HEADER.unpack(content.read(_HEADER.size))
        whole_bytes = pages * (1 << 16 if page_bytes == 1 else page_bytes)
        if mark == b"SQLite format 3\0" and changes == counted_at and file.size_bytes < whole_bytes:
            return f"the database is cut short, at {file.size_bytes:,} of {whole_bytes:,} bytes. Copy it again."
    return None


def _settled(file: ProfileFile, staging: Staging) -> Path:
    """A plain file with all of the database in it. To take in a log SQLite has to write, so that gets a copy."""
    log, copy = log_of(file), (staging.scratch / f"{next(_serial)}.db").absolute()
    if file.gzipped:
        copy.write_bytes(_unpacked(file))
    elif log.is_file() and log.stat().st_size:
        shutil.copyfile(file.path, copy)
        shutil.copyfile(log, f"{copy}-wal")
        with _opened(file, copy.as_uri()) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        staging.note(
            f"{file.path.name} was read with its write-ahead log: the program that wrote it has not closed it."
        )
    elif why := why_cut_short(file):
        raise ProfileError(f"{file.path}: {why}")
    else:
        return file.path
    return copy


def _unpacked(file: ProfileFile) -> bytes:
    with file.open() as content:
        unpacked = content.read(MAX_UNPACKED_BYTES + 1)
    if not 0 < len(unpacked) <= MAX_UNPACKED_BYTES:
        raise ProfileError(f"{file.path}: a gzipped database must unpack to between 1 byte and 1 GiB. Unpack it first.")
    return unpacked


def peek(file: ProfileFile, sql: str) -> list[object]:
    """The first column of a small query. Empty if the file cannot answer it."""
    with suppress(ProfileError, OSError, EOFError, zlib.error), connected(file) as connection:
        return [row[0] for row in connection.execute(sql).fetchmany(1000)]
    return []


# Views and virtual tables are left alone: they would run code that the file chose.
TABLE_NAMES = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"


class Tables:
    """Copies tables of one file into the staging session."""

    def __init__(self, connection: sqlite3.Connection, batches: Batches, staging: Staging) -> None:
        self._connection, self._batches, self._staging = connection, batches, staging
        self.names = {name for (name,) in connection.execute(TABLE_NAMES)}

    def columns(self, table: str) -> list[str]:
        return list(self._declared_types(table))

    def count(self, table: str) -> int:
        counting = f"SELECT count(*) FROM {identifier(table)}"
        return int(self._connection.execute(counting).fetchone()[0]) if table in self.names else 0

    def through(self, staging: Staging) -> "Tables":
        """The same file, for work that runs `meanwhile`. Ask for `strings` first, if both need them."""
        same = shallow_copy(self)
        same._staging = staging
        return same

    @cached_property
    def strings(self) -> str:
        return self.copy("STRING_IDS", id="BIGINT", text="VARCHAR value")

    def copy(self, table: str, where: str = "true", **columns: str) -> str:
        """Return what to select the copy from. Each column is `"TYPE"`, or `"TYPE spelling..."` to rename it.

        Any table or column can be absent, and is then empty or NULL. Rows keep their order. The type
        `STRING` is text that the file stores as an id. `where` is a condition for SQLite, and `"TYPE =expression"`
        a column that SQLite works out. What they name must be there.
        """
        strings = [name for name in columns if columns[name].startswith("STRING")]
        columns |= {name: columns[name].replace("STRING", "BIGINT", 1) for name in strings}
        copy = f"(SELECT * EXCLUDE (rowid) FROM {self.spool(table, where, **columns).rows})"
        return self.with_strings(copy, strings) if strings else copy

    def spool(self, table: str, where: str = "true", **columns: str) -> Spool:
        """A copy that numbers its rows and can be dropped, as `copy` takes it but for `STRING`."""
        spool = Spool(self._staging, {name: spec.split()[0] for name, spec in columns.items()})
        with self._staging.appending(), self.batches(table, where, **columns) as batches:
            for rows in batches:
                spool.append(rows)
        return spool

    def with_strings(self, table: str, columns: Sequence[str]) -> str:
        """What to select a staged table from, with text for the ids in these columns."""
        texts = ", ".join(f"{name}_string.text AS {name}" for name in columns)
        joins = (f"LEFT JOIN {self.strings} {name}_string ON {name}_string.id = own.{name}" for name in columns)
        return f"(SELECT own.* REPLACE ({texts}) FROM {table} own {' '.join(joins)})"

    @contextmanager
    def batches(self, table: str, where: str = "true", **columns: str) -> Iterator[Iterator[str]]:
        """A table that is too large to keep, as `copy` takes it but for `STRING`. Each query can run only once."""
        declared = {name.lower(): kind.upper() for name, kind in self._declared_types(table).items()}

        def column(name: str, spec: str) -> Column:
            kind, _, source = spec.partition(" ")
            if source.startswith("="):
                return Column(name, kind, f"({source[1:]})", kind)
            found = next((spelling for spelling in source.split() or [name] if spelling.lower() in declared), None)
            return Column(name, kind, identifier(found), declared[found.lower()]) if found else Column(name, kind)

        wanted = [column(name, spec) for name, spec in columns.items()]
        is_there = declared and any(column.value_sql != "NULL" for column in wanted)
        parts = list(self._parts(table)) if is_there else []
        wanted = self._with_sole_values(wanted, parts) if parts[1:] else wanted
        chosen = (f"{part} AND ({where})" for part in parts)
        with closing(self._batches.read(wanted, chosen, self._staging)) as batches:
            yield batches

    def _with_sole_values(self, columns: Sequence[Column], parts: Sequence[str]) -> list[Column]:
        """Guessed from the start of each part. A long table often has one device or thread, or a column unused."""
        select = f"SELECT {', '.join(column.value_sql for column in columns)}"
        rows = (row for part in parts for row in self._connection.execute(f"{select} {part} LIMIT {_SAMPLED_ROWS}"))
        guessed = []
        for column, values in zip(columns, zip(*rows, strict=True), strict=True):
            value, *others = set(values)
            is_sole = not others and (value is None or (type(value) is int and column.type != "VARCHAR"))
            guessed.append(column._replace(sole_value_sql=literal(value)) if is_sole else column)
        return guessed

    def _declared_types(self, table: str) -> dict[str, str]:
        described = self._connection.execute("SELECT name, type FROM pragma_table_info(?)", [table])
        return dict(described) if table in self.names else {}

    def _parts(self, table: str) -> Iterator[str]:
        """A FROM and a WHERE for each run of rows. An index would give them in another order."""
        rows = f"FROM {identifier(table)} NOT INDEXED WHERE"
        # Most tables number their rows without gaps, which saves counting them.
        find_last = f"""SELECT coalesce(
            (SELECT _rowid_ {rows} _rowid_ = (SELECT min(_rowid_) {rows} _rowid_ >= :first) + {_BATCH_ROWS - 1}),
            (SELECT _rowid_ {rows} _rowid_ >= :first ORDER BY _rowid_ LIMIT 1 OFFSET {_BATCH_ROWS - 1}), :highest)"""
        first = -(2**63)
        while first <= _HIGHEST_ROWID:
            [last] = self._connection.execute(find_last, {"first": first, "highest": _HIGHEST_ROWID}).fetchone()
            if not isinstance(last, int) or last < first:
                raise sqlite3.DatabaseError(f"the rows of {table} are out of order")
            yield f"{rows} _rowid_ BETWEEN {first} AND {last}"
            first = last + 1


@contextmanager
def tables_of(file: ProfileFile, staging: Staging) -> Iterator[Tables]:
    address = _address(_settled(file, staging))
    threads = min(staging.options.threads, _MOST_THREADS)
    with _opened(file, address) as connection, ThreadPoolExecutor(threads) as pool:
        yield Tables(connection, Batches(address, _BATCH_ROWS, pool, threads), staging)
