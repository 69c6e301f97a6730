"""What the metadata files say about a device: its chip, its clock and what its counters recorded."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Ints
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.platforms.counters.events import Generation
from opscope_engine.platforms.counters.formulas import CounterSetup, Prefix
from opscope_engine.readers.ascend.identity import dig, natural, settings_in
from opscope_engine.readers.ascend.raw.joins import Array
from opscope_engine.readers.ascend.raw.streams import Folder

EXPORT_ADVICE = "Export it with `msprof --export=on --output=FOLDER`, and open the result."

_GENERATIONS: dict[int | None, Generation] = {
    1: "v2", 2: "v3", 3: "v3", 4: "v3", 5: "v4", 7: "v1_1", 8: "v1_1", 11: "v1_1", 15: "v6", 16: "v6",
}  # fmt: skip
_UNDECODED_CHIPS: dict[int | None, str] = {0: "the Ascend 310", 9: "the Ascend nano chip"}
_PLATFORMS_WITH_FREQUENCY_LOG = (5, 7)
_PLATFORMS_WITHOUT_WRAP_LOG = (2, 11)
_FIRST_DRIVER_WITH_WRAP_LOG = 467473
_NS_PER_TICK_MHZ = 1000.0
_MAX_CORES = 4096
# About 36 years: a corrupt stamp is cut off here, so that no sum of times can overflow.
_MAX_NS = 2**60
_MAX_UNIX_US = 4 * 10**15
_DAY_NS = 86_400 * 10**9


class Clock(Struct, frozen=True):
    """Turns ticks into Unix time."""

    origin_ns: int
    origin_ticks: int
    mhz: float

    def time_ns(self, ticks: Array) -> Ints:
        # Subtract before scaling: a float resolves Unix time only to 256 ns.
        return self.origin_ns + self.length_ns(ticks - self.origin_ticks)

    def length_ns(self, ticks: Array) -> Ints:
        return np.asarray(np.rint(ticks * (1000 / self.mhz)).clip(-_MAX_NS, _MAX_NS), np.int64)

    def is_plausible(self, begin: Array, end: Array) -> Array:
        """False where a corrupt stamp makes a task or call last for more than a day."""
        length_ns = self.length_ns(end - begin)
        return (length_ns >= 0) & (length_ns <= _DAY_NS)


class Setup(Struct, frozen=True):
    device: int
    generation: Generation
    clock: Clock
    started_ns: int
    logs_wraps: bool
    logs_frequency: bool
    cube_cores: int | None
    vector_cores: int | None
    sampled: bool
    """Whether the counters were read at intervals for each core, and not once for each task."""
    cube: CounterSetup
    vector: CounterSetup

    @property
    def hwts(self) -> bool:
        """Whether the chip has the older scheduler, and not STARS."""
        return self.generation in ("v2", "v3")

    @property
    def sides(self) -> tuple[CounterSetup, ...]:
        return (self.cube, self.vector) if self.cube.prefix else (self.cube,)


def read_setup(folder: Folder, device: int) -> Setup:
    info_file = _needed(folder, "info.json")
    info = settings_in(info_file)
    platform = natural(info.get("platform_version"))
    if platform is None:
        raise ProfileError(f"{info_file.path}: names no chip (platform_version), so the raw data cannot be decoded.")
    if platform not in _GENERATIONS:
        chip = f"{_UNDECODED_CHIPS.get(platform, 'this chip')} (platform_version {platform})"
        raise ProfileError(f"{folder.path}: raw data of {chip} is not decoded. {EXPORT_ADVICE}")
    generation, chip_info = _GENERATIONS[platform], dig(info, "DeviceInfo", 0)
    tick_mhz = _mhz(dig(chip_info, "hwts_frequency"))
    if not tick_mhz:
        raise ProfileError(f"{info_file.path}: has no hwts_frequency, so the device's ticks cannot be timed.")

    started_ns, epoch_ns = _start(folder)
    anchor_ns, _ = _anchor(folder, _host_mhz(info))
    clock = Clock(epoch_ns + anchor_ns, _logged(_needed(folder, "dev_start.log"), "cntvct"), tick_mhz)

    sample = settings_in(file) if (file := folder.file("sample.json")) else {}
    sampled = (sample.get("ai_core_profiling_mode") or sample.get("aiv_profiling_mode")) == "sample-based"
    cube_mhz = _mhz(dig(chip_info, "aic_frequency"))
    vector_mhz = (sampled and _mhz(dig(chip_info, "aiv_frequency"))) or cube_mhz
    split = generation in ("v4", "v6")
    new_driver = (natural(info.get("drvVersion")) or 0) >= _FIRST_DRIVER_WITH_WRAP_LOG
    return Setup(
        device,
        generation,
        clock,
        started_ns,
        new_driver and platform not in _PLATFORMS_WITHOUT_WRAP_LOG and generation != "v6",
        platform in _PLATFORMS_WITH_FREQUENCY_LOG,
        natural(dig(chip_info, "ai_core_num"), _MAX_CORES) or None,
        natural(dig(chip_info, "aiv_num"), _MAX_CORES) or None,
        sampled,
        _recording(sample, "ai_core", generation, "aic_" if split else "", cube_mhz),
        _recording(sample, "aiv", generation, "aiv_" if split else "", vector_mhz),
    )


def read_host_clock(folder: Folder) -> Clock:
    _, epoch_ns = _start(folder)
    mhz = _host_mhz(settings_in(_needed(folder, "info.json")))
    anchor_ns, anchor_ticks = _anchor(folder, mhz)
    # A host that states no tick rate stamps its records in monotonic nanoseconds.
    if not mhz:
        return Clock(epoch_ns + anchor_ns, anchor_ns, _NS_PER_TICK_MHZ)
    return Clock(epoch_ns + anchor_ns, anchor_ticks, mhz)


def _recording(
    sample: Mapping[str, Any], side: str, generation: Generation, prefix: Prefix, mhz: float | None
) -> CounterSetup:
    codes = re.findall(r"(?:0x)?([0-9a-f]{1,8})", str(sample.get(f"{side}_profiling_events") or "").lower())
    group = str(sample.get(f"{side}_metrics") or sample.get("ai_core_metrics"))
    return CounterSetup(generation, prefix, group, tuple(int(code, 16) for code in codes), mhz)


def _start(folder: Folder) -> tuple[int, int]:
    """In Unix time: the start of the capture, and the zero of the host's monotonic clock."""
    file = _needed(folder, "start_info")
    start = settings_in(file)
    unix_us = natural(start.get("collectionTimeBegin"), _MAX_UNIX_US)
    monotonic_ns = natural(start.get("clockMonotonicRaw"), _MAX_NS)
    if unix_us is None or monotonic_ns is None:
        raise ProfileError(f"{file.path}: lacks collectionTimeBegin or clockMonotonicRaw, which time the raw data.")
    return unix_us * 1000, unix_us * 1000 - monotonic_ns


