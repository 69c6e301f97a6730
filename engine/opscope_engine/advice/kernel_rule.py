"""How a rule about single kernels, whose check gives only a `Test`, comes to its diagnosis."""

import re

import numpy as np

from opscope_engine.advice.case import Case, once_per_case
from opscope_engine.advice.clock import lost_to_clock
from opscope_engine.advice.finding import MOST_NAMED, Diagnosis, Evidence, Operators, short
from opscope_engine.advice.kernel_scan import (
    Scan,
    Test,
    claim_runs,
    described,
    find_runs,
    heading,
    leading_types,
    one_of,
    scan_tasks,
    spelt,
)
from opscope_engine.advice.rule import Answer, Rule
from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.operators import no_tasks
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.collectives import holds_communication
from opscope_engine.platforms.op_classes import OpClass, op_class
from opscope_engine.store.database import Row

WHOLE_GRAPH = "CUDA graph"
"""The type of a task that stands for all the kernels of a graph."""


class KernelRule(Rule[Case, Test], frozen=True, eq=False):
    def answer(self, case: Case) -> Answer:
        test, runnable = _tests(case)[self], _runnable(case)
        if test is None or (case.window and isinstance(test, Unavailable)):
            return test
        if self not in runnable:
            return no_tasks(case.selection)
        index = list(runnable).index(self)
        earlier = [f"({test.where}) IS NOT TRUE" for test in list(runnable.values())[:index]]
        among = TaskFilter(" AND ".join(["kind = 'compute'", f"({runnable[self].where})", *earlier]))
        return _of_tasks(case, runnable[self], among, index) if case.window else _of_totals(case, runnable[self], among)


@once_per_case
def _tests(case: Case) -> dict[KernelRule, Test | Unavailable | None]:
    """A kernel that holds communication waits for its peers, and takes few blocks on purpose, so it meets none."""
    tests = {rule: rule.run(case) for rule in case.rules if isinstance(rule, KernelRule)}
    alone = f"NOT {holding_communication(case)} AND NOT {types_sql(case, named=f'^{WHOLE_GRAPH}$')}"
    return tests | {r: t._replace(kernel=f"{alone} AND {t.kernel}") for r, t in tests.items() if isinstance(t, Test)}


@once_per_case
def op_types(case: Case) -> list[str]:
    rows = case.selection.rows("SELECT DISTINCT op_type FROM op_totals WHERE kind = 'compute' AND op_type NOT NULL")
    return sorted(name for (name,) in rows)


def types_sql(case: Case, *classes: OpClass, named: str = "") -> str:
    """Whether a task's type matches a pattern, and is of one of these classes if any are given."""
    types = (name for name in op_types(case) if re.search(named, name, re.IGNORECASE))
    return one_of("op_type", (name for name in types if not classes or op_class(name) in classes))


def holding_communication(case: Case) -> str:
    """Whether a compute task is fused with a collective, or at least named for one."""
    fused = (name for name in op_types(case) if holds_communication(name) or op_class(name) is OpClass.COMMUNICATION)
    return one_of("op_type", fused)


def _runnable(case: Case) -> dict[KernelRule, Test]:
    """Operator totals cover the whole capture, so they can say nothing of one step."""
    from_totals = not case.selection.has("tasks") and case.selection == case.selection.whole
    tests = ((rule, test) for rule, test in _tests(case).items() if isinstance(test, Test))
    return {rule: test for rule, test in tests if case.window or (from_totals and test.totals_can_tell)}


@once_per_case
def scanned(case: Case) -> Scan:
    tests = list(_runnable(case).values())
    scan = scan_tasks(case, tests)
    letters = spelt(scan) if any(test.sequence for test in tests) else b""
    for index, test in enumerate(tests):
        if not test.sequence:
            continue
        run, task = find_runs(letters, test.sequence)
        if len(run) and test.task != "true":
            query = f"SELECT task_id - {case.selection.first_id} AS task_offset FROM selected WHERE {test.task}"
            telling = np.isin(scan.task_offset[task], case.selection.arrays(query)["task_offset"])
            run, task = (column[np.isin(run, run[telling])] for column in (run, task))
        claim_runs(scan, letters, index, run, task)
    return scan


