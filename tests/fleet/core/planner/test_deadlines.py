"""Deadlines, lone batches, and the forecast for a backlog, on hand-written snapshots and in the simulated market."""

from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from functools import partial

import pytest

from benchmarks import deadlines as bench
from benchmarks.deadlines import Batch
from benchmarks.planner import POLICY
from fleet.backtest import engine
from fleet.backtest.scenario import Scenario
from fleet.core.forecast import need, periods, recurring, sizing
from fleet.core.forecast.need import Timeliness
from fleet.core.planner import completion, completion_text
from fleet.core.rules import schedule
from fleet.core.values.policy import Mode, PolicyValues, Repeat, RuleKind, RuleTerms
from fleet.core.values.steps import StepKind
from fleet.core.values.trend import SLOTS_PER_HOUR
from fleet.core.watch.concerns import concerns
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.world import World
from tests.conftest import START
from tests.fleet.core.desk import Desk

HOUR = timedelta(hours=1)
EVERY_DAY = frozenset(range(7))


def rule(kind=RuleKind.DEADLINE, *, until, since=0.0, number=1, **terms):
    return RuleTerms(id=number, kind=kind, starts_at=START + since * HOUR, ends_at=START + until * HOUR, **terms)


def desk_with(jobs, *rules, **policy):
    desk = Desk(**policy)
    desk.change(rules=rules)
    desk.read(pending=jobs, oldest_pending_seconds=0)
    return desk


def due_hours(desk):
    points = sizing.allowed(desk.snapshot, desk.snapshot.demand, desk.now).points
    return [(round(hours, 1), round(jobs)) for hours, jobs in points]


def missing(desk):
    return need.gap(desk.snapshot, desk.now).for_work


def forecast(desk):
    return completion.of(desk.snapshot, desk.now)


def alerts(desk):
    return [concern.text for concern in completion_text.concerns(desk.snapshot, desk.now)]


def test_a_far_deadline_spreads_the_work_and_the_plan_names_it():
    desk = desk_with(2000, rule(until=20), time_zone="Europe/Berlin")
    assert 100 < missing(desk) < 120
    assert "by Tue 03 Mar 09:00 CET (deadline rule 1)" in desk.plan().reason


def test_a_deadline_nearer_than_the_wait_hurries():
    relaxed = desk_with(600, max_wait_minutes=480)
    assert missing(desk_with(600, rule(until=2), max_wait_minutes=480)) > 6 * missing(relaxed)


def test_long_jobs_start_early_enough_to_be_finished():
    assert due_hours(desk_with(5, rule(until=10), expected_jobs_per_hour=0.5)) == [(8.0, 5)]


def test_of_overlapping_deadlines_a_job_has_the_first_that_covers_it():
    desk = desk_with(100, rule(until=20, number=2), rule(until=0.5))
    desk.read(45, pending=100, oldest_pending_seconds=45 * 60)
    desk.read(15, pending=200, oldest_pending_seconds=60 * 60)
    assert due_hours(desk) == [(-0.5, 100), (19.0, 200)]


def test_jobs_from_before_and_after_a_period_keep_their_wait():
    desk = desk_with(100, rule(since=0.5, until=10, takes_backlog=False))
    desk.read(40, pending=100, oldest_pending_seconds=40 * 60)
    desk.read(5, pending=300, oldest_pending_seconds=45 * 60)
    assert due_hours(desk) == [(1.2, 100), (9.2, 300)]
    assert periods.deadline_for(desk.snapshot, (START + 10 * HOUR).timestamp(), desk.now) is None


def test_earlier_jobs_must_make_way_for_those_of_a_deadline_behind_them():
    desk = desk_with(100, rule(since=0.5, until=3, takes_backlog=False), max_wait_minutes=600)
    desk.read(40, pending=100, oldest_pending_seconds=40 * 60)
    desk.read(5, pending=101, oldest_pending_seconds=45 * 60)
    assert {hours for hours, _ in due_hours(desk)} == {2.2}


def test_a_batch_on_the_stroke_of_a_period_belongs_to_it():
    desk = desk_with(0, rule(since=0.5, until=10, takes_backlog=False))
    desk.read(26, pending=0)
    desk.read(5, pending=500)
    assert due_hours(desk) == [(9.5, 500)]


