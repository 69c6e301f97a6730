"""What an entry works out once, or leaves out, reads back as if it had come from the tasks."""

import random

import pytest

from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.operators import operators
from opscope_engine.core.intervals import Intervals
from opscope_engine.store.batches import long_arrays
from tests.support.staged import capture, span, staged_job, staged_profile, task


def random_tasks(seed):
    pick = random.Random(seed)
    return [
        task(
            f"k{pick.randrange(4)}",
            pick.randrange(3000),
            pick.randrange(30),
            kind=pick.choice(["compute", "compute", "communication", "copy"]),
            unit=pick.choice(["AI_CORE", "AI_CPU", None]),
            device=pick.randrange(2),
            block_dim=pick.randrange(1, 4),
            input_shapes=pick.choice(["1", "2,3", None]),
            aic_mac_ratio=round(pick.random(), 3),
            aic_mte2_ratio=round(pick.random(), 3),
        )
        for _ in range(300)
    ]


def test_operators_from_the_sums_equal_those_from_the_tasks():
    job = staged_job(*(capture(random_tasks(rank), facts={"rank": rank}) for rank in range(2)))
    assert len(job.selections) == 4
    for selection in job.selections:
        for by in ("type", "name", "shape"):
            from_tasks = operators(selection, by, TaskFilter("dur_ns >= 0"), extras=False)
            assert list(operators(selection, by, extras=False)) == list(from_tasks)


LANES = {
    "compute": "kind = 'compute'",
    "communication": "kind = 'communication'",
    "copy": "kind = 'copy'",
    "core": "kind = 'compute' AND unit = 'AI_CORE'",
    "aicpu": "kind = 'compute' AND unit = 'AI_CPU'",
    "busy": "true",
}


@pytest.mark.parametrize("kinds", [("compute", "communication", "copy"), ("compute",), ("communication",)])
def test_each_device_has_its_own_activity(kinds):
    for selection in staged_profile([row for row in random_tasks(0) if row["kind"] in kinds]).selections:
        for lane, where in LANES.items():
            expected = Intervals.union(
                *selection.arrays(f"SELECT start_ns, start_ns + dur_ns FROM tasks WHERE {where}").values()
            )
            stored = getattr(selection.activity, lane)
            assert (stored.starts.tolist(), stored.ends.tolist()) == (expected.starts.tolist(), expected.ends.tolist())


def test_a_wait_is_since_the_previous_task_of_the_same_device():
    tasks = [task("a", 0, 5, device=0), task("b", 50, 5, device=1), task("c", 8, 1, device=0)]
    waits = staged_profile([*tasks, task("d", 52, 1, device=1)]).sql("SELECT name, wait_ns FROM tasks ORDER BY name")
    assert [row["wait_ns"] for row in waits] == [0, 0, 3, 0]


def test_ranks_with_different_empty_columns_are_one_table():
    plain = capture([task("a", 0, 1)], facts={"rank": 0}, host_spans=[span("call", 0, 1, "runtime")])
    full = capture(
        [task("b", 5, 1, input_shapes="2", call_key=1)],
        facts={"rank": 1},
        host_spans=[span("call", 2, 1, "runtime", key=1, level="acl")],
    )
    job = staged_job(plain, full)

    def rows(query):
        return [tuple(row.values()) for row in job.sql(query)]

    assert rows("SELECT input_shapes, bytes FROM tasks ORDER BY rank") == [(None, None), ("2", None)]
    assert rows("SELECT level, scope FROM host_spans ORDER BY rank") == [(None, None), ("acl", None)]
    assert rows("SELECT rank, launch_ns FROM launches") == [(1, 2)]


def test_the_sums_of_host_spans_equal_those_from_the_spans():
    pick = random.Random(0)
    spans = [
        span(f"f{pick.randrange(5)}", 10 * n, 5, category=pick.choice(["operator", "range"]), thread=f"t{n % 3}")
        for n in range(200)
    ]
    selection = staged_profile(random_tasks(0), host_spans=spans).select()
    counted = "SELECT thread, category, name, count(*) FROM host_spans GROUP BY ALL ORDER BY ALL"
    assert selection.rows("FROM span_sums ORDER BY ALL") == selection.rows(counted) != []
    assert not staged_profile(random_tasks(0)).select().rows("FROM span_sums")


@pytest.mark.parametrize("batch_rows", [1, 100, 299])
def test_columns_fetched_in_batches_equal_those_fetched_at_once(monkeypatch, batch_rows):
    monkeypatch.setattr("opscope_engine.store.batches.BATCH_ROWS", batch_rows)
    selection = staged_job(*(capture(random_tasks(rank), facts={"rank": rank}) for rank in range(2))).select(1, 1)
    query = "SELECT task_id, start_ns, dur_ns > 9 AS is_long FROM tasks WHERE kind = 'compute'"
    batched, at_once = long_arrays(selection, query, selection.task_ids), selection.arrays(query)
    assert len(at_once["task_id"]) > 50
    for name, column in at_once.items():
        assert (batched[name].dtype, batched[name].tolist()) == (column.dtype, column.tolist())
