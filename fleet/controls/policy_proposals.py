"""A model may propose a change to Policy. It is made only when somebody who may change Policy accepts it."""

from fleet import alerts, clock, signals, store
from fleet.controls import policy
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Policy, PolicyProposal
from fleet.models.policy import WORKER_FIELDS
from fleet.text.redaction import redact

Status = PolicyProposal.Status

MAX_WAITING = 10
# These decide what runs on the rented hosts, or hold secrets.
PEOPLE_ONLY = frozenset(WORKER_FIELDS) - {"disk_gb"}


def propose(field: str, value: str, reason: str, actor: Actor) -> PolicyProposal:
    """It takes the place of an earlier one for the same field. Raises FleetError."""
    field = "_".join(field.casefold().replace("-", " ").split())
    if field in PEOPLE_ONLY:
        raise FleetError(f"A change to {field} can't be proposed. An admin can make it on the Policy page.")
    warning = " ".join(policy.doubts({field: value}).values())
    with store.locked():
        actor.check_lease()
        tried, now = Policy.current(), clock.now()
        old = policy.describe(tried)[field]
        policy.assign(tried, {field: value})
        if (value := policy.describe(tried)[field]) == old:
            raise FleetError(f"{field} is already {old or 'empty'}.")
        if field == "use_bids":
            warning = policy.bid_warning(tried)
        waiting = PolicyProposal.objects.waiting(now)
        if twin := waiting.filter(field=field, old=old, value=value).first():
            return twin
        waiting.filter(field=field).update(status=Status.WITHDRAWN, outcome="A later proposal took its place.")
        if waiting.count() >= MAX_WAITING:
            raise FleetError(f"{MAX_WAITING} changes to Policy already wait for a person.")
        return PolicyProposal.objects.create(
            field=field,
            old=old,
            value=value,
            reason=redact(reason.strip())[:1000],
            warning=warning,
            asked_at=now,
            author=actor.name or actor.kind,
            message_id=actor.message_id,
        )


def accept(proposal_id: int, by: str) -> PolicyProposal:
    """The caller checks that this person may change Policy. A card does only what it showed, so it may expire here."""
    with store.locked() as current:
        proposal = _waiting(proposal_id)
        if (stored := policy.describe(current)[proposal.field]) != proposal.old:
            return _close(proposal, Status.EXPIRED, "", f"Somebody has changed it to {stored or 'empty'} meanwhile.")
        policy.change({proposal.field: proposal.value}, by)
        return _close(proposal, Status.ACCEPTED, by)


def reject(proposal_id: int, by: str) -> PolicyProposal:
    with store.locked():
        proposal = _close(_waiting(proposal_id), Status.REJECTED, by)
        alerts.tell(signals.policy_proposal_rejected, PolicyProposal, proposal=proposal)
        return proposal


def withdraw(proposal_id: int) -> PolicyProposal:
    with store.locked():
        return _close(_waiting(proposal_id), Status.WITHDRAWN, "")


def close_expired() -> None:
    waiting = PolicyProposal.objects.waiting(clock.now())
    stale = PolicyProposal.objects.filter(status=Status.PROPOSED).exclude(id__in=waiting)
    stale.update(status=Status.EXPIRED, outcome="Nobody accepted it within 24 hours.")


def _waiting(proposal_id: int) -> PolicyProposal:
    if proposal := PolicyProposal.objects.waiting(clock.now()).filter(id=proposal_id).first():
        return proposal
    raise FleetError(f"Policy proposal {proposal_id} isn't waiting for a click.")


def _close(proposal: PolicyProposal, status: Status, by: str, outcome: str = "") -> PolicyProposal:
    proposal.status, proposal.decided_by, proposal.outcome = status, by, outcome
    proposal.save()
    return proposal
