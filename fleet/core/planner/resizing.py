"""The four ways in which a plan changes the fleet.

It grows for the work and the floors, gives up its worst value, moves work off the workers that a rule wants replaced,
and rents a bargain in place of dearer workers.
"""

import math
from bisect import bisect_right, insort
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import accumulate

from fleet.core import curio, estimates, rules
from fleet.core.forecast import need, periods, sizing
from fleet.core.forecast.capacity import Capacity, capacity, serving
from fleet.core.forecast.spells import Spells, jobs_saved_per_hour, spells_above
from fleet.core.guard.rollout import only_a_swap_fits
from fleet.core.planner import ranking
from fleet.core.planner.draft import Draft
from fleet.core.rules import keeping
from fleet.core.rules.hosts import favour
from fleet.core.values.demand import Demand
from fleet.core.values.market import Quote
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Refusal
from fleet.core.values.trend import SLOTS_PER_HOUR
from fleet.core.values.words import dollars, plural
from fleet.core.values.worker import Phase, Purpose, Worker


def close_gap(draft: Draft, gap: need.Gap) -> None:
    """A draining worker is warm, so it comes before any offer."""
    for worker in reversed(estimates.worst_first(draft.snapshot)):
        if gap.is_open and draft.may_resume(worker):
            rate = estimates.worker_rate(draft.snapshot, worker)
            why = f"{shortage(draft.snapshot, gap)} {worker.title} is draining, and does {rate:.0f} jobs/h."
            draft.resume(worker, why, gap.rule_id)
            gap = need.gap(draft.snapshot, draft.now)
    while gap.is_open:
        offers = ranking.appraised(draft.snapshot, draft.quotes, gap)
        most = draft.snapshot.policy.max_usd_per_job
        if most is not None and offers and not (gap.instances or gap.for_floor):
            cheapest = min(offer.usd_per_job for offer in offers)
            offers = [offer for offer in offers if offer.usd_per_job <= most]
            if not offers:
                draft.refusal = Refusal(
                    f"With its boot and download, a job would cost {dollars(cheapest, 4)} on the best offer, "
                    f"over {dollars(most, 4)} (max_usd_per_job)."
                )
                return
        offer = draft.first_admissible(offers)
        if offer is None:
            return
        draft.launch(offer, shortage(draft.snapshot, gap), rule_id=gap.rule_id)
        gap = need.gap(draft.snapshot, draft.now)


def take_back_for_strays(draft: Draft) -> None:
    """Jobs too few to be worth a boot yet would need one in the end, where a warm worker can do them now."""
    snapshot = curio.without_market_jobs(draft.snapshot)
    demand = snapshot.known_demand(draft.now)
    if demand is None or not demand.pending or not any(worker.is_spare for worker in snapshot.workers):
        return
    if snapshot.trend.doubt or capacity(snapshot, draft.now).planned:
        return
    for worker in reversed(estimates.worst_first(snapshot)):
        # A job that no worker is given would otherwise bring the same one back for ever.
        came_back_in_vain = worker.tally.jobs_at_resume == worker.jobs
        if worker.ready_at and not came_back_in_vain and draft.may_resume(worker):
            draft.resume(worker, f"Jobs wait, and no other worker would take them. {worker.title} is still warm.")
            return


def shortage(snapshot: Snapshot, gap: need.Gap) -> str:
    have = gap.capacity
    floor = gap.floor
    when = ""
    if floor.hours < math.inf:
        when = f" in {floor.hours * 60:.0f} min"
    if gap.instances:
        return f"The floor{when} is {instances(floor.instances)} ({floor.source}), with {have.instances} planned."
    if gap.for_floor >= gap.for_work:
        return f"The floor{when} is {floor.jobs_per_hour:.0f} jobs/h ({floor.source}), with {have.planned:.0f} planned."
    aim = f"Starting every job within {snapshot.policy.max_wait_minutes} min"
    if gap.deadline:
        aim = f"Finishing the jobs that are due {periods.by_deadline(snapshot, gap.deadline)}"
    return f"{aim} takes {math.ceil(gap.for_work)} jobs/h more than the {have.planned:.0f} planned."


def instances(count: int) -> str:
    return plural(count, "instance")


