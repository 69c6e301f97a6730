"""Writes the files of a cache entry."""

import shutil
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from opscope_engine.core.intervals import Ints, Span
from opscope_engine.core.nesting import NONE
from opscope_engine.core.sql import literal
from opscope_engine.domain.summary import Device, Facts, Summary
from opscope_engine.formats.delimited import streaming
from opscope_engine.ingest.impossible_times import Mending
from opscope_engine.ingest.relations import table_sql
from opscope_engine.ingest.tasks import WAIT_SQL, StoredTasks, stored_tasks
from opscope_engine.platforms.kernel_names import demangled, short_name
from opscope_engine.readers.contract import BrokenContract, Tasks
from opscope_engine.store.activity import save_activities
from opscope_engine.store.call_tree import Nested
from opscope_engine.store.database import Arrays
from opscope_engine.store.parquet import Entry, parquet_path, stored_rows_sql, stored_sql, write_parquet
from opscope_engine.store.staging import Staging
from opscope_engine.store.step_runs import StepRuns, as_runs
from opscope_engine.store.sums import capture_sums_sql, recounted_sql

_SOUND = "kind IN ('compute', 'communication', 'copy') AND name IS NOT NULL AND min_ns >= 0 AND start_ns IS NOT NULL"


class EntryWriter:
    """One member's folder, and what its summary must say of the files in it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.row_counts: dict[str, int] = {}
        self.counters: tuple[str, ...] = ()
        self.empty_columns: dict[str, dict[str, str]] = {}
        self.step_runs: StepRuns = ()

    @staticmethod
    def copy_of(entry: Entry, folder: Path) -> "EntryWriter":
        writer, summary = EntryWriter(folder), entry.summary
        shutil.copytree(entry.folder, folder, dirs_exist_ok=True)
        writer.row_counts, writer.empty_columns = dict(summary.row_counts), dict(summary.empty_columns)
        writer.counters = summary.counters
        return writer

    def reopen(self, tables: Iterable[str], staging: Staging) -> None:
        """Give a session the views and the sums that writing leaves there, and these tables."""
        for table in ("tasks", "host_spans"):
            self.create_view(table, staging)
        for table in ("task_sums", *tables):
            is_stored = parquet_path(self.folder, table).exists()
            rows = stored_sql(self.folder, table) if is_stored else table_sql(table, None, staging)
            staging.execute(f"CREATE TABLE {table} AS {rows}")

    def summary(self, facts: Facts, devices: tuple[Device, ...], span: Span | None, notes: tuple[str, ...]) -> Summary:
        row_counts = {table: count for table, count in sorted(self.row_counts.items()) if count}
        return Summary(facts, devices, span, row_counts, self.counters, self.empty_columns, notes, self.step_runs)

    def write_table(self, table: str, query: str, staging: Staging) -> None:
        self.row_counts[table] = write_parquet(staging, query, parquet_path(self.folder, table))

    def write_spans(self, tree: Nested | None, staging: Staging) -> None:
        if tree is not None:
            self.empty_columns["host_spans"] = tree.write(staging, self.folder)
            self.row_counts["host_spans"] = len(tree)

    def write_tasks(self, tasks: StoredTasks, staging: Staging) -> None:
        """Afterwards `tasks` is a view of them, and `task_sums` has their totals."""
        self.counters, self.empty_columns["tasks"] = tasks.counters, tasks.left_out
        with staging.dispensable() as losses:
            streaming(tasks.given.streamed, partial(self.write_table, "tasks", tasks.query, staging))
        self._sum_tasks(staging)
        reviewed = tasks.given.review(staging) if tasks.given.review else None
        if isinstance(reviewed, Tasks):
            return self.write_tasks(stored_tasks(reviewed, staging, tasks.is_linked), staging)
        if reviewed:
            self._drop_tasks(reviewed, staging)
        staging.notes |= dict.fromkeys(losses, True)
        [(self.row_counts["counters"], self.row_counts["launches"], distrusted, unsound)] = staging.rows(
            f"SELECT sum(counted), sum(launched), sum(distrusted), bool_or(({_SOUND}) IS NOT TRUE) FROM task_sums"
        )
        if unsound:
            raise BrokenContract("A task has no name, no start, a negative duration or an unknown kind.")
        if distrusted:
            staging.note(
                f"Tasks whose counters are left out as garbage, with a core time far above their own: {distrusted:,}."
            )
        return None

    def amend_tasks(self, values: Mapping[str, str], name: str, given: Ints, staging: Staging) -> None:
        """Set some columns of the tasks, by SQL that may read the `given` number of each task by that name."""
        self._amend(values, name, given, staging)
        self._sum_tasks(staging)

    def _amend(self, values: Mapping[str, str], name: str, given: Ints, staging: Staging) -> None:
        empty = self.empty_columns["tasks"]
        self.empty_columns["tasks"] = {column: kind for column, kind in empty.items() if column not in values}
        kept = f"* EXCLUDE ({', '.join(dict.fromkeys(['task_id', name, *empty, *values]))})"
        amended = ", ".join(f"{sql} AS {column}" for column, sql in values.items())
        # A positional join would run on one thread.
        tasks = f"SELECT *, (SELECT list(number ORDER BY task_id) FROM given)[task_id + 1] AS {name} FROM tasks"
        using = {"given": {"task_id": np.arange(len(given)), "number": given}}
        self._rewrite_tasks(f"SELECT {kept}, {amended} FROM ({tasks}) tasks", staging, using)

    def demangle_tasks(self, staging: Staging) -> None:
        """For a reader that streams its names, and so could not. Such a task's type is mangled too."""
        mangled = "prefix(name, '_Z') AND prefix(op_type, '_Z')"
        if names := [name for (name,) in staging.rows(f"SELECT DISTINCT name FROM task_sums WHERE {mangled}")]:
            signatures = list(map(demangled, names))
            place = "SELECT coalesce(list_position(?, name), 0) AS place FROM tasks"
            values = {
                column: f"coalesce([{', '.join(map(literal, texts))}][nullif(place, 0)], tasks.{column})"
                for column, texts in (("name", signatures), ("op_type", map(short_name, signatures)))
            }
            self.amend_tasks(values, "place", staging.arrays(place, [names])["place"], staging)

    def set_steps(self, steps: Ints, staging: Staging) -> None:
        """Give each task its step, or NONE. This must be the last change to the tasks."""
        self.step_runs = as_runs(steps) or ()
        if not self.step_runs:
            self._amend({"step": f"nullif(found_step, {NONE})::INTEGER"}, "found_step", steps, staging)
        self.create_view("tasks", staging)
        staging.execute(f"CREATE OR REPLACE TABLE task_sums AS {recounted_sql()}")

    def mend_tasks(self, mending: Mending, staging: Staging) -> None:
        """Clip some tasks and leave others out. A wait that was counted from one of those is cut down."""
        durations_ns = staging.arrays("SELECT dur_ns FROM tasks")["dur_ns"].copy()
        durations_ns[list(mending.durations_ns)] = list(mending.durations_ns.values())
        kept = np.ones(len(durations_ns), bool)
        kept[mending.left_out] = False
        derived = ", ".join(["task_id", *self.empty_columns["tasks"]])
        query = f"""
            SELECT * REPLACE (if(wait_ns > {WAIT_SQL}, {WAIT_SQL}, wait_ns) AS wait_ns) FROM (
                SELECT tasks.* EXCLUDE ({derived}) REPLACE (mended_ns AS dur_ns)
                FROM tasks POSITIONAL JOIN mended WHERE kept)"""
        self._rewrite_tasks(query, staging, {"mended": {"mended_ns": durations_ns, "kept": kept}})
        self._sum_tasks(staging)
        [(self.row_counts["counters"], self.row_counts["launches"])] = staging.rows(
            "SELECT sum(counted), sum(launched) FROM task_sums"
        )

    def create_view(self, table: str, staging: Staging) -> None:
        """Let queries read `tasks` or `host_spans` as they were written, if they were."""
        if table in self.row_counts:
            runs = self.step_runs if table == "tasks" else ()
            rows = stored_rows_sql(self.folder, table, self.empty_columns[table], runs)
            staging.execute(f"CREATE OR REPLACE VIEW {table} AS {rows}")

    def _sum_tasks(self, staging: Staging) -> None:
        self.create_view("tasks", staging)
        with staging.meanwhile(partial(save_activities, self.folder, self.row_counts["tasks"])):
            staging.execute(f"CREATE OR REPLACE TABLE task_sums AS {capture_sums_sql()}")

    def _drop_tasks(self, task_ids: str, staging: Staging) -> None:
        """The rest get new ids."""
        derived = ", ".join(["task_id", *self.empty_columns["tasks"]])
        # NOT IN would be a join, which shuffles rows, and ids must not depend on the threads.
        dropped = f"(SELECT bitstring_agg(task_id, 0, {self.row_counts['tasks']}) FROM ({task_ids}))"
        kept = f"SELECT * EXCLUDE ({derived}) FROM tasks WHERE get_bit({dropped}, task_id::INTEGER) = 0"
        self._rewrite_tasks(kept, staging)
        self._sum_tasks(staging)

    def _rewrite_tasks(self, query: str, staging: Staging, using: Mapping[str, Arrays] | None = None) -> None:
        self.row_counts["tasks"] = write_parquet(staging, query, rewritten := staging.scratch / "tasks.parquet", using)
        rewritten.replace(parquet_path(self.folder, "tasks"))
