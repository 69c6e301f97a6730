"""Chrome trace JSON from PyTorch, ONNX Runtime, JAX, TensorFlow, opscope's own export, and anything else."""

from collections.abc import Iterator

from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import Options
from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.readers.chrome.sniffing import find
from opscope_engine.readers.contract import Recording
from opscope_engine.store.staging import Staging

__all__ = ["early_stages", "find", "read"]


def early_stages(capture: Capture, options: Options) -> list[Stage]:
    return [Stage.DEVICE, Stage.OPERATORS] if capture.having("kineto") else []


def read(capture: Capture, staging: Staging) -> Iterator[Recording]:
    from opscope_engine.formats.trace.events import read_events
    from opscope_engine.readers.chrome import exported, kineto, kineto_stages, members, producers
    from opscope_engine.readers.chrome.spans import categories_in

    [(role, file)] = capture.files
    if role == "export":
        yield from exported.read_export(staging, file)
        return

    # Each arg costs time on every event, so a header that gives the producer away saves reading the others'.
    args = kineto.ARGS if role == "kineto" else kineto.ARGS | producers.ARGS
    wanted, thinning, needs_arg = kineto_stages.EXCERPTS[capture.stage]
    args = {name: replace(arg, is_read=needs_arg(name)) for name, arg in args.items()}
    keep = f"(ph IN ('X', 'B', 'b', 'C') OR {kineto.OTHER_EVENTS}) AND {wanted}"
    header = read_events(staging, file, args, keep, thinning)
    if capture.stage is Stage.DEVICE and categories_in(staging).isdisjoint(("kernel", "Kernel")):
        raise ProfileError(f"{file.path}: only a GPU's kernels can be read before the rest.")
    name = "if(series IN ('value', name), name, concat_ws(' ', name, series))"
    samples = f"SELECT {name} AS name, start_ns AS time_ns, value FROM counter_events"
    if role != "kineto" and not kineto.wrote(staging):
        recording = producers.read(staging)
        recording.facts.rank, recording.tables = capture.rank, {"samples": samples}
        yield recording
    elif merged := members.find_members(staging):
        for member in members.each_alone(staging, merged):
            yield member.described(kineto.read(staging, header, samples))
    else:
        yield kineto.read(staging, header, samples)
