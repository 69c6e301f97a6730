"""The model in the summary, the timeline, a diff and the advice, on synthetic jobs with planted faults."""

import pytest

from opscope_engine import open_profile
from opscope_engine.advice.advisor import advise
from opscope_engine.analysis.diff.comparison import compare
from opscope_engine.analysis.diff.model import class_changes
from opscope_engine.analysis.structure.breakdown import layer_table, time_table
from opscope_engine.analysis.structure.spans import longest_span
from opscope_engine.analysis.structure.summary import model_summary, odd_layers
from opscope_engine.analysis.timeline.device import model_lanes
from opscope_engine.synthetic import JobSpec, SlowLayer, SlowRank, write_job, write_server
from tests.support.models import ASCEND, CUDA, Model, Planted, task_rows
from tests.support.staged import staged_profile, task


def planted(tasks, dur_ns=lambda one: 1000):
    return staged_profile(task_rows(tasks, dur_ns)).select()


def slow_mlp(layer):
    return lambda one: 9000 if (one.part, one.layer) == ("mlp", layer) else 1000


def generated(folder, **spec):
    return open_profile(write_job(folder, JobSpec(**{"steps": 1, "files": ("kernels",)} | spec)))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with open_profile(write_server(tmp_path_factory.mktemp("server") / "trace.json", steps=8, layers=3)) as profile:
        yield profile.select()


def test_parts_and_classes_each_add_up_to_the_phases():
    tasks = Model(ASCEND, tensor_parallel=True).training_step()
    phases = model_summary(planted(tasks)).phases
    for by in ("part", "class"):
        rows = list(time_table(phases, by))
        assert sum(row["share"] for row in rows) == pytest.approx(1)
        assert sum(row["backward_total_ns"] or 0 for row in rows) == 1000 * sum(t.phase == "backward" for t in tasks)
    attention = next(row for row in time_table(phases, "part") if row["part"] == "attention")
    assert attention["communication_ns"] == 4 * 1000


def test_an_odd_layer_is_traced_to_its_part():
    times = model_summary(planted(Model(ASCEND, layers=6).forward(), slow_mlp(2))).times
    [odd] = odd_layers(times)
    assert (odd.layer.layer, odd.part, odd.part_excess_ns, odd.excess_ns) == (2, "mlp", 24_000, 24_000)
    assert [row["remark"] for row in layer_table(times)] == ["", "", "odd: mlp", "", "", ""]


def test_a_server_gives_the_median_step_of_each_phase(server):
    summary = model_summary(server)
    assert (summary.structure.layers, summary.phases.apart) == ([3], True)
    assert [(one.phase, one.steps) for one in summary.serving.phases] == [("prefill", 1), ("decode", 6), ("mixed", 1)]
    prefill, decode, mixed = summary.phases.times
    assert (prefill.selection.step, mixed.selection.step) == (0, 6)
    assert prefill.total_ns > mixed.total_ns > decode.total_ns
    assert "total_ns" not in [column.key for column in time_table(summary.phases, "part").columns]
    assert not model_summary(server.in_step(3)).phases.apart


def names(lane):
    return [lane.track.name(item).full for item in range(len(lane.track))]


def test_lanes_follow_the_phases_layers_and_parts():
    selection = planted(Model(ASCEND, layers=3).training_step())
    phase, layer, part = model_lanes(selection).levels[-1]()
    assert names(phase) == ["forward", "backward", "optimizer"]
    assert names(layer) == [f"layer {number}" for number in (0, 1, 2, 2, 1, 0)]
    assert names(part)[:7] == ["embedding", "norm", "attention", "norm", "MLP", "norm", "norm"]
    assert layer.track.span(0) == (1100, 13_100)
    assert longest_span(selection, layer=0) == layer.track.span(5)
    assert longest_span(selection, part="moe") is None


def test_a_collective_beside_later_work_does_not_stretch_its_layer():
    rows = task_rows(Model(ASCEND, layers=3).forward())
    beside = task("hcom_allReduce_", rows[5]["start_ns"] + 10, 20_000, "communication")
    with_it, without = (
        model_lanes(staged_profile(tasks).select()).levels[-1]()[1] for tasks in ([*rows, beside], rows)
    )
    assert with_it.track.ends.tolist() == without.track.ends.tolist()


def test_one_phase_with_no_layers_has_no_lanes_and_no_diff_by_part():
    selection = planted([Planted(name, "other") for name in ("Conv2D", "Relu", "MatMul")])
    assert model_lanes(selection) is None
    assert compare(selection, selection).model is None


def test_a_diff_across_platforms_names_the_part_and_the_layer():
    change = compare(planted(Model(ASCEND).forward()), planted(Model(CUDA).forward(), slow_mlp(1))).model
    moved = {row["part"]: row["change_ns"] for row in change.parts if row["change_ns"]}
    assert (moved, change.layer) == ({"mlp": 24_000, "head": -1000}, (0, 1))
    assert [row["change_ns"] for row in class_changes(change, part="mlp")] == [16_000, 8000]


def test_a_change_in_every_layer_names_none():
    tasks = Model(ASCEND).training_step()
    change = compare(planted(tasks), planted(tasks, lambda one: 2000 if one.phase == "backward" else 1000)).model
    assert [row["phase"] for row in change.phases if row["change_ns"]] == ["backward"]
    assert change.layer is None


def test_servers_compare_phase_with_phase(server, tmp_path):
    with open_profile(write_server(tmp_path / "trace.json", steps=8, layers=6)) as deeper:
        change = compare(server, deeper.select()).model
    assert (change.apart, len(change.parts), change.layer) == (True, 0, None)
    growth = {row["phase"]: row["change_share"] for row in change.phase_parts if row["part"] == "mlp"}
    assert growth == pytest.approx({"prefill": 1, "decode": 1, "mixed": 1}, abs=0.1)


def findings(profile):
    with profile:
        return {finding.rule: finding for finding in advise(profile.select_all()).findings}


def test_the_head_explains_a_stage_imbalance(tmp_path):
    found = findings(generated(tmp_path, ranks=2, stages=2, layers=4))
    stage = found["stage-imbalance"]
    assert "the head and loss explain" in stage.title
    assert stage.figures["explained_ns"] == pytest.approx(stage.figures["gap_ns"], rel=0.05)
    assert "Move about 1 layer from stage 1 to stage 0" in stage.action
    assert found["unaligned-matmul"].title.endswith("in the head")
    assert "also eases the stage-imbalance" in " ".join(found["unaligned-matmul"].evidence)


def test_an_imbalance_in_the_layers_is_not_put_on_the_head(tmp_path):
    stage = findings(generated(tmp_path, ranks=2, stages=2, layers=4, slow_layer=SlowLayer(1, 20)))["stage-imbalance"]
    assert "head" not in stage.title
    assert "By part, in one step: attention +" in " ".join(stage.evidence)


def test_a_straggler_is_told_by_part(tmp_path):
    straggler = findings(generated(tmp_path, ranks=3, steps=2, slow_rank=SlowRank(1, factor=1.5)))["straggler"]
    assert "attention +" in " ".join(straggler.evidence)


def test_the_demo_has_a_whole_head_and_one_odd_layer_whatever_its_gradient_buckets_take(demo):
    times = model_summary(demo.select()).times
    assert [(odd.layer.layer, odd.part) for odd in odd_layers(times)] == [(4, "attention")]
    assert times.phase_part_ns["backward", "head"] > times.phase_part_ns["forward", "head"]
    assert times.part_ns["other"] == times.communication_ns["backward", "other"]
