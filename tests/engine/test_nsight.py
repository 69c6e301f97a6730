"""Nsight Systems exports: tasks, launches, NVTX, NCCL, metrics, jobs and secrets."""

import gzip
import json
import os
import random
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from msgspec.structs import replace

from opscope_engine import ProfileError, open_profile
from opscope_engine.core.options import Options
from opscope_engine.domain.captures import ProfileFile, Stage
from opscope_engine.ingest.runs import Run
from opscope_engine.query.opening import find_runs, open_run
from opscope_engine.readers.nsight.sniffing import early_stages, find, named_rank
from opscope_engine.store.staging import Staging
from tests.support.driving import driving, opscope
from tests.support.nsight import SESSION_NS, Export, message, new_communicator, train
from tests.support.readers import check_sample, damaged

ADD = "void at::native::<unnamed>::vectorized_elementwise_kernel<(int)4, at::native::CUDAFunctor_add<float>>(int, T2)"
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<(unsigned long)4096>)"
REPORT = b"NVIDIA Tegra Profiler Report 2025@1@3.\n\0\1"


@pytest.fixture
def opened(tmp_path):
    return lambda export, **options: open_profile(export.write(tmp_path / "run.sqlite", **options))


def rows(profile, query):
    return [tuple(row.values()) for row in profile.sql(query)]


def report(*paths):
    done = opscope("report", *paths, "--format", "json")
    assert done.status == 0, done.err
    return json.loads(done.out)


def everything():
    export = train(Export())
    export.work(
        "MEMCPY",
        40_000_000,
        50,
        export.call("cudaMemcpyAsync_v3020", 39_950_000),
        bytes=64,
        copyKind=1,
        srcKind=0,
        dstKind=2,
    )
    export.work("MEMSET", 40_000_100, 20, bytes=8, memKind=2)
    export.work("GRAPH_TRACE", 40_000_200, 900, export.call("cudaGraphLaunch_v10000", 39_960_000), graphId=4)
    export.add("TARGET_INFO_GPU", id=0, cuDevice=0, name="NVIDIA H100", smCount=132, totalMemory=80 << 30)
    export.add("TARGET_INFO_GPU_METRICS", typeId=1 << 48, metricId=3, metricName="SMs Active [Throughput %]")
    export.add("GPU_METRICS", timestamp=500, typeId=1 << 48, metricId=3, value=97)
    return export


def test_kernels_copies_and_graphs_are_tasks_with_their_launches(opened):
    export = everything()
    export.kernel(ADD, 40_002_000, 10, launch=39_970_000)
    profile = opened(export)
    query = """
        SELECT op_type, kind, tasks.start_ns, tasks.dur_ns, bytes, block_dim, host_spans.name FROM tasks
        LEFT JOIN launches USING (task_id) LEFT JOIN host_spans ON span_id = call_span_id
        WHERE tasks.start_ns >= 34e6 ORDER BY task_id"""
    assert rows(profile, query) == [
        (
            "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
            "communication",
            34_030_000,
            5_800_000,
            None,
            8,
            "cudaLaunchKernel",
        ),
        ("Memcpy HtoD (Pageable -> Device)", "copy", 40_000_000, 50, 64, None, "cudaMemcpyAsync"),
        ("Memset (Device)", "copy", 40_000_100, 20, 8, None, None),
        ("CUDA graph", "compute", 40_000_200, 900, None, None, "cudaGraphLaunch"),
        ("vectorized_elementwise_kernel<CUDAFunctor_add>", "compute", 40_002_000, 10, None, 8, "cudaLaunchKernel"),
    ]
    assert [note for note in profile.notes if "--cuda-graph-trace=node" in note]
    assert list(profile.devices[0].steps.times) == [0, 1, 2, 3]


def test_a_correlation_id_links_only_within_its_process(opened):
    export = Export()
    export.on(pid=7, device=1).kernel("launched", 100, 10, launch=50)
    export.on(pid=9, device=0).work("MEMSET", 100, 10, correlation=1)
    export.on(pid=11).call("cudaGetDeviceCount_v3020", 0)
    profile = opened(export)
    assert [(device.rank, device.device) for device in profile.devices] == [(None, 0), (None, 1)]
    assert rows(profile, "SELECT device, launch_ns FROM launches") == [(1, 50)]
    assert "Processes left out because they ran no tasks: 1." in profile.notes


