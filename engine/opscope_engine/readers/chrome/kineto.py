"""PyTorch's profiler, from 2021 on."""

from functools import partial

from opscope_engine.domain.summary import Chip
from opscope_engine.formats.trace.chunks import Header, whole_number
from opscope_engine.formats.trace.events import Arg
from opscope_engine.readers.chrome import kineto_collectives, kineto_device, kineto_memory, losses
from opscope_engine.readers.chrome.kineto_device import COPIES, KERNELS, OPERATORS
from opscope_engine.readers.chrome.sniffing import objects, recorded_rank
from opscope_engine.readers.chrome.spans import (
    EVENTS,
    OWN_KEY,
    PROFILER_STEP,
    categories_in,
    describe_spans,
    list_items_sql,
    name_threads,
    nest_spans,
    shapes_sql,
)
from opscope_engine.readers.contract import OperatorTasks, Recording
from opscope_engine.store.labels import Labelled
from opscope_engine.store.launches import create_keyed_spans
from opscope_engine.store.staging import Staging

ARGS = {
    "correlation": Arg("correlation", "BIGINT"),
    "external_id": Arg("External id", "BIGINT"),
    "sequence": Arg("Sequence number", "BIGINT"),
    "forward_thread": Arg("Fwd thread id", "BIGINT", few_values=True),
    "dims": Arg("Input Dims"),
    "dtypes": Arg("Input type"),
    "strides": Arg("Input Strides"),
    "scalars": Arg("Concrete Inputs"),
    "stack": Arg("Call stack"),
    "grid": Arg("grid"),
    "block": Arg("block"),
    "bytes": Arg("bytes", "BIGINT"),
    **kineto_collectives.ARGS,
    **kineto_memory.ARGS,
}
OTHER_EVENTS = "name IN ('[memory]', '[OutOfMemory]') OR cat = 'fwdbwd'"
"""What is wanted besides spans. Launch flows are a third of a trace, and only repeat `correlation`."""

_NOT_WORK = ("gpu_user_annotation", "cuda_sync", "overhead", "Trace")
_SETTINGS = ("record_shapes", "profile_memory", "with_stack", "with_modules", "with_flops")

IS_CALL = "(cat = 'Runtime' OR ends_with(cat, '_runtime') OR ends_with(cat, '_driver'))"
_DTYPES = f"""replace(replace({list_items_sql("dtypes")}, '","', ';'), '"', '')"""
# Every attention operator has the flag, or a mask type of 1 or 2, as its first bool or integer after the dropout rate.
_FLOAT = r"[\d-]+[.e][\de+-]*"
_CAUSAL_FLAG = rf'"{_FLOAT}"(?:,"(?:{_FLOAT}|\[[^"]*)?")*,"(\w+)"'
_IS_CAUSAL = f"""CASE WHEN starts_with(name, 'aten::') AND contains(name, 'attention')
    THEN nullif(regexp_extract(scalars, '{_CAUSAL_FLAG}', 1), '') IN ('True', '1', '2') END"""
_INPUTS = f"""{shapes_sql("dims")} AS input_shapes, {_DTYPES} AS input_dtypes,
    {shapes_sql("strides")} AS input_strides, {_IS_CAUSAL} AS is_causal"""
_KEY = f"""CASE WHEN category = 'runtime' THEN nullif(correlation, 0)
    WHEN category != 'python' AND category != 'module' THEN {OWN_KEY} END AS key"""

# Until 2022 the user's ranges had the operators' category, so only their names tell them apart.
_CATEGORY = f"""CASE
    WHEN {IS_CALL} THEN 'runtime'
    WHEN cat = 'python_function' THEN if(starts_with(name, 'nn.Module: '), 'module', 'python')
    WHEN {PROFILER_STEP} IS NOT NULL THEN 'step'
    WHEN regexp_matches(name, '^([a-z]*ccl|gloo):[^:]') THEN 'communication'
    WHEN cat = 'user_annotation' OR starts_with(name, 'Optimizer.') OR starts_with(name, 'enumerate(') THEN 'range'
    WHEN cat = 'Operator' AND NOT (contains(name, '::') OR contains(name, 'Backward')) THEN 'range'
    WHEN cat IN {OPERATORS} THEN 'operator'
    ELSE 'other' END"""


def wrote(staging: Staging) -> bool:
    """For a trace whose header is gone. Alone, the plain words of 2021 could be anyone's."""
    categories = categories_in(staging)
    if categories & {"cpu_op", "cuda_runtime", "kernel", "gpu_memcpy", "mtia_ccp_events"}:
        return True
    return len(categories & {"Operator", "Runtime", "Kernel", "Trace"}) > 1


