"""Fleetwarden beside the alternatives, on one scenario."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from statistics import fmean
from typing import Any

from fleet.backtest import engine, rig, tuning
from fleet.backtest.peers import PEERS
from fleet.backtest.result import LOWER_BOUND, ON_TIME, Result, Waste, lower_bound
from fleet.backtest.scenario import Progress, Scenario, unreported
from fleet.backtest.traces import Trace
from fleet.core.values.policy import PolicyValues, RuleKind, RuleTerms
from fleet.core.values.words import plural
from fleet.errors import FleetError
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.jobs import JobShape
from fleet.sandbox.world import World

MOST_JOBS = 5_000_000
LONGEST_TAIL_HOURS = 24
PROVER_RAM_GB = 64  # a filter that asks for less is not a prover's
# Of Setup.
HOST_FIELDS = ("bad_share", "own_gpus", "look_ahead", "evictions_per_hour")
MARKET_FIELDS = (*HOST_FIELDS, "gpu_share", "job_vram_gb", "sharing_loss")
NO_LIMITS: dict[str, Any] = {
    "max_usd_per_hour": 1e6,
    "max_usd_per_day": 1e8,
    "max_usd_per_month": None,
    "max_usd_per_job": None,
    "max_offer_usd_per_hour": 1e3,
    "max_instances": 10_000,
    "max_launches_per_run": 30,
}


def compare(scenario: Scenario, *, peers: bool = False, progress: Progress = unreported) -> tuple[Result, ...]:
    """Ours, the best fixed fleet, the lower bound, then each peer at its defaults and tuned."""
    stages = 2 + len(PEERS) * peers

    def stage(index: int) -> Progress:
        return lambda share: progress((index + share) / stages)

    bound = lower_bound(scenario)
    results = [engine.replay(scenario, stage(0)), tuning.best_fixed_fleet(scenario), bound]
    for index, peer in enumerate(PEERS if peers else (), start=2):
        progress(index / stages)
        results += [
            rig.replay(scenario, peer.at_defaults(scenario.tick)),
            *tuning.tuned(peer, [scenario], stage(index)),
        ]
    progress(1.0)
    floor = bound.usd_per_job or 0.0
    return tuple(replace(result, waste=result.waste_beyond(floor)) for result in results)


@dataclass(frozen=True, kw_only=True)
class UntilDone(Scenario):
    """Ends with each contender's last job. Billing a fixed fleet for the rest of the wait would flatter us."""

    demand_hours: float

    def ticks(self, world: World) -> Iterator[datetime]:
        demand_ends = world.now + timedelta(hours=self.demand_hours)
        for now in super().ticks(world):
            yield now
            if now >= demand_ends and not (left := world.demand()).pending and not left.running:
                return


@dataclass(frozen=True, kw_only=True)
class Setup:
    trace: Trace
    policy: PolicyValues
    changes: Mapping[str, str] = field(default_factory=dict)  # to the installation's Policy, as shown to people
    rules: Mapping[str, RuleTerms] = field(default_factory=dict)  # by their words
    seeds: tuple[int, ...] = (1,)
    peers: bool = False
    bad_share: float = Conditions().bad_share
    own_gpus: int = 0
    look_ahead: bool = False
    evictions_per_hour: float = Conditions().evictions_per_hour
    gpu_share: float = JobShape().gpu_share
    job_vram_gb: float | None = None  # None for what Policy says
    sharing_loss: float = JobShape().sharing_loss
    weighs_bids: bool = False  # replays Fleetwarden once more, with use_bids the other way

    @property
    def has_deadlines(self) -> bool:
        return any(rule.kind is RuleKind.DEADLINE for rule in self.rules.values())

    @property
    def job(self) -> JobShape:
        vram_gb = self.job_vram_gb
        if vram_gb is None:
            vram_gb = self.policy.vram_per_worker_gb or 0.0
        return JobShape(gpu_share=self.gpu_share, vram_gb=vram_gb, sharing_loss=self.sharing_loss)

    def scenario(self, seed: int) -> Scenario:
        """The workers are what Policy says they are, and the last jobs get their allowed wait too."""
        policy = self.policy
        series = self.trace.series
        conditions = Conditions(
            **{name: getattr(self, name) for name in HOST_FIELDS},
            job=self.job,
            gpu_jobs_per_hour=policy.expected_jobs_per_hour,
            ram_sets_speed=policy.min_ram_gb >= PROVER_RAM_GB,
            download_gb=policy.download_gb,
            warmup_minutes=policy.warmup_minutes,
        )
        new_world = partial(World, seed, self.trace.start, conditions=conditions, arrivals=series)
        hours = series.hours + min(policy.max_wait_minutes / 60, LONGEST_TAIL_HOURS)
        if self.has_deadlines:
            hours += 24  # the longest period of one that repeats
        rules = tuple(replace(rule, starts_at=self.trace.start) for rule in self.rules.values())
        return UntilDone(new_world, hours, policy, rules, demand_hours=series.hours)

    def check(self) -> None:
        """Refuses a replay that could show nothing, or would take hours."""
        if not self.trace.jobs:
            raise FleetError(f"No job arrives in that time: {self.trace.source}.")
        if self.trace.jobs > MOST_JOBS:
            raise FleetError(
                f"That is {plural(self.trace.jobs, 'job')}, and a replay takes {MOST_JOBS:,} at most. "
                "Scale the demand with --jobs-per-hour, or shorten it with --days."
            )
        if not any(self.scenario(seed).new_world().search(self.policy) for seed in self.seeds):
            raise FleetError(
                "No offer in the simulated market passes Policy's filter and price. Loosen them with --set; "
                "docs/sandbox.md lists what the market has."
            )


