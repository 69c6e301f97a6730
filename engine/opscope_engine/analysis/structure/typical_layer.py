"""The typical layer: the tasks that most of a stack's layers run, in their order, with what each usually costs."""

from collections import Counter
from itertools import compress

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.operators import bound_columns, has_shapes
from opscope_engine.analysis.roofline.work import RATES_SQL, rate_columns, task_work
from opscope_engine.analysis.structure.labels import COLUMNS, PARTS, PHASES, Labels, no_model, stored_model, task_labels
from opscope_engine.analysis.structure.model import in_one_step
from opscope_engine.core.intervals import Ints
from opscope_engine.core.nesting import NONE
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.counters.pipes import WEAK_RATIO
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, QueryTable, Table

_RATES = ("estimated_bound", "peak_share", "tflops")


class TypicalLayer(Struct, frozen=True):
    selection: Selection
    """The step or span that it is drawn from."""
    tasks: Table
    """A row for each task of the layer, in order. In training, the forward ones come first."""
    visits: int
    """How many turns of a layer the rows sum up."""
    unlike_visits: int
    """How many ran other kinds of task, and are left out."""
    _places: QueryTable

    def launches(self, row: Row) -> TaskFilter:
        """The tasks that a row sums up."""
        return ALL_TASKS.within(self._places, ALL_TASKS.where(place=row["place"]))


def typical_layer(
    selection: Selection,
    stack: int | None = None,
    *,
    layer: int | None = None,
    part: str | None = None,
    phase: str | None = None,
) -> TypicalLayer | Unavailable:
    """In the selected step, else the typical one. With `layer`, that layer's own tasks are set beside the others'.

    With no `stack`, it is of the first one there. A `part` outside the layers, such as `head`, is listed alike.
    """
    if not selection.has("tasks"):
        return no_model(selection)
    selection, labels = in_one_step(selection), task_labels(selection)
    places, visits, unlike = _aligned(labels, _chosen(labels, selection, stack, part, phase), layer)
    if not len(places["task_id"]):
        return Unavailable(f"No task there is of {'the ' + part if part else 'a transformer layer'}.")
    stored = selection.profile.table((), "FROM places", using={"places": places})
    return TypicalLayer(selection, _table(selection, stored, layer), visits, unlike, stored)


def _chosen(labels: Labels, selection: Selection, stack: int | None, part: str | None, phase: str | None) -> Ints:
    chosen = labels.within(selection)
    if part:
        chosen &= labels.part == PARTS.index(part)
    if phase:
        chosen &= labels.phase == PHASES.index(phase)
    if not part or (labels.stack[chosen] != NONE).any():
        chosen &= labels.of_layers | bool(part)
        # A step may lack some stacks, and a stack some parts.
        stacks = np.flatnonzero(np.bincount(labels.stack[chosen] + 1)[1:])
        chosen &= labels.stack == (min(stacks, default=0) if stack is None else stack)
    return np.flatnonzero(chosen)


def _aligned(labels: Labels, tasks: Ints, layer: int | None) -> tuple[dict[str, Ints], int, int]:
    """Each task's place in its visit, for the visits that compute the same things as most of their phase do."""
    visit, phase = labels.outline.visit[tasks], labels.phase[tasks]
    turn = np.searchsorted([one.start for one in labels.outline.layers.passes] if labels.outline.layers else [], tasks)
    opens = np.diff(np.where(visit == NONE, -2 - turn, visit), prepend=NONE) | np.diff(phase, prepend=NONE)
    firsts = np.flatnonzero(opens)
    sizes, text = np.diff(firsts, append=len(tasks)), labels.tasks.tape.letters[tasks].tobytes()
    again = np.append(labels.outline.layers.recomputed if labels.outline.layers else [], False)[visit[firsts]]
    kinds = list(zip(phase[firsts].tolist(), (again == 0).tolist(), strict=True))
    spelt = [text[first : first + size] for first, size in zip(firsts.tolist(), sizes.tolist(), strict=True)]
    wanted = (labels.layer[tasks[firsts]] == layer).tolist() if layer is not None else [True] * len(firsts)

    usual: dict[tuple[int, bool], bytes] = {}
    for (kind, letters), _ in Counter(compress(zip(kinds, spelt, strict=True), wanted)).most_common():
        usual.setdefault(kind, letters)
    offsets = dict(zip(sorted(usual), np.cumsum([0, *(len(usual[kind]) for kind in sorted(usual))]), strict=False))
    offset = np.array([offsets[k] if usual.get(k) == s else NONE for k, s in zip(kinds, spelt, strict=True)], np.int64)
    alike = np.repeat(offset != NONE, sizes)
    place = np.arange(len(tasks)) + np.repeat(offset - firsts, sizes)
    visits = int(np.count_nonzero(offset != NONE))
    return {"task_id": labels.tasks.task_id[tasks[alike]], "place": place[alike]}, visits, len(firsts) - visits


def _table(selection: Selection, places: QueryTable, layer: int | None) -> Table:
    shaped = has_shapes(selection.whole)
    work, model = task_work(selection.whole) if shaped else None, stored_model(selection.whole)
    columns = (
        Column("place", "#", Unit.COUNT),
        Column("op_type", "Type"),
        COLUMNS["part"],
        Column("median_ns", "Median", Unit.NS, meaning="over the layers"),
        *(
            [Column("layer_ns", f"Layer {layer}", Unit.NS, meaning="its median in this layer")]
            if layer is not None
            else []
        ),
        Column("share", "Share", Unit.SHARE, meaning="of the medians of these rows"),
        Column("spread", "Spread", Unit.SHARE, meaning="from the 10th to the 90th percentile, over the median"),
        *bound_columns(selection),
        *(column for column in rate_columns(selection) if work and column.key in _RATES),
        Column("gap_ns", "Gap", Unit.NS, meaning="the median wait since the task before it ended"),
        Column("input_shapes", "Input shapes", shown=shaped),
        COLUMNS["phase"],
        COLUMNS["class"],
        Column("min_ns", "Min", Unit.NS, shown=False),
        Column("max_ns", "Max", Unit.NS, shown=False),
        Column("count", "Count", Unit.COUNT, shown=False),
        Column("name", "Name", shown=False),
    )
    usual = ("op_type", "name", "part", "phase", "class", "input_shapes", "bound", "bound_pipe")
    modes = ", ".join(f"mode({key} ORDER BY task_id) AS {key}" for key in usual)
    query = f"""
        SELECT *, median_ns / nullif(sum(median_ns) OVER (), 0) AS share, bound_ratio < {WEAK_RATIO} AS weak FROM (
            SELECT place, {modes},
                median(dur_ns)::BIGINT AS median_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns, count(*) AS count,
                (median(dur_ns) FILTER (layer = {NONE if layer is None else int(layer)}))::BIGINT AS layer_ns,
                (quantile_cont(dur_ns, 0.9) - quantile_cont(dur_ns, 0.1)) / nullif(median(dur_ns), 0) AS spread,
                median(wait_ns)::BIGINT AS gap_ns, median(bound_ratio) AS bound_ratio,
                arg_max(task_id, dur_ns) AS longest_task_id {f", {RATES_SQL}" if work else ""}
            FROM {work.source if work else "tasks"} JOIN {places.result.name} USING (task_id)
            JOIN {model.result.name} USING (task_id) GROUP BY place)
        ORDER BY place"""
    return selection.whole.table(columns, query)
