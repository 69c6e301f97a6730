"""A table of any length. A worker fetches the rows near the screen ahead, and a cursor move repaints two lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size, clamp
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from opscope_engine.core.units import counted, formatted
from opscope_engine.store.table import Column, Row, Table
from opscope_tui.page import FetchedRows, page_numbers
from opscope_tui.present.bars import selected
from opscope_tui.present.grid import Cells, Grid, lay_out, shown_columns
from opscope_tui.present.text import joined, line
from opscope_tui.widgets.lines import to_strip
from opscope_tui.widgets.work import cancel_work, in_background

# The frame for a key is drawn first, and only then are the next pages fetched.
_AHEAD_PAUSE_S = 0.1


class VirtualTable(ScrollView, can_focus=True, inherit_bindings=False):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False, id="down"),
        Binding("up,k", "move(-1)", show=False, id="up"),
        Binding("pagedown", "turn_page(1)", show=False, id="page-down"),
        Binding("pageup", "turn_page(-1)", show=False, id="page-up"),
        Binding("home,g", "first", show=False, id="first"),
        Binding("end,G", "last", show=False, id="last"),
        Binding("right,l", "shift(1)", show=False, id="right"),
        Binding("left,h", "shift(-1)", show=False, id="left"),
    ]

    class Moved(Message):
        """The cursor is on another row."""

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, VirtualTable.Moved)

    class Chosen(Message):
        """The cursor's row was clicked."""

    @dataclass
    class HeaderClicked(Message):
        column: Column

    def __init__(self, rows: FetchedRows, cells: Cells | None = None, cursor: int = 0) -> None:
        super().__init__()
        self.cursor = cursor
        self.shown = shown_columns(rows.table)
        self._cells = cells
        self._scrolled_past = 0
        self._rows = rows
        self._asked: tuple[set[int], bool] | None = None
        self._grid = Grid((), (), {})
        self._last_drawn: dict[int, Text] = {}

    @property
    def table(self) -> Table:
        return self._rows.table

    @property
    def row(self) -> Row | None:
        return self._rows.get(self.cursor)

    @property
    def subtotal(self) -> Text:
        """What the rows that a filter leaves add up to."""
        sums = (f"{column.title} {formatted(total, column.unit)}" for column, total in self._rows.subtotal.items())
        return joined([(f"{counted(len(self.table), 'row')} left", "title"), *sums])

    def show(self, rows: FetchedRows) -> None:
        """Show the same table, sorted or filtered anew."""
        cancel_work(self, "rows")
        self._rows, self._asked = rows, None
        self.move_to(0)
        self._lay_out()
        if self.table.ordering:
            self.reveal(self.table.ordering.key)

    def show_columns(self, columns: Sequence[Column]) -> None:
        self.shown, self._scrolled_past = list(columns), 0
        self._lay_out()

    def reveal(self, key: str) -> None:
        """Scroll sideways until a column is on the screen."""
        keys = [column.key for column in self.shown]
        if key not in keys or any(column.key == key for column in self._grid.columns):
            return
        for scrolled_past in range(keys.index(key)):
            self._scrolled_past = scrolled_past
            self._lay_out()
            if any(column.key == key for column in self._grid.columns):
                return

    def on_resize(self) -> None:
        self._lay_out()
        self._follow_view()
        self.call_after_refresh(self._keep_cursor_in_view)

    def _lay_out(self) -> None:
        self._fit_columns()
        self.virtual_size = Size(self.scrollable_content_region.width, len(self.table) + 1)
        self.refresh()

    def _fit_columns(self) -> None:
        width = self.scrollable_content_region.width
        columns = self.shown[:1] + self.shown[1 + self._scrolled_past :]
        nearby = [row for number in {0, *self._pages_in_view} for row in self._rows.pages.get(number, ())]
        # The last cell is kept for the sign that more columns follow.
        self._grid = lay_out(columns, nearby, max(1, width - 1), self._cells)

    @property
    def _in_view(self) -> range:
        return range(self.scroll_offset.y, min(self.scroll_offset.y + self._rows_in_view, len(self.table)))

    @property
    def _pages_in_view(self) -> set[int]:
        return page_numbers(self.table, self._in_view)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._follow_view()

    def _follow_view(self) -> None:
        if self._grid.cuts_numbers([row for row in map(self._rows.get, self._in_view) if row]):
            self._lay_out()
        self._fetch_ahead()

    def _fetch_ahead(self) -> None:
        """Fetch the pages in and next to the view. Keys wait only for those that the view or the cursor is on."""
        indexes, fetched = [*self._in_view, self.cursor], set(self._rows.pages)
        shown, near = page_numbers(self.table, indexes), page_numbers(self.table, indexes, margin=1)
        ahead = shown <= fetched
        wanted = near if ahead else shown | (near & fetched)
        if (wanted, ahead) == self._asked:
            return
        cancel_work(self, "rows")
        self._asked = wanted, ahead
        if wanted - fetched:
            fetch = partial(self._rows.holding, wanted)
            in_background(self, "rows", fetch, self._fetched, aside=ahead, delay_s=_AHEAD_PAUSE_S if ahead else 0)

    def _fetched(self, rows: FetchedRows) -> None:
        before, self._rows, self._asked = self._rows, rows, None
        self._follow_view()
        if self._pages_in_view - before.pages.keys():
            self.refresh()
        if before.get(self.cursor) is None:
            self.post_message(self.Moved())

    @property
    def _more_columns(self) -> bool:
        return self._scrolled_past + len(self._grid.columns) < len(self.shown)

    @property
    def _rows_in_view(self) -> int:
        return max(1, self.size.height - 1)

    def render_line(self, y: int) -> Strip:
        # The first frame can come before the resize event, and would flash an empty table.
        if not self._grid.columns:
            self._fit_columns()
        index = self.scroll_offset.y + y - 1
        width = self.scrollable_content_region.width
        if y == 0:
            text = self._grid.header(self.table.ordering)
            text.truncate(max(1, width - 1), pad=True)
            text.append("›" if self._more_columns else "‹" if self._scrolled_past else "", "muted")
        elif row := self._rows.get(index):
            text = selected(self._grid.row(row)) if index == self.cursor else self._grid.row(row)
        elif index < len(self.table):
            # Until its row is fetched a line stays as it was. Blanking it would flicker, and send the table twice.
            text = self._last_drawn.get(y, Text())
        else:
            text = line(("No rows match." if self.table.search else "No rows.", "muted")) if index == 0 else Text()
        self._last_drawn[y] = text
        return to_strip(self, text, width)

    def move_to(self, index: int) -> None:
        before, self.cursor = self.cursor, clamp(index, 0, max(0, len(self.table) - 1))
        self._keep_cursor_in_view()
        self._fetch_ahead()
        self.refresh_lines(before + 1)
        self.refresh_lines(self.cursor + 1)
        self.post_message(self.Moved())

    def _keep_cursor_in_view(self) -> None:
        # Half a screen at a time: scrolling by a line would send the whole table at every key.
        if not 0 <= self.cursor - self.scroll_offset.y < self._rows_in_view:
            self.scroll_to(y=self.cursor - self._rows_in_view // 2, animate=False, immediate=True)

    def action_move(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_turn_page(self, pages: int) -> None:
        rows = pages * self._rows_in_view
        self.scroll_to(y=self.scroll_offset.y + rows, animate=False, immediate=True)
        self.move_to(self.cursor + rows)

    def action_first(self) -> None:
        self.move_to(0)

    def action_last(self) -> None:
        self.move_to(len(self.table))

    def action_shift(self, columns: int) -> None:
        if columns < 0 or self._more_columns:
            self._scrolled_past = max(0, self._scrolled_past + columns)
            self._lay_out()

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        index = self.scroll_offset.y + offset.y - 1
        if offset.y == 0:
            if column := self._grid.column_at(offset.x):
                self.post_message(self.HeaderClicked(column))
        elif index == self.cursor:
            self.post_message(self.Chosen())
        elif index < len(self.table):
            self.move_to(index)
