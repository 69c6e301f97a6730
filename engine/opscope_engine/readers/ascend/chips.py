"""Recovers a chip's clock and cores from counters, for profiles that were shared without `info.json`."""

from collections.abc import Set

from msgspec.structs import replace

from opscope_engine.core.sql import literal
from opscope_engine.domain.summary import Chip
from opscope_engine.store.staging import Staging

_SAMPLE_TASKS = 50_000
# Times have three decimals, so shorter ones give too rough a clock.
_MIN_CORE_TIME_US = 1
_MIN_MHZ, _MAX_MHZ = 100, 5000
_MAX_CORES = 256
# Any other count of cores in use only shows that no kernel used them all.
_SPLIT_CORE_COUNTS = (20, 24)


def recover_chips(chips: dict[int | None, Chip], counters: Set[str], samples: str | None, staging: Staging) -> None:
    """Fill in what no file recorded, and only that."""
    for (device,) in staging.rows("SELECT DISTINCT device FROM task_sums"):
        chip = chips.get(device) or chips.get(None) or Chip()
        if not (chip.cube_cores and chip.mhz) and {"total_cycles", "aic_total_cycles"} & counters:
            chip = _from_counters(counters, device, chip, staging)
        if not chip.mhz and samples:
            fastest = f"SELECT nullif(max(value), 0)::DOUBLE FROM ({samples}) WHERE name = 'core_mhz'"
            chip = replace(chip, mhz=staging.value(fastest))
        chips[device] = chip


def _from_counters(counters: Set[str], device: int | None, known: Chip, staging: Staging) -> Chip:
    def counter(name: str, at_least: float) -> str:
        return f"CASE WHEN {name} >= {at_least} THEN {name} END" if name in counters else "NULL::DOUBLE"

    split = "aic_total_cycles" in counters
    cube_cycles = counter("aic_total_cycles" if split else "total_cycles", 1)
    # A core time is cycles / MHz / blocks, times the waves that the blocks need. So cycles / time is the MHz of
    # the cores in use, together, and one block's share of that is the MHz itself in a task of one wave.
    # Cube utilization is 100 x cycles / (MHz x cores x duration).
    [(mhz, all_cores_mhz, used_cores_mhz)] = staging.rows(f"""
        WITH rates AS (
            SELECT {cube_cycles} / {counter("aicore_time_us", _MIN_CORE_TIME_US)} AS cube_mhz,
                {counter("aiv_total_cycles", 1)} / {counter("aiv_time_us", _MIN_CORE_TIME_US)} AS vector_mhz,
                if(unit = 'MIX_AIV', vector_mhz, coalesce(cube_mhz, vector_mhz)) / block_dim AS block_mhz,
                1e5 * {cube_cycles} / {counter("cube_utilization_pct", 1)} / nullif(dur_ns, 0) AS all_cores_mhz
            FROM tasks WHERE device IS NOT DISTINCT FROM {literal(device)} LIMIT {_SAMPLE_TASKS})
        SELECT median(block_mhz) FILTER (block_mhz > 0.9 * (SELECT quantile_disc(block_mhz, 0.95) FROM rates)),
            median(all_cores_mhz), greatest(quantile_disc(cube_mhz, 0.99), quantile_disc(vector_mhz, 0.99) / 2)
        FROM rates""")
    mhz = known.mhz or (float(round(mhz / 5) * 5) if mhz and _MIN_MHZ <= mhz <= _MAX_MHZ else None)
    cores = known.cube_cores or _cores(all_cores_mhz, mhz)
    if not cores and split and _cores(used_cores_mhz, mhz) in _SPLIT_CORE_COUNTS:
        cores = _cores(used_cores_mhz, mhz)
    # Each cube core of a split chip has two vector cores.
    vector_cores = known.vector_cores or (2 * cores if split and cores else None)
    return replace(known, cube_cores=cores, vector_cores=vector_cores, mhz=mhz)


def _cores(together_mhz: float | None, mhz: float | None) -> int | None:
    return round(together_mhz / mhz) if together_mhz and mhz and 0.5 < together_mhz / mhz < _MAX_CORES else None
