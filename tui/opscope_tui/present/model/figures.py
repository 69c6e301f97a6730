"""A model's times, drawn: bars for phases and parts, and a strip of the layers."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.analysis.structure.breakdown import layer_table, part_name, phase_table, serving_table
from opscope_engine.analysis.structure.mfu import Utilisation
from opscope_engine.analysis.structure.summary import ModelSummary, odd_layers
from opscope_engine.analysis.structure.times import LayerTime, ModelTimes
from opscope_engine.analysis.structure.typical_layer import TypicalLayer
from opscope_engine.core.units import UNKNOWN, duration, percent
from opscope_engine.domain.missing import Unavailable
from opscope_engine.store.table import Row, Table
from opscope_tui.present.bars import bar, shade, stacked_bar
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.grid import Cells, Drawn, table_lines
from opscope_tui.present.model.words import odd_sentence, shape_line, sources_line, step_line, utilisation_line
from opscope_tui.present.roofline import RATE_CELLS
from opscope_tui.present.text import LABEL_WIDTH, Room, blank_if, fit, joined, labelled, line, wrapped

TALL_ROWS, _ROWS_FOR_SOURCES = 32, 21
_ODD_SHARE = 0.03
"""Of the typical layer's time."""
_FIGURES_WIDTH = 16
_WIDEST_BAR, _WIDEST_LAYER = 60, 6
_PART_GLYPHS = {"attention": "█", "mlp": "▚", "moe": "▚", "norm": "░"}
_RATES = ("peak_share", "estimated_bound", "tflops")
_LEADING = ("op_type", "part", "median_ns", "layer_ns", "spread", "gap_ns", "bound", "estimated_bound", "input_shapes")


class Listing(NamedTuple):
    table: Table
    cells: Cells


def _timed_bar(row: Row, width: int, prefix: str = "", with_share: bool = True) -> Text:
    """A time with its bar, whose end is shaded as far as it is communication."""
    share, communication = row[f"{prefix}share"], row[f"{prefix}communication_share"]
    if share is None:
        return line((UNKNOWN.rjust(9), "muted"))
    cells, role = width - _FIGURES_WIDTH - 1, row.get("part", "compute")
    drawn = line((bar(share, cells), role))
    if round(communication * cells):
        drawn = stacked_bar([(share - communication, "█", role), (communication, "▒", "communication")], cells)
    return line(f"{duration(row[f'{prefix}total_ns']):>9}{percent(share) if with_share else '':>7} ", drawn)


def _layer_bar(row: Row, width: int) -> Text:
    parts = [(share, _PART_GLYPHS.get(part, "·"), part) for part, share in row["of_longest"].items()]
    return line((f"{duration(row['total_ns']):>9} ", "warning" if row["odd"] else ""), stacked_bar(parts, width - 10))


def _named_part(row: Row, _: int) -> Text:
    return line((part_name(row["part"]), row["part"]))


def layer_listing(times: ModelTimes) -> Listing:
    return Listing(layer_table(times), {"total_ns": Drawn(_layer_bar, 22, 10 + _WIDEST_BAR)})


def time_listing(table: Table, *, with_share: bool = True) -> Listing:
    """A bar for the sum, or, where the phases have none, for each of them."""
    keys = [column.key for column in table.columns if column.key.endswith("total_ns")]
    barred = ["total_ns"] if "total_ns" in keys else keys
    draws = {key: partial(_timed_bar, prefix=key.removesuffix("total_ns"), with_share=with_share) for key in barred}
    least = _FIGURES_WIDTH + (4 if barred[1:] else 11)
    cells = {key: Drawn(draw, least, _FIGURES_WIDTH + _WIDEST_BAR) for key, draw in draws.items()}
    communicates = any(row[key] for row in table for key in row if key.endswith("communication_ns"))
    legend = "  ▒ comm" if communicates else ""
    columns = (replace(c, title=c.title.rjust(9) + legend) if c.key in barred else c for c in table.columns)
    return Listing(replace(table, columns=tuple(columns)), cells | {"part": Drawn(_named_part, 9)})