@pytest.mark.parametrize("registered", [False, True])
def test_emit_nvtx_gives_operators_shapes_and_the_forward_of_each_backward(opened, registered):
    export = Export()
    export.range("FSDP::pre_forward (blocks.0), op_id = 1", 0, 100, registered=registered)
    export.range("aten::t, seq = 7, op_id = 2", 1, 5, registered=registered)
    export.range(
        "aten::mm, seq = 7, op_id = 3, sizes = [[2, 3], [], [3, 4]], input_op_ids = [(1,0)]",
        10,
        50,
        registered=registered,
    )
    export.kernel("gemm", 100, 10, launch=20)
    export.range("MmBackward0, seq = 7, op_id = 4", 200, 90, thread=2, registered=registered)
    export.range("aten::empty", 205, 1, thread=2, registered=registered)
    export.range("aten::mm, sizes = [[2, 4], [4, 3]]", 210, 50, thread=2, registered=registered)
    export.kernel("gemm", 300, 10, launch=220, thread=2)
    profile = opened(export)
    assert rows(profile, "SELECT input_shapes FROM tasks ORDER BY start_ns") == [("2,3;;3,4",), ("2,4;4,3",)]
    spans = """
        SELECT own.name, own.category, forward.start_ns FROM host_spans own
        LEFT JOIN host_spans forward ON forward.span_id = own.forward_id
        WHERE own.category != 'runtime' ORDER BY own.start_ns"""
    assert rows(profile, spans) == [
        ("FSDP::pre_forward (blocks.0)", "range", None),
        ("aten::t", "operator", None),
        ("aten::mm", "operator", None),
        ("MmBackward0", "operator", 10),
        ("aten::empty", "operator", None),
        ("aten::mm", "operator", None),
    ]


def test_kernels_of_the_autograd_thread_go_to_the_range_that_names_the_backward_pass(opened):
    export = Export()
    export.range("Forward", 0, 100)
    export.range("Backward", 100, 100)
    for launch, thread in ((10, 1), (50, 2), (150, 2), (250, 2)):
        export.kernel("gemm", launch + 10, 5, launch, thread)
    assert rows(opened(export), "SELECT module, backward FROM modules ORDER BY task_id") == [
        ("Forward", False),
        ("no framework operator", False),
        ("Backward", True),
        ("no framework operator", False),
    ]


def test_marks_open_ranges_and_thread_names(opened):
    export = Export()
    export.range("trainer", 0, None, kind=39)
    export.range("cuBLAS", 0, None, kind=75)
    export.range("checkpoint", 5, None, kind=34)
    export.range("never closed", 10, None)
    export.range("cublasCreate_v2", 20, 5)
    export.range("backwards", 30, -5)
    export.kernel("gemm", 100, 10)
    profile = opened(export)
    assert rows(profile, "SELECT thread, name, category, dur_ns FROM host_spans") == [
        ("thread 1 (trainer)", "checkpoint", "other", 0),
        ("thread 1 (trainer)", "never closed", "range", 100),
        ("thread 1 (trainer)", "cublasCreate_v2", "runtime", 5),
    ]
    assert "Calls and ranges left out that lack a start, or end before it: 1." in profile.notes


def test_nccl_ranges_give_each_collective_its_op_group_and_size(opened):
    export, known, unknown = Export(), 2**64 - 1, 0xAB

    def launch(at, call, payload=None, kernel="ncclDevKernel_Generic(args)"):
        export.range(call, at, 20, registered=True, payload=payload)
        export.kernel(kernel, at + 50, 10, launch=at + 5)

    export.range("ncclCommInitRankConfig", 0, 10, payload=new_communicator(known, 4))
    launch(100, "ncclAllReduce", message(known, 1000))
    launch(200, "ncclAllGather", message(known, 1000))
    launch(300, "ncclAllGather", message(unknown, 1000))
    export.range("ncclBroadcast", 380, 5, payload=message(known, 7))
    launch(400, "ncclReduceScatter")
    export.range("nccl:all_to_all, op_id = 5", 480, 50)
    for at, call in enumerate(("ncclSend", "ncclRecv", "ncclSend", "ncclRecv"), 490):
        export.range(call, at, 1, payload=message(known, 500))
    launch(500, "ncclGroupEnd", kernel=SEND_RECV)
    export.range("ncclRecv", 590, 1, payload=message(known, 30))
    launch(600, "ncclGroupEnd", kernel=SEND_RECV)
    export.kernel(SEND_RECV, 700, 10)
    profile = opened(export)
    assert rows(profile, "SELECT op, bytes, group_name[15:], group_size FROM collectives ORDER BY start_ns") == [
        ("all_reduce", 1000, "ff", 4),
        ("all_gather", 4000, "ff", 4),
        ("all_gather", None, "ab", None),
        ("reduce_scatter", None, None, None),
        ("all_to_all", 1000, "ff", 4),
        ("receive", 30, "ff", 4),
        ("send_receive", None, None, None),
    ]
    assert "Collectives with no size, since their communicator was made before the capture: 1." in profile.notes


