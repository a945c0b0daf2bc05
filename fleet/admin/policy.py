from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.policy_form import PolicyForm
from fleet.models import Policy, PolicyChange, Pool

CHANGES_SHOWN = 5


@admin.register(Policy)
class PolicyAdmin(RoleAdmin):
    """There is one row, so the list and the row's page are both its form."""

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        editable = request.user.has_perm(roles.ADMINISTER)
        if request.method == "POST" and not editable:
            raise PermissionDenied
        form = PolicyForm(pages.posted(request), editable=editable)
        outcome = form.save(pages.actor_of(request))
        if outcome:
            pages.report(request, outcome)
            return redirect("admin:fleet_policy_changelist")
        changes = PolicyChange.objects.all()[:CHANGES_SHOWN]
        return pages.render(
            request,
            "admin/fleet/policy.html",
            title=Pool.naming("Policy"),
            form=form,
            changes=changes,
        )

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        return self.changelist_view(request)
