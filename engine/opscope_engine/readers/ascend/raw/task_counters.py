"""The counters of a task-based capture: a record for each kernel, and for each block of a mix kernel."""

import numpy as np

from opscope_engine.core.sql import literal
from opscope_engine.platforms.counters.formulas import CounterSetup, core_time_sql, side_metrics, task_metrics
from opscope_engine.readers.ascend.raw import enums, records
from opscope_engine.readers.ascend.raw.joins import MISSING, Array, Index, occurrences, select, take
from opscope_engine.readers.ascend.raw.logs import hwts_slot, stars_slot
from opscope_engine.readers.ascend.raw.setup import Setup
from opscope_engine.readers.ascend.raw.streams import Folder
from opscope_engine.store.database import Arrays

STARS_STREAM = "ffts_profile.data"
HWTS_STREAMS = ("aicore.data", "aiVectorCore.data")

# What is known of one side of a task.
_UNKNOWN, _IDLE, _SUM_OF_BLOCKS, _TOTAL = range(4)

_TASK_RECORD, _BLOCK_RECORD, _V6_TASK_RECORD = 40, 41, 42
_FFTS_PLUS = 4
_CUBE_SUBTASKS, _MIX_SUBTASKS = (0, 6), (6, 7)


class TaskCounters:
    """Gathers the records by side (cube, then vector) and kernel."""

    def __init__(self, kernels: Arrays, folder: Folder, setup: Setup, expanded: bool) -> None:
        self.setup = setup
        self._kernels = kernels
        shape = (len(setup.sides), len(kernels["slot"]))
        self._slots = min(max(len(side.events) for side in setup.sides), 10 if setup.generation == "v6" else 8)
        self._state = np.zeros(shape, np.int8)
        self._cycles = np.zeros(shape)
        self._counts = np.zeros((self._slots, *shape))
        self._ticks = np.zeros(shape, np.int64)
        """The length of a side's record on v6, and its end on the other chips."""
        self._is_mix = np.zeros(shape[1], bool)
        self._blocks = np.zeros(shape, np.int32)
        self._overflowed = self._unmatched = 0

        if setup.hwts:
            self._read_hwts(folder)
        else:
            self._index = Index(_key(kernels["slot"], kernels["context"]), kernels["start"])
            if setup.generation == "v6":
                for block in folder.blocks(STARS_STREAM, records.V6_COUNTERS):
                    self._add_v6(block[block["head"] & 63 == _V6_TASK_RECORD])
            else:
                for block in folder.blocks(STARS_STREAM, records.STARS_COUNTERS):
                    self._add_stars(block, expanded)
        folder.count("counter records that overflowed were skipped", self._overflowed)
        folder.count("counter records of no known kernel were skipped", self._unmatched)

        has_total = self._state == _TOTAL
        self._state[~has_total & ~self._is_mix & has_total.any(axis=0)] = _IDLE
        self._state[:, ~has_total.any(axis=0)] = _UNKNOWN

    def arrays(self, frequencies: Arrays) -> Arrays:
        """What `metrics_sql` reads, with a row for each kernel."""
        latest_change = np.searchsorted(frequencies["ticks"], self._ticks.max(axis=0), "right") - 1
        columns = {
            "mhz": take(frequencies["mhz"].astype(float), latest_change, self.setup.cube.mhz or np.nan),
            "counted_blocks": (self._blocks * (self._state == _SUM_OF_BLOCKS)).sum(0, np.int32),
        }
        for side, recording in enumerate(self.setup.sides):
            own = {"state": self._state[side], "cycles": self._cycles[side]}
            own |= {f"slot{slot}": self._counts[slot, side] for slot in range(self._slots)}
            if self.setup.generation == "v6":
                own["ticks"] = self._ticks[side]
            columns |= {recording.prefix + name: column for name, column in own.items()}
        return columns

    def metrics_sql(self) -> dict[str, str]:
        """By counter name. It also reads `dur_ns`, `block_dim` and `mix_block_dim`."""
        metrics = {}
        for recording in self.setup.sides:
            prefix = recording.prefix
            slots = [f"{prefix}slot{slot}" for slot in range(self._slots)]
            for name, sql in side_metrics(recording, f"{prefix}cycles", slots, self._core_us(recording)).items():
                metrics[name] = (
                    f"(CASE WHEN {prefix}state > {_IDLE} THEN {sql} WHEN {prefix}state = {_IDLE} THEN 0 END)"
                )
        return metrics | task_metrics(metrics, "dur_ns", self.setup.cube.mhz, self.setup.cube_cores)

    def _core_us(self, recording: CounterSetup) -> str:
        prefix = recording.prefix
        if self.setup.generation == "v6":
            return f"({prefix}ticks / {self.setup.clock.mhz})"
        blocks = f"(CASE {prefix}state WHEN {_TOTAL} THEN block_dim ELSE mix_block_dim END)"
        cores = self.setup.vector_cores if prefix == "aiv_" else self.setup.cube_cores
        return core_time_sql(f"{prefix}cycles", "mhz", blocks, literal(cores))

    def _add_stars(self, block: Array, expanded: bool) -> None:
        kind, ffts_type, subtask = block["head"] & 63, block["flags"] >> 13, block["subtask"] & 0xFF
        context = np.where(ffts_type == _FFTS_PLUS, block["context"].astype(np.int32), MISSING)
        row = self._kernel_at(stars_slot(block, expanded), context, block["end"])
        is_cube = (ffts_type == 0) | (ffts_type == _FFTS_PLUS) & np.isin(subtask, _CUBE_SUBTASKS)
        side = (~is_cube).astype(np.int8) * (len(self.setup.sides) - 1)

        totals = self._usable(kind == _TASK_RECORD, row, block["subtask"] >> 10 & 1 == 1)
        self._set_totals(side[totals], row[totals], block[totals], block["end"][totals])
        self._is_mix[row[totals]] = ((ffts_type == _FFTS_PLUS) & np.isin(subtask, _MIX_SUBTASKS))[totals]

        # The other side of a mix kernel has no total, only a record for each block.
        side = block["flags"] & (len(self.setup.sides) - 1)
        parts = np.flatnonzero((kind == _BLOCK_RECORD) & (row != MISSING))
        parts = parts[self._state[side[parts], row[parts]] != _TOTAL]
        cells = np.ravel_multi_index((side[parts], row[parts]), self._state.shape)
        self._state.ravel()[cells] = _SUM_OF_BLOCKS
        np.add.at(self._blocks.ravel(), cells, np.int32(1))
        np.add.at(self._cycles.ravel(), cells, block["cycles"][parts].astype(float))
        for slot in range(self._slots):
            np.add.at(self._counts[slot].ravel(), cells, block["counts"][parts, slot].astype(float))

    def _add_v6(self, block: Array) -> None:
        row = self._kernel_at(block["task"].astype(np.int64), np.full(len(block), MISSING), block["end"])
        usable = self._usable(np.ones(len(block), bool), row, block["flags"] & 4 != 0)
        block, row = block[usable], row[usable]
        self._set_totals(block["core"] & 1, row, block, block["end"] - block["start"])
        self._is_mix[row[block["flags"] & 2 != 0]] = True

    def _read_hwts(self, folder: Folder) -> None:
        """These records have no time: the n-th record of a slot is that of its n-th kernel."""
        found = folder.table(
            HWTS_STREAMS,
            records.HWTS_COUNTERS,
            lambda block: {"slot": hwts_slot(block), "cycles": block["cycles"], "counts": block["counts"]},
        )
        task_type = self._kernels["task_type"]
        on_cores = np.flatnonzero((task_type != enums.AI_CPU) & (task_type < enums.MEMCPY))
        slots = self._kernels["slot"][on_cores]
        turn = occurrences(np.arange(len(found["slot"])), found["slot"])
        row = take(on_cores, Index(slots, occurrences(on_cores, slots)).exact(found["slot"], turn))
        if folder.damaged:
            # Where a slot has lost a record or a kernel, counting would give a kernel another's counters.
            uneven = np.union1d(found["slot"][row == MISSING], slots[~np.isin(on_cores, row)])
            row[np.isin(found["slot"], uneven)] = MISSING
        usable = self._usable(np.ones(len(row), bool), row, np.zeros(len(row), bool))
        self._set_totals(np.zeros(len(usable), int), row[usable], select(found, usable), np.zeros(len(usable), int))

    def _kernel_at(self, slot: Array, context: Array, end: Array) -> Array:
        """The kernel inside which each record ends: its subtask, else its whole task."""
        row = self._index.floor(_key(slot, context), end)
        retry = np.flatnonzero((row == MISSING) & (context != MISSING))
        row[retry] = self._index.floor(_key(slot[retry], MISSING), end[retry])
        found = np.flatnonzero(row != MISSING)
        row[found[end[found] > self._kernels["end"][row[found]]]] = MISSING
        return row

    def _usable(self, is_total: Array, row: Array, overflowed: Array) -> Array:
        self._overflowed += int((is_total & overflowed).sum())
        self._unmatched += int((is_total & ~overflowed & (row == MISSING)).sum())
        return np.flatnonzero(is_total & ~overflowed & (row != MISSING))

    def _set_totals(self, side: Array, row: Array, totals: Array | Arrays, ticks: Array) -> None:
        self._state[side, row] = _TOTAL
        self._cycles[side, row] = totals["cycles"]
        cells = np.ravel_multi_index((side, row), self._state.shape)
        for slot in range(self._slots):
            self._counts[slot].ravel()[cells] = totals["counts"][:, slot]
        self._ticks[side, row] = ticks


def _key(slot: Array, context: Array | int) -> Array:
    return np.asarray(slot << 17 | context + 1)


def read_frequency_log(folder: Folder, setup: Setup) -> Arrays:
    """Each change of the core clock, in order. A log that holds a zero is void."""

    def pick(block: Array) -> Arrays:
        entries = block["entries"][np.arange(block["entries"].shape[1]) < block["count"][:, None]]
        return {"ticks": entries[:, 0], "mhz": entries[:, 1] & 0xFFFFFFFF}

    log = folder.table(["lpmFreqConv.data"] if setup.logs_frequency else [], records.FREQUENCIES, pick)
    return select(log, np.argsort(log["ticks"], kind="stable")[: None if log["mhz"].all() else 0])