def _anchor(folder: Folder, host_mhz: float | None) -> tuple[int, int]:
    """One instant on the host, in monotonic nanoseconds and in ticks."""
    file = _needed(folder, "host_start.log")
    delay_ns = min(round(_logged(file, "cntvct_diff", 0) * 1000 / (host_mhz or _NS_PER_TICK_MHZ)), _MAX_NS)
    return _logged(file, "clock_monotonic_raw") + delay_ns, _logged(file, "cntvct")


def _logged(file: ProfileFile, key: str, default: int | None = None) -> int:
    line = re.search(rf"^\s*{key}\s*:\s*([0-9]{{1,18}})\s*$", file.head(), re.MULTILINE)
    value = int(line[1]) if line else default
    if value is None:
        raise ProfileError(f"{file.path}: has no {key}, which times the raw data.")
    return value


def _host_mhz(info: Mapping[str, Any]) -> float | None:
    return _mhz(dig(info, "CPU", 0, "Frequency"))


def _mhz(value: object) -> float | None:
    number = re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?", str(value).strip())
    return float(number[0]) if number and float(number[0]) >= 1 else None


def _needed(folder: Folder, name: str) -> ProfileFile:
    if file := folder.file(name):
        return file
    raise ProfileError(f"{folder.path}: {name} is missing, and the raw data cannot be decoded without it.")
