"""The triage page, from the whole job down to single operators and their causes."""

from functools import partial

from rich.text import Text

from opscope_engine.analysis.cores import core_counters
from opscope_engine.output.report import Report
from opscope_engine.store.table import Table
from opscope_tui.present.advice import advice_blocks, verdict_paragraph
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.causes import cause_blocks
from opscope_tui.present.charts import Chart
from opscope_tui.present.costs import cost_blocks
from opscope_tui.present.document import Block, Figure, Heading, Item, Paragraph, Rows, page_only
from opscope_tui.present.model.words import model_line
from opscope_tui.present.out_of_memory import failure_paragraphs
from opscope_tui.present.overview import overview
from opscope_tui.present.recapture import recapture_blocks
from opscope_tui.present.split import selection_title
from opscope_tui.present.text import Room, labelled_facts


def report_blocks(report: Report) -> list[Block]:
    if report.focus.has("kernels"):
        from opscope_tui.present.kernel.blocks import kernel_report_blocks

        return kernel_report_blocks(report) + _closing_blocks(report)
    if report.focus.has("allocator_trace"):
        from opscope_tui.present.snapshot import snapshot_report_blocks

        return snapshot_report_blocks(report) + _closing_blocks(report)
    blocks = _summary_blocks(report) + advice_blocks(report.advice)
    if isinstance(report.operators, Table):
        blocks += [Heading("Top operators"), Rows(report.operators, cells=BOUND_CELLS)]
    if len(report.selections) > 1:
        from opscope_tui.present.ranks import ranks_blocks

        blocks += ranks_blocks(report.focus.profile, report.focus.step)
    blocks.append(page_only(partial(_model_section, report)))
    blocks += cost_blocks(report.focus)
    if report.focus.has("core_counters") and isinstance(counters := core_counters(report.focus), Table):
        blocks += [Heading("Counters across cores or blocks"), Rows(counters)]
    return blocks + cause_blocks(report.causes) + _closing_blocks(report)


def _summary_blocks(report: Report) -> list[Block]:
    summary = overview(report.focus)
    facts, steps = summary.by_label(), report.focus.device.steps
    if model := model_line(report.focus):
        facts["model"] = model
    if steps:
        facts["steps"] = f"{len(steps):,}, from {steps.source}"

    def draw(room: Room) -> list[Text]:
        return summary.bars(room.width) + summary.lanes(room.width) + labelled_facts(facts, room.width)

    def on_page() -> list[Block | Chart]:
        from opscope_tui.present.illustrations import time_charts

        items = (Item(fact, margin=label) for label, fact in facts.items())
        return [verdict_paragraph(report.advice), *time_charts(report.focus), *items]

    return [
        Heading(selection_title(report.focus).plain, level=1),
        *map(Paragraph, failure_paragraphs(report.selections)),
        Paragraph(summary.sentence),
        Figure(draw, on_page),
    ]


def _model_section(report: Report) -> list[Block | Chart]:
    from opscope_tui.present.illustrations import model_section

    return model_section(report.focus)


def _closing_blocks(report: Report) -> list[Block]:
    notes = [*report.notes, *report.advice.notes]
    blocks: list[Block] = [Heading("Notes"), *map(Item, notes)] if notes else []
    return blocks + recapture_blocks(report.focus, report.advice)
