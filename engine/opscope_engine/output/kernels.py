"""Launches as JSON, and a folder of tuning rounds as one table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from opscope_engine.advice.launch_advice import advise_on_launch
from opscope_engine.analysis.kernel.cores import Core
from opscope_engine.analysis.kernel.launches import Kernel, by_name, launches_of, typical_of
from opscope_engine.analysis.kernel.study import study_of
from opscope_engine.analysis.kernel.tables import BOUND_COLUMN, IDLE_COLUMN, launch_row, top_instructions
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import Options
from opscope_engine.core.units import Unit
from opscope_engine.ingest.runs import Run
from opscope_engine.query.opening import open_run
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.readers import msprof_op
from opscope_engine.store.table import Column, Row, Table, list_table

_MOST_ROUNDS = 100
_ROUND_COLUMNS = (
    Column("round", "Round"),
    Column("duration_ns", "Duration", Unit.NS),
    Column("change_share", "Change", Unit.SHARE_CHANGE, meaning="from the round before"),
    Column("finding", "What holds it back"),
    BOUND_COLUMN,
    IDLE_COLUMN,
    Column("block_dim", "Blocks", Unit.COUNT),
    Column("name", "Kernel"),
)


def kernels_json(selection: Selection) -> list[dict[str, Any]]:
    """Every launch in outline, and the typical one of each kernel in full."""
    typical = {typical_of(launches).kernel_id for launches in by_name(selection)}
    return [
        _outline(selection, kernel) | (_detail(selection, kernel) if kernel.kernel_id in typical else {})
        for kernel in launches_of(selection)
    ]


def _outline(selection: Selection, kernel: Kernel) -> dict[str, Any]:
    bound = kernel.bound
    return {
        "name": kernel.name,
        "duration_ns": kernel.dur_ns,
        "block_dim": kernel.block_dim,
        "cores": len(kernel.cores),
        "idle_cores": kernel.idle_cores,
        "pipe": bound and bound.pipe,
        "ratio": bound and bound.ratio,
        "side": bound and bound.side,
        "bound": bound and bound.name,
        "device": selection.device.device,
        "launch": kernel.launch,
        "source": kernel.source,
        "imbalance_ns": kernel.imbalance_ns,
        "sides": {
            side.name: {
                "cores": len(side.cores),
                "idle_cores": len(side.idle),
                "longest_ns": side.longest_ns if side.is_timed else None,
                "ratios": side.ratios,
            }
            for side in kernel.sides
        },
    }


def _detail(selection: Selection, kernel: Kernel) -> dict[str, Any]:
    study = study_of(selection, kernel.kernel_id)
    roof, tops = study.roof, top_instructions(selection, kernel) if kernel.is_simulated else {}
    return {
        "paths": [
            {"path": path.label, "bytes": round(flow.bytes or 0), "gb_s": flow.gb_s, "peak_share": flow.share}
            for path, flow in study.traffic.flows.items()
        ],
        "l2_read_hit_rate": study.traffic.read_hit_rate,
        "roofline": roof and asdict(roof) | {"roof_tflops": roof.roof_tflops},
        "stalls": [stall._asdict() for stall in study.stalls],
        "remarks": list(kernel.remarks),
        "simulated_cores": [_simulated(core, tops.get(core.name)) for core in study.kernel.cores if tops],
    }


def _simulated(core: Core, top: Row | None) -> dict[str, Any]:
    def by_pipe(ending: str) -> dict[str, int]:
        pipes = {name.removesuffix(ending): name for name in core.counters if name.endswith(ending)}
        return {pipe: core.ns(name) for pipe, name in pipes.items() if "_" not in pipe and pipe != "least"}

    return {
        "core": core.name,
        "instructions": int(core.counters.get("instructions", 0)),
        "span_ns": core.time_ns if core.is_timed else None,
        "busy_ns": by_pipe("_time_us"),
        "wait_ns": by_pipe("_wait_time_us"),
        "barrier_ns": by_pipe("_barrier_time_us"),
        "top_instruction": top,
    }


def rounds_of(profile: Profile) -> Table | None:
    return round_table([profile.run, *profile.other_runs], profile.options)


def round_table(runs: Sequence[Run], options: Options) -> Table | None:
    """Oldest first, each by its kernel with the most time. None unless they are several runs of `msprof op`."""
    of_kernels = all(capture.reader == msprof_op.__name__ for run in runs for capture in run.captures)
    if not of_kernels or not 1 < len(runs) <= _MOST_ROUNDS:
        return None
    top = Path(os.path.commonpath([run.path.parent for run in runs]))
    rows, before_ns = [], None
    for run in sorted(runs, key=lambda run: (run.recency_ns, run.path)):
        row = dict.fromkeys(column.key for column in _ROUND_COLUMNS) | _round(run, options)
        if (now_ns := row["duration_ns"]) and before_ns:
            row["change_share"] = now_ns / before_ns - 1
        before_ns = now_ns or before_ns
        rows.append(row | {"round": _round_name(run.path.relative_to(top)), "choice": run})
    return list_table(_ROUND_COLUMNS, rows)


def _round(run: Run, options: Options) -> Row:
    try:
        with open_run(run, options) as profile:
            selection = profile.select()
            kernel = typical_of(by_name(selection)[0])
            advice = advise_on_launch(selection, kernel)
    except ProfileError as error:
        return {"finding": str(error).removeprefix(f"{run.path}: ").partition(":")[0].capitalize(), "opens": False}
    return launch_row(kernel) | {"finding": advice.main[0].title if advice.main else advice.verdict, "opens": True}


def _round_name(path: Path) -> str:
    """`tiled/OPPROF_20250304172135_UZXJVIHHTTNZFAJD` is `tiled 03-04 17:21:35`."""
    digits = path.name.removeprefix("OPPROF_").partition("_")[0]
    if not (len(digits) == 14 and digits.isdigit()):
        return str(path)
    when = "{}{}-{}{} {}{}:{}{}:{}{}".format(*digits[4:])
    return f"{path.parent} {when}" if path.parent.name else when
