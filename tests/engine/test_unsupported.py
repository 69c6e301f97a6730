"""Files of other profilers are named for what they are. The samples are synthetic, with the real signatures."""

import gzip
import json
import os
import sqlite3
from contextlib import closing

import pytest

from opscope_engine import ProfileError, open_profile
from tests.support.chrome import span
from tests.support.jobs import write_workers

ACL_GRAPH = json.dumps([span("MatMulV2", 10 * n, 9.5, pid="41 aclGraph", tid="stream3") for n in range(3)]).encode()


@pytest.mark.parametrize(
    ("name", "content", "pattern"),
    [
        ("graph_debug.json", ACL_GRAPH, "ACL graph.*torch_npu.profiler"),
        ("my run.nsys-rep", b"\0", r"Nsight Systems.*-o '\S+/my run'\.sqlite '\S+/my run\.nsys-rep'"),
        ("renamed", b"NVR\0\x02\0\0\0", "Nsight Compute.*ncu-ui"),
        ("k.csv", b'==PROF== Connected\n"ID","Process ID","Process Name","Host Name"\n', "Nsight Compute"),
        ("vm.xplane.pb", b"\n\x01", r'XPlane.*"trace_viewer", \{\}'),
        ("renamed", b"\n\xe1\x90\x01\x12\t/host:CPU\x1a", "XPlane"),
        ("t.pftrace", b"\n\x04\x08\x01", r"Perfetto.*traceconv json \S+/t\.pftrace \S+/t\.json"),
        ("1_kernel_trace.csv", b'"Kind","Agent_Id","Kernel_Name","Correlation_Id"\n', "rocprof.*torch.profiler"),
        ("1_results.json", b'{"rocprofiler-sdk-tool": []}', "rocprof"),
        ("1_results.db", "rocpd_kernel_dispatch_1", "rocprof"),
        ("dump.csv", b"ID,Event,Event Type,Name,Timestamp(ns),Process Id\n", "msMemScope.*profile_memory"),
        ("memory.json", b'{"segments": [{"device": 0, "blocks": []}]}', "snapshot.*_dump_snapshot"),
        ("dump.db", "memscope_dump", "msMemScope"),
    ],
)
def test_a_known_format_gets_its_name_and_a_way_out(tmp_path, name, content, pattern):
    path = tmp_path / name
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        with closing(sqlite3.connect(path)) as db:
            db.execute(f"CREATE TABLE {content} (id)")
    for given in (path, tmp_path):
        with pytest.raises(ProfileError, match=pattern) as refusal:
            open_profile(given)
        assert str(refusal.value).startswith(f"{path}: this is ")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("kernel_details.csv", "Name,Type".encode("utf-16"), "it is UTF-16"),
        ("tasks.parquet", b"PAR1\x15\0", "the Parquet file is cut short"),
        ("tasks.parquet", gzip.compress(b"PAR1PAR1", mtime=0), "a Parquet file is not read gzipped"),
        ("run.sqlite", b"SQLite format 3\0\x10\0".ljust(31, b"\0") + b"\2".ljust(99, b"\0"), "the database is cut"),
    ],
)
def test_a_file_that_was_spoilt_by_copying_or_saving_gets_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    for given in (tmp_path / name, tmp_path):
        with pytest.raises(ProfileError, match=f"{name}: {cause}"):
            open_profile(given)


def test_a_graph_dump_beside_a_job_is_no_run(tmp_path):
    (write_workers(tmp_path) / "graph_debug.json").write_bytes(ACL_GRAPH)
    profile = open_profile(tmp_path)
    assert (len(profile.devices), profile.other_runs, profile.unread) == (2, (), ())


@pytest.mark.parametrize("name", ["run.sqlite", "run.sqlite.gz"])
def test_a_report_names_the_older_export_beside_it(tmp_path, name):
    (export := tmp_path / name).touch()
    os.utime(export, (0, 0))
    (report := tmp_path / "run.nsys-rep").write_bytes(b"\0")
    with pytest.raises(ProfileError, match=f"{name} beside it is older"):
        open_profile(report)


@pytest.mark.parametrize(("name", "content"), [("job.zip", b"\x9c\0" * 300), ("job.tar", b"job/".ljust(512, b"\0"))])
def test_the_last_part_of_a_split_zip_and_an_old_tar_are_to_be_unpacked(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ProfileError, match=r"split archive, or a tar from before POSIX\. Unpack it"):
        open_profile(tmp_path / name)
