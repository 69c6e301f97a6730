"""A capture's rank and time, from a peek at its smallest files."""

import json
import re
import zlib
from typing import Any

from msgspec.structs import replace

from opscope_engine.domain.captures import Capture, ProfileFile
from opscope_engine.formats.delimited_columns import find_header, fits
from opscope_engine.formats.sqlite import peek
from opscope_engine.readers.ascend.layouts import KERNELS

_MAX_SETTINGS_BYTES = 16 << 20
_MAX_RANK = 2**31 - 1
_RANK_SUFFIX = re.compile(r"(?:profiler_info|ascend_\w+_profiler)_(\d+)\.")


def settings_in(file: ProfileFile) -> dict[str, Any]:
    """A small JSON object. Empty if the file holds none."""
    try:
        with file.open() as content:
            settings = json.loads(content.read(_MAX_SETTINGS_BYTES))
    except (OSError, EOFError, zlib.error, ValueError, RecursionError):
        return {}
    return settings if isinstance(settings, dict) else {}


def dig(settings: object, *keys: str | int) -> Any:
    """The value at a path of keys and indexes, or None."""
    for key in keys:
        if isinstance(settings, list):
            settings = dict(enumerate(settings))
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def natural(value: object, limit: int = _MAX_RANK) -> int | None:
    """A whole number that may be written as a string. The vendor's -1 and 4294967295 mean none."""
    digits = re.fullmatch(r"[0-9]{1,19}", str(value))
    return int(digits[0]) if digits and int(digits[0]) <= limit else None


def identify(capture: Capture) -> Capture:
    framework = next(map(settings_in, capture.having("profiler_info")), {})
    return replace(capture, rank=_rank(capture, framework), started_ns=_started_ns(capture, framework))


def _rank(capture: Capture, framework: dict[str, Any]) -> int | None:
    named = (
        _RANK_SUFFIX.match(file.path.name) for file in capture.having("profiler_info") + capture.having("database")
    )
    for recorded in (*(match[1] for match in named if match), framework.get("rank_id")):
        if (rank := natural(recorded)) is not None:
            return rank
    # One msprof folder can hold the devices of several ranks, and then it is none of them.
    ranks = {natural(settings_in(file).get("rank_id")) for file in capture.having("device_info")} - {None}
    for file in [] if ranks else capture.having("database"):
        ranks |= set(map(natural, peek(file, "SELECT rankId FROM RANK_DEVICE_MAP"))) - {None}
    return ranks.pop() if len(ranks) == 1 else None


def _started_ns(capture: Capture, framework: dict[str, Any]) -> int | None:
    if ended_ns := natural(dig(framework, "end_info", "collectionTimeEnd"), 2**63):
        return ended_ns
    for file in capture.having("clock"):
        if file.path.name.startswith("start_info"):
            return (natural(settings_in(file).get("collectionTimeBegin"), 2**53) or 0) * 1000 or None
    for file in capture.having("kernels")[:1]:
        header = find_header(file.head(), lambda keys: fits(KERNELS, keys))
        starts = header.cells(KERNELS["start_ns"]) if header else []
        if unix_us := re.match(r"[0-9]{16}", starts[0] if starts else ""):
            return int(unix_us[0]) * 1000
    return None
