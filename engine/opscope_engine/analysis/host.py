"""The host's operators and runtime calls: from spans, or from the totals that a file records."""

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.call_tree import call_tree, in_host_window, spans_where
from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.core.nesting import NONE
from opscope_engine.core.sql import literal
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Arrays
from opscope_engine.store.table import Column, Table

_LEVELS_FROM_THE_TOP = ["acl", "runtime", "driver", "node", "model", "communication", "queue"]

_COUNT = Column("count", "Calls", Unit.COUNT, adds_up=True)
_TOTAL = Column("total_ns", "Total", Unit.NS, meaning="with the calls inside it")
_MEAN = Column("mean_ns", "Mean", Unit.NS)
_MAX = Column("max_ns", "Max", Unit.NS)
_SELF = Column("self_ns", "Self", Unit.NS, meaning="outside the calls inside it", adds_up=True)
_SHARE = Column(
    "share", "Share", Unit.SHARE, meaning="of this table's self time, or else of its total time", adds_up=True
)


class Level(Struct, frozen=True):
    """A layer of host calls. Layers nest, so their times are never added."""

    name: str
    """`operator`, or a runtime layer such as `acl`."""
    from_spans: bool
    """If not, the level holds recorded totals, which cover the whole capture."""
    traced: bool
    """Whether its single calls were recorded, as spans."""

    @property
    def spans(self) -> TaskFilter:
        if self.name == "operator":
            return ALL_TASKS.where(category="operator")
        return TaskFilter(f"category = 'runtime' AND coalesce(level, 'runtime') = {literal(self.name)}")


def operator_levels(selection: Selection) -> list[Level]:
    """The levels of framework operators. That of spans comes first, as it follows the selection."""
    return [level for level in _levels(selection.whole) if level.name == "operator"]


def api_levels(selection: Selection) -> list[Level]:
    """Each layer of runtime calls once: from its recorded totals, but from spans for a step or a range."""
    preferred = sorted(_levels(selection.whole), key=lambda level: level.from_spans != (selection == selection.whole))
    by_name = {level.name: level for level in preferred if level.name != "operator"}
    known = [by_name.pop(name) for name in _LEVELS_FROM_THE_TOP if name in by_name]
    return [*known, *by_name.values()]


@remembered
def _levels(selection: Selection) -> list[Level]:
    rows = selection.rows("""
        SELECT DISTINCT if(category = 'operator', 'operator', coalesce(level, 'runtime')), true FROM host_spans
        WHERE category IN ('operator', 'runtime')
        UNION SELECT level, false FROM host_totals WHERE level IS NOT NULL ORDER BY 2 DESC, 1""")
    return [Level(name, from_spans, (name, True) in rows) for name, from_spans in rows]


def host_operators(selection: Selection) -> Table | Unavailable:
    levels = operator_levels(selection)
    return host_table(selection, levels[0]) if levels else selection.lacks("host", "No host operators were recorded.")


def host_api(selection: Selection) -> Table | Unavailable:
    """The calls of the topmost runtime layer."""
    levels = api_levels(selection)
    return host_table(selection, levels[0]) if levels else selection.lacks("host", "No runtime calls were recorded.")


def host_table(selection: Selection, level: Level) -> Table:
    return _from_spans(selection, level) if level.from_spans else _from_totals(selection, level)


def _from_spans(selection: Selection, level: Level) -> Table:
    launches = level.name == "operator" and selection.has("launches") and selection.platform.accelerator.is_device
    device_columns = (
        Column("device_ns", "Device", Unit.NS, meaning="the tasks that it and the operators inside it launched"),
        Column("self_device_ns", "Self device", Unit.NS, meaning="the tasks that it launched itself"),
    )
    columns = [
        Column("name", "Name"),
        _COUNT,
        _TOTAL,
        _SELF,
        *(device_columns if launches else ()),
        _SHARE,
        _MEAN,
        _MAX,
    ]
    if launches:
        columns.append(Column("device_tasks", "Tasks", Unit.COUNT, meaning="how many it launched itself"))
    # An overload that calls another of the same name is counted once.
    return selection.table(
        columns,
        f"""
        WITH chosen AS (
            SELECT span_id, parent_id, name, dur_ns, self_ns FROM host_spans
            WHERE {level.spans.sql} AND {in_host_window(selection, "start_ns")}),
        spans AS (
            SELECT chosen.*, holder.name IS DISTINCT FROM chosen.name AS outer_call
            FROM chosen LEFT JOIN chosen holder ON holder.span_id = chosen.parent_id)
        SELECT name, count_if(outer_call)::BIGINT AS count, sum(dur_ns) FILTER (outer_call)::BIGINT AS total_ns,
            sum(self_ns)::BIGINT AS self_ns, sum(self_ns) / nullif(sum(sum(self_ns)) OVER (), 0) AS share,
            avg(dur_ns) FILTER (outer_call)::BIGINT AS mean_ns, max(dur_ns) AS max_ns,
            coalesce(sum(device_ns) FILTER (outer_call), 0)::BIGINT AS device_ns,
            coalesce(sum(self_device_ns), 0)::BIGINT AS self_device_ns,
            coalesce(sum(tasks), 0)::BIGINT AS device_tasks, arg_max(span_id, (dur_ns, -span_id)) AS longest_span_id
        FROM spans LEFT JOIN launched USING (span_id) LEFT JOIN (
            SELECT op_span_id AS span_id, sum(dur_ns) AS self_device_ns, count(*) AS tasks FROM tasks GROUP BY 1)
            USING (span_id)
        GROUP BY name ORDER BY name""",
        using={"launched": _launched(selection.whole)},
    ).sorted("self_ns" if level.name == "operator" else "total_ns")


