"""The lines under the timeline: where the cursor is, and what it is on."""

from rich.text import Text

from opscope_engine.analysis.task import TaskDetail
from opscope_engine.analysis.timeline.details import RangeDetail, SpanDetail, TaskTotals
from opscope_engine.analysis.timeline.navigator import Navigator, Subject
from opscope_engine.analysis.timeline.times import offset
from opscope_engine.analysis.timeline.tracks import CounterSeries, NamedTrack
from opscope_engine.analysis.timeline.viewport import Viewport
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import counted, duration, formatted, percent
from opscope_tui.present.launch import forward_lines, site_lines, stack_lines
from opscope_tui.present.split import TIME_PARTS, split_lines
from opscope_tui.present.task import brief_task_lines, task_headline, task_lines
from opscope_tui.present.text import LABEL_WIDTH, Draw, Room, clipped, fit, joined, labelled, line, side_by_side

_ROWS_FOR_EVERYTHING = 8
_SPLIT_WIDTH = 78
_MAP_CELLS = 20


def status_line(navigator: Navigator, width: int, note: str = "") -> Text:
    """A rule with the cursor's time, the lanes out of sight, and a map of where the view is in the whole."""
    timeline, viewport = navigator.timeline, navigator.viewport
    above, below = navigator.stack.hidden
    more = " ".join(f"{arrow}{lanes:,}" for arrow, lanes in (("▲", above), ("▼", below)) if lanes)
    facts = [
        offset(navigator.cursor_ns - timeline.origin_ns, viewport.cell_ns),
        ("move, then m ends the range", "warning") if navigator.marking else (note, "warning") if note else None,
        more and (f"lanes {more}", "muted"),
    ]
    left = clipped(line(("─ ", "muted"), joined(facts), " "), width - _MAP_CELLS - 3)
    seen = Viewport.fitting(timeline.bounds, _MAP_CELLS).cells_of(viewport.span)
    rule = "─" * (width - left.cell_len - _MAP_CELLS - 2) + "├" + "·" * seen.start
    return line(left, (rule, "muted"), ("━" * len(seen), "accent"), ("·" * (_MAP_CELLS - seen.stop) + "┤", "muted"))


def subject_lines(subject: Subject | None, origin_ns: int) -> list[Text]:
    """What can be said at once, with no query but for a name."""
    if subject is None:
        return [line(("Nothing here on this lane. The keys , and . go to its previous and next item.", "muted"))]
    if subject.lane is None:
        return [_stretch("Marked range", subject.span, origin_ns)]
    track = subject.lane.track
    if isinstance(track, CounterSeries):
        value, peak = (formatted(number, track.unit) for number in (track.values[subject.item], track.peak))
        return [_stretch(f"{subject.lane.label} {value} for", subject.span, origin_ns), line(f"peak {peak}")]
    if not isinstance(track, NamedTrack):
        return [_stretch(f"{subject.lane.label} for", subject.span, origin_ns)]
    name = track.name(subject.item).full
    if track.names.source in ("step", "label"):
        return [_stretch(f"{name}:", subject.span, origin_ns)]
    return [line((name, "title")), _when(subject.span.length_ns, subject.span.start_ns - origin_ns)]


def _stretch(title: str, span: Span, origin_ns: int) -> Text:
    first, last = (offset(time_ns - origin_ns, max(1, span.length_ns // 100)) for time_ns in span)
    return joined([(f"{title} {duration(span.length_ns)}", "title"), f"from {first} to {last}"])


def _when(dur_ns: int, offset_ns: int) -> Text:
    return joined([(duration(dur_ns), "title"), f"at {duration(offset_ns)}"])


def task_detail_lines(detail: TaskDetail, launch: Draw, room: Room) -> list[Text]:
    """On a wide screen, what does not fit under the rest goes beside it, with the launch."""
    half = room.width // 2
    if room.height >= _ROWS_FOR_EVERYTHING and room.width >= 2 * _SPLIT_WIDTH:
        lines = task_lines(detail, half - 2)
        return side_by_side(lines[: room.height], [*lines[room.height :], *launch(Room(half))], half)
    name, rest = detail.task["name"] or "", brief_task_lines(detail, room.width)
    return [line((name[: room.width + 1], "title")), task_headline(detail), *rest, *launch(room)]


def span_detail_lines(detail: SpanDetail, origin_ns: int, room: Room) -> list[Text]:
    span, launched = detail.span, detail.launched
    when = _when(span["dur_ns"], span["start_ns"] - origin_ns)
    lines = [line((span["name"] or "", "title"))]
    lines.append(joined([when, f"self {duration(span['self_ns'])}", span["category"], span["thread"]]))
    if span["input_shapes"]:
        lines += labelled("Inputs", joined([span["input_shapes"], span["input_dtypes"]]), room.width, 1)
    if launched.tasks:
        lines += _work_lines("Launched", launched, Room(room.width, room.height - len(lines)))
    site = detail.site
    lines += site_lines(site, room.width) + forward_lines(site, room.width)
    return lines + (stack_lines(site.forward or site, room.width) if len(lines) + 2 < room.height else [])


def range_detail_lines(heading: list[Text], detail: RangeDetail, room: Room, *, with_split: bool) -> list[Text]:
    time = detail.time if with_split else None
    if time is None:
        return [*heading, *_work_lines("Ran", detail.work, Room(room.width, room.height - 1))]
    if room.height >= _ROWS_FOR_EVERYTHING and room.width >= 2 * _SPLIT_WIDTH:
        work = _work_lines("Ran", detail.work, Room(room.width - _SPLIT_WIDTH - 4, room.height - 1))
        return [*heading, *side_by_side(split_lines(time, _SPLIT_WIDTH), work, _SPLIT_WIDTH + 4)]
    parts = ((label, role, getattr(time, field)) for field, label, _, role, _ in TIME_PARTS)
    split = joined(line((label, role), f" {percent(time.share(ns))}") for label, role, ns in parts if ns)
    return [*heading, split, *_work_lines("Ran", detail.work, Room(room.width, room.height - 2))]


def _work_lines(label: str, work: TaskTotals, room: Room) -> list[Text]:
    """The top operators: a line each where there is room, else run together."""
    if not work.tasks:
        return labelled(label, "no tasks", room.width)
    if room.height > 4:
        name_width = max(10, min(60, room.width - 42))
        rows = [
            line(" " * LABEL_WIDTH, f"{duration(op.total_ns):>9}{op.tasks:>9,} × ", fit(op.op_type, name_width))
            for op in work.top[: room.height - 1]
        ]
        return [*labelled(label, f"{counted(work.tasks, 'task')}, {duration(work.total_ns)} in all", room.width), *rows]
    top = [f"{fit(op.op_type, 24).rstrip()} {duration(op.total_ns)}" for op in work.top]
    return labelled(label, line(f"{counted(work.tasks, 'task')}: ", joined(top)), room.width, max(1, room.height))
