"""One task: in full on a page of its own, or in brief beside a table."""

from rich.text import Text

from opscope_engine.analysis.task import task_detail
from opscope_engine.selection import Selection
from opscope_tui.page import Page, Spot
from opscope_tui.present.task import brief_task_lines, counter_lines, task_lines
from opscope_tui.present.text import Draw, Room, line

_ROWS_FOR_EVERYTHING = 16


def task_page(selection: Selection, task_id: int) -> Page:
    detail = task_detail(selection, task_id)

    def draw(room: Room) -> list[Text]:
        lines = task_lines(detail, room.width, name_lines=12)
        if detail.counters:
            lines += [line(), line(("Counters", "title")), *counter_lines(detail, room.width)]
        return lines

    return Page("task", draw, locate=lambda _: Spot(task_id=task_id))


def task_summary(selection: Selection, task_id: int) -> Draw:
    detail = task_detail(selection, task_id)

    def draw(room: Room) -> list[Text]:
        if room.height < _ROWS_FOR_EVERYTHING:
            return brief_task_lines(detail, room.width)
        return task_lines(detail, room.width)

    return draw
