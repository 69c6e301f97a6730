"""Health is earned, lost data is never a slow host, and only the steady steps are judged."""

import pytest

from opscope_engine import build_report
from opscope_engine.advice.advisor import advise
from opscope_engine.core.intervals import Span
from opscope_engine.domain.summary import Chip
from opscope_tui.present.split import time_sentence
from tests.support.advice import (
    MATMUL,
    MS,
    SPLIT_CORES,
    US,
    VECTOR,
    WORK,
    communication,
    findings,
    launched,
    one_after_another,
    profile_of,
    times,
)
from tests.support.staged import span, staged_profile

GPU = {"facts": {"runtime": "pytorch", "accelerator": "GPU"}, "chip": Chip("A100", 108)}
GEMM = {"name": "gemm", "dur_ns": MS, "unit": "GPU", "block_dim": 512}
CAST = VECTOR | {"name": "Cast"}


def report_of(profile):
    return build_report(profile.selections).as_json()


def test_the_three_verdicts_reach_the_json():
    assert [report_of(profile_of(rows))["verdict"] for rows in (WORK, [*WORK, CAST])] == ["healthy", "findings"]
    report = report_of(profile_of([{"name": "MatMul", "dur_ns": MS}]))
    assert report["verdict"] == "inconclusive"
    assert report["not_judged"] == [{"what": "kernels with no pipe counters", "time_ns": MS, "share": 1.0}]


@pytest.mark.parametrize(
    ("rows", "parts", "what"),
    [
        ([*WORK, MATMUL | {"gap_ns": 11 * MS}], {"step": None}, "start-up or a pause"),
        ([VECTOR | {"dur_ns": 21 * US, "gap_ns": 9 * US}] * 50, {}, "very short gaps"),
        ([VECTOR | {"dur_ns": 10 * US}] * 50, {}, "under 20 µs"),
        ([*WORK, MATMUL | {"name": "MatmulAllReduce", "dur_ns": 2 * MS}], {}, "hold communication"),
        ([GEMM], GPU, "no recorded shapes"),
        ([GEMM], GPU | {"host_spans": [span("cudaGraphLaunch", 0, US, "runtime")]}, "with graphs off"),
        ([GEMM], {"facts": {"runtime": "onert", "accelerator": "CPU"}}, "on a CPU"),
        (WORK, {"facts": {"incomplete": True}}, "lost"),
    ],
)
def test_time_that_no_rule_could_judge_is_not_healthy(rows, parts, what):
    advice = advise(profile_of(rows, **parts).selections)
    assert (advice.findings, advice.verdict) == ((), "inconclusive")
    assert what in advice.not_judged[0].what


@pytest.mark.parametrize(("unmeasured_ms", "verdict"), [(1, "healthy"), (2, "inconclusive")])
def test_health_needs_nine_tenths_of_the_time(unmeasured_ms, verdict):
    assert advise(profile_of([*WORK, {"name": "Gelu", "dur_ns": unmeasured_ms * MS}]).selections).verdict == verdict


def test_a_gpu_profile_with_shapes_can_be_healthy():
    shaped = GEMM | {"input_shapes": "4096,4096;4096,4096", "input_dtypes": "c10::Half;c10::Half"}
    assert advise(profile_of([shaped] * 3, **GPU).selections).verdict == "healthy"


def test_findings_on_incomplete_data_say_that_there_may_be_more():
    advice = advise(profile_of([*WORK, CAST], facts={"incomplete": True}).selections)
    assert (advice.verdict, "may be more" in advice.summary) == ("findings", True)


