"""Turns a reader's flat host spans into a tree, and ties tasks to their launches and steps."""

from pathlib import Path

from opscope_engine.store import nesting
from opscope_engine.store.database import Queries, file_literal
from opscope_engine.store.parquet import stored_columns, write_parquet

# Of two spans with the same start and end, the earlier category holds the later.
_OUTERMOST_FIRST = ["step", "range", "module", "python", "communication", "operator"]


def write_host_spans(db: Queries, path: Path) -> int:
    """Store the staged `host_spans`, and leave the tables that `with_launches` needs."""
    db.execute(f"""
        CREATE TABLE sorted_spans AS SELECT * EXCLUDE (span_id, parent_id, depth, self_ns, forward_id)
        FROM host_spans
        ORDER BY thread, start_ns, dur_ns DESC, list_position({_OUTERMOST_FIRST}, category), rowid;
        DROP TABLE host_spans""")
    spans = db.arrays("""
        SELECT start_ns + dur_ns AS end_ns, dur_ns, category = 'operator' AS is_operator FROM sorted_spans""")
    first_of_thread = spans["is_operator"] & False
    first_of_thread[db.arrays("SELECT min(rowid) AS id FROM sorted_spans GROUP BY thread")["id"]] = True
    parent = nesting.parents(spans["end_ns"], first_of_thread)
    tree = {
        "parent": parent,
        "depth": nesting.depths(parent),
        "self_ns": nesting.self_times(parent, spans["dur_ns"]),
        "operator_id": nesting.nearest(parent, spans["is_operator"]),
    }
    db.execute(
        """
        CREATE TABLE keyed_spans AS
        SELECT key, min(span_id) AS span_id, arg_min(start_ns, span_id) AS start_ns,
            nullif(arg_min(operator_id, span_id), -1) AS operator_id
        FROM (SELECT rowid AS span_id, key, start_ns FROM sorted_spans) POSITIONAL JOIN tree
        WHERE key IS NOT NULL GROUP BY key""",
        using={"tree": tree},
    )
    db.execute("""
        CREATE TABLE step_spans AS SELECT min(step) AS step, start_ns, max(start_ns + dur_ns) AS end_ns
        FROM sorted_spans WHERE category = 'step' AND step IS NOT NULL GROUP BY start_ns""")
    query = """
        SELECT spans.*, nullif(parent, -1) AS parent_id, depth, self_ns, forward.span_id AS forward_id
        FROM (SELECT rowid AS span_id, * FROM sorted_spans) spans POSITIONAL JOIN tree
        LEFT JOIN keyed_spans forward ON forward.key = forward_key ORDER BY spans.span_id"""
    count = write_parquet(db, f"SELECT {stored_columns('host_spans')} FROM ({query})", path, {"tree": tree})
    db.execute(f"DROP TABLE sorted_spans; CREATE VIEW host_spans AS FROM read_parquet({file_literal(path)})")
    return count


def with_launches(tasks_sql: str) -> str:
    """Add the launch columns to a query of tasks, and give a task with no step the one that launched it."""
    # The operator decides the step: a task queue can delay the runtime call into the next one.
    return f"""
        SELECT tasks.* REPLACE (
            coalesce(tasks.step, CASE WHEN issued_ns < steps.end_ns THEN steps.step END) AS step)
        FROM (
            SELECT tasks.*, call.span_id AS call_span_id,
                coalesce(op.span_id, call.operator_id) AS op_span_id,
                coalesce(call.start_ns, op.start_ns) AS launch_ns,
                coalesce(op.start_ns, call.start_ns) AS issued_ns
            FROM ({tasks_sql}) tasks
            LEFT JOIN keyed_spans call ON call.key = call_key
            LEFT JOIN keyed_spans op ON op.key = op_key) tasks
        ASOF LEFT JOIN step_spans steps ON issued_ns >= steps.start_ns"""
