"""Copies an export's timed rows, each with a label that stands for its name, and its thread or stream."""

from opscope_engine.formats.sqlite import Tables
from opscope_engine.readers.nsight.ids import CALLS, GRAPHS, ID_BITS, KERNELS, MEMCPYS, MEMSETS, NVTX
from opscope_engine.store.labels import Labelled, label_sql
from opscope_engine.store.spool import Spool
from opscope_engine.store.staging import Staging

WORK = Labelled("work_rows", "work_labels")
HOST = Labelled("host_rows", "host_labels")
"""A row's `number` is a call's correlation id, or an operator's sequence number. A call has no `event_type`."""

_TIMES = {"start_ns": "BIGINT start", "end_ns": "BIGINT end"}
_TIMED = "* EXCLUDE (rowid, end_ns), TRY(end_ns - start_ns) AS dur_ns"
_CORRELATION = "BIGINT correlationId"
_ON_DEVICE = {
    "call_key": _CORRELATION,
    "device": "INTEGER deviceId",
    "stream": "BIGINT streamId",
    "process": "BIGINT globalPid",
}
_TO_MEMORY = {"bytes": "BIGINT", "to_memory": "INTEGER dstKind memKind"}
_OF_TASK = ("call_key", "bytes", "block_dim")
_OF_RANGE = ("global_tid", "event_type", "text", "sizes", "is_emitted", "is_numbered")
_GRID = ("gridX", "gridY", "gridZ")

# `emit_nvtx` writes "NAME, seq = 7, op_id = 9, sizes = [[2, 3], []], input_op_ids = [(8,0)]", or some of those parts.
# A regular expression would take four times as long.
_SEQ, _OP_ID, _SIZES = ", seq = ", ", op_id = ", ", sizes = "
_PARSED = f"""
    SELECT start_ns, end_ns, global_tid, event_type, coalesce(seq_at, rest_at) IS NOT NULL AS is_emitted,
        seq_at IS NOT NULL AS is_numbered, coalesce(substr(text, 1, coalesce(seq_at, rest_at) - 1), text) AS text,
        TRY_CAST(substr(text, seq_at + {len(_SEQ)}, coalesce(rest_at - seq_at - {len(_SEQ)}, 20)) AS BIGINT) AS number,
        split_part(substr(text, sizes_at + {len(_SIZES)}), ', input_op_ids', 1) AS sizes
    FROM (
        SELECT * REPLACE (nullif(seq_at, 0) AS seq_at, nullif(sizes_at, 0) AS sizes_at),
            coalesce(nullif(id_at, 0), nullif(sizes_at, 0)) AS rest_at
        FROM (
            SELECT *, strpos(text, '{_SEQ}') AS seq_at, strpos(text, '{_OP_ID}') AS id_at,
                strpos(text, '{_SIZES}') AS sizes_at FROM ({{}})))"""


def read_host_events(tables: Tables, staging: Staging) -> None:
    """Create `HOST`."""
    _unite(HOST, [_read_calls(tables, staging), _read_ranges(tables, staging)], tables, staging)


def read_device_work(tables: Tables, staging: Staging) -> None:
    """Create `WORK`."""
    blocks = f"={' * '.join(_GRID)}" if set(_GRID) <= set(tables.columns(KERNELS)) else "gridX"
    details = {
        KERNELS: {"name_id": "BIGINT demangledName shortName", "block_dim": f"INTEGER {blocks}"},
        MEMCPYS: _TO_MEMORY | {"direction": "INTEGER copyKind", "from_memory": "INTEGER srcKind"},
        MEMSETS: _TO_MEMORY,
        GRAPHS: {"graph": "BIGINT graphId"},
    }
    _unite(WORK, [_read_work(tables, staging, table, columns) for table, columns in details.items()], tables, staging)


def _unite(whole: Labelled, parts: list[Labelled], tables: Tables, staging: Staging) -> None:
    """Each label gets the `string` that its `name_id` stands for."""
    rows, labels = (" UNION ALL BY NAME ".join(f"FROM {one}" for one in side) for side in zip(*parts, strict=True))
    ids = staging.value(f"SELECT coalesce(string_agg(DISTINCT name_id::VARCHAR, ','), '') FROM ({labels})")
    strings = tables.copy("StringIds", f"id IN ({ids})", name_id="BIGINT id", string="VARCHAR value")
    staging.execute(f"""
        CREATE VIEW {whole.rows} AS {rows};
        CREATE TABLE {whole.labels} AS
        FROM ({labels}) LEFT JOIN (SELECT DISTINCT ON (name_id) * FROM {strings}) USING (name_id)""")


def _read_work(tables: Tables, staging: Staging, table: str, details: dict[str, str]) -> Labelled:
    copy = tables.spool(table, **_TIMES, **_ON_DEVICE, **details).rows
    rows = f"SELECT * REPLACE (process >> {ID_BITS} AS process), '{table}' AS source FROM (SELECT {_TIMED} FROM {copy})"
    return Labelled.by(staging, rows, [name for name in ("source", *_ON_DEVICE, *details) if name not in _OF_TASK])


def _read_calls(tables: Tables, staging: Staging) -> Labelled:
    copy = tables.spool(CALLS, **_TIMES, number=_CORRELATION, global_tid="BIGINT globalTid", name_id="BIGINT nameId")
    return Labelled.by(staging, f"SELECT {_TIMED}, rowid * 2 AS place FROM {copy.rows}", ["global_tid", "name_id"])


def _read_ranges(tables: Tables, staging: Staging) -> Labelled:
    """Each operator's text is unique, so it is parsed a batch at a time."""
    ranges = Spool(staging, dict.fromkeys(("label", "start_ns", "end_ns", "number"), "BIGINT"))
    staging.execute("""
        CREATE TABLE range_labels (
            label BIGINT, global_tid BIGINT, event_type INTEGER, text VARCHAR, sizes VARCHAR,
            is_emitted BOOLEAN, is_numbered BOOLEAN)""")
    is_registered = {"text", "textId"} <= set(tables.columns(NVTX)) and "StringIds" in tables.names
    text = "=coalesce(text, (SELECT value FROM StringIds WHERE id = textId))" if is_registered else "text"
    columns = _TIMES | {"global_tid": "BIGINT globalTid", "event_type": "INTEGER eventType", "text": f"VARCHAR {text}"}
    with tables.batches(NVTX, **columns) as batches:
        for rows in batches:
            staging.execute(f"""
                CREATE OR REPLACE TABLE batch AS
                SELECT {label_sql(_OF_RANGE)} AS label, * FROM ({_PARSED.format(rows)});
                INSERT INTO range_labels SELECT DISTINCT ON (label) label, {", ".join(_OF_RANGE)} FROM batch""")
            ranges.append("SELECT label, start_ns, end_ns, number FROM batch")
    timed = f"(SELECT {_TIMED}, rowid * 2 + 1 AS place FROM {ranges.rows})"
    return Labelled(timed, "(SELECT DISTINCT * FROM range_labels)")
