"""`msprof_*.db` and the framework's own database: tasks with all their columns, and host calls."""

import json
from contextlib import suppress

from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.formats.sqlite import Tables, tables_of
from opscope_engine.readers.ascend.database_counters import read_counters
from opscope_engine.readers.ascend.database_host import memory_tables, read_host_spans
from opscope_engine.readers.ascend.forms import DATABASE, Form
from opscope_engine.readers.ascend.settings import name_chip, take_metadata
from opscope_engine.readers.ascend.vocabulary import (
    CALL_KEY,
    DATABASE_DETAILS,
    database_counters_sql,
    details_sql,
    is_copy_sql,
    kernel_kind_sql,
    message_bytes_sql,
    timed_sql,
    unit_sql,
)
from opscope_engine.readers.contract import Recording
from opscope_engine.store.labels import Labelled
from opscope_engine.store.staging import Staging

_TIMES = {"start_ns": "BIGINT startNs", "end_ns": "BIGINT endNs", "connection": "BIGINT connectionId"}
_TASK = "BIGINT globalTaskId"
_DEVICE = "INTEGER deviceId"
_AFTER_FIRST_LOOK = {
    *("PYTORCH_API", "MINDSPORE_API", "CONNECTION_IDS", "PYTORCH_CALLCHAINS", "TASK_PMU_INFO"),
    *("MEMORY_RECORD", "OP_MEMORY", "NPU_MEM", "NPU_MODULE_MEM"),
}
"""The framework's calls, the counters and memory are most of the rows."""
_KERNEL_TEXTS = {
    "name": "name",
    "task_type": "taskType",
    "op_type": "opType",
    "input_shapes": "inputShapes",
    "input_dtypes": "inputDataTypes",
    "input_formats": "inputFormats",
    "output_shapes": "outputShapes",
    "output_dtypes": "outputDataTypes",
    "output_formats": "outputFormats",
    "op_state": "opState",
    "hf32": "hf32Eligible",
}


def read_database(capture: Capture, recording: Recording, staging: Staging) -> Form:
    file = capture.having("database")[0]
    with tables_of(file, staging) as db:
        _take_settings(db, recording, staging)
        if capture.stage is Stage.DEVICE:
            db.names -= _AFTER_FIRST_LOOK
        frequencies = db.copy("AICORE_FREQ", device=_DEVICE, time_ns="BIGINT timestampNs", value="DOUBLE freq")
        tables = {
            "collectives": f"SELECT device, name, start_ns, group_name, dtype, bytes FROM {_create_ops(db, staging)}",
            "samples": f"SELECT *, 'core_mhz' AS name FROM {frequencies}",
        }
        # The text files of the same export are cheaper to read, and come first.
        if not capture.having("memory_record"):
            tables |= memory_tables(db)
        nested = read_host_spans(db, staging)
        # Nesting takes only one core.
        with staging.meanwhile(lambda beside: _create_work(db.through(beside), beside)):
            spans = nested()
    if lost := staging.value(f"DELETE FROM database_work WHERE {timed_sql()} IS NOT TRUE"):
        staging.note(f"{file.path.name}: tasks with a missing or impossible time, left out: {lost:,}.")
    staging.execute("DELETE FROM database_work WHERE name IS NULL")
    tasks = f"""
        SELECT * EXCLUDE (end_ns, connection), end_ns - start_ns AS dur_ns, {CALL_KEY} AS call_key
        FROM database_work LEFT JOIN operator_keys USING (connection)"""
    return Form(DATABASE, tasks, spans, tables)


def _take_settings(db: Tables, recording: Recording, staging: Staging) -> None:
    metadata = {}
    for name, value in staging.rows(f"FROM {db.copy('META_DATA', name='VARCHAR', value='VARCHAR')}"):
        with suppress(ValueError, TypeError, RecursionError):
            metadata[name] = json.loads(value)
    take_metadata(metadata, recording.facts)
    if "PYTORCH_API" in db.names and recording.facts.runtime == "msprof":
        recording.facts.runtime = "torch_npu"
    for device, name in staging.rows(
        f"FROM {db.copy('NPU_INFO', id='INTEGER', name='VARCHAR')} WHERE name IS NOT NULL"
    ):
        name_chip(recording, device, name)


