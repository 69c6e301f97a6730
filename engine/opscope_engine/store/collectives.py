"""One vocabulary for communication ops, whichever library named them."""

from opscope_engine.store.staging import Staging

# First match wins, so a name that contains another comes before it.
_OPS = {
    "sendrecv|sendreceive": "send_receive",
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall|all2all": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "send": "send",
    "recv|receive": "receive",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}


def collective_op_sql(name_sql: str) -> str:
    """SQL for the `op` that a name such as `hcom_allReduce_` or `_reduce_scatter_base` stands for."""
    letters = f"replace(lower({name_sql}), '_', '')"
    cases = " ".join(f"WHEN regexp_matches({letters}, '{words}') THEN '{op}'" for words, op in _OPS.items())
    return f"CASE {cases} END"


def communication_tasks(out: Staging) -> int:
    if "tasks" not in out.row_counts:
        return 0
    return int(out.value("SELECT coalesce(sum(tasks), 0) FROM task_sums WHERE kind = 'communication'"))


def complete_collectives(out: Staging) -> None:
    """Give every communication task a row, and every row its `op` and `p2p`."""
    if communication_tasks(out) > out.value("SELECT count(DISTINCT task_id) FROM collectives"):
        out.add(
            "collectives",
            """SELECT device, task_id, step, name, op_type AS op, start_ns, dur_ns, bytes
            FROM tasks ANTI JOIN collectives USING (task_id) WHERE kind = 'communication'""",
        )
    known = f"SELECT op, {collective_op_sql('op')} AS known FROM (SELECT DISTINCT op FROM collectives)"
    # Unlike `coalesce`, CASE computes its second choice only for the rows that need it.
    op = f"CASE WHEN known IS NULL THEN coalesce({collective_op_sql('name')}, 'other') ELSE known END"
    out.execute(f"""
        CREATE OR REPLACE TABLE collectives AS
        SELECT * REPLACE (op IN ('send', 'receive', 'send_receive') AS p2p)
        FROM (
            SELECT * EXCLUDE (known) REPLACE ({op} AS op) FROM collectives LEFT JOIN ({known}) USING (op))
        ORDER BY start_ns, task_id, name""")
