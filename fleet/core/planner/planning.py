"""The cheapest fleet that starts jobs on time: what to change now, and why."""

from collections import Counter
from datetime import datetime, timedelta

from fleet.core import estimates
from fleet.core.forecast import need, periods
from fleet.core.forecast.capacity import Capacity, serving
from fleet.core.guard import rollout
from fleet.core.guard.allowance import launch_allowance
from fleet.core.planner import ranking, resizing, selling, sharing
from fleet.core.planner.draft import Draft
from fleet.core.rules import keeping
from fleet.core.values.market import QUOTE_LIFETIME
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Plan, StepKind
from fleet.core.values.words import dollars
from fleet.core.values.worker import Phase, Worker

BARGAIN_SEARCH_EVERY = timedelta(hours=1)
HOLD = timedelta(minutes=15)  # a plan that the model held isn't put to it again for this long
HOLD_HOURS = HOLD / timedelta(hours=1)
LONGEST_IDLE = timedelta(hours=1)


def offers_are_spent(snapshot: Snapshot) -> bool:
    """Only part of a search is kept. Once a burst has taken the best of it, the next best lie outside."""
    at = snapshot.quoted_at
    most = snapshot.tuning.launches_per_search
    return at is not None and sum(worker.requested_at >= at for worker in snapshot.workers) >= most


def offers_are_stale(snapshot: Snapshot, now: datetime) -> bool:
    at = snapshot.quoted_at
    return at is None or abs(now - at) >= QUOTE_LIFETIME or offers_are_spent(snapshot)


def wants_search(snapshot: Snapshot, now: datetime) -> bool:
    return offers_are_stale(snapshot, now) and wants_offers(snapshot, now)


def wants_offers(snapshot: Snapshot, now: datetime) -> bool:
    """Whether a launch is in question and allowed."""
    if not snapshot.fleet_is_known(now) or not launch_allowance(snapshot, now)[0]:
        return False
    gap = need.gap(snapshot, now)
    if gap.is_open or selling.market_wants_more(snapshot, now) or resizing.successors_gap(snapshot, now):
        return True
    move = rollout.next_move(snapshot, now)
    if move and move.kind is StepKind.LAUNCH:
        return True
    searched_lately = snapshot.quoted_at is not None and abs(now - snapshot.quoted_at) < BARGAIN_SEARCH_EVERY
    return not searched_lately and resizing.bargain_in_question(snapshot, now)


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    if not snapshot.fleet_is_known(now):
        reason = f"vast.ai's list of instances is out of date, so the fleet of {len(snapshot.workers)} is left alone."
        return Plan(steps=(), reason=reason)
    draft = Draft(snapshot, now)
    gap = need.gap(snapshot, now)
    _give_room(draft)
    if draft.steps:
        reason = f"{_situation(snapshot, gap.capacity, now)} Release {len(draft.steps)}. {draft.steps[0].reason}"
        return Plan(steps=tuple(draft.steps), reason=reason)
    if gap.is_open:
        _follow_rollout(draft, gap)  # first, or the work's launches would take all the room that it needs
        resizing.close_gap(draft, need.gap(draft.snapshot, now) if draft.steps else gap)
    elif not resizing.outgoing(snapshot, now):
        _improve(draft, gap)
        _follow_rollout(draft, gap)
    if not draft.steps:
        resizing.take_back_for_strays(draft)
    resizing.move_work(draft)
    reason = f"{_situation(snapshot, gap.capacity, now)} {_decision(draft, gap)}"
    return Plan(steps=tuple(draft.steps), reason=reason, blocked=_blocked(draft, gap), limited_by=draft.limited_by)


