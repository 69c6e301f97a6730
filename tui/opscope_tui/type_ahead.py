"""Keys that arrive in a burst mean what they would have meant if they had been typed slowly.

Pages are built in the background, and Textual sends a key to whatever has the focus at that moment. So each key is
held until the one before it has had its whole effect.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any

from textual.app import App
from textual.events import Key, Paste
from textual.message_pump import MessagePump
from textual.widgets import Input

from opscope_tui.textual_patches import Frames
from opscope_tui.widgets.work import ASIDE, awaited_work

_PATIENCE_S = 0.3
_POLL_S = 0.004
_RECHECK_S = 0.03
_LEAVING_ACTIONS = ("tab", "help", "quit")
_RESTARTING_ACTIONS = ("next_view", "sort", "match")
_MOVING_KEYS = {*"012345678hjklgGrtRq", "enter", "space", "up", "down", "left", "right", "pageup", "pagedown"}
"""None of these leads to a text box, so a `q` that follows them is not text."""


class TypeAhead:
    def __init__(
        self, app: App[Any], deliver: Callable[[Key | Paste], Awaitable[None]], frames: Frames, own_keys: Iterable[str]
    ) -> None:
        """`own_keys` are the user's for each action, which may be any."""
        self._app, self._deliver, self._frames = app, deliver, frames
        self._moving_keys = _MOVING_KEYS - {key.strip() for keys in own_keys for key in keys.split(",")}
        self._held: deque[Key | Paste] = deque()
        self._last_action = ""
        self._last_focus: object = None
        self._waiting_since_s: float | None = None
        self._following = False

    def add(self, event: Key | Paste) -> None:
        if self._out_of_patience and (_is_escape(event) or self._surely_quits(event)):
            self._held.clear()
        self._held.append(event)
        self.follow()

    def _surely_quits(self, event: Key | Paste) -> bool:
        only_moves = all(isinstance(held, Key) and held.key in self._moving_keys for held in self._held)
        return only_moves and self._action_of(event) == "quit"

    def follow(self) -> None:
        """Deliver the keys that are held, and show what comes of them once it has settled."""
        if not self._following:
            self._following = True
            self._app.run_worker(self._follow, ASIDE)  # type: ignore[arg-type]

    async def _follow(self) -> None:
        while True:
            await self._come_to_rest()
            busy = awaited_work(self._app)
            if self._held and (not busy or self._may_overtake()):
                event = self._held.popleft()
                self._last_action, self._waiting_since_s = self._action_of(event), None
                self._frames.hold()
                await self._deliver(event)
            elif busy:
                await self._wait_for_work()
            else:
                break
        self._following = False
        self._frames.release()

    async def _wait_for_work(self) -> None:
        if isinstance(self._app.focused, Input):
            self._frames.release()
        self._waiting_since_s = monotonic()
        while awaited_work(self._app) and not (self._held and self._may_overtake()):
            await asyncio.sleep(_POLL_S)
        self._frames.hold()
        if not awaited_work(self._app):
            self._waiting_since_s = None

    @property
    def _out_of_patience(self) -> bool:
        return self._waiting_since_s is not None and monotonic() - self._waiting_since_s > _PATIENCE_S

    def _may_overtake(self) -> bool:
        """Whether the next key need not wait: text, a repeat that starts the work anew, or a way out of slow work."""
        event = self._held[0]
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
