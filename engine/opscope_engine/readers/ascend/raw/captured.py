"""The ops of captured graphs, which are described once and launched by no node span."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opscope_engine.readers.ascend.raw import records
from opscope_engine.readers.ascend.raw.enums import LEVELS
from opscope_engine.readers.ascend.raw.joins import columns, concatenate
from opscope_engine.readers.ascend.raw.streams import AGES, Folder
from opscope_engine.store.database import Arrays

_STREAMS = tuple(f"{age}.{size}.capture_op_info" for age in AGES for size in ("additional", "variable"))
_HEADER_BYTES, _FIXED_RECORD_BYTES, _TENSOR_BYTES = 24, 256, 4 * records.TENSOR_WORDS
_IDENTITY = ("device", "stream", "task", "stamp")


def read_captured(folder: Folder, first_tensor_set: int) -> tuple[Arrays, Arrays]:
    """The ops, and their tensors."""
    parts = [(stream, content) for stream in _STREAMS for content in folder.contents(stream)]
    ops = concatenate([_ops_in(folder, *part) for part in parts or [("", b"")]])
    words, counts = ops.pop("words"), ops.pop("count")
    # Further records of one task hold its further tensors.
    identity = np.stack([ops[name] for name in _IDENTITY], axis=1)
    ops["tensor_set"] = first_tensor_set + np.unique(identity, axis=0, return_inverse=True)[1].ravel()
    return ops, {"tensor_set": np.repeat(ops["tensor_set"], counts), "words": words}


def _ops_in(folder: Folder, stream: str, content: bytes) -> Arrays:
    """The records can differ in size, so they are found by how they start: the magic number, then a level."""
    fixed_bytes = records.CAPTURED_OP.dtype.itemsize
    data = np.frombuffer(content + bytes(fixed_bytes), np.uint8)
    windows = sliding_window_view(data, fixed_bytes)
    starts = np.flatnonzero((data[:-1] == records.HOST_MAGIC & 0xFF) & (data[1:] == records.HOST_MAGIC >> 8))
    starts = starts[np.isin(windows[starts, 2:4].view("<u2").ravel(), list(LEVELS))]
    ops = windows[starts].view(records.CAPTURED_OP.dtype).ravel()

    sizes = _HEADER_BYTES + ops["length"].astype(np.int64)
    if "variable" not in stream:
        sizes[:] = _FIXED_RECORD_BYTES
    whole = (sizes >= fixed_bytes) & (sizes <= np.diff(starts, append=len(content)))
    starts, ops, sizes = starts[whole], ops[whole], sizes[whole]
    folder.count_loss(stream, "bytes of cut records were skipped", len(content) - int(sizes.sum()))

    counts = np.minimum(ops["count"], (sizes - fixed_bytes) // _TENSOR_BYTES)
    place = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    words = windows[np.repeat(starts, counts) + fixed_bytes + place * _TENSOR_BYTES, :_TENSOR_BYTES].view("<u4")
    extras = {"count": counts, "words": words, "static": np.full(len(ops), stream.startswith("unaging"))}
    return columns(ops, *records.OP_DETAILS, *_IDENTITY) | extras
