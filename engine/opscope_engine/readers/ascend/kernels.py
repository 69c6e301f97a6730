"""`op_summary` and `kernel_details`: a row for each kernel and communication op, in every dialect."""

import re
from collections.abc import Sequence
from decimal import Decimal

from opscope_engine.readers.ascend.forms import Form
from opscope_engine.readers.ascend.layouts import KERNELS, TASK_TIME
from opscope_engine.readers.ascend.settings import device_of
from opscope_engine.readers.ascend.vocabulary import (
    counter_for,
    is_copy_sql,
    is_named_sql,
    kernel_kind_sql,
    shapes_sql,
    unit_sql,
)
from opscope_engine.readers.contract import ProfileFile
from opscope_engine.readers.delimited import DelimitedFile
from opscope_engine.readers.delimited_columns import Column, Header, number, whole
from opscope_engine.store.database import literal
from opscope_engine.store.staging import Staging

_EXPONENT_FORM = re.compile(r"\d[.,]?\d*[eE]\+?\d{1,3}")
# A spreadsheet keeps 15 digits, so the best that it leaves of a Unix time in microseconds is tens.
_SPREADSHEET_EXPONENT = 1
_ROWS_THAT_RULE_OUT_CHANCE = 8

_CLEANED = {
    "input_shapes": shapes_sql("input_shapes"),
    "output_shapes": shapes_sql("output_shapes"),
    "block_dim": "nullif(block_dim, 0)",
    "mix_block_dim": "nullif(mix_block_dim, 0)",
    "hf32": "CASE upper(hf32) WHEN 'YES' THEN true WHEN 'NO' THEN false END",
    "stream": "stream::VARCHAR",
}


def counter_columns(header: Header) -> dict[str, Column]:
    return {counter: number(name) for name in reversed(header.names) if (counter := counter_for(name))}


def read_kernels(files: Sequence[ProfileFile], out: Staging) -> Form:
    tables = [DelimitedFile(file, KERNELS, out) for file in files]
    tasks = " UNION ALL BY NAME ".join(f"({_tasks_sql(table)})" for table in tables)
    if any([_lost_its_starts(table, out) for table in tables]):  # noqa: C419
        totals = f"""
            SELECT device, kind, op_type, name, unit, count(*) AS calls, sum(dur_ns) AS total_ns,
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
    if "taskstarttime" in header.keys and "taskstarttimeus" not in header.keys:
        layout["start_ns"] = whole("Task Start Time").required
    counters = dict(reversed(counter_columns(header).items()))
    cleaned = {name: _CLEANED.get(name, name) for name in layout if name != "task_type"}
    cleaned["device"] = f"coalesce(device, {literal(device_of(table.file))})"
    columns = [f"{sql} AS {name}" for name, sql in cleaned.items()]
    for name in counters:
        # With no block dim, the vendor cannot turn cycles into times, and writes 0.
        unknown = name.endswith("time_us") and "block_dim" in layout
        columns.append(f"CASE WHEN block_dim = 0 THEN nullif({name}, 0) ELSE {name} END AS {name}" if unknown else name)
    return f"""
        SELECT {kernel_kind_sql("name", "task_type")} AS kind, {unit_sql("task_type")} AS unit, {", ".join(columns)}
        FROM {table.view(layout | counters)} WHERE {is_named_sql("name", "task_type")}"""


def _lost_its_starts(table: DelimitedFile, out: Staging) -> bool:
    """Whether a spreadsheet rounded the start times beyond use. Any rounding gets a note."""
    starts, name = table.header.cells(KERNELS["start_ns"]), table.file.path.name
    advice = "Open the profiler's own file, or import that column as text."
    rounded = [Decimal(cell.replace(",", ".")) for cell in starts if _EXPONENT_FORM.fullmatch(cell)]
    unix = [start for start in rounded if start > 1e12]
    if unix and all(start % 10 ** (_SPREADSHEET_EXPONENT + 1) == 0 for start in unix if start < 1e20):
        example = next(cell for cell in starts if _EXPONENT_FORM.fullmatch(cell))
        out.note(
            f"{name}: a spreadsheet rounded the start times (such as {example}), so there are operator totals "
            f"but no timeline or time split. {advice}"
        )
        return True
    in_tens = unix or [cell for cell in starts if re.fullmatch(r"\d{15}0", cell)]
    if len(in_tens) == len(starts) >= _ROWS_THAT_RULE_OUT_CHANCE and all(Decimal(s) % 10 == 0 for s in in_tens):
        out.note(f"{name}: start times are rounded to 10 µs, as by a spreadsheet, so overlaps are rough. {advice}")
    return False


def read_task_time(files: Sequence[ProfileFile], out: Staging) -> Form:
    """Every device task, with its unit even at level 0, but no communication op as a whole."""
    tables = [DelimitedFile(file, TASK_TIME, out) for file in files]
    rows = " UNION ALL ".join(f"FROM {table.view()}" for table in tables)
    tasks = f"""
        SELECT device, stream::VARCHAR AS stream, vendor_task_id, start_ns, dur_ns, coalesce(name, task_type) AS name,
            CASE WHEN {is_copy_sql("task_type")} THEN 'copy' ELSE 'compute' END AS kind, {unit_sql("task_type")} AS unit
        FROM ({rows})
        WHERE NOT prefix(coalesce(name, ''), 'hcom_')
            AND ({is_copy_sql("task_type")} OR {is_named_sql("name", "task_type")})"""
    return Form(tasks, streamed=tuple(tables))
