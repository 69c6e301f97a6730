"""One run can lie in a folder as CSV, database, trace and raw data. Each form's reader answers in this shape."""

from typing import NamedTuple

from msgspec import Struct

from opscope_engine.formats.delimited import DelimitedFile
from opscope_engine.store.call_tree import Nested


class Kind(NamedTuple):
    form: str
    """Its name to `--source`."""
    role: str


KERNEL_TABLE = Kind("csv", "kernels")
DATABASE = Kind("db", "database")
SQLITE_FOLDERS = Kind("db", "device_summary")
TRACE = Kind("trace", "trace")
RAW = Kind("raw", "raw")
TASK_TIME = Kind("csv", "task_time")


class Form(Struct, frozen=True):
    """The parts of a `Recording` that one form has."""

    kind: Kind
    tasks: str | None = None
    host_spans: str | Nested | None = None
    tables: dict[str, str] = {}
    """Collectives have no `task_id`: name and start find it."""
    streamed: tuple[DelimitedFile, ...] = ()
    """Files that the queries read as they run. Each query runs once, and then the files' faults are noted."""
    has_units: bool = True
    """False for a level-0 kernel table, which has none, and a timeline, which calls most kernels AI_CORE."""
    incomplete: bool = False
