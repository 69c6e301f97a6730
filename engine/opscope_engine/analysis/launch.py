"""Who launched a task: the chain from a Python line to a runtime call. Only recorded links are followed."""

from __future__ import annotations

import re

from msgspec import Struct

from opscope_engine.core.intervals import Span
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.database import Row

MODULE_PREFIX = "nn.Module: "

_FRAMEWORK_FRAME = re.compile(r"^<(?!ipython|stdin)|(^|/)(torch|torch_npu|mindspore|jax|triton)/|(^|/)contextlib\.py")
_AUTOGRAD = re.compile(r"^autograd::|^torch::autograd::|Backward\d*$")


class Site(Struct, frozen=True):
    """Where on the host a span ran. Each sequence begins with the outermost."""

    span_id: int
    thread: str
    frames: tuple[str, ...]
    ranges: tuple[str, ...]
    modules: tuple[str, ...]
    operators: tuple[str, ...]
    operator: str | None
    """The innermost that is the framework's own."""
    in_autograd: bool
    forward: Site | None
    """The forward operator of a backward one."""

    @property
    def python_line(self) -> str | None:
        """The innermost frame of the user's own code, or else of any Python code."""
        own = [frame for frame in self.frames if not _FRAMEWORK_FRAME.search(frame)]
        written = [frame for frame in self.frames if not frame.startswith("<")]
        return next(reversed(own or written), None)


class Launch(Struct, frozen=True):
    site: Site
    calls: tuple[str, ...]
    """The runtime call and those that hold it, outermost first. Empty where only the operator is linked."""
    delay_ns: int
    """From the start of the call, else of the operator, to the start of the task. Clock error can make it negative."""


def launch_of(selection: Selection, task_id: int) -> Launch | Unavailable:
    if not selection.has("host_spans"):
        return selection.lacks("host", "No host calls were recorded, so its launch is unknown.")
    links = selection.rows(f"""
        SELECT call_span_id, op_span_id, start_ns - launch_ns FROM tasks
        WHERE task_id = {task_id:d} AND launch_ns IS NOT NULL""")
    if not links:
        return Unavailable("It has no launch record: nothing in the profile ties it to a host call.")
    [(call_id, operator_id, delay_ns)] = links
    around_call = [] if call_id is None else _ancestry(selection, call_id)
    calls = tuple(span["name"] for span in around_call if span["category"] == "runtime" and span["level"] != "queue")
    # A task queue makes the call on a thread of its own, away from the operator.
    beside_call = operator_id is None or any(span["span_id"] == operator_id for span in around_call)
    return Launch(_site(selection, around_call if beside_call else _ancestry(selection, operator_id)), calls, delay_ns)


def site_of(selection: Selection, span_id: int) -> Site:
    return _site(selection, _ancestry(selection, span_id))


def _site(selection: Selection, chain: list[Row], *, follow: bool = True) -> Site:
    def names(category: str) -> tuple[str, ...]:
        return tuple(span["name"].removeprefix(MODULE_PREFIX) for span in chain if span["category"] == category)

    def innermost(column: str) -> Row | None:
        return next((span for span in reversed(chain) if span[column] is not None), None)

    stacked, scoped, backward = innermost("call_stack"), innermost("scope"), innermost("forward_id")
    stack = stacked["call_stack"].splitlines()[::-1] if stacked else []
    frames = tuple(frame for frame in stack if frame and not frame.startswith(MODULE_PREFIX))
    operators = names("operator")
    wrapped = selection.platform.runtime.wraps_launches and len(operators) > 1 and "::" not in operators[-1]
    return Site(
        chain[-1]["span_id"],
        chain[-1]["thread"],
        frames or names("python"),
        names("range"),
        names("module") or (tuple(scoped["scope"].split("/")) if scoped else ()),
        operators,
        operators[-2] if wrapped else next(reversed(operators), None),
        bool(backward) or any(map(_AUTOGRAD.search, operators)),
        _site(selection, _ancestry(selection, backward["forward_id"]), follow=False) if backward and follow else None,
    )


def _ancestry(selection: Selection, span_id: int) -> list[Row]:
    """A span and all that hold it, outermost first."""
    [(thread, *edges)] = selection.rows(
        f"SELECT thread, start_ns, start_ns + dur_ns FROM host_spans WHERE span_id = {span_id:d}"
    )
    own = Span(*edges)
    candidates = selection.records(
        f"""SELECT span_id, parent_id, forward_id, thread, category, level, name, call_stack, scope FROM host_spans
        WHERE thread IS NOT DISTINCT FROM $1 AND start_ns <= {own.start_ns} AND start_ns + dur_ns >= {own.end_ns}""",
        [thread],
    )
    by_id = {span["span_id"]: span for span in candidates}
    chain = [by_id[span_id]]
    while holder := by_id.get(chain[-1]["parent_id"]):
        chain.append(holder)
    return chain[::-1]
