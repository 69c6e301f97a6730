"""Reading a capture in stages reads less, and changes no final answer."""

import json
import random
from functools import partial
from itertools import pairwise

import pytest

from opscope_engine import Options, build_report, find_runs, open_profile, operators
from opscope_engine.domain.captures import Stage
from opscope_engine.formats.trace import skipping
from opscope_engine.query.staged import open_in_stages, open_member
from opscope_engine.synthetic import JobSpec, write_job
from tests.support import chrome
from tests.support.driving import opscope
from tests.support.stages import staged_reading, write_kineto_job

LAYOUTS = {
    "one line": lambda trace: json.dumps(trace),
    "a key a line, sorted": lambda trace: json.dumps(trace, indent=1, sort_keys=True),
    "tight": lambda trace: json.dumps(trace, separators=(",", ":")),
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """It is in the usual cache, read whole."""
    folder = write_kineto_job(tmp_path_factory.mktemp("whole") / "job")
    open_profile(folder).close()
    return folder


@pytest.fixture
def read(monkeypatch):
    return staged_reading(monkeypatch)


@pytest.fixture
def options(tmp_path):
    return Options(cache_dir=tmp_path / "cache")


@pytest.mark.parametrize("seed", range(12))
def test_thinning_keeps_every_wanted_event_wherever_a_block_is_cut(seed, monkeypatch):
    monkeypatch.setattr(skipping, "_LEAST_BYTES", 300)
    pick = random.Random(seed)
    kinds = [
        lambda n: chrome.kernel(f"k{n}", n, 1, n),
        lambda n: chrome.span(pick.choice(["f", '{"ph": "X"}, {', "}, {"]), n, 1, "python_function"),
        lambda n: chrome.span("aten::mm", n, 1),
    ]
    events = [make(n) for make in pick.choices(kinds, k=12) for n in range(pick.choice([1, 2, 40]))]
    text = pick.choice(list(LAYOUTS.values()))(events).encode()
    cuts = [0, *sorted(pick.sample(range(len(text)), 6)), None]
    thinnings = {
        ("kernel",): partial(skipping.only_marked, [b'"correlation"']),
        ("kernel", "cpu_op"): partial(skipping.all_but, b'"python_function"'),
    }
    for wanted, thinning in thinnings.items():
        kept = json.loads(b"".join(thinning(memoryview(text)[start:stop]) for start, stop in pairwise(cuts)))
        assert [event for event in kept if event["cat"] in wanted] == [e for e in events if e["cat"] in wanted]
        assert all(event in events for event in kept)


def test_thinning_takes_out_nearly_all_of_a_run_of_unwanted_events():
    frames = memoryview(json.dumps([chrome.span("f", n, 1, "python_function") for n in range(2000)]).encode())
    assert len(json.loads(skipping.only_marked([b'"correlation"'], frames))) == 2
    assert len(json.loads(skipping.all_but(b'"python_function"', frames))) == 2


@pytest.mark.parametrize(("layout", "shuffled"), [("a key a line, sorted", False), ("tight", False), ("tight", True)])
def test_the_stages_of_a_trace_in_any_layout(layout, shuffled, read, options, tmp_path):
    trace = write_kineto_job(tmp_path / "job", ranks=1, dumps=LAYOUTS[layout], shuffled=shuffled)
    first, whole = open_in_stages(find_runs(trace)[0], options)
    assert first.devices == whole.devices and len(first.devices[0].steps) == 1
    assert not first.select().value("SELECT count(*) FROM host_spans WHERE category IN ('python', 'operator')")
    assert whole.select().value("SELECT count(*) FROM host_spans WHERE name ^@ 'idle.py'") == 600


def test_a_command_says_how_to_record_shapes_without_reading_python_frames(read, options, tmp_path):
    trace = write_kineto_job(tmp_path / "job", 1, lambda trace: json.dumps(trace).replace("Input Dims", "Other"))
    selection = open_member(trace, options, stage=Stage.OPERATORS).select()
    assert (selection.profile.stage, read) == (Stage.OPERATORS, [(0, Stage.OPERATORS)])
    assert "record_shapes=True" in str(operators(selection, by="shape"))


def test_a_rank_left_over_from_an_earlier_run_is_not_taken_for_the_newest(read, options, tmp_path):
    for rank, day in enumerate((1, 2)):
        header = {"baseTimeNanoseconds": (20_000 + day) * 86_400 * 10**9, "distributedInfo": {"rank": rank}}
        (tmp_path / f"rank{rank}.json").write_text(json.dumps({**header, "traceEvents": chrome.training_step()}))
    profile = open_member(tmp_path, options)
    assert [device.rank for device in profile.devices] == [1]
    assert "rank0.json" in profile.other_runs_note


def test_a_job_opens_in_three_stages_and_ends_as_if_read_whole(job, read, options):
    first, host, whole = open_in_stages(find_runs(job)[0], options)
    assert [(p.stage, len(p.devices), len(p.unloaded)) for p in (first, host, whole)] == [
        (Stage.DEVICE, 1, 1),
        (Stage.HOST, 1, 1),
        (Stage.JOB, 2, 0),
    ]
    assert read == [(0, Stage.DEVICE), (0, Stage.HOST), (1, Stage.HOST)]
    assert first.devices[0] == host.devices[0] == whole.devices[0] and len(first.devices[0].steps) == 1
    cold = open_profile(job)
    assert build_report(whole.selections).as_json() == build_report(cold.selections).as_json()


def test_on_ascend_the_kernel_table_is_the_device_stage(read, options, tmp_path):
    job = write_job(tmp_path / "job", JobSpec(ranks=2, layers=1))
    first, _, whole = open_in_stages(find_runs(job)[0], options, rank=1)
    early, final = first.select(), whole.select(rank=1)
    assert not early.has("host_spans") and not early.value("SELECT count(input_shapes) FROM tasks")
    assert final.summary.counters and not early.summary.counters
    assert (early.device.bound_ns, early.time.compute_ns) == (final.device.bound_ns, final.time.compute_ns)
    assert early.first_id == final.first_id
    assert operators(early, by="shape").reason == "That part of the capture is not read yet."


@pytest.mark.parametrize("files", [("kernels",), ("trace",)])
def test_a_first_look_does_not_wait_for_steps_to_be_found(files, read, options, tmp_path):
    job = write_job(tmp_path / "job", JobSpec(ranks=2, steps=3, layers=2, files=files))
    [file] = next(job.iterdir()).rglob("kernel_details.csv" if "kernels" in files else "trace_view.json")
    file.write_text(file.read_text().replace("Step Id", "Nothing").replace("ProfilerStep", "Nothing"))
    first, whole = (profile.select() for profile in open_in_stages(find_runs(file)[0], options))
    assert (len(first.device.steps), len(whole.device.steps)) == (0, 3)
    assert len(read) == (2 if "kernels" in files else 1), "a first look that read everything is not read again"
    cold = open_profile(file, Options(cache=False)).select()
    assert whole.summary == cold.summary
    for table in ("tasks", "collectives", "step_totals", "op_totals"):
        assert whole.rows(f"FROM {table} ORDER BY ALL") == cold.rows(f"FROM {table} ORDER BY ALL")
    assert whole.value("SELECT bool_and(c.step = tasks.step) FROM collectives c JOIN tasks USING (task_id)")


def test_what_is_cached_is_not_read_in_stages_again(read, options, tmp_path):
    [run] = find_runs(write_kineto_job(tmp_path / "job"))
    stages = open_in_stages(run, options)
    next(stages), next(stages)
    assert [profile.stage for profile in open_in_stages(run, options)] == [Stage.HOST, Stage.JOB]
    assert [profile.stage for profile in open_in_stages(run, options)] == [Stage.JOB]
    assert len(read) == 3


def test_without_a_cache_no_stage_is_read_twice(read, tmp_path):
    list(open_in_stages(find_runs(write_kineto_job(tmp_path / "job"))[0], Options(cache=False)))
    assert read == [(0, Stage.DEVICE), (0, Stage.HOST), (1, Stage.HOST)]


def test_a_trace_with_no_device_events_skips_the_device_stage(read, options, tmp_path):
    trace = chrome.write_trace(tmp_path / "t.json", [chrome.span("aten::mm", 1, 5)], deviceProperties=[])
    assert [(p.stage, p.devices[0].tasks) for p in open_in_stages(find_runs(trace)[0], options)] == [(Stage.JOB, 1)]


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        (("ops", "--format", "json"), [(0, Stage.OPERATORS)]),
        (("ops", "--by", "shape", "--rank", 1), [(1, Stage.OPERATORS)]),
        (("ops", "--by", "module"), [(0, Stage.HOST)]),
        (("timeline", "--rank", 1), [(1, Stage.HOST)]),
        (("sql", "SELECT task_id, name FROM tasks", "--rank", 1), [(1, Stage.HOST)]),
        (("report",), [(0, Stage.HOST), (1, Stage.HOST)]),
    ],
)
def test_a_command_reads_only_what_it_needs_and_gives_the_final_answer(command, wanted, job, tmp_path, monkeypatch):
    whole = opscope(command[0], job, *command[1:])
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path))
    read = staged_reading(monkeypatch)
    staged = opscope(command[0], job, *command[1:])
    assert (staged.status, staged.out, sorted(read)) == (0, whole.out, wanted)


def test_a_rank_that_fails_gives_way_to_the_whole_run(read, options, tmp_path):
    job = write_kineto_job(tmp_path / "job")
    trace = job / "rank0.json"
    trace.write_text(trace.read_text().partition('"traceEvents"')[0] + '"traceEvents": []}')
    profile = open_member(job, options)
    assert (profile.stage, profile.select().device.rank, len(profile.unread)) == (Stage.JOB, 1, 1)
    assert [(p.stage, p.devices[0].rank) for p in open_in_stages(find_runs(job)[0], options)] == [
        (Stage.HOST, 1),
        (Stage.JOB, 1),
    ]
