"""Actions fit the workload and the group, and the fixes that matter most are found."""

import re

import pytest

from opscope_engine.advice.advisor import advise
from opscope_engine.advice.rules import RULES
from opscope_engine.core.intervals import Span
from opscope_engine.domain.summary import Chip, Group
from tests.support.advice import (
    FUSIONS,
    MATMUL,
    MS,
    SCORES,
    SPLIT_CORES,
    US,
    VECTOR,
    WORK,
    communication,
    findings,
    kernels,
    launched,
    one_after_another,
    profile_of,
    times,
)
from tests.support.staged import span, staged_profile

TORCH = {"runtime": "pytorch", "accelerator": "GPU"}
A100 = Chip("NVIDIA A100-SXM4-40GB", 108)
GEMM = {"name": "gemm", "dur_ns": MS, "unit": "GPU", "block_dim": 512}
SPACED = [GEMM | {"gap_ns": 200 * US}] * 11


def on_gpu(rows, *calls, chip=A100, **facts):
    tasks, launches = launched(one_after_another(rows))
    spans = [span(call, -MS, US) if isinstance(call, str) else call for call in calls]
    return staged_profile(tasks, chip=chip, facts=TORCH | facts, host_spans=[*launches, *spans])


@pytest.mark.parametrize("rule", FUSIONS)
def test_work_in_separate_kernels_is_found_and_counted_once(rule):
    rows, saved_ns = FUSIONS[rule]
    assert times(profile_of([*WORK, *rows, *WORK])) == {rule: pytest.approx(saved_ns, abs=2)}


@pytest.mark.parametrize(
    "rows",
    [
        [MATMUL, *kernels("SoftmaxV2", input_shapes="4096,64"), MATMUL],
        [SCORES, *kernels("SoftmaxV2 TopKV2", input_shapes="8,512,64"), SCORES],
        kernels("Mul Add Sqrt RealDiv"),
        kernels("triton_red_fused_mean_pow triton_poi_fused_add_rsqrt triton_poi_fused_mul"),
        kernels("Exp GeluGrad", input_shapes="4096,1000"),
        kernels("Exp", input_shapes="4096,32000"),
    ],
    ids=["classifier", "router", "optimizer", "compiled norm", "few classes", "sampling"],
)
def test_lookalikes_are_not_told_to_fuse(rows):
    assert times(profile_of([*WORK, *rows, *WORK])) == {}


def test_a_task_on_the_ai_cpu_keeps_its_own_finding_inside_a_run():
    seed = {"name": "Cast", "dur_ns": 300 * US, "unit": "AI_CPU", "input_shapes": "1", "input_dtypes": "INT64"}
    *before, last = FUSIONS["unfused-attention"][0]
    assert times(profile_of([*WORK, *before, seed, last])) == {"unfused-attention": 600 * US, "ai-cpu-dtype": 300 * US}


@pytest.mark.parametrize(
    ("between", "found"),
    [
        ("kernel<MulFunctor> softmax_warp_forward", True),
        ("kernel<DivFunctor> reduce_kernel<MaxOps> kernel<CUDAFunctor_add> exp_kernel reduce_kernel<sum> div", True),
        ("softmax_warp_forward", False),
    ],
)
def test_with_no_shapes_attention_is_known_by_its_scale(between, found):
    rows = [GEMM, *(GEMM | {"name": name} for name in between.split()), GEMM]
    assert ("unfused-attention" in times(on_gpu(rows))) == found


def test_unfused_attention_is_not_told_to_pad_its_sequence():
    bmm = GEMM | {"input_shapes": "96,3137,3137;96,3137,64", "input_dtypes": "c10::BFloat16;c10::BFloat16"}
    softmax = GEMM | {"name": "cunn_SoftMaxForward", "dur_ns": 3 * MS, "input_shapes": "8,12,3137,3137"}
    [found] = findings(on_gpu([bmm, softmax, bmm])).values()
    assert (found.title, found.recoverable_ns) == ("Attention is not fused: 1 time", 4 * MS)
    assert "scaled_dot_product_attention" in found.action


