"""The counters of a sample-based capture, summed for each core."""

from collections.abc import Iterator

import numpy as np

from opscope_engine.platforms.counters.formulas import CounterSetup, side_metrics
from opscope_engine.readers.ascend.raw import records
from opscope_engine.readers.ascend.raw.joins import Array
from opscope_engine.readers.ascend.raw.setup import Setup
from opscope_engine.readers.ascend.raw.streams import Folder
from opscope_engine.readers.ascend.raw.task_counters import HWTS_STREAMS, STARS_STREAM
from opscope_engine.store.staging import Staging

_CORE_IDS = 256
_LAST_CUBE_CORE = {"v1_1": 0, "v4": 24, "v6": 35}


def core_counter_queries(folder: Folder, setup: Setup, staging: Staging) -> Iterator[str]:
    """For each kind of core, the query of its rows of `core_counters`."""
    if setup.hwts:
        cube, vector = (_sums(folder, stream, setup) for stream in HWTS_STREAMS)
    else:
        sums = _sums(folder, STARS_STREAM, setup)
        is_cube = np.arange(_CORE_IDS) <= _LAST_CUBE_CORE[setup.generation]
        cube, vector = sums * is_cube, sums * ~is_cube
    for label, recording, (samples, cycles, *counts) in (("AIC", setup.cube, cube), ("AIV", setup.vector, vector)):
        if samples.any():
            table = f"raw_cores_{setup.device}_{label}"
            slots = {f"slot{slot}": column for slot, column in enumerate(counts)}
            arrays = {"core": np.arange(_CORE_IDS), "samples": samples, "cycles": cycles, **slots}
            staging.share(table, arrays)
            yield _long_form(table, label, recording, list(slots), setup.device)


def _sums(folder: Folder, stream: str, setup: Setup) -> Array:
    """By core id: how many samples, their cycles, then each counter."""
    layout = records.V6_SAMPLE if setup.generation == "v6" else records.SAMPLE
    sums = np.zeros((2 + layout.dtype["counts"].shape[0], _CORE_IDS))
    for block in folder.blocks(stream, layout):
        valid = block[np.logical_and.accumulate(block["valid"] != 0)]
        for total, values in zip(sums, (valid["valid"] != 0, valid["cycles"], *valid["counts"].T), strict=True):
            total += np.bincount(valid["core"], values.astype(float), _CORE_IDS)
        if len(valid) < len(block):
            break
    return sums


def _long_form(table: str, label: str, recording: CounterSetup, slots: list[str], device: int) -> str:
    metrics = side_metrics(recording, "cycles", slots, None)
    return f"""
        SELECT {device} AS device, '{label} ' || core AS core, unnest({list(metrics)}) AS counter,
            unnest([{", ".join(metrics.values())}]) AS value
        FROM {table} WHERE samples > 0"""
