"""The demo's main screens as plain text. After a change, `UPDATE_SCREENS=1 pytest tests/tui/test_screens.py`."""

import os
from pathlib import Path

import pytest

from opscope_engine.synthetic.job import demo_path
from tests.support.driving import driving

SCREENS = Path(__file__).with_name("screens")


@pytest.mark.parametrize(("name", "key"), [("overview", "1"), ("ops", "2"), ("timeline", "4"), ("advice", "6")])
async def test_the_screen_is_as_it_was(name, key):
    async with driving(demo_path()) as app:
        screen = await app.type(key) + "\n"
    path = SCREENS / f"{name}.txt"
    if os.environ.get("UPDATE_SCREENS"):
        path.write_text(screen, "utf-8")
    assert screen == path.read_text("utf-8")
