"""Writing the log of changes. Whatever changes something records it here, in the same transaction."""

from collections.abc import Collection
from typing import Any

from fleet import clock, pools
from fleet.ledger.actors import Actor
from fleet.models import Action, Change
from fleet.models.policy import ACCOUNT_FIELDS
from fleet.text.redaction import redact


def record(
    actor: Actor,
    operation: str,
    subject: str,
    text: str,
    *,
    reason: str = "",
    action: Action | None = None,
    pool: str = "",
    **details: Any,
) -> Change:
    if pool:
        details["pool"] = pool
    return Change.objects.create(
        at=clock.now(),
        operation=operation,
        subject=subject,
        text=redact(text),
        details=details,
        reason=redact(reason or actor.reason),
        actor=actor.kind,
        author=actor.title,
        via=actor.interface,
        run_id=actor.run_id,
        message_id=actor.message_id,
        request_id=actor.request_id,
        action=action,
        approval_id=actor.approval_id,
        is_undo=actor.undoes,
    )


def overtaken_by(change: Change, ignoring: Collection[int] = ()) -> Change | None:
    """The first later change of the same thing. Of Policy or a note, that is a change of one of the same fields."""
    fields = change.details.get("before", {}).keys()
    for later in (
        Change.objects.filter(subject=change.subject, id__gt=change.id).exclude(id__in=ignoring).order_by("id")
    ):
        later_fields = later.details.get("before", {}).keys()
        in_other_pool = (later.pool or pools.DEFAULT) != (change.pool or pools.DEFAULT)
        if in_other_pool and (fields & later_fields).isdisjoint(ACCOUNT_FIELDS):
            continue
        if not (fields and later_fields and fields.isdisjoint(later_fields)):
            return later
    return None
