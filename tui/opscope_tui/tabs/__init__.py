"""The tabs and their views. A view's module is imported when it is first shown, to keep start-up short."""

from collections.abc import Callable
from importlib import import_module

from opscope_tui.loading import Opened
from opscope_tui.page import Content, Tab, View

OPS, TIMELINE = 1, 3


def _function(where: str) -> Callable[..., Content]:
    module, name = where.split(".")
    function: Callable[..., Content] = getattr(import_module(f"{__name__}.{module}"), name)
    return function


def _view(name: str, where: str, *tables: str) -> View:
    """`where` is `module.function`. With `tables`, the view is offered only for a capture that has one of them."""
    return View(
        name,
        lambda selection: _function(where)(selection),
        lambda selection: not tables or any(map(selection.has, tables)),
    )


def _first_tab(opened: Opened) -> Tab:
    def diff_view(name: str, where: str) -> View:
        return View(name, lambda selection: _function(where)(*opened.pair(selection)))

    views = [_view("Summary", "overview.summary_page"), _view("Capture", "overview.capture_page")]
    if opened.base is None:
        return Tab("Overview", views)
    operators = diff_view("Operators", "diff.operators_diff_view")
    return Tab("Diff", [operators, diff_view("Collectives", "diff.collectives_diff_view"), *views])


def tabs_for(opened: Opened) -> list[Tab]:
    return [
        _first_tab(opened),
        Tab(
            "Ops",
            [
                _view("Operators", "ops.operators_view", "tasks", "op_totals"),
                _view("Modules", "modules.modules_view", "tasks", "op_totals"),
                _view("Host ops", "host.host_operators_view", "host_spans", "host_totals"),
                _view("Host API", "host.host_api_view", "host_spans", "host_totals"),
                _view("Cores", "cores.cores_view", "core_counters"),
                _view("Costs", "costs.cost_page", "costs"),
            ],
        ),
        Tab("Bounds", [_view("Bounds", "bounds.bounds_view"), _view("Roofline", "roofline.roofline_view")]),
        Tab("Timeline", [_view("Timeline", "timeline.timeline_view")]),
        Tab(
            "Steps",
            [
                _view("Steps", "steps.steps_view"),
                _view("Gaps", "gaps.gaps_view"),
                _view("Communication", "communication.communication_view"),
            ],
        ),
        Tab("Advice", [_view("Advice", "advice.advice_view")]),
        Tab(
            "Ranks",
            [
                _view("Ranks", "ranks.ranks_view"),
                _view("Straggler", "ranks.straggler_view"),
                _view("Heat map", "ranks.heat_view"),
                _view("Links", "ranks.links_view"),
                _view("Lanes", "ranks_lanes.lanes_view"),
            ],
        ),
        Tab("Mem", [_view("Memory", "memory.memory_view")]),
        Tab(
            "SQL", [_view("Console", "sql.console_view"), _view("Schema", "sql.schema_view")], cares_for_selection=False
        ),
    ]
