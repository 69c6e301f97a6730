"""What a page's widget can ask of the app."""

import os
from dataclasses import dataclass

from textual.message import Message
from textual.widget import Widget

from opscope_engine.core.units import counted
from opscope_tui.page import Target


@dataclass
class Go(Message):
    target: Target
    replace: bool = False
    """Content takes the place of the current page, rather than opening on top of it."""


def ask_to_copy(widget: Widget, text: str) -> None:
    """Copy through the terminal, which never answers whether it took the text."""
    widget.app.copy_to_clipboard(text)
    hindrance = "tmux needs set -g set-clipboard on." if os.environ.get("TMUX") else "Some terminals ignore that."
    widget.notify(f"Asked the terminal to copy {counted(len(text), 'character')} (OSC 52). {hindrance}", timeout=3)
