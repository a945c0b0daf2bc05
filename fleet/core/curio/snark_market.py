"""How deep the Snark Market is, and what it is worth. Its jobs are taken for their pay, so none calls for a launch.

It shows 5-8 jobs however many it holds. While jobs always wait, it is deeper than what we sell. Once provers have time
for more, what we sell is its depth.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core import estimates
from fleet.core.curio import cluster
from fleet.core.values.average import Average
from fleet.core.values.curio import CHALLENGES_PER_SLOT, FETCHED_JOBS, SNARK_MARKET_TASK, Level, TaskType
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase, Worker

STAY_HOURS = 12.0  # in which a start and its challenge proofs must be repaid
PRICE_LASTS_SECONDS = 2 * 3600
SHORTEST_LOOK_HOURS = 0.5
LONGEST_LOOK_HOURS = 2.5  # a wallet without a slot proves for about an hour before it is first paid
FIRST_PAUSE = timedelta(hours=3)
LONGEST_PAUSE = timedelta(hours=12)

MEMORY_HOURS = 0.25
DEPTH_MEMORY_HOURS = 1.0
PRICE_MEMORY_HOURS = 12.0
CUSHION_HOURS = 2.0  # of the last worker's rent. Leaving forfeits the slots of the jobs that it had fetched.


def working(snapshot: Snapshot) -> list[Worker]:
    return [worker for worker in snapshot.workers if worker.phase is Phase.WORKING and not worker.fault]


def can_price(snapshot: Snapshot, demand: Demand) -> bool:
    """Whether a paid proof has a value in dollars, or will have once there is one."""
    return _goes_by_payments(snapshot, demand) or snapshot.policy.usd_earned_per_job is not None


def proof_usd(snapshot: Snapshot, demand: Demand) -> float | None:
    """What a proof pays now. Without a recent payment, it is known only to pay the seller's ask at least."""
    if not _goes_by_payments(snapshot, demand):
        return snapshot.policy.usd_earned_per_job
    sales = demand.sales
    if sales is None or sales.days is None:
        return (snapshot.trend.level or Level()).seen_usd
    if (sales.paid_seconds_ago or 0) <= PRICE_LASTS_SECONDS:
        fil = sales.fil_per_proof
    else:
        fil = None
    return (fil or sales.ask_fil) * (snapshot.policy.usd_per_fil or 0.0) or None


def owed_challenges(level: Level, gpus: int) -> float:
    """Curio is given a challenge for each job that it has no slot for, so their share tells how many slots it lacks."""
    return level.unpaid_share * (FETCHED_JOBS + gpus) * CHALLENGES_PER_SLOT


def gain_alone(snapshot: Snapshot, level: Level, worker: Worker) -> float:
    """Dollars an hour over a stay, if it were the only worker."""
    rate = estimates.worker_rate(snapshot, worker)
    sold = rate - owed_challenges(level, worker.host.num_gpus) / STAY_HOURS
    if not level.saturated:
        sold = min(sold, level.depth_per_hour)
    return sold * bool(level.paid_per_hour) * (level.seen_usd or 0.0) - worker.price.per_hour


def is_looking(level: Level) -> bool:
    """Whether it is too early to say what the market pays. Challenges can keep a prover busy in an empty market."""
    unpaid_so_far = level.saturated and not (level.seen_usd and level.paid_per_hour)
    return level.watched_hours < (LONGEST_LOOK_HOURS if unpaid_so_far else SHORTEST_LOOK_HOURS)


def next_probe(level: Level) -> datetime | None:
    """Of a market that was left. Each look that finds nothing doubles the pause."""
    if level.seen_at is None or not level.poor_looks:
        return None
    return level.seen_at + min(FIRST_PAUSE * (1 << min(level.poor_looks - 1, 8)), LONGEST_PAUSE)


def why_one_worker(snapshot: Snapshot, demand: Demand, now: datetime) -> str:
    """The market shows nothing unless a prover is up. This is the source of that floor, or "" for none."""
    if not demand.self_limited or cluster.own_sellers(snapshot, demand):
        return ""
    level = snapshot.trend.level or Level()
    if not can_price(snapshot, demand):
        return "the Snark Market, to see its work"
    if level.cushion_usd > 0:
        return "the Snark Market, which has been paying"
    due = next_probe(level)
    if level.watched_hours:
        probing = is_looking(level)
    else:
        probing = due is None or not now < due <= now + LONGEST_PAUSE
    if probing:
        return "a probe of the Snark Market, to see what it pays"
    return ""


