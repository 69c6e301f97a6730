"""What changed between two runs by phase, part and layer. Parts match whatever their kernels are called."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from opscope_engine.analysis.diff.timing import CHANGE_COLUMNS, Change, change_table
from opscope_engine.analysis.structure.labels import PARTS, PHASES
from opscope_engine.analysis.structure.model import Structure, model_structure
from opscope_engine.analysis.structure.summary import Phases, class_times, phase_times
from opscope_engine.analysis.structure.times import ModelTimes, model_times
from opscope_engine.core.units import Unit
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, Table, list_table

K = TypeVar("K", bound=Hashable)

_MOST_OF_IT = 0.7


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

    def table(*keys: str, wanted: bool = True) -> Table:
        changes, communication = (
            _changes(_sums(before, field, keys), _sums(after, field, keys)) for field in ("part_ns", "communication_ns")
        )
        orders = [{"phase": PHASES, "part": PARTS}[key] for key in keys]
        rows: list[Row] = [
            dict(zip(keys, values, strict=True))
            | changes[values].as_row("ns")
            | {"communication_change_ns": communication.get(values, Change(0, 0)).difference}
            for values in sorted(changes if wanted else (), key=lambda values: list(map(tuple.index, orders, values)))
        ]
        communicates = any(row["communication_change_ns"] for row in rows)
        further = Column("communication_change_ns", "In comm", Unit.NS_CHANGE, communicates, "of the change")
        return list_table([*(Column(key, key.capitalize()) for key in keys), *CHANGE_COLUMNS["ns"], further], rows)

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
    changes = sorted(_changes(before, after).items(), key=lambda item: -abs(item[1].difference))
    return change_table("class", "Class", dict(changes), "ns")


def _sums(phases: Phases, field: str, keys: Sequence[str]) -> Counter[tuple[str, ...]]:
    """One field of the phases' times, summed by phase, by part or by both."""
    sums = Counter[tuple[str, ...]]()
    for one in phases.times:
        for part, ns in getattr(one, field).items():
            sums[tuple(one.phase if key == "phase" else part for key in keys)] += ns
    return sums


def _changes(base: Mapping[K, int], new: Mapping[K, int]) -> dict[K, Change]:
    return {key: Change(base.get(key, 0), new.get(key, 0)) for key in {**base, **new}}


def _changed_layer(base: Selection, new: Selection) -> tuple[int, int] | None:
    before, after = model_times(base), model_times(new)
    if not isinstance(before, ModelTimes) or not isinstance(after, ModelTimes) or len(after.layers) < 2:
        return None
    changes = _changes(*({(one.stack, one.layer): one.total_ns for one in side.layers} for side in (before, after)))
    sizes = {place: abs(change.difference) for place, change in changes.items()}
    largest = max(sizes, key=sizes.__getitem__)
    whole_ns = max(sum(sizes.values()), abs(after.total_ns - before.total_ns))
    return largest if sizes[largest] > _MOST_OF_IT * whole_ns else None
