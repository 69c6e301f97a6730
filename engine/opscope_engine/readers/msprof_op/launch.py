"""One launch as its files are read, and the values in them, any of which may be missing or garbage."""

from typing import Any

from msgspec import Struct

from opscope_engine.formats.delimited_columns import MISSING

_MAX_FIGURE = 1e12
_MAX_WHOLE = 2**31


class LaunchRecord(Struct):
    """The first file to give a fact decides it."""

    kernel_id: int
    facts: dict[str, Any] = {}
    """Columns of `kernels`, the chip's `soc` and `rated_mhz`, and `least_ns` where the duration is unknown."""
    cores: dict[str, dict[str, float]] = {}
    """Each core's counters."""

    def learn(self, **facts: Any) -> None:
        self.facts = {name: value for name, value in facts.items() if value is not None} | self.facts

    def learn_info(self, *values: object) -> None:
        """In the order of the columns of OpBasicInfo.csv, without the pid."""
        name, core_kind, duration_us, block_dim, mix_block_dim, device, mhz, rated_mhz = values
        self.learn(
            name=text(name),
            core_kind=text(core_kind),
            dur_ns=round(1000 * (figure(duration_us) or 0)) or None,
            block_dim=whole(block_dim),
            mix_block_dim=whole(mix_block_dim),
            device=whole(device),
            mhz=figure(mhz) or None,
            rated_mhz=figure(rated_mhz) or None,
        )

    def count(self, core: str, counter: str, value: float | None) -> None:
        if value is not None:
            self.cores.setdefault(core, {}).setdefault(counter, value)


def figure(value: object) -> float | None:
    """A count, a time or a rate, spelt as a number or as text."""
    try:
        number = float(value) if isinstance(value, str | int | float) else -1
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number < _MAX_FIGURE else None


def whole(value: object) -> int | None:
    number = figure(value)
    return None if number is None or number >= _MAX_WHOLE else int(number)


def text(value: object) -> str | None:
    """JSON can spell half of a character, which no table can hold."""
    is_text = isinstance(value, str) and value.strip() not in MISSING
    return str(value).strip().encode(errors="replace").decode() if is_text else None


def listed(holder: object, key: str) -> list[Any]:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, list) else []


def objects(holder: object, key: str) -> list[dict[str, Any]]:
    return [item for item in listed(holder, key) if isinstance(item, dict)]
