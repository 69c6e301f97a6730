"""Device time by module: a tree that opens level by level, and ends in a module's operators."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from opscope_engine.analysis.modules import missing_modules, module_level, module_table, module_tasks
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row, Table
from opscope_tui.page import Content, Page
from opscope_tui.present.names import module_cell
from opscope_tui.present.text import wrapped
from opscope_tui.tabs.ops import longest_launch, operators_page


def modules_view(selection: Selection) -> Page | Unavailable:
    page = _page(selection, "", module_level(selection), partial(_flat_page, selection))
    if isinstance(page, Unavailable) or not (missing := missing_modules(selection)):
        return page
    return replace(page, head=lambda room: wrapped((str(missing), "muted"), room.width))


def _flat_page(selection: Selection) -> Page | Unavailable:
    return _page(selection, "full paths", module_table(selection), partial(modules_view, selection))


def _page(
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
        open=partial(_open, selection),
        locate=longest_launch if selection.has("tasks") else None,
        regroup=regroup,
    )


def _open(selection: Selection, row: Row) -> Content:
    title = row["path"].rpartition("/")[2]
    if row["own"]:
        return operators_page(selection, module_tasks(selection, row["path"]), title)
    return _page(selection, title, module_level(selection, row["path"]))
