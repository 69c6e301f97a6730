"""Matches the operators of two runs, and ranks them by their change in time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.diff.timing import StepSamples, timed_steps
from opscope_engine.analysis.operators import groupings
from opscope_engine.analysis.steps import marked_steps
from opscope_engine.core.units import Unit
from opscope_engine.platforms.collectives import collective_op_sql
from opscope_engine.platforms.op_classes import OpClass, op_class
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, Table, list_table

Matching = Literal["type", "name", "shape", "operator", "class"]

_SPREAD_IN_MADS = 3
"""About two standard deviations, and unlike them not widened by one slow launch."""
_LEAST_LAUNCHED_SHARE = 0.8

# Counters such as `_12_0_1` and `-op7`, and hashes, differ between two runs of the same program.
_GENERATED = r"_[0-9a-f]{16,}|([-_.:#]+(op)?\d+)+_*$|_+$"

_TYPE = f"regexp_replace(op_type, '{_GENERATED}', '', 'g')"
_NAME = f"""if(starts_with(name, op_type) AND regexp_full_match(name[length(op_type) + 1 :], '\\d+'), op_type,
    regexp_replace(name, '{_GENERATED}', '', 'g'))"""
_KEYS = {
    "type": _TYPE,
    "name": f"concat_ws('/', scope, coalesce({_NAME}, op_type))",
    "shape": f"concat_ws(' ', {_TYPE}, input_shapes)",
    "operator": "coalesce(launcher, 'no launch record')",
    "class": "op_type",
    "collective": f"coalesce(launcher, {collective_op_sql('op_type')}, {collective_op_sql('name')}, 'other')",
}

# torch_npu records its own call, such as `aclnnMm` or `MatMul`, as an operator inside the one that others share.
_LAUNCHER = "if({wraps} AND NOT contains(op.name, '::') AND holder.category = 'operator', holder.name, op.name)"
_LAUNCHER_JOINS = """
    LEFT JOIN host_spans op ON op.span_id = op_span_id LEFT JOIN host_spans holder ON holder.span_id = op.parent_id"""
# One kernel serves many ops, as NCCL's `SendRecv` does an all-to-all. The call that launched it says which.
_COLLECTIVE_JOIN = "LEFT JOIN (SELECT task_id, min(op) AS called FROM collectives GROUP BY ALL) USING (task_id)"

_FIGURES = (
    Column("change_ns", "Change", Unit.NS_CHANGE, adds_up=True),
    Column("change_share", "%", Unit.SHARE_CHANGE),
    Column("remark", "Why"),
    Column("base_ns", "Base", Unit.NS),
    Column("new_ns", "New", Unit.NS),
    Column("base_calls", "Base calls", Unit.NUMBER),
    Column("new_calls", "New calls", Unit.NUMBER),
    Column("base_call_ns", "Base/call", Unit.NS),
    Column("new_call_ns", "New/call", Unit.NS),
    Column("from_calls_ns", "From calls", Unit.NS_CHANGE, meaning="the part due to more or fewer calls"),
    Column("from_speed_ns", "From speed", Unit.NS_CHANGE, meaning="the part due to the time of a call"),
    Column("noise", "Noise", shown=False, meaning="whether the steps or launches vary enough to explain it"),
    Column("op_type", "Type", shown=False),
)


class _Side(Struct, frozen=True):
    """One operator in one run, in a step or in the whole capture."""

    total_ns: int = 0
    calls: float | None = 0
    spread_ns: int | None = None
    """How much its launches vary, where there are no steps to compare."""
    by_step_ns: Sequence[int] | None = None
    bound: str | None = None
    unit: str | None = None
    op_type: str | None = None

    @property
    def call_ns(self) -> int | None:
        return round(self.total_ns / self.calls) if self.calls else None


def matchings(base: Selection, new: Selection) -> list[Matching]:
    """The ways in which these runs can be matched, the best first."""
    alike: list[Matching] = [by for by in groupings(base) if by in groupings(new)]
    launched = min(map(_launched_share, (base, new)))
    general: list[Matching] = ["class", "operator"] if launched else ["class"]
    # Operators have the same names only within one framework.
    frameworks = {side.platform.runtime.framework or side.facts.runtime for side in (base, new)}
    if launched >= _LEAST_LAUNCHED_SHARE and len(frameworks) == 1:
        general.reverse()
    types = [{row[0] for row in side.rows("SELECT DISTINCT op_type FROM op_totals")} for side in (base, new)]
    return alike + general if types[0] & types[1] and not chips_differ(base, new) else general + alike


def chips_differ(base: Selection, new: Selection) -> bool:
    """Different chips run different kernels for the same work. One with no recorded name may be the other."""
    names = {base.device.chip.name, new.device.chip.name} - {None}
    return base.facts.accelerator != new.facts.accelerator or len(names) > 1


def _launched_share(selection: Selection) -> float:
    """The share of the compute time whose launching operator is known."""
    known = "SELECT sum(dur_ns) FILTER (op_span_id IS NOT NULL) / sum(dur_ns) FROM tasks WHERE kind = 'compute'"
    return selection.value(known) or 0.0


def operator_changes(
    base: Selection, new: Selection, by: Matching, *, per_step: bool, op_type: str | None = None
) -> Table:
    """Compute and copies, the largest change first. `op_type` keeps one type alone."""
    sides = (_operators(side, by, per_step) for side in (base, new))
    rows = [row for row in _changes(*sides) if op_type in (None, row["op_type"])]
    return list_table((Column("operator", by.capitalize()), *_FIGURES), rows)


def collective_changes(base: Selection, new: Selection, *, per_step: bool) -> Table:
    sides = (_operators(side, "collective", per_step) for side in (base, new))
    return list_table((Column("operator", "Collective"), *_FIGURES), _changes(*sides))


def _changes(base: dict[str, _Side], new: dict[str, _Side]) -> list[Row]:
    rows = [_change(key, base.get(key), new.get(key)) for key in base | new]
    return sorted(rows, key=lambda row: (-abs(row["change_ns"]), -row["new_ns"], row["operator"]))


def _change(key: str, base: _Side | None, new: _Side | None) -> Row:
    before, after = base or _Side(), new or _Side()
    change_ns = after.total_ns - before.total_ns
    from_calls_ns = None
    if before.calls is not None and after.calls is not None:
        from_calls_ns = round((after.calls / before.calls - 1) * before.total_ns) if before.calls else change_ns
    noise = bool(base and new and change_ns) and not from_calls_ns and _is_noise(before, after)
    return {
        "operator": key,
        "op_type": after.op_type or before.op_type,
        "change_ns": change_ns,
        "change_share": change_ns / before.total_ns if before.total_ns else None,
        "remark": ", ".join(_remarks(base, new, noise)),
        "noise": noise,
        "base_ns": before.total_ns,
        "new_ns": after.total_ns,
        "base_calls": before.calls,
        "new_calls": after.calls,
        "base_call_ns": before.call_ns,
        "new_call_ns": after.call_ns,
        "from_calls_ns": from_calls_ns,
        "from_speed_ns": None if from_calls_ns is None else change_ns - from_calls_ns,
    }


def _is_noise(base: _Side, new: _Side) -> bool:
    """Launches are judged by the base run's spread alone, so that an erratic new run cannot hide a change."""
    if base.by_step_ns or new.by_step_ns:
        by_step_ns = base.by_step_ns or [base.total_ns], new.by_step_ns or [new.total_ns]
        return StepSamples(*by_step_ns, new.total_ns > base.total_ns).noise
    return abs(new.total_ns - base.total_ns) <= (base.spread_ns or 0)


