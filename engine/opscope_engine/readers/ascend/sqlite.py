"""The vendor's SQLite files, which DuckDB could only read with a download."""

import re

from opscope_engine.readers.contract import ProfileFile


def table_names(file: ProfileFile) -> set[str]:
    return set(re.findall(r"CREATE TABLE (\w+)", file.head(1 << 16)))
