"""One task: in full on a page of its own, or in brief beside a table."""

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.kernel.of_task import closer_look, task_traffic
from opscope_engine.analysis.task import TaskDetail, task_detail
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.page import Page, Spot
from opscope_tui.present.kernel.drawings import path_lines
from opscope_tui.present.launch import launch_detail
from opscope_tui.present.opstore import store_detail
from opscope_tui.present.roofline import rates_detail
from opscope_tui.present.task import brief_task_lines, counter_lines, task_headline, task_lines
from opscope_tui.present.text import Draw, Room, labelled, line, nothing, titled, wrapped

_ROWS_FOR_EVERYTHING = 16


def task_page(selection: Selection, task_id: int) -> Page:
    detail, alone = task_detail(selection, task_id), ALL_TASKS.where(task_id=task_id)
    rates = rates_detail(selection.whole, alone)
    traffic, command = task_traffic(selection, detail), closer_look(selection, detail)
    sections: dict[str, Draw] = {
        "Memory paths": lambda room: path_lines(traffic, room.width),
        "Launch": launch_detail(selection.whole, task_id),
        "Operator store": _store(selection.whole, detail, alone, full=True),
        "Counters": lambda room: counter_lines(detail, room.width),
        "A closer look": lambda room: wrapped((command, "accent"), room.width) if command else [],
    }

    def draw(room: Room) -> list[Text]:
        lines = task_lines(detail, room.width, name_lines=6) + rates(room)
        for title, section in sections.items():
            lines += titled(title, section(Room(room.width)))
        return lines

    return Page("task", draw, locate=lambda _: Spot(task_id=task_id), copy=detail.task["name"])


def task_list_page(selection: Selection, page: Page) -> Page:
    """A page whose rows are tasks, with the way from each to its details and to the timeline."""
    return replace(
        page,
        detail=lambda row: task_summary(selection, row["task_id"]),
        open=lambda row: task_page(selection, row["task_id"]),
        locate=locate_task,
    )


def locate_task(row: Row) -> Spot:
    return Spot(task_id=row["task_id"])


def task_summary(selection: Selection, task_id: int, among: TaskFilter | None = None) -> Draw:
    """With `among`, it is the longest of those, and the operator store speaks for them all."""
    detail = task_detail(selection, task_id)
    store = _store(selection, detail, among or ALL_TASKS.where(task_id=task_id))
    launch = launch_detail(selection.whole, task_id) if selection.has("host_spans") else nothing

    def draw(room: Room) -> list[Text]:
        if room.height >= _ROWS_FOR_EVERYTHING:
            heading = [line(), line(("Its longest launch:", "muted"))] if among else []
            return [*heading, *task_lines(detail, room.width), *store(room), line(), *launch(room)]
        headline = labelled("Longest" if among else "Ran", task_headline(detail), room.width, most=1)
        return [*headline, *store(room), *launch(room), *brief_task_lines(detail, room.width)]

    return draw


def _store(selection: Selection, detail: TaskDetail, among: TaskFilter, *, full: bool = False) -> Draw:
    task = detail.task
    return store_detail(selection, task["op_type"], among, full=full) if task["kind"] == "compute" else nothing
