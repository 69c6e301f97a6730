"""Why a straggler is late, from its detail beside that of one peer."""

from typing import Literal

from msgspec import Struct

from opscope_engine.analysis.call_tree import in_host_window
from opscope_engine.analysis.cluster.delays import Delay
from opscope_engine.analysis.steps import steady
from opscope_engine.query.profile import Selection

CauseKind = Literal["compute", "clock", "host"]

Times = dict[str, tuple[int, int]]
"""Total time and calls, by name."""

_LOWER_CLOCK = 0.97
_MOST_ITEMS = 8
_LEAST_ITEM_SHARE = 0.02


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
