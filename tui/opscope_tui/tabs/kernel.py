"""The views of a kernel that `msprof op` ran alone. Where a run has several launches, each starts as a list of them."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.analysis.diff.timing import CHANGE_COLUMNS
from opscope_engine.analysis.kernel.changes import KernelChange, kernel_changes
from opscope_engine.analysis.kernel.launches import launches_of
from opscope_engine.analysis.kernel.study import Study, study_of
from opscope_engine.analysis.kernel.tables import (
    core_table,
    counter_of_cores,
    counter_table,
    instruction_table,
    launch_table,
    source_table,
)
from opscope_engine.analysis.kernel.timeline import InstructionLanes, instruction_lanes
from opscope_engine.analysis.timeline.navigator import Subject
from opscope_engine.core.units import duration
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, list_table
from opscope_tui.page import Content, Custom, Page, Spot
from opscope_tui.present.bars import bar
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.document import Block, Figure, Heading, Paragraph, document_lines
from opscope_tui.present.grid import Drawn
from opscope_tui.present.kernel.blocks import (
    change_sentence,
    detail_blocks,
    figure_table,
    roof_blocks,
    side_summaries,
    summary_of,
    unpaired_sentences,
)
from opscope_tui.present.kernel.drawings import pipe_bars
from opscope_tui.present.kernel.summary import sentence
from opscope_tui.present.text import Draw, Room, joined, line, paragraphs, side_by_side, wrapped
from opscope_tui.widgets.timeline_instructions import InstructionTimelineView

_WIDE_COLUMNS = 170
_SUMMARY_WIDTH, _GUTTER = 88, 4

LaunchView = Callable[[Selection, Study], Content]


def for_each_launch(view: LaunchView, selection: Selection) -> Content:
    whole, launches = selection.whole, launches_of(selection.whole)
    if len(launches) == 1:
        return view(whole, study_of(whole, launches[0].kernel_id))

    def open_launch(row: Row) -> Content:
        content = view(whole, study_of(whole, row["kernel_id"]))
        return content if isinstance(content, Unavailable) else replace(content, title=f"{row['name']} {row['launch']}")

    return Page(
        "",
        table=launch_table(whole),
        cells=BOUND_CELLS,
        detail=lambda row: summary_of(whole, row["kernel_id"]).screen,
        detail_role="fills",
        open=open_launch,
    )


def _document(blocks: list[Block]) -> Draw:
    return lambda room: document_lines(blocks, room.width)


def kernel_page(selection: Selection, study: Study) -> Page:
    """On a wide screen the details stand beside the summary. On any, `enter` opens them."""
    summary = summary_of(selection, study.kernel.kernel_id)
    details = _document(detail_blocks(selection, study, summary.advice))

    def draw(room: Room) -> list[Text]:
        if room.width < _WIDE_COLUMNS:
            return summary.screen(room)
        left = _SUMMARY_WIDTH + _GUTTER
        return side_by_side(summary.screen(Room(_SUMMARY_WIDTH, room.height)), details(Room(room.width - left)), left)

    return Page("", draw, open=lambda _: Page("findings and details", details))


def cores_page(selection: Selection, study: Study) -> Content:
    if not study.kernel.sides:
        return Unavailable("No core's counters were recorded.")
    drawn = Drawn(
        lambda row, width: line((bar(row["of_longest"] or 0, width), row["side"].replace("AI", "compute"))), 8, 50
    )
    return Page("", table=core_table(study.kernel), cells={"of_longest": drawn})


def counters_page(selection: Selection, study: Study) -> Page:
    whole = "the task's duration" if study.kernel.core_kind == "mix" else "the core's own time"
    basis = f"As recorded: a ratio or a rate is over {whole}, and a GB is 2^30 bytes."
    return Page(
        "over the cores that work",
        None if study.kernel.is_simulated else lambda room: wrapped((basis, "muted"), room.width),
        table=counter_table(selection, study.kernel),
        detail=lambda row: lambda room: wrapped(row["meaning"], room.width),
        open=lambda row: Page(row["counter"], table=counter_of_cores(selection, study.kernel, row["counter"])),
    )


def instructions_page(selection: Selection, study: Study, source: str | None = None) -> Page:
    has_timeline = selection.has("instructions") and len(launches_of(selection)) == 1
    return Page(
        source or "",
        table=instruction_table(selection, study.kernel, source),
        detail=lambda row: lambda room: paragraphs(filter(None, [row["detail"], row["source"]]), room.width),
        locate=(lambda row: Spot(task_id=row["address"])) if has_timeline else None,
    )


def source_page(selection: Selection, study: Study) -> Page:
    return Page(
        "",
        table=source_table(selection, study.kernel),
        detail=lambda row: lambda room: paragraphs(filter(None, [row["text"], row["source"]]), room.width),
        open=lambda row: instructions_page(selection, study, row["source"]),
    )


def bounds_page(selection: Selection, study: Study) -> Page:
    kernel = study.kernel
    ratios = {side.name: side.ratios for side in kernel.sides if side.ratios}
    blocks: list[Block] = [
        Paragraph(sentence(kernel)),
        Figure(lambda room: pipe_bars(ratios, kernel.bound, room.width)),
    ]
    if study.roof:
        blocks += [Heading("Roofline"), *roof_blocks(study.roof, kernel.peaks.source)]
    return Page("", _document(blocks))


def timeline_page(selection: Selection, study: Study) -> Content:
    lanes = instruction_lanes(selection, study.kernel)
    if isinstance(lanes, Unavailable):
        return lanes
    return Custom("", lambda: InstructionTimelineView(lanes, partial(_describe, lanes)))


def _describe(lanes: InstructionLanes, subject: Subject, heading: list[Text]) -> Draw | None:
    if not (call := lanes.call_at(subject)):
        return None
    row, partner, origin_ns = call.row, call.partner, lanes.timeline.origin_ns
    when = f"{duration(row['dur_ns'])} at {duration(row['start_ns'] - origin_ns)}"
    texts = [joined([(row["name"], "title"), when, row["core"], row["pipe"], f"{row['address']:#x}"])]
    if partner:
        other_end = "[ ended by" if row["kind"] == "wait" else "] ends"
        at = duration(partner["start_ns"] - origin_ns)
        texts.append(line((f"{other_end} {partner['name']} on {partner['pipe']} at {at}", "accent")))
    texts.append(joined([row["source"], (row["detail"] or "", "muted")]))
    return lambda room: paragraphs(texts, room.width)


def change_view(base: Selection, new: Selection, page: Callable[[Selection, Selection, KernelChange], Page]) -> Content:
    changes = kernel_changes(base, new)
    if not changes:
        return Unavailable("The two runs have no kernel of the same name.")
    others = unpaired_sentences(base, new)
    if len(changes) == 1 and not others:
        return page(base, new, changes[0])
    columns = [Column("name", "Kernel"), *(column for column in CHANGE_COLUMNS["ns"] if column.key != "change_ns")]
    return Page(
        "typical launches",
        lambda room: paragraphs(others, room.width),
        table=list_table(columns, (it.as_json() | {"name": it.new.label, "change": it} for it in changes)),
        detail=lambda row: lambda room: wrapped(change_sentence(row["change"]), room.width),
        detail_role="fills",
        open=lambda row: replace(page(base, new, row["change"]), title=row["name"]),
    )


def change_page(base: Selection, new: Selection, change: KernelChange) -> Page:
    summaries = side_summaries(base, new, change)

    def head(room: Room) -> list[Text]:
        sides = (wrapped(it.sentence, room.width, label=(f"{name:<5}", "muted")) for name, it in summaries.items())
        return [*wrapped(change_sentence(change), room.width), *(text for side in sides for text in side), line()]

    return Page("", head, figure_table(change))


def both_page(base: Selection, new: Selection, change: KernelChange) -> Page:
    """The two kernel pages, next to each other where there is room."""
    summaries = side_summaries(base, new, change)

    def draw(room: Room) -> list[Text]:
        is_wide = room.width >= _WIDE_COLUMNS
        each = Room(room.width // 2 - _GUTTER if is_wide else room.width, room.height - 1)
        before, after = ([line((name, "accent")), *summary.screen(each)] for name, summary in summaries.items())
        return side_by_side(before, after, room.width // 2) if is_wide else [*before, line(), *after]

    return Page("", draw)
