"""Alerts open, merge when repeated, are acknowledged, and resolve themselves."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime, timedelta

from django.db import transaction
from django.dispatch import Signal

from fleet import clock, pools, signals
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.models import Alert, Pool
from fleet.text import untrusted
from fleet.text.redaction import redact

logger = logging.getLogger(__name__)

MAX_TEXT_CHARS = 1000
MAX_QUOTE_CHARS = 300
# A condition that comes and goes is one alert, not one for each time.
REOPEN_WITHIN = timedelta(minutes=30)
# These report an event, so there is no condition whose end could resolve them.
EVENTS = (
    AlertKind.INSTANCE_FOUND,
    AlertKind.TRIAL_ENDED,
    AlertKind.WORKERS_ENDED,
    AlertKind.HOLD_OVERRULED,
    AlertKind.NOT_TAKEN_BACK,
    AlertKind.WENT_BACK,
    AlertKind.FROM_MODEL,
    AlertKind.WAKE_UP,
    AlertKind.DIGEST,
)
# Each pool has its own alerts of these kinds. Any other is the account's, unless its concern names a pool.
POOL_KINDS = (
    AlertKind.WORK_LATE,
    AlertKind.JOBS_FAILING,
    AlertKind.JOBS_LOST,
    AlertKind.LONG_DRAIN,
    AlertKind.LAUNCHES_FAILING,
    AlertKind.WORKER_SETTINGS,
    AlertKind.WORKER_SICK,
    AlertKind.WORKER_UNMATCHED,
    AlertKind.INSTANCE_STOPPED,
    AlertKind.PRICE_ROSE,
    AlertKind.ROLLOUT_HALTED,
    AlertKind.DEMAND_UNREACHABLE,
    AlertKind.INSTANCE_FOUND,
    AlertKind.TRIAL_ENDED,
    AlertKind.WENT_BACK,
    AlertKind.ODD_READING,
    AlertKind.PLAN_BLOCKED,
    AlertKind.CLUSTER_AT_RISK,
    AlertKind.WORKERS_IDLE,
    AlertKind.WORKERS_PER_GPU,
)
EVENT_LIFETIME = timedelta(hours=24)
RANK = {severity.value: rank for rank, severity in enumerate(Severity)}


@transaction.atomic
def raise_alert(concern: Concern) -> Alert:
    now = clock.now()
    concern = placed(concern)
    text = _text(concern)
    key = {"kind": concern.kind, "pool": concern.pool, "subject": redact(concern.subject)[:200]}
    alert = Alert.objects.open().filter(**key).first() or _just_resolved(concern, key["subject"])
    if alert is None:
        new = {"severity": concern.severity, "text": text, "opened_at": now, "last_seen_at": now}
        new["hosts_words"] = untrusted.line(concern.hosts_words, MAX_QUOTE_CHARS)
        alert, created = Alert.objects.get_or_create(**key, resolved_at=None, defaults=new)
        if created:
            _announce(alert)
            return alert
    alert.count += 1
    _refresh(alert, concern)
    return alert


def placed(concern: Concern) -> Concern:
    """One of a pool's kinds that names none is the current pool's."""
    if concern.kind in POOL_KINDS:
        return replace(concern, pool=concern.pool or pools.current())
    return concern


def resolve(kind: AlertKind, *, unseen_since: datetime | None = None) -> None:
    over = Alert.objects.open().filter(kind=kind)
    (over.filter(last_seen_at__lt=unseen_since) if unseen_since else over).update(resolved_at=clock.now())


@transaction.atomic
def sync(concerns: Iterable[Concern], kinds: Collection[AlertKind]) -> None:
    """Makes the open alerts of these kinds match the conditions that hold now."""
    now = clock.now()
    still_open = Alert.objects.open().filter(kind__in=kinds)
    unmatched = {(alert.kind, alert.pool, alert.subject): alert for alert in still_open}
    # Every pool reports what is wrong with the account.
    holding = {(concern.kind, concern.pool, concern.subject): concern for concern in map(placed, concerns)}
    for key, concern in holding.items():
        alert = unmatched.pop(key, None)
        if alert:
            _refresh(alert, concern)
        else:
            raise_alert(concern)
    over = Alert.objects.filter(id__in=[alert.id for alert in unmatched.values()])
    old_news = Alert.objects.open().filter(kind__in=EVENTS, last_seen_at__lt=now - EVENT_LIFETIME)
    (over | old_news).update(resolved_at=now)


def acknowledge(alert: Alert, by: str) -> None:
    """Stops the reminders. The alert stays open for as long as its cause does."""
    now = clock.now()
    row = Alert.objects.filter(id=alert.id)
    row.filter(acknowledged_at=None).update(acknowledged_at=now, acknowledged_by=by, deliver_at=None)
    row.filter(kind__in=EVENTS, resolved_at=None).update(resolved_at=now)
    alert.refresh_from_db()


def snooze(alert: Alert, until: datetime) -> None:
    """It is sent again then, even if it had been acknowledged."""
    unacknowledged = {"acknowledged_at": None, "acknowledged_by": ""}
    Alert.objects.filter(id=alert.id).update(snoozed_until=until, deliver_at=until, reached=[], **unacknowledged)
    alert.refresh_from_db()


@contextmanager
def contained(part: str, *, atomic: bool = True) -> Iterator[None]:
    """Runs a part in a transaction of its own. If it raises, its writes are undone, people are told, and we go on.

    A part that calls the network is not `atomic`.
    """
    try:
        with transaction.atomic() if atomic else nullcontext():
            yield
    except Exception as error:
        logger.exception("%s failed.", part)
        text = f"{part} failed ({type(error).__name__}). The limits are still enforced. The server's log has the cause."
        try:
            raise_alert(Concern(kind=AlertKind.PART_FAILING, subject=part, text=text))
        except Exception:
            logger.exception("No alert could be raised about that.")


def tell(signal: Signal, sender: type, **news: object) -> None:
    """Tells the layers above. The change stands even if they can't note it."""
    with contained("Writing to the conversation"):
        signal.send(sender, **news)


