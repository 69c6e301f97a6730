import pytest

from opscope_engine import ProfileError, Unavailable, model_tasks, open_profile, snapshot_history, snapshot_holders
from tests.support.snapshots import Allocator, saved


@pytest.fixture
def snapshot(tmp_path):
    memory = Allocator()
    memory.alloc(1024)
    with open_profile(saved(tmp_path / "a.pickle", memory.snapshot())) as profile:
        yield profile.select()


def test_only_a_snapshot_has_a_history_and_holders(snapshot, tmp_path):
    history = snapshot_history(snapshot)
    assert [row["bytes"] for row in snapshot_holders(snapshot, history.dump)] == [1024]

    trace = tmp_path / "trace.json"
    trace.write_text('[{"ph": "X", "name": "work", "pid": 1, "tid": 1, "ts": 0, "dur": 5}]')
    with open_profile(trace) as profile:
        assert isinstance(snapshot_history(profile.select()), Unavailable)
        assert isinstance(snapshot_holders(profile.select(), 0), Unavailable)


def test_a_filter_on_the_model_says_why_there_is_none(snapshot):
    with pytest.raises(ProfileError, match="records only memory"):
        model_tasks(snapshot, part="mlp")
