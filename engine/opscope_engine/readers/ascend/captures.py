"""Sorts the files of Ascend profiles into captures, and picks the newest export of each kind."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from opscope_engine.core.jobs import current_job
from opscope_engine.core.options import Source
from opscope_engine.domain.captures import Capture, Companion, ProfileFile
from opscope_engine.formats.sqlite import log_of
from opscope_engine.readers.ascend.identity import identify
from opscope_engine.readers.ascend.roles import (
    EMPTY,
    EXPORT_FOLDERS,
    FRAMEWORK_NAME,
    SETTINGS,
    SIDE_FOLDER,
    SUPERSEDED,
    UNUSED,
    role_of,
    settings_role,
)

READER = "opscope_engine.readers.ascend"

Member = tuple[str, ProfileFile]

# Each of these is a whole run by itself, so two loose files of one role are two runs.
_RUN_ROLES = frozenset({"kernels", "database", "trace", "device_summary"})
_EVERY_FILE_COUNTS = SETTINGS | {"raw", "model_info", UNUSED, EMPTY}

_VENDOR_FOLDERS = EXPORT_FOLDERS | {"FRAMEWORK", "data", "sqlite", "summary", "timeline"}
_WRITTEN_NAME = re.compile(r"PROF_\d+_\d+_\w+|.+_ascend_(?:pt|ms)")

_SLICE = re.compile(r"_slice_(\d+)")
_STAMP = re.compile(r"_(\d{14})(?!\d)")


def first_look_role(capture: Capture, source: Source) -> str | None:
    """The file that gives the tasks without the host's operators: the kernel table, or else the database."""
    forms = {"kernels": "csv", "database": "db"}
    return next((role for role, form in forms.items() if capture.having(role) and source in ("auto", form)), None)


def find(files: Sequence[ProfileFile], root: Path) -> Iterator[Capture]:
    by_folder: dict[Path, list[Member]] = defaultdict(list)
    job = current_job()
    for file in files:
        job.check()
        by_folder[file.path.parent].append((role_of(file) or UNUSED, file))
    # Only the framework's folder has exactly one such file: a heap of ranks has several.
    framework_folders = {
        folder for folder, members in by_folder.items() if [role for role, _ in members].count("profiler_info") == 1
    } | {folder.parent for folder in by_folder if folder.name == "ASCEND_PROFILER_OUTPUT"}

    by_home: dict[Path, list[Member]] = defaultdict(list)
    for folder, members in by_folder.items():
        home = _written_folder(folder, framework_folders)
        if home and (folder.name in _VENDOR_FOLDERS or SIDE_FOLDER.fullmatch(folder.name)):
            by_home[home] += members
        elif ours := [member for member in members if member[0] != UNUSED]:
            if home:
                by_home[home] += ours
            else:
                yield from _loose_captures(folder, ours, root)
    for home, members in by_home.items():
        inside = home.is_relative_to(root)
        if all(role == UNUSED for role, _ in members):
            continue
        if _is_written(home) or any(role != UNUSED and role not in SETTINGS for role, _ in members):
            outside = _host_files(home) if root.name.startswith("device_") and not inside else []
            yield _capture(home if inside else root, members if inside else _with_settings(members + outside, home))


def _written_folder(folder: Path, framework_folders: set[Path]) -> Path | None:
    """The folder that the profiler made for one process, if `folder` is it or a part of it."""
    if folder in framework_folders:
        return folder
    if SIDE_FOLDER.fullmatch(folder.parent.name) and folder.name in _VENDOR_FOLDERS:
        folder = folder.parent
    if folder.name in EXPORT_FOLDERS or SIDE_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    elif not _is_written(folder):
        if folder.parent not in framework_folders and not _is_written(folder.parent):
            return None
        folder = folder.parent
    inner = folder not in framework_folders and folder.parent in framework_folders
    return folder.parent if inner else folder


def _is_written(folder: Path) -> bool:
    """By its name, or for a renamed msprof folder by its content."""
    return bool(_WRITTEN_NAME.fullmatch(folder.name)) or os.path.exists(folder / "host" / "start_info")  # noqa: PTH110


def _loose_captures(folder: Path, members: list[Member], root: Path) -> Iterator[Capture]:
    settings = [member for member in members if member[0] in SETTINGS]
    if not folder.is_relative_to(root):
        settings = _with_settings([], folder)
    if [role for role, _ in settings].count("profiler_info") > 1:
        settings = []
    groups: dict[tuple[str, str], list[Member]] = defaultdict(list)
    for role, file in members:
        if role not in SETTINGS:
            name = file.path.name
            groups[role, _series(name) if _SLICE.search(name) else name].append((role, file))
    runs = [role for role, _ in groups if role in _RUN_ROLES]
    if len(runs) > len(set(runs)):
        yield from (
            _capture(group[0][1].path, group + settings) for (role, _), group in groups.items() if role in _RUN_ROLES
        )
    elif groups:
        together = [member for group in groups.values() for member in group]
        capture = _capture(folder if folder.is_relative_to(root) else root, together + settings)
        yield capture if runs or capture.rank is not None else replace(capture, companion=Companion.SIDE_FILES)


