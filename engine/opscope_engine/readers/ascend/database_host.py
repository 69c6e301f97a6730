"""The host's side of a profiler database: calls, operators, ranges and memory."""

from opscope_engine.readers.ascend.sqlite import Tables
from opscope_engine.readers.ascend.vocabulary import (
    CALL_KEY,
    allocations_sql,
    component_sql,
    framework_category_sql,
    module_memory_sql,
    one_line_sql,
    step_number_sql,
    timed_sql,
)
from opscope_engine.store.staging import Staging

_SPAN = {"start_ns": "BIGINT startNs", "end_ns": "BIGINT endNs", "process_and_thread": "BIGINT globalTid"}
_DEVICE = "INTEGER deviceId"
_LEVELS = {20000: "acl", 15000: "model", 10000: "node", 5500: "communication", 5000: "runtime"}
_OPERATOR, _QUEUE, _PYTHON, _MSTX = 50001, 50002, 50003, 50004


def host_spans_sql(db: Tables, out: Staging) -> str:
    calls = db.copy("CANN_API", **_SPAN, name="STRING", type="BIGINT", connection="BIGINT connectionId")
    levels = " ".join(f"WHEN {number} THEN '{level}'" for number, level in _LEVELS.items())
    steps = db.copy("STEP_TIME", **_SPAN, step="INTEGER id")
    framework = _framework_spans_sql(db, out)
    return f"""
        SELECT * EXCLUDE (end_ns, process_and_thread), end_ns - start_ns AS dur_ns,
            coalesce('Thread ' || (process_and_thread & 4294967295), 'Steps') AS thread
        FROM (
            {framework}
            UNION ALL BY NAME
            SELECT * EXCLUDE (type, connection), 'runtime' AS category, CASE type {levels} END AS level,
                {CALL_KEY} AS key
            FROM {calls}
            UNION ALL BY NAME
            SELECT *, 'range' AS category FROM {db.copy("MSTX_EVENTS", **_SPAN, name="STRING message")}
            UNION ALL BY NAME
            SELECT *, 'gc' AS category, 'GC' AS name FROM {db.copy("GC_RECORD", **_SPAN)}
            UNION ALL BY NAME
            SELECT *, 'step' AS category, 'ProfilerStep#' || step AS name FROM {steps}
            WHERE 'ProfilerStep#' || step NOT IN (SELECT name FROM framework_calls WHERE prefix(name, 'ProfilerStep')))
        WHERE {timed_sql()} AND name IS NOT NULL"""


def operator_keys_sql() -> str:
    """Each connection's launching operator. Valid after `host_spans_sql`."""
    return "SELECT connection, max(key) AS op_key FROM operator_links WHERE forward_key IS NULL GROUP BY ALL"


def _framework_spans_sql(db: Tables, out: Staging) -> str:
    calls = db.copy(
        "MINDSPORE_API" if "MINDSPORE_API" in db.names else "PYTORCH_API",
        **_SPAN,
        key="BIGINT rowid",
        name="STRING",
        type="BIGINT",
        link="BIGINT connectionId",
        sequence="BIGINT sequenceNumber",
        input_shapes="STRING inputShapes",
        input_dtypes="STRING inputDtypes",
        stack="BIGINT callchainId",
    )
    links = db.copy("CONNECTION_IDS", link="BIGINT id", connection="BIGINT connectionId")
    frames = db.copy("PYTORCH_CALLCHAINS", stack="BIGINT id", frame="STRING stack", depth="BIGINT stackDepth")
    # A connection ties an operator to a task, or else ties two with one sequence number: forward, then backward.
    out.execute(f"""
        CREATE VIEW framework_calls AS FROM {calls};
        CREATE TABLE operator_links AS
        SELECT key, connection,
            CASE WHEN sequence >= 0 AND count(*) OVER pair > 1 THEN arg_min(key, start_ns) OVER pair END AS forward_key
        FROM framework_calls JOIN {links} USING (link) WHERE type = {_OPERATOR}
        WINDOW pair AS (PARTITION BY connection, sequence)""")
    return f"""
        SELECT start_ns, end_ns, process_and_thread, name, key, forward_key, call_stack,
            CASE type WHEN {_QUEUE} THEN 'runtime' WHEN {_MSTX} THEN 'range'
                ELSE {framework_category_sql("name", f"type = {_PYTHON}")} END AS category,
            CASE type WHEN {_QUEUE} THEN 'queue' END AS level, {step_number_sql("name")} AS step,
            {one_line_sql("input_shapes")} AS input_shapes, {one_line_sql("input_dtypes")} AS input_dtypes
        FROM framework_calls
        LEFT JOIN (SELECT key, min(forward_key) AS forward_key FROM operator_links WHERE forward_key != key
            GROUP BY key) USING (key)
        LEFT JOIN (SELECT stack, string_agg(frame, chr(10) ORDER BY depth) AS call_stack FROM {frames} GROUP BY stack)
            USING (stack)"""


def memory_tables(db: Tables) -> dict[str, str]:
    records = db.copy(
        "MEMORY_RECORD",
        device=_DEVICE,
        component="STRING",
        time_ns="BIGINT timestamp time_stamp",
        allocated_bytes="BIGINT totalAllocated total_allocated",
        reserved_bytes="BIGINT totalReserved total_reserved",
    )
    sampled = db.copy(
        "NPU_MEM", device=_DEVICE, type="STRING", time_ns="BIGINT timestampNs", ddr="BIGINT", hbm="BIGINT"
    )
    modules = db.copy(
        "NPU_MODULE_MEM",
        device=_DEVICE,
        id="BIGINT moduleId",
        time_ns="BIGINT timestampNs",
        reserved_bytes="BIGINT totalReserved",
    )
    module_names = db.copy("ENUM_MODULE", id="BIGINT", component="VARCHAR name")
    allocations = db.copy(
        "OP_MEMORY",
        device=_DEVICE,
        name="STRING",
        bytes="BIGINT size",
        alloc_ns="BIGINT allocationTime allocation_time",
        free_ns="BIGINT releaseTime release_time",
    )
    memory = f"""
        SELECT * REPLACE ({component_sql("component")} AS component) FROM {records}
        UNION ALL BY NAME
        SELECT device, 'APP' AS component, time_ns, ddr + hbm AS reserved_bytes FROM {sampled} WHERE type = 'app'
        UNION ALL BY NAME
        ({module_memory_sql(f"FROM {modules} JOIN {module_names} USING (id)")})"""
    return {"memory": memory, "allocations": allocations_sql(f"FROM {allocations}")}
