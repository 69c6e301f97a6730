import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from opscope_engine import Options, open_profile
from opscope_engine.store import activity
from opscope_engine.store.cache import Cache
from tests.support.kernels import write_kernels


@pytest.fixture
def options(tmp_path):
    return Options(cache_dir=tmp_path / "cache")


@pytest.fixture
def table(tmp_path):
    return write_kernels(tmp_path / "profile" / "kernels.csv")


def total_ns(path, options):
    with open_profile(path, options) as profile:
        return profile.select().value("SELECT sum(dur_ns) FROM tasks")


def test_a_second_open_reads_only_the_private_entry(table, options, monkeypatch):
    cold = open_profile(table, options)
    monkeypatch.delattr("opscope_engine.readers.ascend.read")
    assert open_profile(table, options).entries == cold.entries
    assert {stat.S_IMODE(p.stat().st_mode) for p in (options.cache_dir, cold.entries[0].folder)} == {0o700}


def test_a_changed_profile_is_read_again(table, options):
    assert total_ns(table, options) == 1_900_000
    write_kernels(table, steps=3)
    assert total_ns(table, options) == 2_850_000


@pytest.mark.parametrize("name", ["summary.json", "tasks.parquet"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b'{"foreign": 1}'),
        lambda path: path.write_bytes(path.read_bytes().replace(b"1", b"2")),
    ],
)
def test_a_damaged_entry_is_rebuilt(table, options, name, damage):
    first = open_profile(table, options)
    damage(first.entries[0].folder / name)
    assert open_profile(table, options).entries == first.entries
    assert total_ns(table, options) == 1_900_000


def test_a_cache_that_cannot_be_written_does_not_stop_the_run(table, options):
    options.cache_dir.write_text("a file is in the way")
    profile = open_profile(table, options)
    assert profile.devices[0].tasks == 10
    assert any("Nothing was cached" in note for note in profile.notes)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cache_that_fills_up_on_a_side_thread_is_passed_over(table, options, threads, monkeypatch):
    save = activity._save

    def save_outside_the_cache(lanes, folder, device):
        if folder.parent == options.cache_dir:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(lanes, folder, device)

    monkeypatch.setattr(activity, "_save", save_outside_the_cache)
    profile = open_profile(table, replace(options, threads=threads))
    assert profile.select().activity.busy.length_ns == 1_800_000
    assert any("No space left" in note for note in profile.notes)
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
    old, used = (open_profile(table, options).entries[0].folder for table in tables[:2])
    os.utime(old, (1, 1))
    room_for_two = int(1.25 * sum(item.size_bytes for item in Cache(options.cache_dir).items()))
    newest = open_profile(tables[2], replace(options, cache_limit_bytes=room_for_two)).entries[0].folder
    assert set(options.cache_dir.iterdir()) == {used, newest}


def test_clearing_spares_what_is_not_ours(table, options):
    open_profile(table, options)
    (options.cache_dir / "entry-notes").mkdir()
    assert len(Cache(options.cache_dir).clear()) == 1
    assert [path.name for path in options.cache_dir.iterdir()] == ["entry-notes"]
