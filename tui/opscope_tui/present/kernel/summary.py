"""The first screen of a kernel: what holds it back, its cores, its pipes and its memory paths."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.text import Text

from opscope_engine.advice.finding import SMALLER_SHARE, Advice
from opscope_engine.analysis.kernel.cores import Side, named_blocks
from opscope_engine.analysis.kernel.launches import Kernel
from opscope_engine.analysis.kernel.roof import Roof
from opscope_engine.analysis.kernel.study import Stall, Study, Wait
from opscope_engine.core.units import counted, duration, number, percent, three_digits
from opscope_tui.present.bars import shades
from opscope_tui.present.bounds import bound_name
from opscope_tui.present.kernel.drawings import brief_pipe_lines, path_lines, pipe_bars
from opscope_tui.present.text import (
    LABEL_WIDTH,
    Part,
    Room,
    blank_if,
    clipped,
    fit,
    fit_name,
    joined,
    labelled,
    line,
    wrapped,
)

_ROLE_OF_SIDE = {"cube": "cube", "vector": "vector"}


def length_in(kernel: Kernel) -> Callable[[int], str]:
    """How a time is written: in cycles, where the simulator named no clock."""
    return (lambda ns: f"{ns:,} cycles") if kernel.source == "cycles" else duration


def sentence(kernel: Kernel, advice: Advice | None = None) -> Text:
    """The largest finding, and then the bound."""
    cause = line((f"{advice.main[0].summary}. ", "title")) if advice and advice.main else line()
    if (bound := kernel.bound) is None:
        return line(cause, "Its bound is unknown: no pipe times were recorded.")
    busy = f"is {percent(bound.ratio, 0)} busy on the {bound.side} cores"
    if bound.weak:
        return line(cause, ("No pipe limits it", "warning"), f": the busiest, {bound.pipe}, {busy}.")
    name = bound_name(bound.name)
    return line(cause, (f"{name[0].upper()}{name[1:]}-bound", bound.name), f": {bound.pipe} {busy}.")


def identity(kernel: Kernel, width: int) -> Text:
    """The name gives way first."""
    chip, npu = kernel.chip, kernel.npu
    facts = joined(
        [
            None if kernel.launch is None else f"launch {kernel.launch}",
            (length_in(kernel)(kernel.dur_ns), "title") if kernel.dur_ns else None,
            "simulated" if kernel.is_simulated and kernel.name else kernel.core_kind,
            counted(kernel.block_dim, "block") if kernel.block_dim else None,
            chip.name or (npu and f"taken for a {npu.name}"),
            (f"{number(kernel.mhz)} of {number(chip.mhz)} MHz", "warning") if kernel.is_throttled else None,
        ]
    )
    return joined([fit_name(kernel.label, max(12, width - facts.cell_len - 3)).rstrip(), facts])


def _core_lines(kernel: Kernel, side: Side, width: int, rows: int) -> list[Text]:
    """A column for each core, as high as its time."""
    length, role = length_in(kernel), _ROLE_OF_SIDE.get(side.name, "compute")
    label = f"{side.name} cores"
    time = f"{'' if side.is_timed else '≥'}{length(side.longest_ns)}" if side.longest_ns else "not timed"
    longest = f"{len(side.cores)}, longest {time}" if side.longest_ns else f"{len(side.cores)}, {time}"
    if side not in kernel.working_sides:
        return labelled(label, (f"{longest}: little but start-up code", "muted"), width, most=1)
    if len(side.cores) == 1:
        return labelled(label, f"1, {time}", width)
    levels = side.levels(max(width - LABEL_WIDTH - len(longest) - 2, 8), kernel.sides[0].longest_ns)
    return [
        line(
            (fit("" if row < rows - 1 else label, LABEL_WIDTH), "muted"),
            (shades(min(level * rows - row, 1) for level in levels), role),
            "" if row < rows - 1 else f"  {longest}",
        )
        for row in reversed(range(rows))
    ]


def _balance_lines(kernel: Kernel, width: int) -> list[Text]:
    if not (side := kernel.main):
        return []
    facts: list[Part] = []
    if kernel.imbalance_ns and kernel.imbalance_ns >= SMALLER_SHARE * kernel.time_ns:
        facts.append(f"even work would save {length_in(kernel)(kernel.imbalance_ns)}")
    if side.waves > 1:
        facts.append((f"{side.waves} waves on {side.chip_cores} cores", "warning"))
    elif kernel.unused_cores_ns and side.chip_cores:
        facts.append((f"{counted(side.chip_cores - len(side.cores), 'core')} unused", "warning"))
    for word, cores in (("idle", side.idle), ("slow", side.slow)):
        facts += [(f"{word}: {named_blocks(side, cores)}", "warning")] if cores else []
    return labelled("balance", joined(facts), width, most=2) if facts else []


def roof_text(roof: Roof) -> str:
    rate = f"{'≤' if roof.is_estimate else ''}{three_digits(roof.tflops)} {roof.unit} TFLOPS"
    place = f" at {three_digits(roof.intensity)} FLOP/B" if roof.intensity else ""
    return f"{rate}{place}, {percent(roof.share, 0)} of the {roof.limit} roof" if roof.share else rate + place


def stall_text(stall: Stall, with_side: bool) -> str:
    whose = f"{stall.side} " if with_side and stall.pipe not in ("cube", "vec") else ""
    return f"{stall.conflict or f'{whose}{stall.pipe} waits'} {percent(stall.share, 0)}"


def wait_text(kernel: Kernel, wait: Wait) -> str:
    waits = f"{wait.pipe} waits for {wait.producer or 'a flag'} {counted(wait.calls, 'time')}"
    return f"{waits}, {length_in(kernel)(wait.time_ns)}, at {wait.place}"


class KernelSummary(NamedTuple):
    study: Study
    advice: Advice
    notes: Sequence[str] = ()

    @property
    def sentence(self) -> Text:
        return sentence(self.study.kernel, self.advice)

    def figure(self, room: Room) -> list[Text]:
        """In the most detail that fits."""
        choices = (self._lines(room.width, detail) for detail in (2, 1, 0))
        return next((lines for lines in choices if len(lines) <= room.height), None) or self._lines(room.width, 0)

    def _lines(self, width: int, detail: int) -> list[Text]:
        study, kernel = self.study, self.study.kernel
        cores = [text for side in kernel.sides for text in _core_lines(kernel, side, width, 1 + detail)]
        ratios = {side.name: side.ratios for side in kernel.working_sides if side.ratios}
        facts = labelled("roofline", roof_text(study.roof), width, 1) if study.roof else []
        if study.stalls:
            stalls = joined(stall_text(stall, len(ratios) > 1) for stall in study.stalls)
            facts += labelled("stalls", stalls, width, most=1 + detail // 2)
        for place, wait in enumerate(study.waits[: 1 + 2 * detail]):
            facts += labelled("" if place else "longest waits", wait_text(kernel, wait), width, most=1)
        parts = [
            [identity(kernel, width)],
            cores + _balance_lines(kernel, width),
            (pipe_bars if detail else brief_pipe_lines)(ratios, kernel.bound, width),
            path_lines(study.traffic, width),
            facts,
        ]
        gap = blank_if(detail == 2)
        return [text for part in parts if part for text in (*gap, *part)][len(gap) :]

    def screen(self, room: Room) -> list[Text]:
        """The sentence, the figure and the first findings, within the room."""
        head, tail = wrapped(self.sentence, room.width), self._fix_lines(room.width)
        if self.notes:
            head += labelled(counted(len(self.notes), "note"), (self.notes[0], "muted"), room.width, most=1)
        figure = self.figure(Room(room.width, room.height - len(head) - min(len(tail), 2)))
        tail = blank_if(len(head + figure + tail) < room.height) + tail
        return (head + figure + tail)[: max(room.height, len(head + figure))]

    def _fix_lines(self, width: int) -> list[Text]:
        length = length_in(self.study.kernel)
        texts = [
            line((f"{length(found.recoverable_ns):>8}", "accent"), "  ", found.summary) for found in self.advice.main
        ]
        return [
            clipped(line((fit("" if place else "fix first", LABEL_WIDTH), "muted"), text), width)
            for place, text in enumerate(texts or [line((self.advice.summary, "muted"))])
        ]
