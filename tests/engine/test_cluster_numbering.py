"""Ranks whose steps were found, and so are counted from wherever each capture began."""

import pytest

from opscope_engine.analysis.cluster.matching import match_collectives
from opscope_engine.analysis.cluster.numbering import step_shifts
from tests.support.staged import capture, staged_job, task

MS = 10**6
KINDS = dict.fromkeys(["Conv2D", "Relu", "AvgPool", "MatMulV2"], "compute") | {"AllReduce": "communication"}


def unmarked(rank, missed=0, clock_ms=0):
    tasks = [
        task(name, (start_ms + clock_ms + 5 * place) * MS, MS, kind)
        for start_ms in (0, 52, 101, 158, 207, 262)[missed:]
        for place, (name, kind) in enumerate(KINDS.items())
    ]
    return capture(tasks, facts={"rank": rank})


@pytest.mark.parametrize(("missed", "clock_ms"), [(1, 0), (0, 50)])
def test_a_capture_that_began_a_step_later_is_told_from_a_clock_that_is_a_step_ahead(missed, clock_ms):
    profile = staged_job(unmarked(0), unmarked(1, missed, clock_ms))
    assert step_shifts(profile) == [0, missed]
    assert match_collectives(profile).offsets_ns.tolist() == [0, clock_ms * MS]
