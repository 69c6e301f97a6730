import subprocess
import sys

import pytest

from opscope_engine import ProfileError, find_runs, open_profile, open_run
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


def test_links_are_followed_once_and_loops_end(tmp_path):
    write_ranks(tmp_path / "elsewhere")
    root = tmp_path / "root"
    root.mkdir()
    for name, target in {"first": "../elsewhere", "again": "../elsewhere", "loop": ".", "self": "self"}.items():
        (root / name).symlink_to(target)
    profile = open_profile(root)
    assert ranks(profile) == [0, 1] and not profile.other_runs


@pytest.mark.parametrize("name", ["a b", 'it\'s "so"', "[0]", "a*", "what?", "性能数据", "rank=3", "$x{y}%s\\z"])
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
