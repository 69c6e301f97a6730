"""Writes synthetic raw Ascend captures, for what no real one at hand has.

It shares no code with the decoder. Every value can be a number or a numpy array, which writes a record for each item.
Times are microseconds since the capture began.
"""

import json
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

STARTED_NS = 1_750_000_000_000_000_000
CORE_MHZ, CUBE_CORES, VECTOR_CORES = 1000, 20, 40
ASCEND_910, ASCEND_310P, ASCEND_910B, ASCEND_310B, ASCEND_950 = 1, 4, 5, 7, 15

ACL, MODEL, NODE, COMMUNICATION, RUNTIME = 20000, 15000, 10000, 5500, 5000
RUNTIME_TYPES = {
    "KERNEL_AICORE": 0, "KERNEL_AICPU": 1, "EVENT_RECORD": 2, "MEMCPY_ASYNC": 5, "NOTIFY_WAIT": 14, "STARS_COMMON": 50,
    "FFTS_PLUS": 52, "KERNEL_AIVEC": 66, "FLIP_TASK": 98, "KERNEL_MIX_AIC": 108, "KERNEL_MIX_AIV": 109,
}  # fmt: skip
TASK_TYPES = {
    "AI_CORE": 0, "AI_CPU": 1, "AI_VECTOR_CORE": 2, "WRITE_BACK": 3, "MIX_AIC": 4, "MIX_AIV": 5, "DSA_SQE": 7,
    "HCCL": 9,
}  # fmt: skip
_RUNTIME_TYPE_OF_UNIT = {
    "AI_CPU": "KERNEL_AICPU", "AI_VECTOR_CORE": "KERNEL_AIVEC", "MIX_AIC": "KERNEL_MIX_AIC",
    "MIX_AIV": "KERNEL_MIX_AIV", "DSA_SQE": "STARS_COMMON",
}  # fmt: skip
_SUBTASK_TYPES = {"AI_CORE": 0, "AI_VECTOR_CORE": 1, "MIX_AIC": 6, "MIX_AIV": 7}

_CUBE_PIPES = ("PipeUtilizationExct", "416,417,9,302,c,303,54,55")
_PIPES = ("PipeUtilization", "8,a,9,b,c,d,54,55")
_PIPES_OF_PLATFORM = {
    ASCEND_310B: ("PipelineExecuteUtilization", "12c,49,4a,9,302,c,d,303"),
    ASCEND_950: ("PipeUtilization", "501,301,1,701,202,203,34,35,714"),
}
_DEVICE_MHZ, _HOST_MHZ = 50, 100
_MONOTONIC_NS, _HOST_TICKS, _DEVICE_TICKS = 9 * 10**15, 7 * 10**12, 4 * 10**12


def pack(size, *fields):
    """Records of `size` bytes, from (offset, type, value). A field that is a list has a type such as `(8,)u8`."""
    types = [np.dtype(code) for _, code, _ in fields]
    counts = [len(value) for (*_, value), kind in zip(fields, types, strict=True) if np.ndim(value) > kind.ndim]
    names, offsets = [f"f{place}" for place in range(len(fields))], [offset for offset, *_ in fields]
    layout = np.dtype({"names": names, "formats": types, "offsets": offsets, "itemsize": size})
    records = np.zeros(counts[0] if counts else 1, layout)
    for name, (*_, value) in zip(names, fields, strict=True):
        records[name] = value
    return records.view(np.uint8).reshape(-1, size)


def tensor(dims, dtype=1, layout=2, output=False):
    """By default an FP16 input in the ND format."""
    return [int(output), layout, dtype, *dims, *[0] * (8 - len(dims))]


def _padded(values, length):
    values = np.asarray(values, np.uint64)
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, length - values.shape[-1])])


def _ticks(time_us, origin, mhz):
    return origin + np.rint(np.asarray(time_us) * mhz).astype(np.int64)


