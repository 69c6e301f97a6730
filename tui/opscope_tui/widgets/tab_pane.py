"""One tab: its views, and the stack of pages that drilling in has opened."""

from functools import partial
from typing import ClassVar, Protocol, runtime_checkable

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input

from opscope_engine.domain.captures import Stage
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.query.readings import in_reading, share_ids, span_of
from opscope_tui.page import Content, Custom, Page, Place, Spot, Tab, Target, View, ready
from opscope_tui.present.text import Room, clipped, fit, joined, line, unavailable_lines, wrapped
from opscope_tui.widgets.dialogs import ColumnChooser
from opscope_tui.widgets.lines import Lines
from opscope_tui.widgets.messages import Go
from opscope_tui.widgets.page_view import PageView
from opscope_tui.widgets.work import in_background

_CRUMB_WIDTH = 32


@runtime_checkable
class ShowsSpots(Protocol):
    def show_spot(self, spot: Spot) -> None: ...


@runtime_checkable
class ChoosesFocus(Protocol):
    def take_focus(self) -> None: ...


class TabPane(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "back", id="back"),
        Binding("v", "next_view", "view", id="next-view"),
    ]

    def __init__(self, tab: Tab) -> None:
        super().__init__()
        self.tab = tab
        self.selection: Selection | None = None
        self.view = tab.views[0]
        self._stack: list[tuple[str, Widget]] = []
        self._spot: Spot | None = None
        self._built_from: Selection | None = None
        """It lags behind `selection` while the pages need no later reading of the run, or the user is inside them."""
        self._regroupings = 0
        self._crumbs = Lines(self._crumb_lines)

    def compose(self) -> ComposeResult:
        yield self._crumbs

    @property
    def top(self) -> Widget | None:
        return self._stack[-1][1] if self._stack else None

    @property
    def views(self) -> list[View]:
        offered = [view for view in self.tab.views if self.selection and view.applies(self.selection)]
        return offered or [self.tab.views[0]]

    @property
    def _is_typed_in(self) -> bool:
        return isinstance(box := self.screen.focused, Input) and self.top in box.ancestors

    def show(self, selection: Selection, view: View | None = None, spot: Spot | None = None) -> None:
        """Come to the front. A tab is built when it is first seen, and again once its selection is out of date."""
        stale = self.selection is None or (self.tab.cares_for_selection and self.selection != selection)
        self.selection, self._spot = selection, spot
        if view is None:
            view = self.view if self.view in self.views else self.views[0]
        if stale or view != self.view:
            self._build(selection, view)
        elif spot:
            self._drop_pages(keep=1)
        self._reveal_top()

    def follow(self, reading: Profile) -> None:
        """Take a fuller or newer reading of the run for the same thing. The pages catch up when they are in front."""
        self.selection = self.selection and in_reading(self.selection, reading)

    def _catch_up(self) -> None:
        """Build the first page again if it is out of date, with its grouping, order, filter and cursor."""
        built, now, top = self._built_from, self.selection, self.top
        if not (built and now and top and self.display) or built.profile is now.profile:
            return
        if self.view.final_at < Stage.JOB and built.profile.stage >= self.view.final_at and share_ids(built, now):
            return
        if len(self._stack) > 1 or self._is_typed_in:
            return
        self._built_from = now
        place = top.place if isinstance(top, PageView) else None
        in_background(self, "build", partial(_content, self.view, now, self._regroupings, place), self._replace)

    def _replace(self, content: Content) -> None:
        self._drop_pages(keep=0)
        self._push(content)

    def _build(self, selection: Selection, view: View) -> None:
        self._built_from, self._regroupings = selection, 0
        self.view = view
        self._drop_pages(keep=0)
        in_background(
            self,
            "build",
            partial(_content, view, selection),
            self._push,
            lambda message: self._push(Unavailable(f"This view failed. {message}")),
        )

    def _drop_pages(self, keep: int) -> None:
        for _, widget in self._stack[keep:]:
            widget.display = False
            widget.remove()
        del self._stack[keep:]

    def _push(self, content: Target | None) -> None:
        if isinstance(content, Unavailable):
            missing = content
            content = Page("", lambda room: unavailable_lines(missing, room.width), copy=missing.setting)
        if not isinstance(content, Page | Custom):
            return
        widget = PageView(content) if isinstance(content, Page) else content.make()
        self._stack.append((content.title, widget))
        self.call_next(self._mount_page, widget)

    async def _mount_page(self, widget: Widget) -> None:
        with self.app.batch_update():
            await self.mount(widget)
            self._reveal_top()

    def _reveal_top(self) -> None:
        top = self.top if self.top and self.top.is_mounted else None
        for child in self.children[1:]:
            child.display = child is top
        if self._spot and isinstance(top, ShowsSpots):
            top.show_spot(self._spot)
            self._spot = None
        if self.display and not self._is_typed_in:
            self._focus(top or self)
        self._show_crumbs()
        self.refresh_bindings()

    def _focus(self, widget: Widget) -> None:
        if isinstance(widget, ChoosesFocus):
            widget.take_focus()
        else:
            focusable = (node for node in widget.walk_children(Widget, with_self=True) if node.focusable)
            self.screen.set_focus(next(focusable, self), scroll_visible=False)

    @on(Go)
    def _go(self, event: Go) -> None:
        if isinstance(event.target, Spot) and self._built_from and self.selection:
            event.target = _moved(event.target, self._built_from, self.selection)
        if not isinstance(event.target, Content):
            return
        event.stop()
        if event.replace and isinstance(event.target, Unavailable):
            self.notify(str(event.target), severity="warning")
            return
        if event.replace:
            self._regroupings += len(self._stack) == 1
            self._drop_pages(keep=len(self._stack) - 1)
        self._push(event.target)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return len(self._stack) > 1 if action == "back" else len(self.views) > 1

    def action_back(self) -> None:
        self._drop_pages(keep=len(self._stack) - 1)
        self._reveal_top()

    def action_next_view(self) -> None:
        if self.selection:
            views = self.views
            self.show(self.selection, views[(views.index(self.view) + 1) % len(views)])

    @on(PageView.ColumnsWanted)
    def _choose_columns(self, event: PageView.ColumnsWanted) -> None:
        self.app.push_screen(ColumnChooser(event.grid))

    @on(PageView.Changed)
    def _show_crumbs(self) -> None:
        self._crumbs.show(self._crumb_lines)
        self._catch_up()

    def _crumb_lines(self, room: Room) -> list[Text]:
        """The views or the way here, and on the right the cursor's row."""
        titles = [title for title, _ in self._stack] or ["Working…"]
        if len(titles) > 1:
            earlier = [self.view.name, *titles[1:-1]][-2:]
            crumbs = [(fit(title, min(_CRUMB_WIDTH, room.width // 4)).rstrip(), "muted") for title in earlier]
            path = joined([*crumbs, (titles[-1], "title")], " › ")
        elif len(self.views) > 1:
            names = [line((f"[{v.name}]", "accent") if v == self.view else (v.name, "muted")) for v in self.views]
            path = joined([joined(names, "  "), titles[0] and (titles[0], "title")], ("  ·  ", "muted"))
        elif titles[0]:
            path = line((titles[0], "title"))
        else:
            return []
        position = self.top.position if isinstance(self.top, PageView) else ""
        return [line(clipped(path, room.width - len(position) - 1, pad=True), " ", (position, "muted"))]


def _content(view: View, selection: Selection, regroupings: int = 0, place: Place | None = None) -> Content:
    if selection.profile.stage < view.needs:
        awaited = "every rank" if view.needs is Stage.JOB else "the rest of the capture"
        return Page("", lambda room: wrapped(f"This needs {awaited}, and fills in once that is read.", room.width))
    content = view.build(selection)
    for _ in range(regroupings):
        content = content.regroup() if isinstance(content, Page) and content.regroup else content
    return ready(place.restored(content) if place and isinstance(content, Page) else content)


def _moved(spot: Spot, built_from: Selection, now: Selection) -> Spot:
    """A task's id in an earlier reading of the run may name another task now, but its time is the same."""
    if share_ids(built_from, now) or spot.task_id is None:
        return spot
    return Spot(span=span_of(built_from, spot.task_id))
