"""Instances that bill while nothing would release them: idle ones in observe, and those of a lost data folder."""

from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.urls import reverse
from playwright.sync_api import expect

from fleet import operations
from fleet.account import adoption
from fleet.ledger.actors import person
from fleet.models import Instance
from fleet.sandbox.timers import ScheduledJob
from tests.fixtures.fleet import Yard

EARLIER = ("fw-0a1b2c-11111111", "fw-0a1b2c-22222222")


@pytest.mark.parametrize("mode", ["observe", "paused"])
@pytest.mark.parametrize("lists_workers", [True, False])
def test_idle_workers_that_nothing_releases_are_an_alert_until_they_work(db, make_world, clock, mode, lists_workers):
    yard = Yard(make_world(lists_workers=lists_workers), clock)
    yard.set(download_gb=0, warmup_minutes=1)
    usd = yard.worker().price.per_hour + yard.worker().price.per_hour
    yard.set(mode=mode)
    yard.wait(20)
    assert "workers_idle" not in yard.alerts()

    yard.wait(30)
    assert f"2 workers have had no work for over half an hour, at ${usd:.2f}" in yard.alerts()["workers_idle"].text

    yard.world.add_jobs(500)
    yard.wait(5)
    assert "workers_idle" not in yard.alerts()


@pytest.mark.parametrize("policy", [{"mode": "auto"}, {"mode": "observe", "min_instances": 1}])
def test_an_idle_worker_that_is_managed_or_wanted_is_no_alert(yard, policy):
    yard.worker()
    yard.set(**policy)
    yard.wait(60, every=10)
    assert "workers_idle" not in yard.alerts()


@pytest.fixture
def after_the_loss(yard):
    """Returns the ids of two earlier workers, which have timers. The account also has an instance rented by hand."""
    earlier = [yard.world.rent_by_hand(label, name=label) for label in EARLIER]
    for instance_id in earlier:
        fires_at = yard.clock.now().replace(minute=0) + timedelta(hours=2)
        yard.world.schedule(ScheduledJob.destroying(instance_id, fires_at))
    yard.world.rent_by_hand("fw-my-own", name="mine")
    yard.wait(1)
    return earlier


def adopted():
    return list(Instance.objects.filter(owner="adopted").order_by("instance_id").values_list("name", flat=True))


def test_earlier_workers_are_named_and_a_command_adopts_just_those(yard, after_the_loss):
    assert "instances: {}, {}. They bill".format(*after_the_loss) in yard.alerts()["earlier_workers"].text
    assert len(yard.world.scheduled) == 2  # they aren't ours to touch yet

    call_command("adopt", "--earlier", stdout=StringIO())
    yard.wait(1)

    assert adopted() == list(EARLIER)
    assert not yard.world.scheduled and not yard.alerts()
    with pytest.raises(CommandError, match="no instance that an earlier installation rented"):
        call_command("adopt", "--earlier")


def test_no_drain_says_that_nothing_bills_while_earlier_workers_do(yard, after_the_loss):
    yard.worker()
    with pytest.raises(CommandError) as failure:
        call_command("drain_all", "--sandbox", stdout=StringIO())
    on_the_site = operations.perform(operations.read("drain_all", {}), person("ann"))

    for said in (str(failure.value), on_the_site.text):
        assert "earlier installation rented still bill (2)" in said and "Nothing of ours" not in said
    assert "fleet_drained" not in yard.alerts()

    call_command("adopt", "--earlier", stdout=StringIO())
    call_command("drain_all", "--sandbox", stdout=StringIO())
    assert not yard.world.instances.keys() & after_the_loss


def test_the_alerts_page_offers_to_adopt_them(page_as, yard, after_the_loss):
    page = page_as("operator", reverse("admin:fleet_alert_change", args=[yard.alerts()["earlier_workers"].id]))
    page.get_by_role("link", name="Adopt these instances").click()
    page.get_by_role("button", name="Adopt").click()
    expect(page.get_by_text("is adopted").first).to_be_visible()
    assert adopted() == list(EARLIER)


def test_an_installation_that_goes_on_renting_is_not_an_earlier_one(yard, after_the_loss):
    yard.wait(90, every=90)
    yard.world.rent_by_hand("fw-0a1b2c-33333333")
    yard.wait(1)
    assert not adoption.earlier_workers() and "earlier_workers" not in yard.alerts()
