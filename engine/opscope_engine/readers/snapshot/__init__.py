"""Memory snapshots of PyTorch's and torch_npu's caching allocators."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from gzip import BadGzipFile
from pathlib import Path

from opscope_engine.domain.captures import Capture, Companion, ProfileFile
from opscope_engine.readers.contract import Recording
from opscope_engine.store.staging import Staging

_HEAD_BYTES = 1 << 16
_SUFFIXES = (".pickle", ".pkl", ".pickle.gz", ".pkl.gz")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_SNAPSHOT = re.compile(rb"(?s)(?:\x80[\x02-\x05]|\([dl]p|[}\]]q).*(?:device_traces|segment_type)")
"""Protocols 0 and 1 have no mark, and start with the dict or list itself."""


def find(files: Sequence[ProfileFile], root: Path) -> Iterator[Capture]:
    """Any pickle that is given by name is taken, so that it is refused for what it is."""
    for file in files:
        name, is_given = file.path.name.lower(), file.path == root
        if not (is_given or name.endswith(_SUFFIXES) or "snapshot" in name):
            continue
        head = _head(file)
        if _SNAPSHOT.match(head):
            yield Capture(__name__, file.path, (("snapshot", file),), companion=Companion.SNAPSHOT)
        elif is_given and (_PICKLE.match(head) or (head and name.endswith(_SUFFIXES))):
            yield Capture(__name__, file.path, (("pickle", file),), companion=Companion.SNAPSHOT)


def read(capture: Capture, staging: Staging) -> Iterator[Recording]:
    from opscope_engine.readers.snapshot.reading import recordings

    return recordings(capture, staging)


def _head(file: ProfileFile) -> bytes:
    with suppress(BadGzipFile, EOFError, zlib.error), file.open() as stream:
        return stream.read(_HEAD_BYTES)
    return b""
