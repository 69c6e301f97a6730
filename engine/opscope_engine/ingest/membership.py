"""Settles which captures of a likely run are one job, from their summaries. Nothing here reads a file."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from operator import add
from typing import NamedTuple

from msgspec.structs import replace

from opscope_engine.core.intervals import Span
from opscope_engine.domain.captures import Capture, Companion, Origin
from opscope_engine.domain.summary import Summary
from opscope_engine.ingest.runs import Run, group_runs, overlapping
from opscope_engine.platforms.traits import platform_of
from opscope_engine.store.parquet import Entry

Read = Mapping[Capture, Sequence[Entry]]


class Membership(NamedTuple):
    run: Run
    entries: list[Entry]
    """One for each member, in order of rank. Their devices are named so that no two labels are alike."""
    other_runs: Sequence[Run]


def settle(run: Run, read: Read, other_runs: Sequence[Run]) -> Membership:
    """The newest job among the captures of `run` that were `read`. The rest of those go to the other runs."""
    companions = {**dict(_merged_copies(read)), **dict(_front_ends(read))}
    together = _newest_job({capture: read[capture] for capture in read if capture not in companions})
    if apart := [capture for capture in read if capture not in together]:
        others = [replace(capture, companion=companions.get(capture, capture.companion)) for capture in apart]
        others += [capture for other in other_runs for capture in other.captures]
        other_runs = group_runs(others, [item for other in (run, *other_runs) for item in other.unread])
        run = Run(tuple(capture for capture in run.captures if capture in together), run.unread)
    members = [(capture, entry) for capture in run.captures if capture in together for entry in read[capture]]
    members.sort(key=lambda member: (_rank(member[1]) is None, _rank(member[1]) or 0))
    return Membership(run, _named(members), other_runs)


def _rank(entry: Entry) -> int | None:
    return entry.summary.facts.rank


def _merged_copies(read: Read) -> Iterator[tuple[Capture, Companion]]:
    """The captures of several members that repeat a member of another."""
    seen: set[Hashable] = set()
    for capture in sorted(read, key=lambda capture: len(read[capture])):
        members = {_origin(capture, e) if _rank(e) is None else _rank(e) for e in read[capture]}
        if len(members) > 1 and not members.isdisjoint(seen):
            yield capture, Companion.MERGED_COPY
        else:
            seen |= members


def _front_ends(read: Read) -> Iterator[tuple[Capture, Companion]]:
    """The captures with neither a rank nor a device, from the time when others had devices."""
    captures = list(read)
    on_devices = [any(platform_of(e.summary.facts).accelerator.is_device for e in read[c]) for c in captures]
    for places in overlapping([_span(read[capture]) for capture in captures]):
        if any(on_devices[place] for place in places):
            hosts_only = (captures[place] for place in places if not on_devices[place])
            yield from ((c, Companion.FRONT_END) for c in hosts_only if _rank(read[c][0]) is None)


def _newest_job(read: Read) -> set[Capture]:
    """The latest captures that overlap, those with no times, and ranks that did the same work on another clock."""
    captures = list(read)
    sets = [[captures[place] for place in places] for places in overlapping([_span(read[c]) for c in captures])]
    works = [{_work(entry.summary) for c in together for entry in read[c]} - {None} for together in sets]
    return {
        capture
        for together, work in zip(sets, works, strict=True)
        if together is sets[-1] or work & works[-1] or not _span(read[together[0]])
        for capture in together
    }


def _span(entries: Sequence[Entry]) -> Span | None:
    spans = [span for entry in entries if (span := entry.summary.wall_span)]
    return Span(min(span.start_ns for span in spans), max(span.end_ns for span in spans)) if spans else None


def _work(summary: Summary) -> Hashable:
    """What the ranks of one job share, whatever their clocks: its size, and their steps or else their collectives."""
    steps = frozenset(step.step for device in summary.devices for step in device.steps)
    done = steps or sum(device.communication_tasks or 0 for device in summary.devices)
    return (summary.facts.world_size, done) if summary.facts.world_size and done else None


def _origin(capture: Capture, entry: Entry) -> Origin:
    seen, facts = capture.origin or Origin(), entry.summary.facts
    process = seen.process if facts.process is None else facts.process
    return Origin(facts.host or seen.host, process, session=seen.session)


def _named(members: Sequence[tuple[Capture, Entry]]) -> list[Entry]:
    """Members with no rank get the shortest names that tell them apart. Hosts that differ are always named."""
    ranked = [entry for _, entry in members if _rank(entry) is not None]
    unranked = [(capture, entry) for capture, entry in members if _rank(entry) is None]
    if len(members) == 1 or not unranked:
        return [entry for _, entry in members]
    origins = [_origin(capture, entry) for capture, entry in unranked]
    by_host = len({origin.host for origin in origins}) > 1
    hosts = [f"host {origin.host} " if by_host and origin.host else "" for origin in origins]
    processes = ["" if origin.process is None else f"process {origin.process} " for origin in origins]
    located = [_located(entry, at, by_host) for at, (_, entry) in zip(origins, unranked, strict=True)]
    files = [f"{capture.path.name} " for capture, _ in unranked]
    numbers = [f"member {number}" for number in range(len(unranked))]
    for names in (hosts, list(map(add, hosts, processes)), files, list(map(add, files, processes)), numbers):
        entries = [_called(name.strip(), entry) for name, entry in zip(names, located, strict=True)]
        labels = [device.label for entry in entries for device in entry.summary.devices]
        if len(set(labels)) == len(labels):
            break
    return [*ranked, *entries]


def _called(name: str, entry: Entry) -> Entry:
    devices = entry.summary.devices
    names = [f"{name} {device.label}" if name and devices[1:] else name or None for device in devices]
    called = tuple(replace(device, member=name) for device, name in zip(devices, names, strict=True))
    return replace(entry, summary=replace(entry.summary, devices=called), member=name or None)


def _located(entry: Entry, origin: Origin, by_host: bool) -> Entry:
    """In the facts, what names a member outlives an export."""
    facts = replace(entry.summary.facts, host=origin.host if by_host else None, process=origin.process)
    return replace(entry, summary=replace(entry.summary, facts=facts))
