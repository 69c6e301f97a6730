"""Steps side by side: which is typical, which stand out, and what is different in one."""

from dataclasses import fields

from msgspec.structs import replace

from opscope_engine.analysis.communication import communication_summary
from opscope_engine.analysis.idle import idle_summary
from opscope_engine.analysis.structure.serving import prefill_steps
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import Unit
from opscope_engine.domain.activity import TimeSplit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.steps import Steps, StepSource
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, Table, list_table

_PHASES = (
    Column("data_wait_ns", "Data gap", Unit.NS, meaning="before it, so part of the previous step's length"),
    Column("forward_backward_ns", "Fwd to bwd", Unit.NS, meaning="from the forward pass to the backward pass's end"),
    Column("tail_ns", "Tail", Unit.NS, meaning="from the end of the backward pass to the step's end"),
)
_SPLIT = (
    Column("compute_ns", "Compute", Unit.NS),
    Column("exposed_communication_ns", "Exposed comm", Unit.NS),
    Column("idle_ns", "Idle", Unit.NS),
    Column("exposed_copy_ns", "Exposed copy", Unit.NS),
)


@remembered
def marked_steps(whole: Selection) -> Steps:
    """The device's steps, in which a server's prefill passes for no warm-up and no outlier."""
    steps = whole.device.steps
    may_differ = len(steps.marks) > 1 or (steps.source is StepSource.SERVING_RANGES and len(steps) > 1)
    return replace(steps, prefills=prefill_steps(whole)) if may_differ else steps


@remembered
def step_rows(selection: Selection) -> list[Row]:
    """A row for every step of the device."""
    steps = marked_steps(selection.whole)
    traced = selection.records("FROM step_phases") if selection.has("step_phases") else []
    phases = {row["step"]: {column.key: row[column.key] for column in _PHASES} for row in traced}
    no_phases = dict.fromkeys(column.key for column in _PHASES)
    typical_ns = steps.typical and steps.typical.length_ns
    no_time = dict.fromkeys(field.name for field in fields(TimeSplit))
    return [
        {
            "step": step.step,
            "length_ns": step.length_ns,
            "mark": steps.marks.get(step.step),
            "change": step.length_ns / typical_ns - 1 if typical_ns and step.length_ns is not None else None,
            **(vars(step.time) if step.time else no_time),
            **phases.get(step.step, no_phases),
        }
        for step in steps
    ]


def steady(asked: Selection) -> Selection:
    """A whole device from its first step after any costly warm-up. A chosen step or range stays as it is."""
    steps, window = asked.device.steps, asked.window
    if asked != asked.whole or not asked.has("tasks") or window is None:
        return asked
    warm_up = set(steps.warm_up and marked_steps(asked).warm_up)
    start_ns = min((span.start_ns for step, span in steps.windows.items() if step not in warm_up), default=None)
    return asked if start_ns is None or start_ns <= window.start_ns else asked.in_span(Span(start_ns, window.end_ns))


def step_table(selection: Selection) -> Table | Unavailable:
    rows = step_rows(selection.whole)
    if not rows:
        return selection.lacks("steps", "No steps were recorded.")
    columns = (
        Column("step", "Step", Unit.ID),
        Column("length_ns", "Length", Unit.NS),
        Column("mark", "Mark"),
        *(column for column in _PHASES if any(row[column.key] for row in rows)),
        Column("change", "Change", Unit.SHARE_CHANGE, len(rows) > 1, "against the typical step"),
        *(column for column in _SPLIT if any(row[column.key] for row in rows)),
    )
    return list_table(columns, rows)


def step_difference(selection: Selection, step: int, reference: int | None) -> Table:
    """Operators, collectives and gaps, by how much their time differs from the reference step's."""
    own = _contents(selection.in_step(step))
    other = {} if reference is None else _contents(selection.in_step(reference))
    rows: list[Row] = []
    for kind, name in own | other:
        (count, ns), (other_count, other_ns) = own.get((kind, name), (0, 0)), other.get((kind, name), (0, 0))
        rows.append(
            {"name": name, "kind": kind, "change_ns": ns - other_ns, "total_ns": ns, "count": count}
            | {"reference_ns": other_ns, "reference_count": other_count}
        )
    columns = [
        Column("name", "What"),
        Column("kind", "Kind", meaning="a collective's time is its exposed time"),
        Column("change_ns", "Change", Unit.NS_CHANGE),
        Column("total_ns", f"Step {step}", Unit.NS),
        Column("reference_ns", f"Step {reference}", Unit.NS),
        Column("count", "Count", Unit.COUNT),
        Column("reference_count", f"In {reference}", Unit.COUNT),
    ]
    if reference is None:
        columns = [column for column in columns if column.key in ("name", "kind", "total_ns", "count")]
    return list_table(columns, sorted(rows, key=lambda row: (-abs(row["change_ns"]), row["kind"], str(row["name"]))))


def _contents(selection: Selection) -> dict[tuple[str, str], tuple[int, int]]:
    """The count and time of each kind and name."""
    tasks = selection.rows("""
        SELECT if(kind = 'copy', 'copy', 'operator'), op_type, count(*), sum(dur_ns) FROM selected
        WHERE kind != 'communication' GROUP BY ALL""")
    contents = {(kind, name): (count, ns) for kind, name, count, ns in tasks}
    if not isinstance(communication := communication_summary(selection), Unavailable):
        contents |= {("collective", op): (t.count, t.exposed_ns or 0) for op, t in communication.by_op.items()}
    if not isinstance(idle := idle_summary(selection), Unavailable):
        contents |= {("gap", str(total.cause)): (total.gaps, total.idle_ns) for total in idle.causes}
    return contents
