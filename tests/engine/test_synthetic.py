import csv
import json
from math import prod

import pytest

from opscope_engine import open_profile
from opscope_engine.synthetic import JobSpec, SlowOperator, demo_path, write_job


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kernels(folder, rank=0):
    with (folder / f"rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_seed_decides_every_byte(tmp_path):
    first, again, other = (
        contents(write_job(tmp_path / str(n), JobSpec(ranks=2, steps=1, seed=seed))) for n, seed in enumerate((1, 1, 2))
    )
    assert first == again != other


def test_matmul_shapes_multiply_and_stay_under_the_peak(tmp_path):
    matmuls = [row for row in kernels(write_job(tmp_path, JobSpec(ranks=1, steps=1))) if row["Type"] == "MatMulV3"]
    assert len(matmuls) == 27
    for row in matmuls:
        shapes = ";".join(row[side].strip('"') for side in ("Input Shapes", "Output Shapes"))
        (m, k), (inner, n), output = (json.loads(f"[{shape}]") for shape in shapes.split(";"))
        assert (inner, output) == (k, [m, n])
        assert 100 < 2 * prod((m, k, n)) / float(row["Duration(us)"]) / 1e6 < 353.9


def test_a_planted_operator_alone_is_slower(tmp_path):
    base, slowed = (
        kernels(write_job(tmp_path / str(n), JobSpec(ranks=1, steps=1, slow_operator=slow)))
        for n, slow in enumerate((None, SlowOperator("RmsNorm", 3)))
    )
    for before, after in zip(base, slowed, strict=True):
        factor = float(after["Duration(us)"]) / float(before["Duration(us)"])
        assert factor == pytest.approx(3 if before["Type"] == "RmsNorm" else 1, rel=1e-3)


def test_every_form_of_a_job_tells_the_same_times(tmp_path):
    times = []
    for kind in ("kernels", "trace", "steps"):
        with open_profile(write_job(tmp_path / kind, JobSpec(ranks=2, stages=2, layers=1, files=(kind,)))) as profile:
            steps = [step.time for device in profile.devices for step in device.steps]
            times.append([(time.window_ns, time.compute_ns, time.exposed_communication_ns) for time in steps])
    assert len(times[0]) == 6
    assert times[0] == times[1] == times[2]


def test_the_demo_is_labelled_and_has_a_story(demo):
    device = demo.devices[0]
    assert (demo.name, len(demo.devices), demo.notes) == ("demo (synthetic)", 4, [])
    assert all(device.bound_ns.values())
    assert device.units.aicpu_exposed
    assert device.time.hidden_communication_ns > 0 < device.time.exposed_communication_ns
    assert device.steps[0].time.window_ns > 1.3 * device.typical_step.time.window_ns
    tables = {"launches", "host_spans", "collectives", "links", "memory", "allocations", "samples", "host_totals"}
    assert tables <= demo.entries[0].summary.row_counts.keys()


def test_the_demo_is_written_once(tmp_path):
    def written():
        return {path: path.stat().st_mtime_ns for path in demo_path(tmp_path).rglob("*")}

    assert written() == written()
    assert [path.name.partition("-")[0] for path in tmp_path.iterdir()] == ["demo"]


def test_the_demo_needs_no_cache_folder(tmp_path):
    (tmp_path / "file").touch()
    demo = demo_path(tmp_path / "file" / "cache")
    assert demo.name == "demo"
    assert len(kernels(demo, rank=3)) > 100


def test_ranks_must_fill_the_stages():
    with pytest.raises(ValueError, match="divide evenly"):
        JobSpec(ranks=3, stages=2)
