"""Reads one capture: its settings, the form that supplies its tasks, and what the other files add."""

from collections.abc import Sequence, Set
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.units import counted
from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.domain.schema import TABLES
from opscope_engine.formats.sqlite import peek
from opscope_engine.readers.ascend import checks, communication, side_tables
from opscope_engine.readers.ascend.captures import first_look_role
from opscope_engine.readers.ascend.chips import recover_chips
from opscope_engine.readers.ascend.choosing import Forms
from opscope_engine.readers.ascend.collectives import collectives_sql, links_sql
from opscope_engine.readers.ascend.forms import DATABASE, KERNEL_TABLE, RAW, SQLITE_FOLDERS, TASK_TIME, TRACE, Form
from opscope_engine.readers.ascend.merging import TaskQuery
from opscope_engine.readers.ascend.roles import EMPTY, SETTINGS, SUPERSEDED, UNUSED
from opscope_engine.readers.ascend.settings import read_settings
from opscope_engine.readers.ascend.side_tables import table_reader
from opscope_engine.readers.ascend.sides import Sides
from opscope_engine.readers.ascend.vocabulary import is_counter
from opscope_engine.readers.contract import Recording, Tasks
from opscope_engine.store.launches import KEY_COLUMNS
from opscope_engine.store.staging import Staging

_NOTHING_ALONE = SETTINGS | {UNUSED, "l2_cache", "fusion_op"}
_OF_TIME = ("api_statistic", "operator_details", "step_trace")
_OF_MEMORY = ("memory_record", "module_memory", "operator_memory")


def read_capture(capture: Capture, staging: Staging) -> Recording:
    if capture.stage is Stage.DEVICE:
        roles = {*SETTINGS, "step_trace", first_look_role(capture, staging.options.source)}
        capture = replace(capture, files=tuple(file for file in capture.files if file[0] in roles))
    if all(role in _NOTHING_ALONE for role, _ in capture.files):
        _refuse_settings_alone(capture)
    recording = read_settings(capture, staging)
    for file in capture.having("acl_calls"):
        # A run that launched operators one by one called `aclopExecute`.
        single = peek(file, "SELECT 1 FROM acl_data WHERE api_name = 'aclopExecute' LIMIT 1")
        recording.facts.settings["scene"] = "single operator" if single else "network"
    if older := capture.having(SUPERSEDED):
        staging.note(f"Older exports or copies, left out: {len(older):,}, such as {older[0].path.name}.")
    if empty := capture.having(EMPTY):
        staging.note(
            f"Empty files, as when an export fails or is still running: {len(empty):,}, such as {empty[0].path.name}."
        )
    sides = Sides(capture, staging)
    with staging.meanwhile(partial(_read_sides, sides, _OF_MEMORY)):
        chooser = Forms(capture, recording, staging)
        primary = chooser.primary()
        forms = [primary, *_others(primary, chooser, staging)] if primary else []
        _read_sides(sides, _OF_TIME, staging)
        _read_communication(sides)
    for form in forms:
        sides.offer(form)
    recording.host_spans = next((form.host_spans for form in forms if form.host_spans is not None), None)
    if primary and primary.tasks:
        sides.read("l2_cache", table_reader("l2_cache"))
        sides.read("fusion_op", table_reader("fusion_op"))
        sides.read_database("model_info", side_tables.workspaces_from_model)
        recording.tasks = _tasks(forms, sides, recording, staging)
    recording.tables = partial(_tables, forms[1:], sides, recording)
    return recording


def _tables(others: list[Form], sides: Sides, recording: Recording, staging: Staging) -> dict[str, str]:
    devices = {device for (device,) in staging.rows("SELECT DISTINCT device FROM task_sums")}
    counters = set(filter(is_counter, staging.columns("tasks")))
    if not devices:
        recording.facts.form = "totals"
        _read_totals(sides, recording, staging)
    if all(name.startswith("l2_") for name in counters):
        sides.read("core_utilization", side_tables.core_utilization)
    device = _only(devices or _named_devices(others, sides, recording))
    tables = {table: sides.on_device(table, device) for table in TABLES.keys() & sides.tables.keys() - {"collectives"}}
    if sides.capture.stage is Stage.DEVICE:
        return tables
    if collectives := collectives_sql(sides, recording.facts, device, staging):
        tables["collectives"] = collectives
    if pairs := sides.query("pairs"):
        tables["links"] = links_sql(pairs, collectives, recording.facts, device, staging)
    recover_chips(recording.chips, counters, sides.query("samples"), staging)
    return tables


def _refuse_settings_alone(capture: Capture) -> NoReturn:
    if capture.path.is_file():
        raise ProfileError(f"{capture.path}: holds no work by itself. Give the folder that the profiler wrote.")
    raise ProfileError(
        f"{capture.path}: no kernel or operator was recorded. Found only the capture's settings, with no export "
        "and no raw data. Check that the run finished, and that the whole folder was copied."
    )


