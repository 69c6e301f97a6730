"""Rows that arrive in batches, and may be more than memory holds."""

from collections.abc import Mapping
from pathlib import Path

from opscope_engine.store.parquet import files_sql, write_parquet
from opscope_engine.store.staging import Staging

_MEMORY_SHARE = 1 / 4
_VALUE_BYTES = 8


class Spool:
    """The first rows stay in a table, and the rest wait in scratch files.

    A table that outgrew the memory limit would be read back and spilled again by every query of it.
    """

    def __init__(self, staging: Staging, types: Mapping[str, str]) -> None:
        self._staging, self._table = staging, staging.new_table(types)
        self._files: list[Path] = []
        self._most_held = staging.options.memory_limit_bytes * _MEMORY_SHARE / (_VALUE_BYTES * len(types))
        self.size = 0

    def append(self, query: str) -> None:
        if self.size < self._most_held:
            self.size += self._staging.value(f"INSERT INTO {self._table} {query}")
        else:
            self._files.append(self._staging.scratch / f"{self._table}_{len(self._files)}.parquet")
            self.size += write_parquet(self._staging, query, self._files[-1])

    @property
    def rows(self) -> str:
        """What can follow FROM. Its `rowid` rises in the order of the rows."""
        later = f"UNION ALL SELECT (file_index::BIGINT + 1 << 32) + file_row_number, * FROM {files_sql(self._files)}"
        return f"(SELECT rowid, * FROM {self._table} {later if self._files else ''})"

    def drop(self) -> None:
        self._staging.execute(f"DROP TABLE {self._table}")
        for file in self._files:
            file.unlink()
