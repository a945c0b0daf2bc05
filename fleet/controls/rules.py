"""Standing rules: people's apply at once, and most of the model's wait for a click."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Q

from fleet import alerts, clock, pools, signals, store
from fleet.account import gpus, offers, timers
from fleet.controls import conditions, effects, rule_input
from fleet.controls.validation import InvalidValues, validate
from fleet.core.rules import bounds, hosts, schedule
from fleet.core.values.policy import RuleKind
from fleet.core.values.steps import ActorKind
from fleet.core.values.words import plural
from fleet.core.values.worker import Phase
from fleet.errors import FleetError, NotFound
from fleet.ledger import approvals, changes, proposals
from fleet.ledger.actors import WATCH, Actor, person
from fleet.models import Approval, FleetState, Instance, Policy, Pool, Rule
from fleet.models.rule import FOR_ONE_POOL, MUST_END, UNCONFIRMED_LIFETIME
from fleet.text import times, untrusted
from fleet.text.redaction import redact

Status = Rule.Status

# Keeps a model that goes astray from burying the operator in cards.
MAX_DRAFTS = 10
# The model's keep and no_launches rules need no click if they are this short, unless it strings them together.
BRIEF = timedelta(hours=4)
BRIEF_IN_A_DAY = 2 * BRIEF
COUNTABLE = timedelta(hours=23)
IN_FORCE = "is in force"


def add(rule: Rule, actor: Actor, *, effect: str | None = None) -> Rule:
    """Saves a new rule with its effect, or returns the standing one that already says the same. Raises FleetError."""
    if rule.kind in FOR_ONE_POOL and not rule.pool and not actor.is_person and Pool.several():
        raise FleetError(f"Say which pool this rule is for, with `pool`: {', '.join(Pool.names())}.")
    with pools.use(rule.pool):
        return _add(rule, actor, effect)


def _add(rule: Rule, actor: Actor, effect: str | None) -> Rule:
    now, by_person = clock.now(), actor.kind == ActorKind.PERSON
    rule.author, rule.message_id = actor.name or actor.kind, actor.message_id
    rule.by_model, rule.reason = not by_person, redact(rule.reason)
    complete(rule)
    if effect is None:  # a caller that holds the lock has worked it out before, since that may search offers
        effect = "" if _twin(rule) else effects.describe(rule)
    rule.effect = redact(effect)
    with store.locked():
        actor.check_lease()
        if twin := _twin(rule):
            return confirm(twin.id, actor, ending=False) if by_person and twin.status == Status.DRAFT else twin
        rule.status = Status.ACTIVE if by_person or _is_brief(rule) else Status.DRAFT
        if rule.status == Status.DRAFT and Rule.objects.standing(now).filter(status=Status.DRAFT).count() >= MAX_DRAFTS:
            raise FleetError(f"{MAX_DRAFTS} drafted rules already wait for a person to confirm or reject them.")
        rule.save()
        _enter(rule, actor)
        _follow_up(rule)
        if by_person:
            text = f"{actor.name} wrote rule {rule.id}: {_quoted(rule)}"
            alerts.tell(signals.rule_decided, Rule, rule=rule, text=text)
    return rule


def _enter(rule: Rule, actor: Actor) -> None:
    """A draft waits for a click. One that binds meanwhile is a change as well."""
    if rule.status == Status.DRAFT:
        binds = rule.terms
        approval = approvals.ask(
            Approval.Kind.RULE,
            actor,
            subject_id=rule.id,
            operation="add_rule",
            title=f"Rule {rule.id}: {rule}",
            effect=f"It runs {rule.period}. {rule.effect} {_meanwhile(rule)}",
            reason=rule.reason,
            expires_at=binds.ends_at if binds else rule.ends_at,
        )
        actor = replace(actor, approval_id=approval.id)
    if rule.terms:
        _log(rule, actor, "add_rule", "Added", reason=rule.reason)


def _meanwhile(draft: Rule) -> str:
    if draft.kind != RuleKind.AVOID:
        return "It applies once somebody accepts it."
    text = (
        "It applies already. Unless somebody accepts it, it ends after 24 hours, and gives way when work would be late."
    )
    if draft.existing == Rule.Existing.REPLACE:
        return f"{text} Running workers are replaced only once it is accepted."
    return text


def _log(rule: Rule, actor: Actor, operation: str, verb: str, **details: Any) -> None:
    changes.record(
        actor, operation, f"rule {rule.id}", f"{verb} rule {rule.id}: {_quoted(rule)}", rule_id=rule.id, **details
    )


def refs(rule: Rule) -> dict[str, list[int]]:
    """For a message about the rule."""
    waiting = approvals.waiting_ids([Approval.Kind.RULE, Approval.Kind.RULE_ENDING], [rule.id])
    return {"rules": [rule.id], "approvals": waiting} if waiting else {"rules": [rule.id]}


def complete(rule: Rule) -> None:
    """Checks a rule that isn't saved yet, and fills in what its writer left out. Raises FleetError."""
    if rule.kind == RuleKind.KEEP:
        rule.pool = ""  # it follows its instance
    now, policy = clock.now(), Policy.current()
    rule.created_at, rule.starts_at, rule.zone = now, rule.starts_at or now, rule.zone or policy.time_zone
    if rule.kind == RuleKind.KEEP and (rule.repeats or rule.starts_at > now + timedelta(minutes=1)):
        raise FleetError("A keep rule starts now and doesn't repeat, since a released instance can't be brought back.")
    if rule.kind == RuleKind.EXPECT:
        _fit_to_batch(rule, bounds.expectation(policy.values))
    if rule.ends_at and rule.ends_at <= now:
        raise InvalidValues({"ends_at": f"{rule.ends_at:%Y-%m-%d %H:%M %Z} has already passed."})
    validate(rule)
    if rule.gpu_names:
        try:
            rule.gpu_names = gpus.resolved(rule.gpu_names)
        except FleetError as error:
            raise InvalidValues({"gpu_names": str(error)}) from None
        validate(rule)
    if rule.where:
        rule.where = " ".join(rule.where.split())
        try:
            rule.conditions = [
                [each.column, each.comparison, list(each.values)] for each in conditions.on_offers(rule.where)
            ]
        except FleetError as error:
            raise InvalidValues({"where": str(error)}) from None
    _check_countable(rule)
    if rule.kind == RuleKind.FLOOR and (rule.instances or 0) > policy.max_instances:
        raise FleetError(f"A floor of {rule.instances} instances is above max_instances, {policy.max_instances}.")
    _check_ids(rule)


