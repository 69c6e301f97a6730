"""The triage report: every device in outline, and one in depth."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from opscope_engine.advice.advisor import advise
from opscope_engine.advice.finding import Advice
from opscope_engine.analysis.bounds import bound_classes
from opscope_engine.analysis.cluster.members import lined_up_with
from opscope_engine.analysis.communication import CommunicationSummary, communication_summary
from opscope_engine.analysis.completeness import run_notes
from opscope_engine.analysis.idle import IdleSummary, LaunchDelay, gap_table, idle_summary, launch_delay
from opscope_engine.analysis.launch import Launch, Site, launch_of
from opscope_engine.analysis.memory import MemorySummary, live_at_peak, memory_summary, memory_totals
from opscope_engine.analysis.operators import operators
from opscope_engine.analysis.out_of_memory import out_of_memory
from opscope_engine.analysis.snapshot.history import history, is_snapshot
from opscope_engine.analysis.steps import step_table
from opscope_engine.core.jobs import current_job
from opscope_engine.domain.missing import Unavailable
from opscope_engine.output.model import outline_json
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row
from opscope_engine.store.sums import LONGEST_TASK
from opscope_engine.store.table import Table

SCHEMA = 1
TOP_ROWS = 10
CAUSE_ROWS = 5


class Causes(Struct, frozen=True):
    """The answers to "why" for one device: steps, gaps, communication, launch site and memory."""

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
        largest_gaps=gap_table(selection, most=CAUSE_ROWS),
    )


def _longest_launch(selection: Selection, op_type: str | None) -> Launch | Unavailable:
    linked = f"SELECT {LONGEST_TASK} FROM selected WHERE op_type = $1 AND launch_ns IS NOT NULL"
    task_id = selection.value(linked, [op_type]) if selection.has("launches") else None
    if task_id is None:
        return selection.lacks("host", "The top operator has no launch record.")
    return launch_of(selection, task_id)


def _site_json(site: Site) -> dict[str, Any]:
    return asdict(site) | {"python_line": site.python_line, "forward": site.forward and _site_json(site.forward)}


def _top_rows(table: Table | Unavailable, most: int = CAUSE_ROWS) -> list[Row] | None:
    return None if isinstance(table, Unavailable) else table.records(most)


class Report(Struct, frozen=True):
    selections: tuple[Selection, ...]
    focus: Selection
    """The lowest device that has tasks."""
    operators: Table | Unavailable
    causes: Causes
    advice: Advice
    notes: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        profile = self.focus.profile
        return {
            "schema": SCHEMA,
            "name": profile.name,
            "synthetic": profile.synthetic,
            "verdict": self.advice.verdict.value,
            "not_judged": [part._asdict() for part in self.advice.not_judged],
            "devices": [_device_json(selection) for selection in self.selections],
            "kernels": _kernels_json(self.selections),
            "findings": [finding.as_json() for finding in self.advice.findings],
            "rules_not_run": [rule.as_json() for rule in self.advice.not_run],
            "focus": {
                "rank": self.focus.device.rank,
                "device": self.focus.device.device,
                "model": outline_json(self.focus),
                "operators": _top_rows(self.operators, TOP_ROWS),
                **self.causes.as_json(),
            },
            "notes": [*self.notes, *self.advice.notes, *filter(None, [profile.other_runs_note])],
        }


def build_report(selections: Sequence[Selection]) -> Report:
    focus = next((selection for selection in selections if selection.device.tasks), selections[0])
    selections = lined_up_with(focus, selections)
    job = current_job()
    # These take about as long as each other. On two cores, one after another is 12% slower in the `table-warm` row.
    with ThreadPoolExecutor(focus.profile.options.threads) as pool:
        pool.submit(job.run, partial(outline_json, focus))
        advising = pool.submit(job.run, partial(advise, selections))
        explaining = pool.submit(job.run, partial(_operators_and_causes, focus))
        advice, (table, causes) = advising.result(), explaining.result()
    return Report(tuple(selections), focus, table, causes, advice, tuple(run_notes(focus.profile)))


def _operators_and_causes(focus: Selection) -> tuple[Table | Unavailable, Causes]:
    table = operators(focus, extras=False)
    top_rows = [] if isinstance(table, Unavailable) else table.page(0, TOP_ROWS)
    return table, find_causes(focus, next((row["op_type"] for row in top_rows if row["kind"] == "compute"), None))


def _kernels_json(selections: Sequence[Selection]) -> list[dict[str, Any]]:
    if not selections[0].has("kernels"):
        return []
    from opscope_engine.output.kernels import kernels_json

    return [kernel for selection in selections for kernel in kernels_json(selection.whole)]


def _device_json(selection: Selection) -> dict[str, Any]:
    device, time, units = selection.device, selection.time, selection.units
    compute, communication, bound_ns = device.compute_tasks, device.communication_tasks, device.bound_ns
    copies = device.copy_tasks
    if selection != selection.whole and device.tasks:
        counts = dict(selection.rows("SELECT kind, count(*) FROM selected GROUP BY kind"))
        compute, communication, copies = (counts.get(kind, 0) for kind in ("compute", "communication", "copy"))
        bound_ns = {bound or "unclassified": item.total_ns for bound, item in bound_classes(selection).items()}
    memory = history(selection.whole).totals if is_snapshot(selection) else memory_totals(selection)
    failure = out_of_memory(selection)
    return {
        "rank": device.rank,
        "device": device.device,
        "label": device.label,
        "chip": device.chip.name,
        "compute_tasks": compute,
        "communication_tasks": communication,
        "copy_tasks": copies,
        "time": time and vars(time).copy(),
        "units": units and vars(units).copy(),
        "bounds": bound_ns and {f"{bound}_ns": ns for bound, ns in bound_ns.items()},
        "memory": memory and asdict(memory),
        "out_of_memory": failure and failure.as_json(),
        "step_source": str(device.steps.source) if device.steps else None,
        "steps": [
            {"step": step.step, "time": step.time and vars(step.time).copy()}
            for step in device.steps
            if selection.step in (None, step.step)
        ],
    }
