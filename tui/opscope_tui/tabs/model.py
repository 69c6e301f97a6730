"""The Model tab: from a step's phases, parts and layers to the typical layer, and on to its launches."""

from collections.abc import Callable, Sequence, Sized
from functools import partial
from itertools import product
from typing import Any

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.analysis.operators import operators
from opscope_engine.analysis.structure.breakdown import (
    class_totals,
    part_name,
    phase_table,
    serving_step_table,
    time_table,
)
from opscope_engine.analysis.structure.labels import model_tasks
from opscope_engine.analysis.structure.spans import longest_span
from opscope_engine.analysis.structure.summary import ModelSummary, model_summary, selection_of
from opscope_engine.analysis.structure.times import ModelTimes
from opscope_engine.analysis.structure.typical_layer import TypicalLayer, typical_layer
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row, list_table
from opscope_tui.page import Content, Page, Spot
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.grid import table_lines
from opscope_tui.present.model.blocks import turns_detail, typical_sentence
from opscope_tui.present.model.figures import (
    TALL_ROWS,
    layer_excess_ns,
    layer_legend,
    layer_lines,
    layer_listing,
    summary_lines,
    time_listing,
    typical_listing,
)
from opscope_tui.present.model.words import evidence, step_name
from opscope_tui.present.text import Draw, Room, blank_if, labelled_facts, line, nothing, wrapped
from opscope_tui.tabs.ops import launches_page, longest_launch, operators_page
from opscope_tui.tabs.task import task_summary

_IN_ORDER = ("embedding", "attention", "mlp", "moe", "norm", "head")
"""The parts that run the same tasks in every pass."""
_BRIEF = ("op_type", "count", "total_ns", "bound")
_MOST_OPERATORS = 40


def model_view(selection: Selection, turn: int = 0, title: str = "") -> Page | Unavailable:
    """`b` goes round the tables that this model has."""
    summary = model_summary(selection)
    if isinstance(summary, Unavailable):
        return summary
    if isinstance(times := summary.times, Unavailable):
        totals = class_totals(selection)
        return Page("by class", _head(summary, totals), *time_listing(totals))
    offered: dict[str, tuple[object, Callable[[], Page]]] = {
        "part": (summary.structure.stacks, partial(_parts_page, summary, times)),
        "layer": (times.layers, partial(_layers_page, summary, times)),
        "class": (True, partial(_classes_page, summary)),
        "phase": (summary.phases.times[1:], partial(_phases_page, summary)),
        "step": (summary.serving and summary.serving.steps[1:], partial(_steps_page, summary)),
    }
    names = [name for name, (applies, _) in offered.items() if applies]
    by, following = names[turn % len(names)], names[(turn + 1) % len(names)]
    in_medians = ", in median steps" if summary.phases.apart and by in ("part", "class", "phase") else ""
    return replace(
        offered[by][1](),
        title=f"{title} by {by}{in_medians}".strip(),
        regroup=partial(model_view, selection, turn + 1, title) if following != by else None,
        regroup_hint=f"by {following}",
    )


def _head(summary: ModelSummary, table: Sized) -> Draw:
    def draw(room: Room) -> list[Text]:
        lines = summary_lines(summary, room)
        # The views' names and the table's header take a line each.
        return lines + blank_if(room.height >= TALL_ROWS or len(lines) + len(table) + 2 < room.height)

    return draw


def _parts_page(summary: ModelSummary, times: ModelTimes) -> Page:
    table = time_table(summary.phases, "part")
    largest = max(table, key=lambda row: (row["part"] in _IN_ORDER, row[table.columns[1].key] or 0))

    def holding(row: Row) -> Selection:
        """The typical step, unless only another phase's step runs the part."""
        having = [phase.selection for phase in summary.phases.times if row["part"] in phase.part_ns]
        return summary.step if row["part"] in times.part_ns else having[0]

    def detail(row: Row) -> Draw:
        turns = _turns(summary, part=row["part"]) if row["part"] in _IN_ORDER else []
        if not turns:
            return _operators(holding(row), part=row["part"])
        return turns_detail({f"{part_name(row['part'])}, {name}": typical for name, typical in turns})

    def open_part(row: Row) -> Content:
        if row["part"] in _IN_ORDER:
            return _typical_page(summary, part=row["part"])
        return operators_page(holding(row), model_tasks(summary.selection, part=row["part"]), row["part"])

    return Page(
        "",
        _head(summary, table),
        *time_listing(table),
        cursor=list(table).index(largest),
        detail=detail,
        detail_role="spare",
        open=open_part,
        locate=lambda row: _spot(holding(row), part=row["part"]),
    )


def _classes_page(summary: ModelSummary) -> Page:
    table, step = time_table(summary.phases, "class"), summary.selection if summary.phases.apart else summary.step
    return Page(
        "",
        _head(summary, table),
        *time_listing(table),
        detail=lambda row: _operators(step, **{"class": row["class"]}),
        open=lambda row: operators_page(step, model_tasks(step, **{"class": row["class"]}), row["class"]),
    )