def test_each_process_gets_the_chip_and_metrics_of_the_gpu_that_it_calls_0(opened):
    export = Export()
    export.add("TARGET_INFO_GPU", id=9, cuDevice=0, name="Basic Render Driver", smCount=0)
    for gpu, (pid, name) in enumerate({8: "NVIDIA L4", 5: "NVIDIA A10"}.items()):
        export.on(pid).kernel("gemm", 0, 100 + gpu)
        export.add("TARGET_INFO_GPU", id=gpu, cuDevice=gpu, name=name, smCount=58)
        export.add("TARGET_INFO_CUDA_DEVICE", gpuId=gpu, cudaId=0, pid=pid)
        export.add("TARGET_INFO_GPU_METRICS", typeId=1 << 48 | gpu, metricId=gpu, metricName="SMs Active")
        export.add("GPU_METRICS", timestamp=50, typeId=1 << 48 | gpu, metricId=gpu, value=90 + gpu)
    found = [
        (one.device.label, one.device.chip.name, one.rows("SELECT device, name, time_ns, value FROM samples"))
        for one in opened(export).selections
    ]
    assert found == [
        ("process 5", "NVIDIA A10", [(0, "SMs Active", 50, 91)]),
        ("process 8", "NVIDIA L4", [(0, "SMs Active", 50, 90)]),
    ]


def test_the_oldest_schema_has_its_chip_in_another_table(opened):
    export = train(Export())
    export.add("TARGET_INFO_GPU", deviceId=0, name="Tesla V100")
    export.add("TARGET_INFO_CUDA_GPU", deviceId=0, name="Tesla V100", numMultiprocessors=80, coreClockRate=1530_000_000)
    [device] = opened(export, without=("TARGET_INFO_SESSION_START_TIME", "textId", "binaryData")).devices
    assert (device.chip.name, device.chip.cube_cores, device.chip.mhz, len(device.steps)) == ("Tesla V100", 80, 1530, 4)


@pytest.mark.parametrize("missing", [*everything().tables, "StringIds", "correlationId", "globalPid", "demangledName"])
def test_any_table_or_column_may_be_missing(opened, missing):
    profile = opened(everything(), without=[missing])
    [device] = profile.devices
    kernels, graphs = (0 if missing.endswith(kind) else count for kind, count in (("KERNEL", 8), ("GRAPH_TRACE", 1)))
    assert device.compute_tasks + device.communication_tasks == kernels + graphs
    assert kernels or [note for note in profile.notes if "kernels are missing" in note]


def test_with_no_gpu_work_the_operators_are_the_tasks(opened, tmp_path):
    export = Export()
    export.range("load", 0, 500)
    with pytest.raises(ProfileError, match=r"idle\.sqlite: .* no kernels, copies or operators.*--trace=cuda"):
        open_profile(export.write(tmp_path / "idle.sqlite", without=["StringIds"]))
    export.range("aten::linear, op_id = 1, sizes = [[2, 3]]", 10, 50)
    export.range("aten::mm, op_id = 2", 20, 30)
    assert rows(opened(export), "SELECT name, unit, input_shapes FROM tasks") == [("aten::linear", "CPU", "2,3")]


def test_the_processes_of_a_file_are_one_job_with_a_straggler(tmp_path):
    export = Export()
    for rank, pid in enumerate((300, 100, 200)):
        train(export.on(pid, device=rank), late_ns=4_000_000 if rank == 1 else 0)
        export.add("MPI_RANKS", globalTid=export.global_id(1), rank=rank)
    found = report(export.write(tmp_path / "rank0.sqlite"))
    assert [(device["rank"], device["device"]) for device in found["devices"]] == [(0, 0), (1, 1), (2, 2)]
    assert [finding["rank"] for finding in found["findings"] if "straggler" in finding["rule"]] == [1]


