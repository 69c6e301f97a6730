"""The app shows the first rank's device stage at once, and the rest fills in under the user."""

import asyncio
import signal
import subprocess
import sys
import threading

import pytest

from opscope_engine import Options, ProfileError, find_runs
from opscope_engine.core.jobs import current_job
from opscope_engine.domain.captures import Stage
from opscope_engine.query.staged import open_in_stages
from opscope_tui.settings import Settings
from tests.support import chrome
from tests.support.driving import driving, opscope
from tests.support.stages import staged_reading, write_kineto_job

STAGES = [(0, Stage.DEVICE), (0, Stage.HOST), (1, Stage.HOST)]
"""In the order in which a job of two ranks is read."""


class Gates:
    """Holds up the reading of each stage until the test lets it through."""

    def __init__(self, monkeypatch, held=STAGES[1:]):
        self.closed = {stage: threading.Event() for stage in held}
        self.reached, self.failing = set(), set()
        self.read = staged_reading(monkeypatch, self._wait)

    def _wait(self, capture):
        stage = capture.rank, capture.stage
        self.reached.add(stage)
        while stage in self.closed and not self.closed[stage].wait(0.02):
            current_job().check()
        if stage in self.failing:
            raise ProfileError(f"{capture.path}: the disk fell off.")

    def open(self, *stages):
        for stage in stages or self.closed:
            self.closed[stage].set()


async def until(app, condition):
    """Work that is held up never settles, so wait for what the screen should come to."""
    async with asyncio.timeout(20):
        while not (condition() if callable(condition) else condition in app.text):
            await asyncio.sleep(0.02)
    return app.text


@pytest.fixture
def job(tmp_path):
    return write_kineto_job(tmp_path / "job")


@pytest.fixture
def options(tmp_path):
    return Options(cache_dir=tmp_path / "cache", threads=1)


async def test_the_first_screen_says_what_may_change_and_fills_in_under_the_cursor(job, options, monkeypatch):
    gates = Gates(monkeypatch)
    async with driving(job, settle=False, options=options) as app:
        text = await until(app, "reading the rest")
        assert "rank 0 of 2" in text and "the split may still change" in text and "not captured" not in text
        app.send("Ij")
        await until(app, lambda: app.top.grid.cursor == 1)
        row = app.row["op_type"]
        gates.open(STAGES[1])
        await until(app, "1 more rank, so the findings may still change")
        gates.open()
        await until(app, lambda: "reading" not in app.text)
        await app.settle()
        assert (app.top.grid.cursor, app.row["op_type"], app.top.grid.table.ordering.descending) == (1, row, False)
        assert gates.read == STAGES


async def test_a_tab_that_lacks_its_stage_says_so_and_fills_in(job, options, monkeypatch):
    gates = Gates(monkeypatch)
    async with driving(job, settle=False, options=options) as app:
        await until(app, "reading the rest")
        app.send("4")
        await until(app, "This needs the rest of the capture")
        gates.open(STAGES[1])
        await until(app, "stream 7")
        timeline = app.top
        app.send("6")
        await until(app, "This is rank 0 alone, until the other ranks are read")
        app.send("7")
        await until(app, "This needs every rank")
        gates.open()
        await until(app, lambda: getattr(app.top, "grid", None) is not None)
        await app.press("4")
        assert app.top is timeline


async def test_typing_and_drilling_in_are_not_interrupted(job, options, monkeypatch):
    gates = Gates(monkeypatch)
    async with driving(job, settle=False, options=options) as app:
        await until(app, "reading the rest")
        app.send("2/ge")
        await until(app, lambda: getattr(app.app.focused, "value", "") == "ge")
        gates.open()
        await app.settle()
        await app.type("mm\r")
        assert app.top.grid.table.search == "gemm" and "Input shapes" in await app.press("b", "b")


async def test_o_on_a_page_of_the_device_stage_finds_its_task(job, options, monkeypatch):
    gates = Gates(monkeypatch)
    async with driving(job, settle=False, options=options) as app:
        await until(app, "reading the rest")
        app.send("2\r")
        await until(app, " › ")
        gates.open()
        await app.settle()
        assert "stream 8" in await app.press("o") and app.app.workspace.pane.tab.name == "Timeline"


async def test_a_rank_that_is_asked_for_is_read_first(tmp_path, options, monkeypatch):
    gates = Gates(monkeypatch, [(rank, Stage.HOST) for rank in range(3)])
    async with driving(write_kineto_job(tmp_path / "job", ranks=3), settle=False, options=options) as app:
        await until(app, lambda: (0, Stage.HOST) in gates.reached)
        app.send("r")
        await until(app, "not read yet")
        app.send("G\r")
        await until(app, "rank 2 of 3")
        assert gates.read == [(0, Stage.DEVICE), (2, Stage.DEVICE)]
        gates.open()
        await until(app, lambda: "reading" not in app.text)
        assert "rank 2 of 3" in await app.settle() and app.app.workspace.selection.profile.stage is Stage.JOB


@pytest.mark.parametrize("done", range(len(STAGES)))
async def test_quitting_in_any_stage_keeps_what_is_done(done, job, options, monkeypatch):
    gates = Gates(monkeypatch, STAGES[done:])
    async with driving(job, settle=False, options=options) as app:
        await until(app, lambda: STAGES[done] in gates.reached)
        app.send("q")
        await until(app, lambda: app.app.return_code is not None)
    assert app.app.return_code == 0
    gates.open()
    list(open_in_stages(find_runs(job)[0], options))
    assert gates.read == STAGES and not list(options.cache_dir.glob("unfinished-*"))


