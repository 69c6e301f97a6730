"""The instructions that the simulator ran, and from them how busy each pipe of each core was."""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from opscope_engine.core.intervals import Intervals
from opscope_engine.core.sql import literal
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.domain.schema import TABLES
from opscope_engine.formats.trace.events import Arg, read_events
from opscope_engine.platforms.counters.pipes import core_time_counter, pipe_word, side_prefix
from opscope_engine.readers.contract import Rows
from opscope_engine.readers.msprof_op import hotspots
from opscope_engine.readers.msprof_op.launch import LaunchRecord
from opscope_engine.readers.msprof_op.layouts import CORE_NAME, IN_CYCLES, Member, core_of
from opscope_engine.readers.msprof_op.records import Records
from opscope_engine.store.database import Row
from opscope_engine.store.staging import Staging

# TEXT, since VARCHAR would make it a part of the label, and an instruction's operands differ at each call.
_ARGS = {"pc_addr": Arg("pc_addr"), "addr": Arg("addr"), "code": Arg("code"), "detail": Arg("detail", "TEXT")}
_KEPT = "ph IN ('X', 'B') AND name NOT IN ('cache_time', 'ccu_time')"
_KIND = """CASE WHEN prefix(upper(name), 'WAIT_FLAG') OR upper(name) = 'WAIT_EVENT' THEN 'wait'
    WHEN upper(name) IN ('SET_FLAG', 'SET_EVENT') THEN 'set' WHEN upper(name) IN ('BAR', 'BARRIER') THEN 'barrier'
    ELSE 'work' END"""
_PIPE = "CASE pipe WHEN 'SCALARLDST' THEN 'SCALAR' ELSE pipe END"
# `code` is the stack of inlined calls, innermost first, which starts in the vendor's headers.
_OWN_LINE = """nullif(coalesce(
    list_filter(string_split(code, chr(10)), lambda line: NOT regexp_matches(line, 'ascend-toolkit|/tikcpp/'))[1],
    split_part(code, chr(10), 1)), '')"""
_COUNTER_OF_KIND = {"work": "time_us", "wait": "wait_time_us", "barrier": "barrier_time_us"}


def _types(table: str) -> dict[str, str]:
    return {field.name: field.type for field in TABLES[table].fields if field.name not in ("rank", "device")}


