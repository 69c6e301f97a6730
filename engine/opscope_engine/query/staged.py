"""Opens a run by reading only what a question needs, or what a screen needs first."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import Options
from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.ingest.archived import on_disk
from opscope_engine.ingest.runs import Run, may_coincide, releasing_archives
from opscope_engine.query.opening import LeasingScratch, PathLike, find_runs, open_captures, open_profile
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.readers import early_stages
from opscope_engine.store.cache import Cache, entry_name

LEAST_STAGED_BYTES = 16 << 20
"""A smaller run is read whole in less time than a second look at it would add."""


def open_in_stages(
    run: Run, options: Options, other_runs: Sequence[Run] = (), rank: int | None = None
) -> Iterator[Profile]:
    """Ever fuller profiles: one member's device stage, all of that member, and last the whole run.

    The member is the first that opens, starting with `rank`. Each profile stays open for as long as it is referred to.
    """
    scratch = LeasingScratch(run.captures, options)
    if _is_large(run) and not all(_is_cached(capture, options) for capture in run.captures):
        for capture in sorted(run.captures, key=lambda capture: rank is None or capture.rank != rank):
            parts = dict.fromkeys(_at_least(stage, capture, options) for stage in (Stage.DEVICE, Stage.HOST))
            opened = False
            for part in [part for part in parts if (part,) != run.captures]:
                with suppress(ProfileError):
                    yield open_captures([part], run, options, scratch, other_runs)
                    opened = True
            if opened:
                break
    with releasing_archives([run, *other_runs]):
        whole = open_captures(run.captures, run, options, scratch, other_runs)
    yield whole


def open_rank(paths: PathLike | Iterable[PathLike], rank: int, options: Options | None = None) -> Selection:
    """One rank of the newest run under `paths`, without reading the other ranks of a large job."""
    return open_member(paths, options or Options(), rank).select(rank)


def open_member(
    paths: PathLike | Iterable[PathLike], options: Options, rank: int | None = None, stage: Stage = Stage.HOST
) -> Profile:
    """One rank of the newest run, by default its lowest, read up to `stage`. It is the whole run if that is small,
    or if only reading the rest can tell which member is meant."""
    run, *other_runs = find_runs(paths, options)
    capture = next((capture for capture in run.captures if rank in (None, capture.rank)), None)
    if capture and _is_large(run) and _is_surely_of(run, capture):
        scratch = LeasingScratch([capture], options)
        with suppress(ProfileError):
            profile = open_captures([_at_least(stage, capture, options)], run, options, scratch, other_runs)
            if any(device.tasks and rank in (None, device.rank) for device in profile.devices):
                with releasing_archives([run, *other_runs]):
                    return profile
            profile.close()
    return open_profile(paths, options)


def _is_surely_of(run: Run, capture: Capture) -> bool:
    """A rank from another time may have another clock, or be left over from an earlier run."""
    newest = max(run.captures, key=lambda capture: capture.started_ns or 0)
    return len(run.captures) == 1 or (capture.rank is not None and may_coincide(capture, newest))


def _at_least(stage: Stage, capture: Capture, options: Options) -> Capture:
    """The capture at the least stage from this one on that saves any work, unless a later one is cached."""
    parts = [replace(capture, stage=later) for later in Stage if stage <= later <= Stage.HOST]
    if cached := next((part for part in reversed(parts) if _is_cached(part, options)), None):
        return cached
    offered = [Stage.HOST]
    if capture.unpacked_bytes >= LEAST_STAGED_BYTES:
        with on_disk(capture) as (readable, _):
            offered += [Stage.DEVICE, *early_stages(readable, options)]
    return next(part for part in parts if part.stage in offered)


def _is_large(run: Run) -> bool:
    return sum(capture.unpacked_bytes for capture in run.captures) >= LEAST_STAGED_BYTES


def _is_cached(capture: Capture, options: Options) -> bool:
    return options.cache and Cache(options.cache_dir).has(entry_name(capture, options.source))