def _phases_page(summary: ModelSummary) -> Page:
    table = phase_table(summary.phases)

    def open_phase(row: Row) -> Content:
        if summary.phases.apart:
            return model_view(row["selection"], title=f"median {row['phase']} step")
        return operators_page(row["selection"], model_tasks(row["selection"], phase=row["phase"]), row["phase"])

    return Page(
        "",
        _head(summary, table),
        *time_listing(table, with_share=not summary.phases.apart),
        detail=lambda row: _operators(row["selection"], phase=row["phase"]),
        open=open_phase,
        locate=lambda row: _spot(row["selection"], phase=row["phase"]),
    )


def _layers_page(summary: ModelSummary, times: ModelTimes) -> Page:
    def head(room: Room) -> list[Text]:
        tall = room.height >= TALL_ROWS
        strips = layer_lines(times, Room(room.width, 6 if tall else 2))
        step = step_name(summary.selection, summary.step)
        return [*strips, *blank_if(tall), line((f"In {step}:  ", "muted"), layer_legend(times))]

    table, cells = layer_listing(times)
    oddest = max(table, key=lambda row: row["odd"] and abs(row["total_ns"] - row["usual_ns"]))
    return Page(
        "",
        head,
        table,
        cells,
        cursor=list(table).index(oddest),
        detail=lambda row: _operators(summary.step, stack=row["stack"], layer=row["layer"]),
        open=lambda row: _typical_page(summary, stack=row["stack"], layer=row["layer"]),
        locate=lambda row: _spot(summary.step, stack=row["stack"], layer=row["layer"]),
    )


def _steps_page(summary: ModelSummary) -> Page:
    assert summary.serving
    selection = summary.selection
    return Page(
        "",
        _head(summary, summary.serving.steps),
        serving_step_table(summary.serving, selection.origin_ns),
        detail=lambda row: _operators(selection_of(selection, row["serving_step"])),
        open=lambda row: model_view(selection_of(selection, row["serving_step"]), title=f"{row['phase']} step"),
        locate=lambda row: Spot(span=row["serving_step"].span),
    )


def _operators(selection: Selection, **place: str | int | None) -> Draw:
    table = operators(selection, "type", model_tasks(selection, **place), extras=False)
    if isinstance(table, Unavailable):
        return nothing
    brief = list_table([column for column in table.columns if column.key in _BRIEF], table.page(0, _MOST_OPERATORS))
    return lambda room: table_lines(brief, room.width, room.height - 1, BOUND_CELLS)


def _spot(selection: Selection, **place: Any) -> Spot | None:
    span = longest_span(selection, **place)
    return span and Spot(span=span)


def typical_layer_view(selection: Selection) -> Content:
    summary = model_summary(selection)
    if isinstance(summary, Unavailable):
        return summary
    if not summary.structure.stacks:
        return Unavailable("No transformer layers were found. The Model view gives the time by phase and class.")
    return summary.times if isinstance(summary.times, Unavailable) else _typical_page(summary)


def _typical_page(
    summary: ModelSummary, stack: int | None = None, layer: int | None = None, part: str | None = None
) -> Page | Unavailable:
    """One phase of one stack at a time. `b` goes round the others."""
    subject = part_name(part) if part else "the typical layer" if layer is None else f"layer {layer}"
    turns = _turns(summary, stack, layer, part)
    return _turn_page(subject, turns) if turns else Unavailable("No task of a layer ran in that time.")


def _turns(
    summary: ModelSummary, stack: int | None = None, layer: int | None = None, part: str | None = None
) -> list[tuple[str, TypicalLayer]]:
    """The typical layer of each stack and phase, with its name. The typical step's phases come first."""
    several = len(summary.structure.stacks) > 1 and part not in ("embedding", "head")
    stacks = range(len(summary.structure.stacks)) if several and stack is None else [stack]
    own = summary.times.phase_ns if isinstance(summary.times, ModelTimes) else {}
    turns = []
    for number, phase in product(stacks, sorted(summary.phases.times, key=lambda phase: phase.phase not in own)):
        source = summary.step if phase.phase in own else phase.selection
        typical = typical_layer(source, number, layer=layer, part=part, phase=phase.phase)
        if isinstance(typical, TypicalLayer):
            turns.append((f"stack {number} {phase.phase}" if several else phase.phase, typical))
    return turns


def _turn_page(subject: str, turns: Sequence[tuple[str, TypicalLayer]]) -> Page:
    (name, typical), *others = turns
    excess_ns = list(map(layer_excess_ns, typical.tasks))
    sentence, whole = typical_sentence(typical), typical.selection.whole
    return Page(
        f"{subject}, {name}",
        lambda room: wrapped(sentence, room.width),
        *typical_listing(typical),
        cursor=excess_ns.index(max(excess_ns)),
        detail=lambda row: task_summary(whole, row["longest_task_id"], typical.launches(row)),
        open=lambda row: launches_page(whole, typical.launches(row), row["op_type"]),
        locate=longest_launch,
        regroup=partial(_turn_page, subject, [*others, turns[0]]) if others else None,
        regroup_hint=others[0][0] if others else "",
    )


def evidence_view(selection: Selection) -> Content:
    summary = model_summary(selection)
    if isinstance(summary, Unavailable):
        return summary
    facts = evidence(summary)
    return Page("", lambda room: labelled_facts(facts, room.width, most=12))