@pytest.mark.parametrize(
    ("name", "dtype", "chip", "advice"),
    [
        ("ampere_sgemm_128x64_nn", None, A100, "set_float32_matmul_precision"),
        ("cudnn_convolve", "float", A100, "cudnn.allow_tf32"),
        ("gemm", "float", Chip("Tesla V100-SXM2", 80), "Run the model under torch.autocast"),
        ("sm80_xmma_gemm_tf32f32", "float", A100, None),
        ("volta_fp16_sgemm_fp16", "c10::Half", A100, None),
        ("ampere_sgemm_128x64_nn", "float", Chip("Unknown GPU", 10), "set_float32_matmul_precision"),
        ("volta_sgemm_128x64_nn", "float", Chip("Unknown GPU", 10), None),
    ],
)
def test_float32_products_where_tensor_cores_exist(name, dtype, chip, advice):
    found = findings(on_gpu([GEMM | {"name": name, "input_dtypes": dtype}], chip=chip))
    assert advice in found["float32-matmul"].action if advice else not found


@pytest.mark.parametrize(
    ("shapes", "dtype", "aligned"),
    [
        ("4096,1028;1028,4096", "float", True),
        ("4096,1028;1028,4096", "c10::Half", False),
        ("4096,1032;1032,4096", "c10::Half", True),
        ("4096,1032;1032,4096", "signed char", False),
        ("4099,1024;1024,4096", "c10::Half", True),
    ],
)
def test_a_gpu_matmul_is_aligned_to_16_bytes(shapes, dtype, aligned):
    matmul = GEMM | {"name": "tensorop_gemm", "input_shapes": shapes, "input_dtypes": f"{dtype};{dtype}"}
    assert ("unaligned-matmul" not in times(on_gpu([matmul]))) == aligned


def test_the_strides_tell_which_axis_is_contiguous():
    matmul = GEMM | {"input_shapes": "4099,1024;1024,4096", "input_dtypes": "c10::Half;c10::Half"}
    assert times(on_gpu([matmul | {"input_strides": "1024,1;1,1024"}])) == {}
    [found] = findings(on_gpu([matmul | {"input_strides": "1,4099;4096,1"}])).values()
    assert "contiguous axis of 4,099 is not a multiple of 8 (16 bytes)" in found.evidence[-1]


def test_a_kernel_that_holds_communication_gets_no_advice_about_blocks_or_pipes():
    waiting = MATMUL | {"block_dim": 2, "aic_mac_ratio": 0.1, "aic_mte2_ratio": 0.1}
    assert "unused-cores" in times(profile_of([*WORK, waiting]))
    holding = [waiting | {"name": name} for name in ("MatmulAllReduce", "AllGatherMatmul", "DispatchFFNCombine")]
    assert times(profile_of([*WORK, *holding])) == {}


@pytest.mark.parametrize(
    ("role", "says", "never"),
    [
        ("tp", "--tp-comm-overlap with --sequence-parallel", "grad"),
        ("dp_cp", "With --use-distributed-optimizer, add --overlap-param-gather", "tp-comm"),
        ("ep_dp", "--overlap-grad-reduce", "expert"),
        ("ep", "--overlap-moe-expert-parallel-comm", "grad"),
        ("cp", "context-parallel size", "grad"),
        ("embd", "embedding that they share", "overlap"),
    ],
)
def test_the_action_for_a_collective_follows_its_group(role, says, never):
    rows = [GEMM, communication("ncclDevKernel_AllReduce", MS)]
    ops = [{"task_id": 1, "name": "allreduce", "start_ns": MS, "dur_ns": MS, "group_name": "7"}]
    groups = [Group("7", role, [0, 1]), Group("8", "mp", [0, 1])]
    profile = profile_of(rows, chip=A100, facts=TORCH | {"groups": groups}, collectives=ops)
    action = findings(profile)["exposed-communication"].action
    assert (says in action, never in action) == (True, False)


