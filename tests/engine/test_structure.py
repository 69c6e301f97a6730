"""The model's figures, steps with no marks, and graph replays, on planted profiles."""

import json
import random
from pathlib import Path

import duckdb
import numpy as np
import pytest

from opscope_engine import (
    Options,
    Unavailable,
    launches,
    model_structure,
    model_tasks,
    model_times,
    model_utilisation,
    module_table,
    open_profile,
    operators,
    serving_summary,
    typical_layer,
)
from opscope_engine.analysis.operators import model_groupings, operator_tasks
from opscope_engine.analysis.steps import marked_steps, steady, step_table
from opscope_engine.analysis.structure.summary import odd_layers
from opscope_engine.domain.steps import StepSource
from opscope_engine.domain.summary import Chip
from opscope_engine.platforms.serving import Batch, batch_of_range
from opscope_engine.store.step_runs import as_runs, step_sql, within_step_sql
from tests.support import chrome
from tests.support.models import ASCEND, CUDA, Model, Planted, task_rows
from tests.support.staged import capture, span, staged_job, staged_profile, task

MODEL = Model(ASCEND, layers=4)
LAYER = ["RmsNorm", "MatMulV3", "RotaryPositionEmbedding", "FlashAttentionScore", "MatMulV3", "Add"]
LAYER += ["RmsNorm", "MatMulV3", "SwiGlu", "MatMulV3", "Add"]


def selection_of(planted, chip=None, **columns):
    return staged_profile(task_rows(planted, **columns), chip=chip).select()


def launched_by(planted, spans_of, **columns):
    """A profile in which the host launches a task every 10 ns. `spans_of` takes each task's index and its start."""
    rows = [row | {"op_key": index} for index, row in enumerate(task_rows(planted, **columns))]
    starts = [10 * index - 10**6 for index in range(len(rows))]
    calls = [span("call", start_ns + 3, 2, key=index) for index, start_ns in enumerate(starts)]
    return staged_profile(rows, host_spans=[*calls, *spans_of([*starts, starts[-1] + 10])]).select()


def test_the_model_table_has_the_planted_labels():
    planted = MODEL.but(first_moe_layer=2).training_step(micro_batches=2) * 2
    selection = selection_of(planted)
    rows = list(selection.profile.sql("SELECT * FROM tasks JOIN model USING (task_id) ORDER BY start_ns"))
    assert [(r["phase"], r["layer"], r["part"]) for r in rows] == [(p.phase, p.layer, p.part) for p in planted]
    assert {r["class"] for r in rows if r["name"] in ("MoeGatingTopK", "GroupedMatmul")} == {"routing", "matmul"}
    structure = model_structure(selection)
    assert (structure.layers, structure.passes, structure.micro_batches) == ([4], 4, 2)
    assert structure.order == ("forward", "backward", "forward", "backward", "optimizer")
    assert structure.how == {
        "layers": "the order of the tasks",
        "phases": "the kernels' names",
        "steps": "repetition in the tasks",
    }


def test_times_are_of_the_typical_step_and_mark_the_odd_layer():
    def dur_ns(one):
        return 9000 if (one.layer, one.name) == (2, "FlashAttentionScore") else 1000

    selection = selection_of(MODEL.forward() * 3, dur_ns=dur_ns)
    times = model_times(selection)
    assert times.step == selection.device.steps.typical.step
    assert times.part_ns == {"embedding": 1000, "attention": 24_000, "mlp": 12_000, "norm": 16_000, "head": 4000}
    assert times.phase_ns == {"forward": times.total_ns} == {"forward": 57_000}
    assert [(layer.total_ns, layer.odd) for layer in times.layers] == [
        (11_000, False),
        (11_000, False),
        (19_000, True),
        (11_000, False),
    ]

    typical = typical_layer(selection, layer=2)
    assert [row["op_type"] for row in typical.tasks] == LAYER
    [core] = [row for row in typical.tasks if row["class"] == "attention"]
    assert (core["median_ns"], core["layer_ns"], core["gap_ns"], core["count"]) == (1000, 9000, 100, 4)
    assert [row["dur_ns"] for row in launches(typical.selection, typical.launches(core))] == [9000, 1000, 1000, 1000]