def _text(concern: Concern) -> str:
    text = concern.text
    if concern.pool:
        with pools.use(concern.pool):
            text = Pool.naming(pools.in_own_terms(text))
    return redact(text)[:MAX_TEXT_CHARS]


def _just_resolved(concern: Concern, subject: str) -> Alert | None:
    if concern.kind in EVENTS:
        return None
    alike = Alert.objects.filter(kind=concern.kind, pool=concern.pool, subject=subject)
    return alike.filter(resolved_at__gt=clock.now() - REOPEN_WITHIN).first()


def _refresh(alert: Alert, concern: Concern) -> None:
    # An acknowledgement is for one outage, not for the next.
    news = RANK[concern.severity] > RANK[alert.severity] or bool(alert.resolved_at and alert.acknowledged_at)
    alert.text = _text(concern)
    alert.last_seen_at = clock.now()
    alert.resolved_at = None
    # It keeps the worst severity it has had, or one that wavers would be announced again and again.
    if news:
        alert.severity = concern.severity
    alert.hosts_words = untrusted.line(concern.hosts_words, MAX_QUOTE_CHARS)
    alert.save(update_fields=["text", "hosts_words", "last_seen_at", "resolved_at", "severity", "count"])
    if news:
        _announce(alert)


def _announce(alert: Alert) -> None:
    alert.deliver_at = clock.now()
    alert.reached = []
    alert.observed_at = alert.acknowledged_at = alert.delivered_at = None
    alert.acknowledged_by = ""
    alert.snoozed_until = None
    alert.save()
    if alert.kind != AlertKind.PART_FAILING:  # which may be about a receiver
        tell(signals.alert_raised, Alert, alert=alert)
