"""The parts of the manual that are written from the code. Run this module to bring them up to date."""

from pathlib import Path

from opscope_engine.store.schema import DERIVED_TABLES, TABLES

ROOT = Path(__file__).parents[2]
SQL_PAGE = ROOT / "docs" / "sql.md"
SCHEMA_HEADING = "## Tables\n"


def sql_page():
    parts = [SQL_PAGE.read_text().partition(SCHEMA_HEADING)[0] + SCHEMA_HEADING]
    for table in (TABLES | DERIVED_TABLES).values():
        rows = "".join(f"| `{field.name}` | {field.type} | {field.meaning} |\n" for field in table.fields[1:])
        parts.append(
            f"### {table.name}\n\nA row for each {table.row}.\n\n| Column | Type | Holds |\n|---|---|---|\n{rows}"
        )
    return "\n".join(parts)


if __name__ == "__main__":
    SQL_PAGE.write_text(sql_page())
