"""Renting a bargain in place of dearer workers, when the saving repays its start.

Only the launch is planned. Once the newcomer works there is a surplus, and the worst value leaves first. So the fleet
is a stack, cheapest at the bottom: a bargain goes in low, and lifts every dearer worker to a level that is needed for
fewer hours.
"""

import math
from bisect import bisect_right, insort
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

from fleet.core.forecast import estimates
from fleet.core.forecast.capacity import Capacity, serving
from fleet.core.forecast.spells import spells_above
from fleet.core.planner import bidding, ranking
from fleet.core.planner.draft import Draft
from fleet.core.values.market import Quote
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import SLOTS_PER_HOUR


@dataclass(frozen=True, slots=True)
class Stack:
    layers: list[tuple[float, float]]  # each worker's cost per job and jobs an hour, cheapest first
    tops: list[float]  # the capacity up to and including each
    hours: list[float]  # for which each level should stay needed

    def usd(self, layers: list[tuple[float, float]], boot_hours: float) -> float:
        """What these layers would cost at our levels, from `boot_hours` on."""
        usd = level = 0.0
        for usd_per_job, rate in layers:
            top = min(level + rate, self.tops[-1])
            while level < top:
                index = bisect_right(self.tops, level)
                part = min(top, self.tops[index])
                usd += usd_per_job * (part - level) * max(self.hours[index] - boot_hours, 0.0)
                level = part
        return usd

    def saving(self, usd_per_job: float, rate: float, boot_hours: float) -> float:
        layers = self.layers.copy()
        insort(layers, (usd_per_job, rate))
        return self.usd(self.layers, boot_hours) - self.usd(layers, boot_hours)


def in_question(snapshot: Snapshot, now: datetime) -> bool:
    """Whether there is a measured worker with work to do, and enough history to say for how long."""
    demand = snapshot.known_demand(now)
    trend = snapshot.trend
    if demand is None or snapshot.rollout or snapshot.proposals or not trend.arrivals_per_hour:
        return False
    measured = any(worker.busy_hours >= 0.5 and not worker.unmatched for worker in serving(snapshot))
    return measured and len(trend.history) > snapshot.tuning.burst_hours * SLOTS_PER_HOUR


def rent_bargain(draft: Draft, have: Capacity) -> None:
    snapshot = draft.snapshot
    obstacle = draft.obstacle
    stack = _stack(snapshot, have)
    dearest = stack.layers[-1][0]
    gains: dict[int, tuple[float, float]] = {}
    offers = []
    for quote in bidding.on_best_terms(snapshot, draft.quotes):
        rate = estimates.useful(snapshot, estimates.host_rate(snapshot, quote.host))
        rent = bidding.full_price(snapshot, quote).per_hour
        traffic = estimates.job_traffic(snapshot).usd_per_job(quote.price)
        if rent / rate + traffic < dearest * (1 - snapshot.tuning.least_discount):
            saving = _saving(snapshot, stack, quote, rent, rate)
            start = estimates.start_usd(snapshot, quote.host, quote.price)
            if saving > snapshot.tuning.payback * start:
                gains[quote.id] = saving, start
                offers.append(ranking.appraisal(snapshot, quote, max(stack.hours), rate, math.inf))
    offers.sort(key=lambda offer: offer.usd_per_job)
    if offers and (offer := draft.first_admissible(offers)):
        saving, start = gains[offer.quote.id]
        why = (
            f"The dearest worker costs ${dearest:.4f} a job. Moving work to a cheaper one should save ${saving:.2f}, "
            f"for a start that costs ${start:.2f}."
        )
        draft.launch(offer, why)
    draft.obstacle = obstacle


def _saving(snapshot: Snapshot, stack: Stack, quote: Quote, rent: float, rate: float) -> float:
    usd_per_job = rent / rate + estimates.job_traffic(snapshot).usd_per_job(quote.price)
    saving = stack.saving(usd_per_job, rate, estimates.boot_minutes(snapshot, quote.host) / 60)
    unused = max(rate - stack.tops[-1], 0.0) / rate
    return saving - unused * rent * max(stack.hours)


def _stack(snapshot: Snapshot, have: Capacity) -> Stack:
    workers = (worker for worker in serving(snapshot) if not worker.unmatched)
    rates = ((worker, estimates.useful(snapshot, estimates.worker_rate(snapshot, worker))) for worker in workers)
    layers = sorted((estimates.usd_per_job(snapshot, worker), rate) for worker, rate in rates)
    tops = list(accumulate(rate for _, rate in layers))
    hours = []
    longest = math.inf
    for top, (_, rate) in zip(tops, layers, strict=True):
        spells = spells_above(snapshot, have.own + top - rate / 2)
        lasting = spells.needed and spells.age >= snapshot.tuning.burst_hours
        longest = min(longest, snapshot.tuning.spells_of_stay * spells.hours_left() if lasting else 0.0)
        hours.append(longest)
    return Stack(layers, tops, hours)