def _create_ops(db: Tables, staging: Staging) -> str:
    ops = db.copy(
        "COMMUNICATION_OP",
        **_TIMES,
        name="STRING opName",
        op_type="STRING opType",
        group_name="STRING groupName",
        dtype_id="BIGINT dataType",
        elements="BIGINT count",
        device=_DEVICE,
    )
    dtypes = db.copy("ENUM_HCCL_DATA_TYPE", dtype_id="BIGINT id", dtype="VARCHAR name")
    staging.execute(f"""
        CREATE TABLE database_ops AS SELECT *, {message_bytes_sql("elements", "dtype")} AS bytes
        FROM {ops} LEFT JOIN (SELECT dtype_id, min(dtype) AS dtype FROM {dtypes} GROUP BY ALL) USING (dtype_id)""")
    return "database_ops"


def _create_work(db: Tables, staging: Staging) -> None:
    """`database_work` has the kernels, copies and communication ops."""
    tasks = db.copy(
        "TASK",
        **_TIMES,
        task=_TASK,
        device=_DEVICE,
        host_type="BIGINT taskType",
        stream="BIGINT streamId",
        vendor_task_id="BIGINT taskId",
    )
    kernels = _kernels(db, tasks, staging)
    pieces = db.copy("COMMUNICATION_TASK_INFO", task=_TASK)
    sizes = db.copy("MEMCPY_INFO", task=_TASK, bytes="BIGINT size")
    counters, counted = read_counters(db, staging)
    placed = "device, stream::VARCHAR AS stream, vendor_task_id, start_ns, end_ns, connection"
    # Old schemas give a communication op no device, but its pieces have one.
    staging.execute(f"""
        CREATE TABLE database_work AS
        SELECT {placed}, name, kind, unit, {", ".join(details_sql())} {database_counters_sql(counters)}
        FROM ({kernels}) LEFT JOIN ({counted}) USING (task)
        UNION ALL BY NAME
        SELECT {placed}, text AS name, 'copy' AS kind, bytes
        FROM {tasks} JOIN {db.strings} ON id = host_type ANTI JOIN {pieces} USING (task) LEFT JOIN {sizes} USING (task)
        WHERE {is_copy_sql("text", "text")}
        UNION ALL BY NAME
        SELECT coalesce(device, piece_device, (SELECT min(device) FROM {tasks})) AS device, start_ns, end_ns,
            connection, name, 'communication' AS kind, nullif(op_type, 'N/A') AS op_type
        FROM database_ops LEFT JOIN (
            SELECT connection, min(device) AS piece_device FROM {tasks} SEMI JOIN database_ops USING (connection)
            GROUP BY ALL) USING (connection);
        DROP TABLE task_counters""")


def _kernels(db: Tables, tasks: str, staging: Staging) -> str:
    """The file names its text by ids, which are looked up once for each label."""
    described = db.copy(
        "COMPUTE_TASK_INFO",
        task=_TASK,
        # In a file that has both, `blockDim` is the id of a string.
        block_dim="INTEGER blockNum blockDim",
        mix_block_dim="INTEGER mixBlockNum mixBlockDim",
        **{name: f"BIGINT {spelling}" for name, spelling in _KERNEL_TEXTS.items()},
    )
    texts = [*_KERNEL_TEXTS, "host_type"]
    kernels = Labelled.by(
        staging, f"FROM {described} JOIN {tasks} USING (task)", [*texts, "block_dim", "mix_block_dim"]
    )
    labels = f"""
        SELECT label, name, {kernel_kind_sql("name", "task_type")}::VARCHAR AS kind, {DATABASE_DETAILS},
            coalesce({unit_sql("task_type")}, {unit_sql("host_type")}) AS unit
        FROM {db.with_strings(kernels.labels, texts)} WHERE name != 'N/A' AND NOT prefix(name, 'hcom_')"""
    return kernels.described(staging, labels).joined
