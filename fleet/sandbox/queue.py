"""The work queue, job by job. Times are seconds since the world's start."""

import math
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heapify, heapreplace

from fleet.core.values.curio import DEADLINE_MINUTES, FETCHED_JOBS
from fleet.core.values.demand import QueueWorker
from fleet.sandbox.jobs import JobShape
from fleet.sandbox.snark_market import SnarkMarket

# Jobs differ a little in length. The mean is 1.
JOB_LENGTHS = (1.0, 0.9, 1.08, 0.96, 1.12, 0.93, 1.04, 0.88, 1.1, 0.99)
GOLDEN_RATIO = 0.6180339887  # spreads a worker's failures evenly over its attempts

HOSTS_ERROR = "RuntimeError: CUDA error: an illegal memory access was encountered"
MEMORY_ERROR = "torch.OutOfMemoryError: CUDA out of memory"
MEMORY_ERROR_SECONDS = 30.0  # with the pause that a preset's worker takes after it
ERRORS_KEPT = 20

MARKET_LOW, MARKET_HIGH = 5, FETCHED_JOBS
MARKET_DEADLINE_MINUTES = DEADLINE_MINUTES
MARKET_SHELF_SECONDS = 600  # after this, another prover has taken the job


@dataclass(slots=True)
class Slot:
    """One place for a job on a prover, and the job that it took last."""

    free_at: float
    started_at: float | None = None  # None once that job is accounted for
    arrived_at: float | None = None  # None for an attempt that will fail
    error: str = ""  # that it will fail with


@dataclass(frozen=True, slots=True, kw_only=True)
class BadJobs:
    """Jobs that raise on any host, and are not tried again."""

    share: float = 1.0
    error: str = "ValueError: the input can't be read"
    seconds: float = 10.0  # until one raises


@dataclass(frozen=True, slots=True, kw_only=True)
class Deadline:
    """Jobs that arrive from `since` to `until` must be finished by `due`."""

    since: float
    until: float
    due: float


@dataclass(slots=True, kw_only=True)
class Prover:
    name: str
    job_seconds: float
    failure_share: float = 0.0
    workers_per_gpu: int = 1
    gpu_ram_gb: float = 0.0
    job: JobShape = field(default_factory=JobShape)
    slots: list[Slot] = field(default_factory=list)  # empty while it is down
    cordoned: bool = False
    stalled: bool = False
    retries_lost_jobs: bool = True
    attempts: int = 0
    completed: int = 0
    failed: int = 0
    busy_gpu_seconds: float = 0.0  # on jobs that succeeded
    uncounted: tuple[int, int] = (0, 0)  # the completed and failed jobs that its own counters have forgotten

    @property
    def running(self) -> int:
        return sum(slot.started_at is not None for slot in self.slots)

    def jobs_on_gpu(self, position: int, at: float) -> int:
        """With the one that this slot is about to start. A job that failed for want of memory holds none."""
        first = position - position % self.workers_per_gpu
        neighbours = self.slots[first:position] + self.slots[position + 1 : first + self.workers_per_gpu]
        return 1 + sum(slot.started_at is not None and slot.free_at >= at and not slot.error for slot in neighbours)

    def report(self) -> QueueWorker:
        completed = self.completed - self.uncounted[0]
        failed = self.failed - self.uncounted[1]
        return QueueWorker(
            name=self.name, running=self.running, completed=completed, failed=failed, cordoned=self.cordoned
        )


