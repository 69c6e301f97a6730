"""What an export keeps of its source, and where it may be written."""

import csv
from pathlib import Path

import pytest

from opscope_engine import ProfileError, export_tasks, open_profile, operators
from opscope_engine.output.export import export_notes, export_table
from opscope_engine.store.table import Column, list_table
from tests.support import chrome
from tests.support.kernels import write_kernels, write_ranks
from tests.support.staged import capture, staged_job, staged_profile, task

OUTPUT = "job/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"


def export(source, target):
    return export_tasks(open_profile(source).selections, target, replace=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_trace_exported_by_the_first_release_opens_whole(tmp_path):
    profile = open_profile(Path(__file__).parent / "samples" / "export-0.1.0.json")
    source = open_profile(write_ranks(tmp_path, steps=1))
    query = "FROM tasks LEFT JOIN counters USING (rank, device, task_id) ORDER BY task_id"
    assert list(profile.sql(query)) == list(source.sql(query))
    assert [device.time for device in profile.devices] == [device.time for device in source.devices]
    assert profile.notes == []


def test_the_first_releases_all_gathers_are_said_to_be_of_another_size(tmp_path):
    text = (Path(__file__).parent / "samples" / "export-0.1.0.json").read_text()
    (tmp_path / "old.json").write_text(text.replace('"all_reduce"', '"all_gather"'))
    assert ["one rank's share" in note for note in open_profile(tmp_path / "old.json").notes] == [True]


def test_a_trace_keeps_the_notes_of_its_source_and_stays_incomplete(tmp_path):
    cut = chrome.write_trace(tmp_path / "cut.json", chrome.training_step())
    cut.write_bytes(cut.read_bytes()[:-40])
    notes = open_profile(cut).notes
    export(cut, tmp_path / "once.json")
    export(tmp_path / "once.json", tmp_path / "twice.json")
    again = open_profile(tmp_path / "twice.json")
    assert notes and again.notes == notes and again.select().facts.incomplete


def test_a_trace_opens_when_its_notes_tell_of_a_rank_that_was_unreadable(tmp_path):
    profile = staged_profile([task("a", 5, 5)])
    profile.unread = ("Left out rank1: Permission denied.",)
    export_tasks(profile.selections, tmp_path / "out.json")
    assert open_profile(tmp_path / "out.json").notes == ["Left out rank1: Permission denied."]


def test_ranks_with_only_totals_are_named_as_left_out(tmp_path):
    totals = [{"name": "mm", "op_type": "MatMul", "total_ns": 10}]
    job = staged_job(capture([task("a", 5, 5)], facts={"rank": 0}), capture(facts={"rank": 1}, op_totals=totals))
    assert export_tasks(job.selections, tmp_path / "out.json") == 1
    [note] = export_notes(job.selections)
    assert "only totals" in note and "rank 1" in note
    assert open_profile(tmp_path / "out.json").notes == [note]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("loose/kernel_details.csv", "loose/trace_view.json"),
        ("loose/kernel_details.csv", "link.json"),
        (f"{OUTPUT}/kernel_details.csv", f"{OUTPUT}/new.json"),
        (f"{OUTPUT}/kernel_details.csv", "job/rank0_ascend_pt/new.json"),
        (f"{OUTPUT}/kernel_details.csv", "job/rank1_ascend_pt/profiler_info_1.json"),
        (OUTPUT, "job/rank0_ascend_pt/new.json"),
        ("link.csv", f"{OUTPUT}/new.json"),
    ],
)
def test_a_profile_opened_by_one_of_its_parts_is_protected(tmp_path, source, target):
    write_ranks(tmp_path / "job")
    write_kernels(tmp_path / "loose" / "kernel_details.csv")
    (tmp_path / "link.json").symlink_to(chrome.write_trace(tmp_path / "loose/trace_view.json", chrome.training_step()))
    (tmp_path / "link.csv").symlink_to(tmp_path / OUTPUT / "kernel_details.csv")
    before = contents(tmp_path)
    with pytest.raises(ProfileError, match="never written to"):
        export(tmp_path / source, tmp_path / target)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["out.json", "out.csv", "out.parquet"])
def test_an_export_goes_beside_a_loose_file_and_replaces_an_earlier_one(tmp_path, name):
    source = write_kernels(tmp_path / "kernel_details.csv")
    assert [export(source, tmp_path / name) for _ in range(2)] == [10, 10]


def test_an_exported_table_is_not_taken_for_a_profile(tmp_path):
    profile = open_profile(write_kernels(tmp_path / "kernel_details.csv"))
    table = operators(profile.select())
    assert [export_table(table, profile, tmp_path / "ops.csv", replace=True) for _ in range(2)] == [4, 4]


def test_every_csv_spells_out_terminal_escapes_alike(tmp_path):
    names = ["\x1b]0;title\x07", "\r=1", '名\x9b,"\n\t', "=\x7f\\1", "plain"]
    profile = staged_profile([task(name, at, 1) for at, name in enumerate(names)])
    export_tasks(profile.selections, tmp_path / "tasks.csv")
    export_table(profile.sql("SELECT name FROM tasks"), profile, tmp_path / "query.csv")
    export_table(list_table([Column("name", "")], ({"name": name} for name in names)), profile, tmp_path / "list.csv")
    for path in tmp_path.iterdir():
        with path.open(encoding="utf-8", newline="") as file:
            written = [row["name"] for row in csv.DictReader(file)]
        assert written == ["\\x1b]0;title\\x07", "'\\r=1", '名\\x9b,"\n\t', "'=\\x7f\\1", "plain"], path.name


def test_a_row_of_one_unknown_value_is_no_blank_line(tmp_path):
    profile = staged_profile([task("a", 0, 1)])
    export_table(profile.sql("SELECT unnest([NULL, '', 'a']) AS x"), profile, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == 'x\n""\n""\na\n'
