"""The private DuckDB session in which a capture is read."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import count
from pathlib import Path

import duckdb

from opscope_engine.core.jobs import meanwhile
from opscope_engine.core.options import Options
from opscope_engine.core.sql import identifier
from opscope_engine.store.database import Arrays, Row, Session
from opscope_engine.store.instances import connect, hand_back

_DATABASE = "staging"

_serial = count()


class Staging(Session):
    """Readers run what SQL they like here, and note what they skip or repair. Nothing in it is kept."""

    def __init__(self, folder: Path, options: Options, small: bool = False) -> None:
        """Each query of a `small` capture runs on one thread: handing out the work would cost more than it saves."""
        self.folder, self.scratch, self.options = folder, folder / "scratch", options
        self.scratch.mkdir()
        self._instance = connect(1 if small else options.threads, options.memory_limit_bytes, self.scratch / "spill")
        self._instance.connection.execute(f"ATTACH ':memory:' AS {_DATABASE}")
        super().__init__(self._new_connection())
        self.notes: dict[str, bool] = {}
        """Each with whether it tells of lost work."""
        self._shared: dict[str, Arrays] = {}

    def close(self) -> None:
        self.connection.close()
        hand_back(self._instance, _DATABASE)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _new_connection(self) -> duckdb.DuckDBPyConnection:
        return self._instance.connection.cursor().execute(f"USE {_DATABASE}; SET enable_progress_bar = false")

    def note(self, text: str, lost: bool = False) -> None:
        """Tell the user what was missing, skipped or repaired, with a count and the file's name.

        With `lost`, tasks may be among what is gone, and the capture is incomplete.
        """
        # A file's name need not be UTF-8.
        text = os.fsencode(text).decode(errors="backslashreplace")
        self.notes[text] = lost or self.notes.get(text, False)

    @contextmanager
    def dispensable(self) -> Iterator[list[str]]:
        """For reading a file whose faults need not make the capture incomplete. Afterwards the list has its losses."""
        before, losses = dict(self.notes), list[str]()
        try:
            yield losses
        finally:
            losses += [text for text, lost in self.notes.items() if lost and text not in before]
            self.notes = dict.fromkeys(self.notes, False) | before

    @contextmanager
    def one_member(self) -> Iterator[None]:
        """For yielding one of a file's several recordings. Its tables and notes are gone before the next."""
        shared, notes = self._relations(), dict(self.notes)
        yield
        for kind, name in self._relations() - shared:
            self.execute(f"DROP {kind} {identifier(name)}")
        self.notes = notes

    def _relations(self) -> set[tuple[str, str]]:
        kind = "if(table_type = 'VIEW', 'VIEW', 'TABLE')"
        ours = "table_catalog = current_database()"
        return set(self.rows(f"SELECT {kind}, table_name FROM information_schema.tables WHERE {ours}"))

    def share(self, name: str, arrays: Arrays) -> str:
        """Let queries read numpy columns where they are, as a table. Returns its name."""
        self._shared[name] = arrays
        self.connection.register(name, arrays)
        return name

    def unshare(self, name: str) -> None:
        del self._shared[name]
        self.connection.unregister(name)

    def new_table(self, types: Mapping[str, str]) -> str:
        table = f"rows_{next(_serial)}"
        self.execute(f"CREATE TABLE {table} ({', '.join(f'{identifier(name)} {types[name]}' for name in types)})")
        return table

    @contextmanager
    def appending(self) -> Iterator[None]:
        """For many inserts into a table. Outside one transaction, DuckDB would copy the rows of each again."""
        self.connection.begin()
        try:
            yield
        except BaseException:
            self.connection.rollback()
            raise
        self.connection.commit()

    def load(self, types: Mapping[str, str], rows: Iterable[Row]) -> str:
        """Put the few rows of a small file in a table, and return its name."""
        table = self.new_table(types)
        with self.connection.appender(table) as appender:
            for row in rows:
                appender.append_row(*map(row.get, types))
        return table

    def readable(self, path: Path) -> Path:
        """DuckDB takes only paths in UTF-8, so any other is given a link."""
        if str(path) == os.fsencode(path).decode(errors="replace"):
            return path
        link = self.scratch / f"link-{next(_serial)}"
        link.symlink_to(path)
        return link

    def make_room(self, size_bytes: int) -> None:
        """For columns that are held outside DuckDB: it spills sooner, unless they are few beside its limit."""
        limit_bytes = self.options.memory_limit_bytes
        if size_bytes > limit_bytes // 8:
            self._instance.limit_memory(limit_bytes - min(size_bytes, limit_bytes // 2))

    @contextmanager
    def beside(self) -> Iterator["Staging"]:
        """This session for another thread: with a connection and notes of its own."""
        beside = copy(self)
        beside.connection, beside.notes = self._new_connection(), {}
        with beside.connection:
            for name, arrays in dict(self._shared).items():
                beside.connection.register(name, arrays)
            yield beside

    @contextmanager
    def meanwhile(self, work: Callable[["Staging"], object]) -> Iterator[None]:
        """Run `work` beside the block. Neither may read what the other writes, and its notes follow the block's."""
        with self.beside() as beside, meanwhile(partial(work, beside), self.options.threads):
            yield
        for text, lost in beside.notes.items():
            self.note(text, lost)
