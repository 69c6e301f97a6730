"""Waiting for a rank that was not captured: time in which even the last captured rank to arrive moved no data."""

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.cluster.matching import match_collectives
from opscope_engine.analysis.cluster.members import NOTABLE_SHARE, absent_ranks, cluster_of, once_per_profile
from opscope_engine.query.profile import Profile


class Absence(Struct, frozen=True):
    """The figures are of the member with the median wait, summed over the judged steps."""

    ranks: list[int]
    member: int
    window_ns: int
    exposed_ns: int
    held_up_ns: int
    """The part of the exposed communication in which it waited for a missing rank: an estimate."""
    at_start_ns: int
    """The part of that which is in its first collective, where the profilers' own starts differ."""

    @property
    def is_late(self) -> bool:
        return self.held_up_ns >= NOTABLE_SHARE * self.window_ns > 0

    @property
    def may_be_late(self) -> bool:
        """Whether there is enough exposed communication to hold a wait that cannot be seen."""
        return self.exposed_ns >= NOTABLE_SHARE * self.window_ns > 0

    @property
    def exposed_share(self) -> float:
        return self.exposed_ns / max(self.window_ns, 1)


@once_per_profile
def absence(profile: Profile, step: int | None = None) -> Absence | None:
    """None unless ranks are known to be missing, and all the rest have been read."""
    if profile.unloaded or not (ranks := absent_ranks(profile)):
        return None
    job, matches = cluster_of(profile), match_collectives(profile)
    chosen = job.judged(step)
    is_first = np.diff(matches.member, prepend=-1) != 0
    grids = job.grid("window_ns"), job.grid("exposed_communication_ns")
    grids_of_waits = matches.grid(matches.held_up_ns), matches.grid(matches.held_up_ns * is_first)
    window, exposed, held_up, at_start = (np.nansum(grid[:, chosen], axis=1) for grid in (*grids, *grids_of_waits))
    held_up = np.minimum(held_up, exposed)
    ranked = np.lexsort((exposed, held_up, window > 0))[-max(int(np.count_nonzero(window)), 1) :]
    member = int(ranked[(len(ranked) - 1) // 2])
    figures = window[member], exposed[member], held_up[member], min(at_start[member], held_up[member])
    return Absence(ranks, member, *map(int, figures))
