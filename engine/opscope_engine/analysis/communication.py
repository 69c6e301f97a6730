"""Communication, and how much of it compute does not hide. Times are unions, so overlapping ops count once."""

from typing import Literal

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.analysis.operators import no_tasks
from opscope_engine.core.sql import literal
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.collectives import bus_factor_sql
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, QueryTable, Table

CollectiveGrouping = Literal["size", "type", "group"]

_OP, _GROUP, _BYTES = Column("op", "Type"), Column("group_name", "Group"), Column("bytes", "Size", Unit.BYTES)
GROUPINGS: dict[CollectiveGrouping, tuple[Column, ...]] = {
    "size": (_OP, _GROUP, _BYTES),
    "type": (_OP,),
    "group": (_OP, _GROUP),
}
_EXPOSED = Column("exposed_ns", "Exposed", Unit.NS, meaning="with no compute running")
_HIDDEN = Column("hidden_ns", "Hidden", Unit.NS, meaning="with compute running")
_LEAST_KNOWN_SHARE = 0.9


class CommunicationTime(Struct, frozen=True):
    """The totals of some ops. Those that depend on tasks are None on a rank that has only totals."""

    count: int
    total_ns: int | None
    exposed_ns: int | None
    hidden_ns: int | None
    wait_ns: int | None
    transit_ns: int | None


class LinkUse(Struct, frozen=True):
    link: str
    bytes: int
    transit_ns: int

    @property
    def gb_s(self) -> float:
        return self.bytes / self.transit_ns


class CommunicationSummary(Struct, frozen=True):
    collectives: CommunicationTime | None
    pipeline: CommunicationTime | None
    """Sends and receives."""
    by_op: dict[str, CommunicationTime]
    """Each op's totals, most exposed first. Two can be exposed at once, so their sum may pass the whole."""
    links: tuple[LinkUse, ...]


@remembered
def communication_summary(selection: Selection) -> CommunicationSummary | Unavailable:
    ops = _ops(selection)
    if isinstance(ops, Unavailable):
        return ops

    def times_by(key: str) -> dict[object, CommunicationTime]:
        totals = selection.rows(f"""
            SELECT {key}, count, total_ns, exposed_ns, hidden_ns, wait_ns, transit_ns FROM ({_totals_sql(ops, key)})
            ORDER BY exposed_ns DESC, total_ns DESC, {key}""")
        return {row[0]: CommunicationTime(*row[1:]) for row in totals}

    kinds, by_op = times_by("kind"), {str(op): time for op, time in times_by("op").items()}
    return CommunicationSummary(kinds.get("collective"), kinds.get("pipeline"), by_op, link_use(selection))


def collective_table(selection: Selection, by: CollectiveGrouping = "size") -> Table | Unavailable:
    """Collectives, most exposed first, and then pipeline sends and receives."""
    ops = _ops(selection)
    if isinstance(ops, Unavailable):
        return ops
    recorded = _recorded(ops)
    keys = ", ".join(column.key for column in GROUPINGS[by])
    columns = (
        *(column for column in GROUPINGS[by] if column.key in recorded),
        Column("count", "Count", Unit.COUNT, adds_up=True),
        Column("total_ns", "Total", Unit.NS, meaning="the time with any of them running"),
        *((_EXPOSED, _HIDDEN) if "exposed_ns" in recorded else ()),
        *_wait_columns(recorded),
        *_bandwidth_columns(recorded),
        Column("kind", "Kind"),
        Column("mean_ns", "Mean", Unit.NS),
        Column("ranks", "Ranks", Unit.COUNT, "ranks" in recorded, "the size of its group"),
    )
    query = f"FROM ({_totals_sql(ops, f'kind, {keys}')}) ORDER BY kind, exposed_ns DESC, total_ns DESC, {keys}"
    return selection.table(columns, query)


