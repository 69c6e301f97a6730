"""Tables of the whole job: a row for each rank, and for each collective that some rank waited in."""

from dataclasses import fields

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.cluster.matching import match_collectives
from opscope_engine.analysis.cluster.members import Floats, cluster_of
from opscope_engine.analysis.cluster.straggler import StragglerSearch, find_stragglers
from opscope_engine.core.units import Unit
from opscope_engine.domain.activity import TimeSplit
from opscope_engine.query.profile import Profile
from opscope_engine.store.table import Column, Table, list_table

HEAT_MEASURES = ("compute_ns", "exposed_communication_ns", "idle_ns", "window_ns")

_MOST_WAITS = 500
_NO_TIME = dict.fromkeys(field.name for field in fields(TimeSplit))

_WAIT_COLUMNS = (
    Column("name", "Collective"),
    Column("step", "Step", Unit.ID),
    Column("last", "Came last"),
    Column("longest_wait_ns", "Longest wait", Unit.NS),
    Column("dur_ns", "Then took", Unit.NS, meaning="its duration on the rank that came last"),
    Column("members", "Ranks", Unit.COUNT),
    Column("op", "Op"),
    Column("bytes", "Size", Unit.BYTES),
)


def ranks_table(profile: Profile, step: int | None = None) -> Table:
    """A row for each device, which also holds its `member`, and its `time` as a `TimeSplit` or None."""
    job, matches, verdict = cluster_of(profile), match_collectives(profile), find_stragglers(profile, step)
    chosen = job.columns(step)
    counted, waits, lasts = (
        matches.grid(values)[:, chosen].sum(axis=1)
        for values in (matches.counted, matches.early_ns + matches.held_up_ns, matches.last)
    )
    if not isinstance(verdict, StragglerSearch):
        # The waits in the few collectives that match would pass for the whole.
        counted = np.zeros_like(counted)
    late = {delay.member for delay in verdict.stragglers} if isinstance(verdict, StragglerSearch) else set()
    rows = []
    for member in range(len(job.members)):
        selection = job.selection(member, step)
        time = selection.time if job.step_of(selection) == step else None
        remarks = {"straggler": member in late, "totals only": not selection.device.tasks}
        rows.append(
            {
                "member": member,
                "time": time,
                "name": selection.device.member,
                "rank": selection.device.rank,
                "device": selection.device.device,
                "stage": job.stages[member],
                "wait_ns": int(waits[member]) if counted[member] else None,
                "came_last": int(lasts[member]) if counted[member] else None,
                "remark": ", ".join(remark for remark, applies in remarks.items() if applies),
                "clock_offset_ns": int(matches.offsets_ns[member]) if counted[member] else None,
                "tasks": selection.device.tasks or None,
            }
            | (vars(time) if time else _NO_TIME)
        )
    ranked = any(row["rank"] is not None for row in rows)
    named = any(row["name"] for row in rows)
    by_device = len(rows) > len(profile.entries) or any(row["rank"] is None for row in rows)
    columns = [
        *([Column("name", "Member")] if named else []),
        Column("rank", "Rank", Unit.ID, shown=ranked),
        Column("device", "Device", Unit.ID, shown=by_device and not named),
        Column("stage", "Stage", Unit.ID, shown=any(stage is not None for stage in job.stages)),
        Column("window_ns", "Time", Unit.NS),
        Column("compute_ns", "Compute", Unit.NS),
        Column("exposed_communication_ns", "Exposed", Unit.NS, meaning="communication outside compute"),
        Column("idle_ns", "Idle", Unit.NS),
        Column("remark", "Remark", shown=any(row["remark"] for row in rows)),
        Column("wait_ns", "Waited", Unit.NS, meaning="in collectives, for the last rank to arrive"),
        Column("came_last", "Came last", Unit.COUNT, meaning="in how many collectives"),
        Column("communication_ns", "Comm", Unit.NS),
        Column("exposed_copy_ns", "Exposed copy", Unit.NS),
        Column("tasks", "Tasks", Unit.COUNT, meaning="in the whole capture"),
        Column("clock_offset_ns", "Clock", Unit.NS_CHANGE, meaning="how far it runs ahead of the first rank's"),
    ]
    return list_table(columns, rows)


