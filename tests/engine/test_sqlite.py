"""Copying SQLite tables, whose values can have any type."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from opscope_engine.core.errors import Cancelled, ProfileError
from opscope_engine.core.jobs import Job
from opscope_engine.core.options import Options
from opscope_engine.core.sql import literal
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.formats import sqlite
from opscope_engine.store.staging import Staging

TIME_NS = 1_736_410_576_404_465_403


@pytest.fixture
def staging(tmp_path):
    with closing(Staging(tmp_path, Options(threads=2))) as staging:
        yield staging


def database(tmp_path, script):
    path = tmp_path / "profile" / "a ?#%.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    return path


def copied(path, staging, table="t", **columns):
    with sqlite.tables_of(ProfileFile.at(path), staging) as db:
        return staging.rows(f"FROM {db.copy(table, **columns)}")


@pytest.mark.parametrize("batch_rows", [1, 2, 3, 100])
def test_a_value_does_not_depend_on_the_types_beside_it(tmp_path, staging, monkeypatch, batch_rows):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", batch_rows)
    expected = {
        str(TIME_NS): (TIME_NS, float(TIME_NS), str(TIME_NS)),
        "1234567.875": (1_234_568, 1234567.875, "1234567.875"),
        "NULL": (None, None, None),
        f"'{TIME_NS}'": (TIME_NS, float(TIME_NS), str(TIME_NS)),
        "'N/A'": (None, None, "N/A"),
        "x'31'": (None, None, None),
        "CAST(x'41ff' AS TEXT)": (None, None, "A?"),
        "9e999": (None, None, "Inf"),
    }
    path = database(tmp_path, f"CREATE TABLE t (v); INSERT INTO t VALUES ({'), ('.join(expected)})")
    assert copied(path, staging, a="BIGINT v", b="DOUBLE v", c="VARCHAR v") == list(expected.values())


def test_rows_keep_their_order_whatever_the_indexes(tmp_path, staging, monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 3)
    rows = ", ".join(f"({n**3}, {-n}, '{'x' * 99}')" for n in range(-5, 9))
    script = f"CREATE TABLE t (id INTEGER PRIMARY KEY, v, w); CREATE INDEX i ON t (v); INSERT INTO t VALUES {rows}"
    found = copied(database(tmp_path, script), staging, where="v < 4", v="INTEGER", half="INTEGER =v >> 1", no="BIGINT")
    assert found == [(-n, -n >> 1, None) for n in range(-3, 9)]


@pytest.mark.parametrize("odd", ["7", "8", "NULL", "'x'"])
def test_a_column_that_only_seems_to_hold_one_value_keeps_the_others(tmp_path, staging, monkeypatch, odd):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 3)
    monkeypatch.setattr(sqlite, "_SAMPLED_ROWS", 1)
    rows = ", ".join(f"({odd if n == 4 else 7}, {5 if n == 19 and odd == '8' else 'NULL'})" for n in range(30))
    path = database(tmp_path, f"CREATE TABLE t (v, w); INSERT INTO t VALUES {rows}")
    expected = [(7, None)] * 30
    expected[4], expected[19] = (int(odd) if odd.isdigit() else None, None), (7, "5" if odd == "8" else None)
    assert copied(path, staging, v="BIGINT", w="VARCHAR") == expected


def test_a_view_is_never_run(tmp_path, staging):
    assert copied(database(tmp_path, "CREATE VIEW t AS SELECT 1 AS v"), staging, v="BIGINT") == []


def test_a_gzipped_database_is_read_and_nothing_is_written_beside_it(tmp_path, staging):
    path = database(tmp_path, "CREATE TABLE t (v); INSERT INTO t VALUES (7)")
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert copied(path, staging, v="BIGINT") == [(7,)]
    assert list(path.parent.iterdir()) == [path]


def test_damage_within_a_row_names_the_file(tmp_path, staging):
    path = database(tmp_path, "CREATE TABLE t (v); INSERT INTO t VALUES (hex(zeroblob(9000)))")
    path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\xff"))
    with pytest.raises(ProfileError, match=r"\.db: not a sound SQLite database"):
        copied(path, staging, v="VARCHAR")


def test_the_session_can_be_shared_again_after_a_copy_has_failed(tmp_path, staging):
    with pytest.raises(ProfileError):
        copied(database(tmp_path, "CREATE TABLE t (v); INSERT INTO t VALUES (1)"), staging, where="absent", v="BIGINT")
    table = staging.load({"v": "BIGINT"}, [{"v": 7}])
    with staging.beside() as beside:
        assert beside.rows(f"FROM {table}") == [(7,)]


def test_a_last_page_that_is_cut_is_not_read_as_zeros(tmp_path, staging):
    path = database(tmp_path, "CREATE TABLE t (v); INSERT INTO t VALUES (1234567)")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ProfileError, match=r"\.db: the database is cut short, at 8,191 of 8,192 bytes"):
        copied(path, staging, v="BIGINT")


def test_cancelling_stops_between_batches(tmp_path, staging, monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 1)
    path, job, seen = database(tmp_path, "CREATE TABLE t (v); INSERT INTO t VALUES (1), (2), (3), (4), (5)"), Job(), []

    def read():
        with sqlite.tables_of(ProfileFile.at(path), staging) as db, db.batches("t", v="BIGINT") as batches:
            for rows in batches:
                seen.extend(staging.rows(rows))
                job.cancel()

    with pytest.raises(Cancelled):
        job.run(read)
    assert seen == [(1,)]


def test_rows_past_the_share_of_memory_wait_in_files_and_keep_their_order(tmp_path, staging, monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 3)
    monkeypatch.setattr("opscope_engine.store.spool._VALUE_BYTES", staging.options.memory_limit_bytes // 32)
    rows = [(-n, f"it's {n}") for n in range(14)]
    values = ", ".join(f"({number}, {literal(text)})" for number, text in rows)
    path = database(tmp_path, f"CREATE TABLE t (n INTEGER, text TEXT); INSERT INTO t VALUES {values}")
    with sqlite.tables_of(ProfileFile.at(path), staging) as db:
        spool = db.spool("t", n="BIGINT", text="VARCHAR")
    assert (spool.size, len(list(staging.scratch.glob("*.parquet")))) == (14, 3)
    assert staging.rows(f"SELECT n, text FROM {spool.rows} ORDER BY rowid") == rows
    assert staging.rows(f"SELECT n, text FROM {spool.rows}") == rows
    spool.drop()
    assert not list(staging.scratch.glob("*.parquet"))
