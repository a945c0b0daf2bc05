import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from fleet.core.forecast import backlog, learning
from fleet.core.values.demand import QueueWorker
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Phase
from tests.fleet.core.desk import Desk


def arrivals(desk):
    return desk.snapshot.trend.arrivals_per_hour


def test_arrivals_are_completions_plus_the_growth_of_the_queue():
    desk = Desk()
    for step in range(13):
        desk.read(5, pending=10 * step, running=step, completed=20 * step)
    assert arrivals(desk) == pytest.approx(31 * 12)


def test_the_rate_is_the_same_whether_read_every_minute_or_every_five():
    rates = []
    for every in (1, 5):
        desk = Desk()
        for minute in range(0, 121, every):
            desk.read(every, pending=0, completed=2 * minute + 8 * max(minute - 90, 0))
        rates.append(arrivals(desk))
    assert rates[0] == pytest.approx(rates[1], rel=0.01)


def test_a_counter_that_restarts_is_no_burst_and_no_silence():
    desk = Desk()
    desk.working(5)
    desk.completed = 1e6
    desk.flow(300, 2, pending=50)
    desk.read(5, pending=50, completed=3)
    assert arrivals(desk) == pytest.approx(300, rel=0.02)


def test_the_workers_counters_serve_when_there_is_no_total():
    desk = Desk()
    for step in range(13):
        desk.read(5, pending=0, completed=None, workers=(QueueWorker(name="a", completed=7 * step),))
    assert arrivals(desk) == pytest.approx(84)


def test_a_queue_that_reports_only_pending_is_read_through_our_capacity():
    desk = Desk()
    desk.working(5)
    for step in range(13):
        desk.read(5, pending=100 + 5 * step, completed=None)
    assert arrivals(desk) == pytest.approx(360)


def test_own_workers_are_measured_only_while_work_waits():
    def own_after(pending):
        desk = Desk()
        for step in range(25):
            desk.read(5, pending=pending, workers=(QueueWorker(name="rack", completed=2 * step),))
        return desk.outlook().own

    assert own_after(pending=30) == pytest.approx(24, abs=3)
    assert own_after(pending=0) == 60


def test_cordoned_workers_and_our_destroyed_ones_are_not_the_operators_own():
    desk = Desk()
    desk.read(pending=5, workers=(QueueWorker(name="rack", cordoned=True), QueueWorker(name="fw-gone")))
    assert desk.outlook().own == 0


def unmeasured(count):
    desk = Desk()
    for _ in range(count):
        desk.put(desk.working(), busy_hours=0.0, busy_jobs=0)
    return desk


def test_without_a_list_completions_beyond_ours_are_the_operators_own():
    desk = unmeasured(2)
    desk.flow(420, 4, pending=50, workers=None)
    assert desk.outlook().own + desk.outlook().ready == pytest.approx(420, rel=0.06)
    assert desk.outlook().own > 170


def test_without_a_list_too_few_completions_lower_our_capacity():
    desk = unmeasured(4)
    desk.flow(120, 4, pending=50, workers=None)
    assert desk.outlook().ready == pytest.approx(120, rel=0.06)


@pytest.mark.parametrize("jobs_per_hour", [120, 290])
def test_without_a_list_a_wrong_guess_at_speed_leaves_with_the_workers(jobs_per_hour):
    desk = unmeasured(4)
    desk.flow(jobs_per_hour, 4, pending=50, workers=None)
    desk.change(workers=desk.snapshot.workers[:1])
    desk.flow(0, 4, workers=None)
    assert (desk.outlook().own, desk.outlook().ready) == (0, pytest.approx(jobs_per_hour / 4, rel=0.06))
    assert desk.kinds() == [StepKind.RELEASE]


def test_without_a_list_no_own_fleet_is_left_when_very_fast_workers_go():
    desk = unmeasured(2)
    desk.flow(500, 4, pending=50, workers=None)
    desk.change(workers=())
    desk.read(5, pending=0)
    assert desk.outlook().own == 0


def test_without_a_list_the_jobs_of_a_worker_that_seems_to_be_warming_are_not_the_operators():
    desk = Desk()
    desk.put(desk.booting(), phase=Phase.WARMING)
    desk.flow(60, 0.5, pending=20, workers=None)
    desk.change(workers=())
    desk.read(5, pending=0)
    assert desk.outlook().own == 0


@pytest.mark.parametrize(("running", "remains"), [(0, False), (5, True)])
def test_without_a_list_an_own_fleet_that_falls_silent_is_soon_given_up(running, remains):
    desk = Desk()
    desk.flow(300, 2, pending=20, workers=None)
    desk.flow(0, 0.25, pending=20, running=running, workers=None)
    assert bool(desk.outlook().own) == remains


def test_days_without_a_reading_are_not_taken_for_one_step():
    desk = Desk()
    desk.flow(300, 2)
    desk.read(3 * 24 * 60, pending=0, completed=500_000)
    assert arrivals(desk) is None


def test_one_old_retry_does_not_age_the_whole_backlog():
    desk = Desk()
    desk.working(5)
    desk.read(pending=1)
    desk.read(5, pending=200, oldest_pending_seconds=86_400)
    an_hour_ago = desk.now.timestamp() - 3600
    assert sum(jobs for at, jobs in desk.snapshot.trend.cohorts if at < an_hour_ago) <= 1


counts = st.integers(0, 10**9)
readings = st.fixed_dictionaries(
    {
        "minutes": st.sampled_from([-600, 0, 0.001, 1, 5, 59, 10_000]),
        "pending": counts,
        "running": st.none() | counts,
        "completed": st.none() | counts,
        "oldest_pending_seconds": st.none() | st.floats(0, 1e9),
        "upcoming": counts,
        "self_limited": st.booleans(),
        "market_pending": st.integers(0, 8),
    }
)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(readings, min_size=1, max_size=8), st.integers(1, 600))
def test_any_readings_give_a_plan_and_a_trend_that_can_be_stored(sequence, wait):
    desk, adapter = Desk(max_wait_minutes=wait), TypeAdapter(learning.Trend)
    desk.working(2)
    for reading in sequence:
        desk.read(**reading)
        desk.plan()
        stored = desk.snapshot.trend
        assert desk.outlook().need >= 0
        assert adapter.validate_json(adapter.dump_json(stored)) == stored
        assert sum(jobs for _, jobs in stored.cohorts) == pytest.approx(reading["pending"])


def test_the_trend_stays_bounded():
    desk = Desk()
    for step in range(8 * 48):
        desk.read(30, pending=step + 1)
    assert len(desk.snapshot.trend.history) == learning.HISTORY_SLOTS
    assert len(desk.snapshot.trend.cohorts) == backlog.MOST_COHORTS


@pytest.mark.parametrize("minutes", [61, 300, -1 / 60, -90, 500 * 24 * 60 + 120])
def test_a_gap_or_a_wrong_clock_keeps_the_learned_days_at_their_times_of_day(minutes):
    desk = Desk()
    for _ in range(3):
        desk.flow(400, 6)
        desk.flow(0, 18)
    desk.read(minutes, pending=0)
    hours_in = minutes // 30 % 48 / 2 if minutes > 0 else int(minutes / 60 * 2) / 2
    history = desk.snapshot.trend.history
    assert history[:96] == ((200,) * 12 + (0,) * 36) * 2
    assert len(history) == 3 * 48 + 1 + 2 * hours_in