class RawCapture:
    """Add records, then call `finish`. `counters` is a group's name and its events, for both kinds of core."""

    def __init__(
        self, parent, platform=ASCEND_910B, counters=None, expanded=False, sampled=False, driver=467992,
        slice_bytes=2 << 20,
    ):  # fmt: skip
        self.path = Path(parent) / "PROF_000001_20250615150640000_SYNTHETIC"
        self.platform, self.expanded, self.sampled, self.driver = platform, expanded, sampled, driver
        self.slice_bytes = slice_bytes
        self.vector_group = counters or _PIPES_OF_PLATFORM.get(platform, _PIPES)
        self.cube_group = counters or (_CUBE_PIPES if platform == ASCEND_910B else self.vector_group)
        self.hwts, self.v6 = platform in (ASCEND_910, ASCEND_310P), platform == ASCEND_950
        self.device, self.thread, self.age = 0, 100, "aging"
        """Where the next records go."""
        self._names, self._written = {}, Counter()
        self._types = {(RUNTIME, code): name for name, code in RUNTIME_TYPES.items()}

    def kernel(
        self, name, start, dur=10, task=0, stream=2, unit="AI_CORE", op_type=None, blocks=1, mix_ratio=0, tensors=(),
        cycles=None, counts=(), described=True,
    ):  # fmt: skip
        """A launch and its run. `described` is false at level 0."""
        self.launch(name, start - 5, task, stream, unit, op_type, blocks, mix_ratio, tensors, described)
        self.run(start, dur, task, stream, entry=int(unit == "AI_CPU"))
        if unit.startswith("MIX") and not self.v6:
            self.run(start + 1, dur - 2, task, stream, context=0, subtask_type=_SUBTASK_TYPES[unit])
        if cycles is not None:
            self.counters(start + dur - 1, cycles, counts, task, stream, unit)

    def launch(
        self, name, at, task=0, stream=2, unit="AI_CORE", op_type=None, blocks=1, mix_ratio=0, tensors=(),
        described=True,
    ):  # fmt: skip
        self.span(NODE, "launch", at, at + 2, name)
        self.track(at + 1, task, stream, _RUNTIME_TYPE_OF_UNIT.get(unit, "KERNEL_AICORE"))
        if described:
            self.describe(at, name, unit, op_type, blocks | mix_ratio << 16, tensors)

    def describe(self, at, name, unit="AI_CORE", op_type=None, block_word=1, tensors=(), hf32=0):
        named = (24, "u8", self.hash(name))
        details = (32, "u4", TASK_TYPES[unit]), (36, "u8", self.hash(name if op_type is None else op_type))
        self._host("compact.node_basic_info", 64, NODE, at, named, *details, (44, "u4", block_word), (48, "u4", hf32))
        tensors = np.asarray(tensors)
        for first in range(0, tensors.shape[-2] if tensors.size else 0, 5):
            part = tensors[..., first : first + 5, :]
            entries = (36, f"({part.shape[-2]},11)u4", part)
            self._host("additional.tensor_info", 256, NODE, at, named, (32, "u4", part.shape[-2]), entries)

    def span(self, level, kind, begin, end, item=0):
        """With no `end`, one instant."""
        last = -1 if end is None else _ticks(end, _HOST_TICKS, _HOST_MHZ)
        code = self._type_code(level, kind)
        self._host("api_event.data", 40, level, begin, (4, "u4", code), (24, "i8", last), (32, "u8", self.hash(item)))

    def track(self, at, task, stream=2, runtime_type="KERNEL_AICORE", name=0, wraps=0):
        ids = [(28, "u4", task)] if self.v6 else [(28, "u2", task), (30, "u2", wraps)]
        kind = (32, "u8", RUNTIME_TYPES[runtime_type]), (40, "u8", self.hash(name))
        self._host("compact.task_track", 64, RUNTIME, at, (24, "u2", self.device), (26, "u2", stream), *ids, *kind)

    def contexts(self, at, ids, name=0, level=NODE):
        listed = (24, "u8", self.hash(name)), (32, "u4", len(ids)), (36, f"({len(ids)},)u4", ids)
        self._host("additional.context_id_info", 256, level, at, *listed)

    def captured(self, at, name, task, stream=2, unit="AI_CORE", tensors=(), variable=False):
        size = 88 + 44 * len(tensors) if variable else 256
        ids = (12, "u4", size - 24), (28, "u4", self.device), (32, "u4", stream), (36, "u4", task)
        details = (40, "u4", TASK_TYPES[unit]), (44, "u4", 8), (48, "u8", self.hash(name)), (56, "u8", self.hash(name))
        entries = [(88 + 44 * place, "(11,)u4", words) for place, words in enumerate(tensors)]
        kind = f"{'variable' if variable else 'additional'}.capture_op_info"
        self._host(kind, size, RUNTIME, at, *ids, *details, (84, "u4", len(tensors)), *entries)

    def collective(self, at, name, group, pieces, elements=1024, old_layout=False):
        """A piece is the keywords of `track`, and may have a `role` and a range of `contexts`."""
        self.span(NODE, "launch", at, at + len(pieces) + 1, name)
        self.describe(at, name, "HCCL")
        message = [(26, "u8", self.hash("RING")), (34, "u8", elements), (42, "u8", group)]
        if old_layout:
            message = [(26, "u2", 1), (28, "u8", elements), (36, "u8", group)]
        self._host("compact.hccl_op_info", 64, NODE, at, (25, "u1", 3), *message)
        for place, piece in enumerate(pieces):
            piece, begin = {"runtime_type": "NOTIFY_WAIT"} | piece, at + place + 0.5
            self.span(COMMUNICATION, piece.pop("role", "master"), begin, begin + 0.8, name)
            self._host("additional.hccl_info", 256, COMMUNICATION, begin, (40, "u8", group))
            if "contexts" in piece:
                self.contexts(begin, piece.pop("contexts"), level=COMMUNICATION)
            self.track(begin + 0.4, **piece)

    def run(self, start, dur, task=0, stream=2, entry=0, context=None, subtask_type=0):
        """`entry` is the queue entry type. With no `dur`, only the start is logged."""
        starts = self._log(0, start, task, stream, entry, context, subtask_type)
        if dur is not None:
            starts = np.hstack([starts, self._log(1, start + dur, task, stream, entry, context, subtask_type)])
        self.append("hwts.data" if self.hwts else "stars_soc.data", starts)

    def counters(self, end, cycles, counts, task=0, stream=2, unit="AI_CORE", overflow=False, dur=0, vector=None):
        """One task's total. On v6, `dur` is how long its side ran, and `vector` picks a mix kernel's side."""
        if self.hwts:
            fields = (6, "u2", task), (16, "u8", cycles), (32, "(8,)u8", _padded(counts, 8)), (96, "u4", stream)
            self.append("aicore.data", pack(128, *fields))
        elif self.v6:
            side = unit in ("AI_VECTOR_CORE", "MIX_AIV") if vector is None else vector
            flags = (17, "u1", unit.startswith("MIX") << 1 | overflow << 2), (20, "u1", side)
            ticks = (112, "i8", self._device_ticks(end - dur)), (120, "i8", self._device_ticks(end))
            head = (0, "u2", 42), (2, "u2", 0x6BD3), (4, "u4", task), (8, "u8", cycles)
            self.append("ffts_profile.data", pack(128, *head, *flags, (32, "(10,)u8", _padded(counts, 10)), *ticks))
        else:
            self._stars_counters(40, end, cycles, counts, task, stream, unit, overflow << 10, 0)

    def block_counters(self, end, cycles, counts, vector, task=0, stream=2, unit="MIX_AIC"):
        self._stars_counters(41, end, cycles, counts, task, stream, unit, 0, int(vector))

    def sample(self, core, cycles, counts, stream=None, valid=1):
        size, slots = (112, 10) if self.v6 else (96, 8)
        values = (8, f"({slots},)u8", _padded(counts, slots)), (size - 24, "u8", cycles), (size - 7, "u1", core)
        stream = stream or ("aicore.data" if self.hwts else "ffts_profile.data")
        self.append(stream, pack(size, (0, "u1", valid), *values))

    def scheduled(self, tag, at, *fields):
        self.append(
            "ts_track.data", pack(40, (1, "u1", tag), (2, "u2", 40), (8, "i8", self._device_ticks(at)), *fields)
        )

    def mark(self, at, mark, index=0, model=1):
        self.scheduled(10, at, (16, "u8", index), (24, "u8", model), (32 if self.v6 else 36, "u2", mark))

    def wrap(self, launched_at, ran_at, stream=2, task=0, wraps=1):
        """The markers on both sides. A late one has the id that the stream had reached."""
        self.track(launched_at, task, stream, "FLIP_TASK", wraps=wraps)
        self.scheduled(14, ran_at, (16, "u2", stream), (18, "u2", wraps), (22, "u2", task))

    def frequencies(self, changes):
        entries = [(self._device_ticks(at), mhz) for at, mhz in changes]
        self.append("lpmFreqConv.data", pack(888, (0, "u4", len(entries)), (8, f"({len(entries)},2)u8", entries)))

    def hash(self, name):
        """A text's key in the dictionary. Numbers stand for themselves."""
        if not isinstance(name, str):
            return name
        return self._names.setdefault(name, 1 << 63 | zlib.crc32(name.encode()) << 16 | len(self._names))

    def append(self, stream, records):
        """Slices are cut by size, so a record can straddle two."""
        on_host = "aging." in stream
        folder = self.path / ("host" if on_host else f"device_{self.device}") / "data"
        folder.mkdir(parents=True, exist_ok=True)
        stem = folder / (stream if on_host else f"{stream}.{self.device}")
        content = memoryview(records).cast("B")
        while len(content):
            number, used = divmod(self._written[stem], self.slice_bytes)
            with open(f"{stem}.slice_{number}", "ab") as file:  # noqa: PTH123
                size = file.write(content[: self.slice_bytes - used])
            self._written[stem] += size
            content = content[size:]

    def finish(self):
        if self.expanded:
            self._host("compact.expand_stream_spec", 64, RUNTIME, 0, (24, "u1", 1))
        names = "".join(f"{key}:{name}\n" for name, key in self._names.items())
        types = "".join(f"{level}_{code}:{name}\n" for (level, code), name in self._types.items())
        self.append("unaging.additional.hash_dic", names.encode())
        self.append("unaging.additional.type_info_dic", types.encode())
        for piece in list(self.path.glob("*/data/*")):
            piece.with_name(f"{piece.name}.done").write_text(f"filesize:{piece.stat().st_size}\n")
        for folder in self.path.iterdir():
            for name, content in self._metadata().items():
                suffix = "" if folder.name == "host" or name == "sample.json" else f".{folder.name[7:]}"
                (folder / f"{name}{suffix}").write_text(content if isinstance(content, str) else json.dumps(content))
        return self.path

    def _metadata(self):
        chip = {"ai_core_num": CUBE_CORES, "aiv_num": VECTOR_CORES, "hwts_frequency": str(_DEVICE_MHZ)}
        chip |= {"aic_frequency": str(CORE_MHZ), "aiv_frequency": str(CORE_MHZ // 2)}
        info = {"platform_version": str(self.platform), "drvVersion": self.driver, "rank_id": -1}
        sample = {"prof_level": "level1", "synthetic": True}
        for side, (group, events) in (("ai_core", self.cube_group), ("aiv", self.vector_group)):
            sample[f"{side}_metrics"] = group
            sample[f"{side}_profiling_events"] = ",".join(f"0x{event}" for event in events.split(","))
            sample[f"{side}_profiling_mode"] = "sample-based" if self.sampled else "task-based"
        anchor = f"clock_monotonic_raw: {_MONOTONIC_NS - 50}\ncntvct: {_HOST_TICKS}\ncntvct_diff: 5\n"
        return {
            "info.json": info | {"CPU": [{"Frequency": str(_HOST_MHZ)}], "DeviceInfo": [chip]},
            "sample.json": sample,
            "start_info": {"collectionTimeBegin": str(STARTED_NS // 1000), "clockMonotonicRaw": str(_MONOTONIC_NS)},
            "end_info": {"collectionTimeEnd": str(STARTED_NS // 1000 + 10**8)},
            "host_start.log": f"[Host]\n{anchor}",
            "dev_start.log": f"clock_monotonic_raw: 1\ncntvct: {_DEVICE_TICKS}\n",
        }

    def _host(self, kind, size, level, at, *fields):
        header = (0, "u2", 0x5A5A), (2, "u2", level), (8, "u4", self.thread)
        self.append(f"{self.age}.{kind}", pack(size, *header, (16, "i8", _ticks(at, _HOST_TICKS, _HOST_MHZ)), *fields))

    def _type_code(self, level, name):
        code = zlib.crc32(name.encode()) % 1000 + 1000
        self._types[level, code] = name
        return code

    def _device_ticks(self, at):
        return _ticks(at, _DEVICE_TICKS, _DEVICE_MHZ)

    def _log(self, is_end, at, task, stream, entry, context, subtask_type):
        common = (2, "u2", 0x6BD3), (8, "i8", self._device_ticks(at))
        if self.hwts:
            return pack(64, (0, "u1", is_end), (1, "u1", entry), (6, "u2", task), (16, "u4", stream), *common)
        if self.v6:
            return pack(32, (0, "u2", is_end | entry << 10), (4, "u4", task), *common)
        kind = is_end + (0 if context is None else 34)
        subtask = (16, "u1", subtask_type), (18, "u2", context or 0)
        return pack(64, (0, "u2", kind | entry << 10), *self._stars_ids(task, stream), *common, *subtask)

    def _stars_ids(self, task, stream):
        """Odd tasks take the form in which the two fields trade bits."""
        task = np.asarray(task)
        flag, kept = (0x8000, 0x8000) if self.expanded else (0x2000, 0xF000)
        odd = task % 2 == 1
        return (4, "u2", np.where(odd, flag | task & ~kept, stream)), (
            6,
            "u2",
            np.where(odd, task & kept | stream, task),
        )

    def _stars_counters(self, kind, end, cycles, counts, task, stream, unit, overflow, core_kind):
        ffts_type = {"AI_CORE": 0, "AI_VECTOR_CORE": 1}.get(unit, 4)
        head = (0, "u2", kind), (2, "u2", 0x6BD3), *self._stars_ids(task, stream)
        flags = (16, "u2", _SUBTASK_TYPES[unit] | overflow), (20, "u2", ffts_type << 13 | core_kind)
        values = (32, "u8", cycles), (48, "(8,)u8", _padded(counts, 8)), (120, "i8", self._device_ticks(end))
        self.append("ffts_profile.data", pack(128, *head, *flags, *values))


def write_long_capture(parent, tasks, platform=ASCEND_910B, operators=200, seed=0, **settings):
    """A level-1 capture of one stream whose ids wrap. Task n is named `op_{n % operators}`."""
    capture, random = RawCapture(parent, platform, **settings), np.random.default_rng(seed)
    names = np.array([capture.hash(f"op_{number}") for number in range(operators)], np.uint64)
    types = np.array([capture.hash(f"Type{number % 30}") for number in range(operators)], np.uint64)
    shapes = np.array(
        [[tensor((n + 1, 4096)), tensor((4096, 1024)), tensor((n + 1, 1024), output=True)] for n in range(operators)]
    )
    for first in range(0, tasks, 1 << 16):
        number = np.arange(first, min(first + (1 << 16), tasks))
        op, start = number % operators, 100 + 20 * number
        task = number if capture.v6 else number & 0xFFFF
        if first and not capture.v6:
            capture.wrap(start[0] - 7, start[0] - 1, wraps=first >> 16)
        cycles = random.integers(20_000, 200_000, len(number))
        counts = (random.random((len(number), 8)) * cycles[:, None] / 2).astype(np.uint64)
        capture.span(ACL, "aclnnOp", start - 6, start - 2)
        capture.kernel(
            names[op], start, random.integers(150, 900, len(number)) / 50, task, op_type=types[op], blocks=20,
            unit=("AI_CORE", "AI_VECTOR_CORE")[first >> 16 & 1], tensors=shapes[op], cycles=cycles, counts=counts,
        )  # fmt: skip
    return capture.finish()
