"""From paths to an opened run."""

import os
import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import Options
from opscope_engine.core.units import counted
from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.ingest.discovery import discover
from opscope_engine.ingest.indexing import index_captures
from opscope_engine.ingest.membership import settle
from opscope_engine.ingest.runs import Run, group_runs, releasing_archives
from opscope_engine.query.profile import Profile
from opscope_engine.store.cache import Cache, entry_name
from opscope_engine.store.instances import start_ahead
from opscope_engine.store.scratch import Scratch

PathLike = str | os.PathLike[str]

_MOST_NAMED_FILES = 20


class LeasingScratch(Scratch):
    """Until it is closed, no process removes the captures' entries from the cache."""

    def __init__(self, captures: Sequence[Capture], options: Options) -> None:
        super().__init__()
        held = ExitStack()
        held.callback(self.close)
        self.close = weakref.finalize(self, held.close)  # type: ignore[arg-type,call-arg]
        if options.cache:
            parts = (replace(capture, stage=stage) for capture in captures for stage in Stage if stage < Stage.JOB)
            held.enter_context(Cache(options.cache_dir).lease(entry_name(part, options.source) for part in parts))


def find_runs(paths: PathLike | Iterable[PathLike], options: Options | None = None) -> list[Run]:
    """The runs under `paths`, newest first, without reading them. The options say where an archive's list is cached."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise ProfileError("No path was given.")
    if (options or Options()).threads > 1:
        start_ahead()
    absolute = [Path(os.path.abspath(Path(path).expanduser())) for path in given]  # noqa: PTH100
    return group_runs(*discover(absolute, options))


def open_profile(paths: PathLike | Iterable[PathLike], options: Options | None = None) -> Profile:
    """Open the newest run under `paths` that holds any work. The rest are in `Profile.other_runs`.

    Raises `ProfileError`, with a message for the user, when nothing there can be opened.
    """
    runs = find_runs(paths, options)
    failures: list[str] = []
    with releasing_archives(runs):
        for tried, run in enumerate(runs):
            try:
                return open_run(run, options, runs[tried + 1 :], [f"Passed over {failure}" for failure in failures])
            except ProfileError as error:
                failures.append(str(error))
    more = f" Nor could {counted(len(failures) - 1, 'older run')} there be opened." if len(failures) > 1 else ""
    raise ProfileError(failures[0] + more)


def open_run(
    run: Run, options: Options | None = None, other_runs: Sequence[Run] = (), notes: Sequence[str] = ()
) -> Profile:
    """Open one of the runs that `find_runs` or `Profile.other_runs` gave. A broken rank becomes a note."""
    options = options or Options()
    scratch = LeasingScratch(run.captures, options)
    try:
        return open_captures(run.captures, run, options, scratch, other_runs, notes)
    except BaseException:
        scratch.close()
        raise


def open_captures(
    captures: Sequence[Capture],
    run: Run,
    options: Options,
    scratch: Scratch,
    other_runs: Sequence[Run],
    notes: Sequence[str] = (),
) -> Profile:
    """All the captures of a run, or one of them at some stage."""
    results = index_captures(captures, options, scratch.path)
    read = {capture: result for capture, result in zip(captures, results, strict=True) if isinstance(result, list)}
    failures = [result for result in results if isinstance(result, ProfileError)]
    if not read:
        raise failures[0]
    unread = [*notes, *(f"Left out {failure}" for failure in [*failures, *_unread_messages([run])])]
    if tuple(captures) == run.captures:
        return Profile(*settle(run, read, other_runs), unread, options, scratch)
    return Profile(run, settle(Run(tuple(captures)), read, ()).entries, other_runs, unread, options, scratch, *captures)


def index_runs(
    paths: PathLike | Iterable[PathLike], options: Options, rank: int | None = None, scheduler: str | None = None
) -> tuple[int, list[str]]:
    """Fill the cache for every run under `paths`. Returns how many captures it holds, and why the rest failed."""
    runs = find_runs(paths, options)
    captures = [capture for run in runs for capture in run.captures if rank in (None, capture.rank)]
    if not captures:
        raise ProfileError(f"No capture there has rank {rank}.")
    with closing(LeasingScratch(captures, options)) as scratch, releasing_archives(runs):
        if scheduler:
            from opscope_engine.ingest.remote import index_remotely

            # Each worker would unpack all of an archive for one capture of it.
            results = index_remotely([capture for capture in captures if not capture.archive], options, scheduler)
            results += index_captures([capture for capture in captures if capture.archive], options, scratch.path)
        else:
            results = index_captures(captures, options, scratch.path)
    entries = [result[0] for result in results if isinstance(result, list)]
    if uncached := [entry for entry in entries if entry.folder.is_relative_to(scratch.path)]:
        raise ProfileError(uncached[0].summary.notes[-1])
    return len(entries), [*(str(r) for r in results if isinstance(r, ProfileError)), *_unread_messages(runs)]


def _unread_messages(runs: Sequence[Run]) -> list[str]:
    messages = list(dict.fromkeys(item.message for run in runs for item in run.unread))
    if (unnamed := len(messages) - _MOST_NAMED_FILES) > 1:
        messages[_MOST_NAMED_FILES:] = [f"{unnamed:,} more files or folders that could not be read."]
    return messages
