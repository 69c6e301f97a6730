"""Each task's FLOPs, bytes and peak, as a table that any grouping of tasks can join.

work = task_work(selection)
f"SELECT op_type, {RATES_SQL} FROM selected LEFT JOIN {work.name} USING (task_id) GROUP BY op_type"
"""

from typing import Any

import numpy as np

from opscope_engine.counters.pipes import pipe_columns
from opscope_engine.jobs import current_job
from opscope_engine.roofline.estimates import Work, estimate
from opscope_engine.roofline.peaks import Peaks, device_peaks
from opscope_engine.selection import Selection, remembered
from opscope_engine.store.database import Arrays, identifier, literal
from opscope_engine.store.summary import ASCEND
from opscope_engine.table import Column, StoredResult, Unit
from opscope_engine.tensors import parse_tensors

RATES_SQL = """
    sum(work_flops) / sum(work_ns) FILTER (work_flops IS NOT NULL) / 1e3 AS tflops,
    sum(work_bytes) / sum(work_ns) FILTER (work_bytes IS NOT NULL) AS gb_s,
    sum(compute_floor_ns) / sum(work_ns) FILTER (compute_floor_ns IS NOT NULL) AS peak_share,
    sum(memory_floor_ns) / sum(work_ns) FILTER (memory_floor_ns IS NOT NULL) AS bandwidth_share,
    CASE WHEN count(work_flops) = 0 THEN NULL WHEN bool_or(work_upper_bound) THEN 'upper bound'
        WHEN count(work_flops) = count_if(work_counted) THEN 'counted' ELSE 'shapes' END AS flops_from,
    CASE sum(CASE WHEN compute_bound THEN work_ns WHEN NOT compute_bound THEN -work_ns END) > 0
        WHEN true THEN 'compute' WHEN false THEN 'memory' END AS estimated_bound"""
"""The aggregates behind `rate_columns`. A rate is over the tasks that have an estimate, at their whole length."""

_SIGNATURE = "operator, input_shapes, input_dtypes, input_formats, output_shapes, output_dtypes, output_formats"


def rate_columns(selection: Selection) -> tuple[Column, ...]:
    peaks = device_peaks(selection)
    estimates_bound = bool(peaks.memory_gb_s) and not pipe_columns(selection.summary.counters)
    return (
        Column("estimated_bound", "Est. bound", shown=estimates_bound, meaning="estimated from shapes, not measured"),
        Column("tflops", "TFLOPS", Unit.NUMBER, meaning="counted, or estimated from shapes"),
        Column("peak_share", "Of peak", Unit.SHARE, shown=bool(peaks.rates), meaning="TFLOPS over its dtype's peak"),
        Column("gb_s", "GB/s", Unit.NUMBER, meaning="estimated, with each tensor read or written once"),
        Column("flops_from", "FLOPs from", meaning="counted, shapes, or an upper bound from shapes"),
        Column("bandwidth_share", "Of bandwidth", Unit.SHARE, shown=False, meaning="GB/s over the memory's peak"),
    )


def task_work(selection: Selection) -> StoredResult:
    """A row for each task of the device whose work is known. Keep the result for as long as a query uses it.

    Beside `task_id`, `work_flops` and `work_bytes`, it has the least time that each allows at the device's peaks,
    `compute_floor_ns` and `memory_floor_ns`, and `work_operator`, the name that chose the formula.
    """
    return _task_work(selection.whole)


