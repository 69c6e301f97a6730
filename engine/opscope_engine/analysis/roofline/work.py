"""Each task's FLOPs, bytes and peak, as columns that any grouping of tasks can sum.

work = task_work(selection)
f"SELECT op_type, {RATES_SQL} FROM {work.source} GROUP BY op_type"
"""

from typing import Any, NamedTuple

import numpy as np

from opscope_engine.analysis.roofline.estimates import WorkEstimate, estimate
from opscope_engine.core.jobs import current_job
from opscope_engine.core.sql import identifier, literal
from opscope_engine.core.units import Unit
from opscope_engine.domain.tensors import parse_tensors
from opscope_engine.platforms.counters.pipes import pipe_columns
from opscope_engine.platforms.peaks import Peaks
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Arrays
from opscope_engine.store.table import Column, StoredResult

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

_TENSORS = "input_shapes, input_dtypes, input_formats, output_shapes, output_dtypes, output_formats"
_SIGNATURE = f"work_operator, {_TENSORS}, next_input, is_causal"
_REPLAYED_CALL = "(hash(call_span_id, scope, graph_operator, input_shapes) >> 2)::BIGINT"
_ON_CORES = "kind = 'compute' AND dur_ns > 0 AND unit IS DISTINCT FROM 'AI_CPU'"


def rate_columns(selection: Selection) -> tuple[Column, ...]:
    peaks = selection.peaks
    estimates_bound = bool(peaks.memory_gb_s) and not pipe_columns(selection.summary.counters)
    return (
        Column("estimated_bound", "Est. bound", shown=estimates_bound, meaning="estimated from shapes, not measured"),
        Column("tflops", "TFLOPS", Unit.NUMBER, meaning="counted, or estimated from shapes"),
        Column("peak_share", "Of peak", Unit.SHARE, shown=bool(peaks.rates), meaning="TFLOPS over its dtype's peak"),
        Column("gb_s", "GB/s", Unit.NUMBER, meaning="estimated, with each tensor read or written once"),
        Column("flops_from", "FLOPs from", meaning="counted, shapes, or an upper bound from shapes"),
        Column("bandwidth_share", "Of bandwidth", Unit.SHARE, shown=False, meaning="GB/s over the memory's peak"),
    )


class TaskWork(NamedTuple):
    source: str
    """The selected tasks, with `has_work`, `work_flops`, `work_bytes` and `work_operator`, which chose the formula.
    `compute_floor_ns` and `memory_floor_ns` are the least times that those amounts allow at the device's peaks."""
    stored: tuple[StoredResult, ...]
    """What `source` reads, kept here so that it lives as long as this does."""


def task_work(selection: Selection) -> TaskWork:
    """Each task's work, derived as it is read from an estimate for each operator and shape, to save memory."""
    estimates, launched = _stored_estimates(selection.whole), _launched_calls(selection.whole)
    cube_fops, vector_fops = (_counted_sql(selection, unit) for unit in ("cube", "vector"))
    by_shapes = """CASE WHEN work_flops IS NULL AND memory_floor_ns IS NOT NULL THEN false
        ELSE compute_floor_ns > memory_floor_ns END"""
    source = f"""(
        SELECT *, work_flops IS NOT NULL OR work_bytes IS NOT NULL AS has_work,
            {"NULL::BOOLEAN" if pipe_columns(selection.summary.counters) else by_shapes} AS compute_bound
        FROM (
            SELECT calls.*, nullif({cube_fops} + {vector_fops}, 0) * work_share AS fops,
                fops IS NOT NULL AS work_counted,
                (upper_bound OR takes_shortcut) AND NOT work_counted AS work_upper_bound,
                coalesce(fops, flops * work_share) AS work_flops, estimates.bytes * work_share AS work_bytes,
                work_flops / 1e3 / if(if(work_counted, {cube_fops} > 0, on_matrix_unit), matrix_tflops, vector_tflops)
                    AS compute_floor_ns,
                work_bytes / {literal(selection.peaks.memory_gb_s)} AS memory_floor_ns
            FROM ({_calls_sql(selection, launched)}) calls
            LEFT JOIN {estimates.name} estimates ON signature = hash({_SIGNATURE})))"""
    return TaskWork(source, (estimates, launched) if launched else (estimates,))


