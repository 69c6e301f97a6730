"""Numbers as people read them. An unknown value is a dash, never zero."""

import math
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any

UNKNOWN = "-"

_TIME_UNITS = ("ns", "µs", "ms", "s")

YEAR_2001_NS = 10**18
"""A later time is taken for a Unix time."""


class Unit(Enum):
    """What a column's values mean, from which a screen knows how to write them."""

    TEXT = auto()
    ID = auto()
    """An exact number that is a label: a rank, a step, a raw timestamp."""
    COUNT = auto()
    NS = auto()
    NS_CHANGE = auto()
    SHARE = auto()
    """A fraction, shown as a percentage."""
    SHARE_CHANGE = auto()
    NUMBER = auto()
    BYTES = auto()
    BYTES_CHANGE = auto()


def _scaled(value: float, steps: tuple[str, ...], factor: int) -> str:
    """Four significant digits in the largest unit that keeps the number at 1 or more."""
    power = 0
    while abs(value) >= factor - 0.05 and power < len(steps) - 1:
        value, power = value / factor, power + 1
    decimals = 0 if power == 0 else 3 if abs(value) < 9.9995 else 2 if abs(value) < 99.995 else 1
    return f"{value:,.{decimals}f} {steps[power]}"


def duration(ns: float | None) -> str:
    return UNKNOWN if ns is None else _scaled(ns, _TIME_UNITS, 1000)


def rough_duration(ns: float) -> str:
    """At most three digits, for a narrow place."""
    ns = float(f"{ns:.3g}")
    power = min(int(math.log10(max(ns, 1))) // 3, len(_TIME_UNITS) - 1)
    return f"{ns / 1000**power:g} {_TIME_UNITS[power]}"


def size(size_bytes: float | None) -> str:
    return UNKNOWN if size_bytes is None else _scaled(size_bytes, ("B", "KiB", "MiB", "GiB", "TiB"), 1024)


def percent(share: float | None, decimals: int = 1) -> str:
    if share is None:
        return UNKNOWN
    least = 10.0**-decimals
    if 0 < share * 100 < least / 2:
        return f"<{least:.{decimals}f}%"
    # A sum of shares can miss the whole by a rounding error.
    written = f"{share:.{decimals}%}"
    return f">{100 - least:.{decimals}f}%" if written.startswith("100") and share < 1 - 1e-9 else written


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    value = float(value)
    if math.isfinite(value) and (abs(value) >= 1000 or value.is_integer()) and abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def three_digits(value: float) -> str:
    return number(float(f"{value:.3g}"))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


_FORMATS: dict[Unit, Callable[[Any], str]] = {
    Unit.TEXT: str,
    Unit.ID: str,
    Unit.COUNT: "{:,}".format,
    Unit.NS: duration,
    Unit.NS_CHANGE: lambda ns: ("+" if ns > 0 else "") + duration(ns),
    Unit.SHARE: percent,
    Unit.SHARE_CHANGE: "{:+.1%}".format,
    Unit.NUMBER: number,
    Unit.BYTES: size,
    Unit.BYTES_CHANGE: lambda size_bytes: ("+" if size_bytes > 0 else "") + size(size_bytes),
}


def formatted(value: object, unit: Unit) -> str:
    return UNKNOWN if value is None else _FORMATS[unit](value)


def listed(numbers: Iterable[int]) -> str:
    """`0-3, 7`."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
