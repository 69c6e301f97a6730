"""Which lanes are on screen: folding, pinning, scrolling and the current lane."""

from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct

from opscope_engine.analysis.timeline.lanes import Lane, LaneGroup, Timeline, step_lane
from opscope_engine.analysis.timeline.tracks import NamedTrack
from opscope_engine.core.intervals import Span

_TALLEST_ROWS = 3
_MOST_ROOMY_GROUPS = 4


class Slot(Struct, frozen=True):
    """A lane as it is shown."""

    lane: Lane
    rows: int = 1
    pinned: bool = False
    folded: bool | None = None
    """For the first lane of a group that folds: whether there is more to unfold."""
    labelled: bool = True
    """A flame is labelled once, on the first of its lanes that is on screen."""


class LaneStack:
    """Pinned lanes stay at the top, and the others scroll under them. A flame is only as deep as it is in view."""

    def __init__(self, timeline: Timeline, rows: int) -> None:
        self.rows = rows
        self.top = 0
        self.levels = {group: group.first_level for group in timeline.groups}
        self.steps = step_lane(timeline.steps) if timeline.steps else None
        self.pinned = [self.steps] if self.steps else []
        self.scrolling: list[Lane] = []
        self._top_lane = timeline.top_lane
        self._groups: dict[Lane, LaneGroup] = {}
        self._flame_depths: dict[LaneGroup, int] = {}
        self._depth_limits: dict[LaneGroup, int] = {}
        """For a flame that was unfolded only as far as the screen had room."""
        self._list()
        self.current = timeline.first_lane or self.scrolling[0]
        self.go(self.current)

    def _lanes(self, group: LaneGroup) -> Sequence[Lane]:
        return group.levels[self.levels[group]]()

    def _list(self) -> None:
        lanes = [self.steps] if self.steps else []
        for group in self.levels:
            lanes += self._lanes(group)[: self._flame_depths.get(group)]
            self._groups |= dict.fromkeys(self._lanes(group), group)
        self.scrolling = [lane for lane in lanes if lane not in self.pinned]

    def _rearrange(self) -> None:
        """The current lane keeps its row. If it has gone, the first of its group takes over."""
        before = self.scrolling
        self._list()
        if self.current not in (*self.pinned, *self.scrolling):
            self.current = self._lanes(self.group)[0] if self.group else (self.scrolling or self.pinned)[0]
        elif self.current in before and self.current in self.scrolling:
            self.top += self.scrolling.index(self.current) - before.index(self.current)
        self.go(self.current)

    @property
    def group(self) -> LaneGroup | None:
        return self._groups.get(self.current)

    @property
    def _scrolling_rows(self) -> int:
        return max(1, self.rows - len(self.pinned))

    @property
    def spare_rows(self) -> int:
        """The rows that no lane needs. Flames count at their full depth, so that the view does not change it."""
        unseen = sum(max(0, self._most_depth(group) - depth) for group, depth in self._flame_depths.items())
        return max(0, self._scrolling_rows - len(self.scrolling) - unseen)

    def _most_depth(self, group: LaneGroup) -> int:
        return self._depth_limits.get(group, len(self._lanes(group)))

    def next_level(self, group: LaneGroup) -> int:
        """Where the fold key leads: to the rest of a level that is cut short, and from the last to the first."""
        level = self.levels[group]
        return level if group in self._depth_limits else (level + 1) % len(group.levels)

    @property
    def hidden(self) -> tuple[int, int]:
        """How many lanes are above the screen, and how many below."""
        return self.top, max(0, len(self.scrolling) - self.top - self._scrolling_rows)

    def slots(self) -> list[Slot]:
        """Spare rows go to the lanes that are plots, whose shading then has finer steps."""
        lanes = [*self.pinned, *self.scrolling[self.top : self.top + self._scrolling_rows]][-self.rows :]
        plots = [lane for lane in lanes if not isinstance(lane.track, NamedTrack)]
        rows = min(_TALLEST_ROWS, 1 + self.spare_rows // max(1, len(plots)))
        return [
            Slot(
                lane,
                rows if lane in plots else 1,
                lane in self.pinned,
                self._folded(lane),
                labelled=not lane.depth or row <= len(self.pinned),
            )
            for row, lane in enumerate(lanes)
        ]

    def _folded(self, lane: Lane) -> bool | None:
        group = self._groups.get(lane)
        if group is None or len(group.levels) == 1 or lane is not self._lanes(group)[0]:
            return None
        return group in self._depth_limits or self.levels[group] < len(group.levels) - 1

    def lane_at(self, row: int) -> Lane | None:
        lanes = [slot.lane for slot in self.slots() for _ in range(slot.rows)]
        return lanes[row] if 0 <= row < len(lanes) else None

    def neighbour(self, lanes_down: int) -> Lane:
        lanes = [*self.pinned, *self.scrolling]
        return lanes[max(0, min(lanes.index(self.current) + lanes_down, len(lanes) - 1))]

    def scroll(self, lanes: int) -> None:
        self.top = max(0, min(self.top + lanes, len(self.scrolling) - self._scrolling_rows))

    def scroll_home(self) -> None:
        """Scroll to the lanes that matter most, with a few of those above them."""
        if self._top_lane in self.scrolling:
            self.top = self.scrolling.index(self._top_lane) - max(2, self.rows // 4)
        self.go(self.current)

    def go(self, lane: Lane) -> None:
        self.current = lane
        if lane not in self.pinned:
            index = self.scrolling.index(lane)
            self.top = max(min(self.top, index), index - self._scrolling_rows + 1)
        self.scroll(0)

    def show_group(self) -> None:
        """Scroll to as much of the current group as fits, its top first."""
        lanes = [lane for lane in self.scrolling if self._groups.get(lane) is self.group]
        for lane in (*lanes[-1:], *lanes[:1], self.current):
            self.go(lane)

    def fold(self, group: LaneGroup, level: int, most_rows: int | None = None) -> None:
        """Show `group` at a level that is loaded already: all of it, or a flame's top rows."""
        self.levels[group] = level
        self._flame_depths.pop(group, None)
        self._depth_limits.pop(group, None)
        if (lanes := self._lanes(group))[-1].depth:
            if most_rows and most_rows < len(lanes):
                self._depth_limits[group] = most_rows
            self._flame_depths[group] = self._most_depth(group)
        self._rearrange()

    def add(self, group: LaneGroup) -> None:
        """Put a group above the lanes that matter most."""
        levels = list(self.levels.items())
        place = list(self.levels).index(self._groups[self._top_lane]) if self._top_lane else 0
        self.levels = dict([*levels[:place], (group, group.first_level), *levels[place:]])
        self._rearrange()

    def fit_flames(self, view: Span, shrink: bool) -> None:
        """Each depth lies within the one above it, so the first empty one is found by bisection."""
        depths = {}
        for group, before in self._flame_depths.items():
            lanes = self._lanes(group)
            needed = bisect_left(lanes, True, key=lambda lane: not lane.track.shows_in(view))
            current = self.current.depth + 1 if self.current in lanes else 1
            depths[group] = max(min(needed, self._most_depth(group)), current, 0 if shrink else before)
        if depths != self._flame_depths:
            self._flame_depths = depths
            self._rearrange()

    def pin(self, lane: Lane) -> None:
        self.pinned.append(lane)
        self._rearrange()

    def unpin(self, lane: Lane) -> None:
        self.pinned = [other for other in self.pinned if other is not lane]
        self._rearrange()


def groups_that_fit(groups: Sequence[LaneGroup], spare_rows: int) -> dict[LaneGroup, int]:
    """Which of some roomy groups to unfold, with their rows. This loads their next level.

    The lowest takes what room there is, and the others unfold only if they fit whole.
    """
    fitting: dict[LaneGroup, int] = {}
    for group in reversed(groups[-_MOST_ROOMY_GROUPS:]):
        if spare_rows and ((more := len(group.levels[1]()) - 1) <= spare_rows or not fitting):
            fitting[group] = 1 + min(more, spare_rows)
            spare_rows -= fitting[group] - 1
    return fitting
