"""The application: themes, the palette, signals and the keys that work on every screen."""

import asyncio
import os
import signal
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

from rich.color import ANSI_COLOR_NAMES, Color, ColorType
from rich.segment import Segment
from rich.theme import Theme as RichTheme
from textual import events
from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.color import Color as TextualColor
from textual.filter import LineFilter
from textual.screen import Screen
from textual.theme import BUILTIN_THEMES
from textual.theme import Theme as TextualTheme

from opscope_themes import STYLESHEET, Theme, read_themes
from opscope_tui.help import help_page
from opscope_tui.loading import Loading, open_requested
from opscope_tui.present.text import printable, to_ascii
from opscope_tui.request import Request
from opscope_tui.settings import FOLDERS
from opscope_tui.textual_patches import PatchedApp
from opscope_tui.type_ahead import TypeAhead
from opscope_tui.widgets.dialogs import Picker
from opscope_tui.widgets.work import stop_all_work
from opscope_tui.workspace import Workspace

_WORKSPACE_COMMANDS = {
    "pick_rank": "Choose a rank",
    "pick_step": "Choose a step",
    "reload": "Reload, or choose a run",
    "swap_runs": "Switch to the other run",
    "export": "Export",
}

_ANSI_NAMES = {number: name for name, number in ANSI_COLOR_NAMES.items() if number < 16}


class OpscopeApp(PatchedApp):
    """The app. It exits with a message when the profile cannot be opened."""

    TITLE = "opscope"
    CSS_PATH = STYLESHEET
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "help", id="help"),
        Binding("q", "quit", "quit", id="quit"),
        Binding("ctrl+l", "redraw", show=False, id="redraw"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, request: Request, loading: Loading | None = None) -> None:
        # Otherwise Textual would answer NO_COLOR with shades of grey.
        super().__init__(ansi_color=True if os.environ.get("NO_COLOR") else None)
        self.request = request
        self.workspace = Workspace(request, loading or Loading(open_requested(request)))
        self.animation_level = "none"
        self.type_ahead = TypeAhead(self, super().on_event, self.frames, request.settings.keys.values())
        self._ascii_filters = [AsciiFilter()] if request.ascii_only else []
        self._themes, self._problems = read_themes(FOLDERS.user_config_path / "themes")
        for theme in self._themes.values():
            self.register_theme(textual_theme(theme))
        self.console.push_theme(RichTheme())
        self._use_theme(self._first_theme())

    def _first_theme(self) -> str:
        chosen = self.request.settings.theme
        if chosen in self._themes:
            return chosen
        if chosen:
            self._problems.append(f"There is no theme {chosen}. The choices are {', '.join(self._themes)}.")
        many_colours = "256" in os.environ.get("TERM", "") or os.environ.get("COLORTERM") in ("truecolor", "24bit")
        return "dark" if many_colours and not self.no_color else "terminal"

    def _use_theme(self, name: str) -> None:
        self.console.pop_theme()
        self.console.push_theme(RichTheme(self._themes[name].roles))
        self.theme = name

    def get_default_screen(self) -> Screen[None]:
        return self.workspace

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii_filters]

    async def on_event(self, event: events.Event) -> None:
        interrupt = isinstance(event, events.Key) and event.key == "ctrl+c"
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded and not interrupt:
            self.type_ahead.add(event)
        else:
            await super().on_event(event)

    def action_redraw(self) -> None:
        self.frames.forget()
        self.screen.refresh()

    def on_mount(self) -> None:
        self.set_keymap(self.request.settings.keys)
        self.type_ahead.follow()
        for problem in self._problems:
            self.notify(problem, severity="warning", timeout=10)
        if not self.is_headless:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, partial(self.exit, return_code=128 + number))

    def on_unmount(self) -> None:
        stop_all_work(timeout_s=2)

    def notify(self, message: str, **options: Any) -> None:
        """Messages quote profiles, so they are never markup."""
        options["markup"] = False
        super().notify(printable(message[:600]), **options)

    def action_help(self) -> None:
        self.push_screen(Picker(help_page(self.request.settings.keys)))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        workspace = self.workspace
        if screen is workspace and workspace.selection:
            for index, pane in enumerate(workspace.panes):
                for view in (view for view in pane.tab.views if view.applies(workspace.selection)):
                    name = pane.tab.name if view.name == pane.tab.name else f"{pane.tab.name}: {view.name}"
                    yield SystemCommand(name, "", partial(workspace.visit, index, view=view))
            for action, name in _WORKSPACE_COMMANDS.items():
                if workspace.check_action(action, ()):
                    yield SystemCommand(name, "", partial(workspace.run_action, action))
        for name in self._themes:
            yield SystemCommand(f"Theme: {name}", "", partial(self._use_theme, name))
        yield SystemCommand("Help", "", self.action_help)
        yield SystemCommand("Quit", "", self.exit)


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: TextualColor) -> list[Segment]:
        return [Segment(to_ascii(text), style, control) for text, style, control in segments]


def textual_theme(theme: Theme) -> TextualTheme:
    def role(name: str) -> str:
        return _css(theme.roles[name].color or theme.foreground)

    ansi = theme.background.is_default
    return TextualTheme(
        theme.name,
        primary=role("accent"),
        secondary=role("muted"),
        accent=role("accent"),
        warning=role("warning"),
        error=role("bad"),
        success=role("good"),
        foreground=_css(theme.foreground),
        background=_css(theme.background),
        surface=_css(theme.surface),
        panel=_css(theme.surface),
        dark=theme.dark,
        ansi=ansi,
        variables=BUILTIN_THEMES["ansi-dark"].variables if ansi else {},
    )


def _css(color: Color) -> str:
    if color.is_default:
        return "ansi_default"
    if color.type is ColorType.STANDARD and color.number is not None:
        return f"ansi_{_ANSI_NAMES[color.number]}"
    return color.get_truecolor().hex