@remembered
def _launched(selection: Selection) -> Arrays:
    """The device time that each span launched, with the spans inside it."""
    first = selection.first_id
    tasks = selection.arrays(f"SELECT op_span_id - {first} AS span, dur_ns FROM tasks WHERE op_span_id IS NOT NULL")
    sums = call_tree(selection).subtree_sums(tasks["span"], tasks["dur_ns"])
    spans = np.flatnonzero(sums)
    return {"span_id": spans + first, "device_ns": sums[spans]}


def _from_totals(selection: Selection, level: Level) -> Table:
    chosen = f"host_totals WHERE level = {literal(level.name)}"
    [counts] = selection.records(f"SELECT count(COLUMNS(*)) FROM {chosen}")
    steps = len(selection.device.steps)
    offered = (
        ("name", Column("name", "Name")),
        ("name", _COUNT),
        ("name", _TOTAL),
        ("self_ns", _SELF),
        ("name", _SHARE),
        ("op_type", Column("op_type", "Type")),
        ("op_type", Column("side", "Side", meaning="where it ran")),
        ("name", _MEAN),
        ("max_ns", _MAX),
        ("device_ns", Column("device_ns", "Device", Unit.NS, meaning="the tasks that it launched itself")),
        ("device_tasks", Column("device_tasks", "Tasks", Unit.COUNT)),
        ("calls", Column("per_step", "Per step", Unit.NUMBER, steps > 1, "calls in one step")),
        ("min_ns", Column("min_ns", "Min", Unit.NS)),
        ("scope", Column("full_name", "Full name")),
    )
    return selection.table(
        (column for needs, column in offered if counts[needs]),
        f"""SELECT *, calls AS count, (total_ns / nullif(calls, 0))::BIGINT AS mean_ns,
            coalesce(self_ns, total_ns) / nullif(sum(coalesce(self_ns, total_ns)) OVER (), 0) AS share,
            calls / nullif({steps}, 0) AS per_step, concat_ws('/', scope, name) AS full_name
        FROM {chosen}""",
    ).sorted("self_ns" if counts["self_ns"] else "total_ns")


def single_calls(selection: Selection, level: Level, name: str) -> Table:
    """A row for each span of that name, longest first."""
    columns = (
        Column("name", "Name"),
        Column("offset_ns", "At", Unit.NS, meaning="its start, from the device's first task"),
        Column("dur_ns", "Duration", Unit.NS),
        _SELF,
        Column("thread", "Thread"),
        Column("input_shapes", "Input shapes", shown=level.name == "operator"),
    )
    return selection.table(
        columns,
        f"""SELECT span_id, name, start_ns - {selection.origin_ns} AS offset_ns, dur_ns, self_ns, thread, input_shapes
        FROM host_spans WHERE {level.spans.where(name=name).sql} AND {in_host_window(selection, "start_ns")}""",
    ).sorted("dur_ns")


def launched_tasks(selection: Selection, operator: str) -> TaskFilter:
    """The tasks that the selection's calls of an operator launched, with the operators inside them."""
    calls = f"category = 'operator' AND name = {literal(operator)} AND {in_host_window(selection, 'start_ns')}"
    inside = np.flatnonzero(call_tree(selection.whole).holders(spans_where(selection, calls)) != NONE)
    spans = selection.profile.table((), "FROM inside", using={"inside": {"span_id": inside + selection.first_id}})
    return TaskFilter(f"op_span_id IN (FROM {spans.result.name})", (spans,))
