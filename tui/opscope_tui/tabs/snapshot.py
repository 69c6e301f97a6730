"""The pages of a memory snapshot. At any point, `b` goes from its stacks to its lines and to its segments."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace
from rich.cells import cell_len
from rich.text import Text

from opscope_engine.advice.advisor import advise
from opscope_engine.advice.finding import MemoryAt
from opscope_engine.analysis.out_of_memory import telling_entry
from opscope_engine.analysis.snapshot.changes import Point, compare_snapshots
from opscope_engine.analysis.snapshot.history import history, points
from opscope_engine.analysis.snapshot.holders import (
    Holding,
    by_site,
    holdings,
    live_blocks,
    shared_frames,
    stack_level,
)
from opscope_engine.analysis.snapshot.segments import layout, segment_blocks, segment_table
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.units import counted
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row, Table
from opscope_tui.page import Ask, Content, Page
from opscope_tui.present.advice import top_finding_lines
from opscope_tui.present.grid import SAMPLE_ROWS, Cells, Drawn, table_lines
from opscope_tui.present.memory import plot_room
from opscope_tui.present.out_of_memory import failure_paragraphs
from opscope_tui.present.sides import side_lines
from opscope_tui.present.snapshot import (
    change_sentence,
    history_plot,
    layout_sentence,
    map_cell,
    point_name,
    point_sentence,
    totals_sentence,
    totals_table,
)
from opscope_tui.present.text import LABEL_WIDTH, Draw, Room, labelled, line, paragraphs, side_by_side, wrapped

_FRAME_WIDTH = 36
_ROWS_FOR_BOTH = 30
_STACK_SHARE = 0.4


def summary_page(selection: Selection) -> Page:
    selection, profile = selection.whole, selection.profile
    past, entry, advice = history(selection), telling_entry(selection), advise(profile.selections)
    failure, point = failure_paragraphs([selection, *profile.selections]), point_name(selection, entry)

    def head(room: Room) -> list[Text]:
        lines = paragraphs([*failure, totals_sentence(past)], room.width)
        if not failure or room.height >= _ROWS_FOR_BOTH:
            lines += history_plot(past, entry, point, plot_room(Room(room.width, room.height - 4)))
        if notes := profile.notes:
            lines += labelled(counted(len(notes), "note"), (notes[0], "muted"), room.width, most=1)
        findings = top_finding_lines(advice, room.width - LABEL_WIDTH, 3, selection)
        return lines + side_by_side([line(("fix first", "muted"))], findings, LABEL_WIDTH)

    return replace(_lines_page(selection, entry), head=head, regroup=None)


def live_view(selection: Selection) -> Page:
    return _stacks_page(selection.whole, telling_entry(selection.whole))


def segments_view(selection: Selection) -> Page:
    return _segments_page(selection.whole, history(selection.whole).dump)


def points_view(selection: Selection) -> Page:
    selection = selection.whole
    past, table = history(selection), points(selection)

    def at(text: str) -> Page:
        try:
            return replace(_stacks_page(selection, past.entry_named(text)), ask=replace(ask, text=text))
        except ProfileError as error:
            problem = (str(error), "bad")
            return replace(page, head=lambda room: wrapped(problem, room.width))

    ask = Ask("i: go to an entry, a percentage, start, peak or dump", at)
    page = Page(
        "choose a point",
        table=table,
        cursor=[row["entry"] for row in table].index(past.peak_entry),
        detail=lambda row: partial(history_plot, past, row["entry"], point_name(selection, row["entry"])),
        detail_role="leads",
        open=lambda row: _stacks_page(selection, row["entry"]),
        ask=ask,
    )
    return page


def finding_page(selection: Selection, behind: MemoryAt) -> Content | None:
    if behind.entry is None:
        from opscope_tui.tabs.memory import failure_page

        return failure_page(selection)
    if behind.stack_ids:
        held = [one for one in holdings(selection, behind.entry) if one.stack_id in behind.stack_ids]
        return _branch_page(selection, behind.entry, "left behind", held)
    return (_segments_page if behind.in_segments else _stacks_page)(selection, behind.entry)


def change_view(base: Selection, new: Selection, point: Point = "peak") -> Page | Unavailable:
    try:
        change = compare_snapshots(base.whole, new.whole)
    except ProfileError as refusal:
        return Unavailable(str(refusal))
    other: Point = "dump" if point == "peak" else "peak"

    def head(room: Room) -> list[Text]:
        sentences = paragraphs([change_sentence(change), *side_lines(change.base, change.new)], room.width)
        return [*sentences, *table_lines(totals_table(change), room.width, len(change.totals)), line()]

    regroup = partial(change_view, base, new, other)
    return Page(f"live at the {point}", head, change.holders[point], regroup=regroup, regroup_hint=f"at the {other}")


def _plot(selection: Selection, entry: int) -> Draw:
    past, point = history(selection), point_name(selection, entry)
    sentence = point_sentence(past, entry, point)
    return lambda room: [*wrapped(sentence, room.width), *history_plot(past, entry, point, plot_room(room))]


def _holders_page(selection: Selection, entry: int, title: str, head: Draw, table: Table) -> Page:
    return Page(
        title,
        head,
        table,
        _frame_cell(table),
        detail=lambda row: partial(_stack_lines, row["held"][0].stack, "Its largest stack, innermost first"),
        open=lambda row: _branch_page(selection, entry, row["frame"], row["held"]),
    )


def _stacks_page(selection: Selection, entry: int) -> Page:
    title = f"live at {point_name(selection, entry)}, by stack"
    page = _holders_page(selection, entry, title, _plot(selection, entry), stack_level(selection, entry))
    return replace(page, regroup=partial(_lines_page, selection, entry), regroup_hint="by line")


def _lines_page(selection: Selection, entry: int) -> Page:
    title = f"live at {point_name(selection, entry)}, by line"
    page = _holders_page(selection, entry, title, _plot(selection, entry), by_site(selection, entry))
    return replace(page, regroup=partial(_segments_page, selection, entry), regroup_hint="segments")


def _branch_page(selection: Selection, entry: int, title: str, held: Sequence[Holding]) -> Page:
    """The next level of the tree, or at a leaf its blocks."""
    shared = shared_frames(held)

    def head(room: Room) -> list[Text]:
        above = Room(room.width, max(3, round(room.height * _STACK_SHARE)))
        return [*_stack_lines(shared, "Under this stack, innermost first", above), line()] if shared else []

    title = title.partition(": ")[0]
    if len({one.stack for one in held}) > 1:
        return _holders_page(selection, entry, title, head, stack_level(selection, entry, held))
    return Page(title, head, live_blocks(selection, entry, held))


def _segments_page(selection: Selection, entry: int) -> Page:
    placed, point = layout(selection, entry), point_name(selection, entry)
    return Page(
        f"segments at {point}",
        lambda room: wrapped(layout_sentence(placed, point), room.width),
        segment_table(selection, entry),
        map_cell(placed),
        open=lambda row: Page(row["address"], table=segment_blocks(selection, entry, row["segment"])),
        regroup=partial(_stacks_page, selection, entry),
        regroup_hint="by stack",
    )


def _stack_lines(stack: Sequence[str], title: str, room: Room) -> list[Text]:
    """A long path loses its start."""
    frames = stack[: -max(room.height, 2) : -1]
    cut = (frame if len(frame) <= room.width - 2 else "…" + frame[3 - room.width :] for frame in frames)
    return [line((title, "muted")), *(line("  ", frame) for frame in cut)]


def _frame_cell(table: Table) -> Cells:
    def draw(row: Row, _: int) -> Text:
        return line(("▸ " if row["branches"] else "  ", "accent"), row["frame"])

    widest = 2 + max((cell_len(row["frame"]) for row in table.page(0, SAMPLE_ROWS)), default=_FRAME_WIDTH)
    return {"frame": Drawn(draw, min(widest, _FRAME_WIDTH), widest)}
