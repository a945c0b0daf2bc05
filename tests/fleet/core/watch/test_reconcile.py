from dataclasses import replace

from fleet.core.guard import transitions
from fleet.core.values.alert_kinds import AlertKind, Severity
from fleet.core.values.market import Rental, RentalStatus
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Phase
from fleet.core.watch.observe import unlisted_ids
from tests.fleet.core.scene import Scene


def test_a_doubt_is_settled_by_its_label():
    scene = Scene()
    label = scene.request()
    scene.watch(10)
    instance_id = scene.list_rental(label)
    scene.watch()
    assert (scene[label].instance_id, scene[label].phase) == (instance_id, Phase.LOADING)


def test_a_doubt_ends_after_three_listings_over_fifteen_minutes_and_costs_nothing():
    scene = Scene()
    label = scene.request()
    scene.watch(15, every=1)
    assert scene[label]
    scene.watch(1)
    assert scene.gone[label].instance_id is None
    assert not scene.costs and not scene.snapshot.bans and not scene.snapshot.health.attempts


def test_time_alone_does_not_end_a_doubt():
    scene = Scene()
    label = scene.request()
    scene.watch()
    scene.vast_up = False
    scene.watch(120)
    scene.vast_up = True
    scene.watch()
    assert scene[label].in_doubt


def test_an_instance_that_appears_after_its_doubt_ended_is_tracked_and_billed_from_its_start():
    scene = Scene()
    label = scene.request()
    scene.list_rental(label, RentalStatus.RUNNING)
    rental = replace(scene.rentals.pop(label), started_at=scene.now)
    scene.watch(25)
    assert label in scene.gone
    scene.rentals[label] = rental
    scene.watch(5 + 30)
    assert (scene[label].name, round(scene[label].spent_usd, 2)) == (label, 1.0)


def test_a_launch_released_while_in_doubt_is_destroyed_when_it_appears():
    scene = Scene()
    label = scene.request()
    scene.apply(transitions.released, label)
    scene.watch()
    assert scene.steps() == {}
    scene.list_rental(label)
    scene.watch()
    assert scene.steps() == {label: StepKind.DESTROY}


def test_a_released_launch_that_turns_up_after_its_doubt_ended_is_still_released():
    scene = Scene()
    label = scene.request()
    scene.list_rental(label)
    rental = scene.rentals.pop(label)
    scene.apply(transitions.released, label)
    scene.watch(25)
    assert label in scene.gone
    scene.rentals[label] = rental
    scene.watch(10)
    assert scene.steps() == {label: StepKind.DESTROY}


def test_a_second_instance_under_one_label_becomes_a_worker_of_its_own():
    scene = Scene()
    label = scene.request()
    scene.list_rental(label)
    scene.rentals["twin"] = replace(scene.rentals[label], id=777)
    scene.watch(10)
    assert [(w.label, w.instance_id) for w in scene.snapshot.workers] == [(label, 101), ("vast-777", 777)]


def test_other_peoples_instances_are_ignored():
    scene = Scene()
    scene.rentals = {label: Rental(id=number, label=label) for number, label in enumerate(["", "mine", "x-fw-1"])}
    scene.watch()
    assert scene.snapshot.workers == ()


def test_an_instance_is_gone_only_when_vast_says_so():
    scene = Scene()
    [label] = scene.working(1.0)
    instance_id = scene.rentals.pop(label).id
    scene.watch(300)
    assert unlisted_ids(scene.snapshot, scene.rentals.values()) == (instance_id,)
    scene.watch(vanished=[instance_id])
    assert scene.gone[label].phase is Phase.GONE
    assert not scene.snapshot.bans


def test_a_new_instance_that_no_listing_has_shown_is_released_after_fifteen_minutes_and_counted_for_an_hour():
    scene = Scene()
    label = scene.rent()
    instance_id = scene.rentals.pop(label).id
    scene.watch(10, vanished=[instance_id])
    assert scene[label].phase is Phase.LOADING
    scene.watch(vanished=[instance_id])
    assert scene[label].phase is Phase.DRAINING
    scene.watch(45, vanished=[instance_id])
    assert label in scene.gone