def _check_countable(rule: Rule) -> None:
    """Only the last day's spend is known by the quarter hour."""
    if rule.usd_total is not None and rule.starts_at < clock.now() - COUNTABLE:
        raise FleetError(
            "A cap on the total can't start more than 23 hours in the past. Write one from now, for what is left."
        )


def _fit_to_batch(rule: Rule, lasts: timedelta) -> None:
    """The planner stays ready for a batch no longer than its jobs may wait, so a later end would be ignored."""
    too_long = (
        f"An expect rule is for jobs that arrive at its start, "
        f"and lasts {plural(lasts / timedelta(minutes=1), 'minute')}. "
        "Give only the start. To stay ready for longer, add a floor rule."
    )
    if not rule.repeats:
        if rule.ends_at and rule.ends_at > rule.starts_at + lasts + timedelta(minutes=1):
            raise InvalidValues({"ends_at": too_long})
        rule.ends_at = rule.ends_at or rule.starts_at + lasts
    elif rule.hours:
        try:
            rule.hours = times.with_end(rule.hours, lasts, rule.days_in_words)
            since, until = (datetime.combine(date.min, end) for end in times.hours(rule.hours, rule.days_in_words))
        except FleetError as error:
            raise InvalidValues({"hours": str(error)}) from None
        if ((until - since) % times.DAY or times.DAY) > lasts:
            raise InvalidValues({"hours": too_long})


def state(rule: Rule) -> str:
    """Whether it binds now, and if not, from when. It completes "Rule 7 …"."""
    now, terms = clock.now(), rule.terms
    if rule.status == Status.DRAFT and terms is None:
        meanwhile = ", and until then the instance may be released. A keep rule of up to four hours applies at once"
        return f"applies only once an operator confirms it{meanwhile if rule.kind == RuleKind.KEEP else ''}"
    if terms is None or (rule.ends_at and rule.ends_at <= now):
        return f"is {'ended' if terms else rule.status}"
    start = max(now, rule.starts_at)
    coming = next(iter(schedule.expanded([terms], start, start + effects.WEEK)), None)
    when = "will never apply" if coming is None else f"starts at {rule.local(coming.starts_at)}"
    if rule.status == Status.ACTIVE:
        return IN_FORCE if coming and coming.binds(now) else when
    moves = " Running workers are replaced only after that" if terms.replaces else ""
    when = "applies at once" if coming and coming.binds(now) else when
    return f"{when}, and lapses in 24 hours unless an operator confirms it{moves and f'.{moves}'}"


