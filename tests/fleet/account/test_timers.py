"""A dead server's workers end by their timers at vast.ai, and no other worker does."""

from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.urls import reverse

from fleet import store
from fleet.account import adoption, connections, timers
from fleet.account.connections import SharedPacer
from fleet.checkin import tokens
from fleet.controls import operations, rules
from fleet.core.guard import transitions
from fleet.core.values.market import Rental
from fleet.core.values.spend import spent_today
from fleet.core.values.steps import StepKind
from fleet.errors import StorageFailing
from fleet.models import Action, Alert, Instance, Machine, Pace, Rule
from fleet.sandbox import adapter
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from fleet.sandbox.timers import ScheduledJob
from fleet.sandbox.wire import vast
from fleet.sandbox.wire.http import reply
from fleet.vast.client import VastClient
from fleet.vast.errors import VastError
from fleet.watch import cycle, readings, watch
from tests.fixtures.fleet import ANN, Yard
from tests.fleet.watch.test_clock_steps import vast_tells_the_time, wrong_by  # noqa: F401
from tests.fleet.watch.test_storage_failure import no_writes

HOUR = timedelta(hours=1)


def dead_for(yard, **span):
    yard.clock.advance(**span)
    yard.world.advance(yard.clock.now())


def hours_left(yard, instance):
    at = yard.world.timer_of(instance.instance_id)
    return at and (at - yard.clock.now()) / HOUR


def lives(yard, instance):
    yard.world.advance(yard.clock.now())
    return instance.instance_id in yard.world.instances


def keep(yard, instance, **span):
    return rules.add(Rule(kind="keep", vast_id=instance.instance_id, ends_at=yard.clock.now() + timedelta(**span)), ANN)


def check_in(client, instance):
    headers = {"Authorization": f"Bearer {tokens.issue(instance.label)}"}
    return client.post("/checkin/", "{}", "application/json", headers=headers).json()["may_destroy_itself"]


@pytest.fixture
def paced(monkeypatch):
    """Calls take their turns, as on a live account."""

    def client():
        return VastClient(adapter.VAST_ORIGIN, adapter.KEY, session=adapter.session(), pacer=SharedPacer())

    monkeypatch.setattr(connections, "vast", client)


@pytest.mark.parametrize("hours", [3, 23])
@pytest.mark.parametrize("minute", [0, 1, 59])
def test_a_worker_ends_in_time_though_the_server_dies_right_after_its_launch(yard, hours, minute):
    yard.set(max_unattended_hours=hours)
    yard.wait(60 - yard.clock.now().minute + minute, every=30)
    instance = yard.rent().instance

    dead_for(yard, hours=hours - 1)
    assert lives(yard, instance)
    dead_for(yard, hours=1)
    assert not lives(yard, instance)


def test_a_bid_that_is_outbid_and_a_worker_that_never_loads_end_too(yard):
    outbid = yard.worker(bid=True)
    yard.world.bad_images.add("sandbox/prover:1")
    yard.rent()
    yard.world.evict(outbid.instance_id)
    yard.wait(2, every=2)
    assert [worker.phase for worker in store.load().workers] == ["outbid", "loading"]

    dead_for(yard, hours=3)

    assert [instance.ended_by for instance in yard.world.books.instances] == ["timer", "timer"]


@pytest.mark.parametrize(("mode", "hours"), [("observe", 26), ("paused", 4)])
def test_a_living_server_moves_the_timer_once_an_hour_in_any_mode(yard, mode, hours):
    instance = yard.worker()
    yard.set(mode=mode)
    for _ in range(hours):
        yard.wait(60, every=60)
        assert 2 < hours_left(yard, instance) <= 3
    assert (yard.world.calls["set_timer"], yard.world.calls["move_timer"]) == (1, hours)
    assert Instance.objects.get().worker.tally.timer_at == yard.world.timer_of(instance.instance_id)


def test_an_hours_outage_from_the_worst_moment_ends_nothing(yard):
    instance = yard.worker()
    yard.wait(59 - yard.clock.now().minute, every=59)
    yard.world.inject(ApiFault.VAST_DOWN)
    yard.wait(70, every=10)
    assert "will destroy it from" in yard.alerts()["timer_failing"].text

    yard.world.clear()
    yard.wait(1)

    assert hours_left(yard, instance) > 2 and "timer_failing" not in yard.alerts()


