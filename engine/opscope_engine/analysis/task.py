"""Everything recorded about one task."""

from itertools import zip_longest

from msgspec import Struct

from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.summary import Chip
from opscope_engine.platforms.counters.pipes import WEAK_RATIO, pipe_columns
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row

VECTOR_UNITS = ("AI_VECTOR_CORE", "MIX_AIV")


class RecordedTensor(Struct, frozen=True):
    shape: str | None
    dtype: str | None
    format: str | None


class TaskDetail(Struct, frozen=True):
    task: Row
    """Its row of `tasks`."""
    offset_ns: int
    """Its start, from the device's first task."""
    inputs: tuple[RecordedTensor, ...]
    outputs: tuple[RecordedTensor, ...]
    pipes: dict[str, float]
    """How busy each pipe was, on its busier side."""
    counters: dict[str, float]
    cores: int | None
    """How many cores there are of the kind that its blocks ran on."""

    @property
    def weak(self) -> bool:
        return self.task["bound_ratio"] is not None and self.task["bound_ratio"] < WEAK_RATIO

    @property
    def memory_bound(self) -> float | None:
        return self._against("mte2", "mac", "vec")

    @property
    def vector_bound(self) -> float | None:
        return self._against("vec", "mte2", "mac")

    def _against(self, pipe: str, *others: str) -> float | None:
        busiest = max(self.pipes.get(other, 0) for other in others)
        return self.pipes[pipe] / busiest if busiest and pipe in self.pipes else None


def task_detail(selection: Selection, task_id: int) -> TaskDetail:
    found = selection.records(f"FROM tasks WHERE task_id = {task_id:d}")
    if not found:
        raise ProfileError(f"{selection.device.label.capitalize()} has no task {task_id}.")
    task = found[0]
    counters = {name: value for name in selection.summary.counters if (value := task.pop(name)) is not None}
    return TaskDetail(
        task,
        task["start_ns"] - selection.origin_ns,
        _tensors(task, "input"),
        _tensors(task, "output"),
        {pipe: max(counters[name] for name in names) for pipe, names in pipe_columns(counters).items()},
        counters,
        cores_for(selection.device.chip, task["unit"]),
    )


def cores_for(chip: Chip, unit: str | None) -> int | None:
    if unit in VECTOR_UNITS:
        return chip.vector_cores or chip.cube_cores
    return chip.cube_cores if unit in ("AI_CORE", "MIX_AIC", "GPU") else None


def _tensors(task: Row, side: str) -> tuple[RecordedTensor, ...]:
    texts = [task[f"{side}_{part}"] for part in ("shapes", "dtypes", "formats")]
    return tuple(
        RecordedTensor(*parts) for parts in zip_longest(*([] if text is None else text.split(";") for text in texts))
    )
