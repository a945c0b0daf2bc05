"""What a new rule would do, in sentences for whoever wrote it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from fleet import clock, store
from fleet.account import offers
from fleet.core import estimates
from fleet.core.forecast import need, periods
from fleet.core.guard.eligibility import exclusion
from fleet.core.money import limits, totals
from fleet.core.planner import completion, completion_text, ranking, resizing
from fleet.core.planner.draft import Draft
from fleet.core.rules import bounds, hosts, schedule
from fleet.core.values.market import Quote
from fleet.core.values.policy import Mode, RuleKind, RuleTerms
from fleet.core.values.records import LaunchHealth, WatchNotes
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import Spend, spent_today
from fleet.core.values.words import dollars, launches_in, plural, rule_named
from fleet.core.values.worker import Phase
from fleet.core.watch import shedding
from fleet.errors import FleetError
from fleet.models import Instance, Offer, Rule

WEEK = timedelta(days=7)
ROOM_FOR_BIDS = timedelta(hours=6)
FEW_OFFERS = 5
MOST_CONFLICTS = 3
FLOORS = (RuleKind.FLOOR, RuleKind.EXPECT)
CEILINGS = (RuleKind.CAP, RuleKind.NO_LAUNCHES)


def describe(rule: Rule) -> str:
    """As if it were confirmed, with today's fleet and offers. It may search, so call it outside the lock."""
    now, terms = clock.now(), rule.confirmed_terms(id=0)
    first = next(iter(schedule.expanded([terms], max(now, rule.starts_at), max(now, rule.starts_at) + WEEK)), None)
    if first is None:
        return "The rule ends before any of its days comes, so it will never apply."
    if terms.kind in (*hosts.CHOICE_KINDS, RuleKind.DEADLINE, *FLOORS):
        with suppress(FleetError):  # then the sentences say that no offer is known
            offers.refresh()
    snapshot, others = store.load(), Rule.objects.terms(now)
    start = max(first.starts_at, now)
    before = replace(snapshot, rules=_as_if_now(others, start, now))
    after = replace(before, rules=(*before.rules, _from_now(first, now)))
    sentences = _sentences(snapshot, before, after, first, now)
    if terms.kind in (RuleKind.DEADLINE, *FLOORS) or terms.replaces:
        sentences += filter(None, [launches_in(snapshot.policy.mode)])
    return " ".join([*sentences, *list(_conflicts(snapshot, terms, others, start, now))[:MOST_CONFLICTS]])


def _sentences(snapshot: Snapshot, before: Snapshot, after: Snapshot, terms: RuleTerms, now: datetime) -> list[str]:
    """`terms` are those of the rule's first period."""
    match terms.kind:
        case RuleKind.AVOID | RuleKind.ONLY:
            sentences = [*_unseen_ids(terms), *_offers_left(before, after, now), *_workers_ruled_out(after, terms, now)]
        case RuleKind.ASK:
            sentences = [*_unseen_ids(terms), _asked_about(after, now)]
        case RuleKind.PREFER:
            sentences = [*_unseen_ids(terms), _preference(before, after, now)]
        case RuleKind.CAP if terms.usd_total is not None:
            sentences = [*_total(before, after, now)]
        case RuleKind.CAP:
            sentences = [*_cap(before, after, terms, now)]
        case RuleKind.FLOOR | RuleKind.EXPECT:
            sentences = [*_floor(before, terms, now)]
        case RuleKind.DEADLINE:
            sentences = [*_deadline(snapshot, terms, now)]
        case RuleKind.KEEP:
            sentences = [*_keep(snapshot, terms, now)]
        case RuleKind.NO_LAUNCHES:
            sentences = [_no_launches(snapshot, terms, now)]
    return sentences


def _covered(snapshot: Snapshot, rule: RuleTerms) -> Snapshot:
    """For counting workers and money: a rule that names no pool is about all of them."""
    if rule.pool:
        return snapshot
    return store.as_account(snapshot)


def _no_launches(snapshot: Snapshot, rule: RuleTerms, now: datetime) -> str:
    stays = f"The fleet stays at {plural(len(_covered(snapshot, rule).workers), 'instance')} or fewer"
    demand = snapshot.known_demand(now)
    if demand is None or (snapshot.siblings and not rule.pool):
        return f"{stays}."
    return f"{stays}, and {plural(demand.pending, 'job is', 'jobs are')} pending."


def _releases(after: Snapshot, now: datetime) -> str:
    """What the newest rule, a cap, would release. Empty if nothing."""
    cap = after.rules[-1]
    capped = [after]
    if after.siblings and not cap.pool:
        others = (each for each in store.load_all(with_offers=False) if each.pool != after.pool)
        capped = store.joined([after, *(replace(each, rules=(*each.rules, cap)) for each in others)])
    count = sum(len(shedding.cuts(each, now)) for each in capped)
    if not count:
        return ""
    text = f"The cap would release {count}, starting with the worst value."
    if after.policy.mode is Mode.OBSERVE:
        return f"{text} In observe mode it only raises an alert."
    return text


