"""Joins one device's logs to the host's records."""

import numpy as np
from msgspec import Struct

from opscope_engine.readers.ascend.raw import enums, logs
from opscope_engine.readers.ascend.raw.communication import Communication
from opscope_engine.readers.ascend.raw.joins import MISSING, Array, select, take
from opscope_engine.readers.ascend.raw.kernels import chosen_blocks, find_kernels, launching_calls
from opscope_engine.readers.ascend.raw.matching import batched_slots, match_tracks, tracks_of_device
from opscope_engine.readers.ascend.raw.setup import Setup
from opscope_engine.readers.ascend.raw.steps import MarkedSteps
from opscope_engine.readers.ascend.raw.streams import Folder
from opscope_engine.store.database import Arrays


class DeviceWork(Struct, frozen=True):
    """Both tables have `start_ns`, `dur_ns`, `wait_ns`, `step` and `call_key`. An unknown number is `MISSING`."""

    folder: Folder
    setup: Setup
    kernels: Arrays
    """Copies too."""
    collectives: Arrays
    steps: MarkedSteps
    expanded_streams: bool


def read_work(folder: Folder, setup: Setup, all_tracks: Arrays, communication: Communication) -> DeviceWork:
    host = communication.host
    scheduler = logs.read_scheduler(folder)
    wraps = scheduler[logs.ID_WRAP]
    runs = logs.read_runs(folder, setup, scheduler, host.expanded_streams)
    tracks, host_wraps = tracks_of_device(all_tracks, host, setup)
    runs["track"] = match_tracks(runs, wraps, tracks, host_wraps, host, folder, setup)

    collectives = _since_start(communication.find_ops(runs, tracks), folder, setup, "communication ops")
    kernels = _since_start(find_kernels(runs, tracks, communication.operators, folder, setup), folder, setup, "tasks")
    kernels["call_key"] = launching_calls(kernels, tracks)
    track = kernels.pop("track")
    if setup.generation == "v6":
        kernels["stream"] = take(tracks["stream"].astype(np.int32), track)
    else:
        kernels["stream"] = (kernels["slot"] >> 16).astype(np.int32)
        if len((chosen := scheduler[logs.CHOSEN_BLOCKS])["ticks"]):
            kernel_keys = batched_slots(kernels["slot"], kernels["start"], wraps)
            chosen_keys = batched_slots(logs.stars_slot(chosen, host.expanded_streams), chosen["ticks"], wraps)
            kernels["blocks"] = chosen_blocks(kernels, kernel_keys, chosen, chosen_keys)

    steps = MarkedSteps(scheduler[logs.STEP_MARK], folder, setup)
    for table in (kernels, collectives):
        table["start_ns"] = setup.clock.time_ns(table["start"])
        table["dur_ns"] = setup.clock.length_ns(table["end"] - table["start"]).clip(0)
        table["step"] = steps.at(table["start_ns"]).astype(np.int32)
    kernels["wait_ns"], collectives["wait_ns"] = _waits(kernels, collectives)
    return DeviceWork(folder, setup, kernels, collectives, steps, host.expanded_streams)


def _since_start(table: Arrays, folder: Folder, setup: Setup, what: str) -> Arrays:
    early = setup.clock.time_ns(table["end"]) < setup.started_ns
    folder.count(f"{what} that ended before the capture began were skipped", early.sum())
    return select(table, ~early) if early.any() else table


def _waits(kernels: Arrays, collectives: Arrays) -> list[Array]:
    """The time since the previous kernel or communication op ended. As in the exports, copies take no part."""
    start_ns, dur_ns = (np.concatenate([kernels[name], collectives[name]]) for name in ("start_ns", "dur_ns"))
    rows = np.delete(np.arange(len(start_ns)), np.flatnonzero(kernels["task_type"] >= enums.MEMCPY))
    rows = rows[np.argsort(start_ns[rows], kind="stable")]
    wait_ns = np.full(len(start_ns), MISSING)
    wait_ns[rows[:1]] = 0
    wait_ns[rows[1:]] = (np.diff(start_ns[rows]) - dur_ns[rows[:-1]]).clip(0)
    return np.split(wait_ns, [len(kernels["start_ns"])])