def end(rule_id: int, actor: Actor, reason: str = "") -> Rule:
    """A model ends only its own rules that nobody has confirmed. Any other holds until a person confirms its end."""
    with _standing(rule_id) as rule:
        actor.check_lease()
        if actor.is_person:
            return _end_by_person(rule, replace(actor, reason=reason or actor.reason))
        if rule.unconfirmed:
            _end_own(rule, actor)
        else:
            _ask_to_end(rule, actor, reason)
        return rule


def _end_by_person(rule: Rule, actor: Actor) -> Rule:
    approvals.close(Approval.Kind.RULE, rule.id, Approval.Status.REJECTED, by=actor.title)
    asked = approvals.close(Approval.Kind.RULE_ENDING, rule.id, Approval.Status.ACCEPTED, by=actor.title)
    # A card with `until` finds its change by this id. Without it, a rule that was lifted for an hour is gone for good.
    actor = replace(actor, approval_id=actor.approval_id or asked)
    _log(rule, actor, "end_rule", "Ended", terms=rule_input.terms_of(rule))
    return _decide(rule, Status.ENDED, actor.title, "ended")


def _end_own(rule: Rule, actor: Actor) -> None:
    approvals.close(Approval.Kind.RULE, rule.id, Approval.Status.WITHDRAWN)
    if rule.terms:
        _log(rule, actor, "end_rule", "Ended", terms=rule_input.terms_of(rule))
    rule.status = Status.ENDED
    rule.ending_reason = ""
    rule.ends_at = max(clock.now(), rule.starts_at)
    rule.save()
    _follow_up(rule)


def _ask_to_end(rule: Rule, actor: Actor, reason: str) -> None:
    rule.ending_reason = untrusted.line(reason, 500) or "The model gave no reason."
    rule.save()
    approvals.ask(
        Approval.Kind.RULE_ENDING,
        actor,
        subject_id=rule.id,
        operation="end_rule",
        title=f"End rule {rule.id}: {rule}",
        effect="The rule stays as it is until somebody accepts this.",
        reason=rule.ending_reason,
        expires_at=rule.ends_at,
    )


def withdraw_ending(rule_id: int) -> Rule:
    """The model takes back its wish to end a rule."""
    with _standing(rule_id) as rule:
        approvals.close(Approval.Kind.RULE_ENDING, rule.id, Approval.Status.WITHDRAWN)
        rule.ending_reason = ""
        rule.save()
        return rule


def confirm(rule_id: int, by: str | Actor, *, ending: bool | None = None) -> Rule:
    """Agrees to a draft, or to the ending of a rule. A card passes `ending`, so that it only does what it showed."""
    actor = person(by)
    with _standing(rule_id) as rule:
        if _waits_to_end(rule, ending):
            return _end_by_person(rule, actor)
        _check_countable(rule)
        asked = approvals.close(Approval.Kind.RULE, rule.id, Approval.Status.ACCEPTED, by=actor.title)
        _log(rule, replace(actor, approval_id=asked), "add_rule", "Confirmed", reason=rule.reason)
        return _decide(rule, Status.ACTIVE, actor.title, "confirmed")


def reject(rule_id: int, by: str | Actor, *, ending: bool | None = None) -> Rule:
    actor = person(by)
    rejected = {"by": actor.title, "outcome": actor.reason}
    with _standing(rule_id) as rule:
        if _waits_to_end(rule, ending):
            approvals.close(Approval.Kind.RULE_ENDING, rule.id, Approval.Status.REJECTED, **rejected)
            return _decide(rule, Status(rule.status), actor.title, "kept")
        approvals.close(Approval.Kind.RULE, rule.id, Approval.Status.REJECTED, **rejected)
        if rule.terms:
            _log(rule, actor, "end_rule", "Rejected")
        return _decide(rule, Status.REJECTED, actor.title, "rejected")


def close_finished() -> None:
    """Call under the lock."""
    now = clock.now() - FleetState.current().clock_lead
    unconfirmed = Q(kind=RuleKind.AVOID, created_at__lte=now - UNCONFIRMED_LIFETIME)
    over = Q(status=Status.DRAFT) & unconfirmed | Q(status__in=[Status.DRAFT, Status.ACTIVE], ends_at__lte=now)
    gone = ~Q(vast_id__in=Instance.objects.live().exclude(instance_id=None).values("instance_id"))
    over |= gone & Q(kind=RuleKind.KEEP, status__in=[Status.DRAFT, Status.ACTIVE])
    for rule in Rule.objects.filter(over):
        lapsed = rule.status == Status.DRAFT
        rule.status, rule.ending_reason = Status.LAPSED if lapsed else Status.ENDED, ""
        rule.save()
        fate = "lapsed unconfirmed" if lapsed else "reached its end"
        if rule.kind == RuleKind.KEEP and rule.ends_at and now < rule.ends_at:
            fate = "ended, because its instance is gone"
        text = f"Rule {rule.id} {fate}: {_quoted(rule)}"
        for kind in (Approval.Kind.RULE, Approval.Kind.RULE_ENDING):
            approvals.close(kind, rule.id, Approval.Status.EXPIRED, outcome=f"The rule {fate}.")
        changes.record(WATCH, "end_rule", f"rule {rule.id}", text)
        alerts.tell(signals.rule_decided, Rule, rule=rule, text=text)
        _follow_up(rule)