def test_jobs_that_missed_a_deadline_stay_late_once_its_rule_is_gone():
    desk = desk_with(500, rule(until=0.5), max_wait_minutes=1440)
    desk.change(rules=())
    desk.read(40, pending=500)
    assert desk.outlook().timeliness is Timeliness.LATE
    assert missing(desk) > 300
    desk.change(rules=(rule(since=0.6, until=10, number=2),))
    assert due_hours(desk) == [(9.3, 500)]


def test_a_deadline_that_is_ended_early_gives_the_jobs_their_wait_back():
    desk = desk_with(500, rule(until=0.5), max_wait_minutes=1440)
    desk.change(rules=())
    desk.read(5, pending=500)
    desk.read(35, pending=500)
    assert due_hours(desk) == [(23.3, 500)]


def test_a_job_is_not_late_before_its_deadline_however_long_it_has_waited():
    desk = Desk()
    desk.working(3)
    desk.change(rules=(rule(until=10),))
    desk.read(pending=500, oldest_pending_seconds=5 * 3600)
    assert desk.outlook().timeliness is Timeliness.ON_TIME and not alerts(desk)


def test_a_daily_deadline_comes_each_day_by_the_wall_clock():
    repeat = Repeat(weekdays=EVERY_DAY, since=time(7), until=time(7), zone="Europe/Berlin")
    before_spring = datetime(2026, 3, 27, 12, tzinfo=UTC)
    daily = RuleTerms(kind=RuleKind.DEADLINE, starts_at=before_spring, repeat=repeat)
    found = schedule.expanded([daily], before_spring, before_spring)
    assert [(each.ends_at.day, each.ends_at.hour) for each in found[:3]] == [(28, 6), (29, 5), (30, 5)]
    assert [each.takes_backlog for each in found[:2]] == [True, False]


def test_an_announced_batch_is_prepared_for_by_its_deadline():
    expected = rule(RuleKind.EXPECT, since=1, until=3, jobs=10_000, number=2)
    desk = desk_with(0, rule(until=21), expected)
    assert 500 < need.floor_rate(desk.snapshot, expected, desk.now) < 520


def test_an_expected_batch_comes_on_top_of_a_stream_but_not_of_a_backlog():
    assert 2500 <= bench.expected_rate(seed=1) <= 2650
    desk = Desk(max_wait_minutes=480)
    desk.flow(400, 4)
    expected = rule(RuleKind.EXPECT, since=12, until=20, jobs=20_000)
    assert need.floor_rate(desk.snapshot, expected, desk.now) == pytest.approx(3000, rel=0.02)


def days_of_bursts(days, *, announced=False):
    """A burst at this time on each of the last days, and boots that are longer than the wait."""
    desk = Desk(max_wait_minutes=30)
    desk.read(pending=0)
    for day in range(days):
        if announced:
            desk.change(rules=(rule(RuleKind.EXPECT, since=24 * day, until=24 * day + 0.5, jobs=900),))
        desk.flow(1800, 0.5)
        desk.change(rules=())
        desk.flow(0, 23.5)
    return sizing.reserve(desk.snapshot, desk.snapshot.demand, 1, desk.now)


def test_a_reserve_is_earned_by_work_that_recurs_unannounced():
    assert days_of_bursts(1) == 0
    assert days_of_bursts(2) > 800
    assert days_of_bursts(3, announced=True) == 0


def test_a_lone_burst_leaves_the_reserve_of_the_ordinary_work():
    desk = Desk(max_wait_minutes=30)
    desk.flow(100, 10)
    desk.flow(4000, 0.5)
    desk.flow(100, 2)
    assert 90 < sizing.reserve(desk.snapshot, desk.snapshot.demand, 1, desk.now) < 130


def test_a_first_stream_counts_once_it_has_lasted():
    desk = Desk()
    desk.flow(400, 1.5)
    assert recurring.recurring(desk.snapshot).arrivals_per_hour == pytest.approx(400)


def test_the_last_jobs_of_a_burst_keep_their_workers():
    desk = Desk()
    desk.working(10)
    desk.read(pending=40, oldest_pending_seconds=0)
    desk.read(55, pending=40)
    desk.read(57, pending=40)
    assert StepKind.RELEASE not in desk.kinds()


