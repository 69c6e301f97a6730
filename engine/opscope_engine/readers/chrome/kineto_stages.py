"""What of a PyTorch trace each early stage needs. The host's events are most of the bytes, and come first."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from opscope_engine.domain.captures import Stage
from opscope_engine.formats.trace.chunks import Thinning
from opscope_engine.formats.trace.skipping import all_but, only_marked
from opscope_engine.readers.chrome import kineto_memory


class Excerpt(NamedTuple):
    wanted: str
    """A condition on events, which decides."""
    thinning: Thinning | None = None
    """Saves parsing most of the others, in whatever order they are written."""
    needs_arg: Callable[[str], bool] = lambda _: True


EXCERPTS = {
    # Device events and their launches have a correlation id. A step's mark has a # in its name.
    Stage.DEVICE: Excerpt(
        """(coalesce(cat, '') NOT IN ('python_function', 'cpu_op', 'Operator', 'fwdbwd') AND name != '[memory]'
        OR starts_with(name, 'ProfilerStep#'))""",
        partial(only_marked, (b'"correlation"', b"#")),
        lambda name: name in ("correlation", "collective"),
    ),
    Stage.OPERATORS: Excerpt(
        "cat IS DISTINCT FROM 'python_function' AND cat IS DISTINCT FROM 'fwdbwd' AND name IS DISTINCT FROM '[memory]'",
        partial(all_but, b'"python_function"'),
        lambda name: name not in ("sequence", "forward_thread", "stack", "strides", *kineto_memory.ARGS),
    ),
    Stage.HOST: Excerpt("true"),
}
