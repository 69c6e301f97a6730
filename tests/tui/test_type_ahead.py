import random
import threading
from unittest.mock import patch

import pytest
from textual.screen import Screen

from opscope_engine import open_profile
from opscope_engine.core.jobs import current_job
from opscope_tui.textual_patches import KeyParser
from tests.support.driving import driving
from tests.support.kernels import write_ranks
from tests.support.monkey import monkey


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_ranks(tmp_path_factory.mktemp("ahead") / "job")


@pytest.fixture(scope="module")
def profile(job):
    return open_profile(job)


@pytest.mark.parametrize(
    "keys",
    ["2\r\r", "2/Mat\r\r", "tj\r", "2>>>>Ijj", "5vvvv", "2\r\x1b3j\r", "4/add\rf", "rj\r2bjo", "\x10Gaps\rj"],
    ids=repr,
)
async def test_a_burst_sent_during_loading_ends_where_slow_typing_does(job, profile, keys):
    async with driving(profile) as app:
        first = app.text
        for key in keys:
            await app.type(key)
        slowly = app.text
    async with driving(job, settle=False) as app:
        assert await app.type(keys) == slowly != first


@pytest.mark.parametrize("keys", ["9FROM range(99)\r\x1bG", "v", "4"], ids=["table", "document", "timeline"])
async def test_a_page_is_laid_out_although_its_size_was_asked_for_first(profile, keys, monkeypatch):
    async with driving(profile, size=(80, 18)) as app:
        usually = await app.type(keys)
    lay_out = Screen._refresh_layout

    def ask_first(screen, *args, **kwargs):
        screen._compositor._full_map_invalidated = True
        _ = screen._compositor.full_map
        lay_out(screen, *args, **kwargs)

    async with driving(profile, size=(80, 18)) as app:
        monkeypatch.setattr(Screen, "_refresh_layout", ask_first)
        assert await app.type(keys) == usually


async def test_a_q_in_text_that_was_typed_ahead_is_text(job):
    async with driving(job, settle=False) as app:
        await app.type("9select 'q1' as seq\r")
        assert list(app.top.results.grid.table) == [{"seq": "q1"}]
        assert "No rows match" in await app.type("\x1b2/q")


async def test_a_digit_leaves_a_page_that_is_slow_to_build_and_esc_drops_the_keys_that_wait_for_it(job):
    def never_ready(_):
        cancelled = threading.Event()
        with current_job().interruptible(cancelled.set):
            cancelled.wait()

    async def shown(text):
        while text not in app.text:
            await app.pilot.pause(0.01)

    with patch("opscope_tui.tabs.timeline.timeline_view", never_ready):
        async with driving(job) as app:
            app.send("43")
            await shown("cube-bound")
            app.send("4jq")
            while not app.app.type_ahead._out_of_patience:
                await app.pilot.pause(0.01)
            app.send("\x1b2")
            await shown("[Operators]")


def test_esc_is_a_key_whatever_follows_it():
    keys = [key.key for key in KeyParser().feed("\x1bb\x1b/\x1b\x1b[A\x1b\r\x1b")]
    assert keys == ["escape", "b", "escape", "slash", "escape", "up", "escape", "enter", "escape"]


@pytest.mark.parametrize("size", [(60, 18), (200, 50)])
async def test_random_keys_break_nothing(size, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with driving(demo, size=size) as app:
        await monkey(app, random.Random(size[0]), bursts=12)
