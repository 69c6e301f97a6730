"""Nests more host spans than fit in memory, a slice at a time."""

from collections import Counter
from collections.abc import Iterator
from itertools import count, pairwise
from pathlib import Path

import numpy as np

from opscope_engine.core.intervals import Span
from opscope_engine.core.nesting import Tree
from opscope_engine.store.call_tree import (
    LABELLED,
    SPAN_BYTES,
    CallTree,
    Nested,
    NestedColumns,
    forward_ids,
    label_spans,
    marked_steps,
    write_spans,
)
from opscope_engine.store.database import Arrays, Queries
from opscope_engine.store.labels import Labelled
from opscope_engine.store.parquet import files_sql, write_parquet
from opscope_engine.store.staging import Staging

_SLICE_SHARE = 1 / 3
"""How much of the memory limit the columns of one slice may take."""
_SAMPLES_A_SLICE = 1000

_serial = count()


def nest(db: Staging, spans: Labelled | str, size: int) -> Nested:
    """About `size` spans as `CallTree` takes them, in memory that does not grow with their number."""
    most_spans = int(db.options.memory_limit_bytes * _SLICE_SHARE / SPAN_BYTES)
    return CallTree(db, spans) if size <= most_spans else SlicedTree(db, spans, most_spans // 2)


class SlicedTree(Nested):
    """A slice is a run of ids, so only the spans that are open at its end bear on the next.

    Each waits in a scratch file until all are nested: a later one may hold its children, or its forward operators.
    """

    def __init__(self, db: Staging, spans: Labelled | str, slice_spans: int) -> None:
        name = f"sliced_{next(_serial)}"
        flat_file, self._keyed = db.scratch / f"{name}_flat.parquet", f"{name}_keyed"
        db.make_room(2 * slice_spans * SPAN_BYTES)
        labelled = label_spans(db, spans, "*")
        threaded = f"SELECT spans.*, thread_id FROM ({labelled}) spans JOIN {LABELLED.labels} USING (label_id)"
        self._size, flat = write_parquet(db, threaded, flat_file), files_sql([flat_file])
        self.steps = marked_steps(db, flat)
        self._extent = Span(*db.rows(f"SELECT min(start_ns), max(start_ns + dur_ns) FROM {flat}")[0])
        self._files: list[Path] = []
        self._held_by_later_ns = Counter[int]()
        tree = None
        for rows in _slices(db, flat, slice_spans):
            self._files.append(db.scratch / f"{name}_{len(self._files)}.npz")
            tree = self._add(db, NestedColumns(db, rows, tree))
        flat_file.unlink()
        db.execute(f"""
            DELETE FROM {self._keyed} later USING (
                SELECT key, min(span_id) AS span_id FROM {self._keyed} GROUP BY key HAVING count(*) > 1) first
            WHERE later.key = first.key AND later.span_id > first.span_id""")

    def _add(self, db: Staging, spans: NestedColumns) -> Tree:
        _append(db, self._keyed, spans.keyed_columns(self.steps))
        np.savez(self._files[-1], allow_pickle=False, **spans.stored_columns(), **spans.backward)
        self._held_by_later_ns.update(spans.tree.held_by_earlier_ns)
        return spans.tree

    def __len__(self) -> int:
        return self._size

    @property
    def extent(self) -> Span:
        return self._extent

    def keyed_table(self, db: Staging) -> str:
        return self._keyed

    def write(self, db: Queries, folder: Path) -> dict[str, str]:
        parts, first_id = [file.with_suffix(".parquet") for file in self._files], 0
        for file, part in zip(self._files, parts, strict=True):
            with np.load(file) as saved:
                spans = dict(saved)
            file.unlink()
            backward, size = {name: spans.pop(name) for name in ("key", "backward")}, len(spans["label_id"])
            for span_id, held_ns in self._held_by_later_ns.items():
                if 0 <= span_id - first_id < size:
                    spans["self_ns"][span_id - first_id] -= held_ns
            spans["forward"] = forward_ids(db, size, backward, self._keyed, {})
            write_parquet(db, "FROM spans", part, {"spans": spans})
            first_id += size
        return write_spans(db, files_sql(parts), folder)


def _slices(db: Queries, flat: str, slice_spans: int) -> Iterator[str]:
    """A query of each, cut where a sample of the spans says. Spans that start together stay together."""
    every = max(1, slice_spans // _SAMPLES_A_SLICE)
    cuts = db.rows(f"""
        SELECT DISTINCT thread_id, start_ns FROM (
            SELECT thread_id, start_ns FROM {flat} WHERE hash(rowid) % {every} = 0
            QUALIFY row_number() OVER (ORDER BY thread_id, start_ns) % {slice_spans // every} = 0)
        ORDER BY ALL""")
    # Unlike one condition with an OR, each of these lets the scan skip the rows of other times and threads.
    for (first, from_ns), (last, to_ns) in pairwise([(-1, 0), *cuts, (2**31, 0)]):
        head, tail = f"thread_id = {first} AND start_ns >= {from_ns}", f"thread_id = {last} AND start_ns < {to_ns}"
        between = f"thread_id > {first} AND thread_id < {last}"
        parts = [f"{head} AND {tail}"] if first == last else [head, between, tail]
        yield " UNION ALL ".join(f"SELECT * EXCLUDE (thread_id) FROM {flat} WHERE {part}" for part in parts)


def _append(db: Queries, table: str, columns: Arrays) -> None:
    create = f"CREATE TABLE IF NOT EXISTS {table} AS FROM appended LIMIT 0"
    db.execute(f"{create}; INSERT INTO {table} FROM appended", using={"appended": columns})
