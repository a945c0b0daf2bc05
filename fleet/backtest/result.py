"""How a contender did, by the world's books and not its own."""

import math
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from fleet.backtest.scenario import Scenario
from fleet.core.values.demand import Demand
from fleet.core.values.market import Host
from fleet.core.values.policy import MOST_WORKERS_PER_GPU, PolicyValues
from fleet.sandbox.instance import Instance, State
from fleet.sandbox.jobs import JobShape
from fleet.sandbox.world import World

ON_TIME = 0.95  # the share of jobs that a contender must start in time before its cost counts
MOST_POINTS = 700

LOWER_BOUND = "Lower bound"


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    at: datetime
    arrivals_per_hour: float
    pending: int
    workers: int
    capacity: float  # jobs an hour of the rented workers that are working
    usd_per_hour: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Waste:
    """Dollars beyond the lower bound."""

    boot: float = 0.0
    idle: float = 0.0
    dud: float = 0.0  # hosts that never worked, stopped working or failed their jobs
    dear: float = 0.0  # work done on dearer hosts than the market's best


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    name: str
    settings: str = ""
    jobs: int
    unfinished: int = 0
    failed: int = 0  # tries that raised an error
    on_time: float
    mean_wait_minutes: float = 0.0
    p95_wait_minutes: float = 0.0
    usd: float
    launches: int = 0
    plans: int = 0  # runs that asked for a change
    bids: int = 0  # of the launches
    evictions: int = 0
    jobs_evicted: int = 0  # killed in hand, and run again
    waste: Waste = field(default_factory=Waste)
    series: tuple[Point, ...] = ()

    @property
    def usd_per_job(self) -> float | None:
        if self.jobs:
            return self.usd / self.jobs
        return None

    def waste_beyond(self, bound_usd_per_job: float) -> Waste:
        """With the waste on dear hosts: what the work itself cost beyond the lower bound's price."""
        working = self.usd - self.waste.boot - self.waste.idle - self.waste.dud
        return replace(self.waste, dear=max(working - bound_usd_per_job * self.jobs, 0.0))


class Recorder:
    """Follows one replay."""

    def __init__(self, scenario: Scenario, world: World) -> None:
        self._scenario = scenario
        self._world = world
        world.queue.deadlines = scenario.deadlines(world)
        self._every = scenario.tick_count // MOST_POINTS + 1
        self._ticks = self._plans = self._arrived = 0
        self._points: list[Point] = []

    def tick(self, demand: Demand, *, changed: bool) -> None:
        self._plans += changed
        if self._ticks % self._every == 0:
            self._points.append(self._point(demand))
        self._ticks += 1

    def result(self, name: str, settings: str = "") -> Result:
        """Its waste on dear hosts is left for a comparison with the lower bound."""
        world = self._world
        books = self._world.books
        demand = world.demand()
        return Result(
            name=name,
            settings=settings,
            jobs=books.jobs_done,
            unfinished=demand.pending + (demand.running or 0),
            failed=world.queue.failed,
            on_time=books.on_time_share(self._scenario.policy.max_wait_minutes),
            mean_wait_minutes=sum(minutes * jobs for minutes, jobs in world.queue.waits.items())
            / (books.jobs_done or 1),
            p95_wait_minutes=books.wait_minutes(0.95),
            usd=books.spent(),
            launches=len(books.instances),
            plans=self._plans,
            bids=sum(instance.is_bid for instance in books.instances),
            evictions=books.evictions,
            jobs_evicted=books.jobs_evicted,
            waste=_waste(world),
            series=tuple(self._points),
        )

    def _point(self, demand: Demand) -> Point:
        world = self._world
        arrived = world.queue.completed + world.queue.withdrawn + demand.pending + (demand.running or 0)
        rate = (arrived - self._arrived) / (self._every * self._scenario.tick_hours)
        self._arrived = arrived
        working = (instance for instance in world.instances.values() if instance.state is State.WORKING)
        return Point(
            at=world.now,
            arrivals_per_hour=max(rate, 0.0),
            pending=demand.pending,
            workers=len(world.instances),
            capacity=sum(_true_rate(world, instance) for instance in working),
            usd_per_hour=world.books.usd_per_hour,
        )


