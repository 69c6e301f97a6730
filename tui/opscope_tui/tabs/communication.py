"""The Communication view: from a kind of collective to its single ops, to one task."""

from functools import partial

from opscope_engine.analysis.communication import (
    GROUPINGS,
    CollectiveGrouping,
    collective_filter,
    collective_table,
    communication_summary,
    link_use,
    single_collectives,
)
from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_tui.page import Page
from opscope_tui.present.communication import communication_lines, group_cell, link_lines
from opscope_tui.present.text import line
from opscope_tui.tabs.task import locate_task, task_list_page


def communication_view(selection: Selection, by: CollectiveGrouping = "size") -> Page | Unavailable:
    summary, table = communication_summary(selection), collective_table(selection, by)
    if isinstance(summary, Unavailable):
        return summary
    if isinstance(table, Unavailable):
        return table
    offered = list(GROUPINGS)
    has_tasks = selection.has("tasks")
    return Page(
        f"by {by}",
        lambda room: [*communication_lines(summary, room.width), line()],
        table,
        group_cell(table),
        open=lambda row: collectives_page(selection, collective_filter(row, by), row["op"]),
        locate=locate_task if has_tasks else None,
        regroup=partial(communication_view, selection, offered[(offered.index(by) + 1) % len(offered)]),
    )


def collectives_page(selection: Selection, among: TaskFilter, title: str) -> Page | Unavailable:
    """Single ops, most exposed first."""
    table, links = single_collectives(selection, among), link_use(selection, among)
    if isinstance(table, Unavailable):
        return table
    page = Page(title, (lambda room: link_lines(links, room.width)) if links else None, table)
    return task_list_page(selection, page) if selection.has("tasks") else page
