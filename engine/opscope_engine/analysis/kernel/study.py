"""Everything that is known of one launch, for the rules and the page."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from opscope_engine.analysis.kernel.cores import PIPES, Side
from opscope_engine.analysis.kernel.launches import Kernel, kernel_of
from opscope_engine.analysis.kernel.paths import Traffic, traffic_of
from opscope_engine.analysis.kernel.roof import Roof, roof_of
from opscope_engine.query.profile import Selection, remembered

CONFLICTS = {
    "vec_bankgroup_cflt_ratio": "bank group conflicts",
    "vec_bank_cflt_ratio": "bank conflicts",
    "vec_resc_cflt_ratio": "conflicts over an execution unit",
    "vec_mte_cflt_ratio": "conflicts with transfers",
}

_MOST_WAITS = 3
_LEAST_WAIT_SHARE = 0.01


class Stall(NamedTuple):
    """What a pipe waited for, and how much of its cores' time that took."""

    side: str
    pipe: str
    conflict: str | None
    """None for a wait for another pipe."""
    share: float


def stalls_of(kernel: Kernel, least_share: float = 0.01) -> list[Stall]:
    """Largest first."""
    stalls = (stall for side in kernel.working_sides if side.is_timed for stall in _stalls(side))
    return sorted((stall for stall in stalls if stall.share >= least_share), key=lambda stall: -stall.share)


def _stalls(side: Side) -> Iterator[Stall]:
    for pipe in PIPES:
        for counter in filter(side.has, (f"{pipe}_wait_ratio", f"{pipe}_wait_time_us")):
            yield Stall(side.name, pipe, None, side.time_share(counter))
    for counter in filter(side.has, CONFLICTS):
        yield Stall(side.name, "vec", CONFLICTS[counter], side.time_share(counter))


class Wait(NamedTuple):
    """One instruction that waits for a flag, on the core that takes longest."""

    pipe: str
    producer: str | None
    calls: int
    time_ns: int
    place: str
    """Its source line, or else its address."""


class Study(Struct, frozen=True, eq=False):
    kernel: Kernel
    traffic: Traffic
    roof: Roof | None
    stalls: list[Stall]
    waits: list[Wait]


@remembered
def study_of(selection: Selection, kernel_id: int) -> Study:
    kernel = kernel_of(selection, kernel_id)
    traffic = traffic_of(kernel)
    return Study(kernel, traffic, roof_of(kernel, traffic), stalls_of(kernel), _longest_waits(selection, kernel))


def _longest_waits(selection: Selection, kernel: Kernel) -> list[Wait]:
    if not kernel.main or not selection.has("instruction_totals"):
        return []
    core = max(kernel.main.cores, key=lambda core: core.time_ns)
    rows = selection.rows(
        f"""SELECT pipe, detail, calls, dur_ns, coalesce(split_part(source, '/', -1), printf('%#x', address), '?')
        FROM instruction_totals WHERE kernel_id = {kernel.kernel_id} AND core = ? AND kind = 'wait' AND dur_ns > ?
        ORDER BY dur_ns DESC, address LIMIT {_MOST_WAITS}""",
        [core.name, _LEAST_WAIT_SHARE * core.time_ns],
    )
    return [Wait(pipe or "?", _producer(detail), calls or 0, ns, place) for pipe, detail, calls, ns, place in rows]


def _producer(detail: str | None) -> str | None:
    found = re.match(r"(?:PIPE|pipe_type):(\w+)", detail or "")
    return re.sub("^VEC$", "VECTOR", found[1]) if found else None
