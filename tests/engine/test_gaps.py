import random

import pytest

from opscope_engine.analysis.gaps import find_gaps
from opscope_engine.analysis.host_activity import IdleCause
from opscope_engine.analysis.idle import gap_table, host_during, idle_summary, launch_delay
from opscope_engine.core.intervals import Span
from opscope_engine.domain.missing import Unavailable
from tests.support.staged import span, staged_profile, task

US = 1000


def one_gap(*host, launch_us=990, gap_us=900, linked=True):
    """The device idles from 100 µs on. The task that ends the gap is launched by aten::mm, in a call of 5 µs."""
    spans = [
        span("launch", 0, 5 * US, "runtime", key=1),
        span("aten::mm", (launch_us - 1) * US, 8 * US),
        span("launch", launch_us * US, 5 * US, "runtime", key=2),
        *host,
    ]
    tasks = [
        task("a", 10 * US, 90 * US, call_key=1),
        task("b", (100 + gap_us) * US, 50 * US, call_key=2 if linked else None),
    ]
    [gap] = gap_table(staged_profile(tasks, host_spans=spans).select())
    return gap


def during(name, from_us=110, to_us=900, category="runtime", **columns):
    return span(name, from_us * US, (to_us - from_us) * US, category, **columns)


CAUSES = {
    "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__": IdleCause.DATA_LOADING,
    "torch/utils/data/dataloader.py(626): __next__": IdleCause.DATA_LOADING,
    "mindspore/dataset/engine/iterators.py(145): __next__": IdleCause.DATA_LOADING,
    "cudaMalloc": IdleCause.ALLOCATING,
    "hipHostMalloc": IdleCause.ALLOCATING,
    "aclrtFreePhysical": IdleCause.ALLOCATING,
    "aclMallocMemInner": IdleCause.ALLOCATING,
    "_compile.compile_inner (dynamo_timed)": IdleCause.COMPILING,
    "cuModuleLoadData": IdleCause.COMPILING,
    "GraphCompile::CompileGraph": IdleCause.COMPILING,
    "GC": IdleCause.GARBAGE_COLLECTION,
    "hipDeviceSynchronize": IdleCause.SYNCHRONISING,
    "aclrtSynchronizeStreamWithTimeout": IdleCause.SYNCHRONISING,
    "CompiledFunctionBackward": IdleCause.LAUNCHING,
    "torch/_compile.py(22): inner": IdleCause.LAUNCHING,
    "SyncBatchNorm": IdleCause.LAUNCHING,
    "cudaMemcpyAsync": IdleCause.LAUNCHING,
    "aclopCompileAndExecute": IdleCause.LAUNCHING,
}


def test_the_call_that_fills_a_gap_gives_its_cause():
    """Each millisecond is as in `one_gap`."""
    tasks = [task("a", n * 1000 * US, 100 * US, call_key=n) for n in range(len(CAUSES) + 1)]
    spans = [span("launch", (n * 1000 - 10) * US, 5 * US, "runtime", key=n) for n in range(len(tasks))]
    spans += [span("aten::mm", (n * 1000 - 11) * US, 8 * US) for n in range(len(tasks))]
    spans += [during(name, n * 1000 + 110, n * 1000 + 900) for n, name in enumerate(CAUSES)]
    gaps = list(gap_table(staged_profile(tasks, host_spans=spans).select()))
    assert {gap["host_call"]: gap["cause"] for gap in gaps} == CAUSES
    assert [gap["dur_ns"] for gap in gaps] == [900 * US] * len(CAUSES)


def test_a_long_operator_compile_is_compiling():
    gap = one_gap(during("aclopCompileAndExecute", to_us=80_000), launch_us=80_090, gap_us=80_000)
    assert gap["cause"] == IdleCause.COMPILING


def test_a_late_launch_names_its_operator_and_delay():
    gap = one_gap()
    assert (gap["cause"], gap["host_call"], gap["delay_ns"]) == (IdleCause.LAUNCHING, "aten::mm", 10 * US)


