"""The production rules against the simulated world, in memory.

A tick is what `run_agent` does with no model: one watch, then one run. The rules get only what vast.ai and the queue
would tell them.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Protocol

from fleet.backtest.result import Recorder, Result
from fleet.backtest.scenario import Progress, Scenario, unreported
from fleet.core import guard, planner, pools
from fleet.core.guard import transitions
from fleet.core.guard.eligibility import repriced
from fleet.core.planner import ranking, searching, sharing
from fleet.core.planner.ranking import PRICE_TOLERANCE
from fleet.core.pools import as_sibling
from fleet.core.rules import schedule
from fleet.core.values.demand import Demand
from fleet.core.values.market import Quote, Rental
from fleet.core.values.policy import DEFAULT_POOL, Mode, PolicyValues, RuleTerms
from fleet.core.values.slots import launch_variables
from fleet.core.values.snapshot import Reading, Snapshot, Update
from fleet.core.values.steps import ActorKind, Disposition, Plan, Step, StepKind, Verdict
from fleet.core.values.worker import Phase, Worker
from fleet.core.watch import enforce, observe
from fleet.errors import FleetError
from fleet.vast.errors import CreateInDoubt

NAME = "Fleetwarden"
PROGRESS_EVERY = 50  # ticks


def replay(scenario: Scenario, progress: Progress = unreported) -> Result:
    world = scenario.new_world()
    engine = Engine(world, scenario.policy, scenario.rules)
    recorder = Recorder(scenario, world)
    engine.snapshot = replace(engine.snapshot, tuning=scenario.tuning)
    for index, _ in enumerate(scenario.ticks(world)):
        plan = engine.tick()
        assert engine.snapshot.demand is not None
        recorder.tick(engine.snapshot.demand, changed=bool(plan.steps))
        if index % PROGRESS_EVERY == 0:
            progress(index / scenario.tick_count)
    return recorder.result(NAME)


class Outside(Protocol):
    """What the engine asks of vast.ai and the queue. Any call may raise FleetError, and `create` CreateInDoubt."""

    @property
    def now(self) -> datetime: ...
    def rentals(self) -> tuple[Rental, ...]: ...
    def demand(self, pool: str) -> Demand: ...
    def credit(self) -> float | None: ...
    def search(self, policy: PolicyValues, limit: int = ...) -> tuple[Quote, ...]: ...
    def quote(self, offer_id: int, disk_gb: float) -> Quote | None: ...
    def create(
        self, offer_id: int, label: str, *, disk_gb: float, bid: float | None, environment: Mapping[str, str]
    ) -> int | None: ...
    def destroy(self, instance_id: int) -> bool: ...
    def drain(self, name: str, pool: str) -> bool: ...
    def resume(self, name: str, pool: str) -> bool: ...


class Engine:
    """The service's sequence of watch, search, plan, judge and send, with a snapshot in the place of the database."""

    def __init__(
        self, world: Outside, policy: PolicyValues, rules: tuple[RuleTerms, ...] = (), pool: str = DEFAULT_POOL
    ) -> None:
        self.world = world
        self.rules = rules
        self.snapshot = Snapshot(policy=replace(policy, mode=Mode.AUTO), rules=rules)
        if pool != DEFAULT_POOL:
            self.snapshot = replace(self.snapshot, pool=pool, label_prefix=f"fw-replay-{pool}-")
        self.sent: list[tuple[datetime, Step]] = []
        self.spent_usd = 0.0  # by our own books
        self._rows_searched = Counter[date]()
        self._untold: list[str] = []  # the labels of releases and resumes that the queue hasn't heard of

    def tick(self) -> Plan:
        """At the world's present time."""
        self.watch()
        return self.run()

    def watch(self) -> None:
        self.observe()
        self.enforce()

    def observe(self) -> None:
        now = self.world.now
        if any(rule.repeat for rule in self.rules):
            self.snapshot = replace(self.snapshot, rules=schedule.expanded(self.rules, now, now))
        self.take(observe.observe(self.snapshot, self._read(), now))
        self.snapshot = sharing.with_want(self.snapshot, now)
        for label in list(self._untold):
            self._tell_queue(label)

    def enforce(self) -> None:
        now = self.world.now
        snapshot = self.snapshot
        for step in enforce.enforce(snapshot, now, planner.wanted_back(snapshot, now)):
            self.carry_out(guard.judge(snapshot, step, ActorKind.WATCH, now), ActorKind.WATCH)

    def run(self) -> Plan:
        if planner.wants_search(self.snapshot, self.world.now):
            self.search()
        plan = planner.plan(self.snapshot, self.world.now)
        launches = 0
        for step in plan.steps:
            disposition = self.submit(step, ActorKind.PLANNER, launches=launches)
            if step.kind is StepKind.LAUNCH and disposition is not Disposition.REFUSE:
                launches += 1
        return plan

    def search(self) -> None:
        """As at vast.ai, the rules apply before the cheapest are taken."""
        snapshot = self.snapshot
        now = self.world.now
        try:
            offered = self.world.search(searching.for_bids(snapshot.policy), sys.maxsize)
        except FleetError:
            return
        share = ranking.DAILY_ROWS // (1 + len(snapshot.siblings))
        rows = ranking.rows_to_ask(share - self._rows_searched[now.date()], now)
        self._rows_searched[now.date()] += rows
        allowed = [quote for quote in offered if not (snapshot.rules and ranking.is_ruled_out(snapshot, quote, now))]
        found = searching.among(snapshot.policy, allowed, rows)
        self.snapshot = replace(snapshot, quotes=ranking.shortlist(snapshot, found), quoted_at=now)

    def submit(self, step: Step, actor: ActorKind, *, launches: int = 0) -> Disposition:
        """`launches` counts those that the actor has made in this run."""
        current = self._at_current_price(step)
        if current is None:
            return Disposition.REFUSE
        now = self.world.now
        planned: tuple[Step, ...] = ()
        if actor is ActorKind.MODEL and step.kind is StepKind.LAUNCH:
            planned = planner.plan(self.snapshot, now).steps
        verdict = guard.judge(self.snapshot, current, actor, now, launches=launches, planned=planned)
        self.carry_out(verdict, actor)
        return verdict.disposition

    def carry_out(self, verdict: Verdict, actor: ActorKind) -> None:
        # What an ask rule holds for a click is taken to get it, or a simulation would show a fleet that never grows.
        is_asked_about = verdict.disposition is Disposition.PROPOSE and self.snapshot.policy.mode is Mode.AUTO
        if verdict.disposition is not Disposition.SEND and not is_asked_about:
            return
        step = verdict.step
        now = self.world.now
        self.sent.append((now, step))
        label = step.label or f"{self.snapshot.label_prefix}{len(self.sent):08x}"
        self.snapshot = transitions.with_step(self.snapshot, step, now, label=label)
        if step.quote:
            self._launch(step.quote, label)
        elif step.kind in (StepKind.RELEASE, StepKind.RESUME):
            self._tell_queue(label)
        elif step.kind is StepKind.DESTROY:
            self._destroy(label)

    def take(self, update: Update) -> Snapshot:
        self.snapshot = update.snapshot
        self.spent_usd += sum(cost.usd for cost in update.costs)
        return self.snapshot

    def change_worker(self, label: str, change: Callable[[Worker], Worker]) -> None:
        workers = tuple(change(worker) if worker.label == label else worker for worker in self.snapshot.workers)
        self.snapshot = replace(self.snapshot, workers=workers)

    def _read(self) -> Reading:
        reading = Reading(started_at=self.world.now, rentals=None, demand=None)
        with suppress(FleetError):
            reading = replace(reading, demand=self.world.demand(self.snapshot.pool))
        with suppress(FleetError):
            rentals = self.world.rentals()
            vanished = frozenset(observe.unlisted_ids(self.snapshot, rentals))
            reading = replace(reading, rentals=rentals, vanished=vanished, credit=self.world.credit())
        return reading

    def _at_current_price(self, step: Step) -> Step | None:
        if step.quote is None:
            return step
        try:
            quote = self.world.quote(step.quote.id, self.snapshot.policy.disk_gb)
        except FleetError:
            quote = next((cached for cached in self.snapshot.quotes if cached.id == step.quote.id), None)
        self._requote(step.quote.id, quote)
        if quote is None:
            return None
        quote, changed = repriced(step.quote, quote, PRICE_TOLERANCE)
        if changed:
            return None
        return replace(step, quote=quote)

    def _requote(self, offer_id: int, current: Quote | None) -> None:
        quotes = (current if quote.id == offer_id else quote for quote in self.snapshot.quotes)
        self.snapshot = replace(self.snapshot, quotes=tuple(filter(None, quotes)))

    def _launch(self, quote: Quote, label: str) -> None:
        now = self.world.now
        self._requote(quote.id, None)
        environment = launch_variables(self.snapshot.workers[-1].workers_per_gpu)
        disk_gb = self.snapshot.policy.disk_gb
        try:
            vast_id = self.world.create(quote.id, label, disk_gb=disk_gb, bid=quote.price.bid, environment=environment)
        except CreateInDoubt:
            return
        except FleetError:
            vast_id = None
        if vast_id is None:
            self.take(transitions.retired(self.snapshot, label, now))
        else:
            self.change_worker(label, partial(transitions.created, instance_id=vast_id, now=now))

    def _tell_queue(self, label: str) -> None:
        self._untold = [other for other in self._untold if other != label]
        worker = self.snapshot.worker(label)
        try:
            if worker and worker.phase is Phase.DRAINING:
                self.world.drain(worker.name, self.snapshot.pool)
            elif worker:
                self.world.resume(worker.name, self.snapshot.pool)
        except FleetError:
            self._untold.append(label)

    def _destroy(self, label: str) -> None:
        """One that isn't confirmed stays condemned, and the next watch tries again."""
        worker = self.snapshot.worker(label)
        if worker and worker.instance_id is not None:
            with suppress(FleetError):
                self.world.destroy(worker.instance_id)
                self.take(transitions.retired(self.snapshot, label, self.world.now))


class Pools:
    """An engine for each pool of one account, on one world."""

    def __init__(self, engines: Iterable[Engine]) -> None:
        self.engines = {engine.snapshot.pool: engine for engine in engines}

    def tick(self) -> dict[str, Plan]:
        self.watch()
        return self.run()

    def watch(self) -> None:
        for engine in self._in_turn(self.engines):
            engine.observe()
        for engine in self._in_turn(self.engines):
            engine.enforce()

    def run(self) -> dict[str, Plan]:
        order = pools.in_planning_order(engine.snapshot for engine in self.engines.values())
        return {engine.snapshot.pool: engine.run() for engine in self._in_turn(each.pool for each in order)}

    def joined(self, pool: str) -> Engine:
        """That pool's engine, which now knows what the others have done."""
        engine = self.engines[pool]
        siblings = (as_sibling(other.snapshot) for other in self.engines.values() if other is not engine)
        engine.snapshot = replace(engine.snapshot, siblings=tuple(siblings))
        return engine

    def _in_turn(self, names: Iterable[str]) -> Iterator[Engine]:
        return map(self.joined, names)
