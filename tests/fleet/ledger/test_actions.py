from dataclasses import replace
from datetime import timedelta

import pytest

from fleet import store
from fleet.controls import operations
from fleet.core.values.steps import ActorKind, Step, StepKind
from fleet.errors import FleetError
from fleet.ledger import actions, executors, planning
from fleet.ledger.actors import Actor
from fleet.models import Action, Instance, Offer, Policy
from fleet.sandbox.faults import ApiFault
from fleet.store import leases
from fleet.vast.client import VastClient
from fleet.vast.errors import NoCredit, VastError
from tests.fixtures.fleet import ANN, PLANNER


def launch(quote):
    return Step(kind=StepKind.LAUNCH, quote=quote, reason="for the test")


def intend(step, actor):
    """What a process leaves behind when it dies between recording and sending."""
    with store.locked():
        return actions.admit(store.load(), [step], actor)[0]


def test_a_launch_rents_under_a_label_of_this_installation(yard):
    action = yard.rent()

    [rental] = yard.world.rentals()
    assert (action.status, action.author) == ("done", "ann")
    assert (rental.id, rental.label) == (action.instance.instance_id, action.instance.label)
    assert rental.label.startswith(store.load().label_prefix)
    assert Offer.objects.get(id=action.offer_id).position is None


def test_a_refusal_is_recorded_and_rents_nothing(yard):
    quote = yard.best_offer()
    yard.set(max_usd_per_hour="0.01")

    action = actions.submit(launch(quote), ANN)

    assert action.status == "refused"
    assert "max_usd_per_hour" in action.outcome
    assert not yard.world.rentals()
    assert not Instance.objects.exists()


def test_observe_records_the_planners_launch_and_sends_a_persons(yard):
    yard.set(mode="observe")

    assert actions.submit(launch(yard.best_offer()), PLANNER).status == "observed"
    assert not yard.world.rentals()
    assert yard.rent().status == "done"


def test_an_offer_that_became_much_dearer_is_not_rented(yard):
    quote = yard.best_offer()
    as_remembered = replace(quote, price=replace(quote.price, gpu_per_hour=quote.price.gpu_per_hour / 2))

    action = actions.submit(launch(as_remembered), PLANNER)

    assert action.status == "refused"
    assert "gone up" in action.outcome


def test_an_offer_that_somebody_took_is_refused_and_leaves_the_cache(yard):
    quote = yard.best_offer()
    yard.world.create(quote.id, "a stranger's", disk_gb=150)

    assert "is gone" in actions.submit(launch(quote), ANN).outcome
    with pytest.raises(FleetError, match="isn't among the current offers"):
        operations.rent(quote.id, ANN)


def test_a_fresh_price_serves_when_search_fails_but_a_stale_one_does_not(yard):
    first = yard.best_offer()
    yard.world.inject(ApiFault.SEARCH_500)
    assert actions.submit(launch(first), ANN).status == "done"

    second = Offer.objects.exclude(position=None).exclude(machine_id=first.host.machine_id).first().quote
    yard.wait(11)
    assert "can't be checked" in actions.submit(launch(second), ANN).outcome


def test_nothing_is_rented_without_an_image(yard):
    yard.set(mode="observe", image="")

    assert "no image" in yard.rent().outcome
    assert not yard.world.rentals()


def test_a_key_that_the_worker_settings_turn_out_to_hold_stops_launches_but_no_cut(yard, settings):
    yard.set(environment="KEY=sk-shared-12345678")
    yard.worker()
    settings.OPENAI_API_KEY = "sk-shared-12345678"

    assert "OPENAI_API_KEY" in yard.rent().outcome
    yard.set(max_usd_per_day=1)
    assert [action.status for action in operations.drain_all("ann")] == ["done"]
    with pytest.raises(FleetError, match="OPENAI_API_KEY"):
        yard.set(environment="OTHER=sk-shared-12345678")


@pytest.mark.parametrize(("refusal", "offers_tried"), [(VastError, 2), (NoCredit, 1)])
def test_a_refused_create_makes_way_for_the_next_offer_unless_the_account_is_at_fault(
    yard, monkeypatch, refusal, offers_tried
):
    def refuse(*_):
        raise refusal("vast.ai answered 400.")

    monkeypatch.setattr(VastClient, "create", refuse)
    yard.set(min_instances=1)

    assert len({action.offer_id for _ in range(2) for action in yard.run_planner()}) == offers_tried


def test_no_step_of_a_plan_is_begun_after_its_deadline(yard, monkeypatch):
    def create_slowly(*arguments, create=VastClient.create):
        yard.clock.advance(seconds=20)
        return create(*arguments)

    monkeypatch.setattr(VastClient, "create", create_slowly)
    yard.set(min_instances=3)

    applied = planning.plan_and_apply(PLANNER, until=yard.clock.now() + timedelta(seconds=10)).actions

    assert len(applied) == yard.world.calls["create"] == 1


def test_a_run_makes_only_its_share_of_launches(yard):
    yard.set(max_launches_per_run=1)
    run = replace(PLANNER, run_id=7)

    statuses = [actions.submit(launch(yard.best_offer()), actor).status for actor in (run, run, replace(run, run_id=8))]

    assert statuses == ["done", "refused", "done"]


def test_a_create_is_sent_once_however_many_try(yard):
    action = intend(launch(yard.best_offer()), ANN)
    yard.world.inject(ApiFault.CREATE_502_NOT_RENTED)

    executors.send(action, ANN)
    executors.send(action, ANN)
    executors.send(Action.objects.get(), ANN)

    assert yard.world.calls["create"] == 1


