"""The parser under every trace format: layouts, exact times, repairs and limits."""

import gzip
import json
import os
import random
import resource
from itertools import count

import pytest

from opscope_engine.core.errors import Cancelled, ProfileError
from opscope_engine.core.jobs import Job
from opscope_engine.core.options import Options
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.formats.trace import chunks
from opscope_engine.formats.trace.events import ALL_ARGS, Arg, read_events
from opscope_engine.readers.chrome import find
from opscope_engine.store.staging import Staging
from tests.support.chrome import row_name, span

SPANS = "SELECT name, start_ns, dur_ns FROM events WHERE ph = 'X' ORDER BY event_id"
AWKWARD_NAMES = ['a},{"ph": "X"}', "]", "back\\slash", "{lambda(int)#1}", "},{", "名字", '"traceEvents": [']


@pytest.fixture
def parse(tmp_path):
    numbers, sessions = count(), []

    def parse(content, args=None, threads=2):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        (folder / "t.json").write_bytes(content if isinstance(content, bytes) else content.encode())
        out = Staging(folder, Options(threads=threads))
        out.header = read_events(out, ProfileFile.at(folder / "t.json"), args)
        sessions.append(out)
        return out

    yield parse
    for session in sessions:
        session.close()


def around(event):
    """A trace with some text between two sound events."""
    first, last = (json.dumps(span(name, 1, 1)).encode() for name in ("first", "last"))
    return b'{"traceEvents": [%b,\n%b,\n%b], "traceName": "C:\\users\\x"}' % (first, event, last)


