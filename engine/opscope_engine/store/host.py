"""Turns a reader's flat host spans into a tree, and ties tasks to their launches and steps."""

from pathlib import Path

import numpy as np

from opscope_engine.intervals import Ints
from opscope_engine.store.database import Arrays, Queries, file_literal
from opscope_engine.store.labels import Labels, cast_sql
from opscope_engine.store.nesting import NONE, Tree, holders_at
from opscope_engine.store.parquet import write_parquet
from opscope_engine.store.schema import TABLES

_FIELDS = TABLES["host_spans"].fields[1:]
_DERIVED = {
    "span_id": "span_id",
    "parent_id": f"nullif(parent, {NONE})::BIGINT",
    "depth": "depth",
    "self_ns": "greatest(self_ns, 0)",
    "forward_id": f"nullif(forward, {NONE})::BIGINT",
}
_KEYS = dict.fromkeys(("rowid", "key", "forward_key"), "BIGINT")
_GIVEN = {field.name: field.type for field in _FIELDS if field.name not in _DERIVED} | _KEYS

# Of two spans with the same start and end, the earlier category holds the later.
_OUTERMOST_FIRST = ["step", "range", "module", "python", "communication", "operator"]

BATCH_SPANS = 1 << 18
_NEVER = -(2**63) + 1


def sort_host_spans(db: Queries, spans: str) -> int:
    """Put a query's spans in `sorted_spans`, and return how many. Its `rowid` column orders equal ones."""
    given = db.columns(spans)
    texts = [name for name in _GIVEN if given.get(name) == "VARCHAR"]
    if texts and (labels := Labels(db, spans, texts)).are_few:
        spans = labels.rows_with(f"FROM {labels.table}")
        given = db.columns(spans)
    ranks = " ".join(f"WHEN category = '{name}' THEN {rank}" for rank, name in enumerate(_OUTERMOST_FIRST))
    count: int = db.value(f"""
        CREATE TABLE sorted_spans AS SELECT * EXCLUDE (rowid)
        FROM (SELECT {", ".join(cast_sql(name, given.get(name), kind) for name, kind in _GIVEN.items())} FROM ({spans}))
        ORDER BY thread, start_ns, dur_ns DESC, CASE {ranks} END::TINYINT, rowid""")
    return count


def write_host_spans(db: Queries, count: int, path: Path) -> None:
    """Store `sorted_spans` as `host_spans`, and leave the tables that `with_launches` needs."""
    db.execute("""
        DROP TABLE host_spans;
        CREATE TABLE step_spans AS SELECT min(step) AS step, start_ns, max(start_ns + dur_ns) AS end_ns
        FROM sorted_spans WHERE step IS NOT NULL AND category = 'step' GROUP BY start_ns ORDER BY start_ns""")
    tree = _nest(db, count)
    forward = np.full(count, NONE, np.int32)
    links = db.arrays("""
        SELECT backward, span_id FROM keyed_spans
        JOIN (SELECT rowid AS backward, forward_key AS key FROM sorted_spans WHERE forward_key NOTNULL) USING (key)""")
    forward[links["backward"]] = links["span_id"]
    write_parquet(
        db,
        f"""SELECT {", ".join(f"{_DERIVED.get(field.name, field.name)} AS {field.name}" for field in _FIELDS)}
        FROM (SELECT rowid AS span_id, * FROM sorted_spans) POSITIONAL JOIN tree""",
        path,
        {"tree": {"parent": tree.parent, "depth": tree.depth, "self_ns": tree.self_ns, "forward": forward}},
    )
    db.execute(f"""
        DROP TABLE sorted_spans;
        CREATE VIEW host_spans AS FROM read_parquet({file_literal(path)}, hive_partitioning = false)""")


