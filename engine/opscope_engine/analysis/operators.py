"""The operator table, and the launches behind each of its rows."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.modules import task_operators
from opscope_engine.analysis.roofline.work import RATES_SQL, TaskWork, rate_columns, task_work
from opscope_engine.analysis.structure.labels import COLUMNS, hidden_in_graphs, stored_model, task_labels
from opscope_engine.core.sql import identifier
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.counters.meanings import describe_counter
from opscope_engine.platforms.counters.pipes import WEAK_RATIO
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Row
from opscope_engine.store.sums import regrouped_sql, sums_sql
from opscope_engine.store.table import Column, QueryTable, StoredResult, Table

KernelGrouping = Literal["type", "name", "shape"]
Grouping = Literal[KernelGrouping, "operator", "class", "phase", "part", "layer"]

_TYPE = Column("op_type", "Type")
_KEYS: dict[Grouping, tuple[Column, ...]] = {
    "type": (_TYPE,),
    "name": (Column("name", "Name"), Column("op_type", "Type", shown=False)),
    "shape": (_TYPE, Column("input_shapes", "Input shapes")),
    "operator": (Column("operator", "Operator", meaning="the framework's operator that launched it"),),
    "class": (COLUMNS["class"],),
    "phase": (COLUMNS["phase"],),
    "part": (COLUMNS["part"],),
    "layer": (COLUMNS["stack"], COLUMNS["layer"]),
}
_COUNT = Column("count", "Count", Unit.COUNT, adds_up=True)
_TOTAL = Column("total_ns", "Total", Unit.NS, meaning="the sum of its durations, which may overlap", adds_up=True)
_SHARE = Column("share", "Share", Unit.SHARE, meaning="of the summed durations of all tasks", adds_up=True)
_MEAN = Column("mean_ns", "Mean", Unit.NS)
MEDIAN = Column("median_ns", "Median", Unit.NS)
_QUANTILES = (MEDIAN, Column("p95_ns", "p95", Unit.NS))
_MAX = Column("max_ns", "Max", Unit.NS)
_MIN = Column("min_ns", "Min", Unit.NS, shown=False)
_KIND_AND_UNIT = (Column("kind", "Kind"), Column("unit", "Unit"))

# A table of launches holds a row a task, and past this many its counters would double the app's memory.
_MAX_LAUNCHES_WITH_COUNTERS = 250_000


def operators(
    selection: Selection, by: Grouping = "type", among: TaskFilter = ALL_TASKS, *, extras: bool = True
) -> Table | Unavailable:
    """Operators by total time. `extras` adds what takes a second pass: quantiles, rates, and every counter."""
    if not selection.has("tasks"):
        return _from_totals(selection, by, among)
    if by == "shape" and not has_shapes(selection.whole):
        return selection.lacks("shapes", "No input shapes were recorded.")
    if by == "operator" and not selection.has("launches"):
        return selection.lacks("host", "No launching operators were recorded.")
    if by in ("phase", "part", "layer") and (hidden := hidden_in_graphs(selection.whole)):
        return hidden
    if by == "layer" and not task_labels(selection).outline.layers:
        return Unavailable("No transformer layers were found.")
    counter_names = selection.summary.counters if extras else ()
    countable = has_shapes(selection.whole) or any(name.endswith("_fops") for name in counter_names)
    work = task_work(selection) if extras and countable else None
    steps = 1 if selection.step is not None else len(selection.device.steps.times)
    columns = (
        *_KEYS[by],
        _COUNT,
        _TOTAL,
        _SHARE,
        _MEAN,
        *bound_columns(selection),
        *(_QUANTILES if extras else ()),
        _MAX,
        _MIN,
        Column("wait_ns", "Gaps before", Unit.NS, meaning="from the previous task's end to each of its launches"),
        *(rate_columns(selection) if work else ()),
        *_KIND_AND_UNIT,
        Column("per_step", "Per step", Unit.NUMBER, shown=steps > 1, meaning="launches in one step"),
        Column("workspace_bytes", "Workspace", Unit.BYTES, shown=False),
        *_counter_columns(counter_names),
    )
    keys, parts = _keys_sql(by), operator_parts(selection, by, among)
    query = f"""
        SELECT *, bound_ratio < {WEAK_RATIO} AS weak, total_ns / nullif({task_time_ns(selection)}, 0) AS share FROM (
            SELECT {keys}, sum(tasks)::BIGINT AS count, sum(part_ns)::BIGINT AS total_ns,
                (sum(part_ns) / sum(tasks))::BIGINT AS mean_ns, max(max_ns) AS max_ns, min(min_ns) AS min_ns,
                sum(wait_ns)::BIGINT AS wait_ns, max(workspace_bytes) AS workspace_bytes,
                nullif(sum(in_steps), 0) / nullif({0 if selection.span else steps}, 0) AS per_step,
                arg_max(longest_task_id, (max_ns, -longest_task_id)) AS longest_task_id,
                unnest(arg_max(struct_pack(kind, unit, bound, bound_pipe, bound_ratio),
                    (class_ns, part_ns, bound_pipe, unit, kind)))
            FROM (SELECT *, sum(part_ns) OVER (PARTITION BY {keys}, bound) AS class_ns FROM {parts.name})
            GROUP BY {keys})"""
    if extras:
        same_keys = " AND ".join(f"totals.{c.key} IS NOT DISTINCT FROM extras.{c.key}" for c in _KEYS[by])
        further = _extras_sql(selection, by, among, counter_names, work)
        query = f"""
            SELECT totals.*, extras.* EXCLUDE ({keys}, quantiles),
                quantiles[1]::BIGINT AS median_ns, quantiles[2]::BIGINT AS p95_ns
            FROM ({query}) totals JOIN ({further}) extras ON {same_keys}"""
    return selection.table(columns, f"FROM ({query}) ORDER BY total_ns DESC, {keys}").sorted("total_ns")


@remembered
def operator_parts(selection: Selection, by: Grouping, among: TaskFilter) -> StoredResult:
    """Sums for each operator, unit and limiting pipe."""
    keys = _keys_sql(by)
    stored = selection == selection.whole and among == ALL_TASKS and by in get_args(KernelGrouping)
    sums = "task_sums" if stored else f"({sums_sql(keys, _keyed_sql(selection, by, 'selected', among))})"
    return selection.table((), regrouped_sql(keys, sums)).result


def _extras_sql(
    selection: Selection, by: Grouping, among: TaskFilter, counter_names: tuple[str, ...], work: TaskWork | None
) -> str:
    figures = ["quantile_cont(dur_ns, [0.5, 0.95]) AS quantiles", *([RATES_SQL] if work else [])]
    figures += [f"{_aggregate(name)} AS {identifier(name)}" for name in counter_names]
    source = _keyed_sql(selection, by, work.source if work else "selected", among)
    return f"SELECT {_keys_sql(by)}, {', '.join(figures)} FROM {source} GROUP BY {_keys_sql(by)}"


def _key_table(selection: Selection, by: Grouping) -> QueryTable | None:
    """Where the keys of a grouping are, by task, if they are not columns of the tasks."""
    if by in get_args(KernelGrouping):
        return None
    return task_operators(selection.whole) if by == "operator" else stored_model(selection.whole)


def _keyed_sql(selection: Selection, by: Grouping, tasks: str, among: TaskFilter) -> str:
    keys = _key_table(selection, by)
    join = f"JOIN (SELECT task_id, {_keys_sql(by)} FROM {keys.result.name}) USING (task_id)" if keys is not None else ""
    return f"{tasks} {join} WHERE {among.sql}"


def _keys_sql(by: Grouping) -> str:
    return ", ".join(column.key for column in _KEYS[by])


def groupings(selection: Selection) -> list[KernelGrouping]:
    """The groupings of kernels that the capture has data for, from the coarsest."""
    if selection.has("tasks"):
        return ["type", "name", "shape"] if has_shapes(selection.whole) else ["type", "name"]
    return ["type", "name"] if selection.value("SELECT count(name) FROM op_totals") else ["type"]


def model_groupings(selection: Selection) -> list[Grouping]:
    """The further groupings that would give more than one row: by what launched a task, and by its place."""
    if not selection.has("tasks"):
        return []
    labels = task_labels(selection)
    offered: dict[Grouping, object] = {
        "operator": selection.has("launches") and selection.platform.accelerator.is_device,
        "class": True,
        "phase": labels.phase.min() != labels.phase.max(),
        "part": labels.outline.layers,
        "layer": labels.outline.layers,
    }
    return [by for by, useful in offered.items() if useful]


def operator_tasks(selection: Selection, row: Row, by: Grouping, among: TaskFilter = ALL_TASKS) -> TaskFilter:
    """The tasks that a row of `operators` sums up."""
    values = {column.key: row[column.key] for column in _KEYS[by]}
    keys = _key_table(selection, by)
    return among.within(keys, ALL_TASKS.where(**values)) if keys is not None else among.where(**values)


def launches(selection: Selection, among: TaskFilter = ALL_TASKS) -> Table | Unavailable:
    """A row for each task, longest first."""
    if not selection.has("tasks") or selection.window is None:
        return no_tasks(selection)
    count = selection.value(f"SELECT count(*) FROM selected WHERE {among.sql}")
    counter_names = selection.summary.counters if count <= _MAX_LAUNCHES_WITH_COUNTERS else ()
    columns = (
        Column("name", "Name"),
        Column("offset_ns", "At", Unit.NS, meaning="its start, from the device's first task"),
        Column("dur_ns", "Duration", Unit.NS, adds_up=True),
        *bound_columns(selection),
        Column("step", "Step", Unit.ID, shown=len(selection.device.steps) > 1),
        Column("input_shapes", "Input shapes", shown=has_shapes(selection.whole)),
        Column("wait_ns", "Gap before", Unit.NS, meaning="from the previous task's end to its start"),
        Column("stream", "Stream"),
        Column("block_dim", "Blocks", Unit.COUNT),
        Column("unit", "Unit"),
        Column("task_id", "Task", Unit.COUNT, shown=False),
        *_counter_columns(counter_names),
    )
    derived = {"offset_ns": f"start_ns - {selection.origin_ns}", "weak": f"bound_ratio < {WEAK_RATIO}"}
    values = ", ".join(f"{derived.get(c.key, identifier(c.key))} AS {identifier(c.key)}" for c in columns)
    table = selection.table(columns, f"SELECT {values} FROM selected WHERE {among.sql}")
    return table.sorted("dur_ns")


class Histogram(NamedTuple):
    """Launches by duration. The bins widen geometrically, so that one outlier does not flatten the rest."""

    counts: tuple[int, ...]
    min_ns: int
    max_ns: int


def duration_histogram(selection: Selection, among: TaskFilter) -> Histogram | None:
    durations = selection.arrays(f"SELECT dur_ns FROM selected WHERE {among.sql}")["dur_ns"]
    if not len(durations):
        return None
    counts, _ = np.histogram(np.log1p(np.maximum(durations, 0)), bins=32)
    return Histogram(tuple(counts.tolist()), int(durations.min()), int(durations.max()))


def no_tasks(selection: Selection) -> Unavailable:
    if selection.has("tasks"):
        return Unavailable(f"Step {selection.step} has no tasks.")
    if selection.facts.unrecorded:
        return Unavailable("The capture has lost the device's tasks.")
    return selection.lacks("tasks", f"{selection.device.label.capitalize()} has only totals, and no single tasks.")


@remembered
def has_shapes(selection: Selection) -> bool:
    """Whether any task of the device has input shapes."""
    return selection.has("tasks") and bool(selection.value("SELECT count(input_shapes) FROM task_sums"))


@remembered
def task_time_ns(selection: Selection) -> int:
    parts = operator_parts(selection, "type", ALL_TASKS)
    return int(selection.value(f"SELECT coalesce(sum(part_ns), 0) FROM {parts.name}"))


def bound_columns(selection: Selection) -> tuple[Column, ...]:
    classified = selection.device.has_bounds
    return (
        Column("bound", "Bound", shown=classified, meaning="the class of its busiest pipe, the pipe, and how busy"),
        Column("bound_pipe", "Pipe", shown=False),
        Column("bound_ratio", "Pipe busy", Unit.SHARE, shown=False),
        Column("weak", "Weak", shown=False, meaning="whether the busiest pipe is under half busy"),
    )


def _counter_columns(names: tuple[str, ...]) -> list[Column]:
    return [Column(name, name, Unit.NUMBER, shown=False, meaning=describe_counter(name).meaning) for name in names]


def _aggregate(counter: str) -> str:
    name = identifier(counter)
    if describe_counter(counter).adds_up:
        return f"sum({name})"
    return f"sum({name} * greatest(dur_ns, 1)) / sum(greatest(dur_ns, 1) + 0 * {name})"


def _from_totals(selection: Selection, by: Grouping, among: TaskFilter) -> Table | Unavailable:
    if not selection.has("op_totals"):
        return selection.lacks("tasks", f"{selection.device.label.capitalize()} has no operator table.")
    if by not in groupings(selection):
        return selection.lacks("tasks", f"Only operator totals were recorded, and they cannot go by {by}.")
    keys = _keys_sql(by)
    # Some files give an operator's mean and no count, so its total is unknown.
    return selection.table(
        (*_KEYS[by], _COUNT, _TOTAL, _SHARE, _MEAN, _MAX, _MIN, *_KIND_AND_UNIT),
        f"""
        SELECT {keys}, sum(calls)::BIGINT AS count, sum(total_ns)::BIGINT AS total_ns,
            sum(coalesce(total_ns, mean_ns))
                / (SELECT nullif(sum(coalesce(total_ns, mean_ns)), 0) FROM op_totals) AS share,
            coalesce(sum(total_ns) / nullif(sum(calls), 0), avg(mean_ns))::BIGINT AS mean_ns,
            max(max_ns) AS max_ns, min(min_ns) AS min_ns, min(kind) AS kind, min(unit) AS unit
        FROM op_totals WHERE {among.sql} GROUP BY {keys} ORDER BY share DESC, {keys}""",
    )
