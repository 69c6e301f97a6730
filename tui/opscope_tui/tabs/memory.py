"""The Mem tab: memory over time, above what holds it. `b` goes through the tables."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from opscope_engine.analysis.memory import (
    BEFORE_CAPTURE,
    MemorySummary,
    components,
    kept_across_steps,
    lifetime,
    live_at_peak,
    memory_by_step,
    memory_curve,
    memory_summary,
    older_than_capture,
    single_allocations,
)
from opscope_engine.analysis.out_of_memory import out_of_memory
from opscope_engine.core.intervals import Span
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row, Table
from opscope_tui.page import Content, Page, Spot
from opscope_tui.present.memory import memory_plot, peak_sentence, plot_room
from opscope_tui.present.out_of_memory import failure_headline
from opscope_tui.present.text import Draw, paragraphs, wrapped

_OLDER = (
    "The profiler did not see these made: they are usually weights, optimizer state and caches. To see what made "
    "them, call _record_memory_history() before the model is built, and open the file that _dump_snapshot() writes."
)


def memory_view(selection: Selection, component: str | None = None) -> Content:
    peak = memory_summary(selection, component)
    if isinstance(peak, Unavailable):
        return peak
    head, allocations = _plot(selection, peak), partial(_allocations_page, selection, peak)

    def in_step(row: Row) -> Content:
        return memory_view(selection.in_step(row["step"]), peak.component)

    tables: dict[str, tuple[Table | Unavailable, Callable[[Row], Content]]] = {
        "live at the peak": (live_at_peak(selection, peak), partial(allocations, kept=False)),
        "kept from step to step": (kept_across_steps(selection, peak.component), partial(allocations, kept=True)),
        "by step": (memory_by_step(selection, peak.component), in_step),
        "components, which overlap": (components(selection), lambda row: memory_view(selection, row["component"])),
    }
    at_peak = Spot(span=Span(peak.peak_ns, peak.peak_ns + 1))
    pages = [
        Page(title, head, table, open=open_row, locate=lambda _: at_peak)
        for title, (table, open_row) in tables.items()
        if not isinstance(table, Unavailable)
    ]
    return _in_turn([*filter(None, [failure_page(selection)]), *pages], 0)


def _in_turn(pages: list[Page], index: int) -> Page:
    following = partial(_in_turn, pages, (index + 1) % len(pages))
    return replace(pages[index], regroup=following if len(pages) > 1 else None, regroup_hint="next table")


def _plot(selection: Selection, peak: MemorySummary) -> Draw:
    curve, sentence = memory_curve(selection, peak.component), peak_sentence(peak)

    return lambda room: [*wrapped(sentence, room.width), *memory_plot(curve, peak, plot_room(room))]


def failure_page(selection: Selection) -> Page | None:
    """What was live when a trace ran out of memory."""
    failure = out_of_memory(selection)
    if not failure or not (moment := failure.moment) or failure.holders is None:
        return None
    curve = memory_curve(selection.whole, moment.component)
    return Page(
        "live when it ran out",
        lambda room: [
            *wrapped(failure_headline(failure), room.width),
            *memory_plot(curve, moment, plot_room(room), "out of memory"),
        ],
        failure.holders,
        open=partial(_allocations_page, selection.whole, moment, kept=False),
        locate=lambda _: Spot(span=Span(moment.peak_ns, moment.peak_ns + 1)),
    )


def _allocations_page(selection: Selection, peak: MemorySummary, row: Row, *, kept: bool) -> Content:
    if row["operator"] == BEFORE_CAPTURE:
        return Page(BEFORE_CAPTURE, lambda room: paragraphs([_OLDER], room.width), older_than_capture(selection, peak))
    table = single_allocations(selection, peak, row["operator"], kept=kept)
    return Page(row["operator"], table=table, locate=lambda allocation: Spot(span=lifetime(allocation, peak)))
