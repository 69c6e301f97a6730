"""Reads tasks and host spans into tracks: 29 bytes an item, and no text."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from opscope_engine.analysis.timeline.tracks import ROLES, STORED_ROLES, Name, NamedTrack, Names
from opscope_engine.core.sql import literal
from opscope_engine.query.profile import Selection
from opscope_engine.store.batches import id_batches
from opscope_engine.store.database import Arrays

Stored = Literal["task", "span"]

TABLE_OF: dict[Stored, str] = {"task": "tasks", "span": "host_spans"}

_LONGEST_NAME = 400
_SHORT_NAME_OF: dict[Stored, str] = {
    "task": "op_type",
    "span": r"regexp_replace(name, '^(\S*/|<built-in \w+ |nn\.Module: |(\w+::)+(evaluate_function: )?)', '')",
}
_NAME_KEY_OF: dict[Stored, str] = {"task": "hash(name, op_type)", "span": "hash(name)"}

_ROLE_OF: dict[Stored, dict[str, str]] = {
    "task": {"unit = 'AI_CPU' AND kind = 'compute'": "aicpu"} | {f"kind = '{role}'": role for role in ROLES[:4]},
    "span": {f"category = '{role}'": role for role in STORED_ROLES[2:]},
}


def stored_names(selection: Selection, source: Stored) -> Names:
    def fetch(ids: list[int]) -> dict[int, Name]:
        rows = selection.rows(f"""
            SELECT {source}_id, left(name, {_LONGEST_NAME}), left({_SHORT_NAME_OF[source]}, {_LONGEST_NAME})
            FROM {TABLE_OF[source]} WHERE {source}_id IN ({", ".join(map(literal, ids))})""")
        return {item_id: Name(full or "", short or full or "") for item_id, full, short in rows}

    return Names(source, fetch, selection.first_id)


def read_track(
    selection: Selection, source: Stored, names: Names, where: str = "true", **extras: str
) -> tuple[NamedTrack, Arrays]:
    """The items in order of their ids, and a column for each SQL expression in `extras`."""
    roles = " ".join(f"WHEN {test} THEN {ROLES.index(role)}" for test, role in _ROLE_OF[source].items())
    columns = selection.arrays(f"""
        SELECT start_ns, start_ns + dur_ns AS end_ns, ({source}_id - {selection.first_id})::INTEGER AS id,
            {_NAME_KEY_OF[source]} AS key, CASE {roles} ELSE {ROLES.index("muted")} END::TINYINT AS role
            {"".join(f", {sql} AS {name}" for name, sql in extras.items())}
        FROM {TABLE_OF[source]} WHERE {where}""")
    starts, ends, ids, keys, codes = (columns.pop(name) for name in ("start_ns", "end_ns", "id", "key", "role"))
    return NamedTrack(starts, ends, ids, keys, codes, names), columns


def read_tasks_by(selection: Selection, code_sql: str, counts: Sequence[int]) -> list[NamedTrack]:
    """A track for each code, which has `counts[code]` tasks. Batches go straight to their place, to bound memory."""
    names, bounds = stored_names(selection, "task"), np.cumsum([0, *counts])
    tasks = read_track(selection, "task", names, "false")[0].mapped(lambda empty: np.empty(bounds[-1], empty.dtype))
    filled = bounds[:-1].copy()
    for within in id_batches(selection.task_ids):
        batch, extras = read_track(selection, "task", names, within, code=code_sql)
        for code, part in batch.split(extras["code"]).items():
            for column, values in zip(tasks.columns, part.columns, strict=True):
                column[filled[code] : filled[code] + len(part)] = values
            filled[code] += len(part)
    return [tasks.part(slice(*pair)) for pair in pairwise(bounds)]