def without_its_jobs(snapshot: Snapshot) -> Snapshot:
    """The snapshot with only the work that must be done: the cluster's own sectors."""
    demand = snapshot.demand
    trend = snapshot.trend
    if demand is None or not demand.self_limited:
        return snapshot
    pending = max(demand.pending - demand.market_pending, 0)
    share = cluster.sector_share(demand)
    backlog_share = pending / max(demand.pending, 1)
    sectors_only = demand.cluster and replace(
        demand.cluster, task_types=tuple(map(_idle_if_sold, demand.cluster.task_types))
    )
    return replace(
        snapshot,
        demand=replace(demand, pending=pending, market_pending=0, cluster=sectors_only),
        trend=replace(
            trend,
            arrivals_per_hour=(trend.arrivals_per_hour or 0.0) * share,
            history=tuple(jobs * share for jobs in trend.history) if share else (),
            cohorts=tuple((at, jobs * backlog_share) for at, jobs in trend.cohorts if pending),
        ),
    )


def _idle_if_sold(kind: TaskType) -> TaskType:
    if kind.name == SNARK_MARKET_TASK:
        return TaskType(name=kind.name, workers=kind.workers)
    return kind


def _goes_by_payments(snapshot: Snapshot, demand: Demand) -> bool:
    """One reading that lacks the payments is no reason to forget the price."""
    level = snapshot.trend.level or Level()
    readable = demand.sales is not None and demand.sales.days is not None
    seen = bool(level.seen_usd or level.poor_looks)
    return snapshot.policy.usd_per_fil is not None and (
        readable or (seen and snapshot.policy.usd_earned_per_job is None)
    )


def next_record(snapshot: Snapshot, demand: Demand, completed: float, hours: float, now: datetime) -> Level | None:
    if not demand.self_limited:
        return None
    level = snapshot.trend.level or Level()
    if not working(snapshot) and not cluster.own_sellers(snapshot, demand):
        return _unwatched(level)
    unpaid = _new_challenges(snapshot.demand, demand)
    paid = completed - cluster.sector_jobs_per_hour(demand) * hours - unpaid
    level = replace(
        level,
        watched_hours=level.watched_hours + hours,
        paid=level.paid.including(paid, hours, MEMORY_HOURS),
        unpaid=level.unpaid.including(unpaid, hours, MEMORY_HOURS),
        waiting=level.waiting.including(hours * (demand.pending > 0), hours, MEMORY_HOURS),
        seen_at=now,
        seen_usd=proof_usd(snapshot, demand),
    )
    if level.seen_usd:
        level = replace(level, price=level.price.including(level.seen_usd * hours, hours, PRICE_MEMORY_HOURS))
    return _cushioned(snapshot, demand, _fathomed(level, paid, hours, now), hours)


def _fathomed(level: Level, paid: float, hours: float, now: datetime) -> Level:
    depth = level.depth.including(paid, hours, DEPTH_MEMORY_HOURS)
    if not level.saturated:
        level = replace(level, depth=depth, depth_at=now, excess=0.0)
        return replace(level, known_depth=level.depth_per_hour)
    level = replace(level, excess=max(level.excess + paid - level.known_depth * hours, 0.0))
    if level.has_deepened:
        return replace(level, depth=_outdated(level.depth, hours))
    # Leaving out the busy spells would make the market seem shallower than it is.
    if level.paid_per_hour > level.depth_per_hour:
        return replace(level, depth=depth)
    return level


def _unwatched(level: Level) -> Level:
    if not level.watched_hours:
        return level
    poor_looks = level.poor_looks + (level.cushion_usd < 0)
    return replace(
        Level(),
        seen_at=level.seen_at,
        seen_usd=level.seen_usd,
        cushion_usd=max(level.cushion_usd, 0),
        poor_looks=poor_looks,
    )


def _outdated(depth: Average, hours: float) -> Average:
    """The same figure with less evidence behind it, so that the next measurement soon takes its place."""
    if depth.weight > 0.01:
        kept = max(1 - hours / MEMORY_HOURS, 0.5)
    else:
        kept = 1.0
    return Average(amount=depth.amount * kept, weight=depth.weight * kept)


def _new_challenges(before: Demand | None, after: Demand) -> int:
    if before is None or before.sales is None or after.sales is None:
        return 0
    growth = after.sales.challenges - before.sales.challenges
    if growth >= 0:
        return growth
    return after.sales.challenges


def _cushioned(snapshot: Snapshot, demand: Demand, level: Level, hours: float) -> Level:
    """Adds what the best worker would have gained or lost alone."""
    workers = working(snapshot)
    if not workers or is_looking(level) or not can_price(snapshot, demand):
        return level
    gain, rent = max((gain_alone(snapshot, level, worker), worker.price.per_hour) for worker in workers)
    cushion = min(max(level.cushion_usd, 0.0) + gain * hours, CUSHION_HOURS * rent)
    proven = cushion >= CUSHION_HOURS * rent
    return replace(level, cushion_usd=cushion, poor_looks=0 if proven else level.poor_looks)
