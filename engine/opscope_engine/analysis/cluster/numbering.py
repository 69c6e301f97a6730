"""Steps that opscope found count from each member's first whole one, so one number can be two steps of the job."""

from collections.abc import Sequence

import numpy as np

from opscope_engine.domain.steps import StepSource, StepWindows
from opscope_engine.query.profile import Selection

_COUNTED = (StepSource.REPETITION, StepSource.SERVING_RANGES)
_FEWEST_STEPS = 3


def numbering_member(members: Sequence[Selection]) -> int:
    """The member whose numbers the job's steps have: the first whose steps are placed in time."""
    return next((index for index, member in enumerate(members) if member.device.steps.windows), 0)


def step_shifts(members: Sequence[Selection]) -> list[int]:
    """For each member, what to add to its steps' numbers to get the job's."""
    windows = list(map(_counted_windows, members))
    first = windows[numbering_member(members)] if members else None
    return [_shift(first, own) if first and own and own is not first else 0 for own in windows]


def _counted_windows(member: Selection) -> StepWindows | None:
    steps, zero_ns = member.device.steps, member.facts.clock_zero_ns
    if steps.source not in _COUNTED or not steps.windows:
        return None
    step, start_ns, end_ns = StepWindows.of(steps.windows)
    return StepWindows(step, start_ns + zero_ns, end_ns + zero_ns)


def _shift(first: StepWindows, own: StepWindows) -> int:
    """By the recorded clocks, unless the steps keep time far better as they are numbered: then the clocks differ."""
    beside, overlaps = first.at(own.start_ns + (own.end_ns - own.start_ns) // 2)
    if not overlaps.any():
        return 0
    shifts, counts = np.unique((beside - own.step)[overlaps], return_counts=True)
    shift = int(shifts[counts.argmax()])
    return 0 if 2 * _scatter_ns(first, own, 0) < _scatter_ns(first, own, shift) else shift


def _scatter_ns(first: StepWindows, own: StepWindows, shift: int) -> float:
    _, firsts, owns = np.intersect1d(first.step, own.step + shift, return_indices=True)
    return float(np.std(first.start_ns[firsts] - own.start_ns[owns])) if len(owns) >= _FEWEST_STEPS else np.inf
