"""Opens accelerator profiles and answers questions about them. Start with `open_profile`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opscope_engine.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The public names load on first use, so that `opscope --help` need not wait for DuckDB."""
    if name == "__all__" or not name.startswith("_"):
        return getattr(import_module("opscope_engine.api"), name)
    raise AttributeError(name)
