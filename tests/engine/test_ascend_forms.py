"""The trace, database and sqlite forms, and how the forms of one run combine."""

import json
import sqlite3
from contextlib import closing

import pytest

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import Options
from opscope_engine.domain.activity import TimeSplit
from opscope_engine.formats import sqlite
from opscope_engine.query.opening import open_profile
from opscope_engine.store import sliced_tree
from opscope_engine.store.call_tree import SPAN_BYTES
from tests.support.ascend import (
    ADD,
    ALL_REDUCE,
    EPOCH_NS,
    EPOCH_US,
    GROUP,
    MATMUL,
    at,
    kernel_rows,
    opened,
    rows_of,
    trace_text,
    write,
    write_database,
    write_rank,
    write_sqlite,
    write_sqlite_folders,
)

TIME = TimeSplit(1_419_787, 1_290_500, 100_000, 80_000, 10_000, 39_287)


def write_forms(folder, *forms):
    exports = write_rank(folder)
    if "csv" in forms:
        write(exports / "kernel_details.csv", kernel_rows())
    if "trace" in forms:
        write(exports / "trace_view.json", trace_text())
    if "db" in forms:
        write_database(exports / "ascend_pytorch_profiler_2.db")
    return exports


@pytest.mark.parametrize(
    ("forms", "source", "used"),
    [
        ("trace", "auto", "trace"),
        ("db", "auto", "db"),
        ("csv trace", "auto", "csv"),
        ("csv db trace", "auto", "csv"),
        ("csv db trace", "trace", "trace"),
    ],
)
def test_each_task_counts_once_and_knows_its_launch(forms, source, used, tmp_path):
    write_forms(tmp_path, *forms.split())
    profile = opened(tmp_path, source=source)
    selection, [device] = profile.select(), profile.devices
    assert selection.facts.form == used
    assert ["both are shown as AI_CORE" in note for note in profile.notes] == [True] * (forms == "trace")
    assert (device.compute_tasks, device.communication_tasks, device.copy_tasks, device.time) == (2, 1, 1, TIME)
    assert selection.rows("""
        SELECT tasks.name, tasks.step, call.name, call.level, op.name FROM tasks
        JOIN host_spans call ON call.span_id = call_span_id LEFT JOIN host_spans op ON op.span_id = op_span_id
        ORDER BY tasks.start_ns""") == [
        (MATMUL, 7, "launch", "node", "aten::mm"),
        ("MEMCPY_ASYNC", 7, "aclrtMemcpyAsync", "acl", None),
    ]
    assert selection.rows("SELECT name, group_name, group_ranks, match_key, bytes, dtype FROM collectives") == [
        (ALL_REDUCE, GROUP, [0, 2], f"{ALL_REDUCE}@{GROUP}", 1024, "BFP16")
    ]
    assert selection.rows("SELECT name, value FROM samples") == [("core_mhz", 1650)]


@pytest.mark.parametrize("form", ["trace", "db"])
def test_host_spans_are_alike_in_both_forms(form, tmp_path):
    write_forms(tmp_path, form)
    selection = opened(tmp_path).select()
    assert selection.rows("SELECT name, category, depth FROM host_spans ORDER BY start_ns") == [
        ("ProfilerStep#7", "step", 0),
        ("nn.Module: Linear_0", "module", 1),
        ("aten::mm", "operator", 2),
        ("launch", "runtime", 3),
        ("aclrtMemcpyAsync", "runtime", 1),
        ("MmBackward0", "operator", 1),
        ("Optimizer.step#SGD.step", "range", 1),
        ("GC", "gc", 1),
        ("load batch", "range", 1),
    ]
    assert selection.rows("""
        SELECT backward.name, forward.input_shapes, forward.call_stack
        FROM host_spans backward JOIN host_spans forward ON forward.span_id = backward.forward_id""") == [
        ("MmBackward0", "8,1024;1024,64", "model.py(3): forward\ntrain.py(9): main")
    ]


