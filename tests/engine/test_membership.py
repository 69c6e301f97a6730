"""Which captures are one job, and what its members are called."""

import gzip
import json

import pytest

from opscope_engine import find_runs, open_profile, open_run
from opscope_engine.analysis.cluster.straggler import find_stragglers
from opscope_engine.analysis.completeness import run_notes
from tests.support.chrome import span
from tests.support.driving import opscope
from tests.support.jobs import worker_events, write_kineto, write_workers, write_xla_host

START_US, SECOND_US = 10**9, 10**6


def labels(profile):
    return [device.label for device in profile.devices]


def stragglers(profile):
    return [labels(profile)[delay.member] for delay in find_stragglers(profile).stragglers]


@pytest.mark.parametrize(
    ("placed", "header", "names"),
    [
        ({}, lambda n: {}, ["device 0", "device 1"]),
        ({"pid": 77}, lambda n: {}, ["device 0", "device 1"]),
        ({"device": 0}, lambda n: {}, ["process 100", "process 101"]),
        ({"device": 0, "pid": 77}, lambda n: {"host_name": f"node{n}"}, ["host node0", "host node1"]),
    ],
)
def test_traces_with_no_rank_that_overlap_are_one_job(tmp_path, placed, header, names):
    for member in (0, 1):
        write_kineto(tmp_path / f"{'ba'[member]}.json", worker_events(member, **placed), **header(member))
    profile = open_profile(tmp_path)
    assert (labels(profile), stragglers(profile), profile.other_runs) == (names, names[1:], ())
    assert [device.rank for device in profile.devices] == [None, None]
    export = tmp_path.with_suffix(".json")
    assert opscope("export", tmp_path, export).status == 0
    again = open_profile(export)
    assert (labels(again), stragglers(again)) == (names, names[1:])


def test_members_on_like_devices_are_told_apart_in_sql_and_in_the_report(tmp_path):
    for member in (0, 1):
        write_kineto(tmp_path / f"{member}.json", worker_events(member, device=0))
    query = "SELECT member, sum(dur_ns) AS ns FROM tasks JOIN devices USING (member) WHERE kind = 'compute' GROUP BY 1"
    rows = open_profile(tmp_path).sql(query)
    assert {row["member"]: row["ns"] for row in rows} == {"process 100": 12_000_000, "process 101": 24_000_000}
    report = json.loads(opscope("report", tmp_path, "--format", "json").out)
    assert [device["label"] for device in report["devices"]] == ["process 100", "process 101"]
    assert (report["findings"][0]["rule"], report["findings"][0]["label"]) == ("straggler", "process 101")


def test_traces_with_no_rank_are_separate_runs_before_they_are_read_unless_they_overlap(tmp_path):
    for member in (0, 1):
        write_kineto(tmp_path / f"{member}.json", worker_events(member, START_US + 5 * SECOND_US * member))
    assert [run.name for run in find_runs(tmp_path)] == ["1.json", "0.json"]


def test_a_repeated_process_is_another_run(tmp_path):
    for name in ("trace.json", "copy.json.gz"):
        write_kineto(tmp_path / name, worker_events(0))
    profile = open_profile(tmp_path)
    assert (len(profile.devices), len(profile.other_runs)) == (1, 1)


def test_ranks_with_the_same_steps_on_different_clocks_are_one_job(tmp_path):
    write_workers(write_workers(tmp_path, [0]), [1], start_us=START_US + 2 * SECOND_US)
    profile = open_profile(tmp_path)
    assert stragglers(profile) == ["rank 1"]
    assert any("clocks" in note and "2.000 s" in note for note in run_notes(profile))


@pytest.mark.parametrize("unlike", [{"first_step": 4}, {"world_size": 4}])
def test_ranks_that_are_apart_in_time_and_did_other_work_are_separate_runs(tmp_path, unlike):
    write_workers(write_workers(tmp_path, [0]), [1], start_us=START_US + 2 * SECOND_US, **unlike)
    profile = open_profile(tmp_path)
    assert labels(profile) == ["rank 1"] and [run.ranks for run in profile.other_runs] == [{0}]