def release_surplus(draft: Draft, demand: Demand, have: Capacity) -> None:
    snapshot = draft.snapshot
    now = draft.now
    keep = need.to_keep(snapshot, demand, now)
    ready = have.ready + have.own
    planned = have.planned
    instances = have.instances
    if ready < keep:
        return
    why = f"{ready:.0f} jobs/h are ready, for a need of {keep:.0f}."
    floor = need.floor(snapshot, now, estimates.typical_boot_minutes(snapshot) / 60 * snapshot.tuning.floor_keep_lead)
    long_slack = now - (snapshot.trend.slack_since or now) >= snapshot.tuning.out_of_order_after
    in_order = True
    for worker in release_candidates(draft):
        if instances <= floor.instances:
            return
        rate = estimates.worker_rate(snapshot, worker)
        left = ready - rate if worker.ready_at else ready
        if left + snapshot.tuning.sliver * rate < keep or planned - rate < floor.jobs_per_hour:
            if not long_slack:
                return
            in_order = False
        elif in_order or worker.ready_at:
            if _worth_keeping(snapshot, worker, rate, max(planned - rate, 0.0)) or _leaves_gap(draft, worker):
                return
            draft.release(worker, f"{why} {_value(draft, worker)}")
            ready = left
            planned -= rate
            instances -= 1


def release_idle(draft: Draft, demand: Demand) -> None:
    """Where Policy has a longest idling, it holds whatever work is expected. Floors and keep rules still win."""
    minutes = draft.snapshot.policy.max_idle_minutes
    if not minutes or demand.pending:
        return
    lead = estimates.typical_boot_minutes(draft.snapshot) / 60 * draft.snapshot.tuning.floor_keep_lead
    floor = need.floor(draft.snapshot, draft.now, lead)
    for worker in release_candidates(draft):
        if not has_idled_too_long(draft.snapshot, worker, draft.now):
            continue
        left = capacity(need.without(draft.snapshot, worker), draft.now)
        if left.instances >= floor.instances and left.planned >= floor.jobs_per_hour:
            draft.release(worker, f"{worker.title} has had no job for {plural(minutes, 'minute')} (max_idle_minutes).")


