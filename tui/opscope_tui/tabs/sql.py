"""The SQL tab: a console, and the schema."""

from opscope_engine.analysis.console import schema_table
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.page import Content, Custom, Page
from opscope_tui.present.text import Draw, line, wrapped
from opscope_tui.widgets.console import SqlConsole


def console_view(selection: Selection) -> Content:
    schema = list(schema_table(selection.profile))
    return Custom("over every rank and step", lambda: SqlConsole(selection.profile, schema))


def schema_view(selection: Selection) -> Content:
    return Page("", table=schema_table(selection.profile), detail=_meaning)


def _meaning(row: Row) -> Draw:
    """In full, since a narrow table has room for only its first words."""
    text = line((f"{row['table']}.{row['column']}: ", "title"), row["meaning"])
    return lambda room: wrapped(text, room.width)
