"""Tables as CSV and JSON text. DuckDB formats the rows that it holds, since there can be millions."""

import csv
import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import TextIO

from opscope_engine.core.sql import identifier
from opscope_engine.formats.csv_text import CONTROL, FORMULA_START, safe_sql
from opscope_engine.store.database import Queries, Row
from opscope_engine.store.table import QueryTable

_PLAIN_BYTES = bytes([*b"\t\n", *range(0x20, 0x7F)])
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL[(,\d)]*")
_BATCH_ROWS = 10_000


def write_csv(keys: Sequence[str], rows: Iterable[Row], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_csv_cell, keys))
    if not isinstance(rows, QueryTable):
        writer.writerows([_csv_cell(row[key]) for key in keys] for row in rows)
        return
    types = rows.result.db.columns(rows.result.name)
    cells = ", ".join(_csv_cell_sql(identifier(key), types[key]) for key in keys)
    if len(keys) == 1:
        # An empty text is written in quotes. A line with nothing on it would be skipped by a reader.
        cells = f"coalesce(({cells})::VARCHAR, '')"
    copy_lines(rows.result.db, rows.select_sql(cells), "DELIMITER ','", file)


def write_json(keys: Sequence[str], rows: Iterable[Row], file: TextIO) -> None:
    """An array of objects, one a line, in ASCII."""
    if isinstance(rows, QueryTable):
        types = rows.result.db.columns(rows.result.name)
        fields = ", ".join(f"{identifier(key)} := {_finite_sql(identifier(key), types[key])}" for key in keys)
        texts = map(_escaped, _batches(rows, f"to_json(struct_pack({fields}))"))
    else:
        encode = json.JSONEncoder(default=_json_value, separators=(",", ":")).encode
        texts = map(encode, ({key: _finite(row[key]) for key in keys} for row in rows))
    file.write("[")
    for number, text in enumerate(texts):
        file.write(f"{',' if number else ''}\n{text}")
    file.write("\n]\n")


def _csv_cell_sql(column: str, sql_type: str) -> str:
    """The SQL twin of `_csv_cell`."""
    return column if _NUMERIC_TYPE.fullmatch(sql_type) else safe_sql(f"{column}::VARCHAR")


def _batches(table: QueryTable, line_sql: str) -> Iterator[str]:
    with table.result.db.running(table.select_sql(line_sql)) as result:
        while lines := result.fetchmany(_BATCH_ROWS):
            yield ",\n".join([line for (line,) in lines])


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    return re.sub(CONTROL, lambda match: ascii(match[0])[1:-1], re.sub(f"^({FORMULA_START})", r"'\1", value))


def _escaped(json_text: str) -> str:
    # Testing the bytes is several times quicker than a pattern's search.
    if not json_text.encode().translate(None, _PLAIN_BYTES):
        return json_text
    return re.sub(r"[^\n -~]+", lambda match: json.dumps(match[0])[1:-1], json_text)


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _finite_sql(column: str, sql_type: str) -> str:
    """JSON has no NaN or infinity."""
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"if(isfinite({column}), {column}, NULL)"
    if "FLOAT" in sql_type or "DOUBLE" in sql_type:
        return f"regexp_replace(to_json({column}), '([,:[])(NaN|-?Infinity)', '\\1null', 'g')::JSON"
    return column


def _json_value(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def copy_lines(db: Queries, query: str, csv_options: str, file: TextIO) -> None:
    """DuckDB's `COPY`, into a file that is already open. It cannot append to a file, so it writes to a pipe."""
    reading, writing = os.pipe()

    def copy() -> None:
        with os.fdopen(reading, encoding="utf-8", newline="") as lines:
            shutil.copyfileobj(lines, file)

    # The copier runs until the pipe is closed, which therefore comes before any wait for it.
    with ThreadPoolExecutor(1) as pool, os.fdopen(writing, "wb") as pipe:
        copying = pool.submit(copy)
        try:
            db.execute(
                f"COPY ({query}) TO '/dev/fd/{writing}' (FORMAT csv, HEADER false, USE_TMP_FILE false, {csv_options})"
            )
        finally:
            pipe.close()
            # If the file could not be written, that is the cause to report, and not the pipe that broke.
            copying.result()
