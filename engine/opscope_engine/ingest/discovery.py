"""Finds the captures under some paths."""

import json
import os
import re
import stat
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import current_job
from opscope_engine.core.options import Options
from opscope_engine.core.units import counted
from opscope_engine.domain.captures import Capture, Inaccessible, ProfileFile
from opscope_engine.formats.sqlite import why_cut_short
from opscope_engine.ingest.archived import ARCHIVE_SUFFIXES, archive_around, moved, release, unpacked
from opscope_engine.ingest.foreign import may_hold_a_profile
from opscope_engine.ingest.replays import with_graph_recordings
from opscope_engine.readers import readers
from opscope_engine.readers.unsupported import REPORT_SUFFIXES, why_unsupported, why_utf16
from opscope_engine.store.cache import Cache, listing_name

MAX_FILES = 1_000_000
_MOST_NAMEABLE_FILES = 200

_PACKED_SUFFIXES = (".7z", ".rar", ".zst", ".xlsx", ".xls")
_UNPACK = "Unpack an archive that is no zip or tar first, and save a spreadsheet as CSV in UTF-8."
_CAPTURE_SUFFIXES = (".json", ".json.gz", ".csv", ".db", ".sqlite")
_NAMED_AS_DATA = (*_CAPTURE_SUFFIXES, ".parquet")
_NUMBER = re.compile(r"\d+")
_EXPORT_START = ("rank,device,task_id,", "PAR1")

_LOOKED_FOR = (
    "Looked for Ascend output (kernel_details or op_summary tables, trace_view.json, msprof databases, raw "
    "PROF folders), Chrome traces from PyTorch, ONNX Runtime, JAX or TensorFlow, Nsight Systems exports, memory "
    "snapshots named *.pickle or *.pkl, and MindSpore or onert files."
)
_COME_CLOSER = "Give a folder closer to the profile."
_WHAT_TO_DO = "Give the folder that the profiler wrote, or try `opscope --demo`."


class Unread(NamedTuple):
    """A file or folder that may be a capture, or part of one, and gave nothing."""

    path: Path
    message: str
    modified_ns: int | None = None
    """Only for one that could be looked into."""


class _Found(NamedTuple):
    captures: list[Capture]
    unread: list[Unread]


def discover(paths: Sequence[Path], options: Options | None = None) -> tuple[list[Capture], list[Unread]]:
    """Every capture under `paths`, and what could not be read there. A path that holds no capture is an error.

    An archive is opened only if a path names it: one that lies in a folder may as well be a data set.
    """
    captures: dict[tuple[object, ...], Capture] = {}
    unread: list[Unread] = []
    for path in paths:
        with _explained(path):
            archive = archive_around(path)
            found = _in_archive(archive, path, options or Options()) if archive else _search(path)
        for capture in found.captures:
            captures.setdefault((capture.rank, *(file.path for _, file in capture.files)), capture)
        unread += found.unread
    return with_graph_recordings(list(captures.values())), unread


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ProfileError(f"{path}: no such file or folder. {_WHAT_TO_DO}") from None
    except OSError as error:
        raise ProfileError(f"{error.filename or path}: {error.strerror}.") from None
    except Inaccessible as error:
        raise ProfileError(str(error)) from None


def _search(path: Path, is_unpacked: bool = False) -> _Found:
    files, folders, refused = _look_at(path)
    if found := _captures_among(files, path):
        return _Found(found, [*refused, *_failed_captures(files, folders, found, refused, path)])
    if refused:
        raise ProfileError(f"{refused[0].message} No other profile is under {path}.")
    first = " Unpack the archive first." if is_unpacked else ""
    if why := next(filter(None, map(why_unsupported, _likeliest(files))), None):
        raise ProfileError(why + first)
    for file in _likeliest(files):
        if (file.path == path or file.path.name.lower().endswith(_NAMED_AS_DATA)) and (why := _why_spoilt(file)):
            raise ProfileError(f"{file.path}: {why}")
    archives = [file.path for file in files if file.path.name.lower().endswith(ARCHIVE_SUFFIXES)]
    if archives and (is_unpacked or archives != [path]):
        raise ProfileError(
            f"{path}: no profile here, but {counted(len(archives), 'archive')}, such as {archives[0]}.{first} "
            "An archive opens when its own path is given, and several open together."
        )
    raise ProfileError(f"{path}: no profile here. {_why_not(files, path)}")


