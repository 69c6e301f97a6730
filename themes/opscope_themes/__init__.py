"""Themes are data: a TOML file each, here or in the user's own folder."""

import tomllib
from pathlib import Path

from msgspec import Struct
from rich.color import Color, ColorParseError
from rich.errors import StyleSyntaxError
from rich.style import Style

FOLDER = Path(__file__).parent
STYLESHEET = FOLDER / "opscope.tcss"

_FIXED_ROLES = {"title": "bold", "selected": "reverse"}


class ThemeError(Exception):
    pass


class Theme(Struct, frozen=True):
    name: str
    dark: bool
    background: Color
    foreground: Color
    surface: Color
    roles: dict[str, Style]
    """Screens ask for a role, such as `compute` or `muted`, and never for a colour."""


def read_theme(path: Path) -> Theme:
    """The theme in a file. Whatever the file leaves out comes from the dark theme."""
    base = tomllib.loads((FOLDER / "dark.toml").read_text())
    try:
        with path.open("rb") as file:
            own = tomllib.load(file)
        roles = _FIXED_ROLES | base["roles"] | own.get("roles", {})
        data = base | own
        return Theme(
            path.stem,
            bool(data["dark"]),
            Color.parse(data["background"]),
            Color.parse(data["foreground"]),
            Color.parse(data["surface"]),
            {role: Style.parse(style) for role, style in roles.items()},
        )
    except (OSError, ValueError, TypeError, AttributeError, ColorParseError, StyleSyntaxError) as error:
        raise ThemeError(f"{path}: not a usable theme. {error}") from error


def read_themes(user_folder: Path) -> tuple[dict[str, Theme], list[str]]:
    """The themes by name, and a message for each file that is broken."""
    themes, problems = {}, []
    for path in (*sorted(FOLDER.glob("*.toml")), *sorted(user_folder.glob("*.toml"))):
        try:
            themes[path.stem] = read_theme(path)
        except ThemeError as error:
            problems.append(str(error))
    return themes, problems
