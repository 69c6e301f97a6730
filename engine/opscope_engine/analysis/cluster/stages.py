"""Pipeline stages side by side. They do different work, so a heavy stage is no straggler."""

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.cluster.members import NOTABLE_SHARE, cluster_of
from opscope_engine.query.profile import Profile


class PipelineStage(Struct, frozen=True):
    """One pipeline stage. Its times are medians over its ranks."""

    number: int
    members: tuple[int, ...]
    window_ns: int
    compute_ns: int
    exposed_communication_ns: int


class Pipeline(Struct, frozen=True):
    stages: tuple[PipelineStage, ...]
    steps: int
    """How many steps the times are summed over."""

    @property
    def heaviest(self) -> PipelineStage:
        return max(self.stages, key=lambda stage: stage.compute_ns)

    @property
    def lightest(self) -> PipelineStage:
        return min(self.stages, key=lambda stage: stage.compute_ns)

    @property
    def excess_ns(self) -> int:
        """What the heaviest stage would shed if all were equal: an estimate of the time to be won."""
        return self.heaviest.compute_ns - sum(stage.compute_ns for stage in self.stages) // len(self.stages)

    @property
    def imbalanced(self) -> bool:
        return self.heaviest.compute_ns - self.lightest.compute_ns > NOTABLE_SHARE * self.heaviest.window_ns


def pipeline(profile: Profile, step: int | None = None) -> Pipeline | None:
    """The stages side by side, or None unless ranks of two or more recorded stages have a step in common."""
    job = cluster_of(profile)
    if len(set(job.stages) - {None}) < 2:
        return None
    grids = np.stack([job.grid(part) for part in ("window_ns", "compute_ns", "exposed_communication_ns")])
    numbers = np.array([-1 if stage is None else stage for stage in job.stages])
    timed = ~np.isnan(grids[0]) & job.judged(step)
    staged = (numbers >= 0) & timed.any(axis=1)
    shared = timed[staged].all(axis=0)
    totals = grids[:, :, shared].sum(axis=2)
    stages = []
    for number in np.unique(numbers[staged]).tolist():
        members = np.flatnonzero(staged & (numbers == number))
        # The lower median, so that a straggler does not make its stage look heavy.
        medians = np.quantile(totals[:, members], 0.5, axis=1, method="lower")
        stages.append(PipelineStage(number, tuple(members.tolist()), *map(int, medians)))
    return Pipeline(tuple(stages), int(shared.sum())) if len(stages) > 1 and shared.any() else None
