"""Settings for the whole process, which the command may choose and a library may not.

Each saving is that of the setting alone, in the benchmark's row that is named.
"""

import ctypes
import gc
import os
import sys

# All are set here, before any thread starts: DuckDB reads the environment, and crashes if it grows meanwhile.
_ENVIRONMENT = {
    # numpy would start a thread for every core of the server, for algebra that we never do.
    "OPENBLAS_NUM_THREADS": "1",
    # numpy would otherwise set this itself, while it is imported.
    "OPENBLAS_MAIN_FREE": "1",
    # Fresh pages are slow to get, so DuckDB's threads share what they free, and keep it a few seconds:
    # 5% of `kineto-cold`.
    "DUCKDB_JE_MALLOC_CONF": "narenas:1,dirty_decay_ms:4000",
    # A page takes several rounds of layout, and Textual would wait a sixtieth of a second before each:
    # a third of the key for the last row, in `launches`.
    "TEXTUAL_FPS": "240",
}
# The same for numpy, by glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD: 6% of `kineto-cold`.
_MALLOC_OPTIONS = {-1: 64 << 20, -2: 32 << 20, -3: 32 << 20}


def tune_process() -> None:
    """Call it before numpy and DuckDB are imported."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, size_bytes in _MALLOC_OPTIONS.items():
            mallopt(option, size_bytes)
    # Collecting among what the imports make costs 6% of `advisor`.
    gc.set_threshold(100_000)
    # A thread that imports or draws would otherwise hold up each small query of another by 5 ms:
    # 6% of `ascend-screen`.
    sys.setswitchinterval(0.0005)
