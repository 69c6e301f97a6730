"""Steps side by side."""

from dataclasses import fields

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.core.units import counted, duration, listed
from opscope_engine.domain.activity import TimeSplit
from opscope_engine.domain.steps import FAST, SLOW, TYPICAL, WARM_UP
from opscope_engine.store.table import Column, Row, Table
from opscope_tui.present.bars import stacked_bar
from opscope_tui.present.grid import Cells, Drawn
from opscope_tui.present.split import split_bar, split_legend
from opscope_tui.present.text import joined, line

_MARK_ROLES = {TYPICAL: "good", WARM_UP: "warning", SLOW: "bad", FAST: "warning"}
_PHASES = (
    ("data_wait_ns", "data wait", "·", "idle"),
    ("forward_backward_ns", "forward to backward", "█", "compute"),
    ("tail_ns", "tail", "▒", "exposed"),
)
_MOST_LISTED = 8


def steps_sentence(steps: Table) -> Text:
    rows = list(steps)
    parts: list[str | tuple[str, str]] = [(counted(len(rows), "step"), "title")]
    parts += [f"typical: step {r['step']}, {duration(r['length_ns'])}" for r in rows if r["mark"] == TYPICAL]
    for mark in ("prefill", "mixed", WARM_UP, SLOW, FAST):
        if marked := [row["step"] for row in rows if row["mark"] == mark]:
            more = f" and {len(marked) - _MOST_LISTED:,} more" if len(marked) > _MOST_LISTED else ""
            parts.append((f"{mark}: {listed(marked[:_MOST_LISTED])}{more}", _MARK_ROLES.get(mark, "muted")))
    return joined(parts)


def with_bars(steps: Table) -> tuple[Table, Cells, Text]:
    """The table with each step's split drawn to one scale, and the legend. A step trace stands in for the split."""
    rows = list(steps)
    split_count, traced_count = (sum(row[key] is not None for row in rows) for key in ("window_ns", "tail_ns"))
    longest_ns = max(_drawn_ns(row, traced_count > split_count) for row in rows) or 1

    def split(row: Row, width: int) -> Text:
        if row["window_ns"] is None:
            return line(("no tasks", "muted"))
        return split_bar(TimeSplit(*(row[field.name] for field in fields(TimeSplit))), width, longest_ns)

    def phases(row: Row, width: int) -> Text:
        return stacked_bar([((row[key] or 0) / longest_ns, glyph, role) for key, _, glyph, role in _PHASES], width)

    cells = {
        "mark": Drawn(
            lambda row, _: line((row["mark"] or "", _MARK_ROLES.get(row["mark"], "muted"))),
            max(len(row["mark"] or "") for row in rows),
        )
    }
    if traced_count > split_count:
        cells["window_ns"] = Drawn(phases, 12, 60)
        legend = joined((line((glyph, role), (f" {label}", "muted")) for _, label, glyph, role in _PHASES), "  ")
    elif split_count:
        cells["window_ns"], legend = Drawn(split, 12 if traced_count else 22, 60), split_legend()
    else:
        return steps, cells, line()
    columns = (*steps.columns[:2], Column("window_ns", "Split"), *steps.columns[2:])
    return replace(steps, columns=columns), cells, legend


def _drawn_ns(row: Row, as_phases: bool) -> int:
    return sum(row[key] or 0 for key, *_ in _PHASES) if as_phases else row["window_ns"] or 0
