from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.core.forecast import need
from fleet.core.values.demand import QueueWorker
from fleet.core.values.policy import RuleKind
from fleet.core.values.records import Attempt, LaunchHealth, Rollout
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Fault, Purpose
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import launch_of, offer, released_as_surplus, step_on

LAUNCH, RELEASE, RESUME = StepKind.LAUNCH, StepKind.RELEASE, StepKind.RESUME


def own(count):
    return tuple(QueueWorker(name=f"rack-{index}") for index in range(count))


def test_an_empty_queue_rents_nothing_and_searches_nothing():
    desk = Desk()
    desk.flow(0, 2)
    assert desk.steps() == []
    assert not desk.wants_offers()


def test_one_job_is_enough_to_rent_a_worker():
    desk = Desk()
    desk.read(pending=1)
    assert desk.wants_offers()
    assert desk.steps() == [(LAUNCH, 900)]


def test_a_few_jobs_with_hours_in_hand_gather_until_a_dud_could_just_be_replaced():
    desk = Desk(max_wait_minutes=480)
    desk.flow(0, 4, pending=3, waited_minutes=240)
    assert desk.steps() == []
    for _ in range(2):
        desk.read(60, pending=3)
    assert desk.kinds() == [LAUNCH]


def test_59_pending_is_never_no_demand():
    desk = Desk()
    desk.working()
    desk.flow(0, 6, pending=59, waited_minutes=30, running=0)
    assert RELEASE not in desk.kinds()
    assert not need.can_spare(desk.snapshot, desk.snapshot.workers[0], desk.now)


def test_it_holds_at_97_percent_of_the_need_with_three_loading():
    desk = Desk()
    desk.working(7)
    desk.booting(3)
    for pending in range(700, 1500, 5):
        desk.change(trend=replace(desk.snapshot.trend, cohorts=()))
        desk.read(pending=pending)
        if 600 / desk.outlook().need <= 0.97:
            break
    assert 600 / desk.outlook().need == pytest.approx(0.97, abs=0.01)
    assert desk.steps() == []
    assert "of the need" in desk.plan().reason
    assert not desk.wants_offers()


def test_a_backlog_that_fits_the_allowed_wait_rents_nothing():
    desk = Desk()
    desk.working(5)
    desk.read(pending=500)
    assert desk.steps() == []
    assert desk.outlook().wait_minutes == pytest.approx(100, abs=2)


def test_the_same_backlog_needs_more_when_it_is_older():
    desk = Desk()
    desk.working(5)
    desk.read(pending=500, oldest_pending_seconds=100 * 60)
    desk.read(15, pending=700, oldest_pending_seconds=110 * 60)
    assert LAUNCH in desk.kinds()


def test_what_it_launches_closes_the_gap_so_the_next_run_holds():
    desk = Desk()
    desk.read(pending=200)
    steps = desk.plan().steps
    for step in steps:
        desk.carry_out(step)
    desk.read(5, pending=200)
    assert 3 <= len(steps) <= 5
    assert desk.steps() == []


def test_a_boot_that_is_long_overdue_stops_counting():
    desk = Desk()
    desk.booting(minutes_ago=50)
    desk.read(pending=40)
    assert desk.steps() == []
    desk.put("fw-1", requested_at=desk.now - timedelta(minutes=150))
    assert desk.kinds() == [LAUNCH]


def test_a_sick_worker_and_one_whose_contract_ends_are_no_capacity():
    for trouble in ({"fault": Fault.TAKES_NO_WORK}, {"ends_at": Desk().now + timedelta(minutes=70)}):
        desk = Desk()
        desk.put(desk.working(), **trouble)
        desk.read(pending=30)
        assert desk.kinds() == [LAUNCH]


def test_the_look_ahead_rents_before_the_jobs_arrive():
    desk = Desk(max_wait_minutes=30)
    desk.read(pending=0, upcoming=100)
    assert LAUNCH in desk.kinds()


def test_the_look_ahead_keeps_idle_workers():
    desk = Desk()
    desk.working(2)
    desk.flow(0, 2, upcoming=300)
    assert desk.steps() == []


def test_a_wait_shorter_than_a_boot_keeps_capacity_above_the_arrivals():
    desk = Desk(max_wait_minutes=15)
    desk.working(4)
    desk.flow(300, 2, pending=10)
    assert LAUNCH in desk.kinds()


def test_a_short_wait_rents_ahead_of_the_hour_that_was_busy_on_two_days():
    desk = Desk(max_wait_minutes=15)
    desk.flow(0, 2)
    desk.flow(300, 2)
    desk.flow(0, 21.5)
    assert desk.steps() == []
    desk.flow(0, 0.5)
    desk.flow(300, 2)
    desk.flow(0, 12)
    assert desk.steps() == []
    desk.flow(0, 9.5)
    assert LAUNCH in desk.kinds()


