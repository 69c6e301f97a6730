"""The Timeline tab: what the panel under the lanes says, and where `enter` leads."""

from functools import partial

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.analysis.task import task_detail
from opscope_engine.analysis.timeline.details import range_detail, span_detail
from opscope_engine.analysis.timeline.device import device_lanes
from opscope_engine.analysis.timeline.lanes import Lane
from opscope_engine.analysis.timeline.navigator import Subject
from opscope_engine.analysis.timeline.search import item_of, launched_by, step_of
from opscope_engine.analysis.timeline.tracks import NamedTrack
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_tui.page import Content, Custom, Page, Spot, Target
from opscope_tui.present.launch import launch_detail
from opscope_tui.present.text import Draw, Room, nothing
from opscope_tui.present.timeline_detail import range_detail_lines, span_detail_lines, task_detail_lines
from opscope_tui.tabs.ops import launches_page
from opscope_tui.tabs.task import task_page
from opscope_tui.widgets.timeline_device import DeviceTimelineView

_HEAD_ROWS = 4


def timeline_view(selection: Selection) -> Content:
    lanes = device_lanes(selection)
    if isinstance(lanes, Unavailable):
        return lanes
    whole, origin_ns = selection.whole, lanes.timeline.origin_ns
    describe, open_subject = partial(_describe, whole, origin_ns), partial(_open, whole, origin_ns)
    return Custom("", lambda: DeviceTimelineView(whole, lanes, describe, open_subject))


def _describe(selection: Selection, origin_ns: int, subject: Subject, heading: list[Text]) -> Draw | None:
    if item := item_of(subject):
        if item.source == "task":
            launch = launch_detail(selection, item.id) if selection.has("host_spans") else nothing
            return partial(task_detail_lines, task_detail(selection, item.id), launch)
        return partial(span_detail_lines, span_detail(selection, item.id), origin_ns)
    if subject.lane is None or step_of(subject) is not None:
        return partial(range_detail_lines, heading, range_detail(selection, subject.span), with_split=True)
    if among := subject.lane.among:
        return partial(range_detail_lines, heading, range_detail(selection, subject.span, among), with_split=False)
    return None


def _open(selection: Selection, origin_ns: int, subject: Subject) -> Target | None:
    """A range or a step becomes every tab's selection. A host span or a stretch lists its tasks."""
    if item := item_of(subject):
        return task_page(selection, item.id) if item.source == "task" else _span_page(selection, origin_ns, item.id)
    if (step := step_of(subject)) is not None:
        return selection.in_step(step)
    if subject.lane and subject.lane.among:
        return launches_page(selection.in_span(subject.span), subject.lane.among, _name(subject.lane, subject.item))
    return selection.in_span(subject.span) if subject.span.length_ns else None


def _name(lane: Lane, item: int) -> str:
    return lane.track.name(item).full if isinstance(lane.track, NamedTrack) else lane.label


def _span_page(selection: Selection, origin_ns: int, span_id: int) -> Page:
    detail = span_detail(selection, span_id)
    draw = partial(span_detail_lines, detail, origin_ns)
    launched = launches_page(selection, launched_by(selection, span_id), "host span") if detail.launched.tasks else None
    if isinstance(launched, Page):
        return replace(launched, head=lambda room: draw(Room(room.width, _HEAD_ROWS))[:_HEAD_ROWS])
    return Page("host span", draw, locate=lambda _: Spot(span_id=span_id))
