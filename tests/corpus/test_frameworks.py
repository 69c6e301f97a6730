"""Real MindSpore and onert profiles, against the totals that their own profilers wrote."""

import csv
import json
import re

import pytest

from opscope_engine import open_profile
from tests.support.corpus import CORPUS

MINDSPORE, ONERT = CORPUS / "mindspore", CORPUS / "onert"
CPU_RUNS = [
    "cpu-2.0.0-graph-lenet-b32",
    "cpu-2.0.0-graph-lenet-b128",
    "cpu-2.9.0-graph-lenet",
    "cpu-2.9.0-pynative-lenet",
]
GPU_RUN = "gpu-2.2.14-int8-matmul"
TRACES = ["trace-0.1.0-resnet8", "trace-0.2.0-two-backends", "trace-0.2.0-two-sessions", "exec-time-with-trace-resnet8"]


@pytest.mark.parametrize(
    ("run", "type_file", "column", "scale", "ours"),
    [
        *((run, "cpu_op_type*", "total_compute_time", 1e6, "op_totals") for run in CPU_RUNS),
        (GPU_RUN, "gpu_op_type*", "total_time(us)", 1e3, "host_totals"),
        ("ascend-legacy-alexnet", "*_type.csv", "execution_time", 1e6, "host_totals WHERE contains(name, '-op')"),
    ],
)
def test_mindspore_totals_by_type_match_its_type_file(run, type_file, column, scale, ours):
    rows = csv.DictReader(next((MINDSPORE / run).rglob(type_file)).read_text().splitlines())
    profile = open_profile(MINDSPORE / run)
    totals = dict(profile.select().rows(f"SELECT op_type, sum(total_ns) FROM {ours} GROUP BY 1"))
    assert totals == pytest.approx({row["op_type"]: float(row[column]) * scale for row in rows}, rel=1e-5)
    assert not profile.other_runs


@pytest.mark.parametrize("run", [*CPU_RUNS, GPU_RUN])
def test_a_timeline_alone_gives_the_tasks_and_steps_of_its_folder(run):
    [timeline] = [*(MINDSPORE / run).rglob("*timeline_display*"), *(MINDSPORE / run).rglob("trace_view.json")]
    query = "SELECT step, op_type, count(*), sum(dur_ns) FROM tasks WHERE step IS NOT NULL GROUP BY ALL ORDER BY ALL"
    assert open_profile(timeline).select().rows(query) == open_profile(MINDSPORE / run).select().rows(query)


def test_gpu_kernels_and_their_launches():
    gpu = open_profile(MINDSPORE / GPU_RUN).select()
    assert gpu.rows("SELECT count(*), count(op_span_id), sum(dur_ns) FROM tasks") == [(330, 329, 3_864_156)]
    assert gpu.value("SELECT sum(device_tasks) FROM host_totals") == 996


def test_legacy_ascend_runs_and_steps():
    ascend = open_profile(MINDSPORE / "ascend-legacy-multistream").select()
    assert (ascend.device.compute_tasks, len(ascend.device.steps)) == (2817, 322)
    assert ascend.value("SELECT count(*) FROM collectives") == 322 * 11


def test_a_two_column_operator_table():
    table = open_profile(CORPUS / "ascend/ms-aicore-intermediate").select()
    assert table.rows("SELECT count(*), count(calls) FROM op_totals") == [(742, 0)]


@pytest.mark.parametrize("file", ["trace.chrome.json", "trace.table.md", "trace.json"])
@pytest.mark.parametrize("run", TRACES)
def test_onert_means_rounded_down_equal_its_summary(run, file):
    documents = json.loads("[" + (ONERT / run / "trace.json").read_text().replace("}{", "},{") + "]")
    theirs = [
        (label.rpartition("$")[2], entry["Avg_Time"], entry["Min_Time"], entry["Max_Time"])
        for document in documents
        for group, entries in document["Execution_Data"].items()
        for label, entry in entries.items()
        if group != "runtime"
    ]
    ours = open_profile(ONERT / run / file).select().rows("SELECT name, mean_ns, min_ns, max_ns FROM op_totals")
    assert sorted((re.search(r"\d+ \w+", name)[0], *(ns // 1000 for ns in times)) for name, *times in ours) == sorted(
        theirs
    )
