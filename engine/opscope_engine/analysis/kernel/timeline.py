"""The simulator's instructions as lanes, and the way from a wait to the flag that ends it."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from opscope_engine.analysis.kernel.cores import PIPES
from opscope_engine.analysis.kernel.launches import Kernel, by_name, typical_of
from opscope_engine.analysis.timeline.lanes import Lane, LaneGroup, Timeline
from opscope_engine.analysis.timeline.navigator import ItemPosition, Subject
from opscope_engine.analysis.timeline.tracks import Name, NamedTrack, Names, Track
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Intervals, Span
from opscope_engine.core.sql import literal
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.counters.pipes import pipe_word
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row

_IN_DATA_ORDER = ("SCALAR", "MTE2", "MTE1", "CUBE", "FIXP", "VECTOR", "MTE3")
_STALLS = "kind IN ('wait', 'barrier')"
_OTHER_END = {"wait": "set", "set": "wait"}
_MOST_UNFOLDED = 3
_SIMULATE = "msprof op simulator --soc-version=SOC PROGRAM"


class _Calls(NamedTrack, frozen=True, eq=False):
    """Calls of instructions, whose names go by address."""

    pipe_role: str = "muted"

    def role(self, index: int) -> str:
        return self.pipe_role


class PipeLane(Lane, frozen=True, eq=False):
    core: str = ""
    pipe: str = ""
    of_stalls: bool = False


class InstructionCall(NamedTuple):
    row: Row
    """Its row of `instructions`, with its `source`."""
    partner: Row | None
    """For a wait the flag that ends it, and the reverse."""


class InstructionLanes:
    """A group of lanes for each core. It reads a core's instructions when that core is first unfolded."""

    def __init__(self, selection: Selection, kernel: Kernel, extents: Mapping[str, Span]) -> None:
        self._selection, self._ours = selection, f"instructions WHERE kernel_id = {kernel.kernel_id}"
        named = selection.rows(f"SELECT address, min(name) FROM {self._ours} GROUP BY address")
        self._names = Names("span", lambda _: {}, known={address: Name(name, name) for address, name in named})
        longest = max(extents, key=lambda core: extents[core].length_ns)
        cores = [core.name for core in sorted(kernel.cores, key=lambda core: (core.block, core.name))]
        self._groups = {
            core: self._group(core, extents[core], core == longest or len(extents) <= _MOST_UNFOLDED)
            for core in cores
            if core in extents
        }
        bounds = Span(min(span.start_ns for span in extents.values()), max(span.end_ns for span in extents.values()))
        bounds = Span(bounds.start_ns, max(bounds.end_ns, bounds.start_ns + 1))
        top, *pipes = self._groups[longest].levels[1]()
        self.timeline = Timeline(list(self._groups.values()), bounds, bounds, bounds.start_ns, {}, pipes[0], top)

    def _group(self, core: str, extent: Span, unfolded: bool) -> LaneGroup:
        running = Lane(core.removeprefix("core") or core, "compute", Track.of(Intervals.union(*zip(extent))))
        lanes = cache(lambda: [running, *self._pipe_lanes(core)])
        if unfolded:
            lanes()
        return LaneGroup([partial(list, [running]), lanes], int(unfolded), roomy=not unfolded)

    def _pipe_lanes(self, core: str) -> Iterator[Lane]:
        ours = f"{self._ours} AND core = {literal(core)}"
        pipes = [pipe for (pipe,) in self._selection.rows(f"SELECT DISTINCT pipe FROM {ours} ORDER BY 1")]
        pipes.sort(key=lambda pipe: (*_IN_DATA_ORDER, pipe).index(pipe))
        lane_sql = f"2 * (list_position([{', '.join(map(literal, pipes))}], pipe) - 1) + ({_STALLS})::INT"
        starts, ends, addresses, lanes = self._selection.arrays(f"""
            SELECT start_ns, start_ns + dur_ns AS end_ns, address::UBIGINT, {lane_sql} AS lane FROM {ours}
            ORDER BY lane, start_ns, dur_ns DESC, address""").values()
        edges = np.searchsorted(lanes, np.arange(2 * len(pipes) + 1))
        for lane in np.flatnonzero(np.diff(edges)).tolist():
            pipe, of_stalls, part = pipes[lane // 2], bool(lane % 2), slice(edges[lane], edges[lane + 1])
            role = "idle" if of_stalls else PIPES.get(pipe_word(pipe), "muted")
            count = len(starts[part])
            ids, codes = np.zeros(count, np.int32), np.zeros(count, np.int8)
            calls = _Calls(starts[part], ends[part], ids, addresses[part], codes, self._names, role)
            label = " barriers" if pipe == "ALL" else f" {pipe} wait" if of_stalls else f" {pipe}"
            yield PipeLane(label, role, calls, core=core, pipe=pipe, of_stalls=of_stalls)

    def call_at(self, subject: Subject | None) -> InstructionCall | None:
        if not (subject and isinstance(lane := subject.lane, PipeLane) and isinstance(lane.track, _Calls)):
            return None
        address, (start_ns, end_ns) = int(lane.track.name_keys[subject.item]), subject.span
        ours = f"{self._ours} AND core = {literal(lane.core)}"
        same = f"address = {address} AND start_ns = {start_ns} AND dur_ns = {end_ns - start_ns}"
        row = self._selection.records(f"FROM {ours} AND {same} LIMIT 1")[0]
        totals = f"instruction_totals WHERE kernel_id = {row['kernel_id']} AND address = {address}"
        row["source"] = self._selection.value(f"SELECT min(source) FROM {totals}")
        return InstructionCall(row, self._partner(row) if row["kind"] in _OTHER_END else None)

    def _partner(self, row: Row) -> Row | None:
        """A flag is a queue: its first wait is ended by its first setting, and so on. Its operands name it."""
        flag = f"{self._ours} AND core = {literal(row['core'])} AND detail = {literal(row['detail'])}"
        earlier = f"kind = '{row['kind']}' AND start_ns + dur_ns < {row['start_ns'] + row['dur_ns']}"
        turn = self._selection.value(f"SELECT count(*) FROM {flag} AND {earlier}")
        others = f"{flag} AND kind = '{_OTHER_END[row['kind']]}'"
        ends = self._selection.arrays(f"SELECT start_ns + dur_ns AS end_ns FROM {others}")["end_ns"]
        if turn >= len(ends):
            return None
        return self._selection.records(f"FROM {others} AND start_ns + dur_ns = {np.partition(ends, turn)[turn]}")[0]

    def partner_of(self, subject: Subject | None) -> ItemPosition:
        call = self.call_at(subject)
        if call is None or call.row["kind"] not in _OTHER_END:
            raise ProfileError("Select a wait, or an instruction that sets a flag.")
        if call.partner is None:
            raise ProfileError("The trace has no other end for this flag on this core.")
        return self._position(call.partner)

    def longest_call(self, address: int) -> ItemPosition:
        ours = f"{self._ours} AND address = {address:d}"
        if rows := self._selection.records(f"FROM {ours} ORDER BY dur_ns DESC, core, start_ns LIMIT 1"):
            return self._position(rows[0])
        raise ProfileError("No core that ran this instruction has a trace.")

    def _position(self, row: Row) -> ItemPosition:
        group, wanted = self._groups[row["core"]], (row["pipe"], row["kind"] in ("wait", "barrier"))
        lane = next(it for it in group.levels[1]() if isinstance(it, PipeLane) and (it.pipe, it.of_stalls) == wanted)
        calls = lane.track
        assert isinstance(calls, _Calls)
        first, stop = calls.first_from(row["start_ns"]), calls.first_from(row["start_ns"] + 1)
        return ItemPosition(group, 1, lane, first + int(np.argmax(calls.name_keys[first:stop] == row["address"])))


def typical_timeline(selection: Selection) -> Timeline | Unavailable:
    """Of the kernel with the most time."""
    lanes = instruction_lanes(selection.whole, typical_of(by_name(selection.whole)[0]))
    return lanes if isinstance(lanes, Unavailable) else lanes.timeline


def instruction_lanes(selection: Selection, kernel: Kernel) -> InstructionLanes | Unavailable:
    rows = selection.rows(f"""
        SELECT core, min(start_ns), max(start_ns + dur_ns) FROM instructions
        WHERE kernel_id = {kernel.kernel_id} GROUP BY core ORDER BY core""")
    if not rows:
        return Unavailable("No instruction has a time here: only the simulator's trace has those.", _SIMULATE)
    return InstructionLanes(selection, kernel, {core: Span(start_ns, end_ns) for core, start_ns, end_ns in rows})
