import pytest

from opscope_engine import open_profile
from opscope_engine.synthetic import JobSpec, SlowLink, SlowRank, write_job
from tests.support.driving import driving, opscope
from tests.support.staged import capture, staged_job, staged_profile, task


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    faults = {"slow_rank": SlowRank(2), "slow_link": SlowLink(0, 1), "clock_skew_ns": 20_000_000}
    spec = JobSpec(ranks=4, layers=1, files=("kernels", "communication"), **faults)
    return write_job(tmp_path_factory.mktemp("job"), spec)


@pytest.fixture(scope="module")
def profile(job):
    return open_profile(job)


async def test_the_table_names_the_straggler_sorts_and_opens_a_rank(profile):
    async with driving(profile) as app:
        screen = await app.press("7")
        assert "Straggler: rank 2 makes the others wait" in screen
        assert "Slow link: rank 0 to rank 1" in screen
        await app.press(">", ">", ">")
        assert (app.row["rank"], app.row["remark"]) == (2, "straggler")
        assert "rank 2 of 4" in await app.press("enter")


async def test_the_straggler_view_says_why_and_leads_to_the_collective(profile):
    async with driving(profile) as app:
        screen = await app.press("7", "v")
        assert "MatMulV3 +" in screen
        name = app.row["name"]
        screen = await app.press("o")
        assert "rank 2 of 4" in screen
        assert name in screen


async def test_the_heat_map_shows_the_slow_rank_hot_and_changes_its_measure(profile):
    async with driving(profile) as app:
        rows = [row for row in (await app.press("7", "v", "v")).splitlines() if row.split()[:1] in (["1"], ["2"])]
        assert ["█" in row for row in rows[-2:]] == [False, True]
        assert "Exposed communication by rank" in await app.press("b")
        assert "rank 1 of 4 · step" in await app.press("j", "enter")


async def test_the_link_matrix_marks_the_slow_link_and_turns_into_a_list(profile):
    async with driving(profile) as app:
        assert (await app.press("7", "v", "v", "v")).count("4.9!") == 1
        await app.press("b")
        assert (app.row["src_rank"], app.row["dst_rank"], app.row["verdict"]) == (0, 1, "slow")
        assert "From \\ to" in await app.press("b")


async def test_the_lanes_tell_who_came_last_and_open_the_rank_at_that_collective(profile):
    async with driving(profile, size=(120, 30)) as app:
        screen = await app.press("7", "v", "v", "v", "v", *["comma"] * 6)
        assert all(f"rank {rank}" in screen for rank in range(4))
        assert "_0_1 · waited" in screen
        assert "rank 2 came last" in screen
        assert (await app.press("space")).count("waiting") == screen.count("waiting") - 1
        assert "hcom_allReduce" in await app.press("enter")


async def test_every_view_explains_itself_on_one_rank():
    async with driving(staged_profile([task("MatMul", 0, 10)])) as app:
        screens = [await app.press(key) for key in "7vvvv"]
        assert ["one rank" in screen for screen in screens] == [True, True, True, False, True]
        assert "No traffic" in screens[3] and "Compute" not in screens[0]


async def test_missing_ranks_are_named_and_of_many_the_hottest_comes_first():
    ranks = [rank for rank in range(18) if rank != 5]
    profile = staged_job(*(capture([task("MatMul", 0, 10 + r)], facts={"rank": r, "world_size": 20}) for r in ranks))
    async with driving(profile) as app:
        assert "Missing ranks: 5, 18-19." in await app.press("7")
        assert "All 17 ranks ·" in await app.press("v", "v")
        assert app.row["rank"] == 17


def test_the_report_has_the_ranks(job):
    report = opscope("report", job).out
    assert "Straggler: rank 2" in report.partition("\nRanks\n")[2]
    assert max(map(len, report.splitlines())) <= 80
