"""A kernel's drawings: how busy each pipe was, and each memory path's bytes, rate and share of its peak."""

from collections.abc import Mapping

from rich.text import Text

from opscope_engine.analysis.kernel.cores import PIPES, Bound
from opscope_engine.analysis.kernel.paths import Flow, Traffic
from opscope_engine.core.units import percent, size, three_digits
from opscope_engine.platforms.memory_paths import L2_TRAFFIC
from opscope_tui.present.bars import bar
from opscope_tui.present.text import LABEL_WIDTH, Part, fit, joined, labelled, line, side_by_side

Ratios = Mapping[str, Mapping[str, float]]
"""By side and pipe."""

_LEAST_RATIO = 0.005
_NAME_WIDTH = 8
_TEXT_WIDTH = _NAME_WIDTH + len(" 100.0% ◀ busiest")
_MOST_BAR_WIDTH = 40

_EDGE_WIDTH = 31
# A rare path is drawn only once it matters.
_LEAST_RARE_SHARE = 0.005


def _shown(ratios: Mapping[str, float]) -> dict[str, float]:
    return {pipe: ratio for pipe, ratio in ratios.items() if ratio >= _LEAST_RATIO}


def _mark(side: str, pipe: str, bound: Bound | None) -> str:
    return "" if not bound or (side, pipe) != bound[:2] else " ◀ busiest" if bound.weak else " ◀ limit"


def pipe_bars(sides: Ratios, bound: Bound | None, width: int) -> list[Text]:
    """A line for each pipe that did anything. Two sides stand next to each other, under their names."""
    column_width = (width - LABEL_WIDTH) // max(len(sides), 1)
    bar_width = max(4, min(_MOST_BAR_WIDTH, column_width - _TEXT_WIDTH - 1))
    lines: list[Text] = []
    for place, (side, ratios) in enumerate(sides.items()):
        column = [line((f"on {side} cores", "muted"))] if len(sides) > 1 else []
        for pipe, ratio in _shown(ratios).items():
            drawn, mark = (bar(ratio, bar_width), PIPES[pipe]), (_mark(side, pipe, bound), "title")
            column.append(line(fit(pipe, _NAME_WIDTH), drawn, f"{percent(ratio):>7}", mark))
        label = [line(("pipes" if len(sides) > 1 else f"{side} pipes", "muted"))]
        lines = side_by_side(lines or label, column, LABEL_WIDTH + place * (bar_width + _TEXT_WIDTH + 1))
    return lines


def brief_pipe_lines(sides: Ratios, bound: Bound | None, width: int) -> list[Text]:
    """A line for each side, busiest pipe first."""
    lines = []
    for side, ratios in sides.items():
        pipes = (
            line((pipe, PIPES[pipe]), f" {percent(ratio, 0)}", (_mark(side, pipe, bound)[:2], "title"))
            for pipe, ratio in sorted(_shown(ratios).items(), key=lambda item: -item[1])
        )
        lines += labelled(f"{side} pipes", joined(pipes, "  "), width, most=1)
    return lines


def _figures(flow: Flow) -> str:
    figures = [f"{flow.gb_s:,.{0 if flow.gb_s >= 9.95 else 1}f} GB/s{'/core' if flow.path.side else ''}"]
    if flow.bytes is not None:
        amount, unit = size(flow.bytes).split()
        figures.insert(0, f"{three_digits(float(amount.replace(',', '')))} {unit}")
    return " ".join(figures if flow.share is None else [*figures, percent(flow.share, 0)])


