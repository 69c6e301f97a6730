"""How long a run is, for choosing among runs before any is opened."""

from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from opscope_engine.core.options import Options
from opscope_engine.domain.captures import Capture, Stage
from opscope_engine.ingest.indexing import index_captures
from opscope_engine.ingest.runs import Run
from opscope_engine.query.opening import LeasingScratch
from opscope_engine.readers import early_stages
from opscope_engine.store.cache import Cache, entry_name

_MOST_LOOKED_AT_BYTES = 1 << 30


class RunDurations(NamedTuple):
    """Those of the run's first device with tasks."""

    window_ns: int | None = None
    steps: int | None = None
    typical_step_ns: int | None = None


def run_durations(run: Run, options: Options) -> RunDurations:
    """From the cache, or from the first look that opening the run would start with. Unknown where that is slow."""
    if (part := _quick_part(run.captures[0], options)) is None:
        return RunDurations()
    with closing(LeasingScratch([part], options)) as scratch:
        [entries] = index_captures([part], options, scratch.path)
    devices = [device for entry in entries for device in entry.summary.devices] if isinstance(entries, list) else []
    for device in devices:
        if device.window:
            step = device.typical_step and device.typical_step.window
            return RunDurations(device.window.length_ns, len(device.steps) or None, step.length_ns if step else None)
    return RunDurations()


def _quick_part(capture: Capture, options: Options) -> Capture | None:
    parts = [replace(capture, stage=stage) for stage in (Stage.HOST, Stage.OPERATORS, Stage.DEVICE)]
    cached = (part for part in parts if Cache(options.cache_dir).has(entry_name(part, options.source)))
    if options.cache and (part := next(cached, None)):
        return part
    if capture.is_small:
        return capture
    if capture.unpacked_bytes <= _MOST_LOOKED_AT_BYTES and Stage.DEVICE in early_stages(capture, options):
        return parts[-1]
    return None
