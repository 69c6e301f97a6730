"""Recovers a chip's clock and cores from counters, for profiles that were shared without `info.json`."""

from dataclasses import replace

from opscope_engine.store.database import literal
from opscope_engine.store.staging import Staging
from opscope_engine.store.summary import Chip

_SAMPLE_TASKS = 50_000
# Times have three decimals, so shorter ones give too rough a clock.
_MIN_CORE_TIME_US = 1
_MIN_MHZ, _MAX_MHZ = 100, 5000
_MAX_CORES = 256


def recover_chips(out: Staging) -> None:
    """Fill in what no file recorded, and only that."""
    if not {"total_cycles", "aic_total_cycles"} & set(out.counters):
        return
    for (device,) in out.rows("SELECT DISTINCT device FROM tasks"):
        chip = out.chips.get(device) or out.chips.get(None) or Chip()
        if not (chip.cube_cores and chip.mhz):
            out.chips[device] = _recovered(out, device, chip)


def _recovered(out: Staging, device: int | None, known: Chip) -> Chip:
    split = "aic_total_cycles" in out.counters

    def counter(name: str) -> str:
        return f"nullif({name}, 0)" if name in out.counters else "NULL::DOUBLE"

    cube_cycles = counter("aic_total_cycles" if split else "total_cycles")
    # A core's time is cycles / blocks / MHz, times the waves that the blocks need: so this is MHz / waves.
    rates = [
        f"CASE WHEN {time} >= {_MIN_CORE_TIME_US} AND {main} THEN {cycles} / block_dim / {time} END"
        for cycles, time, main in (
            (cube_cycles, counter("aicore_time_us"), "unit IS DISTINCT FROM 'MIX_AIV'"),
            (counter("aiv_total_cycles"), counter("aiv_time_us"), "unit IS DISTINCT FROM 'MIX_AIC'"),
        )
    ]
    [(mhz, core_mhz)] = out.rows(f"""
        WITH sample AS (
            SELECT coalesce({rates[1]}, {rates[0]}) AS mhz, block_dim,
                CASE WHEN {counter("cube_utilization_pct")} >= 1
                    THEN 1e5 * {cube_cycles} / cube_utilization_pct / nullif(dur_ns, 0) END AS core_mhz
            FROM (SELECT {"*" if "cube_utilization_pct" in out.counters else "*, NULL AS cube_utilization_pct"}
                FROM tasks WHERE device IS NOT DISTINCT FROM {literal(device)} LIMIT {_SAMPLE_TASKS}))
        SELECT (SELECT median(mhz) FROM sample WHERE mhz > 0.9 * (SELECT quantile_disc(mhz, 0.95) FROM sample)),
            (SELECT median(core_mhz) FROM sample)""")
    mhz = known.mhz or (float(round(mhz / 5) * 5) if mhz and _MIN_MHZ <= mhz <= _MAX_MHZ else None)
    cores = known.cube_cores or (round(core_mhz / mhz) if mhz and core_mhz and core_mhz < mhz * _MAX_CORES else None)
    # Each cube core of a split chip has two vector cores.
    vector_cores = known.vector_cores or (2 * cores if split and cores else None)
    return replace(known, cube_cores=cores or None, vector_cores=vector_cores, mhz=mhz)
