"""Lines of styled text. A style is always a theme's role, and a profile's strings are never markup."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.text import Text

from opscope_engine.domain.missing import Unavailable

Part = str | tuple[str, str] | Text

LABEL_WIDTH = 14


class Room(NamedTuple):
    """The cells that a drawing has. It must fit the width, and may use the height to choose how much to say."""

    width: int
    height: int = 1000


Draw = Callable[[Room], list[Text]]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_ASCII_TWINS = str.maketrans(
    "▚▁▂▃▄▅▆▇█▏▎▍▌▋▊▉▐▕▔▀░▒▓─━═│┃┊┆╎┌┐└┘├┤┬┴┼╭╮╰╯╱╲·•●○◆◇■□▲▼△▽▶◀▸▾›‹→←↑↓↔…µ×÷−–—±≈≥≤✓✗",
    "%._:-=+*#|||####||--.:#-==||:::+++++++++++++/\\.*@o*o#o^v^v><>v><><^v-~ux/---+~><+x",
)
# Best first: between facts, between words but not before a figure's unit, and at the joints of a path or a call.
_BREAKS = [re.compile(pattern) for pattern in (r"(?<= ·) ", r" (?!([nµm]?s|[KMGT]?i?B)\b)", r"(?<=[(/=;])")]
_PLAIN_NAME = re.compile(r"[A-Za-z_][!-~]{0,100}( [!-~]{1,50})?")
_LEAST_SPLIT_WIDTH = 12
_READABLE_WIDTH = 130
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def nothing(_: Room) -> list[Text]:
    return []


def printable(text: str) -> str:
    """Control characters spelled out, so that a name can neither move the cursor nor turn the text around."""
    return text if text.isprintable() else _CONTROL.sub(_spelled, text)


def _spelled(found: re.Match[str]) -> str:
    """A control character's escape. A byte of a path that is not UTF-8 shows as that byte."""
    return re.sub(r"udc(?=[89a-f])", "x", ascii(found[0])[1:-1])


def to_ascii(text: str) -> str:
    """Each glyph's twin, and `?` for other characters. Every cell stays where it was."""
    if text.isascii():
        return text
    return _NOT_ASCII.sub(lambda match: "?" * cell_len(match[0]), text.translate(_ASCII_TWINS))


def line(*parts: Part) -> Text:
    """One line from strings, `(string, role)` pairs and other lines. Every string is made printable."""
    text = Text(no_wrap=True, end="")
    for part in parts:
        if isinstance(part, Text):
            text.append_text(part)
        elif isinstance(part, str):
            text.append(printable(part))
        else:
            text.append(printable(part[0]), part[1])
    return text


def blank_if(wanted: object) -> list[Text]:
    return [line()] if wanted else []


def titled(title: str, lines: list[Text]) -> list[Text]:
    """Lines under a blank line and a title, or nothing if there are none."""
    return [line(), line((title, "title")), *lines] if lines else []


def fit(text: str, width: int, *, right: bool = False) -> str:
    """Exactly `width` cells: padded, or cut with an ellipsis."""
    text = printable(text[: 4 * width + 4])
    spare = width - cell_len(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…" if width > 0 else ""
    return " " * spare + text if right else text + " " * spare


def fit_name(name: str, width: int) -> str:
    """Names often differ only in their ends, so the middle gives way. Sentences, shapes and signatures lose the end."""
    if _LEAST_SPLIT_WIDTH <= width < len(name) and _PLAIN_NAME.fullmatch(name):
        name = f"{name[: width // 2]}…{name[-((width - 1) // 2) :]}"
    return fit(name, width)


def clipped(text: Text, width: int, *, pad: bool = False) -> Text:
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis", pad=pad)
    return text


def wrapped(text: Part, width: int, *, label: Part = "", most: int = 40) -> list[Text]:
    """Up to `most` lines, broken between words where possible, each indented to follow the first one's label."""
    rest, lead = line(text), line(label)
    room = max(width - lead.cell_len, 8)
    lines: list[Text] = []
    while rest.cell_len > room and len(lines) < most - 1:
        fits = len(chop_cells(rest.plain[: 4 * room], room)[0])
        end = _line_end(rest.plain, fits)
        lines.append(rest[:end])
        rest = rest[end + (rest.plain[end] == " ") :]
    lines.append(clipped(rest, room))
    return [line(lead if number == 0 else " " * lead.cell_len, text) for number, text in enumerate(lines)]


def _line_end(text: str, fits: int) -> int:
    for pattern in _BREAKS:
        if ends := [found.start() for found in pattern.finditer(text, fits // 2, fits + 8) if found.start() <= fits]:
            return ends[-1]
    return fits


def labelled(label: str, text: Part, width: int, most: int = 6) -> list[Text]:
    return wrapped(text, width, label=(fit(label, LABEL_WIDTH), "muted"), most=most)


def labelled_facts(facts: Mapping[str, Part | None], width: int, most: int = 6) -> list[Text]:
    """The facts that are not empty, each after its label."""
    return [text for label, fact in facts.items() if fact for text in labelled(label, fact, width, most)]


def paragraphs(texts: Iterable[Part], width: int) -> list[Text]:
    return [row for text in texts for row in wrapped(text, min(width, _READABLE_WIDTH))]


def joined(parts: Iterable[Part | None], separator: Part = (" · ", "muted")) -> Text:
    """The parts that are not empty."""
    return line(separator).join(line(part) for part in parts if part)


def side_by_side(left: list[Text], right: list[Text], left_width: int) -> list[Text]:
    height = max(len(left), len(right))
    left, right = ([*lines, *[line()] * (height - len(lines))] for lines in (left, right))
    return [line(clipped(a, left_width, pad=True), b) for a, b in zip(left, right, strict=True)]


def unavailable_lines(missing: Unavailable, width: int) -> list[Text]:
    lines = wrapped(missing.reason, width)
    if missing.setting:
        lines += [line(), line(("To record it, capture with:", "muted"))]
        lines += wrapped((missing.setting, "accent"), width, label="  ")
    return lines
