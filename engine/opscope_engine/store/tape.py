"""Reads a device's tasks as a tape, and the serving steps that the host marked around them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope_engine.core.intervals import Indices, Ints
from opscope_engine.core.nesting import NONE
from opscope_engine.core.sql import literal
from opscope_engine.platforms.op_classes import OpClass
from opscope_engine.platforms.serving import RANGE_PREFIXES, Batch, batch_of_range
from opscope_engine.sequence.blocks import Codes, Tape
from opscope_engine.sequence.letters import Flags, KernelKind, among, read_kernel, with_whole_norms
from opscope_engine.sequence.phases import Phase
from opscope_engine.store.batches import long_arrays
from opscope_engine.store.database import Queries

CLASSES = tuple(OpClass)
NO_LAUNCH = -(2**62)

_HOST_PHASES = {
    Phase.BACKWARD: "category = 'operator' AND (forward_id IS NOT NULL OR prefix(name, 'autograd::engine::'))",
    Phase.OPTIMIZER: "category = 'range' AND prefix(name, 'Optimizer.step')",
}


class TaskTape(NamedTuple):
    """A tape with the columns of its tasks, in its order."""

    tape: Tape
    task_id: Ints
    start_ns: Ints
    dur_ns: Ints
    launch_ns: Ints
    """NO_LAUNCH where it was not recorded."""
    op_class: Codes
    """An index in CLASSES."""

    @property
    def communicates(self) -> Flags:
        flags: Flags = self.op_class == CLASSES.index(OpClass.COMMUNICATION)
        return flags

    @property
    def asked_ns(self) -> Ints:
        """When the host asked for each task, or for the one before it. With no launches at all, when it started."""
        return np.maximum.accumulate(self.launch_ns if (self.launch_ns != NO_LAUNCH).any() else self.start_ns)

    def places(self, task_ids: Ints) -> Ints:
        """Where those tasks are on the tape."""
        first = self.task_id.min()
        places = np.empty(self.task_id.max() - first + 1, np.int64)
        places[self.task_id - first] = np.arange(len(self.task_id))
        found: Ints = places[task_ids - first]
        return found


def load_tape(db: Queries, ids: range, condition: str = "true", *, with_operators: bool = False) -> TaskTape:
    """The `tasks` that meet the condition, of which there must be some, all on one device. `ids` are all tasks'."""
    types = db.rows(f"""
        SELECT hash(kind, op_type), sum(launched), kind, op_type FROM task_sums WHERE {condition}
        GROUP BY ALL ORDER BY 1""")
    is_launched = any(launched for _, launched, *_ in types)
    launches = f", coalesce(launch_ns, {NO_LAUNCH}) AS launch_ns, hash(stream) AS stream" if is_launched else ""
    query = f"""
        SELECT task_id, start_ns, dur_ns, coalesce(step, {NONE}) AS step, hash(kind, op_type) AS type {launches}
        FROM tasks WHERE {condition}"""
    tasks = long_arrays(db, query, ids)
    kernels = [read_kernel(kind, op_type) for *_, kind, op_type in types]
    kernel = _indexes(types, tasks.pop("type"))
    if unknown := [op_type for (*_, op_type), known in zip(types, kernels, strict=True) if _is_vague(op_type, known)]:
        vague = f"{condition} AND op_type IN ({', '.join(map(literal, unknown))})"
        _tell_apart(db, vague, with_operators, tasks["task_id"], kernel, kernels)

    starts_ns = tasks["start_ns"]
    order = slice(None) if (starts_ns[:-1] <= starts_ns[1:]).all() else np.argsort(starts_ns, kind="stable")
    if is_launched:
        order = _in_order_asked(order, tasks["launch_ns"][order], tasks.pop("stream")[order])
    kernel = kernel[order]
    letters = np.frombuffer("".join(known.letter for known in kernels).encode(), np.uint8)
    backward = np.array([known.backward for known in kernels])
    classes = np.array([CLASSES.index(known.op_class) for known in kernels], np.int8)
    tape = Tape(with_whole_norms(letters.take(kernel)), kernel, backward.take(kernel), tasks.pop("step")[order])
    task_id, start_ns, dur_ns = (tasks.pop(name)[order] for name in ("task_id", "start_ns", "dur_ns"))
    launch_ns = tasks["launch_ns"][order] if is_launched else np.broadcast_to(NO_LAUNCH, len(task_id))
    return TaskTape(tape, task_id, start_ns, dur_ns, launch_ns, classes.take(kernel))


def _is_vague(op_type: str | None, known: KernelKind) -> bool:
    """A templated convolution may name its direction only in the arguments that its type leaves out."""
    return known.letter == "?" or (known.letter == "V" and not known.backward and "<" in (op_type or ""))


