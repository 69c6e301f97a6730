"""The memory peak, and memory over time as a plot."""

from rich.text import Text

from opscope_engine.analysis.memory import MemoryCurve, MemorySummary
from opscope_engine.core.units import duration, percent, size
from opscope_tui.present.bars import Cell, plot_rows, shade
from opscope_tui.present.text import Room, joined, line

_AXIS_WIDTH = 11
_PLOT_SHARE = 0.45
_PLOT_ROWS = range(4, 21)
_COMPONENT_NAMES = {"allocator": "the framework's allocator", "host": "host memory"}


def peak_sentence(peak: MemorySummary) -> Text:
    kind = "reserved" if peak.is_reserved else "allocated"
    step = "" if peak.peak_step is None else f", in step {peak.peak_step}"
    most_bytes = max(peak.peak_bytes, peak.reserved_bytes or 0)
    return joined(
        [
            (f"Peak {size(peak.peak_bytes)} {kind} at {duration(peak.peak_offset_ns)}{step}", "title"),
            f"up to {size(peak.reserved_bytes)} reserved" if peak.reserved_bytes and not peak.is_reserved else None,
            f"{percent(most_bytes / peak.capacity_bytes, 0)} of the device's {size(peak.capacity_bytes)}"
            if peak.capacity_bytes
            else None,
            _COMPONENT_NAMES.get(peak.component, peak.component),
        ]
    )


def plot_room(room: Room) -> Room:
    """A plot's part of a page that also has a table."""
    return Room(room.width, min(max(round(room.height * _PLOT_SHARE), _PLOT_ROWS[0]), _PLOT_ROWS[-1]))


def memory_plot(curve: MemoryCurve, peak: MemorySummary, room: Room, point: str = "peak") -> list[Text]:
    first, last = (duration(ns - peak.peak_ns + peak.peak_offset_ns) for ns in curve.span)
    return marked_plot(curve, peak.peak_ns, (first, point, last), room)


def marked_plot(curve: MemoryCurve, mark: int, names: tuple[str, str, str], room: Room) -> list[Text]:
    """Each column shows the highest value in its part, from zero up. `names` are of the start, the mark and the end."""
    cells, rows = max(1, room.width - _AXIS_WIDTH - 1), max(1, room.height - 2)
    allocated, reserved = (series.highest(curve.span, cells) for series in (curve.allocated, curve.reserved))
    top_bytes = max(*allocated, *reserved, 1)
    drawn = {
        (column, row): _cell(used * rows / top_bytes - row, held * rows / top_bytes - row)
        for column, (used, held) in enumerate(zip(allocated, reserved, strict=True))
        for row in range(rows)
    }
    labels = {row: size(top_bytes * (row + 1) / rows) + " " for row in range(rows - 1, -1, -3)}
    lines = plot_rows(drawn, Room(cells, rows), labels, _AXIS_WIDTH + 1)
    peak_cell = min(cells - 1, max(mark - curve.span.start_ns, 0) * cells // curve.span.length_ns)
    axis = line((f"{'0':>{_AXIS_WIDTH - 1}} └" + "─" * peak_cell, "muted"), ("▲", "accent"))
    axis.append("─" * (cells - peak_cell - 1), "muted")
    first, point, last = names
    between = max(0, cells - len(first) - len(last))
    legend = f"█ allocated  ░ reserved  ▲ {point}"
    legend = (legend if len(legend) + 2 <= between else "").center(between)
    before, swatch, after = (first + legend + last).partition("█")
    foot = line(" " * (_AXIS_WIDTH + 1), (before, "muted"), (swatch, "compute"), (after, "muted"))
    return [*lines, axis, foot]


def _cell(allocated_share: float, reserved_share: float) -> Cell:
    return ("░", "muted") if allocated_share <= 0 and reserved_share >= 0.5 else (shade(allocated_share), "compute")
