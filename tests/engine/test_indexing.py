import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import duckdb
import pytest

from opscope_engine import Options, find_runs, open_profile
from opscope_engine.core.errors import Cancelled
from opscope_engine.core.jobs import Job
from opscope_engine.core.options import MIB
from opscope_engine.ingest import indexing, pipeline
from opscope_engine.synthetic import JobSpec, write_job
from tests.support.terminal import heed_signals


@pytest.fixture
def options(tmp_path):
    return Options(cache_dir=tmp_path / "cache", threads=2)


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path / "job", JobSpec(ranks=6, steps=1, layers=1, files=("steps",)))


def kinds_in(folder):
    return [path.name.partition("-")[0] for path in folder.iterdir()]


def test_a_broken_rank_is_reported_and_the_rest_open(job, options):
    (job / "rank2_ascend_pt/ASCEND_PROFILER_OUTPUT/step_trace_time.csv").write_text("Step,Computing,Free,Stage\n")
    with open_profile(job, options) as profile:
        assert [device.rank for device in profile.devices] == [0, 1, 3, 4, 5]
        assert "rank2_ascend_pt" in profile.notes[0]


@pytest.mark.parametrize(
    ("threads", "memory_mib", "share"), [(8, 1024, (2, 256)), (8, 256, (8, 256)), (2, 4096, (1, 2048))]
)
def test_workers_share_the_threads_and_the_memory(job, options, tmp_path, monkeypatch, threads, memory_mib, share):
    shares = set()
    monkeypatch.setattr(
        indexing, "index_capture", lambda _, o, __: shares.add((o.threads, o.memory_limit_bytes // MIB))
    )
    limits = replace(options, threads=threads, memory_limit_bytes=memory_mib * MIB)
    indexing.index_captures(find_runs(job)[0].captures, limits, tmp_path)
    assert shares == {share}


def test_a_rank_too_large_for_its_share_of_the_memory_is_read_alone(job, options, monkeypatch):
    store = pipeline.store_capture

    def hungry(capture, folder, share):
        if capture.rank == 3 and share.memory_limit_bytes < options.memory_limit_bytes:
            raise duckdb.OutOfMemoryException
        return store(capture, folder, share)

    monkeypatch.setattr(pipeline, "store_capture", hungry)
    assert [device.rank for device in open_profile(job, options).devices] == list(range(6))


def test_a_cancelled_index_leaves_whole_entries_and_resumes_from_them(job, options):
    first = Job(lambda progress: progress.done == 2 and first.cancel())
    with pytest.raises(Cancelled):
        first.run(lambda: open_profile(job, options))
    kept = kinds_in(options.cache_dir)
    assert set(kept) == {"entry"}

    done = []
    Job(lambda progress: done.append(progress.done)).run(lambda: open_profile(job, options)).close()
    assert done == list(range(len(kept), 7))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_unfinished_or_temporary_file(tmp_path, options, stop):
    job = write_job(tmp_path / "job", JobSpec(ranks=32, steps=1, layers=1, files=("kernels",)))
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", "from opscope_tui.cli import main; main()", "index", job]
    environment = os.environ | {"OPSCOPE_CACHE_DIR": str(options.cache_dir), "TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, preexec_fn=heed_signals) as process:
        while process.poll() is None and not any(options.cache_dir.glob("entry-*")):
            time.sleep(0.01)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + stop
    assert set(kinds_in(options.cache_dir)) == {"entry"}
    assert kinds_in(temporary) == []
