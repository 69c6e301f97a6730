"""The one pass over the compute tasks that all kernel rules share. A task goes to the first rule that it meets."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from opscope_engine.advice.case import Case, longest
from opscope_engine.advice.finding import MOST_NAMED, Diagnosis, Operators, short
from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.intervals import Intervals, Ints
from opscope_engine.missing import Unavailable
from opscope_engine.store.database import Row
from opscope_engine.units import counted, duration

UNCLAIMED = -1

_LEAST_NAMED_SHARE = 0.05
_HEADING_CHARACTERS = 36


@dataclass(frozen=True)
class Test:
    """SQL over a task's columns."""

    where: str
    saving: str = "1"
    """The share of its duration that the task could lose."""
    figures: Callable[[Row], str] | None = None
    """What in one task shows the fault."""
    totals_can_tell: bool = False
    """Whether `where` reads only columns that `op_totals` has too."""


@dataclass(frozen=True)
class KernelRule:
    id: str
    title: str
    test: Callable[[Case], Test | Unavailable | None]
    remarks: Callable[[Case, TaskFilter], list[str]] = lambda *_: []


@dataclass(frozen=True)
class Scan:
    """A column for each fact about the compute tasks, in order of start."""

    task_id: Ints
    start_ns: Ints
    end_ns: Ints
    type_hash: NDArray[np.uint64]
    verdict: NDArray[np.float64]
    """The index of the task's rule, plus half of its saving; or UNCLAIMED."""

    @cached_property
    def rule(self) -> Ints:
        return np.floor(self.verdict).astype(np.int64)

    @cached_property
    def overlaps(self) -> bool:
        return bool((self.start_ns[1:] < self.end_ns[:-1]).any())

    def alone(self, chosen: NDArray[np.bool_]) -> Intervals:
        """When some of these tasks ran, and no other compute task did."""
        own = Intervals.union(self.start_ns[chosen], self.end_ns[chosen])
        if not self.overlaps:
            return own
        others = ~chosen & self._crowded
        return own - Intervals.union(self.start_ns[others], self.end_ns[others])

    @cached_property
    def _crowded(self) -> NDArray[np.bool_]:
        """The tasks that overlap another."""
        after = self.start_ns[1:] < np.maximum.accumulate(self.end_ns)[:-1]
        crowded: NDArray[np.bool_] = np.append(False, after) | np.append(self.start_ns[1:] < self.end_ns[:-1], False)
        return crowded


def scan_tasks(case: Case, tests: Sequence[Test]) -> Scan:
    # One number holds both answers, so each condition is worked out once.
    verdicts = " ".join(
        f"WHEN {test.where} THEN {index} + least(greatest({test.saving}, 0), 1) / 2" for index, test in enumerate(tests)
    )
    columns = case.selection.arrays(f"""
        SELECT task_id, start_ns, start_ns + dur_ns AS end_ns, hash(op_type) AS type_hash,
            (CASE WHEN false THEN 0 {verdicts} ELSE {UNCLAIMED} END)::DOUBLE AS verdict
        FROM selected WHERE kind = 'compute' AND dur_ns > 0""")
    order = np.argsort(columns["start_ns"], kind="stable") if (np.diff(columns["start_ns"]) < 0).any() else slice(None)
    return Scan(**{name: column[order] for name, column in columns.items()})


def tasks_meeting(tests: Sequence[Test], index: int) -> TaskFilter:
    earlier = [f"({test.where}) IS NOT TRUE" for test in tests[:index]]
    return TaskFilter(" AND ".join(["kind = 'compute'", f"({tests[index].where})", *earlier]))


