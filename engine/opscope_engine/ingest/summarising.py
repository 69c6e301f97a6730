"""Sums a stored recording up, device by device, and derives its totals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from opscope_engine.core.intervals import Span
from opscope_engine.core.sql import literal
from opscope_engine.domain.activity import TimeSplit
from opscope_engine.domain.steps import Step, Steps
from opscope_engine.domain.summary import Chip, Device
from opscope_engine.platforms.counters.pipes import BOUNDS
from opscope_engine.platforms.traits import platform_of
from opscope_engine.readers.contract import Recording
from opscope_engine.store.activity import load_activity
from opscope_engine.store.staging import Staging

_TOTALS = ("op_totals", "step_totals")
_WITH_DEVICES = (*_TOTALS, "step_phases", "core_counters")
SUMMARISED = ("collectives", *_WITH_DEVICES)
"""The tables that a summary reads or completes, which must be in the session."""
_SPLIT_NAMES = [field.name for field in fields(TimeSplit)]


def summarise_devices(
    recording: Recording, marked: Sequence[int], folder: Path, staging: Staging
) -> tuple[Device, ...]:
    """Totals are derived from tasks wherever there are tasks, in place of any that a file gave."""
    ids = [device for (device,) in staging.rows("SELECT DISTINCT device FROM task_sums")]
    if ids:
        theirs = f"device IS NULL OR device IN ({', '.join(map(literal, ids))})"
        staging.execute(f"""
            DELETE FROM op_totals WHERE {theirs}; DELETE FROM step_totals WHERE {theirs};
            INSERT INTO op_totals BY NAME
            SELECT device, kind, op_type, name, unit, scope, sum(tasks) AS calls, sum(part_ns) AS total_ns,
                sum(part_ns) / sum(tasks) AS mean_ns, min(min_ns) AS min_ns, max(max_ns) AS max_ns
            FROM task_sums GROUP BY ALL ORDER BY total_ns DESC, name""")
    devices = [_device_with_tasks(recording, device, marked, folder, staging) for device in ids]
    devices += _devices_with_totals(recording, ids, marked, staging)
    return tuple(sorted(devices, key=lambda device: (device.device is None, device.device)))


def _chip(recording: Recording, device: int | None) -> Chip:
    return recording.chips.get(device) or recording.chips.get(None) or Chip()


def _device_with_tasks(
    recording: Recording, device: int | None, marked: Sequence[int], folder: Path, staging: Staging
) -> Device:
    here = f"device IS NOT DISTINCT FROM {literal(device)}"
    sums = f"FROM task_sums WHERE {here}"
    counts, bound_ns, has_steps = Counter[str](), Counter[str | None](), False
    for kind, bound, tasks, in_steps, part_ns in staging.rows(
        f"SELECT kind, bound, sum(tasks), sum(in_steps), sum(part_ns) {sums} GROUP BY ALL"
    ):
        counts[kind] += tasks
        bound_ns[bound] += part_ns if kind == "compute" else 0
        has_steps |= bool(in_steps)

    # Only some forms of an Ascend run record copies, and every form must give the same window.
    bounding = (
        "kind != 'copy'"
        if not platform_of(recording.facts).accelerator.records_copies and counts.keys() != {"copy"}
        else "true"
    )
    timed = f"start_ns + dur_ns AS end_ns FROM tasks WHERE {here}" if has_steps else f"NULL AS step {sums}"
    extents = staging.rows(f"""
        SELECT step, min(start_ns), max(end_ns) FROM (SELECT *, {timed}) WHERE {bounding}
        GROUP BY step ORDER BY 2, 1""")
    window = recording.facts.window or Span(extents[0][1], max(end for _, _, end in extents))
    stepped = [extent for extent in extents if extent[0] is not None]
    # An exported step's window ran on to the next step, which the export no longer holds.
    last_ends = [window.end_ns if recording.facts.window else end for _, _, end in stepped[-1:]]
    ends = [start for _, start, _ in stepped[1:]] + last_ends
    windows = [Span(start, end) for (_, start, _), end in zip(stepped, ends, strict=True)]

    activity = load_activity(folder, device)
    whole, *splits = activity.splits([window, *windows])
    steps = [Step(step, start, split) for (step, start, _), split in zip(stepped, splits, strict=True)]
    totals = np.array(
        [(*extent[:2], *vars(split).values()) for extent, split in zip(stepped, splits, strict=True)], np.int64
    )
    columns = dict(zip(("step", "start_ns", *_SPLIT_NAMES), totals.reshape(-1, 8).T.copy(), strict=True))
    staging.execute(
        f"INSERT INTO step_totals BY NAME SELECT {literal(device)} AS device, * FROM splits", using={"splits": columns}
    )
    return Device(
        recording.facts.rank,
        device,
        _chip(recording, device),
        counts["compute"],
        counts["communication"],
        counts["copy"],
        window,
        whole,
        activity.units(window),
        {bound: bound_ns[bound] for bound in BOUNDS} | {"unclassified": bound_ns[None]},
        Steps(_all_steps(steps, marked, device, staging), recording.facts.step_source, ends_with_task=True),
    )


def _all_steps(timed: list[Step], marked: Sequence[int], device: int | None, staging: Staging) -> tuple[Step, ...]:
    """Add the steps that only the host or a step trace recorded, and the lengths in that trace."""
    here = f"step IS NOT NULL AND (device IS NULL OR device = {literal(device)})"
    traced = dict(staging.rows(f"SELECT step, total_ns FROM step_phases WHERE {here}"))
    by_number = {step: Step(step) for step in (*marked, *traced)} | {step.step: step for step in timed}
    return tuple(replace(by_number[number], traced_ns=traced.get(number)) for number in sorted(by_number))


def _devices_with_totals(
    recording: Recording, with_tasks: list[int | None], marked: Sequence[int], staging: Staging
) -> list[Device]:
    recorded = staging.rows(" UNION ".join(f"SELECT DISTINCT device FROM {table}" for table in _WITH_DEVICES))
    ids: list[int | None] = [device for (device,) in recorded if device not in (None, *with_tasks)]
    if not ids and not with_tasks:
        ids = [next(iter(recording.chips)) if len(recording.chips) == 1 else None]
    devices = []
    for device in ids:
        here = f"(device IS NULL OR device = {literal(device)})"
        rows = staging.rows(f"""
            SELECT step, start_ns, {", ".join(_SPLIT_NAMES)} FROM step_totals
            WHERE {here} AND ({" + ".join(_SPLIT_NAMES)}) IS NOT NULL""")
        steps = [Step(step, start, TimeSplit(*split)) for step, start, *split in rows if step is not None]
        whole = TimeSplit(*map(sum, zip(*(row[2:] for row in rows), strict=True))) if rows else None
        chip = _chip(recording, device)
        all_steps = Steps(_all_steps(steps, marked, device, staging), recording.facts.step_source)
        devices.append(Device(recording.facts.rank, device, chip, None, None, None, None, whole, None, None, all_steps))
    return devices


def recorded_span(staging: Staging, has_spans: bool) -> Span | None:
    timed = ("collectives", "host_spans") if has_spans else ("collectives",)
    extents = "".join(f" UNION ALL SELECT min(start_ns), max(start_ns + dur_ns) FROM {table}" for table in timed)
    [(first, last)] = staging.rows(f"SELECT min(a), max(b) FROM (SELECT start_ns a, end_ns b FROM task_sums {extents})")
    return None if first is None or last is None else Span(first, last)
