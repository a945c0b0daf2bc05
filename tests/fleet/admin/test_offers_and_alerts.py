from django.db.models import F

from fleet import alerts
from fleet.account import offers
from fleet.controls import operations
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.models import Alert, Offer
from tests.fixtures.pages import press, text_of

OFFERS = "/admin/fleet/offer/"


def test_offers_are_ranked_as_the_planner_ranks_them_with_why_one_is_excluded(yard, as_operator):
    assert "press Refresh" in text_of(as_operator.get(OFFERS))
    press(as_operator, f"{OFFERS}refresh/")
    operations.ban(yard.best_offer().host.machine_id, "ann", "Too loud.")
    page = text_of(as_operator.get(OFFERS))
    places = [page.index(f"offer {offer.quote.id},") for offer in offers.ranked()]
    assert len(places) > 10 and places == sorted(places)
    assert "is banned: Banned by ann. Too loud." in page


def test_an_offer_is_rented_at_no_more_than_the_price_that_was_shown(yard, as_operator):
    quote = yard.best_offer()
    url = f"/admin/do/rent/?offer_id={quote.id}"
    shown = as_operator.get(url).context["form"]["shown"].value()
    assert f"${quote.price.per_hour:.3f} an hour" in text_of(as_operator.get(url))
    Offer.objects.filter(id=quote.id).update(gpu_per_hour=F("gpu_per_hour") * 2)
    assert "has gone up" in press(as_operator, url, shown=shown)
    assert not yard.world.instances

    offers.refresh(force=True)
    assert "Rented as instance" in press(as_operator, url, shown=shown)
    assert "isn't among the current offers" in press(as_operator, url)


def test_open_alerts_come_first_and_are_acknowledged_singly_or_together(clock, as_operator):
    kinds = (AlertKind.WORK_LATE, AlertKind.CREDIT_LOW, AlertKind.PRICE_ROSE)
    late, credit, over = (alerts.raise_alert(Concern(kind=kind, text=f"About {kind}.")) for kind in kinds)
    alerts.resolve(AlertKind.PRICE_ROSE)
    assert list(as_operator.get("/admin/fleet/alert/").context["cl"].result_list) == [credit, late, over]

    press(as_operator, f"/admin/do/acknowledge/?alert_id={late.pk}")
    assert "by operator" in text_of(as_operator.get(f"/admin/fleet/alert/{late.pk}/change/"))
    asked = as_operator.post("/admin/fleet/alert/", {"action": "acknowledge", "_selected_action": [credit.pk, over.pk]})
    press(as_operator, asked.url)
    assert set(Alert.objects.filter(acknowledged_by="operator")) == {late, credit}