def _with_settings(members: list[Member], home: Path) -> list[Member]:
    """Add the settings that lie outside the path that was given."""
    folders = [home, *_entries(home, SIDE_FOLDER)]
    if home.name.startswith("PROF_") and _WRITTEN_NAME.fullmatch(home.parent.name):
        folders.append(home.parent)
    for inner in _entries(home, re.compile("PROF_.*")) if _entries(home, re.compile("profiler_info.*")) else []:
        folders += _entries(inner, SIDE_FOLDER)
    found = {file.path: (role, file) for role, file in members}
    for file in _files(path for folder in folders for path in _entries(folder, re.compile(".*(info|json|log).*"))):
        if role := settings_role(file.path.name):
            found[file.path] = (role, file)
    return list(found.values())


def _host_files(home: Path) -> list[Member]:
    """A device's tasks have their names and launches in the host's folder, which all the devices share."""
    paths = [path for part in ("data", "sqlite") for path in _entries(home / "host" / part, re.compile(".+"))]
    return [(role_of(file) or UNUSED, file) for file in _files(paths)]


def _files(paths: Iterable[Path]) -> Iterator[ProfileFile]:
    for path in paths:
        with suppress(OSError):
            if path.is_file():
                yield ProfileFile.at(path)


def _entries(folder: Path, name: re.Pattern[str]) -> list[Path]:
    try:
        return [folder / entry for entry in sorted(os.listdir(folder)) if name.fullmatch(entry)]  # noqa: PTH208
    except OSError:
        return []


def _capture(path: Path, members: Iterable[Member]) -> Capture:
    by_role: dict[str, list[ProfileFile]] = defaultdict(list)
    for role, file in members:
        by_role[role].append(file)
    # The old layout repeats each part of a timeline in a file of its own.
    by_role[UNUSED if "trace" in by_role else "trace"] += by_role.pop("trace_part", [])
    chosen: list[Member] = []
    for role, files in by_role.items():
        current = files if len(files) < 2 or role in _EVERY_FILE_COUNTS else _current_export(files)
        chosen += [(role, file) for file in current]
        if current is not files:
            # msprof's own export repeats the framework's, from a folder of its own.
            folders = {file.path.parent for file in current}
            chosen += [
                (SUPERSEDED if file.path.parent in folders else UNUSED, file) for file in files if file not in current
            ]
    # A database that is still open has its latest rows in a log, whose changes must not be missed by the cache.
    logs = _files(log_of(file) for role, file in chosen if role in ("database", "analysis"))
    chosen += [(UNUSED, log) for log in logs if (UNUSED, log) not in chosen]
    return identify(Capture(READER, path, tuple(chosen)))


def _current_export(files: list[ProfileFile]) -> list[ProfileFile]:
    """Of several files of one role, those that hold the run once: the slices of the best and newest export."""
    by_series: dict[Path, list[ProfileFile]] = defaultdict(list)
    for file in sorted(files, key=lambda file: (_stamp(file), file.modified_ns)):
        by_series[file.path.with_name(_series(file.path.name))].append(file)
    exports = {series: _newest_slices(versions) for series, versions in by_series.items()}
    # In a device's own folder there is a file for each device and iteration.
    if all(SIDE_FOLDER.fullmatch(series.parent.parent.name) for series in exports):
        return [file for export in exports.values() for file in export]
    return max(exports.values(), key=lambda export: _preference(export[0]))


def _newest_slices(oldest_first: list[ProfileFile]) -> list[ProfileFile]:
    if not _SLICE.search(oldest_first[-1].path.name):
        return oldest_first[-1:]
    by_number = {int(match[1]): file for file in oldest_first if (match := _SLICE.search(file.path.name))}
    return [by_number[number] for number in sorted(by_number)]


def _preference(file: ProfileFile) -> tuple[bool, bool, bool, str, int]:
    name = file.path.name
    in_framework_export = file.path.parent.name == "ASCEND_PROFILER_OUTPUT"
    return bool(FRAMEWORK_NAME.match(name)), in_framework_export, "ai_vector" not in name, _stamp(file), -len(name)


def _series(name: str) -> str:
    return _STAMP.sub("", _SLICE.sub("", name)) or name


def _stamp(file: ProfileFile) -> str:
    match = _STAMP.search(file.path.name)
    return match[1] if match else ""
