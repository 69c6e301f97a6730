"""Steps that were found after the tasks were stored, kept as runs of task ids.

Writing a million wide rows again, to add one column, made a cold report 40% slower.
"""

from functools import lru_cache

import numpy as np

from opscope_engine.core.intervals import Ints
from opscope_engine.core.nesting import NONE

StepRuns = tuple[tuple[int, int], ...]
"""The first task id and the step of each run of tasks, from task 0 on. The step of a run that has none is NONE."""

_MOST_BLOCKS, _TASKS_A_FURTHER_BLOCK = 10_000, 1000
"""Each block adds to the time that a query takes to parse, which matters less as the tasks grow."""
_MOST_COPIED_BLOCKS = 4000


def as_runs(steps: Ints) -> StepRuns | None:
    """The runs in a step for each task. None if they are too many or too ragged to be part of every query."""
    firsts = np.flatnonzero(np.diff(steps, prepend=NONE - 1))
    if firsts[-1] // _block_size(firsts) > _MOST_BLOCKS + len(steps) // _TASKS_A_FURTHER_BLOCK:
        return None
    return tuple(zip(firsts.tolist(), steps[firsts].tolist(), strict=True))


def _block_size(firsts: Ints) -> int:
    """So many tasks in a row hold the start of one run at most, the first run's aside."""
    return int(np.diff(firsts[1:]).min(initial=max(firsts[-1], 1)))


@lru_cache(maxsize=16)
def step_sql(runs: StepRuns, task_id: str) -> str:
    """SQL for the step of a task. Its block of ids gives the run that it is in, or the one before."""
    firsts, steps = np.array(runs).T
    size = _block_size(firsts)
    at_block = np.searchsorted(firsts, np.arange(firsts[-1] // size + 1) * size, side="right")
    # Three lists by block: where the next run starts, the step before that, and the step from there on.
    turns = np.append(firsts, np.iinfo(np.int64).max)[at_block]
    before, after = steps[at_block - 1], np.append(steps, NONE)[at_block]
    block = f"least({task_id} // {size} + 1, {len(at_block)})"
    # As text, a long list is one token to parse. DuckDB copies a constant for each vector of rows, and a subquery once.
    once = "SELECT " if len(at_block) > _MOST_COPIED_BLOCKS else ""
    turn, earlier, later = (f"({once}'{values.tolist()}'::BIGINT[])[{block}]" for values in (turns, before, after))
    return f"nullif(if({task_id} < {turn}, {earlier}, {later}), {NONE})::INTEGER"


def within_step_sql(runs: StepRuns, step: int, first_id: int) -> str:
    """A test that every task of the step passes, and by which DuckDB skips most of the file."""
    own = [index for index, (_, number) in enumerate(runs) if number == step]
    if not own:
        return "true"
    later = runs[own[-1] + 1 :]
    return f"task_id >= {first_id + runs[own[0]][0]}" + (f" AND task_id < {first_id + later[0][0]}" if later else "")
