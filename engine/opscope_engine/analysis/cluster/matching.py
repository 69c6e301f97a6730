"""Matches each collective across its group, which also shows how far the ranks' clocks are apart.

The member that arrives last has the shortest one, on any clock. A collective ends on all members at once.
"""

from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.analysis.cluster.grouping import Groups
from opscope_engine.analysis.cluster.members import Floats, absent_ranks, cluster_of, once_per_profile
from opscope_engine.core.intervals import Ints
from opscope_engine.query.profile import Profile
from opscope_engine.store.database import Arrays

Flags = NDArray[np.bool_]

_LEAST_COINCIDING_SHARE = 0.9
# All three are generous, so that a slow network is not taken for a late rank.
_USUAL_VARIATION = 2
_SLOWEST_NS_PER_BYTE = 2
_LONGEST_LATENCY_NS = 1_000_000

CLOCK_SLACK_NS = 500_000
"""Ends differ a little even on one clock. An offset is believed when it stands clear of this and of their scatter."""

_SCATTERS = 3
_UNKNOWN = np.iinfo(np.int64).min
_NO_STEP = np.iinfo(np.int32).min


class CollectiveMatches(Struct, frozen=True, eq=False, dict=True):
    """A row for each op of each member. The rows of one `collective` are its ops on different ranks."""

    shape: tuple[int, int]
    """The shape of the cluster's grids."""
    member: Ints
    column: Ints
    """The step's index in the cluster's steps, or -1."""
    start_ns: Ints
    dur_ns: Ints
    collective: Groups
    matched: Flags
    counted: Flags
    """Matched, or else a pipeline send or receive, all of which is taken as waiting."""
    early_ns: Ints
    """How much longer it took than on the last captured member to arrive."""
    held_up_ns: Ints
    """Time that even that member waited, for a rank that was not captured."""
    offsets_ns: Ints
    """By member: how far its clock runs ahead of the first one's."""

    def grid(self, values: Ints | Flags) -> Floats:
        """Sums by member and step."""
        stepped = self.column >= 0
        cells = (self.member * self.shape[1] + self.column)[stepped]
        return np.bincount(cells, values[stepped], self.shape[0] * self.shape[1]).reshape(self.shape).astype(float)

    def within(self, columns: Flags) -> Flags:
        """The rows of some steps. Those of no step belong only to the whole capture."""
        return np.append(columns, columns.all())[self.column]

    @cached_property
    def wait_ns(self) -> Ints:
        """The wait for a captured member. None of them is to blame where a missing rank came later still."""
        return np.where(self.held_up_ns > 0, 0, self.early_ns)

    @cached_property
    def last(self) -> Flags:
        """The rows that others waited for."""
        flags: Flags = self.matched & (self.wait_ns == 0) & (self.collective.max(self.wait_ns) > 0)
        return flags


@once_per_profile
def match_collectives(profile: Profile) -> CollectiveMatches:
    job = cluster_of(profile)
    shifts = list(job.shifts.values())
    job_step = f"step + {shifts}[member + 1]" if any(shifts) else "step"
    ops = job.arrays(_OPS.format(collectives=job.joined("collectives"), job_step=job_step))
    member, start_ns, dur_ns = ops["member"], ops["start_ns"], ops["dur_ns"]
    end_ns = start_ns + dur_ns
    collective, series = Groups.by(ops["collective"]), Groups.by(ops["series"])

    # Order identifies an op only if no member lost any. An op that only some members captured says little.
    complete = series.min(ops["repeats"]) == series.max(ops["repeats"])
    captured_members = Groups.by(ops["group_key"]).max(collective.size)
    all_captured = ops["p2p"] | (collective.size == captured_members)
    matched = complete & all_captured & (collective.size > 1) & (ops["keyed"] | ~ops["one_way"])
    offsets_ns = clock_offsets(len(job.members), member[matched], collective.ids[matched], end_ns[matched])

    # Ops that were matched by order must also have been under way together.
    shift_ns = offsets_ns[member]
    coincides = collective.max(start_ns - shift_ns) <= collective.min(end_ns - shift_ns) + CLOCK_SLACK_NS
    sound = ops["keyed"] | (series.sum(coincides) >= _LEAST_COINCIDING_SHARE * series.size)
    if not sound[matched].all():
        matched &= sound
        offsets_ns = clock_offsets(len(job.members), member[matched], collective.ids[matched], end_ns[matched])

    one_way = ops["one_way"] & ~matched
    early_ns = np.where(matched, dur_ns - collective.min(dur_ns), np.where(one_way, dur_ns, 0))
    held_up_ns = np.zeros_like(early_ns)
    if absent_ranks(profile):
        # Where even the last to arrive waited longer than it made anyone wait, an absent rank is the cause.
        all_waited_ns = collective.min(_unexplained_ns(ops))
        lacks_member = (ops["group_size"] == 0) | (ops["group_size"] > captured_members)
        seen_whole = (matched | (captured_members == 1)) & ~ops["p2p"]
        held_up_ns = np.where(lacks_member & seen_whole & (all_waited_ns > collective.max(early_ns)), all_waited_ns, 0)
    return CollectiveMatches(
        (len(job.members), len(job.steps)),
        member,
        _columns(job.steps, ops["step"]),
        start_ns,
        dur_ns,
        collective,
        matched,
        matched | one_way,
        early_ns,
        held_up_ns,
        offsets_ns,
    )


