"""Reaching people: alerts through Apprise, and the heartbeat that tells of a dead server by its silence."""

import hashlib
import logging
import threading
import time
from collections.abc import Collection
from datetime import timedelta

from django.conf import settings
from django.db.models import Q

from fleet import clock
from fleet.core.values.alert_kinds import Severity
from fleet.fetch import MEGABYTE, FetchError, fetch, new_session
from fleet.models import Alert, FleetState

logger = logging.getLogger(__name__)

REMIND_EVERY = timedelta(hours=1)
LONGEST_RETRY_MINUTES = 30
GIVE_UP_AFTER_RESOLVED = timedelta(hours=6)
TIME_LIMIT = timedelta(seconds=20)
SEND_SECONDS = 15
HEARTBEAT_SECONDS = 5
NOTIFY_TYPES = {Severity.INFO: "info", Severity.WARNING: "warning", Severity.CRITICAL: "failure"}


def deliver_alerts() -> None:
    """Safe to call from several processes at once."""
    now = clock.now()
    # People hear of an alert that resolved before it got through, but aren't reminded of one.
    unheard = Q(delivered_at=None, resolved_at__gt=now - GIVE_UP_AFTER_RESOLVED)
    # A time further off than any reminder was set by a clock that has since gone back.
    due = Alert.objects.filter(
        Q(resolved_at=None) | unheard, Q(deliver_at__lte=now) | Q(deliver_at__gt=now + REMIND_EVERY + TIME_LIMIT)
    )
    due = due.exclude(snoozed_until__gt=now)
    if not settings.ALERT_URLS:
        # An open alert stays due, so that it is sent once there is an address.
        due.exclude(resolved_at=None).update(deliver_at=None)
        return
    for alert in sorted(due.order_by("deliver_at"), key=lambda alert: alert.severity != Severity.CRITICAL):
        if clock.now() - now > TIME_LIMIT:
            break
        _deliver(alert)


def check_addresses(*, test_from: str = "") -> list[str]:
    """What is wrong with ALERT_URLS. With `test_from`, each address is also sent a test in that name."""
    import apprise

    understood = [url for url in settings.ALERT_URLS if apprise.Apprise().add(url)]
    reached = set(understood)
    if test_from:
        body = f"This is a test from {test_from}. Alerts arrive here."
        reached = _send_to(understood, "Fleetwarden test", body, Severity.INFO)
    problems = []
    # An entry is named by its place and scheme, as the rest of it is a secret.
    for number, url in enumerate(settings.ALERT_URLS, start=1):
        entry = f"entry {number} ({url.partition(':')[0]}://)"
        if url not in understood:
            problems.append(f"Apprise doesn't understand {entry}.")
        elif url not in reached:
            problems.append(f"The test didn't reach {entry}.")
    return problems


def where_heard() -> str:
    """For whoever raises or expects a message. Whether it arrives is known only later, on the alert's page."""
    if settings.ALERT_URLS:
        return "It goes to the alert channels."
    return "No alert channel is set (ALERT_URLS), so it shows only on the site."


def send_unrecorded(alert: Alert) -> bool:
    """For an alert that can't be stored. Returns whether anybody was reached."""
    urls = set(settings.ALERT_URLS)
    return bool(_send_to(urls, _title(alert), alert.text, Severity(alert.severity))) or not urls


def ping_heartbeat() -> bool:
    if not settings.HEARTBEAT_URL:
        return False
    try:
        reply = fetch(new_session(), "GET", settings.HEARTBEAT_URL, seconds=HEARTBEAT_SECONDS, max_bytes=MEGABYTE)
        trouble = "" if reply.ok else f"it answered {reply.status}"
    except FetchError as error:
        trouble = str(error)
    if trouble:
        logger.warning("HEARTBEAT_URL didn't take the ping: %s.", trouble)
    return not trouble


def _deliver(alert: Alert) -> None:
    retry_at = clock.now() + timedelta(minutes=min(2**alert.failed_deliveries, LONGEST_RETRY_MINUTES))
    # Claimed by scheduling the retry, so a process killed while it sends loses nothing.
    if not Alert.objects.filter(id=alert.id, deliver_at=alert.deliver_at).update(deliver_at=retry_at):
        return
    urls = {hashlib.sha256(url.encode()).hexdigest()[:12]: url for url in settings.ALERT_URLS}
    title = _title(alert)
    body = _body(alert)
    severity = Severity(alert.severity)
    reached = {key: at for key, at in _already_told(alert).items() if key in urls}
    told = _send_to([url for key, url in urls.items() if key not in reached], title, body, severity)
    reached |= {key: clock.now().timestamp() for key, url in urls.items() if url in told}
    claimed = Alert.objects.filter(id=alert.id, deliver_at=retry_at)
    if len(reached) < len(urls):
        logger.warning("Alert %s reached %s of %s addresses, and will be retried.", alert.id, len(reached), len(urls))
        claimed.update(reached=list(reached.items()), failed_deliveries=alert.failed_deliveries + 1)
        return
    if severity == Severity.CRITICAL:
        reminder = clock.now() + REMIND_EVERY
    else:
        reminder = None
    claimed.update(reached=[], failed_deliveries=0, delivered_at=clock.now(), deliver_at=reminder)


def _send_to(urls: Collection[str], title: str, body: str, severity: Severity) -> set[str]:
    """The addresses that took it in time. Apprise times each read alone, so a thread that trickles is left behind."""
    import apprise

    reached = []

    def notify(url: str) -> None:
        target = apprise.Apprise()
        # Saying that the body is text makes Apprise escape it for services that read HTML.
        text = apprise.NotifyFormat.TEXT
        if target.add(url) and target.notify(body, title, notify_type=NOTIFY_TYPES[severity], body_format=text):
            reached.append(url)

    senders = [threading.Thread(target=notify, args=[url], daemon=True) for url in urls]
    for sender in senders:
        sender.start()
    until = time.monotonic() + SEND_SECONDS
    for sender in senders:
        sender.join(max(until - time.monotonic(), 0))
    return set(reached)


def _already_told(alert: Alert) -> dict[str, float]:
    """When each address was reached. One that keeps failing must not hold up the reminders to the others."""
    repeats = alert.severity == Severity.CRITICAL and alert.resolved_at is None
    stale = (clock.now() - REMIND_EVERY).timestamp()
    return {key: at for key, at in alert.reached if not repeats or at > stale}


def _title(alert: Alert) -> str:
    site = "Fleetwarden sandbox" if settings.SANDBOX else "Fleetwarden"
    return f"{site}, {'since resolved' if alert.resolved_at else alert.severity}: {alert}"


def _body(alert: Alert) -> str:
    site = settings.PUBLIC_URL or FleetState.current().site_url or "http://127.0.0.1:8000"
    link = f"{site}/admin/fleet/alert/{alert.id}/change/"
    return "\n".join(filter(None, (alert.text, alert.hosts_words, link)))
