"""The Lanes view of the Ranks tab."""

from functools import partial

from rich.text import Text

from opscope_engine.analysis.cluster.lanes import RankLane, collective_at, rank_lanes
from opscope_engine.analysis.cluster.members import cluster_of
from opscope_engine.analysis.timeline.navigator import Subject
from opscope_engine.core.units import Unit, duration, formatted
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Profile, Selection
from opscope_tui.page import Content, Custom, Spot, Target
from opscope_tui.present.text import Draw, joined, wrapped
from opscope_tui.widgets.timeline import TimelineView


def lanes_view(selection: Selection) -> Content:
    profile = selection.profile
    timeline = rank_lanes(profile, cluster_of(profile).step_of(selection))
    if isinstance(timeline, Unavailable):
        return timeline
    return Custom("", lambda: TimelineView(timeline, partial(_describe, profile), partial(_open, profile)))


def _describe(profile: Profile, subject: Subject, heading: list[Text]) -> Draw | None:
    if not isinstance(lane := subject.lane, RankLane):
        return None
    facts = []
    if seen := collective_at(profile, lane, subject.item):
        waited = "not matched on other ranks" if seen.wait_ns is None else f"waited {duration(seen.wait_ns)}"
        facts += [seen.name, waited, f"{seen.last} came last" if seen.last else ""]
    if lane.offset_ns:
        facts.append(f"clock shifted by {formatted(-lane.offset_ns, Unit.NS_CHANGE)}")
    return lambda room: [*heading, *wrapped(joined(facts), room.width, most=2)]


def _open(profile: Profile, subject: Subject) -> Target | None:
    """The same place on the rank's own timeline, or the rank itself if it has only totals."""
    if not isinstance(lane := subject.lane, RankLane):
        return None
    member, seen = cluster_of(profile).members[lane.member], collective_at(profile, lane, subject.item)
    if not member.has("tasks"):
        return member
    if seen and seen.task_id is not None:
        return Spot(seen.task_id, selection=member)
    return Spot(span=lane.on_own_clock(subject.span), selection=member)
