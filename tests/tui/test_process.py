"""The real program, as a process: signals, terminals, pipes and a machine that lets it down."""

import gzip
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from subprocess import PIPE

import pytest

from opscope_engine import open_profile
from opscope_engine.synthetic import JobSpec, write_job
from opscope_tui.cli import tuning
from tests.support.kernels import STEP, write_kernels
from tests.support.terminal import OPSCOPE, PATIENCE_S, Terminal, heed_signals

LEAVE_ALTERNATE_SCREEN, SHOW_CURSOR = b"\x1b[?1049l", b"\x1b[?25h"
ENDLESS_QUERY = "SELECT max(hash(range)) FROM range(1000000000000000)"
LONG_TASKS = 100_000


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_kernels(tmp_path_factory.mktemp("small") / "kernels.csv")


@pytest.fixture(scope="module")
def long_table(tmp_path_factory):
    return write_kernels(tmp_path_factory.mktemp("long") / "kernels.csv", STEP * 100, steps=LONG_TASKS // 500)


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    """The temporary folder and the cache of the program under test."""
    for name, folder in {"TMPDIR": "temp", "OPSCOPE_CACHE_DIR": "cache"}.items():
        (tmp_path / folder).mkdir()
        monkeypatch.setenv(name, str(tmp_path / folder))
    monkeypatch.delenv("OPSCOPE_DEBUG")
    return tmp_path / "temp", tmp_path / "cache"


_started = []


def start(*args, **options):
    _started.append(subprocess.Popen([OPSCOPE, *args], stdout=PIPE, stderr=PIPE, text=True, **options))
    return _started[-1]


@pytest.fixture(autouse=True)
def no_process_outlives_its_test():
    """One that a failed test left in an endless query would keep a core busy."""
    yield
    while _started:
        with _started.pop() as process:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.003)


def count_tasks(path):
    with open_profile(path) as profile:
        return profile.select().value("SELECT count(*) FROM tasks")


def has_ended_alone(process):
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    return True


@pytest.mark.parametrize("how", ["ctrl+c", "SIGTERM", "hang-up"])
def test_the_app_ends_cleanly_in_the_middle_of_a_query(table, places, how):
    with Terminal(table, "--no-cache") as terminal:
        terminal.wait_for("exposed comm")
        terminal.send("9")
        terminal.wait_for("esc leave")
        terminal.send(ENDLESS_QUERY + "\r")
        terminal.wait_for("Running")
        {
            "ctrl+c": lambda: terminal.send("\x03"),
            "SIGTERM": terminal.process.terminate,
            "hang-up": terminal.hang_up,
        }[how]()
        terminal.wait_for_exit()
        assert has_ended_alone(terminal.process) and not list(places[0].iterdir())
        if how != "hang-up":
            assert terminal.modes == terminal.modes_before and "Traceback" not in terminal.text
            assert LEAVE_ALTERNATE_SCREEN in terminal.received[-400:] and SHOW_CURSOR in terminal.received[-400:]


def test_the_environment_stays_as_it_is_once_a_thread_runs(table):
    script = """
import os, sys
def watch(event, args):
    if event in ("os.putenv", "os.unsetenv") and "opscope_engine.store.instances" in sys.modules:
        os._exit(99)
sys.addaudithook(watch)
from opscope_tui.cli import main
main()"""
    untuned = dict.fromkeys(tuning._ENVIRONMENT)
    with Terminal("-c", script, table, program=sys.executable, env=untuned) as terminal:
        terminal.wait_until(lambda: "exposed comm" in terminal.text or terminal.process.poll() is not None)
        terminal.send("q")
        assert terminal.wait_for_exit() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_command_stops_on_a_signal_and_leaves_nothing(long_table, places, number):
    temp, cache = places
    process = start("sql", long_table, ENDLESS_QUERY, start_new_session=True, preexec_fn=heed_signals)
    wait_until(lambda: list(cache.iterdir()))
    process.send_signal(number)
    assert process.communicate(timeout=PATIENCE_S) == ("", "") and process.returncode == 128 + number
    assert has_ended_alone(process) and not list(temp.iterdir()) and not list(cache.glob("unfinished*"))


def test_a_running_query_stops_on_a_signal(table, places):
    process = start("sql", table, ENDLESS_QUERY)
    wait_until(lambda: list(places[1].glob("entry*")))
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.terminate()
    assert process.communicate(timeout=PATIENCE_S) == ("", "")


@pytest.mark.parametrize("moment", ["unfinished*", "unfinished*/tasks.parquet", "entry*"])
def test_the_run_after_a_kill_is_right(long_table, places, moment):
    _, cache = places
    before = long_table.stat()
    process = start("sql", long_table, ENDLESS_QUERY)
    wait_until(lambda: list(cache.glob(moment)) or list(cache.glob("entry*")))
    process.kill()
    process.communicate()
    assert count_tasks(long_table) == LONG_TASKS
    assert list(long_table.parent.iterdir()) == [long_table] and long_table.stat().st_mtime_ns == before.st_mtime_ns


def test_two_processes_on_one_profile(long_table, places):
    both = [start("report", long_table, "--format", "json", "--step", "7") for _ in range(2)]
    first, second = (process.communicate()[0] for process in both)
    assert first == second and json.loads(first)["devices"][0]["compute_tasks"] == 400
    assert len(list(places[1].iterdir())) == 1


