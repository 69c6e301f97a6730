"""onert's Chrome trace: operators are tasks, and each execution of a model is a step."""

from opscope_engine.core.units import duration
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.domain.steps import StepSource
from opscope_engine.domain.summary import Facts
from opscope_engine.formats.trace.events import ALL_ARGS, read_events
from opscope_engine.readers.contract import Recording, Tasks
from opscope_engine.store.staging import Staging

_KIB = 1024
_MAX_INPUTS = 4096
_EXECUTION = r"(Graph|Subgraph|(#\d+ model )?\$\d+ subg)"


def read_trace(staging: Staging, file: ProfileFile) -> Recording | None:
    """None if the trace holds no operator."""
    read_events(staging, file, {"args": ALL_ARGS})
    staging.execute(f"""
        CREATE TABLE spans AS
        SELECT event_id, name AS span_name, tid, start_ns, dur_ns, args::VARCHAR AS args,
            regexp_extract(tid, '^\\$(\\d+) sess', 1) AS session, trim(string_split(tid, ',')[-1]) AS backend,
            tid || ' ' || name AS label, regexp_full_match(name, '{_EXECUTION}') AS is_execution
        FROM events WHERE ph = 'X' AND name != 'Empty OpSequence'""")
    describe_operators(staging, "FROM spans WHERE NOT is_execution")
    if not staging.value("SELECT count(*) FROM operators WHERE NOT holds_others"):
        staging.execute("DROP TABLE operators")
        return None
    if unknown := staging.value("SELECT count(*) FROM spans ANTI JOIN operators USING (label) WHERE NOT is_execution"):
        staging.note(f"{file.path.name}: spans that name neither an operator nor a subgraph, left out: {unknown:,}.")

    _number_executions(staging)
    spans = """
        SELECT trim('session ' || session) AS thread, if(step IS NULL, 'range', 'step') AS category,
            span_name AS name, start_ns, dur_ns, step
        FROM (
            SELECT session, span_name, start_ns, dur_ns, step, event_id
            FROM spans LEFT JOIN (SELECT event_id, step FROM executions) USING (event_id)
            WHERE is_execution OR label IN (SELECT label FROM operators WHERE holds_others))
        ORDER BY event_id"""
    tasks = Tasks(f"""
        WITH shapes AS (SELECT args, {_shapes_sql()} AS input_shapes FROM (SELECT DISTINCT args FROM spans))
        SELECT name, op_type, kind, unit, scope, backend AS stream, spans.start_ns, dur_ns, input_shapes,
            CASE WHEN spans.start_ns <= executions.end_ns THEN step END AS step
        FROM spans JOIN operators USING (label, backend) LEFT JOIN shapes USING (args)
        ASOF LEFT JOIN executions ON spans.session = executions.session AND spans.start_ns >= executions.start_ns
        WHERE NOT holds_others""")
    recording = Recording(Facts(runtime="onert"), host_spans=spans, tasks=tasks)
    sessions = staging.rows("""
        SELECT session, quantile_disc(end_ns - start_ns, 0.5) FROM executions GROUP BY 1 ORDER BY min(step) LIMIT 8""")
    if sessions[1:]:
        recording.facts.step_source = StepSource.SESSIONS
        medians = ", ".join(f"{duration(ns)} in session {session}" for session, ns in sessions)
        staging.note(f"The steps are of several sessions, so they do not compare. The median execution is {medians}.")
    return recording


def _number_executions(staging: Staging) -> None:
    """A subgraph that an If or a While runs lies inside another of its session, and is no step."""
    staging.execute("""
        CREATE TABLE executions AS
        SELECT event_id, session, start_ns, end_ns, row_number() OVER (ORDER BY start_ns, event_id) - 1 AS step
        FROM (
            SELECT event_id, session, start_ns, start_ns + dur_ns AS end_ns FROM spans WHERE is_execution
            QUALIFY end_ns > coalesce(max(end_ns) OVER (
                PARTITION BY session ORDER BY start_ns, dur_ns DESC, event_id
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), -1))""")


def _shapes_sql() -> str:
    """An omitted optional input keeps its place, as an empty shape."""
    last = f"""least(list_max(list_transform(
        regexp_extract_all(args, '"input_shape_(\\d{{1,9}})"', 1), lambda place: place::INTEGER)), {_MAX_INPUTS})"""
    text = "coalesce(json_extract_string(args, '/input_shape_' || place), '')"
    shape = f"array_to_string(regexp_extract_all({text}, '-?\\d+'), ',')"
    shapes = f"array_to_string(list_transform(range({last} + 1), lambda place: {shape}), ';')"
    return f"""CASE WHEN contains(args, '"input_shape_') THEN {shapes} END"""


def counter_tables() -> dict[str, str]:
    """Only debug builds record these."""
    counter = "start_ns AS time_ns FROM counter_events WHERE name ="
    resident = f"'host' AS component, TRY_CAST(value * {_KIB} AS BIGINT) AS allocated_bytes"
    return {
        "memory": f"SELECT DISTINCT {resident}, {counter} 'maxrss' ORDER BY time_ns",
        "samples": f"SELECT DISTINCT name, value, {counter} 'minflt' ORDER BY time_ns",
    }


def describe_operators(staging: Staging, labelled: str) -> None:
    """Create `operators`, with a row for each `label` and `backend` that names an operator, in any of the three files.

    A label is like `$1 session #0 model $0 subgraph @3 Conv2D`, and any of the first three parts can be absent.
    A name carries those of them that vary in the file, since the index alone would not tell operators apart.
    """
    parts = {"session": r"\$(\d+) sess", "model": r"#(\d+) model", "subgraph": r"\$(\d+) subg"}
    found = [f"'{part} ' || nullif(regexp_extract(label, '{mark}', 1), '') AS {part}" for part, mark in parts.items()]
    varying = [f"CASE WHEN count(DISTINCT {part}) OVER () > 1 THEN {part} END" for part in parts]
    staging.execute(f"""
        CREATE TABLE operators AS
        SELECT label, backend, op_type, nullif(concat_ws('/', {", ".join(parts)}), '') AS scope,
            concat('@', index, ' ', op_type, ' (' || nullif(concat_ws(', ', {", ".join(varying)}), '') || ')') AS name,
            if(op_type = 'Permute', 'copy', 'compute') AS kind, op_type IN ('If', 'While') AS holds_others,
            CASE WHEN backend IN ('acl_cl', 'gpu_cl') THEN 'GPU' WHEN backend = 'trix' THEN 'NPU' ELSE 'CPU' END AS unit
        FROM (
            SELECT label, backend, {", ".join(found)},
                unnest(regexp_extract(label, '[$@](\\d+) ([A-Z][^$@]*)$', ['index', 'op_type']))
            FROM (SELECT DISTINCT label, backend FROM ({labelled})))
        WHERE index != ''""")
