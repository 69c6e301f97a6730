"""Fractions as glyphs, in bars and plots. Nothing above zero is drawn as empty, and nothing below one as full."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from rich.text import Text

from opscope_tui.present.text import Room, fit, line

_RISING = " ▁▂▃▄▅▆▇█"
_WIDENING = " ▏▎▍▌▋▊▉"
_BAR = re.compile(r"[\u2580-\u259f]+·*")

Cell = tuple[str, str]
"""A glyph and its role."""


_BLANK = (" ", "")


def shade(fraction: float) -> str:
    """One cell, as high as it is busy."""
    if not fraction > 0:
        return " "
    return _RISING[-1] if fraction >= 0.995 else _RISING[min(7, max(1, round(fraction * 8)))]


def shades(fractions: Iterable[float]) -> str:
    return "".join(map(shade, fractions))


def bar(fraction: float, width: int) -> str:
    """Exactly `width` cells, filled from the left."""
    eighths = max(1, round(min(fraction, 1) * width * 8)) if fraction > 0 else 0
    return ("█" * (eighths // 8) + _WIDENING[eighths % 8]).ljust(width)[:width]


def stacked_bar(parts: Sequence[tuple[float, str, str]], width: int) -> Text:
    """`(fraction, glyph, role)` side by side. Each part has a glyph of its own, so colour is not needed."""
    segments, reached, drawn = [], 0.0, 0
    for fraction, glyph, role in parts:
        reached += fraction
        cells = max(0, min(width, round(reached * width)) - drawn)
        segments.append((glyph * cells, role))
        drawn += cells
    return line(*segments, " " * (width - drawn))


def selected(row: Text) -> Text:
    """In reverse video, but for its bars: reversed, a full one would look empty."""
    pieces = row.divide(edge for match in _BAR.finditer(row.plain) for edge in match.span())
    return line(*(piece if _BAR.match(piece.plain) else (piece.plain, "selected") for piece in pieces))


def plot_rows(
    cells: Mapping[tuple[int, int], Cell], room: Room, labels: Mapping[int, str], label_width: int
) -> list[Text]:
    """The body of a plot. `cells` go by column and row from the bottom left, and fill `room`.

    The labels, by row, and the axis take `label_width` more.
    """
    lines = []
    for row in reversed(range(room.height)):
        axis = fit(labels.get(row, ""), label_width - 1, right=True) + "│┤"[row in labels]
        runs = groupby((cells.get((column, row), _BLANK) for column in range(room.width)), key=lambda cell: cell[1])
        lines.append(line((axis, "muted"), *(("".join(glyph for glyph, _ in run), role) for role, run in runs)))
    return lines
