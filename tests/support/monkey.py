"""Seeded random keys and resizes. It may export, so run it in a scratch folder."""

from pathlib import Path
from unittest.mock import patch

_KEYS = [
    *"123456789vvvvbbojjjjkGghl<>Ic/rtRxye?iwsadf,.[]nNm p=:AD",
    *["\r"] * 8,
    *["\x1b"] * 8,
    *["\x1b[6~", "\x1b[5~", "\x1b[A", "\x1b[B", "\t", "/a\r", ":1ms..2ms\r", "m..m\r", "\x10ran\r"],
]
_SIZES = [(60, 18), (80, 24), (120, 30), (200, 50), (300, 80), (30, 6)]
_FAULTS = ("This view failed", "Error: ", "Exception: ")


async def monkey(app, random, bursts):
    """Fails on a crash, and on an error that a page or a notification shows."""
    sent = []
    # A slash in a typed file name would lead out of the scratch folder.
    with patch("opscope_tui.exporting.Path", lambda _: Path("exported.csv")):
        for _ in range(bursts):
            if random.random() < 0.1:
                sent.append(random.choice(_SIZES))
                await app.pilot.resize_terminal(*sent[-1])
            for keys in random.choices(_KEYS, k=random.randint(1, 8)):
                sent.append(keys)
                app.send(keys)
            screen = await app.settle()
            in_console = "[Console]" in screen
            assert in_console or not any(fault in screen for fault in _FAULTS), f"{sent!r}\n{screen}"