@pytest.mark.parametrize(("name", "labels"), [("run_rank{}", ["rank 0", "rank 1"]), ("node{}", ["node0", "node1"])])
def test_a_file_for_each_rank_is_one_job_though_each_counts_from_its_own_start(tmp_path, name, labels):
    for rank, lead_ns in enumerate((0, 9 * 10**9)):
        export = train(Export(SESSION_NS - lead_ns), start=lead_ns, late_ns=rank * 4_000_000)
        export.write(tmp_path / f"{name.format(rank)}.sqlite")
    train(Export(SESSION_NS - 60 * 10**9).on(pid=55)).write(tmp_path / "earlier.sqlite")
    profile = open_profile(tmp_path)
    assert all(label in device.label for label, device in zip(labels, profile.devices, strict=True))
    assert [run.name for run in profile.other_runs] == ["earlier.sqlite"]
    found = report(tmp_path)
    assert [
        labels[1] in finding["title"].lower() for finding in found["findings"] if "straggler" in finding["rule"]
    ] == [True]
    assert not [note for note in found["notes"] if "clock" in note]


def test_a_copy_of_an_export_is_another_run(tmp_path):
    for name in ("a", "b"):
        train(Export()).write(tmp_path / f"{name}.sqlite")
    profile = open_profile(tmp_path)
    assert (len(profile.devices), len(profile.other_runs)) == (1, 1)


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("run_rank3", 3),
        ("Rank-12.x", 12),
        ("local_rank1_rank9", 9),
        ("tp_rank1", None),
        ("fsdp_rank1", 1),
        ("frank2", None),
        ("report1", None),
    ],
)
def test_only_a_name_that_says_so_gives_a_rank(name, rank):
    assert named_rank(Path(f"{name}.sqlite")) == rank


def test_a_report_opens_its_export_unless_that_is_older(tmp_path):
    (source := tmp_path / "my run.nsys-rep").write_bytes(REPORT)
    command = f"nsys export --type sqlite --force-overwrite true -o '{tmp_path}/my run'.sqlite '{source}'"
    assert command in opscope("report", source).err
    export = train(Export()).write(tmp_path / "my run.sqlite")
    assert [find_runs(paths) for paths in (source, tmp_path, [source, export])] == [find_runs(export)] * 3
    os.utime(export, ns=(0, source.stat().st_mtime_ns - 10**9))
    for stale in (opscope("report", source), opscope("report", tmp_path)):
        assert (stale.status, command in stale.err) == (2, True)
    assert ["is older than my run.nsys-rep" in note for note in open_profile(export).notes] == [True]
    train(Export()).write(tmp_path / "other.sqlite")
    assert [command in note for note in open_profile(tmp_path).notes] == [True]


def test_a_gzipped_export_stands_for_its_report_too(tmp_path):
    (source := tmp_path / "run.nsys-rep").write_bytes(REPORT)
    export = train(Export()).write(tmp_path / "run.sqlite")
    export.write_bytes(gzip.compress(export.read_bytes()))
    export.rename(tmp_path / "run.sqlite.gz")
    assert find_runs(source) == find_runs(tmp_path) and not find_runs(tmp_path)[0].unread


def test_a_rank_that_is_cut_short_is_left_out_of_its_job(tmp_path):
    exports = [train(Export().on(pid=100 + rank)).write(tmp_path / f"rank{rank}.sqlite") for rank in (0, 1)]
    os.truncate(exports[1], exports[1].stat().st_size - 5000)
    [note] = open_profile(tmp_path).unread
    assert note.startswith(f"Left out {exports[1]}: the database is cut short")


def test_kernels_whose_names_were_removed_are_counted(tmp_path):
    path = train(Export(), steps=1).write(tmp_path / "run.sqlite")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM StringIds WHERE value LIKE 'ampere%'")
    assert "Kernels with no name in the export, which count as compute: 1." in open_profile(path).notes