def _true_rate(world: World, instance: Instance) -> float:
    host = Host(machine_id=instance.machine_id, num_gpus=world.share_of(instance).size)
    return world.true_rate(host, instance.workers_per_gpu)


def _waste(world: World) -> Waste:
    """Each instance's disk is shared out as its GPU time was."""
    usd = dict.fromkeys(("booting", "idle", "failed", "working"), 0.0)
    for instance in world.books.instances:
        spent = world.books.categories_of(instance)
        gpu = sum(spent[category] for category in usd)
        for category in usd:
            usd[category] += spent[category] * (1 + spent["disk"] / gpu) if gpu else 0.0
        if instance.ready_at is None and instance.nature.is_bad:
            start = "failed"
        else:
            start = "booting"
        usd[start] += spent["traffic"] + (0.0 if gpu else spent["disk"])
    return Waste(boot=usd["booting"], idle=usd["idle"], dud=usd["failed"])


def lower_bound(scenario: Scenario) -> Result:
    world = scenario.new_world()
    step_hours = world.arrivals.step_seconds / 3600
    steps = range(math.ceil(scenario.hours / step_hours))
    arrivals = [world.arrivals.count(step, world.seed, world.start) for step in steps]
    periods = (deadline.due - max(deadline.since, 0.0) for deadline in scenario.deadlines(world))
    longest_wait_hours = max([scenario.policy.max_wait_minutes * 60, *periods]) / 3600
    patience = math.ceil(longest_wait_hours / step_hours)

    # Each machine, from the cheapest up, gets the jobs that all cheaper ones together couldn't start in time.
    usd = done = capacity = 0.0
    for usd_per_job, jobs_per_hour in _supply(scenario, world):
        capacity += jobs_per_hour * step_hours
        before = done
        done = _most_on_time(arrivals, capacity, patience)
        usd += (done - before) * usd_per_job
        if done >= sum(arrivals):
            break
    on_time = done / sum(arrivals) if any(arrivals) else 1.0
    return Result(
        name=LOWER_BOUND,
        settings="perfect foresight, no boot, no idle time",
        jobs=round(done),
        on_time=on_time,
        usd=usd,
    )


def _supply(scenario: Scenario, world: World) -> list[tuple[float, float]]:
    """The lowest cost per job of each machine, and its jobs an hour, cheapest first."""
    best: dict[int, tuple[float, float]] = {}
    for hour in range(math.ceil(scenario.hours) + 1):
        time = world.seconds(world.now + timedelta(hours=hour))
        for quote in world.market.matching(scenario.policy, time, {}):
            machine = world.market.machines[quote.host.machine_id]
            rate = world.true_rate(quote.host, _best_workers_per_gpu(scenario.policy, world.conditions.job, quote.host))
            bid = quote.min_bid if scenario.policy.use_bids else None
            usd = min(bid or math.inf, quote.price.gpu_per_hour) + quote.price.disk_per_hour
            terms = usd / rate, rate / quote.host.num_gpus * machine.gpus
            best[machine.id] = min(best.get(machine.id, terms), terms)
    own = world.conditions.own_gpus * world.conditions.gpu_jobs_per_hour
    return [(0.0, own), *sorted(terms for key, terms in best.items() if not world.nature_of(key).is_bad)]


def _best_workers_per_gpu(policy: PolicyValues, job: JobShape, host: Host) -> int:
    most = policy.workers_per_gpu
    if policy.vram_per_worker_gb:
        most = max(most, min(int(host.gpu_ram_gb / policy.vram_per_worker_gb), MOST_WORKERS_PER_GPU))
    fitting = (workers for workers in range(1, most + 1) if job.fits(workers, host.gpu_ram_gb))
    return max(fitting, key=job.gain, default=1)


def _most_on_time(arrivals: list[int], per_step: float, patience: int) -> float:
    waiting = missed = 0.0
    recent = 0  # arrivals that may still wait
    for step, count in enumerate(arrivals):
        recent += count - (arrivals[step - patience] if step >= patience else 0)
        waiting = max(waiting + count - per_step, 0.0)
        missed += max(waiting - recent, 0.0)
        waiting = min(waiting, recent)
    return sum(arrivals) - missed
