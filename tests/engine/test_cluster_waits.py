"""Matching and waits, on jobs small enough to work out by hand."""

import pytest

from opscope_engine.advice.advisor import advise
from opscope_engine.advice.job import late_start_note
from opscope_engine.analysis.cluster.absence import absence
from opscope_engine.analysis.cluster.matching import match_collectives
from opscope_engine.analysis.cluster.members import ONE_RANK, absent_ranks, cluster_of
from opscope_engine.analysis.cluster.ranks import heat_map, longest_waits, ranks_table
from opscope_engine.analysis.cluster.stages import pipeline
from opscope_engine.analysis.cluster.straggler import find_stragglers
from opscope_engine.core.intervals import Span
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.summary import Group
from opscope_tui.present.ranks import job_summary
from tests.support.advice import findings, job_findings
from tests.support.models import ASCEND, Model, task_rows
from tests.support.staged import capture, span, staged_job, task

MS = 1_000_000


def rank(number, compute_ms, ends_ms=None, clock_ms=0, keyed=True, recorded_wait_ms=None, **facts):
    """Steps of 100 ms, in which it computes for `compute_ms` and is then in an all-reduce until `ends_ms`."""
    tasks, collectives = [], []
    for step, busy_ms in enumerate(compute_ms):
        start_ns, end_ms = (clock_ms + 100 * step) * MS, ends_ms[step] if ends_ms else 100
        tasks.append(task("MatMul", start_ns, busy_ms * MS, step=step))
        if end_ms:
            reduction = task("allReduce", start_ns + busy_ms * MS, (end_ms - busy_ms) * MS, "communication", step=step)
            recorded = {key: reduction[key] for key in ("name", "step", "start_ns", "dur_ns")}
            identity = {"match_key": f"reduce{step}", "group_name": "all"} if keyed else {}
            wait_ns = recorded_wait_ms and recorded_wait_ms * MS
            collectives.append(recorded | identity | {"task_id": len(tasks), "wait_ns": wait_ns})
            tasks.append(reduction)
    return capture(tasks, facts={"rank": number, **facts}, collectives=collectives)


