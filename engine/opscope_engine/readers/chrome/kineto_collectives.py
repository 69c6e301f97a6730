"""What PyTorch records about a collective: on its kernel, on the operator that launched it, or only as a range."""

from typing import Any

from opscope_engine.readers.chrome.events import Arg
from opscope_engine.readers.chrome.finding import objects
from opscope_engine.readers.chrome.spans import OWN_KEY
from opscope_engine.store.database import literal
from opscope_engine.store.staging import Staging
from opscope_engine.store.summary import Group

ARGS = {
    "collective": Arg("Collective name"),
    "elements": Arg("In msg nelems", "BIGINT"),
    "element_type": Arg("dtype"),
    "group_name": Arg("Process Group Name"),
    "group_ranks": Arg("Process Group Ranks"),
    "group_sequence": Arg("Seq", "BIGINT"),
}

# PyTorch spells types as `BFloat16` on collectives and as `c10::BFloat16` or `long int` on operators.
_ELEMENT_BYTES = {
    "complex.?double": 16,
    "double|long|64|complex.?float": 8,
    "16|half|short": 2,
    "8|byte|char|bool": 1,
    "float|int": 4,
}


def recorded_groups(distributed: Any) -> list[Group]:
    groups = []
    for group in objects(distributed.get("pg_config") if isinstance(distributed, dict) else None):
        ranks, role = group.get("ranks"), group.get("pg_desc")
        if isinstance(ranks, list) and all(type(rank) is int and 0 <= rank < 2**31 for rank in ranks):
            known_role = isinstance(role, str) and role not in ("undefined", "default_pg", "")
            groups.append(Group(str(group.get("pg_name")), role if known_role else None, ranks))
    return groups


def add_collectives(out: Staging) -> None:
    if not out.value("SELECT 1 FROM tasks WHERE kind = 'communication' LIMIT 1"):
        return
    groups = out.facts.groups
    listed = ", ".join(f"({literal(name)}, {ranks})" for name, ranks in {g.name: g.ranks for g in groups}.items())
    only_group = literal(groups[0].name if len(groups) == 1 else None)
    recorded = ", ".join(f"coalesce(kernel.{name}, op.{name}) AS {name}" for name in ARGS)
    element_bytes = " ".join(f"WHEN regexp_matches(lower(dtype), '{w}') THEN {n}" for w, n in _ELEMENT_BYTES.items())
    # The range around the launch knows better than the kernel's name: an all-to-all runs as SendRecv.
    out.add(
        "collectives",
        f"""
        WITH described AS (SELECT {OWN_KEY} AS key, {", ".join(ARGS)} FROM events WHERE collective IS NOT NULL),
        communication AS (FROM tasks WHERE kind = 'communication'),
        ranges AS (
            SELECT span_id AS range_id, name AS range_name, input_shapes AS shapes, input_dtypes AS dtypes
            FROM host_spans WHERE category = 'communication'),
        calls AS (
            SELECT span_id AS call_span_id, ranges.* FROM host_spans JOIN ranges ON range_id = parent_id),
        joined AS (
            SELECT device, task_id, step, name, op_type, tasks.start_ns, dur_ns, {recorded},
                coalesce(calls.range_name, own.range_name) AS range_name,
                coalesce(calls.shapes, own.shapes) AS shapes, coalesce(calls.dtypes, own.dtypes) AS dtypes
            FROM communication tasks
            LEFT JOIN described kernel USING (key)
            LEFT JOIN (SELECT span_id, described.* FROM described JOIN keyed_spans USING (key)) op
                ON op.span_id = op_span_id
            LEFT JOIN calls USING (call_span_id)
            LEFT JOIN ranges own ON own.range_id = op_span_id),
        named AS (
            SELECT * REPLACE (coalesce(group_name, {only_group}) AS group_name),
                coalesce(collective, nullif(range_name, 'nccl:coalesced'), op_type) AS op,
                coalesce(element_type, nullif(split_part(dtypes, ';', 1), '')) AS dtype
            FROM joined)
        SELECT device, task_id, step, name, op, start_ns, dur_ns, dtype, group_name,
            coalesce(nullif(TRY_CAST(group_ranks AS INTEGER[]), []), nullif(listed_ranks, [])) AS group_ranks,
            if(regexp_matches(op, 'send|recv'), NULL, group_name || ':' || group_sequence) AS match_key,
            TRY_CAST(coalesce(elements, list_product(TRY_CAST(string_split(shapes, ',') AS BIGINT[])))
                * CASE {element_bytes} END AS BIGINT) AS bytes
        FROM named LEFT JOIN (
            SELECT col0::VARCHAR AS group_name, col1::INTEGER[] AS listed_ranks
            FROM (VALUES {listed or "(NULL, NULL)"})) USING (group_name)""",
    )
