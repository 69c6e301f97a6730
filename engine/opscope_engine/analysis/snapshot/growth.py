"""Memory that grows from step to step. A snapshot marks no steps, so they are found by repetition."""

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.snapshot.history import START, history
from opscope_engine.analysis.snapshot.holders import STACK_KEY, Holding, live_sql, stacks, telling
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection, remembered

LEAST_STEPS = 3


class Growth(Struct, frozen=True):
    steps: int
    last_entry: int
    """Where `kept` was counted."""
    step_bytes: int
    """What a step adds, after the first. It is 0 unless some stack leaves allocations behind in most steps."""
    kept: tuple[Holding, ...]
    """What those stacks have left behind by the last entry, largest first."""


@remembered
def growth(selection: Selection) -> Growth | Unavailable:
    past, marks = history(selection), _step_marks(selection)
    if len(marks) < LEAST_STEPS:
        reason = f"The trace does not show {LEAST_STEPS} steps."
        return Unavailable(reason, "_record_memory_history() over five steps or more, with Python stacks")
    # The first step makes the optimizer's state, and a buffer of the last few steps fills and then stays.
    added = np.diff([past.allocated_bytes(mark - 1) for mark in marks[1:]])
    if added.sum() > 0 and added[len(added) // 2 :].sum() > 0:
        # A program may free everything before it dumps.
        for entry in (past.dump, marks[-1] - 1):
            if kept := _left_behind(selection, entry, marks):
                return Growth(len(marks), entry, int(added.mean()), kept)
    return Growth(len(marks), past.dump, 0, ())


def _left_behind(selection: Selection, entry: int, marks: list[int]) -> tuple[Holding, ...]:
    rows = selection.rows(
        f"""SELECT {STACK_KEY}, sum(bytes)::BIGINT, count(*), max(bytes)
        FROM (FROM {live_sql(entry)} AND alloc_entry IS NOT NULL) ASOF JOIN marks ON alloc_entry >= mark
        GROUP BY 1 HAVING count(DISTINCT mark) >= {max(LEAST_STEPS, len(marks) // 2)} ORDER BY 2 DESC, 1""",
        using={"marks": {"mark": np.array([START, *marks])}},
    )
    known = stacks(selection)
    return tuple(Holding(telling(known[key]), size, count, largest, key) for key, size, count, largest in rows)


def _step_marks(selection: Selection) -> list[int]:
    """The entries of a stack that allocates at even distances through much of the trace.

    Layers repeat too, and keep their activations, so the stack must be outside every module's call. Loading a model
    repeats and only adds, so a step must release as well.
    """
    past = history(selection)
    evenly = selection.rows(f"""
        SELECT stack_id, count(*) FROM (
            SELECT stack_id, alloc_entry - lag(alloc_entry) OVER (PARTITION BY stack_id ORDER BY alloc_entry) AS gap
            FROM allocator_lives SEMI JOIN (FROM allocator_stacks WHERE contains(call_stack, '): ')
                AND NOT contains(call_stack, '_call_impl')) USING (stack_id) WHERE alloc_entry IS NOT NULL)
        GROUP BY stack_id HAVING max(gap) <= 3 * min(gap) AND 2 * sum(gap) >= {past.entries} ORDER BY stack_id""")
    if not evenly:
        return []
    counts = [count for _, count in evenly]
    marker = evenly[counts.index(int(np.bincount(counts).argmax()))][0]
    [marks] = selection.arrays(f"""
        SELECT alloc_entry FROM allocator_lives WHERE stack_id = {marker} AND alloc_entry IS NOT NULL
        ORDER BY 1""").values()
    changes = np.diff(past.curve.allocated.bytes[marks[0] : marks[-1] + 1])
    return list(marks.tolist()) if -4 * changes[changes < 0].sum() >= changes[changes > 0].sum() else []
