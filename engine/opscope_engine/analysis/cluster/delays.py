"""How long a rank keeps its peers waiting, and why, from its detail beside that of one peer."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.call_tree import in_host_window
from opscope_engine.analysis.cluster.members import NOTABLE_SHARE, Floats
from opscope_engine.analysis.steps import steady
from opscope_engine.core.intervals import Ints
from opscope_engine.query.profile import Selection

CauseKind = Literal["compute", "clock", "host"]

Times = dict[str, tuple[int, int]]
"""Total time and calls, by name."""

_LOWER_CLOCK = 0.97
_MOST_ITEMS = 8
_LEAST_ITEM_SHARE = 0.02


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
    """The wait of a typical peer, less each one's own.

    `grids` is a stack of the cluster's grids of waits, exposed communication, compute and windows.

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


class Excess(Struct, frozen=True):
    """An operator or host call on the straggler, and on the peer."""

    name: str
    total_ns: int
    peer_total_ns: int
    calls: int
    peer_calls: int

    @property
    def extra_ns(self) -> int:
        return self.total_ns - self.peer_total_ns


class StragglerCause(Struct, frozen=True):
    kind: CauseKind
    items: tuple[Excess, ...]
    """Operators, or host calls for a slow host. Largest excess first; empty if either rank lacks the detail."""
    mhz: float | None = None
    peer_mhz: float | None = None


def why_late(delay: Delay, straggler: Selection, peer: Selection) -> StragglerCause:
    """While its peers wait, a rank's device either computes or stands idle for want of work from its host."""
    straggler, peer = steady(straggler), steady(peer)
    if 2 * delay.extra_compute_ns < delay.exposed_ns:
        return StragglerCause("host", _excesses(delay, _host_times(straggler), _host_times(peer)))
    mhz, peer_mhz = _clock_mhz(straggler), _clock_mhz(peer)
    kind: CauseKind = "clock" if mhz and peer_mhz and mhz < _LOWER_CLOCK * peer_mhz else "compute"
    return StragglerCause(kind, _excesses(delay, _operator_times(straggler), _operator_times(peer)), mhz, peer_mhz)


def _excesses(delay: Delay, own: Times, peers: Times) -> tuple[Excess, ...]:
    if not peers:
        return ()
    items = [
        Excess(name, total_ns, peers.get(name, (0, 0))[0], calls, peers.get(name, (0, 0))[1])
        for name, (total_ns, calls) in own.items()
    ]
    items.sort(key=lambda item: (-item.extra_ns, item.name))
    return tuple(i for i in items[:_MOST_ITEMS] if i.extra_ns >= _LEAST_ITEM_SHARE * delay.exposed_ns)


def _times(selection: Selection, sql: str) -> Times:
    return {name: (total_ns, calls or 0) for name, total_ns, calls in selection.rows(sql) if name and total_ns}


def _operator_times(selection: Selection) -> Times:
    if selection == selection.whole:
        totals = "SELECT op_type, sum(total_ns), sum(calls) FROM op_totals"
    else:
        totals = "SELECT op_type, sum(dur_ns), count(*) FROM selected"
    return _times(selection, f"{totals} WHERE kind = 'compute' GROUP BY 1")


def _host_times(selection: Selection) -> Times:
    """Each host call's self time. The name of a built-in method holds an address, which differs between processes."""
    return _times(
        selection,
        f"""SELECT regexp_replace(name, ' at 0x[0-9a-f]+', ''), sum(self_ns), count(*) FROM host_spans
        WHERE category NOT IN ('step', 'communication') AND {in_host_window(selection, "start_ns")} GROUP BY 1""",
    )


def _clock_mhz(selection: Selection) -> float | None:
    """The core clock while kernels run: an idle chip lowers its clock by design."""
    sampled = selection.has("samples") and selection.value("""
        SELECT round(sum(value * dur_ns) / sum(dur_ns)) FROM (FROM selected WHERE kind = 'compute') t
        ASOF JOIN (FROM samples WHERE name = 'core_mhz') s ON t.start_ns >= s.time_ns""")
    return sampled or _counted_mhz(selection) or selection.device.chip.mhz


def _counted_mhz(selection: Selection) -> float | None:
    """The clock that counters imply. Cycles are summed over blocks, so only kernels of one wave tell it."""
    counters, cores = selection.summary.counters, selection.device.chip.cube_cores
    cycles = next((name for name in ("aic_total_cycles", "total_cycles") if name in counters), None)
    if not cycles or not cores or "aicore_time_us" not in counters:
        return None
    mhz: float | None = selection.value(f"""
        SELECT round(median({cycles} / block_dim / aicore_time_us)) FROM selected
        WHERE aicore_time_us > 0 AND block_dim BETWEEN 1 AND {cores}""")
    return mhz
