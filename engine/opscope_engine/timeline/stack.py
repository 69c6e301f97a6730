"""Which lanes are on screen: folding, pinning, scrolling and the current lane."""

from collections.abc import Iterator
from dataclasses import dataclass

from opscope_engine.timeline.lanes import Lane, LaneGroup, Timeline, step_lane
from opscope_engine.timeline.tracks import NamedTrack

_TALLEST_ROWS = 3
_MOST_ROOMY_GROUPS = 4


@dataclass(frozen=True)
class Slot:
    """A lane as it is shown."""

    lane: Lane
    rows: int = 1
    pinned: bool = False
    folded: bool | None = None
    """For the first lane of a group that folds: whether there is more to unfold."""


class LaneStack:
    """Pinned lanes stay at the top, and the others scroll under them."""

    def __init__(self, timeline: Timeline, rows: int) -> None:
        self.rows = rows
        self.levels = {group: group.first_level for group in timeline.groups}
        self.steps = step_lane(timeline.steps) if timeline.steps else None
        self._groups: dict[Lane, LaneGroup] = {}
        self._heads: dict[Lane, bool] = {}
        self.pinned = [self.steps] if self.steps else []
        self.scrolling: list[Lane] = []
        self._list()
        self.current = timeline.first_lane or self.scrolling[0]
        self.top = 0
        self._top_lane = timeline.top_lane

    def _list(self) -> None:
        lanes = [self.steps] if self.steps else []
        self._heads.clear()
        for group, level in self.levels.items():
            shown = group.levels[level]()
            lanes += shown
            self._groups |= dict.fromkeys(shown, group)
            if len(group.levels) > 1:
                self._heads[shown[0]] = level < len(group.levels) - 1
        self.scrolling = [lane for lane in lanes if lane not in self.pinned]

    @property
    def group(self) -> LaneGroup | None:
        return self._groups.get(self.current)

    @property
    def _scrolling_rows(self) -> int:
        return max(1, self.rows - len(self.pinned))

    @property
    def spare_rows(self) -> int:
        return self._scrolling_rows - len(self.scrolling)

    @property
    def hidden(self) -> tuple[int, int]:
        """How many lanes are above the screen, and how many below."""
        return self.top, max(0, -self.spare_rows - self.top)

    def slots(self) -> list[Slot]:
        """Spare rows go to the lanes that are plots, whose shading then has finer steps."""
        lanes = [*self.pinned, *self.scrolling[self.top : self.top + self._scrolling_rows]][-self.rows :]
        plots = [lane for lane in lanes if not isinstance(lane.track, NamedTrack)]
        rows = min(_TALLEST_ROWS, 1 + max(0, self.spare_rows) // max(1, len(plots)))
        return [Slot(lane, rows if lane in plots else 1, lane in self.pinned, self._heads.get(lane)) for lane in lanes]

    def lane_at(self, row: int) -> Lane | None:
        lanes = [slot.lane for slot in self.slots() for _ in range(slot.rows)]
        return lanes[row] if 0 <= row < len(lanes) else None

    def scroll(self, lanes: int) -> None:
        self.top = max(0, min(self.top + lanes, -self.spare_rows))

    def scroll_home(self) -> None:
        """To the lanes that matter most, with a few of those above them."""
        if self._top_lane in self.scrolling:
            self.top = self.scrolling.index(self._top_lane) - max(2, self.rows // 4)
        self.scroll(0)
        self.go(self.current)

    def go(self, lane: Lane) -> None:
        self.current = lane
        if lane not in self.pinned:
            index = self.scrolling.index(lane)
            self.top = max(min(self.top, index), index - self._scrolling_rows + 1)
        self.scroll(0)

    def neighbour(self, lanes_down: int) -> Lane:
        lanes = [*self.pinned, *self.scrolling]
        return lanes[max(0, min(lanes.index(self.current) + lanes_down, len(lanes) - 1))]

    def fold(self, group: LaneGroup, level: int) -> None:
        """Show `group` at a level that is loaded already."""
        self.levels[group] = level
        self._list()
        self._keep_current()

    def pin(self, lane: Lane) -> None:
        self.pinned.append(lane)
        self._list()
        self._keep_current()

    def unpin(self, lane: Lane) -> None:
        self.pinned = [other for other in self.pinned if other is not lane]
        self._list()
        self._keep_current()

    def _keep_current(self) -> None:
        """If the current lane has gone, the first of its group takes over."""
        if self.current not in (*self.pinned, *self.scrolling):
            group = self.group
            self.current = group.levels[self.levels[group]]()[0] if group else (self.scrolling or self.pinned)[0]
        self.go(self.current)

    def roomy_groups(self) -> Iterator[LaneGroup]:
        """Those whose next level fits the spare rows, from the bottom up. This loads that level."""
        spare = self.spare_rows
        for group in [group for group in reversed(self.levels) if group.roomy][:_MOST_ROOMY_GROUPS]:
            if spare > 0 and (more := len(group.levels[1]()) - 1) <= spare:
                spare -= more
                yield group
