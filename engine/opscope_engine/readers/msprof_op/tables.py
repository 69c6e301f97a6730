"""The tables of a launch. They are too small to be worth a query each: a row is a core or an address."""

import csv
import re

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import MIB
from opscope_engine.domain.captures import ProfileFile
from opscope_engine.formats.delimited_columns import MISSING, decimal_marks, find_header, header_key
from opscope_engine.platforms.counters.pipes import core_time_counter, counter_name
from opscope_engine.readers.msprof_op.launch import LaunchRecord, figure, whole
from opscope_engine.readers.msprof_op.layouts import table_role
from opscope_engine.store.staging import Staging

_MAX_TABLE_BYTES = 64 * MIB
_TEXT_KEYS = {"opname", "optype", "subblockid", "instr", "addr", "pipe", "detail", "code"}
_INFO_KEYS = ("opname", "optype", "taskdurationus", "blockdim", "mixblockdim", "deviceid", "currentfreq", "ratedfreq")


def read_rows(file: ProfileFile, staging: Staging) -> tuple[dict[str, str], list[dict[str, str | float | None]]]:
    """Each header by its key, and the rows by those keys."""
    content = file.head(_MAX_TABLE_BYTES + 1)
    if len(content) > _MAX_TABLE_BYTES:
        raise ProfileError(f"{file.path}: larger than the limit of {_MAX_TABLE_BYTES // MIB} MiB for such a table.")
    try:
        header = find_header(content, lambda keys: table_role(keys) is not None)
    except csv.Error as error:
        raise ProfileError(f"{file.path}: not a sound table: {error}.") from None
    if header is None:
        raise ProfileError(f"{file.path}: its header changed while it was read. Is it still being written?")
    places = [place for place, key in enumerate(header.keys) if key]
    marks = dict(zip(places, decimal_marks(header, places), strict=True))
    filled = [cells for cells in header.sample if any(cells)]
    rows, garbage = [], 0
    for cells in filled:
        row: dict[str, str | float | None] = {}
        for place in places:
            key, cell = header.keys[place], cells[place].strip()
            row[key] = None
            if cell not in MISSING:
                row[key] = cell if key in _TEXT_KEYS else _number(cell, marks[place], header.names[place])
                garbage += row[key] is None
        rows.append(row)
    lines = sum(1 for line in content.splitlines()[header.row_number :] if line.strip(f"{header.separator} "))
    if ragged := lines - len(filled):
        staging.note(f"{file.path.name}: rows that are cut short or ragged, left out: {ragged:,}.", lost=True)
    if garbage:
        staging.note(f"{file.path.name}: garbage cells ignored where a number belongs: {garbage:,}.")
    return {header_key(name): name for name in header.names}, rows


def _number(cell: str, decimal_mark: str, header: str) -> float | None:
    """A spreadsheet saves a ratio that it shows as a percentage in that form."""
    grouping = "." if decimal_mark == "," else ","
    digits = cell.replace(grouping, "").replace(decimal_mark, ".")
    return figure(re.sub(r"\s*%$", "" if "%" in header else "e-2", digits) if "%" in digits else digits)


def read_info(file: ProfileFile, launch: LaunchRecord, staging: Staging) -> None:
    for row in read_rows(file, staging)[1][:1]:
        launch.learn_info(*map(row.get, _INFO_KEYS))


def read_chip(file: ProfileFile, launch: LaunchRecord) -> None:
    if found := re.search(r"Run Soc Version=(\w+(?:-\w+)*)", file.head()):
        launch.learn(soc=found[1])


def read_counters(file: ProfileFile, launch: LaunchRecord, staging: Staging) -> None:
    """A chip with one kind of core names no blocks, and lists them in order."""
    headers, rows = read_rows(file, staging)
    names = {key: counter_name(re.sub("[µμ]", "u", name)) for key, name in headers.items()}
    names = {key: name for key, name in names.items() if name and key not in {"blockid", *_TEXT_KEYS}}
    names["aictimeus"] = core_time_counter("aic")
    for place, row in enumerate(rows):
        if (block := whole(row.get("blockid", place))) is not None:
            core = f"block {block} {row.get('subblockid') or ''}".strip()
            for key, name in names.items():
                launch.count(core, name, figure(row.get(key)))
