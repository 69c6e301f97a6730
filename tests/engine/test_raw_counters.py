"""Counter records of synthetic raw captures: which kernel and side each belongs to, and sample mode."""

import pytest

from tests.support.decoded import Decoded
from tests.support.raw_capture import ASCEND_310B, ASCEND_310P, ASCEND_910B, ASCEND_950, STARTED_NS, RawCapture

SIDES = "aic_total_cycles, aicore_time_us, aic_mac_ratio, aiv_total_cycles, aiv_time_us, aiv_vec_ratio"


def test_the_side_that_did_not_run_is_zero_and_a_task_with_no_record_unknown(tmp_path):
    capture = RawCapture(tmp_path)
    # 50 blocks take three waves on 20 cores, and two on 40.
    capture.kernel("cube", 100, task=0, blocks=50, cycles=100_000, counts=[30_000, 10_000])
    capture.kernel("vector", 200, task=1, unit="AI_VECTOR_CORE", blocks=50, cycles=100_000, counts=[25_000])
    capture.kernel("cpu", 300, task=2, unit="AI_CPU")
    capture.kernel("level 0", 400, task=3, described=False, cycles=1000, counts=[500])
    assert Decoded(capture.finish()).tasks(f"{SIDES}, cube_utilization_pct, bound") == [
        (100_000, 6, 0.4, 0, 0, 0, 50, "cube"),
        (0, 0, 0, 100_000, 4, 0.25, 0, "vector"),
        (None,) * 8,
        (1000, None, 0.5, 0, 0, 0, 0.5, "cube"),
    ]


def test_a_mix_kernels_second_side_is_the_sum_of_its_blocks(tmp_path):
    capture = RawCapture(tmp_path)
    capture.block_counters(105, 3000, [300], vector=True)
    capture.kernel("mostly cube", 100, unit="MIX_AIC", blocks=1, mix_ratio=2, cycles=4000, counts=[1000])
    capture.block_counters(106, 5000, [500], vector=True)
    capture.block_counters(107, 4000, [1000], vector=False)
    capture.kernel("mostly vector", 200, task=1, unit="MIX_AIV", blocks=2, mix_ratio=1, cycles=6000, counts=[3000])
    for _ in range(2):
        capture.block_counters(205, 1000, [200], vector=False, task=1, unit="MIX_AIV")
    capture.kernel("blocks lost", 300, task=2, unit="MIX_AIC", blocks=1, mix_ratio=2, cycles=1000, counts=[100])
    assert Decoded(capture.finish()).tasks(f"dur, mix_block_dim, {SIDES}") == [
        (8, 2, 4000, 4, 0.25, 8000, 4, 0.1),
        (8, 2, 2000, 1, 0.2, 6000, 3, 0.5),
        (8, 2, 1000, 1, 0.1, None, None, None),
    ]


def test_v6_times_each_side_by_its_own_record(tmp_path):
    capture = RawCapture(tmp_path, ASCEND_950)
    capture.kernel("mixed", 100, task=70_000, unit="MIX_AIC")
    capture.counters(108, 1000, [0, 600], task=70_000, unit="MIX_AIC", dur=7)
    capture.counters(109, 2000, [500], task=70_000, unit="MIX_AIC", dur=4, vector=True)
    assert Decoded(capture.finish()).tasks(f"vendor_task_id, {SIDES}") == [(70_000, 1000, 7, 0.6, 2000, 4, 0.25)]


@pytest.mark.parametrize("platform", [ASCEND_910B, ASCEND_950])
def test_an_overflowed_record_is_counted_and_not_used(tmp_path, platform):
    capture = RawCapture(tmp_path, platform)
    capture.kernel("overflowed", 100, task=0)
    capture.counters(105, 9, [1], task=0, overflow=True)
    capture.counters(150, 9, [1], task=0)
    capture.kernel("sound", 200, task=2, cycles=7)
    result = Decoded(capture.finish())
    assert result.tasks("aic_total_cycles, aiv_total_cycles") == [(None, None), (7, 0)]
    assert "counter records that overflowed were skipped: 1." in result.notes
    assert "counter records of no known kernel were skipped: 1." in result.notes