def late(profile, step=None):
    return {delay.member: delay.exposed_ns // MS for delay in find_stragglers(profile, step).stragglers}


@pytest.mark.parametrize("keyed", [True, False])
def test_the_rank_that_waits_least_is_the_straggler_on_any_clock(keyed):
    profile = staged_job(rank(0, [60, 60], keyed=keyed), rank(1, [90, 85], clock_ms=-7000, keyed=keyed))
    assert late(profile) == {1: 55}
    assert late(profile, step=1) == {1: 25}
    assert match_collectives(profile).offsets_ns.tolist() == [0, -7000 * MS]
    assert [(row["wait_ns"], row["came_last"]) for row in ranks_table(profile)] == [(55 * MS, 0), (0, 2)]
    waits = [(row["step"], row["last"], row["longest_wait_ns"], row["dur_ns"]) for row in longest_waits(profile)]
    assert waits == [(0, "rank 1", 30 * MS, 10 * MS), (1, "rank 1", 25 * MS, 15 * MS)]
    [finding] = job_findings(profile)
    assert finding.title == "Straggler: rank 1 makes the others wait 55.00 ms; it computes longer"
    assert "MatMul +55.00 ms" in finding.evidence[-1]
    assert (finding.selection.device.rank, finding.recoverable_ns) == (1, 55 * MS)


def test_ranks_that_take_turns_at_coming_last_are_no_stragglers():
    assert late(staged_job(rank(0, [60, 90, 60, 90]), rank(1, [90, 60, 90, 60]))) == {}


def test_one_slow_step_is_a_hiccup():
    profile = staged_job(rank(0, [50, 50, 50]), rank(1, [50, 95, 50]))
    assert late(profile) == {}
    assert find_stragglers(profile).largest_share == 0.15
    assert late(profile, step=1) == {1: 45}


def test_two_slow_ranks_do_not_hide_each_other():
    profile = staged_job(*(rank(n, [90 if n in (1, 2) else 60]) for n in range(5)))
    assert late(profile) == {1: 30, 2: 30}
    assert job_findings(profile)[0].evidence[-1].endswith("rank 2.")


def test_a_rank_whose_capture_ends_early_is_compared_over_the_steps_that_it_has():
    assert late(staged_job(rank(0, [60, 60, 60]), rank(1, [60, 60]), rank(2, [80, 80, 80]))) == {2: 40}


def test_unnamed_collectives_that_do_not_coincide_are_not_matched():
    first = rank(0, [10, 10, 10], [20, 20, 20], keyed=False)
    second = rank(1, [10, 50, 80], [20, 60, 90], keyed=False)
    for ranks in (first, second):
        for row in ranks["tables"]["collectives"]:
            row["step"] = 0
    assert "0 of 6 collectives" in find_stragglers(staged_job(first, second)).reason


def test_unnamed_collectives_are_not_matched_where_one_was_lost():
    first, second = rank(0, [60, 60], keyed=False), rank(1, [90, 90], [0, 100], keyed=False)
    for row in first["tables"]["collectives"] + second["tables"]["collectives"]:
        row["step"] = 1
    assert isinstance(find_stragglers(staged_job(first, second)), Unavailable)


@pytest.mark.parametrize(("shapes", "differ"), [("32,64", True), ("8,64", False)])
def test_a_straggler_with_other_shapes_is_told_so(shapes, differ):
    ranks = rank(0, [10]), rank(1, [40])
    for member, own in zip(ranks, ("8,64", shapes), strict=True):
        member["tasks"][0]["input_shapes"] = own
    [finding] = job_findings(staged_job(*ranks))
    assert ("Its inputs differ: MatMul runs on 32,64, against 8,64." in finding.evidence) == differ
    assert ("another device" in finding.action) != differ


def test_the_stage_that_is_early_for_the_shared_embedding_is_told_of_the_bubble():
    groups = [Group("all", "embd", [0, 1]), Group("line", "pp", [0, 1])]
    profile = staged_job(rank(0, [80], groups=groups), rank(1, [10], groups=groups))
    first, last = (findings(profile, rank=number)["exposed-communication"] for number in (0, 1))
    assert ("Untying" in first.action, "bubble" in last.action, "Untying" in last.action) == (True, True, False)
    assert last.figures["wait_ns"] == 70 * MS


@pytest.mark.parametrize(("start_ms", "end_ms", "wait_ms"), [(0, 30, 20), (40, 100, 40)])
def test_a_range_counts_only_its_own_part_of_an_early_stages_wait(start_ms, end_ms, wait_ms):
    groups = [Group("all", "embd", [0, 1]), Group("line", "pp", [0, 1])]
    last = staged_job(rank(0, [80], groups=groups), rank(1, [10], groups=groups)).select(1)
    [found] = advise([last.in_span(Span(start_ms * MS, end_ms * MS))]).findings
    assert found.figures["wait_ns"] == wait_ms * MS


def test_waiting_that_a_missing_rank_does_not_explain_is_still_to_be_found():
    ranks = rank(0, [10, 10], recorded_wait_ms=60, world_size=4), rank(1, [15, 15], recorded_wait_ms=8, world_size=4)
    found = findings(staged_job(*ranks))
    assert "uncaptured-straggler" in found
    assert found["exposed-communication"].action.startswith("First find the rank that arrives late")


def test_a_rank_that_itself_waits_for_a_missing_one_is_not_blamed():
    profile = staged_job(
        rank(0, [10], recorded_wait_ms=85, world_size=4), rank(1, [30], recorded_wait_ms=65, world_size=4)
    )
    assert absent_ranks(profile) == [2, 3]
    assert late(profile) == {}
    [finding] = job_findings(profile)
    assert (finding.rule, finding.recoverable_ns) == ("uncaptured-straggler", 65 * MS)
    assert [row["wait_ns"] for row in ranks_table(profile)] == [85 * MS, 65 * MS]
    assert "No straggler" not in said(profile)


def said(profile):
    return " ".join(sentence.plain for sentence in job_summary(profile, None).sentences)


def with_collectives(one, **columns):
    for row in one["tables"]["collectives"]:
        row.update(columns)
    return one


@pytest.mark.parametrize("captured", [1, 2])
@pytest.mark.parametrize(
    ("compute_ms", "columns", "held_up_ms"),
    [
        ([50, 50], {"transit_ns": 9 * MS}, 80),
        ([50, 50], {"bytes": 2_000_000}, 90),
        ([50, 98], {"bytes": 10**9}, 45),
        ([50, 50], {"bytes": 10**9}, 0),
        ([50, 50], {}, 0),
    ],
)
def test_time_that_the_data_does_not_need_is_put_down_to_a_missing_rank(captured, compute_ms, columns, held_up_ms):
    profile = staged_job(*(with_collectives(rank(n, compute_ms, world_size=4), **columns) for n in range(captured)))
    assert absence(profile).held_up_ns == held_up_ms * MS
    assert ("probably makes the others wait" if held_up_ms else "may be waiting for a rank") in said(profile)
    assert "No straggler" not in said(profile)


def test_a_wait_in_a_group_that_was_captured_whole_is_not_put_down_to_a_missing_rank():
    ranks = (with_collectives(rank(n, [50], world_size=4), bytes=8, group_ranks=[0, 1]) for n in (0, 1))
    assert absence(staged_job(*ranks)).held_up_ns == 0


@pytest.mark.parametrize(("facts", "verdict"), [({"world_size": 2}, "No straggler: "), ({}, "No straggler among")])
def test_only_a_whole_job_has_no_straggler(facts, verdict):
    assert said(staged_job(rank(0, [50], **facts), rank(1, [50], **facts))).startswith(verdict)


def test_a_heavy_pipeline_stage_is_imbalance_and_no_straggler():
    ranks = [rank(n, [90 if n > 1 else 50], groups=[Group("p", "pp", [n % 2, n % 2 + 2])]) for n in range(4)]
    profile = staged_job(*ranks)
    assert late(profile) == {}
    assert [(stage.members, stage.compute_ns) for stage in pipeline(profile).stages] == [
        ((0, 1), 50 * MS),
        ((2, 3), 90 * MS),
    ]
    [finding] = job_findings(profile)
    assert (finding.rule, finding.recoverable_ns) == ("stage-imbalance", 20 * MS)
    assert "stage 1 (ranks 2-3) computes 90.00 ms" in finding.title


def test_ranks_that_send_to_each_other_are_not_compared_though_no_pipeline_is_recorded():
    ranks = [rank(0, [50]), rank(1, [90])]
    for one in ranks:
        one["tables"]["collectives"][0]["name"] = "batchSendRecv"
    assert "same work" in find_stragglers(staged_job(*ranks)).reason


def test_a_rank_with_no_peer_is_named_as_not_compared():
    stages = [[0, 2], [1, 3], [0, 2]]
    profile = staged_job(*(rank(n, [50], groups=[Group("p", "pp", ranks)]) for n, ranks in enumerate(stages)))
    assert find_stragglers(profile).uncompared == (2,)


def test_a_capture_that_only_begins_later_is_no_straggler():
    profile = staged_job(rank(0, [60]), rank(1, [60], [70], clock_ms=30))
    assert late(profile) == {}
    assert "rank 1 begins later, so its peers first wait 30.00 ms" in late_start_note(profile)
    assert said(profile).startswith("Cannot tell whether rank 1 is a straggler.")
    assert late(staged_job(rank(0, [40]), rank(1, [60], [70], clock_ms=30))) == {1: 20}


def test_a_recorded_host_that_holds_up_the_only_step_is_slow():
    slow = rank(1, [60], [70], clock_ms=30)
    slow["tables"]["host_spans"] = [span("load_data", 0, 30 * MS)]
    profile = staged_job(rank(0, [60]), slow)
    assert (late(profile), find_stragglers(profile).cause.kind, late_start_note(profile)) == ({1: 30}, "host", None)


def test_a_costly_warm_up_is_left_out():
    ranks = [rank(0, [60] * 4), rank(1, [80] * 4)]
    for one in ranks:
        one["tasks"].append(task("compile", -500 * MS, MS, step=0))
    assert late(staged_job(*ranks)) == {1: 60}


def test_a_servers_leading_prefill_is_no_warm_up():
    layers = Model(ASCEND | {"attend": ("FusedInferAttentionScore", "")}, layers=3).forward()

    def serving(number):
        tasks, start_ns = [], 0
        for step, tokens in enumerate([700, 5, 5, 5]):
            shapes = {
                "MatMulV3": f"{tokens},64;64,64",
                "FusedInferAttentionScore": f"{tokens},8,8;9,9;9,9;;2048,2048;5",
            }
            for row in task_rows(layers):
                timed = {"start_ns": start_ns, "dur_ns": 1000 * tokens, "step": step}
                tasks.append(row | timed | {"input_shapes": shapes.get(row["name"])})
                start_ns += 1000 * tokens
        return capture(tasks, facts={"rank": number})

    assert cluster_of(staged_job(serving(0), serving(1))).judged(None).all()


def test_a_group_that_one_rank_knows_by_its_last_digits_is_matched():
    ranks = [rank(0, [60, 60]), rank(1, [90, 90])]
    for one, group in zip(ranks, ("17522688603477080586", "586"), strict=True):
        for row in one["tables"]["collectives"]:
            row.update(group_name=group, match_key=f"{row['match_key']}@{group}")
    assert late(staged_job(*ranks)) == {1: 60}


def test_what_cannot_be_judged_says_why():
    assert find_stragglers(staged_job(rank(0, [60]))) == ONE_RANK
    silent = find_stragglers(staged_job(rank(0, [60], [0]), rank(1, [90], [0])))
    assert "No communication" in silent.reason
    assert "Level1" in silent.setting


def test_a_step_that_a_rank_lacks_is_unknown_and_not_zero():
    profile = staged_job(rank(0, [60, 80]), rank(1, [40]))
    assert [row["compute_ns"] for row in ranks_table(profile, 1)] == [80 * MS, None]
    heat = heat_map(profile, "compute_ns")
    assert (heat.low_ns, heat.high_ns) == (40 * MS, 80 * MS)
    assert heat.row(0, 10) == [0.5, 1.0]
    assert heat.row(0, 1) == [1.0]
    assert heat.row(1, 10) == pytest.approx([0, float("nan")], nan_ok=True)
