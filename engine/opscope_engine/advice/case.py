"""One device as the rules see it, with the work that several of them share, and what they may need of it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

from opscope_engine.advice.finding import Diagnosis, Finding
from opscope_engine.advice.rule import Rule
from opscope_engine.analysis.operators import has_shapes, no_tasks
from opscope_engine.analysis.steps import steady
from opscope_engine.core.intervals import Intervals
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection

T = TypeVar("T")

USUAL_SHARE = 0.03
"""Every job idles, copies and communicates a little, so these count only from this share of the time."""

_NOISE_SHARE = 0.001


class Case:
    def __init__(self, asked: Selection, rules: Sequence["Rule[Case, Any]"], of_job: Mapping[str, Finding]) -> None:
        self.asked, self.selection = asked, steady(asked)
        self.rules = rules
        self.of_job = of_job
        self.runtime, self.accelerator = asked.platform
        self.counters = asked.summary.counters if asked.has("tasks") else ()
        self.time = self.selection.time
        self.window = self.selection.window if asked.has("tasks") else None
        """None without single tasks."""
        self.steps = len(judged_steps(self.selection))
        self.shared: dict[object, Any] = {}

    def within(self, intervals: Intervals) -> Intervals:
        return intervals.clip(self.window) if self.window else Intervals.union()

    @cached_property
    def window_ns(self) -> int:
        """The time to judge. Where only the totals of operators were recorded, their sum."""
        if self.time or self.selection.step is not None:
            return self.time.window_ns if self.time else 0
        return int(self.selection.value("SELECT sum(total_ns) FROM op_totals") or 0)

    def worth_listing(self, recoverable_ns: int) -> bool:
        return recoverable_ns > _NOISE_SHARE * (self.time.busy_ns if self.time else self.window_ns)


def judged_steps(selection: Selection) -> list[int]:
    """The steps that have a time split and lie in the selection."""
    steps, span = selection.device.steps, selection.span
    if span:
        return [step for step, (start, end) in steps.windows.items() if start < span.end_ns and end > span.start_ns]
    return [step for step in steps.times if selection.step in (None, step)]


DeviceRule = Rule[Case, Diagnosis]


def tasks(case: Case) -> bool | Unavailable:
    return case.window is not None or no_tasks(case.selection)


def shapes(case: Case) -> bool | Unavailable:
    return has_shapes(case.selection.whole) or case.selection.lacks("shapes", "No shapes or dtypes were recorded.")


def device(case: Case) -> bool:
    return case.accelerator.is_device


def once_per_case(work: Callable[[Case], T]) -> Callable[[Case], T]:
    @wraps(work)
    def recall(case: Case) -> T:
        if work not in case.shared:
            case.shared[work] = work(case)
        return cast(T, case.shared[work])

    return recall