@pytest.mark.parametrize(
    ("op", "call", "says"),
    [
        ("ncclDevKernel_AllReduce", "DistributedDataParallel.forward", "no_sync"),
        ("ncclDevKernel_AllGather", "FSDP::all_gather", "prefetch"),
        ("ncclDevKernel_AllReduce", "execute_context_0(0)_generation_8(8)", "tensor-parallel size"),
        ("ncclDevKernel_AllToAll", "execute_context_0(0)_generation_8(8)", "--enable-dbo"),
        ("ncclDevKernel_AllToAll", "step[DECODE bs=8]", "--enable-two-batch-overlap"),
    ],
)
def test_with_no_group_the_workload_tells_what_a_collective_serves(op, call, says):
    assert (
        says
        in findings(on_gpu([GEMM | {"name": "fused_moe_kernel"}, communication(op, MS)], call))[
            "exposed-communication"
        ].action
    )


def test_the_all_to_all_of_a_dense_model_is_not_with_experts():
    found = findings(on_gpu([GEMM, communication("ncclDevKernel_AllToAll", MS)]))["exposed-communication"]
    assert (found.title, "expert" in found.action) == ("Exposed communication: all-to-all", False)


def test_a_long_first_collective_asks_only_for_a_longer_capture():
    ops = [communication("hcom_allReduce_", length * US) for length in (3000, 50, 50)]
    assert findings(profile_of([*WORK, *ops]))["exposed-communication"].action.endswith("nothing needs fixing.")


def test_a_long_first_collective_is_no_kind_of_parallelism_in_the_title():
    ops = [communication("ncclDevKernel_AllToAll", length * US) for length in (3000, 50, 50)]
    found = findings(on_gpu([GEMM, *ops, communication("ncclDevKernel_AllReduce", MS)]))["exposed-communication"]
    assert found.subject.startswith("opening wait")


@pytest.mark.parametrize(("dispatch_ms", "says"), [(2, "experts' load"), (4, "reaches these layers late")])
def test_a_wait_in_the_dispatch_is_not_put_down_to_the_experts(dispatch_ms, says):
    lengths = {"MoeDistributeDispatchV2": dispatch_ms * MS, "MoeDistributeCombineV2": MS}
    totals = [{"kind": "communication", "op_type": name, "calls": 1, "total_ns": ns} for name, ns in lengths.items()]
    tasks = [MATMUL, *map(communication, lengths, lengths.values())] * 3
    for profile in (profile_of(tasks), staged_profile(op_totals=totals)):
        assert says in findings(profile)["exposed-communication"].action


def test_a_range_that_cuts_a_combine_short_shows_no_late_dispatch():
    whole = profile_of([communication(f"MoeDistribute{way}V2", MS) for way in ("Dispatch", "Combine")]).select()
    start_ns = whole.window.start_ns
    [found] = advise([whole.in_span(Span(start_ns, start_ns + 1100 * US))]).findings
    assert "experts' load" in found.action


@pytest.mark.parametrize(("copy_ms", "says"), [(1, "one batch ahead"), (9, "Copy less")])
def test_copies_are_told_to_overlap_only_if_there_is_compute_to_hide_them(copy_ms, says):
    copy = {"name": "Memcpy HtoD (Pinned -> Device)", "dur_ns": copy_ms * MS, "kind": "copy"}
    assert says in findings(on_gpu([GEMM, copy, GEMM]))["exposed-copies"].action


@pytest.mark.parametrize(("call", "says"), [("aten::mm", "as a graph"), ("cudaLaunchKernel", "load its kernel")])
def test_a_stall_inside_a_launch_call_is_not_told_to_launch_less(call, says):
    found = findings(on_gpu([GEMM, GEMM | {"gap_ns": 5 * MS}], span(call, MS + US, 4900 * US)))["host-bound"]
    assert says in found.action
    assert any("faster kernels only lengthen the gaps" in line for line in found.evidence) == (call == "aten::mm")


