import os

import pytest

from opscope_engine import open_profile
from opscope_engine.analysis.costs import Curve, cost_table
from opscope_engine.analysis.structure.times import model_times
from opscope_engine.core.errors import ProfileError
from tests.support.frameworks import ONERT, onert_trace, write_files


def opened(folder, files, *only):
    return open_profile(write_files(folder, files, *only)).select()


@pytest.mark.parametrize(
    ("graph", "graph_lane", "mark", "lane"),
    [
        ("Graph", "runtime", "$", ""),
        ("$0 subg", "$0 sess, $0 subg", "@", "$0 sess, $0 subg, "),
        ("#0 model $0 subg", "$0 sess, #0 model $0 subg", "@", "$0 sess, #0 model $0 subg, "),
    ],
)
def test_each_naming_generation_gives_the_same_tasks(tmp_path, graph, graph_lane, mark, lane):
    trace = onert_trace(
        (graph, graph_lane, 100, 200),
        (f"{mark}0 Conv2D", f"{lane}acl_cl", 110, 150, "shape(1 8 8 3)", None, ")", "shape(16)"),
        (f"{mark}1 Permute", f"{lane}builtin", 150, 160),
        (graph, graph_lane, 300, 400),
        (f"{mark}0 Conv2D", f"{lane}acl_cl", 300, 300),
    )
    assert opened(tmp_path, {"any name": trace}).rows(
        "SELECT name, op_type, kind, stream, unit, step, dur_ns, input_shapes FROM tasks ORDER BY start_ns"
    ) == [
        ("@0 Conv2D", "Conv2D", "compute", "acl_cl", "GPU", 0, 40_000, "1,8,8,3;;;16"),
        ("@1 Permute", "Permute", "copy", "builtin", "CPU", 0, 10_000, None),
        ("@0 Conv2D", "Conv2D", "compute", "acl_cl", "GPU", 1, 0, None),
    ]


def test_a_sequence_is_not_charged_to_its_first_operator(tmp_path):
    trace = onert_trace(("Graph", "runtime", 1, 9), ("$3 Conv2D (+2)", "cpu", 2, 5), ("Empty OpSequence", "cpu", 6, 7))
    assert opened(tmp_path, {"t.json": trace}).rows("SELECT op_type FROM tasks") == [("Conv2D (+2)",)]


def test_control_flow_is_counted_once_and_its_subgraphs_are_no_steps(tmp_path):
    trace = onert_trace(
        ("$0 subg", "$0 sess, $0 subg", 100, 200),
        ("@0 Add", "$0 sess, $0 subg, cpu", 101, 105),
        ("@1 While", "$0 sess, $0 subg, builtin", 110, 190),
        ("$1 subg", "$0 sess, $1 subg", 120, 140),
        ("@0 Add", "$0 sess, $1 subg, cpu", 125, 135),
    )
    run = opened(tmp_path, {"t.json": trace})
    assert run.rows("SELECT name, step FROM tasks") == [("@0 Add (subgraph 0)", 0), ("@0 Add (subgraph 1)", 0)]
    assert run.rows("SELECT name, depth FROM host_spans") == [("$0 subg", 0), ("@1 While", 1), ("$1 subg", 2)]


def test_sessions_that_overlap_keep_their_own_steps(tmp_path):
    trace = onert_trace(
        ("$0 subg", "$0 sess, $0 subg", 100, 200),
        ("$0 subg", "$1 sess, $0 subg", 110, 190),
        ("@0 Add", "$1 sess, $0 subg, cpu", 120, 130),
        ("@0 Add", "$0 sess, $0 subg, cpu", 150, 160),
    )
    tasks = opened(tmp_path, {"t.json": trace}).rows("SELECT name, step FROM tasks")
    assert tasks == [("@0 Add (session 1)", 1), ("@0 Add (session 0)", 0)]


def test_the_steps_of_two_sessions_are_no_outliers_of_each_other(tmp_path):
    spans = []
    for step in range(6):
        lane, start = f"${step % 2} sess, $0 subg", 1000 * (step + 1)
        end = start + (10 if step % 2 else 900)
        spans += [("$0 subg", lane, start, end), ("@0 Add", f"{lane}, cpu", start, end)]
    run = opened(tmp_path, {"t.json": onert_trace(*spans)})
    assert (list(run.device.steps.marks.values()), run.device.steps.warm_up) == (["typical"], [])
    assert "900.0 µs in session 0, 10.00 µs in session 1" in run.profile.notes[0]
    assert model_times(run).total_ns == 3 * 910_000


