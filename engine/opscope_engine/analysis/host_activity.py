"""When the host was loading data, synchronising, compiling, allocating or collecting garbage."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property

import numpy as np
from msgspec import Struct

from opscope_engine.core.intervals import Intervals, Ints, pairs
from opscope_engine.core.nesting import NONE
from opscope_engine.core.sql import literal
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.batches import long_arrays
from opscope_engine.store.database import Arrays


class IdleCause(StrEnum):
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
    IdleCause.GARBAGE_COLLECTION: r"^(Python )?GC$|^gc\.collect|^<built-in function collect>$",
    IdleCause.COMPILING: r"^aclopCompile|^aclgrphBuild|^[oO]pCompile|^(nv|hip)rtc|^cuLink|^(cu|hip)(Module|Library)Load"
    r"|\(dynamo_timed\)$|^(entire_frame|backend|inductor)_compile$|_dynamo/convert_frame\.py.*: _compile$"
    r"|triton/compiler/compiler\.py.*: compile$|^(backend_compile|PjitFunction.*[cC]ompile|XlaCompile)"
    r"|(^|::)(CompileGraph|GraphCompile|KernelCompile|OptimizeGraph|CreateKernel)\w*($|::)",
    IdleCause.ALLOCATING: rf"^{_RUNTIME}(Host|Mem|Dev|Ext)?(Malloc|Alloc|Free)|^aclMallocMem"
    rf"|^{_RUNTIME}(Mem(Create|Release|Map|Unmap|SetAccess)|(Map|Unmap)Mem)$|empty_?[cC]ache",
    IdleCause.DATA_LOADING: r"^enumerate\(Data(Loader|Pipe)\)|^(?i:data_?load(er|ing)?|load_?data)$"
    r"|data/dataloader\.py.*: (__next__|__iter__)$|dataset/engine/iterators\.py.*: __next__$"
    r"|(^|::)(Iterator)?GetNext$",
    IdleCause.SYNCHRONISING: rf"^{_RUNTIME}?((Device|Stream|Event|Ctx|Thread)Synchronize"
    r"|Synchronize(Device|Stream|Event))"
    rf"|^{_RUNTIME}Memcpy(2[dD]|[DH]to[DH]|WithStream)?(_v2)?$|(^|::)Sync(All)?Streams?$|^aten::_local_scalar_dense$",
}
# These also run where nothing is compiled or waited for: a cached kernel, or `item()` of a host tensor.
_SHORTEST_NS = {"aclopCompile": 10_000_000, "opCompile": 1_000_000, "aten::": 20_000}


class Calls(Struct, frozen=True, eq=False, dict=True):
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
        interval, call = pairs(np.searchsorted(self.ends, starts, "right"), np.searchsorted(self.starts, ends))
        offsets = np.searchsorted(interval, np.arange(len(starts)))
        overlap = np.minimum(self.ends[call], ends[interval]) - np.maximum(self.starts[call], starts[interval])
        longest: Ints = call[np.lexsort((-overlap, interval))[offsets]]
        return self.span_ids[longest]


@remembered
def host_activity(selection: Selection) -> dict[IdleCause, Calls]:
    """Each activity's calls on the threads that drive the device. The garbage collector counts on any thread."""
    codes = {cause: code for code, cause in enumerate(_NAMES)}
    matches = " ".join(f"WHEN regexp_matches(name, {literal(_NAMES[cause])}) THEN {codes[cause]}" for cause in codes)
    shortest = " ".join(f"WHEN prefix(name, '{name}') THEN {ns}" for name, ns in _SHORTEST_NS.items())
    # Each name is matched once, and a list of those that match lets the scan skip all others.
    known = dict(selection.rows(f"SELECT DISTINCT name, CASE {matches} END AS code FROM span_sums WHERE code NOTNULL"))
    names = ", ".join(map(literal, known)) or "NULL"
    spans = selection.arrays(f"""
        SELECT span_id, start_ns, start_ns + dur_ns AS end_ns, coalesce(parent_id, {NONE}) AS parent_id,
            ({list(known.values())}::TINYINT[])[list_position([{names}], name)] AS code
        FROM host_spans WHERE name IN ({names}) AND dur_ns >= CASE {shortest} ELSE 0 END
            AND (code = {codes[IdleCause.GARBAGE_COLLECTION]} OR {on_driving_threads(selection)})""")
    code, parents = spans.pop("code"), spans.pop("parent_id")
    _start_with_copies(selection, spans["start_ns"], np.where(code == codes[IdleCause.SYNCHRONISING], parents, NONE))
    return {cause: Calls.outermost(*(column[code == codes[cause]] for column in spans.values())) for cause in codes}


def _start_with_copies(selection: Selection, starts: Ints, parents: Ints) -> None:
    """A blocking copy waits before its synchronise begins, so the operator that holds both gives the start."""
    held = np.flatnonzero(parents != NONE)
    holders = selection.arrays(
        """SELECT call, start_ns FROM held JOIN host_spans USING (span_id)
        WHERE name IN ('aten::copy_', 'aten::_local_scalar_dense', 'aten::nonzero')""",
        using={"held": {"call": held, "span_id": parents[held]}},
    )
    starts[holders["call"]] = holders["start_ns"]


@remembered
def linked_tasks(selection: Selection) -> Arrays:
    """The tasks that have a launch record. Where only its call or its operator is linked, that stands for both."""
    query = """
        SELECT start_ns, dur_ns > 0 AS takes_time, launch_ns, coalesce(call_span_id, op_span_id) AS call_id,
            coalesce(op_span_id, call_span_id) AS operator_id
        FROM tasks WHERE launch_ns IS NOT NULL"""
    return long_arrays(selection, query, selection.task_ids)


@remembered
def on_driving_threads(selection: Selection) -> str:
    """SQL for whether a span's thread launches tasks or marks steps. True where no launch is recorded."""
    tasks = linked_tasks(selection)
    if not len(tasks["call_id"]):
        return "true"
    threads = selection.arrays("""
        SELECT sum(spans)::BIGINT AS spans, bool_or(category IS NOT DISTINCT FROM 'step') AS marks_steps FROM span_sums
        GROUP BY thread ORDER BY thread""")
    # A thread's spans have consecutive ids.
    bounds = selection.first_id + np.append(0, np.cumsum(threads["spans"]))
    launchers = np.concatenate([tasks["call_id"], tasks["operator_id"], bounds[:-1][threads["marks_steps"]]])
    driving = np.flatnonzero(np.bincount(np.searchsorted(bounds, launchers, side="right")))
    return f"({' OR '.join(f'span_id >= {bounds[i - 1]} AND span_id < {bounds[i]}' for i in driving)})"
