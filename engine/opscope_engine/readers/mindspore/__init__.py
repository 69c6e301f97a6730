"""MindSpore's own profiler files: CPU, GPU and the legacy Ascend set."""

from typing import TYPE_CHECKING

from opscope_engine.readers.contract import Capture
from opscope_engine.readers.mindspore.finding import find

if TYPE_CHECKING:
    from opscope_engine.store.staging import Staging

__all__ = ["find", "read"]


def read(capture: Capture, out: "Staging") -> None:
    # Every folder is offered to `find`, and few of them need the rest.
    from opscope_engine.readers.mindspore.reading import read_capture

    read_capture(capture, out)
