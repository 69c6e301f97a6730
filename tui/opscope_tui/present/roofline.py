"""Rates against the chip's peaks: as a line of an operator's detail, and as a log-log plot."""

import math
from collections.abc import Iterable

from msgspec import Struct
from rich.text import Text

from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.roofline.points import Point, Roofline, point_of, rates_of, roof_tflops
from opscope_engine.core.units import number, percent
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.present.bars import Cell, plot_rows
from opscope_tui.present.grid import Cells, Drawn
from opscope_tui.present.text import Draw, Room, clipped, fit, joined, labelled, line, wrapped

_Y_LABEL_WIDTH = 7
_MIN_PLOT_ROWS = 4
_MOST_DECADES = 5
"""A rate lower still is that of a tiny operator, which only waits for its launch."""


def _at_most(row: Row, figure: str) -> str:
    return f"≤{figure}" if row["flops_from"] == "upper bound" and figure[0].isdigit() else figure


RATE_CELLS: Cells = {
    "tflops": Drawn(lambda row, width: line(_at_most(row, number(row["tflops"])).rjust(width)), 10, right=True),
    "peak_share": Drawn(lambda row, width: line(_at_most(row, percent(row["peak_share"])).rjust(width)), 7, right=True),
}
"""For any table that has the rate columns: marks an upper bound beside the figure itself."""


def rates_text(row: Row) -> Text:
    parts = []
    if row["tflops"] is not None:
        of_peak = f", {_at_most(row, percent(row['peak_share']))} of {number(row['peak_tflops'])}"
        parts.append(f"{_at_most(row, number(row['tflops']))} TFLOPS{of_peak if row['peak_share'] else ''}")
    if row["gb_s"] is not None:
        of_peak = f", {percent(row['bandwidth_share'], 0)} of peak"
        parts.append(f"{number(row['gb_s'])} GB/s{of_peak if row['bandwidth_share'] else ''}")
    basis = {"counted": "FLOPs counted", "upper bound": "upper bound"}.get(row["flops_from"], "estimated")
    bound = row["estimated_bound"] and f"est. {row['estimated_bound']}-bound"
    return joined([*parts, bound, None if bound and basis == "estimated" else (basis, "muted")])


def rates_detail(selection: Selection, among: TaskFilter) -> Draw:
    rates = rates_of(selection, among)
    return lambda room: labelled("Rate", rates_text(rates), room.width) if rates else []


class _Axis(Struct, frozen=True):
    """A logarithmic scale. Its ends are exponents of ten."""

    low: float
    high: float
    cells: int

    @classmethod
    def around(cls, values: Iterable[float], cells: int) -> "_Axis":
        powers = [math.log10(value) for value in values]
        # A whole power of ten is always in range, so that there is a label.
        high = max(powers)
        return cls(min(high - 1, *(power for power in powers if power >= high - _MOST_DECADES)), high, cells)

    def cell(self, value: float) -> int:
        return round((math.log10(value) - self.low) / (self.high - self.low) * (self.cells - 1))

    def holds(self, value: float) -> bool:
        return 0 <= self.cell(value) < self.cells

    def nearest(self, value: float) -> int:
        return max(0, min(self.cell(value), self.cells - 1))

    def value(self, cell: int) -> float:
        return math.pow(10, self.low + (self.high - self.low) * cell / (self.cells - 1))

    def ticks(self, spacing: int) -> dict[int, str]:
        """Labels by cell, at least `spacing` cells apart."""
        every = math.ceil(spacing * (self.high - self.low) / (self.cells - 1))
        powers = range(math.floor(self.high), math.ceil(self.low) - 1, -every)
        return {self.cell(10.0**power): f"{10.0**power:g}" for power in powers}


def plot_lines(roofline: Roofline, row: Row, room: Room) -> list[Text]:
    """Every point under the roof of the chosen row's dtype, with that row marked and described.

    The axes do not follow the chosen row, so the plot holds still as the cursor moves.
    """
    if not roofline.points or room.width < 3 * _Y_LABEL_WIDTH:
        return wrapped(rates_text(row), room.width)
    rows = max(room.height - 2, _MIN_PLOT_ROWS)
    points, chosen = roofline.points, point_of(row)
    x = _Axis.around([*(point.intensity for point in points), *roofline.peaks.ridges], room.width - _Y_LABEL_WIDTH)
    y = _Axis.around([*(point.tflops for point in points), *roofline.peaks.all_tflops], rows)

    canvas = _roof(x, y, row["peak_tflops"], roofline.peaks.memory_gb_s)
    on_scale = [point for point in (*points, chosen) if point and x.holds(point.intensity) and y.holds(point.tflops)]
    canvas |= _marks(x, y, on_scale, ("○", "compute")) | _marks(x, y, filter(None, [chosen]), ("◆", "selected"))
    lead = "◆ " if chosen in on_scale else "◆ Off the scale: " if chosen else "Not plotted: "
    caption = clipped(line((lead, "accent"), rates_text(row)), room.width)
    for column, character in enumerate(" TFLOPS"):
        canvas.setdefault((column, rows - 1), (character, "muted"))
    lines = plot_rows(canvas, Room(x.cells, rows), y.ticks(spacing=1), _Y_LABEL_WIDTH)
    return [*lines, line((_x_labels(x), "muted")), caption]


def _roof(x: _Axis, y: _Axis, peak_tflops: float | None, memory_gb_s: float | None) -> dict[tuple[int, int], Cell]:
    roof = {}
    for column in range(x.cells):
        tflops = roof_tflops(x.value(column), peak_tflops, memory_gb_s)
        if tflops and y.holds(tflops):
            roof[column, y.cell(tflops)] = ("━" if tflops == peak_tflops else "·", "accent")
    return roof


def _marks(x: _Axis, y: _Axis, points: Iterable[Point], mark: Cell) -> dict[tuple[int, int], Cell]:
    return {(x.nearest(point.intensity), y.nearest(point.tflops)): mark for point in points}


def _x_labels(x: _Axis) -> str:
    text = fit("FLOP/B", _Y_LABEL_WIDTH - 1) + "└"
    for cell, label in sorted(x.ticks(spacing=12).items()):
        text = text.ljust(_Y_LABEL_WIDTH + min(cell, x.cells - len(label)), "─") + label
    return text.ljust(_Y_LABEL_WIDTH + x.cells, "─")