def test_a_gap_where_kernels_are_lost_is_not_the_fault_of_the_host():
    tasks, calls = launched(one_after_another([*WORK, MATMUL | {"gap_ns": 15 * MS}]))
    lost = {"incomplete": True, "unrecorded": [Span(12 * MS, 13 * MS)]}
    assert times(staged_profile(tasks, chip=SPLIT_CORES, host_spans=calls)) == {"pauses": 15 * MS}
    advice = advise(staged_profile(tasks, chip=SPLIT_CORES, host_spans=calls, facts=lost).selections)
    assert (advice.findings, advice.verdict) == ((), "inconclusive")
    assert (advice.not_judged[1].time_ns, "not recorded" in advice.not_judged[1].what) == (15 * MS, True)


def test_incomplete_data_with_no_launches_gets_no_guess_about_the_host():
    spaced = [row | {"gap_ns": 200 * US} for row in WORK]
    assert "host-bound" in times(profile_of(spaced))
    assert times(profile_of(spaced, facts={"incomplete": True})) == {}


def test_launched_work_that_waits_as_the_capture_opens_is_start_up():
    def found(rows):
        tasks, calls = launched(one_after_another(rows), ahead_ns=50 * MS)
        return advise(staged_profile(tasks, chip=SPLIT_CORES, host_spans=calls).selections)

    late = MATMUL | {"gap_ns": 11 * MS}
    advice = found([MATMUL | {"dur_ns": 30 * US}, late, *WORK * 2])
    assert advice.verdict == "inconclusive"
    assert "behind kernels from before the capture" in advice.notes[0]
    assert [finding.rule for finding in found([*WORK, late, *WORK]).findings] == ["late-starts"]


@pytest.mark.parametrize(("before", "doing"), [([MATMUL | {"dur_ns": 30 * US}], "idle or unrecorded"), (WORK, "idle")])
def test_the_headline_doubts_idle_time_in_which_earlier_work_may_have_run(before, doing):
    tasks, calls = launched(one_after_another([*before, MATMUL | {"gap_ns": 90 * MS}, *WORK]), ahead_ns=200 * MS)
    selection = staged_profile(tasks, chip=SPLIT_CORES, host_spans=calls).select()
    assert f": {doing} for " in time_sentence(selection, selection.time).plain


def test_time_that_is_left_out_does_not_hide_communication_or_copies():
    exposed = [communication("hcom_allReduce_", MS), {"name": "Memcpy DtoD", "dur_ns": MS, "kind": "copy"}]
    found = findings(profile_of([*WORK, *exposed, MATMUL | {"gap_ns": 500 * MS}], step=None))
    for rule in ("exposed-communication", "exposed-copies"):
        assert found[rule].share == found[rule].figures["share"] == 1 / 13


def test_tasks_before_the_first_step_are_left_out():
    advice = advise(profile_of([CAST | {"step": None, "dur_ns": 4 * MS}, *WORK, CAST]).selections)
    assert [(found.rule, found.recoverable_ns, found.share) for found in advice.findings] == [("casts", MS, 1 / 11)]
    assert advice.notes == ("Advice leaves out the 4.000 ms before the first step.",)


@pytest.mark.parametrize(("first", "last", "step_ns"), [([CAST] * 9, [CAST], MS), ([CAST], [], MS)])
def test_a_last_step_that_is_typical_keeps_its_own_saving_if_it_has_one(first, last, step_ns):
    rows = [row | {"step": step} for step, extra in enumerate((first, last)) for row in [*WORK, *extra]]
    assert findings(profile_of(rows))["casts"].step_ns == step_ns


def test_a_saving_is_also_given_for_the_typical_step():
    steps = [[*WORK, CAST], [*WORK, CAST], [*WORK, CAST, VECTOR | {"name": "TransData"}]]
    found = findings(profile_of([row | {"step": step} for step, rows in enumerate(steps) for row in rows]))
    per_step = {rule: finding.as_json()["recoverable_per_step_ns"] for rule, finding in found.items()}
    assert (per_step, found["casts"].recoverable_ns) == ({"casts": MS, "layout-conversions": 0}, 3 * MS)
    assert findings(profile_of([*WORK, CAST], step=None))["casts"].step_ns is None
