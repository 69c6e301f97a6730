"""The small record kept for each capture, from which a thousand ranks open without their tables."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.core.intervals import Span
from opscope_engine.core.units import listed
from opscope_engine.domain.activity import TimeSplit, UnitSplit
from opscope_engine.domain.steps import Step, Steps, StepSource

ASCEND = "Ascend"
_MOST_NAMED = 8


class Chip(Struct, frozen=True):
    name: str | None = None
    cube_cores: int | None = None
    vector_cores: int | None = None
    mhz: float | None = None
    memory_bytes: int | None = None


class Group(Struct, frozen=True):
    """A recorded communication group. `role` is its purpose, such as `pp` or `dp`, where known."""

    name: str
    role: str | None
    ranks: list[int]


class Facts(Struct):
    """What a reader learns about a capture besides its tables."""

    rank: int | None = None
    runtime: str = "other"
    accelerator: str = "CPU"
    """The runtime and the accelerator are the names of records in `platforms.traits`."""
    form: str = "trace"
    """What supplied the tasks: csv, db, trace, raw, or totals when nothing did."""
    world_size: int | None = None
    groups: list[Group] = []
    settings: dict[str, str] = {}
    """Named capture settings, such as level, metrics and scene. Never a copy of a header."""
    environment: dict[str, str] = {}
    """Only the variables that advice looks at: the rest may hold secrets."""
    synthetic: bool = False
    incomplete: bool = False
    """Whether some of its work is known to be lost."""
    unrecorded: list[Span] = []
    """The stretches in which its device work is known to be lost, and so only seems to be idle time."""
    window: Span | None = None
    """Set by an exported range, whose window need not start and end with a task."""
    step_source: StepSource = StepSource.MARKS
    host: str | None = None
    process: int | None = None
    """With the host, it names a member that has no rank. Needed only where a file holds several."""
    size_is_inferred: bool = False
    """Whether the world size is only the least that its links imply."""
    clock_zero_ns: int = 0
    """The Unix time at which its clock reads 0."""


class Device(Struct, frozen=True):
    """The unit of analysis. The task counts are None where only totals were recorded."""

    rank: int | None
    device: int | None
    chip: Chip
    compute_tasks: int | None
    communication_tasks: int | None
    copy_tasks: int | None
    window: Span | None
    time: TimeSplit | None
    units: UnitSplit | None
    bound_ns: dict[str, int] | None
    """Compute time by bound class, with `unclassified` for the rest."""
    steps: Steps
    member: str | None = None
    """Its name in a job where neither a rank nor its id tells it from the others, such as `host a device 1`."""

    @property
    def tasks(self) -> int:
        return (self.compute_tasks or 0) + (self.communication_tasks or 0) + (self.copy_tasks or 0)

    @property
    def typical_step(self) -> Step | None:
        return self.steps.typical

    @property
    def has_bounds(self) -> bool:
        return any(ns for bound, ns in (self.bound_ns or {}).items() if bound != "unclassified")

    @property
    def label(self) -> str:
        if self.rank is not None:
            return f"rank {self.rank}"
        return self.member or ("the device" if self.device is None else f"device {self.device}")


def named_ranks(ranks: Sequence[int]) -> str:
    """A bare `0` or `1` would read as a count."""
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {listed(ranks)}"


def named(devices: Iterable[Device]) -> str:
    """`rank 3`, `ranks 0-3, 7`, or the labels of those that have no rank."""
    by_label = {device.label: device.rank for device in devices}
    ranks = [rank for rank in by_label.values() if rank is not None]
    labels = [label for label, rank in by_label.items() if rank is None]
    if len(labels) > _MOST_NAMED + 1:
        labels[_MOST_NAMED:] = [f"and {len(labels) - _MOST_NAMED:,} more"]
    return ", ".join([named_ranks(ranks), *labels] if ranks else labels)


class Summary(Struct, frozen=True):
    facts: Facts
    devices: tuple[Device, ...]
    span: Span | None
    """From the first to the last thing recorded."""
    row_counts: dict[str, int]
    """For each table that has rows."""
    counters: tuple[str, ...]
    empty_columns: dict[str, dict[str, str]]
    """By file, the columns that are not stored because nothing fills them, with their types."""
    notes: tuple[str, ...]
    step_runs: tuple[tuple[int, int], ...] = ()
    """The tasks' steps, where the stored tasks lack them: see `store/step_runs.py`."""
    is_read_whole: bool = True
    """False where the reader left something out for an early stage."""

    @property
    def has_only_costs(self) -> bool:
        """Whether it is a scheduler's table of costs, and no run."""
        return self.row_counts.keys() == {"costs"}

    @property
    def wall_span(self) -> Span | None:
        """The span on a clock that compares with other captures'."""
        return Span(*(ns + self.facts.clock_zero_ns for ns in self.span)) if self.span else None


def summary_to_json(summary: Summary) -> str:
    """The text is made by `json`, since msgspec refuses the name of a file that is not UTF-8."""
    groups = [(group.name, group.role, _spacing(group.ranks) or group.ranks) for group in summary.facts.groups]
    ungrouped = replace(summary, facts=replace(summary.facts, groups=[]))
    return json.dumps([msgspec.to_builtins(ungrouped), groups], separators=(",", ":"))


def summary_from_json(text: str) -> Summary:
    ungrouped, groups = json.loads(text)
    summary = msgspec.convert(ungrouped, Summary)
    for name, role, ranks in groups:
        summary.facts.groups.append(Group(name, role, _evenly_spaced(**ranks) if isinstance(ranks, dict) else ranks))
    return summary


def _spacing(ranks: list[int]) -> dict[str, int] | None:
    if len(ranks) <= 2 or ranks[1] <= ranks[0]:
        return None
    spacing = {"first": ranks[0], "count": len(ranks), "step": ranks[1] - ranks[0]}
    return spacing if _evenly_spaced(**spacing) == ranks else None


@lru_cache(maxsize=1024)
def _evenly_spaced(first: int, count: int, step: int) -> list[int]:
    """One list for all the members of a group, or memory would grow with the square of the ranks."""
    return list(range(first, first + count * step, step))