def _remarks(base: _Side | None, new: _Side | None, noise: bool) -> list[str]:
    if base is None or new is None:
        return ["new" if new else "vanished"]
    remarks = ["noise"] if noise else []
    if base.unit and new.unit and base.unit != new.unit and "AI_CPU" in (base.unit, new.unit):
        remarks.append("to AI CPU" if new.unit == "AI_CPU" else "off AI CPU")
    if base.calls and new.calls and base.calls != new.calls:
        remarks.append(f"calls {base.calls:,.6g}→{new.calls:,.6g}")
    if not noise and base.call_ns and new.call_ns and round(ratio := new.call_ns / base.call_ns, 2) != 1:
        remarks.append(f"each ×{ratio:.2f}")
    if base.bound and new.bound and base.bound != new.bound:
        remarks.append(f"{base.bound}→{new.bound}")
    return remarks


def _operators(selection: Selection, by: Matching | Literal["collective"], per_step: bool) -> dict[str, _Side]:
    """Names are cleaned once for each variant (a name with its shapes), and never for each task."""
    # Totals cover the whole capture, whichever step is chosen.
    steps = timed_steps(selection if selection.has("tasks") else selection.whole) if per_step else []
    source = _source(selection, by, per_step)
    variants = selection.records(f"""
        SELECT variant, {_KEYS[by]} AS key, op_type, launcher, bound, unit FROM (
            SELECT variant, name, op_type, scope, input_shapes, launcher, bound, unit, sum(dur_ns) AS total_ns
            FROM ({source}) GROUP BY ALL)
        ORDER BY total_ns DESC, key, bound, unit""")
    if not variants:
        return {}
    key_of = {row["variant"]: _class_of(row) if by == "class" else row["key"] for row in variants}
    # An operator's bound and unit are those of its largest variant.
    largest = {key_of[row["variant"]]: row for row in reversed(variants)}
    keys = {"variant": np.array(list(key_of), np.uint64), "key": np.array(list(key_of.values()), object)}
    keyed = f"({source}) JOIN keys USING (variant)"
    repeated = len(steps) > 1 and selection.has("tasks")
    unlike = marked_steps(selection.whole).unlike_typical
    figures = _across_steps(keyed, steps, unlike) if repeated else _across_launches(keyed, len(steps) or 1)
    return {
        key: _Side(ns, calls, spread_ns, by_step_ns, *(largest[key][trait] for trait in ("bound", "unit", "op_type")))
        for key, ns, calls, spread_ns, by_step_ns in selection.rows(figures, using={"keys": keys})
    }


