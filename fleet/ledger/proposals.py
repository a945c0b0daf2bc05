"""Steps that wait for a person's click."""

from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import QuerySet

from fleet import alerts, clock, pools, signals, store
from fleet.core.forecast import need
from fleet.core.guard.checks import lacks_successor
from fleet.core.guard.eligibility import repriced
from fleet.core.rules import hosts, keeping
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.errors import FleetError
from fleet.ledger import actions, approvals, executors, replacing
from fleet.ledger.actions import PROPOSAL_LIFETIME
from fleet.ledger.actors import Actor, person
from fleet.models import Action, Approval, Rule
from fleet.text.redaction import redact

Status = Action.Status

# A person approves the price on the card. This allows for no more than its rounding.
PRICE_TOLERANCE = 1.005


def waiting() -> QuerySet[Action]:
    return Action.objects.filter(status=Status.PROPOSED).prefetch_related("instance").order_by("id")


def expires_at(action: Action) -> datetime:
    return action.created_at + PROPOSAL_LIFETIME


def approve(action_id: int, by: str | Actor) -> Action:
    """Guards the step again, at the current price. Raises FleetError if it isn't waiting, as on a second click."""
    with pools.use(_waiting(action_id).pool):
        return _approve(action_id, by)


def _approve(action_id: int, by: str | Actor) -> Action:
    step, stale = actions.at_current_price(_waiting(action_id).step, PRICE_TOLERANCE)
    approver = person(by)
    stale = stale or (_why_no_successor(action_id, step.label, approver) if step.replaces else "")
    with store.locked():
        action = _waiting(action_id)
        snapshot = store.load()
        action.decided_by = approver.title
        stale = stale or _why_stale(action, snapshot)
        if stale:
            return _close(action, Status.EXPIRED, stale)
        approval_id = approvals.close(Approval.Kind.STEP, action.id, Approval.Status.ACCEPTED, by=approver.title)
        approver = replace(approver, approval_id=approval_id)
        verdict = actions.judge(_without(action, snapshot), step, approver)
        actions.apply_verdict(action, snapshot, verdict, approver)
    action = executors.send(action, approver)
    if action.status in Action.IN_VAIN:
        status = Approval.Status.FAILED
    else:
        status = Approval.Status.ACCEPTED
    Approval.objects.filter(id=approval_id or 0).update(status=status, outcome=action.outcome)
    alerts.tell(signals.proposal_closed, Action, action=action)
    return action


def reject(action_id: int, by: str, reason: str = "") -> Action:
    if len(reason) > actions.MAX_REASON_CHARS:
        raise FleetError(f"A reason can have {actions.MAX_REASON_CHARS:,} characters, and this has {len(reason):,}.")
    with store.locked():
        action = _waiting(action_id)
        action.decided_by = by
        return _close(action, Status.REJECTED, reason.strip())


def expire(snapshot: Snapshot) -> None:
    """Call under the lock."""
    for action in waiting().filter(pool=snapshot.pool):
        stale = _why_stale(action, snapshot) or _why_offer_is_stale(action, snapshot)
        if stale:
            _close(action, Status.EXPIRED, stale)


def withdraw(action_id: int) -> Action:
    with store.locked():
        approvals.close(Approval.Kind.STEP, action_id, Approval.Status.WITHDRAWN)
        return _close(_waiting(action_id), Status.EXPIRED, "The model took it back.")


def void(why: str, pool: str = "") -> None:
    """Those of one pool, or all. Call under the lock."""
    for action in waiting():
        if pool in ("", action.pool):
            _close(action, Status.EXPIRED, why)


def void_for_floor(rule: Rule) -> None:
    """Those made for a floor that has ended, unless the work or another floor needs them. Call under the lock."""
    with pools.use(rule.pool):
        snapshot = store.load()
    now = clock.now()
    made_for_it = waiting().filter(rule_id=rule.id)
    # From the last, since a plan takes the best offer first.
    for action in made_for_it.filter(kind__in=(StepKind.LAUNCH, StepKind.RESUME)).reverse():
        if not need.gap(_without(action, snapshot), now).is_open:
            _close(action, Status.EXPIRED, f"It was for floor rule {rule.id}, which has ended.")


def _why_no_successor(action_id: int, label: str, approver: Actor) -> str:
    """Rents it before the old worker is released, as a replacement that needs no click does."""
    replacing.refresh_offers()
    action = _waiting(action_id)
    snapshot = store.load()
    rest = _without(action, snapshot)
    worker = snapshot.worker(label)
    if _why_stale(action, snapshot) or worker is None or not replacing.is_needed(rest, label):
        return ""
    why = lacks_successor(rest, worker, clock.now())
    if why:
        return why
    launches = replacing.rent_successor(label, approver)
    failed = launches and launches[-1].status in Action.IN_VAIN
    if failed:
        return f"No successor could be rented, so the instance stays. {launches[-1].outcome}"
    return ""


def _without(action: Action, snapshot: Snapshot) -> Snapshot:
    return replace(
        snapshot, proposals=tuple(other.step for other in waiting().filter(pool=snapshot.pool).exclude(id=action.id))
    )


def _waiting(action_id: int) -> Action:
    action = Action.objects.select_related("instance").filter(id=action_id).first()
    if action is None:
        raise FleetError(f"There is no action {action_id}.")
    if action.status != Status.PROPOSED:
        raise FleetError(f"{action} isn't waiting for approval: it is {action.status}.")
    return action


def _why_stale(action: Action, snapshot: Snapshot) -> str:
    if abs(clock.now() - action.created_at) >= PROPOSAL_LIFETIME:
        return f"Nobody approved it within {PROPOSAL_LIFETIME // timedelta(minutes=1)} minutes."
    if snapshot.policy.mode != Mode.APPROVE and not _is_asked_about(action, snapshot):
        return f"The mode is {snapshot.policy.mode} now."
    if action.instance and not snapshot.worker(action.instance.label):
        return "The instance is gone."
    if action.kind == StepKind.RELEASE:
        worker = snapshot.worker(action.step.label)
    else:
        worker = None
    if worker and (rule := keeping(snapshot, worker, clock.now())):
        return f"Rule {rule.id} now keeps the instance."
    return ""


def _is_asked_about(action: Action, snapshot: Snapshot) -> bool:
    quote = action.quote
    return snapshot.policy.mode == Mode.AUTO and bool(quote and hosts.asking(snapshot, quote, clock.now()))


def _why_offer_is_stale(action: Action, snapshot: Snapshot) -> str:
    proposed = action.quote
    if not proposed:
        return ""
    current = next((quote for quote in snapshot.quotes if quote.id == proposed.id), None)
    if current:
        return repriced(proposed, current, PRICE_TOLERANCE)[1]
    return "The offer is gone."


def _close(action: Action, status: Status, outcome: str) -> Action:
    action.status = status
    action.outcome = redact(outcome)
    action.updated_at = clock.now()
    action.save()
    approvals.close(Approval.Kind.STEP, action.id, Approval.Status(status), by=action.decided_by, outcome=outcome)
    alerts.tell(signals.proposal_closed, Action, action=action)
    return action
