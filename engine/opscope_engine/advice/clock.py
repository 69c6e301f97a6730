"""The rule about a core clock that drops under load. The other rules leave out the time that it counts."""

from typing import NamedTuple

import numpy as np

from opscope_engine.advice.case import Case, DeviceRule, once_per_case, tasks
from opscope_engine.advice.finding import Diagnosis, Evidence
from opscope_engine.advice.rule import Answer
from opscope_engine.core.intervals import Intervals

LOW_CLOCK = 0.95

_SAMPLES = "FROM samples WHERE name = 'core_mhz' AND value > 0 AND time_ns IS NOT NULL"


class Throttling(NamedTuple):
    lost: Intervals = Intervals.union()
    slow: Intervals = Intervals.union()
    """The time at a low clock, of which `lost` is a part."""
    lowest_mhz: float | None = None


@DeviceRule.of(
    "frequency-drop",
    "Watch temperature and power with npu-smi info under load, and check the cooling and the power limit.",
    needs=[lambda case: case.accelerator.records_clock, tasks],
    explains="clock",
)
def frequency_drop(case: Case) -> Answer:
    selection, rated_mhz = case.selection, case.selection.device.chip.mhz
    if not rated_mhz or not selection.has("samples") or not selection.value(f"SELECT count(*) {_SAMPLES}"):
        return selection.lacks("host", "The core clock was not sampled.")
    lost, slow, lowest_mhz = lost_to_clock(case)
    below = "For {slow_ns} the cores compute below their rated {rated_mhz} MHz."
    return Diagnosis(
        summary=Evidence("The clock drops to {lowest_mhz} MHz under load", lowest_mhz=lowest_mhz),
        recoverable_ns=lost.length_ns,
        evidence=(Evidence(below, slow_ns=slow.length_ns, rated_mhz=rated_mhz),),
        behind=slow.longest,
        during=slow,
    )


@once_per_case
def lost_to_clock(case: Case) -> Throttling:
    """An idle chip slows down by design, so only time under load counts."""
    rated_mhz = case.selection.device.chip.mhz
    if not rated_mhz or case.window is None or not case.selection.has("samples"):
        return Throttling()
    times, mhz = case.selection.arrays(f"SELECT time_ns, value {_SAMPLES} ORDER BY time_ns").values()
    low = mhz < LOW_CLOCK * rated_mhz
    ends = np.append(times[1:], case.window.end_ns)[: len(times)]
    slow = case.within(Intervals.union(times[low], ends[low])) & case.selection.activity.core
    if not slow:
        return Throttling()
    under_load_ns = slow.covered_within(times[low], ends[low]).clip(0)
    lost_share = 1 - np.average(mhz[low], weights=under_load_ns) / rated_mhz
    lost = Intervals.union(slow.starts, slow.starts + np.round(slow.lengths * lost_share).astype(np.int64))
    return Throttling(lost, slow, float(mhz[low][under_load_ns > 0].min()))
