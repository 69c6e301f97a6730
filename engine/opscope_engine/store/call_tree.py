"""Turns a reader's flat host spans into a tree."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope_engine.core.intervals import Ints, Span, order_by_time
from opscope_engine.core.nesting import NONE, Tree, holders_at
from opscope_engine.domain.schema import TABLES
from opscope_engine.domain.steps import StepWindows
from opscope_engine.store.database import Arrays, Queries
from opscope_engine.store.labels import Labelled, cast_sql
from opscope_engine.store.parquet import parquet_path, write_parquet
from opscope_engine.store.staging import Staging

BATCH_SPANS = 1 << 16
SPAN_BYTES = 80
"""What a span takes in memory, with its key."""
UNKNOWN = -(2**63) + 1
"""Stands for NULL in a column of integers."""

LABELLED = Labelled("spans", "span_labels")

_FIELDS = TABLES["host_spans"].fields[2:]
_OF_SPAN = {
    "parent_id": f"nullif(parent, {NONE})::BIGINT",
    "depth": "depth",
    "start_ns": "start_ns",
    "dur_ns": "dur_ns",
    "self_ns": "greatest(self_ns, 0)",
    "forward_id": f"nullif(forward, {NONE})::BIGINT",
}
_OF_LABEL = {field.name: field.type for field in _FIELDS if field.name not in _OF_SPAN}
_KEYS = ("key", "forward_key")
SPAN_INPUT = _OF_LABEL | dict.fromkeys(("start_ns", "dur_ns", *_KEYS), "BIGINT")

# Of two spans with the same start and end, the earlier category holds the later.
_OUTERMOST_FIRST = ["step", "range", "module", "python", "communication", "operator"]


class Nested(ABC):
    """Host spans with their ids, which count by thread and start, and the longest first."""

    steps: StepWindows
    """The host's step marks."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def extent(self) -> Span:
        """From the first span's start to the last one's end, if there is any."""

    @abstractmethod
    def keyed_table(self, db: Staging) -> str:
        """A table of `NestedColumns.keyed_columns`."""

    @abstractmethod
    def write(self, db: Queries, folder: Path) -> dict[str, str]:
        """Write the spans and their sums, and let go of the tree. Returns the types of the columns left out."""


def label_spans(db: Queries, spans: Labelled | str, keys: str) -> str:
    """Fill `span_labels`. Returns a query of the rest of each span, which is all integers."""
    if isinstance(spans, str):
        spans = Labelled.by(db, spans, [name for name in db.columns(spans) if name in _OF_LABEL])
        spans = spans.described(db, f"FROM {spans.labels}")
    given = db.columns(spans.labels)
    typed = ", ".join(cast_sql(name, given.get(name), kind) for name, kind in _OF_LABEL.items())
    query = f"SELECT {keys} FROM ({spans.joined})"
    links = "".join(f", coalesce({name}::BIGINT, {UNKNOWN}) AS {name}" for name in db.columns(query) if name in _KEYS)
    db.execute(f"""
        CREATE OR REPLACE TABLE {LABELLED.labels} AS
        SELECT label_id, {typed}, (dense_rank() OVER (ORDER BY thread) - 1)::INTEGER AS thread_id
        FROM {spans.labels}""")
    return f"""
        SELECT label_id, start_ns::BIGINT AS start_ns, dur_ns::BIGINT AS dur_ns, rowid::BIGINT AS rowid {links}
        FROM ({query})"""