def test_a_debug_build_gives_resident_memory(tmp_path):
    counter = {"name": "maxrss", "pid": "0", "tid": "", "ph": "C", "ts": "2", "args": {"value": "3"}}
    trace = onert_trace(("Graph", "runtime", 1, 9), ("$0 Add", "cpu", 2, 5), more=[counter, counter])
    assert opened(tmp_path, {"t.json": trace}).rows("SELECT time_ns, allocated_bytes FROM memory") == [(2000, 3072)]


def test_the_files_of_a_folder_are_one_run(tmp_path):
    run = opened(tmp_path, ONERT)
    assert (run.device.tasks, run.has("costs"), run.profile.other_runs) == (1, True, ())


def test_a_summary_of_several_documents_opens_alone(tmp_path):
    assert opened(tmp_path, ONERT, "trace.json").rows("SELECT name, calls, mean_ns FROM op_totals") == [
        ("@0 Conv2D (session 0)", None, 40_000),
        ("@0 Conv2D (session 1)", None, 7000),
    ]


def test_a_summary_cut_short_keeps_its_whole_documents(tmp_path):
    run = opened(tmp_path, {"trace.json": ONERT["trace.json"][:-9]})
    assert run.rows("SELECT mean_ns FROM op_totals") == [(40_000,)]
    assert "cut short" in run.profile.notes[0]


def test_the_markdown_tables_open_alone(tmp_path):
    run = opened(tmp_path, ONERT, "trace.table.md")
    assert run.rows("SELECT name, calls, total_ns, max_ns FROM op_totals") == [("@0 Conv2D", 2, 61_000, 40_000)]
    assert run.rows("SELECT step, total_ns FROM step_phases") == [(0, 45_000), (1, 26_000)]


def test_a_failed_run_gets_one_message(tmp_path):
    with pytest.raises(ProfileError, match=r"trace\.chrome\.json: the trace has no events"):
        opened(tmp_path, {"trace.chrome.json": onert_trace(), "trace.json": "", "trace.table.md": ""})


@pytest.mark.parametrize(
    ("pairs", "estimates"),
    [
        ({10000: 100, 100000: 1000, 200000: 1500}, {67072: 670, 4672: 47, 331264: 2156}),
        ({5000: 900, 6000: 300}, {5152: 809, 4672: 1096, 331264: 900}),
        ({60000: 10, 70000: 500}, {4672: 1, 67072: 356}),
        ({7: 42}, {1: 42, 10**9: 42}),
        ({520: 0, 600: 0}, {520: 0, 550: 1}),
    ],
)
def test_estimates_follow_the_schedulers_rule(pairs, estimates):
    curve = Curve("cpu", "Add", False, False, tuple(pairs), tuple(time_us * 1000 for time_us in pairs.values()))
    assert {size: curve.estimate_ns(size) / 1000 for size in estimates} == estimates


def test_the_cost_table_marks_the_fastest_the_unsupported_and_transfers(tmp_path):
    table = cost_table(opened(tmp_path, ONERT, "exec_time.json"), 67072)
    keys = ("op_type", "backend", "data_type", "estimate_ns", "fastest", "basis")
    assert [tuple(row[key] for key in keys) for row in table] == [
        ("Add", "ruy", "other", None, None, "unsupported"),
        ("Conv2D", "cpu", "other", 670_000, "no", "interpolated"),
        ("Conv2D", "ruy", "other", 356_000, "yes", "interpolated"),
        ("Conv2D", "cpu", "uint8", 42_000, "only", "one size only"),
        ("copy to ruy", "cpu", "other", 3000, None, "one size only"),
    ]


def test_of_several_cost_tables_the_newest_entry_counts(tmp_path):
    files = {"a.json": '{"cpu": {"Add": {"0": [[8, 1]]}}}', "b.json": '{"cpu": {"Add": {"0": [[8, 5], [9, 6]]}}}'}
    os.utime(write_files(tmp_path, files) / "b.json", (1, 1))
    assert open_profile(tmp_path).select().rows("SELECT bytes, dur_ns FROM costs") == [(8, 1000), (9, 6000)]
