"""Proposing an operation, and carrying out a person's decision on whatever waits for a click."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from fleet import alerts, clock, pools, roles, signals, store
from fleet.controls import rules
from fleet.errors import FleetError, Forbidden, NotFound, Refused
from fleet.ledger import approvals, changes, proposals
from fleet.ledger.actions import MAX_REASON_CHARS
from fleet.ledger.actors import Actor, new_request_id
from fleet.models import Approval, Policy, Pool
from fleet.models.policy import SECRET_FIELDS
from fleet.operations import base
from fleet.operations.base import Operation, Outcome, outcome_of
from fleet.operations.instances import Release
from fleet.operations.steering import SetPolicy
from fleet.text import times
from fleet.text.redaction import redact

Kind = Approval.Kind
Status = Approval.Status

LIFETIME = timedelta(hours=24)
# Keeps a model that goes astray from burying the operator in cards.
MAX_WAITING = 10
# These name somebody's code, which the rented hosts would run with our secrets.
NAMES_CODE = ("image", "template_hash")
VERSION = re.compile(r"v\d[\w.-]*|\d+\.\d[\w.-]*", re.ASCII)
IMAGE_NAME = re.compile(r"\w(?:[\w./:@-]*\w)?", re.ASCII)


@dataclass(frozen=True)
class Answers:
    """What carries out each decision on one kind of approval. Each closes the approval, or raises FleetError."""

    accept: Callable[[Approval, Actor], Outcome]
    reject: Callable[[Approval, Actor], object]
    withdraw: Callable[[Approval, Actor], object]


def find(approval_id: int) -> Approval:
    approval = Approval.objects.filter(id=approval_id).first()
    if approval is None:
        raise NotFound(f"There is no approval {approval_id}.")
    return approval


def accept(approval_id: int, actor: Actor) -> Outcome:
    """Raises FleetError unless what it asked for was done, or is under way."""
    approval = _decidable(approval_id, actor)
    actor = replace(actor, approval_id=approval.id, reason=actor.reason or approval.reason)
    return ANSWERS[approval.kind].accept(approval, actor)


def accept_all(approval_ids: Sequence[int], actor: Actor) -> list[Outcome]:
    """Does nothing unless each of them can be decided. If one then fails, the error says what was done before it."""
    for approval_id in approval_ids:
        _decidable(approval_id, actor)
    actor = replace(actor, request_id=actor.request_id or new_request_id())  # so that one undo takes all back
    outcomes: list[Outcome] = []
    for approval_id in approval_ids:
        try:
            outcomes.append(accept(approval_id, actor))
        except FleetError as error:
            raise Refused(" ".join([*map(str, outcomes), f"This was not done: {error}"])) from error
    return outcomes


def reject(approval_id: int, actor: Actor, reason: str = "") -> Outcome:
    """The model reads the reason."""
    if len(reason) > MAX_REASON_CHARS:
        raise FleetError(f"A reason can have {MAX_REASON_CHARS:,} characters, and this has {len(reason):,}.")
    approval = _decidable(approval_id, actor)
    with store.locked():
        ANSWERS[approval.kind].reject(approval, replace(actor, reason=reason.strip()))
        if approval.kind != Kind.STEP:  # a step's rejection tells the model by itself
            alerts.tell(signals.approval_decided, Approval, approval=find(approval_id), reason=reason.strip())
    return Outcome(f"{approval}: rejected.")


def withdraw(approval: Approval, actor: Actor) -> Outcome:
    """Whoever asked takes it back."""
    ANSWERS[approval.kind].withdraw(approval, actor)
    return Outcome(f"This proposal is withdrawn: {approval}.")


def request(operation: Operation, actor: Actor) -> Outcome:
    """Does it if the actor may, and otherwise proposes it."""
    if actor.is_person or operation.is_open_to_model():
        return base.perform(operation, actor, confirmed=True)
    return put_on_card(operation, actor)


def put_on_card(operation: Operation, actor: Actor, **terms: Any) -> Outcome:
    """As `propose`, with what to tell whoever asked."""
    approval = propose(operation, actor, **terms)
    text = f"Proposed: {approval}. Nothing changes until {roles.WITH_ARTICLE[approval.role]} accepts it."
    return Outcome(text, row=approval, refs={"approvals": [approval.id]})


def propose(
    operation: Operation, actor: Actor, *, until: datetime | None = None, warning: str = "", operators_words: str = ""
) -> Approval:
    """A card. With `until`, the watch takes the operation back then. Raises FleetError if it can't be done now.

    An image must be named in `operators_words`, so that no host's text can talk a model into proposing one.
    """
    if not actor.undoes:  # then the name comes from the log of changes
        for each in (operation, *operation.does_later()):
            _check_names_its_pool(each)
            with pools.use(each.acts_in()):
                _check_is_named(each, operators_words)
    operation = _proposable(operation)
    effect = operation.describe()
    role = operation.needed_role()
    expires_at = clock.now() + LIFETIME
    if until:
        check_has_inverse(operation)
        if until <= clock.now():
            raise FleetError("`until` has already passed.")
        end = times.written(until, Policy.current().time_zone)
        effect += f" It is taken back at {end}, unless it is changed before then."
        role = roles.highest(role, operation.inverse_role)
        expires_at = min(expires_at, until)
    card = {"operation": operation.name, "arguments": operation.arguments, "basis": operation.basis(), "until": until}
    title = operation.full_title()
    warning = " ".join([warning, *operation.questions()]).strip()
    with store.locked():
        actor.check_lease()
        for other in _waiting_operations():
            if all(getattr(other, name) == value for name, value in card.items()):
                return other
            if _is_superseded(other, operation):
                approvals.settle(other, Status.WITHDRAWN, outcome="A later proposal took its place.")
        if len(_waiting_operations()) >= MAX_WAITING:
            raise FleetError(f"{MAX_WAITING} proposals already wait for a person.")
        return approvals.ask(
            Kind.OPERATION,
            actor,
            title=title,
            reason=operation.reason.strip(),
            effect=redact(effect),
            warning=redact(warning),
            role=role,
            expires_at=expires_at,
            **card,
        )


def close_expired() -> None:
    """Steps and rules close their own."""
    over = Approval.objects.filter(kind=Kind.OPERATION, status=Status.WAITING, expires_at__lte=clock.now())
    over.update(status=Status.EXPIRED, outcome="Nobody accepted it in time.", closed_at=clock.now())


def _decidable(approval_id: int, actor: Actor) -> Approval:
    approval = find(approval_id)
    if not actor.is_person:
        raise Forbidden("Only a person can decide on an approval.")
    actor.require(approval.role)
    if not approval.waits:
        decider = f" by {approval.decided_by}" if approval.decided_by else ""
        raise Refused(
            f"{approval}: it isn't waiting for a click. It is {approval.state}{decider}. {approval.outcome}".strip()
        )
    return approval


def check_can_wait(operation: Operation) -> None:
    """On a card or in a wake-up, where everybody reads it and time passes."""
    if not operation.can_be_proposed:
        raise FleetError(f"{operation.name} can't be proposed. An admin can do it on the site, or with a command.")
    for name in operation.arguments.keys() & SECRET_FIELDS:
        raise FleetError(f"A change to {name} can't be proposed. An admin can make it on the Policy page.")


def _proposable(operation: Operation) -> Operation:
    """Policy's values are stored as Policy would hold them, so that the card and the API show what it will get."""
    check_can_wait(operation)
    if not isinstance(operation, SetPolicy):
        return operation
    operation.questions()  # it looks up new GPU names, which `shown` then checks
    return SetPolicy(**operation.shown(), reason=operation.reason, pool=operation.pool)


