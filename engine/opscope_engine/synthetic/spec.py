"""What a generated job looks like, and which faults it has."""

from collections.abc import Collection
from typing import Literal, get_args

from msgspec import Struct

FileKind = Literal["kernels", "trace", "communication", "memory", "api", "steps"]

CUBE_CORES = 24
VECTOR_CORES = 48
RATED_MHZ = 1800
RANKS_PER_HOST = 8
TASK_IDS = 65_536
"""The profiler's task ids wrap at this."""


class SlowRank(Struct, frozen=True):
    rank: int
    cause: Literal["compute", "host", "clock"] = "compute"
    """Slower attention and matmul kernels, a slower data loader, or every kernel at a lower clock."""
    factor: float = 1.3


class SlowLink(Struct, frozen=True):
    src_rank: int
    dst_rank: int
    factor: float = 4.0


class SlowOperator(Struct, frozen=True):
    op_type: str
    factor: float = 2.0


class SlowLayer(Struct, frozen=True):
    layer: int
    factor: float = 2.0
    """Of its attention kernels, forward and backward."""


class JobSpec(Struct, frozen=True):
    """A rank runs about `steps * (30 * layers + 17)` tasks. Equal specs give equal files."""

    ranks: int = 4
    steps: int = 3
    layers: int = 2
    """In each pipeline stage."""
    stages: int = 1
    """Consecutive ranks form a stage. The last one also has the output layer, and so more work."""
    seed: int = 0
    clock_skew_ns: int = 0
    """Each rank's clock is off by up to this much, either way."""
    warm_up: bool = False
    """Whether the first step stalls to compile operators."""
    files: Collection[FileKind] = get_args(FileKind)
    slow_rank: SlowRank | None = None
    slow_link: SlowLink | None = None
    slow_operator: SlowOperator | None = None
    slow_layer: SlowLayer | None = None

    def __post_init__(self) -> None:
        if min(self.ranks, self.steps, self.layers, self.stages) < 1 or self.ranks % self.stages:
            raise ValueError("Counts must be positive, and the ranks must divide evenly into the stages.")

    @property
    def ranks_per_stage(self) -> int:
        return self.ranks // self.stages

    def mhz(self, rank: int) -> int:
        slow = self.slow_rank
        return round(RATED_MHZ / slow.factor) if slow and (slow.rank, slow.cause) == (rank, "clock") else RATED_MHZ
