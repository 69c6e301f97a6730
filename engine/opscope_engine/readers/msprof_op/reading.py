"""From the files of a run of `msprof op` to its tables."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import current_job
from opscope_engine.core.sql import literal
from opscope_engine.domain.captures import Capture
from opscope_engine.domain.schema import TABLES
from opscope_engine.domain.summary import ASCEND, Chip, Facts
from opscope_engine.platforms.npus import named_npu
from opscope_engine.readers.ascend.vocabulary import op_type_sql
from opscope_engine.readers.contract import Recording, Rows
from opscope_engine.readers.msprof_op import tables
from opscope_engine.readers.msprof_op.launch import LaunchRecord, text
from opscope_engine.readers.msprof_op.layouts import Member, by_launch, device_of, is_numbered
from opscope_engine.readers.msprof_op.records import Records, RecordType
from opscope_engine.readers.msprof_op.simulator import Simulations
from opscope_engine.readers.msprof_op.visualized import read_visualized
from opscope_engine.readers.unsupported import why_utf16
from opscope_engine.store.staging import Staging

_SIMULATOR_ROLES = {"trace", "instructions", "lines"}
_OF_INSTRUCTIONS = (RecordType.TRACE, RecordType.LINES, RecordType.INSTRUCTIONS)
_KERNEL_TYPES = {field.name: field.type for field in TABLES["kernels"].fields[1:]} | {"least_ns": "BIGINT"}
_FAILED = (
    "the run failed: msprof op recorded no duration and no counters. Check that the program runs on its own, "
    "and that --kernel-name matches a kernel that it launches."
)


def read_capture(capture: Capture, staging: Staging) -> Recording:
    simulations = cache(partial(Simulations, staging))
    launches, failed = list[LaunchRecord](), list[Path]()
    for folder, members in sorted(by_launch(capture.files).items(), key=lambda item: _place(item[0])):
        current_job().check()
        launch = LaunchRecord(len(launches) + len(failed))
        records = _read_measured(members, launch, staging)
        has_instructions = records and any(map(records.has, _OF_INSTRUCTIONS))
        if has_instructions or any(role in _SIMULATOR_ROLES for role, _ in members):
            simulations().read(members, records, launch)
        if is_numbered(folder) and folder != capture.path:
            launch.learn(name=text(folder.parent.name), launch=int(folder.name), device=device_of(folder))
        launch.learn(source="chip")
        if launch.cores or "dur_ns" in launch.facts:
            launches.append(launch)
        else:
            failed.append(folder)
    if not launches:
        damage = " ".join(note for note, lost in staging.notes.items() if lost)
        raise ProfileError(f"{capture.path}: " + (f"no kernel could be read. {damage}" if damage else _FAILED))
    if failed:
        first = "/".join(failed[0].parts[-2:])
        staging.note(f"Launches that failed and recorded nothing, such as {first}: {len(failed):,}.", lost=True)

    kernels = staging.load(_KERNEL_TYPES, (launch.facts | {"kernel_id": launch.kernel_id} for launch in launches))
    devices = f"(SELECT kernel_id, device FROM {kernels})"
    simulated = simulations().tables(devices) if simulations.cache_info().currsize else {}
    is_measured = any(launch.facts["source"] == "chip" for launch in launches)
    return Recording(
        Facts(runtime="msprof", accelerator=ASCEND, form="msprof op" if is_measured else "simulator"),
        {launch.facts.get("device"): _chip(launch) for launch in sorted(launches, key=lambda it: "soc" in it.facts)},
        tables={
            "kernels": f"SELECT * EXCLUDE (least_ns) FROM {kernels}",
            "op_totals": _totals_sql(kernels),
            "core_counters": _counters(launches, kernels, staging),
            **simulated,
        },
    )


def _place(folder: Path) -> tuple[Path, int]:
    return (folder.parent, int(folder.name)) if is_numbered(folder) else (folder, 0)


def _read_measured(members: Sequence[Member], launch: LaunchRecord, staging: Staging) -> Records | None:
    """The tables come first, and the binary fills in what they lack."""
    records = None
    for role, file in sorted(members, key=lambda member: member[0] == "binary"):
        match role:
            case "info":
                tables.read_info(file, launch, staging)
            case "counters":
                tables.read_counters(file, launch, staging)
            case "chip":
                tables.read_chip(file, launch)
            case "binary":
                read_visualized(records := Records(file, staging), launch)
            case "unread" if why := why_utf16(file):
                staging.note(f"Left out {file.path.name}: {why}", lost=True)
            case "unread" if file.path.suffix == ".json" and file.size_bytes:
                staging.note(f"{file.path.name} holds no instructions, and is left out. Open it alone to see it.")
            case "unread":
                staging.note(f"{file.path.name} is empty or damaged, and is left out.", lost=True)
    blocks = {core.split()[1] for core in launch.cores}
    if 0 < len(blocks) < launch.facts.get("block_dim", 0):
        staging.note(f"Only {len(blocks):,} of a launch's {launch.facts['block_dim']:,} blocks have counters.")
    return records


def _chip(launch: LaunchRecord) -> Chip:
    soc, mhz = launch.facts.get("soc"), launch.facts.get("rated_mhz")
    if not (npu := named_npu(Chip(soc))):
        return Chip(soc, mhz=mhz)
    vector_cores = 2 * npu.cube_cores if npu.cube_cores and npu.has_split_cores else None
    return Chip(soc, npu.cube_cores, vector_cores, mhz or npu.mhz)


def _totals_sql(kernels: str) -> str:
    return f"""
        SELECT device, 'compute' AS kind, name, {op_type_sql("name")} AS op_type, count(*) AS calls,
            CASE core_kind WHEN 'vector' THEN 'AI_VECTOR_CORE' WHEN 'cube' THEN 'AI_CORE' WHEN 'mix' THEN 'MIX_AIC' END
                AS unit, sum(dur_ns) AS total_ns, avg(dur_ns) AS mean_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns
        FROM (SELECT * REPLACE (coalesce(name, 'kernel') AS name, coalesce(dur_ns, least_ns) AS dur_ns) FROM {kernels})
        WHERE dur_ns IS NOT NULL GROUP BY ALL ORDER BY total_ns DESC, name"""


def _counters(launches: Sequence[LaunchRecord], kernels: str, staging: Staging) -> Rows:
    """As arrays: a thousand launches have millions of them."""
    cores = [(launch.kernel_id, *core) for launch in launches for core in launch.cores.items()]
    if not cores:
        return ()
    words: dict[str, int] = {}
    counts = [len(counters) for *_, counters in cores]
    columns = {
        "kernel_id": np.repeat([kernel_id for kernel_id, *_ in cores], counts),
        "core": np.repeat([words.setdefault(core, len(words)) for _, core, _ in cores], counts),
        "counter": np.array([words.setdefault(name, len(words)) for *_, counters in cores for name in counters]),
        "value": np.array([value for *_, counters in cores for value in counters.values()], np.float64),
    }
    word = f"[{', '.join(map(literal, words))}]"
    return f"""
        SELECT device, kernel_id, name, {word}[core + 1] AS core, {word}[counter + 1] AS counter, value
        FROM {staging.share("counted", columns)} JOIN {kernels} USING (kernel_id)
        ORDER BY kernel_id, counted.core, counter"""
