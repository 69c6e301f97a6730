"""The triage summary of one device, as the first screen and the report both give it."""

from typing import NamedTuple

from rich.text import Text

from opscope_engine.analysis.bounds import BoundSummary, bound_summary
from opscope_engine.analysis.completeness import Content, contents, missing_ranks
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import counted, listed, number, size
from opscope_engine.domain.activity import Activity, TimeSplit, UnitSplit
from opscope_engine.domain.captures import Stage
from opscope_engine.domain.summary import named_ranks
from opscope_engine.query.profile import Selection
from opscope_tui.present.bounds import bound_shares
from opscope_tui.present.split import split_lines, strip_lines, time_sentence, units_line
from opscope_tui.present.text import Part, joined, line


class Overview(NamedTuple):
    sentence: Text
    time: TimeSplit | None
    strip: tuple[Activity, Span] | None
    bounds: BoundSummary | None
    units: UnitSplit | None
    lacks: list[str]
    awaited: str | None
    """What is still being read, and what that may change."""

    def bars(self, width: int) -> list[Text]:
        return split_lines(self.time, width) if self.time else []

    def lanes(self, width: int) -> list[Text]:
        return strip_lines(*self.strip, width) if self.strip else []

    def by_label(self, *, brief: bool = False) -> dict[str, Part]:
        units = self.units
        facts = {
            "bound by": self.bounds and bound_shares(self.bounds),
            "AI CPU": units and (units.aicpu_only_ns or units.both_ns) and units_line(units, brief=brief),
            "not captured": self.lacks and (", ".join(self.lacks), "warning"),
            "still reading": self.awaited and (self.awaited, "warning"),
        }
        return {label: fact for label, fact in facts.items() if fact}


def overview(selection: Selection, *, explains_gaps: bool = True) -> Overview:
    time, window, bounds = selection.time, selection.window, bound_summary(selection)
    if time:
        sentence = time_sentence(selection, time, explains_gaps=explains_gaps)
    else:
        held = "Only the scheduler's costs" if selection.summary.has_only_costs else "Only totals"
        held = "No tasks" if selection.facts.unrecorded else held
        reason = f"{held} were recorded" if selection.step is None else f"Step {selection.step} has no tasks"
        sentence = line((f"{reason}, so how the time splits is unknown.", "title"))
    absent = missing_ranks(selection.profile)
    read = contents(selection.whole) if selection.profile.stage >= Stage.HOST else ()
    lacks = [content.name for content in read if not content.recorded]
    return Overview(
        sentence,
        time,
        (selection.activity, window) if window and selection.has("tasks") else None,
        bounds if isinstance(bounds, BoundSummary) else None,
        selection.units,
        [named_ranks(absent), *lacks] if absent else lacks,
        _awaited(selection),
    )


def _awaited(selection: Selection) -> str | None:
    profile, accelerator = selection.profile, selection.platform.accelerator
    if profile.stage < Stage.HOST:
        if selection.summary.is_read_whole:
            return "the model" if selection.device.steps else "the steps and the model"
        if not accelerator.records_copies and selection.facts.form == "csv":
            return "copies and host calls: any copies count as idle for now"
        counters = "counters and " if accelerator.has_pipe_counters else ""
        return f"{counters}the host's calls, so the steps and the split may still change"
    if profile.unloaded:
        return f"{counted(len(profile.unloaded), 'more rank')}, so the findings may still change"
    return None


def capture_facts(selection: Selection) -> dict[str, Part]:
    """What was captured, on what, and how."""
    profile, device, facts, chip = selection.profile, selection.device, selection.facts, selection.device.chip
    recorded: tuple[Content, ...] = contents(selection.whole)
    described: dict[str, Part] = {
        "path": str(profile.run.path),
        "source": f"{facts.runtime}, read from {facts.form}",
        "ranks": listed(d.rank for d in profile.devices if d.rank is not None),
        "steps": listed(step.step for step in device.steps),
        "chip": joined(
            [
                chip.name,
                counted(chip.cube_cores, selection.platform.accelerator.core_name) if chip.cube_cores else None,
                counted(chip.vector_cores, "vector core") if chip.vector_cores else None,
                f"{number(chip.mhz)} MHz" if chip.mhz else None,
                size(chip.memory_bytes) if chip.memory_bytes else None,
            ]
        ),
        "captured": ", ".join(content.name for content in recorded if content.recorded),
        "counters": counted(len(selection.summary.counters), "column") if selection.summary.counters else "",
        "settings": ", ".join(f"{name} {value}" for name, value in facts.settings.items()),
    }
    return {label: text for label, text in described.items() if text}
