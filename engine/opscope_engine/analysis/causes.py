"""The answers to "why" that the report gives for one device: steps, gaps, communication, launch site and memory."""

from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from opscope_engine.analysis.communication import CommunicationSummary, communication_summary
from opscope_engine.analysis.idle import IdleSummary, LaunchDelay, gap_table, idle_summary, launch_delay
from opscope_engine.analysis.launch import Launch, Site, launch_of
from opscope_engine.analysis.memory import MemorySummary, live_at_peak, memory_summary
from opscope_engine.analysis.steps import step_table
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row
from opscope_engine.store.sums import LONGEST_TASK
from opscope_engine.store.table import Table

TOP_ROWS = 5


class Causes(Struct, frozen=True):
    selection: Selection
    steps: Table | Unavailable
    idle: IdleSummary | Unavailable
    largest_gaps: Table | Unavailable
    delay: LaunchDelay | None
    communication: CommunicationSummary | Unavailable
    top_op_type: str | None
    launch: Launch | Unavailable
    """The launch of the top operator's longest task that has a launch record."""
    memory: MemorySummary | Unavailable
    live_at_peak: Table | Unavailable

    def as_json(self) -> dict[str, Any]:
        """A part that cannot be computed is None."""
        steps, idle, communication, launch, memory = self.steps, self.idle, self.communication, self.launch, self.memory
        found: dict[str, Any] = dict.fromkeys(("step_marks", "gaps", "communication", "top_launch", "memory"))
        if not isinstance(steps, Unavailable):
            found["step_marks"] = [row for row in steps.records(len(steps)) if row["mark"]]
        if not isinstance(idle, Unavailable):
            delay = self.delay and to_builtins(self.delay)
            found["gaps"] = to_builtins(idle) | {"largest": _top_rows(self.largest_gaps), "launch_delay": delay}
        if not isinstance(communication, Unavailable):
            links = [to_builtins(link) | {"gb_s": link.gb_s} for link in communication.links]
            found["communication"] = to_builtins(communication) | {"links": links}
        if not isinstance(launch, Unavailable):
            call = {"calls": launch.calls, "delay_ns": launch.delay_ns}
            found["top_launch"] = {"op_type": self.top_op_type, **call, **_site_json(launch.site)}
        if not isinstance(memory, Unavailable):
            found["memory"] = to_builtins(memory) | {"live_at_peak": _top_rows(self.live_at_peak)}
        return found


def find_causes(selection: Selection, top_op_type: str | None) -> Causes:
    memory = memory_summary(selection)
    return Causes(
        selection,
        steps=step_table(selection),
        delay=launch_delay(selection),
        top_op_type=top_op_type,
        launch=_longest_launch(selection, top_op_type),
        memory=memory,
        live_at_peak=memory if isinstance(memory, Unavailable) else live_at_peak(selection, memory),
        communication=communication_summary(selection),
        idle=idle_summary(selection),
        largest_gaps=gap_table(selection, most=TOP_ROWS),
    )


def _longest_launch(selection: Selection, op_type: str | None) -> Launch | Unavailable:
    linked = f"SELECT {LONGEST_TASK} FROM selected WHERE op_type = $1 AND launch_ns IS NOT NULL"
    task_id = selection.value(linked, [op_type]) if selection.has("launches") else None
    if task_id is None:
        return selection.lacks("host", "The top operator has no launch record.")
    return launch_of(selection, task_id)


def _site_json(site: Site) -> dict[str, Any]:
    return asdict(site) | {"python_line": site.python_line, "forward": site.forward and _site_json(site.forward)}


def _top_rows(table: Table | Unavailable) -> list[Row] | None:
    return None if isinstance(table, Unavailable) else table.records(TOP_ROWS)
