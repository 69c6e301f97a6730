"""Indexing on a real Dask scheduler and workers, all on loopback."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from itertools import count

import pytest
from distributed import LocalCluster
from msgspec.structs import replace

from opscope_engine import Options, ProfileError, find_runs
from opscope_engine.core.jobs import Job
from opscope_engine.ingest import remote
from opscope_engine.ingest.remote import index_remotely
from opscope_engine.store.cache import Cache
from opscope_engine.store.parquet import Entry
from opscope_engine.synthetic import JobSpec, SlowRank, write_job
from tests.support.driving import opscope

LOOPBACK = "127.0.0.1"


def local_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host=LOOPBACK,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
        worker_dashboard_address=None,
    )


@pytest.fixture(scope="module")
def address():
    with local_cluster(workers=1) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path / "cache"))
    return Options()


@pytest.fixture
def captures(tmp_path):
    return find_runs(write_job(tmp_path / "job", JobSpec(ranks=3, steps=1, layers=1, files=("steps",))))[0].captures


def worker_process(address, folder):
    arguments = ["--host", LOOPBACK, "--nthreads", "1", "--no-nanny", "--no-dashboard", "--local-directory", folder]
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--dashboard-address", f"{LOOPBACK}:0"]
    return subprocess.Popen([*command, *arguments], stderr=subprocess.DEVNULL)


def test_the_report_is_the_same_though_a_worker_is_killed_midway(tmp_path, options):
    spec = JobSpec(ranks=4, layers=1, slow_rank=SlowRank(3), files=("kernels", "communication"))
    job = write_job(tmp_path / "job", spec)
    with local_cluster(workers=0) as cluster, ExitStack() as stack:
        workers = [stack.enter_context(worker_process(cluster.scheduler_address, tmp_path)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        cluster.wait_for_workers(2, timeout=120)
        killer = Job(lambda progress: progress.done == 1 and workers[0].kill())
        results = killer.run(lambda: index_remotely(find_runs(job)[0].captures, options, cluster.scheduler_address))
        assert workers[0].poll() is not None
    assert [entry.summary.facts.rank for [entry] in results] == list(range(4))

    written = {entry.folder: entry.folder.stat().st_ino for [entry] in results}
    remotely, locally = (opscope("report", job, "--format", "json", *more).out for more in ((), ("--no-cache",)))
    assert json.loads(remotely) == json.loads(locally)
    assert {path: path.stat().st_ino for path in written} == written


def test_a_second_call_sends_only_what_is_missing(address, captures, options):
    index_remotely(captures[:2], options, address)
    done = []
    results = Job(lambda progress: done.append(progress.done)).run(lambda: index_remotely(captures, options, address))
    assert done == [2, 3]
    assert all(isinstance(entry, Entry) for [entry] in results)


def test_the_command_reports_a_broken_rank_and_indexes_the_rest(address, captures, options):
    captures[1].having("step_trace_time")[0].path.write_text("Step,Computing,Free,Stage\n")
    outcome = opscope("index", captures[0].path.parent, "--scheduler", address)
    assert (outcome.status, outcome.out) == (0, "2 captures in the cache.\n")
    assert "rank1_ascend_pt" in outcome.err


def test_a_worker_that_cannot_see_the_files_says_so(address, captures, options, tmp_path):
    [result] = index_remotely([replace(captures[0], path=tmp_path / "unmounted")], options, address)
    assert "the worker cannot see it" in str(result)


@pytest.mark.parametrize(("misses", "outcome"), [(3, "[Entry("), (10**9, "Share that folder")])
def test_an_entry_that_is_slow_to_appear_is_waited_for(address, captures, options, monkeypatch, misses, outcome):
    looks = count()

    class RemembersNotFound(Cache):
        def load(self, name):
            return super().load(name) if next(looks) > misses else None

    monkeypatch.setattr(remote, "Cache", RemembersNotFound)
    monkeypatch.setattr(remote, "_POLL_S", 0.01)
    monkeypatch.setattr(remote, "UNSEEN_TIMEOUT_S", 60 if misses == 3 else 0.05)
    assert outcome in str(index_remotely(captures[:1], options, address)[0])


def test_a_worker_of_another_version_is_refused(captures, options):
    with pytest.raises(ProfileError, match="another version"):
        remote._index_here(captures[0], options, "other")


def test_a_scheduler_with_no_workers_is_given_up_on(captures, options, monkeypatch):
    monkeypatch.setattr(remote, "WORKERLESS_TIMEOUT_S", 0.1)
    with local_cluster(workers=0) as cluster, pytest.raises(ProfileError, match="no worker"):
        index_remotely(captures, options, cluster.scheduler_address)


def test_a_scheduler_that_goes_away_is_an_error_and_no_hang(captures, options):
    with local_cluster(workers=1) as cluster, pytest.raises(ProfileError, match="stopped answering"):
        closer = Job(lambda progress: progress.done == 0 and cluster.close())
        closer.run(lambda: index_remotely(captures, options, cluster.scheduler_address))


@pytest.mark.parametrize("accepts", [False, True])
def test_a_scheduler_that_does_not_answer_is_named(captures, options, monkeypatch, accepts):
    monkeypatch.setattr(remote, "CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as silent:
        silent.bind((LOOPBACK, 0))
        if accepts:
            silent.listen()
        with pytest.raises(ProfileError, match=rf"No Dask scheduler answers at tcp://{LOOPBACK}"):
            index_remotely(captures, options, f"tcp://{LOOPBACK}:{silent.getsockname()[1]}")


@pytest.mark.parametrize("malformed", [LOOPBACK, f"{LOOPBACK}:port", f"bogus://{LOOPBACK}:1"])
def test_a_malformed_address_is_refused(captures, options, malformed):
    with pytest.raises(ProfileError, match="Give it as tcp://HOST:PORT"):
        index_remotely(captures, options, malformed)


def test_a_worker_is_not_taken_for_the_scheduler(captures, options):
    with local_cluster(workers=1) as cluster, pytest.raises(ProfileError, match="is a Dask worker"):
        index_remotely(captures, options, cluster.workers[0].address)


def test_without_dask_the_message_says_what_to_install(address, captures, options, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ProfileError, match="pip install distributed"):
        index_remotely(captures, options, address)
