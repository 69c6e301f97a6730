"""A kernel, its comparison with another and its tuning rounds, as the blocks of a page."""

from collections.abc import Sequence

from opscope_engine.advice.finding import Advice
from opscope_engine.advice.launch_advice import advise_on_launch
from opscope_engine.analysis.kernel.changes import ComparedFigure, KernelChange, unpaired
from opscope_engine.analysis.kernel.launches import launches_of, longest_kernels, typical_of
from opscope_engine.analysis.kernel.roof import Roof, as_roofline
from opscope_engine.analysis.kernel.study import Stall, Study, study_of
from opscope_engine.analysis.kernel.tables import instruction_table, kernel_table, source_table
from opscope_engine.core.units import UNKNOWN, Unit, formatted, number, percent, three_digits
from opscope_engine.output.kernels import rounds_of
from opscope_engine.output.report import Report
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, Table, list_table
from opscope_tui.present.advice import advice_blocks
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.document import Block, Figure, Heading, Item, Paragraph, Rows
from opscope_tui.present.kernel.summary import KernelSummary, length_in, roof_text
from opscope_tui.present.roofline import plot_lines
from opscope_tui.present.split import selection_title
from opscope_tui.present.text import Part, Room, line

_PLOT_ROOM = Room(80, 11)
_MOST_KERNELS = 30
_MOST_IN_FULL = 3
_MOST_HOT_ROWS = 10
_PART_WORDS = {
    "balance": ("a gain in balance", "a loss of balance"),
    "cores in use": ("a gain from using more cores", "a loss from using fewer cores"),
    "work": ("less work on the cores", "more work on the cores"),
    "launch": ("less time outside the cores", "more time outside the cores"),
}
_CHANGE_COLUMNS = (
    Column("figure", "Figure"),
    *(Column(key, key.capitalize(), Unit.ID) for key in ("base", "new", "change")),
)


def summary_of(selection: Selection, kernel_id: int) -> KernelSummary:
    study = study_of(selection.whole, kernel_id)
    return KernelSummary(study, advise_on_launch(selection, study.kernel), selection.profile.notes)


def kernel_report_blocks(report: Report) -> list[Block]:
    """One launch, or a table of the kernels and then the typical launch of those that take longest."""
    focus = report.focus.whole
    blocks: list[Block] = [Heading(selection_title(focus).plain, level=1)]
    kernels = longest_kernels(report.selections)[:_MOST_IN_FULL]
    summaries = [(selection, summary_of(selection, typical_of(launches).kernel_id)) for selection, launches in kernels]
    first = summaries[0][1]
    if len(report.selections) == len(launches_of(focus)) == 1:
        blocks += [Paragraph(first.sentence), Figure(first.figure), *detail_blocks(focus, first.study, report.advice)]
    else:
        blocks.append(Paragraph(line(f"{first.study.kernel.label}: ", first.sentence)))
        for selection in report.selections:
            title = f"Kernels on {selection.device.label}" if report.selections[1:] else "Kernels"
            blocks += [Heading(title), Rows(kernel_table(selection.whole), _MOST_KERNELS, BOUND_CELLS)]
        blocks += advice_blocks(report.advice)
        for selection, summary in summaries:
            blocks += [Heading(summary.study.kernel.label), Paragraph(summary.sentence), Figure(summary.figure)]
            blocks += detail_blocks(selection, summary.study, level=3)
    if rounds := rounds_of(focus.profile):
        blocks += [Heading("Rounds"), Rows(rounds, len(rounds), BOUND_CELLS)]
    return blocks


def detail_blocks(selection: Selection, study: Study, advice: Advice | None = None, level: int = 2) -> list[Block]:
    """What follows the first screen."""
    kernel, blocks = study.kernel, advice_blocks(advice) if advice else []
    if study.roof:
        blocks += [Heading("Roofline", level), *roof_blocks(study.roof, kernel.peaks.source)]
    if study.stalls:
        blocks += [Heading("Conflicts and stalls", level), *(Item(_stall_sentence(it)) for it in study.stalls)]
    tables = {
        "instruction_totals": ("Top instructions", instruction_table),
        "source_lines": ("Top lines", source_table),
    }
    for name, (title, table_of) in tables.items():
        if selection.has(name) and len(table := table_of(selection.whole, kernel)):
            hottest = list_table(table.columns, table.page(0, _MOST_HOT_ROWS))
            blocks += [Heading(title, level), Rows(hottest, _MOST_HOT_ROWS)]
    if kernel.remarks:
        blocks += [Heading("The profiler's own remarks", level), *map(Item, kernel.remarks)]
    return blocks