def test_text_that_is_not_utf8_is_shown(tmp_path):
    path = train(Export(), steps=1).write(tmp_path / "run.sqlite")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE NVTX_EVENTS SET text = CAST(x'6c6f6164ff' AS TEXT)")
        db.execute("UPDATE StringIds SET value = CAST(x'67656d6dfe' AS TEXT) WHERE value LIKE 'ampere%'")
    profile = open_profile(path)
    assert rows(profile, "SELECT name[:4] FROM tasks WHERE kind = 'compute'") == [("gemm",)]
    assert rows(profile, "SELECT name[:4] FROM host_spans WHERE category = 'range'") == [("load",)]


def test_an_export_as_it_is_renamed_cut_short_and_damaged(tmp_path):
    sample = train(Export()).write(tmp_path / "run.sqlite")
    check_sample(sample, 8, 39_200_000, tmp_path)
    for seed in range(4):
        (broken := tmp_path / f"{seed}.sqlite").write_bytes(damaged(sample.read_bytes(), random.Random(seed)))
        done = opscope("report", broken)
        assert done.status == 0 or (done.status == 2 and str(broken) in done.err)


async def test_no_secret_leaves_the_export(tmp_path, monkeypatch):
    export, secret = everything(), "hunter2"
    for table in ("META_DATA_CAPTURE", "META_DATA_EXPORT", "EXPORT_META_DATA", "TARGET_INFO_SYSTEM_ENV"):
        for name in ("PROCESS_0:ENVIRONMENT_VARIABLE", "PROCESS_0:COMMAND", "Hostname", "EXPORT_PRODUCT_VERSION"):
            export.add(table, name=name, value=f"TOKEN={secret}")
    for table, column in {
        "ProcessStreams": "contentId",
        "ANALYSIS_FILE": "contentId",
        "ThreadNames": "nameId",
        "OSRT_CALLCHAINS": "module",
        "SAMPLING_CALLCHAINS": "module",
    }.items():
        export.add(table, globalTid=export.global_id(1), **{column: export.string(f"{secret} in {table}")})
    export.add("PROCESSES", globalPid=export.global_id(), pid=export.pid, name=secret)
    export.add("DIAGNOSTIC_EVENT", globalPid=export.global_id(), text=secret)
    export.tables["TARGET_INFO_GPU"][0]["uuid"] = secret
    path, kept = export.write(tmp_path / "profile" / "run.sqlite"), tmp_path / "kept"
    kept.mkdir()
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(kept / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(kept))

    def close(staging):
        """What is never in the session cannot spill from it."""
        for (table,) in staging.rows("SELECT table_name FROM duckdb_tables() WHERE database_name = 'staging'"):
            assert secret not in str(staging.rows(f"FROM {table}")), table
        really_close(staging)

    really_close = Staging.close
    monkeypatch.setattr(Staging, "close", close)
    commands = [("report", path, "--format", "json"), ("report", path), ("timeline", path), ("diff", path, path)]
    commands += [("export", path, kept / f"out.{suffix}") for suffix in ("csv", "parquet", "json")]
    for command in commands:
        done = opscope(*command)
        assert (done.status, secret in done.out + done.err) == (0, False), command
    async with driving(path, size=(120, 30)) as app:
        screens = "".join([*await app.every_view(), await app.type("9\x1bv"), await app.press("t")])
    assert all(shown in screens for shown in ("NVIDIA H100", "[Schema]", "(typical)")) and secret not in screens
    files = [file for file in kept.rglob("*") if file.is_file()]
    assert len(files) > 8
    for file in files:
        content = (
            duckdb.connect().execute("FROM read_parquet(?)", [str(file)]).fetchall()
            if file.suffix == ".parquet"
            else ""
        )
        assert secret not in f"{content} {file.read_bytes()}", file


def test_a_first_look_has_only_the_device_and_the_same_split(tmp_path):
    [capture] = find([ProfileFile.at(train(Export()).write(tmp_path / "run.sqlite"))], tmp_path)
    assert early_stages(capture, Options()) == [Stage.DEVICE]
    first, whole = (open_run(Run((replace(capture, stage=stage),))) for stage in (Stage.DEVICE, Stage.HOST))
    assert first.select().time == whole.select().time and len(whole.select().device.steps) > 0
    assert [rows(one, "SELECT count(*) FROM host_spans") for one in (first, whole)] == [[(0,)], [(12,)]]
