"""What a reader is given, and what it returns. `ingest/pipeline.py` checks, orders and stores that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from opscope_engine.domain.captures import Capture, ProfileFile
from opscope_engine.domain.schema import TABLES
from opscope_engine.domain.summary import Chip, Facts
from opscope_engine.formats.delimited import DelimitedFile
from opscope_engine.store.call_tree import Nested
from opscope_engine.store.database import Row
from opscope_engine.store.launches import KEY_COLUMNS, LAUNCH_COLUMNS
from opscope_engine.store.staging import Staging

_DERIVED = ("rank", "task_id", "bound", "bound_pipe", "bound_ratio")
TASK_INPUT = {field.name: field.type for field in TABLES["tasks"].fields if field.name not in _DERIVED}
TASK_INPUT |= dict.fromkeys(("key", *LAUNCH_COLUMNS, *KEY_COLUMNS), "BIGINT")

Rows = str | Sequence[Row] | Callable[[Staging], str | None]
"""A query that is valid in the staging session, a few rows, or a function that prepares such a query if there is any.

Columns go by name, and may be left out. So is `rank`, always.
"""


class Tasks(NamedTuple):
    """All the tasks, which are stored in one streaming pass.

    They need `name`, `kind`, `start_ns` and `dur_ns`; the rest of `TASK_INPUT` is optional. `call_key` and `op_key`
    name the host spans that launched a task, and `key` is kept in `tasks` for the reader's own joins. A reader that
    has a `CallTree` may give the `LAUNCH_COLUMNS` in place of keys, which saves a join and a sort.
    """

    rows: str | Sequence[Row]
    counters: Sequence[str] = ()
    """The further columns, named by `counter_name`."""
    streamed: Sequence[DelimitedFile] = ()
    """The files that the query reads as it runs. It runs again, with more care, if they have faults."""
    review: Callable[[Staging], "Tasks | str | None"] | None = None
    """A second look at the stored `tasks`. It may return others in their place, or a query of the ids to leave out."""
    stores_counters: bool = True
    """If not, they only give each task its bound, which is all that a first look shows of them."""


class OperatorTasks(NamedTuple):
    """With no accelerator, the tasks are each thread's outermost operators, and `gloo:` spans. Each needs a key."""

    details: str = "SELECT NULL::BIGINT AS key"
    """A query of further task columns, by that key."""
    unit: str = "CPU"


class Recording(Struct):
    """What one member of a job recorded. Ids, nesting, launches, steps, bounds and totals are derived from it."""

    facts: Facts = field(default_factory=Facts)
    chips: dict[int | None, Chip] = {}
    """By device id. The chip under None stands for any device that has none of its own."""
    host_spans: str | Sequence[Row] | Nested | None = None
    """They need `thread`, `category`, `name`, `start_ns` and `dur_ns`. A span may have a `key` of the reader's
    choosing, and a `forward_key` that names another. A reader that needs their tree itself gives that."""
    tasks: Tasks | OperatorTasks | None = None
    tables: Mapping[str, Rows] | Callable[[Staging], Mapping[str, Rows]] = {}
    """The other tables, by name. They are stored last, so they may read `tasks`, `task_sums` and `host_spans`, and a
    function that gives them may still complete the facts and chips."""


class BrokenContract(Exception):
    """A reader returned what the tables cannot hold. It is a fault of ours, never of the profile."""


class Reader(Protocol):
    """A module that knows a family of formats.

    It may also have `early_stages(capture, options)`, to name the stages at which it can read less of a capture.
    """

    __name__: str

    def find(self, files: Sequence[ProfileFile], root: Path) -> Iterable[Capture]:
        """The captures among `files`, which lie under `root` or are `root` itself.

        Go by a bounded look at the content, and never raise for a foreign or broken file. A file that is in
        a capture is not offered to later readers.
        """

    def read(self, capture: Capture, staging: Staging) -> Iterable[Recording]:
        """A recording for each member that the capture holds, or raise `ProfileError`.

        Each is stored before the next is asked for.
        """