def test_a_destroyed_instance_comes_back_only_if_it_is_still_listed_much_later():
    scene = Scene()
    [label] = scene.working(1.0)
    rental = scene.rentals[label]
    scene.destroy(label)
    scene.rentals[label] = rental
    scene.watch(10)
    assert scene[label] is None
    scene.watch(10)
    assert scene[label].instance_id == rental.id


def test_an_instance_stopped_in_the_console_raises_an_alert_and_is_destroyed_after_three_days():
    scene = Scene()
    [label] = scene.working(1.0, disk=0.05)
    scene.show(label, status=RentalStatus.STOPPED)
    scene.watch()
    assert "$1.20 a day" in scene.alerts()[AlertKind.INSTANCE_STOPPED].text
    scene.watch(71 * 60, every=15)
    assert scene.steps() == {}
    assert scene.alerts()[AlertKind.INSTANCE_STOPPED].severity is Severity.CRITICAL
    scene.watch(60)
    assert scene.steps() == {label: StepKind.DESTROY}


def test_a_stopped_instance_is_kept_while_there_is_no_credit():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.credit = 0
    scene.show(label, status=RentalStatus.STOPPED)
    scene.watch(100 * 60, every=15)
    assert scene.steps() == {}


def test_a_lagging_listing_undoes_neither_a_stop_nor_a_start():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.apply(transitions.stopped, label)
    scene.watch(1, started_ago=2)
    scene.watch(1)
    assert scene[label].phase is Phase.STOPPED
    scene.show(label, status=RentalStatus.STOPPED)
    scene.watch(30)
    scene.apply(transitions.started, label)
    scene.watch(1)
    assert scene[label].phase is Phase.LOADING
    scene.watch(5)
    assert scene[label].phase is Phase.STOPPED


def test_an_instance_started_in_the_console_boots_again():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.show(label, status=RentalStatus.STOPPED)
    del scene.queue[label], scene.rates[label]
    scene.watch()
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(1)
    assert scene[label].phase is Phase.WARMING


def test_an_adopted_instance_is_matched_by_name_and_its_earlier_jobs_are_not_counted():
    scene = Scene()
    [other] = scene.working(1.0)
    scene.queue["prover-7"] = replace(scene.queue[other], name="prover-7", completed=5000)
    label = scene.adopt("prover-7")
    scene.watch()
    scene.report("prover-7", completed=5004)
    scene.watch()
    assert (scene[label].unmatched, scene[label].jobs) == (False, 4)
    assert AlertKind.WORKER_UNMATCHED not in scene.alerts()


def test_an_adopted_instance_mapped_to_a_wrong_name_is_unmatched_again():
    scene = Scene()
    [other] = scene.working(1.0)
    scene.queue["prover-7"] = replace(scene.queue[other], name="prover-7")
    label = scene.adopt("prover-7")
    scene.watch()
    scene.put(transitions.renamed(scene[label], "prover-77"))
    scene.watch(120)
    assert (scene[label].unmatched, scene.steps()) == (True, {})


def test_an_unmatched_instance_is_never_removed_automatically():
    scene = Scene(max_instances=1, max_usd_per_hour=0.1, max_usd_per_day=1, max_offer_usd_per_hour=0.1)
    labels = [scene.adopt(name) for name in ("", "misspelt", "misspelt too")]
    scene.show(labels[0], status=RentalStatus.EXITED)
    scene.show(labels[1], status=RentalStatus.STOPPED)
    scene.watch(80 * 60, every=15)
    assert scene.steps() == {}
    assert scene.alerts()[AlertKind.BUDGET_REACHED].severity is Severity.CRITICAL
    scene.queue_up = False
    scene.watch(240)
    assert scene.steps() == {}
    assert AlertKind.WORKER_UNMATCHED in scene.alerts()