class Simulations:
    """Gathers the instructions of every launch in the staging session."""

    def __init__(self, staging: Staging) -> None:
        self._staging, self._traces = staging, count()
        self._totals = staging.load(_types("instruction_totals"), ())
        self._lines = staging.load(_types("source_lines"), ())
        staging.execute("""
            CREATE TABLE calls (trace INTEGER, label BIGINT, start_ns BIGINT, dur_ns BIGINT, detail VARCHAR);
            CREATE TABLE call_labels (trace INTEGER, label BIGINT, kernel_id INTEGER, core VARCHAR, pipe VARCHAR,
                name VARCHAR, kind VARCHAR, address BIGINT, source VARCHAR);
            CREATE VIEW called AS FROM calls JOIN call_labels USING (trace, label)""")

    def read(self, members: Sequence[Member], records: Records | None, launch: LaunchRecord) -> None:
        staging = self._staging
        files = {role: [file for its, file in members if its == role] for role in ("trace", "instructions", "lines")}
        for file in _chosen_traces(files["trace"], files["instructions"], records, staging):
            self._read_trace(file, launch)
        recorded = list(hotspots.recorded_instructions(records)) if records else []
        tabled = [row for file in files["instructions"] for row in hotspots.tabled_instructions(file, staging)]
        sources = {row["address"]: row["source"] for row in recorded}
        tabled = [row | {"source": sources.get(row["address"])} for row in tabled]
        self._add(self._totals, "instruction_totals", launch, tabled or recorded)
        lines = [row for file in files["lines"] for row in hotspots.tabled_lines(file, staging)]
        self._add(self._lines, "source_lines", launch, lines or (hotspots.recorded_lines(records) if records else ()))
        self._complete_totals(launch)
        if records and (texts := list(hotspots.source_texts(records.sources()))):
            staging.execute(f"""
                UPDATE {self._lines} lines SET text = known.text
                FROM {staging.load({"source": "VARCHAR", "text": "VARCHAR"}, texts)} known
                WHERE lines.source = known.source AND kernel_id = {launch.kernel_id}""")
        if "dur_ns" not in launch.facts:
            self._count(launch)

    def _add(self, target: str, table: str, launch: LaunchRecord, rows: Iterable[Row]) -> None:
        loaded = self._staging.load(_types(table), (row | {"kernel_id": launch.kernel_id} for row in rows))
        self._staging.execute(f"INSERT INTO {target} FROM {loaded}; DROP TABLE {loaded}")

    def _read_trace(self, file: ProfileFile, launch: LaunchRecord) -> None:
        """A core's own trace has a process for each pipe. Any other has one for each core, and pipes as threads."""
        trace, in_cycles = next(self._traces), IN_CYCLES.search(file.head())
        if in_cycles:
            launch.learn(source="cycles")
            self._staging.note("The trace counts cycles and names no clock, so a cycle is shown as a nanosecond.")
        read_events(self._staging, file, _ARGS, _KEPT)
        is_core, scale = f"regexp_full_match(pid, '{CORE_NAME}')", "// 1000" if in_cycles else ""
        self._staging.execute(f"""
            INSERT INTO call_labels
            SELECT {trace}, label, {launch.kernel_id}, core, {_PIPE}, name, {_KIND}, address, {_OWN_LINE} FROM (
                SELECT *, if({is_core}, replace(pid, '_', '.'), {literal(core_of(file) or hotspots.UNNAMED_CORE)}) core,
                    upper(if({is_core}, tid, coalesce(process, pid))) AS pipe,
                    TRY_CAST(coalesce(pc_addr, addr) AS BIGINT) AS address
                FROM event_labels JOIN lanes USING (pid, tid) WHERE ph = 'X')
            WHERE pipe != 'CACHEMISS' AND address >= 0;
            INSERT INTO calls SELECT {trace}, label, start_ns {scale}, dur_ns {scale}, detail FROM event_rows""")

    def _complete_totals(self, launch: LaunchRecord) -> None:
        """The trace gives the totals of a core that has no table, and the source lines that no table gave."""
        ours, in_cycles = f"kernel_id = {launch.kernel_id}", launch.facts.get("source") == "cycles"
        self._staging.execute(f"""
            INSERT INTO {self._totals} BY NAME
            SELECT kernel_id, core, address, min(name) AS name, min(pipe) AS pipe, min(detail) AS detail,
                sum(calls) AS calls, sum(dur_ns) AS dur_ns, {"sum(dur_ns)" if in_cycles else "NULL"} AS cycles
            FROM (
                SELECT trace, label, count(*) AS calls, sum(dur_ns) AS dur_ns, min(detail) AS detail FROM calls
                WHERE trace IN (SELECT trace FROM call_labels WHERE {ours}) GROUP BY ALL)
            JOIN call_labels USING (trace, label)
            WHERE core NOT IN (SELECT core FROM {self._totals} WHERE {ours}) GROUP BY ALL ORDER BY ALL;

            UPDATE {self._totals} totals SET source = known.source
            FROM (SELECT address, min(source) AS source FROM call_labels WHERE {ours} GROUP BY address) known
            WHERE {ours} AND totals.address = known.address AND totals.source IS NULL AND known.source IS NOT NULL;

            INSERT INTO {self._lines} BY NAME
            SELECT kernel_id, core, source, sum(calls) AS calls, sum(cycles) AS cycles, sum(dur_ns) AS dur_ns
            FROM {self._totals} WHERE {ours} AND source IS NOT NULL AND NOT EXISTS (FROM {self._lines} WHERE {ours})
            GROUP BY ALL ORDER BY ALL""")

    def _count(self, launch: LaunchRecord) -> None:
        """The counters of a simulated launch. One that ran on a chip has its own."""
        ours = f"kernel_id = {launch.kernel_id}"
        spans = self._staging.rows(f"""
            SELECT core, count(*), min(start_ns), max(start_ns + dur_ns) FROM called WHERE {ours} GROUP BY 1""")
        for core, calls, start_ns, end_ns in spans:
            launch.count(core, core_time_counter(side_prefix(core)), (end_ns - start_ns) / 1000)
            launch.count(core, f"{side_prefix(core)}_instructions", calls)
        self._count_pipes(launch)
        tabled = self._staging.rows(f"SELECT core, sum(calls), max(dur_ns) FROM {self._totals} WHERE {ours} GROUP BY 1")
        untraced = [row for row in tabled if row[0] not in launch.cores]
        for core, calls, longest_ns in untraced:
            launch.count(core, f"{side_prefix(core)}_instructions", calls or 0)
            launch.count(core, f"{side_prefix(core)}_least_time_us", longest_ns and longest_ns / 1000)
        if spans or tabled:
            launch.learn(source="simulator")
        if untraced:
            cores = f"{len(untraced)} of {len(launch.cores)}"
            self._staging.note(f"Cores with no trace, whose times are only lower bounds: {cores}.", lost=True)
            launch.learn(least_ns=max(longest_ns or 0 for *_, longest_ns in untraced) or None)
        elif spans:
            launch.learn(dur_ns=max(end for *_, end in spans) - min(start for *_, start, _ in spans))

    def _count_pipes(self, launch: LaunchRecord) -> None:
        """A pipe has several instructions in flight, so its time is their union."""
        self._staging.execute(f"""
            CREATE OR REPLACE TABLE call_lanes AS
            SELECT *, (dense_rank() OVER (ORDER BY core, pipe, kind) - 1)::INTEGER AS lane
            FROM call_labels WHERE kernel_id = {launch.kernel_id} AND kind != 'set'""")
        lanes, starts, ends = self._staging.arrays(
            "SELECT lane, start_ns, start_ns + dur_ns FROM calls JOIN call_lanes USING (trace, label)"
        ).values()
        places = np.split(np.argsort(lanes, kind="stable"), np.cumsum(np.bincount(lanes)))
        for lane, core, pipe, kind in self._staging.rows("SELECT DISTINCT lane, core, pipe, kind FROM call_lanes"):
            chosen = places[min(lane, len(places) - 1)]
            time_us = Intervals.union(starts[chosen], ends[chosen]).length_ns / 1000
            launch.count(core, f"{side_prefix(core)}_{pipe_word(pipe)}_{_COUNTER_OF_KIND[kind]}", time_us)

    def tables(self, devices: str) -> dict[str, Rows]:
        """`devices` has the device of each `kernel_id`."""
        joined = f"JOIN {devices} USING (kernel_id)"
        return {
            "instructions": f"SELECT * EXCLUDE (trace, label, source) FROM called {joined}",
            "instruction_totals": f"""
                SELECT * REPLACE ({_PIPE} AS pipe, {_KIND} AS kind) FROM {self._totals} {joined}
                ORDER BY {self._totals}.rowid""",
            "source_lines": f"FROM {self._lines} {joined} ORDER BY {self._lines}.rowid",
        }


def _chosen_traces(
    traces: list[ProfileFile], tables: list[ProfileFile], records: Records | None, staging: Staging
) -> list[ProfileFile]:
    """The same instructions are in each core's trace, in the merged one and in the binary. One of them is read."""
    own = [file for file in traces if core_of(file)]
    if own and {*map(core_of, tables)} <= {*map(core_of, own)}:
        return own
    merged = [file for file in traces if file not in own]
    if not merged and records and (inside := records.trace(staging.scratch)):
        return [inside]
    return merged or own
