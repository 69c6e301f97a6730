"""Every reader, on small samples of our own. A new sample is one line. OPSCOPE_FUZZ_ROUNDS makes the damage longer."""

import json
import os
from random import Random

import pytest

from opscope_engine import ProfileError, open_profile
from opscope_engine.core.options import Options
from tests.support import ascend, chrome
from tests.support.ascend import opened, rows_of, write
from tests.support.frameworks import MINDSPORE_ASCEND, MINDSPORE_CPU, MINDSPORE_GPU, ONERT, write_files
from tests.support.raw_capture import RawCapture
from tests.support.readers import check_sample, damaged

ROUNDS = int(os.environ.get("OPSCOPE_FUZZ_ROUNDS", "1"))


def file_of(content):
    return lambda path: write(path, content)


def folder_of(files):
    return lambda path: write_files(path, files)


def raw_capture(path):
    capture = RawCapture(path)
    for task in range(10):
        capture.kernel("add", 100 + 20 * task, 10, task=task)
    capture.finish()
    return path


SAMPLES = {
    "kernel table": (file_of(ascend.kernel_rows()), 3, 1_390_500),
    "ascend trace": (file_of(ascend.trace_text()), 4, 1_400_500),
    "ascend database": (ascend.write_database, 4, 1_400_500),
    "sqlite folders": (ascend.write_sqlite_folders, 1, 30),
    "raw capture": (raw_capture, 10, 100_000),
    "pytorch trace": (file_of(json.dumps({"traceEvents": chrome.training_step()})), 3, 55_250),
    "bare trace": (file_of(json.dumps([chrome.span("f", 10 * n, 4, "mine") for n in range(5)])), 5, 20_000),
    "mindspore cpu": (folder_of(MINDSPORE_CPU), 6, 800_100),
    "mindspore gpu": (folder_of(MINDSPORE_GPU), 3, 13_500),
    "mindspore ascend": (folder_of(MINDSPORE_ASCEND), 3, 550_000),
    "mindspore runs": (file_of(MINDSPORE_CPU["cpu_op_execute_timestamp_0.txt"].replace("\n", "\r\n")), 6, 800_100),
    "mindspore details": (file_of("\ufeff" + MINDSPORE_CPU["cpu_op_detail_info_0.csv"]), 6, 800_100),
    "mindspore types": (file_of(MINDSPORE_CPU["cpu_op_type_info_0.csv"]), 6, 800_100),
    "onert folder": (folder_of(ONERT), 1, 40_000),
    "onert trace": (file_of(ONERT["trace.chrome.json"]), 1, 40_000),
    "onert tables": (file_of(ONERT["trace.table.md"]), 2, 61_000),
    "onert summary": (file_of(ONERT["trace.json"]), None, 47_000),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_renamed_and_cut_short(name, tmp_path):
    write_sample, calls, total_ns = SAMPLES[name]
    check_sample(write_sample(tmp_path / "sample"), calls, total_ns, tmp_path)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_sample_gives_a_result_or_a_message(name, seed, tmp_path):
    SAMPLES[name][0](tmp_path / "sample")
    chance = Random(f"{name} {seed}")
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size)
    for path in chance.sample(files, min(len(files), 3)):
        path.write_bytes(damaged(path.read_bytes(), chance))
    try:
        with opened(tmp_path) as profile:
            assert not rows_of(profile, "tasks", rest="WHERE dur_ns < 0 OR name IS NULL")
            assert all(
                0 <= device.time.compute_ns <= device.time.window_ns for device in profile.devices if device.time
            )
    except ProfileError as error:
        assert str(tmp_path) in str(error)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_damaged_side_files_never_stop_the_tasks_from_opening(seed, tmp_path):
    exports = ascend.write_rank(tmp_path)
    write(exports / "communication.json", ascend.communication())
    write(exports / "communication_matrix.json", ascend.matrix())
    chance = Random(seed)
    for path in sorted(tmp_path.rglob("*.json")):
        path.write_bytes(damaged(path.read_bytes(), chance))
    write(exports / "kernel_details.csv", ascend.kernel_rows())
    assert opened(tmp_path).devices[0].tasks == 3


def test_no_secret_in_a_header_reaches_the_cache(tmp_path):
    environment = json.dumps({"API_TOKEN": "secret"})
    database = ascend.write_rank(tmp_path / "rank_ascend_pt") / "ascend_pytorch_profiler_2.db"
    ascend.write_database(database, META_DATA=["name value", ("ENV_VARIABLES", environment), ("key", '"secret"')])
    trace = chrome.write_trace(tmp_path / "trace.json", chrome.training_step(), env={"API_TOKEN": "secret"})
    for path in (database.parents[1], trace, write_files(tmp_path / "profiler", MINDSPORE_GPU)):
        with open_profile(path, Options(cache_dir=tmp_path / "cache")) as profile:
            [entry] = profile.entries
            assert "secret" not in repr(
                [entry.summary, *(rows_of(profile, table) for table in entry.summary.row_counts)]
            )
    assert not [path for path in (tmp_path / "cache").rglob("*.*") if b"secret" in path.read_bytes()]