def _in_archive(archive: ProfileFile, path: Path, options: Options) -> _Found:
    """What was found is cached, so that opening it again unpacks nothing."""
    cache, name = Cache(options.cache_dir), listing_name(archive, path)
    if options.cache and (text := cache.load_text(name)):
        found = msgspec.convert(json.loads(text), _Found, dec_hook=lambda _, text: Path(text))
        return _Found([replace(capture, archive=archive) for capture in found.captures], found.unread)
    try:
        found = _search_archive(archive, path)
    except BaseException:
        release([archive])
        raise
    if options.cache:
        # Indexing tells of a cache that cannot be written.
        with suppress(OSError):
            cache.store_text(name, path, lambda _: json.dumps(msgspec.to_builtins(found, enc_hook=str)))
    return found


def _search_archive(archive: ProfileFile, path: Path) -> _Found:
    with unpacked(archive) as copy:
        root = copy.root if path == archive.path else copy.on_disk(path)
        try:
            with _explained(root):
                captures, unread = _search(root, is_unpacked=True)
        except ProfileError as error:
            raise ProfileError(" Left out ".join([str(error), *copy.left_out])) from None
        unread = [Unread(copy.in_archive(at), copy.retold(message), time_ns) for at, message, time_ns in unread]
        return _Found(
            [moved(capture, copy.in_archive, archive) for capture in with_graph_recordings(captures)],
            [*unread, *(Unread(archive.path, note) for note in copy.left_out)],
        )


def _captures_among(files: list[ProfileFile], root: Path) -> list[Capture]:
    captures: list[Capture] = []
    for reader in readers():
        found = list(reader.find(files, root))
        captures += found
        claimed = {file.path for capture in found for _, file in capture.files}
        files = [file for file in files if file.path not in claimed]
        if not files:
            break
    return captures


def _failed_captures(
    files: list[ProfileFile], folders: list[ProfileFile], found: list[Capture], refused: list[Unread], root: Path
) -> Iterator[Unread]:
    """What a profiler that died leaves: an empty file, or a stub that is named like a capture but for its numbers.

    Also an Nsight Systems report that has yet to be exported.
    """
    claimed = {file.path for capture in found for _, file in capture.files}
    reports = [file for file in files if file.path not in claimed and file.path.suffix in REPORT_SUFFIXES]
    yield from (Unread(file.path, why_unsupported(file) or "", file.modified_ns) for file in reports)
    explained = claimed | {file.path.with_suffix(".sqlite") for file in reports}
    if strays := [file for file in files if file.path not in explained and file.path.name.endswith(_CAPTURE_SUFFIXES)]:
        patterns = {_NUMBER.sub("0", path.name) for path in claimed}
        for file in strays:
            if not file.size_bytes or _NUMBER.sub("0", file.path.name) in patterns:
                cause = "it is named like a capture, but is not one." if file.size_bytes else "the file is empty."
                yield Unread(file.path, f"{file.path}: {_why_spoilt(file) or cause}", file.modified_ns)
    filled = _with_parents({file.path.parent for file in files} | {item.path.parent for item in refused})
    homes = _with_parents({capture.path for capture in found}) - _with_parents({root})
    patterns = {_NUMBER.sub("0", home.name) for home in homes if _NUMBER.search(home.name)}
    for folder in folders:
        if folder.path not in filled and _NUMBER.sub("0", folder.path.name) in patterns:
            yield Unread(folder.path, f"{folder.path}: the folder holds no capture.", folder.modified_ns)


def _with_parents(paths: set[Path]) -> set[Path]:
    return {above for path in paths for above in (path, *path.parents)}