def diagnose(
    case: Case, rule: KernelRule, tests: Sequence[Test], index: int, scan: Scan, taken: Intervals
) -> Diagnosis | None:
    """`taken` is compute time that another finding counts."""
    chosen = scan.rule == index
    if not chosen.any():
        return None
    lengths = scan.end_ns[chosen] - scan.start_ns[chosen]
    saved = lengths * (2 * (scan.verdict[chosen] - index))
    exposed = case.within(scan.alone(chosen)) - taken
    recoverable_ns = round(exposed.length_ns * saved.sum() / lengths.sum())
    if not case.worth_listing(recoverable_ns):
        return None

    types = leading_types(case, scan, chosen, saved)
    among, figures, example = tasks_meeting(tests, index), tests[index].figures, types[0][0]
    hidden_ns = int(lengths.sum()) - exposed.length_ns
    hidden = f", of which {duration(hidden_ns)} is hidden or counted elsewhere" * case.worth_listing(hidden_ns)
    evidence = [f"{duration(lengths.sum())} in {counted(len(lengths), 'task')}{hidden}: {described(types)}."]
    if figures:
        shapes = f" on {short(example['input_shapes'])}" if (example["input_shapes"] or "").strip(";") else ""
        took = f"The longest {short(example['op_type'])} takes {duration(example['dur_ns'])}{shapes}"
        evidence.append(f"{took}: {figures(example)}.")
    return Diagnosis(
        title=f"{rule.title}: {heading(task['op_type'] for task, _, _ in types)}",
        recoverable_ns=recoverable_ns,
        evidence=(*evidence, *rule.remarks(case, among)),
        action=case.action(rule.id),
        behind=Operators(among),
        worst=longest(exposed),
    )


def leading_types(
    case: Case, scan: Scan, chosen: NDArray[np.bool_], weights: NDArray[np.float64] | Ints
) -> list[tuple[Row, int, int]]:
    """The operator types with most weight, each as its longest task, its count and its summed time."""
    lengths, task_ids = scan.end_ns[chosen] - scan.start_ns[chosen], scan.task_id[chosen]
    hashes = scan.type_hash[chosen]
    kind = np.searchsorted(np.unique(hashes), hashes)
    weight = np.bincount(kind, weights)
    leading = [k for k in np.argsort(-weight)[:MOST_NAMED] if weight[k] >= _LEAST_NAMED_SHARE * weight.max()]
    found = {
        int(task_ids[own][np.argmax(lengths[own])]): (int(own.sum()), int(lengths[own].sum()))
        for own in (kind == k for k in leading)
    }
    tasks = {task["task_id"]: task for task in case.selection.records(f"FROM tasks WHERE task_id IN {tuple(found)}")}
    return [(tasks[task_id], *totals) for task_id, totals in found.items()]


def heading(op_types: Iterable[str]) -> str:
    """The first name, and the second if both are short."""
    first, *others = map(short, op_types)
    return f"{first}, {others[0]}" if others and len(first + others[0]) <= _HEADING_CHARACTERS else first


def described(types: Sequence[tuple[Row, int, int]]) -> str:
    return ", ".join(f"{short(task['op_type'])} {duration(ns)} (×{count:,})" for task, count, ns in types)


def diagnose_totals(case: Case, rule: KernelRule, test: Test) -> Diagnosis | None:
    """Totals cannot show what overlaps, so the sum stands in for the union, up to the compute time."""
    among = TaskFilter(f"kind = 'compute' AND ({test.where})")
    rows = case.selection.records(f"""
        SELECT op_type, sum(total_ns) AS total_ns FROM op_totals WHERE {among.sql} AND total_ns > 0
        GROUP BY op_type ORDER BY total_ns DESC, op_type""")
    if not rows:
        return None
    total_ns = sum(row["total_ns"] for row in rows)
    named = ", ".join(f"{short(row['op_type'])} {duration(row['total_ns'])}" for row in rows[:MOST_NAMED])
    return Diagnosis(
        title=f"{rule.title}: {heading(row['op_type'] for row in rows)}",
        recoverable_ns=min(total_ns, case.time.compute_ns) if case.time else total_ns,
        evidence=(
            f"Their durations add up to {duration(total_ns)}: {named}.",
            "Totals do not tell how much is hidden.",
        ),
        action=case.action(rule.id),
        behind=Operators(among),
    )
