"""A comparison of two runs, for the Diff tab and the `diff` command."""

from collections.abc import Sequence

from rich.text import Text

from opscope_engine.analysis.diff.comparison import Comparison, caveats
from opscope_engine.analysis.diff.model import ModelChange
from opscope_engine.analysis.diff.timing import PARTS, Change, TimeChange, change_table
from opscope_engine.analysis.structure.breakdown import part_name
from opscope_engine.core.units import Unit, duration, formatted, percent, size
from opscope_engine.store.table import Row, Table, list_table
from opscope_tui.present.document import Block, Heading, Item, Paragraph, Rows, page_only
from opscope_tui.present.illustrations import change_charts
from opscope_tui.present.model.words import layer_count, layer_name
from opscope_tui.present.sides import gate_paragraph, side_lines
from opscope_tui.present.text import Part, line

_SUBJECTS = {
    "typical step": "The typical step",
    "step": "The step",
    "busy time": "Busy time",
    "operator time": "Summed operator time",
}
_WHY_NOT_STEPS = {
    "busy time": "A run has no steps, so busy time is compared: the idle time of such a capture is arbitrary.",
    "operator time": "A run has only operator totals, so their sum is compared.",
}

_NAMED_SHARE = 0.1
_MOST_NAMED = 3


def change_sentence(time: TimeChange) -> Text:
    total, subject = time.total_ns, _SUBJECTS[time.basis]
    moved = sorted(time.parts_ns.items(), key=lambda part: -abs(part[1].difference))
    parts = [f"{PARTS[part]} {formatted(ns.difference, Unit.NS_CHANGE)}" for part, ns in moved if ns.difference]
    causes = f": {', '.join(parts)}" if parts else ""
    if not total.difference:
        return line((f"No change. {subject} is {duration(total.base)} in both runs", "title"), f"{causes}.")
    slower = total.difference > 0
    amount = duration(abs(total.difference)) if total.fraction is None else percent(abs(total.fraction))
    return line(
        (f"{subject} is ", "title"),
        (f"{amount} {'slower' if slower else 'faster'}", "title" if time.noise else "bad" if slower else "good"),
        f", {duration(total.base)} → {duration(total.new)}{causes}.",
        f" {noise}" if (noise := _noise_sentence(time)) else "",
    )


def _noise_sentence(time: TimeChange) -> str | None:
    if not (samples := time.samples):
        few = time.basis == "typical step"
        return "There are too few whole steps to tell that from chance." if few else None
    ranges = f"{_range(samples.new_ns)} against {_range(samples.base_ns)}"
    direction = "slower" if samples.slower else "faster"
    if samples.noise:
        return f"That may be noise: the new steps overlap the base ones, {ranges}."
    if not samples.separate:
        return f"The new steps are {direction} too often for chance: {ranges}."
    counts = f"{len(samples.new_ns):,} new and {len(samples.base_ns):,} base"
    doubt = "" if samples.significant else f" With only {counts}, capture more to be sure."
    return f"Every whole new step is {direction} than every base one: {ranges}.{doubt}"


def _range(lengths_ns: Sequence[int]) -> str:
    return " to ".join(dict.fromkeys(duration(pick(lengths_ns)) for pick in (min, max)))


def basis_notes(comparison: Comparison) -> list[str]:
    """Why the two sides are not simply two whole steps on one kind of chip."""
    time, notes = comparison.time, []
    if chips := comparison.chips:
        notes.append(f"The chips differ: {' → '.join(chips)}.")
    if time.trimmed:
        notes.append("One of the steps ends its capture, so both are measured to their last task.")
    return [*notes, _WHY_NOT_STEPS[time.basis]] if time.basis in _WHY_NOT_STEPS else notes


def doubts(comparison: Comparison) -> list[Text]:
    return [
        line((f"The {side} run is incomplete", "bad"), ", so these figures may mislead. Its notes say what is missing.")
        for side in comparison.incomplete
    ]