@remembered
def _stored_estimates(selection: Selection) -> StoredResult:
    launched = _launched_calls(selection)
    calls = _calls_sql(selection, launched)
    signatures = selection.rows(
        f"SELECT hash(*COLUMNS(*)), * FROM (SELECT DISTINCT {_SIGNATURE} FROM ({calls}) WHERE work_share IS NOT NULL)"
    )
    estimates = _estimates(signatures, selection.peaks, selection.platform.runtime.image_format)
    return selection.profile.table((), "FROM estimates", using={"estimates": estimates}).result


def _calls_sql(selection: Selection, launched: StoredResult | None) -> str:
    """The selected tasks with their operator, whole duration, and the `work_share` of its work that each gets."""
    if launched:
        return f"FROM selected LEFT JOIN {launched.name} USING (task_id)"
    clipped = "FROM selected JOIN (SELECT task_id, dur_ns AS work_ns FROM tasks) USING (task_id)"
    return f"""
        SELECT *, op_type AS work_operator, NULL::VARCHAR AS next_input, if({_ON_CORES}, 1, NULL) AS work_share,
            false AS takes_shortcut
        FROM ({clipped if selection.span else "SELECT *, dur_ns AS work_ns FROM selected"})"""


@remembered
def _launched_calls(selection: Selection) -> StoredResult | None:
    """Each task's launching operator and its part of that call's work, or None where a task has its own shapes."""
    if selection.platform.accelerator.records_task_shapes:
        return None
    # Elsewhere the shapes are those of the launching operator, whose kernels share its work by their durations.
    # Winograd and FFT convolutions reach the result with fewer operations than the formula counts.
    operator = (
        "coalesce(spans.name, graph_operator, op_type)" if selection.platform.runtime.operators_name_work else "op_type"
    )
    query = f"""
        WITH kernels AS (
            SELECT *, coalesce(op_span_id, -1 - if(graph_operator IS NULL, task_id, {_REPLAYED_CALL})) AS call_id
            FROM tasks
            WHERE {_ON_CORES} AND input_shapes IS NOT NULL),
        calls AS (
            SELECT call_id, sum(dur_ns) AS call_ns,
                lead(nullif(split_part(any_value(input_shapes), ';', 1), '') IGNORE NULLS)
                    OVER (ORDER BY min(start_ns), call_id) AS following
            FROM kernels GROUP BY call_id)
        SELECT task_id, {operator} AS work_operator, dur_ns AS work_ns, dur_ns / call_ns AS work_share,
            kernels.name IN (SELECT name FROM task_sums WHERE name ILIKE '%winograd%' OR contains(name, 'fft'))
                AS takes_shortcut,
            CASE WHEN contains(lower(work_operator), 'conv') THEN following END AS next_input
        FROM kernels JOIN calls USING (call_id)
        LEFT JOIN (SELECT span_id, name FROM host_spans WHERE category = 'operator') spans ON span_id = op_span_id"""
    return selection.table((), query).result


def _counted_sql(selection: Selection, unit: str) -> str:
    names = [identifier(name) for name in selection.summary.counters if name.endswith(f"{unit}_fops")]
    return " + ".join(f"coalesce({name}, 0)" for name in names) or "0::DOUBLE"


def _estimates(signatures: list[tuple[Any, ...]], peaks: Peaks, image_format: str | None) -> Arrays:
    """An estimate for each signature. NaN stands for unknown, and DuckDB reads it as NULL."""
    job, rows = current_job(), []
    for _, operator, *tensors, next_input, is_causal in signatures:
        job.check()
        inputs = [
            tensor._replace(format=image_format) if image_format else tensor for tensor in parse_tensors(*tensors[:3])
        ]
        following = parse_tensors(next_input or "", None)[0].shape or ()
        work = estimate(operator or "", inputs, parse_tensors(*tensors[3:]), following, bool(is_causal))
        work = work or WorkEstimate(None, None, inputs[0].dtype if inputs else None)
        rates = peaks.tflops(work.dtype, on_matrix_unit=True), peaks.tflops(work.dtype, on_matrix_unit=False)
        rows.append((work.flops, work.bytes, *rates, work.on_matrix_unit, work.upper_bound))
    columns = np.array(rows, dtype=float).reshape(-1, 6).T.copy()
    return {
        "signature": np.array([signature[0] for signature in signatures], dtype=np.uint64),
        **dict(zip(("flops", "bytes", "matrix_tflops", "vector_tflops"), columns[:4], strict=True)),
        **dict(zip(("on_matrix_unit", "upper_bound"), columns[4:].astype(bool), strict=True)),
    }