def collective_filter(row: Row, by: CollectiveGrouping) -> TaskFilter:
    """The ops that a row of `collective_table` sums up."""
    return ALL_TASKS.where(**{column.key: row[column.key] for column in GROUPINGS[by]})


def single_collectives(selection: Selection, among: TaskFilter = ALL_TASKS) -> Table | Unavailable:
    """A row for each op, most exposed first."""
    ops = _ops(selection)
    if isinstance(ops, Unavailable):
        return ops
    recorded = _recorded(ops)
    timed = "exposed_ns" in recorded
    columns = (
        Column("name", "Name"),
        Column("dur_ns", "Duration", Unit.NS, adds_up=True),
        *((_EXPOSED, _HIDDEN, Column("offset_ns", "At", Unit.NS)) if timed else ()),
        *_wait_columns(recorded),
        Column("bytes", "Size", Unit.BYTES, "bytes" in recorded),
        Column("step", "Step", Unit.ID, len(selection.device.steps) > 1),
        *_bandwidth_columns(recorded),
        Column("dtype", "Data type", shown="dtype" in recorded),
    )
    query = f"""
        SELECT *, to_ns - from_ns - exposed_ns AS hidden_ns, start_ns - {selection.origin_ns} AS offset_ns,
            bytes / nullif(dur_ns, 0) AS gb_s, bus_bytes / nullif(dur_ns, 0) AS bus_gb_s
        FROM {ops.result.name} WHERE {among.sql} ORDER BY start_ns"""
    return selection.table(columns, query).sorted("exposed_ns" if timed else "dur_ns")


def link_use(selection: Selection, among: TaskFilter = ALL_TASKS) -> tuple[LinkUse, ...]:
    """Traffic by link type. Times add up over parallel links, so a bandwidth is that of one link."""
    ops = _ops(selection)
    if isinstance(ops, Unavailable):
        return ()
    if selection.has("transfers"):
        source = f"""transfers SEMI JOIN (FROM {ops.result.name} WHERE {among.sql}) ops
            ON ops.name = transfers.name AND coalesce(ops.step = transfers.step, true)"""
    elif selection.has("links") and among == ALL_TASKS and not selection.span:
        source = f"links WHERE link != 'LOCAL' AND {_in_step(selection)}"
    else:
        return ()
    rows = selection.rows(f"""
        SELECT link, sum(bytes) FILTER (transit_ns > 0) AS moved, sum(transit_ns) FROM {source}
        GROUP BY link HAVING moved > 0 ORDER BY 3 DESC, link""")
    return tuple(LinkUse(*row) for row in rows)


@remembered
def _ops(selection: Selection) -> QueryTable | Unavailable:
    """Each op in the window, clipped to it. `exposed_from_ns` is its start on a clock that stops during compute."""
    if not selection.has("collectives"):
        return selection.lacks("communication", "No communication was recorded.")
    roles = " ".join(
        f"WHEN {literal(group.name)} THEN {literal(f'{group.role} {group.name}')}"
        for group in selection.facts.groups
        if group.role
    )
    # A transit time of 0 for an op that moved data was not measured.
    described = f"""
        if(p2p, 'pipeline', 'collective') AS kind, op, name, task_id, step, start_ns, dur_ns, bytes, dtype, wait_ns,
        {f"CASE group_name {roles} ELSE group_name END" if roles else "group_name"} AS group_name,
        group_size AS ranks, bytes * {bus_factor_sql("op", "group_size")} AS bus_bytes,
        if(bytes = 0, transit_ns, nullif(transit_ns, 0)) AS transit_ns"""
    if not selection.has("tasks"):
        query = f"""
            SELECT {described}, start_ns AS from_ns, start_ns + dur_ns AS to_ns,
                NULL::BIGINT AS exposed_from_ns, NULL::BIGINT AS exposed_ns
            FROM collectives WHERE {_in_step(selection)}"""
        ops = selection.table((), query)
    elif window := selection.window:
        inside = f"""collectives WHERE task_id IS NOT NULL AND start_ns < {window.end_ns}
            AND (start_ns + dur_ns > {window.start_ns} OR start_ns = {window.start_ns})"""
        timed = selection.arrays(f"""
            SELECT greatest(start_ns, {window.start_ns}) AS from_ns, least(start_ns + dur_ns, {window.end_ns}) AS to_ns
            FROM {inside}""")
        ends = np.stack([timed["from_ns"], timed["to_ns"]])
        first, last = ends - selection.activity.compute.covered_before(ends)
        timed |= {"exposed_from_ns": first, "exposed_ns": last - first}
        query = f"SELECT {described}, timed.* FROM (FROM {inside}) POSITIONAL JOIN timed"
        ops = selection.table((), query, using={"timed": timed})
    else:
        return no_tasks(selection)
    return ops if len(ops) else Unavailable("No communication ran in the selected time.")


