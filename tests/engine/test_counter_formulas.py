"""Every metric of every chip generation, against a value worked out by hand."""

import duckdb
import pytest

from opscope_engine.platforms.counters.events import GROUPS
from opscope_engine.platforms.counters.formulas import CounterSetup, core_time_sql, side_metrics, task_metrics
from opscope_engine.platforms.counters.meanings import describe_counter

EARLY = ("v1", "v1_1", "v2", "v3", "v4")
# One second at this clock, so that 2^23 events of 1,024 bits are 1 GiB/s.
MHZ, SECOND, MI = 1000, 10**9, 2**23


def evaluate(columns):
    [values] = duckdb.execute(f"SELECT {', '.join(f'({sql})::DOUBLE' for sql in columns.values())}").fetchall()
    return dict(zip(columns, values, strict=True))


def sql_for(generation, group, counts, cycles=1000, core_us="10", prefix=""):
    recording = CounterSetup(generation, prefix, group, tuple(counts), MHZ)
    return side_metrics(recording, f"{cycles}::DOUBLE", [f"{count}::DOUBLE" for count in counts.values()], core_us)


def metrics(*args, **settings):
    """All but the core time and the cycles."""
    return dict(list(evaluate(sql_for(*args, **settings)).items())[2:])


def rates(generation, group, *events, core_us="1e6"):
    """The n-th event is counted n * 2^23 times in a second: n GiB/s for every 1,024 bits that it moves."""
    counts = {event: MI * number for number, event in enumerate(events, 1)}
    found = metrics(generation, group, counts, cycles=SECOND, core_us=core_us)
    return {name.removesuffix("_gb_s"): pytest.approx(value, abs=0.00051) for name, value in found.items()}


def pipes(**ratios):
    """With a core time of 10 µs."""
    return {
        f"{pipe}_{kind}": ratio * scale
        for pipe, ratio in ratios.items()
        for kind, scale in (("ratio", 1), ("time_us", 10))
    }


def hundreds(*events):
    return {event: 100 * number for number, event in enumerate(events, 1)}


def without_vector_on_v1_1(generation, expected):
    lacking = ("ub_read_bw", "ub_write_bw", "l0c_write_bw", "l2_write_bw")
    absent = {name for name in expected if name.startswith("vec_") or name in lacking} if generation == "v1_1" else ()
    return {name: value for name, value in expected.items() if name not in absent}


@pytest.mark.parametrize("generation", EARLY)
def test_pipes(generation):
    counts = hundreds(0x8, 0xA, 0x9, 0xB, 0xC, 0xD) | {0x54: 200, 0x55: 50}
    expected = pipes(vec=0.1, mac=0.2, scalar=0.3, mte1=0.4, mte2=0.5, mte3=0.6) | {"icache_miss_rate": 0.25}
    assert metrics(generation, "PipeUtilization", counts) == pytest.approx(without_vector_on_v1_1(generation, expected))


@pytest.mark.parametrize("group", ["PipeUtilizationExct", "PipeUtilization"])
def test_the_cube_side_of_v4_sums_float_and_integer_work(group):
    counts = hundreds(0x416, 0x417, 0x9, 0x302, 0xC, 0x303) | {0x54: 200, 0x55: 50}
    expected = pipes(mac=0.3, scalar=0.3, mte1=0.4, mte2=0.5, fixpipe=0.6) | {"icache_miss_rate": 0.25}
    assert metrics("v4", group, counts) == pytest.approx(expected)


def test_the_pipes_of_v1_1_keep_the_parts_of_their_mac_ratio():
    counts = hundreds(0x12C, 0x49, 0x4A, 0x9, 0x302, 0xC, 0xD, 0x303)
    expected = pipes(
        vec_exe=0.1, mac_exe=0.5, scalar_exe=0.4, mte1_exe=0.5, mte2_exe=0.6, mte3_exe=0.7, fixpipe_exe=0.8
    )
    expected |= {"mac_fp16_ratio": 0.2, "mac_int8_ratio": 0.3, "cube_fops": 6_553_600}
    assert metrics("v1_1", "PipelineExecuteUtilization", counts) == pytest.approx(expected)


def test_the_pipes_of_v5_and_v6():
    counts = hundreds(0x300, 0x400, 0x100, 0x200, 0x201, 0x202, 0x302, 0x203) | {0x101: 10, 0x102: 1}
    expected = pipes(vec_exe=0.1, mac_exe=0.2, scalar=0.3, mte1=0.4, mte2=0.5, mte3=0.6, fixpipe=0.7, mte_preload=0.8)
    assert metrics("v5", "PipeUtilization", counts) == pytest.approx(expected | {"icache_miss_rate": 0.1})
    counts = hundreds(0x501, 0x301, 0x1, 0x701, 0x202, 0x203, 0x714) | {0x34: 10, 0x35: 1}
    expected = pipes(vec=0.1, mac=0.2, scalar=0.3, mte1=0.4, mte2=0.5, mte3=0.6, fixpipe=0.7)
    assert metrics("v6", "PipeUtilization", counts) == pytest.approx(expected | {"icache_miss_rate": 0.1})