def test_hwts_records_go_to_the_kernels_of_their_id_in_turn(tmp_path):
    capture = RawCapture(tmp_path, ASCEND_310P, driver=1)
    capture.kernel("first", 100, cycles=1000, counts=[100, 200, 0, 0, 600])
    capture.kernel("cpu", 200, unit="AI_CPU")
    capture.kernel("second", 300, cycles=2000, counts=[0, 0, 0, 0, 600])
    assert Decoded(capture.finish()).tasks("name, total_cycles, mte2_ratio, memory_bound") == [
        ("first", 1000, 0.6, 3),
        ("cpu", None, None, None),
        ("second", 2000, 0.3, None),
    ]


@pytest.mark.parametrize(("slowed_mhz", "times"), [(500, [1, 2]), (0, [1, 1])])
def test_core_time_follows_the_frequency_log_unless_it_holds_a_zero(tmp_path, slowed_mhz, times):
    capture = RawCapture(tmp_path)
    capture.kernel("before", 100, task=0, cycles=1000)
    capture.kernel("after", 200, task=1, cycles=1000)
    capture.frequencies([(150, slowed_mhz), (900, 250)])
    result = Decoded(capture.finish())
    assert result.tasks("aicore_time_us") == [(time,) for time in times]
    changes = [("core_mhz", 150_000, 500), ("core_mhz", 900_000, 250)] if slowed_mhz else []
    assert result.rows(f"SELECT name, time_ns - {STARTED_NS}, value FROM samples") == changes


def test_another_group_gives_its_own_columns_and_no_bound(tmp_path):
    capture = RawCapture(tmp_path, counters=("ArithmeticUtilization", "49,4a,4b,4c,4d,4e,4f"))
    capture.kernel("matmul", 100, cycles=100, counts=[10, 20])
    columns = "aic_total_cycles, aic_cube_fops, aic_mac_total_ratio, aiv_vector_fops, bound"
    assert Decoded(capture.finish()).tasks(columns) == [(100, 409_600, 0.3, 0, None)]


def per_core(result, counter):
    return result.rows(f"SELECT core, value FROM core_counters WHERE counter LIKE '%{counter}' ORDER BY core")


@pytest.mark.parametrize(
    ("platform", "vector_core", "scalar_slot", "counter"),
    [
        (ASCEND_910B, 25, 2, "scalar_ratio"),
        (ASCEND_950, 36, 2, "scalar_ratio"),
        (ASCEND_310B, 1, 3, "scalar_exe_ratio"),
    ],
)
def test_samples_are_summed_for_each_core(tmp_path, platform, vector_core, scalar_slot, counter):
    capture = RawCapture(tmp_path, platform, sampled=True)
    capture.kernel("add", 100)
    for core, cycles, busy in ((vector_core - 1, 100, 90), (vector_core, 100, 20), (vector_core - 1, 300, 10)):
        capture.sample(core, cycles, [0] * scalar_slot + [busy])
    capture.sample(0, 100, [], valid=0)
    capture.sample(vector_core, 100, [100] * 8)
    result = Decoded(capture.finish())
    assert per_core(result, counter) == [(f"AIC {vector_core - 1}", 0.25), (f"AIV {vector_core}", 0.2)]
    assert per_core(result, "time_us") == []
    assert result.rows("SELECT count(*) FROM counters") == [(0,)]


def test_sampled_vector_cores_have_their_own_file_and_clock(tmp_path):
    capture = RawCapture(tmp_path, ASCEND_310P, counters=("Memory", "15"), sampled=True)
    capture.kernel("add", 100)
    capture.sample(0, 10**9, [2**23])
    capture.sample(0, 10**9, [2**23], stream="aiVectorCore.data")
    # 2^23 events of 1,024 bits are 1 GiB, in one second at 1,000 MHz and in two at 500.
    assert per_core(Decoded(capture.finish()), "ub_read_bw_gb_s") == [("AIC 0", 1), ("AIV 0", 0.5)]