def test_a_cut_layer_is_not_odd_and_a_wait_or_a_hiccup_is_told_as_one():
    planted = Model(ASCEND, layers=6, tensor_parallel=True).forward()
    cut = selection_of(planted[4:], dur_ns=lambda one: 9000 if (one.layer, one.kind) == (3, "communication") else 1000)
    assert (model_structure(cut).may_have_more_layers, model_structure(cut).passes) == (True, 0)
    assert [(odd.layer.layer, odd.communicates) for odd in odd_layers(model_times(cut))] == [(3, True)]

    rows = task_rows(planted * 3, lambda one: 9000 if (one.layer, one.name) == (2, "SwiGlu") else 1000, gap_ns=10_000)
    next(row for row, one in zip(rows, planted, strict=False) if one.layer == 4)["dur_ns"] = 9000
    times = model_times(staged_profile(rows).select(step=0))
    assert [(odd.layer.layer, odd.layer.passing) for odd in odd_layers(times)] == [(2, False), (4, True)]


def test_a_graph_that_was_recorded_whole_has_no_phase():
    profile = staged_profile([task("fill", 0, 10), task("graph 1", 10, 990, op_type="CUDA graph")])
    assert [row["phase"] for row in profile.sql("FROM model")] == [None, None]


def test_the_typical_layer_leaves_out_an_unlike_one_and_lists_any_part():
    selection = selection_of(MODEL.but(odd_layer=1).training_step())
    typical = typical_layer(selection, phase="forward")
    assert ([row["op_type"] for row in typical.tasks], typical.visits, typical.unlike_visits) == (LAYER, 3, 1)
    assert "Transpose" in [row["op_type"] for row in typical_layer(selection, layer=1).tasks]
    assert [(row["phase"], row["op_type"]) for row in typical_layer(selection, part="embedding").tasks] == [
        ("forward", "GatherV2"),
        ("backward", "EmbeddingDenseGradV2"),
    ]
    assert isinstance(typical_layer(selection, part="moe"), Unavailable)


@pytest.fixture(scope="module")
def two_steps():
    return selection_of(MODEL.training_step() * 2, input_shapes=lambda one: "8,8;8,8")


@pytest.mark.parametrize("by", ["class", "phase", "part", "layer"])
def test_every_row_of_a_grouping_leads_to_its_tasks(two_steps, by):
    selection = two_steps
    assert by in model_groupings(selection)
    rows = list(operators(selection, by))
    assert sum(row["count"] for row in rows) == selection.device.tasks
    assert [len(launches(selection, operator_tasks(selection, row, by))) for row in rows] == [r["count"] for r in rows]
    [row] = operators(selection.in_step(1), by, model_tasks(selection, layer=3).where(op_type="SwiGlu"))
    assert row["count"] == 1


def test_a_network_with_no_attention_has_no_layers():
    selection = selection_of([Planted(name, "other") for name in ["Conv2D", "BatchNorm", "Relu"] * 5])
    assert (model_structure(selection).layers, model_times(selection).part_ns) == ([], {"other": 15_000})
    for answer in (typical_layer(selection), serving_summary(selection), operators(selection, "layer")):
        assert isinstance(answer, Unavailable)


def test_totals_alone_give_the_layers():
    calls = {"FusedInferAttentionScore": 84, "SwiGlu": 84, "MatMulV2": 343, "GatherV2": 7, "ArgMaxV2": 7, "Cast": 14}
    totals = [{"kind": "compute", "op_type": name, "calls": count, "total_ns": 9} for name, count in calls.items()]
    structure = model_structure(staged_profile(op_totals=totals).select())
    assert (structure.layers, structure.passes) == ([12], 7)