def standing(rule_id: int) -> Rule:
    if rule := Rule.objects.standing(clock.now()).filter(id=rule_id).first():
        return rule
    if Rule.objects.filter(id=rule_id).exists():
        raise FleetError(f"Rule {rule_id} is no longer in force.")
    raise NotFound(f"There is no rule {rule_id}.")


@contextmanager
def _standing(rule_id: int) -> Iterator[Rule]:
    with store.locked():
        yield standing(rule_id)


def _waits_to_end(rule: Rule, ending: bool | None) -> bool:
    ending = bool(rule.ending_reason) if ending is None else ending
    if not (rule.ending_reason if ending else rule.status == Status.DRAFT):
        raise FleetError(f"Rule {rule.id} isn't waiting for that decision: it is {rule.get_status_display()}.")
    return ending


def _decide(rule: Rule, status: Status, by: str, verb: str) -> Rule:
    rule.status, rule.decided_by, rule.ending_reason = status, by, ""
    rule.save()
    alerts.tell(signals.rule_decided, Rule, rule=rule, text=f"{by} {verb} rule {rule.id}: {_quoted(rule)}")
    _follow_up(rule)
    return rule


def _follow_up(rule: Rule) -> None:
    if rule.kind in (RuleKind.FLOOR, RuleKind.EXPECT) and rule.status == Status.ENDED:
        proposals.void_for_floor(rule)
    if rule.kind in hosts.CHOICE_KINDS:
        offers.outdate()
    if rule.kind == RuleKind.KEEP and rule.status == Status.ACTIVE:
        for kept in Instance.objects.live().filter(instance_id=rule.vast_id):
            transaction.on_commit(partial(timers.tend_one, kept.label))


def _is_brief(rule: Rule) -> bool:
    if (
        rule.kind not in MUST_END
        or rule.ends_at is None
        or rule.ends_at - rule.starts_at > BRIEF + timedelta(minutes=1)
    ):
        return False
    day = Rule.objects.filter(kind=rule.kind, by_model=True, ends_at__gt=clock.now() - timedelta(days=1))
    day = day.filter(status__in=[Status.ACTIVE, Status.ENDED, Status.REJECTED])
    if day.filter(vast_id=rule.vast_id).exclude(status=Status.ACTIVE).exclude(decided_by="").exists():
        return False  # a person has said no to its like
    day = day.filter(decided_by="")
    spans = (other.ends_at - other.starts_at for other in (rule, *day) if other.ends_at)
    return sum(spans, timedelta()) <= BRIEF_IN_A_DAY + timedelta(minutes=2)


def _check_ids(rule: Rule) -> None:
    for instance in Instance.objects.filter(instance_id__in=[*rule.machine_ids, *rule.host_ids])[:1]:
        if not Instance.objects.filter(Q(machine_id=instance.instance_id) | Q(host_id=instance.instance_id)).exists():
            ids = f"machine {instance.machine_id}, of host {instance.host_id}"
            raise FleetError(f"{instance.instance_id} is the id of an instance. Did you mean its {ids}?")
    if rule.vast_id is not None:
        rented = Instance.objects.live().managed().exclude(instance_id=None)
        if (kept := rented.filter(instance_id=rule.vast_id).first()) is None:
            ours = ", ".join(map(str, rented.values_list("instance_id", flat=True)[:10])) or "none"
            raise FleetError(f"No instance {rule.vast_id} is rented here. These are: {ours}.")
        if kept.phase == Phase.DRAINING:
            raise FleetError(
                f"{kept} is already draining. A person can resume it on its page, and it can then be kept."
            )


def _twin(rule: Rule) -> Rule | None:
    now = clock.now()
    start = Q(starts_at__lte=now) if rule.starts_at <= now else Q(starts_at=rule.starts_at)
    alike = Rule.objects.standing(now).filter(start, kind=rule.kind, ends_at=rule.ends_at)
    return next((other for other in alike if str(other) == str(rule)), None)


def _quoted(rule: Rule) -> str:
    return f"{rule}, {rule.period}."