def test_a_reserve_is_named_and_lapses_when_jobs_stop_coming():
    desk = Desk(max_wait_minutes=15)
    desk.working(5, usd=0.9)
    for _ in range(2):
        desk.flow(300, 4, pending=300, waited_minutes=60)
        desk.flow(0, 10)
    assert desk.steps() == [] and "in reserve" in desk.plan().reason
    desk.flow(0, 18)
    assert desk.kinds() == [RELEASE] * 5


def test_lateness_is_forgiven_with_time_though_few_jobs_follow():
    desk = Desk()
    desk.flow(300, 4, pending=900, waited_minutes=180)
    desk.flow(0, 6 * 24)
    assert desk.snapshot.trend.late.value(0.0, 1) < 0.15


def test_a_fleet_that_a_floor_holds_says_so():
    desk = Desk(min_instances=2)
    desk.working(2)
    desk.flow(0, 4)
    assert "kept for the floor (min_instances)" in desk.plan().reason


def test_a_rise_is_rented_for_early_only_where_such_rises_have_lasted():
    def launches_after_rises_of(hours):
        desk = Desk()
        desk.working(3)
        for _ in range(3):
            desk.flow(600, hours)
            desk.flow(100, 6)
        desk.flow(600, 1, pending=50)
        return LAUNCH in desk.kinds()

    assert launches_after_rises_of(14)
    assert not launches_after_rises_of(2)


def test_a_backlog_that_stays_late_is_worked_off():
    desk = Desk()
    desk.working(5)
    desk.flow(300, 3, pending=750, waited_minutes=150)
    assert LAUNCH in desk.kinds()


def test_beside_the_operators_own_fleet_that_suffices_it_rents_nothing():
    desk = Desk()
    desk.flow(500, 3, pending=300, waited_minutes=30, workers=own(10))
    assert desk.outlook().own == 600
    assert desk.steps() == []


def test_it_rents_only_what_the_operators_own_fleet_lacks():
    desk = Desk()
    desk.read(pending=1250, workers=own(10))
    assert 1 <= len(desk.steps()) <= 3


def test_proposals_count_as_planned_capacity():
    desk = Desk()
    desk.read(pending=200)
    desk.change(proposals=desk.plan().steps)
    assert desk.outlook().proposed >= 180
    assert desk.steps() == []


def test_it_proposes_no_more_than_could_all_be_approved():
    desk = Desk(max_usd_per_hour=0.7)
    desk.read(pending=2000)
    desk.change(proposals=(launch_of(offer(900, 0.30)),))
    assert desk.steps() == [(LAUNCH, 901)]


def test_a_release_that_waits_for_approval_is_not_planned_again():
    desk = Desk()
    desk.working(2)
    desk.flow(0, 4)
    desk.change(proposals=(step_on(RELEASE, "fw-1"),))
    assert desk.steps() == [(RELEASE, "fw-2")]


def test_a_draining_worker_is_resumed_before_renting():
    desk = Desk()
    desk.working(usd=0.9)
    desk.put(released_as_surplus(desk.snapshot.worker("fw-1"), desk.now))
    desk.read(pending=150)
    assert desk.steps() == [(RESUME, "fw-1"), (LAUNCH, 900)]


def test_a_worker_drained_for_a_fault_is_not_resumed():
    desk = Desk()
    label = desk.working()
    desk.put(released_as_surplus(desk.snapshot.worker(label), desk.now), fault=Fault.TOO_SLOW)
    desk.read(pending=20)
    assert desk.kinds() == [LAUNCH]


def test_no_two_offers_in_a_plan_share_gpus():
    desk = Desk()
    shares = [offer(number, 0.2, machine_id=5, gpu_ids=ids) for number, ids in ((1, (50,)), (2, (50,)), (3, (51,)))]
    desk.offers(*shares, offer(4, 0.5))
    desk.read(pending=1000)
    assert desk.steps() == [(LAUNCH, 1), (LAUNCH, 3), (LAUNCH, 4)]


@pytest.mark.parametrize(
    ("limit", "launches"),
    [
        ({"max_launches_per_run": 2}, 2),
        ({"max_instances": 3}, 3),
        ({"max_usd_per_hour": 1.0}, 3),
        ({"max_usd_per_day": 6.0}, 2),
        ({"max_usd_per_job": 0.001}, 0),
    ],
)
def test_it_plans_within_each_limit_and_names_it(limit, launches):
    desk = Desk(**limit)
    desk.read(pending=5000)
    assert desk.kinds() == [LAUNCH] * launches
    assert next(iter(limit)) in desk.plan().reason


