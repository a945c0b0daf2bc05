"""What is worth a call to the model even when the plan is empty."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from agent.models import Run, WakeUp
from conversation import threads
from conversation.models import Message, Thread
from fleet import clock
from fleet.core.values.alert_kinds import AlertKind, Severity
from fleet.models import Alert

# The agent's own doing: a run for each of these would only feed itself.
OWN_ALERTS = (
    AlertKind.MODEL_UNREACHABLE,
    AlertKind.FROM_MODEL,
    AlertKind.HOLD_OVERRULED,
    AlertKind.APPROVAL_WAITING,
    AlertKind.TOKEN_LIMIT,
    AlertKind.WAKE_UP,
    AlertKind.DIGEST,
)
MOST_UNANSWERED = 50
COSTLY_FAILURES = 3
RETRY_MODEL_AFTER = timedelta(minutes=30)


@dataclass(frozen=True)
class News:
    """Ids of what the model hasn't read, or has read and then failed to answer."""

    feedback: frozenset[int]
    alerts: frozenset[int]
    critical_alerts: frozenset[int]
    # Without another try, the alert about the model would stay open for as long as the fleet is calm.
    retry_due: bool
    wake_ups: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.feedback or self.alerts or self.retry_due or self.wake_ups)

    def trigger_since(self, earlier: "News") -> Run.Trigger | None:
        """Only what is new counts, or a model that is down would have run follow run without a pause."""
        if self.feedback - earlier.feedback:
            return Run.Trigger.FEEDBACK
        if self.wake_ups - earlier.wake_ups:
            return Run.Trigger.WAKE_UP
        if self.critical_alerts - earlier.critical_alerts:
            return Run.Trigger.ALERT
        return None


def unread(*, retry_now: bool = False) -> News:
    """With `retry_now`, a message on which the model keeps failing is news again at once."""
    now = clock.now()
    alerts = list(Alert.objects.open())
    unseen = [alert for alert in alerts if alert.observed_at is None and alert.kind not in OWN_ALERTS]
    outages = [alert for alert in alerts if alert.kind == AlertKind.MODEL_UNREACHABLE]
    thread = threads.active_thread(now)
    again = unanswered(thread)
    if again and not retry_now and _retry_at():
        again = []
    return News(
        feedback=frozenset(message.id for message in (*threads.unread_feedback(thread), *again)),
        alerts=frozenset(alert.id for alert in unseen),
        critical_alerts=frozenset(alert.id for alert in unseen if alert.severity == Severity.CRITICAL),
        retry_due=any(now - alert.last_seen_at >= RETRY_MODEL_AFTER for alert in outages),
        wake_ups=frozenset(WakeUp.objects.untold().values_list("id", flat=True)),
    )


def unanswered(thread: Thread) -> list[Message]:
    """Feedback that the model has read, and has not answered in words since. Newest first."""
    return list(threads.read_since(thread, last_reply_id()).order_by("-read_after", "-id")[:MOST_UNANSWERED])


def last_reply_id(*, through: int | None = None) -> int:
    # As a range, so that the database skips the runs that have no reply by its index.
    if through is None:
        runs = Run.objects.filter(reply_id__gt=0)
    else:
        runs = Run.objects.filter(reply_id__range=(1, through))
    return runs.order_by("-reply_id").values_list("reply_id", flat=True).first() or 0


def has_open_feedback() -> bool:
    thread = threads.active_thread(clock.now())
    return threads.unread_feedback(thread).exists() or bool(unanswered(thread))


def put_off_until(thread: Thread) -> datetime | None:
    """When the messages on which the model keeps failing are tried again. None if none is put off."""
    at = _retry_at()
    if at and unanswered(thread) and not threads.unread_feedback(thread).exists():
        return at
    return None


def _retry_at() -> datetime | None:
    """A model that uses up its steps and never answers is paid for each try, so it is tried less often."""
    lately = Run.objects.filter(started_at__gt=clock.now() - RETRY_MODEL_AFTER, model_calls__gt=0, model_failed=True)
    failures = sorted(lately.order_by().values_list("started_at", flat=True))
    if len(failures) < COSTLY_FAILURES:
        return None
    return failures[-COSTLY_FAILURES] + RETRY_MODEL_AFTER
