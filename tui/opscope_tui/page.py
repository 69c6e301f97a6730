"""What a tab shows, as data. Functions that make pages run on a worker thread, so they may query freely.

A `Draw` runs on the UI thread at every resize, and only formats what its page already fetched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.core.intervals import Span
from opscope_engine.domain.captures import Stage
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, Table
from opscope_tui.present.grid import Cells
from opscope_tui.present.text import Draw

if TYPE_CHECKING:
    from textual.widget import Widget

PAGE_ROWS = 200

T = TypeVar("T")


class FetchedRows(Struct, frozen=True):
    """The pages of a table that are in memory, so that drawing a row never runs a query."""

    table: Table
    pages: Mapping[int, list[Row]]
    """Rows by page number. The first page always stays, as the sample that sets the widths of columns."""
    subtotal: Mapping[Column, float] = {}
    """Of a table that is filtered."""

    def get(self, index: int) -> Row | None:
        """The row at `index`, if there is one and it is fetched."""
        number, offset = divmod(index, PAGE_ROWS)
        page = self.pages.get(number, ())
        return page[offset] if offset < len(page) else None

    def holding(self, numbers: Iterable[int]) -> FetchedRows:
        """These pages in place of the present ones. It queries, so it belongs on a worker."""
        pages = {n: self.pages.get(n) or self.table.page(n * PAGE_ROWS, (n + 1) * PAGE_ROWS) for n in {0, *numbers}}
        return replace(self, pages=pages)


def fetch_rows(table: Table, cursor: int = 0) -> FetchedRows:
    """Sort and filter a table, and fetch the page that it opens on."""
    return FetchedRows(table, {}, table.subtotal() if table.search else {}).holding(page_numbers(table, [cursor]))


def page_numbers(table: Table, indexes: Iterable[int], margin: int = 0) -> set[int]:
    """The pages that hold these rows, and `margin` more on either side."""
    near = {index // PAGE_ROWS + step for index in indexes for step in range(-margin, margin + 1)}
    return {number for number in near if 0 <= number * PAGE_ROWS < len(table)}


class Spot(Struct, frozen=True):
    """A place on the timeline: a task, a host span, or a stretch of time."""

    task_id: int | None = None
    span_id: int | None = None
    span: Span | None = None
    selection: Selection | None = None
    """The device that it is on, if that may not be the current one."""


class Ask(Struct, frozen=True):
    """A text box on a page. What the user enters makes the page that replaces this one."""

    placeholder: str
    answer: Callable[[str], Page]
    text: str = ""


class Page(Struct, frozen=True, dict=True):
    """A table with lines above it, or, with no table, lines that scroll. `Row` arguments are the cursor's row."""

    title: str
    head: Draw | None = None
    table: Table | None = None
    cells: Cells | None = None
    cursor: int = 0
    detail: Callable[[Row], Draw] | None = None
    detail_role: Literal["aside", "leads", "fills", "spare"] = "aside"
    """An aside is beside or under the table, where there is room. One that leads is the main figure, above the
    table. One that fills takes all the room that a short table leaves. A spare one is under the whole table, and
    is left out unless several rows remain there."""
    fuller_head: Callable[[], Draw] | None = None
    """A head that is too slow to wait for. It replaces `head` once it is ready."""
    open: Callable[[Row], Target | None] | None = None
    """Where `enter` leads. A page with no table passes an empty row, here and to `locate`."""
    locate: Callable[[Row], Spot | None] | None = None
    """Where on the timeline `o` leads."""
    at_fault: Callable[[Row], Selection | None] | None = None
    """The other rank that `f` goes to. The footer asks too, on the UI thread, so it runs no query."""
    regroup: Callable[[], Page | Unavailable] | None = None
    """The page that `b` puts in place of this one."""
    regroup_hint: str = "group"
    """What the footer calls `b`."""
    ask: Ask | None = None
    copy: str | None = None
    """What `y` copies on a page with no table, in place of all of its text."""

    @cached_property
    def first_rows(self) -> FetchedRows | None:
        return None if self.table is None else fetch_rows(self.table, self.cursor)


class Place(Struct, frozen=True):
    """Where the user is in a table, to be found again in a newer one."""

    table: Table
    cursor: int
    row: Row | None

    def restored(self, page: Page) -> Page:
        """With the same order and filter, and the cursor on the row of the same name if that is near."""
        if page.table is None:
            return page
        table, ordering = page.table.filtered(self.table.search), self.table.ordering
        keys = [column.key for column in table.columns]
        if ordering and ordering.key in keys:
            table = table.sorted(*ordering)
        first, name = max(0, self.cursor - PAGE_ROWS), (self.row or {}).get(keys[0])
        same = [n for n, row in enumerate(table.page(first, self.cursor + PAGE_ROWS), first) if row[keys[0]] == name]
        cursor = min(same, key=lambda n: abs(n - self.cursor), default=min(self.cursor, max(0, len(table) - 1)))
        return replace(page, table=table, cursor=cursor)


class Custom(Struct, frozen=True):
    """A page that is a widget of its own. Fetch its data first: `make` runs on the UI thread.

    The widget may post `Go` (see `widgets/messages.py`). If it has `show_spot(spot)`, `o` can land on it.
    """

    title: str
    make: Callable[[], Widget]


Content = Page | Custom | Unavailable

Target = Content | Spot | Selection
"""Content opens on top of the current page. A spot opens the timeline. A selection becomes every tab's."""


def ready(target: T) -> T:
    """A target with its first rows fetched, which is work for a worker and not for the UI thread."""
    if isinstance(target, Page):
        _ = target.first_rows
    return target


def on_device(target: Target | None, selection: Selection) -> Target | None:
    """A target about another device than the current one, so that all its ways to the timeline lead to that device."""
    if isinstance(target, Spot):
        return replace(target, selection=target.selection or selection)
    if not isinstance(target, Page):
        return target

    def moved(lead: Callable[..., Target | None]) -> Callable[..., Target | None]:
        return lambda *row: on_device(lead(*row), selection)

    leads = {"open": target.open, "locate": target.locate, "regroup": target.regroup}
    changes: dict[str, Any] = {name: moved(lead) for name, lead in leads.items() if lead}
    return replace(target, title=f"{selection.device.label}: {target.title}", **changes)


class View(Struct, frozen=True):
    name: str
    build: Callable[[Selection], Content]
    applies: Callable[[Selection], bool] = lambda _: True
    """Whether to offer the view at all. It runs on the UI thread: look at the summary, and run no query."""
    needs: Stage = Stage.HOST
    """How much of the run must be read before the view can be shown."""
    final_at: Stage = Stage.HOST
    """The last stage that can change it."""


class Tab(Struct, frozen=True):
    name: str
    views: Sequence[View]
    """The views that `v` goes through."""
    cares_for_selection: bool = True
    """Whether the tab is built anew when the rank, step or range changes."""