def overdue(snapshot: Snapshot, plan: Plan, now: datetime) -> str:
    """Why this plan can't be held back any longer, or "" while it can."""
    if any(step.kind in (StepKind.LAUNCH, StepKind.RESUME) for step in plan.steps):
        gap = need.gap(snapshot, now)
        boot = estimates.typical_boot_minutes(snapshot)
        if (gap.instances or gap.for_floor) and not boot / 60 + HOLD_HOURS < gap.floor.hours < float("inf"):
            return f"{resizing.shortage(snapshot, gap)} A worker takes {boot:.0f} min to boot."
        if gap.is_open and gap.first_miss is not None and gap.first_miss <= boot / 60 + 2 * HOLD_HOURS:
            return f"Jobs are due in {max(gap.first_miss, 0) * 60:.0f} min, and a worker takes {boot:.0f} min to boot."
    owed = {worker.label: reason for worker, reason in sharing.owed(snapshot, now)}
    for step in plan.steps:
        if step.label in owed:
            return owed[step.label]
    released = (snapshot.worker(step.label) for step in plan.steps if step.kind is StepKind.RELEASE)
    leaving = [worker for worker in released if worker]
    if any(resizing.has_idled_too_long(snapshot, worker, now) for worker in leaving):
        return f"A worker has had no job for {snapshot.policy.max_idle_minutes} min (max_idle_minutes)."
    idle = [worker for worker in leaving if _idle_for(snapshot, worker, now) >= LONGEST_IDLE]
    if idle:
        usd = sum(worker.price.per_hour for worker in idle)
        return f"{resizing.instances(len(idle))}, at {dollars(usd)}/h, went unneeded for an hour."
    return ""


def _idle_for(snapshot: Snapshot, worker: Worker, now: datetime) -> timedelta:
    """A trickle of jobs keeps every worker of a fleet that is too large from ever being idle for long."""
    slack = snapshot.trend.slack_since
    since = worker.idle_since or now
    if slack and worker.ready_at:
        return now - min(since, max(slack, worker.ready_at))
    return now - min(since, now)


def _give_room(draft: Draft) -> None:
    proposed = {step.label for step in draft.snapshot.proposals}
    for worker, reason in sharing.owed(draft.snapshot, draft.now):
        if worker.label not in proposed:
            draft.release_for_good(worker, reason)
    draft.refusal = None


def _improve(draft: Draft, gap: need.Gap) -> None:
    """With nothing missing, at most one kind of change, so that each is measured before the next."""
    snapshot = draft.snapshot
    now = draft.now
    demand = snapshot.known_demand(now)
    if demand is None or snapshot.trend.doubt:
        return
    if selling.is_selling(demand):
        selling.adjust(draft)
    else:
        resizing.release_idle(draft, demand)
        if not draft.steps:
            resizing.release_surplus(draft, demand, gap.capacity)
    just_searched = snapshot.quoted_at is not None and abs(now - snapshot.quoted_at) < QUOTE_LIFETIME
    if (
        not draft.steps
        and just_searched
        and not selling.only_sells(snapshot, now)
        and resizing.bargain_in_question(snapshot, now)
    ):
        resizing.rent_bargain(draft, gap.capacity)


def _follow_rollout(draft: Draft, gap: need.Gap) -> None:
    move = rollout.next_move(draft.snapshot, draft.now)
    if move is None:
        return
    if move.kind is StepKind.LAUNCH:
        offer = draft.first_admissible(ranking.appraised(draft.snapshot, draft.quotes, gap))
        if offer:
            draft.launch(offer, move.reason, move.purpose)
    elif worker := draft.snapshot.worker(move.label):
        draft.release_for_good(worker, move.reason)