def test_it_plans_within_a_cap_rule():
    desk = Desk()
    desk.rule(RuleKind.CAP, usd_per_hour=0.65)
    desk.read(pending=5000)
    assert desk.kinds() == [LAUNCH] * 2
    assert "cap rule 7" in desk.plan().reason


def test_a_full_fleet_searches_no_offers():
    desk = Desk(max_instances=2)
    desk.working(2)
    desk.read(pending=5000)
    assert not desk.wants_offers()


def test_stale_offers_are_not_rented():
    desk = Desk()
    desk.read(pending=100)
    desk.change(quoted_at=desk.now - timedelta(hours=2))
    assert desk.steps() == []
    assert "No offer is known" in desk.plan().reason


def test_min_instances_are_rented_and_kept_with_no_work():
    desk = Desk(min_instances=2)
    desk.flow(0, 4)
    assert desk.kinds() == [LAUNCH] * 2
    desk.working(3)
    assert desk.kinds() == [RELEASE]


@pytest.mark.parametrize(("in_minutes", "launches"), [(300, 0), (65, 4), (0, 4)])
def test_a_floor_is_rented_in_time_to_be_ready_at_its_start(in_minutes, launches):
    desk = Desk()
    desk.rule(RuleKind.FLOOR, in_minutes=in_minutes, jobs_per_hour=200)
    desk.read(pending=0)
    assert desk.kinds() == [LAUNCH] * launches


def test_workers_are_kept_for_a_floor_that_starts_soon():
    desk = Desk()
    desk.working(3)
    desk.flow(0, 4)
    desk.rule(RuleKind.FLOOR, in_minutes=100, instances=2)
    assert desk.kinds() == [RELEASE]


def test_an_unconfirmed_or_ended_floor_rents_nothing():
    desk = Desk()
    desk.read(pending=0)
    for terms in ({"confirmed": False}, {"in_minutes": -60, "ends_at": desk.now}):
        desk.rule(RuleKind.FLOOR, instances=2, **terms)
        assert desk.steps() == []


def test_unknown_demand_holds_the_fleet():
    desk = Desk()
    desk.working(3)
    desk.flow(0, 4)
    desk.change(demand=None)
    assert desk.steps() == []
    assert "unknown" in desk.plan().reason
    assert desk.outlook().need is None
    assert not need.can_spare(desk.snapshot, desk.snapshot.workers[0], desk.now)


def test_a_blind_fleet_is_rented_up_to_min_instances_only():
    desk = Desk(min_instances=1)
    desk.rule(RuleKind.FLOOR, instances=4)
    desk.change(demand_at=desk.now - timedelta(hours=4))
    assert desk.kinds() == [LAUNCH]


def test_a_stale_listing_holds_the_fleet():
    desk = Desk()
    desk.read(pending=500)
    desk.change(listed_at=desk.now - timedelta(hours=1))
    assert desk.steps() == []
    assert not desk.wants_offers()


def test_a_halt_allows_one_probe_when_it_is_due_on_an_untried_host():
    desk = Desk()
    desk.read(pending=500)
    tried = Attempt(label="fw-0", machine_id=900, owner=900, failed=True)
    health = LaunchHealth(halted_at=desk.now, attempts=(tried,), next_probe_at=desk.now + timedelta(minutes=20))
    desk.change(health=health)
    assert desk.steps() == []
    assert "halted" in desk.plan().reason
    desk.change(health=replace(health, next_probe_at=desk.now))
    assert desk.steps() == [(LAUNCH, 901)]


def test_a_rollout_launches_a_canary_though_nothing_is_missing():
    desk = Desk()
    desk.working(2)
    desk.flow(120, 1, pending=30)
    policy = replace(desk.snapshot.policy, worker_version="new")
    desk.change(policy=policy, rollout=Rollout(version="new", started_at=desk.now))
    assert desk.wants_offers()
    assert [step.purpose for step in desk.plan().steps] == [Purpose.CANARY]


def test_a_hold_is_overdue_once_the_boot_no_longer_fits_before_the_deadline():
    desk = Desk()
    desk.read(pending=30)
    assert desk.overdue() == ""
    desk.read(45, pending=30)
    assert "due in" in desk.overdue()


def test_a_hold_is_overdue_once_workers_have_been_idle_for_an_hour():
    desk = Desk()
    desk.working(1, usd=0.9)
    desk.flow(0, 3, pending=5)
    desk.flow(0, 0.5)
    assert desk.kinds() == [RELEASE]
    assert desk.overdue() == ""
    desk.flow(0, 1)
    assert "an hour" in desk.overdue()


def test_the_outlook_is_late_only_when_no_launch_could_prevent_it():
    desk = Desk()
    desk.read(pending=100)
    assert (desk.outlook().late, desk.outlook().wait_minutes) == (False, None)
    for _ in range(2):
        desk.read(45, pending=100)
    assert desk.outlook().late
