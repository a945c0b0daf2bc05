"""Renting for the Snark Market: as much as it has work for, and only while that work pays. Rates are proofs an hour."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core import estimates
from fleet.core.curio import cluster, snark_market
from fleet.core.curio.snark_market import STAY_HOURS
from fleet.core.forecast import need
from fleet.core.forecast.capacity import capacity, serving
from fleet.core.planner import ranking, resizing
from fleet.core.planner.draft import Draft
from fleet.core.values.average import PRIOR_HOURS
from fleet.core.values.curio import CHALLENGES_PER_SLOT, MarketRecord
from fleet.core.values.demand import Demand
from fleet.core.values.market import QUOTE_LIFETIME, Quote
from fleet.core.values.policy import PolicyValues
from fleet.core.values.snapshot import Snapshot, own_workers
from fleet.core.values.steps import Refusal
from fleet.core.values.words import dollars
from fleet.core.values.worker import Worker

# A step past what is known to sell is a bet of one boot for each worker. It grows with how far sales have left the
# last measured depth behind, and shrinks with the margin.
FIRST_STEP_GPUS = 8
LEAST_STEP_SHARE = 0.12
BOLDNESS = 2.5
SURPRISE = 1.1  # sales of this many times the depth suggest that it has grown
CAUTION = 0.2  # of that boldness, while challenges may be all that keeps the provers busy
FEW_CHALLENGES = 0.3  # of the proofs
DEPTH_LASTS = timedelta(hours=4)
DEPTH_EVIDENCE_HOURS = 0.2  # before a worker is released by it
DEPTH_SPREAD = 2.0  # times the root of the depth
KEEP_SHARE = 0.95  # of its rent, that a worker must earn to stay. Renting it again would cost a boot.
BARGAIN_SHARE = 0.9  # of another's cost, under which a booting worker will take its place
LONGEST_STAY_HOURS = 36.0  # a bargain is expected to stay for as long as we have been selling, up to this
PAYBACK = 1.3  # times its start, that it must gain, because the best-looking offer errs most
RECOVERY = 1.3  # a price that has dipped is expected to rise again by up to this factor
# Where nothing gives a proof a value, it is taken to pay this many times its cost.
ASSUMED_MARKUP = 3.0


def is_selling(demand: Demand) -> bool:
    """Whether the fleet is sized by what the market pays, and not by a backlog."""
    return demand.self_limited


def has_a_price(policy: PolicyValues) -> bool:
    """Without one, a market that pays less than the rent would be filled up to the limits."""
    return (policy.usd_per_fil, policy.usd_earned_per_job, policy.max_usd_per_job) != (None, None, None)


def adjust(draft: Draft) -> None:
    if market_wants_more(draft.snapshot, draft.now):
        step_into_market(draft)
    if not draft.steps:
        step_out_of_market(draft)
    if not draft.steps and only_sells(draft.snapshot, draft.now):
        _rent_bargain(draft)


def market_wants_more(snapshot: Snapshot, now: datetime) -> bool:
    """Whether another worker might find paid work. Whether that would repay it depends on the offers."""
    return _room(snapshot, now) * _most_usd_per_proof(snapshot, now) > _cheapest_hour(snapshot) > 0


def only_sells(snapshot: Snapshot, now: datetime) -> bool:
    """Whether the market is all the work, so that a worker is replaced for the profit and not for the cost."""
    demand = snapshot.known_demand(now)
    return demand is not None and demand.self_limited and not cluster.sector_jobs_per_hour(demand)


def market_usd_per_job(snapshot: Snapshot) -> float:
    """What a proof costs on the rented workers, at their full speed."""
    workers = snark_market.working(snapshot)
    rate = sum(estimates.worker_rate(snapshot, worker) for worker in workers)
    if workers:
        return sum(worker.price.per_hour for worker in workers) / rate
    return snapshot.trend.launch_usd_per_job or 0.0


def step_into_market(draft: Draft) -> None:
    """Fills the room with what would repay its start."""
    now = draft.now
    market = draft.snapshot.trend.snark_market or MarketRecord()
    worth = _most_usd_per_proof(draft.snapshot, now)
    why = finding(draft.snapshot, now)
    if market.saturated:
        why += " This step tries whether it holds more."
    for worker in reversed(estimates.worst_first(draft.snapshot)):
        if draft.may_resume(worker):
            sold = min(estimates.worker_rate(draft.snapshot, worker), _room(draft.snapshot, now))
            if sold * worth * KEEP_SHARE > worker.price.per_hour:
                draft.resume(worker, f"{why} {worker.title} is draining, and can sell {sold:.0f} proofs/h.")
    while (room := _room(draft.snapshot, now)) > 0:
        offers = sorted(
            (_appraisal(draft.snapshot, quote, room) for quote in draft.quotes), key=lambda o: o.usd_per_job
        )
        paying = [offer for offer in offers if offer.usd_per_job < worth]
        if offers and not paying and not draft.steps:
            draft.refusal = Refusal(
                f"{finding(draft.snapshot, now)} On the best offer a paid proof would cost "
                f"{dollars(offers[0].usd_per_job, 4)}, with its boot and its challenge proofs, so no more is rented."
            )
        planned = len(draft.steps)
        if not paying:
            return
        offer = draft.first_admissible(paying)
        if offer:
            draft.launch(offer, why)
        if len(draft.steps) == planned:
            return


def step_out_of_market(draft: Draft) -> None:
    """Releases each worker whose proofs, beyond those that the others could make, don't pay its rent."""
    snapshot = draft.snapshot
    now = draft.now
    market = snapshot.trend.snark_market
    demand = snapshot.known_demand(now)
    if market is None or demand is None:
        return
    worth = _most_usd_per_proof(snapshot, now)
    why = finding(snapshot, now)
    if market.seen_usd and worth == market.seen_usd:
        worth = min(max(worth, market.usual_usd), RECOVERY * worth)
    for worker in resizing.release_candidates(draft):
        rate = estimates.worker_rate(snapshot, worker)
        ahead = _ahead_of(draft.snapshot, demand, worker)
        sold = _sold_by(market, ahead + rate) - _sold_by(market, ahead)
        unpriced = not worth and sold > 0 and market.watched_hours and snark_market.is_looking(market)
        if sold * worth >= KEEP_SHARE * worker.price.per_hour or unpriced or not _can_go(draft, worker):
            continue
        if snark_market.can_price(snapshot, demand):
            earns = f", worth {dollars(sold * worth)}/h,"
        else:
            earns = ""
        draft.release(
            worker, f"{why} {worker.title} adds {sold:.0f} proofs/h{earns} for {dollars(worker.price.per_hour)}/h."
        )


