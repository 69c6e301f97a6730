import json

from msgspec.structs import replace

from opscope_engine import build_report, open_profile
from opscope_engine.analysis.snapshot.history import history
from opscope_tui.pickers import rank_page
from opscope_tui.present.document import document_markdown
from opscope_tui.present.report import report_blocks
from opscope_tui.present.snapshot import history_plot
from opscope_tui.present.text import Room
from tests.support.chrome import memory_event, training_step, write_trace
from tests.support.driving import driving, opscope
from tests.support.snapshots import MIB, fragmented, saved, training


async def test_running_out_leads_the_overview_and_its_finding_opens_the_map(tmp_path):
    async with driving(saved(tmp_path / "a.pickle", fragmented())) as app:
        assert "Out of memory: model.py(50): logits asked for 200.0 MiB." in app.text.partition("Peak")[0]
        assert "396.0 MiB free in 4 segments at the failed request" in await app.press("6", "enter")
        assert "train.py(40): remember" in await app.press("enter")


async def test_the_tree_opens_down_to_blocks_at_any_point(tmp_path):
    async with driving(saved(tmp_path / "a.pickle", training())) as app:
        assert "131.0 MiB allocated at the peak" in await app.press("8")
        assert "model.py(7): mlp" in await app.press("j", "enter", "enter")
        assert "Made at entry" in await app.press("enter")
        await app.press("escape", "escape", "escape", "v", "v")
        assert "101.0 MiB allocated at entry 3" in await app.type("i3\r")


def test_the_plots_legend_has_the_plots_colour(tmp_path):
    past = history(open_profile(saved(tmp_path / "a.pickle", training())).select())
    foot = history_plot(past, past.peak_entry, "the peak", Room(80, 9))[-1]
    assert [span.style for span in foot.spans if "█" in foot.plain[span.start : span.end]] == ["compute"]


def test_the_choice_of_a_device_has_no_empty_columns(tmp_path):
    page = rank_page(open_profile(saved(tmp_path / "a.pickle", training())).select())
    assert [column.title for column in page.table.columns if column.shown] == ["Device"] and not page.head


def test_report_and_diff(tmp_path):
    base, new = saved(tmp_path / "a.pkl", training()), saved(tmp_path / "b.pkl", training(leak_bytes=2 * MIB))
    assert opscope("report", saved(tmp_path / "c.pkl", fragmented())).out.splitlines()[1].startswith("Out of memory")
    gated = opscope("diff", base, new, "--fail-above", "5")
    assert (gated.status, gated.out[:24]) == (1, "The peak is 7.6% higher,")
    assert json.loads(opscope("diff", base, new, "--format", "json").out)["peak_memory"]["change_bytes"] == 10 * MIB
    mixed = opscope("diff", base, write_trace(tmp_path / "t.json", training_step()))
    assert (mixed.status, "compares only with another" in mixed.err) == (2, True)


async def test_a_trace_that_ran_out_leads_with_it_and_older_memory_opens(tmp_path):
    failure = memory_event(12, 3000, 0, 1000) | {"name": "[OutOfMemory]"}
    trace = write_trace(tmp_path / "t.json", [*training_step(), memory_event(7, 100, 64, 1000), failure])
    assert opscope("report", trace).out.splitlines()[1] == "Out of memory: aten::mm asked for 2.930 KiB, in step 3."
    async with driving(trace) as app:
        assert "Out of memory: aten::mm" in app.text
        assert "never freed" in await app.press("8", "enter")


def test_the_report_has_the_advices_own_notes(tmp_path):
    report = build_report(open_profile(saved(tmp_path / "a.pkl", training())).selections)
    noted = replace(report, advice=replace(report.advice, notes=("Advice leaves this out.",)))
    assert "Advice leaves this out." in document_markdown(report_blocks(noted))


async def test_a_snapshot_against_a_trace_is_refused_and_no_failure(tmp_path):
    paths = saved(tmp_path / "a.pkl", training()), write_trace(tmp_path / "t.json", training_step())
    async with driving(*paths) as app:
        assert "is no memory snapshot" in " ".join(app.text.split()) and "This view failed" not in app.text