def _totals_sql(ops: QueryTable, keys: str) -> str:
    """A union's length is the sum of how far each op reaches past all that began before it."""
    return f"""
        SELECT {keys}, count(*) AS count, coalesce(sum(running_ns), sum(dur_ns))::BIGINT AS total_ns,
            sum(alone_ns)::BIGINT AS exposed_ns, sum(running_ns - alone_ns)::BIGINT AS hidden_ns,
            {_known_total_sql("wait_ns")}, {_known_total_sql("transit_ns")}, avg(dur_ns)::BIGINT AS mean_ns,
            {_rate_sql("bytes")} AS gb_s, {_rate_sql("round(bus_bytes)")} AS bus_gb_s,
            max(ranks) AS ranks, arg_max(task_id, (exposed_ns, -task_id)) AS task_id
        FROM (
            SELECT *, exposed_from_ns + exposed_ns AS exposed_to_ns,
                to_ns - least(to_ns, greatest(from_ns, max(to_ns) OVER earlier)) AS running_ns,
                exposed_to_ns - least(exposed_to_ns, greatest(exposed_from_ns, max(exposed_to_ns) OVER earlier))
                    AS alone_ns
            FROM {ops.result.name}
            WINDOW earlier AS (
                PARTITION BY {keys} ORDER BY from_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))
        GROUP BY {keys}"""


def _known_total_sql(column: str) -> str:
    """The sum over a few short ops must not pass for that of all."""
    known_ns = f"sum(dur_ns) FILTER ({column} IS NOT NULL)"
    return f"CASE WHEN {known_ns} >= {_LEAST_KNOWN_SHARE} * sum(dur_ns) THEN sum({column})::BIGINT END AS {column}"


def _rate_sql(size_bytes: str) -> str:
    return f"sum({size_bytes}) / nullif(sum(dur_ns) FILTER ({size_bytes} IS NOT NULL), 0)"


def _recorded(ops: QueryTable) -> set[str]:
    """The columns that have any value."""
    [counts] = ops.result.db.records(f"SELECT count(COLUMNS(*)) FROM {ops.result.name}")
    return {name for name, count in counts.items() if count}


def _wait_columns(recorded: set[str]) -> tuple[Column, ...]:
    return (
        Column("wait_ns", "Wait", Unit.NS, "wait_ns" in recorded, "waiting for peers"),
        Column("transit_ns", "Transit", Unit.NS, "transit_ns" in recorded, "moving data"),
    )


def _bandwidth_columns(recorded: set[str]) -> tuple[Column, ...]:
    return (
        Column("bus_gb_s", "Bus GB/s", Unit.NUMBER, "bus_bytes" in recorded, "what each rank's links carried"),
        Column("gb_s", "Alg GB/s", Unit.NUMBER, "bytes" in recorded, "size over duration, waiting included"),
    )


def _in_step(selection: Selection) -> str:
    return "true" if selection.step is None else f"step = {selection.step}"
