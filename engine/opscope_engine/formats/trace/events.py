"""The one parser under every trace format: a Chrome trace becomes views in a `Staging`.

    header = read_events(staging, file, {"task_type": Arg("Task Type"), "count": Arg("count", "BIGINT")})
    staging.rows("SELECT name, start_ns, dur_ns, task_type FROM events JOIN lanes USING (pid, tid) WHERE ph = 'X'")

`events` has a row for each event but metadata and counters:

    event_id          BIGINT, rising in file order whatever the number of threads
    ph                X for a span, which a B with its E becomes too; b for an async pair; i, s, t, f...
    cat, name, id     VARCHAR or NULL; an `id2` stands in for `id`, as JSON
    pid, tid          VARCHAR, empty if absent
    start_ns, dur_ns  exact, with any `baseTimeNanoseconds` added; only spans have a duration
    label             the same for all events with the same `ph`, `cat`, `name`, lane and repeating args
    and a column for each `Arg`

Millions of events share a few thousand labels, so their text is stored once, in `event_labels`. `events` joins that
with `event_rows`, which has the label and the other columns.

`lanes` has `pid, tid, process, labels, thread` for each pair that `events` has, with NULL for a missing name.
`counter_events` has `pid, tid, name, start_ns, series, value` for each number in the args of a C event.

Events with lost times are left out. That and every repair is noted there. A second call replaces the views.
"""

import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from queue import LifoQueue

import duckdb
from msgspec import Struct

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import current_job
from opscope_engine.core.options import MIB
from opscope_engine.core.sql import identifier, literal
from opscope_engine.core.units import size
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.formats.trace.array_file import ArrayFile
from opscope_engine.formats.trace.chunks import Chunks, Header, Thinning
from opscope_engine.formats.trace.repair import Salvage, TooDeep, salvage
from opscope_engine.formats.trace.times import AS_DECIMALS, Times, likely_times
from opscope_engine.formats.trace.views import create_views
from opscope_engine.store.database import Queries
from opscope_engine.store.labels import label_sql
from opscope_engine.store.parquet import files_sql
from opscope_engine.store.staging import Staging

_FIELDS = dict.fromkeys(("ph", "cat", "name", "id", "id2", "pid", "tid"), "VARCHAR")
_LANE = "coalesce(pid, '') AS pid, coalesce(tid, '') AS tid"
_PARQUET = "FORMAT parquet, COMPRESSION uncompressed, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 2048"
# Every chunk looks up its labels among these, so there must be a limit. Others are described again.
_MOST_KNOWN_LABELS = 1 << 17
# A description is a JSON list that begins with `ph`.
_IS_COUNTER = """starts_with(description, '["C"')"""
# One thread reads the chunks, and cannot keep more busy.
_MOST_THREADS = 16


class Arg(Struct, frozen=True):
    """A key of `args`, in any letter case. A value that does not fit the type is NULL; VARCHAR takes any, as JSON."""

    key: str
    type: str = "VARCHAR"
    few_values: bool = False
    is_read: bool = True
    """One that is not read is NULL, and costs nothing."""

    @property
    def repeats(self) -> bool:
        """Text and small numbers are taken to, and belong to the label."""
        return self.few_values or self.type in ("VARCHAR", "INTEGER")


ALL_ARGS = Arg("", "JSON")
"""The whole of `args`, for keys that cannot be listed. It makes every other `Arg` slower, and exact in case."""


def read_events(
    staging: Staging,
    files: ProfileFile | Sequence[ProfileFile],
    args: Mapping[str, Arg] | None = None,
    keep: str = "true",
    thinning: Thinning | None = None,
) -> Header:
    """Parse one trace, or several as one. `args` is by column name.

    `keep` is a condition on `ph`, `cat`, `name` and the args. Dropping unwanted events here saves storing them,
    and a chunk with no counter to keep is spared a second parse. A `thinning` saves parsing most of them too.
    """
    files = [files] if isinstance(files, ProfileFile) else files
    around_events: list[bytes] = []
    threads = min(staging.options.threads, _MOST_THREADS)
    with ExitStack() as resources, ThreadPoolExecutor(threads) as pool:
        arrays = [resources.enter_context(closing(ArrayFile())) for _ in range(threads)]
        parser = _Parser(staging, args or {}, keep, arrays)
        for file in files:
            try:
                around_events += parser.parse_file(file, thinning, pool)
            except TooDeep:
                raise ProfileError(f"{file.path}: an event nests brackets too deeply to be read.") from None
        # Giving back their pages takes as long as the small queries that follow.
        pool.submit(resources.pop_all().close)
        parser.create_labels()
        header = Header(*around_events)
        source = files[0].path.name if len(files) == 1 else files[0].path.parent.name
        create_views(staging, parser.folder, list(args or {}), header.base_ns, source)
    return header


