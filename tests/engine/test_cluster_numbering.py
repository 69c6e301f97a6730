"""Ranks whose steps were found, and so are counted from wherever each capture began."""

import pytest

from opscope_engine.advice.job import job_notes
from opscope_engine.analysis.cluster.lanes import rank_lanes
from opscope_engine.analysis.cluster.matching import match_collectives
from opscope_engine.analysis.cluster.numbering import step_shifts
from opscope_engine.output.report import build_report
from opscope_tui.request import Request
from tests.support.staged import capture, staged_job, task

MS = 10**6
KINDS = dict.fromkeys(["Conv2D", "Relu", "AvgPool", "MatMulV2"], "compute") | {"AllReduce": "communication"}


def unmarked(rank, missed=0, clock_ms=0):
    tasks = [
        task(name, (start_ms + clock_ms + 5 * place) * MS, MS, kind)
        for start_ms in (0, 52, 101, 158, 207, 262)[missed:]
        for place, (name, kind) in enumerate(KINDS.items())
    ]
    return capture(tasks, facts={"rank": rank})


@pytest.mark.parametrize(("missed", "clock_ms"), [(1, 0), (0, 50)])
def test_a_capture_that_began_a_step_later_is_told_from_a_clock_that_is_a_step_ahead(missed, clock_ms):
    profile = staged_job(unmarked(0), unmarked(1, missed, clock_ms))
    assert step_shifts(profile.selections) == [0, missed]
    assert match_collectives(profile).offsets_ns.tolist() == [0, clock_ms * MS]


def test_a_rank_whose_own_numbers_end_sooner_is_in_the_last_step_too():
    profile = staged_job(unmarked(0), unmarked(1, missed=1))
    chosen = Request(step=5).select_all(profile)
    assert [one.step for one in chosen] == [5, 4]
    steps = profile.sql("SELECT rank, min(step), min(start_ns) FROM tasks GROUP BY ALL ORDER BY ALL", chosen)
    assert [tuple(row.values()) for row in steps.records(2)] == [(0, 5, 262 * MS), (1, 4, 262 * MS)]


def test_ranks_are_lined_up_though_the_first_has_only_totals():
    totals = [{"kind": "compute", "op_type": "Conv2D", "calls": 1, "total_ns": MS}]
    profile = staged_job(capture(op_totals=totals, facts={"rank": 0}), unmarked(1), unmarked(2, missed=1))
    assert step_shifts(profile.selections) == [0, 0, 1]
    assert "step 0 of rank 2 ran with step 1 of rank 1" in " ".join(job_notes(profile, None))


def test_the_lanes_open_on_a_step_that_the_first_rank_missed():
    profile = staged_job(unmarked(0, missed=1), unmarked(1))
    assert rank_lanes(profile, -1).home == profile.select(1, step=0).window


def slow_in_one_step(rank, missed):
    """Rank 0 computes 20 ms longer in the job's fourth step, and rank 1 waits for it."""
    tasks = []
    for start_ms in (0, 52, 101, 158, 227, 282)[missed:]:
        extra_ms = 20 if start_ms == 158 else 0
        own_ms = 0 if rank else extra_ms
        tasks += [task(name, (start_ms + place) * MS, MS) for place, name in enumerate(["Conv2D", "Relu", "AvgPool"])]
        tasks.append(task("MatMulV2", (start_ms + 3) * MS, (10 + own_ms) * MS))
        tasks.append(task("AllReduce", (start_ms + 13 + own_ms) * MS, (2 + extra_ms - own_ms) * MS, "communication"))
    return capture(tasks, facts={"rank": rank})


@pytest.mark.parametrize("missed", [(0, 1), (1, 0)])
def test_a_chosen_step_is_compared_with_the_one_that_ran_beside_it(missed):
    profile = staged_job(*map(slow_in_one_step, (0, 1), missed))

    def stragglers(rank, step):
        findings = build_report(profile.select_all(rank, step=step)).advice.findings
        return [(f.selection.step, f.recoverable_ns, f.signs) for f in findings if f.rule == "straggler"]

    slow = [3 - count for count in missed]
    assert [one.step for one in build_report(profile.select_all(step=slow[0])).selections] == slow
    assert stragglers(None, slow[0]) == stragglers(1, slow[1]) == [(slow[0], 20 * MS, ("compute",))]
    assert not stragglers(None, slow[1])
