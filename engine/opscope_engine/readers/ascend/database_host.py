"""The host's side of a profiler database: calls, operators, ranges and memory."""

from collections.abc import Callable

from opscope_engine.formats.sqlite import Tables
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
from opscope_engine.store.call_tree import Nested
from opscope_engine.store.labels import Labelled
from opscope_engine.store.sliced_tree import nest
from opscope_engine.store.spool import Spool
from opscope_engine.store.staging import Staging

_SPAN = {"start_ns": "BIGINT startNs", "end_ns": "BIGINT endNs", "process_and_thread": "BIGINT globalTid"}
# Handing these over as text would add 4% to the `database-cold` row. SQLite reads text that is no number as 0.
_TEXT_TIMES = {"start_ns": "BIGINT =startNs + 0", "end_ns": "BIGINT =endNs + 0"}
_DEVICE = "INTEGER deviceId"
_LEVELS = {20000: "acl", 15000: "model", 10000: "node", 5500: "communication", 5000: "runtime"}
_OPERATOR, _QUEUE, _PYTHON, _MSTX = 50001, 50002, 50003, 50004
_FRAMEWORK, _FRAMES, _CANN, _RANGES, _COLLECTIONS, _STEPS = range(6)


def read_host_spans(db: Tables, staging: Staging) -> Callable[[], Nested]:
    """Returns what nests them. Afterwards `operator_keys` has each connection's launching operator."""
    calls = db.spool("CANN_API", **_SPAN, name_id="BIGINT name", type="INTEGER", connection="BIGINT connectionId")
    framework, frames = _spool_framework(db)
    _create_links_and_stacks(framework.rows, db, staging)
    sources = {
        _FRAMEWORK: _framework_spans_sql(framework.rows),
        _FRAMES: f"FROM {frames.rows}",
        _CANN: f"SELECT * EXCLUDE (connection), {CALL_KEY} AS key FROM {calls.rows}",
        _RANGES: f"FROM {db.spool('MSTX_EVENTS', **_SPAN, name_id='BIGINT message').rows}",
        _COLLECTIONS: f"FROM {db.spool('GC_RECORD', **_SPAN).rows}",
        _STEPS: f"FROM {db.spool('STEP_TIME', **_SPAN, step='INTEGER id').rows}",
    }
    rows = " UNION ALL BY NAME ".join(
        f"""SELECT * EXCLUDE (rowid, end_ns), {source} AS source, {source << 48} + rowid AS rowid,
            end_ns - start_ns AS dur_ns
        FROM ({query}) WHERE {timed_sql()} AND start_ns > 0"""
        for source, query in sources.items()
    )
    shared = ("source", "process_and_thread", "name_id", "type", "step", "shapes_id", "dtypes_id", "stack_hash")

    def nested() -> Nested:
        spans, long = Labelled.by(staging, rows, shared), (calls, frames, framework)
        spans = spans._replace(rows=f"(FROM {spans.rows} LEFT JOIN forward_keys USING (key))")
        labels = _labels_sql(spans.labels, db.strings)
        tree = nest(staging, spans.described(staging, labels), sum(spool.size for spool in long))
        for spool in long:
            spool.drop()
        staging.execute("DROP TABLE forward_keys; DROP TABLE call_stacks")
        return tree

    return nested


def _spool_framework(db: Tables) -> tuple[Spool, Spool]:
    """Its calls, and its Python frames. Those are often half of the rows, and have none of the further columns."""
    table = "MINDSPORE_API" if "MINDSPORE_API" in db.names else "PYTORCH_API"
    recorded = set(db.columns(table))
    is_frame = f"type IS {_PYTHON}" if "type" in recorded else "false"
    named = _SPAN | (_TEXT_TIMES if {"startNs", "endNs"} <= recorded else {}) | {"name_id": "BIGINT name"}
    calls = db.spool(
        table,
        f"NOT {is_frame}",
        **named,
        type="INTEGER",
        link="BIGINT connectionId",
        sequence="BIGINT sequenceNumber",
        shapes_id="BIGINT inputShapes",
        dtypes_id="BIGINT inputDtypes",
        stack="BIGINT callchainId",
    )
    return calls, db.spool(table, is_frame, **named)


