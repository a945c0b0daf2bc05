"""The production rules against the simulated world, in memory.

A tick is what `run_agent` does with no model: one watch, then one run. The rules get only what vast.ai and the queue
would tell them.
"""

import sys
from collections import Counter
from dataclasses import replace
from datetime import date, datetime
from typing import Protocol

from fleet.backtest.result import Recorder, Result
from fleet.backtest.scenario import Progress, Scenario, unreported
from fleet.core import guard, planner
from fleet.core.guard import transitions
from fleet.core.guard.repricing import repriced
from fleet.core.planner import searching
from fleet.core.planner.ranking import PRICE_TOLERANCE
from fleet.core.rules import avoiding, schedule
from fleet.core.values.demand import Demand
from fleet.core.values.market import QUOTE_LIFETIME, Quote, Rental
from fleet.core.values.policy import Mode, PolicyValues, RuleTerms
from fleet.core.values.snapshot import Reading, Snapshot, Update
from fleet.core.values.steps import ActorKind, Disposition, Plan, Step, StepKind
from fleet.core.watch import enforce, observe

NAME = "Fleetwarden"
PROGRESS_EVERY = 50  # ticks


def replay(scenario: Scenario, progress: Progress = unreported) -> Result:
    world = scenario.new_world()
    engine, recorder = Engine(world, scenario.policy, scenario.rules), Recorder(scenario, world)
    engine.snapshot = replace(engine.snapshot, tuning=scenario.tuning)
    for index, _ in enumerate(scenario.ticks(world)):
        plan = engine.tick()
        assert engine.snapshot.demand is not None
        recorder.tick(engine.snapshot.demand, changed=bool(plan.steps))
        if index % PROGRESS_EVERY == 0:
            progress(index / scenario.tick_count)
    return recorder.result(NAME)


class Outside(Protocol):
    """What the engine asks of vast.ai and the queue."""

    @property
    def now(self) -> datetime: ...
    def rentals(self) -> tuple[Rental, ...]: ...
    def demand(self) -> Demand: ...
    def credit(self) -> float | None: ...
    def search(self, policy: PolicyValues, limit: int = ...) -> tuple[Quote, ...]: ...
    def quote(self, offer_id: int, disk_gb: float) -> Quote | None: ...
    def create(self, offer_id: int, label: str, *, disk_gb: float, bid: float | None) -> int | None: ...
    def destroy(self, instance_id: int) -> bool: ...
    def drain(self, name: str) -> bool: ...
    def resume(self, name: str) -> bool: ...


class Engine:
    def __init__(self, world: Outside, policy: PolicyValues, rules: tuple[RuleTerms, ...] = ()) -> None:
        self.world, self.rules = world, rules
        self.snapshot = Snapshot(policy=replace(policy, mode=Mode.AUTO), rules=rules)
        self.sent: list[tuple[datetime, Step]] = []
        self.spent_usd = 0.0  # by our own books
        self._rows_searched = Counter[date]()

    def tick(self) -> Plan:
        """At the world's present time."""
        now = self.world.now
        if any(rule.repeat for rule in self.rules):
            self.snapshot = replace(self.snapshot, rules=schedule.expanded(self.rules, now, now))
        self._watch(now)
        return self._run(now)

    def _watch(self, now: datetime) -> None:
        world = self.world
        rentals = world.rentals()
        vanished = frozenset(observe.missing(self.snapshot, rentals))
        reading = Reading(
            started_at=now, rentals=rentals, demand=world.demand(), credit=world.credit(), vanished=vanished
        )
        snapshot = self._take(observe.observe(self.snapshot, reading, now))
        for step in enforce.enforce(snapshot, now):
            verdict = guard.judge(snapshot, step, ActorKind.WATCH, now)
            if verdict.disposition is Disposition.SEND:
                self._send(verdict.step, now)

    def _run(self, now: datetime) -> Plan:
        quoted_at = self.snapshot.quoted_at
        stale = quoted_at is None or now - quoted_at >= QUOTE_LIFETIME or planner.offers_are_spent(self.snapshot)
        if stale and planner.wants_offers(self.snapshot, now):
            self.snapshot = replace(self.snapshot, quotes=self._search(now), quoted_at=now)
        plan, launches = planner.plan(self.snapshot, now), 0
        for step in plan.steps:
            if current := self._at_current_price(step):
                verdict = guard.judge(self.snapshot, current, ActorKind.PLANNER, now, launches=launches)
                if verdict.disposition is Disposition.SEND:
                    self._send(verdict.step, now)
                    launches += step.kind is StepKind.LAUNCH
        return plan

    def _take(self, update: Update) -> Snapshot:
        self.snapshot = update.snapshot
        self.spent_usd += sum(cost.usd for cost in update.costs)
        return self.snapshot

    def _search(self, now: datetime) -> tuple[Quote, ...]:
        """As at vast.ai, the rules apply before the cheapest are taken."""
        snapshot = self.snapshot
        rows = searching.rows_to_ask(searching.DAILY_ROWS - self._rows_searched[now.date()], now)
        self._rows_searched[now.date()] += rows
        offered = self.world.search(snapshot.policy, sys.maxsize)
        allowed = [quote for quote in offered if not (snapshot.rules and avoiding(snapshot, quote.host, now))]
        return searching.shortlist(snapshot, allowed[:rows])

    def _at_current_price(self, step: Step) -> Step | None:
        if step.quote is None:
            return step
        quote = self.world.quote(step.quote.id, self.snapshot.policy.disk_gb)
        self._requote(step.quote.id, quote)
        if quote is None:
            return None
        quote, changed = repriced(step.quote, quote, PRICE_TOLERANCE)
        return None if changed else replace(step, quote=quote)

    def _requote(self, offer_id: int, current: Quote | None) -> None:
        quotes = (current if quote.id == offer_id else quote for quote in self.snapshot.quotes)
        self.snapshot = replace(self.snapshot, quotes=tuple(filter(None, quotes)))

    def _send(self, step: Step, now: datetime) -> None:
        self.sent.append((now, step))
        label = step.label or f"{self.snapshot.label_prefix}{len(self.sent):08x}"
        self.snapshot = snapshot = transitions.applied(self.snapshot, step, now, label=label)
        worker = snapshot.worker(label)
        assert worker is not None
        if step.quote:
            vast_id = self.world.create(step.quote.id, label, disk_gb=snapshot.policy.disk_gb, bid=step.quote.price.bid)
            rented = () if vast_id is None else (transitions.created(worker, vast_id, now),)
            self.snapshot = replace(snapshot, workers=(*snapshot.workers[:-1], *rented))
            self._requote(step.quote.id, None)
        elif step.kind is StepKind.RELEASE:
            self.world.drain(worker.name)
        elif step.kind is StepKind.RESUME:
            self.world.resume(worker.name)
        else:
            assert worker.instance_id is not None
            self.world.destroy(worker.instance_id)
            self._take(transitions.retired(snapshot, label, now))
