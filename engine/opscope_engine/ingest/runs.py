"""Sorts captures into likely runs, from a bounded look at their files. `membership.py` settles them once read.

A run is one job, with a capture for each member. Runs are never summed.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.core.intervals import Span
from opscope_engine.core.units import counted
from opscope_engine.domain.captures import Capture, Companion, Origin
from opscope_engine.ingest.archived import release
from opscope_engine.ingest.discovery import Unread

_UNTELLING_FOLDERS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output", "profiler", "cluster_analysis_output")
_WRITING_TIME_NS = 600 * 10**9
"""How long before its peers have finished writing a rank may have died."""
_ASSUMED_LENGTH_NS = 30 * 10**9
"""How long a capture is taken to last if its end was not seen."""
_MERGED_SIZE_RATIO = 1.5

Group = list[Capture]


class Run(Struct, frozen=True):
    captures: tuple[Capture, ...]
    unread: tuple[Unread, ...] = ()
    """What could not be read, and may be a part of this run or a newer one."""

    @property
    def path(self) -> Path:
        return Path(os.path.commonpath([capture.path for capture in self.captures]))

    @property
    def named_path(self) -> Path:
        """The file or folder that gives it its name."""
        return self.path.parent if self.path.name in _UNTELLING_FOLDERS else self.path

    @property
    def name(self) -> str:
        return self.named_path.name

    @property
    def recency_ns(self) -> int:
        return max(capture.recency_ns for capture in self.captures)

    @property
    def ranks(self) -> set[int | None]:
        return {capture.rank for capture in self.captures}

    @property
    def companion(self) -> Companion | None:
        return self.captures[0].companion

    @property
    def description(self) -> str:
        """Enough to tell it from other runs in the same folder."""
        first, *others = self.captures
        more = counted(len(others), "more capture" if first.rank is None else "more rank")
        return f"{first.path} and {more}" if others else str(first.path)


def group_runs(captures: Collection[Capture], unread: Collection[Unread] = ()) -> list[Run]:
    """Likely runs, newest first, each in order of rank. Companions come last, and join only their like."""
    kinds: dict[Companion | None, Group] = {kind: [] for kind in (None, *Companion)}
    for capture in _with_merged_copies_marked(captures):
        kinds[capture.companion].append(capture)
    runs = [Run(tuple(sorted(job, key=_place_in_job))) for alike in kinds.values() for job in _jobs(alike)]
    if not unread:
        return runs
    homes = {capture.path for capture in captures} | {run.path for run in runs}
    home_of = {item: next((above for above in item.path.parents if above in homes), None) for item in unread}
    return [replace(run, unread=_concerning(run, home_of)) for run in runs]


@contextmanager
def releasing_archives(runs: Iterable[Run]) -> Iterator[None]:
    """However the block ends, remove what was unpacked to find or read these runs."""
    try:
        yield
    finally:
        release(capture.archive for run in runs for capture in run.captures)


def _place_in_job(capture: Capture) -> tuple[object, ...]:
    host, process, device, _ = capture.origin or Origin()
    return capture.rank is None, capture.rank or 0, host or "", device is None, device or 0, process or 0, capture.path


def _concerning(run: Run, home_of: Mapping[Unread, Path | None]) -> tuple[Unread, ...]:
    """All but what lies in the folder of another run, or is older than this one."""
    ours = {None, *(above for capture in run.captures for above in (capture.path, *capture.path.parents))}
    written_ns = min(file.modified_ns for capture in run.captures for _, file in capture.files)
    return tuple(
        item
        for item, home in home_of.items()
        if home in ours and (item.modified_ns is None or item.modified_ns >= written_ns - _WRITING_TIME_NS)
    )


def _with_merged_copies_marked(captures: Collection[Capture]) -> Iterator[Capture]:
    """A merged trace is a copy only if what it was made from is there. Whatever its name, it starts as they do."""
    originals = [capture for capture in captures if not capture.companion]
    size_bytes = _unpacked_bytes(originals)
    least_bytes = {_beginning(c): size_bytes[c] for c in sorted(originals, key=lambda c: -size_bytes[c])}
    for capture in captures:
        if capture.companion is Companion.MERGED_COPY:
            copies = any(may_coincide(capture, original) for original in originals)
            yield capture if copies else replace(capture, companion=None, rank=None, origin=None)
        elif not capture.companion and capture.origin and capture.started_ns:
            copies = size_bytes[capture] > _MERGED_SIZE_RATIO * least_bytes[_beginning(capture)]
            yield replace(capture, companion=Companion.MERGED_COPY) if copies and originals[2:] else capture
        else:
            yield capture


def _unpacked_bytes(captures: Collection[Capture]) -> dict[Capture, int]:
    """A gzipped file's size is a guess, unless the file that it was made from is there."""
    of_twin = {(f"{c.path.name}.gz", _beginning(c)): c.unpacked_bytes for c in captures}
    return {c: of_twin.get((c.path.name, _beginning(c)), c.unpacked_bytes) for c in captures}