@pytest.mark.parametrize(
    ("generation", "vector_fops"),
    [("v1", 153_600), ("v1_1", 163_200), ("v2", 163_200), ("v3", 123_200), ("v4", 163_200)],
)
def test_arithmetic(generation, vector_fops):
    expected = {"mac_fp16_ratio": 0.1, "mac_int8_ratio": 0.2, "mac_total_ratio": 0.3, "cube_fops": 4_096_000}
    expected |= {"vec_fp32_ratio": 0.3, "vec_fp16_ratio": 0.9, "vec_int32_ratio": 0.6, "vec_misc_ratio": 0.7}
    found = metrics(generation, "ArithmeticUtilization", hundreds(*range(0x49, 0x50)))
    assert found == without_vector_on_v1_1(generation, expected) | {"vector_fops": vector_fops}


def test_arithmetic_on_v6():
    expected = {"mac_fp16_ratio": 0.1, "mac_int8_ratio": 0.2, "mac_total_ratio": 0.3, "cube_fops": 4_096_000}
    assert metrics("v6", "ArithmeticUtilization", hundreds(0x323, 0x324)) == expected


@pytest.mark.parametrize("generation", EARLY)
def test_memory_bandwidths(generation):
    expected = {
        "ub_read_bw": 1,
        "ub_write_bw": 2,
        "l1_read_bw": 12,
        "l1_write_bw": 4,
        "l2_read_bw": 10,
        "l2_write_bw": 12,
    }
    main_memory = (14, 16) if generation == "v1" else (0.4375, 0.5)
    expected |= dict(zip(("main_mem_read_bw", "main_mem_write_bw"), main_memory, strict=True))
    found = rates(generation, "Memory", 0x15, 0x16, 0x31, 0x32, 0xF, 0x10, 0x12, 0x13)
    assert found == without_vector_on_v1_1(generation, expected)


def test_only_v1_gives_the_rate_of_all_its_cores_together():
    assert rates("v1", "Memory", 0x15, core_us="0.5e6") == {"ub_read_bw": 2}
    assert rates("v2", "Memory", 0x15, core_us="0.5e6") == {"ub_read_bw": 1}


@pytest.mark.parametrize("generation", EARLY)
def test_l0_bandwidths(generation):
    expected = {"l0a_read_bw": 4, "l0a_write_bw": 8, "l0b_read_bw": 12, "l0b_write_bw": 8}
    expected |= {"l0c_read_bw": 10, "l0c_read_bw_cube": 48, "l0c_write_bw": 14, "l0c_write_bw_cube": 64}
    found = rates(generation, "MemoryL0", 0x1B, 0x1C, 0x21, 0x22, 0x27, 0x28, 0x29, 0x2A)
    assert found == without_vector_on_v1_1(generation, expected)


def ub(*values):
    names = [f"ub_{way}_bw_{user}" for user in ("scalar", "mte", "vector") for way in ("read", "write")]
    return dict(zip(names, values, strict=True))


@pytest.mark.parametrize(
    ("generation", "events", "expected"),
    [
        ("v1", (0x37, 0x38, 0x3D, 0x3E, 0x43, 0x44, 0x10, 0x13), ub(8, 16, 3, 4, 20, 12)),
        ("v1_1", (0x37, 0x38, 0x1A5, 0x1A6, 0x17F, 0x180, 0x191), ub(0.125, 0.25, 0.375, 0.5, 2.75, 1.75)),
        *[
            (generation, (0x37, 0x38, 0x3D, 0x3E, 0x43, 0x44, 0x10, 0x13), ub(0.125, 0.25, 0.375, 0.5, 1.25, 1.5))
            for generation in ("v2", "v3", "v4")
        ],
        (
            "v5",
            (0x106, 0x107, 0x208, 0x209, 0x303, 0x304, 0x206, 0x207),
            ub(0.125, 0.25, 0.375, 0.5, 1.25, 1.5) | {"ub_read_bw_mte2": 0.875, "ub_write_bw_mte2": 1},
        ),
        (
            "v6",
            (0x3, 0x5, 0x204, 0x206, 0x571, 0x572, 0x70C),
            ub(0.125, 0.25, 0.375, 0.5, 1.25, 1.5) | {"fixp2ub_write_bw": 14},
        ),
    ],
)
def test_ub_bandwidths(generation, events, expected):
    assert rates(generation, "MemoryUB", *events) == expected


