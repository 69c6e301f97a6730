"""How a profile is opened."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from platformdirs.unix import Unix

from opscope_engine.core.errors import ProfileError

Source = Literal["auto", "csv", "db", "trace", "raw"]

MIB = 1 << 20
GIB = 1 << 30
LEAST_MEMORY_BYTES = 128 * MIB

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def default_threads() -> int:
    """A quarter of the cores, from 2 to 8: the training job beside us needs the rest."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_limits("", "cpu.max"), *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    cores = min([cores, *(math.ceil(quota_us / period_us) for quota_us, period_us in quotas)])
    return min(cores, max(2, min(8, cores // 4)))


def default_memory_bytes() -> int:
    """At most half of a container's memory: Python and numpy hold theirs outside DuckDB's limit."""
    limits = [*_cgroup_limits("", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    return max(LEAST_MEMORY_BYTES, min([GIB, *(limit_bytes // 2 for (limit_bytes,) in limits)]))


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for our cgroup and each above it that sets a limit. Version 2 has no controller."""
    for line in os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            # No limit is written as `max` or as -1.
            with suppress(OSError, ValueError):
                text = " ".join((_CGROUP_ROOT / controller / level / file).read_text() for file in files)
                if min(numbers := [int(word) for word in text.split()]) > 0:
                    yield numbers


def default_cache_dir() -> Path:
    chosen = os.environ.get("OPSCOPE_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else Unix("opscope").user_cache_path


def parse_bytes(size: str) -> int:
    """`512MB`, `1.5 GiB`, `2g`: a number and an optional unit, each a power of 1024."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?\s*", size, re.IGNORECASE)
    if not match:
        raise ProfileError(f"{size!r} is not a size. Write it like 512MB or 2GiB.")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2].lower() or " ")))


@dataclass(frozen=True)
class Options:
    source: Source = "auto"
    """Which form of an Ascend run supplies the tasks."""
    cache: bool = True
    cache_dir: Path = field(default_factory=default_cache_dir)
    cache_limit_bytes: int = 10 * GIB
    threads: int = field(default_factory=default_threads)
    memory_limit_bytes: int = field(default_factory=default_memory_bytes)
    """DuckDB's share of memory. Work that needs more spills to disk."""
    opp: tuple[Path, ...] = ()
    """CANN operator stores, in place of the one that the environment names."""
    soc: str | None = None
    """The chip to look up in the store, where the profile does not name one."""
    peaks: Mapping[str, float] = field(default_factory=dict)
    """The user's own peak rates, in place of the chip's."""

    def shared_among(self, workers: int) -> "Options":
        return replace(self, threads=self.threads // workers, memory_limit_bytes=self.memory_limit_bytes // workers)
