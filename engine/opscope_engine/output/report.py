"""The triage report: every device in outline, and one in depth."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from opscope_engine.advice.advisor import advise
from opscope_engine.advice.finding import Advice
from opscope_engine.analysis.bounds import bound_classes
from opscope_engine.analysis.causes import Causes, find_causes
from opscope_engine.analysis.completeness import run_notes
from opscope_engine.analysis.memory import memory_totals
from opscope_engine.analysis.operators import operators
from opscope_engine.analysis.out_of_memory import out_of_memory
from opscope_engine.analysis.snapshot.history import history, is_snapshot
from opscope_engine.core.jobs import current_job
from opscope_engine.domain.missing import Unavailable
from opscope_engine.output.model import outline_json
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Table

SCHEMA = 1
TOP_ROWS = 10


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
                "operators": None if isinstance(self.operators, Unavailable) else self.operators.records(TOP_ROWS),
                **self.causes.as_json(),
            },
            "notes": [*self.notes, *self.advice.notes, *filter(None, [profile.other_runs_note])],
        }


def build_report(selections: Sequence[Selection]) -> Report:
    focus = next((selection for selection in selections if selection.device.tasks), selections[0])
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
