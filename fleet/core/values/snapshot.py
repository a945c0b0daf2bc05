"""Everything that a decision may read: running totals, never history."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.market import Hardware, Quote, Rental
from fleet.core.values.policy import DEFAULT_POOL, PolicyValues, RuleTerms
from fleet.core.values.records import Ban, LaunchHealth, Rollout, TrackRecord, WatchNotes
from fleet.core.values.spend import Cost, Spend
from fleet.core.values.steps import Step
from fleet.core.values.trend import Trend
from fleet.core.values.tuning import TUNING, Tuning
from fleet.core.values.worker import Worker

STALE_AFTER = timedelta(minutes=10)


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """One pool's view. Its workers and its spend are its own, and the account's are the sum with its siblings'."""

    pool: str = DEFAULT_POOL
    siblings: tuple["Snapshot", ...] = ()  # the other pools, without offers, records or siblings of their own
    policy: PolicyValues = field(default_factory=PolicyValues)
    worker_flaws: tuple[str, ...] = ()  # what is wrong with the worker's settings, in sentences
    tuning: Tuning = TUNING
    label_prefix: str = "fw-"  # marks the instances of this installation
    rules: tuple[RuleTerms, ...] = ()
    workers: tuple[Worker, ...] = ()  # ours and adopted, not gone, in the order of their requests
    proposals: tuple[Step, ...] = ()  # waiting for a click
    rejections: tuple[Step, ...] = ()  # the proposals that a person turned down within REJECTION_STANDS
    extra_launches: int = 0  # the model's launches past the plan in the last 24 hours
    replacements: int = 0  # the workers that it had replaced in that time

    # Production loads only the machines behind `workers` and `quotes`, and the banned ones.
    machines: Mapping[int, TrackRecord] = field(default_factory=dict)
    classes: Mapping[Hardware, TrackRecord] = field(default_factory=dict)
    bans: Mapping[int, Ban] = field(default_factory=dict)

    quotes: tuple[Quote, ...] = ()
    quoted_at: datetime | None = None
    listed_at: datetime | None = None  # the last complete listing
    demand: Demand | None = None  # None when the last read failed
    demand_at: datetime | None = None  # the last good read
    credit: float | None = None
    others_usd_per_hour: float = 0.0  # of the account's instances that are not ours, which draw on the same credit

    trend: Trend = field(default_factory=Trend)
    spend: Spend = field(default_factory=Spend)
    health: LaunchHealth = field(default_factory=LaunchHealth)
    rollout: Rollout | None = None
    notes: WatchNotes = field(default_factory=WatchNotes)

    def worker(self, label: str) -> Worker | None:
        return next((worker for worker in self.workers if worker.label == label), None)

    def idle_since(self, worker: Worker) -> datetime | None:
        """Where the queue doesn't say what a worker holds, it is idle while the whole queue is empty."""
        if worker.running is None:
            return self.notes.empty_since
        return worker.idle_since

    def known_demand(self, now: datetime) -> Demand | None:
        if _fresh(self.demand_at, now):
            return self.demand
        return None

    def fleet_is_known(self, now: datetime) -> bool:
        return _fresh(self.listed_at, now)

    def is_blind(self, now: datetime) -> bool:
        """Whether demand has been unknown for longer than Policy allows."""
        since = self.notes.blind_since or self.demand_at
        if self.demand is not None or since is None:
            return False
        return now - since >= timedelta(minutes=self.policy.max_blind_minutes)

    def others_depend_on(self, worker: Worker) -> bool:
        """Whether it fetches the jobs of the other workers, which would idle without it."""
        if self.demand is None or self.demand.cluster is None or not worker.name:
            return False
        return self.demand.cluster.fetcher == worker.name

    def is_rented(self, name: str) -> bool:
        """Whether a queue's worker is or was any pool's. Pools on one cluster or broker see each other's workers."""
        pools = (self, *self.siblings)
        if any(pool.label_prefix and name.startswith(pool.label_prefix) for pool in pools):
            return True
        return any(worker.name == name for pool in pools for worker in pool.workers)

    def rejects(self, step: Step) -> bool:
        """Whether a person has just turned down a step like this one."""
        return any((rejection.kind, rejection.label) == (step.kind, step.label) for rejection in self.rejections)


def _fresh(at: datetime | None, now: datetime) -> bool:
    return at is not None and abs(now - at) <= STALE_AFTER


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """What one watch learned from outside. None is a read that failed."""

    started_at: datetime
    rentals: tuple[Rental, ...] | None  # the whole account, other people's instances included
    demand: Demand | None
    credit: float | None = None
    vanished: frozenset[int] = frozenset()  # ids that vast.ai, asked one by one, says are gone


@dataclass(frozen=True, slots=True, kw_only=True)
class Update:
    """The next snapshot, and the history made on the way to it."""

    snapshot: Snapshot
    gone: tuple[Worker, ...] = ()  # final records, no longer in the snapshot
    costs: tuple[Cost, ...] = ()


def own_workers(snapshot: Snapshot, demand: Demand) -> list[QueueWorker]:
    """Those that take work and that we don't rent. One that we destroyed stays in Curio's list for a while."""
    return [worker for worker in demand.workers or () if not worker.cordoned and not snapshot.is_rented(worker.name)]
