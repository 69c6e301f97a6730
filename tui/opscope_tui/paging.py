"""The pages of a table that are in memory, so that drawing a row never runs a query."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.store.table import Column, Row, Table

PAGE_ROWS = 200


class FetchedRows(Struct, frozen=True):
    table: Table
    pages: Mapping[int, list[Row]]
    """Rows by page number. The first page always stays, as the sample that sets the widths of columns."""
    subtotal: Mapping[Column, float] = {}
    """Of a table that is filtered."""

    def get(self, index: int) -> Row | None:
        """The row at `index`, if there is one and it is fetched."""
        number, offset = divmod(index, PAGE_ROWS)
        page = self.pages.get(number, ())
        return page[offset] if offset < len(page) else None

    def holding(self, numbers: Iterable[int]) -> "FetchedRows":
        """These pages in place of the present ones. It queries, so it belongs on a worker."""
        pages = {n: self.pages.get(n) or self.table.page(n * PAGE_ROWS, (n + 1) * PAGE_ROWS) for n in {0, *numbers}}
        return replace(self, pages=pages)


def fetch_rows(table: Table, cursor: int = 0) -> FetchedRows:
    """Sort and filter a table, and fetch the page that it opens on."""
    return FetchedRows(table, {}, table.subtotal() if table.search else {}).holding(page_numbers(table, [cursor]))


def page_numbers(table: Table, indexes: Iterable[int], margin: int = 0) -> set[int]:
    """The pages that hold these rows, and `margin` more on either side."""
    near = {index // PAGE_ROWS + step for index in indexes for step in range(-margin, margin + 1)}
    return {number for number in near if 0 <= number * PAGE_ROWS < len(table)}