@remembered
def _task_work(selection: Selection) -> StoredResult:
    peaks, calls = device_peaks(selection), _calls_sql(selection)
    cube_fops, vector_fops = (_counted_sql(selection, unit) for unit in ("cube", "vector"))
    compute_bound = """CASE WHEN work_flops IS NULL AND memory_floor_ns IS NOT NULL THEN false
        ELSE compute_floor_ns > memory_floor_ns END"""
    result = StoredResult(selection.profile.db)
    query = f"""
        WITH counted AS (
            SELECT task_id, operator, dur_ns, part, takes_shortcut,
                {cube_fops} AS cube, nullif(cube + {vector_fops}, 0) AS fops,
                hash({_SIGNATURE}, next_input) AS signature
            FROM ({calls})),
        amounts AS (
            SELECT task_id, operator AS work_operator, dur_ns AS work_ns, fops IS NOT NULL AS work_counted,
                (upper_bound OR takes_shortcut) AND NOT work_counted AS work_upper_bound,
                coalesce(fops, flops * part) AS work_flops, bytes * part AS work_bytes,
                work_flops / 1e3 / if(if(work_counted, cube > 0, on_matrix_unit), matrix_tflops, vector_tflops)
                    AS compute_floor_ns,
                work_bytes / {literal(peaks.memory_gb_s)} AS memory_floor_ns
            FROM counted JOIN estimates USING (signature))
        SELECT *, {"NULL::BOOLEAN" if pipe_columns(selection.summary.counters) else compute_bound} AS compute_bound
        FROM amounts WHERE work_flops IS NOT NULL OR work_bytes IS NOT NULL"""
    signatures = selection.rows(
        f"SELECT hash(*COLUMNS(*)), * FROM (SELECT DISTINCT {_SIGNATURE}, next_input FROM ({calls}))"
    )
    using = {"estimates": _estimates(signatures, peaks, "NHWC" if selection.facts.runtime == "onert" else None)}
    selection.profile.db.execute(f"CREATE TABLE {result.name} AS {selection.resolve(query)}", using=using)
    return result


def _calls_sql(selection: Selection) -> str:
    """Compute tasks with their operator, and the `part` of its work that each is credited with."""
    tasks = "FROM tasks WHERE kind = 'compute' AND dur_ns > 0 AND unit IS DISTINCT FROM 'AI_CPU'"
    if selection.facts.accelerator == ASCEND:
        return f"""
            SELECT *, op_type AS operator, NULL::VARCHAR AS next_input, 1 AS part, false AS takes_shortcut {tasks}"""
    # Elsewhere the shapes are those of the launching operator, whose kernels share its work by their durations.
    # Winograd and FFT convolutions reach the result with fewer operations than the formula counts.
    operator = "coalesce(spans.name, op_type)" if selection.facts.runtime in ("pytorch", "mindspore") else "op_type"
    return f"""
        WITH kernels AS (SELECT *, coalesce(op_span_id, -1 - task_id) AS call_id {tasks} AND input_shapes IS NOT NULL),
        calls AS (
            SELECT call_id, sum(dur_ns) AS call_ns,
                lead(nullif(split_part(any_value(input_shapes), ';', 1), '') IGNORE NULLS)
                    OVER (ORDER BY min(start_ns), call_id) AS following
            FROM kernels GROUP BY call_id)
        SELECT kernels.*, {operator} AS operator, dur_ns / call_ns AS part,
            contains(lower(kernels.name), 'winograd') OR contains(kernels.name, 'fft') AS takes_shortcut,
            CASE WHEN contains(lower(operator), 'conv') THEN following END AS next_input
        FROM kernels JOIN calls USING (call_id)
        LEFT JOIN (SELECT span_id, name FROM host_spans WHERE category = 'operator') spans ON span_id = op_span_id"""


def _counted_sql(selection: Selection, unit: str) -> str:
    names = [identifier(name) for name in selection.summary.counters if name.endswith(f"{unit}_fops")]
    return " + ".join(f"coalesce({name}, 0)" for name in names) or "0::DOUBLE"


def _estimates(signatures: list[tuple[Any, ...]], peaks: Peaks, image_format: str | None) -> Arrays:
    """NaN stands for unknown, and DuckDB reads it as NULL."""
    job, rows = current_job(), []
    for _, operator, *tensors, next_input in signatures:
        job.check()
        inputs = [
            tensor._replace(format=image_format) if image_format else tensor for tensor in parse_tensors(*tensors[:3])
        ]
        following = parse_tensors(next_input or "", None)[0].shape or ()
        work = estimate(operator or "", inputs, parse_tensors(*tensors[3:]), following)
        work = work or Work(None, None, inputs[0].dtype if inputs else None)
        rates = peaks.tflops(work.dtype, on_matrix_unit=True), peaks.tflops(work.dtype, on_matrix_unit=False)
        rows.append((work.flops, work.bytes, *rates, work.on_matrix_unit, work.upper_bound))
    columns = np.array(rows, dtype=float).reshape(-1, 6).T.copy()
    return {
        "signature": np.array([signature[0] for signature in signatures], dtype=np.uint64),
        **dict(zip(("flops", "bytes", "matrix_tflops", "vector_tflops"), columns[:4], strict=True)),
        **dict(zip(("on_matrix_unit", "upper_bound"), columns[4:].astype(bool), strict=True)),
    }
