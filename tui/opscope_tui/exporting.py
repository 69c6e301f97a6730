"""The `e` key: asks for a file name, and asks again before it replaces a file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from textual.widget import Widget

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.units import counted
from opscope_engine.domain.captures import Stage
from opscope_engine.output.export import (
    FileExists,
    default_folder,
    export_page,
    export_table,
    export_tasks,
    refuse_inside,
)
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Table
from opscope_tui.widgets.dialogs import Prompt
from opscope_tui.widgets.page_view import PageView
from opscope_tui.widgets.work import in_background

Write = Callable[[Path, bool], str]
"""Takes the file and whether to replace it, and says what it wrote."""

Pair = tuple[Selection, Selection]

_TABS_OF_THE_REPORT = ("overview", "kernel")
_DIFF_ROWS = 15


def ask_and_export(host: Widget, shown: Widget | None, selection: Selection, name: str, pair: Pair | None) -> None:
    """Export the table that is shown, else the range marked on it (`marked_selection`), else the selection.

    The first tab offers the report, or the diff of a `pair`, and those for a name with one of their endings.
    """
    write: Write
    if isinstance(shown, PageView) and shown.grid is not None:
        write = partial(_write_table, shown.grid.table, selection)
        what, file = "this table to a .csv or .json file", f"opscope-{name}.csv"
    else:
        write = partial(_write_tasks, getattr(shown, "marked_selection", None) or selection)
        what, file = "the tasks to a .json trace, or a .csv or .parquet table", "opscope-trace.json"
    if pair and name == "diff":
        write = partial(_write_page_or, write, partial(_write_diff, pair))
        what, file = f"the diff to an .html page, or {what}", "opscope-diff.html"
    elif name in _TABS_OF_THE_REPORT:
        write = partial(_write_page_or, write, partial(_write_report, selection))
        what, file = f"the report to an .html page, or {what}", "opscope-report.html"

    def attempt(path: Path, replace: bool) -> str | None:
        try:
            return write(path, replace)
        except FileExists:
            return None

    def finished(path: Path, written: str | None) -> None:
        if written:
            host.notify(f"Wrote {written} to {path}.")
            return
        confirm = Prompt(f"{path} exists already. Type yes to replace it.")
        host.app.push_screen(confirm, lambda answer: start(str(path), True) if answer in ("y", "yes") else None)

    def start(answer: str | None, replace: bool = False) -> None:
        if answer:
            path = Path(answer)
            in_background(host, f"export {path}", partial(attempt, path, replace), partial(finished, path))

    host.app.push_screen(Prompt(f"Export {what}:", str(default_folder(selection.profile) / file)), start)


def _write_table(table: Table, selection: Selection, path: Path, replace: bool) -> str:
    return counted(export_table(table, selection.profile, path, replace=replace), "row")


def _write_tasks(selection: Selection, path: Path, replace: bool) -> str:
    return counted(export_tasks([selection], path, replace=replace), "task")


def _write_page_or(other: Write, page: Write, path: Path, replace: bool) -> str:
    return (other if path.suffix.lower() in (".csv", ".json", ".parquet") else page)(path, replace)


def _write_diff(pair: Pair, path: Path, replace: bool) -> str:
    from opscope_tui.present.diff_document import compared, diff_document
    from opscope_tui.present.html.page import document_html

    base, new = pair
    refuse_inside(path.expanduser().absolute(), base.profile)
    page = document_html(diff_document(compared(base, new), "html", _DIFF_ROWS))
    export_page(page, new.profile, path, replace=replace)
    return "the diff"


def _write_report(selection: Selection, path: Path, replace: bool) -> str:
    """The report covers the whole job, with the device on screen in depth. That of a range has its device alone."""
    from opscope_engine.analysis.cluster.members import lined_up_with
    from opscope_engine.output.report import build_report
    from opscope_tui.present.html.page import document_html
    from opscope_tui.present.report import report_blocks

    profile = selection.profile
    if profile.stage < Stage.JOB:
        raise ProfileError("The report needs the whole job, which is still being read. Export it when that is done.")
    peers = (
        [] if selection.span else [peer for peer in lined_up_with(selection, profile.selections) if peer != selection]
    )
    export_page(document_html(report_blocks(build_report([selection, *peers]))), profile, path, replace=replace)
    return "the report"
