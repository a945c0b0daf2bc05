from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern
from django.views.decorators.http import require_POST

from fleet import clock, roles
from fleet.account import offers
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.controls import operations
from fleet.core.values.market import QUOTE_LIFETIME, Quote
from fleet.errors import FleetError
from fleet.ledger.proposals import PRICE_TOLERANCE
from fleet.models import FleetState, Offer, Policy
from fleet.templatetags.display import usd


class RentForm(pages.ReasonForm):
    shown_price = forms.FloatField(widget=forms.HiddenInput, required=False)


@admin.register(Offer)
class OfferAdmin(RoleAdmin):
    def routes(self) -> list[URLPattern]:
        return [
            self.route("refresh/", refresh, "refresh", roles.OPERATE),
            self.route("<int:pk>/rent/", rent, "rent", roles.OPERATE),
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


def rent(request: HttpRequest, pk: int) -> HttpResponseBase:
    with pages.refusals_shown(request):
        may_bid = "bid" in request.GET
        quote = offers.cached(pk, may_bid=may_bid)
        form = RentForm(pages.posted(request), initial={"shown_price": quote.price.per_hour})
        if not form.is_valid():
            return _ask_to_rent(request, quote, form)
        if quote.price.per_hour > (form.cleaned_data["shown_price"] or quote.price.per_hour) * PRICE_TOLERANCE:
            raise FleetError(f"Offer {pk} has gone up to {usd(quote.price.per_hour, 3)}/h, so it wasn't rented.")
        actor, reason = pages.actor_of(request), form.cleaned_data["reason"]
        pages.report(request, operations.rent(pk, actor, reason, may_bid=may_bid))
    return pages.back(request)


def _ask_to_rent(request: HttpRequest, quote: Quote, form: RentForm) -> HttpResponseBase:
    download = Policy.current().download_gb * quote.price.download_per_gb
    risk = " Another renter can evict it without notice, which kills the job in hand." * quote.price.is_bid
    return pages.confirmation(
        request,
        title=f"{'Bid for' if quote.price.is_bid else 'Rent'} offer {quote.id}",
        consequence=(
            f"It bills {usd(quote.price.per_hour, 3)} an hour until it is released, and about {usd(download)} for its "
            f"download.{risk} Policy's limits apply. "
            "In auto mode the planner releases it if the work doesn't need it."
        ),
        items=[f"{quote.host.num_gpus} \N{MULTIPLICATION SIGN} {quote.host.gpu_name}, {quote.host.location}"],
        form=form,
        button="Bid" if quote.price.is_bid else "Rent",
    )
