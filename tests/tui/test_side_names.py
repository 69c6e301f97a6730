"""What a diff calls its two runs."""

from opscope_engine import open_profile
from opscope_tui.present.sides import side_names
from tests.support.jobs import write_workers


def test_a_profilers_own_folder_does_not_tell_two_runs_apart(tmp_path):
    folders = tmp_path / "before/run/profiler", tmp_path / "after/run"
    sides = [open_profile(write_workers(folder)).selections[0] for folder in folders]
    assert side_names(*sides) == ["before/run", "after/run"]
