"""How deep the Snark Market is, and what it is worth. Its jobs are taken for their pay, so none calls for a launch.

It shows 5-8 jobs however many it holds. While jobs always wait, it is deeper than what we sell. Once provers have time
for more, what we sell is its depth.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core import estimates
from fleet.core.curio import cluster
from fleet.core.values.average import Average
from fleet.core.values.curio import (
    CHALLENGES_PER_SLOT,
    DEADLINE_MINUTES,
    FETCHED_JOBS,
    SNARK_MARKET_TASK,
    MarketRecord,
    TaskType,
)
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase, Worker

MARKET_WAIT_HOURS = 0.5  # leaves a quarter of an hour for the proof, before the market's deadline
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
        return (snapshot.trend.snark_market or MarketRecord()).seen_usd
    fil = sales.ask_fil
    if sales.fil_per_proof and (sales.paid_seconds_ago or 0) <= PRICE_LASTS_SECONDS:
        fil = sales.fil_per_proof
    return fil * (snapshot.policy.usd_per_fil or 0.0) or None


def owed_challenges(market: MarketRecord, gpus: int) -> float:
    """Curio is given a challenge for each job that it has no slot for, so their share tells how many slots it lacks."""
    return market.unpaid_share * (FETCHED_JOBS + gpus) * CHALLENGES_PER_SLOT


def gain_alone(snapshot: Snapshot, market: MarketRecord, worker: Worker) -> float:
    """Dollars an hour over a stay, if it were the only worker."""
    rate = estimates.worker_rate(snapshot, worker)
    sold = rate - owed_challenges(market, worker.host.num_gpus) / STAY_HOURS
    if not market.saturated:
        sold = min(sold, market.depth_per_hour)
    if not market.paid_per_hour:
        sold = 0.0
    return sold * (market.seen_usd or 0.0) - worker.price.per_hour


def is_looking(market: MarketRecord) -> bool:
    """Whether it is too early to say what the market pays. Challenges can keep a prover busy in an empty market."""
    unpaid_so_far = market.saturated and not (market.seen_usd and market.paid_per_hour)
    return market.watched_hours < (LONGEST_LOOK_HOURS if unpaid_so_far else SHORTEST_LOOK_HOURS)


def next_probe(market: MarketRecord) -> datetime | None:
    """Of a market that was left. Each look that finds nothing doubles the pause."""
    if market.seen_at is None or not market.poor_looks:
        return None
    return market.seen_at + min(FIRST_PAUSE * (1 << min(market.poor_looks - 1, 8)), LONGEST_PAUSE)


def hides_its_backlog(demand: Demand) -> bool:
    """The market hands out a few jobs at a time, so jobs that stay pending show neither a need nor a fault."""
    return demand.self_limited


def allowed_wait_minutes(snapshot: Snapshot, demand: Demand | None) -> int:
    most = snapshot.policy.max_wait_minutes
    if demand and demand.self_limited and 0 < demand.market_pending == demand.pending:
        return min(most, DEADLINE_MINUTES)
    return most


def market_deadline(demand: Demand, wait_hours: float) -> tuple[float, int]:
    """The hours within which the market's pending jobs must start, and how many they are."""
    return min(wait_hours, MARKET_WAIT_HOURS), min(demand.market_pending, demand.pending)


def reason_for_one_worker(snapshot: Snapshot, demand: Demand, now: datetime) -> str:
    """Why one worker must be up although the backlog may call for none, or ""."""
    task_type = cluster.beyond_own_workers(snapshot, demand)
    if task_type:
        return f"{task_type} jobs, which no node of the operator's runs"
    return _reason_for_one_seller(snapshot, demand, now)


