import errno
import os
import subprocess
import sys
import tracemalloc

import pytest

from opscope_engine import ProfileError, find_runs, open_profile, open_run
from opscope_engine.ingest import discovery
from opscope_engine.synthetic import JobSpec, write_job
from tests.support.driving import opscope
from tests.support.kernels import EPOCH_US, write_kernels, write_rank, write_ranks

HOUR_US = 3_600_000_000


def ranks(profile):
    return [device.rank for device in profile.devices]


def test_the_engine_never_imports_the_ui():
    script = """
import importlib, pkgutil, sys, opscope_engine
for module in pkgutil.walk_packages(opscope_engine.__path__, "opscope_engine."):
    importlib.import_module(module.name)
print(sorted({name.split(".")[0] for name in sys.modules} & {"textual", "rich", "opscope_tui"}))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_ranks_that_overlap_in_time_are_one_job_wherever_they_lie(tmp_path):
    profile = open_profile([write_ranks(tmp_path / "node0", (0, 1)), write_ranks(tmp_path / "node1", (2, 10))])
    assert ranks(profile) == [0, 1, 2, 10] and not profile.other_runs


def test_a_repeated_rank_is_another_run_and_the_newest_opens(tmp_path):
    write_ranks(tmp_path / "b_new", (0, 1), start_us=EPOCH_US + HOUR_US, steps=3)
    write_ranks(tmp_path / "c_old", (0, 1, 2, 3))
    profile = open_profile(tmp_path)
    assert (profile.name, ranks(profile), len(profile.devices[0].steps)) == ("b_new", [0, 1], 3)
    assert [ranks(open_run(run)) for run in profile.other_runs] == [[0, 1, 2, 3]]


def test_ranks_that_do_not_overlap_in_time_are_separate_runs(tmp_path):
    write_rank(tmp_path / "a_ascend_pt", 0)
    write_rank(tmp_path / "b_ascend_pt", 1, start_us=EPOCH_US + HOUR_US)
    profile = open_profile(tmp_path)
    assert ranks(profile) == [1] and [run.ranks for run in profile.other_runs] == [{0}]


def test_jobs_that_ran_at_once_keep_their_own_ranks(tmp_path):
    for name in ("a", "b"):
        write_ranks(tmp_path / name)
    assert sorted(run.name for run in find_runs(tmp_path)) == ["a", "b"]


def test_loose_tables_are_never_summed_and_have_no_rank(tmp_path):
    for name in ("one.csv", "two.csv"):
        write_kernels(tmp_path / name)
    profile = open_profile(tmp_path)
    assert (ranks(profile), profile.devices[0].tasks, len(profile.other_runs)) == ([None], 10, 1)


def test_one_broken_rank_is_reported_and_the_rest_open(tmp_path):
    write_ranks(tmp_path, (0, 2))
    write_rank(tmp_path / "broken_ascend_pt", 1, steps=0)
    profile = open_profile(tmp_path)
    assert ranks(profile) == [0, 2]
    assert any("broken_ascend_pt" in note for note in profile.notes)


def deny(monkeypatch, denied):
    """File modes do not bind root, who may be running the tests."""
    access, scandir = os.access, os.scandir

    def guarded_scandir(path):
        if path == denied:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        return scandir(path)

    monkeypatch.setattr(os, "access", lambda path, *rest, **named: path != denied and access(path, *rest, **named))
    monkeypatch.setattr(os, "scandir", guarded_scandir)


@pytest.mark.parametrize("pattern", ["*1_ascend_pt", "*1_ascend_pt/*/kernel_details.csv"])
def test_what_may_not_be_read_is_reported_with_its_own_run_until_it_may(tmp_path, monkeypatch, pattern):
    [denied] = write_ranks(tmp_path / "old", (0, 1, 2)).glob(pattern)
    write_ranks(tmp_path / "new", (0, 1, 2), start_us=EPOCH_US + HOUR_US)
    with monkeypatch.context() as patch:
        deny(patch, denied)
        new, old = map(open_run, sorted(find_runs(tmp_path), key=lambda run: run.name))
        assert f"{denied}: cannot be read. Permission denied" in opscope("index", tmp_path).err
    assert not new.unread and ranks(old) == [0, 2]
    assert f"Left out {denied}: cannot be read. Permission denied." in old.unread
    assert not open_profile(tmp_path / "old").unread


def test_a_folder_whose_only_profile_may_not_be_read_says_so(tmp_path, monkeypatch):
    deny(monkeypatch, write_kernels(tmp_path / "kernels.csv"))
    with pytest.raises(ProfileError, match=r"kernels\.csv: cannot be read\. Permission denied"):
        open_profile(tmp_path)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("trace.json", lambda path: path.touch()),
        ("rank2_ascend_pt", lambda path: path.mkdir()),
        ("rank2_ascend_pt", lambda path: path.symlink_to("unmounted")),
    ],
)
def test_what_a_dead_profiler_left_is_reported(tmp_path, name, make):
    write_ranks(tmp_path, [0])
    (tmp_path / "logs").mkdir()
    (tmp_path / "train.log").touch()
    make(tmp_path / name)
    [note] = open_profile(tmp_path).unread
    assert note.startswith(f"Left out {tmp_path / name}: ")


def test_an_empty_file_from_long_before_the_run_is_no_part_of_it(tmp_path):
    (tmp_path / "trace.json").touch()
    os.utime(tmp_path / "trace.json", (1, 1))
    assert not open_profile(write_ranks(tmp_path, [0])).unread


def test_a_newer_run_with_no_work_is_reported(tmp_path):
    write_ranks(tmp_path / "old")
    write_ranks(tmp_path / "new", start_us=EPOCH_US + HOUR_US, steps=0)
    profile = open_profile(tmp_path)
    assert profile.name == "old" and profile.unread[0].startswith(f"Passed over {tmp_path / 'new'}")


def test_an_export_in_the_folder_of_a_job_displaces_no_rank(tmp_path):
    job = write_job(tmp_path / "job", JobSpec(ranks=2, steps=2, layers=1, files=("kernels", "trace")))
    whole = [device.tasks for device in open_profile(job).devices]
    export = tmp_path / "range.json"
    assert opscope("export", job, export, "--rank", "0", "--step", "2").status == 0
    for place in (".", "rank0_ascend_pt", "rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"):
        export = export.rename(job / place / export.name)
        profile = open_profile(job)
        assert [device.tasks for device in profile.devices] == whole and not profile.unread, place
        assert 0 < open_profile(export).devices[0].tasks < whole[0], place


def test_too_many_files_are_refused_before_they_are_all_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_FILES", 100)
    for number in range(2000):
        (tmp_path / str(number)).touch()
    tracemalloc.start()
    with pytest.raises(ProfileError, match="more than 100 files"):
        find_runs(tmp_path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 100_000


def test_links_are_followed_once_and_loops_end(tmp_path):
    write_ranks(tmp_path / "elsewhere")
    root = tmp_path / "root"
    root.mkdir()
    for name, target in {"first": "../elsewhere", "again": "../elsewhere", "loop": ".", "self": "self"}.items():
        (root / name).symlink_to(target)
    profile = open_profile(root)
    assert ranks(profile) == [0, 1] and not profile.other_runs


@pytest.mark.parametrize("name", ["[0]", "a*", "what?", "rank=3", 'it\'s "性能" $x{y}%s\\z'])
def test_any_path_opens_and_matches_nothing_else(tmp_path, name, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path / "cache" / name))
    for decoy in ("0", "ab", "whats"):
        write_ranks(tmp_path / decoy, steps=1)
    profile = open_profile(write_ranks(tmp_path / name))
    assert list(profile.sql("SELECT rank, count(*) AS n FROM tasks GROUP BY 1 ORDER BY 1")) == [
        {"rank": 0, "n": 10},
        {"rank": 1, "n": 10},
    ]


def test_what_is_not_a_profile_gets_one_message(tmp_path):
    with pytest.raises(ProfileError, match="nowhere: no such file or folder"):
        open_profile(tmp_path / "nowhere")
    with pytest.raises(ProfileError, match=r"Looked for .* Found no file .* Give the folder"):
        open_profile(tmp_path)
    (tmp_path / "people.csv").write_text("name,age\nx,3\n")
    with pytest.raises(ProfileError, match=r"people\.csv: no profile here.* starts with 'name,age'"):
        open_profile(tmp_path / "people.csv")


def test_a_choice_that_is_not_there_lists_those_that_are(tmp_path):
    profile = open_profile(write_ranks(tmp_path, (0, 1, 2, 5)))
    with pytest.raises(ProfileError, match=r"no rank 3\. It has rank 0-2, 5"):
        profile.select(rank=3)
    with pytest.raises(ProfileError, match=r"no step 9\. Its steps are 1-2"):
        profile.select(step=9)