def _check_names_its_pool(operation: Operation) -> None:
    if operation.is_for_one_pool() and not operation.acts_in() and Pool.several():
        raise FleetError(f"Say which pool this is for, with `pool`: {', '.join(Pool.names())}.")


def _check_is_named(operation: Operation, operators_words: str) -> None:
    """An operator who writes worker:2 means it in the present image's registry, and v1.8 as a tag of that image."""
    written = set(IMAGE_NAME.findall(operators_words))
    present = Policy.current().image
    registry, slash, name = present.rpartition("/")
    named = written | {f"{registry}{slash}{each}" for each in written}
    if present:
        repository = f"{registry}{slash}{re.split('[:@]', name)[0]}"
        named |= {f"{repository}:{each}" for each in written if VERSION.fullmatch(each)}
    for field in NAMES_CODE:
        value = str(operation.arguments.get(field) or "").strip()
        if value and value not in named:
            raise FleetError(
                f"This {field} can't be proposed, because no operator has named it in the conversation in the past "
                "day. Ask for its exact name. An admin can also set it on the Policy page."
            )


def check_has_inverse(operation: Operation) -> None:
    if not operation.inverse_role:
        raise FleetError(f"{operation.name} can't be taken back, so it takes no `until`.")
    if isinstance(operation, Release):
        raise FleetError(
            "A released instance is destroyed, so release takes no `until`. To have it back, propose stop."
        )