def test_a_trace_takes_its_details_from_the_table(tmp_path):
    write_forms(tmp_path, "csv", "trace")
    tasks = rows_of(opened(tmp_path, source="trace"), "tasks", "unit, bound, input_shapes", f"WHERE name = '{ADD}'")
    assert tasks == [("AI_VECTOR_CORE", "mte", "8,64;")]


def test_a_database_gives_counters_in_the_units_of_the_table(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 2)
    profile = opened(write_database(tmp_path / "msprof_1.db"))
    assert rows_of(profile, "counters", "aic_mac_ratio, aicore_time_us") == [(0.875, 1000.4)]
    assert rows_of(profile, "tasks", "device, op_type, unit, block_dim", "WHERE kind = 'compute'") == [
        (4, "MatMulV2", "AI_CORE", 20),
        (4, "Add", "AI_VECTOR_CORE", None),
    ]
    assert profile.devices[0].chip.name == "Ascend910B"
    assert [path.name for path in tmp_path.iterdir()] == ["msprof_1.db"]


@pytest.mark.parametrize("batch_rows", [1, 2, 4])
def test_reals_in_a_database_keep_their_digits(tmp_path, monkeypatch, batch_rows):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", batch_rows)
    rounded_ns = int(float(EPOCH_NS + 123_456))
    clock = [(4, EPOCH_NS, 1650), (4, float(rounded_ns), 800.5), (4, EPOCH_NS + 10**6, float("inf"))]
    profile = opened(write_database(tmp_path / "msprof_1.db", AICORE_FREQ=["deviceId timestampNs freq", *clock]))
    assert rows_of(profile, "samples", "time_ns, value") == [
        (EPOCH_NS, 1650),
        (rounded_ns, 800.5),
        (EPOCH_NS + 10**6, None),
    ]


def test_a_framework_call_whose_time_is_no_number_is_left_out(tmp_path):
    path = write_database(tmp_path / "msprof_1.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE PYTORCH_API SET startNs = 'N/A' WHERE rowid = 4")
        db.execute("UPDATE PYTORCH_API SET endNs = '' WHERE rowid = 5")
    kept = "WHERE category IN ('step', 'module', 'operator') OR prefix(name, 'Optimizer') ORDER BY start_ns"
    assert rows_of(opened(path), "host_spans", "category, start_ns, dur_ns", kept) == [
        ("step", EPOCH_NS, 2_000_000),
        ("module", EPOCH_NS + 5000, 60_000),
        ("operator", EPOCH_NS + 10_000, 50_000),
    ]


def test_a_level_0_table_takes_units_and_copies_from_task_time(tmp_path):
    write(
        tmp_path / "a.csv", [["Op Name", "Task Start Time(us)", "Task Duration(us)"], [ADD, at(0), 9], [ADD, at(20), 9]]
    )
    header = ["kernel_name", "kernel_type", "stream_id", "task_time(us)", "task_start(us)"]
    tasks = [[ADD, "KERNEL_AIVEC", 2, 9, at(0.03)], ["N/A", "MEMCPY_ASYNC", 2, 5, at(10)]]
    tasks += [["N/A", "EVENT_WAIT", 2, 1, at(16)], [ADD, "KERNEL_AICPU", 3, 9, at(20)]]
    write(tmp_path / "b.csv", [header, *tasks])
    assert rows_of(opened(tmp_path), "tasks", "kind, unit, stream, start_ns", "ORDER BY start_ns") == [
        ("compute", "AI_VECTOR_CORE", "2", EPOCH_NS),
        ("copy", None, "2", EPOCH_NS + 10_000),
        ("compute", "AI_CPU", "3", EPOCH_NS + 20_000),
    ]


