"""Every format and command, and the Python API. A format's row is its whole report."""

import sys
from functools import partial

from tests.benchmarks import inputs
from tests.benchmarks.inputs import megabytes, real
from tests.benchmarks.measure import Opscope, RowFailed

HEADER = ("Input MB", "Tasks", "Cold s", "CPU s", "MiB", "Warm s", "CPU s", "MiB", "Note")

FORMATS = {
    "csv": (inputs.TABLES["kernel_details"], inputs.usual_table),
    "kineto": ("chrome/kineto-2025-mi250-toy", inputs.usual_trace),
    "gzip": (inputs.TRACES["mi300"], partial(inputs.usual_trace, layout="gzip")),
    "ascend-trace": (
        "ascend/pt-2rank-text-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json",
        lambda bench: inputs.ascend_trace(bench, bench.size(200, 2)),
    ),
    "sqlite": (inputs.DATABASE, lambda bench: inputs.database(bench, bench.size(1000, 5))),
    "raw": ("ascend/910b-raw-add-torch", lambda bench: inputs.raw(bench, bench.size(1_000_000, 10_000))),
    "mindspore": ("mindspore/cpu-2.0.0-graph-lenet-b32", lambda bench: inputs.mindspore(bench, bench.size(5000, 50))),
    "onert": ("onert/trace-0.2.0-two-backends", lambda bench: inputs.onert(bench, bench.size(250_000, 10_000))),
}

API = """
import sys
from opscope_engine import advise, bound_summary, open_profile, operators
with open_profile(sys.argv[1]) as profile:
    selection = profile.select()
    print(selection.time, operators(selection).page(0, 10), bound_summary(selection), advise(profile.selections))"""

LEFT_OUT = {
    "advice": """
from opscope_engine.advice.finding import Advice, Verdict
from opscope_engine.output import report
report.advise = lambda _: Advice((), (), (), Verdict.INCONCLUSIVE, "", ())""",
    "model": """
from opscope_engine.advice import advisor
from opscope_engine.analysis.structure import labels
from opscope_engine.ingest import pipeline
from opscope_engine.output import report
from opscope_tui.present import report as page
pipeline.find_steps = report.outline_json = page.model_line = lambda *_: None
advisor.with_places = list
labels.load_tape = None""",
}
"""Python that takes a part of the work out of a report."""
REPORT = "from opscope_tui.cli import main, tune_process\ntune_process()\n{}\nmain()"

COMMANDS = {
    "ops": lambda path: ("ops", path),
    "ops-by-shape": lambda path: ("ops", path, "--by", "shape"),
    "timeline": lambda path: ("timeline", path),
    "sql": lambda path: ("sql", path, "SELECT op_type, count(*), sum(dur_ns) FROM tasks GROUP BY 1 ORDER BY 3 DESC"),
    "diff": lambda path: ("diff", real("ascend/pt-qwen3-4rank/rank_1_ascend_pt"), path),
    "export-csv": lambda path: ("export", path, "tasks.csv", "--force"),
    "export-parquet": lambda path: ("export", path, "tasks.parquet", "--force"),
    "export-json": lambda path: ("export", path, "tasks.json", "--force"),
    "index": lambda path: ("index", path),
}


def small_and_large(bench, form):
    small, make_large = FORMATS[form]
    return {"small": real(small), "large": make_large(bench)}.items()


def format_rows(form, bench):
    source = ("--source", "raw") if form == "raw" else ()
    for size, path in small_and_large(bench, form):
        sides = [Opscope(bench, "report", path, *source, cold=cold) for cold in (True, False)]
        cold, warm = bench.in_turn(*sides)
        (count,) = sides[1].ask("sql", path, "SELECT count(*) AS tasks FROM tasks", *source)
        if cold.output != warm.output or not count["tasks"]:
            raise RowFailed(f"{path} has no tasks, or its cold and warm reports differ.")
        yield size, megabytes(path), f"{count['tasks']:,}", *cold.cells, *warm.cells


def command_rows(arguments, bench, **how):
    for size, path in small_and_large(bench, "csv"):
        cold, warm = bench.in_turn(*(Opscope(bench, *arguments(path), cold=cold, **how) for cold in (True, False)))
        yield size, megabytes(path), "", *cold.cells, *warm.cells


def no_profile_row(arguments, bench):
    yield "", "", "", *bench.in_turn(Opscope(bench, *arguments, cold=True))[0].cells


def explain_row(bench):
    return no_profile_row(("explain", "MatMulV2", "--opp", real("opp/builtin-split-910b/opp")), bench)


def share_rows(part, forms, bench):
    """What a part adds to a cold report. Parts run side by side, so it is timed by leaving the part out."""
    for form in forms:
        path = inputs.unmarked_table(bench, bench.size(10**6, 10**4)) if form == "unmarked" else FORMATS[form][1](bench)
        scripts = (REPORT.format(change) for change in ("", LEFT_OUT[part]))
        sides = (Opscope(bench, "-c", script, "report", path, cold=True, program=sys.executable) for script in scripts)
        whole, without = bench.in_turn(*sides)
        yield form, megabytes(path), "", *whole.cells, "", "", "", f"adds {whole.wall_s / without.wall_s - 1:.0%}"


ROWS = {
    **{form: partial(format_rows, form) for form in FORMATS},
    **{name: partial(command_rows, arguments) for name, arguments in COMMANDS.items()},
    "api": partial(command_rows, lambda path: ("-c", API, path), program=sys.executable),
    "explain": explain_row,
    "cache": partial(no_profile_row, ["cache"]),
    "help": partial(no_profile_row, ["--help"]),
    "version": partial(no_profile_row, ["--version"]),
    "advice-share": partial(share_rows, "advice", ["csv"]),
    "model-share": partial(share_rows, "model", ["csv", "unmarked", "mindspore", "raw"]),
}
