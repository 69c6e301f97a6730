"""The tabs and their views. Each lambda puts off the import of its module until a worker builds the page."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from opscope_engine.domain.captures import Stage
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_tui import tabs
from opscope_tui.loading import Opened
from opscope_tui.page import Tab, View

if TYPE_CHECKING:
    from opscope_tui.tabs import (  # noqa: F401
        advice,
        bounds,
        communication,
        cores,
        costs,
        diff,
        gaps,
        host,
        kernel,
        memory,
        model,
        ops,
        overview,
        ranks,
        ranks_lanes,
        snapshot,
        sql,
        steps,
        timeline,
    )  # fmt: skip

OPS, TIMELINE = 1, 3


def _having(*tables: str) -> Callable[[Selection], bool]:
    return lambda selection: any(map(selection.has, tables))


def _of_job(views: list[View]) -> list[View]:
    return [replace(view, needs=Stage.JOB, final_at=Stage.JOB) for view in views]


_OVERVIEW = [
    View("Summary", lambda s: tabs.overview.summary_page(s), needs=Stage.DEVICE, final_at=Stage.JOB),
    View("Capture", lambda s: tabs.overview.capture_page(s), final_at=Stage.JOB),
]
_OPS = [
    View("Operators", lambda s: tabs.ops.operators_page(s), _having("tasks", "op_totals"), Stage.DEVICE),
    View("Modules", lambda s: tabs.ops.modules_view(s), _having("tasks", "op_totals")),
    View("Host ops", lambda s: tabs.host.host_operators_view(s), _having("host_spans", "host_totals")),
    View("Host API", lambda s: tabs.host.host_api_view(s), _having("host_spans", "host_totals")),
    View("Cores", lambda s: tabs.cores.cores_view(s), _having("core_counters")),
    View("Costs", lambda s: tabs.costs.cost_page(s), _having("costs")),
]
_BOUNDS = [
    View("Bounds", lambda s: tabs.bounds.bounds_view(s)),
    View("Roofline", lambda s: tabs.bounds.roofline_view(s)),
]
_STEPS = [
    View("Steps", lambda s: tabs.steps.steps_view(s)),
    View("Gaps", lambda s: tabs.gaps.gaps_page(s)),
    View("Communication", lambda s: tabs.communication.communication_view(s)),
]
_ADVICE = [
    View("Advice", lambda s: tabs.advice.advice_view(s), final_at=Stage.JOB),
    View(
        "This device alone",
        lambda s: tabs.advice.device_advice_view(s),
        lambda s: len(s.profile.selections) > 1 and not s.span,
        final_at=Stage.JOB,
    ),
]
_RANKS = [
    View("Ranks", lambda s: tabs.ranks.ranks_view(s)),
    View("Straggler", lambda s: tabs.ranks.straggler_view(s)),
    View("Heat map", lambda s: tabs.ranks.heat_view(s)),
    View("Links", lambda s: tabs.ranks.links_view(s)),
    View("Lanes", lambda s: tabs.ranks_lanes.lanes_view(s)),
]
_MODEL = [
    View("Model", lambda s: tabs.model.model_view(s)),
    View("Typical layer", lambda s: tabs.model.typical_layer_view(s), _having("tasks")),
    View("Evidence", lambda s: tabs.model.evidence_view(s)),
]
_SQL = [View("Console", lambda s: tabs.sql.console_view(s)), View("Schema", lambda s: tabs.sql.schema_view(s))]


def _of_launch(name: str, page: Callable[[], "kernel.LaunchView"], *tables: str) -> View:
    return View(name, lambda s: tabs.kernel.for_each_launch(page(), s), _having(*tables or ["kernels"]))


_KERNEL = [
    _of_launch("Kernel", lambda: tabs.kernel.kernel_page),
    _of_launch("Cores", lambda: tabs.kernel.cores_page),
    _of_launch("Counters", lambda: tabs.kernel.counters_page),
    _OVERVIEW[-1],
]
_KERNEL_OPS = [
    _of_launch("Instructions", lambda: tabs.kernel.instructions_page, "instruction_totals"),
    _of_launch("Source", lambda: tabs.kernel.source_page, "source_lines"),
    _OPS[0],
]


def tabs_for(opened: Opened) -> list[Tab]:
    """A kernel that was measured alone has tabs of its own, in the places of those that they stand for."""
    own = _kernel_tabs(opened) if all(s.has("kernels") for s in (opened.selection, opened.base) if s) else {}
    if any(s.has("allocator_trace") for s in (opened.selection, opened.base) if s):
        own = _snapshot_tabs(opened)
    return [own.get(tab.name, tab) for tab in _usual_tabs(opened)]


def _snapshot_tabs(opened: Opened) -> dict[str, Tab]:
    change = View("Change", lambda s: tabs.snapshot.change_view(*opened.pair(s)))
    if not opened.selection.has("allocator_trace"):
        return {"Diff": Tab("Diff", [change])}
    summary = [View("Summary", lambda s: tabs.snapshot.summary_page(s)), _OVERVIEW[-1]]
    in_memory = [
        View("Live", lambda s: tabs.snapshot.live_view(s)),
        View("Segments", lambda s: tabs.snapshot.segments_view(s)),
        View("Over time", lambda s: tabs.snapshot.points_view(s)),
    ]
    no_tasks = Unavailable("A memory snapshot records no tasks. See Mem (8) and Advice (6), or open a trace.")
    timed = ("Ops", "Bounds", "Timeline", "Steps", "Ranks", "Model")
    views = {name: [View(name, lambda _: no_tasks)] for name in timed}
    views |= {"Overview": summary, "Diff": [change, *summary], "Mem": in_memory}
    return {name: Tab(name, its_views) for name, its_views in views.items()}


def _kernel_tabs(opened: Opened) -> dict[str, Tab]:
    changes = [
        View("Change", lambda s: tabs.kernel.change_view(*opened.pair(s), tabs.kernel.change_page)),
        View("Both", lambda s: tabs.kernel.change_view(*opened.pair(s), tabs.kernel.both_page)),
    ]
    return {
        "Overview": Tab("Kernel", _KERNEL),
        "Diff": Tab("Diff", changes + _KERNEL),
        "Ops": Tab("Ops", _KERNEL_OPS),
        "Bounds": Tab("Bounds", [_of_launch("Bounds", lambda: tabs.kernel.bounds_page)]),
        "Timeline": Tab("Timeline", [_of_launch("Timeline", lambda: tabs.kernel.timeline_page)]),
    }


def _usual_tabs(opened: Opened) -> list[Tab]:
    diff_views = [
        View("Operators", lambda s: tabs.diff.operators_diff_view(*opened.pair(s))),
        View("Collectives", lambda s: tabs.diff.collectives_diff_view(*opened.pair(s))),
        View("Parts", lambda s: tabs.diff.model_diff_view(*opened.pair(s)), _having("tasks")),
    ]
    accelerator = opened.selection.platform.accelerator
    measures_bounds = accelerator.has_pipe_counters or not accelerator.is_device
    return [
        Tab("Overview", _OVERVIEW) if opened.base is None else Tab("Diff", diff_views + _OVERVIEW),
        Tab("Ops", _OPS),
        Tab("Bounds", _BOUNDS if measures_bounds else _BOUNDS[::-1]),
        Tab("Timeline", [View("Timeline", lambda s: tabs.timeline.timeline_view(s))]),
        Tab("Steps", _STEPS),
        Tab("Advice", _ADVICE),
        Tab("Ranks", _of_job(_RANKS)),
        Tab("Mem", [View("Memory", lambda s: tabs.memory.memory_view(s))]),
        Tab("SQL", _of_job(_SQL), cares_for_selection=False),
        Tab("Model", _MODEL),
    ]
