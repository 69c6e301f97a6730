"""The table that `ops` prints."""

from itertools import takewhile
from typing import Literal, NamedTuple

from msgspec.structs import replace

from opscope_engine.analysis.cores import core_counters
from opscope_engine.analysis.costs import cost_table
from opscope_engine.analysis.host import host_api, host_operators, host_table, operator_levels
from opscope_engine.analysis.modules import module_table
from opscope_engine.analysis.operators import MEDIAN, Grouping, operators
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Table
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.costs import COST_CELLS
from opscope_tui.present.grid import Cells, has_room_for
from opscope_tui.present.names import module_cell
from opscope_tui.present.roofline import RATE_CELLS

_FRONT_COLUMNS = ("op_type", "input_shapes", "count", "total_ns", "tflops")
_CELLS = {**BOUND_CELLS, **RATE_CELLS}


class Printout(NamedTuple):
    width: int
    rows: int


def operator_listing(
    selection: Selection,
    by: Grouping | Literal["module", "host", "api"],
    size_bytes: int | None,
    printout: Printout | None,
) -> tuple[Table, Cells] | Unavailable:
    """The operators, or, for a capture that has none, the cost table or the counters that it does have.

    With no `printout` it has every column.
    """
    table: Table | Unavailable
    cells: Cells = {}
    if by == "module":
        table = module_table(selection, folded=True)
        cells = {} if isinstance(table, Unavailable) else module_cell(table)
    elif by == "host":
        table = _host_operators(selection)
    elif by == "api":
        table = host_api(selection)
    elif size_bytes is not None or (selection.has("costs") and not selection.has("op_totals")):
        table, cells = cost_table(selection, size_bytes), COST_CELLS
    elif selection.has("core_counters") and not selection.has("op_totals"):
        table = core_counters(selection)
    else:
        table, cells = _printed_operators(selection, by, printout) if printout else operators(selection, by), _CELLS
    return table if isinstance(table, Unavailable) else (table, cells)


def _printed_operators(selection: Selection, by: Grouping, printout: Printout) -> Table | Unavailable:
    """The columns from the median on take a second pass over the tasks, and 80 cells seldom hold any of them."""
    if by == "shape":
        return _with_rate_in_front(operators(selection, by))
    plain = operators(selection, by, extras=False)
    if isinstance(plain, Unavailable) or not selection.has("tasks"):
        return plain
    leading = replace(plain, columns=tuple(takewhile(lambda column: column.key != "max_ns", plain.columns)))
    return operators(selection, by) if has_room_for(MEDIAN, leading, *printout, _CELLS) else leading


def _with_rate_in_front(table: Table | Unavailable) -> Table | Unavailable:
    """A shape's rate is the reason to group by shape, so it must not be among the columns that 80 cells leave out."""
    if isinstance(table, Unavailable):
        return table
    return replace(table, columns=tuple(sorted(table.columns, key=lambda column: column.key not in _FRONT_COLUMNS)))


def _host_operators(selection: Selection) -> Table | Unavailable:
    """The runtime's own table, which its users know, if it has one. Recorded totals cannot follow a step, though."""
    levels = operator_levels(selection)
    own_table = selection.platform.runtime.has_operator_table and selection == selection.whole
    return host_table(selection, levels[-1]) if levels and own_table else host_operators(selection)