def _estimated_bound(row: Row, _: int) -> Text:
    """`memory 78%`: the share of the peak that limits it."""
    if not (bound := row["estimated_bound"]):
        return line((UNKNOWN, "muted"))
    share = row["bandwidth_share" if bound == "memory" else "peak_share"]
    at_most = "≤" if bound != "memory" and row["flops_from"] == "upper bound" else ""
    return line(bound, (f" {at_most}{percent(share, 0)}" if share else "", "muted"))


def layer_excess_ns(row: Row) -> int:
    """How much longer a task takes in the chosen layer than it usually does."""
    return 0 if row["layer_ns"] is None else int(row["layer_ns"] - row["median_ns"])


def typical_listing(layer: TypicalLayer) -> Listing:
    """The columns in an order in which 80 cells hold a task's time, spread, gap and bound."""
    rows = list(layer.tasks)
    total_ns = sum(row["median_ns"] for row in rows)
    longest_ns = max(row["median_ns"] for row in rows) or 1

    def median(row: Row, width: int) -> Text:
        return line(f"{duration(row['median_ns']):>8} ", (bar(row["median_ns"] / longest_ns, width - 9), row["part"]))

    def in_layer(row: Row, width: int) -> Text:
        mark, role = ("▲ ", "warning") if layer_excess_ns(row) > _ODD_SHARE * total_ns else ("", "")
        return line((f"{mark}{duration(row['layer_ns'])}".rjust(width), role))

    def brief_part(row: Row, _: int) -> Text:
        return line((part_name(row["part"]).replace("attention", "attn"), row["part"]))

    by_key = {column.key: column for column in layer.tasks.columns}
    hidden = {"place", "phase", "part"} if len({row["part"] for row in rows}) == 1 else {"place", "phase"}
    hidden |= {"spread"} if all(row["count"] == 1 for row in rows) else set()
    hidden |= {key for key in ("input_shapes", *_RATES) if all(row.get(key) is None for row in rows)}
    columns = [by_key[key] for key in dict.fromkeys([*_LEADING, *by_key]) if key in by_key]
    cells = {
        "part": Drawn(brief_part, 5),
        "median_ns": Drawn(median, 10, 14),
        "layer_ns": Drawn(in_layer, 10, right=True),
        "estimated_bound": Drawn(_estimated_bound, 13),
    }
    shown = tuple(replace(column, shown=False) if column.key in hidden else column for column in columns)
    return Listing(replace(layer.tasks, columns=shown), {**BOUND_CELLS, **RATE_CELLS, **cells})


def layer_legend(times: ModelTimes) -> Text:
    parts = dict.fromkeys(part for layer in times.layers for part in layer.part_ns)
    return joined((line((_PART_GLYPHS.get(part, "·"), part), (f" {part_name(part)}", "muted")) for part in parts), "  ")


def summary_lines(summary: ModelSummary, room: Room, *, with_sources: bool = True) -> list[Text]:
    """Everything above the table of parts."""
    times, width, tall = summary.times, room.width, room.height >= TALL_ROWS
    shape = wrapped(shape_line(summary.structure), width)
    sources = labelled("known from", sources_line(summary.structure), width, most=2)
    if isinstance(times, Unavailable):
        return [*shape, *(sources if summary.structure.how else []), *wrapped((str(times), "muted"), width)]
    step = wrapped(step_line(summary, times), width)
    if len(times.phase_ns) > 1 and not summary.phases.apart:
        cells = min(width - LABEL_WIDTH, _FIGURES_WIDTH + _WIDEST_BAR)
        step += [line(fit(row["phase"], LABEL_WIDTH), _timed_bar(row, cells)) for row in phase_table(summary.phases)]
    if isinstance(summary.utilisation, Utilisation):
        step += labelled("MFU", utilisation_line(summary.utilisation), width)
    sections = [
        shape,
        table_lines(serving_table(summary.serving), width) if summary.serving else [],
        step,
        layer_lines(times, Room(width, 3 if tall else 1)),
        sources if with_sources and room.height >= _ROWS_FOR_SOURCES else [],
    ]
    return [text for section in sections if section for text in blank_if(tall) + section][tall:]


