"""A memory snapshot in words and figures, for its tabs, the report and `diff`."""

from typing import TYPE_CHECKING

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.analysis.diff.timing import change_table
from opscope_engine.analysis.out_of_memory import out_of_memory, telling_entry
from opscope_engine.analysis.snapshot.changes import SnapshotChange
from opscope_engine.analysis.snapshot.history import History, history
from opscope_engine.analysis.snapshot.holders import by_site
from opscope_engine.analysis.snapshot.segments import SegmentLayout, layout, segment_table
from opscope_engine.core.units import counted, percent, size
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row, Table, list_table
from opscope_tui.present.advice import advice_blocks
from opscope_tui.present.bars import shade
from opscope_tui.present.document import Block, Figure, Heading, Item, Paragraph, Rows
from opscope_tui.present.grid import Cells, Drawn
from opscope_tui.present.memory import marked_plot
from opscope_tui.present.out_of_memory import failure_paragraphs
from opscope_tui.present.sides import gate_paragraph, side_lines
from opscope_tui.present.split import selection_title
from opscope_tui.present.text import Room, joined, line

if TYPE_CHECKING:
    from opscope_engine.output.report import Report

_REPORT_PLOT_ROWS = 9
_REPORT_SEGMENTS = 8
_MAP_WIDTHS = (24, 150)
_TOTALS = {
    "peak_allocated_bytes": "peak allocated",
    "peak_reserved_bytes": "peak reserved",
    "allocated_bytes": "allocated at the dump",
    "reserved_bytes": "reserved at the dump",
    "largest_free_block_bytes": "largest free block at the dump",
}


def totals_sentence(past: History) -> Text:
    totals = past.totals
    dumped = f"{size(totals.allocated_bytes)} allocated of {size(totals.reserved_bytes)} reserved"
    if not past.entries:
        return joined([(f"At the dump {dumped}", "title"), "no history was recorded, so the peak is unknown"])
    where = f"entry {past.peak_entry:,} of {past.entries:,}" if past.peak_entry >= 0 else "the start"
    peak = f"Peak {size(totals.peak_allocated_bytes)} allocated at {where}"
    return joined([(peak, "title"), f"up to {size(totals.peak_reserved_bytes)} reserved", f"at the dump {dumped}"])


def point_name(selection: Selection, entry: int) -> str:
    failure = out_of_memory(selection)
    return "the failed request" if failure and failure.entry == entry else history(selection).name(entry)


def point_sentence(past: History, entry: int, point: str) -> Text:
    index = f"entry {entry:,} of {past.entries:,}" if entry == past.peak_entry >= 0 else None
    allocated = f"{size(past.allocated_bytes(entry))} allocated at {point}"
    return joined([(allocated, "title"), index, f"{size(past.reserved_bytes(entry))} reserved"])


def history_plot(past: History, entry: int, point: str, room: Room) -> list[Text]:
    names = ("entry 0", point.removeprefix("the "), f"{past.entries:,}")
    return marked_plot(past.curve, entry, names, room) if past.entries else []


def layout_sentence(placed: SegmentLayout, point: str) -> Text:
    return joined(
        [
            (f"{size(placed.all_free_bytes)} free in {counted(len(placed.start), 'segment')} at {point}", "title"),
            f"largest free block {size(placed.largest_free_block_bytes)}",
            f"{size(placed.stranded_bytes)} free beside live blocks",
            None if placed.is_exact else ("estimated from the trace", "muted"),
            line(("█", "compute"), (" in use, · free", "muted")),
        ]
    )


def map_cell(placed: SegmentLayout) -> Cells:
    def draw(row: Row, width: int) -> Text:
        text = line("".join(shade(used) if used else "·" for used in placed.occupancy(row["segment"], width)))
        text.highlight_regex("[^·]+", "compute")
        text.highlight_regex("·+", "muted")
        return text

    return {"map": Drawn(draw, *_MAP_WIDTHS)}


def snapshot_report_blocks(report: "Report") -> list[Block]:
    several = len(report.selections) > 1
    title = f"{report.focus.profile.name} · memory snapshot" if several else selection_title(report.focus).plain
    blocks: list[Block] = [Heading(title, level=1), *map(Paragraph, failure_paragraphs(report.selections))]
    for selection in report.selections:
        label = f"{selection.device.label.capitalize()}: " if several else ""
        blocks.append(Paragraph(line(label, totals_sentence(history(selection)))))
    told = (
        replace(found, evidence=("The figures are above.",)) if found.rule == "out-of-memory" and not several else found
        for found in report.advice.findings
    )
    blocks += advice_blocks(replace(report.advice, findings=tuple(told)))
    for selection in report.selections:
        blocks += _device_blocks(selection.whole, f" on {selection.device.label}" if several else "")
    return blocks


def _device_blocks(selection: Selection, where: str) -> list[Block]:
    past, entry = history(selection), telling_entry(selection)
    placed, point = layout(selection, entry), point_name(selection, entry)
    plot = Figure(lambda room: history_plot(past, entry, point, Room(room.width, _REPORT_PLOT_ROWS)))
    return [
        Heading(f"Live at {point}{where}"),
        *([plot] if past.entries else []),
        Rows(by_site(selection, entry)),
        Heading(f"Segments{where}"),
        Paragraph(layout_sentence(placed, point)),
        Rows(segment_table(selection, entry), _REPORT_SEGMENTS, map_cell(placed)),
    ]


def change_sentence(change: SnapshotChange) -> Text:
    peak, reserved = change.peak, change.totals["peak_reserved_bytes"]
    rest = f" Reserved: {size(reserved.base)} → {size(reserved.new)}."
    if not peak.difference:
        return line((f"The peak is {size(peak.base)} in both snapshots.", "title"), rest)
    amount = size(abs(peak.difference)) if peak.fraction is None else percent(abs(peak.fraction))
    verdict = (f"{amount} higher", "bad") if peak.difference > 0 else (f"{amount} lower", "good")
    return line(("The peak is ", "title"), verdict, f", {size(peak.base)} → {size(peak.new)}.", rest)


def totals_table(change: SnapshotChange) -> Table:
    return change_table("figure", "Memory", {_TOTALS[name]: one for name, one in change.totals.items()}, "bytes")


def snapshot_diff_blocks(change: SnapshotChange, most: int, limit_percent: float | None) -> list[Block]:
    blocks: list[Block] = [Paragraph(change_sentence(change))]
    if limit_percent is not None and (failed := change.fails(limit_percent)) is not None:
        blocks.append(gate_paragraph("the peak", change.peak, limit_percent, failed))
    blocks += [*map(Item, side_lines(change.base, change.new)), Heading("Totals"), Rows(totals_table(change))]
    for point, table in change.holders.items():
        rows = [row for row in table if row["change_bytes"]]
        changed = Rows(list_table(table.columns, rows), most) if rows else Paragraph("No change.")
        blocks += [Heading(f"Live at the {point}"), changed]
    return blocks
