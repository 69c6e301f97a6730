"""The Advice tab: the findings in order, each opening what lies behind it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.advice.advisor import advise, advise_on_job
from opscope_engine.advice.finding import Advice, Collectives, Finding, IdleGaps, MemoryAt, Operators, Verdict
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import Unit
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, list_table
from opscope_tui.page import Content, Page, Spot, Target, on_device
from opscope_tui.present.advice import (
    explanation,
    headline,
    not_judged_line,
    not_run_line,
    not_run_title,
    other_device,
    outline,
    smaller_title,
)
from opscope_tui.present.text import Draw, Part, Room, paragraphs
from opscope_tui.tabs.communication import collectives_page
from opscope_tui.tabs.gaps import gaps_page
from opscope_tui.tabs.ops import operators_page
from opscope_tui.tabs.ranks import links_view, ranks_view, straggler_view

_COLUMNS = (
    Column("recoverable_ns", "Up to", Unit.NS, meaning="an estimate of the most wall time that fixing it could save"),
    Column("recoverable_per_step_ns", "A step", Unit.NS, meaning="that saving in the typical step"),
    Column("share", "Share", Unit.SHARE, meaning="of the time that was judged"),
    Column("label", "On", meaning="the device at fault, or of those that share a finding the worst"),
    Column("title", "Finding"),
    Column("rule", "Rule", shown=False),
    Column("evidence", "Evidence", shown=False),
    Column("action", "Action", shown=False),
)
_VERDICT_ROLES = {Verdict.HEALTHY: "good", Verdict.FINDINGS: "title", Verdict.INCONCLUSIVE: "warning"}


class _Entry(NamedTuple):
    """A row of the list, with what it shows and opens."""

    row: Row
    texts: Sequence[Part]
    found: Finding | None = None
    folded: Page | None = None


def advice_view(selection: Selection) -> Content:
    return _advice_page(selection, advise_on_job(selection))


def device_advice_view(selection: Selection) -> Content:
    return _advice_page(selection, advise([selection]))


def _advice_page(selection: Selection, advice: Advice) -> Page:
    entries = [entry for finding in advice.main for entry in _entries(finding)] + _folded(selection, advice)
    texts = [*(f"Not judged: {not_judged_line(part)}" for part in advice.not_judged), *advice.notes]
    lead: list[Part] = [(advice.summary, _VERDICT_ROLES[advice.verdict])]
    if selection.profile.unloaded:
        lead.append((f"This is {selection.device.label} alone, until the other ranks are read.", "warning"))
    head = _prose([*lead, *((text, "muted") for text in texts)])
    return _list_page(selection, "", entries, head) if entries else Page("", head)


def _entries(finding: Finding) -> list[_Entry]:
    """The finding, and its parts under it."""
    texts = [headline(finding), *(outline if finding.parts else explanation)(finding)]
    return [
        _Entry(_row(finding), texts, finding),
        *(_Entry(_row(p) | {"title": f"  {p.title}"}, [(p.title, "title"), *explanation(p)], p) for p in finding.parts),
    ]


def _row(finding: Finding) -> Row:
    facts = finding.as_json()
    return {c.key: facts[c.key] if finding.recoverable_ns or c.unit is Unit.TEXT else None for c in _COLUMNS}


def _folded(selection: Selection, advice: Advice) -> list[_Entry]:
    def fold(title: str, texts: Sequence[Part], page: Page) -> _Entry:
        return _Entry({column.key: None for column in _COLUMNS} | {"title": title}, texts, folded=page)

    folds = []
    if smaller := advice.smaller:
        page = _list_page(selection, "smaller", [entry for finding in smaller for entry in _entries(finding)])
        folds.append(fold(smaller_title(smaller), list(map(headline, smaller)), page))
    if advice.not_run:
        reasons = list(map(not_run_line, advice.not_run))
        settings = "\n".join(dict.fromkeys(group.why.setting for group in advice.not_run if group.why.setting))
        page = Page("not run", _prose([text for reason in reasons for text in (reason, "")]), copy=settings or None)
        folds.append(fold(not_run_title(advice.not_run), reasons, page))
    return folds


def _list_page(selection: Selection, title: str, entries: Sequence[_Entry], head: Draw | None = None) -> Page:
    by_step = any(e.found and e.found.step_ns not in (None, e.found.recoverable_ns) for e in entries)
    has_times = any(e.found and e.found.worst for e in entries)
    wanted = {"recoverable_per_step_ns": by_step, "label": any(other_device(e.found, selection) for e in entries)}
    columns = [column for column in _COLUMNS if wanted.get(column.key, True)]

    def at_fault(row: Row) -> Selection | None:
        return other_device(entries[row["entry"]].found, selection) if row else None

    def open_row(row: Row) -> Target | None:
        target, other = _open(entries[row["entry"]]), at_fault(row)
        return on_device(target, other) if other else target

    if all(entry.found is None or entry.found.at_stake_bytes is not None for entry in entries):
        columns = [column for column in columns if column.unit is Unit.TEXT]
    return Page(
        title,
        head,
        list_table(columns, (entry.row | {"entry": index} for index, entry in enumerate(entries))),
        detail=lambda row: partial(_detail_lines, entries[row["entry"]]),
        detail_role="fills",
        open=open_row,
        locate=(lambda row: _locate(entries[row["entry"]], at_fault(row))) if has_times else None,
        at_fault=at_fault,
    )


def _open(entry: _Entry) -> Target | None:
    if (found := entry.found) is None:
        return entry.folded
    selection, title = found.selection, found.summary
    match found.behind:
        case Operators(among):
            return operators_page(selection, among, title)
        case Collectives(among):
            return collectives_page(selection, among, title)
        case IdleGaps(cause):
            return gaps_page(selection, cause)
        case MemoryAt() as point:
            from opscope_tui.tabs.snapshot import finding_page

            return finding_page(selection, point)
        case Span() as span:
            return Spot(span=span)
        case None:
            return None
        case view:
            page = {"ranks": ranks_view, "straggler": straggler_view, "links": links_view}[view](selection)
            return replace(page, title=title) if isinstance(page, Page) else page


def _locate(entry: _Entry, other: Selection | None) -> Spot | None:
    return Spot(span=entry.found.worst, selection=other) if entry.found and entry.found.worst else None


def _detail_lines(entry: _Entry, room: Room) -> list[Text]:
    """The headline, which the row has too, makes way for the action."""
    lines = paragraphs(entry.texts, room.width)
    return paragraphs(entry.texts[1:], room.width) if entry.found and len(lines) > room.height else lines


def _prose(texts: Sequence[Part]) -> Draw:
    return lambda room: paragraphs(texts, room.width)
