"""A device's steps: which there are, where they come from, which is typical, and which one a time falls in."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.core.intervals import Ints, Span
from opscope_engine.domain.activity import TimeSplit

TYPICAL, WARM_UP, SLOW, FAST, CUT_SHORT = "typical", "warm-up", "slow outlier", "fast outlier", "cut short"

_LEAST_DEVIATION = 0.1
_COSTLY_WARM_UP = 1.5
# Three standard deviations, where they are estimated from the median deviation.
MEDIAN_DEVIATIONS = 3 * 1.4826


class StepSource(StrEnum):
    MARKS = "the profiler's marks"
    SERVING_RANGES = "the serving engine's ranges"
    USER_RANGES = "the program's numbered ranges"
    REPETITION = "repetition in the tasks"
    SESSIONS = "the executions of several sessions"
    TABLE = "the exported table"


class Step(Struct, frozen=True):
    step: int
    start_ns: int | None = None
    time: TimeSplit | None = None
    traced_ns: int | None = None
    """The step's length in a step trace, which can go on after the recorded tasks end."""

    @property
    def window(self) -> Span | None:
        if self.start_ns is None or self.time is None:
            return None
        return Span(self.start_ns, self.start_ns + self.time.window_ns)

    @property
    def length_ns(self) -> int | None:
        return self.time.window_ns if self.time else self.traced_ns


class Steps(Struct, frozen=True, dict=True):
    """A sequence of steps, in order of number."""

    all: tuple[Step, ...] = ()
    source: StepSource = StepSource.MARKS
    ends_with_task: bool = False
    """Whether the last window ends with its own last task, and so lacks the wait before the next step."""
    prefills: Mapping[int, str] = {}
    """A server's `prefill` and `mixed` steps, whose lengths follow their prompts. Only an analysis can tell them."""

    def __len__(self) -> int:
        return len(self.all)

    def __iter__(self) -> Iterator[Step]:
        return iter(self.all)

    def __getitem__(self, index: int) -> Step:
        return self.all[index]

    @cached_property
    def by_number(self) -> dict[int, Step]:
        return {step.step: step for step in self}

    @cached_property
    def times(self) -> dict[int, TimeSplit]:
        """The split of each step that has tasks or totals."""
        return {step.step: step.time for step in self if step.time}

    @cached_property
    def windows(self) -> dict[int, Span]:
        return {step.step: window for step in self if (window := step.window)}

    @cached_property
    def lengths(self) -> dict[int, int]:
        return {step.step: step.length_ns for step in self if step.length_ns is not None}

    @cached_property
    def typical(self) -> Step | None:
        """The step with the lower-median window, or, where none has a window, the lower-median length."""
        ranked = sorted(self.times or self.lengths, key=self.lengths.__getitem__)
        return self.by_number[ranked[(len(ranked) - 1) // 2]] if ranked else None

    @cached_property
    def open_step(self) -> int | None:
        """The step whose window lacks the wait before the next one."""
        return max(self.windows, key=self.windows.__getitem__, default=None) if self.ends_with_task else None

    @cached_property
    def marks(self) -> dict[int, str]:
        """The typical step, and those that stand out."""
        # In a step trace it is the first step that lacks a wait: the one before it.
        short_step = self.open_step if self.times else min(self.lengths, default=None)
        marks = outliers(self._like_lengths, short_step) | dict(self.prefills)
        marks |= {step: SLOW for step, mark in marks.items() if mark == WARM_UP and self._follows_prefill(step)}
        return marks | {self.typical.step: TYPICAL} if self.typical else marks

    @property
    def warm_up(self) -> list[int]:
        return [step for step in costly_warm_up(self._like_lengths) if not self._follows_prefill(step)]

    @property
    def unlike_typical(self) -> list[int]:
        """The steps that are no sample of the typical one: a costly warm-up, and a server's other phases."""
        usual = self.prefills.get(self.typical.step) if self.typical else None
        return [*self.warm_up, *(step for step in self.lengths if self.prefills.get(step) != usual)]

    def _follows_prefill(self, step: int) -> bool:
        return step > min(self.prefills, default=step)

    @property
    def _like_lengths(self) -> dict[int, int]:
        """A step of one model is no outlier among those of another, and nor is a prefill among decode steps."""
        if self.source is StepSource.SESSIONS:
            return {}
        return {step: ns for step, ns in self.lengths.items() if step not in self.prefills}

    def share_before(self, window: Span) -> float:
        """How much of a device's window lies before its first step: the tasks of an earlier one, or of start-up."""
        first_ns = min(self.windows.values(), default=window).start_ns
        return max(first_ns - window.start_ns, 0) / max(window.length_ns, 1)

    def share_after(self, window: Span) -> float:
        """How much of it lies after its last step has ended: work that the program did not mark as one."""
        last_ns = max((span.end_ns for span in self.windows.values()), default=window.end_ns)
        return max(window.end_ns - last_ns, 0) / max(window.length_ns, 1)

    def reference(self, compared: int) -> int | None:
        """What to compare a step with: the typical one, or, for that one, the nearest in length."""
        if not self.typical:
            return None
        typical, typical_ns = self.typical.step, self.lengths[self.typical.step]
        others = (step for step in self.times if step != compared)
        return min(others, key=lambda step: (abs(self.lengths[step] - typical_ns), step != typical), default=None)


def outliers(lengths: Mapping[int, int], open_step: int | None = None) -> dict[int, str]:
    # Two steps say nothing of what is usual.
    if len(lengths) <= 2:
        return {}
    median_ns = median_low(lengths.values())
    excess = {step: lengths[step] - median_ns for step in sorted(lengths)}
    usual_ns = max(_LEAST_DEVIATION * median_ns, MEDIAN_DEVIATIONS * median_low(map(abs, excess.values())))
    marks, warming = {}, True
    for step, excess_ns in excess.items():
        warming = warming and excess_ns > usual_ns
        if excess_ns > usual_ns:
            marks[step] = WARM_UP if warming else SLOW
        elif excess_ns < -usual_ns:
            marks[step] = CUT_SHORT if step == open_step else FAST
    return marks


def costly_warm_up(lengths: Mapping[int, int]) -> list[int]:
    """The warm-up steps that are slow enough to distort a verdict on the whole capture."""
    least_ns = _COSTLY_WARM_UP * median_low(lengths.values() or [0])
    return [step for step, mark in outliers(lengths).items() if mark == WARM_UP and lengths[step] > least_ns]


class StepWindows(NamedTuple):
    """When each step ran, on the device or on the host, in order of start. A time is in the last window to start."""

    step: Ints
    start_ns: Ints
    end_ns: Ints

    @staticmethod
    def of(windows: Mapping[int, Span]) -> "StepWindows":
        ordered = sorted((*window, step) for step, window in windows.items())
        start_ns, end_ns, step = np.array(ordered, np.int64).reshape(-1, 3).T.copy()
        return StepWindows(step, start_ns, end_ns)

    def at(self, times_ns: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        """The step of each time, and whether it has one."""
        started = np.searchsorted(self.start_ns, times_ns, side="right")
        ends_ns = np.insert(self.end_ns, 0, np.iinfo(np.int64).min)
        return np.insert(self.step, 0, 0)[started], times_ns < ends_ns[started]


def step_at_sql(windows: str, time_ns: str, also_on: str = "true") -> tuple[str, str]:
    """`StepWindows.at` for a relation of those columns: the step or NULL, and the join that brings in `windows`."""
    join = f"ASOF LEFT JOIN {windows} windows ON {also_on} AND {time_ns} >= windows.start_ns"
    return f"if({time_ns} < windows.end_ns, windows.step, NULL)", join
