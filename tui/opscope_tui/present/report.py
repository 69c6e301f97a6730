"""The triage page, from the whole job down to single operators and their causes."""

from functools import partial

from rich.text import Text

from opscope_engine.advice.finding import Advice
from opscope_engine.advice.recapture import CONFLICTS, PIPES, Recapture, recapture
from opscope_engine.analysis.cores import core_counters
from opscope_engine.analysis.gaps import has_causes
from opscope_engine.domain.missing import Unavailable
from opscope_engine.output.report import CAUSE_ROWS, Causes, Report
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Table
from opscope_tui.present.advice import advice_blocks, not_run_line, not_run_title, verdict_paragraph
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.charts import Chart
from opscope_tui.present.communication import communication_lines, op_table
from opscope_tui.present.costs import cost_blocks
from opscope_tui.present.document import Block, Figure, Heading, Item, Paragraph, Rows, page_only
from opscope_tui.present.gaps import NO_CAUSES, cause_lines, idle_sentence
from opscope_tui.present.launch import launch_lines
from opscope_tui.present.memory import peak_sentence
from opscope_tui.present.model.words import model_line
from opscope_tui.present.out_of_memory import failure_paragraphs
from opscope_tui.present.overview import overview
from opscope_tui.present.split import selection_title
from opscope_tui.present.steps import steps_sentence
from opscope_tui.present.text import Room, labelled_facts, line

_PLACEHOLDERS = {"run_one_step()": "step", "./program": "command", "MODEL": "model"}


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
        from opscope_engine.analysis.cluster.members import cluster_of
        from opscope_tui.present.ranks import ranks_blocks

        blocks += ranks_blocks(report.focus.profile, cluster_of(report.focus.profile).step_of(report.focus))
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
    return blocks + _recapture_blocks(report.focus, report.advice)


def cause_blocks(causes: Causes) -> list[Block]:
    """A section whose data was not captured is left out."""
    blocks: list[Block] = []
    if not isinstance(steps := causes.steps, Unavailable) and len(steps) > 1:
        blocks += [Heading("Steps"), Paragraph(steps_sentence(steps)), Rows(steps, CAUSE_ROWS)]
    blocks += _gap_blocks(causes)
    if not isinstance(summary := causes.communication, Unavailable):
        hidden = Figure(lambda room: communication_lines(summary, room.width))
        blocks += [Heading("Communication"), hidden, Rows(op_table(summary), CAUSE_ROWS)]
    if not isinstance(launch := causes.launch, Unavailable):
        chain = Figure(lambda room: launch_lines(launch, room.width))
        blocks += [Heading(f"What launched {causes.top_op_type}"), chain]
    if not isinstance(causes.memory, Unavailable):
        live = [] if isinstance(causes.live_at_peak, Unavailable) else [Rows(causes.live_at_peak, CAUSE_ROWS)]
        blocks += [Heading("Memory"), Paragraph(peak_sentence(causes.memory)), *live]
    return blocks


def _gap_blocks(causes: Causes) -> list[Block]:
    selection, idle, largest = causes.selection, causes.idle, causes.largest_gaps
    if isinstance(idle, Unavailable) or isinstance(largest, Unavailable) or not idle.causes:
        return []
    by_cause = Figure(lambda room: cause_lines(selection, idle, room.width))
    return [
        Heading("Gaps"),
        Paragraph(idle_sentence(selection, idle, causes.delay)),
        by_cause if has_causes(selection) else Paragraph((NO_CAUSES, "muted")),
        Rows(largest, CAUSE_ROWS),
    ]


def _recapture_blocks(selection: Selection, advice: Advice) -> list[Block]:
    """The rules that could not run, and the capture that would let them."""
    recipe, blocks = recapture(selection, advice), list[Block]()
    if advice.not_run:
        blocks.append(Heading(not_run_title(advice.not_run)))
        blocks += (Item(not_run_line(group, with_setting=not recipe)) for group in advice.not_run)
    if recipe:
        code = [line(text) for text in recipe.code.splitlines()]
        blocks += [Heading("Capture what is missing"), Paragraph(_introduction(recipe)), Figure(lambda _: code)]
    return blocks


def _introduction(recipe: Recapture) -> str:
    sentences = [f"Not captured: {', '.join(recipe.lacks)}."] if recipe.lacks else []
    if recipe.metrics == CONFLICTS:
        sentences.append(
            f"Only the conflict counters are missing. A capture has one group of counters, so keep this one for the "
            f"pipes ({PIPES}), and make a second."
        )
    elif recipe.also_lacks_conflicts:
        sentences.append(f"A capture has one group of counters, so for the conflicts run it again with {CONFLICTS}.")
    if "profile_memory" in recipe.code:
        sentences.append("Stacks and memory slow the host, which can add idle time.")
    yours = (f"Put in your own {what} for {word}:" for word, what in _PLACEHOLDERS.items() if word in recipe.code)
    return " ".join([*sentences, next(yours, "While the server has requests, run:")])
