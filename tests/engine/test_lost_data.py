"""Incomplete data never passes as complete."""

import json
import os

import pytest

from opscope_engine.formats.trace import chunks
from tests.support import ascend, chrome
from tests.support.ascend import kernel_rows, opened, rows_of, write


def is_incomplete(profile):
    return profile.entries[0].summary.facts.incomplete


def write_rank(folder, rows):
    exports = ascend.write_rank(folder)
    write(exports / "trace_view.json", ascend.trace_text())
    write(exports / "kernel_details.csv", rows)
    return folder


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return opened(write_rank(tmp_path_factory.mktemp("whole"), kernel_rows()))


@pytest.mark.parametrize("cut", ["between rows", "inside a row", "after the header", "rows filtered out"])
def test_a_kernel_table_that_is_cut_short_gives_way_to_a_whole_trace(cut, whole, tmp_path):
    header, matmul, add, all_reduce = kernel_rows()
    assert not any("lacks" in note for note in whole.notes)
    rows = {
        "between rows": [header, matmul],
        "inside a row": [header, matmul, add[:5]],
        "after the header": [header],
        "rows filtered out": [header, matmul, all_reduce],
    }[cut]
    profile = opened(write_rank(tmp_path, rows))
    assert (profile.devices[0].time, is_incomplete(profile)) == (whole.devices[0].time, False)
    assert any(note.startswith("kernel_details.csv lacks") for note in profile.notes)
    shapes = dict(rows_of(profile, "tasks", "name, input_shapes"))
    assert shapes[ascend.MATMUL] == ("8,1024;1024,64" if matmul in rows else None)
    if matmul in rows:
        assert is_incomplete(opened(tmp_path, source="csv"))


def test_the_vendors_totals_show_that_a_lone_table_is_cut_short(tmp_path):
    header = ["OP Type", "Core Type", "Count", "Total Time(us)", "Min Time(us)", "Avg Time(us)", "Max Time(us)"]
    totals = [["MatMulV2", "AI_CORE", 1, *[1250.5] * 4], ["Add", "AI_VECTOR_CORE", 1, *[40] * 4]]
    write(tmp_path / "op_statistic.csv", [header, *totals])
    write(tmp_path / "kernel_details.csv", kernel_rows())
    assert not is_incomplete(opened(tmp_path))
    write(tmp_path / "kernel_details.csv", kernel_rows()[:2])
    assert is_incomplete(profile := opened(tmp_path))
    assert "kernel_details.csv lacks 1 task of those that op_statistic.csv counts." in profile.notes


def test_a_row_that_is_cut_makes_a_table_incomplete_and_a_broken_side_file_does_not(tmp_path):
    write(tmp_path / "kernel_details.csv", kernel_rows())
    write(tmp_path / "trace_view.json", ascend.trace_text()[:-200])
    assert not is_incomplete(opened(tmp_path))
    assert is_incomplete(opened(tmp_path, source="trace"))
    assert is_incomplete(opened(write(tmp_path / "cut.csv", ascend.table_text(kernel_rows())[:-50])))


def trace(count, name="k", bare=False, **header):
    events = [chrome.kernel(name, 10 * n + 1, 5) for n in range(count)]
    return json.dumps(events if bare else {"traceEvents": events, **header})


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("count", [1, 3, 2000])
def test_two_traces_joined_into_one_file_are_not_summed(count, bare, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 16)
    second = trace(count, "second", bare, distributedInfo={"rank": 0, "world_size": 8})
    profile = opened(write(tmp_path / "t.json", f"{trace(count, bare=bare)}\n{second}"))
    assert rows_of(profile, "tasks", "name, count(*)", "GROUP BY name") == [("k", count)]
    assert profile.entries[0].summary.facts.world_size is None
    [note] = profile.notes
    assert "of another trace after its events, left out" in note and is_incomplete(profile)


def test_metadata_that_looks_like_events_is_not_counted_and_the_header_goes_on(tmp_path):
    extra = [chrome.kernel("sample", 1, 1)] * 3
    profile = opened(write(tmp_path / "t.json", trace(2, extra=extra, distributedInfo={"rank": 3})))
    assert (profile.devices[0].rank, profile.devices[0].tasks, is_incomplete(profile)) == (3, 2, False)


def test_a_bracket_inside_a_broken_event_does_not_end_the_trace(tmp_path):
    nested = json.dumps(chrome.span("op", 2, 1, inner=[{"ph": "a"}, {"ph": "b"}], more=1))
    text = trace(3).replace('{"ph"', f'{{"ph": "X", "name": oops}}, {nested}, {{"ph"', 1)
    assert opened(write(tmp_path / "t.json", text)).devices[0].tasks == 3


def test_a_table_opens_under_names_that_are_not_utf8(tmp_path):
    folder = tmp_path / os.fsdecode("性能".encode("gbk"))
    table = write(folder / os.fsdecode("算子.csv".encode("gbk")), [*kernel_rows(), [7, 2, "ragged"]])
    profile = opened(table)
    assert profile.devices[0].tasks == 3 and profile.notes[0].startswith(r"\xcb\xe3")
    assert opened(ascend.write_database(folder / "msprof_1.db")).devices[0].tasks == 4
