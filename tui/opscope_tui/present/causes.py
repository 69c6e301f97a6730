"""The report's sections on steps, gaps, communication, the top operator's launch and memory."""

from opscope_engine.analysis.causes import TOP_ROWS, Causes
from opscope_engine.analysis.gaps import has_causes
from opscope_engine.domain.missing import Unavailable
from opscope_tui.present.communication import communication_lines, op_table
from opscope_tui.present.document import Block, Figure, Heading, Paragraph, Rows
from opscope_tui.present.gaps import NO_CAUSES, cause_lines, idle_sentence
from opscope_tui.present.launch import launch_lines
from opscope_tui.present.memory import peak_sentence
from opscope_tui.present.steps import steps_sentence


def cause_blocks(causes: Causes) -> list[Block]:
    """A section whose data was not captured is left out."""
    blocks: list[Block] = []
    if not isinstance(steps := causes.steps, Unavailable) and len(steps) > 1:
        blocks += [Heading("Steps"), Paragraph(steps_sentence(steps)), Rows(steps, TOP_ROWS)]
    blocks += _gap_blocks(causes)
    if not isinstance(summary := causes.communication, Unavailable):
        hidden = Figure(lambda room: communication_lines(summary, room.width))
        blocks += [Heading("Communication"), hidden, Rows(op_table(summary), TOP_ROWS)]
    if not isinstance(launch := causes.launch, Unavailable):
        chain = Figure(lambda room: launch_lines(launch, room.width))
        blocks += [Heading(f"What launched {causes.top_op_type}"), chain]
    if not isinstance(causes.memory, Unavailable):
        live = [] if isinstance(causes.live_at_peak, Unavailable) else [Rows(causes.live_at_peak, TOP_ROWS)]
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
        Rows(largest, TOP_ROWS),
    ]
