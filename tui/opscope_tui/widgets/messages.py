"""What a page's widget can ask of the app."""

from dataclasses import dataclass

from textual.message import Message

from opscope_tui.page import Target


@dataclass
class Go(Message):
    target: Target
    replace: bool = False
    """Content takes the place of the current page, rather than opening on top of it."""
