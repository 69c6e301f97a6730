"""Each fault of a kernel, planted in a healthy one, gets its finding and no other."""

import pytest

from opscope_engine import ProfileError, advise, compare, find_runs, task_detail
from opscope_engine.analysis.kernel.changes import unpaired
from opscope_engine.analysis.kernel.launches import kernel_of
from opscope_engine.analysis.kernel.of_task import closer_look, task_traffic
from opscope_engine.analysis.kernel.study import study_of
from opscope_engine.analysis.kernel.timeline import PipeLane, instruction_lanes
from opscope_engine.analysis.timeline.navigator import Subject
from opscope_engine.core.options import Options
from opscope_engine.output.kernels import round_table
from tests.support import msprof_op as op
from tests.support.ascend import opened

CUBE = {"side": "cube", "times_us": [100] * 20}
FED_CUBE = {"cube": 0.9, "mte1": 0.5, "mte2": 0.7}
HALF_IDLE = [100] * 20 + [1] * 20
PLANTED = {
    "healthy": ({}, {}),
    "healthy cube": (CUBE | {"pipes": FED_CUBE, "load_gb_s": 60}, {}),
    "few blocks": ({"times_us": [100] * 4, "load_gb_s": 100, "hit_rate": 0.7}, {"few-blocks": 90_000}),
    "few blocks, unnamed chip": (
        {"times_us": [100] * 4, "load_gb_s": 100, "hit_rate": 0.7, "soc": None},
        {"few-blocks": 90_000},
    ),
    "idle cores": ({"times_us": HALF_IDLE, "load_gb_s": 40}, {"uneven-cores": 49_500}),
    "a slow core": ({"times_us": [60] * 39 + [100]}, {"uneven-cores": 39_000}),
    "a second wave": ({"times_us": [100] * 48, "duration_us": 200}, {"uneven-cores": 80_000}),
    "full GM": ({"pipes": {"vec": 0.3, "mte2": 0.95}, "load_gb_s": 40, "hit_rate": 0}, {"saturated-path": 47_500}),
    "slow loads": ({"pipes": {"vec": 0.4, "mte2": 0.9}, "load_gb_s": 4}, {"slow-transfers": 60_000}),
    "one buffer": ({"pipes": {"vec": 0.4, "mte2": 0.55}}, {"no-overlap": 40_000}),
    "scalar code": ({"pipes": {"vec": 0.1, "scalar": 0.9, "mte2": 0.2}}, {"scalar-heavy": 70_000}),
    "scalar waits on a full queue": ({"pipes": op.HEALTHY | {"scalar": 0.99}}, {}),
    "conflicts": ({"conflicts": 0.2}, {"ub-conflicts": 20_000}),
    "L2 misses": (CUBE | {"pipes": FED_CUBE | {"cube": 0.5}, "load_gb_s": 50, "hit_rate": 0.2}, {"l2-reuse": 20_000}),
    "a tiny kernel": ({"times_us": [1] * 40, "duration_us": 5}, {"launch-cost": 4000}),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_planted_faults(tmp_path, fault):
    launch, expected = PLANTED[fault]
    advice = advise(opened(op.write_launch(tmp_path, **launch)).select_all())
    assert {finding.rule: finding.recoverable_ns for finding in advice.findings} == pytest.approx(expected, abs=2)
    assert advice.verdict == ("findings" if expected else "healthy")
    assert all(finding.action for finding in advice.findings)


def test_more_cores_cannot_save_the_time_that_memory_needs(tmp_path):
    launch = op.write_launch(tmp_path, [100] * 10, load_gb_s=170, hit_rate=0)
    assert "few-blocks" not in [finding.rule for finding in advise(opened(launch).select_all()).findings]


def test_with_no_pipe_times_nothing_is_called_healthy(tmp_path):
    (op.write_launch(tmp_path) / "PipeUtilization.csv").unlink()
    advice = advise(opened(tmp_path).select_all())
    assert advice.verdict == "inconclusive" and "--aic-metrics" in advice.not_run[0].why.setting


def test_a_kernel_is_judged_by_its_typical_launch_and_saves_in_all(tmp_path):
    for launch, time_us in enumerate([98, 198, 48]):
        op.write_launch(tmp_path / "OPPROF_1" / "add" / str(launch), [time_us] * 40, name="add", conflicts=0.1)
    op.write_launch(tmp_path / "OPPROF_1" / "mul" / "0", name="mul")
    [finding] = advise(opened(tmp_path).select_all()).findings
    assert (finding.subject, finding.recoverable_ns) == ("add", 9800 * 350 // 100)


def test_idle_cores_do_not_dilute_the_pipes_or_the_rates(tmp_path):
    study = study_of(opened(op.write_launch(tmp_path, HALF_IDLE)).select(), 0)
    rates = {path.label: flow.gb_s for path, flow in study.traffic.flows.items()}
    assert study.kernel.idle_cores == 20 and study.kernel.main.ratios == pytest.approx(op.HEALTHY)
    assert rates["L2 to UB"] == pytest.approx(30) and rates["GM to L2"] == pytest.approx(2020 * 15 / 102, rel=1e-3)
    assert study.traffic.busiest.path.label == "GM to L2"
    assert (study.roof.limit, study.roof.intensity) == ("GM", pytest.approx(1 / 15, rel=1e-3))


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [(HALF_IDLE, [51] * 40, "balance"), ([400] * 10, [100] * 40, "cores in use"), ([100] * 40, [80] * 40, "work")],
)
def test_a_change_is_split_into_parts_that_add_up(tmp_path, before, after, cause):
    base, new = (opened(op.write_launch(tmp_path / n, t, name=n)).select() for n, t in (("a", before), ("b", after)))
    [change] = compare(base, new).kernels
    assert next(iter(change.parts_ns)) == cause
    assert sum(change.parts_ns.values()) == 1000 * (max(after) - max(before))


def test_rounds_are_in_order_and_each_is_compared_with_the_last_that_ran(tmp_path):
    op.write_launch(tmp_path / "tiled" / "OPPROF_20250101120900_A", [48] * 40)
    op.write(tmp_path / "OPPROF_20250101120500_B" / "OpBasicInfo.csv", op.FAILED_INFO)
    op.write_launch(tmp_path / "OPPROF_20250101120000_C", [98] * 20 + [1] * 20, load_gb_s=40)
    rounds = round_table(find_runs(tmp_path), Options(cache=False))
    assert [(row["round"], row["change_share"], row["finding"]) for row in rounds] == [
        ("01-01 12:00:00", None, "20 of 40 vector cores have no work"),
        ("01-01 12:05:00", None, "The run failed"),
        ("tiled 01-01 12:09:00", -0.5, "healthy"),
    ]


@pytest.mark.parametrize("trace", [op.core_trace, op.cycles_trace, lambda calls: op.merged_trace({"core0": calls})])
def test_each_wait_leads_to_the_flag_that_ends_it_and_back(tmp_path, trace):
    selection = opened(op.write(tmp_path / "trace.json", trace(op.tile_loop(4)))).select()
    lanes = instruction_lanes(selection, kernel_of(selection, 0))
    pipes = {lane.label.strip(): lane for lane in lanes.timeline.groups[0].levels[1]() if isinstance(lane, PipeLane)}
    assert list(pipes) == ["SCALAR", "MTE2", "VECTOR", "VECTOR wait"]
    waits = pipes["VECTOR wait"]
    for item in range(4):
        flag = lanes.partner_of(Subject(waits.track.span(item), waits, item))
        span = flag.lane.track.span(flag.item)
        assert (flag.lane, span.end_ns) == (pipes["MTE2"], waits.track.span(item).end_ns)
        back = lanes.partner_of(Subject(span, flag.lane, flag.item))
        assert (back.lane, back.item) == (waits, item)


def test_a_scalar_pipe_that_waits_for_every_value(tmp_path):
    flag, calls = "PIPE:VEC,TRIGGERPIPE:SCALAR,FLAGID:0,", []
    for at in range(1000, 11_000, 100):
        calls += [op.Call("VADD", "VECTOR", at, 90, 4), op.Call("WAIT_FLAG", "SCALAR", at, 90, 8, flag, line=7)]
    [finding] = advise(opened(op.write(tmp_path / "trace.json", op.core_trace(calls))).select_all()).findings
    assert finding.title == "The scalar pipe waits for VECTOR 100 times" and "add.cpp:7" in finding.evidence[0]


def test_kernels_that_one_run_lacks_are_named_and_cycles_do_not_compare(tmp_path):
    for run, name in (("a", "add"), ("a", "mul"), ("b", "add")):
        op.write_launch(tmp_path / f"OPPROF_{run}" / name / "0", [10], name=name)
    base, new = (opened(tmp_path / f"OPPROF_{run}").select() for run in "ab")
    assert unpaired(base, new) == {"base": ["mul"], "new": []}
    cycles = opened(op.write(tmp_path / "dump.json", op.cycles_trace(op.tile_loop(1)))).select()
    with pytest.raises(ProfileError, match="counts cycles"):
        compare(new, cycles).as_json()


def test_a_task_has_the_paths_that_its_counters_give(tmp_path):
    header = "Name,Type,Accelerator Core,Start Time(us),Duration(us),aiv_main_mem_read_bw(GB/s),aic_l0a_write_bw(GB/s)"
    table = op.write(
        tmp_path / "kernel_details.csv", f"{header}\nadd_0,Add;rm,AI_VECTOR_CORE,1700000000000000,9,50,0\n"
    )
    selection = opened(table).select()
    detail = task_detail(selection, 0)
    [(path, flow)] = task_traffic(selection, detail).flows.items()
    assert (path.label, flow.gb_s, flow.bytes) == ("L2 to UB", pytest.approx(50 * 2**30 / 1e9), None)
    assert closer_look(selection, detail).startswith("msprof op --kernel-name=Add --output")


def test_savings_that_pass_the_whole_are_said_not_to_add_up(tmp_path):
    launch = op.write_launch(tmp_path, times_us=[100], pipes={"vec": 0.4, "mte2": 0.55}, load_gb_s=4)
    assert "do not add up" in advise(opened(launch).select_all()).notes[0]
