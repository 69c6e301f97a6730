"""Device time by the module, scope or range that launched it."""

import re
from collections import defaultdict
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from opscope_engine.analysis.call_tree import SpanTree, call_tree, spans_where
from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.launch import MODULE_PREFIX
from opscope_engine.core.intervals import Ints
from opscope_engine.core.nesting import NONE, holders_at
from opscope_engine.core.sql import literal
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Arrays, Row
from opscope_engine.store.table import Column, QueryTable, Table, list_table

NO_LAUNCH = "no launch record"
NO_OPERATOR = "no framework operator"
NO_MODULE = "outside any module"

_MAX_DEPTH = 100
_INSTANCE = re.compile(r"(?<![^_./\[ #])(\d+)(?![^/.\]-])")
"""The number in `Linear_3`, `layers.3`, `layers[3]` or `3-Block`."""
# MindSpore files a gradient under its forward scope: Gradients/<scope>/gradConv2D.
_IS_GRADIENT = "coalesce(prefix(scope, 'Gradients/'), false)"
_SCOPE = f"nullif(if({_IS_GRADIENT}, regexp_replace(scope[11:], '/[gG]rad[^/]*$', ''), scope), '')"

_TOTALS = (
    Column("count", "Count", Unit.COUNT, adds_up=True),
    Column("total_ns", "Total", Unit.NS, meaning="the sum of its tasks' durations, which may overlap", adds_up=True),
    Column("share", "Share", Unit.SHARE, meaning="of the summed durations of all tasks", adds_up=True),
    Column("mean_ns", "Mean", Unit.NS),
)


@remembered
def task_modules(selection: Selection) -> QueryTable:
    """A row for each task of the device: `rank, device, task_id, module, source, backward`."""
    tree, first = call_tree(selection), selection.first_id
    launchers = selection.arrays(f"""
        SELECT DISTINCT coalesce(op_span_id, call_span_id) - {first} AS launcher FROM tasks
        WHERE launch_ns IS NOT NULL""")["launcher"]
    credited = tree.through_forward()
    backward = spans_where(selection, "forward_id IS NOT NULL OR prefix(name, 'autograd::engine::')")
    by_launcher: Arrays = {"span_id": launchers + first, "backward": tree.holders(backward)[launchers] != NONE}
    using = {"by_launcher": by_launcher}
    for category in ("module", "range"):
        marks = spans_where(selection, f"category = '{category}'")
        by_launcher[f"{category}_mark"], using[f"{category}_marks"] = _marks(credited, marks, launchers)
    _credit_backward_ranges(selection, by_launcher)
    has_paths = len(using["module_marks"]["mark"]) or selection.value("SELECT 1 FROM tasks WHERE scope != '' LIMIT 1")
    folder = f"{NO_MODULE}/" if has_paths else ""
    query = f"""
        SELECT rank, device, task_id,
            coalesce(modules.path, {_SCOPE}, ranges.path, '{folder}' || operator,
                if(launch_ns IS NULL, '{NO_LAUNCH}', '{NO_OPERATOR}')) AS module,
            CASE WHEN modules.path IS NOT NULL THEN 'module' WHEN {_SCOPE} IS NOT NULL THEN 'scope'
                WHEN ranges.path IS NOT NULL THEN 'range' WHEN operator IS NOT NULL THEN 'operator' END AS source,
            coalesce(backward, false) OR {_IS_GRADIENT} AS backward
        FROM tasks
        LEFT JOIN by_launcher ON by_launcher.span_id = coalesce(op_span_id, call_span_id)
        LEFT JOIN ({_paths_sql("module_marks", first)}) modules ON modules.mark = module_mark
        LEFT JOIN ({_paths_sql("range_marks", first)}) ranges ON ranges.mark = range_mark
        LEFT JOIN ({_operators_sql(selection)}) USING (op_span_id)"""
    return selection.table((), query, using=using)


@remembered
def task_operators(selection: Selection) -> QueryTable:
    """A row for each task of the device: `task_id`, and the framework's `operator` that launched it."""
    query = f"""
        SELECT task_id,
            coalesce(operator, graph_operator, if(launch_ns IS NULL, '{NO_LAUNCH}', '{NO_OPERATOR}')) AS operator
        FROM tasks LEFT JOIN ({_operators_sql(selection)}) USING (op_span_id)"""
    return selection.table((), query)