def market_summary(snapshot: Snapshot, now: datetime) -> str:
    """What a plan says about the market, or "" where the cluster doesn't sell."""
    market = snapshot.trend.snark_market
    demand = snapshot.known_demand(now)
    if market is None or demand is None:
        return ""
    text = finding(snapshot, now)
    if not market.watched_hours and not serving(snapshot) and (due := snark_market.next_probe(market)):
        return f"{text} That didn't repay a worker, so the next try is at {due:%H:%M} UTC."
    if not has_a_price(snapshot.policy):
        return f"{text} Whether that pays is unknown, so the fleet doesn't grow for it. Set usd_per_fil in Policy."
    if not snark_market.can_price(snapshot, demand):
        unreadable = snapshot.policy.usd_per_fil is not None
        if unreadable:
            cure = "Its payments can't be read, and `doctor` says why"
        else:
            cure = "Set usd_per_fil in Policy"
        return f"{text} Whether that pays is unknown. {cure}."
    return text


def finding(snapshot: Snapshot, now: datetime) -> str:
    """What the market was last seen to pay and to hold."""
    market = snapshot.trend.snark_market or MarketRecord()
    cost = market_usd_per_job(snapshot)
    pays = ""
    if market.seen_usd is not None:
        pays = f"{dollars(market.seen_usd, 4)} a proof"
        if cost:
            pays += f", against a cost of {dollars(cost, 4)}"
    if not market.watched_hours:
        if market.seen_at is None:
            return "The Snark Market shows no work until 1 prover is up."
        if pays:
            return f"At {market.seen_at:%H:%M} UTC the Snark Market paid {pays}."
        return f"At {market.seen_at:%H:%M} UTC the Snark Market had no paid work."
    if not market.measured:
        return f"The Snark Market has been watched for only {market.watched_hours * 60:.0f} min."
    if market.saturated:
        holds = f"keeps every prover busy, with {market.paid_per_hour:.0f} paid proofs/h"
    else:
        holds = f"holds about {market.depth_per_hour:.0f} paid proofs/h"
    unpaid = market.jobs_per_hour - market.paid_per_hour
    if unpaid >= 1:
        holds += f" and {unpaid:.0f} unpaid challenges/h"
    if pays:
        return f"The Snark Market {holds}. It pays {pays}."
    return f"The Snark Market {holds}."


