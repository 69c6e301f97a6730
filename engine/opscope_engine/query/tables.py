"""What the name of a table means in a query: the rows of one device, or those of some ranks."""

import re
from collections import defaultdict
from collections.abc import Iterable

from opscope_engine.core.intervals import Span
from opscope_engine.core.sql import literal
from opscope_engine.domain.schema import TABLES
from opscope_engine.domain.summary import Device
from opscope_engine.store.parquet import (
    IDS_PER_CAPTURE,
    Entry,
    span_sums_sql,
    table_sql,
    task_details_sql,
    task_sums_sql,
)
from opscope_engine.store.step_runs import within_step_sql

_OF_TASKS = {"tasks": task_details_sql, "selected": task_details_sql, "task_sums": task_sums_sql}
DEVICE_TABLES = frozenset([*TABLES, *_OF_TASKS, "span_sums"])


def words_in(sql: str) -> set[str]:
    """Every word of a query, in lower case. The tables that it names are among them."""
    return set(re.findall(r"\w+", sql.lower(), re.ASCII))


def device_table_sql(
    table: str, capture_index: int, entry: Entry, device: Device, step: int | None, span: Span | None
) -> str:
    """One device's rows of `table`. Only `selected` is limited to the step, or clipped to the span."""
    if table == "span_sums":
        return span_sums_sql(entry)
    of_tasks = table in _OF_TASKS
    source = _OF_TASKS[table](capture_index, entry) if of_tasks else table_sql(table, {capture_index: entry})
    if len(entry.summary.devices) > 1 and (of_tasks or "device" in TABLES[table].names):
        shared = "" if of_tasks else " OR device IS NULL"
        source = f"FROM ({source}) WHERE device IS NOT DISTINCT FROM {literal(device.device)}{shared}"
    if table == "selected" and step is not None:
        nearby = within_step_sql(entry.summary.step_runs, step, capture_index * IDS_PER_CAPTURE)
        return f"FROM ({source}) WHERE step = {step} AND {nearby}"
    if table == "selected" and span:
        start, end = span
        return f"""
            SELECT * REPLACE (greatest(start_ns, {start}) AS start_ns,
                least(start_ns + dur_ns, {end}) - greatest(start_ns, {start}) AS dur_ns)
            FROM ({source}) WHERE start_ns < {end} AND (start_ns + dur_ns > {start} OR start_ns = {start})"""
    return source


def narrowing_sql(table: str, chosen: Iterable[tuple[Device, int | None]]) -> str:
    """A test that keeps the rows of these devices, each in its step if it has one, in a table of every rank."""
    names = TABLES[table].names
    ranks_by_place = defaultdict(list)
    for device, step in chosen:
        ranks_by_place[device.device, step].append(device.rank)
    return " OR ".join(
        f"coalesce(rank IN ({', '.join(map(literal, ranks))}), rank IS NULL AND {None in ranks})"
        + (f" AND (device IS NULL OR device = {literal(device)})" if "device" in names else "")
        + (f" AND step = {step}" if step is not None and "step" in names and table != "host_spans" else "")
        for (device, step), ranks in ranks_by_place.items()
    )
