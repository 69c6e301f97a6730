"""The one pass over the compute tasks that all kernel rules share. A task goes to the first rule that it meets.

To find runs of neighbouring kernels by what they compute, each task is a letter and a run a regular expression.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.advice.case import Case
from opscope_engine.advice.finding import MOST_NAMED, Evidence, short
from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.core.intervals import Intervals, Ints, pairs
from opscope_engine.core.sql import literal
from opscope_engine.platforms.op_classes import OpClass, op_class
from opscope_engine.store.batches import long_arrays
from opscope_engine.store.database import Row

UNCLAIMED = -1

_LEAST_NAMED_SHARE = 0.05
_HEADING_CHARACTERS = 36
_TYPE_HASH = "(hash(op_type) >> 32)::UINTEGER"

_BY_CLASS = {OpClass.MATMUL: "M", OpClass.SOFTMAX: "S"}
# The first that matches an operator's type. Inductor's kernels are fused already.
_BY_NAME = {
    ".": r"^triton_|foreach|multi_tensor|attention|norm|top_?k",
    "r": r"sqrt",
    "p": r"pow|^square$",
    "m": r"mean",
    "n": r"\bneg|<neg",
    "c": r"concat|^cat",
    "*": r"mulfunctor|^(aclnn)?muls?$",
    "+": r"functor\w*_add|addfunctor|^(aclnn)?add(s|v2)?$",
    "/": r"div",
    "x": r"^exp$|exp_kernel",
    "s": r"^reduce_?(max|sum|kernel)",
    "k": r"copy|cast|tensormove|transpose|trans_?data|slice|split|strided|memset",
    "e": r"elementwise|dropout|mask|select|where|fill|tanh|^sub$|softmax",
}


class Test(NamedTuple):
    """SQL over a task's columns. A task meets it if `kernel` and `task` both hold."""

    summary: str
    kernel: str = "false"
    """On the keys of `task_sums`, and lower limits for `dur_ns` and `bound_ratio`: the sums can rule that out."""
    task: str = "true"
    saving: str = "1"
    """The share of its duration that the task could lose."""
    figures: Callable[[Row], str] | None = None
    """What in one task shows the fault."""
    remarks: Callable[[TaskFilter], list[str]] = lambda _: []
    """More evidence, about the tasks that meet it."""
    signs: Mapping[str, str] = {}
    """Signs for the actions, each with SQL that holds for the longest task of the leading operator type."""
    sequence: str | None = None
    """In place of `kernel`, a pattern for neighbouring tasks that one kernel could replace. See `letter`."""
    totals_can_tell: bool = False
    """Whether it reads no more than a type and a unit."""

    @property
    def where(self) -> str:
        return f"({self.kernel}) AND ({self.task})"


class Scan(Struct, frozen=True, dict=True):
    """A column for each fact about the compute tasks, in order of start."""

    task_offset: NDArray[np.int32]
    """From the first id of the capture."""
    start_ns: Ints
    end_ns: Ints
    type_hash: NDArray[np.uint32]
    on_aicpu: NDArray[np.bool_]
    rule: NDArray[np.int8]
    """The index of the first test that the task meets, or UNCLAIMED."""
    saving: NDArray[np.float32]
    op_types: dict[int, str]
    """By hash, in rising order."""

    def alone(self, chosen: Ints) -> Intervals:
        """When some of the tasks at these indices ran, and no other compute task did."""
        own = Intervals.union(self.start_ns[chosen], self.end_ns[chosen])
        if not len(self._overlapping):
            return own
        others = self._overlapping[~np.isin(self._overlapping, chosen, kind="table")]
        return own - Intervals.union(self.start_ns[others], self.end_ns[others])

    @cached_property
    def _overlapping(self) -> Ints:
        """The indices of the tasks that overlap another, which on one stream are few."""
        meets_next = self.start_ns[1:] < self.end_ns[:-1]
        if not meets_next.any():
            return np.empty(0, np.int64)
        meets_earlier = self.start_ns[1:] < np.maximum.accumulate(self.end_ns)[:-1]
        return np.flatnonzero(np.append(meets_next, False) | np.append(False, meets_earlier))


class TypeTotal(NamedTuple):
    """The chosen tasks of one operator type."""

    op_type: str
    tasks: int
    total_ns: int
    longest_offset: int


def one_of(column: str, values: Iterable[str | int]) -> str:
    texts = ", ".join(map(literal, values))
    return f"{column} IN ({texts})" if texts else "false"


