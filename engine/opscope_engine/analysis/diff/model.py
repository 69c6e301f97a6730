"""What changed between two runs by phase, part and layer. Parts match whatever their kernels are called."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

from msgspec import Struct

from opscope_engine.analysis.diff.timing import Change
from opscope_engine.analysis.model.summary import Phases, class_times, phase_times
from opscope_engine.analysis.structure.labels import PARTS, PHASES
from opscope_engine.analysis.structure.model import Structure, model_structure
from opscope_engine.analysis.structure.times import ModelTimes, model_times
from opscope_engine.core.units import Unit
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, Table, list_table

K = TypeVar("K", bound=Hashable)

_MOST_OF_IT = 0.7
_FIGURES = (
    Column("base_ns", "Base", Unit.NS),
    Column("new_ns", "New", Unit.NS),
    Column("change_ns", "Change", Unit.NS_CHANGE),
    Column("change_share", "%", Unit.SHARE_CHANGE),
)


class ModelChange(Struct, frozen=True):
    """Sums of task durations, in the model's order. They need not add up to the change in the step's length."""

    base: Structure
    new: Structure
    sides: tuple[Phases, Phases]
    phases: Table
    parts: Table
    """By part, summed over the phases. It has no rows unless both runs have layers."""
    phase_parts: Table
    apart: bool
    """Whether each phase is a server's median step of that phase, so that `parts` has no meaning and no rows."""
    layer: tuple[int, int] | None
    """The stack and layer that has most of the change, if one has."""

    def as_json(self) -> dict[str, Any]:
        tables = {"phases": self.phases, "parts": self.parts, "phase_parts": self.phase_parts}
        return {
            "base_layers": self.base.layers,
            "new_layers": self.new.layers,
            "by_median_step": self.apart,
            **{name: list(table) for name, table in tables.items()},
            "changed_layer": self.layer and dict(zip(("stack", "layer"), self.layer, strict=True)),
        }


def model_change(base: Selection, new: Selection, per_step: bool) -> ModelChange | None:
    """None unless both runs have layers, or both have several phases."""
    if not (base.has("tasks") and new.has("tasks")):
        return None
    sides = [side if per_step or not side.window else side.in_span(side.window) for side in (base, new)]
    structures, (before, after) = [model_structure(side) for side in (base, new)], map(phase_times, sides)
    if not (isinstance(structures[0], Structure) and isinstance(structures[1], Structure)):
        return None
    layered, apart = bool(structures[0].stacks and structures[1].stacks), before.apart or after.apart
    if min(len(before.times), len(after.times)) < (1 if layered else 2):
        return None
    changes = _changes(*(_by_phase_and_part(phases, "part_ns") for phases in (before, after)))
    communication = _changes(*(_by_phase_and_part(phases, "communication_ns") for phases in (before, after)))

    def table(*keys: str, wanted: bool = True) -> Table:
        rows = [_row(keys, *group) for group in _grouped(changes, communication, keys)] if wanted else []
        communicates = any(row["communication_change_ns"] for row in rows)
        further = Column("communication_change_ns", "In comm", Unit.NS_CHANGE, communicates, "of the change")
        return list_table([*(Column(key, key.capitalize()) for key in keys), *_FIGURES, further], rows)

    return ModelChange(
        structures[0],
        structures[1],
        (before, after),
        table("phase"),
        table("part", wanted=layered and not apart),
        table("phase", "part", wanted=layered),
        apart,
        _changed_layer(*sides) if structures[0].layers == structures[1].layers and not apart else None,
    )


def class_changes(change: ModelChange, phase: str | None = None, part: str | None = None) -> Table:
    """The changes within a phase or a part, by what the kernels compute, the largest first."""
    before, after = Counter[str](), Counter[str]()
    for sums, side in zip((before, after), change.sides, strict=True):
        for one in (one for one in side.times if phase in (None, one.phase)):
            sums.update(class_times(one.selection, one.phase, part))
    rows = [_row(("class",), (name,), each, 0) for name, each in _changes(before, after).items()]
    return list_table([Column("class", "Class"), *_FIGURES], sorted(rows, key=lambda row: -abs(row["change_ns"])))


def _by_phase_and_part(phases: Phases, field: str) -> dict[tuple[str, str], int]:
    return {(one.phase, part): ns for one in phases.times for part, ns in getattr(one, field).items()}


def _changes(base: Mapping[K, int], new: Mapping[K, int]) -> dict[K, Change]:
    return {key: Change(base.get(key, 0), new.get(key, 0)) for key in {**base, **new}}


def _grouped(
    changes: Mapping[tuple[str, str], Change], communication: Mapping[tuple[str, str], Change], keys: tuple[str, ...]
) -> list[tuple[tuple[str, ...], Change, int]]:
    """For each value of the keys: its change, and how much of that is in communication."""
    base, new, talking = Counter[tuple[str, ...]](), Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for (phase, part), change in changes.items():
        values = tuple({"phase": phase, "part": part}[key] for key in keys)
        base[values] += change.base
        new[values] += change.new
        talking[values] += communication.get((phase, part), Change(0, 0)).difference
    orders = [{"phase": PHASES, "part": PARTS}[key] for key in keys]
    ordered = sorted(base, key=lambda values: list(map(tuple.index, orders, values)))
    return [(values, Change(base[values], new[values]), talking[values]) for values in ordered]


def _row(keys: tuple[str, ...], values: tuple[str, ...], change: Change, communication_ns: int) -> Row:
    figures = (change.base, change.new, change.difference, change.fraction, communication_ns)
    names = (*keys, *(column.key for column in _FIGURES), "communication_change_ns")
    return dict(zip(names, (*values, *figures), strict=True))


def _changed_layer(base: Selection, new: Selection) -> tuple[int, int] | None:
    before, after = model_times(base), model_times(new)
    if not isinstance(before, ModelTimes) or not isinstance(after, ModelTimes) or len(after.layers) < 2:
        return None
    changes = _changes(*({(one.stack, one.layer): one.total_ns for one in side.layers} for side in (before, after)))
    sizes = {place: abs(change.difference) for place, change in changes.items()}
    largest = max(sizes, key=sizes.__getitem__)
    whole_ns = max(sum(sizes.values()), abs(after.total_ns - before.total_ns))
    return largest if sizes[largest] > _MOST_OF_IT * whole_ns else None
