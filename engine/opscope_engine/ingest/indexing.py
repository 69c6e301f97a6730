"""Turns captures into entries, side by side, through the cache."""

import errno
import os
import zlib
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial
from pathlib import Path

import duckdb
from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError, first_line
from opscope_engine.core.jobs import Progress, current_job
from opscope_engine.core.options import MIB, Options
from opscope_engine.domain.captures import Capture, Inaccessible, Stage
from opscope_engine.domain.summary import Summary
from opscope_engine.ingest.archived import on_disk
from opscope_engine.store.cache import Cache, entry_name
from opscope_engine.store.parquet import Entry

_WORK_TABLES = {"tasks", "op_totals", "step_totals", "step_phases", "collectives", "core_counters", "costs"}
_MEMORY_PER_CAPTURE_BYTES = 256 * MIB
# DuckDB and SQLite give the system's failures only as text.
_PASSING_ERRNOS = (errno.EACCES, errno.EPERM, errno.EMFILE, errno.ENFILE, errno.ENOENT, errno.EIO, errno.ESTALE)
_PASSING_CAUSES = (*map(os.strerror, _PASSING_ERRNOS), "unable to open database", "disk I/O error", "No files found")

Result = list[Entry] | ProfileError
"""An entry for each member of a capture, or why it has none."""
Finished = Generator[tuple[int, Result], None, None]
Indexer = Callable[[dict[int, Capture]], Finished]
"""Indexes captures, given by their places in the run, and yields each as it finishes."""


class NoRoom(ProfileError):
    """An entry could not be written, through no fault of the profile."""


class Starved(ProfileError):
    """The system refused memory or a file, which it may grant to a capture that is indexed alone."""


def index_capture(capture: Capture, options: Options, cache: Cache) -> list[Entry]:
    """The capture's entries in `cache`, which are built if they are not there. The unit of work of any scheduler."""
    name = entry_name(capture, options.source)
    try:
        return cache.load(name) or cache.store(name, capture.path, partial(_fill, capture, options, cache))
    except OSError as error:
        raise NoRoom(f"Cannot write to {cache.root}: {error.strerror or error}.") from error


def _fill(capture: Capture, options: Options, cache: Cache, folder: Path) -> list[Summary]:
    # Only a cold start needs it.
    from opscope_engine.ingest.pipeline import complete_capture, store_capture

    first_look = cache.load(entry_name(replace(capture, stage=Stage.DEVICE), options.source))
    if first_look and first_look[0].summary.is_read_whole:
        return _checked(partial(complete_capture, capture, first_look), capture, options, folder)
    with on_disk(capture) as (readable, retold):
        summaries = _checked(partial(store_capture, readable), readable, options, folder)
    return [replace(summary, notes=tuple(map(retold, summary.notes))) for summary in summaries]


def _checked(
    store: Callable[[Path, Options], list[Summary]], capture: Capture, options: Options, folder: Path
) -> list[Summary]:
    """What `store` gives, or a `ProfileError` that says why it failed, or why its result is not worth keeping."""
    try:
        summaries = store(folder, options)
    except duckdb.OutOfMemoryException as error:
        limit = f"{options.memory_limit_bytes // MIB:,} MiB"
        raise Starved(f"{capture.path}: needs more than {limit}. Raise --memory-limit.") from error
    except Inaccessible as error:
        raise Starved(str(error)) from error
    except (duckdb.Error, OSError, EOFError, zlib.error) as error:
        if str(folder) in str(error) or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise NoRoom(f"Cannot write to {folder.parent}: {first_line(error)}") from error
        failure = Starved if _may_pass(str(error)) else ProfileError
        raise failure(f"{capture.path}: cannot be read. {first_line(error)}") from error
    # A reader does without a side file that fails, and the entry would outlive the failure.
    # An export has no side files: such a note there is one that it kept from its source.
    failures = [note for summary in summaries for note in summary.notes if _may_pass(note)]
    if failures and not capture.having("export"):
        raise Starved(f"{capture.path}: {failures[0]}")
    if not any(_is_worth_showing(capture, summary) for summary in summaries):
        notes = dict.fromkeys(note for summary in summaries for note in summary.notes)
        advice = "Capture again while the model runs, with device activity on."
        raise ProfileError(" ".join([f"{capture.path}: no kernel or operator was recorded.", *notes, advice]))
    return summaries


def _may_pass(failure: str) -> bool:
    return any(cause in failure for cause in _PASSING_CAUSES)


def _is_worth_showing(capture: Capture, summary: Summary) -> bool:
    """Work is, and so are the host's calls where the device's work was lost, and a side table asked for by name."""
    tables = summary.row_counts.keys()
    if summary.facts.unrecorded and "host_spans" in tables:
        return True
    return bool(tables & _WORK_TABLES or (tables and capture.path.is_file() and "host_spans" not in tables))


def index_captures(captures: Sequence[Capture], options: Options, scratch: Path) -> list[Result]:
    """A result for each capture. Entries that the cache cannot take go under `scratch`."""
    return index_missing(captures, options, partial(_on_threads, options, Cache(scratch)))


def index_missing(captures: Sequence[Capture], options: Options, index: Indexer) -> list[Result]:
    """Take what is cached, and hand the rest to `index`."""
    cache, job = Cache(options.cache_dir), current_job()
    results: dict[int, Result] = {}
    names = [entry_name(capture, options.source) for capture in captures] if options.cache else []
    for place, name in enumerate(names):
        job.check()
        if entries := cache.load(name):
            results[place] = entries
    if missing := {place: capture for place, capture in enumerate(captures) if place not in results}:
        job.on_progress(Progress("Indexing", len(results), len(captures)))
        with closing(index(missing)) as finished:
            for place, result in finished:
                results[place] = result
                job.on_progress(Progress("Indexing", len(results), len(captures)))
        # Trimming measures every entry, which a first screen should not wait for. A later stage follows it.
        if options.cache and any(capture.stage > Stage.DEVICE for capture in captures):
            cache.trim(options.cache_limit_bytes, set(names))
    return [results[place] for place in range(len(captures))]


def _on_threads(options: Options, private: Cache, captures: dict[int, Capture]) -> Finished:
    workers = max(1, min(options.threads, len(captures), options.memory_limit_bytes // _MEMORY_PER_CAPTURE_BYTES))
    share = options.shared_among(workers)
    job, starved = current_job(), []
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = {
                pool.submit(job.run, partial(_index_anywhere, capture, share, private)): place
                for place, capture in captures.items()
            }
            for future in as_completed(futures):
                if workers > 1 and isinstance(future.result(), Starved):
                    starved.append(futures[future])
                else:
                    yield futures[future], future.result()
        except BaseException:
            job.cancel()
            pool.shutdown(cancel_futures=True)
            raise
    for place in starved:
        yield from _on_threads(options, private, {place: captures[place]})


def _index_anywhere(capture: Capture, options: Options, private: Cache) -> Result:
    try:
        try:
            return index_capture(capture, options, Cache(options.cache_dir) if options.cache else private)
        except NoRoom as error:
            if not options.cache:
                raise
            note = f"Nothing was cached. {error}"
            return [
                replace(entry, summary=replace(entry.summary, notes=(*entry.summary.notes, note)))
                for entry in index_capture(capture, options, private)
            ]
    except ProfileError as error:
        return error