def _others(primary: Form, forms: Forms, staging: Staging) -> list[Form]:
    """The forms that can add something, best first: host data and copies, then details and units."""
    if not primary.tasks:
        return []
    kind, host = primary.kind, forms.for_host() if primary.host_spans is None else None
    found = [host]
    if kind in (TRACE, TASK_TIME) and not (host and host.has_units):
        found.append(forms.secondary(KERNEL_TABLE, DATABASE, SQLITE_FOLDERS, RAW))
    elif kind == DATABASE and not TaskQuery(primary, staging).counters:
        found.append(forms.secondary(KERNEL_TABLE, SQLITE_FOLDERS))
    lacks_copies = kind == KERNEL_TABLE and not host
    if lacks_copies or not any(form.has_units for form in (primary, *found) if form):
        found.append(forms.secondary(TASK_TIME))
    # Only the first brings host data, since its keys mean nothing to another form's spans.
    return [form if form is host else replace(form, tables={}, host_spans=None) for form in found if form]


def _read_sides(sides: Sides, roles: Sequence[str], staging: Staging) -> None:
    for role in roles:
        sides.through(staging).read(role, table_reader(role))


def _read_communication(sides: Sides) -> None:
    sides.read("communication", communication.timings_from_json)
    sides.read("matrix", communication.links_from_json)
    if not {"timings", "pairs"} <= sides.tables.keys():
        sides.read_database("analysis", communication.from_analysis)


def _tasks(forms: list[Form], sides: Sides, recording: Recording, staging: Staging) -> Tasks:
    """Those of the first form, with what the others add."""
    primary, *others = forms
    recording.facts.form, recording.facts.incomplete = primary.kind.form, primary.incomplete
    tasks = TaskQuery(primary, staging)
    for other in others:
        if other.tables or other.host_spans is not None or not tasks.has_units or primary.kind != KERNEL_TABLE:
            tasks.take_columns(other)
    tasks.take_side_columns({table: f"({sides.query(table)})" for table in sides.tables})
    if primary.kind == KERNEL_TABLE and others:
        tasks.take_copies(others[0])
    device = _only(_named_devices(others, sides, recording))
    tasks.complete(device)
    if "step_phases" in sides.tables and "step" not in tasks.columns:
        tasks.take_iterations(sides.on_device("step_phases", device))

    def review(staging: Staging) -> Tasks | str | None:
        if primary.kind == KERNEL_TABLE and (whole := _in_place_of_cut_table(forms, tasks.columns, sides, staging)):
            return _tasks(whole, sides, recording, staging)
        if primary.kind == TRACE and not tasks.has_units:
            checks.note_unsure_units(staging)
        return checks.repeated_ops(staging)

    rows = tasks.in_order(recording.host_spans is not None)
    return Tasks(rows, tasks.counters, primary.streamed, review, stores_counters=sides.capture.stage > Stage.DEVICE)


def _in_place_of_cut_table(forms: list[Form], columns: list[str], sides: Sides, staging: Staging) -> list[Form]:
    """The forms to use, if the stored kernel table lacks tasks that another has. It then only adds its details."""
    table, *others = forms
    name = table.streamed[0].file.path.name
    if others and (lacking := checks.lacking_tasks(str(others[0].tasks), staging)):
        whole = sides.capture.having(others[0].kind.role)[0].path.name
        fault = f"{name} lacks {counted(lacking, 'task')} of {whole}, as when it is cut short or filtered."
        # A table of task times has no communication ops.
        if staging.options.source == "auto" and others[0].kind != TASK_TIME:
            staging.note(f"{fault} The tasks were read from {whole}, so those it lacks may have no shapes or counters.")
            details = ", ".join(name for name in columns if name not in KEY_COLUMNS)
            staging.execute(f"CREATE TABLE cut_table AS SELECT {details} FROM tasks")
            return [others[0], replace(table, tasks="FROM cut_table", streamed=()), *others[1:]]
        staging.note(fault, lost=True)
    elif len(table.streamed) == 1:
        checks.note_missing_rows(table.streamed[0].file, staging)
    if not others:
        checks.note_uncounted_calls(name, sides, staging)
    return []


def _read_totals(sides: Sides, recording: Recording, staging: Staging) -> None:
    """Totals are only for a capture that has no tasks to derive them from."""
    if "op_totals" not in sides.tables:
        sides.read("op_statistic", table_reader("op_statistic"))
        if "op_totals" not in sides.tables:
            sides.read("task_totals", table_reader("task_totals"))
        sides.read("communication_statistic", table_reader("communication_statistic"))
    sides.read("step_trace_time", table_reader("step_trace_time"))
    if "step_totals" not in sides.tables:
        sides.read_database("analysis", side_tables.step_totals_from_analysis)


def _named_devices(others: list[Form], sides: Sides, recording: Recording) -> Set[int | None]:
    return sides.devices(*(form.tasks for form in others if form.tasks)) or recording.chips.keys() - {None}


def _only(devices: Set[int | None]) -> int | None:
    """The device of rows that name none, where the capture's files name only one."""
    return next(iter(devices)) if len(devices) == 1 else None
