"""The pages on which a rank, a step or a run is chosen. Each row's `choice` is the answer."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from rich.text import Text

from opscope_engine.core.units import Unit
from opscope_engine.ingest.runs import Run
from opscope_engine.query.durations import RunDurations
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, list_table
from opscope_tui.loading import Rounds
from opscope_tui.page import Page
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.grid import Drawn
from opscope_tui.present.split import split_bar, split_legend
from opscope_tui.present.text import Room, line, wrapped


def rank_page(current: Selection) -> Page:
    choices = current.profile.selections
    rows: list[Row] = [
        {"name": d.member, "rank": d.rank, "device": d.device, "tasks": d.tasks or None, "choice": choice}
        for choice, d in zip(choices, current.profile.devices, strict=True)
    ]
    unread = [capture.rank for capture in current.profile.unloaded if capture.rank is not None]
    rows += [{"name": None, "rank": rank, "device": None, "tasks": None, "choice": None} for rank in unread]
    rows.sort(key=lambda row: (row["rank"] is None, row["rank"] or 0))
    columns = [
        Column("name", "Member", shown=any(row["name"] for row in rows)),
        Column("rank", "Rank", Unit.ID, _any_has("rank", rows)),
        Column("device", "Device", Unit.ID, _any_has("device", rows)),
        Column("tasks", "Tasks", Unit.COUNT, _any_has("tasks", rows)),
    ]
    return _with_splits("Choose a rank", columns, rows, [row["choice"] for row in rows].index(current.whole))


def step_page(current: Selection) -> Page:
    typical = current.device.typical_step
    rows: list[Row] = [{"step": "all", "choice": current.whole}]
    rows += [
        {"step": f"{step.step}{' (typical)' if step is typical else ''}", "choice": current.in_step(step.step)}
        for step in current.device.steps
    ]
    cursor = next((index for index, row in enumerate(rows) if row["choice"] == current), 0)
    return _with_splits("Choose a step", [Column("step", "Step")], rows, cursor)


def _with_splits(title: str, columns: list[Column], rows: list[Row], cursor: int) -> Page:
    for row in rows:
        time = row["choice"] and row["choice"].time
        row |= {"time": time, "window_ns": time and time.window_ns, "split": time and time.share(time.compute_ns)}
    if not _any_has("time", rows) and all(row["choice"] for row in rows):
        return Page(title, table=list_table(columns, rows), cursor=cursor)
    bar = Drawn(_split_cell, 20, 60)
    table = list_table([*columns, Column("window_ns", "Length", Unit.NS), Column("split", "Split", Unit.SHARE)], rows)
    return Page(title, lambda _: [split_legend()], table, {"split": bar}, cursor)


def _any_has(key: str, rows: list[Row]) -> bool:
    return any(row[key] is not None for row in rows)


def _split_cell(row: Row, width: int) -> Text:
    return split_bar(row["time"], width) if row["time"] else line(("" if row["choice"] else "not read yet", "muted"))


def run_page(runs: Sequence[Run], problem: str = "") -> Page:
    top = Path(os.path.commonpath([run.path.absolute().parent for run in runs]))

    def head(room: Room) -> list[Text]:
        return wrapped((problem, "bad"), room.width, most=6) if problem else []

    if isinstance(runs, Rounds):
        newest = max((place for place, row in enumerate(runs.table) if row["opens"]), default=0)
        return Page(f"Choose a round in {top.name or top}", head, runs.table, BOUND_CELLS, newest)
    rows = [
        {
            "name": f"{run.name} ({run.companion})" if run.companion else run.name,
            "ranks": len(run.captures),
            "when": f"{datetime.fromtimestamp(run.recency_ns // 10**9):%Y-%m-%d %H:%M}",
            "place": str(run.path.absolute().parent.relative_to(top)),
            "choice": run,
            **RunDurations()._asdict(),
        }
        for run in runs
    ]
    columns = [
        Column("name", "Run"),
        Column("place", "In", shown=any(row["place"] != "." for row in rows)),
        Column("window_ns", "Length", Unit.NS),
        Column("typical_step_ns", "A step", Unit.NS),
        Column("when", "When"),
        Column("ranks", "Ranks", Unit.COUNT, any(row["ranks"] != 1 for row in rows)),
        Column("steps", "Steps", Unit.COUNT),
    ]
    return Page(f"Choose a run in {top.name or top}", head, list_table(columns, rows))
