from itertools import accumulate

import numpy as np
import pytest

from opscope_engine.analysis.diff.comparison import compare
from opscope_engine.analysis.diff.timing import StepSamples
from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.summary import Chip
from opscope_tui.present.diff import basis_notes, change_sentence
from tests.support.staged import span, staged_profile, task

MS = 1_000_000
OPERATORS = {"MatMul": 400, "Add": 100, "Cast": 50}


def run(operators=OPERATORS, steps=3, jitter=0, warm_up=1, stepped=True, **parts):
    """Each step runs the operators in turn, then a collective, then rests."""
    tasks, now = [], 0
    for step in range(steps):
        for name, spec in [*operators.items(), (f"hcom_allReduce__586_{step}_1", {"ns": 200, "kind": "communication"})]:
            spec = dict(spec) if isinstance(spec, dict) else {"ns": spec}
            dur_ns = spec.pop("ns") * (warm_up if step == 0 else 1) + jitter * (step % 3 - 1)
            for _ in range(spec.pop("calls", 1)):
                tasks.append(task(name, now, dur_ns, **{"step": step if stepped else None} | spec))
                now += dur_ns
        now += 250
    return staged_profile(tasks, **parts).select()


@pytest.fixture(scope="module")
def usual():
    return run()


def by_name(comparison):
    return {row["operator"]: row for row in comparison.operators}


def test_a_run_against_itself_shows_no_change(usual):
    comparison = compare(usual, run())
    assert comparison.time.total_ns.difference == 0 and not comparison.time.slower_than(0)
    assert {row["change_ns"] for row in [*comparison.operators, *comparison.collectives]} == {0}


def test_a_collective_is_named_by_its_recorded_op_and_not_by_its_kernel():
    exchange = task("ncclDevKernel_SendRecv", 0, 9, "communication")
    side = staged_profile([exchange], collectives=[{"task_id": 0, "op": "all_to_all", "start_ns": 0, "dur_ns": 9}])
    assert [row["operator"] for row in compare(side.select(), side.select()).collectives] == ["all_to_all"]


def test_a_planted_slowdown_comes_first_and_fails_the_gate_one_way(usual):
    base, slow = usual, run(OPERATORS | {"Add": 300})
    comparison = compare(base, slow)
    first = comparison.operators.page(0, 1)[0]
    assert (first["operator"], first["change_ns"], first["from_speed_ns"]) == ("Add", 200, 200)
    assert comparison.time.parts_ns["compute_ns"].difference == comparison.time.total_ns.difference == 200
    assert comparison.time.slower_than(19.9) and not comparison.time.slower_than(20)
    assert not compare(slow, base).time.slower_than(0)


def test_longer_captures_and_warm_up_steps_change_nothing(usual):
    comparison = compare(usual, run(steps=9, warm_up=10))
    assert comparison.time.total_ns.difference == 0
    assert {row["change_ns"] for row in [*comparison.operators, *comparison.collectives]} == {0}


@pytest.mark.parametrize("steps", [1, 2])
def test_the_wait_that_a_last_step_lacks_is_no_change(steps):
    time = compare(run(steps=steps), run(steps=9)).time
    assert (time.total_ns.base, time.total_ns.new, time.trimmed) == (750, 750, True)


def test_calls_are_told_from_time_per_call(usual):
    row = by_name(compare(usual, run(OPERATORS | {"Add": {"ns": 110, "calls": 2}})))["Add"]
    assert (row["from_calls_ns"], row["from_speed_ns"], row["remark"]) == (100, 20, "calls 1→2, each ×1.10")


def test_new_and_vanished_operators_and_changed_bounds_and_units():
    base = run({"A": {"ns": 9, "mac_ratio": 0.9}, "B": {"ns": 9, "unit": "AI_CORE"}, "Old": 9})
    new = run({"A": {"ns": 9, "vec_ratio": 0.9}, "B": {"ns": 9, "unit": "AI_CPU"}, "New": 9})
    remarks = {name: row["remark"] for name, row in by_name(compare(base, new)).items()}
    assert remarks == {"A": "cube→vector", "B": "to AI CPU", "Old": "vanished", "New": "new"}


def test_names_match_through_generated_suffixes():
    before = ["MatMul-op3", "trans_Cast_12", "Conv2D1", f"k_{'a1' * 16}_x"]
    after = ["MatMul-op71", "trans_Cast_9", "Conv2D17", f"k_{'b2' * 16}_x"]
    base, new = (run({name: {"ns": 10, "op_type": "Conv2D"} for name in names}) for names in (before, after))
    assert [row["remark"] for row in compare(base, new, "name").operators] == [""] * 4


@pytest.mark.parametrize("stepped", [True, False])
def test_a_change_within_the_spread_is_noise(stepped):
    base, new = (run(ops, jitter=5, stepped=stepped) for ops in (OPERATORS, OPERATORS | {"Add": 104, "MatMul": 500}))
    rows = by_name(compare(base, new))
    assert rows["Add"]["noise"] and not rows["MatMul"]["noise"]


def steps_of(lengths, **parts):
    """Whole steps of these lengths in ms, each one task, and then a last step."""
    starts = list(accumulate([0, *lengths]))
    tasks = [
        task("MatMul", at * MS, ms * MS, step=n)
        for n, (at, ms) in enumerate(zip(starts, [*lengths, lengths[-1]], strict=True))
    ]
    return staged_profile(tasks, **parts).select()


