"""Turns a reader's flat host spans into a tree, and ties tasks to their launches and steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from opscope_engine.options import MIB, parse_bytes
from opscope_engine.store.database import Arrays, Queries, file_literal
from opscope_engine.store.nesting import NONE, Tree, holders_at
from opscope_engine.store.parquet import stored_columns, write_parquet

# Of two spans with the same start and end, the earlier category holds the later.
_OUTERMOST_FIRST = ["step", "range", "module", "python", "communication", "operator"]

BATCH_SPANS = 1 << 18
_NEVER = -(2**63) + 1
_SORT_BYTES_PER_THREAD = 128 * MIB


def write_host_spans(db: Queries, path: Path, more: str | None = None) -> int:
    """Store the staged `host_spans`, and leave the tables that `with_launches` needs.

    `more` is a query of further spans, which saves staging them. Its `rowid` column orders equal spans.
    """
    spans = "SELECT rowid, * FROM host_spans" + (f" UNION ALL BY NAME {more}" if more else "")
    with _thrifty(db):
        count = db.value(f"""
            CREATE TABLE sorted_spans AS
            SELECT * EXCLUDE (rowid, span_id, parent_id, depth, self_ns, forward_id) FROM ({spans})
            ORDER BY thread, start_ns, dur_ns DESC, list_position({_OUTERMOST_FIRST}, category)::TINYINT, rowid""")
    db.execute("""
        DROP TABLE host_spans;
        CREATE TABLE step_spans AS SELECT min(step) AS step, start_ns, max(start_ns + dur_ns) AS end_ns
        FROM sorted_spans WHERE category = 'step' AND step IS NOT NULL GROUP BY start_ns ORDER BY start_ns""")
    tree = _tree(db, count)
    _create_keyed_spans(db, tree)
    forward = np.full(count, NONE, np.int32)
    links = db.arrays("""
        SELECT backward, span_id FROM keyed_spans
        JOIN (SELECT rowid AS backward, forward_key AS key FROM sorted_spans WHERE forward_key NOTNULL) USING (key)""")
    forward[links["backward"]] = links["span_id"]
    query = f"""
        SELECT spans.*, nullif(parent, {NONE}) AS parent_id, depth, greatest(self_ns, 0) AS self_ns,
            nullif(forward, {NONE}) AS forward_id
        FROM (SELECT rowid AS span_id, * FROM sorted_spans) spans POSITIONAL JOIN tree"""
    columns: Arrays = {"parent": tree.parent, "depth": tree.depth, "self_ns": tree.self_ns, "forward": forward}
    write_parquet(db, f"SELECT {stored_columns('host_spans')} FROM ({query})", path, {"tree": columns})
    db.execute(f"""
        DROP TABLE sorted_spans;
        CREATE VIEW host_spans AS FROM read_parquet({file_literal(path)}, hive_partitioning = false)""")
    return int(count)


@contextmanager
def _thrifty(db: Queries) -> Iterator[None]:
    """A sort takes all the memory that it may, and is hardly slower when it has to spill."""
    [(limit, threads)] = db.rows("SELECT current_setting('memory_limit'), current_setting('threads')")
    held_bytes = db.value("SELECT sum(memory_usage_bytes) FROM duckdb_memory()")
    db.execute(f"SET memory_limit = '{min(parse_bytes(limit), held_bytes + threads * _SORT_BYTES_PER_THREAD)}B'")
    yield
    db.execute(f"SET memory_limit = '{limit}'")


def _tree(db: Queries, count: int) -> Tree:
    tree = Tree(count)
    for batch in _batches(count):
        spans = db.arrays(f"""
            SELECT (hash(thread) >> 1)::BIGINT, start_ns + dur_ns, dur_ns, category IS NOT DISTINCT FROM 'operator'
            FROM sorted_spans WHERE {_within(batch)}""")
        tree.extend(*spans.values())
    return tree


def _create_keyed_spans(db: Queries, tree: Tree) -> None:
    """The first span of each key, with the step in which it starts. It is `outermost` if no operator holds it."""
    db.execute("""
        CREATE TABLE keyed_spans (
            key BIGINT, span_id INTEGER, start_ns BIGINT, operator_id INTEGER, outermost BOOLEAN, step INTEGER)""")
    # A first step that holds nothing gives every span one to look at.
    steps = db.arrays(f"SELECT 0 AS step, {_NEVER} AS start_ns, {_NEVER} AS end_ns UNION ALL FROM step_spans")
    for batch in _batches(len(tree.parent)):
        spans = db.arrays(f"""
            SELECT key, rowid AS span_id, start_ns FROM sorted_spans WHERE {_within(batch)} AND key IS NOT NULL""")
        holder = tree.parent[spans["span_id"]]
        latest = np.searchsorted(steps["start_ns"], spans["start_ns"], side="right") - 1
        spans |= {
            "operator": tree.operator[spans["span_id"]],
            "outermost": (holder == NONE) | (tree.operator[holder] == NONE),
            "step": steps["step"][latest],
            "in_step": spans["start_ns"] < steps["end_ns"][latest],
        }
        db.execute(
            f"""INSERT INTO keyed_spans
            SELECT key, span_id, start_ns, nullif(operator, {NONE}), outermost, if(in_step, step, NULL) FROM spans""",
            using={"spans": spans},
        )
    keys = np.sort(db.arrays("SELECT key FROM keyed_spans")["key"])
    if np.any(keys[1:] == keys[:-1]):
        db.execute("DELETE FROM keyed_spans WHERE span_id NOT IN (SELECT min(span_id) FROM keyed_spans GROUP BY key)")


def _batches(count: int) -> Iterator[slice]:
    return (slice(first, first + BATCH_SPANS) for first in range(0, count, BATCH_SPANS))


def _within(batch: slice) -> str:
    return f"rowid >= {batch.start} AND rowid < {batch.stop}"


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