def scan_tasks(case: Case, tests: Sequence[Test]) -> Scan:
    selection = case.selection
    op_types = selection.rows(f"SELECT DISTINCT {_TYPE_HASH}, op_type FROM task_sums ORDER BY ALL")
    # Each column that a test reads is decoded for every task, so a test that none can meet is left out.
    [possible] = selection.rows(f"""
        SELECT {"".join(f"bool_or({test.kernel}), " for test in tests)} NULL
        FROM (SELECT *, max_ns AS dur_ns, max_ratio AS bound_ratio FROM task_sums WHERE kind = 'compute')""")
    cases = [(index, test) for index, test in enumerate(tests) if possible[index]]
    rules = " ".join(f"WHEN {test.where} THEN {index}" for index, test in cases)
    savings = " ".join(f"WHEN {index} THEN least(greatest({test.saving}, 0), 1)" for index, test in cases)
    query = f"""
        SELECT (task_id - {selection.first_id})::INTEGER AS task_offset, start_ns, start_ns + dur_ns AS end_ns,
            {_TYPE_HASH} AS type_hash, unit IS NOT DISTINCT FROM 'AI_CPU' AS on_aicpu, rule,
            (CASE rule WHEN {UNCLAIMED} THEN 0 {savings} END)::FLOAT AS saving
        FROM (SELECT *, (CASE WHEN false THEN 0 {rules} ELSE {UNCLAIMED} END)::TINYINT AS rule FROM selected)
        WHERE kind = 'compute' AND dur_ns > 0"""
    columns = long_arrays(selection, query, selection.task_ids)
    if (columns["start_ns"][1:] < columns["start_ns"][:-1]).any():
        order = np.argsort(columns["start_ns"], kind="stable")
        for name in columns:
            columns[name] = columns[name][order]
    return Scan(**columns, op_types=dict(op_types))


def leading_types(scan: Scan, chosen: Ints, weights: NDArray[np.float64] | Ints) -> list[TypeTotal]:
    """The operator types with most weight."""
    kind = np.searchsorted(np.array(list(scan.op_types), np.uint32), scan.type_hash[chosen])
    weight, names, totals = np.bincount(kind, weights), list(scan.op_types.values()), []
    for leading in np.argsort(-weight, kind="stable")[:MOST_NAMED]:
        if weight[leading] >= _LEAST_NAMED_SHARE * weight.max() and len(own := chosen[kind == leading]):
            lengths = scan.end_ns[own] - scan.start_ns[own]
            longest_offset = int(scan.task_offset[own[np.argmax(lengths)]])
            totals.append(TypeTotal(names[leading], len(own), int(lengths.sum()), longest_offset))
    return totals


def heading(op_types: Iterable[str]) -> str:
    """The first name, and the second if both are short."""
    first, *others = map(short, op_types)
    return f"{first}, {others[0]}" if others and len(first + others[0]) <= _HEADING_CHARACTERS else first


def described(types: Sequence[TypeTotal]) -> list[str]:
    return [Evidence("{name} {total_ns} (×{tasks})", name=t.op_type, total_ns=t.total_ns, tasks=t.tasks) for t in types]


def letter(op_type: str) -> str:
    """M a matmul, S a softmax, s a sum or maximum, k a copy or cast, e other element-wise work, and . the rest."""
    if by_class := _BY_CLASS.get(op_class(op_type)):
        return "." if op_type.startswith("triton_") else by_class
    return next((letter for letter, name in _BY_NAME.items() if re.search(name, op_type, re.IGNORECASE)), ".")


def spelt(scan: Scan) -> bytes:
    letters = np.frombuffer("".join(map(letter, scan.op_types.values())).encode(), np.uint8)
    return letters[np.searchsorted(np.array(list(scan.op_types), np.uint32), scan.type_hash)].tobytes()


def find_runs(letters: bytes, sequence: str) -> tuple[Ints, Ints]:
    """For each task of each run, the run's number and the task's index."""
    edges = np.fromiter((edge for match in re.finditer(sequence.encode(), letters) for edge in match.span()), np.int64)
    return pairs(edges[::2], edges[1::2])


def claim_runs(scan: Scan, letters: bytes, index: int, run: Ints, task: Ints) -> None:
    """Give runs to a rule. A fused kernel is taken to cost what its run's longest matmul, or else task, does."""
    # A fall back to the AI CPU has a cause of its own, which fusing would not remove.
    run, task = run[~scan.on_aicpu[task]], task[~scan.on_aicpu[task]]
    is_matmul = np.frombuffer(letters, np.uint8)[task] == ord("M")
    by_length = np.lexsort((scan.end_ns[task] - scan.start_ns[task], is_matmul, run))
    scan.rule[task], scan.saving[task] = index, 1
    scan.saving[task[by_length][np.diff(run, append=-1) != 0]] = 0
