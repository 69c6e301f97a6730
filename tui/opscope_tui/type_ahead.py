"""Keys that arrive in a burst mean what they would have meant if they had been typed slowly.

Pages are built in the background, and Textual sends a key to whatever has the focus at that moment. So each key is
held until the one before it has had its whole effect.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from textual.app import App
from textual.events import Key, Paste
from textual.message_pump import MessagePump
from textual.widgets import Input

from opscope_tui.link import Frames
from opscope_tui.widgets.work import ASIDE, awaited_work

_PATIENCE_S = 0.3
_POLL_S = 0.01
_RECHECK_S = 0.03
_LEAVING_ACTIONS = ("tab", "help", "quit")
_RESTARTING_ACTIONS = ("next_view", "sort", "match")


class TypeAhead:
    def __init__(self, app: App[Any], deliver: Callable[[Key | Paste], Awaitable[None]], frames: Frames) -> None:
        self._app, self._deliver, self._frames = app, deliver, frames
        self._held: deque[Key | Paste] = deque()
        self._last_action = ""
        self._last_focus: object = None
        self._waiting_since_s: float | None = None
        self._delivering = False

    def add(self, event: Key | Paste) -> None:
        if _is_escape(event) and self._out_of_patience:
            self._held.clear()
        self._held.append(event)
        if not self._delivering:
            self._delivering = True
            self._frames.hold()
            self._app.run_worker(self._deliver_held, ASIDE)  # type: ignore[arg-type]

    async def _deliver_held(self) -> None:
        while True:
            await self._come_to_rest()
            busy = awaited_work(self._app)
            if self._held and (not busy or self._may_overtake(self._held[0])):
                event = self._held.popleft()
                self._last_action, self._waiting_since_s = self._action_of(event), None
                await self._deliver(event)
            elif self._held or (busy and not self._out_of_patience and not isinstance(self._app.focused, Input)):
                self._waiting_since_s = self._waiting_since_s or monotonic()
                await asyncio.sleep(_POLL_S)
            else:
                break
        self._delivering = False
        self._frames.release()

    @property
    def _out_of_patience(self) -> bool:
        return self._waiting_since_s is not None and monotonic() - self._waiting_since_s > _PATIENCE_S

    def _may_overtake(self, event: Key | Paste) -> bool:
        """Text, a held key that starts the work anew, and a key that walks away from slow work."""
        if isinstance(self._app.focused, Input) and (isinstance(event, Paste) or event.is_printable):
            return True
        action = self._action_of(event)
        if action == self._last_action and action in _RESTARTING_ACTIONS:
            return True
        return self._out_of_patience and (_is_escape(event) or action in _LEAVING_ACTIONS)

    def _action_of(self, event: Key | Paste) -> str:
        active = self._app.active_bindings.get(event.key) if isinstance(event, Key) else None
        return active.binding.action.partition("(")[0] if active else ""

    async def _come_to_rest(self) -> None:
        """Let the last key bubble up, then the messages that it caused, and lay out whatever they brought forward."""
        app, passes = self._app, 0
        while passes < 2:
            working = awaited_work(app)
            for node in (app.focused or app.screen).ancestors_with_self:
                await _reached(node, node.call_later)
            passes = passes + 1 if working == awaited_work(app) else 0
            if (focus := (app.screen, app.focused)) != self._last_focus:
                self._last_focus, passes = focus, 0
                for _ in ("the page's layout", "what its widgets make of their sizes"):
                    await _reached(app.screen, app.screen.call_after_refresh)


def _is_escape(event: Key | Paste) -> bool:
    return isinstance(event, Key) and event.key == "escape"


async def _reached(node: MessagePump, schedule: Callable[[Callable[[], None]], bool]) -> None:
    """Wait until the node gets to a callback, or is removed first."""
    reached = asyncio.Event()
    while node.is_running and not reached.is_set() and schedule(reached.set):
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK_S):
                await reached.wait()
