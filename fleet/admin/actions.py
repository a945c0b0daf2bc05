from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponseBase
from django.urls import URLPattern
from django.utils.html import format_html

from fleet import roles
from fleet.admin import base, spreadsheet
from fleet.admin.base import ID, RoleAdmin
from fleet.admin.columns import time_column, two_lines, usd_column
from fleet.links import link
from fleet.models import Action, Approval, Instance, Pool
from fleet.templatetags.display import badge

EXPORTED = {
    "id": "id",
    "time_utc": "created_at",
    "kind": "kind",
    "purpose": "purpose",
    "status": "status",
    "instance": "instance__instance_id",
    "offer": "offer_id",
    "usd_per_hour": "usd_per_hour",
    "actor": "actor",
    "person": "author",
    "decided_by": "decided_by",
    "run": "run_id",
    "reason": "reason",
    "outcome": "outcome",
    "on_demand_gpus_usd_per_hour": "instance__on_demand_per_hour",  # only for a bid
}
EXPORT_BATCH = 2000


@admin.register(Action)
class ActionAdmin(RoleAdmin):
    intro = "This ledger holds every step that the planner, the model, the watch or a person asked for."
    when_empty = "Nothing has been asked for yet. Press Run now on the dashboard, or rent an offer."
    page_template = "admin/fleet/action.html"
    by_pool = True
    list_display = [
        "what",
        time_column("created_at", "when"),
        "by",
        "why",
        usd_column("usd_per_hour", "$/h", 3),
        "result",
    ]
    list_filter = ["status", "kind", "actor"]
    list_select_related = ["instance"]
    search_fields = ["reason", "outcome"]
    search_help_text = "Reason, outcome, instance or offer"
    sortable_by = ["created_at"]

    def routes(self) -> list[URLPattern]:
        return [
            self.route("export/", self.export, "export", roles.VIEW),
        ]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Action], search_term: str
    ) -> tuple[QuerySet[Action], bool]:
        """A number is an id, since an action's own text often doesn't name its instance."""
        if not ID.fullmatch(number := search_term.strip()):
            return super().get_search_results(request, queryset, search_term)
        # As a list: with a subquery in the OR, PostgreSQL reads every action.
        instances = list(Instance.objects.filter(instance_id=int(number)))
        return queryset.filter(Q(instance__in=instances) | Q(offer_id=int(number))), False

    def searched_first(self, term: str) -> Q | None:
        if ID.fullmatch(term):
            return None
        return base.latest(Action)

    def page_context(self, request: HttpRequest, row: Action) -> dict[str, Any]:
        return {"waiting": Approval.objects.waiting().filter(kind=Approval.Kind.STEP, subject_id=row.id)}

    def export(self, request: HttpRequest) -> HttpResponseBase:
        """Takes the list's search and filters."""
        try:
            chosen = self.get_changelist_instance(request).queryset
        except IncorrectLookupParameters:
            raise Http404 from None
        exported = dict(EXPORTED)
        if Pool.objects.exists():
            exported["pool"] = "pool"
        return spreadsheet.download("actions", list(exported), _in_batches(chosen, list(exported.values())))

    @admin.display(description="action")
    def what(self, action: Action) -> str:
        if action.is_bid:
            return two_lines(action, "bid")
        return str(action)

    @admin.display(description="by")
    def by(self, action: Action) -> str:
        who = action.author or action.actor
        if action.run_id is None:
            return who
        return two_lines(who, link(f"run\xa0{action.run_id}", "admin:agent_run_change", action.run_id))

    @admin.display(description="reason")
    def why(self, action: Action) -> str:
        return format_html('<div class="prose">{}</div>', action.reason)

    @admin.display(description="outcome")
    def result(self, action: Action) -> str:
        return format_html('{}<small class="prose">{}</small>', badge(action.status), action.outcome)


def _in_batches(actions: QuerySet[Action], columns: list[str]) -> Iterator[tuple[Any, ...]]:
    """A cursor that stayed open for a slow download would keep SQLite's writers out."""
    left = rows = actions.order_by("-id").values_list(*columns)
    while batch := list(left[:EXPORT_BATCH]):
        yield from batch
        left = rows.filter(id__lt=batch[-1][0])
