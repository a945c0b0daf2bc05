from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.views.decorators.http import require_POST

from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import time_column
from fleet.admin.policy_form import PolicyForm
from fleet.controls import policy, policy_proposals
from fleet.controls.presets import TITLES as PRESET_TITLES
from fleet.errors import FleetError
from fleet.models import Policy, PolicyChange
from fleet.models.policy import WORKER_FIELDS

CHANGES_SHOWN = 5


@admin.register(Policy)
class PolicyAdmin(RoleAdmin):
    """There is one row, so the list and the row's page are both its form."""

    def routes(self) -> list[URLPattern]:
        return [
            self.route("preset/<slug:name>/", apply_preset, "preset", roles.ADMINISTER),
            self.route("proposals/<int:pk>/accept/", accept_proposal, "accept", roles.ADMINISTER),
            self.route("proposals/<int:pk>/reject/", reject_proposal, "reject", roles.ADMINISTER),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        editable = request.user.has_perm(roles.ADMINISTER)
        if request.method == "POST" and not editable:
            raise PermissionDenied
        form = PolicyForm(pages.posted(request), editable=editable)
        if form.is_valid() and _save(request, form):
            return redirect("admin:fleet_policy_changelist")
        changes = PolicyChange.objects.all()[:CHANGES_SHOWN]
        return pages.render(
            request, "admin/fleet/policy.html", title="Policy", form=form, presets=PRESET_TITLES, changes=changes
        )

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        return self.changelist_view(request)


@admin.register(PolicyChange)
class PolicyChangeAdmin(RoleAdmin):
    intro = "This lists who changed what in Policy. For a secret, it says only that it changed."
    when_empty = "Policy still has its first values. Review its limits before you rent anything."
    list_display = [time_column("at", "when"), "author", "what"]
    list_display_links = None

    @admin.display(description="changes")
    def what(self, change: PolicyChange) -> str:
        return render_to_string("admin/fleet/policy_change.html", {"change": change})


@require_POST
def accept_proposal(request: HttpRequest, pk: int) -> HttpResponseBase:
    with pages.refusals_shown(request):
        proposal = policy_proposals.accept(pk, pages.name_of(request))
        level = messages.WARNING if proposal.outcome else messages.SUCCESS
        messages.add_message(request, level, f"{proposal}: {proposal.status}. {proposal.outcome}".strip())
    return pages.back(request)


@require_POST
def reject_proposal(request: HttpRequest, pk: int) -> HttpResponseBase:
    with pages.refusals_shown(request):
        messages.success(request, f"{policy_proposals.reject(pk, pages.name_of(request))}: rejected.")
    return pages.back(request)


def apply_preset(request: HttpRequest, name: str) -> HttpResponseBase:
    if name not in PRESET_TITLES:
        raise Http404
    if request.method == "POST":
        with pages.refusals_shown(request):
            _report(request, policy.change(policy.PRESETS[name], pages.name_of(request)))
        return redirect("admin:fleet_policy_changelist")
    before = policy.describe(Policy.current())
    after = {field: policy.shown(field, value) for field, value in policy.PRESETS[name].items()}
    items = [f"{field}: {before[field]} → {value}" for field, value in after.items() if before[field] != value]
    script, own_script = policy.PRESETS[name].get("start_script"), Policy.current().start_script
    if script and own_script and script.strip() != own_script:
        items.append("The preset replaces your start_script. Copy yours first if you want to keep it.")
    return pages.confirmation(
        request,
        title=f"Preset: {PRESET_TITLES[name]}",
        consequence="It sets the offer filter and the worker. The mode, the limits and the image stay.",
        items=items or ["Policy already has these values."],
        button="Apply the preset",
    )


def _save(request: HttpRequest, form: PolicyForm) -> bool:
    try:
        change = form.save(pages.name_of(request))
    except FleetError as error:
        form.add_error(None, str(error))
        return False
    if saved := not (form.errors or form.asks):
        _report(request, change)
    return saved


def _report(request: HttpRequest, change: PolicyChange | None) -> None:
    messages.success(request, f"Saved. {change}." if change else "Nothing was changed.")
    if change and not change.changes.keys().isdisjoint(WORKER_FIELDS):
        messages.warning(request, "Running workers keep their old settings until you start a rollout on the dashboard.")
    if warning := policy.warning(change):
        messages.warning(request, warning)
