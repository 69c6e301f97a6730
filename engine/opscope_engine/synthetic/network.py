"""Who talks to whom in a generated job, and how fast."""

import hashlib
from functools import cached_property

from msgspec import Struct

from opscope_engine.synthetic.program import Collective
from opscope_engine.synthetic.spec import RANKS_PER_HOST, JobSpec

_BYTES_PER_NS = {"HCCS": 20.0, "RDMA": 22.0}
_LATENCY_NS = 12_000


class Transfer(Struct, frozen=True):
    dst_rank: int
    link: str
    bytes: int
    transit_ns: int


class RankGroup(Struct, frozen=True, dict=True):
    role: str
    ranks: range

    @cached_property
    def key(self) -> str:
        """Stands for the hash by which the files name a group. Its last digit tells a rank's two groups apart."""
        return f"{int.from_bytes(hashlib.sha256(repr(self).encode()).digest()[:7])}{int(self.role == 'pp')}"


def group_of(spec: JobSpec, role: str, rank: int) -> RankGroup:
    width = spec.ranks_per_stage
    if role == "pp":
        return RankGroup(role, range(rank % width, spec.ranks, width))
    return RankGroup(role, range(rank - rank % width, rank - rank % width + width))


def parties(spec: JobSpec, collective: Collective, stage: int) -> list[list[int]]:
    """The sets of ranks that wait for one another in one call."""
    width = spec.ranks_per_stage
    ranks = range(stage * width, (stage + 1) * width)
    return [[rank, rank + width] for rank in ranks] if collective.role == "pp" else [list(ranks)]


def transfers(spec: JobSpec, collective: Collective, stage: int, rank: int) -> list[Transfer]:
    """What one rank sends, side by side: to each peer on its host, and to its twin on the next host."""
    width = spec.ranks_per_stage
    if collective.role == "pp":
        peers, size = {rank + width if rank // width == stage else rank - width}, collective.bytes
    else:
        group, host = group_of(spec, "dp", rank).ranks, rank - rank % RANKS_PER_HOST
        peers = {peer for peer in range(host, host + RANKS_PER_HOST) if peer in group}
        if width > RANKS_PER_HOST:
            peers.add(group[(group.index(rank) + RANKS_PER_HOST) % width])
        if spec.slow_link and spec.slow_link.src_rank == rank and spec.slow_link.dst_rank in group:
            peers.add(spec.slow_link.dst_rank)
        size = max(4, 2 * collective.bytes // min(width, RANKS_PER_HOST))
    return [_transfer(spec, rank, peer, size) for peer in sorted(peers - {rank})]


def _transfer(spec: JobSpec, src_rank: int, dst_rank: int, size: int) -> Transfer:
    link = "HCCS" if src_rank // RANKS_PER_HOST == dst_rank // RANKS_PER_HOST else "RDMA"
    slowness = 1 + (src_rank * 31 + dst_rank * 17 + spec.seed) % 13 / 200
    if spec.slow_link and (spec.slow_link.src_rank, spec.slow_link.dst_rank) == (src_rank, dst_rank):
        slowness *= spec.slow_link.factor
    return Transfer(dst_rank, link, size, round(_LATENCY_NS + size * slowness / _BYTES_PER_NS[link]))
