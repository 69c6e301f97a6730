"""Fits Textual's input and output to a slow link. This is the one module that leans on its internals."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.console import Console
from rich.control import Control
from rich.segment import Segment
from textual._compositor import CompositorUpdate
from textual._xterm_parser import XTermParser
from textual.drivers import linux_driver
from textual.events import Key
from textual.message import Message
from textual.screen import Screen
from textual.strip import Strip

_ESCAPE_KEY = re.compile(r"\x1b(?=[^\[O])|\A\x1b\Z")


class _KeyParser(XTermParser):
    """No key here takes alt. So `esc` is itself at once, also when the next key comes in the same packet."""

    def feed(self, data: str) -> Iterable[Message]:
        for index, piece in enumerate(_ESCAPE_KEY.split(data)):
            if index:
                yield Key("escape", "\x1b")
            if piece or not data:
                yield from super().feed(piece)


def read_escape_as_a_key() -> None:
    vars(linux_driver)["XTermParser"] = _KeyParser


class Changes(CompositorUpdate):
    """Of a frame, only what the terminal does not show already. Textual would send each widget that it repaints."""

    def __init__(self) -> None:
        self._shown: Sequence[list[Segment]] = ()
        self._wanted: Sequence[list[Segment]] = ()

    def forget(self) -> None:
        self._shown = ()

    def to(self, screen: Screen[object]) -> "Changes":
        self._wanted = [list(strip) for strip in screen._compositor.render_strips()]
        return self

    def render_segments(self, console: Console) -> str:
        before, self._shown = self._shown, self._wanted
        return "".join(
            Control.move_to(x, y).segment.text + strip.render(console)
            for y, (old, new) in enumerate(zip_longest(before, self._wanted, fillvalue=[]))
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
