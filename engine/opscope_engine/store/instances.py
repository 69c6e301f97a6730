"""DuckDB instances: capped and offline.

One takes 25 ms to start and 10 to stop, a tenth of a small run. So the first is started beside other work, and one
that has indexed a capture is used again. This module leaves numpy unimported, so that a start can overlap that too.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import duckdb

# Planning is most of a small run, and these passes find nothing to improve in our queries.
# The setting is global, so a user's SQL goes without them too.
_IDLE_OPTIMIZERS = (
    "aggregate_reuse",
    "common_subplan",
    "duplicate_groups",
    "join_elimination",
    "outer_join_simplification",
    "redundant_order_keys",
    "self_join_aggregate",
    "top_n_window_elimination",
)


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
        known = self.connection.execute("FROM duckdb_optimizers()").fetchall()
        self.connection.execute(f"""
            SET enable_progress_bar = false; SET GLOBAL parquet_metadata_cache = true;
            SET disabled_optimizers = '{",".join(name for (name,) in known if name in _IDLE_OPTIMIZERS)}'""")
        self._limit_bytes: int | None = None

    def limit_memory(self, limit_bytes: int) -> None:
        """Setting even the same limit gives all free pages back to the system, and fresh ones are slow to get."""
        if limit_bytes != self._limit_bytes:
            self.connection.execute(f"SET memory_limit = '{limit_bytes:d}B'")
            self._limit_bytes = limit_bytes


_spare: list[Future[Instance]] = []


def start_ahead() -> None:
    """Have an instance on its way for the next call of `connect`."""
    if not _spare:
        _prepare(Instance)


def connect(threads: int, memory_limit_bytes: int, spill_dir: Path) -> Instance:
    try:
        instance = _spare.pop(0).result()
    except IndexError:
        instance = Instance()
    # The default for spills is the working folder, which may be the profile.
    instance.connection.execute(f"SET threads = {threads:d}; SET temp_directory = ?", [str(spill_dir)])
    instance.limit_memory(memory_limit_bytes)
    return instance


def hand_back(instance: Instance, attached: str) -> None:
    """For an instance that holds nothing but this attached database."""
    _prepare(partial(_emptied, instance, attached))


def _prepare(make: Callable[[], Instance]) -> None:
    maker = ThreadPoolExecutor(1)
    _spare.append(maker.submit(make))
    maker.shutdown(wait=False)


def _emptied(instance: Instance, attached: str) -> Instance:
    try:
        instance.connection.execute(f"DETACH {attached}; SET temp_directory = ''")
    except duckdb.Error:
        # One that has spilled is tied to its folder.
        instance.connection.close()
        return Instance()
    return instance
