"""Ascend profiles from msprof, torch_npu and MindSpore, in every form that they are exported to."""

from opscope_engine.core.options import Options
from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.readers.ascend.captures import find, first_look_role
from opscope_engine.readers.contract import Recording
from opscope_engine.store.staging import Staging

__all__ = ["early_stages", "find", "read"]


def early_stages(capture: Capture, options: Options) -> list[Stage]:
    return [Stage.DEVICE] if first_look_role(capture, options.source) else []


def read(capture: Capture, staging: Staging) -> list[Recording]:
    # Every start looks for captures, and only a cold one reads them.
    from opscope_engine.readers.ascend.reading import read_capture

    return [read_capture(capture, staging)]
