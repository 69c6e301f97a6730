"""The table that `ops` prints."""

from typing import Literal

from opscope_engine.analysis.cores import core_counters
from opscope_engine.analysis.costs import cost_table
from opscope_engine.analysis.modules import module_table
from opscope_engine.analysis.operators import Grouping, operators
from opscope_engine.missing import Unavailable
from opscope_engine.selection import Selection
from opscope_engine.table import Table
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.grid import Cells
from opscope_tui.present.names import module_cell
from opscope_tui.tabs.costs import COST_CELLS


def operator_listing(
    selection: Selection, by: Grouping | Literal["module"], *, extras: bool
) -> tuple[Table, Cells] | Unavailable:
    """The operators, or, for a capture that has none, the cost table or the counters that it does have."""
    if by == "module":
        table = module_table(selection)
        return table if isinstance(table, Unavailable) else (table, module_cell(table))
    table, cells = operators(selection, by, extras=extras), BOUND_CELLS
    if not selection.has("op_totals") and selection.has("costs"):
        table, cells = cost_table(selection), COST_CELLS
    elif not selection.has("op_totals") and selection.has("core_counters"):
        table = core_counters(selection)
    return table if isinstance(table, Unavailable) else (table, cells)
