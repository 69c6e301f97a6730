"""The first screen, and the page that says how complete the capture is."""

from functools import partial

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.advice.finding import Advice
from opscope_engine.analysis.completeness import contents, run_notes
from opscope_engine.analysis.filters import ALL_TASKS
from opscope_engine.analysis.operators import operators
from opscope_engine.core.units import counted
from opscope_engine.domain.captures import Stage
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_tui.page import Content, Page
from opscope_tui.present.advice import other_device, top_finding_lines
from opscope_tui.present.bounds import BOUND_CELLS
from opscope_tui.present.out_of_memory import failure_paragraphs
from opscope_tui.present.overview import Overview, capture_facts, overview
from opscope_tui.present.text import (
    LABEL_WIDTH,
    Draw,
    Part,
    Room,
    blank_if,
    labelled,
    labelled_facts,
    line,
    paragraphs,
    side_by_side,
    titled,
    wrapped,
)
from opscope_tui.tabs.ops import longest_launch, open_operator, operator_detail

_ROWS_FOR_LANES, _TALL_ROWS = 19, 32
_WIDE_COLUMNS = 170
_BARS_WIDTH, _GUTTER = 72, 8


def summary_page(selection: Selection) -> Content:
    table = operators(selection, extras=False)
    skipped = selection.profile.notes
    failure = failure_paragraphs([selection, *selection.profile.selections])

    def head(summary: Overview, model: Part | None, advice: Advice | None, room: Room) -> list[Text]:
        tall = room.height >= _TALL_ROWS
        gap, facts = blank_if(tall), labelled_facts(summary.by_label(brief=not tall), room.width)
        if model:
            # The smaller shares give way whole.
            first = labelled("model", model, room.width)[0]
            facts.append(first[: len(first.plain.removesuffix(" ·"))])
        if skipped:
            facts += labelled(counted(len(skipped), "note"), (skipped[0], "muted"), room.width, most=1)
        if room.width >= _WIDE_COLUMNS:
            findings = _fix_first(selection, advice, room.width - _BARS_WIDTH - _GUTTER, 5)
            figure = side_by_side(summary.bars(_BARS_WIDTH), findings, _BARS_WIDTH + _GUTTER)
            parts = [figure, summary.lanes(room.width), facts]
        else:
            findings = _fix_first(selection, advice, room.width, 5 if tall else 2)
            lanes = summary.lanes(room.width) if room.height >= _ROWS_FOR_LANES else []
            parts = [summary.bars(room.width), lanes, facts, findings]
        lead = [paragraphs(failure, room.width), wrapped(summary.sentence, room.width)]
        return [text for part in (*lead, *parts) if part for text in part + gap]

    at_fault: Selection | None = None

    def fuller_head() -> Draw:
        from opscope_engine.advice.advisor import advise_on_job
        from opscope_tui.present.model.words import model_line

        nonlocal at_fault
        advice = advise_on_job(selection)
        at_fault = other_device(advice.culprit, selection)
        return partial(head, overview(selection), model_line(selection), advice)

    awaited_model = ("…", "muted") if selection.has("tasks") else None
    page = Page("", partial(head, overview(selection, explains_gaps=False), awaited_model, None))
    if selection.profile.stage >= Stage.HOST:
        page = replace(page, fuller_head=fuller_head, at_fault=lambda _: at_fault)
    if isinstance(table, Unavailable):
        return page
    has_tasks = selection.has("tasks")
    return replace(
        page,
        table=table,
        cells=BOUND_CELLS,
        detail=partial(operator_detail, selection, ALL_TASKS, "type") if has_tasks else None,
        open=partial(open_operator, selection, ALL_TASKS, "type"),
        locate=longest_launch if has_tasks else None,
    )


def _fix_first(shown: Selection, advice: Advice | None, width: int, rows: int) -> list[Text]:
    """Always `rows` lines, so that the table under them stays where it is when the advice arrives."""
    findings = top_finding_lines(advice, width - LABEL_WIDTH, rows, shown) if advice else [line(("…", "muted"))]
    return side_by_side([line(("fix first", "muted")), *[line()] * (rows - 1)], findings, LABEL_WIDTH)


def capture_page(selection: Selection) -> Content:
    facts, notes = capture_facts(selection), run_notes(selection.profile)
    lacking = [content for content in contents(selection.whole) if not content.recorded]

    def draw(room: Room) -> list[Text]:
        lines = labelled_facts(facts, room.width, most=12)
        settings = [text for c in lacking for text in labelled(c.name, (c.setting or "", "accent"), room.width)]
        lines += titled("Not captured, and the setting that records it", settings)
        return lines + titled("Notes", [text for note in notes for text in wrapped(note, room.width, label="- ")])

    return Page("", draw, copy="\n".join(content.setting or "" for content in lacking) or None)
