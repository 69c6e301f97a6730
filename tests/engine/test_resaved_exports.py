"""An exported table of tasks, after a spreadsheet, pandas or an editor has saved it."""

import csv
import io

import duckdb
import pytest

from opscope_engine import ProfileError, open_profile

HEADER = "rank,device,task_id,stream,step,name,op_type,kind,unit,start_ns,dur_ns,scope,cube_utilization_pct".split(",")  # noqa: SIM905
ROW = ["0", "0", "0", "7", "1", "mm", "MatMul", "compute", "AI_CORE", "1736408883704643212", "53741", "", "80.5"]
READ = """SELECT stream, step, name, kind, start_ns, dur_ns, scope, cube_utilization_pct
    FROM tasks JOIN counters USING (task_id)"""


def text_of(header=HEADER, dialect=None, **cells):
    row = [cells.get(name, cell) for name, cell in zip(HEADER, ROW, strict=True)]
    csv.writer(text := io.StringIO(), **dialect or {}).writerows([header, row])
    return text.getvalue()


def opened(folder, text):
    (folder / "tasks.csv").write_text(text, newline="")
    return open_profile(folder / "tasks.csv")


FORMS = {
    "quoted": text_of(dialect={"quoting": csv.QUOTE_ALL}),
    "titled": text_of([name.replace("_", " ").title() for name in HEADER]),
    "spaced": text_of().replace(",", ", "),
    "pandas": text_of(stream="7.0", step="1.0"),
    "pandas abroad": text_of(dialect={"delimiter": ";"}, stream="7,0", cube_utilization_pct="80,5"),
    "added columns": f"{','.join(HEADER)},end_ns,comment,Name\n{','.join(ROW)},1736408883704696953,slow,mine\n",
    "no rank": f"{','.join(HEADER[1:])}\n{','.join(ROW[1:])}\n",
    "typed": text_of(kind=" Compute ", cube_utilization_pct="80.5%"),
    "commas": text_of(start_ns="1,736,408,883,704,643,212", dur_ns="53,741"),
    "points": text_of(dialect={"delimiter": ";"}, dur_ns="53.741", cube_utilization_pct="80,5"),
}


def as_parquet(folder, changes):
    (source := folder / "source.txt").write_text(text_of())
    duckdb.connect().execute(f"COPY (SELECT {changes} FROM read_csv('{source}')) TO '{folder / 'tasks.parquet'}'")
    return folder / "tasks.parquet"


@pytest.mark.parametrize("form", FORMS)
def test_the_values_are_those_that_were_exported(form, tmp_path):
    profile = opened(tmp_path, FORMS[form])
    [row] = profile.sql(READ)
    assert list(row.values()) == ["7", 1, "mm", "compute", 1736408883704643212, 53741, None, 80.5]
    assert len(profile.notes) == 1


def test_garbage_is_counted_and_a_table_with_no_sound_row_says_so(tmp_path):
    notes = opened(tmp_path, text_of(step="#REF!", cube_utilization_pct="about 80")).notes
    assert "tasks.csv: garbage cells ignored where a number belongs: 2." in notes
    with pytest.raises(ProfileError, match="none of its rows has a name"):
        opened(tmp_path, text_of(name=""))


def test_parquet_with_columns_dropped_added_and_turned_to_floats(tmp_path):
    changes = "* EXCLUDE (rank, device, unit) REPLACE (stream::DOUBLE AS stream), start_ns + dur_ns AS end_ns"
    profile = open_profile(as_parquet(tmp_path, changes))
    assert [row["stream"] for row in profile.sql(READ)] == ["7"]
    assert "has no column device" in profile.notes[1]


def test_start_times_that_lost_digits_say_so(tmp_path):
    def rounded(step_ns):
        starts_ns = ((1736408883704643212 + 61_003 * at) // step_ns * step_ns for at in range(8))
        return text_of().partition("\n")[0] + "".join("\n" + text_of(start_ns=ns).split()[1] for ns in starts_ns)

    for step_ns, notes in {1000: [], 256: ["256 ns"], 10_000: ["10 µs"]}.items():
        profile = opened(tmp_path, rounded(step_ns).replace("\r", ""))
        assert [note.partition("rounded to ")[2].partition(",")[0] for note in profile.notes[1:]] == notes
    with pytest.raises(ProfileError, match="start times were rounded"):
        opened(tmp_path, rounded(10**13).replace("\r", ""))
