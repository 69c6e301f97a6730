"""A CSV or Parquet file from `opscope export` opens again."""

import csv
import random
import shutil

import duckdb
import pytest

from opscope_engine import ProfileError, export_tasks, open_profile
from tests.support.kernels import write_ranks
from tests.support.nsight import Export, train
from tests.support.staged import staged_profile, task

TASKS = "FROM tasks LEFT JOIN counters USING (rank, device, task_id) ORDER BY task_id"
RELEASED_HEADER = (
    "rank,device,task_id,stream,step,name,op_type,kind,unit,start_ns,dur_ns,wait_ns,bound,bound_pipe,bound_ratio,"
    "block_dim,mix_block_dim,input_shapes,input_dtypes,input_formats,output_shapes,output_dtypes,output_formats,"
    "op_state,hf32,scope,bytes,workspace_bytes,vendor_task_id"
)


def exported(profile, path):
    export_tasks(profile.selections, path)
    return path


def released_csv(path, *rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, RELEASED_HEADER.split(","))
        writer.writeheader()
        writer.writerows(
            {"task_id": at, "kind": "compute", "start_ns": at, "dur_ns": 1} | row for at, row in enumerate(rows)
        )
    return path


def figures(profile):
    return [(one.rank, one.device, one.time, one.units, one.bound_ns, one.steps.times) for one in profile.devices]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_export_has_the_tasks_and_figures_of_its_source_and_never_displaces_it(tmp_path, suffix):
    source = open_profile(write_ranks(tmp_path / "job"))
    path = exported(source, tmp_path / f"tasks.{suffix}")
    again = open_profile(path.rename(tmp_path / "renamed [1]*"))
    assert list(again.sql(TASKS)) == list(source.sql(TASKS))
    assert figures(again) == figures(source)
    assert again.select().device.steps.source == "the exported table"
    shutil.copy(tmp_path / "renamed [1]*", tmp_path / "job" / path.name)
    beside = open_profile(tmp_path / "job")
    assert (beside.run.captures, [run.name for run in beside.other_runs]) == (source.run.captures, [path.name])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_processes_with_no_rank_and_one_device_id_stay_apart(tmp_path, suffix):
    export = train(train(Export()).on(pid=200), late_ns=1000)
    source = open_profile(export.write(tmp_path / "run.sqlite"))
    again = open_profile(exported(source, tmp_path / f"tasks.{suffix}"))
    assert figures(again) == figures(source)
    assert len({device.label for device in again.devices}) == 2


def test_any_text_comes_back_from_csv_to_the_letter(tmp_path):
    chance, parts = random.Random(0), [*"='+-@\\ \t\r\n\x1b\x9b\",;rx名", "x1b", "x5c", "\\r", "\\x1b", "N/A"]
    names = ["", "N/A", "total", *("".join(chance.choices(parts, k=chance.randint(1, 5))) for _ in range(1500))]
    source = staged_profile([task(name, at, 1, scope=None if at % 2 else name) for at, name in enumerate(names)])
    path = exported(source, tmp_path / "tasks.csv")
    query = "SELECT name, scope FROM tasks ORDER BY start_ns"
    assert list(open_profile(path).sql(query)) == list(source.sql(query))
    with path.open(encoding="utf-8", newline="") as file:
        assert not [row for row in csv.DictReader(file) if row["name"].lstrip(" \t\n").startswith(tuple("=+-@"))]


def test_the_first_release_wrote_a_quote_before_a_formula_and_no_escapes(tmp_path):
    path = released_csv(tmp_path / "tasks.csv", *({"name": name} for name in ("'=1", "''=1", r"C:\runs\x1b")))
    assert [row["name"] for row in open_profile(path).sql("FROM tasks")] == ["=1", "''=1", r"C:\runs\x1b"]


def test_a_table_saved_by_a_spreadsheet_opens_unless_its_times_were_rounded(tmp_path):
    source = open_profile(write_ranks(tmp_path / "job"))
    with exported(source, tmp_path / "tasks.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    for row in rows:
        row[:] = (cell.replace(".", ",") if "ratio" in name else cell for name, cell in zip(header, row, strict=True))

    def saved(name):
        with (tmp_path / name).open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([header, *reversed(rows)])
        return tmp_path / name

    assert list(open_profile(saved("saved.csv")).sql(TASKS)) == list(source.sql(TASKS))
    rows[0][header.index("start_ns")] = "1,73641E+18"
    with pytest.raises(ProfileError, match=r"rounded\.csv: its start times were rounded"):
        open_profile(saved("rounded.csv"))


def test_rows_that_cannot_be_used_are_counted(tmp_path):
    path = released_csv(
        tmp_path / "tasks.csv", {"name": "a"}, {"name": "b", "dur_ns": -1}, {"name": "c", "kind": "sum"}
    )
    with path.open("a") as file:
        file.write("0,0,3,7")
    profile = open_profile(path)
    assert (profile.devices[0].tasks, profile.select().facts.incomplete) == (1, True)
    assert [note[-3:] for note in profile.notes if "left out" in note] == [" 1.", " 2."]


@pytest.mark.parametrize(
    ("units", "accelerator"),
    [(["", "AI_CPU"], "Ascend"), (["CPU", "GPU"], "GPU"), (["CPU"], "CPU"), ([""], "unknown device")],
)
def test_the_units_tell_the_accelerator(tmp_path, units, accelerator):
    path = released_csv(tmp_path / "tasks.csv", *({"name": "a", "unit": unit} for unit in units))
    assert open_profile(path).select().facts.accelerator == accelerator


def test_another_parquet_file_is_no_profile(tmp_path):
    duckdb.connect().execute(f"COPY (SELECT 1 AS rank, 'a' AS name) TO '{tmp_path / 'data.parquet'}'")
    with pytest.raises(ProfileError, match="no profile here"):
        open_profile(tmp_path / "data.parquet")