def _of_tasks(case: Case, test: Test, among: TaskFilter, index: int) -> Diagnosis | None:
    scan = scanned(case)
    chosen = np.flatnonzero(scan.rule == index)
    lengths = scan.end_ns[chosen] - scan.start_ns[chosen]
    saved, total_ns = lengths * scan.saving[chosen].astype(float), int(lengths.sum())
    if not case.worth_listing(saved.sum()):
        return None
    exposed = case.within(scan.alone(chosen)) - lost_to_clock(case).lost
    recoverable_ns = round(exposed.length_ns * saved.sum() / total_ns)
    if not case.worth_listing(recoverable_ns):
        return None

    types, hidden_ns = leading_types(scan, chosen, lengths if test.sequence else saved), total_ns - exposed.length_ns
    hidden = ", of which {hidden_ns} is hidden or counted elsewhere" if case.worth_listing(hidden_ns) else ""
    figures = {"total_ns": total_ns, "tasks": len(lengths), "hidden_ns": hidden_ns, "operators": described(types)}
    evidence = [Evidence("{total_ns} in {tasks:task}" + hidden + ": {operators}.", **figures)]
    task: Row = {"op_type": types[0].op_type}
    if test.figures or test.signs:
        task_id = case.selection.first_id + types[0].longest_offset
        [task] = case.selection.records(f"SELECT *{_sign_columns(test)} FROM tasks WHERE task_id = {task_id}")
    if test.figures:
        on = " on {shapes}" if (shapes := short(task["input_shapes"] or "")).strip(";") else ""
        figures = {"name": task["op_type"], "longest_ns": task["dur_ns"], "shapes": shapes, "fault": test.figures(task)}
        evidence.append(Evidence("The longest {name} takes {longest_ns}" + on + ": {fault}.", **figures))
    runs = Evidence("{runs:time}", runs=int((scan.saving[chosen] == 0).sum()))
    return Diagnosis(
        summary=test.summary,
        subject=runs if test.sequence else heading(total.op_type for total in types),
        recoverable_ns=recoverable_ns,
        evidence=(*evidence, *test.remarks(among)),
        signs=_signs(test, task),
        behind=exposed.longest if test.sequence else Operators(among),
        during=exposed,
    )


def _of_totals(case: Case, test: Test, among: TaskFilter) -> Diagnosis | None:
    """Totals cannot show what overlaps, so the sum stands in for the union, up to the compute time."""
    rows = case.selection.records(f"""
        SELECT *, sum(total_ns) OVER (PARTITION BY op_type) AS type_ns, total_ns * ({test.saving}) AS saved_ns
            {_sign_columns(test)}
        FROM (SELECT *, NULL::VARCHAR AS input_dtypes FROM op_totals) WHERE total_ns > 0 AND {among.sql}
        ORDER BY type_ns DESC, op_type, total_ns DESC""")
    if not rows:
        return None
    by_type, first = {row["op_type"]: row["type_ns"] for row in rows}, rows[0]
    named = [Evidence("{name} {total_ns}", name=name, total_ns=ns) for name, ns in list(by_type.items())[:MOST_NAMED]]
    total = Evidence("Their durations add up to {sum_ns}: {operators}.", sum_ns=sum(by_type.values()), operators=named)
    saved_ns = round(sum(row["saved_ns"] for row in rows))
    return Diagnosis(
        summary=test.summary,
        subject=heading(by_type),
        recoverable_ns=min(saved_ns, case.time.compute_ns) if case.time else saved_ns,
        evidence=(total, "Totals do not tell how much of that is hidden."),
        signs=_signs(test, first),
        behind=Operators(TaskFilter(one_of("op_type", by_type))),
    )


def _sign_columns(test: Test) -> str:
    return "".join(f', {sql} AS "sign {sign}"' for sign, sql in test.signs.items())


def _signs(test: Test, task: Row) -> tuple[str, ...]:
    """The class of the leading operator is a sign too."""
    return (op_class(task["op_type"]), *(sign for sign in test.signs if task[f"sign {sign}"]))