class _Drawing:
    def __init__(self, traffic: Traffic) -> None:
        self._flows = {(path.source, path.target): flow for path, flow in traffic.flows.items()}
        self._busiest = traffic.busiest

    def has(self, *paths: tuple[str, str], least_share: float = 0) -> bool:
        return any(path in self._flows and (self._flows[path].share or 0) >= least_share for path in paths)

    def edge(self, source: str, target: str, *, leftwards: bool = False) -> Text:
        """The busiest path has a heavy line, and a path that was not counted has no figures."""
        flow = self._flows.get((source, target))
        is_busiest = flow is not None and flow is self._busiest
        stroke, role = ("═", "warning") if is_busiest else ("─", "muted")
        figures = f" {_figures(flow)} " if flow else ""
        rest = stroke * (_EDGE_WIDTH - len(figures) - 2)
        start, end = ("◀", f"{rest}{stroke}") if leftwards else (stroke, f"{rest}▶")
        return line((start, role), (figures, "warning" if is_busiest else ""), (end, role))

    def branches(self) -> list[tuple[bool, Text]]:
        """What hangs on L2. Each line says whether it is joined to L2, or only goes on with the one above."""
        lines: list[tuple[bool, tuple[Part, ...]]] = []
        edge, cube = self.edge, ("cube", "cube")
        if self.has(("L1", "L0A"), ("L1", "L0B")):
            lines.append((True, (edge("L2", "L1"), " L1 ┬", edge("L1", "L0A"), " L0A ┐")))
            lines.append((False, (" " * (_EDGE_WIDTH + 4), "└", edge("L1", "L0B"), " L0B ┤")))
            feed = line((" ◀" + "─" * (_EDGE_WIDTH - 5), "muted"), " ", cube, (" ───┘", "muted"))
            lines.append((True, (edge("L0C", "L2", leftwards=True), " L0C", feed)))
        else:
            lines += [(True, (edge("L2", "L1"), " L1"))] if self.has(("L2", "L1")) else []
            lines += [(True, (edge("L0C", "L2", leftwards=True), " L0C"))] if self.has(("L0C", "L2")) else []
        if self.has(("L0C", "L1"), least_share=_LEAST_RARE_SHARE):
            lines.append((False, (" " * _EDGE_WIDTH, " L0C ", edge("L0C", "L1"), " L1")))
        if self.has(("L1", "L2"), least_share=_LEAST_RARE_SHARE):
            lines.append((True, (edge("L1", "L2", leftwards=True), " L1", ("  an estimate", "muted"))))
        for outer, inner, leftwards in ((("L2", "UB"), ("UB", "vec"), False), (("UB", "L2"), ("vec", "UB"), True)):
            unit = line("  ", edge(*inner, leftwards=leftwards), (" vec", "vector")) if self.has(inner) else ""
            lines += [(True, (edge(*outer, leftwards=leftwards), " UB", unit))] if self.has(outer, inner) else []
        return [(is_joined, line(*parts)) for is_joined, parts in lines]

    def lines(self) -> list[Text]:
        lines = []
        if self.has(("GM", "L2")):
            lines.append(line("GM ", ("─", "muted"), self.edge("GM", "L2"), " L2  ", self.edge("L2", "GM"), " GM"))
        branches = self.branches()
        last = max((place for place, (is_joined, _) in enumerate(branches) if is_joined), default=0)
        for place, (is_joined, text) in enumerate(branches):
            if place == 0:
                trunk = "┬" if last else "─"
            else:
                trunk = " " if place > last else "└" if place == last else "├" if is_joined else "│"
            lines.append(line("   " if place else "L2 ", (trunk, "muted"), text))
        return lines


def path_lines(traffic: Traffic, width: int) -> list[Text]:
    """Empty where no path was counted."""
    lines, facts = _Drawing(traffic).lines(), list[Part]()
    if traffic.read_hit_rate is not None:
        facts.append(f"{percent(traffic.read_hit_rate, 0)} of reads hit L2")
    if l2 := traffic.flows.get(L2_TRAFFIC):
        facts.append((f"L2 in all {_figures(l2)}", "warning" if l2 is traffic.busiest else ""))
    if traffic.busiest:
        facts.append(("% of peak", "muted"))
    while len(facts) > 1 and len(labelled("memory", joined(facts), width)) > 1:
        facts.pop()
    return labelled("memory", joined(facts), width) + lines if facts else lines
