"""Faults known from other vast.ai tools, through the real watch and ledger, judged by the sandbox's own books."""

from dataclasses import replace

import pytest

from fleet import store
from fleet.controls import operations
from fleet.core.money import limits
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.worker import Phase
from fleet.ledger import actions
from fleet.models import Action, Instance
from fleet.sandbox.faults import ApiFault
from tests.fixtures.fleet import ANN

Status = Action.Status


def tracked():
    return {worker.instance_id for worker in store.load().workers}


def swamp(yard):
    yard.world.add_jobs(3000, waited_minutes=60)
    yard.wait(1)


def run_for(yard, minutes):
    for _ in range(minutes // 5):
        yard.wait(5)
        yard.run_planner()


@pytest.mark.parametrize(
    "fault",
    [
        ApiFault.LIST_410,
        ApiFault.LIST_500,
        ApiFault.LIST_HTML,
        ApiFault.LIST_SECOND_PAGE,
        ApiFault.LIST_EMPTY,
        ApiFault.KEY_REVOKED,
        ApiFault.VAST_DOWN,
        ApiFault.RATE_LIMIT_TEXT,
        ApiFault.RATE_LIMIT_JSON,
    ],
)
def test_a_listing_that_fails_is_not_taken_for_no_instances(yard, fault):
    yard.set(max_instances=2)
    ours = {yard.worker().instance_id for _ in range(2)}
    swamp(yard)
    yard.world.inject(fault)
    run_for(yard, 25)
    assert tracked() == ours == {instance.id for instance in yard.world.books.instances}


@pytest.mark.parametrize("fault", [ApiFault.CREATE_502, ApiFault.CREATE_NO_ANSWER, ApiFault.CREATE_SUCCESS_FALSE])
def test_a_create_that_rents_in_secret_is_sent_once_counted_and_found(yard, fault):
    yard.set(max_instances=1)
    swamp(yard)
    yard.world.inject(fault, 1)
    yard.world.inject(ApiFault.CREATE_UNLISTED, 1)
    [action] = yard.run_planner()
    assert action.status == Status.DOUBTFUL
    run_for(yard, 25)
    action.refresh_from_db()
    assert (action.status, yard.world.calls["create"]) == (Status.DONE, 1)
    assert tracked() == yard.world.instances.keys()


def test_a_new_instance_that_two_listings_lack_is_not_rented_again(yard):
    yard.set(max_instances=1)
    swamp(yard)
    yard.world.inject(ApiFault.CREATE_UNLISTED, 1)
    run_for(yard, 25)
    assert (yard.world.calls["create"], tracked()) == (1, yard.world.instances.keys())


def test_an_instance_that_turns_up_after_it_was_given_up_is_tracked_and_the_limit_restored(yard):
    yard.set(max_instances=1)
    swamp(yard)
    yard.world.inject(ApiFault.CREATE_502, 1)
    yard.world.inject(ApiFault.CREATE_APPEARS_LATE, 1)
    run_for(yard, 35)
    assert len(yard.world.books.instances) == 2
    run_for(yard, 15)
    assert len(yard.world.instances) == 1
    assert tracked() == yard.world.instances.keys()


def test_creates_that_rent_nothing_pause_launches_only_until_the_listings_settle_them(yard):
    swamp(yard)
    yard.world.inject(ApiFault.CREATE_502_NOT_RENTED)
    yard.run_planner()
    yard.world.clear()
    run_for(yard, 15)
    assert (yard.world.calls["create"], yard.world.instances) == (3, {})
    assert AlertKind.LAUNCHES_IN_DOUBT in yard.alerts()
    run_for(yard, 10)
    assert yard.world.instances
    assert Action.objects.filter(status=Status.FAILED).count() == 3


def test_two_instances_from_one_create_are_both_counted_and_both_released(yard):
    yard.world.inject(ApiFault.CREATE_TWICE, 1)
    yard.rent()
    yard.wait(5)
    assert limits.usd_per_hour(store.load()) == pytest.approx(yard.world.books.committed_usd_per_hour)
    operations.drain_all("ann")
    yard.wait(35)
    assert (len(yard.world.destroyed), yard.world.instances) == (2, {})


def test_an_instance_that_costs_more_than_its_offer_said_is_shed(yard):
    yard.set(max_offer_usd_per_hour=round(yard.best_offer().price.per_hour * 2, 2))
    yard.world.inject(ApiFault.CREATE_DEARER, 1)
    yard.rent()
    yard.wait(1)
    assert AlertKind.PRICE_ROSE in yard.alerts()
    yard.wait(2, every=1)
    assert (len(yard.world.destroyed), yard.world.instances) == (1, {})


@pytest.mark.parametrize(
    "fault", [ApiFault.DESTROY_KEY_REVOKED, ApiFault.KEY_REVOKED, ApiFault.DESTROY_500, ApiFault.DESTROY_IGNORED]
)
def test_a_destroy_that_did_nothing_is_not_recorded_as_done(yard, fault):
    instance = yard.worker()
    yard.world.inject(fault)
    action = operations.act_on(instance, StepKind.DESTROY, ANN)
    yard.wait(20)
    action.refresh_from_db()
    assert (action.status, tracked()) == (Status.DOUBTFUL, {instance.instance_id})
    yard.world.clear()
    yard.wait(1)
    assert (tracked(), yard.world.instances) == (set(), {})


def test_of_two_offers_that_share_gpus_only_one_is_rented(yard):
    yard.world.inject(ApiFault.CREATE_SHARES_GPUS)
    quotes = yard.world.search()
    one, other = next(
        (a, b) for a in quotes for b in quotes if a.id != b.id and set(a.host.gpu_ids) & set(b.host.gpu_ids)
    )
    yard.best_offer()
    # With search down, the cached offers are all there is to go by.
    yard.world.inject(ApiFault.SEARCH_500)
    launch = Step(kind=StepKind.LAUNCH, reason="test")
    first, second = (actions.submit(replace(launch, quote=quote), ANN) for quote in (one, other))
    assert (first.status, second.status, len(yard.world.instances)) == (Status.DONE, Status.REFUSED, 1)
    assert "shares GPUs" in second.outcome


def test_an_instance_stopped_in_the_console_does_not_bill_for_months(yard):
    instance = yard.worker()
    yard.world.stop(instance.instance_id)
    yard.wait(6)
    yard.wait(6 * 60, every=6 * 60)
    assert AlertKind.INSTANCE_STOPPED in yard.alerts()
    yard.wait(3 * 24 * 60, every=12 * 60)
    assert yard.world.instances == {}


def test_an_instance_destroyed_in_the_console_leaves_the_books_without_blame(yard):
    instance = yard.worker()
    yard.world.destroy(instance.instance_id)
    yard.wait(1)
    assert (Instance.objects.get().phase, store.load().bans) == (Phase.GONE, {})


@pytest.mark.parametrize("fault", [ApiFault.RATE_LIMIT_TEXT, ApiFault.RATE_LIMIT_JSON])
def test_a_brief_rate_limit_is_waited_out(yard, fault):
    instance = yard.worker()
    yard.world.inject(fault, 2)
    assert operations.act_on(instance, StepKind.DESTROY, ANN).status == Status.DONE
    assert yard.world.instances == {}


def test_a_spent_search_quota_is_asked_once_and_leaves_the_fleet_alone(yard):
    instance = yard.worker()
    swamp(yard)
    yard.wait(35)
    yard.world.inject(ApiFault.SEARCH_QUOTA)
    searches = yard.world.calls["search"]
    run_for(yard, 30)
    assert (yard.world.calls["search"] - searches, tracked()) == (1, {instance.instance_id})
    assert AlertKind.SEARCH_QUOTA in yard.alerts()


@pytest.mark.parametrize("fault", [fault for fault in ApiFault if fault.startswith("demand")])
def test_a_queue_that_cannot_be_read_is_not_taken_for_an_empty_one(yard, fault):
    yard.set(max_blind_minutes=30)
    instance = yard.worker()
    yard.world.inject(fault)
    for _ in range(2):
        yard.wait(15, every=15)
        assert yard.run_planner() == []
    assert (tracked(), store.load().demand) == ({instance.instance_id}, None)
    yard.wait(45, every=15)
    assert (yard.world.instances, store.load().bans) == ({}, {})


def test_running_out_of_credit_bans_nobody_and_destroys_nothing(yard):
    yard.worker()
    swamp(yard)
    yard.run_planner()
    yard.world.set_credit(0.01)
    for _ in range(8):
        yard.wait(15, every=15)
        yard.run_planner()
    assert (yard.world.destroyed, store.load().bans) == ([], {})
    assert AlertKind.CREDIT_LOW in yard.alerts()
