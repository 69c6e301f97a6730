"""The one parser under every trace format: a Chrome trace becomes views in a `Staging`.

    header = read_events(out, file, {"task_type": Arg("Task Type"), "count": Arg("count", "BIGINT")})
    out.rows("SELECT name, start_ns, dur_ns, task_type FROM events JOIN lanes USING (pid, tid) WHERE ph = 'X'")

`events` has a row for each event but metadata and counters:

    event_id          BIGINT, rising in file order whatever the number of threads
    ph                X for a span, which a B with its E becomes too; b for an async pair; i, s, t, f...
    cat, name, id     VARCHAR or NULL
    pid, tid          VARCHAR, empty if absent
    start_ns, dur_ns  exact, with any `baseTimeNanoseconds` added; only spans have a duration
    and a column for each `Arg`

`lanes` has `pid, tid, process, labels, thread` for each pair that `events` has, with NULL for a missing name.
`counter_events` has `pid, tid, name, start_ns, series, value` for each number in the args of a C event.

Events with lost times are left out. That and every repair is noted in `out`. A second call replaces the views.
"""

import os
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import duckdb

from opscope_engine.errors import ProfileError
from opscope_engine.jobs import current_job
from opscope_engine.readers.chrome.chunks import Chunk, Chunks, Header
from opscope_engine.readers.chrome.repair import Salvage, TooDeep, salvage
from opscope_engine.readers.chrome.views import create_views
from opscope_engine.readers.contract import ProfileFile
from opscope_engine.store.database import Database, file_literal, identifier, literal
from opscope_engine.store.staging import Staging

# A DOUBLE would round epoch microseconds to a quarter of one.
_FIELDS = dict.fromkeys(("ph", "cat", "name", "id", "pid", "tid"), "VARCHAR") | {
    "ts": "DECIMAL(21,3)",
    "dur": "DECIMAL(15,3)",
}
# Division is 40 times slower past 18 digits, so epoch times are first moved near zero.
_ORIGIN_US = f"if(ts < {10**15}, 0, {19 * 10**14})"
_MOVED_US = f"TRY_CAST(ts - {_ORIGIN_US}::DECIMAL(21,3) AS DECIMAL(18,3))"
_START_NS = f"({_ORIGIN_US} + trunc({_MOVED_US})::BIGINT) * 1000 + ({_MOVED_US} % 1 * 1000)::BIGINT"
_LANE = "coalesce(pid, '') AS pid, coalesce(tid, '') AS tid"
_PARQUET = "FORMAT parquet, COMPRESSION uncompressed, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 2048"


@dataclass(frozen=True)
class Arg:
    """A key of `args`, in any letter case. A value that does not fit the type is NULL; VARCHAR takes any, as JSON."""

    key: str
    type: str = "VARCHAR"


ALL_ARGS = Arg("", "JSON")
"""The whole of `args`, for keys that cannot be listed. It makes every other `Arg` slower, and exact in case."""


def read_events(
    out: Staging, files: ProfileFile | Sequence[ProfileFile], args: Mapping[str, Arg] | None = None, keep: str = "true"
) -> Header:
    """Parse one trace, or several as one. `args` is by column name.

    `keep` is a condition on `ph`, `cat`, `name` and the args. Dropping unwanted events here saves storing them.
    """
    files = [files] if isinstance(files, ProfileFile) else files
    around_events: list[bytes] = []
    with ExitStack() as resources, ThreadPoolExecutor(out.options.threads) as pool:
        parser = _Parser(out, args or {}, keep, resources)
        for file in files:
            try:
                around_events += parser.parse_file(file, pool)
            except TooDeep:
                raise ProfileError(f"{file.path}: an event nests brackets too deeply to be read.") from None
    header = Header(*around_events)
    source = files[0].path.name if len(files) == 1 else files[0].path.parent.name
    create_views(out, parser.folder, list(args or {}), header.base_ns, source)
    return header


