"""Real Ascend profiles against independent answers, the vendor's own figures, and one another."""

import csv
from dataclasses import asdict
from functools import cache

import pytest
from msgspec.structs import replace

from opscope_engine.core.options import Options
from opscope_engine.domain.summary import Chip
from opscope_engine.query.opening import find_runs, open_profile, open_run
from tests.support.ascend import rows_of
from tests.support.corpus import CORPUS

ASCEND = CORPUS / "ascend"
STEP_TABLES = [
    path.relative_to(ASCEND)
    for path in sorted(ASCEND.rglob("step_trace_time.csv"))
    if path.with_name("kernel_details.csv").exists() and "trimmed" not in str(path)
]


@cache
def profile_of(path):
    return open_profile(ASCEND / path)


@pytest.mark.parametrize("path", STEP_TABLES, ids=str)
def test_steps_agree_with_the_vendor(path):
    steps = {step.step: step.time for step in profile_of(str(path.with_name("kernel_details.csv"))).devices[0].steps}
    with (ASCEND / path).open() as file:
        theirs = list(csv.DictReader(file))
    assert len(theirs) == len(steps)
    for row in theirs:
        time = steps[int(row["Step"])]
        ours = [time.compute_ns, time.exposed_communication_ns, time.idle_ns + time.exposed_copy_ns]
        recorded = [float(row[name]) * 1000 for name in ("Computing", "Communication(Not Overlapped)", "Free")]
        assert ours == pytest.approx(recorded, abs=50)


@pytest.mark.parametrize(
    ("case", "sources"),
    [
        ("310b-raw-addcmul", "db trace"),
        ("910b-raw-add-pypto-aicpu", "db trace"),
        ("pt-2rank-2024-text-level1", "trace"),
        ("pt-2rank-text-level0", "trace"),
        ("pt-small-with-msprof-export", "trace"),
    ],
)
def test_forms_agree(case, sources):
    [run] = find_runs(ASCEND / case)
    from_csv = profile_of(case).devices[0]
    for source in sources.split():
        profile = open_run(replace(run, captures=run.captures[:1]), Options(source=source))
        [device] = profile.devices
        assert profile.select().facts.form == source
        assert device.compute_tasks == from_csv.compute_tasks
        assert device.communication_tasks == from_csv.communication_tasks
        assert asdict(device.time) == pytest.approx(asdict(from_csv.time), abs=1000)
        assert device.bound_ns == pytest.approx(from_csv.bound_ns, abs=1000)


def test_a_pipeline_job_with_two_ranks_of_totals():
    profile = profile_of("pt-qwen3-4rank")
    assert [(device.rank, device.device, bool(device.tasks)) for device in profile.devices] == [
        (0, 0, True),
        (1, 1, False),
        (2, 4, True),
        (3, 5, False),
    ]
    assert profile.devices[0].chip == Chip(cube_cores=20, vector_cores=40, mhz=1650)
    waited = "WHERE rank = 0 AND name = 'aclrtSynchronizeDeviceWithTimeout'"
    assert rows_of(profile, "host_totals", "total_ns // 1000000", waited) == [(318,)]
    # Every op's group is recorded on its rank, and every member of the group has the op.
    members = "GROUP BY match_key HAVING list(rank ORDER BY rank) IS DISTINCT FROM first(group_ranks)"
    assert rows_of(profile, "collectives", "match_key", members) == []
    assert rows_of(profile, "links", "count(*)", "WHERE src_rank IS NULL OR dst_rank IS NULL") == [(0,)]


@pytest.mark.parametrize("case", ["pt-2rank-text-level1", "pt-2rank-db-level1", "pt-2rank-2024-db-level1"])
def test_every_kernel_has_its_launch_and_step(case):
    unlinked = "kind != 'copy' AND (call_span_id IS NULL OR op_span_id IS NULL OR step IS DISTINCT FROM 50)"
    assert profile_of(case).select().value(f"SELECT count(*) FROM tasks WHERE {unlinked}") == 0