def memory_sentence(peak: Change) -> str:
    change = f" ({formatted(peak.fraction, Unit.SHARE_CHANGE)})" if peak.difference else ", unchanged"
    return f"Peak memory: {size(peak.base)} → {size(peak.new)}{change}."


def _gate(comparison: Comparison, limit_percent: float) -> Paragraph:
    if (failed := comparison.fails(limit_percent)) is None:
        sides = " and ".join(map(str.upper, comparison.incomplete))
        return Paragraph(f"Cannot judge: data is missing from {sides}.", "warning")
    time = comparison.time
    return gate_paragraph(_SUBJECTS[time.basis].lower(), time.total_ns, limit_percent, failed)


def diff_blocks(comparison: Comparison, most: int, limit_percent: float | None) -> list[Block]:
    if comparison.kernels:
        return _kernel_blocks(comparison, limit_percent)
    time = comparison.time
    per = ", per step" if time.per_step else ""
    blocks: list[Block] = [*map(Paragraph, doubts(comparison)), Paragraph(change_sentence(time))]
    if limit_percent is not None:
        blocks.append(_gate(comparison, limit_percent))
    blocks += map(Paragraph, model_sentences(comparison.model) + basis_notes(comparison))
    blocks += map(Item, side_lines(comparison.base, comparison.new))
    if time.parts_ns:
        parts = change_table("part", "Part", {PARTS[part]: change for part, change in time.parts_ns.items()}, "ns")
        blocks += [Heading(f"Time{per}"), page_only(lambda: change_charts(time)), Rows(parts)]
    blocks += model_change_blocks(comparison.model, time.per_step) if comparison.model else []
    blocks += _changed(f"Operators by {comparison.by}{per}", comparison.operators, most)
    blocks += _changed(f"Collectives{per}", comparison.collectives, most)
    if comparison.peak_memory_bytes:
        blocks += [Heading("Memory"), Paragraph(memory_sentence(comparison.peak_memory_bytes))]
    return blocks


def _kernel_blocks(comparison: Comparison, limit_percent: float | None) -> list[Block]:
    from opscope_tui.present.kernel import blocks

    sentences: list[Part] = [*doubts(comparison), *map(blocks.change_sentence, comparison.kernels)]
    gate = [] if limit_percent is None else [_gate(comparison, limit_percent)]
    details = blocks.change_blocks(comparison.base, comparison.new, comparison.kernels)
    return [*map(Paragraph, sentences), *gate, *map(Item, side_lines(comparison.base, comparison.new)), *details]


def note_blocks(comparison: Comparison) -> list[Block]:
    sides = (("Base", comparison.base), ("New", comparison.new))
    notes = [Item(f"{name}: {note}") for name, side in sides for note in caveats(side.profile)]
    return [Heading("Notes"), *notes] if notes else []


def _changed(title: str, table: Table, most: int) -> list[Block]:
    if not len(table):
        return []
    rows = [row for row in table if row["change_ns"] or row["remark"]]
    return [Heading(title), Rows(list_table(table.columns[:6], rows), most) if rows else Paragraph("No change.")]


def model_sentences(change: ModelChange | None) -> list[str]:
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


def model_tables(change: ModelChange) -> dict[str, Table]:
    """The tables that say something, by what they group by."""
    tables = {"part": change.parts, "phase": change.phases, "phase and part": change.phase_parts}
    if len(change.phases) == 1 and len(change.parts):
        return {"part": change.parts}
    return {by: table for by, table in tables.items() if len(table)}


def model_scope(change: ModelChange, per_step: bool) -> str:
    return ", in each phase's median step" if change.apart else ", per step" if per_step else ""


def model_change_blocks(change: ModelChange, per_step: bool) -> list[Block]:
    blocks: list[Block] = []
    for by, table in list(model_tables(change).items())[:2]:
        if any(row["change_ns"] for row in table):
            blocks += [Heading(f"Task time by {by}{model_scope(change, per_step)}"), Rows(table, len(table))]
    return blocks
