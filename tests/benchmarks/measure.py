"""Times whole processes, on a pipe or a pseudo-terminal. A *side* is a function that runs once and gives a `Sample`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.support.terminal import OPSCOPE, Terminal

QUIET_S = 0.3
FIRST_SCREEN = "idle"
"""The last line of the Overview's time split."""


class RowFailed(Exception):
    """The row's figures would mean nothing."""


@dataclass(frozen=True)
class Sample:
    wall_s: float
    cpu_s: float
    peak_mib: float
    output: str = ""

    @property
    def cells(self):
        return f"{self.wall_s:.2f}", f"{self.cpu_s:.2f}", f"{self.peak_mib:,.0f}"


@dataclass(frozen=True)
class Press:
    answer_ms: float
    settled_ms: float
    bytes: int


def medians(samples):
    """The median of each figure, with the last sample's text."""
    columns = zip(*(vars(sample).values() for sample in samples), strict=True)
    return type(samples[0])(*(column[-1] if isinstance(column[0], str) else median(column) for column in columns))


def verdict(target, met):
    return f"{target}: {'met' if met else '**missed**'}"


@dataclass(frozen=True)
class Bench:
    work: Path
    repeats: int
    quick: bool
    peers: dict[str, Path | None]

    @property
    def scratch(self):
        """Caches, copies and output, removed after each row."""
        return self.work / f"scratch-{os.getpid()}"

    def size(self, full, quick):
        return quick if self.quick else full

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def environment(self, cache=None):
        """Default settings, and bytecode that is kept, as after an install. None removes a variable."""
        return {
            "PYTHONDONTWRITEBYTECODE": None,
            "PYTHONPYCACHEPREFIX": str(self.work / "bytecode"),
            "OPSCOPE_CONFIG": None,
            "OPSCOPE_CACHE_DIR": cache and str(cache),
            "COLORTERM": "truecolor",
            **dict.fromkeys(("TMPDIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME"), str(self.scratch)),
        }

    def run(self, *command, cache=None):
        command, result = list(map(str, command)), self.scratch / "result"
        done = subprocess.run(
            [sys.executable, "-IS", Path(__file__).with_name("launch.py"), result, *command],
            env={name: value for name, value in (os.environ | self.environment(cache)).items() if value is not None},
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        status, wall_s, cpu_s, peak_kib = map(float, [1] * 4 if done.returncode else result.read_text().split())
        if status:
            raise RowFailed(f"{shlex.join(command)} failed:\n{done.stderr[-2000:]}")
        return Sample(wall_s, cpu_s, peak_kib / 1024, done.stdout)

    def in_turn(self, *sides):
        """Each side's medians. A first, untimed round compiles bytecode and brings the files into memory."""
        rounds = [[side() for side in sides] for _ in range(1 + self.repeats)]
        return [medians(samples) for samples in zip(*rounds[1:], strict=True)]


class Opscope:
    """A side with a cache of its own, which is emptied before each cold run."""

    def __init__(self, bench, *args, cold, program=OPSCOPE):
        self.bench, self.args, self.cold, self.program = bench, args, cold, program
        self.cache = bench.new_folder()

    def __call__(self):
        if self.cold:
            shutil.rmtree(self.cache)
            self.cache.mkdir()
        entries = set(self.cache.glob("entry-*"))
        sample = self.once()
        if entries and entries != set(self.cache.glob("entry-*")):
            raise RowFailed("A warm run filled the cache again. Did the engine's code change meanwhile?")
        return sample

    def once(self):
        return self.bench.run(self.program, *self.args, cache=self.cache)

    def ask(self, *args):
        """A command's JSON, from the cache that the timed runs left."""
        return json.loads(self.bench.run(OPSCOPE, *args, "--format", "json", cache=self.cache).output)


class FirstScreen(Opscope):
    """From starting the app to its time split."""

    def once(self):
        if not self.cold and not any(self.cache.iterdir()):
            self.bench.run(OPSCOPE, "index", *self.args, cache=self.cache)
        started_s = time.perf_counter()
        with App(self.bench, *self.args, cache=self.cache) as app:
            app.wait_for(FIRST_SCREEN)
            return Sample(app.received_s - started_s, app.cpu_s, app.peak_mib)


class App(Terminal):
    def __init__(self, bench, *args, cache=None, program=OPSCOPE):
        super().__init__(*args, size=(200, 50), env=bench.environment(cache), program=program)
        self.received_s = time.perf_counter()

    @property
    def cpu_s(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_mib(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def read(self, wait_s):
        if chunk := super().read(wait_s):
            self.received_s = time.perf_counter()
        return chunk

    def settle(self):
        """Wait until it neither draws nor works: a busy worker is silent too."""
        while True:
            cpu_s = self.cpu_s
            if not self.read(QUIET_S) and self.cpu_s - cpu_s < 0.015:
                return

    def press(self, keys, until="."):
        """The answer is the first text that matches `until`."""
        self.received, started_s = b"", time.perf_counter()
        self.send(keys)
        self.wait_until(lambda: re.search(until, self.text))
        answer_s = self.received_s
        self.settle()
        if "This view failed" in self.text:
            raise RowFailed(f"A view failed after {keys!r}:\n{self.text[-2000:]}")
        return Press((answer_s - started_s) * 1000, (self.received_s - started_s) * 1000, len(self.received))