@pytest.mark.parametrize("hours", [-600, -2.5, -1, 0.5, 21, 21.5, 12_000])
def test_timers_go_by_vast_ais_clock(vast_tells_the_time, yard, wrong_by, hours):  # noqa: F811
    instance = yard.worker()
    with wrong_by(hours * HOUR):
        for _ in range(5):
            yard.clock.advance(minutes=50)
            watch()
            assert 2 < hours_left(yard, instance) <= 3


@pytest.mark.parametrize("fault", [ApiFault.TIMER_MOVE_IGNORED, ApiFault.TIMER_MOVE_500])
def test_a_timer_that_vast_ai_does_not_move_is_replaced(yard, fault):
    instance = yard.worker()
    yard.world.inject(fault)
    yard.wait(300, every=30)
    assert 2 < hours_left(yard, instance) <= 3
    assert Alert.objects.get(kind="timer_failing").resolved_at is None

    yard.world.clear()
    yard.wait(60, every=30)
    assert "timer_failing" not in yard.alerts()


def test_a_timer_that_would_fire_early_is_removed_at_once(yard):
    yard.world.inject(ApiFault.TIMER_SET_HOURLY)
    instance = yard.rent().instance
    assert hours_left(yard, instance) is None
    assert "would go on billing if this server died" in yard.alerts()["timer_failing"].text


def test_timers_that_cannot_be_read_back_are_removed_before_they_fire(yard):
    instance = yard.worker()
    yard.world.inject(ApiFault.TIMER_LIST_500)
    yard.wait(300, every=20)
    assert lives(yard, instance) and "No timer can be set" in yard.alerts()["timer_failing"].text


@pytest.mark.parametrize("fault", [ApiFault.TIMERS_FORBIDDEN, ApiFault.TIMERS_SLOW])
def test_failing_timers_are_told_of_at_once_and_hold_nothing_up(yard, paced, fault):
    yard.world.inject(fault)
    yard.best_offer()
    dead_for(yard, seconds=10)
    began = yard.clock.now()
    action = yard.rent()
    assert action.status == Action.Status.DONE and yard.clock.now() - began < timedelta(seconds=4.5)
    assert str(action.instance.instance_id) in yard.alerts()["timer_failing"].text

    yard.set(max_instances=0)
    yard.wait(3, every=1)
    assert not yard.world.instances and "timer_failing" not in yard.alerts()


def test_a_timer_that_somebody_deleted_or_that_has_expired_is_set_again(yard):
    first = yard.worker()
    second = yard.worker()
    del yard.world.scheduled[1]
    yard.world.scheduled[2].end_time = yard.clock.now().timestamp()
    yard.wait(1)
    assert hours_left(yard, first) > 2 and hours_left(yard, second) > 2


def test_timers_are_moved_while_the_watch_keeps_failing(yard, monkeypatch):
    instance = yard.worker()
    monkeypatch.setattr(readings, "read", lambda renew_lease: 1 / 0)
    for _ in range(5):
        yard.clock.advance(hours=1)
        with pytest.raises(ZeroDivisionError):
            watch()
    assert lives(yard, instance)


def test_timers_are_moved_while_the_database_takes_no_writes(transactional_db, world, clock, paced):
    yard = Yard(world, clock)
    instance = yard.worker()
    with no_writes():
        for _ in range(5):
            clock.advance(hours=1)
            with pytest.raises(StorageFailing):
                watch()
    assert hours_left(yard, instance) > 2


def test_two_servers_that_set_one_timer_at_once_agree(yard, monkeypatch):
    instance = yard.worker()
    yard.world.scheduled.clear()

    def while_the_other_sets_it(self, instance_id, due, set_timer=VastClient.set_timer):
        set_timer(self, instance_id, due - HOUR)
        return set_timer(self, instance_id, due)

    monkeypatch.setattr(VastClient, "set_timer", while_the_other_sets_it)
    yard.wait(1)

    assert len(yard.world.scheduled) == 1 and hours_left(yard, instance) > 2 and not yard.alerts()


def test_a_stop_that_comes_during_a_round_leaves_no_timer(yard, monkeypatch):
    instance = yard.worker()
    yard.world.scheduled.clear()

    def while_a_person_stops_it(self, instance_id, due, set_timer=VastClient.set_timer):
        operations.act_on(instance, StepKind.STOP, ANN)
        return set_timer(self, instance_id, due)

    monkeypatch.setattr(VastClient, "set_timer", while_a_person_stops_it)
    yard.wait(1)

    assert not yard.world.scheduled


