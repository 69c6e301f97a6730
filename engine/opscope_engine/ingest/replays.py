"""A graph replay has no operators of its own. A trace of the graph's recording has them, launch for kernel."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Ints
from opscope_engine.core.nesting import NONE, nearest
from opscope_engine.domain.captures import Capture, Companion, ProfileFile
from opscope_engine.store.database import Queries
from opscope_engine.store.staging import Staging
from opscope_engine.store.tape import serving_ranges

GRAPH, GRAPH_INDEX = "graph", "graph index"
"""The roles of the files in `capture_traces`."""
REPLAY_COLUMNS = ("graph_operator", "scope", "input_shapes", "input_dtypes")

_FOLDER, _INDEX = "capture_traces", "execution_details.json"
_MOST_INDEX_BYTES = 1 << 20
_IS_LAUNCH = "category = 'runtime' AND regexp_matches(name, 'Launch(Cooperative)?Kernel|Mem(cpy|set)\\w*Async')"

OpenRecording = Callable[[ProfileFile], AbstractContextManager[Queries]]
"""Gives the `host_spans` of a trace."""


class _Recorded(NamedTuple):
    """The graphs of one batch size: one for a whole pass, or one for each piece of it."""

    tokens: int | None
    sizes: tuple[int, ...]
    """How many launches each graph has."""
    launches: list[tuple[str | None, ...]]
    """Their REPLAY_COLUMNS, in order."""


def with_graph_recordings(captures: Sequence[Capture]) -> list[Capture]:
    """Each trace in `capture_traces` goes with the captures of its rank beside that folder, if there are any."""
    recordings = [capture for capture in captures if capture.path.parent.name == _FOLDER]
    used, joined = set(), []
    for capture in captures:
        folder = capture.path.parent / _FOLDER
        beside = [one for one in recordings if one.path.parent == folder and one.reader == capture.reader]
        used |= set(beside)
        files = [(GRAPH, file) for one in beside if one.rank in (None, capture.rank) for _, file in one.files]
        if files and (folder / _INDEX).is_file():
            files.append((GRAPH_INDEX, ProfileFile.at(folder / _INDEX)))
        joined.append(
            capture if capture.companion is Companion.EXPORT else replace(capture, files=(*capture.files, *files))
        )
    return [capture for capture in joined if capture not in used]


def without_graph_recordings(capture: Capture) -> Capture:
    return replace(capture, files=tuple(pair for pair in capture.files if pair[0] not in (GRAPH, GRAPH_INDEX)))


def match_replays(capture: Capture, staging: Staging, open_recording: OpenRecording) -> Ints | None:
    """Creates `recorded_launches`, and gives each task its `launch` in that, or NONE. None if no task has one."""
    replayed = staging.arrays("""
        SELECT task_id, call_span_id, launch_ns, hash(stream) AS stream FROM tasks
        WHERE call_span_id IN (SELECT span_id FROM host_spans WHERE category = 'runtime' AND name LIKE '%GraphLaunch%')
        ORDER BY launch_ns, call_span_id, start_ns, task_id""")
    if not len(replayed["task_id"]):
        return None
    firsts = np.flatnonzero(np.diff(replayed["call_span_id"], prepend=NONE))
    sizes = np.diff(firsts, append=len(replayed["task_id"]))
    # Kernels on parallel branches do not start in the order of their launches.
    branches = np.maximum.reduceat(replayed["stream"], firsts) != np.minimum.reduceat(replayed["stream"], firsts)
    starts_ns, batches = serving_ranges(staging)
    steps: dict[int, list[int]] = defaultdict(list)
    for replay, step in enumerate(np.searchsorted(starts_ns, replayed["launch_ns"][firsts], side="right").tolist()):
        steps[step - 1 if step else -1 - replay].append(replay)
    tokens = {step: batches[step].tokens if step >= 0 else None for step in steps}

    recorded = list(_read_recordings(_wanted_files(capture, set(tokens.values())), staging, open_recording))
    offsets = np.cumsum([0, *(len(one.launches) for one in recorded)]).tolist()
    launch = np.full(len(replayed["task_id"]), NONE)
    for step, replays in steps.items():
        found = _recording_of(tokens[step], tuple(sizes[replays].tolist()), recorded)
        if found is not None and not branches[replays].any():
            first, count = firsts[replays[0]], len(recorded[found].launches)
            launch[first : first + count] = offsets[found] + np.arange(count)
    if unmatched := np.count_nonzero(launch[firsts] == NONE):
        staging.note(f"Graph replays that match no recording in {_FOLDER}, and so have no shapes: {unmatched:,}.")
    if unmatched == len(firsts):
        return None
    rows = np.array([row for one in recorded for row in one.launches], object)
    columns = {"launch": np.arange(len(rows))} | dict(zip(REPLAY_COLUMNS, rows.T.copy(), strict=True))
    texts = ", ".join(f"{name}::VARCHAR AS {name}" for name in REPLAY_COLUMNS)
    staging.execute(
        f"CREATE OR REPLACE TABLE recorded_launches AS SELECT launch, {texts} FROM given", using={"given": columns}
    )
    by_task = np.full(staging.value("SELECT count(*) FROM tasks"), NONE)
    by_task[replayed["task_id"]] = launch
    return by_task


def _recording_of(tokens: int | None, sizes: tuple[int, ...], recorded: list[_Recorded]) -> int | None:
    """A step replays the smallest recorded size that fits it. With no size to go by, only one may match."""
    alike = [index for index, one in enumerate(recorded) if one.sizes == sizes]
    if tokens is None or any(recorded[index].tokens is None for index in alike):
        return alike[0] if len(alike) == 1 else None
    smallest = min((one.tokens for one in recorded if one.tokens and one.tokens >= tokens), default=None)
    return next((index for index in alike if recorded[index].tokens == smallest), None)


def _wanted_files(capture: Capture, tokens: set[int | None]) -> list[ProfileFile]:
    """A server records dozens of sizes, and a run replays few of them."""
    listed: dict[str, int] = {}
    for index in capture.having(GRAPH_INDEX):
        # A damaged index only means that every recording is read.
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            listed = {entry["file"]: int(entry["batch_size"]) for entry in json.loads(index.head(_MOST_INDEX_BYTES))}
    fitting = {min((size for size in listed.values() if size >= count), default=0) for count in tokens if count}
    names = {name for name, size in listed.items() if size not in fitting and None not in tokens}
    return [file for file in capture.having(GRAPH) if file.path.name not in names]


def _read_recordings(files: list[ProfileFile], staging: Staging, open_recording: OpenRecording) -> Iterable[_Recorded]:
    for file in files:
        try:
            with open_recording(file) as recording:
                yield from _recorded_graphs(recording)
        except ProfileError as error:
            staging.note(f"Left out the graph recording {error}")


def _recorded_graphs(db: Queries) -> list[_Recorded]:
    spans = db.arrays(f"""
        SELECT coalesce(parent_id, {NONE}) AS parent, category = 'module' AS module, category = 'operator' AS operator,
            category = 'range' AND regexp_matches(name, '^capture_\\d') AS sized FROM host_spans""")
    module, operator, sized = (nearest(spans["parent"], spans[name]) for name in ("module", "operator", "sized"))
    described = """
        SELECT span_id, regexp_replace(name, '^nn.Module: ', ''), input_shapes, input_dtypes FROM host_spans
        WHERE category IN ('module', 'operator', 'range')"""
    known = {span_id: rest for span_id, *rest in db.rows(described)}

    def path(span_id: int) -> str | None:
        names = []
        while span_id != NONE and (span_id := module[span_id]) != NONE:
            names.append(known[span_id][0])
            span_id = spans["parent"][span_id]
        return "/".join(reversed(names)) or None

    graphs: dict[int, list[list[tuple[str | None, ...]]]] = defaultdict(list)
    graph: list[tuple[str | None, ...]] | None = None
    for span_id, name in db.rows(f"""
            SELECT span_id, name FROM host_spans launch
            WHERE (({_IS_LAUNCH}) OR (category = 'runtime' AND regexp_matches(name, 'Stream(Begin|End)Capture')))
                AND NOT EXISTS (FROM host_spans WHERE span_id = launch.parent_id AND category = 'runtime')
            ORDER BY start_ns, span_id"""):
        if "BeginCapture" in name:
            graph = []
            graphs[sized[span_id] if sized[span_id] != NONE else -2 - span_id].append(graph)
        elif "EndCapture" in name:
            graph = None
        elif graph is not None:
            called, *tensors = known.get(operator[span_id], [None] * 3)
            graph.append((called, path(span_id), *tensors))
    return [
        _Recorded(
            int(re.findall(r"\d{1,9}", known[holder][0])[0]) if holder >= 0 else None,
            tuple(len(piece) for piece in pieces if piece),
            [launch for piece in pieces for launch in piece],
        )
        for holder, pieces in graphs.items()
    ]
