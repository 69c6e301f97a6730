"""One task in full, and one operator in brief."""

import re

from rich.text import Text

from opscope_engine.analysis.kernel.of_task import task_bound, task_pipes
from opscope_engine.analysis.operators import Histogram
from opscope_engine.analysis.task import RecordedTensor, TaskDetail
from opscope_engine.core.units import counted, duration, number, size
from opscope_engine.platforms.counters.meanings import describe_counter
from opscope_engine.platforms.counters.pipes import BOUND_OF_PIPE
from opscope_tui.present.bars import shades
from opscope_tui.present.bounds import bound_text
from opscope_tui.present.kernel.drawings import pipe_bars
from opscope_tui.present.text import fit, joined, labelled, labelled_facts, line, wrapped

_MOST_TENSORS = 8
_NO_TENSOR = re.compile(r"(Scalar|\w*List|(DT_)?UNDEFINED|NULL)?")
"""The dtype of an argument that was left out, or is no tensor."""


def task_headline(detail: TaskDetail) -> Text:
    task = detail.task
    return joined(
        [
            (duration(task["dur_ns"]), "title"),
            f"at {duration(detail.offset_ns)}",
            task["bound"] and bound_text(task | {"weak": detail.weak}),
            task["unit"] or task["kind"],
            task["stream"] and f"stream {task['stream']}",
            None if task["step"] is None else f"step {task['step']}",
        ]
    )


def brief_task_lines(detail: TaskDetail, width: int) -> list[Text]:
    """A line for the inputs, and one for the pipes."""
    lines = _tensor_lines("Inputs", detail.inputs, width, most=1)
    pipes = [line((pipe, BOUND_OF_PIPE[pipe]), f" {ratio:.0%}") for pipe, ratio in detail.pipes.items() if ratio]
    return lines + (labelled("Pipes", joined(pipes, "  "), width, 1) if pipes else [])


def task_lines(detail: TaskDetail, width: int, name_lines: int = 2) -> list[Text]:
    """What ran, on what, and how busy each pipe was."""
    task = detail.task
    lines = wrapped((task["name"], "title"), width, most=name_lines) + wrapped(task_headline(detail), width)
    lines += _tensor_lines("Inputs", detail.inputs, width) + _tensor_lines("Outputs", detail.outputs, width)
    lines += pipe_lines(detail, width)
    facts = {
        "Type": joined([task["op_type"], task["op_state"], task["hf32"] and "HF32"]),
        "Blocks": _blocks(detail),
        "Gap before": task["wait_ns"] and f"{duration(task['wait_ns'])} since the previous task",
        "Size": task["bytes"] and size(task["bytes"]),
        "Workspace": task["workspace_bytes"] and size(task["workspace_bytes"]),
        "Scope": task["scope"],
    }
    return lines + labelled_facts(facts, width, 2)


def pipe_lines(detail: TaskDetail, width: int) -> list[Text]:
    lines = pipe_bars(task_pipes(detail), task_bound(detail), width)
    if detail.pipes:
        ratios = f"memory bound {number(detail.memory_bound)} · vector bound {number(detail.vector_bound)}"
        lines += labelled("", ratios, width)
    if detail.weak:
        lines += labelled("", ("No pipe is half busy, so none of them limits it.", "warning"), width)
    return lines


def counter_lines(detail: TaskDetail, width: int) -> list[Text]:
    """Every recorded counter, with its unit and meaning."""
    lines = []
    name_width = max(map(len, detail.counters), default=0)
    for name, value in detail.counters.items():
        meaning = describe_counter(name)
        figure = f"{fit(name, name_width)} {number(value):>13} {meaning.unit:<7}"
        lines += wrapped((meaning.meaning, "muted"), width, label=figure, most=3)
    return lines


def histogram_lines(histogram: Histogram, width: int) -> list[Text]:
    if histogram.min_ns == histogram.max_ns:
        return labelled("Durations", duration(histogram.min_ns), width)
    tallest = max(histogram.counts)
    drawn = (shades(count / tallest for count in histogram.counts), "accent")
    return labelled("Durations", line(f"{duration(histogram.min_ns)} ", drawn, f" {duration(histogram.max_ns)}"), width)


def _tensor_lines(label: str, tensors: tuple[RecordedTensor, ...], width: int, most: int = 6) -> list[Text]:
    tensors = tuple(t for t in tensors if t.shape or not _NO_TENSOR.fullmatch(t.dtype or ""))
    texts = list(map(_tensor_text, tensors[:_MOST_TENSORS]))
    if len(tensors) > _MOST_TENSORS:
        texts.append(line(f"and {len(tensors) - _MOST_TENSORS:,} more"))
    return labelled(label, joined(texts, "; "), width, most) if texts else []


def _tensor_text(tensor: RecordedTensor) -> Text:
    shape = None if tensor.shape is None else f"[{tensor.shape}]"
    dtype = tensor.dtype and tensor.dtype.removeprefix("c10::")
    return joined([shape, dtype, tensor.format and (tensor.format, "muted")], " ")


def _blocks(detail: TaskDetail) -> str | None:
    blocks, second = detail.task["block_dim"], detail.task["mix_block_dim"]
    if not blocks:
        return None
    noun = "multiprocessor" if detail.task["unit"] == "GPU" else "core"
    cores = f" on {counted(detail.cores, noun)}" if detail.cores else ""
    unused = f", {detail.cores - blocks} unused" if detail.cores and blocks < detail.cores else ""
    return f"{blocks:,}{cores}{unused}" + (f"; {second:,} on the other side" if second else "")
