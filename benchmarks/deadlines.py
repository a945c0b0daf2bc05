"""One batch on a new fleet: with a deadline, with a wait, and announced.

Targets: a deadline is met in 99 of 100 seeds, and 20 hours cost at most 0.4 of a wait of two. A burst, or a batch that
was announced, buys at most a quarter of its own cost in idling. With a wait of two hours, 99% of a burst is on time.
An expect rule for 20,000 jobs and a wait of 8 hours asks for about 2,500 jobs an hour.
"""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.planner import POLICY, Row, scenarios_of, verdict
from fleet.backtest.engine import Engine
from fleet.backtest.engine import replay as replay_trace
from fleet.backtest.result import Recorder
from fleet.backtest.scenario import Scenario
from fleet.core.forecast import need
from fleet.core.planner import completion
from fleet.core.values.policy import PolicyValues, RuleKind, RuleTerms
from fleet.core.values.tuning import TUNING, Tuning
from fleet.sandbox.world import World

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
HOUR = timedelta(hours=1)
FIRST_SEED = 1001  # the planner was tuned on lower ones
BURST_JOBS = 900
COST_SEEDS = 10  # enough for a mean
# So that the cost of hurrying is measured, and not that of a limit which makes the batch late.
NO_LIMITS = replace(POLICY, max_instances=1000, max_usd_per_hour=1e4, max_usd_per_day=1e5, max_launches_per_run=100)
# The values that switch each correction off.
CORRECTIONS = {
    "margin": {"deadline_margin": 0.0},
    "known-stay": {"backlog_stay": 0.0},
    "last-jobs": {"tail_hours": 0.0},
    "yesterday": {"yesterday_share": 0.0},
    "lone-burst": {"burst_share": 0.0},
}


@dataclass(frozen=True, kw_only=True)
class Batch:
    jobs: int
    policy: PolicyValues = POLICY
    tuning: Tuning = TUNING
    deadline_hours: float | None = None
    announced: bool = False
    watched_hours: float = 0.0  # at least; it is otherwise watched until the last worker has gone

    @property
    def arrives_at(self) -> datetime:
        if self.announced:
            return START + 3 * HOUR
        return START + HOUR / 4

    @property
    def rules(self) -> tuple[RuleTerms, ...]:
        at = self.arrives_at
        rules = []
        if self.deadline_hours:
            rules.append(RuleTerms(id=1, kind=RuleKind.DEADLINE, starts_at=at, ends_at=at + self.deadline_hours * HOUR))
        if self.announced:
            until = at + timedelta(minutes=self.policy.max_wait_minutes)
            rules.append(RuleTerms(id=2, kind=RuleKind.EXPECT, jobs=self.jobs, starts_at=at, ends_at=until))
        return tuple(rules)


@dataclass(frozen=True, kw_only=True)
class Fate:
    on_time: float
    usd: float
    idle_usd: float
    usd_after: float  # once its last job was done
    hours: float
    foreseen_usd: float  # a quarter of an hour after it came, with what was spent by then
    foreseen_hours: float


def replay(batch: Batch, seed: int) -> Fate:
    scenario = Scenario(partial(World, seed, START), 72, batch.policy, batch.rules)
    world = scenario.new_world()
    recorder = Recorder(scenario, world)
    engine = Engine(world, batch.policy, batch.rules)
    engine.snapshot = replace(engine.snapshot, tuning=batch.tuning)
    has_come = False
    foreseen = done = None
    for now in scenario.ticks(world):
        if not has_come and now >= batch.arrives_at:
            world.add_jobs(batch.jobs)
            has_come = True
        engine.tick()
        if foreseen is None and now >= batch.arrives_at + HOUR / 4:
            found = completion.of(engine.snapshot, now)
            foreseen = (found and found.done_at) or now, world.books.spent() + ((found and found.usd) or 0.0)
        if done is None and world.queue.completed >= batch.jobs:
            done = now, world.books.spent()
        if done and not world.instances and now >= START + batch.watched_hours * HOUR:
            break
    result = recorder.result("")
    done_at, usd_when_done = done or (world.now, result.usd)
    foreseen_at, foreseen_usd = foreseen or (done_at, usd_when_done)
    return Fate(
        on_time=result.on_time,
        usd=result.usd,
        idle_usd=result.waste.idle,
        usd_after=result.usd - usd_when_done,
        hours=(done_at - batch.arrives_at) / HOUR,
        foreseen_usd=foreseen_usd,
        foreseen_hours=(foreseen_at - batch.arrives_at) / HOUR,
    )


def expected_rate(seed: int) -> float:
    """What `expect jobs=20000` asks for, on a new installation that has found a backlog."""
    world = World(seed, START)
    world.add_jobs(20_000, waited_minutes=5)
    engine = Engine(world, replace(POLICY, max_wait_minutes=480))
    engine.watch()
    rule = RuleTerms(kind=RuleKind.EXPECT, jobs=20_000, starts_at=START + 12 * HOUR)
    return need.floor_rate(engine.snapshot, rule, START)