def test_the_forecast_of_a_measured_fleet_is_plain_arithmetic():
    desk = Desk(max_wait_minutes=600)
    desk.working(4, usd=0.5)
    desk.read(pending=1200, oldest_pending_seconds=0)
    found = forecast(desk)
    assert (found.done_at - desk.now) / HOUR == pytest.approx(5, abs=0.05)
    assert found.usd == pytest.approx(10, abs=0.1) and not found.late_jobs and not alerts(desk)


def test_a_full_fleet_is_taken_to_replace_a_worker_whose_contract_ends():
    desk = Desk(max_wait_minutes=600, max_instances=2)
    desk.working(2, ends_at=START + 3 * HOUR)
    desk.read(pending=1000, oldest_pending_seconds=0)
    assert forecast(desk).done_at < START + 9 * HOUR and not alerts(desk)


def test_an_empty_or_unread_queue_has_no_forecast():
    assert forecast(desk_with(0)) is None and forecast(Desk()) is None


@pytest.mark.parametrize(
    ("limit", "value"),
    [("max_instances", 3), ("max_usd_per_hour", 1), ("max_usd_per_day", 15), ("max_usd_per_month", 20)],
)
@pytest.mark.parametrize("rules", [(), (rule(until=8),)], ids=["wait", "deadline"])
def test_the_alert_names_the_limit_and_a_value_that_ends_it(limit, value, rules):
    desk = desk_with(5000, *rules, max_wait_minutes=480, **{limit: value})
    [higher] = forecast(desk).raises
    [text] = alerts(desk)
    assert higher.limit == limit and f"{limit} at " in text and f"{higher.needed:,.0f} (now " in text
    assert not alerts(desk_with(5000, *rules, max_wait_minutes=480, **{limit: higher.needed}))


@pytest.mark.parametrize("terms", [{"instances": 2}, {"usd_per_hour": 1.0}, {"usd_per_day": 9.0}, {"usd_total": 9.0}])
def test_a_cap_in_the_way_is_named(terms):
    [text] = alerts(desk_with(5000, rule(until=8), rule(RuleKind.CAP, until=9, number=4, **terms)))
    assert "cap rule 4 at " in text


@pytest.mark.parametrize("ceiling", [partial(rule, RuleKind.CAP, instances=0), partial(rule, RuleKind.NO_LAUNCHES)])
def test_a_ceiling_is_in_the_way_only_if_it_lasts(ceiling):
    assert not alerts(desk_with(2000, rule(until=20), ceiling(until=2, number=4)))
    [text] = alerts(desk_with(2000, rule(until=20), ceiling(until=30, number=4)))
    assert "ule 4" in text


@pytest.mark.parametrize(("in_policy", "in_cap"), [(5, 2), (2, 5)])
def test_a_limit_that_a_lower_one_hides_is_named_too(in_policy, in_cap):
    cap = rule(RuleKind.CAP, until=9, number=4, instances=in_cap)
    desk = desk_with(5000, rule(until=8), cap, max_instances=in_policy)
    assert {higher.limit for higher in forecast(desk).raises} == {"max_instances", "cap rule 4"}


@pytest.mark.parametrize("rules", [(), (rule(until=8),)], ids=["wait", "deadline"])
def test_a_price_for_a_job_that_no_offer_meets_is_named(rules):
    desk = desk_with(5000, *rules, max_wait_minutes=480, max_usd_per_job=0.001)
    [higher] = forecast(desk).raises
    [text] = alerts(desk)
    assert f"max_usd_per_job at ${higher.needed:.4f} (now $0.0010)" in text
    raised = desk_with(5000, *rules, max_wait_minutes=480, max_usd_per_job=higher.needed)
    assert not alerts(raised) and StepKind.LAUNCH in raised.kinds()


def test_jobs_that_missed_one_deadline_are_not_said_to_miss_the_next():
    desk = desk_with(100, rule(until=0.5), rule(since=0.5, until=24.5, number=2, takes_backlog=False))
    desk.read(40, pending=100, oldest_pending_seconds=40 * 60)
    desk.read(15, pending=110, oldest_pending_seconds=55 * 60)
    [late] = [each.text for each in concerns(desk.snapshot, desk.now) if each.kind == "work_late"]
    described = completion_text.described(desk.snapshot, forecast(desk), desk.now)
    assert "(deadline rule 1)" in late and "(deadline rule 1)" in described and not alerts(desk)


