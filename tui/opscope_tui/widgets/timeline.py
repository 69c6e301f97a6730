"""Shows any `Timeline`, with the keys that need nothing but its lanes."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widget import Widget

from opscope_engine.analysis.timeline.frame import learn_names
from opscope_engine.analysis.timeline.lanes import LaneGroup, Timeline
from opscope_engine.analysis.timeline.navigator import Navigator, Subject
from opscope_engine.analysis.timeline.stack import groups_that_fit
from opscope_engine.analysis.timeline.times import parse_destination
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import Job
from opscope_tui.page import Spot, Target, ready
from opscope_tui.present.text import Draw, Room, nothing
from opscope_tui.present.timeline import RULER_ROWS
from opscope_tui.present.timeline_detail import status_line, subject_lines
from opscope_tui.widgets.lines import Lines
from opscope_tui.widgets.messages import Go, ask_to_copy
from opscope_tui.widgets.text_box import TextBox
from opscope_tui.widgets.timeline_canvas import Canvas
from opscope_tui.widgets.timeline_keys import ARRANGING, MOVING
from opscope_tui.widgets.work import ASIDE, cancel_work, in_background, on_thread

T = TypeVar("T")

_FRAME_S = 1 / 30
_DETAIL_PAUSE_S = 0.08
_MOST_DETAIL_ROWS = 10


class TimelineView(Widget):
    """`describe` and `open` say more about what the cursor is on. Both run on a worker thread."""

    DEFAULT_CSS = "TimelineView { height: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [*MOVING, *ARRANGING]

    def __init__(
        self,
        timeline: Timeline,
        describe: Callable[[Subject, list[Text]], Draw | None] = lambda subject, heading: None,
        open: Callable[[Subject], Target | None] | None = None,
    ) -> None:
        super().__init__()
        self.navigator = Navigator(timeline, cells=64, rows=14)
        self._describe, self._open = describe, open
        self._canvas = Canvas(self.navigator, self.moved)
        self._status, self._detail = Lines(), Lines()
        self._status.styles.height = 1
        self._detail_draw: Draw = nothing
        self._box = TextBox()
        self._box.display = False
        self._answer: Callable[[str], None] = self._go_to
        self._described: tuple[Subject | None] | None = None
        self._spot: Spot | None = None
        self._laid_out = self._stale = self._drawing = False

    def compose(self) -> ComposeResult:
        self._size_detail()
        yield from (self._canvas, self._status, self._box, self._detail)

    def _size_detail(self) -> int:
        self._detail.styles.height = rows = max(3, min(_MOST_DETAIL_ROWS, self.app.size.height // 4 - 2))
        return rows

    def on_resize(self) -> None:
        if not self.size:
            return
        lane_rows = self.size.height - RULER_ROWS - 1 - self._size_detail()
        self.navigator.resize(self._canvas.columns.cells, max(1, lane_rows))
        if not self._laid_out:
            self._laid_out = True
            self.navigator.stack.scroll_home()
            in_background(self, "fill", self.navigator.timeline.late_group, self._add, aside=True)
            if self._spot:
                self.go_to_spot(self._spot)
        self.moved()

    def show_spot(self, spot: Spot) -> None:
        """The zoom depends on the width, which a tab that `o` has just opened does not have yet."""
        self._spot = spot
        if self._laid_out:
            self.go_to_spot(spot)

    def go_to_spot(self, spot: Spot) -> None:
        """For a timeline whose items have ids."""

    def _add(self, group: LaneGroup | None) -> None:
        stack = self.navigator.stack
        if group:
            stack.add(group)
            self.moved()
        view = self.navigator.viewport.span
        in_view = [group for group in stack.levels if group.roomy and group.levels[0]()[0].track.shows_in(view)]
        fitting = partial(groups_that_fit, in_view, stack.spare_rows)
        in_background(self, "fill", fitting, self._fill, aside=True)

    def _fill(self, groups: dict[LaneGroup, int]) -> None:
        stack = self.navigator.stack
        for group, rows in groups.items():
            if not stack.levels[group] and group is not stack.group:
                self.navigator.fold(group, 1, rows)
        self.moved()

    def moved(self) -> None:
        """Keys only move the navigator. However fast they come, a frame is drawn of the latest state alone."""
        self._stale = True
        if self._laid_out and not self._drawing:
            self._drawing = True
            self.run_worker(self._draw_frames, ASIDE)  # type: ignore[arg-type]

    async def _draw_frames(self) -> None:
        while self._stale:
            self._stale = False
            if wanted := self.navigator.unknown_names():
                await on_thread(Job(), partial(learn_names, wanted))
                # Keys may have moved the view on to other unknown names meanwhile.
                if self._stale and self.navigator.unknown_names():
                    continue
            self._draw()
            await asyncio.sleep(_FRAME_S)
        self._drawing = False

    def _draw(self) -> None:
        self._canvas.redraw()
        self._status.show(lambda room: [status_line(self.navigator, room.width, self.note)])
        subject = self.navigator.subject
        if self._described == (subject,):
            return
        self._described = (subject,)
        heading = subject_lines(subject, self.navigator.timeline.origin_ns)
        self._show_detail(lambda _: heading)
        if subject is None:
            cancel_work(self, "detail")
            return
        in_background(
            self,
            "detail",
            partial(self._describe, subject, heading),
            self._show_detail,
            aside=True,
            delay_s=_DETAIL_PAUSE_S,
        )

    def _show_detail(self, draw: Draw | None) -> None:
        if draw:
            self._detail_draw = draw
            self._detail.show(draw)

    @property
    def note(self) -> str:
        """A few words for the status line."""
        return ""

    def find(self, work: Callable[[], T], then: Callable[[T], object]) -> None:
        """Look something up off the UI thread, act on it, and draw. The newest request wins."""

        def arrive(answer: T) -> None:
            then(answer)
            self.moved()

        in_background(self, "find", work, arrive, self.tell)

    def tell(self, message: str) -> None:
        self.app.clear_notifications()
        self.notify(message, timeout=4)

    def ask(self, placeholder: str, answer: Callable[[str], None]) -> None:
        """The text box takes the status line's place, so that the lanes stay where they are."""
        self._box.value, self._box.placeholder, self._answer = "", placeholder, answer
        self._box.display, self._status.display = True, False
        self.screen.set_focus(self._box)

    @on(TextBox.Left)
    def _close_box(self) -> None:
        self.screen.set_focus(self._canvas)
        self._box.display, self._status.display = False, True

    @on(TextBox.Submitted)
    def _answered(self, event: TextBox.Submitted) -> None:
        self._close_box()
        if event.value.strip():
            self._answer(event.value.strip())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self._box.has_focus:
            return False
        needs = {"open": self._open, "clear": self.can_clear}
        return bool(needs.get(action, True))

    @property
    def can_clear(self) -> bool:
        return bool(self.navigator.marked or self.navigator.marking)

    def action_clear(self) -> None:
        self.navigator.set_mark(None)
        self.refresh_bindings()
        self.moved()

    def action_open(self) -> None:
        if (open_subject := self._open) and (subject := self.navigator.subject):
            self.find(lambda: ready(open_subject(subject)), lambda target: target and self.post_message(Go(target)))

    def action_zoom(self, factor: float) -> None:
        self.navigator.zoom(factor)
        self.moved()

    def action_pan(self, direction: int) -> None:
        self.navigator.pan(direction)
        self.moved()

    def action_nudge(self, cells: int) -> None:
        self.navigator.nudge(cells)
        self.moved()

    def action_edge(self, end: int) -> None:
        self.navigator.point(self.navigator.timeline.home[end] - end)
        self.moved()

    def action_lane(self, lanes: int) -> None:
        self.navigator.move_down(lanes)
        self.moved()

    def action_step(self, direction: int) -> None:
        if not self.navigator.step(direction):
            self.tell(f"Nothing {'later' if direction > 0 else 'earlier'} on this lane.")
        self.moved()

    def action_fit(self) -> None:
        self.navigator.fit()
        self.moved()

    def action_reset(self) -> None:
        self.navigator.reset()
        self.moved()

    def action_mark(self) -> None:
        self.navigator.mark()
        self.refresh_bindings()
        self.moved()

    def action_fold(self) -> None:
        stack = self.navigator.stack
        if (group := stack.group) is None or len(group.levels) == 1:
            self.tell("This lane has nothing to unfold.")
            return
        level = stack.next_level(group)
        self.find(group.levels[level], lambda _: self.navigator.fold(group, level))

    def action_pin(self) -> None:
        navigator = self.navigator
        if navigator.lane in navigator.stack.pinned:
            navigator.unpin(navigator.lane)
        elif len(navigator.stack.pinned) < navigator.stack.rows // 2:
            navigator.stack.pin(navigator.lane)
        else:
            self.tell("Half of the screen is pinned already.")
        self.moved()

    def action_go_to(self) -> None:
        self.ask("go to: 12.5ms, 10ms..20ms or step 3", self._go_to)

    def _go_to(self, text: str) -> None:
        try:
            self.navigator.show_span(parse_destination(text, self.navigator.timeline))
        except ProfileError as error:
            self.tell(str(error))
        self.moved()

    def action_copy(self) -> None:
        ask_to_copy(self, "\n".join(text.plain.rstrip() for text in self._detail_draw(Room(120))))
