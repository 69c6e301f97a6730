"""The Model tab and the `model` command, and the model's terms on the other screens."""

import json

import pytest

from opscope_engine import open_profile, operators
from opscope_engine.analysis.diff.comparison import compare
from opscope_engine.analysis.structure.times import LayerTime, ModelTimes
from opscope_engine.synthetic import JobSpec, SlowLayer, write_job, write_server
from opscope_tui.present.model.figures import layer_lines
from opscope_tui.present.text import Room
from tests.support.driving import driving, opscope
from tests.support.models import Planted, task_rows
from tests.support.staged import staged_profile, task


def job_in(folder, **spec):
    return write_job(folder, JobSpec(ranks=1, steps=1, layers=5, files=("kernels",), **spec))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return job_in(tmp_path_factory.mktemp("odd"), slow_layer=SlowLayer(3, 3))


@pytest.fixture(scope="module")
def profile(job):
    return open_profile(job)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return write_server(tmp_path_factory.mktemp("server") / "trace.json", steps=8, layers=3)


async def test_from_the_odd_layer_to_its_slow_task_and_the_timeline(profile):
    async with driving(profile) as app:
        assert "5 layers (1 odd) · attention" in app.text
        screen = await app.press("0")
        assert all(word in screen for word in ("1Overview", "0Model", "backward", "MFU", "▲3", "layer 3 takes"))
        assert "layers: task order" in screen
        await app.press("b")
        assert app.row["layer"] == 3
        assert "layer 3, forward" in await app.press("enter")
        assert app.row["op_type"] == "FlashAttentionScore"
        assert "layer 3, backward" in await app.press("b")
        await app.press("enter")
        assert len(app.top.grid.table) >= 4
        assert "FlashAttentionScoreGrad" in app.row["name"]
        screen = await app.press("o")
        assert all(bar in screen for bar in ("▏backward", "▏layer 3", "▏attention"))


async def test_a_part_opens_its_own_tasks_which_a_tall_screen_shows_at_once(profile):
    async with driving(profile, size=(120, 50)) as app:
        assert "attention, backward · 6 tasks" in await app.press("0")
        await app.press("enter")
        assert [row["op_type"] for row in app.top.grid.table] == [
            "MatMulV3",
            "Transpose",
            "FlashAttentionScore",
            "MatMulV3",
        ]
        await app.press("escape", "G", "enter")
        assert app.row["op_type"] == "ApplyAdamWV2"
        assert "known from the order of the tasks" in await app.press("escape", "v", "v")


async def test_a_server_leads_from_a_phase_to_its_median_step(server):
    async with driving(server) as app:
        screen = await app.press("0")
        assert all(word in screen for word in ("p99", "Tokens/s", "Idle after", "Prefill", "Decode"))
        assert "all prefill" in await app.press("b", "b", "b", "enter")
        await app.press("escape", "b")
        assert [row["phase"] for row in app.top.grid.table][5:] == ["decode", "mixed", "decode"]


async def test_a_model_with_no_layers_has_its_phases_and_classes():
    kernels = ("Conv2D", "Relu", "ReluGrad", "Conv2DBackpropFilter", "ApplyMomentum")
    async with driving(staged_profile(task_rows([Planted(name, "other") for name in kernels]))) as app:
        assert "forward 40% · backward 40% · optimizer 20%" in app.text
        screen = await app.press("0")
        assert "No transformer layers" in screen
        assert "attention" not in screen
        assert app.row["class"] == "convolution"
        await app.press("enter")
        assert len(app.top.grid.table) == 2


async def test_ops_regroups_by_the_model(profile):
    async with driving(profile) as app:
        await app.press("2", "b", "b")
        for by in ("class", "phase", "part"):
            assert f"by {by}" in await app.press("b")
        assert "part attention by type" in await app.press("enter")
        assert "by layer" in await app.press("escape", "b")
        assert "by type" in await app.press("b")


async def test_a_diff_names_the_part_and_the_layer(job, tmp_path):
    base = job_in(tmp_path)
    assert "Most of it is in layer 3" in " ".join(opscope("diff", base, job).out.split())
    assert "## Task time by part" in opscope("diff", base, job, "--format", "markdown").out
    model = json.loads(opscope("diff", base, job, "--format", "json").out)["model"]
    assert [row["part"] for row in model["parts"] if row["change_ns"]] == ["attention"]
    async with driving(base, job) as app:
        assert "By part: attention +" in app.text
        await app.press("v", "v", "j", "enter")
        assert app.row["class"] == "attention"


def test_the_command_gives_one_answer_in_three_forms(job):
    found = json.loads(opscope("model", job, "--format", "json").out)
    assert (found["layers"], found["order"], found["serving"]) == ([5], ["forward", "backward", "optimizer"], None)
    assert sum(found["part_ns"].values()) == sum(found["phase_ns"].values()) == found["total_ns"]
    assert [layer["layer"] for layer in found["layer_times"] if layer["odd"]] == [3]
    assert len(found["typical_layer"]) == 26
    text, markdown = (opscope("model", job, "--format", form).out for form in ("text", "markdown"))
    assert max(map(len, text.splitlines())) <= 80
    assert all(f"{found['utilisation']['mfu']:.1%}" in page for page in (text, markdown))
    assert all(words in markdown for words in ("## The typical layer, backward", "| FlashAttentionScoreGrad |"))


def test_the_report_and_the_timeline_name_the_model_and_the_steps(server):
    text = opscope("report", server).out
    assert "(synthetic)" in text
    assert "3 layers · " in text
    assert "8, from the serving engine's ranges" in text
    report = json.loads(opscope("report", server, "--format", "json").out)
    assert (report["focus"]["model"]["layers"], report["devices"][0]["step_source"]) == (
        [3],
        "the serving engine's ranges",
    )
    assert "layer 1" in opscope("timeline", server, "--step", "0").out


@pytest.mark.parametrize("count", [1, 30, 126])
def test_the_strip_shows_every_layer_and_marks_the_odd_one(count):
    layers = [LayerTime(0, n, 100 + 80 * (n == count - 1), {"mlp": 100}, 1, 100, n == count - 1) for n in range(count)]
    lines = [text.plain for text in layer_lines(ModelTimes(None, 1, {}, {}, {}, {}, tuple(layers)), Room(60, 1))]
    assert max(map(len, lines)) <= 60
    assert sum(text.count("▄") for text in lines) == count - 1
    assert "".join(lines).count("▲") == 1


async def test_a_graph_that_was_recorded_whole_hides_the_model():
    profile = staged_profile([task("fill", 0, 10), task("graph 1", 10, 990, op_type="CUDA graph")])
    assert "Cannot tell the layers" in operators(profile.select(), "phase").reason
    assert compare(profile.select(), profile.select()).model is None
    async with driving(profile) as app:
        shown = await app.press("0")
    assert "Cannot tell the layers, parts or phases: 99%" in shown and "forward" not in shown


def test_a_stall_that_lowers_a_steps_rates_is_named(tmp_path):
    path = write_server(tmp_path / "server.json", steps=1, layers=2)
    assert "One gap" not in opscope("model", path).out
    trace = json.loads(path.read_text())
    for event in [event for event in trace["traceEvents"] if event["cat"] == "kernel"][1:]:
        event["ts"] += 100_000
    path.write_text(json.dumps(trace))
    assert "One gap of 100." in " ".join(opscope("model", path).out.split())