def _operators_sql(selection: Selection) -> str:
    """Each `op_span_id` with its `operator`, which is the one around it if it only wraps a launch."""
    wraps_launches = selection.platform.runtime.wraps_launches
    return f"""
        WITH operators AS (SELECT span_id, parent_id, name FROM host_spans WHERE category = 'operator')
        SELECT own.span_id AS op_span_id, coalesce(holder.name, own.name) AS operator FROM operators own
        LEFT JOIN operators holder
            ON holder.span_id = own.parent_id AND {wraps_launches} AND NOT contains(own.name, '::')"""


def _credit_backward_ranges(selection: Selection, by_launcher: Arrays) -> None:
    """Autograd launches from its own thread. With no operators, only the time ties that to the user's range."""
    ranges = selection.arrays(f"""
        SELECT start_ns, start_ns + dur_ns AS end_ns, span_id - {selection.first_id} AS mark FROM host_spans
        WHERE category = 'range' AND regexp_matches(name, '(?i)backward|bwd') ORDER BY start_ns, dur_ns DESC""")
    if not len(ranges["mark"]):
        return
    loose = np.flatnonzero(by_launcher["range_mark"] == NONE)
    calls = selection.arrays(
        "SELECT place, start_ns FROM loose JOIN host_spans USING (span_id) WHERE category = 'runtime'",
        using={"loose": {"place": loose, "span_id": by_launcher["span_id"][loose]}},
    )
    holder = holders_at(ranges["start_ns"], ranges["end_ns"], calls["start_ns"])
    held = calls["place"][holder != NONE]
    by_launcher["range_mark"][held], by_launcher["backward"][held] = ranges["mark"][holder[holder != NONE]], True


def _marks(tree: SpanTree, flags: NDArray[np.bool_], launchers: Ints) -> tuple[Ints, Arrays]:
    """The flagged span that holds each launcher, and each flagged span with the one that holds it."""
    marks = np.flatnonzero(flags)
    holder = np.append(tree.holders(flags) if len(marks) else np.full(len(flags), NONE), NONE)
    return holder[launchers], {"mark": marks, "holder": holder[tree.parent[marks]]}


def _paths_sql(marks: str, first_id: int) -> str:
    return f"""
        WITH RECURSIVE named AS MATERIALIZED (
            SELECT mark, holder, regexp_replace(name, '^{MODULE_PREFIX}', '') AS name
            FROM {marks} JOIN host_spans ON span_id = mark + {first_id}),
        paths AS (
            SELECT mark, name AS path, 1 AS depth FROM named WHERE holder = {NONE}
            UNION ALL
            SELECT named.mark, path || '/' || name, depth + 1 FROM named JOIN paths ON holder = paths.mark
            WHERE depth < {_MAX_DEPTH})
        FROM paths"""


@remembered
def _leaves(selection: Selection) -> list[Row] | Unavailable:
    """Each path with the tasks that are its own."""
    if selection.has("tasks"):
        modules = task_modules(selection.whole)
        source = f"""
            SELECT module, source, backward, 1 AS calls, dur_ns AS total_ns, dur_ns AS weight_ns, task_id
            FROM selected JOIN {modules.result.name} USING (task_id)"""
    elif selection.has("op_totals"):
        # Some files give an operator's mean and no count, so its total is unknown.
        source = f"""
            SELECT coalesce({_SCOPE}, '{NO_LAUNCH}') AS module, if({_SCOPE} IS NULL, NULL, 'scope') AS source,
                {_IS_GRADIENT} AS backward, calls, total_ns, coalesce(total_ns, mean_ns) AS weight_ns,
                NULL::BIGINT AS task_id
            FROM op_totals"""
    else:
        return selection.lacks("tasks", f"{selection.device.label.capitalize()} has no operator table.")
    return selection.records(f"""
        SELECT module, min(source) AS source, sum(calls)::BIGINT AS count, sum(total_ns)::BIGINT AS total_ns,
            sum(weight_ns) / nullif(sum(sum(weight_ns)) OVER (), 0) AS share,
            sum(if(backward, total_ns, 0 * total_ns))::BIGINT AS backward_ns,
            max((weight_ns, task_id)) AS longest
        FROM ({source}) GROUP BY module ORDER BY module""")


