"""Writing the log of changes. Whatever changes something records it here, in the same transaction."""

from collections.abc import Collection
from copy import copy
from datetime import datetime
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


def record_repeat(actor: Actor, subject: str) -> None:
    """Where a person has asked for what somebody else had added, it is theirs too, and no undo may remove it."""
    last = Change.objects.filter(subject=subject).first()
    if actor.is_person and last and last.author != actor.title:
        record(actor, "repeat", subject, f"Asked for the same as {subject}, which was there already.")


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


def set_end(change: Change, until: datetime) -> None:
    """Where it replaces a value that was itself only for a while, it goes back to the value from before that one."""
    lasting = {}
    timed = Change.objects.filter(subject=change.subject, id__lt=change.id, until__isnull=False)
    for earlier in timed:
        for name, value in _values_at_end(earlier).items():
            if name in change.details.get("before", {}) and overtaken_by(_only(earlier, {name: value})) == change:
                lasting[name] = value
    if lasting:
        change.details["lasting"] = lasting
    change.until = until
    change.save(update_fields=["details", "until"])


def left_to_end(change: Change) -> Change | None:
    """A timed change, less what somebody has changed since. A new value for one limit must not make another last."""
    values = _values_at_end(change)
    if not values:
        return None if overtaken_by(change) else change
    left = {name: value for name, value in values.items() if not overtaken_by(_only(change, {name: value}))}
    return _only(change, left) if left else None


def _values_at_end(change: Change) -> dict[str, Any]:
    return {**change.details.get("before", {}), **change.details.get("lasting", {})}


def _only(change: Change, before: dict[str, Any]) -> Change:
    """A copy, not to be saved, that changed only these fields."""
    part = copy(change)
    part.details = {**change.details, "before": before}
    return part
