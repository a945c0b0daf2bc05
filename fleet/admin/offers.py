from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern
from django.views.decorators.http import require_POST

from fleet import clock, roles
from fleet.account import offers
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.core.values.market import QUOTE_LIFETIME
from fleet.models import FleetState, Offer


@admin.register(Offer)
class OfferAdmin(RoleAdmin):
    def routes(self) -> list[URLPattern]:
        return [
            self.route("refresh/", refresh, "refresh", roles.OPERATE),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        quoted_at = FleetState.current().quoted_at
        stale = quoted_at is not None and clock.now() - quoted_at > QUOTE_LIFETIME
        return pages.render(
            request, "admin/fleet/offers.html", title="Offers", ranked=offers.ranked(), quoted_at=quoted_at, stale=stale
        )


@require_POST
def refresh(request: HttpRequest) -> HttpResponseBase:
    with pages.refusals_shown(request):
        offers.refresh(force=True)
        messages.success(request, "The offers are fresh.")
    return pages.back(request)
