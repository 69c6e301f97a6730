"""onert's scheduler table, in words and as plots."""

from itertools import cycle

from rich.text import Text

from opscope_engine.analysis.costs import DEFAULT_TRANSFER_BYTES_PER_US, Curve, cost_table, curves
from opscope_engine.core.units import counted, duration, size
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.present.bars import Cell, plot_rows, shades
from opscope_tui.present.document import Block, Heading, Paragraph, Rows
from opscope_tui.present.grid import Cells, Drawn
from opscope_tui.present.text import Room, clipped, joined, line

_MARKS = (("●", "compute"), ("◆", "communication"), ("■", "copy"), ("▲", "cube"), ("×", "vector"), ("○", "aicpu"))
_SHARED_MARK = ("+", "title")
_PLOT_ROWS = 12
_PLOT_COLUMNS = 100
_AXIS_WIDTH = 9


def _outline(row: Row, width: int) -> Text:
    curve: Curve = row["curve"]
    if not curve.supported:
        return line(("unsupported", "bad"))
    return line((shades(curve.outline(width)), "compute") if len(curve.sizes_bytes) > 1 else ("one size", "muted"))


COST_CELLS: Cells = {"times": Drawn(_outline, 12, 32)}


def cost_blocks(selection: Selection) -> list[Block]:
    """For the report. Empty where there is no cost table."""
    table = cost_table(selection)
    if isinstance(table, Unavailable):
        return []
    return [Heading("Scheduler costs"), Paragraph(cost_summary(curves(selection))), Rows(table, 40, COST_CELLS)]


def cost_summary(found: tuple[Curve, ...]) -> str:
    backends = ", ".join(sorted({curve.backend for curve in found}))
    operators = {curve.op_type for curve in found if not curve.transfer}
    sentences = [f"{counted(len(operators), 'operator type')} on {backends}."]
    if unsupported := sum(not curve.supported for curve in found):
        sentences.append(f"Unsupported: {unsupported:,}.")
    if not any(curve.transfer and curve.op_type != curve.backend for curve in found):
        rate = f"{DEFAULT_TRANSFER_BYTES_PER_US} bytes per µs"
        sentences.append(f"No copy between backends was measured, so the scheduler assumes {rate}.")
    return " ".join(sentences)


def plot_lines(compared: list[Curve], size_bytes: int | None, room: Room) -> list[Text]:
    """Measured time against size, with a mark for each backend. The typed size is a dotted line."""
    marked = list(zip(compared, cycle(_MARKS)))
    legend = [
        line(mark, " ", curve.backend, "" if curve.supported else (" (unsupported)", "bad")) for curve, mark in marked
    ]
    title = clipped(joined([(compared[0].operation, "title"), *legend]), room.width)
    points = [(*point, mark) for c, mark in marked for point in zip(c.sizes_bytes, c.times_ns, strict=True)]
    if not points:
        return [title]

    width = max(min(room.width - _AXIS_WIDTH - 2, _PLOT_COLUMNS), 2)
    height = max(min(room.height - 2, _PLOT_ROWS), 2)
    largest_bytes = max(size_bytes or 1, *(point[0] for point in points))
    longest_ns = max(point[1] for point in points)
    cells: dict[tuple[int, int], Cell] = {}
    for point_bytes, time_ns, mark in points:
        place = round(point_bytes / largest_bytes * (width - 1)), round(time_ns / (longest_ns or 1) * (height - 1))
        cells[place] = mark if cells.get(place, mark) == mark else _SHARED_MARK
    if size_bytes is not None:
        cells = {(round(size_bytes / largest_bytes * (width - 1)), y): ("┊", "accent") for y in range(height)} | cells
    rows = plot_rows(cells, Room(width, height), {height - 1: duration(longest_ns), 0: "0"}, _AXIS_WIDTH + 2)
    axis = f"{'':{_AXIS_WIDTH}} └0{f' {size(largest_bytes)}':─>{width - 1}}"
    return [title, *rows, clipped(line((axis, "muted")), room.width)]