def _class_of(variant: Row) -> str:
    """The class of the launching operator, which tells most. But a memset that a matmul launches is no matmul."""
    if (own := op_class(variant["op_type"] or "")) in (OpClass.FILL, OpClass.COPY):
        return str(own)
    classes = (op_class(name) for name in (variant["launcher"], variant["op_type"]) if name)
    return str(next((found for found in classes if found != OpClass.OTHER), OpClass.OTHER))


def _source(selection: Selection, by: str, per_step: bool) -> str:
    """A row for each task, or for each operator where there are only totals."""
    kinds = f"kind {'=' if by == 'collective' else '!='} 'communication'"
    if not selection.has("tasks"):
        rows = f"""
            SELECT name, op_type, scope, unit, calls, coalesce(total_ns, mean_ns) AS dur_ns,
                NULL AS input_shapes, NULL AS launcher, NULL AS bound
            FROM op_totals WHERE coalesce({kinds}, {by != "collective"})"""
    else:
        launcher, joins = "NULL", ""
        if by in ("operator", "class"):
            launcher, joins = _LAUNCHER.format(wraps=selection.platform.runtime.wraps_launches), _LAUNCHER_JOINS
        elif by == "collective":
            launcher, joins = "called", _COLLECTIVE_JOIN
        rows = f"""
            SELECT task.name, op_type, task.scope, unit, 1 AS calls, task.dur_ns, task.input_shapes, bound, task.step,
                {launcher} AS launcher
            FROM selected task {joins} WHERE {kinds} AND {"task.step IS NOT NULL" if per_step else "true"}"""
    return f"SELECT *, hash(name, op_type, scope, input_shapes, launcher) AS variant FROM ({rows})"


def _across_steps(keyed: str, steps: list[int], unlike: list[int]) -> str:
    """The median step, which a warm-up does not move; the mean for an operator that most steps lack."""
    return f"""
        WITH sums AS (SELECT key, step, sum(dur_ns)::BIGINT AS ns, count(*) AS calls FROM {keyed} GROUP BY ALL),
        every_step AS (
            SELECT key, step, coalesce(ns, 0) AS ns, coalesce(calls, 0) AS calls
            FROM (SELECT DISTINCT key FROM sums) CROSS JOIN unnest({steps}) steps(step)
            LEFT JOIN sums USING (key, step))
        SELECT key, if(quantile_disc(calls, 0.5) > 0, quantile_disc(ns, 0.5), avg(ns))::BIGINT,
            if(quantile_disc(calls, 0.5) > 0, quantile_disc(calls, 0.5), avg(calls)),
            NULL, list(ns) FILTER (NOT list_contains({unlike}::INTEGER[], step))
        FROM every_step GROUP BY key"""


def _across_launches(keyed: str, steps: int) -> str:
    """Launches are only expected to agree within a variant, so the spread is summed over variants."""
    return f"""
        SELECT key, (sum(ns) / {steps})::BIGINT, sum(calls) / {steps},
            ({_SPREAD_IN_MADS} * sum(spread_ns) / {steps})::BIGINT, NULL
        FROM (
            SELECT key, coalesce(sum(dur_ns), 0) AS ns, sum(calls) AS calls, count(*) * mad(dur_ns) AS spread_ns
            FROM {keyed} GROUP BY key, variant)
        GROUP BY key"""