def _as_if_now(rules: tuple[RuleTerms, ...], at: datetime, now: datetime) -> tuple[RuleTerms, ...]:
    """The rules that bind at that time, moved to the present, which is all that a snapshot knows."""
    then = (rule for rule in schedule.expanded(rules, at, at) if rule.binds(at))
    return tuple(_from_now(rule, now) for rule in then)


def _from_now(rule: RuleTerms, now: datetime) -> RuleTerms:
    """A total means nothing without the length of its period."""
    if rule.usd_total is None or rule.ends_at is None:
        return replace(rule, starts_at=now, ends_at=None)
    early = max(rule.starts_at - now, timedelta(0))
    return replace(rule, starts_at=rule.starts_at - early, ends_at=rule.ends_at - early)


def _unseen_ids(rule: RuleTerms) -> Iterator[str]:
    for field, ids in (("machine_id", rule.machine_ids), ("host_id", rule.host_ids)):
        seen = {
            n
            for t in (Offer, Instance)
            for n in t.objects.filter(**{f"{field}__in": ids}).values_list(field, flat=True)
        }
        if unseen := [str(number) for number in ids if number not in seen]:
            named = f"{field.removesuffix('_id')} {', '.join(unseen[:10])}"
            yield f"Fleetwarden has never seen an offer or an instance on {named}. Is that the right id?"


def _offers_left(before: Snapshot, after: Snapshot, now: datetime) -> Iterator[str]:
    had, left = _allowed(before, now), _allowed(after, now)
    counted = f"{len(left)} of the {plural(len(had), 'known offer')} {'is' if len(left) == 1 else 'are'} left"
    if len(left) < FEW_OFFERS:
        try:
            left = _allowed(replace(after, quotes=offers.look_for(after)), now)
        except FleetError:
            yield f"{counted}. The search for others failed."
            return
        counted = f"A new search found {plural(len(left), 'offer')}"
    if not left:
        ids = [str(rule.id) for rule in before.rules if rule.kind in hosts.PLACE_KINDS and had]
        rules = f" and rule {', '.join(ids[:10])}" if ids else ""
        yield f"Together with Policy's offer filter{rules}, it leaves no offer at all, so nothing can be rented."
        return
    was = f", against {dollars(_best_usd_per_job(before, had), 4)} without the rule" if had else ""
    yield f"{counted}. A job on the best one should cost {dollars(_best_usd_per_job(after, left), 4)}{was}."


def _allowed(snapshot: Snapshot, now: datetime) -> list[Quote]:
    confirmed = replace(snapshot, rules=tuple(replace(rule, confirmed=True) for rule in snapshot.rules))
    return [
        quote for quote in ranking.on_best_terms(confirmed, snapshot.quotes) if not exclusion(confirmed, quote, now)
    ]


def _best_usd_per_job(snapshot: Snapshot, quotes: list[Quote]) -> float:
    """As the planner expects it, and as the Offers page shows it."""
    on_demand = [replace(quote, price=quote.price.on_demand) for quote in quotes]
    return min(offer.usd_per_job for offer in ranking.appraised(snapshot, on_demand, need.gap(snapshot, clock.now())))


def _asked_about(after: Snapshot, now: datetime) -> str:
    allowed = _allowed(after, now)
    asked = sum(hosts.names(after, after.rules[-1], quote) for quote in allowed)
    return (
        f"Renting would wait for a click on {asked} of the {plural(len(allowed), 'known offer')}. The planner asks "
        "only when no other offer will do. Running workers stay."
    )


def _preference(before: Snapshot, after: Snapshot, now: datetime) -> str:
    rule = after.rules[-1]
    after = replace(after, quotes=offers.with_preferred(after, after.quotes))
    allowed = _allowed(after, now)
    preferred = [quote for quote in allowed if hosts.names(after, rule, quote)]
    if not preferred:
        return "No known offer meets it, so it changes nothing for now."
    usd = _best_usd_per_job(before, preferred)
    best = _best_usd_per_job(before, allowed)
    verdict = f"It wins while a job costs at most {hosts.PREFERENCE:.0%} more."
    if usd > best * (1 + hosts.PREFERENCE):
        verdict = f"That is over {hosts.PREFERENCE:.0%} more, so other offers win for now."
    return (
        f"{len(preferred)} of the {len(allowed)} known offers meet it. A job on the best of them should cost "
        f"{dollars(usd, 4)}, against {dollars(best, 4)} on the best of all. {verdict} Running workers stay."
    )


