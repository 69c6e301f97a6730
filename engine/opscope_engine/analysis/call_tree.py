"""The host's calls as a tree of whole columns, and the part of the host's time that a selection covers."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.core.intervals import Ints, Span
from opscope_engine.core.nesting import NONE, nearest
from opscope_engine.query.profile import Selection, remembered


class SpanTree(Struct, frozen=True, eq=False):
    """The nesting of host spans, which are named by index: `span_id - first_id`."""

    parent: Ints
    forward: Ints
    """A backward operator's forward one, or NONE."""

    def holders(self, wanted: NDArray[np.bool_]) -> Ints:
        """For each span, itself if it is wanted, else the innermost wanted span that holds it, or NONE."""
        return nearest(self.parent, wanted)

    def through_forward(self) -> "SpanTree":
        """The tree in which a backward operator hangs under its forward one."""
        return SpanTree(np.where(self.forward == NONE, self.parent, self.forward), self.forward)

    def subtree_sums(self, spans: Ints, values: Ints) -> Ints:
        """For each span, the sum of the values at it and at the spans that it holds."""
        sums = np.zeros_like(self.parent)
        while len(spans):
            np.add.at(sums, spans, values)
            held = self.parent[spans] != NONE
            spans, values = self.parent[spans[held]], values[held]
        return sums


@remembered
def call_tree(selection: Selection) -> SpanTree:
    first = selection.first_id
    spans = selection.arrays(f"""
        SELECT coalesce(parent_id - {first}, {NONE}) AS parent, coalesce(forward_id - {first}, {NONE}) AS forward,
            start_ns
        FROM host_spans""")
    # A forward operator comes first. Dropping any other link also keeps a damaged file from making a loop.
    earlier = spans["start_ns"][spans["forward"]] < spans["start_ns"]
    return SpanTree(spans["parent"], np.where(earlier, spans["forward"], NONE))


def spans_where(selection: Selection, condition: str) -> NDArray[np.bool_]:
    """A flag for each span of the tree."""
    flags: NDArray[np.bool_] = selection.arrays(f"SELECT coalesce({condition}, false) AS flag FROM host_spans")["flag"]
    return flags


@remembered
def host_steps(selection: Selection) -> dict[int, Span]:
    """When the host ran each step, in order of time. It runs ahead of the device, whose windows are the fallback."""
    marked = selection.rows("""
        SELECT step, min(start_ns), max(start_ns + dur_ns) FROM host_spans
        WHERE category = 'step' AND step IS NOT NULL GROUP BY step""") or selection.rows("""
        SELECT step, min(launch_ns) AS first_ns, coalesce(lead(first_ns) OVER (ORDER BY first_ns), max(launch_ns) + 1)
        FROM tasks WHERE step IS NOT NULL AND launch_ns IS NOT NULL GROUP BY step""")
    spans = {step: Span(start, end) for step, start, end in marked} or selection.device.steps.windows
    return dict(sorted(spans.items(), key=lambda item: item[1]))


def host_window(selection: Selection) -> Span | None:
    """The host's time that a selection covers, or None for all of it."""
    if selection.step is None:
        return selection.span
    return host_steps(selection.whole).get(selection.step) or selection.window or Span(0, 0)


def in_host_window(selection: Selection, time_column: str) -> str:
    window = host_window(selection)
    return f"{time_column} >= {window.start_ns} AND {time_column} < {window.end_ns}" if window else "true"
