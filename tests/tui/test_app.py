import csv
import threading

import pytest

from opscope_engine import open_profile
from opscope_engine.core.jobs import current_job
from opscope_engine.store.database import Queries
from opscope_themes import read_themes
from opscope_tui.settings import Settings, read_settings
from opscope_tui.widgets.console import QueryHistory
from tests.support.driving import driving
from tests.support.kernels import EPOCH_US, STEP, write_kernels, write_ranks
from tests.support.staged import staged_profile, task


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_ranks(tmp_path_factory.mktemp("app") / "job")


@pytest.fixture(scope="module")
def profile(job):
    return open_profile(job)


def column(app, key):
    return [row[key] for row in app.top.grid.table]


async def test_enter_drills_from_a_type_to_one_task_and_esc_returns_to_the_same_rows(profile):
    async with driving(profile) as app:
        await app.press("2", "enter", "j")
        assert app.row["input_shapes"] == "8,64;64,8"
        await app.press("enter", "j")
        launch = app.row
        screen = await app.press("enter")
        assert "[8,64]" in screen and "80.0% ◀ limit" in screen and "memory bound 4" in screen
        await app.press("escape")
        assert app.row == launch
        await app.press("escape")
        assert app.row["input_shapes"] == "8,64;64,8"
        await app.press("b")
        assert column(app, "name") == ["mm_a", "mm_b"]
        assert "Durations" in await app.press("escape")


async def test_moving_through_a_long_table():
    profile = staged_profile([task(f"op{n}", 1000 * n, 1000 - n) for n in range(700)])
    async with driving(profile) as app:
        await app.press("2")
        for keys, name in [("j", 1), ("down", 2), ("k", 1), ("up", 0), ("G", 699), ("g", 0), ("end", 699), ("home", 0)]:
            assert f"op{name} " in await app.press(keys) and app.row["op_type"] == f"op{name}"
        await app.press("pagedown")
        assert app.top.grid.cursor > 5
        await app.press("pageup")
        assert app.top.grid.cursor == 0
        assert "Count" not in await app.press("l", "right")
        assert "Count" in await app.press("h", "left")


async def test_sorting_filtering_regrouping_and_columns(profile):
    async with driving(profile) as app:
        assert "Count▼" in await app.press("2", "<")
        await app.press("<")
        assert column(app, "op_type") == ["Add", "Cast", "MatMul", "hcom_allReduce_"]
        await app.press(">", ">", "I")
        assert column(app, "total_ns") == [100_000, 300_000, 500_000, 1_000_000]

        await app.press("/")
        await app.type("q2?")
        assert "No rows match" in app.text
        await app.press("escape", "/")
        await app.type("MAT")
        await app.press("enter")
        assert column(app, "op_type") == ["MatMul"]
        await app.press("escape", "b")
        assert len(column(app, "name")) == 5

        await app.press("c", "/")
        await app.type("aiv_vec")
        assert "[x]" in await app.press("enter", "space")
        assert "aiv_vec_ratio" in await app.press("q")


async def test_each_bound_class_lists_its_operators(profile):
    async with driving(profile) as app:
        assert "57% of 1.400 ms is cube-bound" in await app.press("3")
        found = {}
        for _ in range(4):
            bound = app.row["bound"]
            await app.press("enter")
            found[bound] = column(app, "op_type")
            await app.press("escape", "j")
        assert found == {"cube": ["MatMul"], "vector": ["Add"], "mte": ["MatMul"], "scalar": ["Cast"]}


async def test_o_shows_a_task_on_the_timeline_and_esc_comes_back(profile):
    async with driving(profile) as app:
        assert "add" in await app.press("2", "j", "j", "o")
        assert app.app.workspace.pane.tab.name == "Timeline"
        await app.press("escape")
        assert app.row["op_type"] == "Add"


async def test_the_rank_and_step_pickers_change_every_tab(profile):
    async with driving(profile) as app:
        assert "Step 1.000 ms" in await app.press("t", "G", "enter")
        assert "rank 1 of 2 · step 2 of 2" in await app.press("r", "j", "enter")
        await app.press("2")
        assert app.row["count"] == 2
        await app.press("t", "g", "enter")
        assert app.row["count"] == 4