def _total(before: Snapshot, after: Snapshot, now: datetime) -> Iterator[str]:
    total = totals.caps(after, now)[-1]
    yield (
        f"That is {dollars(total.left / total.ends_in)}/h on average for {plural(total.ends_in, 'hour')}. "
        f"{dollars(total.free_by(total.starts_in))} may be spent at once, and the rest becomes free evenly."
    )
    if total.spent >= limits.CENT:
        yield f"{dollars(total.spent)} has been spent since its start."
    before = _covered(before, after.rules[-1])
    fleet = f"The fleet has {resizing.instances(len(before.workers))} at {dollars(limits.usd_per_hour(before))}/h."
    yield f"{fleet} {_releases(after, now)}".strip()
    to_end = limits.usd_per_hour(before) * before.policy.max_drain_minutes / 60
    if to_end > total.left:
        yield (
            f"Finishing the jobs in hand may cost up to {dollars(to_end)}, which is more than the cap leaves. "
            "Jobs that still run when it is used up are cut off."
        )
    empty = replace(after, workers=())
    cheapest = min(_allowed(empty, now), key=lambda quote: quote.price.per_hour, default=None)
    refusal = cheapest and limits.launch_refusal(empty, cheapest, now)
    if refusal and refusal.limit == total.source:
        yield "It is too little to rent even the cheapest offer."


def _workers_ruled_out(snapshot: Snapshot, rule: RuleTerms, now: datetime) -> Iterator[str]:
    staying = (worker for worker in _covered(snapshot, rule).workers if worker.phase is not Phase.DRAINING)
    workers = [worker for worker in staying if hosts.rules_out(snapshot, rule, worker.quote)]
    named = ", ".join(str(worker.instance_id or worker.label) for worker in workers[:5])
    if len(workers) > 5:
        named += f" and {len(workers) - 5} more"
    these = f"The rule excludes {resizing.instances(len(workers))} that we rent ({named})"
    if not workers:
        yield "No running worker is affected."
    elif rule.replaces:
        starts = sum(estimates.start_usd(snapshot, worker.host, worker.price) for worker in workers)
        yield f"{these}. Each is released once its successor works, and the new boots cost about {dollars(starts)}."
    else:
        yield f"{these}. Running workers stay, because the rule doesn't ask to replace them."


def _cap(before: Snapshot, after: Snapshot, rule: RuleTerms, now: datetime) -> Iterator[str]:
    subject = next(name for name in ("usd_per_hour", "usd_per_day", "instances") if getattr(rule, name) is not None)
    most, source = bounds.ceiling(before, subject, now, timedelta(0))
    if getattr(rule, subject) >= most:
        yield f"It changes nothing for now, since the limit is already {most:g} ({source})."
        return
    before = _covered(before, rule)
    fleet = f"The fleet has {resizing.instances(len(before.workers))} at {dollars(limits.usd_per_hour(before))}/h"
    spent = f", and has spent {dollars(spent_today(before.spend, now))} in 24 hours" if subject == "usd_per_day" else ""
    effect = _releases(after, now) or "That fits under the cap."
    yield f"{fleet}{spent}. {effect}"


def _floor(snapshot: Snapshot, rule: RuleTerms, now: datetime) -> Iterator[str]:
    draft, short = _rent_for(snapshot, rule, now)
    fleet = f"{resizing.instances(len(draft.steps))} at about {dollars(limits.usd_per_hour(draft.snapshot))}/h"
    rate = need.floor_rate(snapshot, rule, now)
    if rule.jobs:
        yield f"Starting all those jobs within {snapshot.policy.max_wait_minutes} min takes {rate:.0f} jobs/h."
    if not draft.quotes:
        yield "No offer is known, so Fleetwarden can't tell whether it could rent that much."
    elif short:
        yield f"That is out of reach: only {fleet} can be rented, which is {short} short. {draft.obstacle}"
    else:
        yield f"That takes {fleet}, whether or not there is work."
    have, boot = need.gap(snapshot, now).capacity, estimates.typical_boot_minutes(snapshot)
    lacking = have.instances < (rule.instances or 0) or have.planned < rate
    if lacking and rule.starts_at < now + timedelta(minutes=boot):
        yield f"New workers take about {boot:.0f} min to boot, so they won't be ready when the rule starts."
    elif rule.starts_at > now:
        yield "The planner rents ahead, so that they are ready when the rule starts."


