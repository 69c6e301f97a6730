"""What counts as a task, a step and a launch for each producer of Chrome traces."""

import json
import random
from contextlib import suppress

import pytest

from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.summary import Chip, Group
from opscope_engine.platforms.kernel_names import short_name
from opscope_engine.query.opening import open_profile
from tests.support.chrome import kernel, launch, memory_event, row_name, span, training_step, write_trace
from tests.support.repeating import repeat_kineto

LAUNCHED_BY = """
    SELECT tasks.name, host_spans.name FROM tasks LEFT JOIN host_spans ON span_id = op_span_id ORDER BY task_id"""


@pytest.fixture
def opened(tmp_path):
    return lambda events, **header: open_profile(write_trace(tmp_path / "t.json", events, **header)).select()


def external(number):
    return {"External id": number}


@pytest.mark.parametrize("on_kernel", [True, False])
def test_blocks_are_counted_whether_an_amd_call_gives_blocks_or_threads(opened, on_kernel):
    events = []
    calls = [("hipLaunchKernel", [256, 1, 1]), ("hipExtModuleLaunchKernel", [256, 1, 1])]
    for number, (call, block) in enumerate([*calls, ("hipExtModuleLaunchKernel", None)], 1):
        sizes = {"grid": [1000, 8, 1], "block": block}
        events.append(span(call, 10 * number, 1, "cuda_runtime", correlation=number, **sizes))
        events.append(kernel("gemm", 10 * number + 2, 5, number, **sizes if on_kernel else {}))
    assert opened(events).rows("SELECT block_dim FROM tasks") == [(8000,), (32,), (None,)]


def test_a_gpu_step(opened):
    groups = [{"pg_name": "0", "pg_desc": "dp", "ranks": [0, 1]}]
    selection = opened(
        training_step(),
        distributedInfo={"rank": 1, "world_size": 2, "pg_config": groups},
        deviceProperties=[{"id": 0, "name": "A100", "numSms": 108, "totalGlobalMem": 2**35}],
        record_shapes=1,
        API_TOKEN="secret",
    )
    assert selection.rows("SELECT op_type, kind, step, input_shapes, input_dtypes, block_dim, bytes FROM tasks") == [
        ("gemm", "compute", 3, "2,3;3,5;", "float;c10::Half;Scalar", 8, None),
        ("nccl:all_reduce", "communication", 3, None, None, None, None),
        ("Memcpy HtoD", "copy", None, None, None, None, 64),
    ]
    assert selection.rows("SELECT op, bytes, group_name, group_ranks, match_key FROM collectives") == [
        ("all_reduce", 200, "0", [0, 1], "0:17")
    ]
    assert dict(selection.rows("SELECT name, category FROM host_spans")) == {
        "ProfilerStep#3": "step",
        "forward": "range",
        "nn.Module: Linear_0": "module",
        "model.py(3): forward": "python",
        "aten::mm": "operator",
        "record_param_comms": "operator",
        "nccl:all_reduce": "communication",
        "cudaLaunchKernel": "runtime",
    }
    assert (selection.device.rank, selection.device.chip) == (1, Chip("A100", 108, memory_bytes=2**35))
    assert (selection.facts.world_size, selection.facts.groups) == (2, [Group("0", "dp", [0, 1])])
    assert "secret" not in repr(selection.summary)


def test_an_external_id_that_repeats_the_correlation_links_nothing(opened):
    events = [
        span("aten::right", 1, 5, **external(1)),
        launch(2, 7, **external(7)),
        span("aten::wrong", 10, 5, **external(7)),
        span("aten::wrong", 20, 5, **external(8)),
        kernel("launched", 30, 1, 7, **external(7)),
        kernel("no launch record", 40, 1, 8, **external(8)),
    ]
    assert opened(events).rows(LAUNCHED_BY) == [("launched", "aten::right"), ("no launch record", None)]


def test_a_real_external_id_stands_in_for_a_missing_launch(opened):
    events = [span("aten::mm", 1, 5, **external(3)), kernel("a", 30, 1, 70, **external(3)), kernel("b", 40, 1, 71)]
    assert opened(events).rows(LAUNCHED_BY) == [("a", "aten::mm"), ("b", None)]


def test_the_2021_spelling(opened):
    selection = opened(
        [
            span("ProfilerStep#5", 1, 50, "Operator", tid="100"),
            span("my range", 1, 20, "Operator"),
            span("aten::add", 2, 9, "Operator", **{"Call stack": "a.py(1): f;b.py(2): g;"}),
            span("cudaLaunchKernel", 3, 1, "Runtime", correlation=9),
            kernel("add", 60, 0, 9, "Kernel", stream="stream 7"),
        ]
    )
    assert selection.rows("SELECT stream, step, dur_ns FROM tasks") == [("7", 5, 0)]
    assert selection.rows("SELECT category, call_stack FROM host_spans WHERE depth IN (1, 2)") == [
        ("range", None),
        ("operator", "a.py(1): f\nb.py(2): g"),
    ]


