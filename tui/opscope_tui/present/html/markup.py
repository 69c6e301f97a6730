"""Elements, and styled text as elements. Only `tag` makes markup, and it escapes all that is not markup already."""

import re
from collections.abc import Iterator
from html import escape
from itertools import groupby, pairwise

from rich.text import Text

from opscope_tui.present.text import Part, line, printable

_MOST_CHARACTERS = 4000
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=([nµm]?s|[KMGT]i?B)\b)")
_FLAG = re.compile(r"\(?(?<![\w-])--\w[\w=-]*[.,)]*")
# Each block glyph's left edge, top, width and height, in eighths of a cell.
_BOXES = {
    **{glyph: (0, 8 - eighths, 8, eighths) for eighths, glyph in enumerate("▁▂▃▄▅▆▇█", 1)},
    **{glyph: (0, 0, eighths, 8) for eighths, glyph in enumerate("▏▎▍▌▋▊▉", 1)},
    **dict.fromkeys("▓▒░▚", (0, 0, 8, 8)),
}
_OPACITY = {"▓": 0.8, "▒": 0.65, "▚": 0.65, "░": 0.35}
BLOCK_GLYPHS = re.compile(f"([{''.join(_BOXES)}]+)")


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """`class_` stands for `class`, and `aria_label` for `aria-label`. An empty attribute is left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value not in (None, "")
    )
    content = "".join(child if isinstance(child, Markup) else escape(printable(child)) for child in children)
    return Markup(f"<{name}{pairs}>" if name == "meta" else f"<{name}{pairs}>{content}</{name}>")


NEWLINE = Markup("\n")


def styled(part: Part) -> list[str]:
    """Text, with each role as a class. A line breaks neither before a unit nor at the hyphens of a flag."""
    text = line(part)
    text.truncate(_MOST_CHARACTERS, overflow="ellipsis")
    text.plain = _BEFORE_A_UNIT.sub("\N{NO-BREAK SPACE}", text.plain)
    text.highlight_regex(_FLAG, "flag")
    return [tag("span", run, class_=roles) if roles else run for run, roles in _runs(text)]


def drawn(text: Text) -> list[str]:
    """As `styled`, with block glyphs as shapes of the same width: many fonts lack them, or leave gaps between them."""
    spans: list[str] = []
    for run, roles in _runs(text):
        dotted_bar = roles == "idle" and not run.strip("·")
        pieces = BLOCK_GLYPHS.split("░" * len(run) if dotted_bar else run)
        children = [_shapes(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
        spans += [tag("span", *children, class_=roles)] if roles else children
    return spans


def _runs(text: Text) -> Iterator[tuple[str, str]]:
    edges = sorted({0, len(text), *(min(edge, len(text)) for span in text.spans for edge in span[:2])})
    for start, end in pairwise(edges):
        roles = (str(span.style) for span in text.spans if span.start <= start < span.end)
        yield text.plain[start:end], " ".join(roles).strip()


def _shapes(glyphs: str) -> Markup:
    outlines: dict[float | None, str] = {}
    cell = 0
    for glyph, run in groupby(glyphs):
        cells, (left, top, width, height), opacity = len(list(run)), _BOXES[glyph], _OPACITY.get(glyph)
        boxes = [(cell, 8 * cells)] if width == 8 else [(cell + index, width) for index in range(cells)]
        outline = "".join(f"M{8 * at + left} {top}h{wide}v{height}h-{wide}z" for at, wide in boxes)
        outlines[opacity] = outlines.get(opacity, "") + outline
        cell += cells
    paths = (tag("path", d=outline, opacity=opacity) for opacity, outline in outlines.items())
    return tag("svg", *paths, width=f"{cell}ch", viewBox=f"0 0 {8 * cell} 8", preserveAspectRatio="none")
