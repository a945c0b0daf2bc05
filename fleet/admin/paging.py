from functools import cached_property
from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet

ROWS_AHEAD = 1000


class NearPaginator(Paginator):  # type: ignore[type-arg]
    """Counts only a little past the page that is asked for, so that a long history costs no more than a short one."""

    def __init__(self, rows: QuerySet[Any], per_page: int, page: int) -> None:
        super().__init__(rows, per_page)
        self._rows = rows
        self._most = (page - 1) * per_page + ROWS_AHEAD

    @cached_property
    def count(self) -> int:
        return self._rows.order_by().values("pk")[: self._most].count()

    @property
    def has_more(self) -> bool:
        return self.count == self._most
