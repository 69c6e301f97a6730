"""PyTorch's kernels and copies, each with the call and the operator that launched it."""

from collections.abc import Sequence

from opscope_engine.core.sql import literal
from opscope_engine.platforms.collectives import is_local_sql
from opscope_engine.readers.chrome.kineto_collectives import with_collectives
from opscope_engine.readers.chrome.spans import EVENTS, OWN_KEY, name_kernels, spans_where
from opscope_engine.readers.contract import Tasks
from opscope_engine.store.call_tree import CallTree
from opscope_engine.store.launches import KEY_COLUMNS, with_inputs, with_launches
from opscope_engine.store.staging import Staging

OPERATORS = ("cpu_op", "Operator")
KERNELS = ("kernel", "Kernel", "mtia_ccp_events")
COPIES = ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset")


def create_device_events(staging: Staging, categories: Sequence[str], unit: str) -> None:
    """`categories` are those of `KERNELS` and `COPIES` that the trace has."""
    labels = f"""(
        SELECT * REPLACE (coalesce(name, '') AS name) FROM {EVENTS.labels}
        WHERE ph = 'X' AND cat IN ({", ".join(map(literal, categories))}))"""
    name_kernels(staging, f"FROM {labels}")
    events = EVENTS.described(
        staging,
        f"""SELECT label, TRY_CAST(pid AS INTEGER) AS device, replace(tid, 'stream ', '') AS stream, signature AS name,
            short_name AS op_type, {literal(unit)} AS unit, {_blocks_sql("grid")} AS block_dim,
            if(cat IN {COPIES}, 'copy', kind) AS kind, kind = 'communication' AS named_exchange,
            kind = 'compute' AND cat NOT IN {COPIES} AND NOT {is_local_sql("signature")} AS may_exchange
        FROM {labels} JOIN kernel_names USING (name) WHERE kind IS NOT NULL""",
    ).joined
    staging.execute(f"""
        CREATE TABLE device_events AS
        SELECT device, stream, name, op_type, kind, unit, start_ns, dur_ns, bytes, {OWN_KEY} AS key,
            correlation AS call_key, external_id,
            if(counts_threads, call_block_dim, coalesce(block_dim, call_block_dim)) AS block_dim,
            named_exchange, may_exchange
        FROM ({events}) LEFT JOIN ({_amd_grids_sql(staging, labels)}) USING (correlation)""")


def _amd_grids_sql(staging: Staging, device_labels: str) -> str:
    """Older ROCm has the grid only on the launch call. One call's grid counts threads, on its kernel too."""
    lacks_grids = bool(staging.value(f"SELECT 1 FROM {device_labels} WHERE grid IS NULL AND cat IN {KERNELS} LIMIT 1"))
    by_side = "list_transform(TRY_CAST(grid AS BIGINT[]), lambda n, side: ceil(n / TRY_CAST(block AS INT[])[side]))"
    calls = f"""
        SELECT label, name = 'hipExtModuleLaunchKernel' AS counts_threads,
            if(counts_threads, {_blocks_sql(by_side)}, {_blocks_sql("grid")}) AS blocks
        FROM {EVENTS.labels} WHERE counts_threads OR {lacks_grids} AND name = 'hipLaunchKernel'"""
    # DuckDB drops a join whose other side is `WHERE false`.
    return f"""
        SELECT correlation, bool_or(counts_threads) AS counts_threads, min(blocks) AS call_block_dim
        FROM {EVENTS.rows} JOIN ({calls}) USING (label)
        WHERE {bool(staging.value(f"SELECT count(*) FROM ({calls})"))} GROUP BY correlation"""


def _blocks_sql(grid: str) -> str:
    return f"TRY_CAST(list_product(TRY_CAST({grid} AS INTEGER[])) AS INTEGER)"


def launched_tasks(staging: Staging, spans: CallTree, labels: str) -> Tasks:
    """The device events, each with the inputs of the operator that launched it. `labels` are those of the spans."""
    keys = KEY_COLUMNS if _create_fallbacks(staging) else ["call_key"]
    keyed = f"""
        SELECT events.* EXCLUDE (external_id, named_exchange, may_exchange), op_key, NULL::INTEGER AS step
        FROM {with_collectives(staging, spans, labels)} events LEFT JOIN fallbacks USING (key)"""
    launched = with_launches(keyed, keys, is_call="operator_id IS DISTINCT FROM span_id")
    shaped = spans_where(staging, spans, labels, "input_shapes IS NOT NULL")
    inputs = "input_shapes, input_dtypes, input_strides, is_causal"
    return Tasks(with_inputs(staging, spans, labels, shaped, launched, inputs))


def _create_fallbacks(staging: Staging) -> int:
    """The operator that a task's External id names, where its launch call gives none.

    In files of 2022 and 2023 the id merely repeats the correlation number, and would name the wrong one.
    """
    ids_name_operators = bool(staging.value("SELECT 1 FROM device_events WHERE external_id != call_key LIMIT 1"))
    count: int = staging.value(f"""
        CREATE TABLE fallbacks AS
        SELECT orphans.key, min({OWN_KEY}) AS op_key
        FROM (
            SELECT device_events.key, external_id FROM device_events
            ANTI JOIN keyed_spans call ON call.key = call_key AND operator_id IS NOT NULL) orphans
        JOIN events USING (external_id)
        WHERE {ids_name_operators} AND cat IN {OPERATORS} AND external_id > 0
        GROUP BY orphans.key HAVING count(*) = 1""")
    return count