def _reason_for_one_seller(snapshot: Snapshot, demand: Demand, now: datetime) -> str:
    """The market shows nothing unless a prover is up. This is the source of that floor, or "" for none."""
    if not demand.self_limited or cluster.own_sellers(snapshot, demand):
        return ""
    market = snapshot.trend.snark_market or MarketRecord()
    if not can_price(snapshot, demand):
        return "the Snark Market, to see its work"
    if market.cushion_usd > 0:
        return "the Snark Market, which has been paying"
    due = next_probe(market)
    if market.watched_hours:
        probing = is_looking(market)
    else:
        probing = due is None or not now < due <= now + LONGEST_PAUSE
    if probing:
        return "a probe of the Snark Market, to see what it pays"
    return ""


def without_market_jobs(snapshot: Snapshot) -> Snapshot:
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
    market = snapshot.trend.snark_market or MarketRecord()
    readable = demand.sales is not None and demand.sales.days is not None
    seen = bool(market.seen_usd or market.poor_looks)
    return snapshot.policy.usd_per_fil is not None and (
        readable or (seen and snapshot.policy.usd_earned_per_job is None)
    )


def next_market_record(
    snapshot: Snapshot, demand: Demand, completed: float, hours: float, now: datetime
) -> MarketRecord | None:
    if not demand.self_limited:
        return None
    market = snapshot.trend.snark_market or MarketRecord()
    if not working(snapshot) and not cluster.own_sellers(snapshot, demand):
        return _unwatched(market)
    unpaid = _new_challenges(snapshot.demand, demand)
    paid = completed - cluster.sector_jobs_per_hour(demand) * hours - unpaid
    waiting_hours = hours if demand.pending > 0 else 0.0
    market = replace(
        market,
        watched_hours=market.watched_hours + hours,
        paid=market.paid.including(paid, hours, MEMORY_HOURS),
        unpaid=market.unpaid.including(unpaid, hours, MEMORY_HOURS),
        waiting=market.waiting.including(waiting_hours, hours, MEMORY_HOURS),
        seen_at=now,
        seen_usd=proof_usd(snapshot, demand),
    )
    if market.seen_usd:
        market = replace(market, price=market.price.including(market.seen_usd * hours, hours, PRICE_MEMORY_HOURS))
    return _with_cushion(snapshot, demand, _with_depth(market, paid, hours, now), hours)


def _with_depth(market: MarketRecord, paid: float, hours: float, now: datetime) -> MarketRecord:
    depth = market.depth.including(paid, hours, DEPTH_MEMORY_HOURS)
    if not market.saturated:
        market = replace(market, depth=depth, depth_at=now, excess=0.0)
        return replace(market, known_depth=market.depth_per_hour)
    market = replace(market, excess=max(market.excess + paid - market.known_depth * hours, 0.0))
    if market.has_deepened:
        return replace(market, depth=_outdated(market.depth, hours))
    # Leaving out the busy spells would make the market seem shallower than it is.
    if market.paid_per_hour > market.depth_per_hour:
        return replace(market, depth=depth)
    return market


def _unwatched(market: MarketRecord) -> MarketRecord:
    if not market.watched_hours:
        return market
    poor_looks = market.poor_looks
    if market.cushion_usd < 0:
        poor_looks += 1
    return replace(
        MarketRecord(),
        seen_at=market.seen_at,
        seen_usd=market.seen_usd,
        cushion_usd=max(market.cushion_usd, 0),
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


def _with_cushion(snapshot: Snapshot, demand: Demand, market: MarketRecord, hours: float) -> MarketRecord:
    """Adds what the best worker would have gained or lost alone."""
    workers = working(snapshot)
    if not workers or is_looking(market) or not can_price(snapshot, demand):
        return market
    gain, rent = max((gain_alone(snapshot, market, worker), worker.price.per_hour) for worker in workers)
    cushion = min(max(market.cushion_usd, 0.0) + gain * hours, CUSHION_HOURS * rent)
    proven = cushion >= CUSHION_HOURS * rent
    return replace(market, cushion_usd=cushion, poor_looks=0 if proven else market.poor_looks)