def test_totals_that_are_mostly_communication_are_a_finding():
    totals = [("compute", "GroupedMatmul", 4), ("communication", "hcom_alltoall_", 6)]
    rows = [{"kind": kind, "op_type": name, "calls": 1, "total_ns": ms * MS} for kind, name, ms in totals]
    [found] = findings(staged_profile(op_totals=rows)).values()
    assert (found.recoverable_ns, "even that out" in found.action) == (6 * MS, True)
    rows[1]["op_type"] = "hcom_allReduce_"
    assert findings(staged_profile(op_totals=rows))["exposed-communication"].action.startswith("Totals do not tell")


@pytest.mark.parametrize(
    ("calls", "says", "never"),
    [
        (["Optimizer.step#SGD.step"], "larger batch", "enforce-eager"),
        (["cudaGraphLaunch"], "Graphs are in use", "torch.cuda.graph|reduce-overhead"),
        (["Torch-Compiled Region: 0/0"], "reduce-overhead", "torch.cuda.graph"),
        (["execute_context_1(8)_generation_0(0)"], "--enforce-eager", "optimizer|batch"),
        (["execute_context_1(8)_generation_0(0)", "cudaGraphLaunch"], "async_scheduling", "enforce-eager"),
        (["execute_context_1(8)_generation_0(0)", "step[EXTEND bs=1 toks=8]"], "--disable-cuda-graph", "eager"),
    ],
)
def test_the_action_for_a_slow_host_follows_the_workload(calls, says, never):
    action = findings(on_gpu(SPACED, *calls))["host-bound"].action
    assert says in action
    assert not re.search(never, action)


def test_an_ascend_job_that_replays_graphs_is_not_offered_what_graphs_refuse():
    tasks, calls = launched(one_after_another([MATMUL | {"gap_ns": 200 * US}] * 11))
    replay = span("aclmdlRIExecuteAsync", -MS, US, "runtime")
    eager, replaying = (staged_profile(tasks, chip=SPLIT_CORES, host_spans=calls + more) for more in ([], [replay]))
    assert "TASK_QUEUE_ENABLE=2" in findings(eager)["host-bound"].action
    assert "TASK_QUEUE_ENABLE" not in findings(replaying)["host-bound"].action


def test_a_pipeline_is_not_told_both_more_and_larger_micro_batches():
    rows = [*SPACED, GEMM | {"name": "wgrad"}, communication("hcom_receive_", 3 * MS)]
    found = findings(on_gpu(rows))
    assert "more micro-batches" in found["exposed-communication"].action
    assert "larger batch" not in found["host-bound"].action


def test_a_fused_optimizer_is_offered_only_to_a_trainer_that_lacks_one():
    tiny = [VECTOR | {"name": "Mul", "dur_ns": 2 * US}] * 100
    offered = [
        "NpuFusedAdamW" in findings(profile_of([*WORK, *tiny, *kernels(names)]))["tiny-kernels"].action
        for names in ("Relu", "ReluGrad", "ReluGrad ApplyAdamW")
    ]
    assert offered == [False, True, False]


def test_graph_breaks_take_the_idle_time_between_the_pieces():
    whole = span("Torch-Compiled Region: 0/0", 2500 * US, 2400 * US)
    resumed = span("Torch-Compiled Region: 1/0", 4 * MS, 100 * US)
    assert times(on_gpu(SPACED, whole)) == {"host-bound": 2 * MS}
    assert times(on_gpu(SPACED, whole, resumed)) == {"host-bound": 1800 * US, "graph-breaks": 200 * US}


@pytest.mark.parametrize(("version", "recompiles"), [("0/0", False), ("0/2", True)])
def test_a_recompile_is_told_from_a_first_compile(version, recompiles):
    calls = span("entire_frame_compile", MS, 2800 * US), f"Torch-Compiled Region: {version}"
    found = findings(on_gpu([GEMM, GEMM | {"gap_ns": 3 * MS}], *calls))["compilation"]
    assert ("TORCH_LOGS=recompiles" in found.action, found.figures.get("versions") == 3) == (recompiles,) * 2


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_wording_is_whole_sentences(rule):
    wordings = [w for action in rule.actions for w in ([action] if isinstance(action, str) else action.values())]
    assert wordings
    assert all(wording[-1] in ".," for wording in wordings if wording)


