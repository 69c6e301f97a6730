"""Keys in the real app at 200x50: a thousand tasks (small) against a million (large). Times are milliseconds."""

import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial

from tests.benchmarks import inputs, timeline_keys
from tests.benchmarks.measure import FIRST_SCREEN, App, medians, verdict
from tests.benchmarks.timeline_keys import PERIOD_NS, TASKS_PER_STEP
from tests.support.terminal import OPSCOPE

HEADER = ("Small", "Large", "Ratio", "Large, settled", "Small KB", "Large KB", "Target")
SAME_SPEED = ("cursor", "scroll", "pan", "zoom")
ARRANGING = ("sort", "invert", "filter")
TABS = ("Ops", "Bounds", "Timeline", "Steps", "Advice", "Ranks", "Mem", "Model", "SQL")
SPANS_PER_TASK = 5


def indexed(bench, path):
    cache = bench.new_folder()
    bench.run(OPSCOPE, "index", path, cache=cache)
    return partial(App, bench, path, cache=cache)


def with_real_rows(bench, tasks):
    return indexed(bench, inputs.kernel_table(bench, "kernel_details", tasks))


def with_one_operator(bench, tasks):
    return indexed(bench, inputs.one_operator(bench, tasks))


def with_host_spans(bench, tasks):
    folder = bench.new_folder()
    timeline_keys.stage(folder, tasks, SPANS_PER_TASK)
    return partial(App, bench, "-m", timeline_keys.__name__, "--show", folder, program=sys.executable)


def table_keys(app, tasks):
    app.press("2", until="MatMulV2")
    yield "open", app.press("\r", until=f"1/{tasks:,}")
    for key in "<I":  # Earliest first, both sizes show the same rows.
        app.press(key, until="At *[▲▼]")
    for label, keys in {"cursor": "jjjkkk", "scroll": ["\x1b[6~"] * 6}.items():
        yield from ((label, app.press(key)) for key in keys)
    yield "last row", app.press("G", until=f"{tasks:,}/")
    for key in ">>>>":
        yield "sort", app.press(key, until="[▲▼]")
        yield "invert", app.press("I", until="[▲▼]")
    for word in ("cast", "mul", "norm"):
        app.press("/")
        pasted = f"\x1b[200~{word}\x1b[201~"  # One change, so that the answer is never that to half a word.
        yield "filter", app.press(pasted, until=rf"\d/(?!{tasks:,})\d")
        app.press("\x1b", until=f"/{tasks:,}")


def timeline_moves(app, tasks):
    """Close up, both sizes draw the same frames."""
    app.press("4", until="/cell")
    yield from (("zoom, whole run", app.press(key)) for key in "wwwsss")
    middle_ns = (tasks // TASKS_PER_STEP // 2 * TASKS_PER_STEP + 500) * PERIOD_NS
    app.press(f":{middle_ns}ns..{middle_ns + 100 * PERIOD_NS}ns\r")
    for label, keys in {"zoom": "wwwsss", "pan": "dddaaa", "next task": "......"}.items():
        yield from ((label, app.press(key)) for key in keys)
    held = app.press("da" * 50 + "d")
    yield "101 pans at once", in_full(held)


def tab_draws(app, _):
    for digit, tab in zip("234567809", TABS, strict=True):
        yield tab, in_full(app.press(digit))


def in_full(press):
    return replace(press, answer_ms=press.settled_ms)


def compare(starter, script, bench):
    sizes = (1000, bench.size(1_000_000, 10_000))
    starts = {tasks: starter(bench, tasks) for tasks in sizes}
    presses, peak_mib = defaultdict(lambda: defaultdict(list)), dict.fromkeys(sizes, 0)

    def play(tasks):
        with starts[tasks]() as app:
            app.wait_for(FIRST_SCREEN)
            app.settle()
            played = list(script(app, tasks))
            peak_mib[tasks] = max(peak_mib[tasks], app.peak_mib)
            return played

    play(sizes[0])  # Compiles the bytecode of every page on the way.
    for tasks in sizes * bench.repeats:
        for label, press in play(tasks):
            presses[label][tasks].append(press)
    for label, by_size in presses.items():
        small, large = map(medians, by_size.values())
        ratio = large.answer_ms / small.answer_ms
        target = ""
        if label.startswith(SAME_SPEED):
            target = verdict("must 1.5x", ratio <= 1.5)
        elif label in ARRANGING:
            target = verdict("aim 150 ms", large.answer_ms <= 150)
        times = f"{small.answer_ms:.1f}", f"{large.answer_ms:.1f}", f"{ratio:.2f}x", f"{large.settled_ms:.0f}"
        yield label, *times, f"{small.bytes / 1000:.1f}", f"{large.bytes / 1000:.1f}", target
    yield "peak memory", *(f"{mib:,.0f} MiB" for mib in peak_mib.values())


ROWS = {
    "launches": partial(compare, with_one_operator, table_keys),
    "timeline": partial(compare, with_host_spans, timeline_moves),
    "tabs": partial(compare, with_real_rows, tab_draws),
    "tabs-host-spans": partial(compare, with_host_spans, tab_draws),
}
