"""DuckDB instances: capped and offline."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb


class Instance:
    def __init__(self) -> None:
        self.connection = duckdb.connect(
            config={
                "threads": 1,
                # These would read ahead beyond the cap on threads, which costs more than it saves.
                "async_threads": 0,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                # DuckDB takes a streamed table for a tiny one, and would join it in quadratic time.
                "asof_loop_join_threshold": 0,
                # The system caches the content of files already.
                "enable_external_file_cache": False,
            }
        )
        self.connection.execute("SET enable_progress_bar = false; SET GLOBAL parquet_metadata_cache = true")
        self._limit_bytes: int | None = None

    def limit_memory(self, limit_bytes: int) -> None:
        """Setting even the same limit gives all free pages back to the system, and fresh ones are slow to get."""
        if limit_bytes != self._limit_bytes:
            self.connection.execute(f"SET memory_limit = '{limit_bytes:d}B'")
            self._limit_bytes = limit_bytes


# Starting an instance for each capture costs 14% more CPU time in a cold report of 12 small ranks.
_spare: list[Callable[[], Instance]] = []


def start_ahead() -> None:
    """Start an instance for the next `connect` while code is still loading: 4% of the `advisor` row, and 7% warm."""
    if not _spare:
        starter = ThreadPoolExecutor(1)
        _spare.append(starter.submit(Instance).result)
        starter.shutdown(wait=False)


def connect(threads: int, memory_limit_bytes: int, spill_dir: Path) -> Instance:
    try:
        instance = _spare.pop()()
    except IndexError:
        instance = Instance()
    # The default for spills is the working folder, which may be the profile.
    instance.connection.execute(f"SET threads = {threads:d}; SET temp_directory = ?", [str(spill_dir)])
    instance.limit_memory(memory_limit_bytes)
    return instance


def connect_for_queries(threads: int, memory_limit_bytes: int, spill_dir: Path) -> duckdb.DuckDBPyConnection:
    """With a schema for results, and settings that no query can change."""
    connection = connect(threads, memory_limit_bytes, spill_dir).connection
    return connection.execute("CREATE SCHEMA results; SET lock_configuration = true")


def hand_back(instance: Instance, attached: str) -> None:
    """For an instance that holds nothing but this attached database."""
    try:
        instance.connection.execute(f"DETACH {attached}; SET temp_directory = ''")
        _spare.append(lambda: instance)
    except duckdb.Error:
        # One that has spilled is tied to its folder.
        instance.connection.close()
