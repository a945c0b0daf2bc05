from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.http import HttpRequest

ROWS_AHEAD = 1000
LAST_PAGE = 10**9  # a larger offset would overflow the database's integers


class NearList(ChangeList):
    """Counts only a little past its page, and in the same pass, so that a long history is never read twice."""

    def get_results(self, request: HttpRequest) -> None:
        if not 1 <= self.page_num <= LAST_PAGE:
            raise IncorrectLookupParameters
        skipped = (self.page_num - 1) * self.list_per_page
        ahead = list(self.queryset.values_list("pk", flat=True)[skipped : skipped + ROWS_AHEAD])
        if skipped and not ahead:
            raise IncorrectLookupParameters
        self.result_list = self.queryset.filter(pk__in=ahead[: self.list_per_page])
        self.result_count, self.full_result_count = skipped + len(ahead), None
        self.has_uncounted, self.has_next = len(ahead) == ROWS_AHEAD, len(ahead) > self.list_per_page
        self.multi_page = bool(skipped) or self.has_next
