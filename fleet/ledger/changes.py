"""Writing the log of changes. Whatever changes something records it here, in the same transaction."""

from collections.abc import Collection
from copy import copy
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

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


def to_take_back(made: QuerySet[Change], operation: str) -> list[Change]:
    """An inverse leaves alone what else was done, such as drain_all's releases or a new pool's settings."""
    return list(made.filter(operation=operation) or made.filter(action=None))


def set_end(change: Change, until: datetime) -> None:
    """Where it replaces a value that was itself only for a while, it goes back to the value from before that one."""
    lasting = {}
    timed = Change.objects.filter(subject=change.subject, id__lt=change.id, until__isnull=False)
    for earlier in timed:
        undone = undone_since(earlier)
        for name, value in _values_at_end(earlier).items():
            is_next = overtaken_by(_only(earlier, {name: value}), undone) == change
            if is_next and name in change.details.get("before", {}):
                lasting[name] = value
    if lasting:
        change.details["lasting"] = lasting
    change.until = until
    change.save(update_fields=["details", "until"])


def left_to_end(change: Change) -> Change | None:
    """A timed change, less what somebody has changed since. A new value for one limit must not make another last."""
    undone = undone_since(change)
    if overtaken_by(change, undone) is None:
        return _only(change, _values_at_end(change))
    left = {}
    for name, value in _values_at_end(change).items():
        if overtaken_by(_only(change, {name: value}), undone) is None:
            left[name] = value
    if left:
        return _only(change, left)
    return None


def note_undoing(change: Change, actor: Actor) -> None:
    """A model's undo may only have made a card, so this counts only if the request has changed the same thing."""
    undoing = Change.objects.filter(subject=change.subject, request_id=actor.request_id).first()
    if undoing:
        change.details["undone_by"] = undoing.id
        change.save(update_fields=["details"])


def undone_since(change: Change) -> list[int]:
    """Later changes that were undone, with what undid them. A slip that was taken back must not cancel an end."""
    undone = Change.objects.filter(subject=change.subject, id__gt=change.id, details__has_key="undone_by")
    return [change_id for each in undone for change_id in (each.id, each.details["undone_by"])]


def _values_at_end(change: Change) -> dict[str, Any]:
    return {**change.details.get("before", {}), **change.details.get("lasting", {})}


def _only(change: Change, before: dict[str, Any]) -> Change:
    """A copy, not to be saved, that changed only these fields."""
    part = copy(change)
    part.details = {**change.details, "before": before}
    return part