@pytest.mark.parametrize(
    ("base", "new", "noise", "sentence"),
    [
        (
            [75, 81, 78, 77],
            [82, 167, 110, 140],
            False,
            "one: 82.00 ms to 167.0 ms against 75.00 ms to 81.00 ms.",
        ),
        ([75, 81], [82, 167], False, "With only 2 new and 2 base, capture more to be sure."),
        ([75, 81, 78, 77, 79], [76, 167, 110, 140, 120, 130], False, "slower too often for chance"),
        ([75, 81, 78, 77], [76, 80, 79, 82], True, "may be noise"),
        ([75, 81, 78, 77], [79], True, "may be noise"),
        ([75], [82], False, "too few whole steps"),
    ],
)
def test_steps_are_told_from_noise_by_their_order(base, new, noise, sentence):
    base, new = steps_of(base), steps_of(new)
    comparison = compare(base, new)
    assert comparison.time.noise == by_name(comparison)["MatMul"]["noise"] == noise
    assert sentence in change_sentence(comparison.time).plain
    assert comparison.fails(1) and compare(new, base).time.noise == noise


def test_runs_that_differ_only_by_chance_are_seldom_called_different():
    chance = np.random.default_rng(0)
    pairs = (chance.lognormal(18, 0.3, (2, 6)).astype(int).tolist() for _ in range(1000))
    assert 0.02 < np.mean([StepSamples(base, new, slower=True).significant for base, new in pairs]) < 0.06


@pytest.mark.parametrize(("launched", "by"), [({"op_key": 1}, "operator"), ({}, "class")])
def test_different_chips_are_named_and_matched_by_what_they_share(launched, by):
    def on(chip, kernel):
        tasks = [task(kernel, 10, 30, **launched), task("copy_kernel", 40, 1, op_key=1)]
        return staged_profile(tasks, chip=Chip(chip), host_spans=[span("aten::mm", 0, 9, key=1)]).select()

    comparison = compare(on("H100", "nvjet_gemm"), on("MI300X", "Cijk_Alik"))
    assert (comparison.by, basis_notes(comparison)[0]) == (by, "The chips differ: H100 → MI300X.")
    assert compare(on("H100", "a"), on(None, "b")).by == "type"


def test_both_of_torch_npus_ways_to_launch_match_by_the_operator_around_them():
    def on(chip, call):
        calls = [span("aten::mm", 0, 9), span(call, 1, 7, key=1)]
        return staged_profile([task("MatMul", 10, 30, op_key=1)], chip=Chip(chip), host_spans=calls).select()

    assert list(by_name(compare(on("Ascend910A", "MatMul"), on("Ascend910B", "aclnnMm")))) == ["aten::mm"]


def test_without_steps_busy_time_is_judged():
    base, new = (staged_profile([task("a", 0, 10), task("b", start, 10)]).select() for start in (20, 9000))
    time = compare(base, new).time
    assert (time.basis, time.total_ns.base, time.total_ns.new) == ("busy time", 20, 20)


def test_accelerators_match_by_class_or_by_framework_operator():
    outer = span("aten::mm", 0, 9, key=1)
    ascend = staged_profile([task("MatMulV2", 10, 30, op_key=2)], host_spans=[outer, span("aclnnMm", 1, 2, key=2)])
    gpu = staged_profile(
        [task("ampere_sgemm_128x64", 10, 20, op_key=1)],
        host_spans=[outer],
        facts={"accelerator": "GPU", "runtime": "pytorch"},
    )
    for by, key in (("class", "matmul"), (None, "aten::mm")):
        rows = by_name(compare(ascend.select(), gpu.select(), by))
        assert {name: row["change_ns"] for name, row in rows.items()} == {key: -10}


def test_totals_compare_with_tasks():
    totals = staged_profile(op_totals=[{"op_type": "Add", "calls": 2, "total_ns": 30}]).select()
    tasks = staged_profile([task("Add", 0, 20), task("Add", 50, 20)]).select()
    comparison = compare(totals, tasks)
    assert (comparison.time.basis, by_name(comparison)["Add"]["change_ns"]) == ("operator time", 10)
    with pytest.raises(ProfileError, match="cannot be matched by shape"):
        compare(totals, tasks, "shape")


@pytest.mark.parametrize("component", ["allocator", "GE"])
def test_peak_memory_is_compared(component):
    base, new = (run(memory=[{"component": component, "time_ns": 1, "allocated_bytes": peak}]) for peak in (80, 100))
    assert compare(base, new).peak_memory_bytes.fraction == 0.25


def test_a_memset_that_a_matmul_launches_is_no_matmul():
    def run(memset_ns):
        tasks = [task("Memset (Device)", 10, memset_ns, "copy", op_key=1), task("gemm", 30, 20, op_key=1)]
        facts = {"accelerator": "GPU", "runtime": "pytorch"}
        return staged_profile(tasks, host_spans=[span("aten::addmm", 0, 9, key=1)], facts=facts).select()

    rows = by_name(compare(run(2), run(5), "class"))
    assert {name: row["change_ns"] for name, row in rows.items()} == {"fill": 3, "matmul": 0}
