"""Kernels, copies and graph runs, named as PyTorch's profiler names them."""

import numpy as np

from opscope_engine.core.intervals import Ints, order_by_time
from opscope_engine.core.nesting import NONE
from opscope_engine.core.sql import literal
from opscope_engine.readers.chrome.spans import name_kernels
from opscope_engine.readers.nsight.events import WORK
from opscope_engine.readers.nsight.host import HostSpans
from opscope_engine.readers.nsight.ids import GRAPHS, KERNELS, MEMCPYS, MEMSETS
from opscope_engine.store.call_tree import UNKNOWN
from opscope_engine.store.database import Arrays
from opscope_engine.store.labels import Labelled
from opscope_engine.store.staging import Staging

GRAPH_TYPE, UNNAMED = "CUDA graph", "unnamed kernel"
TASK_COLUMNS = "task_columns"
"""The shared columns under `device_events`."""

# By CUPTI's numbers. The last three directions are migrations of unified memory.
_DIRECTIONS = [
    *("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"),
    *("UM HtoD", "UM DtoH", "UM DtoD"),
]
_MEMORIES = ["Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"]
# Nsight's demangler has its own word for an anonymous namespace, and gives template arguments their return types.
_SIGNATURE = r"""replace(regexp_replace(string, '([<,] ?)void (\w+::|<unnamed>)', '\1\2', 'g'),
    '<unnamed>::', '(anonymous namespace)::')"""
_NAME = f"""CASE source
    WHEN '{MEMCPYS}' THEN concat_ws(' ', 'Memcpy', {_DIRECTIONS}[if(direction > 0, direction, NULL)],
        '(' || {_MEMORIES}[from_memory + 1] || ' -> ' || {_MEMORIES}[to_memory + 1] || ')')
    WHEN '{MEMSETS}' THEN concat_ws(' ', 'Memset', '(' || {_MEMORIES}[to_memory + 1] || ')')
    WHEN '{GRAPHS}' THEN concat_ws(' ', '{GRAPH_TYPE}', graph)
    ELSE coalesce({_SIGNATURE}, '{UNNAMED}') END"""


def name_work(staging: Staging) -> None:
    """Create `named_work`: the labels of the tasks, with their names and kinds."""
    named = f"SELECT *, {_NAME} AS name FROM {WORK.labels}"
    name_kernels(staging, named)
    staging.execute(f"""
        CREATE TABLE named_work AS
        SELECT label, source, process, device, stream::VARCHAR AS stream, signature AS name, 'GPU' AS unit,
            if(source = '{GRAPHS}', '{GRAPH_TYPE}', short_name) AS op_type,
            CASE WHEN source IN {(MEMCPYS, MEMSETS)} THEN 'copy'
                WHEN source = '{KERNELS}' AND kind IS NOT NULL THEN kind ELSE 'compute' END AS kind
        FROM ({named}) JOIN kernel_names USING (name)""")


def create_device_events(staging: Staging, process: int | None, spans: HostSpans | None) -> None:
    """The view `device_events` has the tasks of one process, in order, with their waits and launches.

    An export can hold tens of millions. Sorting and linking those in SQL spills, and then takes seven times as long.
    """
    own = f"""
        SELECT * EXCLUDE (source, process) FROM named_work WHERE process IS NOT DISTINCT FROM {literal(process)}
        ORDER BY device, stream, name"""
    work = WORK.described(staging, own)
    tasks = staging.arrays(f"""
        SELECT label_id, start_ns, dur_ns, coalesce(nullif(call_key, 0), {UNKNOWN}) AS call_key,
            coalesce(bytes, {NONE}) AS bytes, coalesce(block_dim, {NONE}) AS block_dim
        FROM ({work.joined}) WHERE dur_ns >= 0""")
    ranks = f"SELECT dense_rank() OVER (ORDER BY device)::INTEGER AS device FROM {work.labels} ORDER BY label_id"
    device = staging.arrays(ranks)["device"][tasks["label_id"]]
    tie_breaks = ("dur_ns", "label_id", "call_key")
    order = order_by_time(device, tasks["start_ns"], lambda tied: [tasks[name][tied] for name in tie_breaks])
    for name in tasks:
        tasks[name] = tasks[name].take(order)
    tasks["wait_ns"] = _waits_ns(device.take(order), tasks["start_ns"], tasks["dur_ns"])
    launches = _add_launches(staging, tasks, spans) if spans else ""
    staging.execute(f"""
        CREATE VIEW device_events AS
        SELECT label.device, label.stream, label.name, label.op_type, label.kind, label.unit, start_ns, dur_ns, wait_ns,
            nullif(call_key, {UNKNOWN}) AS call_key, nullif(bytes, {NONE}) AS bytes,
            nullif(block_dim, {NONE}) AS block_dim {launches}
        FROM (SELECT *, {work.looked_up()} AS label FROM {staging.share(TASK_COLUMNS, tasks)})""")


def _waits_ns(device: Ints, start_ns: Ints, dur_ns: Ints) -> Ints:
    since_ns = np.append(0, start_ns[1:] - (start_ns + dur_ns)[:-1])[: len(start_ns)]
    return np.where(np.diff(device, prepend=NONE), 0, since_ns.clip(min=0))


def _add_launches(staging: Staging, tasks: Arrays, spans: HostSpans) -> str:
    """Add each task's call, operator and step to its columns. Returns the further select items that read them."""
    tree = spans.tree
    tasks["call"] = call = tree.named_by(tasks["call_key"])
    tasks["operator"] = operator = np.where(call == NONE, NONE, tree.tree.operator[call])
    tasks["launch_ns"] = tree.start_ns[call]
    items = f""", nullif(call, {NONE}) AS call_span_id, nullif(operator, {NONE}) AS op_span_id,
        if(call = {NONE}, NULL, launch_ns) AS launch_ns"""
    if len((steps := tree.steps).step):
        tasks["step"], tasks["in_step"] = steps.at(tasks["launch_ns"])
        items += f", if(in_step AND call != {NONE}, step, NULL) AS step"
    if staging.value(f"SELECT count(input_shapes) FROM {spans.labels}"):
        tasks["operator_label"] = np.where(operator == NONE, NONE, tree.label_id[operator])
        items += f", ({Labelled('', spans.labels).looked_up('operator_label')}).input_shapes AS input_shapes"
    return items
