"""PyTorch's `[memory]` events: one for each allocation and each release."""

from opscope_engine.readers.chrome.events import Arg
from opscope_engine.store.host import operators_at
from opscope_engine.store.staging import Staging

ARGS = {
    "address": Arg("Addr", "UBIGINT"),
    "memory_kind": Arg("Device Type", "INTEGER"),
    "memory_device": Arg("Device Id", "INTEGER"),
    "allocated_bytes": Arg("Total Allocated", "BIGINT"),
    "reserved_bytes": Arg("Total Reserved", "BIGINT"),
}

_COMPONENT = "if(on_host, 'host', 'allocator') AS component"


def add_samples(out: Staging) -> None:
    """Also leaves what `add_allocations` needs."""
    out.execute("""
        CREATE TABLE memory_events AS
        SELECT event_id, if(memory_kind = 0, NULL, memory_device) AS device, memory_kind = 0 AS on_host, pid, tid,
            start_ns AS time_ns, bytes AS change_bytes, address, allocated_bytes, reserved_bytes
        FROM events WHERE ph IN ('i', 'I') AND bytes IS NOT NULL""")
    [(count, with_totals)] = out.rows("SELECT count(*), count(allocated_bytes) FROM memory_events")
    if not count:
        return
    allocated = "allocated_bytes"
    if not with_totals:
        running = "sum(change_bytes) OVER (PARTITION BY device ORDER BY time_ns, event_id ROWS UNBOUNDED PRECEDING)"
        allocated = f"TRY_CAST({running} AS BIGINT)"
        out.note("Memory is counted from the start of the capture: this PyTorch did not record what was in use before.")
    out.add(
        "memory",
        f"""SELECT device, {_COMPONENT}, time_ns, {allocated} AS allocated_bytes,
            if(on_host, nullif(reserved_bytes, 0), reserved_bytes) AS reserved_bytes
        FROM memory_events ORDER BY time_ns, event_id""",
    )
    # A release with no allocation before it frees something older than the capture.
    out.execute("""
        CREATE TABLE blocks AS
        SELECT event_id, device, on_host, if(made, thread, NULL) AS thread, abs(change_bytes::DOUBLE) AS bytes,
            if(made, time_ns, NULL) AS alloc_ns, if(made, next_ns, time_ns) AS free_ns
        FROM (
            SELECT device, on_host, pid, tid, time_ns, change_bytes, change_bytes > 0 AS made, event_id,
                lead(time_ns) OVER uses AS next_ns, lag(change_bytes > 0, 1, false) OVER uses AS follows_allocation
            FROM memory_events WHERE address IS NOT NULL AND change_bytes != 0
            WINDOW uses AS (PARTITION BY device, address ORDER BY time_ns, event_id))
        JOIN threads USING (pid, tid) WHERE made OR NOT follows_allocation;
        DROP TABLE memory_events""")


def add_allocations(out: Staging) -> None:
    """Call it after the samples and the host spans."""
    if "memory" not in out.staged:
        return
    made = "blocks WHERE alloc_ns IS NOT NULL"
    out.add(
        "allocations",
        f"""SELECT device, {_COMPONENT}, name, blocks.thread, TRY_CAST(bytes AS BIGINT) AS bytes, alloc_ns, free_ns
        FROM blocks
        LEFT JOIN (SELECT moment_id AS event_id, name FROM makers JOIN host_spans USING (span_id)) USING (event_id)
        ORDER BY event_id""",
        using={"makers": operators_at(out, f"SELECT event_id AS moment_id, thread, alloc_ns AS time_ns FROM {made}")},
    )
    out.execute("DROP TABLE blocks")
    out.store("memory", "allocations")
