"""A model's time as tables: by part, by class, by phase, by layer and by a server's step."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import asdict

from opscope_engine.analysis.structure.labels import COLUMNS, PARTS
from opscope_engine.analysis.structure.serving import Serving
from opscope_engine.analysis.structure.summary import Phases, PhaseTime, odd_layers
from opscope_engine.analysis.structure.times import ModelTimes
from opscope_engine.core.units import Unit
from opscope_engine.query.profile import Selection
from opscope_engine.sequence.letters import read_kernel
from opscope_engine.store.table import Column, Row, Table, list_table

_TIME = Column("total_ns", "Time", Unit.NS, meaning="the sum of its tasks' durations, which may overlap")
_SHARE = Column("share", "Share", Unit.SHARE, shown=False)
_COMMUNICATION = Column("communication_ns", "Comm", Unit.NS, meaning="how much of its time is communication")


def time_table(phases: Phases, by: Literal["part", "class"]) -> Table:
    """Parts are in the model's order, and classes from the largest. Phases that are apart have no sum."""
    by_phase = {one.phase: one.part_ns if by == "part" else one.class_ns for one in phases.times}
    totals, communication = Counter[str](), Counter[str]()
    for one in phases.times:
        totals.update(by_phase[one.phase])
        communication.update(_communication_ns(one, by))
    keys = sorted(totals, key=PARTS.index) if by == "part" else [key for key, _ in totals.most_common()]
    rows: list[Row] = [{by: key} for key in keys]
    for row, key in zip(rows, keys, strict=True):
        if not phases.apart:
            row |= _figures("", totals[key], communication[key], totals.total())
        for one in phases.times:
            own_ns = by_phase[one.phase].get(key)
            row |= _figures(f"{one.phase}_", own_ns, _communication_ns(one, by).get(key, 0), one.total_ns)
    each = [Column(f"{phase}_total_ns", phase.capitalize(), Unit.NS) for phase in by_phase]
    if phases.apart:
        return list_table([COLUMNS[by], *each], rows)
    further = [*(each if each[1:] else ()), *([_COMMUNICATION] if by == "part" and communication.total() else ())]
    return list_table([COLUMNS[by], _TIME, _SHARE, *further], rows)


def class_totals(selection: Selection) -> Table:
    """By class, for a capture that has only the totals of its operators."""
    totals = Counter[str]()
    for kind, op_type, total_ns in selection.rows("SELECT kind, op_type, total_ns FROM op_totals WHERE total_ns > 0"):
        totals[str(read_kernel(kind, op_type).op_class)] += total_ns
    rows = (
        {"class": name} | _figures("", ns, ns if name == "communication" else 0, totals.total())
        for name, ns in totals.most_common()
    )
    return list_table([COLUMNS["class"], _TIME, _SHARE], rows)


def _communication_ns(phase: PhaseTime, by: str) -> Mapping[str, int]:
    return phase.communication_ns if by == "part" else {"communication": phase.class_ns.get("communication", 0)}


def _figures(prefix: str, total_ns: int | None, communication_ns: int, whole_ns: int) -> Row:
    figures = {
        "total_ns": total_ns,
        "share": None if total_ns is None else total_ns / (whole_ns or 1),
        "communication_ns": communication_ns or None,
        "communication_share": communication_ns / (whole_ns or 1),
    }
    return {prefix + name: value for name, value in figures.items()}


def phase_table(phases: Phases) -> Table:
    """Of phases that are apart, the share is of the longest."""
    whole_ns = (max if phases.apart else sum)(one.total_ns for one in phases.times)
    parts = sorted({part for one in phases.times for part in one.part_ns} - {"optimizer"}, key=PARTS.index)
    rows = [
        {"phase": one.phase, "selection": one.selection}
        | _figures("", one.total_ns, sum(one.communication_ns.values()), whole_ns)
        | {f"{part}_ns": one.part_ns.get(part) for part in parts}
        for one in phases.times
    ]
    communicates = any(row["communication_ns"] for row in rows)
    further = [*([_COMMUNICATION] if communicates else []), *map(_part_column, parts if parts != ["other"] else ())]
    return list_table([COLUMNS["phase"], _TIME, *further], rows)


def layer_table(times: ModelTimes) -> Table:
    parts = sorted({part for layer in times.layers for part in layer.part_ns}, key=PARTS.index)
    longest_ns = max(layer.total_ns for layer in times.layers)
    odd = {(one.layer.stack, one.layer.layer): f"odd: {one.part}" for one in odd_layers(times)}
    rows = [
        asdict(layer)
        | {f"{part}_ns": layer.part_ns.get(part) for part in parts}
        | {
            "of_longest": {part: ns / (longest_ns or 1) for part, ns in layer.part_ns.items()},
            "excess_share": layer.total_ns / layer.usual_ns - 1 if layer.usual_ns else None,
            "remark": odd.get((layer.stack, layer.layer), ""),
        }
        for layer in times.layers
    ]
    columns = [
        *([COLUMNS["stack"]] if any(layer.stack for layer in times.layers) else []),
        COLUMNS["layer"],
        _TIME,
        Column("excess_share", "vs usual", Unit.SHARE_CHANGE, meaning="against the median of its stack's layers"),
        *([Column("remark", "Remark")] if odd else []),
        *map(_part_column, parts),
        Column("tasks", "Tasks", Unit.COUNT),
    ]
    return list_table(columns, rows)


def part_name(part: str) -> str:
    return {"mlp": "MLP", "moe": "MoE"}.get(part, part)


def _part_column(part: str) -> Column:
    name = part_name(part)
    return Column(f"{part}_ns", name[0].upper() + name[1:], Unit.NS)


def serving_table(serving: Serving) -> Table:
    columns = (
        COLUMNS["phase"],
        Column("steps", "Steps", Unit.COUNT),
        Column("median_ns", "Median", Unit.NS, meaning="a step's latency, from its first task to its last"),
        Column("p99_ns", "p99", Unit.NS),
        Column("tokens_per_s", "Tokens/s", Unit.NUMBER, meaning="over its steps and the idle time after them"),
        Column("median_requests", "Batch", Unit.COUNT, meaning="the median of the requests in a step"),
        Column("median_tokens", "Tokens", Unit.COUNT, meaning="the median in a step"),
        Column("median_idle_ns", "Idle after", Unit.NS, meaning="the median wait for the next step's first task"),
        Column("total_ns", "Total", Unit.NS),
    )
    return list_table(columns, map(asdict, serving.phases))


def serving_step_table(serving: Serving, origin_ns: int) -> Table:
    columns = (
        Column("step", "Step", Unit.ID, shown=len({step.step for step in serving.steps}) > 1),
        COLUMNS["phase"],
        Column("latency_ns", "Latency", Unit.NS),
        Column("requests", "Batch", Unit.COUNT),
        Column("tokens", "Tokens", Unit.COUNT),
        Column("idle_after_ns", "Idle after", Unit.NS),
        Column("offset_ns", "At", Unit.NS),
        Column("prefill_requests", "Prefilling", Unit.COUNT),
        Column("decode_requests", "Decoding", Unit.COUNT),
    )
    rows = (
        asdict(step.batch)
        | {"step": step.step, "latency_ns": step.latency_ns, "idle_after_ns": step.idle_after_ns}
        | {"offset_ns": step.span.start_ns - origin_ns, "serving_step": step}
        for step in serving.steps
    )
    return list_table(columns, rows)