def test_a_full_disk_is_a_clear_error_and_the_next_run_is_right(long_table, places):
    def no_room():
        """Python would leave bytecode that is cut short, for every later process."""
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    process = start("report", long_table, preexec_fn=no_room, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    _, err = process.communicate()
    assert process.returncode == 2 and "Cannot write to" in err and "Traceback" not in err
    assert not [path for place in places for path in place.iterdir()]
    assert count_tasks(long_table) == LONG_TASKS


@pytest.mark.parametrize("form", ["csv", "table"])
def test_a_closed_pipe_ends_the_command_quietly(table, form):
    process = start("sql", table, "FROM range(50000)", "--format", form)
    assert "range" in process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize(
    ("args", "status"),
    [(["--help"], 0), (["index", "TABLE"], 0), (["ops", "TABLE"], 0), (["ops", "nowhere"], 2), (["ops", "--no"], 2)],
)
def test_a_pipe_that_closes_on_both_outputs_changes_no_status(table, args, status):
    reading, writing = os.pipe()
    os.close(reading)
    args = [table if arg == "TABLE" else arg for arg in args]
    assert subprocess.run([OPSCOPE, *args], stdout=writing, stderr=writing).returncode == status
    os.close(writing)


def test_an_ignored_hang_up_stays_ignored(long_table, places):
    process = start("index", long_table, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    wait_until(lambda: process.send_signal(signal.SIGHUP) or process.poll() is not None)
    assert process.returncode == 0 and "1 capture in the cache" in process.communicate()[0]


def test_the_app_draws_on_the_terminal_when_stderr_is_a_log(table, tmp_path):
    with (tmp_path / "log").open("w") as log, Terminal(table, stderr=log) as terminal:
        terminal.wait_until(lambda: "exposed comm" in terminal.text or (tmp_path / "log").read_text())
        terminal.send("q")
        assert terminal.wait_for_exit() == 0 and (tmp_path / "log").read_text() == ""


def test_with_no_terminal_the_report_is_printed(table):
    assert "Top operators" in start(table, stdin=subprocess.DEVNULL).communicate()[0]


def test_a_bad_path_leaves_the_app_with_one_message(tmp_path):
    with Terminal(tmp_path / "nowhere") as terminal:
        assert terminal.wait_for_exit() == 2
        assert b"no such file" in terminal.received.rpartition(LEAVE_ALTERNATE_SCREEN)[2]


@pytest.mark.parametrize(
    ("env", "only_ascii", "colours"),
    [
        ({}, False, "many"),
        ({"LC_ALL": None, "LC_CTYPE": None, "LANG": "C"}, True, "many"),
        ({"TERM": "linux"}, True, "sixteen"),
        ({"TERM": "screen"}, False, "sixteen"),
        ({"NO_COLOR": "1"}, False, "none"),
    ],
)
def test_terminals(table, env, only_ascii, colours):
    shared_cache = {"OPSCOPE_CACHE_DIR": str(table.parent.with_suffix(".cache"))}
    with Terminal(table, env={"COLORTERM": None} | shared_cache | env) as terminal:
        terminal.wait_for("exposed comm")
        terminal.send("?")
        terminal.wait_for("Everywhere")
    styles = set(re.findall(rb"\x1b\[([\d;]*)m", terminal.received))
    many = any(re.search(rb"[34]8;[25];", style) for style in styles)
    sixteen = any(re.search(rb"\b[349][0-7]\b", style) for style in styles)
    assert terminal.received.isascii() == only_ascii
    assert ("many" if many else "sixteen" if sixteen else "none") == colours
    assert any(b"7" in style.split(b";") for style in styles), "the cursor is in reverse video"


def test_no_command_opens_a_socket(tmp_path):
    job = write_job(tmp_path / "job", JobSpec(ranks=2, steps=1, layers=1))
    script = f"""
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
from opscope_tui.cli import run
commands = ["report"], ["ops"], ["timeline"], ["index"], ["export", {str(tmp_path / "out.json")!r}]
sys.exit(max(run([name, {str(job)!r}, *rest]) for name, *rest in commands))"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("words", "offered"),
    [("opscope re", "plain,report"), ("opscope ops --by s", "plain,shape"), ("opscope ./", "file,./")],
)
def test_shell_completion(words, offered):
    asked = {"_OPSCOPE_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(len(words.split()) - 1)}
    assert offered in start(env=os.environ | asked).communicate()[0].splitlines()


def write_huge_event(path):
    path.write_text('[{"ph":"X","ts":1,"dur":1,"name":"' + "x" * (100 << 20) + '"}]')


def write_bomb(path):
    """8 GiB of sound events, as one gzip member many times over."""
    event = b'{"ph":"X","ts":1,"dur":1,"name":"a"},'.ljust(4096)
    path.write_bytes(gzip.compress(b'{"traceEvents":[') + gzip.compress(event * 4096) * 512)


def write_endless_nesting(path):
    path.write_text('[{"ph":"X","ts":1,"dur":1,"name":"a","args":{"x":' + "[" * 5_000_000)


@pytest.mark.parametrize(
    ("write", "cause"), [(write_huge_event, "64 MiB"), (write_bomb, "npack"), (write_endless_nesting, "too deeply")]
)
def test_input_past_a_limit_is_refused_within_a_cap_on_memory_and_time(tmp_path, write, cause):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    write(tmp_path / "trace.json")
    process = start("report", tmp_path / "trace.json", "--threads", "2", preexec_fn=cap)
    _, err = process.communicate()
    assert process.returncode == 2 and "trace.json" in err and cause in err, err
