"""When the host was loading data, synchronising, compiling, allocating or collecting garbage."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from opscope_engine.intervals import Intervals, Ints
from opscope_engine.selection import Selection, remembered
from opscope_engine.store.database import literal

NONE = -1


class Cause(StrEnum):
    """The first five are host activities. Where they nest, the earlier one is what the host was doing."""

    GARBAGE_COLLECTION = "garbage collection"
    COMPILING = "compiling"
    ALLOCATING = "allocating"
    DATA_LOADING = "data loading"
    SYNCHRONISING = "synchronising"
    LAUNCHING = "launching too slowly"
    UNKNOWN = "unknown"


_RUNTIME = "(cuda|cu|hip|aclrt|rt)"
_NAMES = {
    Cause.GARBAGE_COLLECTION: r"^(Python )?GC$|^gc\.collect|^<built-in function collect>$",
    Cause.COMPILING: r"^aclopCompile|^aclgrphBuild|^[oO]pCompile|^(nv|hip)rtc|^cuLink|^(cu|hip)(Module|Library)Load"
    r"|\(dynamo_timed\)$|^(entire_frame|backend|inductor)_compile$|_dynamo/convert_frame\.py.*: _compile$"
    r"|triton/compiler/compiler\.py.*: compile$|^(backend_compile|PjitFunction.*[cC]ompile|XlaCompile)"
    r"|(^|::)(CompileGraph|GraphCompile|KernelCompile|OptimizeGraph|CreateKernel)\w*($|::)",
    Cause.ALLOCATING: rf"^{_RUNTIME}(Host|Mem|Dev|Ext)?(Malloc|Alloc|Free)|^aclMallocMem"
    rf"|^{_RUNTIME}(Mem(Create|Release|Map|Unmap|SetAccess)|(Map|Unmap)Mem)$|empty_?[cC]ache",
    Cause.DATA_LOADING: r"^enumerate\(Data(Loader|Pipe)\)|^(?i:data_?load(er|ing)?|load_?data)$"
    r"|data/dataloader\.py.*: (__next__|__iter__)$|dataset/engine/iterators\.py.*: __next__$"
    r"|(^|::)(Iterator)?GetNext$",
    Cause.SYNCHRONISING: rf"^{_RUNTIME}?((Device|Stream|Event|Ctx|Thread)Synchronize|Synchronize(Device|Stream|Event))"
    rf"|^{_RUNTIME}Memcpy(2[dD]|[DH]to[DH]|WithStream)?(_v2)?$|(^|::)Sync(All)?Streams?$|^aten::_local_scalar_dense$",
}
# These also run where nothing is compiled or waited for: a cached kernel, or `item()` of a host tensor.
_SHORTEST_NS = {"aclopCompile": 10_000_000, "opCompile": 1_000_000, "aten::": 20_000}


@dataclass(frozen=True, eq=False)
class Calls:
    """Host spans of one activity. None holds another, so both their starts and their ends rise."""

    span_ids: Ints
    starts: Ints
    ends: Ints

    @staticmethod
    def outermost(span_ids: Ints, starts: Ints, ends: Ints) -> Calls:
        order = np.lexsort((-ends, starts))
        kept = order[np.diff(np.maximum.accumulate(ends[order]), prepend=starts[order[:1]]) > 0]
        return Calls(span_ids[kept], starts[kept], ends[kept])

    @cached_property
    def time(self) -> Intervals:
        return Intervals.union(self.starts, self.ends)

    def longest_within(self, starts: Ints, ends: Ints) -> Ints:
        """For each interval, which must overlap a call, the span that covers most of it."""
        first = np.searchsorted(self.ends, starts, side="right")
        counts = np.searchsorted(self.starts, ends) - first
        offsets = np.cumsum(counts) - counts
        interval = np.repeat(np.arange(len(starts)), counts)
        call = np.arange(len(interval)) + (first - offsets)[interval]
        overlap = np.minimum(self.ends[call], ends[interval]) - np.maximum(self.starts[call], starts[interval])
        longest: Ints = call[np.lexsort((-overlap, interval))[offsets]]
        return self.span_ids[longest]


@remembered
def host_activity(selection: Selection) -> dict[Cause, Calls]:
    """On the threads that drive the device. The garbage collector stops every thread, so it counts on any."""
    names = selection.arrays("SELECT DISTINCT name FROM host_spans")["name"].astype(object)
    cases = " ".join(f"WHEN regexp_matches(name, {literal(pattern)}) THEN '{c}'" for c, pattern in _NAMES.items())
    shortest = " ".join(f"WHEN prefix(name, '{name}') THEN {ns}" for name, ns in _SHORTEST_NS.items())
    # A blocking copy waits before its synchronise begins, so the operator that holds both gives the start.
    spans = selection.arrays(
        f"""
        WITH known AS (
            SELECT name, CASE {cases} END AS cause, CASE {shortest} ELSE 0 END AS shortest_ns
            FROM names WHERE cause IS NOT NULL),
        found AS MATERIALIZED (
            SELECT span_id, parent_id, start_ns, start_ns + dur_ns AS end_ns, cause
            FROM host_spans JOIN known USING (name)
            WHERE dur_ns >= shortest_ns
                AND (cause = '{Cause.GARBAGE_COLLECTION}' OR {on_driving_threads(selection)}))
        SELECT found.span_id, coalesce(holder.start_ns, found.start_ns) AS start_ns, end_ns, cause
        FROM found LEFT JOIN (
            SELECT span_id, start_ns FROM host_spans
            WHERE name IN ('aten::copy_', 'aten::_local_scalar_dense', 'aten::nonzero')) holder
            ON holder.span_id = parent_id AND cause = '{Cause.SYNCHRONISING}'""",
        using={"names": {"name": names}},
    )
    causes = spans.pop("cause")
    return {cause: Calls.outermost(*(column[causes == cause] for column in spans.values())) for cause in _NAMES}


@remembered
def on_driving_threads(selection: Selection) -> str:
    """SQL for whether a span's thread launches tasks or marks steps. True where no launch is recorded."""
    if not selection.has("launches"):
        return "true"
    threads = selection.rows("""
        SELECT DISTINCT thread FROM host_spans WHERE category = 'step' OR span_id IN (
            SELECT unnest([call_span_id, op_span_id]) FROM tasks)""")
    return f"thread IN ({', '.join(literal(thread) for (thread,) in threads) or 'NULL'})"
