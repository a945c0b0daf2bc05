"""What was asked for, done, decided and reported, the newest first."""

from datetime import datetime

from django.db.models import F, Q, TextField, Value
from django.db.models.functions import Coalesce, Concat, NullIf, Trim
from django.utils import timezone

from fleet import clock
from fleet.core.values.steps import ActorKind
from fleet.models import Action, Alert, Approval, Change
from fleet.models.columns import rental_kind
from fleet.reports.table import Asked, Column, Found, Table
from fleet.reports.tables import stored

HOW_OFFERS_ARE_CHOSEN = (
    "Of the offers allowed at the time, the planner rents the one that should do the missing work at the least cost, "
    "boot and traffic included. One with a lower hourly price was slower, less reliable or the wrong size."
)
USUAL_DAYS = 7
AUTHOR = Coalesce(NullIf("author", Value("")), "actor", output_field=TextField())
OUTCOME_AND_REASON = Trim(Concat("outcome", Value(" "), "reason", output_field=TextField()))


def _actions(asked: Asked) -> Found:
    if stored.names_one(asked, "instance", "offer", "machine"):
        return Found(records=Action.objects.all(), hints=[HOW_OFFERS_ARE_CHOSEN])
    return stored.lately(Action.objects.order_by("-created_at", "-id"), "created_at", asked, USUAL_DAYS)


ACTIONS = Table(
    about="Each launch, release and other step that was asked for, and why.",
    columns=[
        *stored.moment("created_at"),
        Column("kind", str, "kind"),
        Column("instance", float, "instance__instance_id"),
        Column("machine", float, "instance__machine_id"),
        Column("offer", float, "offer_id"),
        Column("rental", str, lambda action: rental_kind(action.is_bid)),
        Column("by", str, AUTHOR),
        Column("status", str, "status"),
        Column("usd_per_hour", float, "usd_per_hour"),
        Column("reason", str, stored.either(Q(status=Action.Status.DONE), F("reason"), OUTCOME_AND_REASON)),
    ],
    shown="time kind instance by status reason",
    read=_actions,
)


def _changes(asked: Asked) -> Found:
    if stored.names_one(asked, "change", "subject"):
        return Found(records=Change.objects.all())
    changes = Change.objects.order_by("-at", "-id")
    if not asked.on("actor", "by", "via", "operation"):
        changes = changes.exclude(actor=ActorKind.PLANNER)  # or they would bury the one setting that a person changed
    if asked.equal("operation") and not asked.on("day", "time"):
        return Found(records=changes)  # whoever asks who last changed Policy doesn't know when that was
    found = stored.lately(changes, "at", asked, USUAL_DAYS)
    found.hints.append("A condition like operation=set_policy gives all of its history.")
    found.hints.append("The planner's launches and releases are in table actions.")
    return found


CHANGES = Table(
    about="Who changed what, when, why and through which interface.",
    columns=[
        Column("change", float, "id"),
        *stored.moment("at"),
        Column("operation", str, "operation"),
        Column("subject", str, "subject"),
        Column("text", str, "text"),
        Column("by", str, AUTHOR),
        Column("actor", str, "actor"),
        Column("via", str, "via"),
        Column("status", str, Coalesce("action__status", Value(Action.Status.DONE.value))),
        Column("reason", str, "reason"),
        Column("until", str, lambda change: _time_or(change.until, "no end")),
    ],
    shown="time by via text status reason",
    read=_changes,
    searched="text",
)


def _time_or(at: datetime | None, otherwise: str) -> str:
    if at is None:
        return otherwise
    return f"{timezone.localtime(at):%Y-%m-%d %H:%M}"


def _approvals(asked: Asked) -> Found:
    waiting = Q(status=Approval.Status.WAITING)
    state = stored.either(waiting & Q(expires_at__lte=clock.now()), Value(Approval.Status.EXPIRED.value), F("status"))
    approvals = Approval.objects.alias(state_now=state).order_by(stored.either(waiting, 0, 1), "-id")
    if stored.names_one(asked, "approval"):
        return Found(records=approvals)
    return stored.lately(approvals, "asked_at", asked, USUAL_DAYS, also=waiting)


APPROVALS = Table(
    about="What waits for a click, and what became of the earlier requests.",
    columns=[
        Column("approval", float, "id"),
        *stored.moment("asked_at"),
        Column("operation", str, "operation"),
        Column("text", str, "title"),
        Column("effect", str, "effect"),
        Column("status", str, "state_now"),
        Column("by", str, AUTHOR),
        Column("reason", str, "reason"),
        Column("role", str, "role"),
        Column("decided_by", str, "decided_by"),
        Column("outcome", str, "outcome"),
        Column("expires", str, lambda approval: _time_or(approval.expires_at, "never")),
    ],
    shown="approval time text status by decided_by outcome",
    read=_approvals,
    searched="text",
)


def _alerts(asked: Asked) -> Found:
    is_open = Q(resolved_at=None)
    state = stored.either(is_open, Value("open"), Value("resolved"))
    alerts = Alert.objects.alias(state=state).order_by("state", "-id")
    if stored.names_one(asked, "alert"):
        return Found(records=alerts)
    start, _ = asked.midnights(*asked.days(USUAL_DAYS))
    note = f"These are open, or were at some time since {start:%Y-%m-%d}, {asked.zone} time."
    return Found(records=alerts.filter(is_open | Q(resolved_at__gte=start)), notes=[note])


# No column has `hosts_words`: a stranger wrote them, and a model reads this table.
ALERTS = Table(
    about="The open alerts, and those that ended lately.",
    columns=[
        Column("alert", float, "id"),
        *stored.moment("opened_at"),
        Column("kind", str, "kind"),
        Column("severity", str, "severity"),
        Column("status", str, "state"),
        Column("text", str, "text"),
        Column("times_raised", float, "count"),
        Column("acknowledged_by", str, "acknowledged_by"),
        Column("snoozed_until", str, lambda alert: _time_or(alert.snoozed_until, "no")),
        Column("resolved", str, lambda alert: _time_or(alert.resolved_at, "no")),
    ],
    shown="alert time kind severity status text",
    read=_alerts,
    searched="text",
)