@pytest.mark.parametrize("failing", STAGES)
async def test_a_rank_that_fails_in_any_stage_is_reported_and_the_rest_opens(failing, job, options, monkeypatch):
    gates = Gates(monkeypatch, held=[])
    gates.failing = {failing}
    async with driving(job, options=options) as app:
        ranks = [device.rank for device in app.app.workspace.selection.profile.devices]
        assert ranks == [rank for rank in (0, 1) if (rank, Stage.HOST) != failing]
        assert ("Left out" in app.text) == (len(ranks) == 1) and "reading" not in app.text


KILLED = """
import os, signal, sys
import pytest
from opscope_engine import Options, find_runs
from opscope_engine.ingest import pipeline
from opscope_engine.query.staged import open_in_stages
from tests.support.stages import staged_reading

read = staged_reading(pytest.MonkeyPatch())
summarise = pipeline.summarise_devices
pipeline.summarise_devices = lambda *args: (
    os.kill(os.getpid(), signal.SIGKILL) if len(read) > int(sys.argv[2]) else summarise(*args))
list(open_in_stages(find_runs(sys.argv[1])[0], Options(threads=1)))
"""


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    job = write_kineto_job(tmp_path_factory.mktemp("killed") / "job")
    return job, opscope("report", job, "--no-cache").out


@pytest.mark.parametrize("done", range(len(STAGES)))
def test_a_kill_in_any_stage_changes_no_later_answer(done, undisturbed, tmp_path, monkeypatch):
    job, report = undisturbed
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert subprocess.run([sys.executable, "-c", KILLED, job, str(done)]).returncode == -signal.SIGKILL
    assert len(list((tmp_path / "cache").glob("entry-*"))) == done
    assert opscope("report", job).out == report


async def test_reloading_finds_new_and_changed_captures_and_keeps_the_place(job):
    late = (job / "rank1.json").rename(job.parent / "late.json")
    async with driving(job) as app:
        await app.press("2", "j")
        row = app.row["op_type"]
        assert "No capture is new or has changed" in await app.press("R")
        late.rename(job / "rank1.json")
        await app.press("R")
        assert len(app.app.workspace.selection.profile.devices) == 2
        events = [*chrome.training_step(), chrome.kernel("longest", 200, 900)]
        chrome.write_trace(job / "rank0.json", events, distributedInfo={"rank": 0, "world_size": 2})
        assert "longest" in await app.press("R")
        assert (app.app.workspace.tab, app.row["op_type"], app.top.grid.cursor) == (1, row, 2)


@pytest.mark.parametrize(
    ("waiting", "keys", "quits"), [("2j\rR", {}, True), ("2/", {}, False), ("2t", {"search": "t"}, False)]
)
async def test_q_passes_the_keys_that_wait_unless_it_may_be_text(job, options, monkeypatch, waiting, keys, quits):
    gates = Gates(monkeypatch, STAGES[:1])
    monkeypatch.setattr("opscope_tui.type_ahead._PATIENCE_S", 0)
    async with driving(job, settle=False, options=options, settings=Settings(keys=keys)) as app:
        await until(app, lambda: app.app.type_ahead._out_of_patience)
        app.send(waiting + "q")
        if quits:
            await until(app, lambda: app.app.return_code == 0)
        else:
            await until(app, lambda: len(app.app.type_ahead._held) == 3)
            gates.open()
            await until(app, "No rows match")


async def test_the_progress_of_two_runs_says_which_is_being_read(tmp_path, options, monkeypatch):
    base, new = write_kineto_job(tmp_path / "base"), write_kineto_job(tmp_path / "new", ranks=3)
    gates = Gates(monkeypatch, [(0, Stage.HOST), (2, Stage.HOST)])
    async with driving(base, new, settle=False, options=options) as app:
        assert "0 of 2" in await until(app, "Base run: Indexing")
        gates.open((0, Stage.HOST))
        assert "New run: Indexing" in await until(app, "2 of 3")
        gates.open()
        await until(app, "1 Diff")


async def test_reloading_restarts_a_stage_only_if_a_capture_has_changed(job, options, monkeypatch):
    gates = Gates(monkeypatch)
    async with driving(job, settle=False, options=options) as app:
        await until(app, lambda: STAGES[1] in gates.reached)
        loading = app.app.workspace._loading
        app.send("R")
        await until(app, "No capture is new or has changed")
        assert not loading.job.cancelled
        chrome.write_trace(job / "rank1.json", chrome.training_step(), distributedInfo={"rank": 1, "world_size": 2})
        app.send("R")
        await until(app, lambda: loading.job.cancelled)
        gates.open()
        await until(app, lambda: app.app.workspace.selection.profile.stage is Stage.JOB)


async def test_the_stages_go_on_after_a_rank_that_was_put_first_fails(job, options, monkeypatch):
    gates = Gates(monkeypatch)
    gates.failing |= {(1, Stage.DEVICE), (1, Stage.HOST)}
    async with driving(job, settle=False, options=options) as app:
        await until(app, lambda: STAGES[1] in gates.reached)
        app.send("rj\r")
        await until(app, lambda: (1, Stage.DEVICE) in gates.reached)
        gates.open()
        await until(app, lambda: app.app.workspace.selection.profile.stage is Stage.JOB)
        assert "the disk fell off" in app.app.workspace.selection.profile.notes[0]


async def test_a_first_look_is_not_left_on_screen_when_its_changed_files_fail(job, options, monkeypatch):
    gates = Gates(monkeypatch)
    async with driving(job, settle=False, options=options) as app:
        await until(app, lambda: STAGES[1] in gates.reached)
        loading = app.app.workspace._loading
        for rank in (0, 1):
            chrome.write_trace(job / f"rank{rank}.json", [], distributedInfo={"rank": rank, "world_size": 2})
        app.send("R")
        await until(app, lambda: loading.job.cancelled)
        gates.open()
        await until(app, lambda: app.app.return_code == 2)