class _Parser:
    """Turns each chunk into a Parquet file, so that memory does not follow the size of the trace."""

    def __init__(self, staging: Staging, args: Mapping[str, Arg], keep: str, arrays: Sequence[ArrayFile]) -> None:
        self.staging = staging
        self.spare: LifoQueue[ArrayFile] = LifoQueue(len(arrays))
        """A chunk is read only when one of these is free. An error may lose one, but it also ends the parse."""
        for array in arrays:
            self.spare.put(array)
        self.folder = Path(tempfile.mkdtemp(dir=staging.scratch))
        self.chunk_count = 0
        args = {"row_name": Arg("name"), "row_labels": Arg("labels"), **args}
        self.args_type, self.args_columns = _args_sql(args)
        self.keep = f"ph IN ('M', 'E', 'e') OR ph IS NOT NULL AND ({keep})"
        self.own = ", ".join(["id", "start_ns", "dur_ns", *(identifier(n) for n in args if not args[n].repeats)])
        self.shared = dict.fromkeys(("ph", "cat", "name", "pid", "tid"), "VARCHAR") | {
            identifier(name): arg.type for name, arg in args.items() if arg.repeats
        }
        staging.execute("CREATE OR REPLACE TABLE described_labels (label BIGINT, description VARCHAR)")

    def create_labels(self) -> None:
        """Chunks that are parsed side by side may both describe a label."""
        parts = (f"parts[{n}]::{kind} AS {name}" for n, (name, kind) in enumerate(self.shared.items(), 1))
        distinct = "SELECT DISTINCT ON (label) label, description FROM described_labels"
        self.staging.execute(f"""
            CREATE OR REPLACE TABLE parsed_labels AS
            SELECT label, {", ".join(parts)}
            FROM (SELECT label, from_json(description, '["VARCHAR"]') AS parts FROM ({distinct}));
            DROP TABLE described_labels""")

    def parse_file(self, file: ProfileFile, thinning: Thinning | None, pool: ThreadPoolExecutor) -> list[bytes]:
        """Returns the text before and after the events."""
        chunks, job = Chunks(file, self.spare, thinning), current_job()
        running: deque[Future[Salvage]] = deque()
        results: list[Salvage] = []
        sizes_bytes: dict[Path, int] = {}
        for array in chunks:
            sizes_bytes[path := self._next_path()] = len(array.content)
            running.append(pool.submit(job.run, partial(self._parse, array, path)))
            while running and running[0].done():
                results.append(running.popleft().result())
        sizes_bytes[path := self._next_path()] = len(chunks.tail)
        last = self._salvage(chunks.tail, array := self.spare.get(), path)
        self.spare.put(array)
        results += [*(future.result() for future in running), last]

        end = next((n for n, result in enumerate(results) if result.after_array is not None), len(results) - 1)
        results, later = results[: end + 1], list(sizes_bytes)[end + 1 :]
        for path in later:
            path.unlink()
            path.with_suffix(".counters").unlink(missing_ok=True)
        after = [text.encode(errors="replace") for text in [results[-1].after_array] if text is not None]
        if surplus_bytes := results[-1].surplus_bytes + sum(sizes_bytes[path] for path in later):
            # Metadata can hold objects that look like events, and then the header goes on after them.
            joined = not after[0].lstrip().startswith(b",") or after[0].count(b"}") > after[0].count(b"{")
            after += [] if joined else [chunks.tail]
            what = "another trace" if joined else "metadata"
            self.staging.note(f"{file.path.name}: {size(surplus_bytes)} of {what} after its events, left out.", joined)
        if repaired := sum(result.repaired for result in results):
            self.staging.note(f"{file.path.name}: events that were not valid JSON, repaired: {repaired:,}.")
        if left_out := sum(result.left_out for result in results):
            self.staging.note(
                f"{file.path.name}: events that were broken or incomplete, left out: {left_out:,}.", lost=True
            )
        if chunks.damaged or not after or (b"{" in chunks.head and b"}" not in after[-1]):
            self.staging.note(f"{file.path.name} ends early: it was cut short or is still being written.", lost=True)
        return [chunks.head, *after]

    def _next_path(self) -> Path:
        self.chunk_count += 1
        return self.folder / f"{self.chunk_count:09}.events"

    def _parse(self, array: ArrayFile, path: Path) -> Salvage:
        try:
            self._store(array, path)
        except duckdb.InvalidInputException:
            return self._salvage(bytes(array.content[1:-1]), array, path)
        finally:
            self.spare.put(array)
        return Salvage()

    def _salvage(self, text: bytes, array: ArrayFile, path: Path) -> Salvage:
        found = salvage(text)
        array.hold(",".join(found.events).encode())
        self._store(array, path)
        found.events.clear()
        return found

    def _store(self, array: ArrayFile, path: Path) -> None:
        with self.staging.beside() as db:
            self._write_rows(db, array, path)
            rows = files_sql([path])
            # A counter's label is never known, so that it shows in every chunk.
            are_counters = db.arrays(f"""
                INSERT INTO described_labels SELECT DISTINCT ON (label) label, description FROM {rows}
                WHERE description IS NOT NULL RETURNING {_IS_COUNTER} AS is_counter""")["is_counter"]
            if are_counters.any():
                _store_counters(db, array, path.with_suffix(".counters"))

    def _write_rows(self, db: Queries, array: ArrayFile, path: Path) -> None:
        """First in the quickest way that nearly every chunk allows, then in the way that takes any."""
        try:
            self._copy(db, array.source_sql(most_event_bytes=MIB), likely_times(array.content), path)
        except duckdb.InvalidInputException:
            self._copy(db, array.source_sql(), AS_DECIMALS, path)

    def _copy(self, db: Queries, source: str, times: Times, path: Path) -> None:
        """Text costs most to write, so a row has that of its label only until the label is known."""
        events = f"""
            SELECT ph, cat, name, coalesce(id, id2) AS id, {_LANE},
                {times.start_ns} AS start_ns, {times.dur_ns} AS dur_ns, {self.args_columns}
            FROM (SELECT *, {times.shared} FROM {_read_json(source, times, self.args_type)})"""
        known = f"SELECT label FROM described_labels WHERE NOT {_IS_COUNTER} LIMIT {_MOST_KNOWN_LABELS}"
        description = f"json_array({', '.join(f'{name}::VARCHAR' for name in self.shared)})::VARCHAR"
        rows = f"""
            SELECT label, {self.own}, CASE WHEN label NOT IN ({known}) THEN {description} END AS description
            FROM (SELECT {label_sql(self.shared)} AS label, * FROM ({events}) WHERE {self.keep})"""
        db.execute(f"COPY ({rows}) TO {literal(path)} ({_PARQUET})")