def has_idled_too_long(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    minutes = snapshot.policy.max_idle_minutes
    since = snapshot.idle_since(worker)
    if not (minutes and since and worker.ready_at):
        return False
    return now - max(since, worker.ready_at) >= timedelta(minutes=minutes)


def _leaves_gap(draft: Draft, worker: Worker) -> bool:
    """A gap is what a launch could close, so it leaves out the last jobs of a burst, which are due before a boot."""
    snapshot = draft.snapshot
    gap = need.gap(need.without(snapshot, worker), draft.now)
    if gap.jobs_per_hour or gap.instances:
        return True
    tuning = snapshot.tuning
    if snapshot.demand is None or not tuning.tail_hours:
        return False
    wait = snapshot.policy.max_wait_minutes / 60 * tuning.keep_wait_share
    due = sizing.deadlines(snapshot, snapshot.demand, draft.now, wait=wait)
    late = due.missed(gap.capacity, tuning.tail_hours * estimates.time_scale(snapshot))
    if gap.deadline:
        return late > 0.5
    return late > max(tuning.tail_share * snapshot.trend.late.weight, 0.5)


def _worth_keeping(snapshot: Snapshot, worker: Worker, rate: float, others: float) -> bool:
    """Whether its idle time should cost less than renting its like again."""
    price = worker.price.per_hour
    trend = snapshot.trend
    if worker.ready_at is None and sum(trend.history) < 1:
        return False
    successor = (trend.launch_usd_per_job or price / rate) * rate
    start = (trend.start_usd_per_rate or 0.0) * rate or estimates.start_usd(snapshot, worker.host, worker.price)
    # Where a start is quick and cheap, a bargain that is given up can soon be had back.
    spells = spells_above(snapshot, others)
    scale = estimates.time_scale(snapshot)
    if spells.pays_to_wait(price, start, (successor - price) * scale):
        return True
    return worker.ready_at is not None and _standing_usd_per_hour(snapshot, spells, rate, others) * scale > price


def _standing_usd_per_hour(snapshot: Snapshot, spells: Spells, rate: float, others: float) -> float:
    """What an idle worker saves: it can use a burst's whole wait, where a new one would lose part of it to a boot."""
    trend = snapshot.trend
    tuning = snapshot.tuning
    lately = spells.needed or spells.age <= tuning.longest_lull_hours
    if trend.launch_usd_per_job is None or len(spells.past) < tuning.recurring_spells or not lately:
        return 0.0
    hours_of_work = tuning.spells_of_work * spells.hours_after(0.0)
    usd_per_job = trend.launch_usd_per_job + (trend.start_usd_per_rate or 0.0) / hours_of_work
    return tuning.standing_share * jobs_saved_per_hour(snapshot, others, rate) * usd_per_job


def release_candidates(draft: Draft) -> list[Worker]:
    """The worst value first, but during a rollout the old version before the new."""
    snapshot = draft.snapshot
    labels = {
        worker.label
        for worker in serving(snapshot)
        if _may_release(worker) and not keeping(snapshot, worker, draft.now)
    }
    workers = [worker for worker in estimates.worst_first(snapshot) if worker.label in labels]
    rollout = snapshot.rollout
    if rollout:
        workers.sort(key=lambda worker: worker.version == rollout.version)
    return workers


def _may_release(worker: Worker) -> bool:
    """A launch that was made to learn something, or against the plan, is left to finish its boot."""
    on_test = worker.unproven and worker.purpose is not Purpose.WORK
    return not (on_test or worker.unmatched or worker.in_doubt or worker.phase is Phase.DRAINING)


def _value(draft: Draft, worker: Worker) -> str:
    usd = estimates.usd_per_job(draft.snapshot, worker)
    cost = f"{dollars(usd, 4)} a job ({dollars(worker.price.per_hour)}/h)"
    return f"{worker.title} is the worst value that can be spared, at {cost}."


def outgoing(snapshot: Snapshot, now: datetime) -> list[Worker]:
    """The worst value first. Nobody moves while demand is unknown."""
    bids = any(rules.is_unwanted_bid(snapshot, worker) for worker in snapshot.workers)
    if not (bids or any(rule.replaces for rule in snapshot.rules)) or snapshot.known_demand(now) is None:
        return []
    free = {w.label for w in serving(snapshot) if not (w.unmatched or w.in_doubt or rules.keeping(snapshot, w, now))}
    return [w for w in estimates.worst_first(snapshot) if w.label in free and rules.must_move(snapshot, w, now)]


def successors_gap(snapshot: Snapshot, now: datetime) -> need.Gap | None:
    """What the workers that stay, booting ones included, lack to take the work over."""
    leaving = outgoing(snapshot, now)
    if not leaving:
        return None
    rest = replace(snapshot, workers=tuple(worker for worker in snapshot.workers if worker not in leaving))
    gap = need.gap(snapshot, now)
    have = capacity(rest, now)
    # The old workers go on meanwhile, so their successors need only match them, and not catch up on a backlog.
    # If the need is still larger once those are up, it was no passing burst, and more follow.
    old = tuple(worker for worker in snapshot.workers if worker.ready_at or worker in leaving)
    to_match = capacity(replace(snapshot, workers=old, proposals=()), now).planned
    wanted = min(need.outlook(snapshot, now).need or 0.0, to_match)
    gap = replace(gap, capacity=have, for_work=max(wanted - have.planned, 0.0), first_miss=None)
    if gap.is_open:
        return gap
    return None


def move_work(draft: Draft) -> None:
    now = draft.now
    while gap := successors_gap(draft.snapshot, now):
        worker = outgoing(draft.snapshot, now)[0]
        offers = ranking.appraised(draft.snapshot, draft.quotes, gap)
        offer = draft.first_admissible(offers)
        if offer:
            draft.launch(offer, _why_moved(draft, worker))
            continue
        booting = capacity(draft.snapshot, now).booting or draft.snapshot.proposals
        rest = Draft(need.without(draft.snapshot, worker), now)
        if not booting and only_a_swap_fits(draft.snapshot, worker, now) and rest.first_admissible(offers):
            draft.release_for_good(
                worker, f"{_why_moved(draft, worker)} The limits leave no room for its successor until it has gone."
            )
        return
    leaving = outgoing(draft.snapshot, now)
    successors_boot = any(worker.ready_at is None and worker not in leaving for worker in serving(draft.snapshot))
    for worker in leaving:
        if not (successors_boot or draft.snapshot.proposals) or _ready_without(draft, worker):
            draft.release_for_good(worker, f"{_why_moved(draft, worker)} The other workers can do its work.")


def _ready_without(draft: Draft, worker: Worker) -> bool:
    ready = tuple(other for other in draft.snapshot.workers if other.ready_at or other is worker)
    return not worker.ready_at or need.can_spare(
        replace(draft.snapshot, workers=ready, proposals=()), worker, draft.now
    )


def _why_moved(draft: Draft, worker: Worker) -> str:
    rule = rules.moving(draft.snapshot, worker, draft.now)
    if rule:
        return f"Rule {rule.id} moves the work off {worker.title.lower()}."
    return f"{worker.title} is a bid and use_bids is off, so its work moves."


@dataclass(frozen=True, slots=True)
class Stack:
    """The fleet, cheapest at the bottom. A bargain goes in low, and the workers above it are needed for less time."""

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


def bargain_in_question(snapshot: Snapshot, now: datetime) -> bool:
    """Whether there is a measured worker with work to do, and enough history to say for how long."""
    demand = snapshot.known_demand(now)
    trend = snapshot.trend
    if demand is None or snapshot.rollout or snapshot.proposals:
        return False
    measured = any(worker.busy_hours >= 0.5 and not worker.unmatched for worker in serving(snapshot))
    has_history = bool(trend.arrivals_per_hour) and len(trend.history) > snapshot.tuning.burst_hours * SLOTS_PER_HOUR
    return measured and (has_history or _backlog_hours(snapshot, now) > snapshot.tuning.burst_hours)


def _backlog_hours(snapshot: Snapshot, now: datetime) -> float:
    """For how long the jobs of a deadline will keep the fleet busy. Unlike a spell's length, that is known."""
    demand = snapshot.known_demand(now)
    deadline = demand and sizing.deadline_in_hand(snapshot, demand, now)
    if demand is None or not deadline:
        return 0.0
    left = (deadline.ends_at - now).total_seconds() / 3600
    return snapshot.tuning.backlog_stay * min(capacity(snapshot, now).hours_for(demand.pending) or left, left)


def rent_bargain(draft: Draft, have: Capacity) -> None:
    """Only the launch is planned. Once the newcomer works there is a surplus, and the worst value leaves first."""
    snapshot = draft.snapshot
    earlier_refusal = draft.refusal
    stack = _stack(snapshot, have, _backlog_hours(snapshot, draft.now))
    dearest = stack.layers[-1][0]
    workers = (worker for worker in serving(snapshot) if not worker.unmatched)
    # A worker that was asked about has had its click, so no ask rule counts against it.
    least_liked = max(estimates.usd_per_job(snapshot, each) / max(favour(snapshot, each.quote), 1) for each in workers)
    gains: dict[int, tuple[float, float]] = {}
    offers = []
    for quote in ranking.on_best_terms(snapshot, draft.quotes):
        rate = estimates.usable_rate(snapshot, estimates.host_rate(snapshot, quote.host))
        rent = ranking.full_price(snapshot, quote).per_hour
        traffic = estimates.job_traffic(snapshot).usd_per_job(quote.price)
        to_beat = min(dearest, least_liked * favour(snapshot, quote))
        if rent / rate + traffic < to_beat * (1 - snapshot.tuning.least_discount):
            saving = _saving(snapshot, stack, quote, rent, rate)
            start = estimates.start_usd(snapshot, quote.host, quote.price)
            if saving > snapshot.tuning.payback * start:
                gains[quote.id] = saving, start
                offers.append(ranking.appraisal(snapshot, quote, max(stack.hours), rate, math.inf))
    offers.sort(key=lambda offer: offer.usd_per_job / favour(snapshot, offer.quote))
    if offers and (offer := draft.first_admissible(offers)):
        saving, start = gains[offer.quote.id]
        why = (
            f"The dearest worker costs {dollars(dearest, 4)} a job. Moving work to a cheaper one "
            f"should save {dollars(saving)}, for a start that costs {dollars(start)}."
        )
        draft.launch(offer, why)
    draft.refusal = earlier_refusal  # an optional launch that is refused must not mark the plan as blocked


def _saving(snapshot: Snapshot, stack: Stack, quote: Quote, rent: float, rate: float) -> float:
    usd_per_job = rent / rate + estimates.job_traffic(snapshot).usd_per_job(quote.price)
    saving = stack.saving(usd_per_job, rate, estimates.boot_minutes(snapshot, quote.host) / 60)
    unused = max(rate - stack.tops[-1], 0.0) / rate
    return saving - unused * rent * max(stack.hours)


def _stack(snapshot: Snapshot, have: Capacity, backlog_hours: float) -> Stack:
    workers = (worker for worker in serving(snapshot) if not worker.unmatched)
    rates = ((worker, estimates.usable_rate(snapshot, estimates.worker_rate(snapshot, worker))) for worker in workers)
    layers = sorted((estimates.usd_per_job(snapshot, worker), rate) for worker, rate in rates)
    tops = list(accumulate(rate for _, rate in layers))
    hours = []
    longest = math.inf
    for top, (_, rate) in zip(tops, layers, strict=True):
        spells = spells_above(snapshot, have.own + top - rate / 2)
        lasting = spells.needed and spells.age >= snapshot.tuning.burst_hours
        longest = min(longest, snapshot.tuning.spells_of_stay * spells.hours_left() if lasting else 0.0)
        hours.append(max(longest, backlog_hours))
    return Stack(layers, tops, hours)
