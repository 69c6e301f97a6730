"""The timeline of a simulated kernel, which can also go between a wait and the flag that ends it."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from opscope_engine.analysis.kernel.timeline import InstructionLanes
from opscope_engine.analysis.timeline.navigator import ItemPosition, Subject
from opscope_tui.page import Spot
from opscope_tui.present.text import Draw
from opscope_tui.widgets.timeline import TimelineView
from opscope_tui.widgets.timeline_keys import ARRANGING, MOVING


class InstructionTimelineView(TimelineView, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        *MOVING,
        Binding("left_square_bracket", "follow_flag", "wait/flag", key_display="[]", id="to-host"),
        Binding("right_square_bracket", "follow_flag", show=False, id="to-device"),
        *ARRANGING,
    ]

    def __init__(self, lanes: InstructionLanes, describe: Callable[[Subject, list[Text]], Draw | None]) -> None:
        super().__init__(lanes.timeline, describe)
        self._lanes = lanes

    def go_to_spot(self, spot: Spot) -> None:
        """A spot's `task_id` is the address of an instruction here, and its longest call is shown."""
        if spot.task_id is not None:
            self.find(partial(self._lanes.longest_call, spot.task_id), self.navigator.show_place)

    def action_follow_flag(self) -> None:
        """A flag is set in one cycle, so the zoom stays as it is."""
        self.find(partial(self._lanes.partner_of, self.navigator.selected_subject), self._select)

    def _select(self, place: ItemPosition) -> None:
        self.navigator.stack.fold(place.group, place.level)
        self.navigator.stack.go(place.lane)
        self.navigator.select(place.item)
