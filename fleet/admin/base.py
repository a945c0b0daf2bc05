"""The bases of every model's admin. They go by the three roles, not by Django's permissions for each model."""

import re
from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db.models import Max, Model, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.text import capfirst

from fleet import pools, roles
from fleet.admin import pages
from fleet.links import in_pool
from fleet.models import Pool

ROWS_AHEAD = 1000
LAST_PAGE = 10**9  # a larger offset would overflow the database's integers
ROWS_SEARCHED_FIRST = 5000
EVERYWHERE = "everywhere"  # in the query string


ID = re.compile("[0-9]{1,18}")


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

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        rows: QuerySet[Any] = super().get_queryset(request, exclude_parameters)
        if self.model_admin.by_pool and pools.chosen():  # type: ignore[attr-defined]
            return rows.filter(pool__in=("", pools.chosen()))
        return rows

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


class ListAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """A list with an introduction, advice when it is empty, and no full count."""

    intro = ""
    when_empty = ""
    by_pool = False  # it lists the rows of all pools, or those of the chosen one and of the account
    of_one_pool = False  # it lists those of `default` while none is chosen
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        title = str(capfirst(self.opts.verbose_name_plural))
        if self.of_one_pool:
            title = Pool.naming(title)
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def get_list_display(self, request: HttpRequest) -> Any:
        if self.by_pool and Pool.several():
            return [*self.list_display, "pool"]
        return self.list_display

    def get_action_choices(self, request: HttpRequest, default_choices: Any = None) -> list[tuple[str, str]]:
        return super().get_action_choices(request, [("", "With the selected…")])

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[NearList]:
        return NearList

    def searched_first(self, term: str) -> Q | None:
        """The rows that a search keeps to until it is asked for all, where text has no index. None searches all."""
        return None


class RoleAdmin(ListAdmin):
    """Viewers read. `editor` names the role that may add and change rows: with none, they are history."""

    editor = ""
    page_template = ""  # shown for one row instead of the stock form

    def has_module_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(roles.VIEW)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(roles.VIEW)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return bool(self.editor) and request.user.has_perm(self.editor)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(self.editor) and request.user.has_perm(self.editor)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_operate_permission(self, request: HttpRequest) -> bool:
        """For `@admin.action(permissions=["operate"])`."""
        return request.user.has_perm(roles.OPERATE)

    def get_urls(self) -> list[URLPattern]:
        return [*self.routes(), *super().get_urls()]

    def routes(self) -> list[URLPattern]:
        return []

    def route(self, pattern: str, view: Callable[..., HttpResponseBase], name: str, role: str) -> URLPattern:
        """Its full name is admin:APP_MODEL_NAME."""
        return pages.route(pattern, view, f"{self.opts.app_label}_{self.opts.model_name}_{name}", role)

    def add_view(
        self, request: HttpRequest, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        return self.add_page(request)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        """For an admin that names an `editor`."""
        raise NotImplementedError

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if not self.page_template:
            return super().change_view(request, object_id, form_url, extra_context)
        if request.method == "POST":
            raise PermissionDenied
        row = self.get_object(request, object_id)
        if row is None:
            raise Http404
        if self.by_pool and row.pool and row.pool != pools.current() and row.pool in Pool.names():
            return redirect(in_pool(request.get_full_path(), row.pool))  # so that its figures and links are its pool's
        context = {"title": str(row), "original": row, "opts": self.opts, str(self.opts.model_name): row}
        return pages.render(request, self.page_template, **context | self.page_context(request, row))

    def page_context(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        return {}
