"""What the Snark Market is worth. Its jobs are taken for their pay, so no deadline ever calls for a launch."""

from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core.forecast import estimates, task_types
from fleet.core.values.demand import SNARK_MARKET_TASK, Demand, TaskType
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.snark_market import CHALLENGES_PER_SLOT, FETCHED_JOBS, Level
from fleet.core.values.worker import Phase, Worker

STAY_HOURS = 12.0  # in which a start and its challenge proofs must be repaid
PRICE_LASTS_SECONDS = 2 * 3600
SHORTEST_LOOK_HOURS = 0.5
LONGEST_LOOK_HOURS = 2.5  # a wallet without a slot proves for about an hour before it is first paid
FIRST_PAUSE = timedelta(hours=3)
LONGEST_PAUSE = timedelta(hours=12)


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
    if not demand.self_limited or task_types.own_sellers(snapshot, demand):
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
    share = task_types.sector_share(demand)
    backlog_share = pending / max(demand.pending, 1)
    cluster = demand.cluster and replace(
        demand.cluster, task_types=tuple(map(_idle_if_sold, demand.cluster.task_types))
    )
    return replace(
        snapshot,
        demand=replace(demand, pending=pending, market_pending=0, cluster=cluster),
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
