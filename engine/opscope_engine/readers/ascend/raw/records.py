"""The binary records, as numpy layouts. All are little-endian and packed; unused bytes are left out."""

from typing import Any

import numpy as np
from msgspec import Struct

NONE = 0xFFFFFFFF

HOST_MAGIC = 0x5A5A
DEVICE_MAGIC = 0x6BD3

ACL_LEVEL, NODE_LEVEL, COMMUNICATION_LEVEL, RUNTIME_LEVEL = 20000, 10000, 5500, 5000

TENSOR_WORDS = 11
"""Direction, format, dtype and eight dimensions."""


class Layout(Struct, frozen=True):
    dtype: np.dtype[Any]
    magic: int | None
    """What the field `magic` holds. It shows where the records of a cut stream begin."""

    @property
    def rejects_others(self) -> bool:
        """Whether a record with another value there is corrupt."""
        return self.magic in (HOST_MAGIC, DEVICE_MAGIC)


def _layout(size: int, magic: int | None, /, **fields: tuple[int, str]) -> Layout:
    offsets, formats = zip(*fields.values(), strict=True)
    little_endian = [np.dtype(code).newbyteorder("<") for code in formats]
    return Layout(np.dtype({"names": [*fields], "formats": little_endian, "offsets": offsets, "itemsize": size}), magic)


def _host(size: int, **fields: tuple[int, str]) -> Layout:
    header = {"magic": (0, "u2"), "level": (2, "u2"), "type": (4, "u4"), "thread": (8, "u4"), "stamp": (16, "i8")}
    return _layout(size, HOST_MAGIC, **header, **fields)


def _stars(size: int, **fields: tuple[int, str]) -> Layout:
    return _layout(size, DEVICE_MAGIC, head=(0, "u2"), magic=(2, "u2"), **fields)


# Hashes are read as signed, so that they fit in the same columns as every other key.
API_EVENT = _host(40, request=(12, "u4"), end=(24, "i8"), item=(32, "i8"))
TASK_TRACK = _host(
    64, device=(24, "u2"), stream=(26, "u2"), task=(28, "u2"), wraps=(30, "u2"),
    runtime_type=(32, "u4"), name=(40, "i8"),
)  # fmt: skip
NODE_INFO = _host(64, name=(24, "i8"), task_type=(32, "u4"), op_type=(36, "i8"), blocks=(44, "u4"), hf32=(48, "u4"))
TENSOR_INFO = _host(256, name=(24, "i8"), count=(32, "u4"), tensors=(36, f"(5,{TENSOR_WORDS})u4"))
CONTEXT_INFO = _host(256, name=(24, "i8"), count=(32, "u4"), contexts=(36, "(55,)u4"))
STREAM_SPEC = _host(64, expanded=(24, "u1"))
HCCL_OP_INFO = _host(
    64, dtype=(25, "u1"), algorithm=(26, "i8"), count=(34, "u8"), group=(42, "i8"),
    old_count=(28, "u8"), old_group=(36, "i8"),
)  # fmt: skip
HCCL_INFO = _host(256, group=(40, "i8"))
CAPTURED_OP = _host(
    88, length=(12, "u4"), device=(28, "u4"), stream=(32, "u4"), task=(36, "u4"), task_type=(40, "u4"),
    blocks=(44, "u4"), name=(48, "i8"), op_type=(56, "i8"), hf32=(80, "u4"), count=(84, "u4"),
)  # fmt: skip
"""The fixed part. Its tensors follow it."""

OP_DETAILS = ("name", "op_type", "task_type", "blocks", "hf32")
"""The fields that `NODE_INFO` and `CAPTURED_OP` share."""

STARS_LOG = _stars(
    64, stream=(4, "u2"), task=(6, "u2"), ticks=(8, "i8"), subtask_type=(16, "u1"), context=(18, "u2"),
    thread=(22, "u2"),
)  # fmt: skip
V6_LOG = _stars(32, task=(4, "u4"), ticks=(8, "i8"))
HWTS_LOG = _stars(64, task=(6, "u2"), ticks=(8, "i8"), stream=(16, "u4"))

# The scheduler's records have no magic number, but each states its size.
SCHEDULER = _layout(
    40, 40, tag=(1, "u1"), magic=(2, "u2"), ticks=(8, "i8"), stream=(16, "u2"), task=(18, "u2"),
    state_type=(20, "u2"), state=(22, "u1"), wraps=(18, "u2"), wrap_task=(22, "u2"), blocks=(20, "u4"),
    index=(16, "i8"), model=(24, "i8"), mark=(36, "u2"), v6_mark=(32, "u2"),
)  # fmt: skip

STARS_COUNTERS = _stars(
    128, stream=(4, "u2"), task=(6, "u2"), subtask=(16, "u2"), context=(18, "u2"), flags=(20, "u2"),
    cycles=(32, "u8"), counts=(48, "(8,)u8"), end=(120, "i8"),
)  # fmt: skip
V6_COUNTERS = _layout(
    128, None, head=(0, "u2"), task=(4, "u4"), cycles=(8, "u8"), flags=(17, "u1"), core=(20, "u1"),
    counts=(32, "(10,)u8"), start=(112, "i8"), end=(120, "i8"),
)  # fmt: skip
HWTS_COUNTERS = _layout(128, None, task=(6, "u2"), cycles=(16, "u8"), counts=(32, "(8,)u8"), stream=(96, "u4"))

SAMPLE = _layout(96, None, valid=(0, "u1"), counts=(8, "(8,)u8"), cycles=(72, "u8"), core=(89, "u1"))
V6_SAMPLE = _layout(112, None, valid=(0, "u1"), counts=(8, "(10,)u8"), cycles=(88, "u8"), core=(105, "u1"))

FREQUENCIES = _layout(888, None, count=(0, "u4"), entries=(8, "(55,2)i8"))
"""An entry is its ticks, then MHz in the low half of a word."""
