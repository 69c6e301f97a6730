"""The one pipeline that checks, orders and stores what a reader returns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Span
from opscope_engine.core.options import Options
from opscope_engine.domain.captures import Capture, Companion, ProfileFile, Stage
from opscope_engine.domain.summary import Device, Facts, Summary
from opscope_engine.ingest.collectives import complete_collectives
from opscope_engine.ingest.impossible_times import impossible_times
from opscope_engine.ingest.relations import table_sql, typed_sql
from opscope_engine.ingest.replays import GRAPH, REPLAY_COLUMNS, match_replays, without_graph_recordings
from opscope_engine.ingest.steps import find_steps
from opscope_engine.ingest.summarising import SUMMARISED, recorded_span, summarise_devices
from opscope_engine.ingest.tasks import operator_tasks, stored_tasks
from opscope_engine.ingest.writing import EntryWriter
from opscope_engine.platforms.traits import platform_of
from opscope_engine.readers import early_stages, reader_named
from opscope_engine.readers.contract import BrokenContract, OperatorTasks, Recording, Rows, Tasks
from opscope_engine.store.call_tree import SPAN_INPUT, Nested
from opscope_engine.store.launches import create_keyed_spans, host_extent
from opscope_engine.store.parquet import Entry, parquet_path, write_parquet
from opscope_engine.store.sliced_tree import SlicedTree, nest
from opscope_engine.store.staging import Staging


def store_capture(capture: Capture, folder: Path, options: Options) -> list[Summary]:
    """Read a capture, and store each of its members in a numbered folder.

    A first look never waits for steps to be found. If the reader cannot read less for it, that is all that it lacks.
    """
    is_whole = capture.stage is Stage.HOST or capture.stage not in early_stages(capture, options)
    asked = replace(capture, stage=Stage.HOST) if is_whole else capture
    finds_steps = capture.stage is not Stage.DEVICE and capture.companion is not Companion.EXPORT
    with closing(Staging(folder, options, capture.is_small)) as staging:
        recordings = reader_named(capture.reader).read(without_graph_recordings(asked), staging)
        stored = (
            store_recording(one, staging, folder / str(n), asked, finds_steps) for n, one in enumerate(recordings)
        )
        return [replace(summary, is_read_whole=is_whole) for summary in stored]


def complete_capture(capture: Capture, first_look: Sequence[Entry], folder: Path, options: Options) -> list[Summary]:
    """What `store_capture` gives, from a first look that read the whole capture."""
    summaries = []
    with closing(Staging(folder, options)) as staging:
        for number, member in enumerate(first_look):
            with staging.one_member():
                entry, summary = EntryWriter.copy_of(member, folder / str(number)), member.summary
                if _lacks_steps(summary) and capture.companion is not Companion.EXPORT:
                    entry.reopen(SUMMARISED, staging)
                    summary = _with_found_steps(summary, entry, staging)
                summaries.append(summary)
    return summaries


def store_recording(
    recording: Recording, staging: Staging, folder: Path, capture: Capture | None = None, finds_steps: bool = True
) -> Summary:
    entry = EntryWriter(folder)
    marked_steps = _store_spans_and_tasks(recording, entry, staging)
    entry.demangle_tasks(staging)
    tables = recording.tables(staging) if callable(recording.tables) else recording.tables
    if capture and capture.having(GRAPH) and capture.stage is not Stage.DEVICE and entry.row_counts["launches"]:
        _describe_replays(capture, entry, staging)
    # Nothing that an early stage answers reads the collectives.
    is_early = capture is not None and capture.stage < Stage.HOST
    with staging.meanwhile(partial(_store_as_given, tables, entry)):
        for table in SUMMARISED:
            rows = None if is_early and table == "collectives" else tables.get(table)
            staging.execute(f"CREATE OR REPLACE TABLE {table} AS {table_sql(table, rows, staging)}")
        if not is_early:
            complete_collectives(staging)
        devices = _sum_up(recording, marked_steps, entry, staging)
    facts = replace(recording.facts, incomplete=recording.facts.incomplete or any(staging.notes.values()))
    span = recorded_span(staging, "host_spans" in entry.row_counts)
    summary = entry.summary(facts, devices, span, tuple(staging.notes))
    return _with_found_steps(summary, entry, staging) if finds_steps and _lacks_steps(summary) else summary


def _sum_up(recording: Recording, marked_steps: list[int], entry: EntryWriter, staging: Staging) -> tuple[Device, ...]:
    devices = summarise_devices(recording, marked_steps, entry.folder, staging)
    [counts] = staging.rows("SELECT " + ", ".join(f"(SELECT count(*) FROM {table})" for table in SUMMARISED))
    write_parquet(staging, "FROM task_sums", parquet_path(entry.folder, "task_sums"))
    for table in compress(SUMMARISED, counts):
        entry.write_table(table, f"FROM {table}", staging)
    return devices


def _lacks_steps(summary: Summary) -> bool:
    return "tasks" in summary.row_counts and not any(device.steps for device in summary.devices)


def _with_found_steps(summary: Summary, entry: EntryWriter, staging: Staging) -> Summary:
    if not (found := find_steps(staging, summary.row_counts["tasks"], "host_spans" in summary.row_counts)):
        return summary
    entry.set_steps(found.step, staging)
    staging.execute(
        "UPDATE collectives SET step = tasks.step FROM tasks "
        "WHERE tasks.task_id = collectives.task_id AND kind = 'communication'"
    )
    facts = replace(summary.facts, step_source=found.source)
    devices = _sum_up(Recording(facts, {device.device: device.chip for device in summary.devices}), [], entry, staging)
    return entry.summary(facts, devices, summary.span, summary.notes)


def _store_spans_and_tasks(recording: Recording, entry: EntryWriter, staging: Staging) -> list[int]:
    """Spans are nested first, since tasks name them. Returns the steps that the host marked."""
    tree, tasks = _call_tree(recording, staging), recording.tasks
    marked_steps = [] if tree is None else tree.steps.step.tolist()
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
    if isinstance(tree, SlicedTree):
        # Memory is short already, and side by side the two writers could run out of it.
        entry.write_spans(tree, staging)
        entry.write_tasks(stored, staging)
    else:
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


def _describe_replays(capture: Capture, entry: EntryWriter, staging: Staging) -> None:
    launch = match_replays(capture, staging, partial(_graph_recording, capture, staging))
    if launch is not None:
        recorded = "(SELECT list({} ORDER BY launch) FROM recorded_launches)[nullif(recorded_launch + 1, 0)]".format
        values = {name: f"coalesce({recorded(name)}, tasks.{name})" for name in REPLAY_COLUMNS}
        entry.amend_tasks(values, "recorded_launch", launch, staging)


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
