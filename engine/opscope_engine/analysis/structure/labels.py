"""Each task's phase, stack, layer, part and class: the `model` table."""

from enum import Enum
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.structure.batches import TapeBatches, find_batches
from opscope_engine.analysis.structure.evidence import KnownFrom
from opscope_engine.analysis.structure.frames import by_frames, load_frames, with_framed_cores
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Indices
from opscope_engine.core.nesting import NONE
from opscope_engine.core.sql import literal
from opscope_engine.core.units import Unit, percent
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.sequence.blocks import Codes, Part, find_blocks
from opscope_engine.sequence.layers import of_each
from opscope_engine.sequence.letters import Flags
from opscope_engine.sequence.outline import Outline, outline
from opscope_engine.sequence.phases import Phase
from opscope_engine.store.table import Column, QueryTable, Table
from opscope_engine.store.tape import CLASSES, NO_LAUNCH, TaskTape, load_tape, recorded_phases


def name_of(code: Enum) -> str:
    return code.name.lower()


PHASES = tuple(map(name_of, Phase))
PARTS = tuple(map(name_of, Part))

_MOST_HIDDEN_SHARE = 0.5

COLUMNS = {
    "phase": Column("phase", "Phase"),
    "stack": Column("stack", "Stack", Unit.ID),
    "layer": Column("layer", "Layer", Unit.ID),
    "part": Column("part", "Part"),
    "class": Column("class", "Class"),
}


class Labels(Struct, frozen=True, eq=False):
    """Arrays over one device's tasks, in the order of `tasks`."""

    tasks: TaskTape
    outline: Outline
    batches: TapeBatches
    phase: Codes
    """An index in PHASES."""
    stack: Indices
    """NONE outside the layers, as is `layer`."""
    layer: Indices
    layers_from: KnownFrom | None
    phases_from: KnownFrom

    @property
    def part(self) -> Codes:
        """An index in PARTS."""
        return self.outline.part

    @property
    def of_layers(self) -> Flags:
        """A layer's own work. The gradients and weights that travel while it runs are not."""
        flags: Flags = (self.layer != NONE) & (self.part != Part.OTHER)
        return flags

    def within(self, selection: Selection) -> Flags:
        """Which tasks are of the selection's step, or start in its span."""
        if selection.span:
            return (self.tasks.start_ns >= selection.span.start_ns) & (self.tasks.start_ns < selection.span.end_ns)
        steps = self.tasks.tape.steps
        return np.ones(len(steps), np.bool_) if selection.step is None else steps == selection.step


def task_labels(selection: Selection) -> Labels:
    """Of the whole device, which must have tasks."""
    return _labels(selection.whole)


@remembered
def _labels(selection: Selection) -> Labels:
    has_operators = selection.has("launches") and "op_span_id" not in selection.summary.empty_columns["tasks"]
    tasks = load_tape(selection, selection.task_ids, with_operators=has_operators)
    if frames := load_frames(selection, tasks):
        tasks = tasks._replace(tape=with_framed_cores(tasks.tape, frames))
    blocks = find_blocks(tasks.tape)
    framed = by_frames(blocks, frames, tasks.launch_ns != NO_LAUNCH) if frames else None
    recorded = recorded_phases(selection, tasks)
    found = outline(tasks.tape, framed or blocks, recorded)

    batches = find_batches(selection, tasks, found, trains=bool((found.phase == Phase.BACKWARD).any()))
    layers = found.layers
    # With no layers, every visit is NONE.
    stack = of_each(found.visit, layers.stack) if layers else found.visit
    layer = of_each(found.visit, layers.layer) if layers else found.visit
    return Labels(
        tasks,
        found,
        batches,
        _serving_phases(batches, found) if batches.evidence and batches.batches else found.phase,
        stack,
        layer,
        layers_from=layers and (KnownFrom.MODULES if framed else KnownFrom.ORDER),
        phases_from=batches.evidence or (KnownFrom.NAMES if recorded is None else KnownFrom.HOST),
    )


def _serving_phases(batches: TapeBatches, found: Outline) -> Codes:
    """What comes before the first batch prepares it, unless it is the end of an earlier pass."""
    codes = [PHASES.index(batch.phase or "forward") for batch in batches.batches]
    earlier = Phase.FORWARD if (found.visit[: batches.starts[0]] != NONE).any() else codes[0]
    return np.repeat(np.array([earlier, *codes], np.int8), np.diff(batches.starts, prepend=0, append=len(found.phase)))


def no_model(selection: Selection) -> Unavailable:
    return selection.lacks("tasks", f"{selection.device.label.capitalize()} has no single tasks to place in a model.")


@remembered
def hidden_in_graphs(selection: Selection) -> Unavailable | None:
    """Why no model shows, where most of the device's time is in graphs that were recorded whole."""
    tasks = task_labels(selection).tasks
    share = tasks.dur_ns[tasks.tape.letters == ord("g")].sum() / max(tasks.dur_ns.sum(), 1)
    if share <= _MOST_HIDDEN_SHARE:
        return None
    return Unavailable(
        f"Cannot tell the layers, parts or phases: {percent(share, 0)} of the task time is in graphs that were "
        "recorded whole. To see their kernels, capture with --cuda-graph-trace=node."
    )


def model_table(selection: Selection) -> Table | Unavailable:
    """A row for each task of the device: `rank, device, task_id, phase, stack, layer, part, class`."""
    return stored_model(selection.whole) if selection.has("tasks") else no_model(selection)


@remembered
def stored_model(selection: Selection) -> QueryTable:
    labels = task_labels(selection)
    order = np.argsort(labels.tasks.task_id, kind="stable")
    codes: list[NDArray[Any]] = [
        labels.tasks.task_id,
        labels.phase,
        labels.stack,
        labels.layer,
        labels.part,
        labels.tasks.op_class,
    ]
    phase = "NULL::VARCHAR" if hidden_in_graphs(selection) else f"{list(PHASES)}[phase + 1]"
    query = f"""
        SELECT {literal(selection.device.rank)}::INTEGER AS rank, {literal(selection.device.device)}::INTEGER AS device,
            task_id, {phase} AS phase, nullif(stack, {NONE})::INTEGER AS stack,
            nullif(layer, {NONE})::INTEGER AS layer, {list(PARTS)}[part + 1] AS part,
            {list(map(str, CLASSES))}[class + 1] AS class
        FROM codes"""
    using = {"codes": {name: column[order] for name, column in zip(("task_id", *COLUMNS), codes, strict=True)}}
    return selection.profile.table((Column("task_id", "Task", Unit.COUNT), *COLUMNS.values()), query, using=using)


def model_tasks(selection: Selection, **values: str | int | None) -> TaskFilter:
    """The tasks with these values in the `model` table, such as `part="mlp", layer=3`."""
    # The filter goes straight into another call, where an `Unavailable` would fail with no reason.
    if not selection.has("tasks"):
        raise ProfileError(str(no_model(selection)))
    return ALL_TASKS.within(stored_model(selection.whole), ALL_TASKS.where(**values))
