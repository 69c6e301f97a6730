"""Lanes and the ruler as runs of text. A frame has thousands of cells, so it skips Rich's `Text` until it must."""

import re
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from msgspec import Struct
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from opscope_engine.analysis.timeline.frame import Bar, LaneFrame, frame
from opscope_engine.analysis.timeline.lanes import Timeline
from opscope_engine.analysis.timeline.navigator import Navigator
from opscope_engine.analysis.timeline.stack import Slot
from opscope_engine.analysis.timeline.times import offset
from opscope_engine.analysis.timeline.tracks import CounterSeries, Floats
from opscope_engine.analysis.timeline.viewport import Viewport
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import duration, formatted, percent
from opscope_tui.present.text import fit, line, printable

StyledText = tuple[str, str]
"""Text and its roles, split by spaces."""

RULER_ROWS = 2

_RISING = np.array([*map(ord, " ▁▂▃▄▅▆▇█")], "<u4")
_LABEL_PREFIX = re.compile("^(thread |/.*/)", re.IGNORECASE)
_LEAST_CELLS_BETWEEN_GUIDES = 10
_LEAST_CELLS_FOR_AN_ELLIPSIS = 7


class Columns(Struct, frozen=True):
    """How a line is shared among the lane's label, its cells, and the figure that sums them up."""

    label: int
    cells: int
    figure: int

    @staticmethod
    def sharing(width: int, figure: int) -> "Columns":
        label = 16 if width < 140 else 26
        return Columns(label, max(1, width - label - figure), figure)


class _Selected(Struct, frozen=True):
    cell: int
    item: int | None


def screen_lines(navigator: Navigator, columns: Columns) -> list[list[StyledText]]:
    """The ruler and the lanes on screen, with the cursor."""
    viewport, slots = navigator.viewport, navigator.stack.slots()
    lines = ruler_lines(navigator.timeline, viewport, columns, navigator.cursor_cell, navigator.marked)
    guides = _step_guides(navigator)
    for slot, drawn in zip(slots, frame([slot.lane for slot in slots], viewport), strict=True):
        selected = _Selected(navigator.cursor_cell, navigator.selected) if slot.lane is navigator.lane else None
        lines += _lane_lines(slot, drawn, columns, guides, selected)
    return lines


def printed_lines(timeline: Timeline, slots: Sequence[Slot], viewport: Viewport, columns: Columns) -> list[Text]:
    """For a page or a pipe, where there is no reverse video to show how far a named bar goes."""
    lines = ruler_lines(timeline, viewport, columns)
    for slot, drawn in zip(slots, frame([slot.lane for slot in slots], viewport), strict=True):
        lines += _lane_lines(slot, drawn, columns, fill="█")
    return [line(*((text, roles.removesuffix(" selected")) for text, roles in runs)) for runs in lines]


def ruler_lines(
    timeline: Timeline, viewport: Viewport, columns: Columns, cursor: int | None = None, marked: Span | None = None
) -> list[list[StyledText]]:
    largest_ns = max(abs(time_ns - timeline.origin_ns) for time_ns in viewport.span)
    ticks = viewport.ticks(timeline.origin_ns, len(offset(-largest_ns, 10 * viewport.cell_ns, largest_ns)) + 2)
    labels, axis = "", [("─", "muted")] * viewport.cells
    for tick in ticks:
        cell, label = viewport.cell_of(timeline.origin_ns + tick), offset(tick, ticks.step, largest_ns) if tick else "0"
        axis[cell] = ("┴", "muted")
        if len(labels) <= cell and cell + len(label) <= viewport.cells + columns.figure:
            labels = labels.ljust(cell) + label + " "
    for cell in viewport.cells_of(marked) if marked else ():
        axis[cell] = ("═", "warning")
    if cursor is not None:
        axis[cursor] = ("▼", "title")
    return [
        [(fit(f"  {duration(viewport.span.length_ns)} wide", columns.label) + labels.rstrip(), "muted")],
        _joined([(fit(f"  {duration(viewport.cell_ns)}/cell", columns.label), "muted"), *axis]),
    ]