def _rent_for(snapshot: Snapshot, rule: RuleTerms, now: datetime) -> tuple[Draft, str]:
    """The planner's own launches for this floor alone, from an empty fleet, and what they leave missing."""
    rate = max(need.floor_rate(snapshot, rule, now) - need.gap(snapshot, now).capacity.own, 0.0)
    floor = RuleTerms(kind=RuleKind.FLOOR, starts_at=now, instances=rule.instances, jobs_per_hour=rate)
    empty = replace(
        snapshot,
        policy=replace(snapshot.policy, max_launches_per_run=min(snapshot.policy.max_instances + 1, 300)),
        rules=(*(other for other in snapshot.rules if other.kind not in FLOORS), floor),
        spend=snapshot.spend if rule.starts_at < now + timedelta(hours=12) else Spend(),
        **dict.fromkeys(("workers", "proposals", "rejections"), ()),  # type: ignore[arg-type]
        demand=None,
        demand_at=now,
        health=LaunchHealth(),
        notes=WatchNotes(bids=snapshot.notes.bids),
    )
    draft = Draft(empty, now)
    resizing.close_gap(draft, need.gap(empty, now))
    gap = need.gap(draft.snapshot, now)
    if gap.instances:
        return draft, resizing.instances(gap.instances)
    if gap.is_open:
        return draft, f"{gap.for_floor:.0f} jobs/h"
    return draft, ""


def _deadline(snapshot: Snapshot, rule: RuleTerms, now: datetime) -> Iterator[str]:
    policy = snapshot.policy
    end = rule.ends_at or now
    after = replace(snapshot, rules=(*snapshot.rules, rule))
    found = completion.of(after, now)
    if found and found.deadline and found.deadline.rule_id == rule.id:
        yield completion_text.described(after, found, now)
        without = completion.of(snapshot, now)
        if without and without.done_at:
            done = periods.spoken(snapshot, without.done_at)
            yield f"Without the rule, they would be done by {done}, for about {dollars(without.usd)}."
    else:
        span = f"from {periods.spoken(snapshot, rule.starts_at)} are due by {periods.spoken(snapshot, end)}"
        yield f"Jobs that arrive {span}, and not within {plural(policy.max_wait_minutes, 'minute')}."
        if found and not rule.takes_backlog:
            yield "Those that wait now keep their wait."
    if snapshot.known_demand(now) is None:
        yield "The queue can't be read, so the cost is unknown."
    for other in periods.deadlines(snapshot, now):
        if max(rule.starts_at, now) < other.ends_at < end:
            yield f"Jobs that {rule_named(other.rule_id)} also covers are due by its earlier end."
            break
    if not policy.use_bids and end - max(rule.starts_at, now) >= ROOM_FOR_BIDS:
        yield "There is time for bids, which may cost less, but use_bids is off."


def _keep(snapshot: Snapshot, rule: RuleTerms, now: datetime) -> Iterator[str]:
    for worker in (worker for worker in snapshot.workers if worker.instance_id == rule.vast_id):
        hours = ((rule.ends_at or now) - max(rule.starts_at, now)) / timedelta(hours=1)
        yield f"The instance will cost {dollars(worker.price.per_hour * hours)} over those {hours:.1f} hours."
        yield "Only a money limit, or a person, can release it meanwhile."
        if worker.ends_at and rule.ends_at and worker.ends_at < rule.ends_at:
            yield f"Its contract ends earlier, at {worker.ends_at:%d %b %H:%M} UTC."


def _conflicts(
    snapshot: Snapshot, new: RuleTerms, others: tuple[RuleTerms, ...], start: datetime, now: datetime
) -> Iterator[str]:
    """A floor and a ceiling conflict if, when they first meet, the ceiling keeps the floor out of reach."""
    if new.kind not in (*FLOORS, *CEILINGS):
        return
    opposed = CEILINGS if new.kind in FLOORS else FLOORS
    for other in (rule for rule in others if rule.kind in opposed):
        ours, theirs = (schedule.expanded([rule], start, max(start, other.starts_at) + WEEK) for rule in (new, other))
        meetings = ((a, b) for a in ours for b in theirs if _meet(a, b))
        if pair := next(meetings, None):
            floor, ceiling = pair if new.kind in FLOORS else reversed(pair)
            if _keeps_short(snapshot, _from_now(ceiling, now), floor, now):
                winner = "that rule" if new.kind in FLOORS else "this one"
                yield f"It conflicts with rule {other.id}. While both apply, {winner} wins and the fleet is smaller."


def _meet(one: RuleTerms, other: RuleTerms) -> bool:
    begin = max(one.starts_at, other.starts_at)
    return one.binds(begin) and other.binds(begin)


def _keeps_short(snapshot: Snapshot, ceiling: RuleTerms, floor: RuleTerms, now: datetime) -> bool:
    if floor.instances is not None and ceiling.instances is not None:
        return ceiling.instances < floor.instances
    alone, _ = _rent_for(replace(snapshot, rules=()), floor, now)
    together, short = _rent_for(replace(snapshot, rules=(ceiling,)), floor, now)
    return bool(short) and len(together.steps) < len(alone.steps)
