"""The Diff tab, which takes the Overview's place when two runs are open."""

from functools import partial

from rich.text import Text

from opscope_engine.analysis.diff.comparison import Comparison, compare
from opscope_engine.analysis.diff.model import class_changes
from opscope_engine.analysis.diff.operators import Matching, matchings, operator_changes
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.page import Content, Page
from opscope_tui.present.diff import (
    basis_notes,
    change_sentence,
    doubts,
    memory_sentence,
    model_scope,
    model_sentences,
    model_tables,
)
from opscope_tui.present.sides import side_lines
from opscope_tui.present.text import Draw, Part, Room, line, paragraphs


def operators_diff_view(base: Selection, new: Selection, by: Matching | None = None) -> Page:
    comparison, offered = compare(base, new, by), matchings(base, new)
    finer: list[Matching] = [by for by in ("shape", "name") if by in offered and comparison.by == "type"]

    def open_type(row: Row) -> Page:
        table = operator_changes(base, new, finer[0], per_step=comparison.time.per_step, op_type=row["op_type"])
        return Page(f"{row['operator']} by {finer[0]}", table=table)

    return Page(
        f"by {comparison.by}{', per step' if comparison.time.per_step else ''}",
        _head(comparison),
        comparison.operators,
        fuller_head=lambda: _head(comparison, *model_sentences(comparison.model)),
        open=open_type if finer else None,
        regroup=partial(operators_diff_view, base, new, offered[(offered.index(comparison.by) + 1) % len(offered)]),
    )


def model_diff_view(base: Selection, new: Selection, turn: int = 0) -> Page | Unavailable:
    comparison = compare(base, new)
    if not (change := comparison.model):
        return Unavailable("These runs do not both have transformer layers, nor both several phases.")
    tables = list(model_tables(change).items())
    (by, table), (following, _) = tables[turn % len(tables)], tables[(turn + 1) % len(tables)]

    def open_place(row: Row) -> Content:
        place = {key: row[key] for key in ("phase", "part") if key in row}
        return Page(f"{' '.join(place.values())} by class", table=class_changes(change, **place))

    return Page(
        f"by {by}{model_scope(change, comparison.time.per_step)}",
        _head(comparison, *model_sentences(change)),
        table,
        open=open_place,
        regroup=partial(model_diff_view, base, new, turn + 1) if tables[1:] else None,
        regroup_hint=f"by {following}",
    )


def collectives_diff_view(base: Selection, new: Selection) -> Content:
    comparison = compare(base, new)
    if not len(comparison.collectives):
        return Unavailable("Neither run has a collective.")
    return Page("per step" if comparison.time.per_step else "", _head(comparison), comparison.collectives)


def _head(comparison: Comparison, *by_model: str) -> Draw:
    def draw(room: Room) -> list[Text]:
        memory = [memory_sentence(peak)] if (peak := comparison.peak_memory_bytes) else []
        sentences: list[Part] = [*doubts(comparison), change_sentence(comparison.time), *by_model]
        sentences += basis_notes(comparison) + memory
        return [*paragraphs(sentences, room.width), *side_lines(comparison.base, comparison.new, room.width), line()]

    return draw