def _labels_sql(labels: str, strings: str) -> str:
    """The file names its text by ids, which are looked up once for each label."""
    levels = " ".join(f"WHEN {number} THEN '{level}'" for number, level in _LEVELS.items())
    return f"""
        WITH named AS (
            SELECT own.*, shapes.text AS shapes, dtypes.text AS dtypes, call_stack,
                CASE source WHEN {_COLLECTIONS} THEN 'GC' WHEN {_STEPS} THEN 'ProfilerStep#' || step
                    ELSE names.text END AS name
            FROM {labels} own
            LEFT JOIN {strings} names ON names.id = name_id
            LEFT JOIN {strings} shapes ON shapes.id = shapes_id
            LEFT JOIN {strings} dtypes ON dtypes.id = dtypes_id
            LEFT JOIN (SELECT DISTINCT stack_hash, call_stack FROM call_stacks) USING (stack_hash))
        SELECT label, name, call_stack, coalesce('Thread ' || (process_and_thread & 4294967295), 'Steps') AS thread,
            CASE source WHEN {_CANN} THEN 'runtime' WHEN {_RANGES} THEN 'range' WHEN {_COLLECTIONS} THEN 'gc'
                WHEN {_STEPS} THEN 'step' ELSE CASE type WHEN {_QUEUE} THEN 'runtime' WHEN {_MSTX} THEN 'range'
                ELSE {framework_category_sql("name", f"source = {_FRAMES}")} END END AS category,
            CASE source WHEN {_CANN} THEN CASE type {levels} END ELSE if(type = {_QUEUE}, 'queue', NULL) END AS level,
            if(source = {_FRAMEWORK}, {step_number_sql("name")}, step) AS step,
            {one_line_sql("shapes")} AS input_shapes, {one_line_sql("dtypes")} AS input_dtypes
        FROM named WHERE name IS NOT NULL AND (source != {_STEPS} OR name NOT IN (
            SELECT name FROM named WHERE source = {_FRAMEWORK} AND prefix(name, 'ProfilerStep')))"""


def _framework_spans_sql(calls: str) -> str:
    return f"""
        SELECT * EXCLUDE (link, sequence, stack), if(link IS NOT NULL AND type = {_OPERATOR}, rowid, NULL) AS key
        FROM {calls} LEFT JOIN (SELECT stack, stack_hash FROM call_stacks) USING (stack)"""


def _create_links_and_stacks(calls: str, db: Tables, staging: Staging) -> None:
    keyed = f"(SELECT rowid AS key, * EXCLUDE (rowid) FROM {calls})"
    links = db.spool("CONNECTION_IDS", link="BIGINT id", connection="BIGINT connectionId")
    frames = db.copy("PYTORCH_CALLCHAINS", stack="BIGINT id", frame="STRING stack", depth="BIGINT stackDepth")
    # A connection ties an operator to a task, or else ties two with one sequence number: forward, then backward.
    staging.execute(f"""
        CREATE TABLE operator_links AS
        WITH linked AS (
            SELECT key, connection, sequence, start_ns FROM {keyed} JOIN {links.rows} USING (link)
            WHERE type = {_OPERATOR})
        SELECT key, connection, forward_key FROM linked LEFT JOIN (
            SELECT connection, sequence, arg_min(key, start_ns) AS forward_key FROM linked WHERE sequence >= 0
            GROUP BY ALL HAVING count(*) > 1) USING (connection, sequence);

        CREATE TABLE operator_keys AS
        SELECT connection, max(key) AS op_key FROM operator_links WHERE forward_key IS NULL GROUP BY connection;

        CREATE TABLE forward_keys AS
        SELECT key, min(forward_key) AS forward_key FROM operator_links WHERE forward_key != key GROUP BY key;

        DROP TABLE operator_links;

        CREATE TABLE call_stacks AS SELECT *, hash(call_stack) AS stack_hash
        FROM (SELECT stack, string_agg(frame, chr(10) ORDER BY depth) AS call_stack FROM {frames} GROUP BY stack)""")
    links.drop()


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
