"""An event's `ts` and `dur`, in microseconds, as exact nanoseconds.

A double rounds epoch microseconds to a quarter of one, but a DECIMAL column makes all of the parse a sixth slower.
So a chunk is read with doubles where they lose nothing: whole numbers, and any time on a clock of up to 100 days.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope_engine.intervals import Ints
from opscope_engine.options import MIB

_FINE_BELOW_US = 2**43
"""Below this, doubles are less than a nanosecond apart."""
_LONG_DIGITS = 14
LONG_NS = 10 ** (_LONG_DIGITS + 2)
"""From here on, a double may hide whole nanoseconds, and only `has_long_fraction` can tell."""
_MOST_US = 29 * 10**14
_TOO_FINE = "error('A time needs more digits.')"
"""Sends the chunk to `AS_DECIMALS`."""
_SCALED_UP = re.compile(rb"\.\d+[eE][+\d]")


class Times(NamedTuple):
    types: dict[str, str]
    start_ns: str
    dur_ns: str


def _from_double(us: str) -> str:
    """A double cannot tell which way to round half a nanosecond."""
    ns = f"({us} - trunc({us})) * 1000"
    return f"""CASE WHEN {us} = trunc({us}) THEN {us}::BIGINT * 1000
        WHEN abs({us}) >= {_FINE_BELOW_US // 4} OR abs({ns} - round({ns})) < 0.3
        THEN trunc({us})::BIGINT * 1000 + round({ns})::BIGINT ELSE {_TOO_FINE} END"""


AS_DOUBLES = Times(
    {"ts": "DOUBLE", "dur": "DOUBLE"},
    f"""CASE WHEN abs(ts) < {_FINE_BELOW_US} THEN {_from_double("ts")}
        WHEN abs(ts) BETWEEN 1e{_LONG_DIGITS - 1} AND {_MOST_US} AND ts = trunc(ts) THEN ts::BIGINT * 1000
        WHEN abs(ts) <= {_MOST_US} THEN {_TOO_FINE} END""",
    f"CASE WHEN abs(dur) < 1e12 THEN {_from_double('dur')} END",
)

# Division is 40 times slower past 18 digits, so epoch times are first moved near zero.
_ORIGIN_US = f"if(ts < {10**15}, 0, {19 * 10**14})"
_MOVED_US = f"TRY_CAST(ts - {_ORIGIN_US}::DECIMAL(21,3) AS DECIMAL(18,3))"

AS_DECIMALS = Times(
    {"ts": "DECIMAL(21,3)", "dur": "DECIMAL(15,3)"},
    f"({_ORIGIN_US} + trunc({_MOVED_US})::BIGINT) * 1000 + ({_MOVED_US} % 1 * 1000)::BIGINT",
    "(dur * 1000)::BIGINT",
)


def has_long_fraction(text: memoryview) -> bool:
    """Whether any number has so many whole digits, written out or by an exponent, that a double could hide the rest."""
    codes = np.frombuffer(text, np.uint8)
    # In blocks that fit the processor's cache.
    for first in range(0, len(codes), MIB // 2):
        points = np.flatnonzero(codes[first : first + MIB // 2] == ord(".")) + first
        if len(_beside_digits(codes, points, range(-_LONG_DIGITS, 0))):
            return True
        long = _beside_digits(codes, points, range(_LONG_DIGITS, 0, -1))
        if _SCALED_UP.search(codes.take(long[:, None] + np.arange(3 * _LONG_DIGITS), mode="clip").tobytes()):
            return True
    return False


def _beside_digits(codes: NDArray[np.uint8], places: Ints, offsets: range) -> Ints:
    for offset in offsets:
        if not len(places := places[codes.take(places + offset, mode="clip") - ord("0") < 10]):
            break
    return places