async def test_several_runs_are_offered(tmp_path, monkeypatch):
    write_kernels(tmp_path / "older.csv")
    write_kernels(tmp_path / "newer.csv", steps=3, start_us=EPOCH_US + 10**9)
    monkeypatch.chdir(tmp_path)
    async with driving() as app:
        assert "Choose a run" in app.text
        assert "newer.csv · Ascend · 3 steps" in await app.press("enter")
        assert "older.csv · Ascend · 2 steps" in await app.press("R", "j", "enter")


async def test_two_runs_open_as_a_diff_and_x_switches(tmp_path):
    base = write_kernels(tmp_path / "base.csv", steps=1)
    slow = write_kernels(tmp_path / "slow.csv", [*STEP[:-1], (*STEP[-1][:4], 150, *STEP[-1][5:])], steps=1)
    async with driving(base, slow) as app:
        assert "1 Diff" in app.text and "10.0% slower" in app.text and app.row["operator"] == "Cast"
        assert "Cast 64" in await app.press("enter")
        assert "by name" in await app.press("escape", "b")
        assert "all_reduce" in await app.press("v")
        assert "new: slow.csv" in await app.press("2") and 150_000 in column(app, "max_ns")
        assert "base: base.csv" in await app.press("x") and 50_000 in column(app, "max_ns")


async def test_the_sql_console(profile):
    async with driving(profile) as app:
        assert "tasks         rank, device" in await app.press("9")
        await app.type("select 6*7 q")
        assert "42" in await app.press("enter")
        await app.press("ctrl+u")
        await app.type("from nope")
        assert "nope does not exist" in await app.press("enter")
        assert "select 6*7 q" in await app.press("up")
        await app.press("down", "ctrl+u")
        await app.type("from tasks where rank=1")
        await app.press("enter", "escape", "o")
        assert app.app.workspace.pane.tab.name == "Timeline" and "rank 1 of 2" in app.text
        await app.press("escape", "i")
        assert "rank=17" in await app.type("7")
        assert "Meaning" in await app.press("escape", "v")


async def test_esc_cancels_a_long_query(profile):
    async with driving(profile) as app:
        await app.press("9")
        app.app.focused.value = "SELECT max(hash(range)) FROM range(1000000000000000)"
        app.send("\r")
        assert "Cancelled" in await app.press("escape")


async def test_loading_can_be_cancelled(job, monkeypatch):
    stopped = threading.Event()

    def slow_open(_):
        with current_job().interruptible(stopped.set):
            stopped.wait(60)
        yield

    monkeypatch.setattr("opscope_tui.app.open_requested", slow_open)
    async with driving(job, settle=False) as app:
        await app.pilot.pause()
        assert "Opening" in app.text and "esc cancel" in app.text
        await app.press("escape")
    assert stopped.wait(60) and app.app.return_code == 0


