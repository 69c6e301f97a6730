"""The body of a plot: cells beside a labelled axis."""

from collections.abc import Mapping
from itertools import groupby

from rich.text import Text

from opscope_tui.present.text import Room, fit, line

Cell = tuple[str, str]
"""A glyph and its role."""

Cells = Mapping[tuple[int, int], Cell]
"""By column and row, from the bottom left."""

_BLANK = (" ", "")


def plot_rows(cells: Cells, room: Room, labels: Mapping[int, str], label_width: int) -> list[Text]:
    """`room` is that of the cells. The labels, by row, and the axis take `label_width` more."""
    lines = []
    for row in reversed(range(room.height)):
        axis = fit(labels.get(row, ""), label_width - 1, right=True) + "│┤"[row in labels]
        runs = groupby((cells.get((column, row), _BLANK) for column in range(room.width)), key=lambda cell: cell[1])
        lines.append(line((axis, "muted"), *(("".join(glyph for glyph, _ in run), role) for role, run in runs)))
    return lines