SCALAR = VECTOR | {"name": "FloorMod", "aiv_vec_ratio": 0.01, "aiv_mte2_ratio": 0.01, "aiv_scalar_ratio": 0.99}
MOVING = VECTOR | {"name": "Add", "input_dtypes": "FLOAT;FLOAT", "aiv_vec_ratio": 0.1, "aiv_mte2_ratio": 0.99}
TRANS_DATA = VECTOR | {"op_type": "TransData"}
MEGATRON = {"groups": [Group("8", "mp", [0, 1])]}


@pytest.mark.parametrize(
    ("row", "facts", "says", "never"),
    [
        (SCALAR | {"input_dtypes": "INT64;INT64"}, {}, "int32", "cube"),
        (SCALAR | {"input_dtypes": "INT32;INT32"}, {}, "slices", "int64"),
        (SCALAR | {"name": "matmul_kernel"}, {"runtime": "msprof"}, "The cube does none", "int64"),
        (TRANS_DATA | {"name": "aclnnMatmul_TransData_TransData"}, {}, "65,535", "allow_internal_format"),
        (TRANS_DATA | {"name": "trans_TransData_1"}, {}, "allow_internal_format", "65,535"),
        (MOVING | {"input_dtypes": "FLOAT;DT_BF16"}, MEGATRON, "gradient-accumulation-fusion", "activations"),
        (MOVING, MEGATRON, "activations", "gradient-accumulation-fusion"),
    ],
)
def test_the_action_for_a_kernel_follows_its_longest_task(row, facts, says, never):
    [found] = findings(profile_of([*WORK, row], facts=facts)).values()
    assert (says in found.action, never in found.action) == (True, False)


@pytest.mark.parametrize(("caller", "fuse"), [("Optimizer.step#SGD.step", True), ("forward", False)])
def test_an_optimizers_passes_are_not_taken_for_activations(caller, fuse):
    calls = [span(caller, -MS, 100 * US), span("aten::add_", -MS + US, 10 * US, key=1)]
    found = findings(profile_of([MOVING | {"op_key": 1}, *WORK], host_spans=calls))["memory-bound"]
    assert ("NpuFusedSGD" in found.action, "activations" in found.action) == (fuse, not fuse)


@pytest.mark.parametrize("next_step", [1, 2])
def test_a_pause_is_said_to_be_between_steps_only_if_it_is(next_step):
    rows = [GEMM, GEMM | {"gap_ns": 20 * MS, "step": next_step}]
    found = findings(profile_of(rows, facts={"runtime": "pytorch", "accelerator": "CPU"}))["pauses"]
    assert ["between steps" in text for text in (" ".join(found.evidence), found.action)] == [next_step == 2] * 2


def test_short_waits_for_a_launch_are_named_beside_the_long_ones():
    short = GEMM | {"dur_ns": 10 * US, "gap_ns": 8 * US}
    tasks, calls = launched(one_after_another([short, short | {"gap_ns": 30 * US}] * 10), ahead_ns=6 * US)
    found = findings(staged_profile(tasks, chip=A100, facts=TORCH, host_spans=calls))["host-bound"]
    assert (found.recoverable_ns, found.figures["short_ns"]) == (300 * US, 72 * US)


def test_a_step_trace_with_no_tasks_still_shows_its_wait_for_data():
    phases = [{"step": n, "start_ns": n * 10 * MS, "total_ns": 10 * MS, "data_wait_ns": 7 * MS} for n in range(3)]
    assert "70% of its time between steps" in advise(staged_profile(step_phases=phases).selections).notes[0]


def test_a_kernel_on_few_cores_still_shows_its_busy_pipe():
    [found] = findings(profile_of([SCALAR | {"block_dim": 20}])).values()
    assert found.evidence[-1].endswith("for 40 cores, and its scalar pipe is 99% busy.")
