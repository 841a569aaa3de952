"""Pagination of long lists. Page numbers start at 1, and one that is out of range is clamped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trailhouse.core.rows import Rows

PAGE_SIZE = 50
# A database must sort all rows before an offset, so a user has to filter a longer list.
MAX_PAGE = 1000

type Row = dict[str, Any]


@dataclass(frozen=True)
class Pagination:
    """The position of a page in a list of `total_rows` rows."""

    requested_page: int
    total_rows: int
    page_size: int = PAGE_SIZE

    @property
    def last_page(self) -> int:
        page_count = math.ceil(self.total_rows / self.page_size)
        return min(max(page_count, 1), MAX_PAGE)

    @property
    def current_page(self) -> int:
        return min(max(self.requested_page, 1), self.last_page)

    @property
    def offset(self) -> int:
        return (self.current_page - 1) * self.page_size

    @property
    def end_offset(self) -> int:
        """The offset of the next page."""
        return self.offset + self.page_size

    @property
    def limit_clause(self) -> str:
        return f"LIMIT {self.page_size} OFFSET {self.offset}"


@dataclass(frozen=True)
class Page[T]:
    rows: Sequence[T]
    pagination: Pagination


def paginate_list[T](rows: Sequence[T], page_number: int, page_size: int = PAGE_SIZE) -> Page[T]:
    pagination = Pagination(page_number, len(rows), page_size)
    return Page(rows[pagination.offset : pagination.end_offset], pagination)


def paginate_rows(rows: Rows, page_number: int) -> Page[Row]:
    """Return one page of `rows`. Only the rows of that page are converted to Python objects."""
    pagination = Pagination(page_number, len(rows))
    page_rows: list[Row] = []
    offset = pagination.offset
    for batch in rows.batches():
        missing_count = pagination.page_size - len(page_rows)
        page_rows += batch[offset : offset + missing_count].to_pylist()
        offset = max(offset - batch.num_rows, 0)
    return Page(page_rows, pagination)
