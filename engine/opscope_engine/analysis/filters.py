"""Names a subset of the selected tasks, so that a screen can drill in without writing SQL."""

from __future__ import annotations

from dataclasses import dataclass

from opscope_engine.store.database import identifier, literal


@dataclass(frozen=True)
class TaskFilter:
    sql: str = "true"
    """A condition on the columns of `selected`."""

    def where(self, **values: str | int | None) -> TaskFilter:
        """Narrowed to tasks with these values, where None means unknown."""
        tests = [
            f"{identifier(column)} {'IS NULL' if value is None else f'= {literal(value)}'}"
            for column, value in values.items()
        ]
        return TaskFilter(" AND ".join([f"({self.sql})", *tests]))


ALL_TASKS = TaskFilter()