def _store_counters(db: Queries, array: ArrayFile, path: Path) -> None:
    """The keys of a counter's args cannot be listed beforehand, so the likely events are parsed again."""
    likely = db.value(f"""
        SELECT encode(coalesce(string_agg(json), '')) FROM read_json_objects({array.source_sql()})
        WHERE contains(json, '"C"')""")
    array.hold(likely)
    counters = f"""
        SELECT {_LANE}, name, {AS_DECIMALS.start_ns} AS start_ns,
            unnest(map_keys(args)) AS series, unnest(map_values(args)) AS value
        FROM {_read_json(array.source_sql(), AS_DECIMALS, "MAP(VARCHAR, DOUBLE)")} WHERE ph = 'C'"""
    db.execute(f"COPY ({counters}) TO {literal(path)} ({_PARQUET})")


def _args_sql(args: Mapping[str, Arg]) -> tuple[str, str]:
    """The type to read `args` as, and the columns to take from it."""
    if ALL_ARGS in args.values():
        pointers = {name: literal("/" + arg.key.replace("~", "~0").replace("/", "~1")) for name, arg in args.items()}
        values = {name: f"TRY_CAST(args ->> {pointers[name]} AS {arg.type})" for name, arg in args.items()}
        values |= {name: "args" for name, arg in args.items() if arg == ALL_ARGS}
        return "JSON", ", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())
    types = {arg.key.lower(): arg.type for arg in args.values() if arg.is_read}
    fields = ", ".join(f"{identifier(key)} {kind}" for key, kind in types.items())
    values = {name: f"args.{identifier(arg.key)}" if arg.is_read else f"NULL::{arg.type}" for name, arg in args.items()}
    columns = ", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())
    return f"STRUCT({fields})", columns


def _read_json(source: str, times: Times, args_type: str) -> str:
    types = _FIELDS | times.types | {"args": args_type}
    # With an array, `ignore_errors` forgives a value of the wrong type and still raises for bad syntax.
    return f"""read_json(
        {source}, records = true, ignore_errors = true, case_insensitive_keys = true,
        columns = {{{", ".join(f"{name}: {literal(kind)}" for name, kind in types.items())}}})"""