def module_table(selection: Selection, *, folded: bool = False) -> Table | Unavailable:
    """A row for each full path, with its own tasks alone, so that the rows add up to the total.

    If `folded`, paths that differ only by their instances' numbers share a row, as `Block_*/Linear_*`.
    """
    leaves = _leaves(selection)
    if isinstance(leaves, Unavailable):
        return leaves
    alike: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for leaf in leaves:
        folds = folded and leaf["source"] in ("module", "scope", "range")
        alike[(*_INSTANCE.split(leaf["module"])[::2], "*") if folds else (leaf["module"],)].append(leaf)
    rows = [_summed(held, path := _folded_path(held), path) | {"instances": len(held)} for held in alike.values()]
    instances = Column("instances", "Instances", Unit.COUNT, len(rows) < len(leaves))
    return _table(leaves, rows, instances) if folded else _table(leaves, rows)


def _folded_path(leaves: list[Row]) -> str:
    pieces = zip(*(_INSTANCE.split(leaf["module"]) for leaf in leaves), strict=True)
    return "".join(texts[0] if len(set(texts)) == 1 else "*" for texts in pieces)


def module_level(selection: Selection, path: str | None = None) -> Table | Unavailable:
    """What lies directly under a path, each with all that it holds. A row is `own` if it holds only operators."""
    leaves = _leaves(selection)
    if isinstance(leaves, Unavailable):
        return leaves
    prefix = "" if path is None else f"{path}/"
    children: dict[str, list[Row]] = defaultdict(list)
    for leaf in leaves:
        if leaf["module"].startswith(prefix):
            children[leaf["module"].removeprefix(prefix).partition("/")[0]].append(leaf)
    rows = [_summed([leaf], "(its own operators)", path) for leaf in leaves if path and leaf["module"] == path]
    for held in children.values():
        shared = _shared_path(held)
        rows.append(_summed(held, shared.removeprefix(prefix), shared))
    return _table(leaves, rows)


def missing_modules(selection: Selection) -> Unavailable | None:
    """Why the rows are not modules, where none is."""
    leaves = _leaves(selection)
    if isinstance(leaves, Unavailable):
        return leaves
    sources = {leaf["source"] for leaf in leaves}
    if not sources or sources & {"module", "scope"}:
        return None
    if sources == {None}:
        return selection.lacks("host", "No launching operators were recorded.")
    return selection.lacks("stacks", "No modules were recorded, so tasks go by range or launching operator.")


def module_tasks(selection: Selection, path: str) -> TaskFilter:
    """A path's own tasks."""
    if not selection.has("tasks"):
        return TaskFilter(f"coalesce({_SCOPE}, '{NO_LAUNCH}') = {literal(path)}")
    return ALL_TASKS.within(task_modules(selection.whole), ALL_TASKS.where(module=path))


def _shared_path(leaves: list[Row]) -> str:
    """Levels that do not branch are shown as one."""
    levels = zip(*(leaf["module"].split("/") for leaf in leaves), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _summed(leaves: list[Row], name: str, path: str) -> Row:
    row: Row = {"module": name, "path": path, "own": len(leaves) == 1, "source": leaves[0]["source"]}
    for key in ("count", "total_ns", "share", "backward_ns"):
        known = [leaf[key] for leaf in leaves if leaf[key] is not None]
        row[key] = sum(known) if known else None
    mean_ns = round(row["total_ns"] / row["count"]) if row["count"] and row["total_ns"] is not None else None
    longest = max(leaves, key=lambda leaf: leaf["longest"][0] or 0)["longest"]
    return row | {"mean_ns": mean_ns, "longest_task_id": longest[1]}


def _table(leaves: list[Row], rows: list[Row], *further: Column) -> Table:
    columns = (
        Column("module", "Module"),
        *_TOTALS,
        Column("backward_ns", "Backward", Unit.NS, any(leaf["backward_ns"] for leaf in leaves), "the backward part"),
        Column("source", "From", meaning="an nn.Module, a scope, a user's range or the launching operator"),
        *further,
    )
    return list_table(columns, rows).sorted("share")
