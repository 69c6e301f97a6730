"""A timeline with a lane for each rank's collectives, all on the first rank's clock."""

from functools import cache

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.cluster.matching import CollectiveMatches, match_collectives
from opscope_engine.analysis.cluster.members import ONE_RANK, Cluster, cluster_of
from opscope_engine.analysis.timeline.lanes import Lane, LaneGroup, Timeline
from opscope_engine.analysis.timeline.tracks import Track
from opscope_engine.core.intervals import Intervals, Span
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Profile

_MOST_UNFOLDED = 4


class RankCollective(Struct, frozen=True):
    """One rank's part in a collective."""

    name: str
    task_id: int | None
    wait_ns: int | None
    """How long the rank waited, or None where the collective was not matched."""
    last: str | None
    """The rank that came last."""


class RankLane(Lane, frozen=True, eq=False):
    member: int = 0
    offset_ns: int = 0
    """What was taken off the rank's own clock."""
    first_row: int | None = None
    """In a lane of collectives, the row of its first item in `CollectiveMatches`."""

    def on_own_clock(self, span: Span) -> Span:
        return Span(span.start_ns + self.offset_ns, span.end_ns + self.offset_ns)


def rank_lanes(profile: Profile, step: int | None = None) -> Timeline | Unavailable:
    job, matches = cluster_of(profile), match_collectives(profile)
    if len(job.members) < 2:
        return ONE_RANK
    if not len(matches.member):
        return job.members[0].lacks("communication", "No collective was recorded, so the ranks cannot be lined up.")
    starts = matches.start_ns - matches.offsets_ns[matches.member]
    extents = [Span(int(starts.min()), int((starts + matches.dur_ns).max()))]
    steps: dict[int, Span] = {}
    home: Span | None = None
    for member, offset_ns in zip(job.members, matches.offsets_ns.tolist(), strict=True):
        if window := member.device.window:
            extents.append(_shifted(window, offset_ns))
        steps = steps or {number: _shifted(span, offset_ns) for number, span in member.device.steps.windows.items()}
        if not home and (own := job.own_step(member, step)) in member.device.steps.windows:
            home = _shifted(member.device.steps.windows[own], offset_ns)
    bounds = Span(min(span.start_ns for span in extents), max(span.end_ns for span in extents))
    groups = [_group(job, matches, member) for member in range(len(job.members))]
    return Timeline(groups, bounds, home or bounds, bounds.start_ns, steps)


def _shifted(span: Span, offset_ns: int) -> Span:
    return Span(span.start_ns - offset_ns, span.end_ns - offset_ns)


def _group(job: Cluster, matches: CollectiveMatches, member: int) -> LaneGroup:
    first, stop = np.searchsorted(matches.member, [member, member + 1]).tolist()
    offset_ns, selection = int(matches.offsets_ns[member]), job.members[member]
    starts = matches.start_ns[first:stop] - offset_ns

    def lane(label: str, role: str, track: Track, first_row: int | None = None) -> RankLane:
        return RankLane(label, role, track, member=member, offset_ns=offset_ns, first_row=first_row)

    ends = starts + matches.dur_ns[first:stop]
    collectives = lane(f"{job.labels[member]} comm", "communication", Track(starts, ends), first)

    @cache
    def unfolded() -> list[Lane]:
        """Only this reads the rank's tasks."""
        waiting = Intervals.union(starts, starts + matches.wait_ns[first:stop])
        lanes: list[Lane] = [collectives, lane("  waiting", "exposed", Track.of(waiting))]
        if selection.has("tasks"):
            compute = selection.activity.compute
            lanes.append(lane("  compute", "compute", Track(compute.starts - offset_ns, compute.ends - offset_ns)))
        return lanes

    if len(job.members) <= _MOST_UNFOLDED:
        return LaneGroup.of([collectives], unfolded())
    return LaneGroup([lambda: [collectives], unfolded])


def collective_at(profile: Profile, lane: RankLane, item: int) -> RankCollective | None:
    """The collective behind an item, or None in a lane that is not of collectives."""
    if lane.first_row is None:
        return None
    job, matches, row = cluster_of(profile), match_collectives(profile), lane.first_row + item
    [(name, task_id)] = job.members[lane.member].rows(
        "SELECT name, task_id FROM collectives WHERE start_ns = ? AND dur_ns = ? ORDER BY name LIMIT 1",
        [int(matches.start_ns[row]), int(matches.dur_ns[row])],
    )
    last = matches.member[matches.last & (matches.collective.ids == matches.collective.ids[row])]
    wait_ns = int(matches.wait_ns[row]) if matches.counted[row] else None
    return RankCollective(name, task_id, wait_ns, job.labels[last[0]] if len(last) else None)