class NestedColumns:
    """Spans in memory, with a column for each fact in order of id."""

    def __init__(self, db: Staging, rows: str, after: Tree | None = None) -> None:
        """`rows` come from `label_spans`. If they are a slice of those, `after` is the tree of the slice before."""
        columns = db.arrays(rows)
        db.make_room(len(columns["label_id"]) * SPAN_BYTES)
        self.of_label = _read_labels(db)
        self.label_id, self.start_ns, self.dur_ns = map(columns.pop, ("label_id", "start_ns", "dur_ns"))
        order = self._order(columns["rowid"])
        self.label_id = self.label_id.take(order)
        _reorder(
            [self.start_ns, self.dur_ns, *(columns[name] for name in _KEYS if name in columns)],
            order,
            columns.pop("rowid"),
        )
        key, forward_key = (columns.pop(name, np.empty(0, np.int64)) for name in _KEYS)
        del order

        self.keys, self.keyed = _first_of_each(key)
        """The keys, and the place of the span that each names."""
        backward = np.flatnonzero(forward_key != UNKNOWN)
        self.backward = {"key": forward_key[backward], "backward": backward}
        """The places of the spans that name a forward one, and its key."""
        del key, forward_key
        self.tree = self._nest(after)

    def __len__(self) -> int:
        return len(self.label_id)

    def are(self, category: str) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = (self.of_label["rank"] == _OUTERMOST_FIRST.index(category))[self.label_id]
        return found

    def keyed_columns(self, steps: StepWindows) -> Arrays:
        starts = self.start_ns[self.keyed]
        step, in_step = steps.at(starts)
        return {
            "key": self.keys,
            "span_id": self.keyed + self.tree.first_id,
            "start_ns": starts,
            "operator": self.tree.operator[self.keyed],
            "outermost": ~self.tree.in_operator[self.keyed],
            "step": step,
            "in_step": in_step,
        }

    def stored_columns(self) -> Arrays:
        """What `write_spans` takes, but for `forward`."""
        spans = {"label_id": self.label_id, "start_ns": self.start_ns, "dur_ns": self.dur_ns}
        return spans | {"parent": self.tree.parent, "depth": self.tree.depth, "self_ns": self.tree.self_ns}

    def _order(self, rowids: Ints) -> Ints:
        def outermost_first(tied: Ints) -> list[Ints]:
            return [-self.dur_ns[tied], self.of_label["rank"][self.label_id[tied]], rowids[tied]]

        return order_by_time(self.of_label["thread_id"][self.label_id], self.start_ns, outermost_first)

    def _nest(self, after: Tree | None) -> Tree:
        tree, is_operator = Tree(len(self), after), self.are("operator")
        for first in range(0, len(self), BATCH_SPANS):
            batch = slice(first, first + BATCH_SPANS)
            threads, durations = self.of_label["thread_id"][self.label_id[batch]], self.dur_ns[batch]
            tree.extend(threads, self.start_ns[batch] + durations, durations, is_operator[batch])
        return tree


class CallTree(NestedColumns, Nested):
    """All the host's spans in memory, for a reader that needs their tree itself. A span's place is its id."""

    labelled = LABELLED

    def __init__(self, db: Staging, spans: Labelled | str, keys: str = "*") -> None:
        """`keys` are select items that give a `rowid` to order equal spans, and perhaps `key` and `forward_key`."""
        super().__init__(db, label_spans(db, spans, keys))
        marks = np.flatnonzero(self.are("step"))
        marked = {"label_id": self.label_id[marks], "start_ns": self.start_ns[marks], "dur_ns": self.dur_ns[marks]}
        self.steps = marked_steps(db, "marked", {"marked": marked})

    def named_by(self, keys: Ints) -> NDArray[np.int32]:
        """The span that each key names, or NONE."""
        by_key = np.argsort(self.keys, kind="stable")
        known, span_ids = np.append(self.keys[by_key], UNKNOWN), np.append(self.keyed[by_key], np.int32(NONE))
        places = np.searchsorted(known[:-1], keys)
        return np.where(known[places] == keys, span_ids[places], NONE)

    def operators_at(self, thread_ids: NDArray[Any], times: Ints) -> Ints:
        """The innermost operator that was running on each thread at each time."""
        operators, found = np.flatnonzero(self.are("operator")), np.full(len(times), NONE)
        their_threads = self.of_label["thread_id"][self.label_id[operators]]
        for thread_id in np.flatnonzero(np.bincount(thread_ids - NONE)) + NONE:
            moments = np.flatnonzero(thread_ids == thread_id)
            own = operators[slice(*np.searchsorted(their_threads, [thread_id, thread_id + 1]))]
            starts = self.start_ns[own]
            found[moments] = np.append(own, NONE)[holders_at(starts, starts + self.dur_ns[own], times[moments])]
        return found

    @property
    def extent(self) -> Span:
        return Span(int(self.start_ns.min()), int((self.start_ns + self.dur_ns).max()))

    def keyed_table(self, db: Staging) -> str:
        return db.share("keyed_columns", self.keyed_columns(self.steps))

    def write(self, db: Queries, folder: Path) -> dict[str, str]:
        known: Arrays = {"key": self.keys, "span_id": self.keyed}
        spans = self.stored_columns() | {
            "forward": forward_ids(db, len(self), self.backward, "known", {"known": known})
        }
        del self.tree
        return write_spans(db, "spans", folder, {"spans": spans})