def _indexes(rows: list[tuple[object, ...]], hashes: NDArray[np.uint64]) -> Indices:
    """Which of the rows, sorted by their first value, each hash is of."""
    return np.searchsorted(np.array([row[0] for row in rows], np.uint64), hashes).astype(np.int32)


def _tell_apart(
    db: Queries, condition: str, with_operators: bool, task_ids: Ints, kernel: Indices, kernels: list[KernelKind]
) -> None:
    """Where a type says nothing, a GPU kernel's full name or its operator may. Adds to `kernels`, and sets `kernel`."""
    operators = "SELECT span_id AS op_span_id, name AS called FROM host_spans WHERE category = 'operator'"
    called = f"LEFT JOIN ({operators}) USING (op_span_id)" if with_operators else ", (SELECT NULL AS called)"
    naming = "if(unit = 'GPU', name, NULL) AS full_name, called, hash(op_type, full_name, called) AS key"
    named = f"SELECT kind, op_type, {naming} FROM {'tasks' if with_operators else 'task_sums'} {called}"
    names = db.rows(
        f"SELECT DISTINCT key, kind, op_type, full_name, called FROM ({named} WHERE {condition}) ORDER BY 1"
    )
    found = db.arrays(f"SELECT task_id, key FROM (SELECT task_id, {naming} FROM tasks {called} WHERE {condition})")
    kernel[np.searchsorted(task_ids, found["task_id"])] = len(kernels) + _indexes(names, found["key"])
    kernels += [read_kernel(*known) for _, *known in names]


def _in_order_asked(order: Ints | slice, launch_ns: Ints, streams: NDArray[np.uint64]) -> Ints | slice:
    """The `order` of start, but a task on a side stream, such as a collective, goes where it was launched."""
    sampled, counts = np.unique(streams[:: len(streams) // 1000 + 1], return_counts=True)
    aside = (streams != sampled[counts.argmax()]) & (launch_ns != NO_LAUNCH)
    asked_ns = np.maximum.accumulate(np.where(aside, NO_LAUNCH, launch_ns))
    if not aside.any() or asked_ns[-1] == NO_LAUNCH:
        return order
    return np.arange(len(aside))[order][np.argsort(np.where(aside, launch_ns, asked_ns), kind="stable")]


def recorded_phases(db: Queries, tasks: TaskTape, condition: str = "true") -> Codes | None:
    """The phase of each task that autograd or the optimizer launched. None where the host shows neither."""
    if (tasks.launch_ns == NO_LAUNCH).all():
        return None
    spans = {
        phase: db.arrays(f"SELECT start_ns, start_ns + dur_ns AS end_ns FROM host_spans WHERE {holds}")
        for phase, holds in _HOST_PHASES.items()
    }
    if not any(len(times["start_ns"]) for times in spans.values()):
        return None
    # A task queue makes the launch call later than the operator ran.
    called = db.arrays(f"""
        SELECT task_id, start_ns FROM (SELECT task_id, op_span_id AS span_id FROM tasks WHERE {condition})
        JOIN host_spans USING (span_id)""")
    by_operator, asked_ns = tasks.places(called["task_id"]), tasks.launch_ns.copy()
    asked_ns[by_operator] = called["start_ns"]
    phases = np.full(len(asked_ns), NONE, np.int8)
    if len(spans[Phase.BACKWARD]["start_ns"]):
        phases[by_operator[among(tasks.tape.letters[by_operator], b"MGAVNLSxE")]] = Phase.FORWARD
    for phase, times in spans.items():
        started, ended = (np.searchsorted(np.sort(edges), asked_ns, side="right") for edges in times.values())
        phases[started > ended] = phase
    return phases


def serving_ranges(db: Queries) -> tuple[Ints, list[Batch]]:
    """When each of a serving engine's steps starts on the host, and its batch. A step with two ranges counts once."""
    named = " OR ".join(f"prefix(name, {literal(prefix)})" for prefix in RANGE_PREFIXES)
    starts: list[int] = []
    batches: list[Batch] = []
    open_until_ns = NO_LAUNCH
    for name, start_ns, end_ns in db.rows(f"""
            SELECT name, start_ns, start_ns + dur_ns FROM host_spans
            WHERE category = 'range' AND ({named}) ORDER BY start_ns, dur_ns DESC"""):
        if not (batch := batch_of_range(name)):
            continue
        if start_ns >= open_until_ns:
            starts.append(start_ns)
            batches.append(batch)
            open_until_ns = end_ns
        elif batch.detail > batches[-1].detail:
            batches[-1] = batch
    return np.array(starts, np.int64), batches
