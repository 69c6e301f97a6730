"""The HTML page, the order of the report, and its capture recipe."""

import ast
import csv
import json
import math
import re
import shlex
from base64 import b64encode
from hashlib import sha256
from html.parser import HTMLParser
from itertools import combinations
from string import Template

import pytest

from opscope_engine.advice.advisor import advise
from opscope_engine.advice.recapture import recapture
from opscope_engine.core.units import Unit
from opscope_engine.platforms.traits import RUNTIMES
from opscope_engine.store.table import Column, list_table
from opscope_engine.synthetic import JobSpec, write_job, write_server
from opscope_themes import FOLDER, read_theme
from opscope_tui.present.charts import ChartColumn, ChartSegment, ColumnChart, LaneChart, Mark, SplitChart
from opscope_tui.present.document import Figure, Heading, Item, Paragraph, Rows, document_markdown, page_only
from opscope_tui.present.grid import Drawn
from opscope_tui.present.html.page import document_html
from opscope_tui.present.text import line
from tests.support.driving import driving, opscope
from tests.support.kernels import write_ranks
from tests.support.staged import span, staged_profile, task

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></style></svg></pre><iframe src=x>",
    "<!-- &amp; ]]> ‹script›",
]
ELEMENTS = re.compile(
    "html|head|meta|title|style|body|main|header|nav|a|section|h[123]|p|span|b|i|small|ul|li|div|pre"
    "|table|thead|tbody|tr|th|td|figure|figcaption|svg|path|rect|line|text"
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]

    def assert_inert(self):
        assert all(ELEMENTS.fullmatch(tag) for tag, _ in self.elements)
        names = {name for _, attributes in self.elements for name in attributes}
        assert not [name for name in names if name.startswith("on") or name in ("src", "style")]
        assert all(re.fullmatch(r"#s\d+", a["href"]) for _, a in self.elements if "href" in a)


def write_trace(path, names, tasks=4, dur_us=100):
    events = [
        {"ph": "X", "cat": "kernel", "name": names[n % len(names)], "pid": 0, "tid": 7, "ts": 150 * n}
        | {"dur": dur_us - n % 7, "args": {"device": 0, "stream": 7, "correlation": n}}
        for n in range(tasks)
    ]
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


@pytest.fixture(scope="module")
def demo():
    commands = {"html": "report --format html", "text": "report", "shapes": "ops --by shape"}
    return {name: opscope(*command.split(), "--demo").out for name, command in commands.items()}


def test_the_page_has_every_section_of_the_text_in_order_and_the_model(demo):
    html, text = demo["html"], demo["text"]
    headings = re.findall("<h2>(.*?)</h2>", html)
    assert headings[:4] == ["Worth fixing first", "Top operators", "Ranks", "Model"]
    assert headings[-2:] == ["1 rule could not run", "Capture what is missing"]
    headings.remove("Model")
    assert [row for row in text.splitlines() if row in headings] == headings
    assert {"chart-split", "chart-lanes", "chart-columns"} == {it["class"] for it in Page(html).all("figure")}
    assert "6 findings. First: Straggler: rank 2" in Page(html).text