def marked_steps(db: Queries, spans: str, using: Mapping[str, Arrays] | None = None) -> StepWindows:
    windows = f"""
        SELECT min(step)::INTEGER AS step, start_ns, max(start_ns + dur_ns) AS end_ns
        FROM {spans} JOIN {LABELLED.labels} USING (label_id) WHERE category::VARCHAR = 'step' AND step IS NOT NULL
        GROUP BY start_ns ORDER BY start_ns"""
    return StepWindows(**db.arrays(windows, using=using))


def forward_ids(db: Queries, size: int, backward: Arrays, keyed: str, using: Mapping[str, Arrays]) -> NDArray[np.int32]:
    """For each of `size` places, the id that the `keyed` table has for its forward span."""
    forward = np.full(size, NONE, np.int32)
    if len(backward["key"]):
        query = f"SELECT backward, span_id FROM wanted JOIN {keyed} USING (key)"
        links = db.arrays(query, using={"wanted": backward, **using})
        forward[links["backward"]] = links["span_id"]
    return forward


def write_spans(db: Queries, spans: str, folder: Path, using: Mapping[str, Arrays] | None = None) -> dict[str, str]:
    [filled] = db.records(f"SELECT count(COLUMNS(*)) FROM {LABELLED.labels}")
    empty = {name: kind for name, kind in _OF_LABEL.items() if not filled[name]}
    stored = (field.name for field in _FIELDS if field.name not in empty)
    values = ", ".join(f"{_OF_SPAN.get(name, f'label.{name}')} AS {name}" for name in stored)
    rows = f"SELECT {values} FROM (SELECT *, {LABELLED.looked_up()} AS label FROM {spans})"
    write_parquet(db, rows, parquet_path(folder, "host_spans"), using)
    sums = f"""
        SELECT thread, category, name, sum(spans)::BIGINT AS spans
        FROM (SELECT label_id, count(*) AS spans FROM {spans} GROUP BY ALL) JOIN {LABELLED.labels} USING (label_id)
        GROUP BY ALL ORDER BY ALL"""
    write_parquet(db, sums, parquet_path(folder, "span_sums"), using)
    return empty


def _read_labels(db: Queries) -> Arrays:
    """Each one's `thread_id`, and its `rank` in `_OUTERMOST_FIRST`."""
    ranks = " ".join(f"WHEN '{name}' THEN {rank}" for rank, name in enumerate(_OUTERMOST_FIRST))
    return db.arrays(f"""
        SELECT thread_id, CASE category::VARCHAR {ranks} ELSE {len(_OUTERMOST_FIRST)} END AS rank
        FROM {LABELLED.labels} ORDER BY label_id""")


def _reorder(columns: list[Ints], order: Ints, spare: Ints) -> None:
    """In place, since fresh pages cost more than a copy."""
    for column in columns:
        column[:] = column.take(order, out=spare, mode="clip")


def _first_of_each(keys: Ints) -> tuple[Ints, NDArray[np.int32]]:
    """Sorting values is many times quicker than sorting places, so only the few keys that repeat get that."""
    places = np.flatnonzero(keys != UNKNOWN).astype(np.int32)
    keys = keys[places]
    in_order = np.sort(keys)
    if not len(repeated := in_order[1:][in_order[1:] == in_order[:-1]]):
        return keys, places
    kept = ~np.isin(keys, repeated)
    rivals = np.flatnonzero(~kept)
    kept[rivals[np.unique(keys[rivals], return_index=True)[1]]] = True
    return keys[kept], places[kept]
