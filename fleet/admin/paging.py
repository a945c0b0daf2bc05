from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import Max, Model, QuerySet
from django.http import HttpRequest

ROWS_AHEAD = 1000
LAST_PAGE = 10**9  # a larger offset would overflow the database's integers
ROWS_SEARCHED_FIRST = 5000
EVERYWHERE = "everywhere"  # in the query string


def latest_ids(model: type[Model], *also: QuerySet[Any]) -> QuerySet[Any] | None:
    """Those of the latest rows, and of `also`. None while the table holds no more than the latest."""
    rows = model._default_manager
    if (newest_left_out := rows.aggregate(last=Max("pk", default=0))["last"] - ROWS_SEARCHED_FIRST) <= 0:
        return None
    latest, *others = (each.order_by().values("pk") for each in (rows.filter(pk__gt=newest_left_out), *also))
    return latest.union(*others) if others else latest


class NearList(ChangeList):
    """Counts only a little past its page, and in the same pass, so that a long history is never read twice."""

    search_all_url = ""  # set if the search has left older rows out

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        return {name: value for name, value in super().get_filters_params(params).items() if name != EVERYWHERE}

    def get_results(self, request: HttpRequest) -> None:
        if not 1 <= self.page_num <= LAST_PAGE:
            raise IncorrectLookupParameters
        skipped = (self.page_num - 1) * self.list_per_page
        ahead = list(self._searched().values_list("pk", flat=True)[skipped : skipped + ROWS_AHEAD])
        if skipped and not ahead:
            raise IncorrectLookupParameters
        self.result_list = self.queryset.filter(pk__in=ahead[: self.list_per_page])
        self.result_count, self.full_result_count = skipped + len(ahead), None
        self.has_uncounted, self.has_next = len(ahead) == ROWS_AHEAD, len(ahead) > self.list_per_page
        self.multi_page = bool(skipped) or self.has_next

    def _searched(self) -> QuerySet[Any]:
        """Only the page is narrowed. An export takes `queryset`, and so has every match."""
        matches: QuerySet[Any] = self.queryset
        if self.query and EVERYWHERE not in self.params:
            ids = self.model_admin.searched_first(self.query.strip())  # type: ignore[attr-defined]
            if ids is not None:
                self.search_all_url = self.get_query_string({EVERYWHERE: "1"})
                return matches.filter(pk__in=ids)
        return matches
