from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern

from fleet import operations, roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.policy_form import PolicyForm
from fleet.controls import policy
from fleet.controls.presets import TITLES as PRESET_TITLES
from fleet.errors import FleetError
from fleet.models import Policy, PolicyChange, Pool

CHANGES_SHOWN = 5


@admin.register(Policy)
class PolicyAdmin(RoleAdmin):
    """There is one row, so the list and the row's page are both its form."""

    def routes(self) -> list[URLPattern]:
        return [
            self.route("preset/<slug:name>/", apply_preset, "preset", roles.ADMINISTER),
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
            request,
            "admin/fleet/policy.html",
            title=Pool.naming("Policy"),
            form=form,
            presets=PRESET_TITLES,
            changes=changes,
        )

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        return self.changelist_view(request)


def apply_preset(request: HttpRequest, name: str) -> HttpResponseBase:
    if name not in PRESET_TITLES:
        raise Http404
    if request.method == "POST":
        with pages.refusals_shown(request):
            pages.report(
                request,
                operations.perform(operations.read("set_policy", policy.PRESETS[name]), pages.actor_of(request)),
            )
        return redirect("admin:fleet_policy_changelist")
    before = policy.describe(Policy.current())
    after = {field: policy.shown(field, value) for field, value in policy.PRESETS[name].items()}
    changed = [field for field, value in after.items() if before[field] != value]
    items = [f"{field}: {before[field] or 'empty'} → {after[field]}" for field in changed if field != "start_script"]
    if "start_script" in changed:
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
        outcome = form.save(pages.actor_of(request))
    except FleetError as error:
        form.add_error(None, str(error))
        return False
    if outcome:
        pages.report(request, outcome)
    return outcome is not None