def _step_guides(navigator: Navigator) -> list[int]:
    """The cells in which a step starts, unless they would crowd the view."""
    steps, viewport = navigator.stack.steps, navigator.viewport
    if steps is None:
        return []
    first, stop = steps.track.first_from(viewport.time_at(1)), steps.track.first_from(viewport.span.end_ns)
    crowded = (stop - first) * _LEAST_CELLS_BETWEEN_GUIDES > viewport.cells
    return [] if crowded else [viewport.cell_of(steps.track.span(step).start_ns) for step in range(first, stop)]


def _lane_lines(
    slot: Slot,
    drawn: LaneFrame,
    columns: Columns,
    guides: Sequence[int] = (),
    selected: _Selected | None = None,
    fill: str = " ",
) -> list[list[StyledText]]:
    lane, lines = slot.lane, []
    for row, cells in enumerate(_shaded_rows(drawn.levels, slot.rows)):
        for cell in guides:
            cells = f"{cells[:cell]}┊{cells[cell + 1 :]}" if cells[cell] == " " else cells
        label = fit("" if row else _label(slot, columns.label - 1), columns.label - 1)
        figure = fit(_figure(slot, drawn) if slot.labelled and not row else "", columns.figure, right=True)
        runs = [(label, "title selected" if selected else lane.role), (" ", lane.role)]
        runs += _cell_runs(cells, lane.role, drawn.bars, selected, fill)
        lines.append(_joined([*runs, (figure, lane.role)]))
    return lines


def _label(slot: Slot, width: int) -> str:
    sign = "•" if slot.pinned else " " if slot.folded is None else "▸" if slot.folded else "▾"
    label = slot.lane.label
    return f"{sign} {label if len(label) + 2 <= width else _LABEL_PREFIX.sub('', label)}" if slot.labelled else ""


def _shaded_rows(levels: Floats, rows: int) -> list[str]:
    """From the top. Nothing above zero is drawn as empty, and nothing short of full as full."""
    full = 8 * rows
    eighths = np.where(levels >= 0.995, full, np.clip(np.rint(levels * full), levels > 0, full - 1)).astype(np.int64)
    return [_RISING[np.clip(eighths - 8 * row, 0, 8)].tobytes().decode("utf-32-le") for row in reversed(range(rows))]


def _cell_runs(cells: str, role: str, bars: Sequence[Bar], selected: _Selected | None, fill: str) -> list[StyledText]:
    """The selected item's bar is in brackets. Where it has no bar, the cursor's cell stands for it."""
    pieces = []
    for bar in bars:
        chosen = selected is not None and bar.item == selected.item
        text = _bar_text(bar, chosen, fill)
        pieces.append((bar.first, bar.stop, text, "title selected" if chosen else f"{bar.role} selected"))
    if selected and not any(bar.first <= selected.cell < bar.stop or bar.item == selected.item for bar in bars):
        pieces.append((selected.cell, selected.cell + 1, "│" if selected.item is None else "◆", "title"))
    runs, done = [], 0
    for first, stop, text, roles in sorted(pieces):
        runs += [(cells[done:first], role), (text, roles)]
        done = stop
    return [*runs, (cells[done:], role)]


def _bar_text(bar: Bar, chosen: bool, fill: str) -> str:
    """A name that has to be cut takes the place of the bar's right edge too."""
    left, right = "[]" if chosen else "▏▕"
    room = bar.stop - bar.first - 2
    for name in map(printable, bar.name):
        if (spare := room - cell_len(name)) >= 0:
            return left + name + fill * spare + right
    if not chosen:
        room, right = room + 1, ""
    cut = fit(name, room) if room >= _LEAST_CELLS_FOR_AN_ELLIPSIS else set_cell_size(name, room)
    return left + cut + right


def _figure(slot: Slot, drawn: LaneFrame) -> str:
    track = slot.lane.track
    return formatted(drawn.figure, track.unit) if isinstance(track, CounterSeries) else percent(drawn.figure)


def _joined(runs: Sequence[StyledText]) -> list[StyledText]:
    """Each change of style costs escape bytes."""
    groups = groupby((run for run in runs if run[0]), key=lambda run: run[1])
    return [("".join(text for text, _ in group), roles) for roles, group in groups]