def layer_lines(times: ModelTimes, room: Room) -> list[Text]:
    """A strip for each stack, `room.height` rows high, and a sentence on the odd layers."""
    stacks = [list(layers) for _, layers in groupby(times.layers, lambda layer: layer.stack)]
    width, lines = room.width - LABEL_WIDTH, []
    for layers in stacks:
        rows = _strip(layers, Room(width, room.height))
        labels = [f"stack {layers[0].stack}" if stacks[1:] or layers[0].stack else "layers", *[""] * (len(rows) - 1)]
        lines += [line((fit(label, LABEL_WIDTH), "muted"), row) for label, row in zip(labels, rows, strict=True)]
    odd = odd_layers(times)
    sentences = [odd_sentence(one) for one in odd[: room.height]]
    if unnamed := len(odd) - len(sentences):
        sentences[-1].append(f"; {unnamed} more", "muted")
    if stacks and not odd:
        usual = " and ".join(duration(min(layer.usual_ns for layer in layers)) for layers in stacks)
        remark = {1: "", 2: " each"}.get(len(times.layers), " each, and none stands out")
        sentences = [line(usual + remark)]
    return lines + [text for sentence in sentences for text in labelled("", sentence, room.width, most=2)]


def _strip(layers: Sequence[LayerTime], room: Room) -> list[Text]:
    """Heights are from zero. Layers that do not fit one line go on in the next."""
    each = max(1, min(_WIDEST_LAYER, room.width // len(layers)))
    ratios = {layer.layer: layer.total_ns / (layer.usual_ns or 1) for layer in layers}
    # The usual layer is a whole number of eighths of a row high, so that noise does not tip it, and is never full.
    usual = max(1, int(8 * room.height / max(1.25, *ratios.values())))
    eighths = {number: max(1, round(ratio * usual)) for number, ratio in ratios.items()}
    gap, lines = " " if each > 1 else "", []
    for first in range(0, len(layers), room.width):
        own = layers[first : first + room.width]
        for row in reversed(range(room.height)):
            glyphs = (shade(eighths[layer.layer] / 8 - row) for layer in own)
            roles = ("warning" if layer.odd else "module" for layer in own)
            lines.append(line(*((g * (each - len(gap)) + gap, role) for g, role in zip(glyphs, roles, strict=True))))
        lines.append(_axis(own, each, room.width))
    return lines


def _axis(layers: Sequence[LayerTime], each: int, width: int) -> Text:
    """Odd layers are marked first. Then come the numbers that have room, the roundest first."""
    cells = [(" ", "muted")] * (width + 1)

    def put(at: int, text: str, role: str) -> None:
        if at + len(text) <= width and all(cell == " " for cell, _ in cells[max(at - 1, 0) : at + len(text) + 1]):
            cells[at : at + len(text)] = [(character, role) for character in text]

    places = {layer.layer: place * each for place, layer in enumerate(layers)}
    odd = [layer.layer for layer in layers if layer.odd]
    for number in odd:
        put(places[number], f"▲{number}", "warning")
    for number in odd:
        cells[places[number]] = ("▲", "warning")
    every = 1 if each > 2 else 5
    for number in (layers[0].layer, layers[-1].layer, *(number for number in places if number % every == 0)):
        put(places[number], str(number), "muted")
    return line(*(("".join(cell for cell, _ in run), role) for role, run in groupby(cells[:-1], lambda cell: cell[1])))
