"""Blocks as the sections of a page, with its stylesheet and a policy that lets it load and run nothing."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import groupby
from pathlib import Path

from opscope_engine.core.units import Unit, formatted
from opscope_engine.store.table import Column, Row
from opscope_themes import FOLDER, read_theme
from opscope_tui.present.charts import Chart
from opscope_tui.present.document import Block, Figure, Heading, Item, Paragraph, Rows, left_out, shortened
from opscope_tui.present.grid import Drawn, Grid, lay_out, shown_columns
from opscope_tui.present.html.markup import BLOCK_GLYPHS, NEWLINE, Markup, drawn, styled, tag
from opscope_tui.present.html.svg import chart_html
from opscope_tui.present.text import Draw, Room, line

_WIDE_COLUMNS, _NARROW_COLUMNS = 104, 60
_TABLE_COLUMNS, _DENSE_TABLE_COLUMNS = 116, 140
_WIDEST_DRAWN_CELL = 36
_LONGEST_UNBROKEN_CELL = 24


def document_html(blocks: Iterable[Block]) -> str:
    """The first block is the title. The result is ASCII, so no locale or mail program can garble it."""
    (title, *opening), *sections = _sections(_expanded(blocks))
    assert isinstance(title, Heading)
    name, _, scope = title.text.partition(" · ")
    headings = (section[0] for section in sections if isinstance(section[0], Heading))
    links = [tag("a", shortened(heading.text), href=f"#s{number}") for number, heading in enumerate(headings)]
    style = _stylesheet()
    digest = b64encode(sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{shortened(name)} · opscope"),
        tag("style", Markup(style)),
    ]
    body = [
        tag("header", tag("p", "opscope"), tag("h1", *styled(name)), tag("p", *styled(scope)), tag("nav", *links)),
        tag("section", *_elements(opening), id="summary"),
        *(tag("section", *_elements(section), id=f"s{number}") for number, section in enumerate(sections)),
    ]
    page = tag("html", tag("head", *head), NEWLINE, tag("body", tag("main", *body)), lang="en")
    return f"<!DOCTYPE html>\n{page}\n".encode("ascii", "xmlcharrefreplace").decode()


def _stylesheet() -> str:
    """The roles have the colours of the app's themes. Paper gets the light one."""
    light, dark = (
        {role: style.color.name for role, style in read_theme(FOLDER / f"{name}.toml").roles.items() if style.color}
        for name in ("light", "dark")
    )
    on_light, on_dark = ("".join(f"--{role}:{colour};" for role, colour in it.items()) for it in (light, dark))
    classes = "".join(f".{role}{{color:var(--{role})}}" for role in light)
    layout = Path(__file__).with_name("page.css").read_text()
    return (
        f"\n:root{{{on_light}}}\n@media screen and (prefers-color-scheme:dark){{:root{{{on_dark}}}}}\n{layout}{classes}"
    )


def _expanded(blocks: Iterable[Block | Chart]) -> Iterator[Block | Chart]:
    for block in blocks:
        yield from _expanded(block.on_page()) if isinstance(block, Figure) and block.on_page else [block]


def _sections(blocks: Iterable[Block | Chart]) -> list[list[Block | Chart]]:
    sections: list[list[Block | Chart]] = []
    for block in blocks:
        if not sections or (isinstance(block, Heading) and block.level == 2):
            sections.append([])
        sections[-1].append(block)
    return sections


def _elements(blocks: Sequence[Block | Chart]) -> Iterator[Markup]:
    for are_items, run in groupby(blocks, lambda block: isinstance(block, Item)):
        elements = map(_element, run)
        yield from [tag("ul", *elements)] if are_items else elements
        yield NEWLINE


def _element(block: Block | Chart) -> Markup:
    match block:
        case Heading(text, level):
            return tag(f"h{level}", *styled(text))
        case Paragraph(text, tone):
            return tag("p", *styled(text), class_=tone and f"tone tone-{tone}")
        case Item(text, details, margin):
            body = tag("div", *(tag("p", *styled(part)) for part in (text, *details)))
            kind = "finding" if margin and details else "fact" if margin else "group" if details else ""
            return tag("li", tag("b", margin) if margin else "", body, class_=kind)
        case Figure(draw):
            return _figure(draw)
        case Rows():
            return _rows(block)
    return chart_html(block)


def _figure(draw: Draw) -> Markup:
    """Drawn for a wide window and for a narrow one. The stylesheet shows one of them."""
    wide, narrow = (
        [piece for text in draw(Room(width)) for piece in (*drawn(text), NEWLINE)]
        for width in (_WIDE_COLUMNS, _NARROW_COLUMNS)
    )
    if wide == narrow:
        return tag("pre", *wide) if wide else Markup()
    return tag("div", tag("pre", *wide, class_="wide"), tag("pre", *narrow, class_="narrow"))


def _rows(block: Rows) -> Markup:
    """A table that is too wide for the page is set smaller. Columns that still do not fit are named."""
    rows, columns = block.table.page(0, block.most), shown_columns(block.table)
    grid = lay_out(columns, rows, _TABLE_COLUMNS, block.cells)
    if is_dense := len(grid.columns) < len(columns):
        grid = lay_out(columns, rows, _DENSE_TABLE_COLUMNS, block.cells)
    notes = left_out(block)
    if unfitted := columns[len(grid.columns) :]:
        notes.append(f"No room for: {', '.join(column.title for column in unfitted)}")
    table = tag("div", _table(grid, rows), class_="rows dense" if is_dense else "rows")
    return tag("div", table, *(tag("p", note, class_="muted") for note in notes), class_="listing")


def _table(grid: Grid, rows: Sequence[Row]) -> Markup:
    places = [
        (column, grid.cells.get(column.key), width) for column, width in zip(grid.columns, grid.widths, strict=True)
    ]
    titles = (
        tag("th", column.title, title=column.meaning, class_=_alignment(column, cell)) for column, cell, _ in places
    )
    body = (tag("tr", *(_cell(row, *place) for place in places), NEWLINE) for row in rows)
    return tag("table", tag("thead", tag("tr", *titles)), tag("tbody", *body))


def _alignment(column: Column, cell: Drawn | None) -> str:
    return "number" if (cell.right if cell else column.unit is not Unit.TEXT) else ""


def _cell(row: Row, column: Column, cell: Drawn | None, width: int) -> Markup:
    alignment = _alignment(column, cell)
    if cell:
        text = line(cell.draw(row, max(cell.width, min(width, _WIDEST_DRAWN_CELL))))
        text.rstrip()
        return tag("td", *drawn(text), class_="bar" if BLOCK_GLYPHS.search(text.plain) else alignment)
    value = row[column.key]
    if column.unit is Unit.NS_CHANGE and value and not row.get("noise"):
        alignment += " bad" if value > 0 else " good"
    written = shortened(formatted(value, column.unit))
    return tag("td", written, class_="long" if len(written) > _LONGEST_UNBROKEN_CELL else alignment)
