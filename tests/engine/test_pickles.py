"""Pickles that must be refused, each with its cause."""

import os
import pickle

import pytest

from opscope_engine import ProfileError, open_profile
from tests.support.snapshots import saved, training


def nested(depth, width):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


def with_extra(value):
    return pickle.dumps(training(steps=1).snapshot() | {"extra": value})


def test_a_pickle_that_names_a_function_is_refused_and_nothing_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ProfileError, match=r"a\.pickle: it names '\w+\.mkdir'"):
        open_profile(saved(tmp_path / "a.pickle", {"segments": [MakesFolder()], "device_traces": []}))
    assert not (tmp_path / "ran").exists()


REFUSALS = {
    "cut short": with_extra(1)[:-200],
    "several pickles": 2 * with_extra(1),
    "nested deeper": with_extra(nested(40, 1)),
    "1,000 values a byte": with_extra(nested(9, 10)),
    "for each byte": pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc"}] * 200] * 200}),
    # A memo entry with an index of two thousand million.
    "more memory than the limit": b"\x80\x04}r\xff\xff\xff\x7f.",
    "not a memory snapshot": pickle.dumps({"weights": [1.0]}),
    "not laid out as expected": pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc", "size": "1"}]]}),
    "negative": pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc", "size": -1}]]}),
    "no segments and no entries": pickle.dumps({"segments": [], "device_traces": [[]]}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals(tmp_path, cause):
    (tmp_path / "a.pickle").write_bytes(REFUSALS[cause])
    with pytest.raises(ProfileError, match=rf"a\.pickle: .*{cause}"):
        open_profile(tmp_path / "a.pickle")
