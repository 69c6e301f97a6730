"""Writes tasks and tables to files: whole or not at all, never over a file unasked, and never into a profile."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from opscope_engine.core.errors import ProfileError, first_line
from opscope_engine.core.sql import identifier, literal
from opscope_engine.domain.captures import Capture, ProfileFile
from opscope_engine.domain.schema import TABLES
from opscope_engine.formats.csv_text import CHANGED, reversible_sql
from opscope_engine.output.writers import write_csv, write_json
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.readers import readers
from opscope_engine.store.parquet import GROUP_ROWS
from opscope_engine.store.table import Table


class FileExists(ProfileError):
    """The target is there, and replacing it was not asked for."""


def export_tasks(selections: Sequence[Selection], path: Path, *, replace: bool = False) -> int:
    """Write the selected tasks as `.csv`, `.parquet` or `.json` (a Chrome trace), and return how many."""
    suffix = _suffix(path, ".csv", ".parquet", ".json")
    profile, notes = selections[0].profile, export_notes(selections)
    selections = [selection for selection in selections if selection.has("tasks")]
    if not selections:
        if profile.select().has("allocator_trace"):
            raise ProfileError(f"{profile.name} is a memory snapshot, with no tasks to export. Try `opscope sql`.")
        raise ProfileError(f"{profile.name} has only totals, and no tasks to export. Try `opscope ops --format csv`.")
    with _writing(path, profile, replace) as partial:
        if suffix == ".json":
            from opscope_engine.output.trace_export import write_trace

            return write_trace(selections, partial, notes)
        tasks = " UNION ALL BY NAME ".join(f"({_task_rows(selection, suffix)})" for selection in selections)
        options = "FORMAT csv" if suffix == ".csv" else f"FORMAT parquet, ROW_GROUP_SIZE {GROUP_ROWS}"
        return int(profile.db.value(f"COPY ({tasks}) TO {literal(partial)} ({options}, USE_TMP_FILE false)"))


def export_notes(selections: Sequence[Selection]) -> list[str]:
    """What `export_tasks` leaves out."""
    labels = [selection.device.label for selection in selections if not selection.has("tasks")]
    return [f"Left out of the export, for having only totals and no tasks: {', '.join(labels)}."] if labels else []


def export_table(table: Table, profile: Profile, path: Path, *, replace: bool = False) -> int:
    """Write every column of a table as `.csv` or `.json`, and return the number of rows."""
    write = write_csv if _suffix(path, ".csv", ".json") == ".csv" else write_json
    with _writing(path, profile, replace) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write([column.key for column in table.columns], table, file)
    return len(table)


def export_page(html: str, profile: Profile, path: Path, *, replace: bool = False) -> None:
    _suffix(path, ".html", ".htm")
    with _writing(path, profile, replace) as partial:
        partial.write_text(html, encoding="utf-8")


def _task_rows(selection: Selection, suffix: str) -> str:
    unsafe = _unsafe_columns(selection) if suffix == ".csv" else []
    columns = [f"{reversible_sql(n)} AS {n}" if n in unsafe else n for n in TABLES["tasks"].names]
    columns += map(identifier, selection.summary.counters)
    return selection.resolve(f"SELECT {', '.join(columns)} FROM selected")


def _unsafe_columns(selection: Selection) -> list[str]:
    """Tests each distinct text once. Testing each cell would take a fifth of the export's time."""
    texts = [field.name for field in TABLES["tasks"].fields if field.type == "VARCHAR"]
    [found] = selection.records(f"""
        SELECT bool_or(regexp_matches(COLUMNS(*), '{CHANGED}'))
        FROM (SELECT {", ".join(texts)} FROM selected GROUP BY GROUPING SETS ({", ".join(texts)}))""")
    return [name for name in texts if found[name]]


def _suffix(path: Path, *known: str) -> str:
    if path.suffix.lower() not in known:
        raise ProfileError(f"{path}: the name must end in {', '.join(known[:-1])} or {known[-1]}.")
    return path.suffix.lower()


@contextmanager
def _writing(path: Path, profile: Profile, replace: bool) -> Iterator[Path]:
    """A file beside `path` that takes its name once it is complete."""
    path = path.expanduser().absolute()
    refuse_inside(path, profile)
    if not path.parent.is_dir():
        raise ProfileError(f"{path}: there is no folder {path.parent}.")
    if os.path.lexists(path) and not replace:
        raise FileExists(f"{path} exists already.")
    partial = path.with_name(f".opscope-{secrets.token_hex(6)}.partial")
    try:
        yield partial
        partial.replace(path)
    except (OSError, duckdb.IOException) as error:
        cause = error.strerror if isinstance(error, OSError) else first_line(error).rpartition(": ")[2]
        raise ProfileError(f"{path}: cannot be written. {cause}.") from error
    finally:
        partial.unlink(missing_ok=True)


def refuse_inside(path: Path, profile: Profile) -> None:
    """Raise `ProfileError` if `path` is in the profile, or is a file that any profiler wrote."""
    for target in (path.parent.resolve() / path.name, path.resolve()):
        if holder := _holder(target, profile):
            raise ProfileError(f"{path} is in the profile {holder}, which is never written to. Choose another place.")
    if path.is_file() and any(not found.having("export") for found in _recognised([ProfileFile.at(path.resolve())])):
        raise ProfileError(f"{path} is a profiler's file, which is never written to. Choose another name.")


def default_folder(profile: Profile) -> Path:
    """The working folder, or home if that is the job's: a file saved there would be opened with the job."""
    here, run = Path.cwd(), profile.run
    beside_a_rank = here in {capture.path.parent.resolve() for capture in run.captures if not capture.archive}
    return Path("~") if beside_a_rank or here.is_relative_to(run.path.resolve()) or _holder(here, profile) else Path()


def _holder(target: Path, profile: Profile) -> Path | None:
    captures = [capture for run in (profile.run, *profile.other_runs) for capture in run.captures]
    for capture in captures:
        if capture.archive and target == capture.archive.path.resolve():
            return capture.archive.path
        if any(target.is_relative_to(path.resolve()) for path in (capture.path, *(f.path for _, f in capture.files))):
            return capture.path
    nearest = max(captures, key=lambda capture: len(os.path.commonpath([capture.path.resolve(), target])))
    return next((folder for folder in _folders_around(nearest) if target.is_relative_to(folder)), None)


def _folders_around(capture: Capture) -> list[Path]:
    """The profiler's own folders around a capture that was opened by one of its parts.

    A folder that merely holds a loose file is the user's. The profiler's has subfolders, or settings beside the file.
    """
    files = [ProfileFile.at(file.path.resolve()) for _, file in capture.files if file.path.exists()]
    folders = [found.path for found in _recognised(files) if found.path.is_dir()]
    return [folder for folder in folders if len(files) > 1 or folder != files[0].path.parent]


def _recognised(files: Sequence[ProfileFile]) -> list[Capture]:
    """The captures that these files would be, had they been found from the top of the file system."""
    return [capture for reader in readers() for capture in reader.find(files, Path(os.sep))]