@pytest.mark.parametrize("recomputes", [False, True])
def test_mfu_counts_each_matmul_once(recomputes):
    planted = MODEL.training_step(recomputes=recomputes)
    shapes = {"input_shapes": "1000,1000;1000,1000", "output_shapes": "1000,1000", "input_dtypes": "FLOAT16;FLOAT16"}
    columns = {key: lambda one, text=text: text if "MatMul" in one.name else None for key, text in shapes.items()}
    selection = selection_of(planted, Chip(name="Ascend910B3"), dur_ns=lambda one: 10_000, **columns)
    found, matmuls = model_utilisation(selection), 3 * (4 * 4 + 1)
    peak_tflops = selection.peaks.tflops("float16", on_matrix_unit=True)
    assert found.flops == matmuls * 2e9
    assert found.mfu == pytest.approx(matmuls * 2e9 / (selection.time.window_ns * peak_tflops * 1e3))
    assert found.estimated_share == pytest.approx(matmuls / (matmuls + 8))


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("execute_context_2(900)_generation_3(3)", Batch("mixed", 5, 903, 2, 900, 3, 3)),
        ("execute_context_1(888_788544)_generation_0(0)", Batch("prefill", 1, 888, 1, 888, 0, 0)),
        ("execute_8_context_0(sq0sk0sqsq0sqsk0)_generation_4(sq8sk90sqsq16sqsk9)", Batch("decode", 4, 8, 0, 0, 4, 8)),
        ("execute_new_2_cached_0", Batch("prefill", 2)),
        ("execute_new_0_cached_5", Batch(None, 5)),
        ("step[EXTEND bs=3 toks=70]", Batch("prefill", 3, 70, 3, 70, 0, 0)),
        ("step[DECODE bs=32 g_sk=9]", Batch("decode", 32, 32, 0, 0, 32, 32)),
        ("step[MIXED bs=6]", Batch("mixed", 6)),
        ("[Executor] _forward_step 7: 0 ctx reqs, 9 gen reqs", Batch("decode", 9, 9, 0, 0, 9, 9)),
        ("[Executor] _forward_step: 1 ctx reqs, 2 gen reqs", Batch("mixed", 3, None, 1, None, 2, 2)),
        ("[Executor] _forward_step 1: 1 ctx reqs, 50 ctx tokens, 0 gen reqs", Batch("prefill", 1, 50, 1, 50, 0, 0)),
        ("execute_model", None),
    ],
)
def test_the_ranges_of_serving_engines(name, batch):
    assert batch_of_range(name) == batch


def test_a_server_has_steps_from_its_ranges():
    size = len(MODEL.forward())
    names = ["step[EXTEND bs=2 toks=100]", *["step[DECODE bs=2]"] * 3]

    def ranges(starts):
        # The last two tasks, which sample, come after the range. The first step has a second name.
        yield span("execute_new_2_cached_0", starts[0], 10 * (size - 2), "range")
        for step, name in enumerate(names):
            yield span(name, starts[step * size] + 1, 10 * (size - 2) - 2, "range")

    selection = launched_by(MODEL.forward() * 4, ranges)
    assert selection.device.steps.source is StepSource.SERVING_RANGES
    assert [len(launches(selection.in_step(step))) for step in range(4)] == [size] * 4
    prefill, decode = serving_summary(selection).phases
    latency_ns = 1100 * size - 100
    assert (prefill.phase, prefill.steps, prefill.median_tokens, prefill.median_idle_ns) == ("prefill", 1, 100, 100)
    assert (decode.steps, decode.median_ns, decode.p99_ns, decode.median_requests) == (3, latency_ns, latency_ns, 2)
    assert decode.tokens_per_s == pytest.approx(6e9 / (3 * latency_ns + 200))
    assert model_times(selection.in_step(0)).phase_ns == {"prefill": 1000 * size}


def test_shapes_tell_prefill_from_decode():
    model = Model(ASCEND | {"attend": ("FusedInferAttentionScore", "")})
    rows = task_rows(model.forward() * 3 + model.forward()[:20])
    for index, row in enumerate(rows):
        tokens = 700 if index < len(model.forward()) else 5
        shapes = {"MatMulV3": f"{tokens},64;64,64", "FusedInferAttentionScore": f"{tokens},8,8;9,9;9,9;;2048,2048;5"}
        row["input_shapes"] = shapes.get(row["name"])
    serving = serving_summary(staged_profile(rows).select())
    assert [(step.step, step.batch.phase, step.batch.requests, step.batch.tokens) for step in serving.steps] == [
        (0, "prefill", 5, 700),
        (1, "decode", 5, 5),
        (2, "decode", 5, 5),
    ]
    assert serving.how == "shapes"


@pytest.mark.parametrize(
    ("model", "layers"), [("distilgpt2", [6]), ("SmolLM2-135M-Instruct", [30]), ("t5-small", [6, 6])]
)
def test_real_models_that_generate_four_tokens_on_a_cpu(model, layers):
    with open_profile(Path(__file__).parent / "samples" / "generation" / f"{model}.json.gz") as profile:
        assert model_structure(profile.select()).layers == layers
        steps = [(step.step, step.batch.phase, step.batch.tokens) for step in serving_summary(profile.select()).steps]
        assert steps == [(0, "prefill", 9), (1, "decode", 1), (2, "decode", 1), (3, "decode", 1)]
        # The prefill is over twice as long as the others, and is no warm-up for that.
        assert next(iter(step_table(profile.select())))["mark"] == "prefill"
        assert steady(profile.select()) == profile.select() and marked_steps(profile.select()).unlike_typical == [0]


