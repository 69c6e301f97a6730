"""PyTorch's kernels and copies, each with the call and the operator that launched it."""

from collections.abc import Sequence

import numpy as np

from opscope_engine.readers.chrome.kernel_names import short_name
from opscope_engine.readers.chrome.spans import OWN_KEY
from opscope_engine.store.database import literal
from opscope_engine.store.host import with_launches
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

    # DuckDB drops a join whose other side is `WHERE false`.
    amd_grids = f"""
        SELECT correlation, min(grid) AS call_grid FROM events
        WHERE {bool(kernels["lacks_grid"].any())} AND name = 'hipLaunchKernel' GROUP BY correlation"""
    # A table for each stage: in one query, the joins and sorts of millions of tasks would all need memory at once.
    out.execute(f"""
        CREATE TABLE device_events AS
        SELECT TRY_CAST(pid AS INTEGER) AS device, replace(tid, 'stream ', '') AS stream, name, op_type,
            CASE WHEN cat IN {COPIES} THEN 'copy' WHEN is_collective THEN 'communication' ELSE 'compute' END AS kind,
            start_ns, dur_ns, bytes, {OWN_KEY} AS key, nullif(correlation, 0) AS call_key, external_id,
            TRY_CAST(list_product(TRY_CAST(coalesce(grid, call_grid) AS INTEGER[])) AS INTEGER) AS block_dim
        FROM (SELECT * REPLACE (name::kernel_name AS name) FROM {on_device})
        JOIN op_types USING (name) LEFT JOIN ({amd_grids}) USING (correlation)""")
    _create_fallbacks(out, bool(kernels["names_operator"].any()))
    keyed = """
        SELECT device_events.* EXCLUDE (external_id), op_key, NULL::INTEGER AS step
        FROM device_events LEFT JOIN fallbacks USING (key)"""
    out.execute(f"""
        CREATE TABLE launched AS SELECT * EXCLUDE (call_key, op_key) FROM ({with_launches(keyed)});
        DROP TABLE device_events""")
    out.add_tasks("""
        SELECT launched.*, 'GPU' AS unit, input_shapes, input_dtypes
        FROM launched LEFT JOIN host_spans ON span_id = op_span_id AND input_shapes IS NOT NULL""")
    out.execute("DROP TABLE launched")


def _create_fallbacks(out: Staging, ids_name_operators: bool) -> None:
    """The operator that a task's External id names, where its launch call gives none.

    In files of 2022 and 2023 the id merely repeats the correlation number, and would name the wrong one.
    """
    out.execute(f"""
        CREATE TABLE fallbacks AS
        SELECT orphans.key, min({OWN_KEY}) AS op_key
        FROM (
            SELECT device_events.key, external_id FROM device_events
            ANTI JOIN keyed_spans call ON call.key = call_key AND operator_id IS NOT NULL) orphans
        JOIN events USING (external_id)
        WHERE {ids_name_operators} AND cat IN {OPERATORS} AND external_id > 0
        GROUP BY orphans.key HAVING count(*) = 1""")


def _create_op_types(out: Staging, names: Sequence[str]) -> None:
    """Kernel names are few and long, so they go through the joins and sorts as an enumeration."""
    out.execute(
        """
        CREATE TYPE kernel_name AS ENUM (SELECT name::VARCHAR FROM given UNION SELECT op_type FROM given ORDER BY 1);
        CREATE TABLE op_types AS SELECT name::kernel_name AS name, op_type::kernel_name AS op_type,
            regexp_matches(name, '^(void )?(nccl|rccl|msccl)') AS is_collective FROM given""",
        using={"given": {"name": np.array(names, object), "op_type": np.array(list(map(short_name, names)), object)}},
    )
