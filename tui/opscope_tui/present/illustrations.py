"""What the HTML page draws where the text has glyphs, or has no room: the split, the timeline and the model."""

from itertools import groupby

from opscope_engine.analysis.diff.timing import TimeChange
from opscope_engine.analysis.structure.breakdown import layer_table, part_name, serving_table, time_table
from opscope_engine.analysis.structure.mfu import Utilisation
from opscope_engine.analysis.structure.model import in_one_step
from opscope_engine.analysis.structure.summary import ModelSummary, model_summary, odd_layers
from opscope_engine.analysis.structure.times import ModelTimes
from opscope_engine.analysis.timeline.times import offset
from opscope_engine.analysis.timeline.viewport import Viewport
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import duration, percent
from opscope_engine.domain.activity import TimeSplit, busy_fractions
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.present.charts import Chart, ChartColumn, ChartSegment, ColumnChart, LaneChart, Mark, SplitChart
from opscope_tui.present.document import Block, Heading, Paragraph, Rows
from opscope_tui.present.model.figures import time_listing
from opscope_tui.present.model.words import odd_sentence, shape_line, step_line, step_name, utilisation_line
from opscope_tui.present.split import TIME_PARTS
from opscope_tui.present.text import line

_CELLS = 480
_LEAST_CELLS_BETWEEN_TICKS = 70
_MOST_MARKED_STEPS = 40
_MOST_STACKS, _MOST_LAYERS, _MOST_ODD_LAYERS = 4, 256, 3


def time_charts(selection: Selection) -> list[Chart]:
    """The split, the timeline, and of several steps the typical one's timeline too."""
    charts: list[Chart] = [_split_chart(selection.time)] if selection.time else []
    if selection.window and selection.has("tasks"):
        charts.append(_lane_chart("Timeline", selection, selection.window))
        step = in_one_step(selection)
        if step != selection and len(selection.device.steps) > 1 and step.window:
            charts.append(_lane_chart(step_name(selection, step).capitalize(), step, step.window))
    return charts


def _split_chart(time: TimeSplit) -> SplitChart:
    parts = ((label, role, getattr(time, field)) for field, label, _, role, _ in TIME_PARTS)
    segments = [
        ChartSegment(name, role, time.share(ns), percent(time.share(ns)), duration(ns)) for name, role, ns in parts
    ]
    return SplitChart("", [segment for segment in segments if segment.fraction])


def _lane_chart(title: str, selection: Selection, window: Span) -> LaneChart:
    length_ns = window.length_ns or 1
    ticks = Viewport.fitting(window, _CELLS).ticks(window.start_ns, _LEAST_CELLS_BETWEEN_TICKS)
    ruler = [Mark(ns / length_ns, offset(ns, ticks.step, length_ns) if ns else "0") for ns in ticks if ns < length_ns]
    steps = [
        Mark((step.start_ns - window.start_ns) / length_ns, f"step {step.step}")
        for step in selection.device.steps
        if selection.step is None and step.start_ns is not None and window.start_ns <= step.start_ns < window.end_ns
    ]
    return LaneChart(
        f"{title}, {duration(window.length_ns)}: the height is the share of the time in each state",
        busy_fractions(selection.activity, window, min(_CELLS, length_ns)),
        ruler,
        steps if len(steps) <= _MOST_MARKED_STEPS else [],
    )


def change_charts(time: TimeChange) -> list[Chart]:
    """Both runs' splits, on one scale."""
    named = {field: (label, role) for field, label, _, role, _ in TIME_PARTS}
    longest_ns = max(time.total_ns.base, time.total_ns.new) or 1
    charts: list[Chart] = []
    for side in ("base", "new"):
        parts = {part: getattr(change, side) for part, change in time.parts_ns.items()}
        segments = [ChartSegment(*named[part], ns / longest_ns, duration(ns)) for part, ns in parts.items() if ns]
        charts.append(SplitChart(f"{side.capitalize()}, {duration(getattr(time.total_ns, side))}", segments))
    return charts


def model_section(selection: Selection) -> list[Block | Chart]:
    summary = model_summary(selection)
    if isinstance(summary, Unavailable) or isinstance(summary.times, Unavailable):
        return []
    section: list[Block | Chart] = [Heading("Model"), Paragraph(shape_line(summary.structure))]
    if summary.serving:
        section.append(Rows(serving_table(summary.serving)))
    section.append(Paragraph(step_line(summary, summary.times)))
    if isinstance(summary.utilisation, Utilisation):
        section.append(Paragraph(line("MFU: ", utilisation_line(summary.utilisation))))
    if summary.structure.stacks:
        return [*section, *_part_charts(summary), *_layer_charts(summary.times)]
    table, cells = time_listing(time_table(summary.phases, "class"))
    return [*section, Rows(table, cells=cells)]


def _part_charts(summary: ModelSummary) -> list[Chart]:
    """A bar for each phase."""
    rows, charts = list(time_table(summary.phases, "part")), list[Chart]()
    for one in summary.phases.times:
        segments = [_part_segment(row, one.phase) for row in rows if row[f"{one.phase}_total_ns"]]
        step = ", in its median step" if summary.phases.apart else ""
        charts.append(SplitChart(f"{one.phase.capitalize()}{step}: {duration(one.total_ns)} of tasks", segments))
    return charts


def _part_segment(row: Row, phase: str) -> ChartSegment:
    share, communication_ns = row[f"{phase}_share"], row[f"{phase}_communication_ns"]
    detail = duration(row[f"{phase}_total_ns"]) + (f", comm {duration(communication_ns)}" if communication_ns else "")
    return ChartSegment(part_name(row["part"]), row["part"], share, percent(share), detail)


def _layer_charts(times: ModelTimes) -> list[Block | Chart]:
    if not times.layers:
        return []
    stacks = [list(rows) for _, rows in groupby(layer_table(times), lambda row: row["stack"])]
    charts: list[Block | Chart] = []
    for rows in stacks[:_MOST_STACKS]:
        which = f" of stack {rows[0]['stack']}" if stacks[1:] else ""
        some = f", the first {_MOST_LAYERS}" if len(rows) > _MOST_LAYERS else ""
        caption = f"Time in each layer{which}{some}; usually {duration(rows[0]['usual_ns'])}"
        charts.append(ColumnChart(caption, list(map(_layer_stack, rows[:_MOST_LAYERS]))))
    if len(stacks) > _MOST_STACKS:
        charts.append(Paragraph((f"Only the first {_MOST_STACKS} of {len(stacks):,} stacks are drawn.", "muted")))
    return [*charts, *(Paragraph(odd_sentence(odd)) for odd in odd_layers(times)[:_MOST_ODD_LAYERS])]


def _layer_stack(row: Row) -> ChartColumn:
    segments = [
        ChartSegment(part_name(p), p, share, duration(row["part_ns"][p])) for p, share in row["of_longest"].items()
    ]
    return ChartColumn(str(row["layer"]), segments, row["odd"])