def roof_blocks(roof: Roof, source: str) -> list[Block]:
    words = [f"{roof_text(roof)}."]
    if roof.roof_tflops:
        words.append(f"There the roof is {three_digits(roof.roof_tflops)} TFLOPS.")
    if roof.level:
        words.append(f"The bytes are those that pass {roof.level}, whose peak is {number(roof.level_gb_s)} GB/s.")
    if roof.is_estimate:
        words.append("The recorded count of operations is too low to be true, so this is what its busy cycles allow.")
    blocks: list[Block] = [Paragraph(" ".join([*words, source]))]
    if plot := as_roofline(roof):
        blocks.append(
            Figure(lambda room: plot_lines(*plot, Room(min(room.width, _PLOT_ROOM.width), _PLOT_ROOM.height))[:-1])
        )
    return blocks


def _stall_sentence(stall: Stall) -> str:
    time = f"{percent(stall.share, 0)} of the {stall.side} cores' time"
    if stall.conflict:
        return f"The vector unit loses {time} to {stall.conflict}."
    return f"The {stall.pipe} pipe waits for another for {time}."


def change_sentence(change: KernelChange) -> Part:
    base, new, length = change.base, change.new, length_in(change.new)
    if change.fraction is None or not base.dur_ns or not new.dur_ns:
        return f"{new.label} has no duration in one of the runs."
    if not change.fraction:
        return line((f"No change. {new.label} takes {length(new.dur_ns)} in both runs.", "title"))
    slower = change.fraction > 0
    parts = [f"{part} {formatted(ns, Unit.NS_CHANGE)}" for part, ns in change.parts_ns.items() if ns]
    cause = next((_PART_WORDS[part][slower] for part, ns in change.parts_ns.items() if (ns > 0) == slower), None)
    return line(
        (f"{new.label} is ", "title"),
        (f"{percent(abs(change.fraction))} {'slower' if slower else 'faster'}", "bad" if slower else "good"),
        f", {length_in(base)(base.dur_ns)} → {length(new.dur_ns)}",
        f": {cause} ({', '.join(parts)})." if cause else ".",
        (" One run is simulated, and the other is not." if base.source != new.source else "", "warning"),
    )


def figure_table(change: KernelChange) -> Table:
    return list_table(_CHANGE_COLUMNS, map(_change_row, change.figures))


def _change_row(figure: ComparedFigure) -> Row:
    unit, difference = figure.unit, figure.difference
    change = UNKNOWN if difference is None else ""
    if difference and (unit is not Unit.SHARE or round(difference, 3)):
        amount = f"{100 * abs(difference):.1f} pt" if unit is Unit.SHARE else formatted(abs(difference), unit)
        change = f"{'+' if difference > 0 else '-'}{amount}"
    return {
        "figure": figure.name,
        "base": formatted(figure.base, unit),
        "new": formatted(figure.new, unit),
        "change": change,
    }


def side_summaries(base: Selection, new: Selection, change: KernelChange) -> dict[str, KernelSummary]:
    return {"Base": summary_of(base, change.base.kernel_id), "New": summary_of(new, change.new.kernel_id)}


def unpaired_sentences(base: Selection, new: Selection) -> list[str]:
    return [f"Only the {side} run has {', '.join(names)}." for side, names in unpaired(base, new).items() if names]


def change_blocks(base: Selection, new: Selection, changes: Sequence[KernelChange]) -> list[Block]:
    """What follows each change's sentence, for the kernels that take longest."""
    blocks: list[Block] = [*map(Paragraph, unpaired_sentences(base, new))]
    for change in changes[:_MOST_IN_FULL]:
        of_kernel = f": {change.new.label}" if changes[1:] else ""
        blocks += [Heading(f"Before and after{of_kernel}"), Rows(table := figure_table(change), len(table))]
        for name, summary in side_summaries(base, new, change).items():
            blocks += [Heading(f"{name}{of_kernel}"), Paragraph(summary.sentence), Figure(summary.figure)]
    return blocks
