"""PyTorch's kernels and copies, each with the call and the operator that launched it."""

from collections.abc import Sequence

import numpy as np

from opscope_engine.readers.chrome.kernel_names import short_name
from opscope_engine.readers.chrome.spans import OWN_KEY
from opscope_engine.store.database import literal
from opscope_engine.store.staging import Staging

OPERATORS = ("cpu_op", "Operator")
KERNELS = ("kernel", "Kernel", "mtia_ccp_events")
COPIES = ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset")


def add_tasks(out: Staging, categories: Sequence[str]) -> None:
    """`categories` are those of `KERNELS` and `COPIES` that the trace has. Call it after the host spans."""
    on_device = f"""(
        SELECT * REPLACE (coalesce(name, '') AS name) FROM events
        WHERE ph = 'X' AND cat IN ({", ".join(map(literal, categories))}))"""
    kernels = out.arrays(f"""
        SELECT name, count_if(external_id != correlation) > 0 AS names_operator,
            count_if(grid IS NULL AND cat IN {KERNELS}) > 0 AS lacks_grid
        FROM {on_device} GROUP BY name""")
    _create_op_types(out, list(kernels["name"]))

    # A kernel's External id serves only where its launch has no operator. In files of 2022 and 2023 it merely
    # repeats the correlation number, and would name the wrong one.
    by_external_id = f"""
        SELECT external_id, min({OWN_KEY}) AS key FROM events
        WHERE {bool(kernels["names_operator"].any())} AND cat IN {OPERATORS} AND external_id > 0
        GROUP BY external_id HAVING count(*) = 1"""
    amd_grids = f"""
        SELECT correlation, min(grid) AS call_grid FROM events
        WHERE {bool(kernels["lacks_grid"].any())} AND name = 'hipLaunchKernel' GROUP BY correlation"""
    shapes = "SELECT span_id, input_shapes, input_dtypes FROM host_spans WHERE input_shapes IS NOT NULL"
    # Without shapes or External ids, nothing here needs the launch, and DuckDB drops the empty joins.
    needs_call = bool(kernels["names_operator"].any() or out.value(f"{shapes} LIMIT 1") is not None)
    out.add_tasks(f"""
        SELECT TRY_CAST(pid AS INTEGER) AS device, replace(tid, 'stream ', '') AS stream, name, op_type, 'GPU' AS unit,
            CASE WHEN cat IN {COPIES} THEN 'copy' WHEN is_collective THEN 'communication' ELSE 'compute' END AS kind,
            start_ns, dur_ns, bytes, input_shapes, input_dtypes,
            TRY_CAST(list_product(TRY_CAST(coalesce(grid, call_grid) AS INTEGER[])) AS INTEGER) AS block_dim,
            nullif(correlation, 0) AS call_key, if(call.operator_id IS NULL, op.key, NULL) AS op_key, {OWN_KEY} AS key
        FROM (SELECT * REPLACE (name::kernel_name AS name) FROM {on_device})
        JOIN op_types USING (name)
        LEFT JOIN ({amd_grids}) USING (correlation)
        LEFT JOIN (SELECT key, operator_id FROM keyed_spans WHERE {needs_call} AND key > 0) call
            ON call.key = correlation
        LEFT JOIN (SELECT external_id, key, span_id FROM ({by_external_id}) JOIN keyed_spans USING (key)) op
            USING (external_id)
        LEFT JOIN ({shapes}) shaped ON shaped.span_id = coalesce(call.operator_id, op.span_id)""")


def _create_op_types(out: Staging, names: Sequence[str]) -> None:
    """Kernel names are few and long, so they go through the joins and sorts as an enumeration."""
    out.execute(
        """
        CREATE TYPE kernel_name AS ENUM (SELECT name::VARCHAR FROM given UNION SELECT op_type FROM given ORDER BY 1);
        CREATE TABLE op_types AS SELECT name::kernel_name AS name, op_type::kernel_name AS op_type,
            regexp_matches(name, '^(void )?(nccl|rccl|msccl)') AS is_collective FROM given""",
        using={"given": {"name": np.array(names, object), "op_type": np.array(list(map(short_name, names)), object)}},
    )