def _look_at(path: Path) -> tuple[list[ProfileFile], list[ProfileFile], list[Unread]]:
    """The files that can be read, the folders, and what the system refused."""
    if not path.is_dir():
        file = ProfileFile.at(path)
        if not path.is_file():
            raise ProfileError(f"{path}: not a regular file. Save the profile to a file, and give that.")
        path.open("rb").close()
        return [file], [], []
    os.scandir(path).close()
    files, refused, seen, job = [], list[Unread](), set(), current_job()
    listed = list(_walk(path, refused))
    for folder, names in listed:
        for name in names:
            job.check()
            try:
                status = (file_path := folder.path / name).stat()
            except OSError as error:
                refused.append(_refused(file_path, error.strerror))
                continue
            identity = (status.st_dev, status.st_ino)
            if not stat.S_ISREG(status.st_mode) or (identity in seen and file_path.is_symlink()):
                continue
            seen.add(identity)
            if os.access(file_path, os.R_OK, effective_ids=True):
                files.append(ProfileFile.at(file_path, status))
            else:
                refused.append(_refused(file_path, "Permission denied"))
    return sorted(files, key=lambda file: str(file.path)), [folder for folder, _ in listed], refused


def _walk(root: Path, refused: list[Unread]) -> Iterator[tuple[ProfileFile, list[str]]]:
    """Each folder, once however many links lead to it, with the names of all else in it, links last.

    Bare names cost little, so that too many files are refused quickly.
    """
    seen, folders, count = set(), deque([root]), 1
    while folders:
        current_job().check()
        folder = folders.popleft()
        names: dict[tuple[bool, bool], list[str]] = defaultdict(list)
        try:
            status = folder.stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(folder) as entries:
                for entry in entries:
                    if may_hold_a_profile(entry.name):
                        is_link = entry.is_symlink()
                        is_folder = os.path.isdir(entry) if is_link else entry.is_dir()  # noqa: PTH112
                        names[is_folder, is_link].append(entry.name)
                        if (count := count + 1) > MAX_FILES:
                            raise ProfileError(f"{root}: more than {MAX_FILES:,} files. {_COME_CLOSER}")
        except OSError as error:
            refused.append(_refused(folder, error.strerror))
            continue
        folders += (folder / name for is_link in (False, True) for name in sorted(names[True, is_link]))
        yield ProfileFile.at(folder, status), names[False, False] + sorted(names[False, True])


def _refused(path: Path, cause: str | None) -> Unread:
    return Unread(path, str(Inaccessible(path, cause)))


def _likeliest(files: list[ProfileFile]) -> list[ProfileFile]:
    """Those to look into for a format that is not read: the newest."""
    return sorted(files, key=lambda file: -file.modified_ns)[:_MOST_NAMEABLE_FILES]


def _why_spoilt(file: ProfileFile) -> str | None:
    """What copying or saving did to a file, so that no reader could tell whether it is a profile."""
    if file.head().startswith("PAR1"):
        if file.gzipped:
            return "a Parquet file is not read gzipped. Unpack it first."
        with file.open() as content:
            content.seek(-4, os.SEEK_END)
            return None if content.read() == b"PAR1" else "the Parquet file is cut short. Copy it again."
    return why_utf16(file) or why_cut_short(file)


def _why_not(files: list[ProfileFile], root: Path) -> str:
    if files and files[0].path == root:
        head = files[0].head()
        if root.name.lower().endswith(ARCHIVE_SUFFIXES) and "\0" in head:
            return "It may be a part of a split archive, or a tar from before POSIX. Unpack it, and give the folder."
        if head.startswith(_EXPORT_START):
            return "It is a table, but not one of tasks with the columns that `opscope export` writes."
        if "\0" in head:
            return f"It is not UTF-8 text, nor a database of the profiler's. {_UNPACK}"
        start = head.strip().partition("\n")[0][:60]
        found = f"a file that starts with {start!r}." if start else "an empty file."
    elif packed := [file.path for file in files if file.path.name.lower().endswith(_PACKED_SUFFIXES)]:
        found = f"only other files, such as {packed[0].name}. {_UNPACK}"
    elif kinds := Counter(file.path.suffix or "with no suffix" for file in files).most_common(4):
        found = f"only other files: {', '.join(f'{count} {suffix}' for suffix, count in kinds)}."
    else:
        found = "no file that could be one."
    return f"{_LOOKED_FOR} Found {found} {_WHAT_TO_DO}"
