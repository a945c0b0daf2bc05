"""How a contender did, by the world's books and not its own."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from fleet.backtest.scenario import Scenario
from fleet.core.values.demand import Demand
from fleet.core.values.market import Host
from fleet.sandbox.instance import State
from fleet.sandbox.world import World

ON_TIME = 0.95  # the share of jobs that a contender must start in time before its cost counts
MOST_POINTS = 700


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
        shares = (world.share_of(instance) for instance in world.instances.values() if instance.state is State.WORKING)
        return Point(
            at=world.now,
            arrivals_per_hour=max(rate, 0.0),
            pending=demand.pending,
            workers=len(world.instances),
            capacity=sum(world.true_rate(Host(machine_id=share.machine.id, num_gpus=share.size)) for share in shares),
            usd_per_hour=world.books.usd_per_hour,
        )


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