LAYOUTS = {
    "one line": lambda events: json.dumps({"traceEvents": events}, separators=(",", ":")).encode(),
    "bare array": lambda events: json.dumps(events, ensure_ascii=False).encode(),
    "a key a line, sorted": lambda events: json.dumps({"traceEvents": events}, indent=2, sort_keys=True).encode(),
    "BOM and CRLF": lambda events: json.dumps(events, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "gzip": lambda events: gzip.compress(json.dumps({"traceEvents": events, "after": [{"a": 1}, {}]}).encode()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("chunk_bytes", "threads"), [(700, 3), (1 << 20, 1)])
def test_layout_and_chunking_do_not_change_the_events(parse, monkeypatch, layout, chunk_bytes, threads):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    events = [span(name, n + 1, 2, shape=[{"a": [1]}, {"b": [2]}]) for n, name in enumerate(AWKWARD_NAMES * 3)]
    out = parse(LAYOUTS[layout](events), threads=threads)
    assert out.rows(SPANS) == [(event["name"], event["ts"] * 1000, 2000) for event in events]
    assert list(out.notes) == []


def test_sound_events_stay_off_the_repair_path(parse, monkeypatch):
    from opscope_engine.formats.trace import events

    salvaged, salvage = [], events.salvage
    monkeypatch.setattr(events, "salvage", lambda data: salvaged.append(data) or salvage(data))
    parse(json.dumps([span("op", n + 1, 1) for n in range(100)]))
    assert [data.count(b'"ph"') for data in salvaged] == [1]


@pytest.mark.parametrize(
    ("ts", "start_ns"),
    [
        ("1736412345678901.123", 1736412345678901123),
        ('"1736412345678901.123"', 1736412345678901123),
        ("999999999999999.999", 999999999999999999),
        ("1736412345678901.001", 1736412345678901001),
        ("1736412345678901", 1736412345678901000),
        ("8796093022207.999", 8796093022207999),
        ("9796093022208.001", 9796093022208001),
        ("1.736412345678901623e15", 1736412345678901623),
        ("1.736412345678901023e15", 1736412345678901023),
        ("1.736412345678901001E+15", 1736412345678901001),
        ("1.0005", 1001),
        ("0.5005", 501),
        ("1.5e3", 1500000),
        ("-2.25", -2250),
    ],
)
def test_times_are_exact(parse, ts, start_ns):
    event = f'{{"ph": "X", "name": "a", "ts": {ts}, "dur": 1.25e-1}}'
    assert parse(f"[{event}, {event}]").rows(SPANS) == [("a", start_ns, 125)] * 2


@pytest.mark.parametrize(
    ("ts", "start_ns"),
    [
        ("1736412345678901.001", 1736412345678901001),
        ('"1736412345678901"', 1736412345678901000),
        ("1736412345678.25", 1736412345678250),
        ('"17364123456789e2"', 1736412345678900000),
        ('"1736412345678e-3"', 1736412345678),
        ("17364123456789", 17364123456789000),
        ("3736412345678901", None),
        ('"soon"', None),
        ("null", None),
        ("-1.5", -1500),
        ("-7", -7000),
    ],
)
@pytest.mark.parametrize("usual_us", [5, 1736412345678900])
def test_an_unusual_time_far_into_a_chunk_is_exact(parse, usual_us, ts, start_ns):
    usual = json.dumps(span("x" * 1000, usual_us, 1))
    events = [*[usual] * 300, f'{{"ph": "X", "name": "late", "ts": {ts}, "dur": 1}}', usual]
    assert parse(f"[{','.join(events)}]").value("SELECT start_ns FROM events WHERE name = 'late'") == start_ns


def test_a_label_keeps_its_text_and_what_is_absent(parse):
    texts = ["", "null", "NULL", " a ", "a\0b", "a\nb", '["C", "\\"]', "😀", None]
    events = [span(text, n + 1, 1, note=text) for n, text in enumerate(texts)]
    out = parse(json.dumps(events), {"note": Arg("note")})
    assert out.rows("SELECT name, note FROM events ORDER BY event_id") == [(text, text) for text in texts]


@pytest.mark.parametrize("digits", range(1, 17))
def test_times_of_any_size_keep_their_nanoseconds(parse, digits):
    pick = random.Random(digits)
    times = [(pick.randrange(10 ** (digits + 2), 2 * 10 ** (digits + 2)), pick.randrange(10**14)) for _ in range(200)]
    spelt = ((f"{ns // 1000}.{ns % 1000:03}" for ns in pair) for pair in times)
    events = ",".join(f'{{"ph": "X", "name": "a", "ts": {ts}, "dur": {dur}}}' for ts, dur in spelt)
    assert parse(f"[{events}]").rows(SPANS) == [("a", *pair) for pair in times]


def test_an_event_of_several_megabytes_is_read_whole(parse):
    names = ["a", "x" * (5 << 20), "b", "c"]
    out = parse(json.dumps([span(name, 1, 1) for name in names]))
    assert (out.rows(SPANS), list(out.notes)) == ([(name, 1000, 1000) for name in names], [])


def test_labels_past_the_limit_and_counters_in_every_chunk_are_kept(parse, monkeypatch):
    from opscope_engine.formats.trace import events

    monkeypatch.setattr(chunks, "CHUNK_BYTES", 4000)
    monkeypatch.setattr(events, "_MOST_KNOWN_LABELS", 3)
    spans = [span(f"op{n % 10}", n + 1, 1) for n in range(60)]
    clocks = [{"ph": "C", "name": "clock", "ts": n + 1, "args": {"MHz": n}} for n in range(60)]
    out = parse(json.dumps([event for pair in zip(spans, clocks, strict=True) for event in pair]))
    assert [name for name, *_ in out.rows(SPANS)] == [event["name"] for event in spans]
    assert out.rows("SELECT value FROM counter_events ORDER BY start_ns") == [(n,) for n in range(60)]


def test_a_base_time_after_the_events_is_added(parse):
    out = parse(json.dumps({"traceEvents": [span("a", 1.001, 1)], "baseTimeNanoseconds": 1711964646000000000}))
    assert out.rows(SPANS) == [("a", 1711964646000001001, 1000)]


def test_args_ids_lanes_and_counters(parse):
    events = [
        row_name("process", "old", 1),
        row_name("process", "NPU", 1),
        row_name("thread", "Stream 2", 1, "2"),
        span("a", 1, 1, pid=1, tid=2, **{"Task Id": "12", "count": "many", "dims": [[1, 2], []]}),
        {"ph": "s", "ts": 1, "pid": 1, "tid": 2, "id": 2**70},
        {"ph": "C", "name": "clock", "ts": 3, "pid": 1, "args": {"MHz": 1800, "note": "text"}},
        {},
    ]
    args = {"task": Arg("Task Id", "BIGINT"), "count": Arg("count", "BIGINT"), "dims": Arg("dims")}
    for wanted in (args, args | {"args": ALL_ARGS}):
        out = parse(json.dumps(events), wanted)
        assert out.rows("SELECT task, count, dims, id FROM events ORDER BY event_id") == [
            (12, None, "[[1,2],[]]", None),
            (None, None, None, str(2**70)),
        ]
    assert out.rows("SELECT pid, tid, process, thread FROM lanes") == [("1", "2", "NPU", "Stream 2")]
    assert out.rows("SELECT name, start_ns, series, value FROM counter_events") == [("clock", 3000, "MHz", 1800)]


def test_begins_pair_with_their_ends(parse):
    halves = [("E", 1, 1), ("B", 2, 1), ("B", 3, 1), ("B", 3, 2), ("E", 4, 1), ("E", 5, 2), ("E", 9, 1), ("B", 9, 1)]
    out = parse(json.dumps([{"ph": ph, "name": f"{tid}@{ts}", "ts": str(ts), "tid": tid} for ph, ts, tid in halves]))
    assert out.rows(SPANS) == [("1@2", 2000, 7000), ("1@3", 3000, 1000), ("2@3", 3000, 2000)]
    assert list(out.notes) == ["t.json: begin or end events with no partner, left out: 2."]


@pytest.mark.parametrize(
    ("name", "read_as"),
    [
        (b'"say "hello", world"', 'say "hello", world'),
        (b'"ends in "quotes""', 'ends in "quotes"'),
        (b'"two\nlines\x01"', "two\nlines\x01"),
        (b'"bad \xff byte"', "bad \ufffd byte"),
        (b'"half \\ud800 a pair"', "half \ufffd a pair"),
        (b'"C:\\new\\model.py"', "C:\\new\\model.py"),
        (b"N/A", None),
    ],
)
def test_malformed_names_are_repaired_and_counted(parse, name, read_as):
    out = parse(around(b'{"ph": "X", "name": %b, "ts": 1736412345678901.123, "dur": 1, "args": {"a": "b"}}' % name))
    assert out.rows(SPANS)[1] == (read_as, 1736412345678901123, 1000)
    assert list(out.notes) == ["t.json: events that were not valid JSON, repaired: 1."]


def test_an_event_beyond_repair_is_left_out(parse):
    out = parse(around(b'{"ph": "X", "ts": 1 2 3}'))
    assert [name for name, _, _ in out.rows(SPANS)] == ["first", "last"]
    assert list(out.notes) == ["t.json: events that were broken or incomplete, left out: 1."]


def test_a_trailing_comma_is_harmless(parse):
    out = parse(f"[{json.dumps(span('a', 1, 1))},\n]")
    assert (len(out.rows(SPANS)), list(out.notes)) == (1, [])


def test_lost_times_are_left_out_and_counted(parse):
    epoch = 1_700_000_000_000_000
    times = [(epoch, 5), (None, 1), (0, 1), (epoch, -1), (epoch, epoch), (epoch, None), (1e30, 1)]
    out = parse(json.dumps([span("a", ts, dur) for ts, dur in times]))
    assert out.rows(SPANS) == [("a", epoch * 1000, 5000)]
    assert list(out.notes) == ["t.json: events with a missing or impossible time, left out: 6."]


def test_zero_is_a_real_time_on_a_clock_that_starts_there(parse):
    assert len(parse(json.dumps([span("a", 0, 1), span("b", 500, 1)])).rows(SPANS)) == 2


def test_a_cut_keeps_every_whole_event(parse):
    events = [json.dumps(span(name, n + 1, 1)) for n, name in enumerate(AWKWARD_NAMES)]
    text = '{"traceEvents": [' + ", ".join(events) + '], "baseTimeNanoseconds": 1000}'
    for cut in [*random.Random(1).sample(range(17, len(text)), 12), text.index(events[2]), len(text) - 2]:
        out = parse(text[:cut])
        assert [start for _, start, _ in out.rows(SPANS)] == [
            (n + 1) * 1000 for n, event in enumerate(events) if event in text[:cut]
        ]
        assert "ends early" in list(out.notes)[-1]


def test_a_cut_gzip_keeps_what_unpacks(parse):
    packed = gzip.compress(json.dumps([span(f"op{n}", n + 1, 1) for n in range(2000)]).encode())
    out = parse(packed[: len(packed) // 2])
    assert 500 < len(out.rows(SPANS)) < 1500
    assert "ends early" in list(out.notes)[-1]


def test_limits_are_refused_by_name(parse, monkeypatch):
    with pytest.raises(ProfileError, match="nests brackets too deeply"):
        parse('[{"ph": "X", "args": {"a": ' + "[" * 100_000 + "]" * 100_000 + "}}]")
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 18)
    monkeypatch.setattr(chunks, "MAX_EVENT_BYTES", 1 << 20)
    with pytest.raises(ProfileError, match="larger than the limit of 1 MiB"):
        parse(json.dumps([span("x" * (2 << 20), 1, 1)]))
    with pytest.raises(ProfileError, match="unpacks to more than 300 times"):
        parse(gzip.compress(b"[" + (b'{"ph":"i"},' + b" " * 20_000) * 100))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files through /proc")  # noqa: PTH112
def test_cancelling_stops_the_parse_and_closes_its_files(parse, monkeypatch):
    from opscope_engine.formats.trace import events

    monkeypatch.setattr(chunks, "CHUNK_BYTES", 500)
    job, stored, store = Job(), [], events._Parser._store
    monkeypatch.setattr(events._Parser, "_store", lambda *given: (store(*given), stored.append(1), job.cancel()))
    with pytest.raises(Cancelled):
        job.run(lambda: parse(json.dumps([span("op", n + 1, 1) for n in range(500)])))
    assert len(stored) <= 2
    assert not [entry for entry in os.scandir("/proc/self/fd") if "memfd:events" in os.path.realpath(entry)]


def test_more_threads_than_may_open_a_file(parse):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, 1000), hard))
    try:
        assert parse(json.dumps([span("a", 1, 1)]), threads=1024).rows(SPANS) == [("a", 1000, 1000)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def found(tmp_path, **contents):
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    files = [ProfileFile.at(tmp_path / name) for name in contents]
    return {capture.path.name: capture for capture in find(files, tmp_path)}


def test_find_takes_rank_and_start_from_either_end(tmp_path):
    events = {"traceEvents": [span("a", 5, 1)] * 500}
    header = {"distributedInfo": {"rank": 3}, "baseTimeNanoseconds": 1711964646000000000}
    padded = {"schemaVersion": 1, "environment": "x" * 500_000} | header
    after = json.dumps(events | header).encode()
    captures = found(tmp_path, before=json.dumps(padded | events).encode(), after=after, packed=gzip.compress(after))
    assert [(c.rank, c.started_ns) for c in captures.values()] == [(3, 1711964646000005000)] * 3


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"[1, 2]", b'{"a": 1}', b'[{"name": "x", "ts": 1}]', b'[{"ph": 7.4}]', b'log: "traceEvents": ['],
)
def test_find_leaves_other_files_alone(tmp_path, content):
    assert not found(tmp_path, other=content)
