"""What limits the compute time of a selection."""

from msgspec import Struct

from opscope_engine.analysis.filters import ALL_TASKS
from opscope_engine.analysis.operators import no_tasks, operator_parts
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.counters.pipes import BOUNDS
from opscope_engine.query.profile import Selection, remembered


class BoundClass(Struct, frozen=True):
    bound: str | None
    """None holds the unclassified tasks."""
    tasks: int
    total_ns: int
    weak_ns: int
    share: float | None
    """The class's share of the classified time."""
    top_op_type: str | None

    @property
    def weak_share(self) -> float | None:
        return self.weak_ns / self.total_ns if self.bound and self.total_ns else None


class BoundSummary(Struct, frozen=True):
    classes: tuple[BoundClass, ...]
    """The bound classes, largest first."""
    unclassified: BoundClass

    @property
    def classified_ns(self) -> int:
        return sum(item.total_ns for item in self.classes)

    @property
    def weak_share(self) -> float:
        return sum(item.weak_ns for item in self.classes) / self.classified_ns

    @property
    def unclassified_share(self) -> float:
        """The unclassified share of all compute time."""
        return self.unclassified.total_ns / (self.classified_ns + self.unclassified.total_ns)


@remembered
def bound_classes(selection: Selection) -> dict[str | None, BoundClass]:
    """Each compute task's whole duration goes to its class."""
    parts = operator_parts(selection, "type", ALL_TASKS)
    rows = selection.rows(f"""
        SELECT bound, sum(tasks), sum(total_ns), sum(weak_ns), arg_max(op_type, (total_ns, op_type)) FROM (
            SELECT bound, op_type, sum(tasks) AS tasks, sum(part_ns) AS total_ns, sum(weak_ns) AS weak_ns
            FROM {parts.name} WHERE kind = 'compute' GROUP BY ALL)
        GROUP BY bound""")
    found = dict.fromkeys((*BOUNDS, None), (0, 0, 0, None)) | {row[0]: row[1:] for row in rows}
    classified_ns = sum(found[bound][1] for bound in BOUNDS)
    return {
        bound: BoundClass(bound, tasks, ns, weak_ns, ns / classified_ns if bound and classified_ns else None, top)
        for bound, (tasks, ns, weak_ns, top) in found.items()
    }


def bound_summary(selection: Selection) -> BoundSummary | Unavailable:
    if not selection.has("tasks") or selection.window is None:
        return no_tasks(selection)
    if not selection.platform.accelerator.has_pipe_counters:
        return Unavailable(f"A {selection.facts.accelerator} profile has no pipe counters, so no bound is measured.")
    classes = bound_classes(selection)
    if not any(classes[bound].total_ns for bound in BOUNDS):
        recorded = "No task has a busy pipe in the counters" if selection.summary.counters else "No counters were"
        return selection.lacks("counters", f"{recorded} recorded, so bounds are unknown.")
    return BoundSummary(tuple(sorted((classes[b] for b in BOUNDS), key=lambda item: -item.total_ns)), classes[None])
