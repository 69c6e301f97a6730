"""Names from a profile cannot break a screen, a report or a query."""

import json
import os
import re
from contextlib import redirect_stdout
from io import StringIO

import pytest
from rich.cells import cell_len

from opscope_engine import TaskFilter, launches, open_profile
from opscope_engine.analysis.timeline.device import device_lanes
from opscope_tui.cli.output import print_json
from opscope_tui.present.text import fit, line, to_ascii, wrapped
from tests.support.driving import driving, opscope

NAMES = (
    "[bold red]x[/] [Memcpy HtoD] [/]",
    "\x1b[2J\x1b]0;title\x07\r\nnext\x9b",
    "矩阵乘法🚀" * 12,
    "\u202eevil שלום",
    "<" + "long, " * 833 + ">",
    "a | b ``` <script> [x](http://y) @me *c*",
    "'); DROP TABLE tasks; -- FROM tasks ? $1",
    "nul\0inside",
)
UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    def event(category, name, ts, dur, pid, tid, **args):
        return {"ph": "X", "cat": category, "name": name, "ts": ts, "dur": dur, "pid": pid, "tid": tid, "args": args}

    events = [event("user_annotation", "ProfilerStep#1", 0, 9000, 9, NAMES[1])]
    for number, name in enumerate(NAMES):
        at = 1000 * number
        events += [
            event("python_function", f"nn.Module: {name}", at + 1, 900, 9, NAMES[1]),
            event("cpu_op", name, at + 2, 800, 9, NAMES[1]),
            event("cuda_runtime", name, at + 700, 50, 9, NAMES[1], correlation=number + 1),
            event("kernel", name, at + 800, 100 + number, 0, 7, correlation=number + 1),
            {"ph": "C", "name": name, "ts": at, "pid": 0, "args": {"value": number}},
        ]
    path = tmp_path_factory.mktemp("hostile") / "[red]\x1b[31m.json"
    path.write_text(json.dumps({"deviceProperties": [{"id": 0, "name": NAMES[1]}], "traceEvents": events}))
    return path


@pytest.mark.parametrize(("ascii_only", "tabs"), [(False, "123456780"), (True, "14")])
async def test_every_view_shows_names_as_text(trace, ascii_only, tabs):
    """One filter makes every line ASCII, so a few views stand for all."""
    async with driving(trace, ascii_only=ascii_only) as app:
        screens = await app.every_view(tabs)
        screens += [await app.type("2\x1b\x1b" + "j" * bool(row) + "\r\r") for row in range(len(NAMES))]
    assert any("[bold red]x[/]" in screen for screen in screens) and any(r"\x1b[2J" in screen for screen in screens)
    for screen in screens:
        assert not UNSAFE.search(screen) and "failed" not in screen, screen
        assert max(map(cell_len, screen.splitlines())) <= 80 and (screen.isascii() or not ascii_only), screen


@pytest.mark.parametrize(
    "args", [["report"], ["ops", "--by", "name"], ["ops", "--by", "module"], ["timeline"], ["sql", "FROM tasks"]]
)
def test_commands_print_names_as_text(trace, args):
    outcome = opscope(args[0], trace, *args[1:])
    assert outcome.status == 0 and not UNSAFE.search(outcome.out + outcome.err)
    assert max(map(cell_len, outcome.out.splitlines())) <= 80


def test_each_name_finds_its_own_rows(trace):
    with open_profile(trace) as profile:
        selection = profile.select()
        assert [len(launches(selection, TaskFilter().where(name=name))) for name in NAMES] == [1] * len(NAMES)
        counters = device_lanes(selection).timeline.groups[-1].levels[-1]()
    assert [lane.track.peak for name in NAMES for lane in counters if name in lane.label] == [*range(len(NAMES))]


def test_a_path_that_is_not_utf8_is_spelled_out(tmp_path):
    assert r"/\xd0\xcd: " in opscope("report", tmp_path / os.fsdecode("型".encode("gbk"))).err
    with redirect_stdout(StringIO()) as out:
        print_json(["\udcff", "\\udcff", "🚀", "\U0001f480\udc80"])
    assert json.loads(out.getvalue()) == [r"\xff", r"\udcff", "🚀", "\U0001f480" + r"\x80"]


def test_markdown_tables_keep_their_shape(trace):
    report = opscope("report", trace, "--format", "markdown").out
    prose = re.sub(r"(?ms)^(`{3,})text$.*?^\1$", "", report)
    assert not UNSAFE.search(report) and not re.search(r"(?<!\\)[<\[`@*]", prose)
    for table in re.findall(r"(?m)(?:^\|.*\n)+", prose):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1


def test_json_gives_names_back_exactly(trace):
    rows = json.loads(opscope("sql", trace, "SELECT name FROM tasks ORDER BY start_ns", "--format", "json").out)
    assert tuple(row["name"] for row in rows) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_fitting_and_wrapping_count_cells(name):
    for width in (1, 9, 10, 40):
        assert cell_len(fit(name, width)) == len(to_ascii(fit(name, width))) == width
    lines = wrapped(name, 30, most=500)
    assert max(text.cell_len for text in lines) <= 30
    assert "".join(text.plain for text in lines).replace(" ", "") == line(name).plain.replace(" ", "")
