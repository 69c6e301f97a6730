"""Recognises exports, and takes their member and time from the first and last rows of their tables."""

import os
import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import current_job
from opscope_engine.core.options import Options
from opscope_engine.core.units import YEAR_2001_NS
from opscope_engine.domain.captures import Capture, Origin, ProfileFile, Stage
from opscope_engine.formats.sqlite import TABLE_NAMES, connected, peek
from opscope_engine.readers.nsight.ids import CALLS, DEVICE_WORK, ID_BITS, ID_MASK, KERNELS, NVTX, SESSION
from opscope_engine.readers.unsupported import EXPORT_SUFFIXES, REPORT_SUFFIXES

_READER = __name__.rpartition(".")[0]
_SQLITE_START = "SQLite format 3\0"
_REPORT_START = "NVIDIA Tegra Profiler Report "
_SCHEMA_BYTES = 1 << 16
# Not a rank within a node or a group.
_RANK_IN_NAME = re.compile(
    r"(?i)(?<![a-z])(?<!local[_-])(?<!node[_-])(?<!(?<![a-z])[tpdec]p[_-])rank[_=-]?(\d{1,7})(?!\d)"
)


def find(files: Sequence[ProfileFile], root: Path) -> Iterator[Capture]:
    """A report stands for the export beside it. An export that is older than its report opens only by name."""
    for file in files:
        current_job().check()
        exports = _beside(file, EXPORT_SUFFIXES) if file.path == root and _is_report(file) else [file]
        if exports and (capture := _capture(exports[0], exports[0].path == root)):
            yield capture


def early_stages(capture: Capture, options: Options) -> list[Stage]:
    [file] = capture.having("database")
    return (
        [Stage.DEVICE] if KERNELS in peek(file, TABLE_NAMES) and peek(file, f"SELECT 1 FROM {KERNELS} LIMIT 1") else []
    )


def clock_zero_ns(session_start_ns: int | None, time_ns: int) -> int | None:
    """The Unix time from which an export counts, given one of its times. `--ts-normalize` makes them Unix times."""
    return 0 if time_ns > YEAR_2001_NS else session_start_ns or None


def named_rank(path: Path) -> int | None:
    """The rank in a file's name, as `nsys profile -o run_rank%q{RANK}` writes it."""
    ranks = {int(number) for number in _RANK_IN_NAME.findall(path.name)}
    return ranks.pop() if len(ranks) == 1 else None


def _capture(file: ProfileFile, is_named: bool) -> Capture | None:
    if file.head(len(_SQLITE_START)) != _SQLITE_START:
        return None
    reports = list(filter(_is_report, _beside(file, REPORT_SUFFIXES)))
    if not is_named and any(report.modified_ns > file.modified_ns for report in reports):
        return None
    capture = Capture(_READER, file.path, (("database", file), *(("report", report) for report in reports)))
    with suppress(ProfileError, OSError, EOFError, zlib.error), connected(file) as connection:
        tables = {name for (name,) in connection.execute(TABLE_NAMES)}
        # nvprof's databases have CUPTI's tables too, but neither of these.
        is_export = "StringIds" in tables or any(name.startswith("TARGET_INFO_") for name in tables)
        return _placed(capture, connection, tables) if is_export else None
    # Reading a damaged export says what is wrong with it.
    is_export = "CREATE TABLE StringIds" in file.head(_SCHEMA_BYTES)
    return replace(capture, rank=named_rank(file.path)) if is_export else None


def _placed(capture: Capture, connection: sqlite3.Connection, tables: set[str]) -> Capture:
    """With its member and its time, so that the files of one job come together and those of two runs do not."""

    def ends(column: str, *among: str) -> list[int]:
        found: list[int] = []
        for table in tables.intersection(among):
            rows = f"(SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})"
            with suppress(sqlite3.Error):
                values = connection.execute(f"SELECT {column} FROM {table} WHERE rowid IN ({rows})")
                found += (value for (value,) in values if type(value) is int and value >= 0)
        return found

    pids = {global_id >> ID_BITS & ID_MASK for global_id in ends("globalPid", *DEVICE_WORK)}
    if len(pids) <= 1:
        capture = replace(capture, rank=min(ends("rank", "MPI_RANKS"), default=named_rank(capture.path)))
    times_ns = ends("start", *DEVICE_WORK) or ends("start", CALLS, NVTX)
    session_ns = min(ends("utcEpochNs", SESSION), default=None)
    if not times_ns or (zero_ns := clock_zero_ns(session_ns, max(times_ns))) is None:
        return capture
    origin = Origin(None, min(pids, default=None), min(ends("deviceId", *DEVICE_WORK), default=None), session_ns)
    return replace(capture, started_ns=zero_ns + min(times_ns), ended_ns=zero_ns + max(times_ns) + 1, origin=origin)


def _beside(file: ProfileFile, suffixes: Sequence[str]) -> list[ProfileFile]:
    stem = Path(file.path.name.removesuffix(".gz")).stem
    paths = (file.path.with_name(stem + suffix) for suffix in suffixes)
    return [ProfileFile.at(path) for path in paths if os.access(path, os.R_OK) and path.is_file()]


def _is_report(file: ProfileFile) -> bool:
    return file.head(len(_REPORT_START)) == _REPORT_START