class Heat(Struct, frozen=True, eq=False):
    """One of `HEAT_MEASURES` for every rank and step."""

    steps: list[int | None]
    table: Table
    levels: Floats
    """By member and step: 0 to 1, from `low_ns` to `high_ns`, and NaN where the member lacks the step."""
    low_ns: int
    high_ns: int

    def row(self, member: int, cells: int) -> list[float]:
        """A member's levels in at most `cells` cells, each as hot as the hottest of its steps."""
        return _hottest(self.levels[member], cells)

    def across_ranks(self, cells: int) -> list[float]:
        """Each rank's mean over its steps, in at most `cells` cells."""
        known = np.maximum((~np.isnan(self.levels)).sum(axis=1), 1)
        return _hottest(np.nansum(self.levels, axis=1) / known, cells)


def _hottest(levels: Floats, cells: int) -> list[float]:
    firsts = np.linspace(0, len(levels), min(cells, len(levels)), endpoint=False).astype(int)
    return list(np.fmax.reduceat(levels, firsts).tolist())


def heat_map(profile: Profile, measure: str) -> Heat:
    job = cluster_of(profile)
    grid = job.grid(measure)
    low_ns, high_ns = (int(np.nan_to_num(extreme.reduce(grid, axis=None))) for extreme in (np.fmin, np.fmax))
    # The scale is never so fine that differences of no consequence look hot.
    high_ns = max(high_ns, low_ns + int(np.nan_to_num(np.fmin.reduce(job.grid("window_ns"), axis=None))) // 10 + 1)
    by_rank = len({member.device.rank for member in job.members} - {None}) == len(job.members)
    rows = []
    for member, values in enumerate(grid):
        timed, device = not np.isnan(values).all(), job.members[member].device
        rows.append(
            {
                "member": member,
                "rank": device.rank if by_rank else job.labels[member],
                "mean_ns": int(np.nanmean(values)) if timed else None,
                "max_ns": int(np.nanmax(values)) if timed else None,
                "max_step": job.steps[np.nanargmax(values)] if timed else None,
            }
        )
    columns = [
        Column("rank", "Rank", Unit.ID) if by_rank else Column("rank", "Member"),
        Column("mean_ns", "Mean", Unit.NS),
        Column("max_ns", "Most", Unit.NS),
        Column("max_step", "In step", Unit.ID),
    ]
    return Heat(job.steps, list_table(columns, rows), (grid - low_ns) / (high_ns - low_ns), low_ns, high_ns)


def longest_waits(profile: Profile, step: int | None = None) -> Table:
    """The collectives that ranks waited in. A row also holds the `member` that came last, and its `task_id`."""
    job, matches = cluster_of(profile), match_collectives(profile)
    longest_ns = matches.collective.max(matches.wait_ns)
    rows = np.flatnonzero(matches.last & matches.within(job.columns(step)))
    rows = rows[np.unique(matches.collective.ids[rows], return_index=True)[1]]
    rows = rows[np.lexsort((rows, -longest_ns[rows]))[:_MOST_WAITS]]
    columns = {"member": matches.member, "start_ns": matches.start_ns, "dur_ns": matches.dur_ns}
    waits = columns | {"longest_wait_ns": longest_ns, "members": matches.collective.size}
    records = profile.db.records(
        f"""SELECT DISTINCT ON (member, start_ns) waits.*, name, step, op, bytes, task_id
        FROM waits JOIN {job.joined("collectives")} USING (member, start_ns, dur_ns)
        ORDER BY longest_wait_ns DESC, member, start_ns, name""",
        using=job.using | {"waits": {name: values[rows] for name, values in waits.items()}},
    )
    return list_table(_WAIT_COLUMNS, (record | {"last": job.labels[record["member"]]} for record in records))
