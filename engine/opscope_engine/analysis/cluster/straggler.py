"""Finds the ranks that make the others wait: among ranks that do the same work, those that wait least."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.cluster.delays import Delay, StragglerCause, delays_among, why_late
from opscope_engine.analysis.cluster.matching import match_collectives
from opscope_engine.analysis.cluster.members import (
    NOTABLE_SHARE,
    ONE_RANK,
    Cluster,
    Floats,
    cluster_of,
    once_per_profile,
)
from opscope_engine.core.intervals import Ints
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Profile, Selection

_LEAST_MATCHED_SHARE = 0.5
"""With less of the time in communication matched, the waits that are seen say nothing of the job."""


class StragglerSearch(Struct, frozen=True):
    stragglers: tuple[Delay, ...]
    """The stragglers' delays, worst first. Empty means that there is none."""
    cause: StragglerCause | None
    """Why the worst straggler is late."""
    uncompared: tuple[int, ...]
    """The members that have no peer."""
    matched: int
    """How many collectives were matched. With none, waiting is taken from the totals of exposed communication."""
    largest_share: float
    """The longest delay of any member, as a share of the time compared."""
    late_starter: Delay | None
    """The member whose capture began latest, if that alone kept its peers waiting for a notable time."""


@once_per_profile
def find_stragglers(profile: Profile, step: int | None = None) -> StragglerSearch | Unavailable:
    job = cluster_of(profile)
    if len(job.members) < 2:
        return ONE_RANK
    matches, chosen = match_collectives(profile), job.judged(step)
    window, compute, exposed = map(job.grid, ("window_ns", "compute_ns", "exposed_communication_ns"))
    if not len(matches.member) and not np.nansum(exposed):
        return job.members[0].lacks("communication", "No communication was recorded, so no rank is seen to wait.")
    if matches.dur_ns[matches.counted].sum() < _LEAST_MATCHED_SHARE * matches.dur_ns.sum():
        return Unavailable(
            f"Only {matches.matched.sum():,} of {len(matches.member):,} collectives could be matched across ranks. "
            "The rest have their partners on missing ranks, or have no common name and differ in number or in time."
        )
    waits = matches.grid(matches.wait_ns) if len(matches.member) else exposed

    grids = np.stack([waits, exposed, compute, window])[:, :, chosen]
    leads_ns = np.array([_lead_ns(member) for member in job.members]) if chosen[0] else None
    delays = [
        delay
        for peers in _alike(job, matches.grid(matches.counted)[:, chosen].sum(axis=1), window[:, chosen])
        for delay in delays_among(peers, grids, leads_ns)
    ]
    if not delays:
        return Unavailable("No two of the captured ranks do the same work in the same steps, so none can be compared.")
    late = sorted((delay for delay in delays if delay.straggles), key=lambda delay: -delay.exposed_ns)
    latest = max(delays, key=lambda delay: delay.late_start_ns)
    return StragglerSearch(
        tuple(late),
        why_late(late[0], job.selection(late[0].member, step), job.selection(late[0].peer, step)) if late else None,
        tuple(sorted(set(range(len(job.members))) - {delay.member for delay in delays})),
        len(np.unique(matches.collective.ids[matches.matched & matches.within(chosen)])),
        max(delay.share for delay in delays),
        latest if latest.late_start_ns > NOTABLE_SHARE * latest.peer_window_ns else None,
    )


def _lead_ns(member: Selection) -> int:
    window, recorded = member.device.window, member.summary.span
    return window.start_ns - recorded.start_ns if window and recorded else 0


def _alike(job: Cluster, ops_counted: Floats, window: Floats) -> list[Ints]:
    """Sets of two or more members in one pipeline stage, whose waits are sums over equally many ops."""
    stages = job.stages if any(stage is not None for stage in job.stages) else _stages_by_sends(job)
    alike = defaultdict(list)
    for member in np.flatnonzero(~np.isnan(window).all(axis=1)).tolist():
        alike[stages[member], ops_counted[member]].append(member)
    return [np.array(members) for members in alike.values() if len(members) > 1]


def _stages_by_sends(job: Cluster) -> list[int | None]:
    """With no recorded pipeline, ranks that send to one another in a named group are still taken to differ."""
    stages = job.profile.db.rows(
        f"""SELECT member, min(stage) FROM (
            SELECT member, row_number() OVER (PARTITION BY group_name ORDER BY member) AS stage
            FROM (SELECT DISTINCT member, group_name FROM {job.joined("collectives")} WHERE p2p AND group_name != ''))
        GROUP BY member""",
        using=job.using,
    )
    return list(map(dict(stages).get, range(len(job.members))))
