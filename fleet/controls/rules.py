"""Standing rules: people's apply at once, the model's wait for a click."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db.models import Q

from fleet import alerts, clock, signals, store
from fleet.controls.validation import validate
from fleet.core.values.policy import RuleKind
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError
from fleet.ledger import proposals
from fleet.ledger.actors import Actor
from fleet.models import Policy, Rule
from fleet.models.rule import ALL_SUBJECTS, UNCONFIRMED_LIFETIME
from fleet.text.redaction import redact

Status = Rule.Status

# Keeps a model that goes astray from burying the operator in cards.
MAX_DRAFTS = 10


def add(rule: Rule, actor: Actor) -> Rule:
    """Saves a new rule, or returns the standing one that already says the same. Raises FleetError."""
    now, by_person = clock.now(), actor.kind == ActorKind.PERSON
    rule.status = Status.ACTIVE if by_person else Status.DRAFT
    rule.created_at, rule.author, rule.message_id = now, actor.name or actor.kind, actor.message_id
    rule.starts_at, rule.reason = rule.starts_at or now, redact(rule.reason)
    if rule.ends_at and rule.ends_at <= now:
        raise FleetError(f"ends_at: {rule.ends_at:%Y-%m-%d %H:%M %Z} has already passed.")
    validate(rule)
    if rule.kind == RuleKind.FLOOR and (rule.instances or 0) > (most := Policy.current().max_instances):
        raise FleetError(f"A floor of {rule.instances} instances is above max_instances, {most}.")
    with store.locked():
        actor.check_lease()
        if twin := _twin(rule):
            return confirm(twin.id, actor.name, ending=False) if by_person and twin.status == Status.DRAFT else twin
        if not by_person and Rule.objects.standing(now).filter(status=Status.DRAFT).count() >= MAX_DRAFTS:
            raise FleetError(f"{MAX_DRAFTS} drafts already wait for a person.")
        rule.save()
        if by_person:
            alerts.tell(
                signals.rule_decided, Rule, rule=rule, text=f"{actor.name} wrote rule {rule.id}: {_quoted(rule)}"
            )
    return rule


def end(rule_id: int, actor: Actor, reason: str = "") -> Rule:
    """A model only asks: the rule holds until a person confirms its end."""
    with _standing(rule_id) as rule:
        actor.check_lease()
        if actor.kind == ActorKind.PERSON:
            return _decide(rule, Status.ENDED, actor.name, "ended")
        rule.ending_reason = redact(reason.strip())[:500] or "The model gave no reason."
        rule.save()
        return rule


def confirm(rule_id: int, by: str, *, ending: bool | None = None) -> Rule:
    """Agrees to a draft, or to the ending of a rule. A card passes `ending`, so that it only does what it showed."""
    with _standing(rule_id) as rule:
        if _waits_to_end(rule, ending):
            return _decide(rule, Status.ENDED, by, "ended")
        return _decide(rule, Status.ACTIVE, by, "confirmed")


def reject(rule_id: int, by: str, *, ending: bool | None = None) -> Rule:
    with _standing(rule_id) as rule:
        if _waits_to_end(rule, ending):
            return _decide(rule, Status(rule.status), by, "kept")
        return _decide(rule, Status.REJECTED, by, "rejected")


def close_finished() -> None:
    """Call under the lock."""
    now = clock.now()
    unconfirmed = Q(kind=RuleKind.AVOID, created_at__lte=now - UNCONFIRMED_LIFETIME)
    over = Q(status=Status.DRAFT) & unconfirmed | Q(status__in=[Status.DRAFT, Status.ACTIVE], ends_at__lte=now)
    for rule in Rule.objects.filter(over):
        lapsed = rule.status == Status.DRAFT
        rule.status, rule.ending_reason = Status.LAPSED if lapsed else Status.ENDED, ""
        rule.save()
        fate = "lapsed unconfirmed" if lapsed else "reached its end"
        alerts.tell(signals.rule_decided, Rule, rule=rule, text=f"Rule {rule.id} {fate}: {_quoted(rule)}")
        _void_its_proposals(rule)


@contextmanager
def _standing(rule_id: int) -> Iterator[Rule]:
    with store.locked():
        if rule := Rule.objects.standing(clock.now()).filter(id=rule_id).first():
            yield rule
        elif Rule.objects.filter(id=rule_id).exists():
            raise FleetError(f"Rule {rule_id} is no longer in force.")
        else:
            raise FleetError(f"There is no rule {rule_id}.")


def _waits_to_end(rule: Rule, ending: bool | None) -> bool:
    ending = bool(rule.ending_reason) if ending is None else ending
    if not (rule.ending_reason if ending else rule.status == Status.DRAFT):
        raise FleetError(f"Rule {rule.id} isn't waiting for that: it is {rule.get_status_display()}.")
    return ending


def _decide(rule: Rule, status: Status, by: str, verb: str) -> Rule:
    rule.status, rule.decided_by, rule.ending_reason = status, by, ""
    rule.save()
    alerts.tell(signals.rule_decided, Rule, rule=rule, text=f"{by} {verb} rule {rule.id}: {_quoted(rule)}")
    _void_its_proposals(rule)
    return rule


def _void_its_proposals(rule: Rule) -> None:
    if rule.kind == RuleKind.FLOOR and rule.status == Status.ENDED:
        proposals.void_for_floor(rule)


def _twin(rule: Rule) -> Rule | None:
    now = clock.now()
    same = {name: getattr(rule, name) for name in ("kind", "ends_at", *ALL_SUBJECTS)}
    start = Q(starts_at__lte=now) if rule.starts_at <= now else Q(starts_at=rule.starts_at)
    return Rule.objects.standing(now).filter(start, **same).first()


def _quoted(rule: Rule) -> str:
    return f"{rule}, {rule.period}."
