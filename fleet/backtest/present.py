"""A world that goes on from the present: today's offers and workers, at the speeds that we expect of them.

No host fails in it, bids are evicted at even intervals, and jobs flow like water, so that a day of any size takes the
same short time.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from fleet.core import estimates
from fleet.core.forecast import evictions, need, periods, recurring, sizing
from fleet.core.guard.eligibility import share_gpus
from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.market import SEARCH_ROWS, Host, Price, Quote, Rental, RentalStatus
from fleet.core.values.policy import DEFAULT_POOL, PolicyValues
from fleet.core.values.slots import WORKERS_VARIABLE
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import SLOTS_PER_HOUR
from fleet.core.values.worker import HALTED, Phase
from fleet.sandbox.conditions import Conditions

HOUR = timedelta(hours=1)
DAY_SLOTS = 24 * SLOTS_PER_HOUR


@dataclass(kw_only=True)
class Worker:
    label: str
    name: str
    host: Host
    price: Price
    rate: float
    ready_at: datetime
    stopped: bool = False
    cordoned: bool = False
    busy: bool = False
    completed: float = 0.0


class Present:
    def __init__(self, snapshot: Snapshot, demand: Demand, now: datetime) -> None:
        self.now = self._start = now
        self.started = self.late = self.longest_wait = 0.0
        self.queue = deque([at, jobs] for at, jobs in sizing.cohorts(snapshot, demand, now))
        self._snapshot = snapshot
        self.present_rate = recurring.seen_rate(snapshot)
        self._completed = demand.completed or 0
        self._own = need.gap(snapshot, now).capacity.own
        self._own_names = [
            each.name for each in demand.workers or () if all(each.name != worker.name for worker in snapshot.workers)
        ]
        self._workers = {
            worker.instance_id or -index: Worker(
                label=worker.label,
                name=worker.name,
                host=worker.host,
                price=worker.price,
                rate=0.0 if worker.fault or worker.unmatched else estimates.worker_rate(snapshot, worker),
                ready_at=worker.ready_at or self._ready_at(worker.host, worker.requested_at),
                stopped=worker.phase in HALTED,
                cordoned=worker.phase is Phase.DRAINING,
            )
            for index, worker in enumerate(snapshot.workers, 1)
        }
        self._last_id = max((0, *self._workers))
        self.evictions = 0
        self._eviction_due = 0.5
        self.has_bids = any(worker.price.is_bid for worker in snapshot.workers)
        learned = snapshot.notes.bids.hours > 0
        if learned:
            self.evictions_per_hour = evictions.market_rate(snapshot, now)
        else:
            self.evictions_per_hour = Conditions().evictions_per_hour

    @property
    def repeats_yesterday(self) -> bool:
        """Otherwise, jobs go on arriving at their present rate."""
        return len(self._snapshot.trend.history) > DAY_SLOTS

    def add_jobs(self, count: float) -> None:
        if count > 0:
            self.queue.append([self.now.timestamp(), count])

    def advance(self, to: datetime, judged_by: Snapshot) -> None:
        hours = (to - self.now) / HOUR
        self.add_jobs(self._arrivals_per_hour() * hours)
        takers = [worker for worker in self._up() if not worker.cordoned]
        rate = self._own + sum(worker.rate for worker in takers)
        done = self._work(rate * hours, judged_by)
        for worker in self._workers.values():
            worker.busy = done > 0 and worker.rate > 0 and any(worker is taker for taker in takers)
            worker.completed += done * worker.rate / rate if worker.busy else 0.0
        self._evict(hours)
        self.now = to

    def overdue(self, judged_by: Snapshot) -> float:
        return sum(jobs for at, jobs in self.queue if periods.is_overdue(judged_by, at, self.now))

    # The rest is what the engine asks of a world. This one has a single queue, whichever pool that is.

    def demand(self, pool: str = DEFAULT_POOL) -> Demand:
        listed = [
            QueueWorker(name=w.name, running=w.busy, completed=int(w.completed), failed=0, cordoned=w.cordoned)
            for w in self._up()
        ]
        return Demand(
            pending=round(sum(jobs for _, jobs in self.queue)),
            running=sum(worker.busy for worker in self._up()),
            completed=self._completed + int(self.started),
            oldest_pending_seconds=self.now.timestamp() - self.queue[0][0] if self.queue else 0.0,
            workers=(*listed, *(QueueWorker(name=name) for name in self._own_names)),
        )

    def rentals(self) -> tuple[Rental, ...]:
        return tuple(
            Rental(
                id=vast_id,
                label=worker.label,
                status=RentalStatus.STOPPED if worker.stopped else RentalStatus.RUNNING,
                host=worker.host,
                price=worker.price,
                is_bid=worker.price.is_bid,
            )
            for vast_id, worker in self._workers.items()
        )

    def credit(self) -> float | None:
        """Unknown, so that it never runs out."""
        return None

    def search(self, policy: PolicyValues, limit: int = SEARCH_ROWS) -> tuple[Quote, ...]:
        held = [worker.host for worker in self._workers.values()]
        return tuple(q for q in self._snapshot.quotes if not any(share_gpus(q.host, host) for host in held))[:limit]

    def quote(self, offer_id: int, disk_gb: float = 0) -> Quote | None:
        return next((quote for quote in self._snapshot.quotes if quote.id == offer_id), None)

    def create(
        self, offer_id: int, label: str, *, disk_gb: float, bid: float | None, environment: Mapping[str, str]
    ) -> int:
        quote = self.quote(offer_id)
        assert quote is not None
        self._last_id += 1
        self.has_bids |= bid is not None
        self._workers[self._last_id] = Worker(
            label=label,
            name=label,
            host=quote.host,
            price=quote.price if bid is None else quote.at_bid(bid).price,
            rate=estimates.host_rate(self._snapshot, quote.host, int(environment[WORKERS_VARIABLE])),
            ready_at=self._ready_at(quote.host, self.now),
        )
        return self._last_id

    def destroy(self, instance_id: int) -> bool:
        return self._workers.pop(instance_id, None) is not None

    def drain(self, name: str, pool: str = DEFAULT_POOL) -> bool:
        return self._cordon(name, True)

    def resume(self, name: str, pool: str = DEFAULT_POOL) -> bool:
        return self._cordon(name, False)

    def _evict(self, hours: float) -> None:
        """The bids take turns, and none comes back."""
        bids = [worker for worker in self._workers.values() if worker.price.is_bid and not worker.stopped]
        self._eviction_due += len(bids) * hours * self.evictions_per_hour
        while bids and self._eviction_due >= 1:
            bids.pop(self.evictions % len(bids)).stopped = True
            self.evictions, self._eviction_due = self.evictions + 1, self._eviction_due - 1

    def _cordon(self, name: str, cordoned: bool) -> bool:
        for worker in self._workers.values():
            if worker.name == name:
                worker.cordoned = cordoned
        return True

    def _up(self) -> list[Worker]:
        return [worker for worker in self._workers.values() if worker.ready_at <= self.now and not worker.stopped]

    def _ready_at(self, host: Host, requested_at: datetime) -> datetime:
        return requested_at + timedelta(minutes=estimates.boot_minutes(self._snapshot, host))

    def _arrivals_per_hour(self) -> float:
        trend = self._snapshot.trend
        if not self.repeats_yesterday:
            return self.present_rate
        slots = int(self.now.timestamp() / 3600 * SLOTS_PER_HOUR) - int(self._start.timestamp() / 3600 * SLOTS_PER_HOUR)
        return trend.history[-DAY_SLOTS - 1 + slots % DAY_SLOTS] * SLOTS_PER_HOUR

    def _work(self, room: float, judged_by: Snapshot) -> float:
        done = 0.0
        while self.queue and done < room:
            at, jobs = self.queue[0]
            taken = min(jobs, room - done)
            waited = (self.now.timestamp() - at) / 60
            done += taken
            self.late += taken * periods.is_overdue(judged_by, at, self.now)
            self.longest_wait = max(self.longest_wait, waited)
            if taken < jobs:
                self.queue[0][1] -= taken
                break
            self.queue.popleft()
        self.started += done
        return done