def test_a_backward_operator_finds_its_forward_one_or_none(opened):
    def numbered(name, ts, tid, sequence, forward_thread=0):
        return span(name, ts, 1, tid=tid, **{"Sequence number": sequence, "Fwd thread id": forward_thread})

    def flow(ph, ts, tid):
        return {"ph": ph, "cat": "fwdbwd", "id": 1, "pid": 100, "tid": tid, "ts": ts}

    events = [numbered("only", 1, 1, 5), numbered("OnlyBackward", 50, 3, 5, 1)]
    events += [numbered("mine", 10, 1, 6), numbered("other", 12, 2, 6), numbered("MineBackward", 60, 3, 6, 1)]
    events += [flow("s", 10, 1), flow("f", 60, 3)]
    events += [numbered("this", 20, 1, 7), numbered("that", 22, 2, 7), numbered("UnsureBackward", 70, 3, 7, 1)]
    assert opened(events).rows("""
        SELECT backward.name, forward.name FROM host_spans backward JOIN host_spans forward
        ON forward.span_id = backward.forward_id ORDER BY 1""") == [("MineBackward", "mine"), ("OnlyBackward", "only")]


def test_memory_events_become_samples_and_allocations(opened):
    events = [span("aten::linear", 1, 20), span("aten::empty", 2, 2), kernel("k", 50, 1)]
    events += [memory_event(3, 10, 1, 110), memory_event(6, 20, 2, 130), memory_event(30, -10, 1, 120)]
    events += [memory_event(31, -100, 3, 20), memory_event(32, 5, 1, 25)]
    selection = opened(events)
    assert [total for (total,) in selection.rows("SELECT allocated_bytes FROM memory")] == [110, 130, 120, 20, 25]
    assert selection.rows("SELECT name, bytes, alloc_ns, free_ns FROM allocations") == [
        ("aten::empty", 10, 3000, 30000),
        ("aten::linear", 20, 6000, None),
        (None, 100, None, 31000),
        (None, 5, 32000, None),
    ]


def test_with_no_accelerator_outermost_operators_are_the_tasks(opened):
    selection = opened(
        [
            span("ProfilerStep#1", 1, 100, "user_annotation"),
            span("aten::linear", 10, 20, **{"Input Dims": [[4, 8], [[1], [2]]], "Input type": ["float", "TensorList"]}),
            span("aten::mm", 12, 5),
            span("gloo:all_reduce", 20, 30, "user_annotation", tid=2),
        ]
    )
    assert selection.rows(LAUNCHED_BY) == [("aten::linear",) * 2, ("gloo:all_reduce",) * 2]
    assert selection.rows("SELECT kind, step, input_shapes FROM tasks") == [
        ("compute", 1, "4,8;"),
        ("communication", 1, None),
    ]
    assert selection.time.exposed_communication_ns == 20_000


def test_onnx_runtime(opened):
    conv = {"op_name": "Conv", "input_type_shape": [{"float": [1, 3]}, {"int64": []}]}
    selection = opened(
        [
            span("session_initialization", 0, 9, "Session"),
            span("c_fence_before", 11, 1, "Node"),
            span("c_kernel_time", 12, 5, "Node", **conv, output_type_shape=[{"float": [1, 8]}]),
            span("model_run", 10, 10, "Session"),
            span("inner_kernel_time", 32, 2, "Node", op_name="Add"),
            span("loop_kernel_time", 31, 8, "Node", op_name="Loop"),
            span("model_run", 30, 10, "Session"),
        ]
    )
    assert selection.rows("SELECT name, op_type, step, input_shapes, input_dtypes, output_shapes FROM tasks") == [
        ("c", "Conv", 0, "1,3;", "float;int64", "1,8"),
        ("inner", "Add", 1, None, None, None),
    ]


def test_tensorflow_counts_a_gpu_operator_once(opened):
    rows = ["/job:a/gpu:0 Compute", "/gpu:0/stream:all Compute", "/gpu:0/stream:12 Compute"]
    events = [row_name("process", name, pid) for pid, name in enumerate(rows)]
    events += [span("MatMul", 5 + pid, 3, "Op", pid) | {"args": {"name": "layer/fc/MatMul"}} for pid in range(3)]
    assert opened(events).rows("SELECT device, stream, op_type, scope, start_ns FROM tasks") == [
        (0, "12", "MatMul", "layer/fc", 7000)
    ]


