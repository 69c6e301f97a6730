"""The operator table of an accelerator whose kernels are known by the operators that launch them."""

from itertools import takewhile

from msgspec.structs import replace

from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.modules import NO_LAUNCH, NO_OPERATOR, task_operators
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, QueryTable, Table

LAUNCHER = Column("launcher", "Launched by", meaning="the framework's operator behind most of its time")


def with_launchers(selection: Selection, operators: Table, among: TaskFilter) -> Table:
    """A table of kernels by type, name or shape, with each row's launching operator and estimated bound in front."""
    accelerator = selection.platform.accelerator
    named_by_launch = accelerator.is_device and not accelerator.records_task_shapes and selection.has("launches")
    if not (named_by_launch and isinstance(operators, QueryTable)):
        return operators
    keys = [column.key for column in takewhile(lambda column: column.key != "count", operators.columns)]
    same_keys = " AND ".join(f"totals.{key} IS NOT DISTINCT FROM main.{key}" for key in keys)
    launched = task_operators(selection.whole)
    query = f"""
        SELECT totals.*, if(operator IN ('{NO_LAUNCH}', '{NO_OPERATOR}'), NULL, operator) AS launcher
        FROM {operators.result.name} totals LEFT JOIN (
            SELECT {", ".join(keys)}, arg_max(operator, (total_ns, operator)) AS operator FROM (
                SELECT {", ".join(keys)}, operator, sum(dur_ns) AS total_ns
                FROM selected JOIN {launched.result.name} USING (task_id) WHERE {among.sql} GROUP BY ALL)
            GROUP BY ALL) main ON {same_keys}
        ORDER BY totals.rowid"""
    table = selection.table((), query)
    leading = [LAUNCHER, *(column for column in operators.columns if column.key == "estimated_bound")]
    others = [column for column in operators.columns if column not in leading]
    # Where most of the time has no value, the room is better spent on names.
    known = f"sum(total_ns) FILTER ({{}} IS NOT NULL) > sum(total_ns) / 4 FROM {table.result.name}"
    leading = [replace(c, shown=c.shown and bool(selection.value(f"SELECT {known.format(c.key)}"))) for c in leading]
    place = [column.key for column in others].index("share") + 1
    return replace(table, columns=(*others[:place], *leading, *others[place:]), ordering=operators.ordering)
