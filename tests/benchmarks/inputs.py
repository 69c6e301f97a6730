"""Large inputs: real profiles repeated along the time axis, and synthetic ones. Each is a folder, made once."""

import csv
import gzip
import json
import pickle
import random
import shutil
import sqlite3
import sys
from contextlib import closing
from functools import wraps
from itertools import count, islice

from opscope_engine.synthetic import JobSpec, SlowRank, write_job
from tests.benchmarks.measure import RowFailed
from tests.support import msprof_op
from tests.support.corpus import CORPUS
from tests.support.frameworks import GPU_START_NS, onert_trace
from tests.support.raw_capture import write_long_capture
from tests.support.repeating import repeat_ascend_trace, repeat_kineto

TRACES = {
    "v100": "chrome/kineto-v100-nccl-memory/df_index_resolver.json.gz",
    "mi300": "chrome/kineto-2026-mi300-ddp-rccl/resnet_act_checkpoint.json.gz",
}
QWEN3_RANK = "ascend/pt-qwen3-4rank/rank_0_ascend_pt"
TWO_RANKS = "ascend/pt-2rank-2024-text-level1"
TABLES = {
    "kernel_details": f"{QWEN3_RANK}/ASCEND_PROFILER_OUTPUT/kernel_details.csv",
    "op_summary": "ascend/csv-910b3-before-after/seeded_on_op_summary.csv",
    "short_steps": "ascend/pt-2rank-text-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv",
    **{f"rank{n}": f"{TWO_RANKS}/rank{n}_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv" for n in (0, 1)},
    "narrow": "ascend/csv-arithmetic-utilization/kernel_details.csv",
}
NSIGHT_EXPORTS = {
    "kernels": "nsight/nvtx-steps/result.sqlite",
    "operators": "nsight/mfu-before/mfu_2gpu_before.sqlite",
}
DATABASE = "ascend/pt-2rank-db-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_0.db"


def real(name):
    if not (CORPUS / name).exists():
        raise RowFailed(f"{CORPUS / name} is missing. Set OPSCOPE_CORPUS.")
    return CORPUS / name


def only_file(folder):
    (file,) = folder.iterdir()
    return file


def megabytes(path):
    return f"{sum(file.stat().st_size for file in (path, *path.rglob('*')) if file.is_file()) / 1e6:,.1f}"


def kept(write):
    """Turns `write(folder, ...)` into `make(bench, ...)`, which gives the folder. It is named after the arguments."""

    @wraps(write)
    def make(bench, *args):
        folder = bench.work / "inputs" / "-".join(map(str, (write.__name__, *args)))
        if not folder.exists():
            print(f"Making {folder.name}", file=sys.stderr)
            unfinished = bench.new_folder()
            write(unfinished, *args)
            folder.parent.mkdir(exist_ok=True)
            unfinished.rename(folder)
        return folder

    return make


@kept
def kineto(folder, name, layout, times):
    source = real(TRACES[name])
    if layout == "one-line":
        events = json.loads(gzip.decompress(source.read_bytes()))
        source = folder / "trace.json"
        source.write_text(json.dumps(events))
    trace = repeat_kineto(source, folder / "trace.json", times)
    if layout == "gzip":
        with trace.open("rb") as plain, gzip.open(folder / "trace.json.gz", "wb", compresslevel=6) as packed:
            shutil.copyfileobj(plain, packed)
        trace.unlink()


@kept
def kineto_job(folder, ranks, times):
    for rank in range(ranks):
        repeat_kineto(real(TRACES["mi300"]), folder / f"rank{rank}.json", times, rank)


@kept
def ascend_job(folder, times, period_us=120_000):
    """Two real ranks, each with its kernel table and its trace."""
    for rank in (0, 1):
        source = real(TABLES[f"rank{rank}"])
        exports = folder / f"rank{rank}_ascend_pt" / source.parent.name
        exports.mkdir(parents=True)
        shutil.copyfile(source.parents[1] / f"profiler_info_{rank}.json", exports.parent / f"profiler_info_{rank}.json")
        rows = times * (len(source.read_text().splitlines()) - 1)
        _repeat_table(exports, f"rank{rank}", rows, period_us=period_us)
        repeat_ascend_trace(source.with_name("trace_view.json"), exports / "trace_view.json", times, period_us)


