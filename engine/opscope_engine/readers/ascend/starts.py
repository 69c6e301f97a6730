"""What the first rows of a kernel table say of its start times: their unit, their clock and any rounding."""

from decimal import Decimal

from msgspec.structs import replace

from opscope_engine.formats.delimited import DelimitedFile
from opscope_engine.formats.delimited_columns import CsvColumn, Header, sampled_numbers
from opscope_engine.readers.ascend.layouts import KERNELS
from opscope_engine.store.staging import Staging

_START = KERNELS["start_ns"]
_MIN_UNIX_US, _MAX_UNIX_US = 10**15, 4 * 10**15
_MOST_TASKS_AT_ONCE = 10
_MIN_SHOWN_ROUNDED = 10**11
_USELESS_ROUNDING_NS = 10**8
_ROWS_THAT_RULE_OUT_CHANCE = 8
_ADVICE = "Open the profiler's own file, or import that column as text."


def start_column(header: Header) -> CsvColumn:
    starts = sorted(sampled_numbers(header, _START))
    if _in_nanoseconds(header, starts):
        return replace(_START, scale=1)
    return replace(_START, unix=bool(starts) and _MIN_UNIX_US <= starts[len(starts) // 2] < _MAX_UNIX_US)


def _in_nanoseconds(header: Header, starts: list[Decimal]) -> bool:
    """`Task Start Time` has no unit, and has been written in both. Nanoseconds, unless the tasks would not fit."""
    has_unit = any(key.endswith("starttimeus") for key in header.keys)
    if has_unit or not starts or any(start * 10 % 1 for start in starts):
        return False
    all_but_longest_us = sum(sorted(sampled_numbers(header, KERNELS["dur_ns"]))[:-1])
    return all_but_longest_us * 1000 <= _MOST_TASKS_AT_ONCE * (max(starts) - min(starts))


def lost_its_starts(table: DelimitedFile, staging: Staging) -> bool:
    """Whether the start times are gone, or rounded beyond use. Any rounding gets a note.

    A spreadsheet keeps 15 digits of a Unix time in microseconds, which leaves tens, and often saves only 6.
    """
    name = table.file.path.name
    if not table.has("start_ns"):
        staging.note(f"{name} has no Start Time(us) column, so it gives only operator totals.")
        return True
    scale = int(start_column(table.header).scale)
    starts_ns = [start * scale for start in sampled_numbers(table.header, _START) if start >= _MIN_SHOWN_ROUNDED]
    if (
        starts_ns
        and all(start_ns % _USELESS_ROUNDING_NS == 0 for start_ns in starts_ns)
        and _is_scientific_or_repeated(table)
    ):
        example = table.header.cells(_START)[0]
        staging.note(
            f"{name}: a spreadsheet rounded the start times (such as {example}), so it gives only operator totals. "
            + _ADVICE
        )
        return True
    in_tens = all(start_ns % 10_000 == 0 for start_ns in starts_ns)
    if in_tens and len(set(starts_ns)) >= _ROWS_THAT_RULE_OUT_CHANCE:
        staging.note(f"{name}: start times are rounded to 10 µs, as by a spreadsheet, so overlaps are rough. {_ADVICE}")
    return False


def _is_scientific_or_repeated(table: DelimitedFile) -> bool:
    cells = table.header.cells(_START)
    return "E" in cells[0].upper() or len(set(cells)) < len(cells)