@pytest.mark.parametrize("main_memory", [(0x400, 0x401), (0x422, 0x423)])
def test_v6_adds_the_vector_units_share_to_both_directions_of_ub(main_memory):
    assert rates("v6", "Memory", *main_memory, 0x56F, 0x571, 0x570, 0x572, 0x707, 0x709) == {
        "main_mem_read_bw": 0.0625,
        "main_mem_write_bw": 0.125,
        "l1_read_bw": 28,
        "l1_write_bw": 16,
        "ub_read_bw": 4,
        "ub_read_bw_vector": 1,
        "ub_write_bw": 6.5,
        "ub_write_bw_vector": 1.5,
    }
    assert rates("v6", "Memory", 0x570) == {"ub_write_bw": 1}


def test_l0_bandwidths_on_v6():
    expected = {"l0a_read_bw": 4, "l0a_write_bw": 8, "l0b_read_bw": 6, "l0b_write_bw": 8}
    expected |= {"l0c_read_bw": 10, "l0c_read_bw_cube": 12, "l0c_write_bw_cube": 14}
    assert rates("v6", "MemoryL0", 0x304, 0x703, 0x306, 0x705, 0x712, 0x30A, 0x308) == expected


@pytest.mark.parametrize(("store_cycles", "write_rate"), [(SECOND // 2, 4), (0, None)])
def test_v5_divides_each_direction_by_its_own_busy_time(store_cycles, write_rate):
    counts = {0x201: SECOND // 4, 0x202: store_cycles, 0x204: 16 * MI, 0x205: 32 * MI}
    assert metrics("v5", "Memory", counts, cycles=SECOND) == {
        "mte2_ratio": 0.25,
        "mte3_ratio": store_cycles / SECOND,
        "main_mem_read_bw_gb_s": 4,
        "main_mem_write_bw_gb_s": write_rate,
    }


def test_memory_access_volumes():
    counts = {0x32: 480, 0x3D: 8, 0x3E: 16, 0x206: 80, 0x20C: 240, 0x50C: 24, 0x50D: 32, 0x50E: 40}
    expected = {"read_main_memory": 9, "write_main_memory": 3, "gm_to_l1": 100, "l0c_to_l1": 10, "l0c_to_gm": 20}
    expected |= {"gm_to_ub": 2, "ub_to_gm": 1}
    assert metrics("v4", "MemoryAccess", counts) == {f"{name}_datas_kb": size for name, size in expected.items()}


@pytest.mark.parametrize("generation", EARLY)
def test_conflicts_and_l2_counts(generation):
    expected = {"vec_bankgroup_cflt_ratio": 0.1, "vec_bank_cflt_ratio": 0.2, "vec_resc_cflt_ratio": 0.3}
    found = metrics(generation, "ResourceConflictRatio", hundreds(0x64, 0x65, 0x66))
    assert found == without_vector_on_v1_1(generation, expected)
    assert metrics(generation, "L2Cache", hundreds(*range(0x500, 0x50B, 2))) == {
        "write_cache_hit": 100,
        "write_cache_miss_allocate": 200,
        "r0_read_cache_hit": 300,
        "r0_read_cache_miss_allocate": 400,
        "r1_read_cache_hit": 500,
        "r1_read_cache_miss_allocate": 600,
    }


def test_conflicts_and_l2_counts_on_v6():
    counts = {0x540: 100, 0x556: 50, 0x502: 400, 0x528: 100}
    assert metrics("v6", "ResourceConflictRatio", counts) == {"vec_bank_cflt_ratio": 0.15, "vec_resc_cflt_ratio": 0.25}
    assert metrics("v6", "L2Cache", hundreds(0x424, 0x425, 0x426, 0x42A, 0x42B, 0x42C)) == {
        "read_local_l2_hit": 100,
        "read_local_l2_miss": 200,
        "read_local_l2_victim": 300,
        "write_local_l2_hit": 400,
        "write_local_l2_miss": 500,
        "write_local_l2_victim": 600,
    }


def test_branches_and_stalls_on_v5():
    expected = pipes(acess_stack=0.1) | {"control_flow_mis_prediction_rate": 0.05}
    assert metrics("v5", "ScalarRatio", {0x103: 100, 0x104: 200, 0x105: 10}) == expected
    names = ["cube_self", "vec_self", *(f"{unit}_mte{n}_cflt" for unit in ("cube", "vec") for n in (2, 3, 1))]
    stalls = {f"{name}_stall_cycles": 100 * n for n, name in enumerate([*names, "mte1_mte2", "mte1_mte3"], 1)}
    assert metrics("v5", "PipeStallCycle", hundreds(0x406, 0x305, *range(0x600, 0x608))) == stalls


@pytest.mark.parametrize("generation", EARLY)
def test_custom_events_are_plain_counts_with_the_ratios_that_they_allow(generation):
    assert metrics(generation, "Custom:0x6b", hundreds(*range(0x6B, 0x70), 0x3A, 0x3B)) == {
        "r6b": 100,
        "r6c": 200,
        "r6d": 300,
        "r6e": 400,
        "r6f": 500,
        "r3a": 600,
        "r3b": 700,
        "mte1_iq_full_ratio": 0.1,
        "mte2_iq_full_ratio": 0.2,
        "mte3_iq_full_ratio": 0.3,
        "cube_iq_full_ratio": 0.4,
        "vec_iq_full_ratio": 0.5,
        "iq_full_ratio": 1.5,
        "scalar_ld_ratio": 0.6,
        "scalar_st_ratio": 0.7,
    }
    waits = metrics(generation, "Custom", hundreds(*range(0x57, 0x5D)))
    waiting = ("scalar", "cube", "vector", "mte1", "mte2", "mte3")
    assert [waits[f"{pipe}_waitflag_ratio"] for pipe in waiting] == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]


@pytest.mark.parametrize("generation", ["v5", "v6"])
def test_a_custom_event_means_something_else_on_the_newest_chips(generation):
    assert metrics(generation, "Custom", {0x3A: 7}) == {"r3a": 7}


def test_a_zero_divisor_gives_no_value():
    found = metrics("v2", "PipeUtilization", {0x8: 5, 0x54: 0, 0x55: 3}, cycles=0)
    assert found == {"vec_time_us": None, "vec_ratio": None, "icache_miss_rate": None}
    assert metrics("v2", "Memory", {0x15: 5}, cycles=0) == {"ub_read_bw_gb_s": None}
    assert metrics("v5", "ScalarRatio", {0x104: 0, 0x105: 3}) == {"control_flow_mis_prediction_rate": None}


def test_each_side_shows_only_its_own_hardware():
    counts = hundreds(0x15, 0x16, 0x31, 0x32, 0x12)
    assert list(sql_for("v4", "Memory", counts, prefix="aic_")) == [
        *("aicore_time_us", "aic_total_cycles", "aic_l1_read_bw_gb_s", "aic_l1_write_bw_gb_s"),
        "aic_main_mem_read_bw_gb_s",
    ]
    assert list(sql_for("v4", "Memory", counts, prefix="aiv_")) == [
        *("aiv_time_us", "aiv_total_cycles", "aiv_ub_read_bw_gb_s", "aiv_ub_write_bw_gb_s"),
        "aiv_main_mem_read_bw_gb_s",
    ]


@pytest.mark.parametrize(("blocks", "time_us"), [(10, 9), (20, 4.5), (30, 6), (0, None)])
def test_core_time_counts_the_waves_of_blocks(blocks, time_us):
    assert evaluate({"time": core_time_sql("90000", "1000", str(blocks), "20")}) == {"time": time_us}


def test_memory_bound_and_cube_occupancy():
    counts = {0x8: 100, 0xA: 200, 0xC: 500}
    unified = task_metrics(sql_for("v2", "PipeUtilization", counts), "250", MHZ, 20)
    assert evaluate(unified) == {"memory_bound": 2.5, "cube_utilization_pct": 20}
    split = task_metrics(sql_for("v4", "PipeUtilization", counts, prefix="aic_"), "250", MHZ, 20)
    assert evaluate(split) == {"cube_utilization_pct": 20}


@pytest.mark.parametrize("prefix", ["", "aic_", "aiv_"])
def test_every_metric_has_a_meaning(prefix):
    every_event = dict.fromkeys(range(0x800), 1)
    for generation, groups in GROUPS.items():
        for group in groups:
            meanings = [describe_counter(name) for name in sql_for(generation, group, every_event, prefix=prefix)]
            assert not [meaning for meaning in meanings if "does not know" in meaning.meaning]


@pytest.mark.parametrize(
    ("name", "words", "unit", "adds_up"),
    [
        ("aic_mac_ratio", "the cube (matrix) unit was busy", "ratio", False),
        ("aic_cube_time_us", "Time for which the cube", "µs", True),
        ("mte2_exe_ratio", "MTE2 (loads from memory) was busy", "ratio", False),
        ("aiv_total_cycles", "Core cycles", "cycles", True),
        ("aic_l0c_read_bw_cube_gb_s", "read rate of the cube's result buffer by the cube", "GB/s", False),
        ("l1_to_gm_datas_kb_estimate", "from the L1 buffer to main memory", "KB", True),
        ("l2_victim_rate", "pushed a line out of L2", "ratio", False),
        ("aiv_new_thing_us", "does not know", "µs", True),
        ("mystery", "does not know", "", False),
    ],
)
def test_meanings(name, words, unit, adds_up):
    meaning = describe_counter(name)
    assert words in meaning.meaning and (meaning.unit, meaning.adds_up) == (unit, adds_up)
