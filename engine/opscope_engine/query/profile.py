"""An opened run, and a selection of it. Each leads to the other, so they share a module."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, wraps
from typing import ClassVar, Concatenate, ParamSpec, Self, TypeVar

import duckdb
from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Intervals, Span
from opscope_engine.core.memo import Memo, Origin
from opscope_engine.core.options import Options
from opscope_engine.core.sql import literal
from opscope_engine.core.units import listed
from opscope_engine.domain.activity import Activity, TimeSplit, UnitSplit
from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.domain.missing import Need, Unavailable
from opscope_engine.domain.summary import Device, Facts, Summary, named
from opscope_engine.ingest.runs import Run
from opscope_engine.platforms.peaks import Peaks
from opscope_engine.platforms.traits import Platform, platform_of
from opscope_engine.query.tables import DEVICE_TABLES, device_table_sql, narrowing_sql, words_in
from opscope_engine.query.user_sql import run_query
from opscope_engine.store.activity import load_activity
from opscope_engine.store.database import Arrays, Database, Params, Queries
from opscope_engine.store.instances import connect_for_queries
from opscope_engine.store.parquet import IDS_PER_CAPTURE, Entry, table_sql
from opscope_engine.store.scratch import Scratch
from opscope_engine.store.table import Column, QueryTable, StoredResult, Table

T = TypeVar("T")
P = ParamSpec("P")

_MOST_NAMED_RUNS = 12


def _first_few(names: Sequence[str]) -> str:
    unnamed = len(names[_MOST_NAMED_RUNS:])
    return "; ".join(names[:_MOST_NAMED_RUNS]) + (f"; and {unnamed:,} more" if unnamed else "")


class Profile:
    """One run, with an entry for each of its ranks. Made by `open_profile`, and safe to share among threads."""

    derivations: ClassVar[dict[str, Callable[[Selection], Table | Unavailable]]] = {}
    """For each derived table, the analysis that gives a device's rows. `analysis.console` registers them."""

    def __init__(
        self,
        run: Run,
        entries: Sequence[Entry],
        other_runs: Sequence[Run],
        unread: Sequence[str],
        options: Options,
        scratch: Scratch,
        only: Capture | None = None,
    ) -> None:
        """`only` is the one capture that the entries are of, with its stage, if the run is not read whole."""
        self.run = run
        self.entries = tuple(entries)
        self.other_runs = tuple(other_runs)
        self.unread = tuple(unread)
        """Why each thing that was asked for is not here: a newer run, a rank, a file or a folder."""
        self.stage = only.stage if only else Stage.JOB
        is_read = [only is None or replace(only, stage=capture.stage) == capture for capture in run.captures]
        self.unloaded = tuple(capture for capture, read in zip(run.captures, is_read, strict=True) if not read)
        """The captures of the run that are not read yet."""
        self.first_index = is_read.index(True)
        """The index that the first entry will have in the whole run, so that its ids stay as they are."""
        self.options = options
        self.memo, self.small_memo = Memo(capacity=48), Memo(capacity=256)
        self._scratch = scratch
        spills = scratch.path / f"spill-{id(self)}"
        self.db = Database(connect_for_queries(options.threads, options.memory_limit_bytes, spills))

    def close(self) -> None:
        self.db.connection.close()
        self._scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def synthetic(self) -> bool:
        return any(entry.summary.facts.synthetic for entry in self.entries)

    @property
    def name(self) -> str:
        return f"{self.run.name} (synthetic)" if self.synthetic else self.run.name

    @cached_property
    def selections(self) -> tuple[Selection, ...]:
        """Every device, whole, in order of rank and id."""
        return tuple(
            Selection(self, capture_index, index)
            for capture_index, entry in enumerate(self.entries)
            for index in range(len(entry.summary.devices))
        )

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(selection.device for selection in self.selections)

    @property
    def notes(self) -> list[str]:
        """What was skipped or repaired. A note that several ranks share is given once."""
        devices_by_note: dict[str, list[Device]] = {}
        for entry in self.entries:
            for note in entry.summary.notes:
                devices_by_note.setdefault(note, []).extend(entry.summary.devices)
        return [*self.unread, *(self.about(devices, note) for note, devices in devices_by_note.items())]

    @property
    def other_runs_note(self) -> str | None:
        runs = [run.description for run in self.other_runs if not run.companion]
        companions = [f"{run.description} ({run.companion})" for run in self.other_runs if run.companion]
        opened = f"Opened the newest run, {self.run.description}. Runs are never summed; the others"
        lists = {opened: runs, "Not part of the run": companions}
        return " ".join(f"{lead}: {_first_few(names)}." for lead, names in lists.items() if names) or None

    def about(self, devices: Sequence[Device], note: str) -> str:
        """A note, with the members that it concerns unless that is all of them."""
        if len(devices) == len(self.selections) and not self.unloaded:
            return note
        members = named(devices)
        return f"{members[0].upper()}{members[1:]}: {note}"

    def matching(self, rank: int | None = None, device: int | None = None) -> list[Selection]:
        """The devices with that rank and id; None matches any."""
        found = list(self.selections)
        for what, wanted in (("rank", rank), ("device", device)):
            recorded = [getattr(selection.device, what) for selection in found]
            if wanted is not None and wanted not in recorded:
                known = listed(number for number in recorded if number is not None)
                have = f"It has {what} {known}." if known else f"No {what} was recorded."
                raise ProfileError(f"{self.name} has no {what} {wanted}. {have}")
            found = [s for s, number in zip(found, recorded, strict=True) if wanted in (None, number)]
        return found

    def select(self, rank: int | None = None, device: int | None = None, step: int | None = None) -> Selection:
        """One device: of those that match, the lowest that has tasks."""
        found = self.matching(rank, device)
        return next((selection for selection in found if selection.device.tasks), found[0]).in_step(step)

    def select_all(
        self, rank: int | None = None, device: int | None = None, step: int | None = None
    ) -> list[Selection]:
        """Every device that matches and has the step."""
        found = self.matching(rank, device)
        return [selection.in_step(step) for selection in [s for s in found if s.has_step(step)] or found]

    def holding(self, task_id: object) -> Selection | None:
        """The device that ran a task."""
        if not isinstance(task_id, int):
            return None
        same_capture = (s for s in self.selections if 0 <= task_id - s.first_id < IDS_PER_CAPTURE)
        return next((s for s in same_capture if s.value(f"SELECT 1 FROM tasks WHERE task_id = {task_id}")), None)

    def across_ranks(self, table: str, *, numbered: bool = False) -> str:
        """A subquery of `table` over every rank, to run on `db`."""
        return f"({table_sql(table, dict(enumerate(self.entries, self.first_index)), numbered=numbered)})"

    def table(
        self, columns: Iterable[Column], sql: str, params: Params = (), using: Mapping[str, Arrays] | None = None
    ) -> QueryTable:
        result = StoredResult(self.db)
        size = self.db.value(f"CREATE TABLE {result.name} AS {sql}", params, using)
        return QueryTable(columns=tuple(columns), result=result, size=size)

    def sql(self, query: str, only: Sequence[Selection] | None = None) -> Table:
        """Run one query of the user's over the tables of every rank, or `only` of some devices, each in its step."""

        def stored(table: str) -> str:
            wanted = narrowing_sql(table, ((s.device, s.step) for s in only)) if only else "true"
            if not any(members := [entry.member for entry in self.entries]):
                return f"FROM {self.across_ranks(table)} WHERE {wanted}"
            member = f"[{', '.join(map(literal, members))}][capture_index + 1] AS member"
            rows = self.across_ranks(table, numbered=True)
            return f"SELECT * EXCLUDE (capture_index), {member} FROM {rows} WHERE {wanted}"

        def derived(table: str) -> Iterator[QueryTable]:
            answers = (self.derivations[table](s) for s in only or self.selections if s.has("tasks"))
            return (answer for answer in answers if isinstance(answer, QueryTable))

        return run_query(self.db, query, stored, derived)


