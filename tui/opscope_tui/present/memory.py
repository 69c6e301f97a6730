"""The memory peak, and memory over time as a plot."""

from rich.text import Text

from opscope_engine.analysis.memory import MemoryCurve, MemorySummary
from opscope_engine.units import duration, percent, size
from opscope_tui.present.bars import shade
from opscope_tui.present.text import Room, fit, joined, line

_AXIS_WIDTH = 11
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


def memory_plot(curve: MemoryCurve, peak: MemorySummary, room: Room) -> list[Text]:
    """Each column shows the highest value in its time. The scale starts at zero."""
    cells, rows = max(1, room.width - _AXIS_WIDTH - 1), max(1, room.height - 2)
    allocated, reserved = (series.highest(curve.span, cells) for series in (curve.allocated, curve.reserved))
    top_bytes = max(*allocated, *reserved, 1)
    lines = []
    for row in reversed(range(rows)):
        label = size(top_bytes * (row + 1) / rows) if (rows - 1 - row) % 3 == 0 else ""
        text = line((fit(label, _AXIS_WIDTH - 1, right=True) + " │", "muted"))
        for used, held in zip(allocated, reserved, strict=True):
            glyph = shade(used * rows / top_bytes - row)
            in_reserve = glyph == " " and held * rows / top_bytes - row >= 0.5
            text.append("░" if in_reserve else glyph, "muted" if in_reserve else "compute")
        lines.append(text)
    peak_cell = min(cells - 1, (peak.peak_ns - curve.span.start_ns) * cells // curve.span.length_ns)
    axis = line((f"{'0':>{_AXIS_WIDTH - 1}} └" + "─" * peak_cell, "muted"), ("▲", "accent"))
    axis.append("─" * (cells - peak_cell - 1), "muted")
    first, last = (duration(ns - peak.peak_ns + peak.peak_offset_ns) for ns in curve.span)
    legend = "█ allocated  ░ reserved  ▲ peak".center(max(0, cells - len(first) - len(last)))
    return [*lines, axis, line(" " * (_AXIS_WIDTH + 1), (first + legend + last, "muted"))]