@kept
def kernel_table(folder, dialect, rows):
    _repeat_table(folder, dialect, rows)


@kept
def unmarked_table(folder, rows):
    """Its steps must be found."""
    _repeat_table(folder, "kernel_details", rows, lambda _: {"Step Id": ""})


@kept
def one_operator(folder, rows):
    """Every row has one type and shape, so that the app lists them all in one table of launches."""
    same = {"Type": "MatMulV2", "Input Shapes": '"4096"', "Accelerator Core": "AI_CORE"}
    _repeat_table(folder, "kernel_details", rows, lambda _: same)


@kept
def varied_table(folder, rows):
    """Durations and counters are cut by up to 5% at random, so that they do not repeat, as in a long capture."""
    pick = random.Random(0)

    def vary(row):
        kept_share, names = 1 - pick.random() / 20, list(row)
        measured = ("Duration(us)", *names[names.index("aicore_time(us)") :])
        return {name: round(float(row[name]) * kept_share, 3) for name in measured if row[name] != "N/A"}

    _repeat_table(folder, "kernel_details", rows, vary)


def _repeat_table(folder, dialect, rows, changes=lambda _: {}, period_us=None):
    with real(TABLES[dialect]).open(newline="") as file:
        source = list(csv.DictReader(file))
    start, duration = (
        next(key for key in source[0] if key.endswith(f"{end}(us)")) for end in ("Start Time", "Duration")
    )
    first_us = min(float(row[start]) for row in source)
    period_us = period_us or int(max(float(row[start]) + float(row[duration]) for row in source) - first_us) + 1000

    def moved(row, copy):
        whole_us, point, fraction = row[start].partition(".")
        step = {"Step Id": int(row["Step Id"]) + copy} if "Step Id" in row else {}
        return (row | step | changes(row) | {start: f"{int(whole_us) + copy * period_us}{point}{fraction}"}).values()

    name = "op_summary.csv" if dialect == "op_summary" else "kernel_details.csv"
    with (folder / name).open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(source[0])
        writer.writerows(islice((moved(row, copy) for copy in count() for row in source), rows))


@kept
def database(folder, times):
    """The tasks, counters and host calls of a real database, with a step for each copy."""
    ids = dict.fromkeys(("globalTaskId", "connectionId", "opId"), 100_000)
    strides = {"startNs": 400_000_000, "endNs": 400_000_000, **ids}
    tables = "TASK COMPUTE_TASK_INFO TASK_PMU_INFO COMMUNICATION_OP COMMUNICATION_TASK_INFO CANN_API PYTORCH_API"
    path = shutil.copyfile(real(DATABASE), folder / "ascend_pytorch_profiler_0.db")
    with closing(sqlite3.connect(path)) as db, db:
        moves = dict.fromkeys(tables.split(), strides)
        _repeat_rows(db, times, moves | {"CONNECTION_IDS": ids | {"id": 100_000}, "STEP_TIME": strides | {"id": 1}})
        steps = "SELECT api.rowid FROM PYTORCH_API api JOIN STRING_IDS ON id = name WHERE value LIKE 'ProfilerStep#%'"
        for step, (row,) in enumerate(db.execute(f"{steps} ORDER BY startNs").fetchall(), 50):
            db.execute("INSERT INTO STRING_IDS VALUES (?, ?)", (2**30 + step, f"ProfilerStep#{step}"))
            db.execute("UPDATE PYTORCH_API SET name = ? WHERE rowid = ?", (2**30 + step, row))


