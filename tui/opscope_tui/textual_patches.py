"""Every change that we make to Textual, mostly for slow connections. No other module leans on its internals."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pty import STDOUT_FILENO
from typing import Any, ClassVar, cast

from rich.console import Console, RenderableType
from rich.control import Control
from rich.segment import Segment
from textual import screen as screen_module
from textual._compositor import Compositor, CompositorUpdate, ReflowResult
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.drivers import linux_driver
from textual.drivers._writer_thread import WriterThread
from textual.events import Event, Key, Resize
from textual.geometry import Size
from textual.message import Message
from textual.screen import Screen
from textual.scrollbar import ScrollBar, ScrollBarRender
from textual.strip import Strip
from textual.widget import Widget

# Only a long read, such as a paste, can end in the middle of a sequence.
_ESCAPE_KEY = re.compile(r"\x1b(?=[^\[O])|(?<!.{256})\x1b\Z", re.DOTALL)
_LONGEST_HOLD_S = 0.2


class PatchedApp(App[str]):
    """A Textual app with all the patches below."""

    def __init__(self, ansi_color: bool | None) -> None:
        super().__init__(ansi_color=ansi_color)
        self.frames = Frames(self._send_frame)
        vars(linux_driver).update(XTermParser=KeyParser, WriterThread=_StdoutWriter)
        vars(screen_module).update(Compositor=_ResizingCompositor)
        ScrollBar.renderer = _PlainScrollBar

    async def on_event(self, event: Event) -> None:
        if isinstance(event, Resize):
            self.frames.forget()
        await super().on_event(event)

    def _display(self, screen: Screen[Any], renderable: RenderableType | None) -> None:
        if renderable is not None:
            self.frames.show(screen)

    def _send_frame(self, frames: "Frames") -> None:
        if self.screen_stack:
            super()._display(self.screen, cast("RenderableType", frames))

    def delay_update(self, delay: float = 0.05) -> None:
        """The palette would put off layout, and a key that follows would meet a page with no size."""


class _ResizingCompositor(Compositor):
    """Every widget is told its size.

    Textual finds what is new or resized by comparing with its map of the screen. But asking a widget for its size can
    bring that map up to date between layouts, and then a page that was just mounted would never get its resize.
    """

    def __init__(self) -> None:
        super().__init__()
        self._told: set[tuple[Widget, Size]] = set()

    def reflow(self, parent: Widget, size: Size) -> ReflowResult:
        result, before = super().reflow(parent, size), self._told
        self._told = {(widget, place.region.size) for widget, place in self._full_map.items()}
        result.resized.update(widget for widget, _ in self._told - before)
        return result


class _PlainScrollBar(ScrollBarRender):
    """A scroll bar in whole cells: a partly filled one at the end of a row would read as one of our bars."""

    VERTICAL_BARS: ClassVar[list[str]] = [" "]


class KeyParser(XTermParser):
    """No key here takes alt. So `esc` is itself at once, also when the next key comes in the same packet."""

    def feed(self, data: str) -> Iterable[Message]:
        for index, piece in enumerate(_ESCAPE_KEY.split(data)):
            if index:
                yield Key("escape", "\x1b")
            if piece or not data:
                yield from super().feed(piece)


class _StdoutWriter(WriterThread):
    """Draws on stdout, where Textual would use stderr, which people send to a log.

    It outlives a dropped connection. Were it to die, the app would wait for ever for room in its queue.
    """

    def run(self) -> None:
        with suppress(OSError), open(STDOUT_FILENO, "w", errors="replace", closefd=False) as terminal:
            for text in iter(self._queue.get, None):
                with suppress(OSError):
                    terminal.write(text)
                    if self._queue.empty():
                        terminal.flush()


class Frames(CompositorUpdate):
    """Sends only what the terminal does not show already. Textual would send each widget that it repaints."""

    def __init__(self, send: Callable[["Frames"], None]) -> None:
        self._send = send
        self._shown: Sequence[list[Segment]] = ()
        self._latest: Sequence[list[Segment]] = ()
        self._deadline: asyncio.TimerHandle | None = None

    def show(self, screen: Screen[object]) -> None:
        self._latest = [list(strip) for strip in screen._compositor.render_strips()]
        if self._deadline is None:
            self._send(self)

    def forget(self) -> None:
        """Send the next frame whole: what the terminal shows is no longer known."""
        self._shown = ()

    def hold(self) -> None:
        """Hold frames back for a moment, so that a page comes in one frame and not as each stage of its building."""
        self._deadline = self._deadline or asyncio.get_running_loop().call_later(_LONGEST_HOLD_S, self.release)

    def release(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
            if self._latest is not self._shown:
                self._send(self)

    def render_segments(self, console: Console) -> str:
        before, self._shown = self._shown, self._latest
        return "".join(
            Control.move_to(x, y).segment.text + strip.render(console)
            for y, (old, new) in enumerate(zip_longest(before, self._latest, fillvalue=list[Segment]()))
            if old != new
            for x, strip in _changed_part(old, new)
        )


def _changed_part(old: list[Segment], new: list[Segment]) -> Iterator[tuple[int, Strip]]:
    """The runs of segments that are not in their place already, each with its column."""
    kept, run, run_x = set(_placed(old)), list[Segment](), 0
    for x, segment in _placed(new):
        if (x, segment) not in kept:
            run_x = run_x if run else x
            run.append(segment)
        elif run:
            yield run_x, Strip(run).simplify()
            run = []
    if run:
        yield run_x, Strip(run).simplify()


def _placed(segments: list[Segment]) -> Iterator[tuple[int, Segment]]:
    x = 0
    for segment in segments:
        if segment.text:
            yield x, segment
            x += segment.cell_length
