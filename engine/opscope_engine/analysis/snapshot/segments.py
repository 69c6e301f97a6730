"""Where the live blocks lie in the allocator's segments: as dumped, or rebuilt for an earlier entry."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.snapshot.history import history
from opscope_engine.analysis.snapshot.holders import STACK_KEY, live_sql, site, stacks
from opscope_engine.core.intervals import Intervals, Ints, Span, cell_edges
from opscope_engine.core.units import Unit
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.database import Row
from opscope_engine.store.table import Column, Table, list_table

_ROUNDING_BYTES = 512


class SegmentLayout(Struct, frozen=True, eq=False, dict=True):
    """Segments and the blocks in use, each in order of address."""

    start: Ints
    end: Ints
    block_start: Ints
    block_end: Ints
    block_stack: Ints
    is_exact: bool
    """Before the dump a block's size is an estimate: the trace has only what was asked for."""

    @cached_property
    def used(self) -> Intervals:
        return Intervals(self.block_start, self.block_end)

    @cached_property
    def free_bytes(self) -> Ints:
        return self.end - self.start - self.used.covered_within(self.start, self.end)

    @cached_property
    def largest_free_bytes(self) -> Ints:
        """For each segment. A hole opens at its start or a block's end, and closes at the next block or its end."""
        largest = np.zeros_like(self.start)
        if len(largest):
            opens = np.append(self.start, self.block_end)
            segment = np.maximum(np.searchsorted(self.start, opens, side="right") - 1, 0)
            following = np.append(self.block_start, self.end[-1])[np.searchsorted(self.block_start, opens)]
            np.maximum.at(largest, segment, np.minimum(following, self.end[segment]) - opens)
        return largest

    @property
    def largest_free_block_bytes(self) -> int:
        return int(self.largest_free_bytes.max(initial=0))

    @property
    def all_free_bytes(self) -> int:
        return int(self.free_bytes.sum())

    @property
    def stranded_bytes(self) -> int:
        """What is free in segments that also hold a block, and so cannot go back to the device."""
        return int(self.free_bytes[self.free_bytes < self.end - self.start].sum())

    def occupancy(self, segment: int, cells: int) -> list[float]:
        """How much of each equal part of a segment is in use."""
        edges = cell_edges(Span(self.start[segment], self.end[segment]), cells)
        return list((np.diff(self.used.covered_before(edges)) / np.maximum(np.diff(edges), 1)).tolist())


@remembered
def layout(selection: Selection, entry: int) -> SegmentLayout:
    past = history(selection)
    is_exact = entry == past.dump or not past.entries
    # A block that lasts to the dump has its true size there.
    rebuilt = f"""
        SELECT address, {STACK_KEY} AS stack,
            coalesce(block_bytes, (bytes + {_ROUNDING_BYTES - 1}) // {_ROUNDING_BYTES} * {_ROUNDING_BYTES}) AS bytes
        FROM (FROM {live_sql(entry)}) lives LEFT JOIN (
            SELECT address AS kept, bytes AS block_bytes FROM allocator_blocks WHERE state = 'active_allocated')
        ON kept = if(free_entry IS NULL, address, NULL)"""
    dumped = "SELECT address, coalesce(stack_id, -1) AS stack, bytes FROM allocator_blocks WHERE state != 'inactive'"
    address, stack, size = selection.arrays(f"FROM ({dumped if is_exact else rebuilt}) ORDER BY address").values()
    start, end = selection.arrays(_segments_sql(entry)).values()
    block_end = np.minimum(address + size, np.append(address[1:], np.iinfo(np.int64).max))
    return SegmentLayout(start, end, address, block_end, stack, is_exact)


def _segments_sql(entry: int) -> str:
    """The dumped segments, with every later change undone. Expandable ones are the runs of mapped addresses."""
    return f"""
        WITH changes AS (
            SELECT DISTINCT segment_address AS address, segment_bytes AS bytes, is_expandable, 1 AS sign
            FROM allocator_blocks
            UNION ALL
            SELECT address, bytes, suffix(action, 'map'), if(action IN ('segment_alloc', 'segment_map'), -1, 1)
            FROM allocator_trace WHERE entry > {entry} AND prefix(action, 'segment_') AND address + bytes > 0),
        edges AS (
            SELECT edge, sum(step) AS step FROM (
                SELECT unnest([address, address + bytes]) AS edge, unnest([sign, -sign]) AS step
                FROM changes WHERE is_expandable)
            GROUP BY edge HAVING sum(step) != 0)
        SELECT address, address + bytes AS end_address FROM changes WHERE NOT is_expandable
        GROUP BY address, bytes HAVING sum(sign) > 0
        UNION ALL
        SELECT edge, lead(edge) OVER (ORDER BY edge) FROM edges QUALIFY sum(step) OVER (ORDER BY edge) > 0
        ORDER BY 1"""


def segment_table(selection: Selection, entry: int) -> Table:
    """Those with the most stranded memory come first."""
    placed = layout(selection, entry)
    pools = dict(selection.rows("SELECT DISTINCT segment_address, (pool, stream) FROM allocator_blocks"))
    columns = (
        Column("bytes", "Segment", Unit.BYTES),
        Column("free_bytes", "Free", Unit.BYTES),
        Column("largest_free_bytes", "Largest free", Unit.BYTES),
        Column("map", "Map", meaning="the segment from its first address to its last, as high as it is in use"),
        Column("pool", "Pool", shown=False, meaning="small, large, or private, as a graph's is"),
        Column("stream", "Stream", Unit.ID, shown=False),
        Column("address", "Address", shown=False),
    )
    figures = zip(*(column.tolist() for column in (placed.start, placed.end, placed.free_bytes)), strict=True)
    rows = [
        {"segment": index, "address": hex(start), "bytes": end - start, "free_bytes": free_bytes, "map": ""}
        | {"largest_free_bytes": int(placed.largest_free_bytes[index])}
        | dict(zip(("pool", "stream"), pools.get(start, (None, None)), strict=True))
        for index, (start, end, free_bytes) in enumerate(figures)
    ]
    rows.sort(key=lambda row: (row["free_bytes"] == row["bytes"], -row["free_bytes"], -row["bytes"]))
    return list_table(columns, rows)


def segment_blocks(selection: Selection, entry: int, segment: int) -> Table:
    """A segment's blocks and holes, in order."""
    placed, known = layout(selection, entry), stacks(selection)
    start, end = int(placed.start[segment]), int(placed.end[segment])
    rows: list[Row] = []

    def add(first: int, last: int, holder: str) -> None:
        if last > first:
            rows.append({"offset_bytes": first - start, "bytes": last - first, "holder": holder})

    reached = start
    for block in range(*np.searchsorted(placed.block_start, [start, end])):
        add(reached, first := int(placed.block_start[block]), "(free)")
        add(first, reached := int(placed.block_end[block]), site(known[placed.block_stack[block]]))
    add(reached, end, "(free)")
    columns = (Column("offset_bytes", "Offset", Unit.BYTES), Column("bytes", "Size", Unit.BYTES))
    return list_table((*columns, Column("holder", "Allocated by")), rows)
