"""Turns an export into a recording for each process that ran work on a GPU."""

from collections.abc import Collection, Iterator
from functools import partial

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.sql import literal
from opscope_engine.domain.captures import Capture, ProfileFile, Stage
from opscope_engine.domain.summary import Facts
from opscope_engine.formats.sqlite import Tables, tables_of
from opscope_engine.readers.chrome import losses
from opscope_engine.readers.contract import OperatorTasks, Recording, Tasks
from opscope_engine.readers.nsight import nccl
from opscope_engine.readers.nsight.device import GRAPH_TYPE, TASK_COLUMNS, UNNAMED, create_device_events, name_work
from opscope_engine.readers.nsight.events import HOST, WORK, read_device_work, read_host_events
from opscope_engine.readers.nsight.gpus import Gpus
from opscope_engine.readers.nsight.host import (
    IS_TIMED,
    HostSpans,
    name_spans,
    nest_sole_process,
    nest_spans,
    operator_shapes_sql,
    span_processes,
)
from opscope_engine.readers.nsight.ids import CALLS, GRAPHS, ID_BITS, ID_MASK, KERNELS, METRICS, NVTX, SESSION
from opscope_engine.readers.nsight.sniffing import clock_zero_ns, named_rank
from opscope_engine.store.staging import Staging


def read_processes(capture: Capture, staging: Staging) -> Iterator[Recording]:
    [file] = capture.having("database")
    with tables_of(file, staging) as tables:
        if capture.stage is Stage.DEVICE:
            tables.names -= {CALLS, NVTX, METRICS}
        read_host_events(tables, staging)
        name_spans(staging)
        # Nesting takes only one core.
        with staging.meanwhile(lambda beside: read_device_work(tables.through(beside), beside)):
            nested = nest_sole_process(staging) if KERNELS in tables.names else {}
        name_work(staging)
        nccl.read_payloads(tables, staging)
        gpus, ranks = Gpus(tables, staging), _recorded_ranks(tables, staging)
        session = tables.copy(SESSION, start_ns="BIGINT utcEpochNs")
    members, end_ns = _devices_by_process(staging), _end_ns(staging)
    _note_what_is_left_out(file, members, staging)
    for report in capture.having("report"):
        if report.modified_ns > file.modified_ns:
            staging.note(
                f"{file.path.name} is older than {report.path.name}. Copying can do that. "
                "If the program was profiled again, export it again."
            )
    if len(members) == 1 and not ranks:
        ranks = dict.fromkeys(members, named_rank(file.path))
    zero_ns = clock_zero_ns(staging.value(f"SELECT min(start_ns) FROM {session}"), end_ns) or 0
    for process, devices in members.items():
        facts = Facts(ranks.get(process), "nsight", "GPU" if devices else "CPU", "db", clock_zero_ns=zero_ns)
        facts.process = process and process & ID_MASK
        with staging.one_member():
            early = nested.pop(process, None) if devices else None
            spans = early or nest_spans(staging, process, end_ns, operators_are_tasks=not devices)
            recording = Recording(facts, gpus.chips(process, devices), spans.tree if spans else None)
            if devices:
                recording.tasks = _device_tasks(process, spans, facts, staging)
                recording.tables = {
                    "samples": gpus.samples_sql(process, devices),
                    "collectives": partial(nccl.collectives_sql, process) if spans else (),
                }
            elif spans:
                recording.tasks = OperatorTasks(operator_shapes_sql(spans))
                losses.note_absent_kernels(staging, facts, spans.tree, spans.labels)
            yield recording


def _devices_by_process(staging: Staging) -> dict[int | None, list[int | None]]:
    """The processes that used a GPU, in order of device. Where none did, those that ran operators."""
    on_gpus = staging.rows("SELECT process, list(DISTINCT device) FROM named_work GROUP BY 1 ORDER BY min(device), 1")
    on_cpus = "SELECT DISTINCT process, [] FROM named_spans WHERE category = 'operator' ORDER BY 1"
    return dict(on_gpus or staging.rows(on_cpus))


def _end_ns(staging: Staging) -> int:
    ends = (f"SELECT max(start_ns + coalesce(dur_ns, 0)) FROM {events.rows}" for events in (WORK, HOST))
    return max(staging.value(end) or 0 for end in ends)


def _recorded_ranks(tables: Tables, staging: Staging) -> dict[int | None, int | None]:
    ranks = tables.copy("MPI_RANKS", global_tid="BIGINT globalTid", rank="INTEGER")
    return dict(staging.rows(f"SELECT global_tid >> {ID_BITS}, min(rank) FROM {ranks} WHERE rank >= 0 GROUP BY 1"))


def _note_what_is_left_out(file: ProfileFile, members: Collection[int | None], staging: Staging) -> None:
    if not members:
        raise ProfileError(
            f"{file.path}: this Nsight Systems export has no kernels, copies or operators. "
            "Capture again while the model runs, with: nsys profile --trace=cuda,nvtx"
        )
    if others := span_processes(staging) - set(members):
        staging.note(f"Processes left out because they ran no tasks: {len(others):,}.")
    if untimed := staging.value(f"SELECT count(*) FROM {WORK.rows} WHERE (dur_ns >= 0) IS NOT TRUE"):
        staging.note(f"Tasks left out that lack a time, or end before they start: {untimed:,}.", lost=True)
    if untimed := staging.value(f"SELECT count(*) FROM {HOST.rows} WHERE ({IS_TIMED}) IS NOT TRUE"):
        staging.note(f"Calls and ranges left out that lack a start, or end before it: {untimed:,}.")


def _device_tasks(process: int | None, spans: HostSpans | None, facts: Facts, staging: Staging) -> Tasks:
    create_device_events(staging, process, spans)
    own = f"process IS NOT DISTINCT FROM {literal(process)}"
    sources = {source for (source,) in staging.rows(f"SELECT DISTINCT source FROM named_work WHERE {own}")}
    if GRAPHS in sources:
        graphs = staging.value(f"SELECT count(*) FROM device_events WHERE op_type = '{GRAPH_TYPE}'")
        staging.note(
            f"Runs of CUDA graphs that were recorded whole, and are one compute task each: {graphs:,}. "
            "To see their kernels, collectives and gaps, capture with --cuda-graph-trace=node."
        )
    elif KERNELS not in sources:
        staging.note("The export has copies but no kernels. The device may have been busy where it looks idle.", True)
    if staging.value(f"SELECT bool_or(name = '{UNNAMED}') FROM named_work WHERE {own}"):
        unnamed = staging.value(f"SELECT count(*) FROM device_events WHERE name = '{UNNAMED}'")
        staging.note(f"Kernels with no name in the export, which count as compute: {unnamed:,}.")
    if spans:
        losses.note_lost_kernels(staging, facts, spans.tree, spans.labels)
    return Tasks("SELECT * EXCLUDE (call_key) FROM device_events", review=lambda done: done.unshare(TASK_COLUMNS))
