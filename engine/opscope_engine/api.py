"""The public names, which `opscope_engine` offers as its own."""

from opscope_engine.errors import ProfileError
from opscope_engine.opening import find_runs, open_profile, open_run
from opscope_engine.options import Options

__all__ = ["Options", "ProfileError", "find_runs", "open_profile", "open_run"]