def _blocked(draft: Draft, gap: need.Gap) -> str:
    """What a person must put right. A limit that only slows the work is doing its job, and raises no alert."""
    snapshot = draft.snapshot
    now = draft.now
    busy = snapshot.proposals or any(worker.phase is Phase.DRAINING or worker.unproven for worker in snapshot.workers)
    kept = rollout.kept_by(snapshot, now)
    if kept:
        return f"The rollout can't go on while rule {kept.id} keeps instance {kept.vast_id}."
    if draft.steps or not draft.obstacle:
        return ""
    if gap.is_open and draft.found_no_offer:
        return f"{resizing.shortage(snapshot, gap)} {draft.obstacle}"
    if not busy and (gap.for_floor or gap.instances):
        return f"{resizing.shortage(snapshot, gap)} {draft.obstacle}"
    if not busy and rollout.next_move(snapshot, now):
        return f"The rollout can't go on. {draft.obstacle}"
    if not busy and resizing.successors_gap(snapshot, now):
        return f"The workers that must be replaced have no successors. {draft.obstacle}"
    return ""


def _situation(snapshot: Snapshot, have: Capacity, now: datetime) -> str:
    parts = {"booting": have.booting, "proposed": have.proposed, "the operator's own": have.own}
    capacity = ", ".join([f"{have.ready:.0f} jobs/h ready", *(f"{n:.0f} {name}" for name, n in parts.items() if n)])
    demand = snapshot.known_demand(now)
    if demand is None:
        return f"Demand is unknown; {capacity}."
    rate = snapshot.trend.arrivals_per_hour
    if rate is None:
        arriving = "arrivals not yet measured"
    else:
        arriving = f"{rate:.0f} arriving an hour"
    upcoming = f", {demand.upcoming} upcoming" if demand.upcoming else ""
    return f"{demand.pending} pending{upcoming}, {arriving}; {capacity}."


def _decision(draft: Draft, gap: need.Gap) -> str:
    snapshot = draft.snapshot
    counts = Counter(step.kind for step in draft.steps)
    if counts:
        changes = " and ".join(f"{kind} {count}" for kind, count in counts.items()).capitalize()
        why = f"{resizing.shortage(snapshot, gap)} " if gap.is_open else ""
        return f"{why}{changes}. {draft.obstacle}".strip()
    if gap.is_open:
        return f"{resizing.shortage(snapshot, gap)} {draft.obstacle}"
    if resizing.outgoing(snapshot, draft.now):
        return f"The workers that must be replaced stay until their successors work. {draft.obstacle}".strip()
    if snapshot.known_demand(draft.now) is None:
        return f"The fleet of {gap.capacity.instances} is held until demand is known again."
    doubt = snapshot.trend.doubt
    if doubt:
        return f"{doubt.text} The fleet is held until the next reading bears that out."
    if gap.for_work:
        share = gap.capacity.planned / (gap.capacity.planned + gap.for_work)
        return f"That is {share:.0%} of the need, close enough to hold."
    on_time = f"Nothing more is needed yet to start jobs within {snapshot.policy.max_wait_minutes} min"
    if gap.deadline and gap.deadline.ends_at > draft.now:
        on_time = f"Nothing more is needed yet to finish the jobs {periods.by_deadline(snapshot, gap.deadline)}"
    kept = _why_kept(snapshot, gap, draft.now)
    return f"{on_time}{kept}. {draft.obstacle or selling.market_summary(snapshot, draft.now)}".strip()


def _why_kept(snapshot: Snapshot, gap: need.Gap, now: datetime) -> str:
    count = sum(not worker.in_doubt for worker in serving(snapshot))
    floor = gap.floor
    if not count:
        return ""
    demand = snapshot.known_demand(now)
    most = gap.capacity.planned * (1 - 1 / count)
    rule = next(filter(None, (keeping(snapshot, worker, now) for worker in serving(snapshot))), None)
    if rule:
        return f", and instance {rule.vast_id} is kept by rule {rule.id}"
    if count <= floor.instances or floor.jobs_per_hour > most:
        return f", and the fleet of {count} is kept for the floor ({floor.source})"
    if demand and (reserve := need.reserve_to_keep(snapshot, demand, now)) > most:
        return f", and {reserve:.0f} jobs/h are kept in reserve, as a launch would be ready too late"
    return f", and shrinking the fleet of {count} would not pay"