def test_a_stopped_worker_has_no_timer_until_it_is_started(yard, client):
    instance = yard.worker()
    assert check_in(client, instance)
    operations.act_on(instance, StepKind.STOP, ANN)
    assert not check_in(client, instance)
    dead_for(yard, hours=3)
    watch()

    operations.act_on(instance, StepKind.START, ANN)

    assert 2 < hours_left(yard, instance) <= 3


def test_a_worker_that_is_stopped_in_the_console_loses_its_timer(yard):
    instance = yard.worker()
    yard.world.stop(instance.instance_id)
    yard.wait(6, every=3)
    assert hours_left(yard, instance) is None


@pytest.mark.parametrize(("hours", "ends_within"), [(1, 3), (5, 6), (21, 22), (23, None), (100, None)])
def test_a_kept_worker_lasts_as_long_as_its_rule(yard, client, django_capture_on_commit_callbacks, hours, ends_within):
    instance = yard.worker()
    with django_capture_on_commit_callbacks(execute=True):
        keep(yard, instance, hours=hours)
    assert not check_in(client, instance)

    dead_for(yard, hours=hours)
    assert lives(yard, instance)
    dead_for(yard, hours=(ends_within or 200) - hours)
    assert lives(yard, instance) == (ends_within is None)


def test_a_worker_whose_rule_is_ended_gets_its_timer_back(yard, client):
    instance = yard.worker()
    rule = keep(yard, instance, hours=10)
    yard.wait(1)
    rules.end(rule.id, ANN)
    yard.wait(1)
    assert hours_left(yard, instance) <= 3 and check_in(client, instance)


def test_emptying_the_setting_removes_our_timers_and_nobody_elses(yard, client, django_capture_on_commit_callbacks):
    instance = yard.worker()
    theirs = yard.world.rent_by_hand("theirs", name="theirs")
    adopted = yard.world.rent_by_hand("by hand", name="by-hand")
    yard.wait(1)
    adoption.adopt(adoption.foreign().get(instance_id=adopted), "by-hand")
    yard.wait(1)
    assert yard.world.timer_of(adopted) is None
    for instance_id in (theirs, adopted):
        yard.world.schedule(ScheduledJob.destroying(instance_id, yard.world.timer_of(instance.instance_id)))

    with django_capture_on_commit_callbacks(execute=True):
        yard.set(max_unattended_hours=None)

    assert set(yard.world.scheduled) == {theirs, adopted} and not check_in(client, instance)


@pytest.mark.parametrize(("fault", "told"), [(None, "No worker has a timer"), ("vast_down", "still to be removed: 1")])
def test_whoever_empties_the_setting_is_told_whether_timers_are_left(transactional_db, world, clock, fault, told):
    Yard(world, clock).worker()
    if fault:
        world.inject(ApiFault(fault))
    said = StringIO()
    call_command("policy", "max_unattended_hours=", stdout=said, stderr=said)
    assert told in said.getvalue() and bool(world.scheduled) == bool(fault)


def test_the_timer_of_a_destroyed_worker_is_removed_and_an_idle_account_is_not_asked(yard):
    operations.act_on(yard.worker(), StepKind.DESTROY, ANN)
    yard.wait(1)
    assert not yard.world.scheduled
    listings = yard.world.calls["timers"]
    yard.wait(25 * 60, every=25 * 60)
    assert yard.world.calls["timers"] == listings


def test_a_server_that_returns_says_what_ended_bills_only_until_then_and_blames_nobody(yard, monkeypatch):
    yard.world.add_jobs(5000)
    instances = [yard.worker() for _ in range(3)]
    yard.rent()
    fired_at = yard.world.timer_of(instances[0].instance_id)
    dead_for(yard, hours=20)
    # As with many instances, vast.ai's word on each takes several watches.
    monkeypatch.setattr(readings, "ASKING_TIME", timedelta(seconds=-1))
    yard.wait(2, every=1)
    monkeypatch.undo()
    yard.wait(1)

    alert = Alert.objects.get(kind="workers_ended")
    assert all(str(instance.id) in alert.text for instance in yard.world.destroyed)
    assert f"ended by the timer at vast.ai at {fired_at:%d %b %H:%M} UTC" in alert.text
    assert "ended by the timer" in instances[0].events.last().text
    snapshot = store.load()
    assert not (snapshot.workers or snapshot.bans or snapshot.health.attempts or yard.world.scheduled)
    assert not Machine.objects.filter(failures__gt=0)
    assert spent_today(snapshot.spend, yard.clock.now()) == pytest.approx(yard.world.books.spent(), rel=0.25)
    assert spent_today(snapshot.spend, fired_at + 25 * HOUR) == 0


