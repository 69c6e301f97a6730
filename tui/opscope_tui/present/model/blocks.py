"""The `model` command's page, and the sentence over a typical layer."""

from collections.abc import Mapping

from rich.text import Text

from opscope_engine.analysis.structure.breakdown import class_totals, time_table
from opscope_engine.analysis.structure.summary import ModelSummary
from opscope_engine.analysis.structure.typical_layer import TypicalLayer, typical_layer
from opscope_engine.core.units import counted, duration
from opscope_engine.store.table import list_table
from opscope_tui.present.document import Block, Figure, Heading, Item, Paragraph, Rows
from opscope_tui.present.grid import table_lines
from opscope_tui.present.model.figures import Listing, summary_lines, time_listing, typical_listing
from opscope_tui.present.model.words import evidence
from opscope_tui.present.split import selection_title
from opscope_tui.present.text import Draw, Room, joined, line


def typical_sentence(layer: TypicalLayer) -> Text:
    rows = list(layer.tasks)
    total_ns, gaps_ns = (sum(row[key] or 0 for row in rows) for key in ("median_ns", "gap_ns"))
    own_ns = sum(row["layer_ns"] or 0 for row in rows)
    runs = max(row["count"] for row in rows)
    return joined(
        [
            line((f"{counted(len(rows), 'task')}, {duration(total_ns)}", "title"), f" and {duration(gaps_ns)} of gaps"),
            f"this layer {duration(own_ns)}" if own_ns else None,
            (f"medians of {runs:,} runs", "muted") if runs > 1 else None,
            (f"{layer.unlike_visits:,} unlike them left out", "muted") if layer.unlike_visits else None,
        ]
    )


def turns_detail(turns: Mapping[str, TypicalLayer]) -> Draw:
    """Typical layers one under the other, each under its title. Their rows are fetched here, and not in drawing."""
    fetched = []
    for title, layer in turns.items():
        table, cells = typical_listing(layer)
        fetched.append((joined([(title, "accent"), typical_sentence(layer)]), list_table(table.columns, table), cells))

    def draw(room: Room) -> list[Text]:
        each = ([line(), title, *table_lines(table, room.width, cells=cells)] for title, table, cells in fetched)
        return [text for lines in each for text in lines][1:]

    return draw


def model_blocks(summary: ModelSummary) -> list[Block]:
    selection, phases, stacks = summary.selection, summary.phases, summary.structure.stacks
    blocks: list[Block] = [
        Heading(selection_title(selection).plain, level=1),
        Figure(lambda room: summary_lines(summary, room, with_sources=False)),
    ]
    of = ", in the median step of each phase" if phases.apart else ""
    for by in (("part", "class") if stacks else ("class",)) if phases.times else ():
        blocks += [Heading(f"By {by}{of}"), _all_rows(time_listing(time_table(phases, by)))]
    if not selection.has("tasks"):
        blocks += [Heading("By class, over the whole capture"), _all_rows(time_listing(class_totals(selection)))]
    for stack in range(len(stacks)):
        for phase in phases.times:
            layer = typical_layer(phase.selection, stack, phase=phase.phase)
            if isinstance(layer, TypicalLayer):
                which = f" of stack {stack}" if len(stacks) > 1 else ""
                blocks += [Heading(f"The typical layer{which}, {phase.phase}"), Paragraph(typical_sentence(layer))]
                blocks.append(_all_rows(typical_listing(layer)))
    facts = (
        Item(line((f"{label[0].upper()}{label[1:]}. ", "title"), fact)) for label, fact in evidence(summary).items()
    )
    return [*blocks, Heading("How this is known"), *facts]


def _all_rows(listing: Listing) -> Rows:
    return Rows(listing.table, len(listing.table), listing.cells)
