"""How long a rank keeps its peers waiting: the wait of a typical one, less its own."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.cluster.members import NOTABLE_SHARE, Floats
from opscope_engine.core.intervals import Ints


class Delay(Struct, frozen=True):
    """How long one member keeps its peers waiting, summed over the steps that all of them have."""

    member: int
    peer: int
    """The member with the median wait."""
    waited_less_ns: int
    exposed_ns: int
    """The part of that which the peer did not hide under compute: an estimate of the time to be won."""
    late_start_ns: int
    """What the peer waited besides, only because this rank's capture began later."""
    extra_compute_ns: int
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


def delays_among(peers: Ints, grids: Floats, leads_ns: Ints | None) -> Iterator[Delay]:
    """`grids` is a stack of the cluster's grids of waits, exposed communication, compute and windows.

    Where they begin with the capture's first step, `leads_ns` is how long each member recorded before its first task.
    """
    own = grids[:, peers]
    shared = np.flatnonzero(~np.isnan(own).any(axis=(0, 1)))
    if not len(shared):
        return
    wait, exposed, compute, window = own[:, :, shared].astype(np.int64)
    # The upper median, so that of two ranks the yardstick is the one that waits.
    typical = int(np.argsort(wait.sum(axis=1), kind="stable")[len(peers) // 2])
    waited_less = wait[typical] - wait
    late_start = np.zeros(len(peers), np.int64)
    if leads_ns is not None and shared[0] == 0:
        # Profilers do not start together. But a host that was recorded, and kept its device waiting, is slow.
        slow_host = (leads_ns[peers] - leads_ns[peers[typical]]).clip(0)
        late_start = np.minimum(window[typical, 0] - window[:, 0] - slow_host, waited_less[:, 0]).clip(0)
        waited_less[:, 0] -= late_start
    # A wait that is hidden under compute costs nothing, and is waited again at the next collective.
    more_exposed = (exposed[typical] - exposed).sum(axis=1) - late_start
    late_steps = (waited_less >= NOTABLE_SHARE / 2 * window[typical]).sum(axis=1)
    for index, member in enumerate(peers.tolist()):
        waited_less_ns = int(waited_less[index].sum())
        yield Delay(
            member=member,
            peer=int(peers[typical]),
            waited_less_ns=waited_less_ns,
            exposed_ns=min(waited_less_ns, int(more_exposed[index])),
            late_start_ns=int(late_start[index]),
            extra_compute_ns=int((compute[index] - compute[typical]).sum()),
            peer_window_ns=int(window[typical].sum()),
            steps=len(shared),
            late_steps=int(late_steps[index]),
        )
