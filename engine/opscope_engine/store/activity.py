"""A device's `Activity` in a cache entry. Nearly every analysis starts from it, so it is worked out only once."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from opscope_engine.core.intervals import Intervals, Ints
from opscope_engine.domain.activity import CORE_UNITS, Activity
from opscope_engine.store.batches import long_arrays
from opscope_engine.store.database import Queries

_LANES = Activity.__struct_fields__
_CORE, _AICPU, _OTHER_COMPUTE, _COMMUNICATION, _COPY = 1, 2, 4, 8, 16
_COMPUTE = _CORE | _AICPU | _OTHER_COMPUTE
_NO_DEVICE = -(2**31) + 1


def save_activities(folder: Path, count: int, db: Queries) -> None:
    """One for each device in `tasks`, which has `count` rows."""
    query = f"""
        SELECT coalesce(device, {_NO_DEVICE})::INTEGER AS device, start_ns, start_ns + dur_ns AS end_ns, CASE
            WHEN kind = 'communication' THEN {_COMMUNICATION} WHEN kind = 'copy' THEN {_COPY}
            WHEN unit IN {CORE_UNITS} THEN {_CORE} WHEN unit = 'AI_CPU' THEN {_AICPU}
            ELSE {_OTHER_COMPUTE} END::TINYINT AS lane
        FROM tasks WHERE true"""
    tasks = long_arrays(db, query, range(count))
    device = tasks.pop("device")
    devices = set(device[np.flatnonzero(np.diff(device))].tolist() + device[-1:].tolist())
    for own in devices:
        chosen = device == own if len(devices) > 1 else slice(None)
        _save(_activity(*(column[chosen] for column in tasks.values())), folder, None if own == _NO_DEVICE else own)


def _save(activity: Activity, folder: Path, device: int | None) -> None:
    """As 64-bit integers: where each lane begins and how many intervals it has, then their starts and ends.

    Lanes are often one and the same, such as compute and busy, and then they are stored once.
    """
    lanes = [getattr(activity, name) for name in _LANES]
    distinct = list(dict.fromkeys(lanes))
    firsts = np.cumsum([2 * len(lanes), *(2 * len(lane) for lane in distinct)])
    with _path(folder, device).open("wb") as file:
        file.write(np.array([(firsts[distinct.index(lane)], len(lane)) for lane in lanes], "<i8").data)
        for lane in distinct:
            file.writelines(np.ascontiguousarray(times, "<i8").data for times in (lane.starts, lane.ends))


def load_activity(folder: Path, device: int | None) -> Activity:
    """Mapped, so that only the lanes that are looked at are read."""
    numbers = np.asarray(np.memmap(_path(folder, device), "<i8", "r"))
    places = numbers[: 2 * len(_LANES)].reshape(-1, 2)
    return Activity(*(Intervals(*numbers[first : first + 2 * count].reshape(2, count)) for first, count in places))


def _path(folder: Path, device: int | None) -> Path:
    return folder / f"activity-{device}.int64"


def _activity(start_ns: Ints, end_ns: Ints, lane: NDArray[np.int8]) -> Activity:
    present = int(np.bitwise_or.reduce(lane))

    @cache
    def covered(lanes: int) -> Intervals:
        chosen = slice(None) if lanes == present else (lane & lanes) != 0
        return Intervals.union(start_ns[chosen], end_ns[chosen])

    return Activity(*(covered(lanes & present) for lanes in (_COMPUTE, _COMMUNICATION, _COPY, _CORE, _AICPU, present)))