def test_a_worker_that_hears_nothing_destroys_itself_once_it_has_no_job(yard, client):
    instance = yard.worker()
    yard.world.hear(instance.instance_id, may_destroy_itself=check_in(client, instance))
    yard.world.add_jobs(round(yard.world.true_rate(instance.host)))
    dead_for(yard, minutes=45)
    assert lives(yard, instance)

    dead_for(yard, minutes=30)
    assert yard.world.destroyed[0].ended_by == "itself" and yard.world.books.jobs_lost == 0

    watch()
    assert "heard nothing from Fleetwarden" in yard.alerts()["workers_ended"].text
    assert not Machine.objects.filter(failures__gt=0)


def test_a_worker_that_its_host_destroys_is_not_said_to_have_ended_for_want_of_us(yard):
    yard.world.destroy(yard.worker().instance_id)
    yard.wait(300, every=60)
    assert not Alert.objects.filter(kind="workers_ended")


def test_a_containers_key_serves_only_its_own_instance(yard):
    own = yard.worker().instance_id
    other = yard.worker().instance_id
    key = yard.world.container_environment(own)["CONTAINER_API_KEY"]
    container = VastClient(adapter.VAST_ORIGIN, key, session=adapter.session())

    for refused in (lambda: container.destroy(other), container.rentals, container.timers):
        with pytest.raises(VastError, match="one instance only"):
            refused()

    assert container.destroy(own) and yard.world.destroyed[0].ended_by == "itself"


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (None, "took its timer, and moved it as asked"),
        (ApiFault.TIMER_MOVE_IGNORED, "didn't move it as asked"),
        (ApiFault.TIMERS_FORBIDDEN, "No timer could be set"),
    ],
)
def test_a_trial_shows_whether_timers_work(yard, fault, told):
    if fault:
        yard.world.inject(fault)
    yard.world.add_jobs(100)
    instance = operations.try_one_worker("ann").instance
    assert (hours_left(yard, instance) or 0) <= 3
    yard.world.force(instance.instance_id, State.WORKING)
    yard.wait(6, every=2)
    assert told in yard.alerts()["trial_ended"].text


def test_the_instances_page_shows_its_timer_or_why_it_has_none(yard, admin_client):
    instance = yard.worker()
    page = reverse("admin:fleet_instance_change", args=[instance.pk])
    assert "If this server dies, vast.ai destroys it" in admin_client.get(page).text
    rule = keep(yard, instance, days=3)
    yard.wait(1)
    assert f"None while rule {rule.id} keeps it." in admin_client.get(page).text


def allow_five_calls_in_ten_seconds(monkeypatch):
    times = []

    def limited(world, request, answer=vast.answer):
        if len(times) >= 5 and world.time - times[-5] < 10:
            return reply({"error": "HTTPTooManyRequests", "retry_after": times[-5] + 10 - world.time}, 429)
        times.append(world.time)
        return answer(world, request)

    monkeypatch.setattr(vast, "answer", limited)


def test_the_timers_of_500_workers_are_moved_in_time_under_a_rate_limit(world, db, clock, paced, monkeypatch):
    for number in range(1, 501):
        rental = Rental(id=number)
        store.save_worker(None, transitions.found(rental, f"fw-{number}", "", clock.now(), clock.now()))
        world.schedule(ScheduledJob.destroying(number, clock.now().replace(minute=0) + 2 * HOUR))
    allow_five_calls_in_ten_seconds(monkeypatch)
    began = clock.now()

    while min(map(world.timer_of, (1, 250, 500))) <= began + 2 * HOUR:
        round_began = clock.now()
        timers.tend(timedelta(minutes=1))
        assert clock.now() - round_began < cycle.LEASE_DURATION / 3
        clock.sleep(60 - (clock.now() - round_began).total_seconds())

    assert clock.now() - began < HOUR and not Alert.objects.exists()
    assert not Pace.objects.filter(endpoint="account")  # which would hold back destroys and launches
