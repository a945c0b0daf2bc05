"""What every rival's sizing rule runs on: renting, draining and replacing sick hosts.

The rivals get more than their real versions have: draining, a start limit that fits these boots, replacement of any
worker that stops finishing jobs, a memory for the machines that really are bad, and no limit on launches per run or
dollars per day. They run Policy's workers_per_gpu on every GPU.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol

from fleet.backtest.result import Recorder, Result
from fleet.backtest.scenario import Scenario
from fleet.core.rules.hosts import rules_out
from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.market import SEARCH_ROWS, Quote, RentalStatus
from fleet.core.values.slots import launch_variables
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import expected_warmup_minutes
from fleet.sandbox.world import World

SILENCE_LIMIT = timedelta(minutes=20)


@dataclass(slots=True, kw_only=True)
class Node:
    id: int
    name: str
    quote: Quote
    size: float  # in the rule's units
    deadline: datetime  # for its start, then for its next job, then for its drain
    ready: bool = False
    draining: bool = False
    busy: bool = False
    completed: int = 0
    failed: int = 0


class Rule(Protocol):
    """Says how large the fleet should be: in GPUs, or in jobs an hour if it benchmarks its workers."""

    benchmarks: bool
    spares_busy: bool

    def wanted(self, demand: Demand, size: float) -> float:
        """Called once a tick. `size` counts booting workers too."""


@dataclass(frozen=True, kw_only=True)
class Rival:
    name: str
    settings: str
    new_rule: Callable[[], Rule]
    by_value: bool = True  # rents by typical rate per dollar, not by price per GPU
    spare_gpus: int = 0  # that it may rent beyond what it lacks, to get a better offer
    bids: bool = False  # the lowest bid, wherever that is under the on-demand price, as SkyPilot and dstack do


def replay(scenario: Scenario, rival: Rival) -> Result:
    world = scenario.new_world()
    rig = _Rig(scenario, world, rival)
    recorder = Recorder(scenario, world)
    for now in scenario.ticks(world):
        demand = world.demand()
        recorder.tick(demand, changed=rig.tick(demand, now))
    return recorder.result(rival.name, rival.settings)


class _Rig:
    def __init__(self, scenario: Scenario, world: World, rival: Rival) -> None:
        self.world = world
        self.policy = scenario.policy
        self.places = [rule for rule in scenario.rules if not rule.repeat]
        self.rule = rival.new_rule()
        self.by_value = rival.by_value
        self.spare_gpus = rival.spare_gpus
        self.bids = rival.bids
        self.nodes: list[Node] = []
        self.bad_machines: set[int] = set()
        self.launches = 0

    def tick(self, demand: Demand, now: datetime) -> bool:
        """Returns whether the fleet changed."""
        # A rival's orchestrator sees its own workers, even where the queue lists none.
        listed = demand.workers or tuple(prover.report() for prover in self.world.queue.up())
        reports = {worker.name: worker for worker in listed}
        if self.bids:
            self._destroy_outbid()
        for node in tuple(self.nodes):
            self._tend(node, reports.get(node.name), demand.pending > 0, now)
        size = self._size()
        wanted = self.rule.wanted(demand, size)
        if self.rule.benchmarks:
            wanted = max(wanted - self.world.conditions.own_gpus * self.world.conditions.gpu_jobs_per_hour, 0)
        if wanted > size:
            self._grow(wanted - size, now)
        elif wanted < size:
            self._shrink(size - wanted, now)
        return self._size() != size

    def _size(self) -> float:
        return sum(node.size for node in self.nodes if not node.draining)

    def _tend(self, node: Node, report: QueueWorker | None, backlog: bool, now: datetime) -> None:
        node.busy = bool(report and report.running)
        if node.draining:
            if not node.busy or now >= node.deadline:
                self._destroy(node)
            return
        if report:
            done = (report.completed or 0) - node.completed
            failed = (report.failed or 0) - node.failed
            node.completed, node.failed = node.completed + done, node.failed + failed
            if not node.ready and self.rule.benchmarks:
                node.size = self.world.true_rate(node.quote.host, self.policy.workers_per_gpu)
            if not node.ready or done > failed or (not failed and (node.busy or not backlog)):
                node.ready = True
                node.deadline = now + SILENCE_LIMIT
        if now >= node.deadline:
            if self.world.nature_of(node.quote.host.machine_id).is_bad:
                self.bad_machines.add(node.quote.host.machine_id)
            self._destroy(node)

    def _destroy_outbid(self) -> None:
        stopped = {rental.id for rental in self.world.rentals() if rental.status is RentalStatus.STOPPED}
        for node in [node for node in self.nodes if node.id in stopped]:
            self._destroy(node)

    def _destroy(self, node: Node) -> None:
        self.world.destroy(node.id)
        self.nodes.remove(node)

    def _grow(self, missing: float, now: datetime) -> None:
        for node in self.nodes:
            if node.draining and missing > 0:
                self.world.resume(node.name)
                node.draining = False
                node.deadline = now + SILENCE_LIMIT
                missing -= node.size
        room = self.policy.max_usd_per_hour - sum(node.quote.price.per_hour for node in self.nodes)
        if missing <= 0 or len(self.nodes) >= self.policy.max_instances or room <= 0:
            return
        offered = self.world.search(self.policy, sys.maxsize if self.places else SEARCH_ROWS)
        rated = Snapshot(policy=self.policy)
        allowed = [quote for quote in offered if not any(rules_out(rated, rule, quote) for rule in self.places)]
        for quote in sorted(map(self._on_its_terms, allowed[:SEARCH_ROWS]), key=self._dearness):
            if self.rule.benchmarks:
                size = self.world.typical_rate(quote.host, self.policy.workers_per_gpu)
            else:
                size = quote.host.num_gpus
            fits = size - (1 + self.spare_gpus) * size / quote.host.num_gpus < missing and quote.price.per_hour <= room
            if fits and quote.host.machine_id not in self.bad_machines and self._rent(quote, size, now):
                missing = missing - size
                room = room - quote.price.per_hour
            if missing <= 0 or len(self.nodes) >= self.policy.max_instances:
                return

    def _on_its_terms(self, quote: Quote) -> Quote:
        floor = quote.min_bid if self.bids else None
        if floor and floor < quote.price.gpu_per_hour:
            return quote.at_bid(floor)
        return quote

    def _dearness(self, quote: Quote) -> float:
        return quote.price.per_hour / (self.world.typical_rate(quote.host) if self.by_value else quote.host.num_gpus)

    def _rent(self, quote: Quote, size: float, now: datetime) -> bool:
        if not self.world.quote(quote.id):
            return False
        self.launches += 1
        name = f"node-{self.launches}"
        start_limit = timedelta(minutes=20 + 1.5 * expected_warmup_minutes(quote.host, self.policy))
        instance_id = self.world.create(
            quote.id,
            name,
            disk_gb=self.policy.disk_gb,
            bid=quote.price.bid,
            environment=launch_variables(self.policy.workers_per_gpu),
        )
        if instance_id is not None:
            self.nodes.append(Node(id=instance_id, name=name, quote=quote, size=size, deadline=now + start_limit))
        return instance_id is not None

    def _shrink(self, excess: float, now: datetime) -> None:
        for node in sorted(self.nodes, key=self._leaving_order):
            if node.draining or node.size > excess + 1e-6 or (node.busy and self.rule.spares_busy):
                continue
            excess -= node.size
            self.world.drain(node.name)
            node.draining = True
            node.deadline = now + timedelta(minutes=self.policy.max_drain_minutes)
            if not node.busy:
                self._destroy(node)

    def _leaving_order(self, node: Node) -> tuple[bool, float]:
        """Those not yet ready, newest first, then the worst value."""
        if not node.ready:
            return False, -node.id
        return True, -(node.quote.price.per_hour / node.size if self.rule.benchmarks else self._dearness(node.quote))
