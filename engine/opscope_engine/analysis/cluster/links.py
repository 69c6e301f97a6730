"""Bandwidth between pairs of ranks, each judged against links of its type that carried like traffic."""

from msgspec import Struct

from opscope_engine.analysis.cluster.members import cluster_of, once_per_profile
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Profile
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, Table, list_table

SLOW_BELOW = 0.75
"""A link is slow below this share of the speed of its peers."""

# Below this, latency and not bandwidth sets the time.
_LEAST_BYTES = 1_000_000
_MOST_MATRIX_SIDE = 32

LINK_COLUMNS = (
    Column("src_rank", "From", Unit.ID),
    Column("dst_rank", "To", Unit.ID, meaning="unknown where the group's ranks were not recorded"),
    Column("link", "Link"),
    Column("gb_per_s", "GB/s", Unit.NUMBER),
    Column("relative_speed", "Of peers", Unit.SHARE, meaning="against links of its type with like traffic"),
    Column("verdict", "Verdict"),
    Column("bytes", "Sent", Unit.BYTES),
    Column("transit_ns", "Time", Unit.NS),
    Column("excess_ns", "Lost", Unit.NS, meaning="the time beyond what its peers would have needed"),
    Column("dst_member", "To member", Unit.ID, meaning="the receiver's place in its group, if its rank is unknown"),
)


class LinkMatrix(Struct, frozen=True):
    """A row for each block of senders, whose `to_N` is the slowest link to the block of receivers that starts at N."""

    ranks_per_block: int
    table: Table


@once_per_profile
def links(profile: Profile, step: int | None = None) -> Table | Unavailable:
    """The links between pairs of ranks, slowest first."""
    if not any("links" in entry.summary.row_counts for entry in profile.entries):
        return cluster_of(profile).members[0].lacks("communication", "No traffic between pairs of ranks was recorded.")
    return profile.table(LINK_COLUMNS, _LINKS.format(links=profile.across_ranks("links")), {"step": step})


def slow_links(profile: Profile, step: int | None = None) -> list[Row]:
    table = links(profile, step)
    return [] if isinstance(table, Unavailable) else list(table.filtered("slow").sorted("excess_ns"))


def link_matrix(table: Table) -> LinkMatrix:
    known = [row for row in table if row["src_rank"] is not None and row["dst_rank"] is not None]
    ranks = {row[end] for row in known for end in ("src_rank", "dst_rank")}
    block = 1
    while len({rank // block for rank in ranks}) > _MOST_MATRIX_SIDE:
        block *= 2
    firsts = sorted({rank - rank % block for rank in ranks})
    titles = {first: f"{first}-{first + block - 1}" if block > 1 else str(first) for first in firsts}
    rows: dict[int, Row] = {}
    for link in reversed(known):
        src, dst = (link[end] - link[end] % block for end in ("src_rank", "dst_rank"))
        row = rows.setdefault(src, {"from": titles[src], "links": {}} | {f"to_{first}": None for first in firsts})
        row[f"to_{dst}"], row["links"][f"to_{dst}"] = link["gb_per_s"], link
        row["slowest"] = link
    columns = [Column("from", "From \\ to", Unit.ID), *(Column(f"to_{n}", titles[n], Unit.NUMBER) for n in firsts)]
    return LinkMatrix(block, list_table(columns, (rows[first] for first in sorted(rows))))


# A rank records what it sent, so the files of the others tell which rank is each member of a group.
_LINKS = f"""
    WITH recorded AS MATERIALIZED (
        SELECT * REPLACE (coalesce(src_rank, rank) AS src_rank) FROM {{links}}
        WHERE ($step::INTEGER IS NULL OR step = $step) AND bytes > 0 AND transit_ns > 0),
    receivers AS (
        SELECT group_name, src_member AS dst_member, min(src_rank) AS receiver FROM recorded GROUP BY ALL),
    traffic AS (
        SELECT src_rank, coalesce(dst_rank, receiver) AS dst_rank, link, op,
            CASE WHEN coalesce(dst_rank, receiver) IS NULL THEN dst_member END AS dst_member,
            sum(bytes) AS bytes, sum(transit_ns) AS transit_ns, avg(bytes) AS step_bytes
        FROM recorded LEFT JOIN receivers USING (group_name, dst_member)
        WHERE link != 'LOCAL' AND src_member IS DISTINCT FROM dst_member GROUP BY ALL),
    judged AS (
        SELECT *, CASE WHEN step_bytes >= {_LEAST_BYTES} AND count(*) OVER alike > 1
            THEN bytes * quantile_disc(transit_ns / bytes, 0.5) OVER alike END AS usual_ns
        FROM traffic WINDOW alike AS (PARTITION BY link, op, round(log(4, step_bytes)))),
    pairs AS (
        SELECT src_rank, dst_rank, link, dst_member, sum(bytes)::BIGINT AS bytes, sum(transit_ns)::BIGINT AS transit_ns,
            sum(usual_ns::BIGINT) AS usual_ns, sum(transit_ns) FILTER (usual_ns IS NOT NULL) AS judged_ns
        FROM judged GROUP BY ALL)
    SELECT src_rank, dst_rank, link, round(bytes / transit_ns, 2) AS gb_per_s, usual_ns / judged_ns AS relative_speed,
        CASE WHEN relative_speed < {SLOW_BELOW} THEN 'slow' WHEN relative_speed IS NOT NULL THEN 'ok' END AS verdict,
        bytes, transit_ns, CASE WHEN verdict = 'slow' THEN judged_ns - usual_ns END::BIGINT AS excess_ns, dst_member
    FROM pairs ORDER BY relative_speed NULLS LAST, src_rank, dst_rank, link, dst_member"""