class Selection(Queries, Struct, frozen=True):
    """What an analysis looks at: one device, and all of its time, a step or a range.

    In its queries every table holds this device's rows alone, and `selected` the chosen tasks.

    `tasks` and `selected` also carry the columns of `launches` and `counters`, so neither needs a join.
    In a range, `selected` is clipped to it.
    """

    profile: Profile
    capture_index: int
    """The capture's index in `profile.entries`."""
    device_index: int
    step: int | None = None
    span: Span | None = None

    @property
    def entry(self) -> Entry:
        return self.profile.entries[self.capture_index]

    @property
    def summary(self) -> Summary:
        return self.entry.summary

    @property
    def facts(self) -> Facts:
        return self.summary.facts

    @property
    def platform(self) -> Platform:
        return platform_of(self.facts)

    @property
    def peaks(self) -> Peaks:
        return self.platform.accelerator.peaks(self.device.chip).overridden(self.profile.options.peaks)

    @property
    def device(self) -> Device:
        return self.summary.devices[self.device_index]

    @property
    def first_id(self) -> int:
        """Task and span ids count up from here with no gaps, so `id - first_id` can index an array."""
        return (self.profile.first_index + self.capture_index) * IDS_PER_CAPTURE

    @property
    def task_ids(self) -> range:
        """Those of the whole capture, on every device."""
        return range(self.first_id, self.first_id + self.summary.row_counts.get("tasks", 0))

    @property
    def whole(self) -> Selection:
        return replace(self, step=None, span=None)

    def in_step(self, step: int | None) -> Selection:
        if not self.has_step(step):
            known = self.device.steps.by_number
            have = f"Its steps are {listed(known)}." if known else "It has no steps."
            raise ProfileError(f"{self.profile.name}: {self.device.label} has no step {step}. {have}")
        return replace(self, step=step, span=None)

    def on(self, other: Selection) -> Selection:
        """The device of `other`, in this selection's step if it has that step too."""
        return other.in_step(self.step if other.has_step(self.step) else None)

    def has_step(self, step: int | None) -> bool:
        return step is None or step in self.device.steps.by_number

    def in_span(self, span: Span) -> Selection:
        return replace(self, step=None, span=span)

    @property
    def window(self) -> Span | None:
        """None where there are no tasks to set it."""
        if self.step is None:
            return self.span or self.device.window
        return self.device.steps.by_number[self.step].window

    @property
    def origin_ns(self) -> int:
        """The instant that screens count from: the start of the device's whole window."""
        return self.device.window.start_ns if self.device.window else 0

    @property
    def time(self) -> TimeSplit | None:
        if self.span:
            return self.activity.splits([self.span])[0]
        if self.step is None:
            return self.device.time
        return self.device.steps.by_number[self.step].time

    @property
    def units(self) -> UnitSplit | None:
        if self == self.whole:
            return self.device.units
        return self.activity.units(self.window) if self.window else None

    @property
    def activity(self) -> Activity:
        """Of the whole device: clip it to `window`."""
        return _activity(self.whole)

    def has(self, table: str) -> bool:
        """Whether the capture has any row of `table`."""
        return bool(self.device.tasks) if table == "tasks" else table in self.summary.row_counts

    def lacks(self, need: Need, reason: str) -> Unavailable:
        if self.profile.stage < (Stage.OPERATORS if need == "shapes" else Stage.HOST):
            return Unavailable("That part of the capture is not read yet.")
        if self.has("allocator_trace"):
            return Unavailable("A memory snapshot records only memory. Try `opscope report`, or give a trace.")
        return Unavailable(reason, self.platform.capture_setting(need))

    def table(
        self, columns: Iterable[Column], sql: str, params: Params = (), using: Mapping[str, Arrays] | None = None
    ) -> QueryTable:
        return self.profile.table(columns, self.resolve(sql), params, using)

    def _cursor(self) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
        return self.profile.db.connection.cursor()

    def resolve(self, sql: str) -> str:
        """The query, unchanged, inside the definitions of its tables. So it can be a part of any other query.

        DuckDB ignores a definition that is not used, but parsing them all would take as long as a small query does.
        """
        scope = (self.first_id // IDS_PER_CAPTURE, self.entry, self.device, self.step, self.span)
        names = sorted(DEVICE_TABLES & words_in(sql))
        tables = ", ".join(f"{name} AS NOT MATERIALIZED ({device_table_sql(name, *scope)})" for name in names)
        return f"WITH {tables} FROM (\n{sql}\n)" if names else sql


def remembered(analysis: Callable[Concatenate[Selection, P], T]) -> Callable[Concatenate[Selection, P], T]:
    """Keep an analysis's latest answers with the profile, for the other tabs and rules that ask the same."""

    @wraps(analysis)
    def recall(selection: Selection, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key: Hashable = (analysis, selection, args, tuple(kwargs.items()))
        rows = selection.device.tasks + selection.summary.row_counts.get("host_spans", 0)
        source = Origin((selection.capture_index, selection.device_index), rows)
        return selection.profile.memo.recall(key, lambda: analysis(selection, *args, **kwargs), source)

    return recall


def remembered_small(analysis: Callable[[Selection], T]) -> Callable[[Selection], T]:
    """For an answer that takes little memory, and so need not give way to those about other devices."""

    @wraps(analysis)
    def recall(selection: Selection) -> T:
        return selection.profile.small_memo.recall((analysis, selection), lambda: analysis(selection))

    return recall


@remembered
def _activity(selection: Selection) -> Activity:
    if not selection.has("tasks"):
        return Activity(*(Intervals.union() for _ in Activity.__struct_fields__))
    return load_activity(selection.entry.folder, selection.device.device)
