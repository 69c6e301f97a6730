"""The SQL from decoded columns to our tables. No query of tasks has a join, so rows stay in order with no sort."""

from collections.abc import Mapping

from opscope_engine.readers.ascend.raw import enums
from opscope_engine.readers.ascend.raw.joins import MISSING
from opscope_engine.readers.ascend.raw.setup import Setup
from opscope_engine.readers.ascend.raw.tensors import TENSOR_COLUMNS
from opscope_engine.readers.ascend.vocabulary import kernel_kind_sql, message_bytes_sql

_UNITS = {code: name for code, name in enums.TASK_TYPES.items() if code not in (enums.HCCL, enums.FUSION)}


def _known(*columns: str) -> str:
    return ", ".join(f"nullif({column}, {MISSING}) AS {column}" for column in columns)


def _common(device: int, launch_columns: tuple[str, ...]) -> str:
    return f"{device} AS device, start_ns, dur_ns, {_known('wait_ns', 'step', *launch_columns)}"


def kernels(table: str, setup: Setup, launch_columns: tuple[str, ...], metrics: Mapping[str, str]) -> str:
    is_copy = f"task_type >= {enums.MEMCPY}"
    copy_name = enums.name_sql("task_type", enums.COPY_TYPES)
    kind = kernel_kind_sql("name::VARCHAR", f"if(task_type = {enums.HCCL}, 'HCCL', NULL)")
    # Where the host gives no block dim, the block records still count the other side's blocks.
    counted = "nullif(counted_blocks, 0)" if metrics else "NULL"
    return f"""
        SELECT {_common(setup.device, launch_columns)}, nullif(stream, {MISSING})::VARCHAR AS stream,
            {"slot" if setup.generation == "v6" else "slot & 65535"} AS vendor_task_id,
            CASE WHEN {is_copy} THEN {copy_name} ELSE coalesce(name::VARCHAR, 'unnamed kernel') END AS name,
            CASE WHEN {is_copy} THEN 'copy' ELSE {kind} END AS kind,
            op_type::VARCHAR AS op_type, {enums.name_sql("task_type", _UNITS)} AS unit, block_dim, mix_block_dim,
            {", ".join(f"{column}::VARCHAR AS {column}" for column in TENSOR_COLUMNS)},
            CASE WHEN described THEN if(static, 'static', 'dynamic') END AS op_state,
            CASE WHEN described THEN hf32 != 0 END AS hf32
            {"".join(f", {sql} AS {counter}" for counter, sql in metrics.items())}
        FROM (
            SELECT *, CASE WHEN described OR blocks > 0 THEN blocks & 65535 END AS block_dim,
                try_cast(block_dim * (blocks >> 16) AS INTEGER) AS stated_mix_dim,
                coalesce(nullif(stated_mix_dim, 0), {counted}, stated_mix_dim) AS mix_block_dim
            FROM {table})"""


# An op is named for the end of its group's id, its place in the group and its replay.
_GROUP = "nullif(group_id, 0)::VARCHAR"
_OP_NAME = f"concat_ws('_', name::VARCHAR, right({_GROUP}, 3), sequence, replay)"


def communication_tasks(table: str, device: int, launch_columns: tuple[str, ...]) -> str:
    return f"""
        SELECT {_common(device, launch_columns)}, {_OP_NAME} AS name, 'communication' AS kind,
            coalesce(op_type::VARCHAR, name::VARCHAR) AS op_type
        FROM {table}"""


def collectives(table: str, device: int) -> str:
    dtype = enums.name_sql("dtype", enums.COMMUNICATION_DTYPES)
    return f"""
        SELECT {device} AS device, {_OP_NAME} AS name, {_GROUP} AS group_name, start_ns, dur_ns, {dtype} AS dtype,
            {message_bytes_sql("elements", dtype)} AS bytes
        FROM {table}"""


def step_phases(table: str, device: int) -> str:
    return f"""
        SELECT {device} AS device, step, start_ns, end_ns - start_ns AS total_ns,
            forward_ns - lag(end_ns) OVER (ORDER BY start_ns) AS data_wait_ns,
            backward_end_ns - forward_ns AS forward_backward_ns, end_ns - backward_end_ns AS tail_ns
        FROM (SELECT step, start_ns, end_ns, {_known("forward_ns", "backward_end_ns")} FROM {table})"""


def core_clock(table: str, device: int) -> str:
    return f"SELECT {device} AS device, 'core_mhz' AS name, time_ns, mhz AS value FROM {table}"


def host_spans(table: str, types: str) -> str:
    """A type that the dictionary lacks is shown as its number."""
    levels = " ".join(f"WHEN {number} THEN '{level}'" for number, level in enums.LEVELS.items())
    return f"""
        SELECT key, 'Thread ' || thread AS thread, 'runtime' AS category, start_ns, dur_ns,
            CASE type >> 32 {levels} ELSE (type >> 32)::VARCHAR END AS level,
            coalesce(name::VARCHAR, (type & {2**32 - 1})::VARCHAR) AS name
        FROM {table} LEFT JOIN {types} USING (type)"""
