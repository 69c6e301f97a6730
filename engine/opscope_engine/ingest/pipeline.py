"""The one pipeline that checks, orders and stores what a reader returns."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Span
from opscope_engine.core.options import Options
from opscope_engine.domain.captures import Capture, Companion, ProfileFile, Stage
from opscope_engine.domain.summary import Facts, Summary
from opscope_engine.ingest.collectives import complete_collectives
from opscope_engine.ingest.impossible_times import impossible_times
from opscope_engine.ingest.relations import table_sql, typed_sql
from opscope_engine.ingest.replays import GRAPH, REPLAY_COLUMNS, match_replays, without_graph_recordings
from opscope_engine.ingest.steps import find_steps
from opscope_engine.ingest.summarising import SUMMARISED, recorded_span, summarise_devices
from opscope_engine.ingest.tasks import operator_tasks, stored_tasks
from opscope_engine.ingest.writing import EntryWriter
from opscope_engine.platforms.traits import platform_of
from opscope_engine.readers import reader_named
from opscope_engine.readers.contract import BrokenContract, OperatorTasks, Recording, Rows, Tasks
from opscope_engine.store.call_tree import SPAN_INPUT, Nested
from opscope_engine.store.launches import create_keyed_spans, host_extent
from opscope_engine.store.sliced_tree import nest
from opscope_engine.store.staging import Staging


def store_capture(capture: Capture, folder: Path, options: Options) -> list[Summary]:
    """Read a capture, and store each of its members in a numbered folder."""
    with closing(Staging(folder, options, capture.is_small)) as staging:
        recordings = reader_named(capture.reader).read(without_graph_recordings(capture), staging)
        return [store_recording(one, staging, folder / str(n), capture) for n, one in enumerate(recordings)]


def store_recording(recording: Recording, staging: Staging, folder: Path, capture: Capture | None = None) -> Summary:
    entry = EntryWriter(folder)
    marked_steps = _store_spans_and_tasks(recording, entry, staging)
    entry.demangle_tasks(staging)
    tables = recording.tables(staging) if callable(recording.tables) else recording.tables
    if capture and capture.having(GRAPH) and capture.stage is not Stage.DEVICE and entry.row_counts["launches"]:
        _describe_replays(capture, entry, staging)
    if not marked_steps and "step_phases" not in tables and not (capture and capture.companion is Companion.EXPORT):
        _add_steps(recording, entry, staging)
    with staging.meanwhile(partial(_store_as_given, tables, entry)):
        for table in SUMMARISED:
            staging.execute(f"CREATE OR REPLACE TABLE {table} AS {table_sql(table, tables.get(table), staging)}")
        complete_collectives(staging)
        devices = summarise_devices(recording, marked_steps, folder, staging)
        for table in filter(lambda table: staging.value(f"SELECT count(*) FROM {table}"), SUMMARISED):
            entry.write_table(table, f"FROM {table}", staging)
    return Summary(
        replace(recording.facts, incomplete=recording.facts.incomplete or any(staging.notes.values())),
        devices,
        recorded_span(staging, "host_spans" in entry.row_counts),
        {table: count for table, count in sorted(entry.row_counts.items()) if count},
        entry.counters,
        entry.empty_columns,
        tuple(staging.notes),
        entry.step_runs,
    )


def _store_spans_and_tasks(recording: Recording, entry: EntryWriter, staging: Staging) -> list[int]:
    """Spans are nested first, since tasks name them. Returns the steps that the host marked."""
    tree, tasks = _call_tree(recording, staging), recording.tasks
    marked_steps = [] if tree is None else tree.step_windows(staging).step.tolist()
    if isinstance(tasks, OperatorTasks):
        if tree is None:
            raise BrokenContract("Operators can only be the tasks where there are host spans.")
        create_keyed_spans(staging, tree)
        entry.write_spans(tree, staging)
        entry.create_view("host_spans", staging)
        entry.write_tasks(stored_tasks(operator_tasks(tasks, staging), staging, has_spans=True), staging)
        return marked_steps
    stored = stored_tasks(tasks or Tasks(()), staging, has_spans=tree is not None)
    if tree is not None and stored.is_linked:
        create_keyed_spans(staging, tree)
    with staging.meanwhile(partial(entry.write_spans, tree)):
        entry.write_tasks(stored, staging)
    entry.create_view("host_spans", staging)
    _mend_times(recording.facts, tree, entry, staging)
    return marked_steps


def _mend_times(facts: Facts, tree: Nested | None, entry: EntryWriter, staging: Staging) -> None:
    if not (accelerator := platform_of(facts).accelerator).is_device:
        return
    mending = impossible_times(staging, host_extent(tree), accelerator)
    if mending.left_out or mending.durations_ns:
        entry.mend_tasks(mending, staging)
    if mending.clocks_differ:
        facts.unrecorded.append(Span(*staging.rows("SELECT min(start_ns), max(end_ns) FROM task_sums")[0]))


def _add_steps(recording: Recording, entry: EntryWriter, staging: Staging) -> None:
    if staging.value("SELECT sum(in_steps) FROM task_sums") != 0:
        return
    if found := find_steps(staging, "host_spans" in entry.row_counts):
        recording.facts.step_source = found.source
        entry.set_steps(found.step, staging)


def _describe_replays(capture: Capture, entry: EntryWriter, staging: Staging) -> None:
    launch = match_replays(capture, staging, partial(_graph_recording, capture, staging))
    if launch is not None:
        recorded = "(SELECT list({} ORDER BY launch) FROM recorded_launches)[nullif(recorded_launch + 1, 0)]".format
        values = {name: f"coalesce({recorded(name)}, tasks.{name})" for name in REPLAY_COLUMNS}
        entry.amend_tasks(values, {"recorded_launch": launch}, staging)


@contextmanager
def _graph_recording(capture: Capture, beside: Staging, file: ProfileFile) -> Iterator[Staging]:
    """A session in which `host_spans` are those of the file."""
    reader = reader_named(capture.reader)
    with (
        TemporaryDirectory(dir=beside.scratch) as folder,
        closing(Staging(Path(folder), beside.options)) as staging,
    ):
        recording = next(iter(reader.read(next(iter(reader.find([file], file.path))), staging)))
        entry = EntryWriter(Path(folder) / "spans")
        entry.write_spans(_call_tree(recording, staging), staging)
        if not entry.row_counts:
            raise ProfileError(f"{file.path}: it has no host calls.")
        entry.create_view("host_spans", staging)
        yield staging


def _call_tree(recording: Recording, staging: Staging) -> Nested | None:
    spans = recording.host_spans
    if spans is None or isinstance(spans, Nested):
        return spans
    size = staging.value(f"CREATE TABLE flat_spans AS {typed_sql('host_spans', spans, SPAN_INPUT, staging)[0]}")
    tree = nest(staging, "SELECT rowid, * FROM flat_spans", size)
    staging.execute("DROP TABLE flat_spans")
    return tree


def _store_as_given(tables: Mapping[str, Rows], entry: EntryWriter, staging: Staging) -> None:
    for table in sorted(tables.keys() - SUMMARISED):
        entry.write_table(table, table_sql(table, tables[table], staging), staging)
