"""A SQL console with history, completion and a result table."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.suggester import Suggester
from textual.widget import Widget

from opscope_engine.core.units import counted
from opscope_engine.query.profile import Profile
from opscope_engine.store.table import Row
from opscope_tui.page import Page, Spot, ready
from opscope_tui.present.text import Room, labelled, wrapped
from opscope_tui.settings import FOLDERS
from opscope_tui.widgets.lines import Lines
from opscope_tui.widgets.page_view import PageView
from opscope_tui.widgets.text_box import TextBox
from opscope_tui.widgets.work import cancel_work, in_background

_EXAMPLE = "SELECT op_type, count(*), sum(dur_ns) FROM tasks GROUP BY 1 ORDER BY 3 DESC"
_HISTORY_LENGTH = 500
_OWNER_ONLY = 0o600


class QueryHistory:
    """Earlier queries, a line each, in a file that only the user can read."""

    def __init__(self) -> None:
        self._path = FOLDERS.user_state_path / "sql_history"
        self.queries = [_EXAMPLE]
        with suppress(OSError):
            self._path.chmod(_OWNER_ONLY)
        with suppress(OSError):
            self.queries += self._path.read_text("utf-8", "replace").splitlines()[-_HISTORY_LENGTH:]
        self._position = len(self.queries)

    def add(self, query: str) -> None:
        if query != self.queries[-1]:
            self.queries.append(query)
            with suppress(OSError):
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.touch(_OWNER_ONLY)
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(query + "\n")
        self._position = len(self.queries) - 1

    def recall(self, steps: int) -> str:
        self._position = max(0, min(self._position + steps, len(self.queries)))
        return self.queries[self._position] if self._position < len(self.queries) else ""


class _NameSuggester(Suggester):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(case_sensitive=True)
        self._names = names

    async def get_suggestion(self, value: str) -> str | None:
        typed = re.split(r"\W", value)[-1]
        names = (name for name in self._names if len(typed) > 1 and name.startswith(typed))
        return next((value + name[len(typed) :] for name in names), None)


class _QueryBox(TextBox):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit", "run"),
        Binding("up", "recall(-1)", "history", key_display="up"),
        Binding("down", "recall(1)", show=False),
    ]

    def __init__(self) -> None:
        super().__init__(placeholder=_EXAMPLE)
        self.history = QueryHistory()

    def action_recall(self, steps: int) -> None:
        self.value = self.history.recall(steps)
        self.cursor_position = len(self.value)


class SqlConsole(Widget):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("i", "edit", "type", id="type")]

    def __init__(self, profile: Profile, schema: Sequence[Row]) -> None:
        super().__init__()
        self._profile, self._schema = profile, schema
        self._box = _QueryBox()
        self._box.suggester = _NameSuggester([row[key] for key in ("table", "column") for row in schema])
        self._status = Lines()
        self.results = PageView(Page("", self._schema_lines))

    def compose(self) -> ComposeResult:
        yield from (self._box, self._status, self.results)

    def take_focus(self) -> None:
        if self.results.grid is None:
            self.screen.set_focus(self._box)
        else:
            self.results.take_focus()

    def _schema_lines(self, room: Room) -> list[Text]:
        lines = []
        for table, rows in groupby((row for row in self._schema if row["rows"] != 0), lambda row: row["table"]):
            columns = ", ".join(row["column"] for row in rows)
            lines += labelled(table, columns, room.width, most=max(2, room.height // 8))
        return lines

    def _say(self, message: str, role: str = "muted") -> None:
        parts = message.splitlines()[:4]
        self._status.show(lambda room: [row for part in parts for row in wrapped((part, role), room.width, most=3)])

    @on(TextBox.Submitted)
    def _run(self, event: TextBox.Submitted) -> None:
        query = event.value.strip() or _EXAMPLE
        self._box.value = query
        self._box.history.add(query)
        self._say("Running. esc cancels.")
        in_background(self, "query", partial(self._answer, query), self._show, partial(self._say, role="bad"))

    def _answer(self, query: str) -> Page:
        table = self._profile.sql(query)
        has_tasks = any(column.key == "task_id" for column in table.columns)
        return ready(Page("", table=table, locate=self._locate if has_tasks else None))

    def _show(self, page: Page) -> None:
        self.results.remove()
        self.results = PageView(page)
        self.mount(self.results)
        self._say(f"{counted(len(page.table or ()), 'row')}. esc moves to them, i comes back.")

    def _locate(self, row: Row) -> Spot | None:
        selection = self._profile.holding(row["task_id"])
        return Spot(task_id=row["task_id"], selection=selection) if selection else None

    @on(TextBox.Left)
    def _leave(self) -> None:
        if cancel_work(self, "query"):
            self._say("Cancelled.")
        else:
            self.results.take_focus()

    def action_edit(self) -> None:
        self.screen.set_focus(self._box)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self._box.has_focus
