"""Ranking, folding, ranks, and captures that invite wrong advice."""

import json
import random

import pytest

from opscope_engine import open_profile
from opscope_engine.advice.advisor import advise
from opscope_engine.advice.finding import Operators
from opscope_engine.core.intervals import Span
from opscope_engine.synthetic import JobSpec, SlowLink, SlowRank, write_job
from tests.support.advice import (
    MATMUL,
    MS,
    SPLIT_CORES,
    US,
    VECTOR,
    WORK,
    communication,
    findings,
    one_after_another,
    profile_of,
    times,
)
from tests.support.staged import capture, staged_job, staged_profile

CAST = VECTOR | {"name": "Cast"}
TRANSDATA = VECTOR | {"name": "TransData"}


def test_a_healthy_profile_says_so_and_lists_what_could_not_run():
    advice = advise(profile_of(WORK).selections)
    assert (advice.findings, advice.verdict) == ((), "healthy")
    settings = {rule: group.why.setting for group in advice.not_run for rule in group.rules}
    assert "ResourceConflictRatio" in settings["bank-conflicts"]
    assert "ProfilerActivity.CPU" in settings["data-loading"]
    assert "scalar-bound" not in settings


def test_findings_are_ranked_and_those_under_one_percent_fold():
    profile = profile_of([*WORK, CAST | {"dur_ns": 50 * US}, TRANSDATA, communication("hcom_allReduce_", 2 * MS)])
    advice = advise(profile.selections)
    assert [finding.rule for finding in advice.main] == ["exposed-communication", "layout-conversions"]
    assert [finding.rule for finding in advice.smaller] == ["casts"]
    listed = json.loads(json.dumps([finding.as_json() for finding in advice.findings]))
    assert [(found["recoverable_ns"], found["smaller"]) for found in listed] == [
        (2 * MS, False),
        (MS, False),
        (50 * US, True),
    ]
    assert all(found["evidence"] and found["action"] and found["rank"] is None for found in listed)


def test_a_finding_opens_exactly_its_own_tasks():
    narrow = {"block_dim": 4}
    selection = profile_of([*WORK, CAST | narrow, VECTOR | narrow | {"name": "it's"}]).select()
    behind = findings(selection.profile)["unused-cores"].behind
    assert isinstance(behind, Operators)
    assert selection.rows(f"SELECT name FROM selected WHERE {behind.among.sql}") == [("it's",)]


def steps_of(*steps):
    tasks = []
    for number, rows in enumerate(steps, start=1):
        tasks += one_after_another(rows, number, max((row["start_ns"] + row["dur_ns"] for row in tasks), default=0))
    return staged_profile(tasks, chip=SPLIT_CORES)


def test_a_step_or_a_range_is_judged_alone():
    profile = steps_of(WORK, [*WORK, CAST])
    assert (times(profile, step=1), times(profile, step=2)) == ({}, {"casts": MS})
    [found] = advise([profile.select().in_span(Span(19 * MS, 20_400 * US))]).findings
    assert found.recoverable_ns == 400 * US


def test_a_warm_up_step_is_left_out_unless_it_is_chosen():
    profile = steps_of([*WORK, TRANSDATA | {"dur_ns": 30 * MS}], WORK, WORK, WORK)
    advice = advise(profile.selections)
    assert (advice.findings, "warm-up (step 1)" in advice.notes[0]) == ((), True)
    assert times(profile, step=1) == {"layout-conversions": 30 * MS}


def test_a_slow_later_step_is_not_a_warm_up():
    assert times(steps_of(WORK, WORK, [*WORK, TRANSDATA | {"dur_ns": 30 * MS}], WORK)) == {
        "layout-conversions": 30 * MS
    }


def test_with_no_steps_a_lone_pause_is_no_finding_and_hides_none():
    advice = advise(profile_of([*WORK, CAST | {"gap_ns": 5000 * MS}], step=None).selections)
    assert [finding.rule for finding in advice.main] == ["casts"]
    assert "5.000 s of idle time" in advice.notes[0]
    assert any("pauses" in group.rules for group in advice.not_run)


def test_with_no_steps_pauses_that_recur_are_a_finding():
    assert times(profile_of([MATMUL | {"gap_ns": 50 * MS}] * 11, step=None)) == {"pauses": 500 * MS}


def test_a_pause_before_the_work_begins_is_start_up():
    assert times(profile_of([MATMUL | {"dur_ns": 30 * US}, MATMUL | {"gap_ns": 6000 * MS}, *WORK])) == {}


def test_time_between_requests_belongs_to_the_caller():
    tasks = [
        row for step in range(3) for row in one_after_another([{"name": "Conv2D", "dur_ns": MS}], step, step * 9 * MS)
    ]
    assert times(staged_profile(tasks, facts={"runtime": "onert", "accelerator": "CPU"})) == {}
    assert times(staged_profile(tasks, facts={"runtime": "mindspore", "accelerator": "CPU"})) == {"pauses": 16 * MS}


@pytest.mark.parametrize(
    ("runtime", "accelerator", "word"),
    [
        ("torch_npu", "Ascend", "TASK_QUEUE_ENABLE"),
        ("pytorch", "GPU", "torch.cuda.graph"),
        ("mindspore", "Ascend", "GRAPH_MODE"),
        ("msprof", "Ascend", "synchronise"),
        ("pytorch", "CPU", "Python"),
    ],
)
def test_actions_speak_of_the_runtime_at_hand(runtime, accelerator, word):
    profile = profile_of([MATMUL | {"gap_ns": MS}] * 10, facts={"runtime": runtime, "accelerator": accelerator})
    assert word in findings(profile)["host-bound"].action


