"""Chrome trace JSON from PyTorch, ONNX Runtime, JAX, TensorFlow, opscope's own export, and anything else."""

from typing import TYPE_CHECKING

from opscope_engine.readers.chrome.finding import find
from opscope_engine.readers.contract import Capture

if TYPE_CHECKING:
    from opscope_engine.store.staging import Staging

__all__ = ["find", "read"]


def read(capture: Capture, out: "Staging") -> None:
    from opscope_engine.readers.chrome import exported, kineto, producers
    from opscope_engine.readers.chrome.events import read_events

    [(role, file)] = capture.files
    if role == "export":
        return exported.read_export(out, file, capture.rank)

    header = read_events(
        out, file, kineto.ARGS | producers.ARGS, keep=f"ph IN ('X', 'B', 'b') OR {kineto.OTHER_EVENTS}"
    )
    categories = {category for (category,) in out.rows("SELECT DISTINCT cat FROM event_tally WHERE cat IS NOT NULL")}
    out.add(
        "samples",
        """SELECT if(series IN ('value', name), name, concat_ws(' ', name, series)) AS name, start_ns AS time_ns, value
        FROM counter_events""",
    )
    if kineto.wrote(categories):
        return kineto.read(out, header, categories)
    return producers.read(out, categories)
