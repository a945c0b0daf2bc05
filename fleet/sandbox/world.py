"""A simulated vast.ai account and a work queue for each pool, moved through time together.

Everything that happens has a moment of its own, so the outcome doesn't depend on how often the world is advanced or
asked. Its whole state is in dataclass fields, which is what the store saves.
"""

import math
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from fleet.core.values.demand import Demand
from fleet.core.values.policy import DEFAULT_POOL
from fleet.sandbox.account import Account
from fleet.sandbox.arrivals import Arrivals, Series
from fleet.sandbox.books import Books
from fleet.sandbox.chance import dice
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import CONTAINER_RUNS, HALTED, Instance
from fleet.sandbox.machines import HOUR
from fleet.sandbox.queue import Prover, WorkQueue
from fleet.sandbox.snark_market import SnarkMarket
from fleet.sandbox.timers import ScheduledJob

LOOK_AHEAD_SECONDS = 75 * 60
REVIEW_SECONDS = 60  # how often vast.ai looks at an account's credit and its queued starts
SILENCE_SECONDS = 30 * 60  # after which an idle worker that has checked in destroys itself
CONTAINER_KEY = "sandbox-container-key-"  # and the instance's id


@dataclass(kw_only=True)
class World(Account):
    arrivals: Arrivals = field(default_factory=Series)
    other_arrivals: dict[str, Arrivals] = field(default_factory=dict)  # by pool, in steps as long as the default's
    new_pools_arrivals: Arrivals = field(default_factory=Series)  # for a pool that has none of its own
    next_step: int = 0

    scheduled: dict[int, ScheduledJob] = field(default_factory=dict)
    jobs_scheduled: int = 0  # ever

    faults: dict[ApiFault, int | None] = field(default_factory=dict)  # calls left; None lasts until cleared
    queues_down: set[str] = field(default_factory=set)  # the pools whose queue alone doesn't answer
    calls: dict[str, int] = field(default_factory=dict)  # requests on the wire, by endpoint
    rows_searched: tuple[int, int] = (0, 0)  # the day's ordinal, and the rows that count against its quota

    def __post_init__(self) -> None:
        self.queue.self_limited = self.conditions.snark_market
        terms = self.conditions.snark_terms
        if terms and self.queue.market is None:
            self.queue.market = SnarkMarket(terms=terms, seed=self.seed, start=self.start)
        for number in range(1, self.conditions.own_gpus + 1):
            if -number not in self.queue.provers:
                job_seconds = HOUR / self.conditions.gpu_jobs_per_hour
                self.queue.provers[-number] = Prover(name=f"own-{number}", job_seconds=job_seconds)
                self.queue.join(-number, 1)

    @property
    def books(self) -> Books:
        return Books(self)

    def advance(self, to: datetime) -> None:
        """Time never runs backwards here: an earlier moment changes nothing."""
        until = max(self.time, self.seconds(to))
        firing_at = self._next_firing()
        while True:
            step_at = self.next_step * self.arrivals.step_seconds
            review_at = self._next_review()
            due = min(self.instances.values(), key=lambda instance: instance.next_event_at, default=None)
            redelivery_at = min((each.orphans[0][0] for each in self.queues.values() if each.orphans), default=math.inf)
            moment = min(step_at, review_at, redelivery_at, firing_at, due.next_event_at if due else math.inf)
            if moment > until:
                break
            self._run(moment)
            if moment == step_at:
                self._feed()
            if moment == redelivery_at:
                for queue in self.queues.values():
                    queue.redeliver()
            if moment == review_at:
                self._review()
            if due and due.next_event_at <= moment:
                self._happen(due)
            if moment == firing_at:
                self._fire()
                firing_at = self._next_firing()
        self._run(until)

    def add_pool(self, pool: str, arrivals: Arrivals) -> None:
        self.queue_of(pool)
        if pool == DEFAULT_POOL:
            self.arrivals = arrivals
        else:
            self.other_arrivals[pool] = arrivals

    def add_jobs(self, count: int, *, waited_minutes: float = 0.0, pool: str = DEFAULT_POOL) -> None:
        self.queue_of(pool).add([self.time - waited_minutes * 60] * count)
        self._run(self.time)

    def demand(self, pool: str = DEFAULT_POOL) -> Demand:
        queue = self.queue_of(pool)
        pending = queue.pending
        workers = tuple(prover.report() for prover in queue.up())
        return Demand(
            pending=pending,
            running=sum(worker.running or 0 for worker in workers) + len(queue.orphans),
            completed=queue.completed,
            failed=queue.failed,
            lost=queue.lost,
            run_again=queue.run_again,
            commonest_error=queue.commonest_error,
            oldest_pending_seconds=round(queue.oldest_pending_seconds, 3),
            upcoming=self._upcoming(pool) if self.conditions.look_ahead else 0,
            workers=workers if self.conditions.lists_workers else None,
            self_limited=queue.self_limited,
            market_pending=pending if queue.self_limited else 0,
            sales=queue.market.sales(self.time) if queue.market else None,
        )

    def drain(self, name: str, pool: str = DEFAULT_POOL) -> bool:
        """False if this queue can't drain."""
        return self._cordon(self.queue_of(pool), name, True)

    def resume(self, name: str, pool: str = DEFAULT_POOL) -> bool:
        return self._cordon(self.queue_of(pool), name, False)

    def schedule(self, job: ScheduledJob) -> None:
        self.scheduled[job.id] = job
        self.jobs_scheduled = max(self.jobs_scheduled, job.id)

    def timer_of(self, instance_id: int) -> datetime | None:
        """When a scheduled job will next destroy the instance."""
        jobs = (job for job in self.scheduled.values() if job.destroys and job.instance_id == instance_id)
        at = min(map(self._firing, jobs), default=math.inf)
        if at < math.inf:
            return self.at(at)
        return None

    def container_environment(self, instance_id: int) -> dict[str, str]:
        """What vast.ai gives a container, with which it can stop or destroy itself."""
        return {"CONTAINER_ID": str(instance_id), "CONTAINER_API_KEY": f"{CONTAINER_KEY}{instance_id}"}

    def hear(self, instance_id: int, *, may_destroy_itself: bool) -> None:
        """The worker has had an answer to a check-in."""
        if may_destroy_itself:
            self.instances[instance_id].gives_up_at = self.time + SILENCE_SECONDS
        else:
            self.instances[instance_id].gives_up_at = None

    def inject(self, fault: ApiFault, times: int | None = None) -> None:
        """Spoils the next `times` calls that the fault applies to, or all of them until `clear`."""
        self.faults[fault] = times

    def clear(self, *faults: ApiFault) -> None:
        """Ends the given faults, or all."""
        for fault in faults or tuple(self.faults):
            self.faults.pop(fault, None)

    def strikes(self, fault: ApiFault) -> bool:
        """Whether the fault spoils the call at hand, which uses up one of its turns."""
        left = self.faults.get(fault, 0)
        if left is not None and left <= 1:
            self.faults.pop(fault, None)
        elif left is not None:
            self.faults[fault] = left - 1
        return left is None or left > 0

    def count_call(self, endpoint: str) -> None:
        self.calls[endpoint] = self.calls.get(endpoint, 0) + 1

    def forget_instances(self, older_than: timedelta) -> None:
        horizon = self.time - older_than.total_seconds()
        self.destroyed = [instance for instance in self.destroyed if instance.stretches[-1].since >= horizon]

    def _run(self, until: float) -> None:
        self.time = max(self.time, until)
        for queue in self.queues.values():
            queue.run(self.time)
        if self.conditions.job_download_gb or self.conditions.job_upload_gb:
            self._bill_traffic()

    def _bill_traffic(self) -> None:
        for instance in self.instances.values():
            prover = self.prover_of(instance)
            if prover:
                machine = self.market.machines[instance.machine_id]
                instance.bill_jobs(prover.completed, self.time, machine, self.conditions)

    def _feed(self) -> None:
        for pool, queue in self.queues.items():
            count = self._arriving(pool, self.next_step)
            if count:
                roll = dice(self._seed_of(pool), "arrivals", self.next_step)
                span = self.arrivals.step_seconds
                queue.add(sorted(self.time + roll.random() * span for _ in range(count)))
            if self.conditions.patience_hours is not None:
                queue.withdraw_older_than(self.conditions.patience_hours * HOUR)
        self.next_step += 1

    def _arriving(self, pool: str, step: int) -> int:
        arrivals = self.arrivals
        if pool != DEFAULT_POOL:
            arrivals = self.other_arrivals.get(pool, self.new_pools_arrivals)
        return arrivals.count(step, self._seed_of(pool), self.start)

    def _seed_of(self, pool: str) -> int:
        """With one seed, all pools would have their bursts at the same moments."""
        if pool == DEFAULT_POOL:
            return self.seed
        return self.seed + zlib.crc32(pool.encode())

    def _upcoming(self, pool: str) -> int:
        queue = self.queue_of(pool)
        steps = round(LOOK_AHEAD_SECONDS / self.arrivals.step_seconds)
        ahead = range(self.next_step, self.next_step + steps - 1)
        return len(queue.jobs) - queue.pending + sum(self._arriving(pool, step) for step in ahead)

    def _next_review(self) -> float:
        may_run_dry = self.paid_usd is not None
        if not any(i.start_queued or (may_run_dry and i.state not in HALTED) for i in self.instances.values()):
            return math.inf
        return (self.time // REVIEW_SECONDS + 1) * REVIEW_SECONDS

    def _review(self) -> None:
        broke = self.credit() <= 0
        for instance in self.instances.values():
            if instance.start_queued:
                self.restart(instance.id)
            elif broke:
                self.stop(instance.id)

    def _firing(self, job: ScheduledJob) -> float:
        at = job.next_firing(self.now.timestamp())
        if at < math.inf:
            return self.seconds(datetime.fromtimestamp(at, UTC))
        return at

    def _next_firing(self) -> float:
        return min(map(self._firing, self.scheduled.values()), default=math.inf)

    def _fire(self) -> None:
        """A job stays listed after it has fired."""
        now = round(self.now.timestamp())
        for job in self.scheduled.values():
            if job.next_firing(now - 1) == now:
                job.last_executed_around = now
                if job.destroys and job.instance_id in self.instances:
                    self.instances[job.instance_id].ended_by = "timer"
                    self.destroy(job.instance_id)

    def _give_up(self, instance: Instance) -> None:
        """A container that isn't running can't act, and one that has a job looks again in a minute."""
        prover = self.prover_of(instance)
        if instance.state not in CONTAINER_RUNS:
            instance.gives_up_at = None
        elif prover and prover.running:
            instance.gives_up_at = self.time + REVIEW_SECONDS
        else:
            instance.ended_by = "itself"
            self.destroy(instance.id)

    def _happen(self, instance: Instance) -> None:
        if instance.agenda and instance.agenda[0][0] <= self.time:
            self._enter(instance, instance.agenda.pop(0)[1])
        elif instance.price_rise and instance.price_rise[0] <= self.time:
            self.raise_price(instance.id, instance.price_rise[1])
            instance.price_rise = None
        elif instance.contest_at and instance.contest_at <= self.time:
            self._contest(instance)
        elif instance.gives_up_at and instance.gives_up_at <= self.time:
            self._give_up(instance)
        else:
            self.stop(instance.id)  # its contract has ended

    def _cordon(self, queue: WorkQueue, name: str, cordoned: bool) -> bool:
        if self.conditions.can_drain:
            for prover in queue.provers.values():
                if prover.name == name:
                    prover.cordoned = cordoned
        return self.conditions.can_drain