def _nest(db: Queries, count: int) -> Tree:
    """Also creates `keyed_spans`: the first span of each key, with the step in which it starts.

    A span is `outermost` if no operator holds it.
    """
    db.execute("""
        CREATE TABLE keyed_spans (
            key BIGINT, span_id INTEGER, start_ns BIGINT, operator_id INTEGER, outermost BOOLEAN, step INTEGER)""")
    # A first step that holds nothing gives every span one to look at.
    steps = db.arrays(f"SELECT 0 AS step, {_NEVER} AS start_ns, {_NEVER} AS end_ns UNION ALL FROM step_spans")
    tree = Tree(count)
    for first in range(0, count, BATCH_SPANS):
        spans = db.arrays(f"""
            SELECT (hash(thread) >> 1)::BIGINT AS thread, start_ns, dur_ns, coalesce(key, {_NEVER}) AS key,
                coalesce(category = 'operator', false) AS is_operator
            FROM sorted_spans WHERE rowid >= {first} AND rowid < {first + BATCH_SPANS}""")
        tree.extend(spans["thread"], spans["start_ns"] + spans["dur_ns"], spans["dur_ns"], spans["is_operator"])
        keyed = np.flatnonzero(spans["key"] != _NEVER)
        _add_keyed_spans(db, tree, steps, spans["key"][keyed], keyed + first, spans["start_ns"][keyed])
    keys = np.sort(db.arrays("SELECT key FROM keyed_spans")["key"])
    if np.any(keys[1:] == keys[:-1]):
        db.execute("DELETE FROM keyed_spans WHERE span_id NOT IN (SELECT min(span_id) FROM keyed_spans GROUP BY key)")
    return tree


def _add_keyed_spans(db: Queries, tree: Tree, steps: Arrays, keys: Ints, span_ids: Ints, starts: Ints) -> None:
    holder = tree.parent[span_ids]
    latest = np.searchsorted(steps["start_ns"], starts, side="right") - 1
    spans = {
        "key": keys,
        "span_id": span_ids,
        "start_ns": starts,
        "operator": tree.operator[span_ids],
        "outermost": (holder == NONE) | (tree.operator[holder] == NONE),
        "step": steps["step"][latest],
        "in_step": starts < steps["end_ns"][latest],
    }
    db.execute(
        f"""INSERT INTO keyed_spans
        SELECT key, span_id, start_ns, nullif(operator, {NONE}), outermost, if(in_step, step, NULL) FROM spans""",
        using={"spans": spans},
    )


def operators_at(db: Queries, moments_sql: str) -> Arrays:
    """The innermost operator that was running at each `thread, time_ns` of a query, by the query's `moment_id`."""
    moment_ids, span_ids = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for (thread,) in db.rows(f"SELECT DISTINCT thread FROM ({moments_sql})"):
        moments = db.arrays(f"SELECT moment_id, time_ns FROM ({moments_sql}) WHERE thread = ?", [thread])
        operators = db.arrays(
            """SELECT span_id, start_ns, start_ns + dur_ns AS end_ns FROM host_spans
            WHERE thread = ? AND category = 'operator'""",
            [thread],
        )
        holder = holders_at(operators["start_ns"], operators["end_ns"], moments["time_ns"])
        moment_ids.append(moments["moment_id"][holder != NONE])
        span_ids.append(operators["span_id"][holder[holder != NONE]])
    return {"moment_id": np.concatenate(moment_ids), "span_id": np.concatenate(span_ids)}


def with_launches(tasks_sql: str) -> str:
    """Add the launch columns to a query of tasks, and give a task with no step the one that launched it."""
    # The operator decides the step: a task queue can delay the runtime call into the next one.
    return f"""
        SELECT tasks.* REPLACE (coalesce(tasks.step, if(op.key IS NULL, call.step, op.step)) AS step),
            call.span_id::BIGINT AS call_span_id, coalesce(op.span_id, call.operator_id)::BIGINT AS op_span_id,
            coalesce(call.start_ns, op.start_ns) AS launch_ns
        FROM ({tasks_sql}) tasks
        LEFT JOIN keyed_spans call ON call.key = call_key
        LEFT JOIN keyed_spans op ON op.key = op_key"""
