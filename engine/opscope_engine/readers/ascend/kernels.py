"""`op_summary` and `kernel_details`: a row for each kernel and communication op, in every dialect."""

import re
from dataclasses import replace
from decimal import Decimal

from opscope_engine.readers.ascend.forms import Form
from opscope_engine.readers.ascend.layouts import KERNELS, TASK_TIME
from opscope_engine.readers.ascend.settings import device_of
from opscope_engine.readers.ascend.vocabulary import (
    counter_for,
    counter_sql,
    details_sql,
    device_task_kind_sql,
    kernel_kind_sql,
    op_type_sql,
    unit_sql,
)
from opscope_engine.readers.contract import Capture
from opscope_engine.readers.delimited import DelimitedFile
from opscope_engine.readers.delimited_columns import Column, Header, number, whole
from opscope_engine.store.database import literal
from opscope_engine.store.staging import Staging

# A spreadsheet keeps 15 digits of a Unix time in microseconds, which leaves tens, and often saves only 6.
_SPREADSHEET_TIME = re.compile(r"[0-9](?:[.,][0-9]{1,20})?[eE]\+?0?1[0-8]|[0-9]{16}")
_ROWS_THAT_RULE_OUT_CHANCE = 8


def counter_columns(header: Header) -> dict[str, Column]:
    return {counter: number(name) for name in header.names if (counter := counter_for(name))}


def read_kernels(capture: Capture, out: Staging) -> Form:
    untimed = {**KERNELS, "start_ns": replace(KERNELS["start_ns"], needed=False)}
    tables = [DelimitedFile(file, untimed, out) for file in capture.having("kernels")]
    tasks = " UNION ALL BY NAME ".join(f"({_tasks_sql(table)})" for table in tables)
    if any(_lost_its_starts(table, out) for table in tables):
        totals = f"""
            SELECT device, kind, coalesce(op_type, {op_type_sql("name")}) AS op_type, name, unit,
                count(*) AS calls, sum(dur_ns) AS total_ns,
                avg(dur_ns) AS mean_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns
            FROM ({tasks}) GROUP BY ALL"""
        return Form(tables={"op_totals": totals}, streamed=tuple(tables))
    header = tables[0].header
    if "acceleratorcore" in header.keys and out.facts.runtime == "msprof":
        out.facts.runtime = "torch_npu"
    return Form(tasks, streamed=tuple(tables), has_units=bool(header.cells(KERNELS["task_type"])))


def _tasks_sql(table: DelimitedFile) -> str:
    header = table.header
    always = ("op_type", "task_type", "device")
    layout = {name: column for name, column in KERNELS.items() if name in always or table.has(name)}
    # Early in 2023 this header had no unit, and the unit was nanoseconds.
    if "taskstarttime" in header.keys and "taskstarttimeus" not in header.keys:
        layout["start_ns"] = whole("Task Start Time").required
    # A row with no name is housekeeping, not a fault.
    layout["name"] = replace(layout["name"], needed=False)
    counters = counter_columns(header)
    level_0 = "block_dim" in layout and not header.cells(KERNELS["op_type"])
    cleaned = details_sql() | {
        "stream": "stream::VARCHAR",
        "device": f"coalesce(device, {literal(device_of(table.file))})",
    }
    columns = {name: cleaned.get(name, name) for name in layout if name != "task_type"}
    columns |= {name: counter_sql(name, name) if level_0 else name for name in counters}
    return f"""
        SELECT {kernel_kind_sql("name", "task_type")} AS kind, {unit_sql("task_type")} AS unit,
            {", ".join(f"{sql} AS {name}" for name, sql in columns.items())}
        FROM {table.view(layout | counters)} WHERE name != coalesce(task_type, '')"""


def _lost_its_starts(table: DelimitedFile, out: Staging) -> bool:
    """Whether the start times are gone, or rounded beyond use. Any rounding gets a note."""
    starts, name = table.header.cells(KERNELS["start_ns"]), table.file.path.name
    if not table.has("start_ns"):
        out.note(f"{name} has no Start Time(us) column, so it gives only operator totals.")
        return True
    advice = "Open the profiler's own file, or import that column as text."
    spelled = [Decimal(cell.replace(",", ".")) for cell in starts if _SPREADSHEET_TIME.fullmatch(cell)]
    if (
        starts
        and len(spelled) == len(starts)
        and all(start % 100 == 0 for start in spelled)
        and "E" in starts[0].upper()
    ):
        out.note(
            f"{name}: a spreadsheet rounded the start times (such as {starts[0]}), so it gives only operator totals. "
            + advice
        )
        return True
    in_tens = [start for start in spelled if start % 10 == 0]
    if len(in_tens) == len(starts) >= _ROWS_THAT_RULE_OUT_CHANCE:
        out.note(f"{name}: start times are rounded to 10 µs, as by a spreadsheet, so overlaps are rough. {advice}")
    return False


def read_task_time(capture: Capture, out: Staging) -> Form:
    """Every device task, with its unit even at level 0, but no communication op as a whole."""
    tables = [DelimitedFile(file, TASK_TIME, out) for file in capture.having("task_time")]
    rows = " UNION ALL ".join(f"FROM {table.view()}" for table in tables)
    tasks = f"""
        FROM (
            SELECT device, stream::VARCHAR AS stream, vendor_task_id, start_ns, dur_ns,
                {device_task_kind_sql("name", "task_type")} AS kind, coalesce(name, task_type) AS name,
                {unit_sql("task_type")} AS unit
            FROM ({rows}))
        WHERE kind IS NOT NULL"""
    return Form(tasks, streamed=tuple(tables))