@dataclass(slots=True, kw_only=True)
class WorkQueue:
    self_limited: bool = False
    time: float = 0.0
    jobs: deque[float] = field(default_factory=deque)  # arrival times in order, those of the current step included
    on_market: deque[float] = field(default_factory=deque)  # Snark Market jobs that we have not fetched
    orphans: list[tuple[float, float]] = field(default_factory=list)  # when each is handed out again, and its arrival
    market: SnarkMarket | None = None
    provers: dict[int, Prover] = field(default_factory=dict)  # by instance id; the operator's own are negative
    completed: int = 0
    failed: int = 0
    lost: int = 0
    run_again: int = 0
    errors: deque[str] = field(default_factory=deque)  # of the latest failures
    bad_jobs: BadJobs | None = None
    withdrawn: int = 0
    waits: dict[int, int] = field(default_factory=dict)  # completed jobs by minutes waited, rounded up
    deadlines: list[Deadline] = field(default_factory=list)  # the earliest end first
    deadline_waits: dict[int, int] = field(default_factory=dict)  # the part of `waits` that had a deadline
    met_deadline: int = 0

    @property
    def pending(self) -> int:
        if not self.jobs or self.jobs[0] > self.time:
            return 0
        return len(self.jobs) - next(ahead for ahead, at in enumerate(reversed(self.jobs)) if at <= self.time)

    @property
    def oldest_pending_seconds(self) -> float:
        if self.jobs:
            return max(0.0, self.time - self.jobs[0])
        return 0.0

    @property
    def commonest_error(self) -> str:
        return max(self.errors, key=self.errors.count, default="")

    def due_of(self, arrived_at: float) -> float | None:
        return next((each.due for each in self.deadlines if each.since <= arrived_at < each.until), None)

    def up(self) -> list[Prover]:
        return [prover for prover in self.provers.values() if prover.slots]

    def add(self, arrivals: Iterable[float]) -> None:
        line = self.on_market if self.self_limited else self.jobs
        for at in arrivals:
            if line and at < line[-1]:
                line.insert(bisect_right(line, at), at)
            else:
                line.append(at)
        if self.self_limited:
            self._fetch(self.time)

    def withdraw_older_than(self, seconds: float) -> None:
        while self.jobs and self.jobs[0] < self.time - seconds:
            self.jobs.popleft()
            self.withdrawn += 1

    def join(self, key: int, gpus: int) -> None:
        prover = self.provers[key]
        prover.slots = [Slot(self.time) for _ in range(gpus * prover.workers_per_gpu)]
        prover.stalled = False
        if self.self_limited:
            self._fetch(self.time)

    def leave(self, key: int, *, unnoticed_seconds: float = 0.0) -> int:
        """Takes a prover down and returns how many jobs it had in hand. They are queued again once that is noticed."""
        prover = self.provers[key]
        in_hand = [slot.arrived_at for slot in prover.slots if slot.started_at is not None]
        cut_off = [at for at in in_hand if at is not None]
        had_slots = bool(prover.slots)
        prover.slots = []
        if prover.retries_lost_jobs:
            for at in cut_off:
                insort(self.orphans, (self.time + unnoticed_seconds, at))
        else:
            self.lost += len(cut_off)
        self.redeliver()
        if self.self_limited and not self.up():
            self.withdrawn += self.pending + len(self.orphans)
            self.jobs.clear()
            self.orphans.clear()
            if self.market and had_slots:
                self.market.abandon()
        return len(cut_off)

    def redeliver(self) -> None:
        while self.orphans and self.orphans[0][0] <= self.time:
            insort(self.jobs, self.orphans.pop(0)[1])
            self.run_again += 1

    def run(self, until: float) -> None:
        """Hands each job to the slot that has been free for longest."""
        takers = [
            (slot.free_at, key, position, slot, prover)
            for key, prover in self.provers.items()
            if not (prover.cordoned or prover.stalled)
            for position, slot in enumerate(prover.slots)
        ]
        heapify(takers)
        while takers and self.jobs:
            free_at, key, position, slot, prover = takers[0]
            start = max(free_at, self.jobs[0], self.time)
            if start > until:
                break
            self._start(prover, position, start)
            heapreplace(takers, (slot.free_at, key, position, slot, prover))
        self.time = until
        for prover in self.provers.values():
            for slot in prover.slots:
                if slot.free_at <= until:
                    self._finish(prover, slot)

    def _start(self, prover: Prover, position: int, at: float) -> None:
        slot = prover.slots[position]
        self._finish(prover, slot)
        prover.attempts += 1
        fails = prover.attempts * GOLDEN_RATIO % 1 < prover.failure_share
        # A job that is going to fail keeps its place in the line.
        slot.arrived_at = None if fails else self.jobs.popleft()
        slot.started_at = at
        sharing = prover.jobs_on_gpu(position, at)
        seconds = prover.job_seconds * JOB_LENGTHS[prover.attempts % len(JOB_LENGTHS)]
        slot.free_at = at + seconds * prover.job.slowdown(sharing)
        slot.error = HOSTS_ERROR if fails else ""
        if not fails and not prover.job.fits(sharing, prover.gpu_ram_gb):
            slot.error = MEMORY_ERROR
            slot.free_at = at + MEMORY_ERROR_SECONDS
        if not fails and self.bad_jobs and prover.attempts * GOLDEN_RATIO % 1 < self.bad_jobs.share:
            slot.error = self.bad_jobs.error
            slot.free_at = at + self.bad_jobs.seconds
        if self.self_limited:
            self._fetch(at)

    def _finish(self, prover: Prover, slot: Slot) -> None:
        if slot.started_at is None:
            return
        if slot.arrived_at is None or slot.error:
            prover.failed += 1
            self.failed += 1
            self.errors.append(slot.error)
            if len(self.errors) > ERRORS_KEPT:
                self.errors.popleft()
        else:
            minutes = math.ceil((slot.started_at - slot.arrived_at) / 60)
            self.waits[minutes] = self.waits.get(minutes, 0) + 1
            due = self.due_of(slot.arrived_at)
            if due is not None:
                self.deadline_waits[minutes] = self.deadline_waits.get(minutes, 0) + 1
                self.met_deadline += slot.free_at <= due
            self.completed += 1
            prover.completed += 1
            prover.busy_gpu_seconds += (slot.free_at - slot.started_at) / prover.workers_per_gpu
            if self.market:
                self.market.deliver(slot.arrived_at, slot.free_at, prover.name)
        slot.started_at = None

    def _fetch(self, at: float) -> None:
        while self.on_market and self.on_market[0] < at - MARKET_SHELF_SECONDS:
            self.on_market.popleft()
        if len(self.jobs) >= MARKET_LOW or not self.up():
            return
        wanted = MARKET_HIGH - len(self.jobs)
        asks = min(self.market.free_slots, wanted) if self.market else wanted
        for _ in range(wanted - asks):
            self._take(at, paid=False)
        if self.market and self.market.price(at) < self.market.terms.ask_fil:
            return
        for _ in range(min(asks, len(self.on_market))):
            self._take(max(at, self.on_market.popleft()), paid=True)

    def _take(self, at: float, *, paid: bool) -> None:
        self.jobs.append(max(at, self.jobs[-1]) if self.jobs else at)
        if self.market:
            self.market.assign(self.jobs[-1], paid=paid)
