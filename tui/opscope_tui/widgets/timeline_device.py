"""The timeline of one device, which can also search, follow launches and be sent to a spot."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.actions import SkipAction
from textual.binding import BindingType

from opscope_engine.analysis.timeline.device import DeviceLanes
from opscope_engine.analysis.timeline.navigator import Subject
from opscope_engine.analysis.timeline.search import (
    ItemId,
    Matches,
    first_launched,
    item_of,
    launcher,
    locate,
    longest_task,
    search,
)
from opscope_engine.core.errors import ProfileError
from opscope_engine.query.profile import Selection
from opscope_tui.page import Spot, Target
from opscope_tui.present.text import Draw
from opscope_tui.widgets.timeline import TimelineView
from opscope_tui.widgets.timeline_keys import ARRANGING, FINDING, MOVING
from opscope_tui.widgets.work import cancel_work


class DeviceTimelineView(TimelineView, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*MOVING, *FINDING, *ARRANGING]

    def __init__(
        self,
        selection: Selection,
        lanes: DeviceLanes,
        describe: Callable[[Subject, list[Text]], Draw | None],
        open: Callable[[Subject], Target | None],
    ) -> None:
        super().__init__(lanes.timeline, describe, open)
        self._selection, self._lanes = selection, lanes
        self._matches: Matches | None = None
        self._match = 0
        self._came_from: ItemId | None = None

    @property
    def marked_selection(self) -> Selection | None:
        marked = self.navigator.marked
        return self._selection.in_span(marked) if marked else None

    def go_to_spot(self, spot: Spot) -> None:
        self.navigator.set_mark(None)
        if spot.task_id is not None:
            self._show(partial(ItemId, "task", spot.task_id), keep_zoom=False)
        elif spot.span_id is not None:
            self._show(partial(ItemId, "span", spot.span_id), keep_zoom=False)
        elif spot.span and spot.span.length_ns <= 1:
            self.navigator.show_instant(spot.span.start_ns)
        elif stretch := spot.span:
            self.navigator.show_span(stretch, share=0.5)
            self.navigator.set_mark(stretch)
        self.refresh_bindings()
        self.moved()

    def _show(self, find_item: Callable[[], ItemId], keep_zoom: bool = True) -> None:
        levels = dict(self.navigator.stack.levels)
        self.find(
            lambda: locate(self._selection, self._lanes, find_item(), levels),
            lambda place: self.navigator.show_place(place, keep_zoom),
        )

    def _item_at(self, subject: Subject | None) -> ItemId:
        """A stretch stands for its longest task."""
        if subject and (item := item_of(subject)):
            return item
        if subject and subject.lane and subject.lane.among:
            return longest_task(self._selection, subject.span, subject.lane.among)
        raise ProfileError("Select a task or a host span first.")

    def action_to_host(self) -> None:
        subject = self.navigator.selected_subject
        if subject and (item := item_of(subject)) and item.source == "task":
            self._came_from = item
        self._show(lambda: launcher(self._selection, self._item_at(subject)))

    def action_to_device(self) -> None:
        subject = self.navigator.selected_subject

        def task() -> ItemId:
            item = self._item_at(subject)
            return item if item.source == "task" else first_launched(self._selection, item.id, self._came_from)

        self._show(task)

    def action_search(self) -> None:
        self.ask("search tasks and host calls: every word must match", self._search)

    def _search(self, text: str) -> None:
        self.find(lambda: search(self._selection, text), self._found)

    def _found(self, matches: Matches) -> None:
        self._forget_matches()
        if not matches:
            self.tell(f"Nothing matches {matches.text}.")
            return
        self._matches = matches
        self.navigator.stack.pin(matches.lane)
        subject = self.navigator.selected_subject
        on_host = bool(subject and (item := item_of(subject)) and item.source == "span")
        self._match = matches.first_from(self.navigator.viewport.start_ns, on_host)
        self.refresh_bindings()
        self.action_match(0)

    def _forget_matches(self) -> None:
        if self._matches:
            cancel_work(self, "find")
            self.navigator.unpin(self._matches.lane)
        self._matches = None

    def action_match(self, step: int) -> None:
        if self._matches:
            self._match = (self._match + step) % len(self._matches)
            item = self._matches.item(self._match)
            self._show(lambda: item)

    @property
    def note(self) -> str:
        return f"match {self._match + 1:,} of {len(self._matches):,}" if self._matches else ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return super().check_action(action, parameters) and (action != "match" or self._matches is not None)

    @property
    def can_clear(self) -> bool:
        return super().can_clear or self._matches is not None

    def action_clear(self) -> None:
        """A stretch that another tab marked is cleared on the way back there, so that one `esc` is enough."""
        arrived = self._spot and self._spot.span and self._spot.span == self.navigator.marked
        if not super().can_clear:
            self._forget_matches()
        super().action_clear()
        if arrived:
            raise SkipAction
