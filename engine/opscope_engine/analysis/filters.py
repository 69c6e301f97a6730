"""Names a subset of the selected tasks, so that a screen can drill in without writing SQL."""

from __future__ import annotations

from msgspec import Struct

from opscope_engine.core.sql import identifier, literal
from opscope_engine.store.table import QueryTable


class TaskFilter(Struct, frozen=True):
    sql: str = "true"
    """A condition on the columns of `selected`."""
    stored: tuple[QueryTable, ...] = ()
    """The results that `sql` names, kept here so that they live as long as the filter."""

    def where(self, **values: str | int | None) -> TaskFilter:
        """Narrowed to tasks with these values, where None means unknown."""
        tests = [
            f"{identifier(column)} {'IS NULL' if value is None else f'= {literal(value)}'}"
            for column, value in values.items()
        ]
        return TaskFilter(" AND ".join([f"({self.sql})", *tests]), self.stored)

    def within(self, table: QueryTable, rows: TaskFilter) -> TaskFilter:
        """Narrowed to the tasks that some rows of a stored result name."""
        chosen = f"SELECT task_id FROM {table.result.name} WHERE {rows.sql}"
        return TaskFilter(f"({self.sql}) AND task_id IN ({chosen})", (*self.stored, table))


ALL_TASKS = TaskFilter()