def _rent_bargain(draft: Draft) -> None:
    """One at a time. Once it works, the worker that it beats no longer pays its rent, and is released."""
    snapshot = draft.snapshot
    now = draft.now
    market = snapshot.trend.snark_market
    demand = snapshot.known_demand(now)
    workers = snark_market.working(snapshot)
    just_searched = snapshot.quoted_at is not None and abs(now - snapshot.quoted_at) < QUOTE_LIFETIME
    if (
        not (market and market.depth_at and demand and workers and just_searched)
        or snapshot.rollout
        or snapshot.proposals
    ):
        return
    worth = _most_usd_per_proof(snapshot, now)
    own = _own_share(snapshot, demand)
    if len(workers) < len(serving(snapshot)) or worth < market_usd_per_job(snapshot):
        return
    fleet = [(worker.price.per_hour, estimates.worker_rate(snapshot, worker)) for worker in workers]
    depth = market.depth_per_hour
    if market.saturated:
        depth = max(depth, market.paid_per_hour)
    stay = min(market.watched_hours, LONGEST_STAY_HOURS)
    present = _hourly_profit(fleet, own, depth, worth)
    dearest = max(usd / rate for usd, rate in fleet)
    gains = {}
    for quote in draft.quotes:
        usd = quote.price.per_hour
        rate = estimates.host_rate(snapshot, quote.host)
        if usd / rate < BARGAIN_SHARE * dearest:
            gain = _hourly_profit([*fleet, (usd, rate)], own, depth, worth) - present
            gains[quote] = gain * stay - PAYBACK * estimates.start_usd(snapshot, quote.host, quote.price)
    best = sorted((quote for quote in gains if gains[quote] > 0), key=lambda quote: -gains[quote])
    if not best:
        return
    earlier_refusal = draft.refusal
    offer = draft.first_admissible(ranking.appraisal(snapshot, quote, stay, math.inf, math.inf) for quote in best)
    if offer:
        gain = gains[offer.quote]
        draft.launch(
            offer,
            f"The dearest worker costs {dollars(dearest, 4)} a proof. "
            f"A cheaper one should add {dollars(gain)} of profit.",
        )
    draft.refusal = earlier_refusal  # an optional launch that is refused must not mark the plan as blocked


def _hourly_profit(fleet: list[tuple[float, float]], own: float, depth: float, worth: float) -> float:
    """Of workers with these rents and rates, once those that don't pay have been released, the dearest first."""
    total = own + sum(rate for _, rate in fleet)
    rent = 0.0
    for usd, rate in sorted(fleet, key=lambda worker: -worker[0] / worker[1]):
        if (_sold_in(depth, total) - _sold_in(depth, total - rate)) * worth < KEEP_SHARE * usd:
            total -= rate
        else:
            rent += usd
    return _sold_in(depth, total) * worth - rent


def _most_usd_per_proof(snapshot: Snapshot, now: datetime) -> float:
    """The most that a paid proof may cost."""
    market = snapshot.trend.snark_market
    demand = snapshot.known_demand(now)
    limit = snapshot.policy.max_usd_per_job
    if market is None or demand is None:
        return 0.0
    if snark_market.can_price(snapshot, demand):
        pay = snark_market.proof_usd(snapshot, demand) or market.seen_usd or 0.0
        if limit is None:
            return pay
        return min(pay, limit)
    if limit is None:
        return ASSUMED_MARKUP * market_usd_per_job(snapshot)
    return limit


def _room(snapshot: Snapshot, now: datetime) -> float:
    """What the market may hold beyond the workers that are up or on their way."""
    market = snapshot.trend.snark_market
    demand = snapshot.known_demand(now)
    if market is None or demand is None or not market.measured or not has_a_price(snapshot.policy):
        return 0.0
    # A new wallet's challenges take the same GPU hours however many workers share them, so growth needn't wait.
    if not market.paid_per_hour and (market.poor_looks or not market.seen_usd):
        return 0.0
    have = capacity(snapshot, now)
    return _target(snapshot, market, now) - have.planned + have.own - _own_share(snapshot, demand)


