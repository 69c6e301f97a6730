"""Drives the app by keys and reads its screen as text, waiting on conditions and never on a clock."""

import asyncio
import re
from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from unittest.mock import Mock

from textual.events import Key

from opscope_tui.app import OpscopeApp
from opscope_tui.cli import run
from opscope_tui.loading import Loading, Opened
from opscope_tui.request import Request
from opscope_tui.textual_patches import KeyParser


class Driver:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot
        # On a busy machine, work can start and end within one pause, and would pass unseen.
        self._added_work = app.workers.add_worker = Mock(wraps=app.workers.add_worker)

    async def settle(self):
        """Wait until no work is running and nothing more happens."""
        quiet_rounds = 0
        while quiet_rounds < 3 and self.app.return_code is None:
            self._added_work.reset_mock()
            await self.pilot.pause(0)
            quiet_rounds = 0 if self._added_work.called else quiet_rounds + 1
            while any(not worker.is_finished for worker in self.app.workers) and self.app.return_code is None:
                quiet_rounds = 0
                await asyncio.sleep(0.003)
        return self.text

    async def wait_for(self, pattern):
        """For what follows a layout or a repaint. Those run on a timer, which `settle` does not see."""
        for _ in range(200):
            if re.search(pattern, await self.settle()):
                return
            await asyncio.sleep(0.01)
        raise AssertionError(f"{pattern} is not on the screen:\n{self.text}")

    async def press(self, *keys):
        """Press keys, given by name or as a character, and return the screen."""
        for key in keys:
            if len(key) == 1:
                self.send(key)
            else:
                self.app.post_message(Key(key, " " if key == "space" else None))
        return await self.settle()

    async def type(self, text):
        """Send characters in one burst, as a terminal does: `\\r` is enter and `\\x1b` is esc."""
        self.send(text)
        return await self.settle()

    async def every_view(self, tabs="123456780"):
        """The screen of each view of these tabs, and of what `enter` opens from it."""
        screens = []
        for tab in tabs:
            screens.append(await self.press(tab))
            for _ in self.app.workspace.pane.views:
                screens += [await self.press("enter"), await self.press("v")]
        return screens

    def send(self, text):
        for key in KeyParser().feed(text):
            self.app.post_message(key)

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    @property
    def top(self):
        """The widget of the page in front."""
        return self.app.workspace.pane.top

    @property
    def row(self):
        """The row under the cursor."""
        return self.top.row


@asynccontextmanager
async def driving(*sources, size=(80, 24), settle=True, **request):
    """The app on paths, or on one profile that is open already."""
    staged = sources and not isinstance(sources[0], str | Path)
    asked = Request(() if staged else tuple(map(Path, sources)), **request)
    app = OpscopeApp(asked, Loading(iter([Opened(asked.select(sources[0]))])) if staged else None)
    # Textual still paints each frame. Drawing it again, to find what a terminal lacks, is for tests with a terminal.
    app.frames.show = lambda screen: None
    async with app.run_test(size=size, notifications=True) as pilot:
        driver = Driver(app, pilot)
        if settle:
            await driver.settle()
        yield driver


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def opscope(*args):
    """Run a command line in this process."""
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        status = run([str(arg) for arg in args])
    return Outcome(status, out.getvalue(), err.getvalue())
