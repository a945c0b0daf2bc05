from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import Max, Model, Q, QuerySet
from django.http import HttpRequest

ROWS_AHEAD = 1000
LAST_PAGE = 10**9  # a larger offset would overflow the database's integers
ROWS_SEARCHED_FIRST = 5000
EVERYWHERE = "everywhere"  # in the query string


def latest(model: type[Model], *also: QuerySet[Any]) -> Q | None:
    """The latest rows, and those of `also`. None while the table holds no more than the latest."""
    rows = model._default_manager
    last = rows.aggregate(last=Max("pk", default=0))["last"]
    newest_left_out = last - ROWS_SEARCHED_FIRST
    if newest_left_out <= 0:
        return None
    # A closed range and a list: given a subquery or an open end, a database may choose to read the whole table.
    older = [pk for each in also for pk in each.order_by().values_list("pk", flat=True) if pk <= newest_left_out]
    return Q(pk__range=(newest_left_out + 1, last)) | Q(pk__in=older)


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
        self.result_count = skipped + len(ahead)
        self.full_result_count = None
        self.has_uncounted, self.has_next = len(ahead) == ROWS_AHEAD, len(ahead) > self.list_per_page
        self.multi_page = bool(skipped) or self.has_next

    def _searched(self) -> QuerySet[Any]:
        """Only the page is narrowed. An export takes `queryset`, and so has every match."""
        matches: QuerySet[Any] = self.queryset
        if self.query and EVERYWHERE not in self.params:
            first = self.model_admin.searched_first(self.query.strip())  # type: ignore[attr-defined]
            if first is not None:
                self.search_all_url = self.get_query_string({EVERYWHERE: "1"})
                return matches.filter(first)
        return matches
