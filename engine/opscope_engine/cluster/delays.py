"""How long a rank keeps its peers waiting: the wait of a typical one, less its own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opscope_engine.cluster.roster import NOTABLE_SHARE, Floats
from opscope_engine.intervals import Ints


@dataclass(frozen=True)
class Delay:
    """Times are sums over the steps that all the peers have."""

    member: int
    peer: int
    """The member with the median wait."""
    waited_less_ns: int
    exposed_ns: int
    """The part of that which the peer did not hide under compute: an estimate of the time to be won."""
    extra_compute_ns: int
    window_ns: int
    peer_window_ns: int
    steps: int
    late_steps: int

    @property
    def share(self) -> float:
        return self.exposed_ns / max(self.peer_window_ns, 1)

    @property
    def straggles(self) -> bool:
        """One slow step among many is a hiccup."""
        return self.share >= NOTABLE_SHARE and 2 * self.late_steps >= self.steps


def delays_among(peers: Ints, grids: Floats) -> Iterator[Delay]:
    """`grids` is a stack of the roster's grids of waits, exposed communication, compute and windows."""
    own = grids[:, peers]
    own = own[:, :, ~np.isnan(own).any(axis=(0, 1))]
    steps = own.shape[2]
    if not steps:
        return
    wait, exposed, compute, window = own.sum(axis=2).astype(np.int64).tolist()
    # The upper median, so that of two ranks the yardstick is the one that waits.
    typical = int(np.argsort(wait, kind="stable")[len(peers) // 2])
    late_steps = (own[0, typical] - own[0] >= NOTABLE_SHARE / 2 * own[3, typical]).sum(axis=1).tolist()
    for place, member in enumerate(peers.tolist()):
        waited_less_ns = wait[typical] - wait[place]
        yield Delay(
            member=member,
            peer=int(peers[typical]),
            waited_less_ns=waited_less_ns,
            # A wait that is hidden under compute costs nothing, and is waited again at the next collective.
            exposed_ns=min(waited_less_ns, exposed[typical] - exposed[place]),
            extra_compute_ns=compute[place] - compute[typical],
            window_ns=window[place],
            peer_window_ns=window[typical],
            steps=steps,
            late_steps=late_steps[place],
        )
