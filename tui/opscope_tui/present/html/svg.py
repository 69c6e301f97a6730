"""Charts as inline SVG. Positions are percentages, so a chart fits any width while its text keeps its size."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby

from opscope_tui.present.charts import Chart, ChartSegment, ColumnChart, LaneChart, Mark, SplitChart
from opscope_tui.present.html.markup import Markup, tag

_LEVELS = 50
_LEAST_ROOM_FOR_A_LABEL = 0.11
_MOST_COLUMN_LABELS = 12
_FEWEST_COLUMN_PLACES = 6


def chart_html(chart: Chart) -> Markup:
    match chart:
        case SplitChart():
            kind, body = "split", _split(chart)
        case LaneChart():
            kind, body = "lanes", _lanes(chart)
        case ColumnChart():
            kind, body = "columns", _columns(chart)
    return tag("figure", tag("figcaption", chart.caption) if chart.caption else "", *body, class_=f"chart-{kind}")


def _percent(fraction: float) -> str:
    return f"{round(100 * fraction, 2):g}%"


def _stacked(segments: Sequence[ChartSegment]) -> Iterator[tuple[float, ChartSegment]]:
    """Each segment, and where it starts."""
    return zip(accumulate((segment.fraction for segment in segments), initial=0.0), segments, strict=False)


def _rect(segment: ChartSegment, label: str = "", **fractions: float) -> Markup:
    place = {name: _percent(fraction) for name, fraction in fractions.items()}
    return tag("rect", tag("title", f"{label}{segment.name} {segment.figure}"), class_=segment.role, **place)


def _key(segment: ChartSegment) -> Markup:
    return tag("span", tag("i", class_=segment.role), segment.name, class_="key")


def _split(chart: SplitChart) -> list[Markup]:
    rects = (_rect(one, x=start, width=one.fraction, height=1) for start, one in _stacked(chart.segments))
    figures = (tag("li", _key(one), tag("b", one.figure), tag("small", one.detail)) for one in chart.segments)
    return [tag("svg", *rects, aria_hidden="true"), tag("ul", *figures)]


def _lanes(chart: LaneChart) -> list[Markup]:
    starts = [_percent(step.fraction) for step in chart.steps if step.fraction]
    guides = [tag("line", x1=x, x2=x, y2="100%") for x in starts]
    rows = [_axis(chart.steps)] if chart.steps else []
    for name, fractions in chart.lanes.items():
        area = tag("path", d=_area(fractions), class_=name)
        stretched = tag("svg", area, viewBox=f"0 0 {len(fractions)} {_LEVELS}", preserveAspectRatio="none")
        rows += [tag("span", name), tag("svg", stretched, *guides, class_="lane", role="img", aria_label=name)]
    return [*rows, _axis(chart.ticks)]


def _area(fractions: Iterable[float]) -> str:
    """Nothing above zero is drawn as empty."""
    levels = (max(round(fraction * _LEVELS), int(fraction > 0)) for fraction in fractions)
    steps = "".join(f"V{_LEVELS - level}h{len(list(run))}" for level, run in groupby(levels))
    return f"M0 {_LEVELS}{steps}V{_LEVELS}z"


def _axis(marks: Sequence[Mark]) -> Markup:
    """A label that would run into the one before it, or off the end, is left out."""
    children, free_from = [], 0.0
    for fraction, label in marks:
        if free_from <= fraction <= 1 - _LEAST_ROOM_FOR_A_LABEL:
            x, free_from = _percent(fraction), fraction + _LEAST_ROOM_FOR_A_LABEL
            children += [tag("line", x1=x, x2=x, y2="100%"), tag("text", label, x=x, dx=4, y=13)]
    return tag("svg", *children, class_="axis")


def _columns(chart: ColumnChart) -> list[Markup]:
    each = 1 / max(len(chart.columns), _FEWEST_COLUMN_PLACES)
    every = -(-len(chart.columns) // _MOST_COLUMN_LABELS)
    odd = [place for place, column in enumerate(chart.columns) if column.odd]
    rects, labels = [], []
    for place, column in enumerate(chart.columns):
        x, width = (place + 0.1) * each, 0.8 * each
        rects += [
            _rect(one, f"{column.label}: ", x=x, width=width, y=1 - start - one.fraction, height=one.fraction)
            for start, one in _stacked(column.segments)
        ]
        if column.odd or (place % every == 0 and all(abs(place - other) >= every for other in odd)):
            label, role = (f"▲{column.label}", "warning") if column.odd else (column.label, "")
            labels.append(tag("text", label, x=_percent(x + width / 2), y=14, class_=role))
    keys = {one.name: _key(one) for column in chart.columns for one in column.segments}
    return [
        tag("svg", *rects, class_="plot", role="img", aria_label=chart.caption),
        tag("svg", *labels, class_="axis"),
        tag("p", *keys.values()),
    ]
