"""The demo's main screens as plain text. After a change, `UPDATE_SCREENS=1 pytest tests/tui/test_screens.py`."""

import os
from pathlib import Path

from tests.support.driving import driving

SCREENS = Path(__file__).with_name("screens")


async def test_the_screens_are_as_they_were(demo):
    async with driving(demo) as app:
        for name, key in {"overview": "1", "ops": "2", "timeline": "4", "advice": "6"}.items():
            screen, path = await app.type(key) + "\n", SCREENS / f"{name}.txt"
            if os.environ.get("UPDATE_SCREENS"):
                path.write_text(screen, "utf-8")
            assert screen == path.read_text("utf-8")
