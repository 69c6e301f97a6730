"""A change between two runs in the model's terms."""

from opscope_engine.analysis.diff.model import ModelChange
from opscope_engine.analysis.model.breakdown import part_name
from opscope_engine.core.units import Unit, formatted
from opscope_engine.store.table import Row, Table
from opscope_tui.present.document import Block, Heading, Rows
from opscope_tui.present.model.words import layer_count, layer_name

_NAMED_SHARE = 0.1
_MOST_NAMED = 3


def change_sentences(change: ModelChange | None) -> list[str]:
    """`By part: attention +4.1 ms, MLP +0.9 ms. By phase: backward +3.5 ms, forward +1.5 ms.`"""
    if not change:
        return []
    if change.apart:
        groups = {
            f"A {phase['phase']} step, {formatted(phase['change_ns'], Unit.NS_CHANGE)}": [
                row for row in change.phase_parts if row["phase"] == phase["phase"]
            ]
            for phase in change.phases
            if phase["base_ns"] and phase["new_ns"]
        }
    else:
        groups = {"By part": list(change.parts), "By phase": list(change.phases)}
    sentences = [f"{lead}: {largest}." for lead, rows in groups.items() if (largest := _largest(rows))]
    if change.layer:
        sentences.append(f"Most of it is in {layer_name(*change.layer)}.")
    base, new = change.base, change.new
    before, after = (", ".join(one.phase for one in side.times) for side in change.sides)
    if before != after:
        sentences.insert(0, f"The runs do different work: {before} → {after}.")
    if base.layers != new.layers and not (base.may_have_more_layers or new.may_have_more_layers):
        sentences.append(f"The models differ: {layer_count(base)} → {layer_count(new)}.")
    if base.tokens and new.tokens and base.tokens != new.tokens:
        sentences.append(f"The tokens in a pass differ: {base.tokens:,} → {new.tokens:,}.")
    return [" ".join(sentences)] if sentences else []


def _largest(rows: list[Row]) -> str:
    if len(rows) < 2:
        return ""
    rows = sorted(rows, key=lambda row: -abs(row["change_ns"]))
    least_ns = _NAMED_SHARE * abs(rows[0]["change_ns"])
    return ", ".join(_named(row) for row in rows[:_MOST_NAMED] if abs(row["change_ns"]) > least_ns)


def _named(row: Row) -> str:
    name = part_name(row.get("part") or row["phase"])
    waits = 2 * row["communication_change_ns"] / row["change_ns"] > 1
    return f"{name} {formatted(row['change_ns'], Unit.NS_CHANGE)}" + (" (mostly communication)" if waits else "")


def change_tables(change: ModelChange) -> dict[str, Table]:
    """The tables that say something, by what they group by."""
    tables = {"part": change.parts, "phase": change.phases, "phase and part": change.phase_parts}
    if len(change.phases) == 1 and len(change.parts):
        return {"part": change.parts}
    return {by: table for by, table in tables.items() if len(table)}


def change_scope(change: ModelChange, per_step: bool) -> str:
    return ", in each phase's median step" if change.apart else ", per step" if per_step else ""


def change_blocks(change: ModelChange, per_step: bool) -> list[Block]:
    blocks: list[Block] = []
    for by, table in list(change_tables(change).items())[:2]:
        if any(row["change_ns"] for row in table):
            blocks += [Heading(f"Task time by {by}{change_scope(change, per_step)}"), Rows(table, len(table))]
    return blocks
