import csv
import json
import subprocess
import sys

import duckdb
import pytest

from opscope_engine import open_profile
from opscope_engine.analysis.operators import MEDIAN
from opscope_tui.present.grid import table_lines
from opscope_tui.present.operators import Printout, operator_listing
from tests.support.driving import opscope
from tests.support.kernels import EPOCH_US, STEP, write_kernels, write_ranks


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_ranks(tmp_path_factory.mktemp("commands") / "job")


def as_json(*args):
    outcome = opscope(*args, "--format", "json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def test_a_crash_while_indexing_is_told_and_is_no_interrupt(job, monkeypatch):
    monkeypatch.delenv("OPSCOPE_DEBUG")
    monkeypatch.setattr("opscope_engine.ingest.pipeline.store_capture", lambda *_: 1 / 0)
    outcome = opscope("report", job, "--no-cache")
    assert outcome.status == 2 and "ZeroDivisionError" in outcome.err


def test_the_json_report_covers_every_device(job):
    report = as_json("report", job)
    assert report["schema"] == 1 and [device["rank"] for device in report["devices"]] == [0, 1]
    device = report["devices"][0]
    assert (device["compute_tasks"], device["communication_tasks"]) == (8, 2)
    assert device["steps"][0] == {
        "step": 1,
        "time": {
            "window_ns": 1_000_000,
            "compute_ns": 700_000,
            "communication_ns": 250_000,
            "exposed_communication_ns": 200_000,
            "exposed_copy_ns": 0,
            "idle_ns": 100_000,
        },
    }
    assert device["units"] == {"core_only_ns": 1_400_000, "aicpu_only_ns": 0, "both_ns": 0}
    assert list(device["bounds"].items()) == [
        ("cube_ns", 800_000),
        ("vector_ns", 300_000),
        ("scalar_ns", 100_000),
        ("mte_ns", 200_000),
        ("unclassified_ns", 0),
    ]


def test_rank_and_step_narrow_every_command(job):
    [device] = as_json("report", job, "--rank", 1, "--step", 2)["devices"]
    assert (device["rank"], device["compute_tasks"], device["bounds"]["cube_ns"]) == (1, 4, 400_000)
    assert as_json("ops", job, "--step", 2)[0]["total_ns"] == 500_000
    assert as_json("sql", job, "SELECT count(*) AS n FROM tasks", "--rank", 1, "--step", 2) == [{"n": 5}]


@pytest.mark.parametrize(
    "args",
    [[], ["ops"], ["ops", "--by", "shape"], ["ops", "--by", "module"], ["timeline"], ["sql", "FROM tasks"]],
)
def test_piped_output_is_plain_and_fits_80_columns(args):
    outcome = opscope(*args, "--demo", "--ascii")
    assert outcome.status == 0 and outcome.out.isascii() and "\x1b" not in outcome.out
    assert len(outcome.out.splitlines()) > 3 and max(map(len, outcome.out.splitlines())) <= 80
    assert "synthetic" in outcome.out + outcome.err or args[0] == "sql"


def test_ops_says_which_device_it_took(job):
    outcome = opscope("ops", job, "--by", "name", "--top", 2, "--format", "csv")
    assert [row["name"] for row in csv.DictReader(outcome.out.splitlines())] == ["mm_a", "hcom_allReduce__1_0_1"]
    assert "rank 0 of 2" in outcome.err and "--rank" in outcome.err


@pytest.mark.parametrize("by", ["type", "name"])
def test_ops_prints_the_same_whether_or_not_it_spares_the_second_pass(by, job):
    with open_profile(job) as profile:
        selection, shows_median = profile.select(), set()
        for width in range(40, 110, 3):
            table, cells = operator_listing(selection, by, None, Printout(width, 30))
            whole, _ = operator_listing(selection, by, None, None)
            assert table_lines(table, width, 30, cells) == table_lines(whole, width, 30, cells)
            shows_median.add(MEDIAN in table.columns)
    assert shows_median == {False, True}


def test_sql_keeps_every_digit(job):
    assert as_json("sql", job, "SELECT min(start_ns) + 1 AS t, 'nan'::DOUBLE AS x FROM tasks") == [
        {"t": EPOCH_US * 1000 + 1, "x": None}
    ]


@pytest.mark.parametrize("name", ["tasks.csv", "tasks.parquet"])
def test_export_writes_every_device_with_its_counters(job, tmp_path, name):
    assert opscope("export", job, tmp_path / name).status == 0
    query = f"SELECT count(*), count(DISTINCT rank), min(start_ns), max(aic_mac_ratio) FROM '{tmp_path / name}'"
    assert duckdb.connect().execute(query).fetchall() == [(20, 2, EPOCH_US * 1000, 0.9)]
    assert "--force" in opscope("export", job, tmp_path / name).err
    assert opscope("export", job, tmp_path / name, "--force").status == 0


def test_an_exported_trace_opens_with_the_same_figures(job, tmp_path):
    opscope("export", job, tmp_path / "trace.json")
    assert (
        as_json("report", tmp_path / "trace.json")["devices"][1]["steps"]
        == as_json("report", job)["devices"][1]["steps"]
    )


def test_export_never_writes_into_the_profile(job):
    table = job / "rank0_ascend_pt" / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv"
    for source, target in ((job, table.with_name("new.csv")), (table, table)):
        outcome = opscope("export", source, target, "--force")
        assert outcome.status == 2 and "never written to" in outcome.err


def test_a_command_takes_the_newest_run_and_names_the_others(tmp_path):
    write_kernels(tmp_path / "older.csv")
    write_kernels(tmp_path / "newer.csv", steps=1, start_us=EPOCH_US + 10**9)
    outcome = opscope("sql", tmp_path, "SELECT count(*) AS n FROM tasks", "--format", "csv")
    assert outcome.out == "n\n5\n" and "older.csv" in outcome.err


def test_index_fills_the_cache_and_cache_shows_and_clears_it(job, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path))
    assert opscope("index", job).out == "2 captures in the cache.\n"
    assert "job/rank1_ascend_pt" in opscope("cache").out
    assert "Removed 2 entries" in opscope("cache", "clear").out and not list(tmp_path.iterdir())


