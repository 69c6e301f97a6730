"""A one-line text box, in which every printable key is text."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Input


class TextBox(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit", "accept"),
        Binding("escape", "leave", "leave"),
    ]

    class Left(Message):
        """`esc` was pressed."""

    def __init__(self, value: str = "", placeholder: str = "", *, id: str | None = None) -> None:
        super().__init__(value, placeholder, select_on_focus=False, id=id)
        # A blinking cursor is traffic on an idle connection.
        self.cursor_blink = False

    def action_leave(self) -> None:
        self.post_message(self.Left())