def test_the_gap_after_a_synchronise_is_its_doing():
    gap = one_gap(during("cudaStreamSynchronize", 20, 103))
    assert (gap["cause"], gap["host_call"], gap["activity_ns"]) == (
        IdleCause.SYNCHRONISING,
        "cudaStreamSynchronize",
        3000,
    )


@pytest.mark.parametrize(("from_us", "to_us"), [(20, 80), (200, 205)])
def test_a_synchronise_that_did_not_drain_the_device_is_not_blamed(from_us, to_us):
    assert one_gap(during("cudaEventSynchronize", from_us, to_us))["cause"] == IdleCause.LAUNCHING


def test_a_blocking_copy_waits_before_its_synchronise():
    copy = [during("aten::copy_", 20, 112, "operator"), during("cudaMemcpyAsync", 21, 104)]
    assert one_gap(*copy, during("cudaStreamSynchronize", 105, 110))["cause"] == IdleCause.SYNCHRONISING


def test_what_fills_the_gap_outranks_the_synchronise_before_it():
    host = during("cudaStreamSynchronize", 20, 103), during("enumerate(DataLoader)#x", category="range")
    assert one_gap(*host)["cause"] == IdleCause.DATA_LOADING


def test_collecting_inside_the_loader_is_collecting():
    host = during("enumerate(DataLoader)#x", category="range"), during("GC", 150, 850, "gc", thread="gc")
    assert one_gap(*host)["cause"] == IdleCause.GARBAGE_COLLECTION


def test_a_thread_that_launches_nothing_causes_nothing():
    assert one_gap(during("cudaHostAlloc", thread="pinning"))["cause"] == IdleCause.LAUNCHING


def test_the_host_is_not_blamed_for_a_task_that_was_queued():
    gap = one_gap(during("cudaMalloc"), launch_us=50)
    assert (gap["cause"], gap["queued"], gap["host_call"]) == (IdleCause.UNKNOWN, True, None)


def test_a_long_pause_is_neither_slow_launching_nor_a_short_synchronise():
    host = during("cudaStreamSynchronize", 20, 103), during("train.py(9): save", 200, 70_000, "python")
    gap = one_gap(*host, launch_us=80_090, gap_us=80_000)
    assert (gap["cause"], gap["host_call"]) == (IdleCause.UNKNOWN, "train.py(9): save")


def test_with_no_launch_record_slow_launching_is_not_guessed():
    gap = one_gap(linked=False)
    assert (gap["cause"], gap["delay_ns"]) == (IdleCause.UNKNOWN, None)


def test_with_no_host_every_gap_is_unknown_and_has_its_step():
    tasks = [task("a", 0, 10, step=1), task("b", 30, 10, step=1), task("c", 100, 10, step=2)]
    selection = staged_profile(tasks).select()
    found = [(gap["dur_ns"], gap["cause"], gap["step"], gap["next_task"]) for gap in gap_table(selection)]
    assert found == [(60, "unknown", 1, "c"), (20, "unknown", 1, "b")]
    assert [gap["dur_ns"] for gap in gap_table(selection, most=1)] == [60]
    assert launch_delay(selection) is None


def test_totals_have_no_gaps():
    selection = staged_profile(op_totals=[{"op_type": "Add", "calls": 1, "total_ns": 5}]).select()
    assert isinstance(find_gaps(selection), Unavailable)


def test_frames_that_only_pass_time_on_give_way():
    frames = [span("main", 0, 100, "python"), span("load", 1, 98, "python"), span("read", 10, 30, "python")]
    selection = staged_profile([task("a", 0, 1)], host_spans=frames).select()
    calls = host_during(selection, Span(20, 60))
    assert [(call["name"], call["covered_ns"]) for call in calls] == [("load", 40), ("read", 20)]