def test_with_no_shapes_the_pass_that_is_unlike_the_rest_is_the_prefill():
    prefill = Model(CUDA | {"rotate": ("CatArrayBatchedCopy", "")})
    decode = prefill.but(kernels=prefill.kernels | {"project": ("gemv2T_kernel", "")})
    serving = serving_summary(selection_of(prefill.forward() + decode.forward() * 3))
    assert [step.batch.phase for step in serving.steps] == ["prefill", "decode", "decode", "decode"]
    assert isinstance(serving_summary(selection_of(decode.forward() * 3)), Unavailable)


def test_a_decode_step_that_uses_fewer_experts_is_no_prefill():
    def forward(project, experts):
        kernels = {"rotate": ("cat", ""), "project": (project, ""), "experts": ("gemv " * experts, "")}
        return Model(CUDA | kernels, first_moe_layer=0).forward()

    serving = serving_summary(selection_of(forward("gemm", 4) + forward("gemv", 2) + forward("gemv", 3) * 2))
    assert [step.batch.phase for step in serving.steps] == ["prefill", "decode", "decode", "decode"]


def test_a_denoiser_does_not_decode():
    planted = Model(CUDA | {"norm": ("layer_norm mul silu gemv layer_norm mul", "")}).forward() * 2
    shapes = {"gemv": "2,8", "flash_fwd_kernel": "2,4,16,2"}
    selection = selection_of(planted, input_shapes=lambda one: shapes.get(one.name, "32,8"))
    assert (model_structure(selection).phases, model_structure(selection).tokens) == (("forward",), 32)


def test_a_look_up_that_neither_autograd_nor_the_optimizer_launched_is_forward():
    first, *rest = MODEL.training_step()
    planted = [first, *[Planted("ReduceSum", "other")] * 2, first, *rest] * 2
    names = {"backward": ("autograd::engine::evaluate_function", "operator"), "optimizer": ("Optimizer.step", "range")}

    def calls(starts):
        for start_ns, one in zip(starts, planted, strict=False):
            if one.phase in names:
                yield span(names[one.phase][0], start_ns + 1, 8, names[one.phase][1])

    phases = [row["phase"] for row in launched_by(planted, calls).profile.sql("FROM model ORDER BY task_id")]
    assert phases == [one.phase for one in planted]


def test_the_requests_come_from_attention_and_not_from_a_router_before_it():
    kernels = CUDA | {"attend": ("conv1d mul", ""), "rotate": ("", ""), "route": ("softmax topk", "")}
    planted = Model(kernels, alternates=True, first_moe_layer=0).forward() * 2
    serving = serving_summary(
        selection_of(planted, input_shapes=lambda one: "2,4,1,8" if "fmha" in one.name else "2,8")
    )
    assert [(step.batch.phase, step.batch.requests) for step in serving.steps] == [("decode", 2)] * 2


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["iteration 7", "iteration 8", "iteration 9"], [7, 8, 9]),
        (["request#1", "request#2", "request#3"], [1, 2, 3]),
        (["batch_0", "batch_1", "batch_0"], [0, 1, 2]),
        (["layer 0", "layer 1", "layer 2"], []),
        (["conv1", "conv2", "conv1"], []),
    ],
)
def test_numbered_ranges_are_steps(names, steps):
    def ranges(starts):
        return [span(name, starts[2 * index], 20, "range") for index, name in enumerate(names)]

    found = launched_by([Planted("Add", "other")] * 6, ranges).device.steps
    assert list(found.times) == steps
    assert not steps or found.source is StepSource.USER_RANGES


def test_the_profilers_own_marks_come_first():
    selection = selection_of(MODEL.forward() * 3, step=lambda one: 5)
    assert (list(selection.device.steps.times), selection.device.steps.source) == ([5], StepSource.MARKS)
    assert model_structure(selection).passes == 3


def framed(planted, block=lambda layer: "Block"):
    """Module frames around the planted layers and parts."""
    modules = {"attention": "TokenMixer", "mlp": "FeedForward", "norm": "Norm", "embedding": "Embedding"}

    def frames(starts):
        yield span("nn.Module: Net_0", starts[0], starts[-1] - starts[0], "module")
        for index, one in enumerate(planted):
            if one.layer is not None:
                yield span(f"nn.Module: {block(one.layer)}_{one.layer}", starts[index] + 1, 8, "module")
            yield span(f"nn.Module: {modules.get(one.part, 'Out')}_{one.layer or 0}", starts[index] + 2, 6, "module")

    return launched_by(planted, frames)


