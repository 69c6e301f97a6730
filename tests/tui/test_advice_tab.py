import pytest
from msgspec.structs import replace

from opscope_engine.advice.advisor import advise
from opscope_engine.output.report import build_report
from opscope_tui.present.advice import advice_blocks, top_finding_lines
from opscope_tui.present.document import document_lines, document_markdown
from tests.support.advice import MATMUL, MS, SPLIT_CORES, US, VECTOR, WORK, communication, one_after_another, profile_of
from tests.support.driving import driving
from tests.support.staged import capture, staged_job

FAULTY = [
    *WORK,
    communication("hcom_receive_", 4 * MS),
    communication("hcom_allReduce_", 3 * MS),
    MATMUL | {"gap_ns": 2 * MS},
    VECTOR | {"name": "Cast"},
    VECTOR | {"name": "TransData", "dur_ns": 100 * US},
]


@pytest.fixture(scope="module")
def faulty():
    return profile_of(FAULTY)


def flowing(text):
    return " ".join(text.split())


async def test_the_whole_of_a_finding_fits_a_small_screen(faulty):
    pipeline, collectives = advise(faulty.selections).findings[0].parts
    async with driving(faulty) as app:
        both = flowing(await app.press("6"))
        assert pipeline.action in both
        assert collectives.action in both
        assert pipeline.action in flowing(await app.press("j"))
        assert collectives.action in flowing(await app.press("j"))


async def test_enter_opens_what_lies_behind_each_finding(faulty):
    async with driving(faulty) as app:
        await app.press("6", "j", "enter")
        assert [row["name"] for row in app.top.page.table] == ["hcom_receive_"]
        await app.press("escape", "j", "j", "enter")
        assert [row["dur_ns"] for row in app.top.page.table] == [2 * MS]
        await app.press("escape", "j", "enter")
        assert [row["op_type"] for row in app.top.page.table] == ["Cast"]


async def test_smaller_findings_and_rules_that_could_not_run_are_folded(faulty):
    async with driving(faulty) as app:
        assert "TransData" not in await app.press("6")
        assert "ResourceConflictRatio" in await app.press("G", "enter")
        await app.press("escape", "k", "enter", "enter")
        assert [row["op_type"] for row in app.top.page.table] == ["TransData"]


async def test_a_run_of_tiny_kernels_opens_on_the_timeline():
    async with driving(profile_of([*WORK, *[VECTOR | {"name": "Mul", "dur_ns": 3 * US}] * 100])) as app:
        await app.press("6")
        listed = app.top
        assert "Mul" in await app.press("enter")
        assert not isinstance(app.top, type(listed))


async def test_a_healthy_profile_says_so():
    async with driving(profile_of(WORK)) as app:
        assert "Healthy: no finding" in await app.press("6")


async def test_an_inconclusive_profile_says_what_was_not_judged():
    async with driving(profile_of([{"name": "MatMul", "dur_ns": MS}] * 3)) as app:
        screen = flowing(await app.press("6"))
    assert "Inconclusive" in screen
    assert "Not judged: 3.000 ms (100%): kernels with no pipe counters." in screen


@pytest.fixture(scope="module")
def job():
    ranks = [WORK, [*WORK, VECTOR | {"name": "Cast"}]]
    return staged_job(*(capture(one_after_another(rows), SPLIT_CORES, {"rank": n}) for n, rows in enumerate(ranks)))


async def test_a_job_lists_the_findings_of_the_report_and_f_goes_to_the_rank_at_fault(job):
    reported = [finding.title for finding in build_report(job.selections).advice.main]
    async with driving(job) as app:
        assert "rank 0 of 2" in app.text and reported[0][:20] in app.text and "f go to rank 1" in app.text
        screen = await app.press("f")
        assert "rank 1 of 2" in screen and "f go to" not in screen
        assert "rank 0 of 2" in await app.press("escape", "6")
        assert [row["title"] for row in app.top.page.table if row["label"] == "rank 1"] == reported
        await app.press("v")
        assert "Cast" not in app.text


async def test_going_to_a_rank_shows_its_summary_whichever_view_was_left_there(job):
    async with driving(job) as app:
        await app.press("v", "7", "j")
        screen = await app.press("enter")
        assert "rank 1 of 2" in screen and "[Summary]" in screen


async def test_what_lies_behind_another_ranks_finding_leads_to_that_ranks_timeline(job):
    async with driving(job) as app:
        await app.press("6")
        place = [row["rule"] for row in app.top.page.table].index("casts")
        assert "› rank 1: " in await app.press(*"j" * place, "enter", "enter")
        screen = await app.press("o")
        assert "rank 1 of 2" in screen and "Cast" in screen
        assert "rank 0 of 2" in await app.press("escape")


def test_overview_lines_keep_to_their_room(faulty):
    advice = advise(faulty.selections)
    assert [text.plain for text in top_finding_lines(advice, 44, 2)] == [
        "7.000 ms  Exposed communication: pipeline 4…",
        "2.000 ms  1 long pause, cause unknown",
    ]
    [healthy] = top_finding_lines(advise(profile_of(WORK).selections), 30, 1)
    assert healthy.plain.startswith("Healthy: no finding")


def test_the_finding_that_names_the_rank_at_fault_is_never_cut_from_the_overview(job):
    shown, other = job.selections
    advice = advise([other])
    fault = advice.main[0]
    own = [replace(fault, selection=shown, summary=name, subject="") for name in ("First", "Second")]
    advice = replace(advice, findings=(*own, replace(fault, summary="Imbalance", subject="", job_wide=True)))
    assert [text.plain[10:] for text in top_finding_lines(advice, 60, 2, shown)] == ["First", "rank 1: Imbalance"]


def test_names_from_the_profile_stay_text_in_the_report():
    hostile = VECTOR | {"name": "[bold]\x1b[2J|Cast"}
    blocks = advice_blocks(advise(profile_of([*WORK, hostile]).selections))
    assert "[bold]\\x1b[2J|Cast" in "\n".join(text.plain for text in document_lines(blocks, 100))
    assert "\x1b" not in document_markdown(blocks)
    assert "\\[bold\\]" in document_markdown(blocks)
