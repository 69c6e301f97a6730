import pytest

from opscope_engine.analysis.bounds import bound_summary
from opscope_engine.analysis.cores import core_counters, counter_by_core
from opscope_engine.analysis.filters import ALL_TASKS
from opscope_engine.analysis.operators import duration_histogram, launches, operator_tasks, operators
from opscope_engine.analysis.task import RecordedTensor, task_detail
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.summary import Chip
from tests.support.staged import staged_profile, task


@pytest.fixture(scope="module")
def selection():
    def matmul(name, start_ns, dur_ns, shapes, mac, mte2):
        columns = {"op_type": "MatMul", "input_shapes": shapes, "input_dtypes": "FLOAT16;FLOAT16", "unit": "AI_CORE"}
        return task(name, start_ns, dur_ns, aic_mac_ratio=mac, aic_mte2_ratio=mte2, aic_total_cycles=7, **columns)

    return staged_profile(
        [
            matmul("mm1", 0, 100, "2,4;4,2", 0.9, 0.3),
            matmul("mm1", 110, 200, "2,4;4,2", 0.6, 0.3),
            matmul("it's", 330, 250, "8,4;4,8", 0.2, 0.4),
            task("add", 600, 150, op_type="Add", aiv_vec_ratio=0.7, block_dim=8, unit="AI_VECTOR_CORE"),
            task("unique", 750, 300, op_type="Unique", unit="AI_CPU"),
        ],
        chip=Chip("910B", 20, 40),
    ).select()


def test_figures_by_type(selection):
    first = operators(selection).page(0, 1)[0]
    expected = {"op_type": "MatMul", "count": 3, "total_ns": 550, "share": 0.55, "mean_ns": 183, "median_ns": 200}
    expected |= {"p95_ns": 245, "max_ns": 250, "wait_ns": 30, "bound": "cube", "bound_pipe": "mac"}
    assert {key: first[key] for key in expected} == expected
    assert first["bound_ratio"] == pytest.approx(0.7)
    assert first["aic_total_cycles"] == 21
    assert first["aic_mac_ratio"] == pytest.approx((90 + 120 + 50) / 550)


@pytest.mark.parametrize("by", ["type", "name", "shape"])
def test_every_row_leads_to_exactly_its_launches(selection, by):
    rows = list(operators(selection, by))
    assert sum(row["total_ns"] for row in rows) == 1000
    for row in rows:
        durations = [launch["dur_ns"] for launch in launches(selection, operator_tasks(selection, row, by))]
        assert (len(durations), sum(durations), durations[0]) == (row["count"], row["total_ns"], row["max_ns"])


def test_the_histogram_counts_every_launch(selection):
    histogram = duration_histogram(selection, ALL_TASKS.where(op_type="MatMul"))
    assert (histogram.min_ns, histogram.max_ns) == (100, 250)
    assert (histogram.counts[0], histogram.counts[-1], sum(histogram.counts)) == (1, 1, 3)


def test_the_bound_summary_keeps_weak_and_unclassified_time_apart(selection):
    summary = bound_summary(selection)
    assert [(c.bound, c.total_ns, c.weak_ns) for c in summary.classes[:3]] == [
        ("cube", 300, 0),
        ("mte", 250, 250),
        ("vector", 150, 0),
    ]
    assert (summary.classes[0].share, summary.weak_share) == (300 / 700, 250 / 700)
    assert (summary.unclassified.total_ns, summary.unclassified_share) == (300, 0.3)


@pytest.mark.parametrize(
    ("columns", "bound", "pipe"),
    [
        ({"mac_ratio": 0.5, "vec_ratio": 0.5, "mte2_ratio": 0.5}, "cube", "mac"),
        ({"vec_exe_ratio": 0.2, "scalar_exe_ratio": 0.4, "mte3_exe_ratio": 0.4}, "scalar", "scalar"),
        ({"aic_mac_ratio": 0.0, "aic_scalar_ratio": 0.01, "aic_fixpipe_ratio": 0.99}, "mte", "fixpipe"),
        ({"aic_cube_ratio": 0.3, "aic_mte2_ratio": 0.1, "aiv_mte2_ratio": 0.6}, "mte", "mte2"),
        ({"mac_ratio": 0.0, "vec_ratio": 0.0}, None, None),
        ({"mac_ratio": 0.9, "unit": "AI_CPU"}, None, None),
        ({"mac_fp16_ratio": 0.9, "vec_fp32_ratio": 0.2}, None, None),
        ({"mte2_ratio": 0.9, "main_mem_read_bw_gb_s": 3}, None, None),
    ],
)
def test_a_tasks_bound(columns, bound, pipe):
    tasks = staged_profile([task("a", 0, 1, **columns)]).select()
    assert tasks.rows("SELECT bound, bound_pipe FROM tasks") == [(bound, pipe)]


def test_task_detail(selection):
    matmul, add = task_detail(selection, 2), task_detail(selection, 3)
    assert matmul.inputs == (RecordedTensor("8,4", "FLOAT16", None), RecordedTensor("4,8", "FLOAT16", None))
    assert (matmul.memory_bound, matmul.weak, matmul.cores) == (2.0, True, 20)
    assert (add.vector_bound, add.cores, add.offset_ns) == (None, 40, 600)


def test_missing_data_comes_with_the_setting_that_records_it():
    plain = staged_profile([task("a", 0, 1)]).select()
    assert "PipeUtilization" in bound_summary(plain).setting
    assert "record_shapes=True" in operators(plain, "shape").setting


def test_totals_give_a_table_and_never_tasks():
    totals = [{"op_type": "Add", "calls": 4, "total_ns": 100}, {"op_type": "Mul", "calls": 1, "total_ns": 300}]
    selection = staged_profile(op_totals=totals).select()
    assert [(r["op_type"], r["share"], r["mean_ns"]) for r in operators(selection)] == [
        ("Mul", 0.75, 300),
        ("Add", 0.25, 25),
    ]
    assert isinstance(launches(selection), Unavailable)
    assert selection.device.compute_tasks is None


def test_counters_per_core():
    rows = [{"core": str(core), "counter": "vec_ratio", "value": value} for core, value in enumerate([0.25, 0.75])]
    selection = staged_profile(core_counters=rows).select()
    [row] = core_counters(selection)
    assert (row["cores"], row["mean"], row["max"]) == (2, 0.5, 0.75)
    assert [core["value"] for core in counter_by_core(selection, row)] == [0.25, 0.75]