@kept
def nsight(folder, name, times):
    """The tasks, calls and ranges of a real Nsight Systems export."""
    path = shutil.copyfile(real(NSIGHT_EXPORTS[name]), folder / "run.sqlite")
    with closing(sqlite3.connect(path)) as db, db:
        listed = "SELECT name FROM sqlite_master WHERE name LIKE 'CUPTI_ACTIVITY_KIND_%' OR name = 'NVTX_EVENTS'"
        tables = [table for (table,) in db.execute(listed) if not table.endswith("CUDA_EVENT")]
        rows = " UNION ALL ".join(f"SELECT start, end FROM {table}" for table in tables)
        [(period_ns,)] = db.execute(f"SELECT max(end) - min(start) + 1000 FROM ({rows})")
        strides = {"start": period_ns, "end": period_ns, "correlationId": 1_000_000}
        _repeat_rows(db, times, dict.fromkeys(tables, strides))


def _repeat_rows(db, times, strides):
    """`strides` has, for each table, what each copy adds to some of its columns."""
    db.execute("CREATE TEMP TABLE copies (copy)")
    db.executemany("INSERT INTO copies VALUES (?)", zip(range(1, times)))
    for table, stride in strides.items():
        names = [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
        moved = (f'iif("{n}" < 0, "{n}", "{n}" + copy * {stride[n]})' if n in stride else f'"{n}"' for n in names)
        db.execute(f"INSERT INTO {table} SELECT {', '.join(moved)} FROM copies CROSS JOIN {table}")


@kept
def ascend_trace(folder, steps):
    write_job(folder, JobSpec(ranks=1, steps=steps, layers=32, files=("trace",)))


@kept
def job(folder, ranks):
    write_job(folder, JobSpec(ranks, steps=2, layers=1, slow_rank=SlowRank(1), files=("kernels", "communication")))


@kept
def raw(folder, tasks):
    write_long_capture(folder, tasks)


@kept
def mindspore(folder, steps, operators=200):
    with (folder / "cpu_op_execute_timestamp_0.txt").open("w") as file:
        for op in range(operators):
            runs = (f"{GPU_START_NS + (step * operators + op) * 50_000},0.0{10 + op % 30},0" for step in range(steps))
            file.write(f"Default/net/layer{op // 10}/Type{op % 30}-op{op};HostCpuOps;{' '.join(runs)} \n")


@kept
def onert(folder, tasks):
    lane, shape = "$0 sess, $0 subg, cpu", "shape(1 8 8 3)"
    spans = ((f"@{n % 200} Type{n % 200 % 30}", lane, 50 * n, 50 * n + 10 + n % 30, shape) for n in range(tasks))
    (folder / "trace.chrome.json").write_text(onert_trace(*spans))


def usual_trace(bench, layout="plain"):
    return kineto(bench, "v100", layout, bench.size(10, 1))


def trace_with_stacks(bench):
    return kineto(bench, "mi300", "plain", bench.size(32, 2))


def usual_table(bench, dialect="kernel_details"):
    return kernel_table(bench, dialect, bench.size(1_000_000, 10_000))


@kept
def simulator_trace(folder, tiles, dialect):
    """Six instructions a tile. Without the simulator's mark, the same events are those of any Chrome trace."""
    trace = msprof_op.core_trace(msprof_op.tile_loop(tiles))
    (folder / "trace.json").write_text(trace if dialect == "op" else trace.replace('"profilingType":"op",', "", 1))


@kept
def snapshot(folder, entries):
    """A real step, again and again. As in a real file, entries share their frames and nothing else."""
    data = pickle.loads(real("snapshots/cuda-transformer/memory_snapshot.pickle").read_bytes())
    step = data["device_traces"][0]
    step_us = step[-1]["time_us"] - step[0]["time_us"] + 1
    data["device_traces"][0] = [
        entry | {"frames": list(entry["frames"]), "time_us": entry["time_us"] + copy * step_us}
        for copy in range(-(-entries // len(step)))
        for entry in step
    ]
    with (folder / "snapshot.pickle").open("wb") as file:
        pickle.dump(data, file, protocol=4)
