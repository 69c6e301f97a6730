"""How a fact about the model is known."""

from enum import StrEnum


class KnownFrom(StrEnum):
    """Each value completes "known from"."""

    MODULES = "module frames and the order of the tasks"
    ORDER = "the order of the tasks"
    HOST = "autograd's calls and the optimizer's ranges"
    NAMES = "the kernels' names"
    RANGES = "the serving engine's ranges"
    SHAPES = "shapes"
    COUNTS = "how often each operator ran"
