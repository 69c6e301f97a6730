"""Chooses the form that supplies a capture's tasks, and the others that have something to add."""

from contextlib import nullcontext

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.captures import Capture, ProfileFile
from opscope_engine.formats.delimited import streaming
from opscope_engine.readers.ascend.failures import noting_failure
from opscope_engine.readers.ascend.forms import (
    DATABASE,
    KERNEL_TABLE,
    RAW,
    SQLITE_FOLDERS,
    TASK_TIME,
    TRACE,
    Form,
    Kind,
)
from opscope_engine.readers.ascend.roles import FRAMEWORK_NAME, SETTINGS
from opscope_engine.readers.contract import Recording
from opscope_engine.store.staging import Staging

_SAME_RUN_NS = 10**9


_KINDS = (KERNEL_TABLE, DATABASE, SQLITE_FOLDERS, TRACE, RAW, TASK_TIME)
_DESCRIPTIONS = {
    "csv": "kernel_details or op_summary table",
    "db": "profiler database",
    "trace": "trace_view.json or msprof timeline",
    "raw": "raw data",
}


def _read_form(kind: Kind, capture: Capture, recording: Recording, staging: Staging) -> Form:
    """Only the forms that a capture has are imported."""
    if kind in (KERNEL_TABLE, TASK_TIME):
        from opscope_engine.readers.ascend.kernels import read_kernels, read_task_time

        return (
            read_kernels(capture, recording.facts, staging)
            if kind == KERNEL_TABLE
            else read_task_time(capture, staging)
        )
    if kind == DATABASE:
        from opscope_engine.readers.ascend.database import read_database

        return read_database(capture, recording, staging)
    if kind == SQLITE_FOLDERS:
        from opscope_engine.readers.ascend.sqlite_folder import read_sqlite_folders

        return read_sqlite_folders(capture, staging)
    if kind == TRACE:
        from opscope_engine.readers.ascend.trace import read_trace

        return read_trace(capture, staging)
    from opscope_engine.readers.ascend.raw.decode import decode

    files = [file for role in ("raw", "device_info", "sample", "clock") for file in capture.having(role)]
    exported = any(capture.having(kind.role) for kind in (KERNEL_TABLE, DATABASE, SQLITE_FOLDERS, TRACE))
    return decode(files, staging, alone=staging.options.source == "raw" or not exported)


class Forms:
    """Each form is read at most once, and one that is broken gives way to the next."""

    def __init__(self, capture: Capture, recording: Recording, staging: Staging) -> None:
        self._capture, self._recording, self._staging = capture, recording, staging
        self._unread = [kind for kind in _KINDS if capture.having(kind.role)]

    def primary(self) -> Form | None:
        source = self._staging.options.source
        wanted = [kind for kind in self._unread if source in ("auto", kind.form)]
        if self._unread and not wanted:
            others = ", ".join(dict.fromkeys(kind.form for kind in self._unread))
            raise ProfileError(
                f"{self._capture.path}: no {_DESCRIPTIONS[source]} for --source {source}. It has: {others}."
            )
        if source not in ("auto", "csv") and not wanted:
            raise ProfileError(f"{self._capture.path}: no {_DESCRIPTIONS[source]} for --source {source}, only totals.")
        only_totals = None
        for kind in wanted:
            can_do_without = kind != wanted[-1] or only_totals or (source == "auto" and self._has_totals)
            with noting_failure(self._capture.having(kind.role)[0], self._staging) if can_do_without else nullcontext():
                form = self._read(kind)
                if form.tasks:
                    return form
                only_totals = only_totals or form
        return only_totals

    @property
    def _has_totals(self) -> bool:
        return any(role in ("op_statistic", "step_trace_time", "analysis") for role, _ in self._capture.files)

    def for_host(self) -> Form | None:
        """The form that knows most of the host. The framework's files have the Python side too."""
        present = [kind for kind in (DATABASE, TRACE, SQLITE_FOLDERS, RAW) if kind in self._unread]
        if not any("host" in file.path.parts[-3:] for file in self._capture.having(RAW.role)):
            present = [kind for kind in present if kind != RAW]
        present.sort(key=lambda kind: not FRAMEWORK_NAME.match(self._capture.having(kind.role)[0].path.name))
        return self.secondary(*present)

    def secondary(self, *kinds: Kind) -> Form | None:
        """The first of `kinds` that is sound. Its tasks are read now, so that they cannot fail later."""
        for kind in kinds:
            if kind in self._unread:
                file = self._capture.having(kind.role)[0]
                with noting_failure(file, self._staging):
                    form = self._read(kind)
                    if form.tasks:
                        return self._stored(form, f"{kind.role}_tasks", file)
        return None

    def _read(self, kind: Kind) -> Form:
        self._unread.remove(kind)
        with self._staging.dispensable() as losses:
            form = _read_form(kind, self._capture, self._recording, self._staging)
        return replace(form, incomplete=bool(losses))

    def _stored(self, form: Form, table: str, file: ProfileFile) -> Form:
        with self._staging.dispensable():
            streaming(form.streamed, lambda: self._staging.execute(f"CREATE TABLE {table} AS {form.tasks}"))
        # Nothing but their times says that loose files belong together.
        if self._capture.started_ns and not any(role in SETTINGS for role, _ in self._capture.files):
            nearest_ns = self._staging.value(f"SELECT min(abs(start_ns - {self._capture.started_ns})) FROM {table}")
            if nearest_ns and nearest_ns > _SAME_RUN_NS:
                raise ProfileError(f"{file.path}: it is from another run. Open it by itself.")
        return replace(form, tasks=f"FROM {table}", streamed=())
