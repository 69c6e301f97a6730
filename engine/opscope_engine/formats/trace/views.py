"""The views that `read_events` leaves over its parsed chunks."""

from collections.abc import Sequence
from pathlib import Path

from opscope_engine.core.sql import identifier
from opscope_engine.store.labels import label_sql
from opscope_engine.store.parquet import files_sql
from opscope_engine.store.staging import Staging

MAX_DURATION_NS = 7 * 24 * 3600 * 10**9
_MAX_TIME_NS = 2**62
_MINUTE_NS = 60 * 10**9


def create_views(staging: Staging, folder: Path, args: Sequence[str], base_ns: int, source: str) -> None:
    """From the chunks' files and `parsed_labels`."""
    rows = f"""(
        SELECT (file_index::BIGINT << 32) + file_row_number AS event_id, * EXCLUDE (description)
        FROM {_read_parquet(folder, "events")})"""
    sane = f"start_ns BETWEEN {-_MAX_TIME_NS // 4 - base_ns} AND {_MAX_TIME_NS - base_ns}"
    lasts = f"dur_ns BETWEEN 0 AND {MAX_DURATION_NS}"
    staging.execute(f"""
        CREATE OR REPLACE TABLE label_tally AS
        SELECT label, count(*) AS events, max(event_id) AS last_id, count(*) FILTER (start_ns = 0) AS at_zero,
            count(*) FILTER ({sane}) AS started, count(*) FILTER ({sane} AND {lasts}) AS lasting,
            min(nullif(start_ns, 0)) AS first_ns, max(start_ns) AS last_ns
        FROM {rows} GROUP BY label;
        CREATE OR REPLACE TABLE event_labels AS
        SELECT * EXCLUDE (row_name, row_labels) FROM parsed_labels SEMI JOIN label_tally USING (label)
        WHERE ph NOT IN ('M', 'C')""")
    [(lost, at_zero, first_ns, last_ns, halves)] = staging.rows("""
        SELECT sum(events - if(ph = 'X', lasting, started)), sum(at_zero), min(first_ns),
            max(last_ns) FILTER (ph IN ('X', 'B', 'E')), sum(started) FILTER (ph IN ('B', 'E', 'b', 'e'))
        FROM label_tally JOIN event_labels USING (label)""")
    timed = f"{sane} AND (ph != 'X' OR {lasts})"
    # Zero is a real time on a clock that starts with the trace, and a lost one on any other.
    if at_zero and first_ns and last_ns and first_ns > max(last_ns - first_ns, _MINUTE_NS):
        timed += " AND start_ns != 0"
    phased = f"SELECT events.*, ph FROM {rows} events JOIN parsed_labels USING (label) WHERE ph NOT IN ('M', 'C')"
    if lost or at_zero:
        lost = staging.value(f"SELECT count(*) FROM ({phased}) WHERE ({timed}) IS NOT TRUE")
    if lost:
        staging.note(f"{source}: events with a missing or impossible time, left out: {lost:,}.")
        rows = f"(SELECT * EXCLUDE (ph) FROM ({phased}) WHERE {timed})"
    if halves:
        rows = _with_pairs(staging, rows, args, source)
    staging.execute(f"""
        CREATE OR REPLACE VIEW event_rows AS SELECT * REPLACE (start_ns + {base_ns} AS start_ns) FROM {rows};
        CREATE OR REPLACE VIEW events AS FROM event_rows JOIN event_labels USING (label)""")

    counters = "(SELECT '' pid, '' tid, '' AS name, 0::BIGINT start_ns, '' series, NULL::DOUBLE AS value)"
    if any(folder.glob("*.counters")):
        counters = _read_parquet(folder, "counters")
    staging.execute(f"""
        CREATE OR REPLACE VIEW counter_events AS
        SELECT * REPLACE (start_ns + {base_ns} AS start_ns) FROM {counters} WHERE isfinite(value) AND {sane}""")
    _create_lanes(staging)


def _read_parquet(folder: Path, suffix: str) -> str:
    return files_sql(sorted(folder.glob(f"*.{suffix}")))


