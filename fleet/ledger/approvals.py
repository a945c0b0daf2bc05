"""Opening and closing approvals. `fleet.operations.decisions` carries out a person's click."""

from collections.abc import Iterable
from typing import Any

from fleet import clock
from fleet.ledger.actors import Actor
from fleet.models import Approval
from fleet.text.redaction import redact

Kind = Approval.Kind
Status = Approval.Status


def ask(kind: Kind, actor: Actor, *, title: str, reason: str = "", **fields: Any) -> Approval:
    """`fields` are the Approval's others. It takes the place of one that waits for the same subject."""
    if "subject_id" in fields:
        close(kind, fields["subject_id"], Status.WITHDRAWN, outcome="A later proposal took its place.")
    return Approval.objects.create(
        kind=kind,
        title=redact(title),
        reason=redact(reason),
        asked_at=clock.now(),
        actor=actor.kind,
        author=actor.title,
        run_id=actor.run_id,
        message_id=actor.message_id,
        request_id=actor.request_id,
        **fields,
    )


def close(kind: Kind, subject_id: int, status: Status, *, by: str = "", outcome: str = "") -> int | None:
    """Closes the open approval of this subject, if there is one, and returns its id."""
    found = Approval.objects.filter(kind=kind, subject_id=subject_id, status=Status.WAITING).first()
    if found and settle(found, status, by=by, outcome=outcome):
        return found.id
    return None


def settle(approval: Approval, status: Status, *, by: str = "", outcome: str = "") -> bool:
    """Returns False if somebody else has just decided it."""
    if approval.joint_effect and status != Status.ACCEPTED:  # the others no longer do together what it says
        Approval.objects.waiting().filter(joint_effect=approval.joint_effect).update(joint_effect="")
    still_open = Approval.objects.filter(id=approval.id, status=Status.WAITING)
    return bool(still_open.update(status=status, decided_by=by, outcome=redact(outcome), closed_at=clock.now()))


def waiting_ids(kinds: Iterable[Kind], subject_ids: Iterable[int]) -> list[int]:
    """For a message's refs, by which the conversation shows the cards."""
    waiting = Approval.objects.waiting().filter(kind__in=kinds, subject_id__in=subject_ids)
    return list(waiting.values_list("id", flat=True))
