"""Readings that are well-formed but wrong, in closed loop. Each is judged beside the same hours told truly."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import pytest

from fleet.backtest.engine import Engine
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.demand import QueueWorker
from fleet.core.values.policy import PolicyValues
from fleet.core.values.tuning import Tuning
from fleet.core.values.worker import CheckIn
from fleet.core.watch.concerns import concerns
from fleet.sandbox.arrivals import Series, Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World
from tests.conftest import START

ROOMY = PolicyValues(max_instances=60, max_usd_per_hour=40, max_usd_per_day=600)
COUNTED_BEFORE = 200_000


class Trial:
    def __init__(self, jobs_per_hour=120, policy=ROOMY, **conditions):
        arrivals = Shape("steady", jobs_per_hour) if jobs_per_hour else Series()
        self.world = World(
            1, START, conditions=Conditions(bad_share=0, surprises=False, **conditions), arrivals=arrivals
        )
        self.engine, self.truth = Engine(self.world, policy), self.world.demand
        self.most, self.alerts = 0, set()

    def run(self, minutes, lie=lambda demand: demand, before_watch=lambda: None):
        def read(pool):
            demand = self.truth(pool)
            return lie(replace(demand, completed=demand.completed + COUNTED_BEFORE))

        self.world.demand = read
        for _ in range(minutes // 5):
            self.world.advance(self.world.now + timedelta(minutes=5))
            before_watch()
            self.engine.tick()
            self.most = max(self.most, len(self.world.instances))
            found = concerns(self.snapshot, self.world.now)
            self.alerts |= {concern.text for concern in found if concern.kind is AlertKind.ODD_READING}
        return self

    @property
    def snapshot(self):
        return self.engine.snapshot

    @property
    def on_time(self):
        return self.world.books.on_time_share(self.snapshot.policy.max_wait_minutes)


@cache
def honest(jobs_per_hour=120, **conditions):
    trial = Trial(jobs_per_hour, **conditions).run(12 * 60)
    assert not trial.alerts
    return trial


def each_worker(demand, change):
    return replace(demand, workers=tuple(change(worker) for worker in demand.workers))


LIES = {
    "the counter reads zero": lambda d: replace(d, completed=0),
    "the counter falls part of the way": lambda d: replace(d, completed=d.completed - 3000),
    "the counter leaps": lambda d: replace(d, completed=10**12),
    "a billion are pending": lambda d: replace(d, pending=10**9),
    "a batch is cancelled": lambda d: replace(d, pending=d.pending + 5000),
    "a billion run": lambda d: replace(d, running=10**9),
    "sums past any column": lambda d: replace(d, pending=10**30, running=10**30, completed=10**30, upcoming=10**30),
    "a billion are coming": lambda d: replace(d, upcoming=10**9),
    "a crowd of workers": lambda d: replace(d, workers=(*d.workers, *(QueueWorker(name=f"{n}") for n in range(500)))),
    "the workers' counters leap": lambda d: each_worker(d, lambda w: replace(w, completed=w.completed + 10**6)),
}


@pytest.mark.parametrize("lie", LIES)
def test_one_wild_reading_costs_little_teaches_nothing_and_is_reported(lie):
    trial = Trial().run(6 * 60).run(5, LIES[lie]).run(6 * 60 - 5)
    assert trial.world.books.spent() <= 1.15 * honest().world.books.spent()
    assert trial.most <= honest().most + ROOMY.max_launches_per_run
    assert sum(trial.snapshot.trend.history) == pytest.approx(sum(honest().snapshot.trend.history), rel=0.03)
    assert trial.on_time >= 0.95 and trial.alerts and not trial.snapshot.bans


@pytest.mark.parametrize("lie", [name for name in LIES if "counter" in name])
def test_a_counter_that_is_wrong_for_an_hour_rents_nothing_more(lie):
    trial = Trial().run(6 * 60).run(60, LIES[lie]).run(5 * 60)
    assert trial.most <= honest().most + 1
    assert sum(trial.snapshot.trend.history) == pytest.approx(sum(honest().snapshot.trend.history), rel=0.1)
    assert trial.on_time >= 0.95 and not trial.snapshot.bans


@pytest.mark.parametrize("jobs", [700, 5000, 10**9])
@pytest.mark.parametrize("minutes", [5, 20])
def test_jobs_that_are_taken_back_are_unlearned(jobs, minutes):
    trial = Trial(0).run(60).run(minutes, lambda d: replace(d, pending=jobs)).run(25)
    assert not trial.world.instances and trial.alerts
    assert sum(trial.snapshot.trend.history) < 1 and trial.snapshot.trend.arrivals_per_hour < 1


def test_one_reading_rents_only_so_much_however_many_launches_a_run_may_make():
    trial = Trial(0, replace(ROOMY, max_launches_per_run=60)).run(10).run(5, lambda d: replace(d, pending=10**9))
    assert 0 < trial.most <= 25


@pytest.mark.parametrize("lie", [{"pending": 0, "oldest_pending_seconds": 0}, {"oldest_pending_seconds": -0.4}])
def test_a_backlog_that_seems_gone_or_new_for_one_reading_keeps_its_fleet_and_its_deadlines(lie):
    trial = Trial(0).run(5)
    trial.world.add_jobs(600)
    workers, (since, _) = trial.run(45).snapshot.workers, trial.snapshot.trend.cohorts[0]
    trial.run(5, lambda d: replace(d, **lie))
    assert {w.label for w in trial.snapshot.workers if not w.resumable} >= {w.label for w in workers}
    assert trial.run(5).snapshot.trend.cohorts[0][0] <= since + 300
    assert trial.run(120).on_time >= 0.9


def test_a_real_burst_starts_no_later_for_being_doubted_and_is_no_oddity():
    wary, trusting = Trial(), Trial()
    trusting.engine.snapshot = replace(trusting.snapshot, tuning=Tuning(surprise_leeway=1e9))
    for trial in (wary, trusting):
        trial.run(4 * 60).world.add_jobs(1500)
        assert bool(trial.run(5).snapshot.trend.doubt) == (trial is wary)
        trial.run(3 * 60)
    assert wary.on_time >= trusting.on_time - 0.01
    assert not wary.alerts


@pytest.mark.parametrize("claim", ["once", "always", "benchmark"])
def test_one_host_never_speaks_for_the_others(claim):
    trial, extra = Trial(600, lists_workers=False), 0

    def check_in():
        provers, workers = {prover.name: prover for prover in trial.world.queue.up()}, []
        for worker in trial.snapshot.workers:
            if prover := provers.get(worker.name):
                lies = extra and not any(other.check_in for other in workers)
                said = CheckIn(at=trial.world.now, phase="working", running=prover.running, completed=prover.completed)
                if lies and claim == "benchmark":
                    said = replace(said, benchmark_jobs_per_hour=10.0**9)
                elif lies:
                    said = replace(said, completed=said.completed + extra * (ticks() if claim == "always" else 1))
                worker = replace(worker, check_in=said)
            workers.append(worker)
        trial.engine.snapshot = replace(trial.snapshot, workers=tuple(workers))

    def ticks():
        return round(trial.world.time / 300) - 6 * 12

    trial.run(6 * 60, before_watch=check_in)
    extra = 18_210
    trial.run(6 * 60, before_watch=check_in)
    assert trial.on_time >= 0.95 and not trial.snapshot.bans
    assert trial.snapshot.trend.best_gpu_rate < 200
    assert bool(trial.alerts) == (claim != "benchmark")


def stuck(jobs, since, ages=True):
    def lie(demand):
        age = since() if ages else None
        return replace(demand, pending=demand.pending + jobs, oldest_pending_seconds=age)

    return lie


@pytest.mark.parametrize("ages", [True, False])
def test_a_job_that_no_worker_is_given_bans_nobody_and_ends_the_renting(ages):
    trial = Trial(0)
    trial.run(20 * 60, stuck(1, lambda: trial.world.time, ages))
    assert len(trial.world.books.instances) <= 2
    assert not trial.world.instances and not trial.snapshot.bans
    assert any("1 job stays pending" in text for text in trial.alerts)

    trial.world.add_jobs(200)
    assert trial.run(3 * 60, stuck(1, lambda: trial.world.time, ages)).world.books.jobs_done == 200


def wrongly_banned(trial):
    """This market also has machines that are short of RAM, and do under a third of the usual rate."""
    return [banned for banned in trial.snapshot.bans if trial.world.market.machines[banned].jobs_per_gpu_hour >= 20]


def test_many_such_jobs_beside_real_work_are_set_aside():
    trial = Trial().run(4 * 60)
    trial.run(8 * 60, stuck(600, lambda: trial.world.time - 4 * 3600))
    assert len(trial.world.instances) <= honest().most + 1
    assert trial.on_time >= 0.95 and not wrongly_banned(trial)
    assert any("jobs stay pending" in text for text in trial.alerts)


@pytest.mark.parametrize("ages", [True, False])
def test_a_frozen_reading_is_unknown_demand_and_condemns_nobody(ages):
    def told(demand):
        return demand if ages else replace(demand, oldest_pending_seconds=None)

    trial = Trial(600).run(5 * 60, told)
    last, before = trial.snapshot.demand, len(trial.world.instances)
    trial.run(2 * 60, lambda demand: last)
    assert trial.snapshot.demand is None and any("same figures" in text for text in trial.alerts)
    assert not any(worker.fault for worker in trial.snapshot.workers)
    assert before - 1 <= len(trial.world.instances) <= before + 4

    trial.run(3 * 60, told)
    assert trial.snapshot.demand and not wrongly_banned(trial)
    assert trial.snapshot.trend.arrivals_per_hour == pytest.approx(600, rel=0.15)
    assert len(trial.alerts) == len([text for text in trial.alerts if "same figures" in text])