def test_the_policy_allows_the_pages_own_style_and_nothing_else(demo):
    html = demo["html"]
    [style] = re.findall("<style>(.*?)</style>", html, re.S)
    [policy] = [meta["content"] for meta in Page(html).all("meta") if "http-equiv" in meta]
    digest = b64encode(sha256(style.encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")
    assert html.isascii() and not re.search(r"url\(|@import|https?:", html)
    Page(html).assert_inert()


@pytest.mark.parametrize("name", HOSTILE)
def test_text_stays_text_in_every_block(name):
    segments = [ChartSegment(name, name, 0.5, name, name)]
    charts = [
        SplitChart(name, segments),
        LaneChart(name, {name: [0.5]}, [Mark(0, name)], [Mark(0.5, name)]),
        ColumnChart(name, [ChartColumn(name, segments, odd=True)]),
    ]
    blocks = [
        Heading(name, 1),
        Heading(name),
        Paragraph((name, name), name),
        Item(name, [name], name),
        Figure(lambda _: [line(name, "█▌")]),
        Rows(list_table([Column("a", name, meaning=name)], [{"a": name}])),
    ]
    for block in (*blocks[1:], *(page_only(lambda chart=chart: [chart]) for chart in charts)):
        page = Page(document_html([Heading("plain", 1), block]))
        page.assert_inert()
        assert name in page.text
    Page(document_html(blocks)).assert_inert()


def test_hostile_names_reach_the_report_and_the_diff_as_text(tmp_path):
    names = [*HOSTILE, "a\x1b[31m\u202eb"]
    base = write_trace(tmp_path / "<b onclick=x>.json", names, tasks=5)
    new = write_trace(tmp_path / "new.json", names, tasks=5, dur_us=120)
    for command in (["report", base], ["diff", base, new, "--by", "name"]):
        html = opscope(*command, "--format", "html", "--ascii").out
        page = Page(html)
        page.assert_inert()
        assert "<b onclick=x>" in page.text and "\x1b" not in page.text and "\u202e" not in page.text
    assert all(name in page.text for name in HOSTILE)


def test_the_size_does_not_grow_with_the_tasks(tmp_path):
    names = [f"kernel_{letter}" for letter in "abcdefghijklmnop"]
    few, many = (
        len(opscope("report", write_trace(tmp_path / f"{tasks}.json", names, tasks), "--format", "html").out)
        for tasks in (500, 10_000)
    )
    assert many < 1.2 * few < 100_000


def test_bars_are_shapes_as_wide_as_their_glyphs():
    page = Page(document_html([Heading("t", 1), Figure(lambda _: [line(("██▌▄", "compute"))])]))
    assert [svg["width"] for svg in page.all("svg")] == ["4ch"]
    assert [path["d"] for path in page.all("path")] == ["M0 0h16v8h-16zM16 0h4v8h-4zM24 4h8v4h-8z"]


def table_page(columns, rows, cells=None):
    return Page(document_html([Heading("t", 1), Rows(list_table(columns, rows), cells=cells)]))


@pytest.mark.parametrize(("count", "dense", "shown"), [(9, False, 9), (10, True, 10), (13, True, 11)])
def test_a_wide_table_is_set_smaller_and_names_the_columns_that_it_loses(count, dense, shown):
    columns = [Column(f"c{n}", f"Column {n:02}", Unit.NS) for n in range(count)]
    page = table_page(columns, [{column.key: 1 for column in columns}])
    assert (len(page.all("th")), {"class": "rows dense"} in page.all("div")) == (shown, dense)
    assert ("No room for: Column 11, Column 12" in page.text) == (shown < count)


def test_a_bar_takes_only_the_room_that_its_table_leaves():
    columns = [Column(f"c{n}", f"Column {n:02}", Unit.NS) for n in range(9)]
    cells = {"c1": Drawn(lambda _, width: line("█" * width), 10, 36)}
    assert table_page(columns, [{column.key: 1 for column in columns}], cells).all("svg")[0]["width"] == "20ch"


def test_a_change_that_may_be_noise_has_no_colour():
    page = table_page([Column("ns", "Change", Unit.NS_CHANGE)], [{"ns": 5, "noise": it} for it in (True, False)])
    assert [cell["class"] for cell in page.all("td")] == ["number", "number bad"]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_parts_of_a_model_differ_in_colour(theme):
    roles = read_theme(FOLDER / f"{theme}.toml").roles
    colours = [roles[part].color.get_truecolor() for part in ("embedding", "attention", "mlp", "norm", "head")]
    assert min(math.dist(*pair) for pair in combinations(colours, 2)) > 90


def test_a_flag_is_kept_on_one_line():
    html = document_html([Heading("t", 1), Paragraph("Use a--b (--overlap-grad-reduce).")])
    assert re.findall('<span class="flag">(.*?)</span>', html) == ["(--overlap-grad-reduce)."]


def test_a_diff_tells_runs_of_one_name_apart_and_sets_off_the_gate(tmp_path):
    paths = [tmp_path / folder / "out" / "t.json" for folder in ("before", "after")]
    for path, dur_us in zip(paths, (100, 120), strict=True):
        path.parent.mkdir(parents=True)
        write_trace(path, ["gemm"], dur_us=dur_us)
    page = Page(opscope("diff", *paths, "--fail-above", "5", "--format", "html").out)
    assert "before/t.json → after/t.json" in page.text and "new: after/t.json" in page.text
    assert {"class": "tone tone-bad"} in page.all("p")


def test_other_forms_never_build_what_only_the_page_has():
    assert document_markdown([Paragraph("a"), page_only(pytest.fail), Paragraph("b")]) == "a\n\nb\n"


async def test_the_overview_exports_the_report_or_its_table(tmp_path, monkeypatch):
    job = write_ranks(tmp_path / "job", [0, 1])
    monkeypatch.chdir(tmp_path)
    async with driving(job) as app:
        assert "Wrote the report" in await app.press("e", "enter")
        await app.press("e", "ctrl+e", "ctrl+u")
        await app.type("top.csv\r")
    assert (tmp_path / "opscope-report.html").read_text() == opscope("report", job, "--format", "html").out
    assert "total_ns" in next(csv.reader((tmp_path / "top.csv").read_text().splitlines()))


@pytest.mark.parametrize("runtime", [it for it in RUNTIMES if it.settings], ids=lambda it: it.name)
def test_a_recipe_parses_fits_and_has_every_setting(runtime):
    code = Template(runtime.recipe).substitute(metrics="PipeUtilization")
    assert ast.parse(code) if "import" in code else shlex.split(code)
    assert max(map(len, code.splitlines())) <= 78
    wanted = re.findall(r"--[\w-]+=[\w,-]*\w|\w+=(?:True|1)\b", " ".join(runtime.settings.values()))
    assert {word for word in wanted if word not in code} <= {
        "--task-time=on",
        "--aic-metrics=ResourceConflictRatio",
    }


def test_the_report_ends_with_one_recipe_for_all_that_is_missing(tmp_path, demo):
    text = opscope("report", write_trace(tmp_path / "bare.json", ["gemm"])).out
    ending = text.partition("Capture what is missing")[2]
    assert "Capture with" not in text and "shapes" in ending
    assert ast.parse(ending[ending.index("from torch import") :])
    assert "AiCMetrics.ResourceConflictRatio," in demo["text"]


def test_a_piped_table_by_shape_has_the_rate(demo):
    header, *rows = demo["shapes"].splitlines()
    assert "TFLOPS" in header and max(map(len, rows)) <= 80


def test_a_recipe_for_more_than_the_conflicts_keeps_the_pipe_counters(tmp_path):
    job = write_job(tmp_path, JobSpec(ranks=1, steps=1, layers=1, files=("kernels",)))
    ending = opscope("report", job).out.partition("Capture what is missing")[2]
    assert "Not captured: host calls" in ending and "AiCMetrics.PipeUtilization," in ending


def test_a_server_gets_its_engines_recipe_and_none_for_memory_alone(tmp_path):
    ending = opscope("report", write_server(tmp_path / "a.json", steps=2, layers=1)).out.partition("Not captured")[2]
    assert ending.startswith(": Python stacks.") and "run_one_step" not in ending
    assert json.loads(shlex.split(ending[ending.index("vllm serve") :])[4])["torch_profiler_record_shapes"]
    on_ascend = staged_profile([task("Add", 0, 9)], host_spans=[span("vllm::unified_attention", 0, 9)]).select()
    assert "analyse(" in recapture(on_ascend, advise([on_ascend])).code
