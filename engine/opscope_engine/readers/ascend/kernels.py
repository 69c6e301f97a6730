"""`op_summary` and `kernel_details`: a row for each kernel and communication op, in every dialect."""

from msgspec.structs import replace

from opscope_engine.core.sql import literal
from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.domain.summary import Facts
from opscope_engine.formats.delimited import DelimitedFile
from opscope_engine.formats.delimited_columns import CsvColumn, Header, number, text
from opscope_engine.platforms.counters.pipes import pipe_columns
from opscope_engine.readers.ascend import forms
from opscope_engine.readers.ascend.forms import KERNEL_TABLE, Form
from opscope_engine.readers.ascend.layouts import KERNELS, TASK_TIME
from opscope_engine.readers.ascend.settings import device_of
from opscope_engine.readers.ascend.starts import lost_its_starts, start_column
from opscope_engine.readers.ascend.vocabulary import (
    counter_for,
    counter_sql,
    details_sql,
    device_task_kind_sql,
    is_on_core_sql,
    is_work_sql,
    kernel_kind_sql,
    kind_by_type_sql,
    op_type_sql,
    unit_sql,
)
from opscope_engine.store.staging import Staging

_AFTER_FIRST_LOOK = ("vendor_task_id", "block_dim", "mix_block_dim")


def counter_columns(header: Header) -> dict[str, CsvColumn]:
    return {counter: number(name) for name in header.names if (counter := counter_for(name))}


def read_kernels(capture: Capture, facts: Facts, staging: Staging) -> Form:
    untimed = {**KERNELS, "start_ns": replace(KERNELS["start_ns"], needed=False)}
    tables = [DelimitedFile(file, untimed, staging) for file in capture.having("kernels")]
    timed = not any(lost_its_starts(table, staging) for table in tables)
    tasks = " UNION ALL BY NAME ".join(f"({_tasks_sql(table, timed, capture.stage)})" for table in tables)
    if not timed:
        op_type = f"coalesce(op_type, {op_type_sql('name')})"
        totals = f"""
            SELECT device, {kind_by_type_sql("kind", op_type)} AS kind, {op_type} AS op_type, name, unit,
                count(*) AS calls, sum(dur_ns) AS total_ns,
                avg(dur_ns) AS mean_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns
            FROM ({tasks}) GROUP BY ALL"""
        return Form(KERNEL_TABLE, tables={"op_totals": totals}, streamed=tuple(tables))
    header = tables[0].header
    if "acceleratorcore" in header.keys and facts.runtime == "msprof":
        facts.runtime = "torch_npu"
    return Form(KERNEL_TABLE, tasks, streamed=tuple(tables), has_units=bool(header.cells(KERNELS["task_type"])))


def _tasks_sql(table: DelimitedFile, timed: bool, stage: Stage) -> str:
    header = table.header
    always = ("op_type", "task_type", "device")
    layout = {name: column for name, column in KERNELS.items() if name in always or table.has(name)}
    if "start_ns" in layout:
        # Even a start that is of no use tells a task from a row of totals.
        layout["start_ns"] = start_column(header) if timed else text(*KERNELS["start_ns"].headers).required
    # A row with no name may be housekeeping, which is no fault.
    layout["name"] = replace(layout["name"], needed=False)
    counters = counter_columns(header)
    level_0 = "block_dim" in layout and not header.cells(KERNELS["op_type"])
    if stage is Stage.DEVICE:
        layout = {name: column for name, column in layout.items() if not (column.detail or name in _AFTER_FIRST_LOOK)}
        counters = {name: counters[name] for names in pipe_columns(counters).values() for name in names}
    cleaned = details_sql() | {
        "stream": "stream::VARCHAR",
        "device": f"coalesce(device, {literal(device_of(table.file))})",
    }
    cleaned["name"] = "coalesce(name, op_type)"
    columns = {name: cleaned.get(name, name) for name in layout if name != "task_type"}
    columns |= {name: counter_sql(name, name) if level_0 else name for name in counters}
    return f"""
        SELECT {kernel_kind_sql("name", "task_type")} AS kind, {unit_sql("task_type")} AS unit,
            {", ".join(f"{sql} AS {name}" for name, sql in columns.items())}
        FROM {table.view(layout | counters)} WHERE {_is_task_sql(table)}"""


def _is_task_sql(table: DelimitedFile) -> str:
    """Whether to keep a row. Each that has no name of its own is counted."""
    by_type = table.counting("tasks with no name, which go by their operator type")
    housekeeping = table.counting("housekeeping rows left out, which have only a task type")
    # At level 0 no row has a task type, so housekeeping looks the same.
    untyped = table.counting("rows left out that have no name and no type, and may be housekeeping")
    nameless = table.counting("kernels or collectives left out that have no name and no operator type", lost=True)
    return f"""CASE WHEN name != coalesce(task_type, '') THEN true
        WHEN name IS NULL AND op_type NOT IN ('0', coalesce(task_type, '')) THEN NOT ({by_type})
        WHEN task_type IS NULL THEN {untyped}
        WHEN name IS NULL AND {is_work_sql("task_type")} THEN {nameless}
        ELSE {housekeeping} END"""


def read_task_time(capture: Capture, staging: Staging) -> Form:
    """Every device task, with its unit even at level 0, but no communication op as a whole."""
    tables = [DelimitedFile(file, TASK_TIME, staging) for file in capture.having("task_time")]
    # The AI CPU runs nameless housekeeping too.
    nameless = f"name IS NULL AND {is_on_core_sql('task_type')}"
    what = "AI Core tasks left out that have no name"
    rows = " UNION ALL ".join(
        f"FROM {table.view()} WHERE CASE WHEN {nameless} THEN {table.counting(what, lost=True)} ELSE true END"
        for table in tables
    )
    tasks = f"""
        FROM (
            SELECT device, stream::VARCHAR AS stream, vendor_task_id, start_ns, dur_ns,
                {device_task_kind_sql("name", "task_type")} AS kind, coalesce(name, task_type) AS name,
                {unit_sql("task_type")} AS unit
            FROM ({rows}))
        WHERE kind IS NOT NULL"""
    return Form(forms.TASK_TIME, tasks, streamed=tuple(tables))
