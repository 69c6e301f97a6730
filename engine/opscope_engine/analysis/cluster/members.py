"""The devices of a job side by side: their stages, their steps, and who is missing."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.analysis.cluster.numbering import step_shifts
from opscope_engine.analysis.completeness import missing_ranks
from opscope_engine.analysis.structure.serving import prefill_steps
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.steps import costly_warm_up
from opscope_engine.domain.summary import named
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.store.database import Arrays, Params

T = TypeVar("T")
P = ParamSpec("P")
Floats = NDArray[np.float64]

ONE_RANK = Unavailable("Only one rank is open. To compare ranks, open the folder that holds the capture of each.")

NOTABLE_SHARE = 0.05
"""A difference between ranks counts from this share of the step."""

_PIPELINE_ROLE = re.compile("^pp$|pipeline", re.IGNORECASE)


def once_per_profile(analysis: Callable[Concatenate[Profile, P], T]) -> Callable[Concatenate[Profile, P], T]:
    @wraps(analysis)
    def recall(profile: Profile, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return profile.memo.recall((analysis, *args, *kwargs.values()), lambda: analysis(profile, *args, **kwargs))

    return recall


class Cluster(Struct, frozen=True, eq=False, dict=True):
    """A member is a device, known by its index in `members`. Grids have a row per member and a column per step.

    The job's steps have the numbers that the first member with steps gives them.
    """

    profile: Profile
    members: tuple[Selection, ...]

    @cached_property
    def shifts(self) -> dict[Selection, int]:
        """What to add to each member's own step numbers to get the job's."""
        return dict(zip(self.members, step_shifts(self.members), strict=True))

    def step_of(self, selection: Selection) -> int | None:
        """The job's number for a member's chosen step."""
        return None if selection.step is None else selection.step + self.shifts[selection.whole]

    def own_step(self, member: Selection, step: int | None) -> int | None:
        """A member's number for a step of the job."""
        return None if step is None else step - self.shifts[member.whole]

    @cached_property
    def steps(self) -> list[int | None]:
        """The steps with time on any member. With none it is `[None]`, and the whole capture is the one column."""
        numbers = {step + shift for member, shift in self.shifts.items() for step in member.device.steps.times}
        return [*sorted(numbers)] or [None]

    @cached_property
    def labels(self) -> list[str]:
        return [
            f"{member.device.label} device {member.device.device}"
            if member.device.rank is not None and len(member.summary.devices) > 1
            else member.device.label
            for member in self.members
        ]

    @cached_property
    def stages(self) -> list[int | None]:
        """Each member's index in its recorded pipeline group."""
        return list(map(_stage, self.members))

    def grid(self, part: str) -> Floats:
        """One field of `TimeSplit`, with NaN where a member lacks the step."""
        rows = []
        for member, shift in self.shifts.items():
            times = {None: member.device.time} | {
                step + shift: time for step, time in member.device.steps.times.items()
            }
            rows.append([getattr(times.get(step), part, np.nan) for step in self.steps])
        return np.array(rows, float)

    def columns(self, step: int | None) -> NDArray[np.bool_]:
        """Which columns of a grid a chosen step stands for; None is all of them."""
        return np.array([step in (None, number) for number in self.steps])

    def judged(self, step: int | None) -> NDArray[np.bool_]:
        """The columns that a verdict rests on: the chosen step, or else all but a costly warm-up."""
        return self.columns(step) if step is not None else self._after_warm_up

    @cached_property
    def _after_warm_up(self) -> NDArray[np.bool_]:
        longest = np.fmax.reduce(self.grid("window_ns")).tolist()
        warm = costly_warm_up({step: ns for step, ns in zip(self.steps, longest, strict=True) if step is not None})
        if warm and (prefills := prefill_steps(focus := self.profile.select())):
            # A server's prefill is long by its prompts, and what follows one is no warm-up either.
            warm = [step for step in warm if step < min(prefills) + self.shifts[focus]]
        return np.array([step not in warm for step in self.steps])

    def selection(self, member: int, step: int | None) -> Selection:
        """A member in that step, or whole if it lacks the step."""
        whole = self.members[member]
        return whole.in_step(own) if whole.has_step(own := self.own_step(whole, step)) else whole

    def lined_up(self, devices: Sequence[Selection], step: int | None) -> list[Selection]:
        """Those of the devices that have a step of the job, each in it."""
        return [one.in_step(own) for one in devices if one.has_step(own := self.own_step(one, step))]

    def named(self, members: Sequence[int]) -> str:
        """`rank 3`, or `ranks 0-3, 7`."""
        return self.labels[members[0]] if len(members) == 1 else named(self.members[m].device for m in members)

    def of_rank(self, rank: int | None, step: int | None) -> Selection:
        return self.selection(self.members.index(self.profile.select(rank)), step)

    def joined(self, table: str) -> str:
        """A subquery of `table` over every rank with a `member` column, for `arrays` or with `using`."""
        return f"""(
            SELECT member, t.* FROM {self.profile.across_ranks(table, numbered=True)} t JOIN cluster_members m
            ON t.capture_index = m.capture_index AND (m.alone OR coalesce(t.device, -1) = m.device))"""

    @cached_property
    def using(self) -> dict[str, Arrays]:
        devices = [member.device for member in self.members]
        columns = {
            "member": np.arange(len(devices)),
            "capture_index": np.array([member.capture_index for member in self.members]),
            "device": np.array([-1 if device.device is None else device.device for device in devices]),
            "alone": np.array([len(member.summary.devices) == 1 for member in self.members]),
        }
        return {"cluster_members": columns}

    def arrays(self, sql: str, params: Params = ()) -> Arrays:
        return self.profile.db.arrays(sql, params, self.using)


@once_per_profile
def cluster_of(profile: Profile) -> Cluster:
    return Cluster(profile, profile.selections)


def lined_up_with(focus: Selection, devices: Sequence[Selection]) -> Sequence[Selection]:
    """Where `focus` is of a step, each of the devices in the step that ran with it."""
    if focus.step is None:
        return devices
    cluster = cluster_of(focus.profile)
    return cluster.lined_up(devices, cluster.step_of(focus))


@once_per_profile
def absent_ranks(profile: Profile) -> list[int]:
    """The missing ranks that the job's recorded size implies, or that a link leads to."""
    present = {device.rank for device in profile.devices}
    if None in present or any(entry.summary.facts.world_size for entry in profile.entries):
        return missing_ranks(profile)
    furthest = profile.db.value(f"SELECT max(dst_member) FROM {profile.across_ranks('links')} WHERE dst_member < 1e6")
    return sorted({*missing_ranks(profile), *range((furthest or 0) + 1)} - present)


def _stage(member: Selection) -> int | None:
    rank = member.device.rank
    for group in member.facts.groups:
        if _PIPELINE_ROLE.search(group.role or "") and len(group.ranks) > 1 and rank in group.ranks:
            return group.ranks.index(rank)
    return None
