"""The Gaps view: idle time by cause, each gap, and what the host was doing in it."""

from functools import partial

from rich.text import Text

from opscope_engine.analysis.host_activity import IdleCause
from opscope_engine.analysis.idle import cause_table, gap_span, gap_table, host_during, idle_summary, launch_delay
from opscope_engine.analysis.launch import site_of
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.page import Page, Spot
from opscope_tui.present.gaps import cause_lines, gap_lines, idle_sentence
from opscope_tui.present.launch import launch_detail, site_lines
from opscope_tui.present.text import Draw, Room, line, wrapped
from opscope_tui.tabs.task import task_page

# Past this many, a table takes long to build, and its further rows say nothing that the totals do not.
_MOST_GAPS = 50_000


def gaps_page(selection: Selection, cause: IdleCause | None = None) -> Page | Unavailable:
    """Largest first. With no cause, the totals of all causes lead, and `b` makes them the table."""
    table = gap_table(selection, cause, _MOST_GAPS)
    if isinstance(table, Unavailable):
        return table
    return Page(
        " ".join(filter(None, [cause, f"the largest {_MOST_GAPS:,}" if len(table) == _MOST_GAPS else None])),
        None if cause else _totals(selection),
        table,
        detail=partial(_gap_detail, selection),
        open=partial(_gap_page, selection),
        locate=_locate,
        regroup=None if cause else partial(_causes_page, selection),
    )


def _totals(selection: Selection) -> Draw | None:
    idle = idle_summary(selection)
    if isinstance(idle, Unavailable):
        return None
    sentence = idle_sentence(selection, idle, launch_delay(selection))
    return lambda room: [*wrapped(sentence, room.width), *cause_lines(selection, idle, room.width), line()]


def _causes_page(selection: Selection) -> Page | Unavailable:
    table = cause_table(selection)
    if isinstance(table, Unavailable):
        return table
    return Page(
        "by cause",
        table=table,
        open=lambda row: gaps_page(selection, IdleCause(row["cause"])),
        regroup=partial(gaps_page, selection),
    )


def _gap_detail(selection: Selection, gap: Row) -> Draw:
    recorded = selection.has("host_spans")
    calls = (
        host_during(selection, gap_span(gap)) if recorded else selection.lacks("host", "No host calls were recorded.")
    )
    return lambda room: gap_lines(gap, calls, room.width)


def _gap_page(selection: Selection, gap: Row) -> Page:
    detail, task_id = _gap_detail(selection, gap), gap["next_task_id"]
    site = None if gap["span_id"] is None else site_of(selection, gap["span_id"])
    launch = None if task_id is None else launch_detail(selection, task_id)

    def draw(room: Room) -> list[Text]:
        lines = detail(room)
        if site:
            lines += [line(), *wrapped((f"The host call: {gap['host_call']}", "title"), room.width)]
            lines += site_lines(site, room.width)
        if launch:
            lines += [line(), *wrapped((f"The next task: {gap['next_task']}", "title"), room.width), *launch(room)]
        return lines

    open_next = None if task_id is None else lambda _: task_page(selection, task_id)
    return Page("gap", draw, open=open_next, locate=lambda _: _locate(gap))


def _locate(gap: Row) -> Spot:
    return Spot(span=gap_span(gap))