@pytest.mark.parametrize("seed", range(6))
def test_causes_add_up_to_idle_in_any_step_or_range(seed):
    chance = random.Random(seed)
    names = ["cudaMalloc", "cudaStreamSynchronize", "GC", "enumerate(DataLoader)#x", "launch", "launch"]
    spans = [
        span(chance.choice(names), chance.randrange(5000), chance.randrange(80), "runtime", f"t{key % 3}", key=key)
        for key in range(150)
    ]
    starts = sorted(chance.randrange(5000) for _ in range(100))
    tasks = [task("k", at, chance.randrange(40), call_key=chance.randrange(200), step=at // 2000) for at in starts]
    whole = staged_profile(tasks, host_spans=spans).select()
    for selection in (whole, whole.in_step(1), whole.in_span(Span(777, 3333)), whole.in_span(Span(-50, 9000))):
        by_cause = {cause: find_gaps(selection).caused_by(cause).time for cause in IdleCause}
        assert sum(time.length_ns for time in by_cause.values()) == selection.time.idle_ns
        assert sum(gap["dur_ns"] for gap in gap_table(selection)) == idle_summary(selection).idle_ns
        named = (gap["dur_ns"] for gap in gap_table(selection, IdleCause.ALLOCATING) if gap["host_call"])
        assert sum(named) == by_cause[IdleCause.ALLOCATING].length_ns


def test_a_step_traces_wait_for_data_is_a_cause_with_no_host_calls():
    tasks = [task("MatMul", start * US, 50 * US, step=step) for step, start in ((0, 0), (1, 80), (1, 140))]
    phases = [
        {"step": 0, "start_ns": 0, "total_ns": 50 * US},
        {"step": 1, "start_ns": 80 * US, "total_ns": 110 * US, "data_wait_ns": 30 * US},
    ]
    idle = idle_summary(staged_profile(tasks, step_phases=phases).select())
    assert {one.cause: one.idle_ns for one in idle.causes} == {
        IdleCause.DATA_LOADING: 30 * US,
        IdleCause.UNKNOWN: 10 * US,
    }


@pytest.mark.parametrize(("scatter_us", "cause"), [(0, IdleCause.LAUNCHING), (20, IdleCause.UNKNOWN)])
def test_a_fixed_lag_behind_the_launch_is_not_a_queue(scatter_us, cause):
    starts = [(1000 * n + 30 * (n * n % 7)) * US for n in range(1, 31)]
    tasks = [task("a", start, 800 * US, call_key=n) for n, start in enumerate(starts)]
    calls = [
        span("launch", start - (400 + scatter_us * n) * US, 5 * US, "runtime", key=n) for n, start in enumerate(starts)
    ]
    assert {gap["cause"] for gap in gap_table(staged_profile(tasks, host_spans=calls).select())} == {cause}


def test_launches_that_go_on_during_a_wait_are_not_held_up_by_it():
    starts = [0, 200 * US, 400 * US, 1000 * US]
    tasks = [task("a", start, 100 * US, call_key=n) for n, start in enumerate(starts)]
    calls = [span("launch", start - 10 * US, 5 * US, "runtime", "queue", key=n) for n, start in enumerate(starts)]
    wait = during("aclrtSynchronizeStream", 50, 510, thread="queue")
    gaps = gap_table(staged_profile(tasks, host_spans=[*calls, wait]).select())
    assert [gap["cause"] for gap in gaps] == [IdleCause.SYNCHRONISING, IdleCause.LAUNCHING, IdleCause.LAUNCHING]


def test_with_no_framework_a_gap_names_the_call_around_the_launch():
    calls = [span("aclnnAdd", 980 * US, 20 * US, "runtime"), span("launch", 990 * US, 5 * US, "runtime", key=1)]
    tasks = [task("a", 0, 100 * US), task("b", 1000 * US, 50 * US, call_key=1)]
    [gap] = gap_table(staged_profile(tasks, host_spans=calls, facts={"runtime": "msprof"}).select())
    assert gap["host_call"] == "aclnnAdd"