def test_ranks_of_other_world_sizes_are_separate_runs_before_they_are_read(tmp_path):
    write_workers(write_workers(tmp_path, [0]), [1], start_us=START_US + 3600 * SECOND_US, world_size=4)
    assert [run.ranks for run in find_runs(tmp_path)] == [{1}, {0}]


def test_a_rerun_that_lost_ranks_does_not_borrow_them_from_the_run_before(tmp_path):
    for name, ranks, start_us in (("old", range(4), START_US), ("new", range(2), START_US + 20 * SECOND_US)):
        for rank in ranks:
            write_kineto(tmp_path / f"{name}{rank}.json", worker_events(rank, start_us), rank, 4)
    profile = open_profile(tmp_path)
    assert labels(profile) == ["rank 0", "rank 1"] and [run.ranks for run in profile.other_runs] == [{0, 1, 2, 3}]


@pytest.mark.parametrize("ranked", [True, False])
def test_a_front_end_neither_displaces_nor_joins_the_workers(tmp_path, ranked):
    for member in (0, 1):
        write_kineto(tmp_path / f"worker{member}.json", worker_events(member), member if ranked else None)
    for name in ("host_50.async_llm.1.pt.trace.json.gz", "api_server.json"):
        write_kineto(tmp_path / name, [span("aten::empty", START_US + 5000, 30_000, pid=50)])
        profile = open_profile(tmp_path)
        assert [device.compute_tasks for device in profile.devices] == [3, 3]
        assert profile.other_runs_note == f"Not part of the run: {tmp_path / name} (front end)."
        assert open_run(profile.other_runs[0]).devices[0].tasks == 1
        (tmp_path / name).unlink()


@pytest.mark.parametrize(("name", "prefix"), [("merged-1.trace.json.gz", "[TP0{}] "), ("z.json", None)])
def test_a_merged_copy_does_not_double_or_displace_its_neighbours(tmp_path, name, prefix):
    events = [
        event | {"pid": f"{prefix.format(rank)}{event['pid']}"} if prefix else event
        for rank in (0, 1)
        for event in worker_events(rank)
    ]
    write_kineto(write_workers(tmp_path) / name, events, rank=0)
    profile = open_profile(tmp_path)
    assert [(device.rank, device.tasks) for device in profile.devices] == [(0, 6), (1, 6)]
    assert "(merged copy)" in profile.other_runs_note


def test_gzipped_twins_are_no_merged_copies(tmp_path):
    for path in list(write_workers(tmp_path).iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert [(run.ranks, run.companion) for run in find_runs(tmp_path)] == [({0, 1}, None)] * 2


def test_a_merged_trace_of_a_later_run_is_the_newest_run(tmp_path):
    write_kineto(write_workers(tmp_path) / "merged-2.json", worker_events(0, START_US + 100 * SECOND_US), rank=0)
    assert [run.name for run in find_runs(tmp_path)] == ["merged-2.json", tmp_path.name]


@pytest.mark.parametrize("name", ["capture_traces/bs_8_rank0.json", "recorded.json"])
def test_a_graph_recording_does_not_displace_a_rank(tmp_path, name):
    later_us = START_US + 100 * SECOND_US
    recording = [span("capture_8_FULL", later_us, 9, "user_annotation"), span("aten::mm", later_us + 1, 5)]
    write_kineto(write_workers(tmp_path) / name, recording, rank=0)
    assert [device.tasks for device in open_profile(tmp_path).devices] == [6, 6]


@pytest.mark.parametrize(
    ("names", "hosts"),
    [
        (["2026_01_02_03_04_05/ant", "2026_01_02_03_04_06/bee", "2026_01_01_00_00_00/ant"], ["host ant", "host bee"]),
        (["t1v-w-0", "t1v-w-1"], ["host t1v-w-0", "host t1v-w-1"]),
        (["before", "after"], ["device 0"]),
    ],
)
def test_the_hosts_of_one_xla_session_are_one_job(tmp_path, names, hosts):
    for name in names:
        write_xla_host(tmp_path / f"{name}.trace.json")
    profile = open_profile(tmp_path)
    assert (labels(profile), len(profile.other_runs)) == (hosts, len(names) - len(hosts))
