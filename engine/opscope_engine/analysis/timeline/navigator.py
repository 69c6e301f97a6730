"""The view, the cursor, the selected item and the marked range, and how each move changes them."""

from msgspec import Struct

from opscope_engine.analysis.timeline.frame import WantedNames, unknown_names, wide_items
from opscope_engine.analysis.timeline.lanes import Lane, LaneGroup, Timeline
from opscope_engine.analysis.timeline.stack import LaneStack
from opscope_engine.analysis.timeline.tracks import CounterSeries, NamedTrack
from opscope_engine.analysis.timeline.viewport import Viewport
from opscope_engine.core.intervals import Span

_SHARE_IN_CONTEXT = 0.25
_SHARE_WHEN_FITTED = 0.8
_PANS_PER_SCREEN = 8


class ItemPosition(Struct, frozen=True):
    """An item, and the level to which its group must be unfolded to show it."""

    group: LaneGroup
    level: int
    lane: Lane
    item: int


class Subject(Struct, frozen=True):
    """What the cursor is on: an item of a lane, or, with no lane, the marked range."""

    span: Span
    lane: Lane | None = None
    item: int = 0


class Navigator:
    """The cursor is an instant on the current lane, and is always in view. No move costs more than a look-up."""

    def __init__(self, timeline: Timeline, cells: int, rows: int) -> None:
        self.timeline = timeline
        self.stack = LaneStack(timeline, rows)
        self.viewport = Viewport.fitting(timeline.home, cells)
        self.cursor_ns = timeline.home.start_ns
        self.selected: int | None = None
        self.marked: Span | None = None
        self._anchor: Span | None = None
        self._reach = Span(self.cursor_ns, self.cursor_ns)
        self.point(self.viewport.time_at(cells // 2))
        middle = Span(self.viewport.time_at(cells // 4), self.viewport.time_at(3 * cells // 4))
        for span in (middle, timeline.home) if timeline.first_lane else ():
            if (longest := self.lane.track.longest(span)) is not None:
                self.point(min(sum(self.lane.track.span(longest)) // 2, span.end_ns - 1))
                break

    @property
    def lane(self) -> Lane:
        return self.stack.current

    @property
    def cursor_cell(self) -> int:
        return self.viewport.cell_of(self.cursor_ns)

    @property
    def marking(self) -> bool:
        """Whether one end of the marked range still follows the cursor."""
        return self._anchor is not None

    @property
    def subject(self) -> Subject | None:
        if self.marked and self.marked.start_ns <= self.cursor_ns <= self.marked.end_ns:
            return Subject(self.marked)
        return self.selected_subject

    @property
    def selected_subject(self) -> Subject | None:
        if self.selected is None:
            return None
        return Subject(self.lane.track.span(self.selected), self.lane, self.selected)

    def unknown_names(self) -> WantedNames:
        """The names that the next frame would have to query: those of its bars, and of the selected item."""
        items = wide_items([slot.lane for slot in self.stack.slots()], self.viewport)
        shown = {track: [item for _, _, item in runs] for track, runs in items.items()}
        if isinstance(track := self.lane.track, NamedTrack) and self.selected is not None:
            shown.setdefault(track, []).append(self.selected)
        return unknown_names(shown)

    def resize(self, cells: int, rows: int) -> None:
        if cells != self.viewport.cells:
            span = self.viewport.span
            at_home = self.viewport == Viewport.fitting(self.timeline.home, self.viewport.cells)
            self.viewport = Viewport.fitting(self.timeline.home if at_home else span, cells)
            self._keep_cursor_in_view()
        self.stack.rows = rows
        self.stack.go(self.lane)

    def point(self, time_ns: int, lane: Lane | None = None) -> None:
        """Put the cursor at a time, and select what is under it."""
        if lane:
            self.stack.go(lane)
        time_ns = self._in_bounds(time_ns)
        self._put_cursor(time_ns, Span(time_ns, time_ns))
        cell = Span(self.viewport.time_at(self.cursor_cell), self.viewport.time_at(self.cursor_cell + 1))
        self.selected = self.lane.track.nearest(time_ns, cell)

    def select(self, item: int) -> None:
        span = self.lane.track.span(item)
        self.selected = item
        self._put_cursor(span.start_ns + min(span.length_ns, self.viewport.span.length_ns // 2) // 2, span)

    def _put_cursor(self, time_ns: int, reach: Span) -> None:
        """`reach` is what a range takes in at this end: all of an item that was stepped to, else an instant."""
        self.cursor_ns, self._reach = self._in_bounds(time_ns), reach
        self._keep_cursor_in_view()
        if self._anchor:
            ends = (*self._anchor, *reach)
            self.marked = Span(min(ends), max(ends)) if min(ends) < max(ends) else None

    def _in_bounds(self, time_ns: int) -> int:
        return max(self.timeline.bounds.start_ns, min(time_ns, self.timeline.bounds.end_ns - 1))

    def _keep_cursor_in_view(self) -> None:
        if not 0 <= self.cursor_cell < self.viewport.cells:
            self._look(self.viewport.panned(self.cursor_cell - self.viewport.cells // 2), panning=True)

    def _look(self, viewport: Viewport, panning: bool = False) -> None:
        """Flames do not shrink in a pan, which would make the lanes under them jump at every key."""
        self.viewport = viewport.within(self.timeline.bounds)
        self.stack.fit_flames(self.viewport.span, shrink=not panning)

    def nudge(self, cells: int) -> None:
        self.point(self.cursor_ns + cells * self.viewport.cell_ns)

    def pan(self, direction: int) -> None:
        """The cursor moves with the view. It goes on alone at the ends, and until it has left the trailing edge."""
        cells, step = self.viewport.cells, direction * max(1, self.viewport.cells // _PANS_PER_SCREEN)
        behind = self.cursor_cell if direction > 0 else cells - 1 - self.cursor_cell
        if behind >= cells // 4:
            self._look(self.viewport.panned(step), panning=True)
        self.nudge(step)

    def zoom(self, factor: float, keep_cell: bool = False) -> None:
        """Zoom about the cursor, which is drawn into the middle half of the screen unless a pointer holds it."""
        quarter = 0 if keep_cell else self.viewport.cells // 4
        cell = max(quarter, min(self.cursor_cell, self.viewport.cells - 1 - quarter))
        self._look(self.viewport.zoomed(factor, self.cursor_ns, cell))

    def move_down(self, lanes: int) -> None:
        self.point(self.cursor_ns, self.stack.neighbour(lanes))

    def step(self, direction: int) -> bool:
        """Move to the next or previous item of the lane, if there is one."""
        track = self.lane.track
        item = (
            track.first_from(self.cursor_ns) - (direction < 0) if self.selected is None else self.selected + direction
        )
        if found := 0 <= item < len(track):
            self.select(item)
        return found

    def fold(self, group: LaneGroup, level: int, most_rows: int | None = None) -> None:
        before = self.lane
        self.stack.fold(group, level, most_rows)
        self.stack.fit_flames(self.viewport.span, shrink=True)
        if group is self.stack.group:
            self.stack.show_group()
        if self.lane is not before:
            self.point(self.cursor_ns)

    def unpin(self, lane: Lane) -> None:
        self.stack.unpin(lane)
        self.point(self.cursor_ns)

    def reset(self) -> None:
        home = self.timeline.home
        self.viewport = Viewport.fitting(home, self.viewport.cells)
        self.stack.fit_flames(home, shrink=True)
        if not home.start_ns <= self.cursor_ns < home.end_ns:
            self.point(sum(home) // 2)

    def fit(self) -> None:
        if subject := self.subject:
            self._look(Viewport.fitting(subject.span, self.viewport.cells, _SHARE_WHEN_FITTED))
            self.cursor_ns = self._in_bounds(sum(subject.span) // 2)

    def show_span(self, span: Span, share: float = _SHARE_WHEN_FITTED) -> None:
        """Zoom to a stretch. A span of no length only moves the cursor."""
        if span.length_ns:
            self._look(Viewport.fitting(span, self.viewport.cells, share))
        self.point(sum(span) // 2)

    def show_instant(self, time_ns: int) -> None:
        """Show an instant, on the lane of a counter that was sampled just then, if there is one."""
        counters = (
            lane for lane in (*self.stack.pinned, *self.stack.scrolling) if isinstance(lane.track, CounterSeries)
        )
        sampled = (lane for lane in counters if lane.track.first_from(time_ns) < lane.track.first_from(time_ns + 1))
        self.reset()
        self.point(time_ns, next(sampled, None))

    def show_place(self, place: ItemPosition, keep_zoom: bool = False) -> None:
        """Select an item among its neighbours. The zoom is kept only if the item can be made out at it."""
        self.stack.fold(place.group, place.level)
        self.stack.go(place.lane)
        span = place.lane.track.span(place.item)
        if not (keep_zoom and 2 * self.viewport.cell_ns <= span.length_ns <= self.viewport.span.length_ns):
            self._look(Viewport.fitting(span, self.viewport.cells, _SHARE_IN_CONTEXT))
        self.select(place.item)
        self.stack.fit_flames(self.viewport.span, shrink=True)
        if place.lane.depth:
            self.stack.show_group()

    def mark(self) -> None:
        """Begin a range at the cursor, or end it there. Ending it where it began marks the selected item."""
        if not self._anchor:
            self._anchor, self.marked = self._reach, None
            self._put_cursor(self.cursor_ns, self._reach)
            return
        self._anchor = None
        if not self.marked and (subject := self.subject) and subject.span.length_ns:
            self.marked = subject.span

    def set_mark(self, span: Span | None) -> None:
        self._anchor, self.marked = None, span if span and span.length_ns > 0 else None
