import errno
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import duckdb
import pytest

from opscope_engine import Options, ProfileError, find_runs, open_profile, open_run
from opscope_engine.domain.summary import Facts, Group, Summary, summary_from_json, summary_to_json
from opscope_engine.store import activity, cache
from opscope_engine.store.cache import Cache
from opscope_engine.store.database import Queries
from opscope_engine.synthetic import JobSpec, write_job
from tests.support.driving import opscope
from tests.support.kernels import write_kernels


@pytest.fixture
def options(tmp_path):
    return Options(cache_dir=tmp_path / "cache")


@pytest.fixture
def table(tmp_path):
    return write_kernels(tmp_path / "profile" / "kernels.csv")


def entries_in(options):
    return set(options.cache_dir.glob("entry-*"))


def entry_of(path, options):
    with open_profile(path, options) as profile:
        return profile.entries[0].folder.parent


def rewrite_unnoticeably(path, change):
    """As `cp -p` or `rsync -t` would."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(path)
    path.write_bytes(change(path.read_bytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def total_ns(path, options):
    with open_profile(path, options) as profile:
        return profile.select().value("SELECT sum(dur_ns) FROM tasks")


def test_a_second_open_reads_only_the_private_entry(table, options, monkeypatch):
    cold = open_profile(table, options)
    monkeypatch.delattr("opscope_engine.readers.ascend.read")
    assert open_profile(table, options).entries == cold.entries
    assert {stat.S_IMODE(p.stat().st_mode) for p in (options.cache_dir, cold.entries[0].folder.parent)} == {0o700}


def test_a_changed_profile_is_read_again(table, options):
    assert total_ns(table, options) == 1_900_000
    write_kernels(table, steps=3)
    assert total_ns(table, options) == 2_850_000


def test_a_file_replaced_with_the_same_size_and_time_is_read_again(table, options):
    def names():
        return open_profile(table, options).select().value("SELECT list(name) FROM tasks")

    name = names()[0]
    rewrite_unnoticeably(table, lambda content: content.replace(name.encode(), name.swapcase().encode()))
    assert names()[0] == name.swapcase()


@pytest.mark.parametrize("name", ["summaries.jsonl", "0/tasks.parquet"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b'{"foreign": 1}'),
        lambda path: path.write_bytes(path.read_bytes().replace(b"1", b"2")),
        lambda path: rewrite_unnoticeably(path, lambda content: bytes(len(content))),
    ],
)
def test_a_damaged_entry_is_rebuilt(table, options, name, damage):
    first = open_profile(table, options)
    damage(first.entries[0].folder.parent / name)
    again = open_profile(table, options)
    assert again.entries == first.entries and again.select().value("SELECT sum(dur_ns) FROM tasks") == 1_900_000


def test_an_entry_whose_end_was_lost_in_a_crash_is_rebuilt(table, options, monkeypatch):
    fstat = os.fstat
    monkeypatch.setattr(os, "fstat", lambda file: os.stat_result(tuple(fstat(file)), {"st_ctime_ns": 0}))
    rewrite_unnoticeably(entry_of(table, options) / "0/tasks.parquet", lambda content: content[:-100] + bytes(100))
    assert total_ns(table, options) == 1_900_000


@pytest.mark.parametrize("side_file", ["profiler_info_0.json", "memory_record.csv", "communication.json"])
def test_a_file_that_could_not_be_opened_once_is_not_remembered_so(tmp_path, options, monkeypatch, side_file):
    job = write_job(tmp_path / "job", JobSpec(ranks=2, steps=1, layers=1, files=("kernels", "memory", "communication")))
    [run], opening = find_runs(job / "rank0_ascend_pt"), open

    def out_of_descriptors(path, *arguments, **keywords):
        if str(path).endswith(side_file):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return opening(path, *arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(ProfileError, match=f"{side_file}.*Too many open files"):
        patch.setattr("builtins.open", out_of_descriptors)
        patch.setattr("io.open", out_of_descriptors)
        open_run(run, options)
    assert not entries_in(options)
    assert open_run(run, options).entries[0].summary == open_run(run, replace(options, cache=False)).entries[0].summary


def test_a_side_file_that_duckdb_could_not_open_once_is_not_remembered_so(tmp_path, options, monkeypatch):
    job = write_job(tmp_path / "job", JobSpec(ranks=1, steps=1, layers=1, files=("kernels", "memory", "communication")))
    running = Queries.running

    def out_of_descriptors(self, sql, *arguments, **keywords):
        if "memory_record.csv" in sql:
            raise duckdb.IOException('IO Error: Cannot open file "memory_record.csv": Too many open files')
        return running(self, sql, *arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(ProfileError, match="Too many open files"):
        patch.setattr(Queries, "running", out_of_descriptors)
        open_profile(job, options)
    assert not any("Too many" in note for note in open_profile(job, options).notes)


def test_a_cache_that_cannot_be_written_does_not_stop_the_run(table, options):
    options.cache_dir.write_text("a file is in the way")
    profile = open_profile(table, options)
    assert profile.devices[0].tasks == 10
    assert any("Nothing was cached" in note for note in profile.notes)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cache_that_fills_up_on_a_side_thread_is_passed_over(table, options, threads, monkeypatch):
    save = activity._save

    def save_outside_the_cache(lanes, folder, device):
        if folder.is_relative_to(options.cache_dir):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(lanes, folder, device)

    monkeypatch.setattr(activity, "_save", save_outside_the_cache)
    profile = open_profile(table, replace(options, threads=threads))
    assert profile.select().activity.busy.length_ns == 1_800_000
    assert any("No space left" in note for note in profile.notes)
    profile.close()
    assert not any(options.cache_dir.iterdir())


def test_no_cache_leaves_nothing(table, options):
    with open_profile(table, replace(options, cache=False)) as profile:
        folder = profile.entries[0].folder
    assert not options.cache_dir.exists() and not folder.exists()


def test_openers_that_race_share_one_entry(table, options):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: total_ns(table, options), range(4))) == {1_900_000}
    assert len(list(options.cache_dir.iterdir())) == 1


def test_the_least_recently_used_entries_go_past_the_limit(tmp_path, options):
    tables = [write_kernels(tmp_path / f"{name}.csv") for name in "abc"]
    old, used = (entry_of(table, options) for table in tables[:2])
    os.utime(old, (1, 1))
    room_for_two = int(1.25 * sum(item.size_bytes for item in Cache(options.cache_dir).items()))
    newest = entry_of(tables[2], replace(options, cache_limit_bytes=room_for_two))
    assert set(options.cache_dir.iterdir()) == {used, newest}


def test_clearing_spares_what_is_not_ours(table, options, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(options.cache_dir))
    entry_of(table, options)
    (options.cache_dir / "entry-notes").mkdir()
    assert opscope("cache", "clear").out.startswith("Removed 1 entry,")
    assert [path.name for path in options.cache_dir.iterdir()] == ["entry-notes"]


def test_an_open_profile_outlives_clearing_and_eviction(table, options, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(options.cache_dir))
    with open_profile(table, options) as base:
        entry_of(write_kernels(tmp_path / "new.csv"), replace(options, cache_limit_bytes=1))
        removed, kept = opscope("cache", "clear").out.splitlines()
        assert removed.startswith("Removed 1 entry,") and kept.startswith("Kept 1 entry,")
        assert base.select().value("SELECT sum(dur_ns) FROM tasks") == 1_900_000
    opscope("cache", "clear")
    assert not any(options.cache_dir.iterdir())


def test_another_process_holds_its_entries_until_it_is_killed(table, options):
    store = Cache(options.cache_dir)
    script = "import sys, opscope_engine; held = opscope_engine.open_profile(sys.argv[1]); print(flush=True); input()"
    environment = os.environ | {"OPSCOPE_CACHE_DIR": str(store.root), "TMPDIR": str(table.parents[1])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, table], env=environment, **pipes) as other:
        other.stdout.readline()
        store.trim(0, keep=())
        assert len(entries_in(options)) == 1
        other.kill()
    store.trim(0, keep=())
    assert not any(store.root.iterdir())


@pytest.mark.parametrize(("layer", "is_stale"), [("readers", True), ("advice", False), ("analysis", False)])
def test_only_the_code_that_makes_entries_keys_them(tmp_path, monkeypatch, layer, is_stale):
    monkeypatch.setattr(cache, "_ENGINE", shutil.copytree(cache._ENGINE, tmp_path / "engine"))
    before = cache.engine_version.__wrapped__()
    Path(cache._ENGINE, layer, "__init__.py").write_text("reworded = True")
    assert (cache.engine_version.__wrapped__() != before) == is_stale


def test_the_ranks_of_a_job_share_one_list_of_a_group():
    groups = [Group("world", None, list(range(0, 2000, 2))), Group("uneven", "pp", [0, 1, 5])]
    summary = Summary(Facts(groups=groups), (), None, {}, (), {}, (os.fsdecode(b"\xd0\xd4.csv was cut short"),))
    first, second = (summary_from_json(summary_to_json(summary)) for _ in range(2))
    assert first == summary and first.facts.groups[0].ranks is second.facts.groups[0].ranks
