"""The one capture that would record all that a profile lacks."""

from string import Template
from typing import NamedTuple

from opscope_engine.advice.finding import Advice
from opscope_engine.advice.workload import workload
from opscope_engine.analysis.completeness import contents
from opscope_engine.platforms.recipes import MSPROF_OP, SGLANG, VLLM, VLLM_ASCEND
from opscope_engine.query.profile import Selection

PIPES, CONFLICTS = "PipeUtilization", "ResourceConflictRatio"
_SERVERS = {"pytorch": {"vllm": VLLM, "sglang": SGLANG}, "torch_npu": {"vllm": VLLM_ASCEND}}
"""By runtime and serving engine."""


class Recapture(NamedTuple):
    code: str
    lacks: tuple[str, ...]
    """The kinds of data that are missing, of those that the Overview names."""
    metrics: str | None
    """The group of counters that it records, where a capture has only one."""
    also_lacks_conflicts: bool
    """Whether the conflict counters take a further capture."""


def recapture(selection: Selection, advice: Advice) -> Recapture | None:
    """None if nothing that a setting records is missing, if the profiler's call is not known, or for a snapshot."""
    platform = selection.platform
    server = _server_recipe(selection)
    # A server takes its memory as it starts, so a capture would show little of it.
    needless = ("memory",) if server else ()
    missing = [content for content in contents(selection.whole) if not (content.recorded or content.name in needless)]
    settings = {content.setting for content in missing} | {group.why.setting for group in advice.not_run}
    recipe = MSPROF_OP if selection.has("kernels") else server or platform.capture_recipe
    if not recipe or not any(settings) or selection.has("allocator_trace"):
        return None
    conflicts = platform.capture_setting("conflicts") in settings - {None}
    if server and conflicts:
        # A serving engine always records the pipes.
        if not missing:
            return None
        conflicts = False
    # The pipes come first: most rules about kernels read them, so a capture that is to replace this one keeps them.
    metrics = CONFLICTS if conflicts and selection.device.has_bounds and not missing else PIPES
    template = Template(recipe)
    return Recapture(
        template.substitute(metrics=metrics),
        tuple(content.name for content in missing),
        metrics if template.get_identifiers() else None,
        conflicts and metrics == PIPES,
    )


def _server_recipe(selection: Selection) -> str | None:
    """A serving engine runs its steps in workers, and starts their profilers itself."""
    recipes = _SERVERS.get(selection.facts.runtime, {})
    return next((recipe for engine, recipe in recipes.items() if engine in workload(selection.whole)), None)