def _beginning(capture: Capture) -> tuple[object, ...]:
    return capture.started_ns, capture.rank, capture.origin and capture.origin[1:]


def may_coincide(one: Capture, other: Capture) -> bool:
    return not (one.started_ns and other.started_ns) or len(list(_coinciding([[one], [other]]))) == 1


def _jobs(captures: Iterable[Capture]) -> list[Group]:
    """Captures that ran together join first, and neighbours before strangers, so that two jobs do not trade ranks.

    Then the ranks of one world size join whenever they ran, since their clocks may differ.
    """
    groups = [[capture] for capture in captures]
    groups = [job for near in _by_folder(groups) for together in _coinciding(near) for job in _join(together)]
    untimed = [group for group in groups if not _span(group)]
    timed = [group for group in groups if _span(group)]
    groups = [*untimed, *(job for together in _coinciding(timed) for job in _join(together))]
    jobs = [group for group in groups if all(capture.rank is None for capture in group)]
    by_size: dict[int, list[Group]] = defaultdict(list)
    for group in groups:
        if any(capture.rank is not None for capture in group):
            by_size[max(capture.world_size or 0 for capture in group)].append(group)
    for ranked in by_size.values():
        jobs += _join(job for near in _by_folder(ranked) for job in _join(near))
    return _newest_first(jobs)


def _by_folder(groups: Iterable[Group]) -> Iterable[list[Group]]:
    by_folder: dict[Path, list[Group]] = defaultdict(list)
    for group in groups:
        by_folder[group[0].path.parent].append(group)
    return by_folder.values()


def _span(group: Group) -> Span | None:
    spans = [(c.started_ns, c.ended_ns or c.started_ns + _ASSUMED_LENGTH_NS) for c in group if c.started_ns]
    return Span(min(start for start, _ in spans), max(end for _, end in spans)) if spans else None


def _coinciding(groups: Sequence[Group]) -> Iterator[list[Group]]:
    return ([groups[place] for place in places] for places in overlapping(list(map(_span, groups))))


def overlapping(spans: Sequence[Span | None]) -> list[list[int]]:
    """The places of spans that overlap, directly or through others, set by set: the unknown ones, then by time."""
    unknown = [place for place, span in enumerate(spans) if not span]
    sets: list[list[int]] = []
    end_ns = 0
    for span, place in sorted((span, place) for place, span in enumerate(spans) if span):
        if not sets or span.start_ns > end_ns:
            sets.append([])
            end_ns = span.end_ns
        sets[-1].append(place)
        end_ns = max(end_ns, span.end_ns)
    return [unknown, *sets] if unknown else sets


def _newest_first(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: max((c.recency_ns, str(c.path)) for c in group), reverse=True)


def _join(groups: Iterable[Group]) -> list[Group]:
    """Going back in time, each group joins the newest one that has none of its members."""
    joined: list[Group] = []
    open_groups: list[tuple[set[int | Origin | None], Group]] = []
    for group in _newest_first(groups):
        members = {capture.origin if capture.rank is None else capture.rank for capture in group}
        home = next((held for held in open_groups if None not in members and members.isdisjoint(held[0])), None)
        if home:
            home[0].update(members)
            home[1].extend(group)
        else:
            joined.append(list(group))
            if None not in members:
                open_groups.append((members, joined[-1]))
    return joined
