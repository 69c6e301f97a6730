"""Whether a capture is complete: its ranks and steps, and what it does and does not hold."""

from typing import NamedTuple

from opscope_engine.analysis.operators import has_shapes
from opscope_engine.core.units import duration
from opscope_engine.domain.missing import Need
from opscope_engine.domain.summary import named_ranks
from opscope_engine.ingest.runs import overlapping
from opscope_engine.query.profile import Profile, Selection, remembered

# A recorded world size is only a number in a file, and past this it cannot be true.
_MAX_WORLD_SIZE = 1 << 20


class Content(NamedTuple):
    name: str
    recorded: bool
    setting: str | None


@remembered
def contents(selection: Selection) -> tuple[Content, ...]:
    """Each kind of data that is there, or that a setting of this runtime's profiler would add."""
    if selection.has("kernels") or selection.has("allocator_trace"):
        return ()
    device = selection.device
    checks: list[tuple[str, Need, bool]] = [
        ("single tasks", "tasks", selection.has("tasks")),
        ("steps", "steps", bool(device.steps)),
        ("host calls", "host", selection.has("host_spans")),
        ("memory", "memory", selection.has("memory") or selection.has("allocations")),
    ]
    if selection.has("tasks"):
        checks.append(("shapes", "shapes", has_shapes(selection.whole)))
        if selection.platform.accelerator.has_pipe_counters:
            checks.append(("pipe counters", "counters", device.has_bounds))
    if selection.has("host_spans"):
        stacks = "SELECT 1 FROM host_spans WHERE category = 'python' OR call_stack IS NOT NULL LIMIT 1"
        checks.append(("Python stacks", "stacks", bool(selection.value(stacks))))
    found = (Content(name, recorded, selection.platform.capture_setting(need)) for name, need, recorded in checks)
    return tuple(content for content in found if content.recorded or content.setting)


def world_size(profile: Profile) -> int:
    """As recorded, and at least what the highest rank implies."""
    recorded = [entry.summary.facts for entry in profile.entries]
    ranks = [*(facts.rank for facts in recorded), *(capture.rank for capture in profile.unloaded)]
    return max(*(facts.world_size or 0 for facts in recorded), *((rank or 0) + 1 for rank in ranks))


def size_is_recorded(profile: Profile) -> bool:
    recorded = (entry.summary.facts for entry in profile.entries if not entry.summary.facts.size_is_inferred)
    return world_size(profile) in {facts.world_size for facts in recorded}


def missing_ranks(profile: Profile) -> list[int]:
    present = {entry.summary.facts.rank for entry in profile.entries}
    present |= {capture.rank for capture in profile.unloaded}
    if None in present:
        return []
    return [rank for rank in range(min(world_size(profile), _MAX_WORLD_SIZE)) if rank not in present]


def _clocks_apart_ns(profile: Profile) -> int:
    """How far apart the members' captures end, if some of them do not overlap at all."""
    spans = [span for entry in profile.entries if (span := entry.summary.wall_span)]
    ends_ns = [span.end_ns for span in spans]
    return max(ends_ns) - min(ends_ns) if len(overlapping(spans)) > 1 and len(profile.run.captures) > 1 else 0


def run_notes(profile: Profile) -> list[str]:
    """What the run lacks as a whole, then what its readers skipped or repaired."""
    notes = []
    if missing := missing_ranks(profile):
        size = f"{world_size(profile):,}" + ("" if size_is_recorded(profile) else " or more")
        notes.append(f"Ranks missing from this job of {size}: {named_ranks(missing)}.")
    if apart_ns := _clocks_apart_ns(profile):
        notes.append(
            f"The ranks recorded the same work at times up to {duration(apart_ns)} apart. They are taken for one job "
            "whose clocks differ. If they are from different runs, open each by its own path."
        )
    taskless = (one for one in profile.selections if not one.device.tasks and not one.summary.has_only_costs)
    taskless = (one for one in taskless if not one.has("allocator_trace"))
    if totals_only := [one.device for one in taskless if not one.has("kernels") and not one.facts.unrecorded]:
        notes.append(profile.about(totals_only, "Only totals were recorded, and no single tasks."))
    no_copies = [
        selection.device
        for selection in profile.selections
        if not selection.platform.accelerator.records_copies
        and selection.device.time
        and not selection.device.copy_tasks
    ]
    if no_copies:
        notes.append(profile.about(no_copies, "No copies were recorded; any that ran count as idle."))
    return [*notes, *profile.notes]