def test_an_intent_that_was_never_sent_is_dropped_and_cannot_be_sent_later(yard):
    action = intend(launch(yard.best_offer()), ANN)

    yard.wait(5)

    assert executors.send(action, ANN).status == "failed"
    assert not store.load().workers
    assert "create" not in yard.world.calls


def test_a_holder_that_slept_past_its_lease_can_neither_record_nor_send(yard):
    with leases.held("run", timedelta(minutes=1)) as lease:
        sleeper = Actor(kind=ActorKind.PLANNER, lease=lease)
        step = launch(yard.best_offer())
        action = intend(step, sleeper)
        yard.clock.advance(minutes=2)

        with pytest.raises(leases.LeaseLost):
            executors.send(action, sleeper)
        with pytest.raises(leases.LeaseLost):
            actions.submit(step, sleeper)

    assert not yard.world.rentals()


def test_a_release_drains_then_destroys_and_loses_no_job(yard):
    yard.world.add_jobs(200)
    instance = yard.worker()

    action = operations.act_on(instance, StepKind.RELEASE, ANN)
    assert (action.status, action.instance.phase) == ("done", "draining")
    yard.wait(10, every=1)

    assert not yard.world.rentals()
    assert yard.world.books.jobs_lost == 0
    assert instance.actions.get(kind="destroy").status == "done"


def test_a_drain_that_the_queue_missed_is_asked_for_again(yard):
    yard.world.add_jobs(200)
    instance = yard.worker()
    yard.world.inject(ApiFault.DEMAND_DOWN)
    action = operations.act_on(instance, StepKind.RELEASE, ANN)
    assert action.status == "doubtful"

    yard.world.clear()
    yard.wait(1)

    action.refresh_from_db()
    assert (action.status, action.attempts) == ("done", 2)


@pytest.mark.parametrize("fault", [ApiFault.DESTROY_500, ApiFault.DESTROY_KEY_REVOKED, ApiFault.DESTROY_IGNORED])
def test_a_failing_destroy_is_one_open_action_until_vast_confirms(yard, fault):
    instance = yard.worker()
    yard.world.inject(fault)
    operations.act_on(instance, StepKind.DESTROY, ANN)

    yard.wait(10)
    assert instance.actions.get(kind="destroy").status == "doubtful"
    assert yard.alerts()["destroy_failing"].severity == "critical"

    yard.world.clear()
    yard.wait(2, every=1)
    assert instance.actions.get(kind="destroy").status == "done"
    assert not yard.world.rentals()
    assert "destroy_failing" not in yard.alerts()


def test_a_person_stops_and_starts_an_instance(yard):
    instance = yard.worker()

    assert operations.act_on(instance, StepKind.STOP, ANN).instance.phase == "stopped"
    yard.wait(2, every=1)
    assert yard.world.rentals()[0].status == "stopped"

    assert operations.act_on(instance, StepKind.START, ANN).status == "done"
    yard.wait(5, every=1)
    assert yard.world.rentals()[0].status == "running"


def test_a_release_that_overtakes_a_stop_stands(yard, monkeypatch):
    def stop_slowly(client, instance_id, stop=VastClient.stop):
        operations.drain_all("bob")
        stop(client, instance_id)

    monkeypatch.setattr(VastClient, "stop", stop_slowly)
    operations.act_on(yard.worker(), StepKind.STOP, ANN)
    yard.wait(5)

    assert not yard.world.rentals()


def test_in_observe_the_watch_only_alerts(yard):
    yard.worker()
    yard.set(mode="observe", max_instances=0)

    yard.wait(30)

    assert "budget_reached" in yard.alerts()
    assert not Action.objects.filter(actor="watch")
    assert yard.world.rentals()


def test_drain_all_pauses_and_empties_the_fleet_even_if_the_queue_is_down(yard):
    yard.world.add_jobs(500)
    yard.worker()
    operations.act_on(yard.worker(), StepKind.STOP, ANN)
    yard.rent()
    stranger = yard.world.rent_by_hand("somebody else's")
    yard.world.inject(ApiFault.DEMAND_DOWN)

    assert len(operations.drain_all("ann")) == 3
    yard.wait(40)

    assert Policy.current().mode == "paused"
    assert [rental.id for rental in yard.world.rentals()] == [stranger]


def test_a_trial_is_rented_in_observe_and_followed_to_its_first_job(yard):
    yard.set(mode="observe")
    yard.world.add_jobs(50)

    action = operations.try_one_worker("ann")
    with pytest.raises(FleetError, match="already on trial"):
        operations.try_one_worker("ann")
    yard.wait(150)

    assert yard.alerts()["trial_ended"].severity == "info"
    assert "Finished its first job." in [event.text for event in action.instance.events.all()]
    assert not yard.world.rentals()


def test_a_rollout_replaces_the_old_workers(yard):
    yard.set(min_instances=1)
    old = yard.worker()
    with pytest.raises(FleetError, match="already runs"):
        operations.start_rollout()
    yard.set(image="sandbox/prover:2")

    assert operations.start_rollout() == 1
    for _ in range(16):
        yard.world.add_jobs(6)
        yard.run_planner()
        yard.wait(10)

    versions = {instance.version for instance in Instance.objects.live()}
    assert versions == {Policy.current().worker_version} != {old.version}
    assert store.load().rollout is None
