"""How a kernel changed between two runs, and where the time went."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

from opscope_engine.analysis.kernel.cores import PIPES
from opscope_engine.analysis.kernel.launches import Kernel, by_name, typical_launches
from opscope_engine.analysis.kernel.paths import traffic_of
from opscope_engine.analysis.kernel.roof import roof_of
from opscope_engine.analysis.kernel.study import stalls_of
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.units import Unit
from opscope_engine.query.profile import Selection


class ComparedFigure(NamedTuple):
    name: str
    unit: Unit
    base: float | None
    new: float | None

    @property
    def difference(self) -> float | None:
        return None if self.base is None or self.new is None else self.new - self.base


class KernelChange(Struct, frozen=True, dict=True):
    base: Kernel
    new: Kernel

    @property
    def fraction(self) -> float | None:
        base_ns, new_ns = self.base.dur_ns, self.new.dur_ns
        return new_ns / base_ns - 1 if base_ns and new_ns else None

    @cached_property
    def parts_ns(self) -> dict[str, int]:
        """The change of each part of the duration, largest first. They add up to its change."""
        with_chip = all(kernel.unused_cores_ns is not None for kernel in (self.base, self.new))
        before, after = (_parts_ns(kernel, with_chip) for kernel in (self.base, self.new))
        changes = {part: after[part] - before[part] for part in before if after}
        return dict(sorted(changes.items(), key=lambda change: -abs(change[1])))

    @cached_property
    def figures(self) -> list[ComparedFigure]:
        """Those that either run has, and that are not zero in both."""
        before, after = (dict(_figures(kernel)) for kernel in (self.base, self.new))
        figures = (ComparedFigure(*key, before.get(key), after.get(key)) for key in before | after)
        return [figure for figure in figures if figure.base or figure.new]

    def as_json(self) -> dict[str, Any]:
        return {
            "base_name": self.base.name,
            "new_name": self.new.name,
            "base_ns": self.base.dur_ns,
            "new_ns": self.new.dur_ns,
            "change_share": self.fraction,
            "parts": {part.replace(" ", "_"): ns for part, ns in self.parts_ns.items()},
            "figures": [{"name": figure.name, "base": figure.base, "new": figure.new} for figure in self.figures],
        }


def kernel_changes(base: Selection, new: Selection) -> list[KernelChange]:
    """Typical launches, paired by name. A kernel that is alone in each run may have been renamed."""
    if not (base.has("kernels") and new.has("kernels")):
        return []
    before, after = typical_launches(base.whole), typical_launches(new.whole)
    if len({kernels[0].source == "cycles" for kernels in (before, after)}) > 1:
        raise ProfileError("One run counts cycles and names no clock, so its times do not compare with the other's.")
    alone = len(before) == len(after) == 1
    return [KernelChange(old, now) for now in after for old in before if alone or old.name == now.name]


def unpaired(base: Selection, new: Selection) -> dict[str, list[str]]:
    """The kernels that only `base` has, and those that only `new` has."""
    changes, sides = kernel_changes(base, new), {"base": base, "new": new}
    paired = {kernel.name for change in changes for kernel in (change.base, change.new)}
    return {
        side: [launches[0].label for launches in by_name(selection.whole) if launches[0].name not in paired]
        for side, selection in sides.items()
    }


def _parts_ns(kernel: Kernel, with_chip: bool) -> dict[str, int]:
    if kernel.imbalance_ns is None or not kernel.dur_ns:
        return {}
    parts = {"balance": kernel.imbalance_ns, "cores in use": (kernel.unused_cores_ns or 0) if with_chip else 0}
    return parts | {"work": kernel.on_cores_ns - sum(parts.values()), "launch": kernel.dur_ns - kernel.on_cores_ns}


def _figures(kernel: Kernel) -> Iterator[tuple[tuple[str, Unit], float | None]]:
    yield ("duration", Unit.NS), kernel.dur_ns
    yield ("blocks", Unit.COUNT), kernel.block_dim
    yield ("idle cores", Unit.COUNT), kernel.idle_cores
    yield ("imbalance", Unit.NS), kernel.imbalance_ns
    for side in kernel.working_sides:
        timed: Callable[[int], int | None] = int if side.is_timed else lambda _: None
        yield (f"{side.name} cores, longest", Unit.NS), timed(side.longest_ns)
        yield (f"{side.name} cores, mean", Unit.NS), timed(side.mean_ns)
        yield (f"{side.name} cores, instructions", Unit.COUNT), int(side.total("instructions"))
        yield from (((f"{side.name} {pipe} busy", Unit.SHARE), side.ratios.get(pipe)) for pipe in PIPES)
    traffic = traffic_of(kernel)
    for flow in traffic.flows.values():
        yield (f"{flow.path.label}, moved", Unit.BYTES), flow.bytes
        yield (f"{flow.path.label}, of peak", Unit.SHARE), flow.share
    yield ("L2 read hits", Unit.SHARE), traffic.read_hit_rate
    if roof := roof_of(kernel, traffic):
        yield ("TFLOPS", Unit.NUMBER), roof.tflops
        yield ("of its roof", Unit.SHARE), roof.share
    for stall in stalls_of(kernel, least_share=0):
        yield (f"{stall.side} {stall.conflict or f'{stall.pipe} waits'}", Unit.SHARE), stall.share
