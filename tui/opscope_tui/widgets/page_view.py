"""Shows a `Page`, and gives every table the same keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.message import Message
from textual.widget import Widget

from opscope_engine.core.units import Unit
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, Table
from opscope_tui.page import FetchedRows, Page, Place, Target, fetch_rows, ready
from opscope_tui.present.text import Draw, Room, nothing, printable, wrapped
from opscope_tui.widgets.lines import Document, Lines
from opscope_tui.widgets.messages import Go, ask_to_copy
from opscope_tui.widgets.table import VirtualTable
from opscope_tui.widgets.text_box import TextBox
from opscope_tui.widgets.work import in_background

_WIDE_COLUMNS = 150
_ROWS_FOR_DETAIL = 17
_FEW_ROWS = 8
_TYPING_PAUSE_S = 0.06


class PageView(Widget):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "open", id="open"),
        Binding("escape", "clear_filter", "clear filter"),
        Binding("i", "ask", "type", id="type"),
        Binding("slash", "filter", "filter", id="search"),
        Binding("b", "regroup", "group", id="regroup"),
        Binding("o", "locate", "timeline", id="locate"),
        Binding("f", "go_to_fault", "rank at fault", id="at-fault"),
        Binding("less_than_sign", "sort(-1)", show=False, id="sort-left"),
        Binding("greater_than_sign", "sort(1)", "sort", key_display="<>", id="sort-right"),
        Binding("I", "invert", show=False, id="invert"),
        Binding("c", "columns", "columns", id="columns"),
        Binding("y", "copy", "copy", id="copy"),
    ]

    class Changed(Message):
        """The cursor, the filter or the number of rows changed."""

    @dataclass
    class ColumnsWanted(Message):
        grid: VirtualTable

    def __init__(self, page: Page) -> None:
        super().__init__()
        self.page = page
        self.grid = VirtualTable(page.first_rows, page.cells, page.cursor) if page.first_rows else None
        self._document = Document(page.head or nothing)
        self._head = Lines(page.head or nothing)
        self._detail = Lines(id="detail")
        self._subtotal = Lines(self._subtotal_lines)
        search = "" if page.table is None else page.table.search
        self._filter = TextBox(search, "filter: every word must match", id="filter")
        self._wanted = page.table

    def compose(self) -> ComposeResult:
        if self.page.ask:
            yield TextBox(self.page.ask.text, self.page.ask.placeholder, id="ask")
        if self.grid is None:
            yield self._document
            return
        role = self.page.detail_role
        self._filter.display, self._detail.display = bool(self._filter.value), role in ("leads", "fills")
        self.add_class(f"detail-{role}")
        yield self._head
        yield Container(*((self._detail, self.grid) if role == "leads" else (self.grid, self._detail)), id="body")
        yield self._subtotal
        yield self._filter

    def _subtotal_lines(self, room: Room) -> list[Text]:
        return [self.grid.subtotal] if self.grid and self.grid.table.search.strip() and len(self.grid.table) else []

    def take_focus(self) -> None:
        self.screen.set_focus(self.grid or self._document, scroll_visible=False)

    def on_mount(self) -> None:
        if self.page.fuller_head:
            in_background(self, "head", self.page.fuller_head, self._show_head, aside=True)

    def _show_head(self, head: Draw) -> None:
        (self._head if self.grid else self._document).show(head)
        self._follow_fault()

    def on_resize(self) -> None:
        if self.grid is None or not self.page.detail:
            return
        role, rows = self.page.detail_role, self.query_one("#body").size.height
        wide = self.size.width >= _WIDE_COLUMNS and role == "aside"
        self.set_class(wide, "wide")
        self._detail.display = role != "aside" or wide or rows >= _ROWS_FOR_DETAIL
        if role == "spare":
            own_rows = len(self.grid.table) + 1
            self._detail.display = rows - own_rows >= _FEW_ROWS
            self.grid.styles.height = own_rows if self._detail.display else "1fr"
        if role == "fills":
            self.grid.styles.height = max(2, min(len(self.grid.table) + 1, rows // 2))
        self._show_detail()

    @property
    def row(self) -> Row | None:
        return {} if self.grid is None else self.grid.row

    @property
    def place(self) -> Place | None:
        grid, table = self.grid, self._wanted
        return None if grid is None or table is None else Place(table, grid.cursor, grid.row)

    @property
    def position(self) -> str:
        if self.grid is None or len(self.grid.table) < 2:
            return ""
        return f"{self.grid.cursor + 1:,}/{len(self.grid.table):,}"

    @property
    def hints(self) -> dict[str, str]:
        """What the footer calls an action on this page. It leaves out one with no name."""
        few_rows = self.grid is not None and len(self.grid.table) <= _FEW_ROWS
        fault = f"go to {self._at_fault.device.label}" if self._at_fault else ""
        named = {"regroup": self.page.regroup_hint, "go_to_fault": fault}
        return named | ({"filter": "", "sort(1)": ""} if few_rows else {})

    @property
    def _at_fault(self) -> Selection | None:
        return self.page.at_fault(self.row or {}) if self.page.at_fault else None

    def _follow_fault(self) -> None:
        if self.page.at_fault:
            self.refresh_bindings()

    def action_go_to_fault(self) -> None:
        if selection := self._at_fault:
            self.post_message(Go(selection))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        page = self.page
        needs: dict[str, object] = {
            "open": page.open,
            "ask": page.ask,
            "regroup": page.regroup,
            "locate": page.locate,
            "go_to_fault": self._at_fault,
            "copy": True,
            "filter": self.grid is not None and not self._filter.has_focus,
            "clear_filter": self._filter.value,
        }
        return bool(needs.get(action, self.grid is not None))

    @on(VirtualTable.Moved)
    def _moved(self) -> None:
        self._show_detail(_TYPING_PAUSE_S)
        self._follow_fault()
        self.post_message(self.Changed())

    def _show_detail(self, delay_s: float = 0) -> None:
        if not self.page.detail or not self._detail.display:
            return
        row, detail = self.row, self.page.detail
        in_background(
            self,
            "detail",
            lambda: nothing if row is None else detail(row),
            self._detail.show,
            lambda message: self._detail.show(lambda room: wrapped((message, "bad"), room.width)),
            aside=True,
            delay_s=delay_s,
        )

    def _go(self, find: Callable[[], Target | None], *, replace: bool = False) -> None:
        def arrive(target: Target | None) -> None:
            if target is not None:
                self.post_message(Go(target, replace))

        in_background(self, "go", lambda: ready(find()), arrive)

    @on(VirtualTable.Chosen)
    def action_open(self) -> None:
        if self.page.open and self.row is not None:
            self._go(partial(self.page.open, self.row))

    def action_locate(self) -> None:
        if self.page.locate and self.row is not None:
            self._go(partial(self.page.locate, self.row))

    def action_regroup(self) -> None:
        if self.page.regroup:
            self._go(self.page.regroup, replace=True)

    def action_ask(self) -> None:
        self.screen.set_focus(self.query_one("#ask"))

    @on(TextBox.Submitted, "#ask")
    def _answer(self, event: TextBox.Submitted) -> None:
        if self.page.ask:
            self._go(partial(self.page.ask.answer, event.value), replace=True)

    def action_copy(self) -> None:
        if self.grid is None:
            text = self.page.copy or "\n".join(text.plain.rstrip() for text in self._document.lines)
        else:
            row = self.row or {}
            text = "\t".join(printable(str(row[c.key])) if row.get(c.key) is not None else "" for c in self.grid.shown)
        ask_to_copy(self, text)

    def action_filter(self) -> None:
        self._filter.display = True
        self.screen.set_focus(self._filter)

    @on(TextBox.Changed, "#filter")
    def _filter_typed(self, event: TextBox.Changed) -> None:
        if self._wanted is not None and event.value != self._wanted.search:
            self._arrange(self._wanted.filtered(event.value))

    @on(TextBox.Submitted, "#filter")
    def _filter_accepted(self) -> None:
        self._filter.display = bool(self._filter.value)
        self.take_focus()
        self.post_message(self.Changed())

    @on(TextBox.Left)
    def _box_left(self, event: TextBox.Left) -> None:
        event.stop()
        if self._filter.has_focus:
            self._filter.value = ""
        self._filter_accepted()

    def action_clear_filter(self) -> None:
        self._filter.value = ""
        self._filter.display = False
        self.refresh_bindings()

    def action_sort(self, step: int) -> None:
        if self.grid is None or self._wanted is None:
            return
        keys = [column.key for column in self.grid.shown]
        current = self._wanted.ordering and self._wanted.ordering.key
        index = keys.index(current) + step if current in keys else min(step, 0)
        self._sort_by(self.grid.shown[index % len(keys)])

    def action_invert(self) -> None:
        if self._wanted is not None and (ordering := self._wanted.ordering):
            self._arrange(self._wanted.sorted(ordering.key, not ordering.descending))
        else:
            self.action_sort(1)

    @on(VirtualTable.HeaderClicked)
    def _header_clicked(self, event: VirtualTable.HeaderClicked) -> None:
        if self._wanted is not None and self._wanted.ordering and self._wanted.ordering.key == event.column.key:
            self.action_invert()
        else:
            self._sort_by(event.column)

    def _sort_by(self, column: Column) -> None:
        if self._wanted is not None:
            self._arrange(self._wanted.sorted(column.key, descending=column.unit not in (Unit.TEXT, Unit.ID)))

    def _arrange(self, table: Table) -> None:
        if self.grid is not None:
            self._wanted = table
            in_background(self, "arrange", partial(fetch_rows, table), partial(self._arranged, self.grid))

    def _arranged(self, grid: VirtualTable, rows: FetchedRows) -> None:
        grid.show(rows)
        self._subtotal.show(self._subtotal_lines)

    def action_columns(self) -> None:
        if self.grid is not None:
            self.post_message(self.ColumnsWanted(self.grid))