def mean(fates: Sequence[Fate], name: str) -> float:
    return statistics.fmean(getattr(fate, name) for fate in fates)


def measured(title: str, batch: Batch, seeds: Sequence[int]) -> list[Fate]:
    fates = [replay(batch, seed) for seed in seeds]
    print(
        f"{title:44}{sum(fate.on_time == 1 for fate in fates):4} of {len(fates)} wholly in time, "
        f"{mean(fates, 'on_time'):6.1%} of jobs, ${mean(fates, 'usd'):.2f} (idle ${mean(fates, 'idle_usd'):.2f}, "
        f"after the last job ${mean(fates, 'usd_after'):.2f}) in {mean(fates, 'hours'):.1f} h; "
        f"foreseen ${mean(fates, 'foreseen_usd'):.2f} in {mean(fates, 'foreseen_hours'):.1f} h",
        flush=True,
    )
    return fates


def deadlines(jobs: int, seeds: Sequence[int], tuning: Tuning) -> None:
    hurried = measured(f"{jobs:,} jobs, a wait of 2 h", Batch(jobs=jobs, policy=NO_LIMITS), seeds[:COST_SEEDS])
    for title, use_bids in (("on demand", False), ("with bids", True)):
        batch = Batch(jobs=jobs, policy=replace(POLICY, use_bids=use_bids), tuning=tuning, deadline_hours=20)
        fates = measured(f"{jobs:,} jobs, due in 20 h, {title}", batch, seeds)
        met = statistics.fmean(fate.on_time == 1 for fate in fates)
        ratio = mean(fates[:COST_SEEDS], "usd") / mean(hurried, "usd")
        verdict(f"  In time in {met:.0%} of seeds (target 99%)", met >= 0.99)
        verdict(f"  {ratio:.2f} of the cost with a wait of 2 h on demand (target 0.40)", ratio <= 0.4)


def near_deadlines(seeds: Sequence[int], tuning: Tuning) -> None:
    for hours, wait in ((2, 480), (4, 120)):
        batch = Batch(
            jobs=BURST_JOBS, policy=replace(POLICY, max_wait_minutes=wait), tuning=tuning, deadline_hours=hours
        )
        measured(f"{BURST_JOBS} jobs, due in {hours} h, a wait of {wait} min", batch, seeds)


def streams(seeds: Sequence[int], tuning: Tuning) -> None:
    """Jobs keep coming up to each of four deadlines, which end at different times of the day."""
    for trace in ("taxi", "load-balancer"):
        (scenario,) = scenarios_of(trace, "usual", seeds[:1])
        start = scenario.new_world().start
        ends = [start + hours * HOUR for hours in (34, 52, 68, 87)]
        rules = [RuleTerms(id=1, kind=RuleKind.DEADLINE, starts_at=end - 10 * HOUR, ends_at=end) for end in ends]
        result = replay_trace(replace(scenario, hours=92, rules=tuple(rules), tuning=tuning))
        print(Row.of([result]).line(f"{trace}, with deadlines"), flush=True)


def waste(seeds: Sequence[int], tuning: Tuning) -> None:
    for title, announced in (("unannounced", False), ("announced", True)):
        policy = replace(POLICY, max_wait_minutes=45)
        batch = Batch(jobs=BURST_JOBS, policy=policy, tuning=tuning, announced=announced, watched_hours=48)
        fates = measured(f"{BURST_JOBS} jobs, a wait of 45 min, {title}", batch, seeds[:COST_SEEDS])
        share = mean(fates, "usd_after") / (mean(fates, "usd") - mean(fates, "usd_after"))
        verdict(f"  Afterwards, {share:.0%} of its cost was spent again (target 25%)", share <= 0.25)
    fates = measured(f"{BURST_JOBS} jobs, a wait of 2 h", Batch(jobs=BURST_JOBS, tuning=tuning), seeds)
    verdict(f"  {mean(fates, 'on_time'):.1%} on time (target 99%)", mean(fates, "on_time") >= 0.99)
    rate = expected_rate(seeds[0])
    verdict(f"An expect rule for 20,000 jobs asks for {rate:,.0f} jobs/h (target about 2,500)", 2500 <= rate <= 2750)


def main() -> None:
    parts = ("large", "small", "near", "streams", "waste")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--without", choices=CORRECTIONS, help="switches one of the planner's corrections off")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    tuning = replace(TUNING, **CORRECTIONS.get(options.without, {}))
    runs = {
        "large": partial(deadlines, 20_000),
        "small": partial(deadlines, 2_000),
        "near": near_deadlines,
        "streams": streams,
        "waste": waste,
    }
    for part in options.only:
        runs[part](seeds, tuning)


if __name__ == "__main__":
    main()
