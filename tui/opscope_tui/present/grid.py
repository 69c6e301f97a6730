"""Lays a table out in a given width, for the table widget and for commands alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from opscope_engine.core.units import Unit, formatted
from opscope_engine.store.table import Column, Ordering, Row, Table
from opscope_tui.present.text import clipped, fit, fit_name, line

GAP = 2
SAMPLE_ROWS = 200

_FIRST_TEXT_WIDTH = 20
_OTHER_TEXT_WIDTH = 18
_MAIN_COLUMNS = 5
_READABLE_NAME_WIDTH = 36


class Drawn(NamedTuple):
    """A column that is drawn rather than written, such as a bar. `draw` gets the row and the width."""

    draw: Callable[[Row, int], Text]
    width: int
    max_width: int = 0
    right: bool = False
    """Whether its title is aligned as a number's."""


Cells = Mapping[str, Drawn]


class Grid(NamedTuple):
    columns: tuple[Column, ...]
    widths: tuple[int, ...]
    cells: Cells

    def header(self, ordering: Ordering | None = None) -> Text:
        titles = []
        for column, width in zip(self.columns, self.widths, strict=True):
            sorted_by = ordering is not None and ordering.key == column.key
            mark = "▼" if ordering and ordering.descending else "▲"
            title = fit(column.title + mark if sorted_by else column.title, width, right=self._right(column))
            titles.append(line((title, "accent" if sorted_by else "title")))
        return line(" " * GAP).join(titles)

    def row(self, row: Row) -> Text:
        text = line()
        for column, width in zip(self.columns, self.widths, strict=True):
            text.append(" " * GAP if text else "")
            if drawn := self.cells.get(column.key):
                text.append_text(clipped(drawn.draw(row, width), width, pad=True))
            elif column.unit is Unit.TEXT:
                text.append(fit_name(formatted(row[column.key], column.unit), width))
            else:
                text.append(fit(formatted(row[column.key], column.unit), width, right=True))
        return text

    def cuts_numbers(self, rows: Sequence[Row]) -> bool:
        """Whether these rows hold a number that is wider than any in the sample that was laid out."""
        return any(
            len(formatted(row[column.key], column.unit)) > width
            for column, width in zip(self.columns, self.widths, strict=True)
            if self._right(column) and column.key not in self.cells
            for row in rows
        )

    def column_at(self, x: int) -> Column | None:
        for column, width in zip(self.columns, self.widths, strict=True):
            x -= width + GAP
            if x < 0:
                return column
        return None

    def _right(self, column: Column) -> bool:
        return self.cells[column.key].right if column.key in self.cells else column.unit is not Unit.TEXT


def lay_out(columns: Sequence[Column], sample: Sequence[Row], width: int, cells: Cells | None = None) -> Grid:
    """As many columns as fit, from the left. Text gives way down to a floor; numbers are never cut."""
    cells = cells or {}
    widths: list[int] = []
    wishes: list[int] = []
    for column in columns:
        least, wish = _width_range(column, sample, cells.get(column.key), first=not widths)
        # A name that can be read is worth more than one further figure.
        further = len(widths) >= _MAIN_COLUMNS and column.key not in cells
        for_name = max(0, min(wishes[0], _READABLE_NAME_WIDTH) - widths[0]) if further else 0
        if widths and sum(widths) + GAP * len(widths) + least + for_name > width:
            break
        widths.append(min(least, width))
        wishes.append(wish)
    spare = width - sum(widths) - GAP * (len(widths) - 1)
    # The smallest wish is served first, so what it leaves goes to the others.
    wanting = sorted((i for i in range(len(widths)) if wishes[i] > widths[i]), key=lambda i: wishes[i] - widths[i])
    for served, index in enumerate(wanting):
        extra = min(wishes[index] - widths[index], spare // (len(wanting) - served))
        widths[index] += extra
        spare -= extra
    return Grid(tuple(columns[: len(widths)]), tuple(widths), cells)


def _width_range(column: Column, sample: Sequence[Row], drawn: Drawn | None, *, first: bool) -> tuple[int, int]:
    title = cell_len(column.title) + 1
    if drawn:
        return max(drawn.width, title), drawn.max_width
    natural = max([title, *(cell_len(formatted(row[column.key], column.unit)[:200]) for row in sample)])
    if column.unit is Unit.TEXT:
        return min(natural, max(title, _FIRST_TEXT_WIDTH if first else _OTHER_TEXT_WIDTH)), natural
    return natural, natural


def shown_columns(table: Table) -> list[Column]:
    return [column for column in table.columns if column.shown]


def table_lines(table: Table, width: int, most: int | None = None, cells: Cells | None = None) -> list[Text]:
    """A header and the first `most` rows."""
    rows = table.page(0, len(table) if most is None else most)
    grid = lay_out(shown_columns(table), _sample(rows), width, cells)
    return [grid.header(), *map(grid.row, rows)]


def has_room_for(further: Column, table: Table, width: int, most: int, cells: Cells) -> bool:
    """Whether `table_lines` could show a further column, if its values were no wider than its title."""
    sample = [row | {further.key: None} for row in _sample(table.page(0, most))]
    return further in lay_out([*shown_columns(table), further], sample, width, cells).columns


def _sample(rows: Sequence[Row]) -> Sequence[Row]:
    return rows[:: 1 + len(rows) // 2000]