def _target(snapshot: Snapshot, market: MarketRecord, now: datetime) -> float:
    sold = market.paid_per_hour
    depth = market.depth_per_hour
    fresh = market.depth_at is not None and abs(now - market.depth_at) < DEPTH_LASTS
    if not market.saturated or (fresh and sold < SURPRISE * market.known_depth):
        return depth
    boldness = BOLDNESS
    if market.unpaid_share > FEW_CHALLENGES:
        boldness *= CAUTION
    step = LEAST_STEP_SHARE * sold
    if market.has_deepened:
        step = max(step, boldness * (sold - market.known_depth))
    if market.depth_at is None:
        step = max(step, FIRST_STEP_GPUS * snapshot.policy.expected_jobs_per_hour - sold)
    cost = market_usd_per_job(snapshot)
    margin = _most_usd_per_proof(snapshot, now) / cost - 1 if cost else 1.0
    return max(depth, sold + max(step * min(margin, 1.0), snapshot.policy.expected_jobs_per_hour))


def _sold_by(market: MarketRecord, rate: float) -> float:
    unmeasured = market.saturated or market.depth.weight < DEPTH_EVIDENCE_HOURS
    if unmeasured:
        return rate
    return _sold_in(market.depth_per_hour, rate)


def _sold_in(depth: float, rate: float) -> float:
    """What that much capacity would sell. Jobs come unevenly, so a little beyond the depth still finds some."""
    spread = DEPTH_SPREAD * math.sqrt(depth) + 1
    return min(rate, depth) - spread * math.log1p(math.exp(-abs(rate - depth) / spread))


def _own_share(snapshot: Snapshot, demand: Demand) -> float:
    """What the operator's provers can sell, less the time that the cluster's sectors take from the rented ones."""
    speed = snapshot.trend.own_speed.value(snapshot.policy.expected_jobs_per_hour, PRIOR_HOURS)
    sellers = cluster.own_sellers(snapshot, demand)
    others = len(own_workers(snapshot, demand)) - sellers
    return sellers * speed - max(cluster.sector_jobs_per_hour(demand) - others * speed, 0.0)


def _ahead_of(snapshot: Snapshot, demand: Demand, worker: Worker) -> float:
    """The capacity that would do its work: those that are ready, or for one that boots, those that are no dearer."""
    others = [other for other in serving(snapshot) if other is not worker]
    if worker.ready_at:
        others = [other for other in others if other.ready_at]
    else:
        cost = estimates.usd_per_job(snapshot, worker)
        others = [other for other in others if estimates.usd_per_job(snapshot, other) * BARGAIN_SHARE <= cost]
    return sum(estimates.worker_rate(snapshot, other) for other in others) + _own_share(snapshot, demand)


def _can_go(draft: Draft, worker: Worker) -> bool:
    """The cluster's sectors and the floors must do without it, and the fetcher is the last to go."""
    rest = need.without(draft.snapshot, worker)
    demand = rest.demand
    gap = need.gap(rest, draft.now)
    if gap.jobs_per_hour or gap.instances or demand is None:
        return False
    if demand.cluster and demand.cluster.fetcher == worker.name and snark_market.working(rest):
        return False
    sectors = snark_market.without_market_jobs(rest)
    return gap.capacity.ready + gap.capacity.own >= need.to_keep(sectors, sectors.demand or demand, draft.now)


def _appraisal(snapshot: Snapshot, quote: Quote, room: float) -> ranking.Ranked:
    """With the cost of each paid proof: its GPUs must first earn their slots, and help with those still lacking."""
    market = snapshot.trend.snark_market or MarketRecord()
    offer = ranking.appraisal(snapshot, quote, STAY_HOURS, room, math.inf)
    gpus = sum(worker.host.num_gpus for worker in snark_market.working(snapshot))
    its_part = offer.jobs_per_hour / (market.jobs_per_hour + max(room, offer.jobs_per_hour))
    unpaid = CHALLENGES_PER_SLOT * quote.host.num_gpus + snark_market.owed_challenges(market, gpus) * its_part
    paid_share = max(1 - unpaid / (offer.jobs_per_hour * STAY_HOURS), 0.01)
    return replace(offer, usd_per_job=offer.usd_per_job / paid_share)


def _cheapest_hour(snapshot: Snapshot) -> float:
    """About the least that one more GPU would cost."""
    per_job = market_usd_per_job(snapshot) or snapshot.policy.max_offer_usd_per_hour / 1000
    return per_job * snapshot.policy.expected_jobs_per_hour / 2
