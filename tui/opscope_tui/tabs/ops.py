"""The Ops tab: from a type to its names or shapes, to their launches, to one task."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.launchers import with_launchers
from opscope_engine.analysis.modules import missing_modules, module_level, module_table, module_tasks
from opscope_engine.analysis.operators import (
    Grouping,
    duration_histogram,
    groupings,
    launches,
    model_groupings,
    operator_tasks,
    operators,
)
from opscope_engine.domain.captures import Stage
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row, Table
from opscope_tui.page import Content, Page, Spot
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.names import launcher_cells, module_cell
from opscope_tui.present.roofline import RATE_CELLS
from opscope_tui.present.task import histogram_lines
from opscope_tui.present.text import Draw, Room, wrapped
from opscope_tui.tabs.task import task_list_page, task_summary


def operators_page(
    selection: Selection,
    among: TaskFilter = ALL_TASKS,
    title: str = "",
    by: Grouping = "type",
    first: Grouping = "type",
) -> Page | Unavailable:
    """The operators of some tasks. `b` goes round the groupings from `first` on, and `enter` to a finer one."""
    table = operators(selection, by, among)
    if isinstance(table, Unavailable):
        return table
    of_kernels: list[Grouping] = [*groupings(selection)]
    if by in of_kernels and selection.profile.stage >= Stage.OPERATORS:
        table = with_launchers(selection, table, among)
    offered, has_tasks = of_kernels[of_kernels.index(first) :], selection.has("tasks")
    goes_on = has_tasks and first == "type"

    def regroup() -> Page | Unavailable:
        # The model is looked for only once `b` has gone through the kernels' own groupings.
        every = offered + model_groupings(selection) if goes_on and by not in offered[:-1] else offered
        return operators_page(selection, among, title, every[(every.index(by) + 1) % len(every)], first)

    return Page(
        f"{title} by {by}".strip(),
        table=table,
        cells={**BOUND_CELLS, **RATE_CELLS, **launcher_cells(table)},
        detail=partial(operator_detail, selection, among, by) if has_tasks else None,
        open=partial(open_operator, selection, among, by),
        locate=longest_launch if has_tasks else None,
        regroup=regroup if goes_on or offered[1:] else None,
    )


def open_operator(selection: Selection, among: TaskFilter, by: Grouping, row: Row) -> Content:
    tasks, finer = operator_tasks(selection, row, by, among), groupings(selection)[1:]
    if by not in groupings(selection):
        name = "outside the layers" if by == "layer" else f"no {by}"
        return operators_page(selection, tasks, name if row[by] is None else f"{by} {row[by]}")
    if by == "type" and finer:
        page = operators_page(selection, tasks, row["op_type"], finer[-1], first=finer[0])
        # A level of one row would only repeat the row that was opened.
        if isinstance(page, Unavailable) or len(page.table or ()) > 1 or not selection.has("tasks"):
            return page
    return launches_page(selection, tasks, row["name"] if by == "name" else row.get("input_shapes") or row["op_type"])


def longest_launch(row: Row) -> Spot:
    return Spot(task_id=row["longest_task_id"])


def operator_detail(selection: Selection, among: TaskFilter, by: Grouping, row: Row) -> Draw:
    tasks = operator_tasks(selection, row, by, among)
    histogram = duration_histogram(selection, tasks)
    longest = task_summary(selection, row["longest_task_id"], tasks)

    def draw(room: Room) -> list[Text]:
        lines = histogram_lines(histogram, room.width) if histogram else []
        return lines + longest(room)

    return draw


def launches_page(selection: Selection, among: TaskFilter, title: str) -> Page | Unavailable:
    table = launches(selection, among)
    if isinstance(table, Unavailable):
        return table
    return task_list_page(selection, Page(title, table=table, cells=BOUND_CELLS))


def modules_view(selection: Selection) -> Page | Unavailable:
    """Device time by module: a tree that opens level by level, and ends in a module's operators."""
    page = _modules_page(selection, "", module_level(selection), partial(_module_paths_page, selection))
    if isinstance(page, Unavailable) or not (missing := missing_modules(selection)):
        return page
    return replace(page, head=lambda room: wrapped((str(missing), "muted"), room.width))


def _module_paths_page(selection: Selection) -> Page | Unavailable:
    return _modules_page(selection, "full paths", module_table(selection), partial(modules_view, selection))


def _modules_page(
    selection: Selection,
    title: str,
    table: Table | Unavailable,
    regroup: Callable[[], Page | Unavailable] | None = None,
) -> Page | Unavailable:
    if isinstance(table, Unavailable):
        return table
    return Page(
        title,
        table=table,
        cells=module_cell(table),
        open=partial(_open_module, selection),
        locate=longest_launch if selection.has("tasks") else None,
        regroup=regroup,
    )


def _open_module(selection: Selection, row: Row) -> Content:
    title = row["path"].rpartition("/")[2]
    if row["own"]:
        return operators_page(selection, module_tasks(selection, row["path"]), title)
    return _modules_page(selection, title, module_level(selection, row["path"]))