def _unexplained_ns(ops: Arrays) -> Ints:
    """The time in each op that moving its data does not account for. With no size, that is only a recorded wait."""
    dur_ns, sized = ops["dur_ns"], ops["bytes"] > 0
    like_ns = _USUAL_VARIATION * Groups.by(ops["like_key"]).min(dur_ns)
    needed_ns = np.where(sized, np.minimum(like_ns, ops["bytes"] * _SLOWEST_NS_PER_BYTE), dur_ns)
    needed_ns = np.where(ops["transit_ns"] > 0, ops["transit_ns"], needed_ns)
    unexplained_ns: Ints = np.maximum(ops["recorded_wait_ns"], dur_ns - needed_ns - _LONGEST_LATENCY_NS)
    return unexplained_ns


def _columns(steps: list[int | None], recorded: Ints) -> Ints:
    if steps == [None]:
        return np.zeros(len(recorded), np.int64)
    numbers = np.array(steps)
    columns = np.searchsorted(numbers, recorded).clip(max=len(numbers) - 1)
    return np.where(numbers[columns] == recorded, columns, -1)


# An Ascend key is `name@group`, and a rank that lacks its communication files knows only a group's last digits.
_KEY = """
    CASE WHEN length(group_name) <= 3 AND min(full_key) OVER same_name = max(full_key) OVER same_name
        THEN min(full_key) OVER same_name ELSE match_key END"""

_OPS = f"""
    SELECT member, coalesce({{job_step}}, {_NO_STEP}) AS step, start_ns, dur_ns,
        coalesce(wait_ns, 0) AS recorded_wait_ns, p2p,
        match_key IS NOT NULL AS keyed, op IN ('send', 'receive') AS one_way, series,
        least(coalesce(bytes, 0), 1e18::BIGINT) AS bytes, coalesce(transit_ns, 0) AS transit_ns,
        coalesce(group_size, len(group_ranks), 0) AS group_size, hash(group_name, op, bytes) AS like_key,
        hash(coalesce(group_name, match_key, op)) AS group_key,
        hash(series, row_number() OVER (PARTITION BY member, series ORDER BY start_ns)) AS collective,
        count(*) OVER (PARTITION BY member, series) AS repeats
    FROM (
        SELECT *, hash(coalesce({_KEY}, concat_ws('|', group_name, op, {{job_step}}))) AS series
        FROM (SELECT *, CASE WHEN length(group_name) > 3 THEN match_key END AS full_key FROM {{collectives}})
        WHERE start_ns IS NOT NULL AND dur_ns >= 0
        WINDOW same_name AS (PARTITION BY split_part(match_key, '@', 1)))
    ORDER BY member, start_ns, dur_ns, collective"""


def clock_offsets(members: int, member: Ints, collective: Ints, end_ns: Ints) -> Ints:
    """Each member's offset. Alignment spreads from the first member to its peers in a collective, then to theirs."""
    offsets_ns = np.zeros(members, np.int64)
    aligned = np.zeros(members, bool)
    collectives = Groups.by(collective)
    while not (known := aligned[member]).all():
        true_end_ns = collectives.max(np.where(known, end_ns - offsets_ns[member], _UNKNOWN))
        reached = ~known & (true_end_ns != _UNKNOWN)
        if not reached.any():
            aligned[member[~known].min()] = True
            continue
        newcomers, ahead_ns = Groups.by(member[reached]), end_ns[reached] - true_end_ns[reached]
        usual_ns = newcomers.median(ahead_ns)
        believed = abs(usual_ns) > CLOCK_SLACK_NS + _SCATTERS * newcomers.median(abs(ahead_ns - usual_ns))
        offsets_ns[member[reached]] = np.where(believed, usual_ns, 0)
        aligned[member[reached]] = True
    return offsets_ns