def test_jax_on_a_cpu_and_on_a_gpu(opened):
    host = [row_name("process", "/host:CPU", 100), span("train", 1, 50, None, step_num="2"), span("$f", 2, 9, None)]
    on_cpu = opened([*host, span("dot.5", 10, 5, None, tid=2, hlo_op="dot.5")])
    assert on_cpu.rows("SELECT op_type, step, unit FROM tasks") == [("dot", 2, "CPU")]

    device = [row_name("process", "/device:GPU:1", 1), row_name("thread", "Stream #7", 1, 7)]
    device += [row_name("thread", "XLA Ops", 1, 8), span("cuLaunchKernel", 3, 1, None, correlation_id="4")]
    device += [span("gemm", 60, 5, None, 1, tid, hlo_op="dot.5", correlation_id="4") for tid in (7, 8)]
    assert opened(host + device).rows("SELECT device, op_type, step, unit FROM tasks") == [(1, "dot", 2, "GPU")]


def test_any_other_trace_opens_as_lanes(opened):
    events = [span("load", 0, 10, "app"), span("parse", 2, 3, "app"), span("load", 5, 10, "app", pid=2)]
    selection = opened([*events, {"ph": "C", "name": "queue", "ts": 1, "args": {"depth": 4}}])
    assert selection.rows("SELECT name, count(DISTINCT stream), sum(dur_ns) FROM tasks GROUP BY 1") == [
        ("load", 2, 20_000)
    ]
    assert selection.rows("SELECT name, value FROM samples") == [("queue depth", 4)]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("volta_sgemm_64x64_nn", "volta_sgemm_64x64_nn"),
        ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"),
        ("void at::(anonymous namespace)::pool<c10::Half, 2>(float*)", "pool"),
        (
            "void at::elementwise_kernel<4, BinaryFunctor<float, x::MulFunctor<float>>>(int)",
            "elementwise_kernel<MulFunctor>",
        ),
        ("_ZN2ck6device11kernel_convINS_8GridwiseEEE", "kernel_conv"),
        ("Cijk_Ailk_BBS_MT64x32x64_MI16x16x1_SN", "Cijk_Ailk_BBS_MT64x32x64"),
    ],
)
def test_short_kernel_names(name, short):
    assert short_name(name) == short


def test_a_repeated_trace_has_fresh_steps_and_launches(tmp_path):
    source = write_trace(tmp_path / "once.json", training_step())
    selection = open_profile(repeat_kineto(source, tmp_path / "thrice.json", 3)).select()
    assert selection.rows("SELECT step FROM tasks WHERE kind = 'compute'") == [(3,), (4,), (5,)]


ODD_VALUES = [None, -1, 0, 2**63 - 1, -(2**63), 2**70, 1e308, 0.5, "", "x", "\0'\"", [], [[[]]], [2**62] * 3, {}, True]


def mutated(pick, trace):
    """Some values replaced by odd ones, and then perhaps some bytes changed or the end cut off."""

    def visit(value):
        if pick.random() < 0.02:
            return pick.choice(ODD_VALUES)
        if isinstance(value, dict):
            return {key: visit(item) for key, item in value.items()}
        return [visit(item) for item in value] if isinstance(value, list) else value

    data = bytearray(json.dumps(visit(trace)).encode())
    for _ in range(pick.choice([0, 0, 1, 5])):
        data[pick.randrange(len(data))] = pick.choice(b'"\\{}[],:\n\xff0e-')
    return data[: pick.choice([len(data), len(data), pick.randrange(len(data))])]


@pytest.mark.parametrize("seed", range(6))
def test_a_mutated_trace_opens_or_is_refused(tmp_path, seed):
    header = {"distributedInfo": {"rank": 0, "pg_config": [{"pg_name": "0", "ranks": [0]}]}}
    trace = header | {"traceEvents": [*training_step(), memory_event(3, 10, 1, 110)]}
    (tmp_path / "t.json").write_bytes(mutated(random.Random(seed), trace))
    with suppress(ProfileError):
        assert 0 < sum(device.tasks for device in open_profile(tmp_path / "t.json").devices) <= len(training_step())


def test_a_long_group_takes_its_ranks_from_the_header(opened):
    args = {"Collective name": "allreduce", "Process Group Name": "7", "Process Group Ranks": "[0, 1, ..., 3]"}
    groups = [{"pg_name": "0", "ranks": [0]}, {"pg_name": "7", "ranks": [0, 1, 2, 3]}]
    selection = opened([kernel("ncclKernel", 1, 1, **args)], distributedInfo={"pg_config": groups})
    assert selection.rows("SELECT group_ranks, bytes FROM collectives") == [([0, 1, 2, 3], None)]


def test_a_tpu_and_a_host_with_no_hlo(opened):
    tpu = [row_name("process", "/device:TPU:2", 1), row_name("thread", "XLA Ops", 1, 1)]
    tpu += [
        row_name("thread", "XLA Modules", 1, 2),
        span("fusion.1", 1, 5, None, 1, 1),
        span("jit_f", 1, 6, None, 1, 2),
    ]
    assert opened(tpu).rows("SELECT device, op_type, unit FROM tasks") == [(2, "fusion", "TPU")]
    host = [row_name("process", "/host:CPU", 100), span("MatMul", 1, 5, None)]
    assert opened(host).rows("SELECT name FROM tasks") == [("MatMul",)]
