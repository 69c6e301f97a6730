"""The triage page, in the order in which its questions get asked."""

from opscope_engine.report import Report
from opscope_engine.table import Table
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.document import Block, Figure, Heading, Item, Paragraph, Rows
from opscope_tui.present.overview import overview
from opscope_tui.present.split import selection_title


def report_blocks(report: Report) -> list[Block]:
    summary = overview(report.focus)
    blocks: list[Block] = [
        Heading(selection_title(report.focus).plain, level=1),
        Paragraph(summary.sentence),
        Figure(lambda room: summary.figure(room) + summary.facts(room.width)),
    ]
    if isinstance(report.operators, Table):
        blocks += [Heading("Top operators"), Rows(report.operators, cells=BOUND_CELLS)]
    if report.notes:
        blocks += [Heading("Notes"), *map(Item, report.notes)]
    return blocks
