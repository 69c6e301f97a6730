"""Charts as data, for the HTML page. A fraction is of the chart's whole width or height."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class ChartSegment(NamedTuple):
    name: str
    role: str
    fraction: float
    figure: str
    detail: str = ""


class Mark(NamedTuple):
    fraction: float
    label: str


class ChartColumn(NamedTuple):
    label: str
    segments: Sequence[ChartSegment]
    odd: bool = False


class SplitChart(NamedTuple):
    """One bar, with each segment's figures under it."""

    caption: str
    segments: Sequence[ChartSegment]


class LaneChart(NamedTuple):
    """How busy each lane is, in cells of equal time. A lane's name is its role."""

    caption: str
    lanes: Mapping[str, Sequence[float]]
    ticks: Sequence[Mark]
    steps: Sequence[Mark]


class ColumnChart(NamedTuple):
    caption: str
    columns: Sequence[ChartColumn]


Chart = SplitChart | LaneChart | ColumnChart
