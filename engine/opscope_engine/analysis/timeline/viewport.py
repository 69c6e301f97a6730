"""Which time falls in which cell. A cell is a whole number of nanoseconds, so panning never changes a shade."""

from __future__ import annotations

from itertools import count

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.core.intervals import Ints, Span


class Viewport(Struct, frozen=True):
    start_ns: int
    cell_ns: int
    cells: int

    @staticmethod
    def fitting(span: Span, cells: int, share: float = 1) -> Viewport:
        """The closest view in which `span` takes at most `share` of the cells."""
        cell_ns = max(1, -(-span.length_ns // max(1, int(cells * share))))
        margin_ns = 0 if share == 1 else (cell_ns * cells - span.length_ns) // 2
        return Viewport(span.start_ns - margin_ns, cell_ns, cells)

    @property
    def span(self) -> Span:
        return Span(self.start_ns, self.time_at(self.cells))

    @property
    def edges(self) -> Ints:
        return self.start_ns + self.cell_ns * np.arange(self.cells + 1, dtype=np.int64)

    def time_at(self, cell: int) -> int:
        return self.start_ns + cell * self.cell_ns

    def cell_of(self, time_ns: int) -> int:
        """Negative, or `cells` and above, for a time out of view."""
        return (time_ns - self.start_ns) // self.cell_ns

    def cells_of(self, span: Span) -> range:
        """The cells in view that `span` touches. An instant touches one."""
        last = self.cell_of(max(span.start_ns, span.end_ns - 1))
        return range(max(0, self.cell_of(span.start_ns)), min(self.cells, last + 1))

    def panned(self, cells: int) -> Viewport:
        return replace(self, start_ns=self.time_at(cells))

    def zoomed(self, factor: float, time_ns: int, cell: int) -> Viewport:
        """`factor` times closer, with `time_ns` in `cell`."""
        cell_ns = max(1, round(self.cell_ns / factor))
        return Viewport(time_ns - cell * cell_ns - cell_ns // 2, cell_ns, self.cells)

    def within(self, bounds: Span) -> Viewport:
        widest = Viewport.fitting(bounds, self.cells)
        if self.cell_ns >= widest.cell_ns:
            return widest
        latest_ns = bounds.end_ns - self.span.length_ns
        return replace(self, start_ns=max(bounds.start_ns, min(self.start_ns, latest_ns)))

    def ticks(self, origin_ns: int, least_cells: int) -> range:
        """Round offsets from `origin_ns` that are in view, at least `least_cells` apart."""
        round_numbers = (digit * 10**power for power in count() for digit in (1, 2, 5))
        step_ns = next(ns for ns in round_numbers if ns >= least_cells * self.cell_ns)
        first_ns, end_ns = (time_ns - origin_ns for time_ns in self.span)
        return range(first_ns + -first_ns % step_ns, end_ns, step_ns)
