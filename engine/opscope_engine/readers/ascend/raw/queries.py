"""The SQL from decoded columns to our tables. It puts in the text: names, types and shapes."""

from collections.abc import Mapping

from opscope_engine.readers.ascend.raw import enums
from opscope_engine.readers.ascend.raw.joins import MISSING
from opscope_engine.readers.ascend.raw.kernels import UNNAMED
from opscope_engine.readers.ascend.raw.setup import Setup
from opscope_engine.readers.ascend.vocabulary import kernel_kind_sql, message_bytes_sql, unit_sql

_TASK_TYPES = ", ".join(map(str, ({MISSING: "N/A"} | enums.TASK_TYPES | enums.COPY_TYPES).items()))

_TIMES = f"""start_ns, dur_ns, nullif(wait_ns, {MISSING}) AS wait_ns, nullif(step, {MISSING}) AS step,
    nullif(call, {MISSING}) AS call_key"""

_NAME_JOINS = "LEFT JOIN raw_names names ON names.code = name LEFT JOIN raw_names types ON types.code = op_type"


def _text(dictionary: str, hash_column: str) -> str:
    """A hash that the dictionary lacks is shown as its number, as in the exports."""
    number = f"(nullif({hash_column}, {UNNAMED})::HUGEINT & {2**64 - 1})::VARCHAR"
    return f"coalesce(nullif({dictionary}.text, ''), {number})"


def kernels(table: str, setup: Setup, metrics: Mapping[str, str]) -> str:
    is_copy = f"task_type >= {enums.MEMCPY}"
    name = f"CASE WHEN {is_copy} THEN kinds.text ELSE coalesce({_text('names', 'name')}, 'unnamed kernel') END"
    # Where the host gives no block dim, the block records still count the other side's blocks.
    counted = "nullif(counted_blocks, 0)" if metrics else "NULL"
    return f"""
        SELECT {setup.device} AS device, nullif(stream, {MISSING})::VARCHAR AS stream, {_TIMES},
            {"slot" if setup.generation == "v6" else "slot & 65535"} AS vendor_task_id,
            {name} AS name, {_text("types", "op_type")} AS op_type, unit,
            CASE WHEN {is_copy} THEN 'copy' ELSE {kernel_kind_sql("names.text", "kinds.text")} END AS kind,
            block_dim, mix_block_dim, tensors.* EXCLUDE (tensor_set),
            CASE WHEN described THEN if(static, 'static', 'dynamic') END AS op_state,
            CASE WHEN described THEN hf32 != 0 END AS hf32
            {"".join(f", {sql} AS {counter}" for counter, sql in metrics.items())}
        FROM (
            SELECT *, CASE WHEN described OR blocks > 0 THEN blocks & 65535 END AS block_dim,
                try_cast(block_dim * (blocks >> 16) AS INTEGER) AS stated_mix_dim,
                coalesce(nullif(stated_mix_dim, 0), {counted}, stated_mix_dim) AS mix_block_dim
            FROM {table}) kernels
        {_NAME_JOINS}
        JOIN (SELECT *, {unit_sql("text")} AS unit FROM (VALUES {_TASK_TYPES}) AS _(code, text)) kinds
            ON kinds.code = task_type
        LEFT JOIN raw_tensor_sets tensors USING (tensor_set)"""


def _named_ops(table: str, device: int) -> str:
    """An op is named for the end of its group's id, its place in the group and its replay."""
    return f"""
        SELECT {device} AS device, {_TIMES}, nullif(group_id, 0)::VARCHAR AS group_name, elements,
            concat_ws('_', {_text("names", "name")}, right(group_name, 3), sequence, replay) AS name,
            coalesce({_text("types", "op_type")}, names.text) AS op_type,
            {enums.name_sql("dtype", enums.COMMUNICATION_DTYPES)} AS dtype
        FROM {table} {_NAME_JOINS}"""


def communication_tasks(table: str, device: int) -> str:
    return f"SELECT * EXCLUDE (group_name, elements, dtype), 'communication' AS kind FROM ({_named_ops(table, device)})"


def collectives(table: str, device: int) -> str:
    return f"""
        SELECT device, name, group_name, start_ns, dur_ns, dtype, {message_bytes_sql("elements", "dtype")} AS bytes
        FROM ({_named_ops(table, device)})"""


def step_phases(table: str, device: int) -> str:
    forward, backward_end = f"nullif(forward_ns, {MISSING})", f"nullif(backward_end_ns, {MISSING})"
    return f"""
        SELECT {device} AS device, step, start_ns, end_ns - start_ns AS total_ns,
            {forward} - lag(end_ns) OVER (ORDER BY start_ns) AS data_wait_ns,
            {backward_end} - {forward} AS forward_backward_ns, end_ns - {backward_end} AS tail_ns
        FROM {table}"""


def host_spans(table: str) -> str:
    levels = " ".join(f"WHEN {number} THEN '{level}'" for number, level in enums.LEVELS.items())
    return f"""
        SELECT key, 'Thread ' || thread AS thread, 'runtime' AS category, start_ns, dur_ns,
            CASE type >> 32 {levels} ELSE (type >> 32)::VARCHAR END AS level,
            coalesce(text, (type & {2**32 - 1})::VARCHAR) AS name
        FROM {table} LEFT JOIN raw_types ON code = type"""