def read(staging: Staging, header: Header, samples: str) -> Recording:
    name_threads(staging)
    categories = categories_in(staging)
    on_device = sorted(categories & {*KERNELS, *COPIES})
    accelerator = "MTIA" if "mtia_ccp_events" in on_device else "GPU" if on_device else "CPU"
    recording, memory = _read_header(header, accelerator), kineto_memory.Memory(staging)
    kineto_collectives.add_described_groups(recording.facts.groups, staging)

    def read_what_needs_no_spans(beside: Staging) -> None:
        memory.read_events(beside)
        if on_device:
            kineto_device.create_device_events(beside, on_device, accelerator)

    # Nesting takes only one core.
    with staging.meanwhile(read_what_needs_no_spans):
        described = _describe_spans(staging, "fwdbwd" in categories)
        recording.host_spans = spans = nest_spans(staging, described, _KEY)
    create_keyed_spans(staging, spans)
    if on_device:
        recording.tasks = kineto_device.launched_tasks(staging, spans, described.labels)
        losses.note_lost_kernels(staging, recording.facts, spans, described.labels)
    else:
        recording.tasks = _operator_tasks(staging)
        lists_gpus = bool(objects(header.get("deviceProperties")))
        uses_gpu = bool(staging.value(f"SELECT bool_or(memory_kind = 1) FROM {EVENTS.labels}"))
        losses.note_absent_kernels(staging, recording.facts, spans, described.labels, lists_gpus, uses_gpu)
    recording.tables = {
        "samples": samples,
        "memory": memory.samples_sql,
        "out_of_memory": kineto_memory.failures_sql,
        "allocations": partial(memory.allocations_sql, spans),
        "collectives": partial(kineto_collectives.collectives_sql, recording.facts, bool(on_device)),
    }
    return recording


def _operator_tasks(staging: Staging) -> OperatorTasks:
    labels = f"(SELECT label, {_INPUTS} FROM {EVENTS.labels} WHERE dims IS NOT NULL) inputs"
    return OperatorTasks(
        f"SELECT {OWN_KEY} AS key, inputs.* EXCLUDE (label) FROM {EVENTS.rows} JOIN {labels} USING (label)"
    )


def _read_header(header: Header, accelerator: str) -> Recording:
    recording, distributed = Recording(), header.get("distributedInfo")
    facts = recording.facts
    facts.runtime, facts.accelerator = "pytorch", accelerator
    facts.synthetic = bool(whole_number(header, "synthetic"))
    facts.rank, facts.world_size = recorded_rank(header), whole_number(distributed, "world_size")
    facts.groups = kineto_collectives.recorded_groups(distributed)
    facts.settings = {name: "true" for name in _SETTINGS if whole_number(header, name)}
    for chip in (
        objects(header.get("deviceProperties") or header.get("computeProperties")) if accelerator != "CPU" else []
    ):
        recording.chips[whole_number(chip, "id")] = Chip(
            name=str(chip.get("name") or "") or None,
            cube_cores=whole_number(chip, "numSms"),
            memory_bytes=whole_number(chip, "totalGlobalMem", 2**63),
        )
    # ROCm numbers the kernels' devices among all of the machine's agents, and lists only the visible GPUs.
    if len(kinds := set(recording.chips.values())) == 1:
        recording.chips[None] = kinds.pop()
    return recording


def _describe_spans(staging: Staging, has_flows: bool) -> Labelled:
    _create_forwards(staging, has_flows)
    backward = "SELECT -1 - key AS event_id, forward_key FROM numbered JOIN forwards USING (sequence, forward_thread)"
    return describe_spans(
        staging,
        f"""{_CATEGORY} AS category, {PROFILER_STEP} AS step,
        if({IS_CALL}, if(ends_with(cat, '_driver'), 'driver', 'runtime'), NULL) AS level,
        {_INPUTS}, nullif(replace(rtrim(stack, ';'), ';', chr(10)), '') AS call_stack""",
        where=f"NOT list_contains({[*KERNELS, *COPIES, *_NOT_WORK]}, coalesce(cat, ''))",
        events=EVENTS._replace(rows=f"(FROM {EVENTS.rows} LEFT JOIN ({backward}) USING (event_id))"),
    )


def _create_forwards(staging: Staging, has_flows: bool) -> None:
    """A backward operator names its forward one by a sequence number, which each thread counts for itself.

    Flows say which thread is meant. Without them, a number that several threads used links nothing.
    """
    staging.execute(f"""
        CREATE TABLE numbered AS SELECT {OWN_KEY} AS key, pid, tid, start_ns, sequence, forward_thread
        FROM events WHERE sequence IS NOT NULL;

        CREATE TABLE forwards AS
        SELECT sequence, forward_thread, forward_key
        FROM (SELECT DISTINCT sequence, forward_thread FROM numbered WHERE forward_thread > 0)
        JOIN (
            SELECT sequence, arg_max(key, (start_ns, -key)) AS forward_key FROM numbered WHERE forward_thread = 0
            GROUP BY sequence HAVING min(tid) = max(tid)) USING (sequence)""")
    if has_flows:
        staging.execute("""
            INSERT INTO forwards
            WITH ends AS (
                SELECT id, ph, numbered.* FROM events JOIN numbered USING (pid, tid, start_ns) WHERE cat = 'fwdbwd')
            SELECT * FROM (
                SELECT sequence, backward.forward_thread, min(forward.key)
                FROM ends forward JOIN ends backward USING (id, sequence)
                WHERE forward.ph = 's' AND backward.ph = 'f' AND backward.forward_thread > 0 GROUP BY ALL)
            ANTI JOIN forwards USING (sequence, forward_thread)""")