def ranks_of(*rows_by_rank):
    return staged_job(
        *(capture(one_after_another(rows), SPLIT_CORES, {"rank": rank}) for rank, rows in enumerate(rows_by_rank))
    )


def test_a_shared_cause_is_listed_once_under_its_worst_rank():
    profile = ranks_of([*WORK, CAST], [*WORK, CAST, CAST], WORK, [*WORK, CAST])
    [found] = advise(profile.selections).findings
    assert (found.selection.device.rank, found.recoverable_ns) == (1, 2 * MS)
    assert found.evidence[-1] == "Also on ranks 0, 3: 1.000 ms."


def test_a_large_job_is_judged_by_its_first_and_worst_ranks():
    advice = advise(ranks_of(*[WORK] * 7, [*WORK, CAST], WORK).selections)
    assert [(found.rule, found.selection.device.rank) for found in advice.findings] == [("casts", 7)]
    assert "Of 9 devices, advice looks in depth at ranks 0, 7" in advice.notes[0]


def test_a_rank_with_only_totals_gets_what_they_tell():
    split = {"window_ns": 100 * MS, "compute_ns": 50 * MS, "communication_ns": 30 * MS, "idle_ns": 20 * MS}
    profile = staged_profile(
        step_totals=[{"step": 1, "exposed_communication_ns": 30 * MS, "exposed_copy_ns": 0, **split}],
        op_totals=[
            {"kind": "compute", "op_type": name, "unit": unit, "calls": 1, "total_ns": ms * MS}
            for name, unit, ms in (("MatMul", "AI_CORE", 41), ("Cast", "AI_CORE", 5), ("Cast", "AI_CPU", 4))
        ],
    )
    assert times(profile) == {
        "exposed-communication": 30 * MS,
        "host-bound": 20 * MS,
        "casts": 5 * MS,
        "ai-cpu": 4 * MS,
    }


def test_totals_that_show_nothing_are_not_called_healthy():
    profile = staged_profile(op_totals=[{"kind": "compute", "op_type": "MatMul", "calls": 1, "total_ns": MS}])
    assert advise(profile.selections).verdict == "inconclusive"


@pytest.fixture(scope="module")
def job_findings(tmp_path_factory):
    def of(files=("kernels", "communication", "trace"), **planted):
        folder = write_job(tmp_path_factory.mktemp("job"), JobSpec(ranks=2, layers=1, files=files, **planted))
        with open_profile([folder]) as profile:
            return findings(profile), findings(profile, rank=1)

    return of


@pytest.fixture(scope="module")
def even_job(job_findings):
    return job_findings()[0]


def test_an_even_job_has_no_finding_about_its_ranks(even_job):
    assert not any(finding.job_wide for finding in even_job.values())


@pytest.mark.parametrize(
    ("rule", "planted"),
    [
        ("straggler", {"slow_rank": SlowRank(0, "compute", 1.5)}),
        ("slow-link", {"slow_link": SlowLink(0, 1)}),
        ("stage-imbalance", {"stages": 2}),
    ],
)
def test_findings_about_the_job_show_on_every_rank(job_findings, rule, planted):
    of_all, of_one = job_findings(("kernels", "communication"), **planted)
    assert of_all[rule].job_wide
    assert of_all[rule].recoverable_ns == of_one[rule].recoverable_ns > 0


def test_a_straggler_takes_the_time_of_its_cause_and_of_its_effect(job_findings, even_job):
    found, _ = job_findings(slow_rank=SlowRank(1, "host", 1.5))
    assert "num_workers" in found["straggler"].action
    for rule in ("data-loading", "exposed-communication"):
        assert found[rule].recoverable_ns == pytest.approx(even_job[rule].recoverable_ns, rel=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_findings_never_add_up_past_the_time_that_there_is(seed):
    rng = random.Random(seed)
    kinds = [
        *(MATMUL, CAST, TRANSDATA, VECTOR | {"block_dim": 3}, VECTOR | {"aiv_vec_ratio": 0.1}),
        *({"name": "Index", "unit": "AI_CPU"}, {"name": "Memcpy", "kind": "copy"}),
        *(communication(name, 0, bytes=64) for name in ("hcom_send_", "hcom_allReduce_")),
    ]
    rows = []
    for _ in range(60):
        scale = rng.choice([0, 4 * US, 100 * US, 20 * MS])
        kind = rng.choice(kinds)
        rows += [kind | {"dur_ns": rng.randint(0, scale), "gap_ns": rng.randint(-scale, scale)}] * rng.randint(1, 8)
    clock = [{"name": "core_mhz", "time_ns": 0, "value": rng.choice([900, 1800])}]
    profile = profile_of(rows, step=rng.choice([1, None]), samples=clock)
    time, found = profile.select().time, times(profile)
    communicating = found.get("exposed-communication", 0) + found.get("small-transfers", 0)
    assert 0 < communicating <= time.exposed_communication_ns
    assert sum(found.values()) - communicating <= time.window_ns - time.exposed_communication_ns
