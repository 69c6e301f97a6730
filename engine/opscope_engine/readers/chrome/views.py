"""The views that `read_events` leaves over its parsed chunks."""

from collections.abc import Sequence
from pathlib import Path

from opscope_engine.store.database import file_literal, identifier
from opscope_engine.store.staging import Staging

MAX_DURATION_NS = 7 * 24 * 3600 * 10**9
_MAX_TIME_NS = 2**62
_MINUTE_NS = 60 * 10**9


def create_views(out: Staging, folder: Path, args: Sequence[str], base_ns: int, source: str) -> None:
    parsed = f"""(
        SELECT (file_index::BIGINT << 32) + file_row_number AS event_id, *
        FROM {_read_parquet(folder, "events")})"""
    sane = f"start_ns BETWEEN {-_MAX_TIME_NS // 4 - base_ns} AND {_MAX_TIME_NS - base_ns}"
    timed = f"{sane} AND (ph != 'X' OR dur_ns BETWEEN 0 AND {MAX_DURATION_NS})"
    out.execute(f"""
        CREATE OR REPLACE TABLE event_tally AS
        SELECT ph, cat, pid, tid, count(*) AS events, count(*) FILTER (start_ns = 0) AS at_zero,
            count(*) FILTER ({timed}) AS timed, min(nullif(start_ns, 0)) AS first_ns, max(start_ns) AS last_ns
        FROM {parsed} WHERE ph NOT IN ('M', 'C') GROUP BY ALL""")
    [(lost, at_zero, first_ns, last_ns, halves)] = out.rows("""
        SELECT sum(events - timed), sum(at_zero), min(first_ns), max(last_ns) FILTER (ph IN ('X', 'B', 'E')),
            sum(timed) FILTER (ph IN ('B', 'E', 'b', 'e'))
        FROM event_tally""")
    # Zero is a real time on a clock that starts with the trace, and a lost one on any other.
    if at_zero and first_ns and last_ns and first_ns > max(last_ns - first_ns, _MINUTE_NS):
        timed += " AND start_ns != 0"
    events = f"SELECT * EXCLUDE (row_name, row_labels) FROM {parsed} WHERE ph NOT IN ('M', 'C')"
    if lost or at_zero:
        lost = out.value(f"SELECT count(*) FROM ({events}) WHERE ({timed}) IS NOT TRUE")
    if lost:
        out.note(f"{source}: events with a missing or impossible time, left out: {lost:,}.")
        events += f" AND {timed}"
    if halves:
        events = _with_pairs(out, events, args, source)
    out.execute(f"CREATE OR REPLACE VIEW events AS SELECT * REPLACE (start_ns + {base_ns} AS start_ns) FROM ({events})")

    counters = "(SELECT '' pid, '' tid, '' AS name, 0::BIGINT start_ns, '' series, NULL::DOUBLE AS value)"
    if any(folder.glob("*.counters")):
        counters = _read_parquet(folder, "counters")
    out.execute(f"""
        CREATE OR REPLACE VIEW counter_events AS
        SELECT * REPLACE (start_ns + {base_ns} AS start_ns) FROM {counters} WHERE isfinite(value) AND {sane}""")
    _create_lanes(out, parsed)


def _read_parquet(folder: Path, suffix: str) -> str:
    files = ", ".join(map(file_literal, sorted(folder.glob(f"*.{suffix}"))))
    return f"read_parquet([{files}], hive_partitioning = false)"


def _with_pairs(out: Staging, events: str, args: Sequence[str], source: str) -> str:
    """A begin and its end are neighbours among the events of their lane and depth."""
    merged = "".join(f", coalesce({name}, lead({name}) OVER level) AS {name}" for name in map(identifier, args))
    out.execute(f"""
        CREATE OR REPLACE TABLE paired_events AS
        SELECT * EXCLUDE (lane, depth) REPLACE (
            if(ph = 'B', 'X', ph) AS ph, lead(start_ns) OVER level - start_ns AS dur_ns {merged})
        FROM (
            SELECT *, sum(if(ph IN ('B', 'b'), 1, -1)) OVER along + (ph IN ('E', 'e'))::INT AS depth
            FROM (
                SELECT *, if(ph IN ('B', 'E'), tid, concat(ph IN ('b', 'e'), cat, ' ', id)) AS lane
                FROM ({events}) WHERE ph IN ('B', 'E', 'b', 'e'))
            WINDOW along AS (PARTITION BY pid, lane ORDER BY start_ns, event_id ROWS UNBOUNDED PRECEDING))
        WINDOW level AS (PARTITION BY pid, lane, depth ORDER BY start_ns, event_id)""")
    whole = f"ph IN ('X', 'b') AND dur_ns <= {MAX_DURATION_NS}"
    if alone := out.value(f"SELECT count(*) - 2 * count(*) FILTER ({whole}) FROM paired_events"):
        out.note(f"{source}: begin or end events with no partner, left out: {alone:,}.")
    return f"{events} AND ph NOT IN ('B', 'E', 'b', 'e') UNION ALL FROM paired_events WHERE {whole}"


def _create_lanes(out: Staging, parsed: str) -> None:
    """Metadata can repeat and conflict: the last one counts."""
    out.execute(f"""
        CREATE OR REPLACE TABLE lanes AS
        WITH metadata AS MATERIALIZED (
            SELECT event_id, name, pid, tid, row_name, row_labels FROM {parsed} WHERE ph = 'M'),
        processes AS (
            SELECT pid, arg_max(row_name, event_id) FILTER (name = 'process_name') AS process,
                arg_max(row_labels, event_id) FILTER (name = 'process_labels') AS labels
            FROM metadata GROUP BY pid),
        threads AS (
            SELECT pid, tid, arg_max(row_name, event_id) AS thread
            FROM metadata WHERE name = 'thread_name' GROUP BY ALL)
        SELECT pid, tid, process, labels, thread
        FROM (SELECT DISTINCT pid, tid FROM event_tally)
        LEFT JOIN processes USING (pid) LEFT JOIN threads USING (pid, tid)""")
