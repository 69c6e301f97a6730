"""Lays a generated job out as torch_npu does, and keeps the demo."""

import atexit
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from opscope_engine.core.options import default_cache_dir
from opscope_engine.synthetic import tables
from opscope_engine.synthetic.communication import Json, communication, communication_matrix
from opscope_engine.synthetic.network import group_of
from opscope_engine.synthetic.simulation import RankRun, simulate
from opscope_engine.synthetic.spec import (
    CUBE_CORES,
    RANKS_PER_HOST,
    RATED_MHZ,
    VECTOR_CORES,
    JobSpec,
    SlowLayer,
    SlowOperator,
    SlowRank,
)
from opscope_engine.synthetic.tables import memory_tables
from opscope_engine.synthetic.trace import api_calls, trace_events

DEMO = JobSpec(
    ranks=4,
    steps=4,
    layers=6,
    clock_skew_ns=3_000_000,
    warm_up=True,
    slow_rank=SlowRank(2, factor=1.2),
    slow_operator=SlowOperator("IndexPut", factor=1.6),
    slow_layer=SlowLayer(4, factor=2.5),
)


def write_job(folder: Path, spec: JobSpec) -> Path:
    """Write a `rank<N>_ascend_pt` folder for each rank into `folder`, and return `folder`."""
    for run in simulate(spec):
        _write_rank(folder / f"rank{run.rank}_ascend_pt", run)
    return folder


def demo_path(cache_dir: Path | None = None) -> Path:
    """The demo job. It is kept in the cache folder, so that its index stays valid from run to run."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    home = (cache_dir or default_cache_dir()) / f"demo-{hashlib.sha256(sources).hexdigest()[:32]}"
    if not (home / "demo").is_dir():
        with suppress(OSError):
            home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="unfinished-", suffix="-opscope", dir=home.parent) as unfinished:
                write_job(Path(unfinished) / "demo", DEMO)
                Path(unfinished).rename(home)
    return home / "demo" if (home / "demo").is_dir() else temporary_demo_path()


@cache
def temporary_demo_path() -> Path:
    """The demo job, in a folder that is removed when the program ends."""
    home = Path(tempfile.mkdtemp(prefix="opscope-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    return write_job(home / "demo", DEMO)


def _write_rank(folder: Path, run: RankRun) -> None:
    files, output = run.spec.files, folder / "ASCEND_PROFILER_OUTPUT"
    device = folder / "PROF_000001_20260105090000000_SYNTHETIC" / f"device_{run.device}"
    output.mkdir(parents=True, exist_ok=True)
    device.mkdir(parents=True, exist_ok=True)
    _write_json(folder / f"profiler_info_{run.rank}.json", _profiler_info(run))
    _write_json(folder / "profiler_metadata.json", _metadata(run))
    _write_json(device / f"info.json.{run.device}", _device_info(run))
    if "kernels" in files:
        _write_lines(output / "kernel_details.csv", tables.kernel_details(run))
    if "steps" in files:
        _write_lines(output / "step_trace_time.csv", tables.step_trace_time(run))
    if "api" in files:
        _write_lines(output / "api_statistic.csv", tables.api_statistic(api_calls(run)))
    if "memory" in files:
        for name, lines in zip(("memory_record", "operator_memory"), memory_tables(run), strict=True):
            _write_lines(output / f"{name}.csv", lines)
    if "communication" in files and run.collectives:
        _write_json(output / "communication.json", communication(run))
        _write_json(output / "communication_matrix.json", communication_matrix(run))
    if "trace" in files:
        with (output / "trace_view.json").open("w") as file:
            file.writelines((", " if nth else "[") + json.dumps(event) for nth, event in enumerate(trace_events(run)))
            file.write("]")


def _write_json(path: Path, content: Json) -> None:
    path.write_text(json.dumps(content))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w") as file:
        file.writelines(line + "\n" for line in lines)


def _profiler_info(run: RankRun) -> Json:
    common = {
        "activities": ["ProfilerActivity.CPU", "ProfilerActivity.NPU"],
        "schedule": {"wait": 0, "active": run.spec.steps, "warmup": 0, "repeat": 1, "skip_first": 1},
        "record_shapes": True,
        "profile_memory": "memory" in run.spec.files,
        "with_stack": "trace" in run.spec.files,
        "with_modules": "trace" in run.spec.files,
    }
    experimental = {"_profiler_level": "Level1", "_aic_metrics": "ACL_AICORE_PIPE_UTILIZATION"}
    return {
        "synthetic": True,
        "config": {"common_config": common, "experimental_config": experimental},
        "end_info": {"collectionTimeEnd": int(run.host_end.max())},
        "rank_id": run.rank,
    }


def _metadata(run: RankRun) -> Json:
    spec = run.spec
    groups = [group_of(spec, role, run.rank) for role in ("dp", "pp")]
    return {
        "distributed_args": {
            "tensor_model_parallel_size": 1,
            "pipeline_model_parallel_size": spec.stages,
            "data_parallel_size": spec.ranks_per_stage,
            "rank": run.rank,
            "world_size": spec.ranks,
        },
        "ENV_VARIABLES": {"ASCEND_GLOBAL_LOG_LEVEL": "3", "ASCEND_LAUNCH_BLOCKING": "", "PYTORCH_NPU_ALLOC_CONF": ""},
        "parallel_group_info": {
            group.key: {
                "group_name": group.role,
                "group_rank": group.ranks.index(run.rank),
                "global_ranks": [*group.ranks],
            }
            for group in groups
        },
    }


def _device_info(run: RankRun) -> Json:
    chip = {"id": run.device, "ai_core_num": CUBE_CORES, "aiv_num": VECTOR_CORES, "aic_frequency": str(RATED_MHZ)}
    host = f"node{run.rank // RANKS_PER_HOST}"
    return {"hostname": host, "DeviceInfo": [chip], "platform_version": "5", "rank_id": str(run.rank)}
