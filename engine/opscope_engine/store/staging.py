"""Where a reader puts what it finds. One `Staging` becomes one cache entry."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial
from pathlib import Path

from opscope_engine.counters.pipes import with_bounds
from opscope_engine.jobs import current_job
from opscope_engine.options import Options
from opscope_engine.store.database import Arrays, Params, Session, file_literal, identifier
from opscope_engine.store.host import Spans, labelled_spans, read_spans
from opscope_engine.store.instances import connect
from opscope_engine.store.labels import Labelled, cast_sql
from opscope_engine.store.launches import KEY_COLUMNS, LAUNCH_COLUMNS, create_keyed_spans, with_launches
from opscope_engine.store.parquet import parquet_path, stored_columns, write_parquet
from opscope_engine.store.schema import TABLES
from opscope_engine.store.summary import Chip, Facts
from opscope_engine.store.sums import capture_sums_sql

_DERIVED = {"rank", "task_id", "bound", "bound_pipe", "bound_ratio"}
_KEYS = dict.fromkeys(("key", *KEY_COLUMNS, *LAUNCH_COLUMNS), "BIGINT")
TASK_INPUT = {field.name: field.type for field in TABLES["tasks"].fields if field.name not in _DERIVED} | _KEYS
"""What `add_tasks` takes. Any other column is a counter."""

Work = Callable[["Staging"], object]


class Staging(Session):
    """A private DuckDB session. Readers run what SQL they like in it, and hand over rows by column name.

    Ids, nesting, launches, steps by launch, bounds and totals are derived here, for every format alike.
    """

    def __init__(self, folder: Path, options: Options) -> None:
        self.folder = folder
        self.scratch = folder / "scratch"
        """For a reader's working files. Removed with the session."""
        self.scratch.mkdir()
        super().__init__(connect(options.threads, options.memory_limit_bytes, self.scratch / "spill"))
        self.options = options
        self.facts = Facts()
        self.chips: dict[int | None, Chip] = {}
        """By device id. The chip under None stands for any device that has none of its own."""
        self.notes: list[str] = []
        self.counters: tuple[str, ...] = ()
        self.staged: set[str] = set()
        self.row_counts: dict[str, int] = {}
        self._spans: Spans | None = None

    @contextmanager
    def meanwhile(self, work: Work) -> Iterator[None]:
        """Run `work` beside the block, on the cores that it leaves idle. Neither may read what the other writes.

        It is given this session with a connection of its own, and its notes come after the block's.
        """
        beside = copy(self)
        beside.connection, beside.notes = self.connection.cursor(), []
        with beside.connection, ThreadPoolExecutor(1) as pool:
            working = pool.submit(current_job().run, partial(work, beside)) if self.options.threads > 1 else None
            yield
            working.result() if working else work(beside)
        for text in beside.notes:
            self.note(text)

    def note(self, text: str) -> None:
        """Tell the user what was missing, skipped or repaired, with a count and the file's name."""
        if text not in self.notes:
            self.notes.append(text)

    def add(self, table: str, query: str, params: Params = (), using: Mapping[str, Arrays] | None = None) -> int:
        """Append a query's rows to any table but `tasks`, and return how many. Leave out `rank`.

        A row of `host_spans` needs `thread`, `category`, `name`, `start_ns` and `dur_ns`. It may have a `key`
        of the reader's choosing, by which a task's `call_key` or `op_key`, or a span's `forward_key`, names it.
        """
        self.ensure(table)
        return int(self.value(f"INSERT INTO {table} BY NAME ({query})", params, using))

    def add_rows(self, table: str, rows: Iterable[Mapping[str, object]]) -> None:
        """`add` for the few rows of a small side file."""
        self.ensure(table)
        names = list(self.columns(table))
        with self.connection.appender(table) as appender:
            for row in rows:
                assert row.keys() <= set(names), f"{table} has no column {row.keys() - set(names)}"
                appender.append_row(*map(row.get, names))

    def add_tasks(self, query: str, using: Mapping[str, Arrays] | None = None) -> int:
        """Store all tasks in one streaming pass, and return how many. Call it once, after the host spans.

        `name`, `kind`, `start_ns` and `dur_ns` are needed; the rest of `TASK_INPUT` is optional. Counter
        columns are named by `counter_name`. Afterwards `tasks` is a view that has `task_id` and the query's
        `key`, from which to add `collectives`, and `task_sums` has their totals. A reader that stored its spans
        itself may give `call_span_id` and `launch_ns` in place of keys, which saves a join and a sort.
        """
        for name, arrays in (using or {}).items():
            self.connection.register(name, arrays)
        given = self.columns(query)
        self.counters = tuple(name for name in given if name not in TASK_INPUT)
        counters = [identifier(name) for name in self.counters]
        typed = [cast_sql(name, given.get(name), kind) for name, kind in TASK_INPUT.items()]
        query = f"SELECT {', '.join(typed + [f'{name}::DOUBLE AS {name}' for name in counters])} FROM ({query})"

        keys = given.keys() & KEY_COLUMNS
        if linked := bool(keys) and "host_spans" in self.staged:
            self.store_host_spans()
            query = with_launches(f"SELECT * EXCLUDE ({', '.join(LAUNCH_COLUMNS)}) FROM ({query})", keys)
        # Joins shuffle rows, and ids must not depend on the number of threads.
        if linked or "wait_ns" not in given:
            query += " ORDER BY device, start_ns, dur_ns, stream, name"

        stored = {name: name for name in (*TABLES["tasks"].names, "key", *LAUNCH_COLUMNS)}
        del stored["rank"], stored["task_id"]
        # Filled in last, so that the joins and the sort do not carry empty columns.
        stored |= {
            name: f"NULL::{TASK_INPUT[name]}"
            for name in (stored.keys() & TASK_INPUT) - {*given, "step", *LAUNCH_COLUMNS}
        }
        stored["op_type"] = "coalesce(op_type, name)"
        stored["has_counters"] = f"coalesce({', '.join([*counters, 'NULL'])}) IS NOT NULL"
        if "wait_ns" not in given:
            # With no order of its own, a window streams.
            same_device = "lag(device) OVER () IS NOT DISTINCT FROM device"
            stored["wait_ns"] = f"greatest(if({same_device}, start_ns - lag(start_ns + dur_ns) OVER (), 0), 0)"
        columns = ", ".join([f"{sql} AS {name}" for name, sql in stored.items()] + counters)

        return self._write_tasks(f"SELECT {columns} FROM ({with_bounds(query, self.counters)})")

    def drop_tasks(self, task_ids: str) -> None:
        """Leave out those of a query. The rest get new ids."""
        self._write_tasks(f"SELECT * EXCLUDE (task_id) FROM tasks WHERE task_id NOT IN ({task_ids})")

    def _write_tasks(self, query: str) -> int:
        path, unfinished = parquet_path(self.folder, "tasks"), parquet_path(self.scratch, "tasks")
        self.row_counts["tasks"] = write_parquet(self, query, unfinished)
        unfinished.replace(path)
        self.execute(f"""
            CREATE OR REPLACE VIEW tasks AS
            SELECT file_row_number AS task_id, * FROM read_parquet({file_literal(path)}, hive_partitioning = false);
            CREATE OR REPLACE TABLE task_sums AS {capture_sums_sql(self.counters)}""")
        return self.row_counts["tasks"]

    def ensure(self, table: str) -> None:
        """Create a table if nothing was added to it yet, so that it can be queried."""
        if table not in self.staged:
            self.staged.add(table)
            columns = [f'"{field.name}" {field.type}' for field in TABLES[table].fields[1:]]
            if table == "host_spans":
                columns += ["key BIGINT", "forward_key BIGINT"]
            self.execute(f"CREATE TABLE {table} ({', '.join(columns)})")

    def store(self, *tables: str) -> None:
        """Close staged tables to further rows, and write them. `finish` does it for those that are left."""
        for table in set(tables) - self.row_counts.keys():
            if self.value(f"SELECT count(*) FROM {table}"):
                query = f"SELECT {stored_columns(table)} FROM {table}"
                self.row_counts[table] = write_parquet(self, query, parquet_path(self.folder, table))

    def store_whole(self, table: str, query: str, using: Mapping[str, Arrays]) -> None:
        """Write a table from one query that has all of its columns, and spare it being staged."""
        given = self.columns(query, using)
        typed = ", ".join(cast_sql(field.name, given[field.name], field.type) for field in TABLES[table].fields[1:])
        query = f"SELECT {typed} FROM ({query})"
        self.row_counts[table] = write_parquet(self, query, parquet_path(self.folder, table), using)

    def nest_host_spans(
        self, unstaged: Labelled | str | None = None, keys: str = "*", meanwhile: Work | None = None
    ) -> Spans:
        """Close `host_spans` to further rows. Then tasks can name them.

        `unstaged` is all the spans, for rows too many to stage, and `keys` is as for `read_spans`.
        `meanwhile` runs while they are nested, which takes only one core.
        """
        if self._spans is None:
            self.ensure("host_spans")
            spans = unstaged or "SELECT rowid, * FROM host_spans"
            columns = read_spans(self, spans if isinstance(spans, Labelled) else labelled_spans(self, spans), keys)
            with self.meanwhile(meanwhile) if meanwhile else nullcontext():
                self._spans = Spans(self, columns)
                create_keyed_spans(self, self._spans)
        return self._spans

    def store_host_spans(self) -> None:
        """Write them, if there is such a table. Then it is a view that has the columns of the tree."""
        if "host_spans" in self.staged and "host_spans" not in self.row_counts:
            spans = self.nest_host_spans()
            spans.write(self, parquet_path(self.folder, "host_spans"))
            self.row_counts["host_spans"] = len(spans)
            self._spans = None