def test_jobs_that_outwait_their_wait_are_not_said_to_miss_a_later_deadline():
    desk = desk_with(100, rule(since=0.5, until=10, takes_backlog=False), max_wait_minutes=60)
    desk.read(40, pending=100, oldest_pending_seconds=40 * 60)
    desk.read(15, pending=110, oldest_pending_seconds=55 * 60)
    assert "won't start within 60 minutes" in completion_text.described(desk.snapshot, forecast(desk), desk.now)
    assert not alerts(desk)


def test_too_few_launches_a_run_are_named():
    desk = desk_with(3000, rule(until=2), max_launches_per_run=1, max_instances=500, max_usd_per_hour=500)
    assert "max_launches_per_run" in [higher.limit for higher in forecast(desk).raises]


def test_a_deadline_before_any_boot_is_an_alert_that_blames_no_limit():
    [text] = alerts(desk_with(20, rule(until=0.3)))
    assert "No higher limit would help" in text
    assert not alerts(desk_with(20, max_wait_minutes=18))


def test_a_deadline_in_observe_mode_says_that_nothing_is_rented():
    [text] = alerts(desk_with(500, rule(until=10), mode=Mode.OBSERVE))
    assert "observe" in text


def test_twenty_hours_are_kept_and_cost_far_less_than_two():
    hurried = bench.replay(Batch(jobs=2000, policy=bench.NO_LIMITS), seed=1)
    for use_bids in (False, True):
        fate = bench.replay(Batch(jobs=2000, policy=replace(POLICY, use_bids=use_bids), deadline_hours=20), seed=1)
        assert fate.on_time == 1 and fate.usd < 0.4 * hurried.usd
        assert fate.foreseen_usd == pytest.approx(fate.usd, rel=0.5)


@pytest.mark.parametrize("announced", [False, True])
def test_one_batch_buys_no_idle_day(announced):
    policy = replace(POLICY, max_wait_minutes=45)
    fate = bench.replay(Batch(jobs=900, policy=policy, announced=announced, watched_hours=30), seed=1)
    assert fate.usd_after < 0.25 * (fate.usd - fate.usd_after)


def test_a_burst_is_on_time_without_a_tenth_taken_off():
    assert bench.mean([bench.replay(Batch(jobs=900), seed) for seed in range(1, 6)], "on_time") >= 0.99


def test_the_values_that_the_alert_names_really_meet_the_deadline():
    batch = Batch(
        jobs=4000, policy=PolicyValues(max_instances=2, max_usd_per_hour=1, max_usd_per_day=12), deadline_hours=8
    )
    world = World(1, batch.arrives_at)
    world.add_jobs(batch.jobs)
    tight = engine.Engine(world, batch.policy, batch.rules)
    tight.watch()
    tight.search()
    raises = {each.limit: int(each.needed) for each in completion.of(tight.snapshot, world.now).raises}
    assert raises.keys() == {"max_instances", "max_usd_per_hour", "max_usd_per_day"}
    assert bench.replay(replace(batch, policy=replace(batch.policy, **raises)), seed=1).on_time == 1


def test_a_backtest_judges_a_stream_by_its_nightly_deadline():
    repeat = Repeat(weekdays=EVERY_DAY, since=time(22), until=time(7), zone="UTC")
    nightly = RuleTerms(id=1, kind=RuleKind.DEADLINE, starts_at=START, repeat=repeat)
    result = engine.replay(Scenario(partial(World, 1, START, arrivals=Shape("steady", 200)), 30, POLICY, (nightly,)))
    assert result.on_time >= 0.99


def test_a_deadline_allows_for_what_the_same_hours_brought_yesterday_but_not_for_a_batch():
    def missing_after(yesterday):
        desk = desk_with(300, rule(until=3))
        history = (*yesterday, *[0.0] * (24 * SLOTS_PER_HOUR - len(yesterday)))
        desk.change(trend=replace(desk.snapshot.trend, history=history))
        return missing(desk)

    quiet = missing_after([])
    assert missing_after([100.0] * 3 * SLOTS_PER_HOUR) > 2 * quiet > 0
    assert missing_after([5000.0]) == quiet
