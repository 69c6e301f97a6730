"""The public names, which `opscope_engine` offers as its own. Everything else may change between releases."""

import opscope_engine.analysis.console  # noqa: F401  Registers the derived tables of `Profile.sql`.
from opscope_engine.advice.advisor import advise
from opscope_engine.analysis.bounds import bound_summary
from opscope_engine.analysis.communication import collective_table, communication_summary
from opscope_engine.analysis.diff.comparison import compare
from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.host import host_api, host_operators
from opscope_engine.analysis.idle import gap_table, idle_summary
from opscope_engine.analysis.launch import launch_of
from opscope_engine.analysis.memory import live_at_peak, memory_summary
from opscope_engine.analysis.modules import module_table
from opscope_engine.analysis.operators import launches, operators
from opscope_engine.analysis.out_of_memory import out_of_memory
from opscope_engine.analysis.snapshot.changes import compare_snapshots
from opscope_engine.analysis.snapshot.history import History, history, is_snapshot
from opscope_engine.analysis.snapshot.holders import by_site
from opscope_engine.analysis.steps import step_table
from opscope_engine.analysis.structure.labels import model_table, model_tasks
from opscope_engine.analysis.structure.mfu import model_utilisation
from opscope_engine.analysis.structure.model import model_structure
from opscope_engine.analysis.structure.serving import serving_summary
from opscope_engine.analysis.structure.times import model_times
from opscope_engine.analysis.structure.typical_layer import typical_layer
from opscope_engine.analysis.task import task_detail
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Span
from opscope_engine.core.options import Options
from opscope_engine.domain.missing import Unavailable
from opscope_engine.output.export import export_tasks
from opscope_engine.output.report import build_report
from opscope_engine.query.opening import find_runs, open_profile, open_run
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.query.staged import open_rank
from opscope_engine.store.table import Table

__all__ = [
    "Options",
    "Profile",
    "ProfileError",
    "Selection",
    "Span",
    "Table",
    "TaskFilter",
    "Unavailable",
    "advise",
    "bound_summary",
    "build_report",
    "collective_table",
    "communication_summary",
    "compare",
    "compare_snapshots",
    "export_tasks",
    "find_runs",
    "gap_table",
    "host_api",
    "host_operators",
    "idle_summary",
    "launch_of",
    "launches",
    "live_at_peak",
    "memory_summary",
    "model_structure",
    "model_table",
    "model_tasks",
    "model_times",
    "model_utilisation",
    "module_table",
    "open_profile",
    "open_rank",
    "open_run",
    "operators",
    "out_of_memory",
    "serving_summary",
    "snapshot_history",
    "snapshot_holders",
    "step_table",
    "task_detail",
    "typical_layer",
]

_NO_SNAPSHOT = Unavailable("This is no memory snapshot. For a trace's memory, use `memory_summary`.")


def snapshot_history(selection: Selection) -> History | Unavailable:
    """A memory snapshot's totals, and its memory entry by entry."""
    return history(selection) if is_snapshot(selection) else _NO_SNAPSHOT


def snapshot_holders(selection: Selection, entry: int) -> Table | Unavailable:
    """What is live after an entry of a memory snapshot, by the line that allocated it."""
    return by_site(selection, entry) if is_snapshot(selection) else _NO_SNAPSHOT