def labels_of(selection):
    return [(row["layer"], row["part"]) for row in selection.profile.sql("FROM model ORDER BY task_id")]


def test_module_frames_decide_what_order_cannot():
    # With a norm in its embedding, a post-norm model runs the same tasks as a pre-norm one.
    first, *rest = MODEL.but(post_norm=True).forward()
    planted = [first, Planted("LayerNorm", "embedding"), *rest]
    assert labels_of(selection_of(planted)) != labels_of(framed(planted)) == [(p.layer, p.part) for p in planted]
    assert model_structure(framed(planted)).how["layers"].startswith("module frames")


def test_module_frames_find_attention_whose_kernels_have_no_known_name():
    model = Model(ASCEND | {"attend": ("Secret MatMulV3 Exp MatMulV3", "SecretGrad"), "rotate": ("", "")})
    assert model_structure(selection_of(model.forward())).layers == []
    for planted in (model.forward(), model.training_step() * 2):
        assert labels_of(framed(planted)) == [(one.layer, one.part) for one in planted]


def test_a_layers_own_module_may_be_named_for_attention():
    planted = MODEL.forward()
    selection = framed(planted, lambda layer: "AttentionLayer" if layer % 2 else "ScanLayer")
    assert labels_of(selection) == [(one.layer, one.part) for one in planted]


@pytest.mark.parametrize("look_up", [ASCEND["look-up"], ("Secret", "SecretGrad")])
def test_what_opens_the_first_layer_is_not_of_the_backward_pass_before_it(look_up):
    first, *rest = Model(ASCEND | {"look-up": look_up}).training_step()
    planted = [first, Planted("Sub", "norm", 0), *rest] * 2
    phases = [row["phase"] for row in framed(planted).profile.sql("FROM model ORDER BY task_id")]
    assert {phase for phase, one in zip(phases, planted, strict=True) if one.name == "Sub"} == {"forward"}


def test_numbered_modules_fold_into_one_row():
    rows = {row["module"]: row for row in module_table(framed(MODEL.forward()), folded=True)}
    assert sorted(rows) == [
        *(f"Net_0/Block_*/{name}_*" for name in ("FeedForward", "Norm", "TokenMixer")),
        "Net_0/Embedding_0",
        "Net_0/Out_0",
    ]
    assert (rows["Net_0/Block_*/FeedForward_*"]["count"], rows["Net_0/Block_*/FeedForward_*"]["instances"]) == (12, 4)
    ranges = launched_by(MODEL.forward()[:2], lambda starts: [span(f"step {n}", starts[n], 9, "range") for n in (0, 1)])
    assert [row["module"] for row in module_table(ranges, folded=True)] == ["step *"]


def write_recording(path, tokens, pieces):
    events, now = [chrome.span(f"capture_{tokens}_FULL", 0, 1000, "user_annotation")], 1
    for launch_count in pieces:
        events.append(chrome.span("cudaStreamBeginCapture", now, 1, "cuda_runtime"))
        for index in range(launch_count):
            now += 10
            shapes = {"Input Dims": [[tokens, 64], [64, 64]], "Input type": ["float", "float"]}
            events += [
                chrome.span(f"nn.Module: Linear_{index}", now, 8, "python_function"),
                chrome.span("aten::mm", now + 1, 6, **shapes),
                chrome.launch(now + 2, now),
            ]
        events.append(chrome.span("cudaStreamEndCapture", now + 9, 1, "cuda_runtime"))
        now += 20
    chrome.write_trace(path, events, deviceProperties=[])


def write_server(folder, steps):
    """Each step is its requests, and the kernels of each graph that it replays."""
    events, now = [], 10
    for requests, pieces in steps:
        events.append(chrome.span(f"step[DECODE bs={requests}]", now, 100 * len(pieces), "user_annotation"))
        for kernels in pieces:
            events.append(chrome.span("cudaGraphLaunch", now + 1, 1, "cuda_runtime", correlation=now))
            events += [chrome.kernel("gemm", now + 5 + index, 1, now) for index in range(kernels)]
            now += 100
    (folder / "capture_traces").mkdir()
    chrome.write_trace(folder / "worker.json", events, deviceProperties=[])