def test_sqlite_folders_give_kernels_launches_scene_and_workspace(tmp_path):
    write_sqlite_folders(tmp_path)
    selection = opened(tmp_path).select()
    assert selection.rows("SELECT device, start_ns, unit, op_state, bound, workspace_bytes, launch_ns FROM tasks") == [
        (3, EPOCH_NS + 1000, "AI_CORE", "dynamic", "cube", 4096, EPOCH_NS + 100)
    ]
    assert (selection.facts.form, selection.facts.settings) == ("db", {"scene": "single operator"})


def test_sqlite_folders_give_a_communication_op_from_the_pieces_on_its_main_stream(tmp_path):
    pieces = [
        (ALL_REDUCE, 1, 7000, 100),
        (ALL_REDUCE, 1, 7400, 100),
        (ALL_REDUCE, 0, 7000, 900),
        (ALL_REDUCE, 1, -1, 0),
    ]
    write_sqlite(
        write_sqlite_folders(tmp_path) / "device_3" / "sqlite" / "hccl_single_device.db",
        HCCLTaskSingleDevice=["op_name is_master timestamp duration", *pieces],
    )
    ops = rows_of(opened(tmp_path), "collectives", "op, start_ns, dur_ns")
    assert ops == [("all_reduce", EPOCH_NS + 2000, 500)]


def test_a_database_that_is_still_open_is_read_with_its_log(tmp_path):
    path = write_database(tmp_path / "profile" / "msprof_1.db")
    options = Options(cache_dir=tmp_path / "cache")
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        assert open_profile(path, options).devices[0].compute_tasks == 2
        writer.execute("DELETE FROM COMPUTE_TASK_INFO WHERE globalTaskId = 3")
        profile = open_profile(path, options)
        assert profile.devices[0].compute_tasks == 1 and "write-ahead log" in profile.notes[0]


def test_a_table_that_lost_its_starts_gives_way_to_a_trace(tmp_path):
    write(
        write_forms(tmp_path, "trace") / "kernel_details.csv", "Name,Start Time(us),Duration(us)\nAdd,1.73641E+15,2\n"
    )
    profile = opened(tmp_path)
    assert (profile.select().facts.form, profile.devices[0].time) == ("trace", TIME)
    assert "a spreadsheet rounded" in profile.notes[0]


def test_a_form_that_is_asked_for_must_be_there(tmp_path):
    write_forms(tmp_path, "csv", "trace")
    with pytest.raises(ProfileError, match=r"no profiler database for --source db\. It has: csv, trace\."):
        opened(tmp_path, source="db")


@pytest.mark.parametrize("broken", ["kernel_details.csv", "ascend_pytorch_profiler_2.db", "memory_record.csv"])
def test_a_broken_file_gives_way_to_the_others(broken, tmp_path):
    write(write_forms(tmp_path, "csv", "db", "trace") / broken, "not what the name says")
    profile = opened(tmp_path)
    assert profile.devices[0].time == TIME
    [note] = profile.notes
    assert note.startswith(f"{broken} could not be read, and was left out: ")


def test_a_loose_trace_of_another_run_is_not_merged(tmp_path):
    write(tmp_path / "k.csv", kernel_rows())
    write(tmp_path / "t.json", trace_text().replace(str(EPOCH_US)[:8], "17000000"))
    profile = opened(tmp_path)
    assert not profile.select().has("host_spans")
    assert "from another run" in profile.notes[0]