def test_the_diff_gate(tmp_path):
    base = write_kernels(tmp_path / "base.csv", steps=1)
    slow = write_kernels(tmp_path / "slow.csv", [*STEP[:-1], (*STEP[-1][:4], 150, *STEP[-1][5:])], steps=1)
    failed = opscope("diff", base, slow, "--fail-above", "5%", "--format", "markdown")
    assert failed.status == 1 and failed.out.startswith("The typical step is 10.0% slower")
    assert "| Cast | +100.0 µs | +200.0% | each ×3.00 |" in failed.out
    assert opscope("diff", slow, base, "--fail-above", 5).status == 0
    assert as_json("diff", base, slow, "--fail-above", 11)["gate"] == {"fail_above_percent": 11, "failed": False}
    assert opscope("diff", base, base).out.startswith("No change.")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["report", "/no/such/place"], "no such file or folder"),
        (["/no/such/place"], "no such file or folder"),
        (["report"], "Give a PATH"),
        (["ops", "--demo", "--by", "colour"], "--by"),
        (["ops", "--demo", "--rank", 99], "no rank 99"),
        (["report", "--demo", "--memory-limit", "lots"], "not a size"),
        (["sql", "--demo", "SELECT nothing FROM tasks"], "nothing"),
        (["export", "--demo", "out.xlsx"], ".csv, .parquet or .json"),
        (["diff", "--demo"], "two paths"),
    ],
)
def test_bad_usage_exits_2_with_a_message(args, message):
    outcome = opscope(*args)
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colour = 1", "no setting colour"),
        ("[limits]\nthreads = 0", "above 0"),
        ("[peaks]\nfp16 = 3", "fp16_tflops"),
        ("x", "line 1"),
    ],
)
def test_a_bad_settings_file_is_named(tmp_path, monkeypatch, text, message):
    (tmp_path / "mine.toml").write_text(text + "\n")
    monkeypatch.setenv("OPSCOPE_CONFIG", str(tmp_path / "mine.toml"))
    outcome = opscope("report", "--demo")
    assert outcome.status == 2 and "mine.toml" in outcome.err and message in outcome.err


def test_limits_come_from_the_settings_unless_an_option_is_given(job, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text('[limits]\nthreads = 3\nmemory = "512MB"\n')
    monkeypatch.setenv("OPSCOPE_CONFIG", str(tmp_path / "mine.toml"))
    query = "SELECT current_setting('threads') AS threads, current_setting('memory_limit') AS memory"
    assert as_json("sql", job, query) == [{"threads": 3, "memory": "512.0 MiB"}]
    assert as_json("sql", job, query, "--threads", 1)[0]["threads"] == 1


@pytest.mark.parametrize(
    ("commands", "unwanted"),
    [
        (["--help", "--version"], {"duckdb", "textual"}),
        (["report --demo", "ops --demo", "timeline --demo"], {"textual"}),
    ],
)
def test_start_up_imports_only_what_it_needs(commands, unwanted):
    script = f"""
import sys
from opscope_tui.cli import run
assert not any(run(command.split()) for command in {commands})
print(*sys.modules, file=sys.stderr)"""
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    assert "click" in imported and not unwanted & set(imported)
