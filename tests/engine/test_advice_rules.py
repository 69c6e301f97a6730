"""Each rule finds its planted fault at the planted size, and nothing else fires. Its healthy twin has no finding."""

import pytest

from opscope_engine.advice.kernel_rule import KernelRule
from opscope_engine.advice.rules import RULES
from opscope_engine.domain.summary import Chip
from tests.support.advice import (
    FUSIONS,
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
from tests.support.staged import span, staged_profile, task

GPU = {"facts": {"runtime": "pytorch", "accelerator": "GPU"}, "chip": Chip("A100", 108)}
ON_GPU = {"name": "gemm", "dur_ns": MS, "unit": "GPU", "block_dim": 512}
AICPU = {"name": "IndexPut", "dur_ns": MS, "unit": "AI_CPU", "input_shapes": "8", "input_dtypes": "FLOAT"}
BRIEF_AICPU = AICPU | {"dur_ns": 300 * US}
HIDDEN = {"gap_ns": -MS}

# The rule, a faulty task, what would make it healthy, and the time that the fault costs.
KERNEL_FAULTS = [
    ("data-queue", AICPU | {"name": "GetNext"}, HIDDEN, MS),
    ("ai-cpu", AICPU, HIDDEN, MS),
    ("ai-cpu", AICPU, {"dur_ns": 500 * US}, MS),
    ("ai-cpu-dtype", BRIEF_AICPU | {"input_dtypes": "INT64"}, {"input_dtypes": "INT32"}, 300 * US),
    ("ai-cpu-dtype", BRIEF_AICPU | {"output_dtypes": "DOUBLE"}, HIDDEN, 300 * US),
    ("layout-conversions", VECTOR | {"name": "TransData"}, {"name": "Relu"}, MS),
    ("layout-conversions", VECTOR | {"name": "Transpose"}, HIDDEN, MS),
    ("casts", VECTOR | {"name": "Cast"}, {"name": "BroadcastTo"}, MS),
    ("unused-cores", MATMUL | {"block_dim": 5}, {"block_dim": 20}, 750 * US),
    ("unused-cores", VECTOR | {"block_dim": 20}, {"dur_ns": 19 * US}, 500 * US),
    ("odd-tiling", VECTOR | {"block_dim": 48}, {"block_dim": 4096}, 400 * US),
    ("odd-tiling", MATMUL | {"unit": "MIX_AIC", "block_dim": 24}, {"block_dim": 20}, 400 * US),
    (
        "unaligned-matmul",
        MATMUL | {"input_shapes": "64,1000;1000,512", "aic_mac_ratio": 0.55},
        {"input_shapes": "1000,1024;1024,512"},
        250 * US,
    ),
    (
        "unaligned-matmul",
        MATMUL | {"input_shapes": "8,64,1000;8,1000,512", "aic_mac_ratio": 0.64},
        {"aic_mac_ratio": 0.85},
        200 * US,
    ),
    ("float32-matmul", MATMUL | {"input_dtypes": "FLOAT;FLOAT"}, {"hf32": True}, 500 * US),
    ("bank-conflicts", VECTOR | {"aiv_vec_bank_cflt_ratio": 0.3}, {"aiv_vec_bank_cflt_ratio": 0.03}, 300 * US),
    ("bank-conflicts", VECTOR | {"vec_bankgroup_cflt_ratio": 0.2}, {"vec_bankgroup_cflt_ratio": 0}, 200 * US),
    (
        "vector-held",
        MATMUL | {"unit": "MIX_AIC", "aic_mac_ratio": 0.3, "aic_mte2_ratio": 0.2, "aiv_vec_ratio": 0.9},
        {"aic_mac_ratio": 0.85},
        600 * US,
    ),
    ("scalar-bound", VECTOR | {"aiv_vec_ratio": 0.1, "aiv_scalar_ratio": 0.95}, {"aiv_vec_ratio": 0.7}, 550 * US),
    ("scalar-bound", VECTOR | {"aiv_vec_ratio": 0.1, "aiv_scalar_ratio": 0.9}, {"dur_ns": 19 * US}, 500 * US),
    ("memory-bound", MATMUL | {"aic_mac_ratio": 0.1, "aic_mte2_ratio": 0.96}, {"aic_mac_ratio": 0.8}, 480 * US),
    (
        "memory-bound",
        VECTOR | {"aiv_vec_ratio": 0.1, "aiv_mte2_ratio": 0.9, "input_dtypes": "FLOAT;FLOAT"},
        {"input_dtypes": "FLOAT16;FLOAT16"},
        450 * US,
    ),
    (
        "memory-bound",
        VECTOR | {"aiv_vec_ratio": 0.1, "aiv_mte2_ratio": 0.9, "input_dtypes": "FLOAT"},
        {"name": "ApplyAdamW"},
        450 * US,
    ),
    ("no-busy-pipe", VECTOR | {"aiv_vec_ratio": 0.2}, {"aiv_vec_ratio": 0.7}, 500 * US),
    ("workspace", MATMUL | {"workspace_bytes": 1 << 30}, {"workspace_bytes": 1 << 20}, 0),
    ("exposed-copies", {"name": "Memcpy HtoD", "dur_ns": MS, "kind": "copy"}, HIDDEN, MS),
    ("exposed-communication", communication("hcom_allReduce_", MS), HIDDEN, MS),
    ("exposed-communication", communication("hcom_receive_", MS), {"dur_ns": 200 * US}, MS),
    ("pauses", MATMUL | {"gap_ns": 15 * MS}, {"gap_ns": 0}, 15 * MS),
]


@pytest.mark.parametrize(("rule", "fault", "cure", "cost_ns"), KERNEL_FAULTS)
def test_one_faulty_task(rule, fault, cure, cost_ns):
    assert times(profile_of([*WORK[:4], fault, *WORK[4:]])) == {rule: pytest.approx(cost_ns, abs=2)}
    assert times(profile_of([*WORK[:4], fault | cure, *WORK[4:]])) == {}


def test_every_kernel_rule_has_a_planted_fault():
    assert {rule.id for rule in RULES.values() if isinstance(rule, KernelRule)} <= {
        rule for rule, *_ in KERNEL_FAULTS
    } | set(FUSIONS)


def test_unified_cores_have_unprefixed_counters_and_one_core_count():
    healthy = {"name": "Conv2D", "dur_ns": MS, "unit": "AI_CORE", "block_dim": 32, "mac_ratio": 0.9, "vec_ratio": 0.2}
    held = healthy | {"mac_ratio": 0.2, "vec_ratio": 0.9}
    profile = profile_of([healthy, held, healthy | {"block_dim": 8}], chip=Chip("Ascend910", 32))
    assert times(profile) == pytest.approx({"vector-held": 700 * US, "unused-cores": 750 * US})


@pytest.mark.parametrize(
    ("rule", "fault", "cure", "cost_ns"),
    [
        ("layout-conversions", {"name": "nchwToNhwcKernel"}, {"name": "permute_pooled_embs_kernel"}, MS),
        ("casts", {"name": "SubTensorOpWithCastTensor1d"}, {"name": "triton_poi_fused__to_copy_1"}, MS),
        ("unused-cores", {"block_dim": 27}, {"name": "multimem_all_reduce_kernel"}, 750 * US),
        ("unaligned-matmul", {"input_shapes": "64,1024;1024,50257"}, {"input_shapes": "64,1024;1024,50264"}, 250 * US),
    ],
)
def test_gpu_kernels(rule, fault, cure, cost_ns):
    assert times(profile_of([ON_GPU, ON_GPU | fault], **GPU)) == {rule: cost_ns}
    assert times(profile_of([ON_GPU, ON_GPU | fault | cure], **GPU)) == {}


@pytest.mark.parametrize("cure", [{"input_dtypes": "c10::BFloat16"}, {"input_shapes": "1000"}])
def test_a_wide_gpu_kernel_near_the_peak_bandwidth_is_memory_bound_by_estimate(cure):
    stream = ON_GPU | {"name": "aten::relu", "input_shapes": "150000000", "input_dtypes": "float"}
    gpu = GPU | {"chip": Chip("NVIDIA A100-SXM4-40GB", 108)}
    [finding] = findings(profile_of([ON_GPU, stream], **gpu)).values()
    assert (finding.rule, finding.recoverable_ns) == ("memory-bound", MS // 4)
    assert "estimated from its shapes" in finding.evidence[-1]
    assert times(profile_of([ON_GPU, stream | cure], **gpu)) == {}


def test_a_kernel_with_several_faults_is_counted_once_under_its_cause():
    faulty = VECTOR | {"name": "Cast", "block_dim": 1, "aiv_vec_ratio": 0.1}
    assert times(profile_of([*WORK, faulty])) == {"casts": MS}


def test_faulty_kernels_side_by_side_count_as_their_union():
    assert times(profile_of([*WORK, AICPU, AICPU | {"gap_ns": -MS // 2}])) == {"ai-cpu": 3 * MS // 2}


def test_tiny_kernels():
    tiny = VECTOR | {"name": "Mul", "dur_ns": 2 * US, "gap_ns": US}
    assert times(profile_of([*WORK, *[tiny] * 101])) == {"tiny-kernels": 300 * US}
    assert times(profile_of([*[tiny] * 4, MATMUL | {"dur_ns": 30 * US}] * 25)) == {}
    assert times(profile_of([tiny] * 101)) == {}, "a benchmark of one kernel"


def test_tiny_kernels_leave_longer_gaps_to_the_host():
    tiny = VECTOR | {"name": "Mul", "dur_ns": 2 * US, "gap_ns": 50 * US}
    assert times(profile_of([*WORK, *[tiny] * 101])) == {"tiny-kernels": 200 * US, "host-bound": 5050 * US}


def clock(*samples):
    return [{"name": "core_mhz", "time_ns": time_ms * MS, "value": mhz} for time_ms, mhz in samples]


def test_frequency_drop():
    assert times(profile_of(WORK, samples=clock((0, 1800), (2, 1350), (6, 1800)))) == {"frequency-drop": MS}
    idle_chip = profile_of([*WORK, MATMUL | {"gap_ns": 2 * MS}], step=None, samples=clock((10, 800), (12, 1800)))
    assert times(idle_chip) == {}


def test_a_slow_clock_and_a_cast_do_not_claim_the_same_time():
    profile = profile_of([MATMUL, VECTOR | {"name": "Cast"}], samples=clock((1, 900)))
    assert times(profile) == {"frequency-drop": MS // 2, "casts": MS // 2}


def test_pipeline_waiting_and_collectives_each_have_an_action():
    waits = [communication("hcom_receive_", 4 * MS), communication("hcom_allReduce_", 2 * MS, gap_ns=-MS)]
    [found] = findings(profile_of([*WORK, *waits])).values()
    assert found.recoverable_ns == 5 * MS
    assert [(part.title, part.recoverable_ns) for part in found.parts] == [
        ("Pipeline send and receive waiting", 3 * MS),
        ("Collectives", 2 * MS),
    ]
    pipeline, collectives = (part.action for part in found.parts)
    assert "micro-batches" in pipeline
    assert "gradient exchange" in collectives
    assert pipeline in found.as_json()["action"]
    assert collectives in found.as_json()["action"]


def test_small_transfers_take_their_time_out_of_exposed_communication():
    small = communication("hcom_allReduce_", 50 * US, bytes=4096)
    large = communication("hcom_allGather_", 2 * MS, bytes=1 << 28)
    assert times(profile_of([*WORK, *[small] * 40, large])) == {
        "small-transfers": 2 * MS,
        "exposed-communication": 2 * MS,
    }
    assert times(profile_of([*WORK, *[small] * 3])) == {}


@pytest.mark.parametrize(
    ("lengths_us", "advice"), [([50] * 100, "Merge them"), ([50, 3000, 50], "First find"), ([900] * 3, "What these")]
)
def test_the_action_for_collectives_begins_with_what_the_evidence_suggests(lengths_us, advice):
    ops = [communication("hcom_allReduce_", length * US) for length in lengths_us]
    assert findings(profile_of([*WORK, *ops]))["exposed-communication"].action.startswith(advice)


def test_waiting_in_a_small_collective_is_not_blamed_on_its_size():
    small = communication("hcom_allReduce_", 50 * US, bytes=4096)
    profile = profile_of([*WORK, *[small] * 39, small | {"dur_ns": 3050 * US}])
    assert times(profile) == {"small-transfers": 2 * MS, "exposed-communication": 3 * MS}


@pytest.mark.parametrize(
    ("packet_bytes", "transit_ns", "expected"),
    [(2_000_004, 200 * US, {"misaligned-transfers": 100 * US}), (2_000_004, 100 * US, {}), (1 << 21, 200 * US, {})],
)
def test_misaligned_transfers_count_only_if_they_are_slower(packet_bytes, transit_ns, expected):
    def sent(name, size, ns):
        return {"name": name, "link": "HCCS", "packet_bytes": size, "packets": 1, "bytes": size, "transit_ns": ns}

    ops = [communication("hcom_allReduce_1", 100 * US, gap_ns=-MS), communication("hcom_allReduce_2", 200 * US)]
    transfers = [sent("hcom_allReduce_1", 1_999_872, 100 * US), sent("hcom_allReduce_2", packet_bytes, transit_ns)]
    assert times(profile_of([*WORK, *ops], transfers=transfers)) == pytest.approx(expected, rel=0.01)


def with_host(rows, *calls, ahead_ns=20 * US, **parts):
    tasks, launches = launched(one_after_another(rows), ahead_ns)
    return staged_profile(tasks, chip=SPLIT_CORES, host_spans=[*launches, *calls], **parts)


SPACED = [row | {"gap_ns": 200 * US} for row in [*WORK, MATMUL]]


def test_host_bound():
    [found] = findings(with_host(SPACED)).values()
    assert (found.rule, found.recoverable_ns) == ("host-bound", 2 * MS)
    assert "probably" not in found.title and "jit_compile=False" not in found.action
    assert times(with_host(WORK)) == {}


def test_cached_online_compilation_comes_first_in_the_action_for_a_slow_host():
    calls = [span("aclopCompileAndExecute", number * 500 * US + 250 * US, 9 * US, "runtime") for number in range(20)]
    assert "jit_compile=False" in findings(with_host(SPACED, *calls))["host-bound"].action


def test_with_no_host_calls_host_bound_is_a_stated_guess():
    found = findings(profile_of(SPACED))["host-bound"]
    assert (found.recoverable_ns, "probably" in found.title) == (2 * MS, True)


def test_late_starts_are_not_blamed_on_the_host():
    assert times(with_host(SPACED, ahead_ns=5 * MS)) == {"late-starts": 2 * MS}
    assert times(with_host(WORK, ahead_ns=5 * MS)) == {}


HOST_FAULTS = [
    ("data-loading", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 2800 * US),
    ("compilation", "opCompile", 2800 * US),
    ("garbage-collection", "GC", 2800 * US),
    ("allocator", "aclrtFreePhysical", 2800 * US),
    ("synchronisation", "aclrtSynchronizeStream", 3 * MS),
]


@pytest.mark.parametrize(("rule", "call", "cost_ns"), HOST_FAULTS)
def test_host_activities_count_while_the_device_idles(rule, call, cost_ns):
    stalled = [*WORK, MATMUL | {"gap_ns": 3 * MS}]
    assert times(with_host(stalled, span(call, 10 * MS, 2800 * US, "runtime"))) == {rule: cost_ns}


def test_host_activities_beside_a_busy_device_cost_nothing():
    calls = [span(call, 2 * n * MS, 1900 * US, "runtime") for n, (_, call, _) in enumerate(HOST_FAULTS)]
    assert times(with_host(WORK, *calls)) == {}


def test_a_step_trace_names_data_loading():
    tasks = [task("MatMul", start_ms * MS, 5 * MS, step=step) for step, start_ms in enumerate((0, 8))]
    phases = [
        {"step": 0, "start_ns": 0, "total_ns": 5 * MS},
        {"step": 1, "start_ns": 8 * MS, "total_ns": 5 * MS, "data_wait_ns": 3 * MS},
    ]
    assert times(staged_profile(tasks, step_phases=phases)) == {"data-loading": 3 * MS}
    assert "probably" in findings(staged_profile(tasks, step_phases=phases))["data-loading"].title
    assert times(staged_profile(tasks)) == {"pauses": 3 * MS}


@pytest.mark.parametrize(("name", "value"), [("ASCEND_LAUNCH_BLOCKING", "1"), ("ASCEND_GLOBAL_LOG_LEVEL", "0")])
def test_a_debug_setting_takes_the_blame_for_slow_launches(name, value):
    harmful = {"environment": {name: value}}
    assert times(with_host(SPACED, facts=harmful)) == {"environment": 2 * MS}
    assert name in findings(with_host(WORK, facts=harmful))["environment"].action


def test_default_settings_are_not_a_finding():
    usual = {"ASCEND_LAUNCH_BLOCKING": "0", "ASCEND_GLOBAL_LOG_LEVEL": "3", "PYTORCH_NPU_ALLOC_CONF": ""}
    assert times(with_host(WORK, facts={"environment": usual})) == {}
