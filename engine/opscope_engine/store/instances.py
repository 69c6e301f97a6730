"""DuckDB instances: capped and offline.

One takes 25 ms to start and 10 to stop, a tenth of a small run. Neither holds the interpreter's lock, so both are
done beside other work. This module leaves numpy unimported, so that a start can overlap that import too.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Thread

import duckdb

_started_ahead: list[Future[duckdb.DuckDBPyConnection]] = []


def start_ahead(count: int = 1) -> None:
    """Have this many instances on their way for the next calls of `connect`."""
    starter = ThreadPoolExecutor(1)
    _started_ahead.extend([starter.submit(_start) for _ in range(count - len(_started_ahead))])
    starter.shutdown(wait=False)


def connect(threads: int, memory_limit_bytes: int, spill_dir: Path) -> duckdb.DuckDBPyConnection:
    try:
        connection = _started_ahead.pop(0).result()
    except IndexError:
        connection = _start()
    # The default for spills is the working folder, which may be the profile.
    connection.execute("SET temp_directory = ?", [str(spill_dir)])
    connection.execute(f"SET threads = {threads:d}; SET memory_limit = '{memory_limit_bytes:d}B'")
    return connection


def close_behind(connection: duckdb.DuckDBPyConnection) -> None:
    Thread(target=connection.close).start()


def _start() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "threads": 1,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            # DuckDB takes a streamed table for a tiny one, and would join it in quadratic time.
            "asof_loop_join_threshold": 0,
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection
