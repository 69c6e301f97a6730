"""Steps for a capture in which the profiler marked none."""

from typing import NamedTuple

import numpy as np

from opscope_engine.core.intervals import Ints, Span
from opscope_engine.core.nesting import NONE
from opscope_engine.core.sql import literal
from opscope_engine.domain.steps import StepSource, StepWindows
from opscope_engine.sequence.blocks import Codes
from opscope_engine.sequence.steps import repeated_steps
from opscope_engine.store.database import Queries
from opscope_engine.store.tape import TaskTape, load_tape, recorded_phases, serving_ranges

_NUMBERED = r"^(\D*?)[\s#_:=\[(-]*(\d{1,9})[\])]?$"
_SAYS_STEP = r"(?i)step|iter|batch"
_SAYS_OTHERWISE = r"(?i)layer|block|micro|chunk|stage|expert|rank|bucket|shard|epoch"
_LEAST_COVERED = 0.5
"""The share of the tasks that a user's ranges must launch, to be the steps."""


class FoundSteps(NamedTuple):
    source: StepSource
    step: Ints
    """For each task, by its id; NONE where it has none."""


def find_steps(db: Queries, count: int, has_spans: bool) -> FoundSteps | None:
    """For `count` tasks: from a serving engine's ranges, else from the user's numbered ones, else from repetition."""
    devices = db.rows("SELECT DISTINCT device FROM task_sums")
    conditions = [f"device IS NOT DISTINCT FROM {literal(device)}" for (device,) in devices]
    tapes = [load_tape(db, range(count), condition) for condition in conditions]

    def gathered(steps: list[Ints]) -> Ints:
        step = np.empty(count, np.int64)
        for tasks, own in zip(tapes, steps, strict=True):
            step[tasks.task_id] = own
        return step

    if has_spans and len(starts_ns := serving_ranges(db)[0]):
        # Sampling comes after the range, so a step lasts until the next.
        step = gathered([np.searchsorted(starts_ns, tasks.asked_ns, side="right") - 1 for tasks in tapes])
        if (step != NONE).any():
            return FoundSteps(StepSource.SERVING_RANGES, step)
    for windows in _numbered_ranges(db) if has_spans else ():
        step = gathered([np.where(*windows.at(tasks.asked_ns)[::-1], NONE) for tasks in tapes])
        if np.count_nonzero(step != NONE) >= _LEAST_COVERED * count > 0:
            return FoundSteps(StepSource.USER_RANGES, step)
    recorded = [recorded_phases(db, *own) if has_spans else None for own in zip(tapes, conditions, strict=True)]
    step = gathered(list(map(_by_repetition, tapes, recorded)))
    return FoundSteps(StepSource.REPETITION, step) if (step != NONE).any() else None


def _by_repetition(tasks: TaskTape, recorded: Codes | None) -> Ints:
    edges = repeated_steps(tasks.tape, recorded)
    steps = np.append(np.arange(NONE, len(edges) - 1), NONE)
    return np.repeat(steps, np.diff(edges, prepend=0, append=len(tasks.task_id)))


def _numbered_ranges(db: Queries) -> list[StepWindows]:
    """Each family of ranges whose names differ only by a number, the likeliest to be steps first."""
    families = db.rows(
        """
        SELECT regexp_matches(stem, $step) AS says_step, list((number, start_ns, start_ns + dur_ns) ORDER BY start_ns)
        FROM (
            SELECT regexp_extract(name, $numbered, 1) AS stem, regexp_extract(name, $numbered, 2)::INTEGER AS number, *
            FROM host_spans WHERE category = 'range' AND regexp_matches(name, $numbered))
        WHERE NOT regexp_matches(stem, $otherwise)
        GROUP BY stem HAVING count(DISTINCT number) > 1 OR (says_step AND count(*) = 1)
        ORDER BY says_step DESC, sum(dur_ns) DESC, stem LIMIT 8""",
        {"numbered": _NUMBERED, "step": _SAYS_STEP, "otherwise": _SAYS_OTHERWISE},
    )
    found = []
    for says_step, ranges in families:
        numbers = [number for number, _, _ in ranges]
        rising = numbers == sorted(set(numbers))
        if rising or says_step:
            # Where the numbers start again, as with each epoch, the steps are counted afresh.
            spans = [Span(start_ns, end_ns) for _, start_ns, end_ns in ranges]
            found.append(StepWindows.of(dict(zip(numbers, spans, strict=True) if rising else enumerate(spans))))
    return found
