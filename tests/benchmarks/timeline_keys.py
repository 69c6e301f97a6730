"""Times the timeline's keys in the real app on a pseudo-terminal, on synthetic profiles of several sizes.

    python -m tests.benchmarks.timeline_keys [--size 200x50] [TASKS:SPANS_PER_TASK ...]

Linux only: CPU time and memory come from /proc.
"""

import argparse
import pickle
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

from opscope_engine.options import Options
from opscope_engine.profile import Profile, Scratch
from opscope_engine.readers.contract import Capture, ProfileFile
from opscope_engine.runs import Run
from opscope_engine.store.finish import finish
from opscope_engine.store.parquet import Entry
from opscope_engine.store.staging import Staging
from tests.support.terminal import Terminal

TASKS_PER_STEP = 1000
PERIOD_NS = 40_000
QUIET_S = 0.3
KEYS = {"zoom": "wwwwssss" * 2, "pan": "dddaaa" * 2, "next task": "." * 12, "lane": "kkkjjj" * 2}


def stage(folder, tasks, spans_per_task):
    """Every step is alike, so that the same keys draw the same frames at any size."""
    out = Staging(folder, Options())
    start = f"1700000000000000000 + i * {PERIOD_NS}"
    if spans_per_task:
        out.add(
            "host_spans",
            f"""SELECT 'thread 1' AS thread, if(d = {spans_per_task - 1}, i, NULL) AS key,
                CASE WHEN d = {spans_per_task - 1} THEN 'runtime' WHEN d % 5 < 2 THEN 'python' ELSE 'operator' END
                    AS category,
                'call_' || d || '_' || i % 97 AS name, {start} + d * 500 AS start_ns, 35000 - d * 1000 AS dur_ns
            FROM range({tasks}) tasks(i), range({spans_per_task}) depths(d)""",
        )
    out.add_tasks(f"""
        SELECT 'kernel_' || i % 211 AS name, if(i % 20 = 7, 'communication', 'compute') AS kind,
            if(i % 20 = 7, '9', (i % 2)::VARCHAR) AS stream, i // {TASKS_PER_STEP} AS step, 0 AS wait_ns,
            CASE WHEN i % 50 = 3 THEN 'AI_CPU' WHEN i % 20 != 7 THEN 'AI_CORE' END AS unit,
            {start} + 20000 AS start_ns, if(i % 20 = 7, 300000, 5000 + hash(i % {TASKS_PER_STEP}) % 30000) AS dur_ns
            {", i AS call_key" * bool(spans_per_task)}
        FROM range({tasks}) tasks(i)""")
    (folder / "entry").write_bytes(pickle.dumps(Entry(folder, finish(out))))
    out.connection.close()


def show(folder):
    from opscope_tui.app import OpscopeApp
    from opscope_tui.loading import Opened
    from opscope_tui.request import Request

    run = Run((Capture("synthetic", folder, (("rows", ProfileFile(folder, 0, 0)),)),))
    profile = Profile(run, [pickle.loads((folder / "entry").read_bytes())], (), (), Options(), Scratch())
    with patch("opscope_tui.workspace.open_requested", lambda _: Opened(profile.select())):
        OpscopeApp(Request()).run()


class Session:
    def __init__(self, terminal):
        self.terminal, self.proc = terminal, Path("/proc") / str(terminal.process.pid)

    @property
    def ui_cpu_ms(self):
        return int((self.proc / "schedstat").read_text().split()[0]) / 1e6

    @property
    def peak_mib(self):
        return int(re.search(r"VmHWM:\s*(\d+)", (self.proc / "status").read_text())[1]) // 1024

    def press(self, keys, until=""):
        """Milliseconds to the answer, milliseconds of the UI thread's CPU until all is quiet, and bytes."""
        terminal = self.terminal
        terminal.received, cpu_ms, start = b"", self.ui_cpu_ms, time.perf_counter()
        terminal.send(keys)
        terminal.wait_until(lambda: terminal.received and until in terminal.text)
        wall_ms = (time.perf_counter() - start) * 1000
        while terminal.read(QUIET_S):
            pass
        return wall_ms, self.ui_cpu_ms - cpu_ms, len(terminal.received)

    def report(self, label, keys):
        walls, cpus, sizes = zip(*map(self.press, keys), strict=True)
        print(f"  {label:<22}{median(walls):>8.1f}{median(cpus):>8.1f}{max(cpus):>8.1f}{max(sizes) / 1000:>8.1f}")


def measure(tasks, spans_per_task, size):
    with tempfile.TemporaryDirectory(prefix="opscope-") as scratch:
        stage(Path(scratch), tasks, spans_per_task)
        args = ("-m", __spec__.name, "--show", scratch)
        with Terminal(*args, program=sys.executable, size=size, env={"COLORTERM": "truecolor"}) as terminal:
            terminal.wait_for("exposed comm")
            session = Session(terminal)
            opening_ms, _, first_bytes = session.press("4", until="/cell")
            print(f"{tasks:,} tasks, {tasks * spans_per_task:,} host spans")
            print(f"  {'':<22}{'wall ms':>8}{'CPU ms':>8}{'max CPU':>8}{'max KB':>8}")
            print(f"  {'open the tab':<22}{opening_ms:>8.0f}{'':>16}{first_bytes / 1000:>8.1f}")
            if spans_per_task:
                session.press("[", until="runtime")
                session.press("]", until="kernel_")
                session.press("=")
            session.report("zoom, whole run", KEYS["zoom"])
            middle_ns = (tasks // TASKS_PER_STEP // 2 * TASKS_PER_STEP + 500) * PERIOD_NS
            session.press(f":{middle_ns}ns..{middle_ns + 100 * PERIOD_NS}ns\r")
            for label, keys in KEYS.items():
                session.report(f"{label}, close up", keys)
            session.report("101 pans at once", ["da" * 50 + "d"])
            print(f"  peak memory {session.peak_mib:,} MiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiles", nargs="*", default=["1000:5", "1000000:5"], metavar="TASKS:SPANS_PER_TASK")
    parser.add_argument("--size", default="200x50")
    parser.add_argument("--show", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.show:
        show(options.show)
    else:
        for spec in options.profiles:
            measure(*map(int, spec.split(":")), tuple(map(int, options.size.split("x"))))
