"""A snapshot for the planner, written by hand: its workers, its offers and the readings of its queue."""

from dataclasses import replace
from datetime import timedelta

from fleet.core import guard, planner
from fleet.core.forecast import learning, need
from fleet.core.guard import transitions
from fleet.core.planner import ranking
from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.policy import PolicyValues, RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Disposition, StepKind
from fleet.core.values.worker import Launch, Phase
from tests.conftest import START
from tests.fleet.core.scene import launch_of, offer


class Desk:
    def __init__(self, **policy):
        self.now, self.completed = START, 0.0
        self.snapshot = Snapshot(policy=PolicyValues(**policy), listed_at=START)
        self.offers(*(offer(900 + index, 0.30 + index / 100) for index in range(20)))

    def change(self, **fields):
        self.snapshot = replace(self.snapshot, **fields)

    def offers(self, *quotes):
        self.change(quotes=quotes, quoted_at=self.now)

    def rule(self, kind, *, in_minutes=0, **terms):
        self.change(rules=(RuleTerms(id=7, kind=kind, starts_at=self.now + timedelta(minutes=in_minutes), **terms),))

    def booting(self, count=1, usd=0.30, *, minutes_ago=5, **host):
        for _ in range(count):
            number, at = len(self.snapshot.workers) + 1, self.now - timedelta(minutes=minutes_ago)
            worker = transitions.requested(
                launch_of(offer(number, usd, **host)), f"fw-{number}", self.snapshot.policy, at
            )
            self.change(workers=(*self.snapshot.workers, transitions.created(worker, number, at)))
        return self.snapshot.workers[-1].label

    def working(self, count=1, usd=0.30, *, rate=60, **host):
        """Workers that have been measured at `rate`."""
        for _ in range(count):
            label = self.booting(1, usd, minutes_ago=6000, **host)
            worker = transitions.with_tally(self.snapshot.worker(label), launch=Launch.WORKED, accrued_until=self.now)
            self.put(worker, phase=Phase.WORKING, ready_at=worker.requested_at, busy_hours=90.0, busy_jobs=90 * rate)
        return label

    def put(self, worker, **fields):
        worker = replace(self.snapshot.worker(worker) if isinstance(worker, str) else worker, **fields)
        self.change(workers=tuple(worker if w.label == worker.label else w for w in self.snapshot.workers))

    def read(self, minutes=0, **demand):
        """One reading, after some minutes. The listing and the offers stay fresh."""
        self.now += timedelta(minutes=minutes)
        demand = Demand(**{"completed": round(self.completed), **demand})
        workers = tuple(transitions.with_tally(worker, accrued_until=self.now) for worker in self.snapshot.workers)
        self.change(trend=learning.updated(self.snapshot, demand, self.now), demand=demand, workers=workers)
        self.change(demand_at=self.now, listed_at=self.now, quoted_at=self.now)

    def flow(self, jobs_per_hour, hours, *, pending=0, waited_minutes=0, **demand):
        """Jobs arrive, and are done, at a steady rate."""
        demand |= {"pending": pending, "oldest_pending_seconds": waited_minutes * 60}
        demand.setdefault("workers", tuple(QueueWorker(name=w.name) for w in self.snapshot.workers if w.ready_at))
        self.read(**demand)
        for _ in range(round(hours * 4)):
            self.completed += jobs_per_hour / 4
            self.read(15, **demand)

    def plan(self):
        """Whatever the case, the plan explains itself with numbers and the guard admits every step of it."""
        plan, snapshot, launches = planner.plan(self.snapshot, self.now), self.snapshot, 0
        for text in (plan.reason, *(step.reason for step in plan.steps)):
            assert any(map(str.isdigit, text)) and text.endswith("."), text
        for step in plan.steps:
            verdict = guard.judge(self.snapshot, step, ActorKind.PLANNER, self.now, launches=launches)
            assert verdict.disposition is not Disposition.REFUSE, verdict.refusal
            launches += step.kind is StepKind.LAUNCH
            self.carry_out(step)
        self.snapshot = snapshot
        return plan

    def carry_out(self, step):
        if step.quote:
            number = 100 + len(self.snapshot.workers)
            worker = transitions.requested(step, f"fw-{number}", self.snapshot.policy, self.now)
            self.change(workers=(*self.snapshot.workers, transitions.created(worker, number, self.now)))
        else:
            change = transitions.released if step.kind is StepKind.RELEASE else transitions.resumed
            self.put(change(self.snapshot.worker(step.label), self.now))

    def steps(self):
        return [(step.kind, step.quote.id if step.quote else step.label) for step in self.plan().steps]

    def kinds(self):
        return [kind for kind, _ in self.steps()]

    def outlook(self):
        return need.outlook(self.snapshot, self.now)

    def ranked(self):
        return [each.quote.id for each in ranking.ranked(self.snapshot, self.now)]

    def wants_offers(self):
        return planner.wants_offers(self.snapshot, self.now)

    def overdue(self):
        return planner.overdue(self.snapshot, self.plan(), self.now)
