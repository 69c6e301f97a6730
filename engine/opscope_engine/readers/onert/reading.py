"""Reads the fullest of a run's three files: the trace holds all that the other two do."""

from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.captures import Capture, ProfileFile
from opscope_engine.domain.summary import Facts
from opscope_engine.formats.lines import load_lines
from opscope_engine.readers.contract import Recording
from opscope_engine.readers.onert.documents import cost_rows, summary_rows
from opscope_engine.readers.onert.trace import counter_tables, describe_operators, read_trace
from opscope_engine.store.staging import Staging

_FAILED = (
    "the trace has no events. onert writes them when a model is released, so the run failed during an "
    "inference or ran none. Fix that, and run it again with TRACING_MODE=1."
)


def read_capture(capture: Capture, staging: Staging) -> Recording:
    traced = next(filter(None, (read_trace(staging, file) for file in capture.having("trace"))), None)
    recording, tables = traced or Recording(Facts(runtime="onert", form="totals")), {}
    if traced:
        tables = counter_tables()
    elif latencies := capture.having("tables"):
        tables = _read_tables(staging, latencies[0])
    elif summaries := capture.having("summary"):
        tables = _read_summary(staging, summaries[0])

    for file in capture.having("failed"):
        if len(capture.files) == 1:
            raise ProfileError(f"{file.path}: {_FAILED}")
        staging.note(f"{file.path.name}: {_FAILED}")
    recording.tables = {**tables, "costs": cost_rows(staging, capture.having("costs"))}
    return recording


def _read_tables(staging: Staging, file: ProfileFile) -> dict[str, str]:
    """The Markdown file has a block for each execution: a heading, its latency, and a table of operators."""
    load_lines(staging, file)
    staging.execute("""
        CREATE TABLE table_rows AS
        SELECT place, heading, list_transform(string_split(trim(line), '|')[2:-2], lambda cell: trim(cell)) AS cells
        FROM (
            SELECT rowid AS place, line,
                last_value(if(starts_with(line, '# '), line, NULL) IGNORE NULLS) OVER (ORDER BY rowid) AS heading
            FROM lines)
        WHERE starts_with(trim(line), '|') AND NOT regexp_matches(line, '^[-|: ]*$|latency');
        CREATE TABLE latencies AS
        SELECT place, heading, len(cells) = 5 AS is_execution, cells[2] AS backend,
            concat('$' || nullif(regexp_extract(heading, 'Session: (\\d+)', 1), '') || ' session ', cells[1]) AS label,
            TRY_CAST(CASE len(cells) WHEN 5 THEN cells[1] WHEN 8 THEN cells[3] END AS UINTEGER)::BIGINT * 1000 AS dur_ns
        FROM table_rows""")
    if lost := staging.value("DELETE FROM latencies WHERE dur_ns IS NULL"):
        staging.note(f"{file.path.name}: rows that are cut short or have no latency, left out: {lost:,}.")
    totals = _totals_sql(
        staging,
        """SELECT label, backend, count(*) AS calls, sum(dur_ns) AS total_ns, sum(dur_ns) // count(*) AS mean_ns,
            min(dur_ns) AS min_ns, max(dur_ns) AS max_ns
        FROM latencies WHERE NOT is_execution GROUP BY ALL""",
    )
    executions = """
        SELECT row_number() OVER (ORDER BY place) - 1 AS step, dur_ns AS total_ns FROM latencies
        WHERE is_execution AND NOT regexp_matches(heading, 'Subgraph: [1-9]') ORDER BY place"""
    return {"op_totals": totals, "step_phases": executions}


def _read_summary(staging: Staging, file: ProfileFile) -> dict[str, str]:
    types = dict.fromkeys(("backend", "label"), "VARCHAR") | dict.fromkeys(("mean_ns", "min_ns", "max_ns"), "BIGINT")
    entries = staging.load(types, summary_rows(staging, file))
    totals = _totals_sql(staging, f"FROM {entries} WHERE backend != 'runtime'")
    if staging.value(f"SELECT count(*) FROM ({totals})"):
        staging.note(f"{file.path.name}: holds no run counts, so shares are of one run of each operator.")
    if means := staging.rows(f"SELECT mean_ns // 1000 FROM {entries} WHERE backend = 'runtime' LIMIT 8"):
        staging.note(f"Mean time of an inference, by session: {', '.join(f'{mean_us:,} us' for (mean_us,) in means)}.")
    return {"op_totals": totals}


def _totals_sql(staging: Staging, totals: str) -> str:
    describe_operators(staging, totals)
    return f"""
        SELECT * EXCLUDE (label, backend, holds_others) FROM ({totals}) JOIN operators USING (label, backend)
        WHERE NOT holds_others ORDER BY mean_ns DESC, name"""