class _Parser:
    """Turns each chunk into a Parquet file, so that memory does not follow the size of the trace."""

    def __init__(self, out: Staging, args: Mapping[str, Arg], keep: str, resources: ExitStack) -> None:
        self.out = out
        self.resources = resources
        self.spare_files: list[BinaryIO] = []
        self.db = Database(out.connection)
        self.folder = Path(tempfile.mkdtemp(dir=out.scratch))
        self.chunk_count = 0
        self.args_type, columns = _args_sql({"row_name": Arg("name"), "row_labels": Arg("labels"), **args})
        self.columns = f"""
            ph, cat, name, id, {_LANE}, {_START_NS} AS start_ns, (dur * 1000)::BIGINT AS dur_ns, {columns}"""
        self.keep = f"ph IN ('M', 'C', 'E') OR ph IS NOT NULL AND ({keep})"
        # Every later query opens every chunk's file: keep the footers in memory, and never the content.
        out.execute("SET GLOBAL parquet_metadata_cache = true; SET GLOBAL enable_external_file_cache = false")

    def parse_file(self, file: ProfileFile, pool: ThreadPoolExecutor) -> list[bytes]:
        """Returns the text before and after the events."""
        chunks, job = Chunks(file), current_job()
        running: deque[Future[Salvage]] = deque()
        results: list[Salvage] = []
        for chunk in chunks:
            running.append(pool.submit(job.run, partial(self._parse, self._array_of(chunk), self._next_path())))
            if len(running) > self.out.options.threads:
                results.append(running.popleft().result())
        last = self._salvage(chunks.tail, self._next_path())
        results += [*(future.result() for future in running), last]

        after = [result.after_array.encode(errors="replace") for result in results if result.after_array is not None]
        if repaired := sum(result.repaired for result in results):
            self.out.note(f"{file.path.name}: events that were not valid JSON, repaired: {repaired:,}.")
        if left_out := sum(result.left_out for result in results):
            self.out.note(f"{file.path.name}: events that were broken or incomplete, left out: {left_out:,}.")
        if chunks.damaged or not after or (b"{" in chunks.head and b"}" not in after[-1]):
            self.out.note(f"{file.path.name} ends early: it was cut short or is still being written.")
        return [chunks.head, *after]

    def _next_path(self) -> Path:
        self.chunk_count += 1
        return self.folder / f"{self.chunk_count:09}.events"

    def _array_of(self, chunk: Chunk) -> BinaryIO:
        """The chunk as a JSON file. Files are used over again, since fresh pages cost more than the copy."""
        try:
            array = self.spare_files.pop()
        except IndexError:
            array = self.resources.enter_context(_memory_file())
        array.seek(0)
        array.writelines((b"[", *chunk, b"]"))
        array.truncate()
        return array

    def _parse(self, array: BinaryIO, path: Path) -> Salvage:
        try:
            self._store(array, path)
        except duckdb.InvalidInputException:
            array.seek(0)
            return self._salvage(array.read()[1:-1], path)
        finally:
            self.spare_files.append(array)
        return Salvage()

    def _salvage(self, text: bytes, path: Path) -> Salvage:
        found = salvage(text)
        self._store(array := self._array_of([",".join(found.events).encode()]), path)
        self.spare_files.append(array)
        found.events.clear()
        return found

    def _store(self, array: BinaryIO, path: Path) -> None:
        events = f"SELECT {self.columns} FROM {_read_json(array, self.args_type)}"
        self.db.execute(f"COPY (FROM ({events}) WHERE {self.keep}) TO {literal(path)} ({_PARQUET})")
        if self.db.value(f"SELECT 1 FROM read_parquet({file_literal(path)}) WHERE ph = 'C' LIMIT 1"):
            self._store_counters(array, path.with_suffix(".counters"))

    def _store_counters(self, array: BinaryIO, path: Path) -> None:
        """The keys of a counter's args cannot be listed beforehand, so the likely events are parsed again."""
        likely = self.db.value(f"""
            SELECT encode(coalesce(string_agg(json), '')) FROM read_json_objects({_json_source(array)})
            WHERE contains(json, '"C"')""")
        array = self._array_of([likely])
        counters = f"""
            SELECT {_LANE}, name, {_START_NS} AS start_ns,
                unnest(map_keys(args)) AS series, unnest(map_values(args)) AS value
            FROM {_read_json(array, "MAP(VARCHAR, DOUBLE)")} WHERE ph = 'C'"""
        self.db.execute(f"COPY ({counters}) TO {literal(path)} ({_PARQUET})")
        self.spare_files.append(array)


def _memory_file() -> BinaryIO:
    """In memory where the system allows: the scratch folder is in the cache, which is often on a network disk."""
    return os.fdopen(os.memfd_create("events"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _args_sql(args: Mapping[str, Arg]) -> tuple[str, str]:
    """The type to read `args` as, and the columns to take from it."""
    if ALL_ARGS in args.values():
        pointers = {name: literal("/" + arg.key.replace("~", "~0").replace("/", "~1")) for name, arg in args.items()}
        values = {name: f"TRY_CAST(args ->> {pointers[name]} AS {arg.type})" for name, arg in args.items()}
        values |= {name: "args" for name, arg in args.items() if arg == ALL_ARGS}
        return "JSON", ", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())
    types = {arg.key.lower(): arg.type for arg in args.values()}
    fields = ", ".join(f"{identifier(key)} {kind}" for key, kind in types.items())
    columns = ", ".join(f"args.{identifier(arg.key)} AS {identifier(name)}" for name, arg in args.items())
    return f"STRUCT({fields})", columns


def _read_json(array: BinaryIO, args_type: str) -> str:
    columns = ", ".join(f"{name}: {literal(kind)}" for name, kind in (_FIELDS | {"args": args_type}).items())
    # With an array, `ignore_errors` forgives a value of the wrong type and still raises for bad syntax.
    return f"""read_json(
        {_json_source(array)}, records = true, columns = {{{columns}}}, ignore_errors = true,
        case_insensitive_keys = true)"""


def _json_source(array: BinaryIO) -> str:
    size_bytes = array.seek(0, os.SEEK_END)
    # Outside Linux, opening /dev/fd shares our position in the file.
    array.seek(0)
    return f"""'/dev/fd/{array.fileno()}', format = 'array', compression = 'uncompressed',
        maximum_object_size = {size_bytes + 1024}"""