async def test_copy_and_export(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with driving(job) as app:
        await app.press("2", "y")
        assert app.app.clipboard.startswith("MatMul\t4\t1000000\t")
        target = tmp_path / "opscope-ops.csv"
        target.write_text("mine")
        assert "exists already" in await app.press("e", "enter")
        await app.press("n", "enter")
        assert target.read_text() == "mine"
        await app.press("e", "enter", "y", "enter")
        assert next(csv.DictReader(target.read_text().splitlines()))["total_ns"] == "1000000"


async def test_help_the_palette_and_quit(profile):
    async with driving(profile) as app:
        assert "drill in" in await app.press("?")
        await app.press("escape", "ctrl+p")
        await app.type("theme light")
        await app.press("enter")
        assert app.app.theme == "light"
        await app.press("ctrl+p")
        await app.type("capture")
        assert "Not captured" in await app.press("enter")
        await app.pilot.press("q")
    assert app.app.return_code == 0


async def test_the_mouse_works(profile):
    async with driving(profile) as app:
        await app.pilot.click("TabBar", offset=(13, 0))
        await app.settle()
        await app.pilot.click(app.top.grid, offset=(2, 3))
        assert app.row["op_type"] == "Add"
        await app.pilot.click(app.top.grid, offset=(2, 0))
        assert "Type▲" in await app.settle()


async def test_a_failing_analysis_stays_in_its_tab(job, monkeypatch):
    monkeypatch.setattr("opscope_tui.tabs.bounds.bound_summary", lambda _: 1 / 0)
    async with driving(job) as app:
        assert "This view failed. ZeroDivisionError" in await app.press("3")
        assert "MatMul" in await app.press("2")


async def test_an_empty_tab_gives_the_setting_ready_to_copy():
    async with driving(staged_profile([task("a", 0, 5)])) as app:
        assert "No counters were recorded" in await app.press("3")
        await app.press("y")
        assert app.app.clipboard.endswith("AiCMetrics.PipeUtilization)")


async def test_resizing_and_a_terminal_that_is_too_small(profile):
    async with driving(profile, size=(300, 80)) as app:
        assert "Durations" in app.text
        await app.pilot.resize_terminal(40, 10)
        assert "needs a terminal of" in await app.settle()
        await app.pilot.resize_terminal(80, 24)
        assert "computing for 70% of" in await app.settle()


@pytest.mark.parametrize("exists", [False, True])
def test_the_history_of_queries_is_private(tmp_path, monkeypatch, exists):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    history = tmp_path / "opscope" / "sql_history"
    if exists:
        history.parent.mkdir()
        history.write_text("FROM tasks\n")
        history.chmod(0o644)
    QueryHistory().add("SELECT 1")
    assert history.stat().st_mode & 0o777 == 0o600 and history.read_text().endswith("SELECT 1\n")


async def test_tables_are_fetched_off_the_ui_thread(monkeypatch):
    threads, running = set(), Queries.running
    profile = staged_profile([task(f"op{n}", 10**6 * n, 1000 - n) for n in range(900)])
    monkeypatch.setattr(Queries, "running", lambda *args: threads.add(threading.current_thread()) or running(*args))
    async with driving(profile) as app:
        assert "op899" in await app.type("2G") and "op0 " in await app.type("I" + "G")
        await app.type("9FROM range(100000)\r\x1bGk")
        assert app.top.results.row == {"range": 99998}
        await app.wait_for("99,?990")
        app.top.results.grid.scroll_to(y=50_000, animate=False)
        await app.wait_for("50,?003")
    assert threading.main_thread() not in threads


def test_settings_and_a_theme_of_the_first_release_open_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "opscope" / "themes").mkdir(parents=True)
    (tmp_path / "opscope" / "settings.toml").write_text(
        'theme = "paper"\n[keys]\nquit = "Q"\n[limits]\nthreads = 3\nmemory = "1GB"\ncache = "5GB"\n'
        "[peaks]\nmemory_gb_s = 900"
    )
    (tmp_path / "opscope" / "themes" / "paper.toml").write_text(
        'dark = false\nbackground = "#ffffff"\nforeground = "black"\nsurface = "#eeeeee"\n[roles]\nidle = "bold red"'
    )
    limits = {"threads": 3, "memory_limit_bytes": 1 << 30, "cache_limit_bytes": 5 << 30}
    assert read_settings() == Settings("paper", {"quit": "Q"}, limits | {"peaks": {"memory_gb_s": 900}})
    themes, problems = read_themes(tmp_path / "opscope" / "themes")
    paper = themes["paper"]
    assert (problems, paper.dark, paper.surface.name, str(paper.roles["idle"])) == ([], False, "#eeeeee", "bold red")


async def test_settings_choose_the_theme_and_the_keys(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    themes = tmp_path / "opscope" / "themes"
    themes.mkdir(parents=True)
    (themes / "mine.toml").write_text('[roles]\ncompute = "#123456"')
    (themes / "broken.toml").write_text('background = "no such colour"')
    async with driving(profile, size=(200, 50), settings=Settings("mine", {"regroup": "B"})) as app:
        assert app.app.console.get_style("compute").color.name == "#123456"
        assert any("broken.toml" in note.message for note in app.app._notifications)
        assert "by name" in await app.press("2", "B")