@dataclass(frozen=True)
class Study:
    setup: Setup
    runs: Mapping[int, tuple[Result, ...]]  # by seed; each has the same contenders in the same order
    unlimited: Result | None = None  # Fleetwarden with Policy's limits lifted, if it was late with them
    other_way: Result | None = None  # Fleetwarden with use_bids switched over

    @cached_property
    def results(self) -> tuple[Result, ...]:
        """Means over the seeds, with the first seed's series."""
        return tuple(_mean(results) for results in zip(*self.runs.values(), strict=True))

    @property
    def ours(self) -> Result:
        return next(result for result in self.results if result.name == engine.NAME)

    @property
    def rows(self) -> tuple[Result, ...]:
        """For a table: the results, and after ours the same with use_bids switched over."""
        ours, *others = self.results
        if self.other_way:
            return (ours, self.other_way, *others)
        return self.results

    @property
    def bidding(self) -> tuple[Result, Result] | None:
        """Fleetwarden with bids, and without."""
        if self.other_way is None:
            return None
        if self.setup.policy.use_bids:
            return (self.ours, self.other_way)
        return (self.other_way, self.ours)

    @property
    def saved_by_bids(self) -> float | None:
        """As a share of the cost per job on demand. Negative if bids cost more."""
        bids, on_demand = (result.usd_per_job for result in self.bidding) if self.bidding else (None, None)
        if bids is not None and on_demand:
            return 1 - bids / on_demand
        return None

    @property
    def rivals_on_time(self) -> list[Result]:
        """The cheapest first."""
        rivals = (result for result in self.results if result.name not in (engine.NAME, LOWER_BOUND))
        on_time = (result for result in rivals if result.on_time >= ON_TIME and result.jobs)
        return sorted(on_time, key=lambda result: result.usd_per_job or 0.0)

    @property
    def best_rival(self) -> Result | None:
        return next(iter(self.rivals_on_time), None)


def run(setup: Setup, progress: Progress) -> Study:
    stages = len(setup.seeds) * (1 + setup.weighs_bids)
    stage = (partial(_tell, progress, index, stages) for index in range(stages))
    other_way = _other_way(setup, stage) if setup.weighs_bids else None
    runs = {seed: compare(setup.scenario(seed), peers=setup.peers, progress=next(stage)) for seed in setup.seeds}
    study = Study(setup, runs, other_way=other_way)
    if study.ours.on_time >= ON_TIME:
        return study
    lifted = replace(setup, policy=replace(setup.policy, **NO_LIMITS))
    return replace(study, unlimited=_mean(tuple(engine.replay(lifted.scenario(seed)) for seed in setup.seeds)))


def _other_way(setup: Setup, stage: Iterator[Progress]) -> Result:
    switched = replace(setup, policy=replace(setup.policy, use_bids=not setup.policy.use_bids))
    result = _mean(tuple(engine.replay(switched.scenario(seed), next(stage)) for seed in setup.seeds))
    return replace(result, name=f"{engine.NAME} {'with' if switched.policy.use_bids else 'without'} bids")


def _tell(progress: Progress, stage: int, stages: int, share: float) -> None:
    progress((stage + share) / stages)


def _mean(results: tuple[Result, ...]) -> Result:
    def mean(name: str) -> float:
        return fmean(getattr(result, name) for result in results)

    boot, idle, dud, dear = map(fmean, zip(*(astuple(result.waste) for result in results), strict=True))
    return Result(
        name=results[0].name,
        settings=" | ".join(dict.fromkeys(result.settings for result in results)),
        jobs=round(mean("jobs")),
        unfinished=round(mean("unfinished")),
        failed=round(mean("failed")),
        on_time=mean("on_time"),
        mean_wait_minutes=mean("mean_wait_minutes"),
        p95_wait_minutes=mean("p95_wait_minutes"),
        usd=mean("usd"),
        launches=round(mean("launches")),
        plans=round(mean("plans")),
        bids=round(mean("bids")),
        evictions=round(mean("evictions")),
        jobs_evicted=round(mean("jobs_evicted")),
        waste=Waste(boot=boot, idle=idle, dud=dud, dear=dear),
        series=results[0].series,
    )