def _waiting_operations() -> list[Approval]:
    return list(Approval.objects.waiting().filter(kind=Kind.OPERATION))


def _is_superseded(waiting: Approval, operation: Operation) -> bool:
    if waiting.operation != operation.name or waiting.arguments.get("pool", "") != operation.pool:
        return False
    if isinstance(operation, SetPolicy):
        return bool(waiting.arguments.keys() <= operation.arguments.keys())
    return bool(waiting.arguments == operation.arguments)


def _accept_operation(approval: Approval, actor: Actor) -> Outcome:
    # Claimed before it is done, so that a second click can't rent or release twice.
    _settle(approval, Status.ACCEPTED, actor)
    claimed = Approval.objects.filter(id=approval.id)
    status = Status.EXPIRED
    try:
        operation = base.read(approval.operation, approval.arguments)
        stale = operation.why_stale(approval.basis)
        if stale:
            raise Refused(f"{stale} Nothing was done.")
        status = Status.FAILED
        outcome = base.perform(operation, actor, confirmed=True)
    except FleetError as error:
        claimed.update(status=status, outcome=redact(str(error)))
        raise
    else:
        claimed.update(outcome=redact(str(outcome)))
        if approval.until:
            for change in changes.to_take_back(approval.changes.all(), operation.name):
                changes.set_end(change, approval.until)
    finally:
        alerts.tell(signals.approval_decided, Approval, approval=find(approval.id), reason="")
    return outcome


def _settle(approval: Approval, status: Status, actor: Actor, outcome: str = "") -> None:
    decider = actor.title if actor.is_person else ""
    if not approvals.settle(approval, status, by=decider, outcome=outcome):
        raise Refused(f"{approval}: somebody else has just decided on it.")


def subject_of(approval: Approval) -> int:
    assert approval.subject_id is not None
    return approval.subject_id


def _accept_rule(approval: Approval, actor: Actor) -> Outcome:
    rule = rules.confirm(subject_of(approval), actor, ending=approval.kind == Kind.RULE_ENDING)
    return Outcome(f"Rule {rule.id} {rules.state(rule)}: {rule}.", row=rule)


def _reject_rule(approval: Approval, actor: Actor) -> None:
    rules.reject(subject_of(approval), actor, ending=approval.kind == Kind.RULE_ENDING)


# The agent adds the answers to a change of a note.
ANSWERS: dict[str, Answers] = {
    Kind.OPERATION: Answers(
        accept=_accept_operation,
        reject=lambda approval, actor: _settle(approval, Status.REJECTED, actor, actor.reason),
        withdraw=lambda approval, actor: _settle(approval, Status.WITHDRAWN, actor),
    ),
    Kind.STEP: Answers(
        accept=lambda approval, actor: outcome_of(proposals.approve(subject_of(approval), actor)),
        reject=lambda approval, actor: proposals.reject(subject_of(approval), actor.title, actor.reason),
        withdraw=lambda approval, actor: proposals.withdraw(subject_of(approval)),
    ),
    Kind.RULE: Answers(
        accept=_accept_rule,
        reject=_reject_rule,
        withdraw=lambda approval, actor: rules.end(subject_of(approval), actor),
    ),
    Kind.RULE_ENDING: Answers(
        accept=_accept_rule,
        reject=_reject_rule,
        withdraw=lambda approval, actor: rules.withdraw_ending(subject_of(approval)),
    ),
}