@pytest.mark.parametrize("index", [None, "damaged", [{"file": f"bs_{n}.json", "batch_size": n} for n in (4, 8, 16)]])
def test_a_replay_takes_shapes_from_the_smallest_recording_that_fits(tmp_path, index):
    write_server(tmp_path, [(3, [2]), (7, [2]), (12, [1, 2]), (8, [5])])
    for tokens, pieces in {4: [2], 8: [2], 16: [1, 2]}.items():
        write_recording(tmp_path / "capture_traces" / f"bs_{tokens}.json", tokens, pieces)
    if index:
        (tmp_path / "capture_traces" / "execution_details.json").write_text(json.dumps(index))
    with open_profile(tmp_path, Options(cache=False)) as profile:
        rows = [
            tuple(row.values()) for row in profile.sql("SELECT step, input_shapes, scope FROM tasks ORDER BY start_ns")
        ]
        assert rows == [
            *((step, f"{tokens},64;64,64", f"Linear_{n}") for step, tokens in enumerate((4, 8)) for n in (0, 1)),
            *((2, "16,64;64,64", f"Linear_{n}") for n in (0, 0, 1)),
            *[(3, None, None)] * 5,
        ]
        assert [row["count"] for row in operators(profile.select(), "operator") if row["operator"] == "aten::mm"] == [7]
        assert not profile.other_runs
        assert [note for note in profile.notes if "match no recording" in note and note.endswith(": 1.")]


def test_a_broken_recording_is_left_out(tmp_path):
    write_server(tmp_path, [(3, [2])])
    (tmp_path / "capture_traces" / "bs_4.json").write_text('{"deviceProperties": [], "traceEvents": [{"ph": "X", ')
    with open_profile(tmp_path) as profile:
        assert profile.select().device.tasks == 2
        assert any("match no recording" in note for note in profile.notes)


def test_steps_kept_as_runs_of_ids_read_back():
    for seed in range(40):
        chance = random.Random(seed)
        sizes = [chance.randint(1, chance.choice([3, 40])) for _ in range(chance.randint(1, 8))]
        steps = np.repeat([chance.randint(-1, 9) for _ in sizes], sizes)
        runs, tasks = as_runs(steps), f"FROM range({len(steps)}) tasks(task_id)"
        rows = duckdb.sql(f"SELECT coalesce({step_sql(runs, 'task_id')}, -1) {tasks}").fetchall()
        assert [step for (step,) in rows] == steps.tolist(), seed
        nearby = duckdb.sql(f"SELECT task_id {tasks} WHERE {within_step_sql(runs, steps[-1], 0)}").fetchall()
        assert {task_id for (task_id,) in nearby} >= set(np.flatnonzero(steps == steps[-1])), seed


@pytest.mark.parametrize(
    ("limit", "blocks"), [("_MOST_BLOCKS", 10_000), ("_MOST_BLOCKS", 0), ("_MOST_COPIED_BLOCKS", 0)]
)
def test_found_steps_are_in_sql_beside_recorded_ones(monkeypatch, limit, blocks):
    monkeypatch.setattr(f"opscope_engine.store.step_runs.{limit}", blocks)
    whole = MODEL.forward()
    ranks = [task_rows(whole[20:] + whole * 2), task_rows(whole, step=lambda one: 7)]
    profile = staged_job(*(capture(rows, facts={"rank": rank}) for rank, rows in enumerate(ranks)))
    counts = profile.sql("SELECT rank, step, count(*) FROM tasks GROUP BY ALL ORDER BY ALL")
    size = len(whole)
    assert [tuple(row.values()) for row in counts] == [(0, 0, size), (0, 1, size), (0, None, size - 20), (1, 7, size)]
    [row] = operators(profile.select(), among=model_tasks(profile.select(), part="embedding"))
    assert row["per_step"] == 1
    assert {row["op_type"]: row["per_step"] for row in operators(profile.select())}["SwiGlu"] == 4


def test_a_bucket_that_is_checked_for_nan_is_still_exchanged_in_the_backward_phase():
    names = [
        "Conv2D",
        "Conv2DBackpropFilter",
        "LpNormV2",
        "IsNan",
        "Mul",
        "ReduceScatter",
        "LpNormV2",
        "Add",
        "AllReduce",
        "ApplyAdamW",
    ]
    kinds = {"ReduceScatter": "communication", "AllReduce": "communication"}
    rows = [task(name, 10 * place, 10, kinds.get(name, "compute")) for place, name in enumerate(names)]
    assert model_times(staged_profile(rows).select()).phase_ns == {"forward": 10, "backward": 50, "optimizer": 40}