def test_iterations_of_a_graph_are_steps(tmp_path):
    def event(name, start, dur, cat=None, **args):
        return {
            "ph": "X",
            "pid": 3,
            "tid": int(bool(cat)),
            "name": name,
            "ts": start,
            "dur": dur,
            "cat": cat,
            "args": args,
        }

    named = {"ph": "M", "name": "process_name", "pid": 3, "args": {"name": "Ascend Hardware"}}
    for number, start in ((1, 1000), (2, 2000)):
        events = [
            event("Iteration", start, 500, "Iteration Time", **{"Iteration ID": number}),
            event("FP_BP", start + 10, 300, "FP_BP Time", **{"Iteration ID": number}),
            event("Default/Add-op1", start + 20, 100, **{"Task Type": "AI_CORE"}),
        ]
        for name in ("msprof", "task_time"):
            write(tmp_path / "device_0" / "timeline" / f"{name}_0_1_{number}.json", json.dumps([named, *events]))
    profile = opened(tmp_path)
    assert rows_of(profile, "tasks", "step, op_type") == [(1, "Add"), (2, "Add")]
    assert rows_of(profile, "step_phases", "step, total_ns, data_wait_ns, forward_backward_ns", "ORDER BY 1") == [
        (1, 500_000, None, 300_000),
        (2, 500_000, 510_000, 300_000),
    ]


def test_a_database_with_both_spellings_counts_blocks_in_block_num(tmp_path):
    path = write_database(tmp_path / "msprof_1.db")
    with closing(sqlite3.connect(path)) as db:
        db.execute("ALTER TABLE COMPUTE_TASK_INFO ADD COLUMN blockDim DEFAULT 7")
    assert rows_of(opened(path), "tasks", "block_dim", f"WHERE name = '{MATMUL}'") == [(20,)]


@pytest.mark.parametrize("source", ["csv", "trace"])
def test_the_expert_exchange_is_communication_in_either_of_two_forms(source, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.ascend.MATMUL", "MoeDistributeDispatchV2")
    write(tmp_path / "kernel_details.csv", [[c if c != "MatMulV2" else "N/A" for c in row] for row in kernel_rows()])
    write(tmp_path / "trace_view.json", trace_text())
    profile = opened(tmp_path, source=source)
    assert rows_of(profile, "collectives", "op", "ORDER BY start_ns") == [("all_to_all",), ("all_reduce",)]
    assert not any("lacks" in note for note in profile.notes)


@pytest.mark.parametrize("has_group", [True, False])
def test_an_all_gathers_size_is_its_output(has_group, tmp_path):
    folder = write_rank(tmp_path) if has_group else tmp_path
    write(folder / "trace_view.json", trace_text().replace("allReduce", "allGather"))
    profile = opened(tmp_path)
    assert rows_of(profile, "collectives", "bytes") == [(2048 if has_group else 1024,)]
    assert any("one rank's share" in note for note in profile.notes) != has_group


def test_a_database_with_more_host_calls_than_fit_in_memory_gives_the_same_tables(tmp_path, monkeypatch):
    path = write_database(tmp_path / "msprof_1.db")
    whole = opened(path)
    monkeypatch.setattr(sliced_tree, "_SLICE_SHARE", 4.5 * SPAN_BYTES / Options().memory_limit_bytes)
    monkeypatch.setattr(sliced_tree, "CallTree", None)
    sliced = opened(path)
    for table in ("host_spans", "launches", "tasks"):
        assert rows_of(sliced, table) == rows_of(whole, table)


@pytest.mark.parametrize(
    ("last_row", "expected"),
    [([(3, 1, 0)], 0), ([(3, 1, 0.5)], 0.5), ([(3, 1, None)], None), ([], None)],
    ids=["zero", "value", "null", "absent"],
)
def test_a_counter_is_zero_only_where_the_database_says_so(tmp_path, monkeypatch, last_row, expected):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 3)
    path = write_database(tmp_path / "msprof_1.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("INSERT INTO STRING_IDS VALUES (900, 'aic_mac_ratio'), (901, 'aiv_vec_ratio')")
        db.execute("DELETE FROM TASK_PMU_INFO")
        db.executemany("INSERT INTO TASK_PMU_INFO VALUES (?, 900 + ?, ?)", [(0, 0, 1), (0, 1, 0), (3, 0, 0), *last_row])
    assert rows_of(opened(path), "counters", "aic_mac_ratio, aiv_vec_ratio") == [(1, 0), (0, expected)]