def _with_pairs(staging: Staging, rows: str, args: Sequence[str], source: str) -> str:
    """A begin and its end are neighbours among the events of their lane and depth. The pair gets a label of its own.

    An async pair's lane is its category and id, its process unless the id is global, and its name if all have one.
    """
    shared = [name for name in staging.columns("event_labels") if name != "label"]
    own = [identifier(name) for name in args if name not in shared]
    merged = "".join(f", coalesce({name}, lead({name}) OVER level) AS {name}" for name in own)
    staging.execute(f"""
        CREATE OR REPLACE TABLE half_labels AS
        SELECT label, ph IN ('B', 'b') AS begins, ph IN ('b', 'e') AS is_async,
            if(is_async, hash(cat, if(all_named, name, '')), hash(pid, tid)) AS lane, hash(pid) AS process
        FROM event_labels, (SELECT bool_and(name IS NOT NULL) AS all_named FROM event_labels WHERE ph IN ('b', 'e'))
        WHERE ph IN ('B', 'E', 'b', 'e');

        CREATE OR REPLACE TABLE paired_events AS
        SELECT * EXCLUDE (lane, depth) REPLACE (lead(start_ns) OVER level - start_ns AS dur_ns {merged}),
            lead(label) OVER level AS end_label
        FROM (
            SELECT *, sum(if(begins, 1, -1)) OVER along + (NOT begins)::INT AS depth
            FROM (
                SELECT * EXCLUDE (is_async, process) REPLACE (
                    if(is_async, hash(lane, id, if(starts_with(id, '{{"global"'), 0, process)), lane) AS lane)
                FROM {rows} JOIN half_labels USING (label))
            WINDOW along AS (PARTITION BY lane ORDER BY start_ns, event_id ROWS UNBOUNDED PRECEDING))
        WINDOW level AS (PARTITION BY lane, depth ORDER BY start_ns, event_id)""")
    whole = f"begins AND dur_ns <= {MAX_DURATION_NS}"
    if alone := staging.value(f"SELECT count(*) - 2 * count(*) FILTER ({whole}) FROM paired_events"):
        staging.note(f"{source}: begin or end events with no partner, left out: {alone:,}.")
    pair_label = label_sql(["label", "end_label"])
    either = "".join(f", coalesce(b.{n}, e.{n}) AS {n}" for n in (identifier(name) for name in args if name in shared))
    staging.execute(f"""
        INSERT INTO event_labels
        SELECT b.* REPLACE (pair AS label, if(b.ph = 'B', 'X', b.ph) AS ph {either})
        FROM (SELECT DISTINCT label, end_label, {pair_label} AS pair FROM paired_events WHERE {whole}) pairs
        JOIN event_labels b ON b.label = pairs.label JOIN event_labels e ON e.label = end_label""")
    return f"""(
        FROM {rows} ANTI JOIN half_labels USING (label) UNION ALL
        SELECT * EXCLUDE (begins, end_label) REPLACE ({pair_label} AS label) FROM paired_events WHERE {whole})"""


def _create_lanes(staging: Staging) -> None:
    """Metadata can repeat and conflict: the last one counts."""
    staging.execute("""
        CREATE OR REPLACE TABLE lanes AS
        WITH metadata AS MATERIALIZED (
            SELECT last_id AS event_id, name, pid, tid, row_name, row_labels
            FROM parsed_labels JOIN label_tally USING (label) WHERE ph = 'M'),
        processes AS (
            SELECT pid, arg_max(row_name, event_id) FILTER (name = 'process_name') AS process,
                arg_max(row_labels, event_id) FILTER (name = 'process_labels') AS labels
            FROM metadata GROUP BY pid),
        threads AS (
            SELECT pid, tid, arg_max(row_name, event_id) AS thread
            FROM metadata WHERE name = 'thread_name' GROUP BY ALL)
        SELECT pid, tid, process, labels, thread
        FROM (SELECT DISTINCT pid, tid FROM event_labels)
        LEFT JOIN processes USING (pid) LEFT JOIN threads USING (pid, tid)""")
