"""Completes the table of collectives from the tasks."""

from opscope_engine.platforms.collectives import collective_op_sql
from opscope_engine.store.staging import Staging
from opscope_engine.store.sums import communication_tasks


def complete_collectives(staging: Staging) -> None:
    """Give every communication task a row, and every row its `op`, `p2p` and `group_size`."""
    [(rows, described)] = staging.rows("SELECT count(*), count(DISTINCT task_id) FROM collectives")
    if not (tasks := communication_tasks(staging)) and not rows:
        return
    if tasks > described:
        staging.execute("""
            INSERT INTO collectives BY NAME SELECT device, task_id, step, name, op_type AS op, start_ns, dur_ns, bytes
            FROM tasks ANTI JOIN collectives USING (task_id) WHERE kind = 'communication'""")
    known = f"SELECT op, {collective_op_sql('op')} AS known FROM (SELECT DISTINCT op FROM collectives)"
    # Unlike `coalesce`, CASE computes its second choice only for the rows that need it.
    op = f"CASE WHEN known IS NULL THEN coalesce({collective_op_sql('name')}, 'other') ELSE known END"
    staging.execute(f"""
        CREATE OR REPLACE TABLE collectives AS
        SELECT * REPLACE (op IN ('send', 'receive', 'send_receive') AS p2p,
            coalesce(group_size, len(group_ranks))::INTEGER AS group_size)
        FROM (
            SELECT * EXCLUDE (known) REPLACE ({op} AS op) FROM collectives LEFT JOIN ({known}) USING (op))
        ORDER BY start_ns, task_id, name""")
