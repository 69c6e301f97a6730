"""Decodes a folder into numpy columns, and answers with the queries that turn those into our tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from opscope_engine.errors import ProfileError
from opscope_engine.readers.ascend.forms import Form
from opscope_engine.readers.ascend.raw import queries
from opscope_engine.readers.ascend.raw.communication import Communication
from opscope_engine.readers.ascend.raw.core_counters import core_counter_queries
from opscope_engine.readers.ascend.raw.device import DeviceWork, read_work
from opscope_engine.readers.ascend.raw.host import Host
from opscope_engine.readers.ascend.raw.kernels import UNNAMED
from opscope_engine.readers.ascend.raw.operators import Operators
from opscope_engine.readers.ascend.raw.setup import EXPORT_ADVICE, Setup, read_setup
from opscope_engine.readers.ascend.raw.streams import Folder
from opscope_engine.readers.ascend.raw.task_counters import HWTS_STREAMS, STARS_STREAM, TaskCounters, read_frequency_log
from opscope_engine.readers.ascend.raw.tensors import tensor_sets_sql
from opscope_engine.readers.contract import ProfileFile
from opscope_engine.store.database import Arrays
from opscope_engine.store.staging import Staging

_DEVICE_FOLDER = re.compile(r"device_([0-9]{1,4})")
_OLD_HOST_STREAMS = ("Framework.", "AclModule.", "Runtime.")


def decode(files: Sequence[ProfileFile], out: Staging) -> Form:
    host_folder, device_folders = _folders(files, out)
    setups = {folder: read_setup(folder, device) for device, folder in device_folders.items() if folder.slices}
    host = Host(host_folder)
    works = _read_devices(host, setups, out)
    _note_gaps(host, list(device_folders.values()), works)

    _keep_texts(out, "raw_names", host.names)
    _keep_texts(out, "raw_types", host.types)
    spans = host.spans
    times = {
        "start_ns": host.clock.time_ns(spans["stamp"]),
        "dur_ns": host.clock.length_ns(spans["end"] - spans["stamp"]),
    }
    keys = {"key": np.arange(len(spans["type"]), dtype=np.int32), "type": spans["type"], "thread": spans["thread"]}
    parts = defaultdict(list, host_spans=[queries.host_spans(_keep(out, "raw_spans", keys | times))])
    del host, spans
    for folder, setup in setups.items():
        for table, query in _device_queries(folder, setup, works[setup.device], out):
            parts[table].append(f"({query})")
    tables = {table: " UNION ALL BY NAME ".join(its_queries) for table, its_queries in parts.items()}
    return Form(tables.pop("tasks", None), tables)


def _folders(files: Sequence[ProfileFile], out: Staging) -> tuple[Folder, dict[int, Folder]]:
    by_folder: dict[Path, list[ProfileFile]] = defaultdict(list)
    for file in files:
        path = file.path.parent.parent if file.path.parent.name == "data" else file.path.parent
        if path.name.startswith("JOB"):
            raise ProfileError(f"{path}: raw data in the JOB layout of 2020 is not decoded. {EXPORT_ADVICE}")
        by_folder[path].append(file)
    folders = {path.name: Folder(path, members, out.note) for path, members in sorted(by_folder.items())}
    host = folders.get("host") or Folder(Path("host"), [], out.note)
    if not any("task_track" in stream and "aging." in stream for stream in host.slices):
        for folder in folders.values():
            if old := next((stream for stream in folder.slices if stream.startswith(_OLD_HOST_STREAMS)), None):
                raise ProfileError(
                    f"{folder.path}: {old} is in an older host format that is not decoded. {EXPORT_ADVICE}"
                )
    devices = {int(match[1]): folders[name] for name in folders if (match := _DEVICE_FOLDER.fullmatch(name))}
    return host, dict(sorted(devices.items()))


def _read_devices(host: Host, setups: Mapping[Folder, Setup], out: Staging) -> dict[int, DeviceWork]:
    operators = Operators(host)
    out.execute(f"CREATE TABLE raw_tensor_sets AS {tensor_sets_sql('tensors')}", using={"tensors": operators.tensors})
    tracks, communication = host.read_tracks(), Communication(operators)
    return {setup.device: read_work(folder, setup, tracks, communication) for folder, setup in setups.items()}


def _device_queries(folder: Folder, setup: Setup, work: DeviceWork, out: Staging) -> Iterator[tuple[str, str]]:
    """Each query with the table that it fills."""
    device, kernels, metrics = setup.device, work.kernels, {}
    if folder.slices.keys() & {STARS_STREAM, *HWTS_STREAMS}:
        if not setup.cube.events and not setup.vector.events:
            folder.note("the counters were skipped, because sample.json does not say which events they count.")
        elif setup.sampled:
            yield from (("core_counters", query) for query in core_counter_queries(folder, setup, out))
        else:
            counters = TaskCounters(kernels, folder, setup, work.expanded_streams)
            kernels |= counters.arrays()
            metrics = counters.metrics_sql()
    del kernels["start"], kernels["end"], kernels["context"]

    if len(kernels["slot"]):
        yield "tasks", queries.kernels(_keep(out, f"raw_kernels_{device}", kernels), setup, metrics)
    if len(work.collectives["name"]):
        table = _keep(out, f"raw_collectives_{device}", work.collectives)
        yield "tasks", queries.communication_tasks(table, device)
        yield "collectives", queries.collectives(table, device)
    if len(work.steps.phases["step"]):
        yield "step_phases", queries.step_phases(_keep(out, f"raw_phases_{device}", work.steps.phases), device)
    if len((log := read_frequency_log(folder, setup))["mhz"]):
        changes = {"time_ns": setup.clock.time_ns(log["ticks"]), "value": log["mhz"]}
        yield (
            "samples",
            f"SELECT {device} AS device, 'core_mhz' AS name, * FROM {_keep(out, f'raw_mhz_{device}', changes)}",
        )


def _note_gaps(host: Host, devices: Sequence[Folder], works: Mapping[int, DeviceWork]) -> None:
    for folder in devices:
        if not folder.file("end_info"):
            folder.note("the run did not finish (there is no end_info), so its last tasks may be missing.")
        if not folder.slices:
            folder.note("there is no device data.")
    if not host.folder.slices:
        host.folder.note("there is no host data, so kernels have no names.")
    elif not any(stream.endswith("type_info_dic") for stream in host.folder.slices):
        host.folder.note("type_info_dic is missing, so host calls are shown by number.")
    hashes = [table["name"] for work in works.values() for table in (work.kernels, work.collectives)]
    unknown = sum(int((~host.is_named(column, "") & (column != UNNAMED)).sum()) for column in hashes)
    host.folder.count("tasks whose names are not in hash_dic are shown by number", unknown)


def _keep(out: Staging, table: str, arrays: Arrays) -> str:
    """Let the session read the columns where they are, with no copy."""
    out.connection.register(table, arrays)
    return table


def _keep_texts(out: Staging, table: str, texts: Mapping[int, str]) -> None:
    arrays = {"code": np.array(list(texts), np.int64), "text": np.array(list(texts.values()), object)}
    out.execute(f"CREATE TABLE {table} AS SELECT code, text::VARCHAR AS text FROM texts", using={"texts": arrays})
