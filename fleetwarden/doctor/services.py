"""Checks of vast.ai and the ways to reach people."""

from collections import Counter
from datetime import timedelta
from urllib.parse import urlsplit

from django.conf import settings

from fleet import clock
from fleet.account import connections, offers
from fleet.alerts import delivery
from fleet.core.values.words import dollars, plural
from fleet.models import Policy
from fleetwarden.doctor.finding import Finding, failure, ok, skipped, warning

KEY_FIX = "Check VAST_URL, and that VAST_API_KEY has instance_read, instance_write and billing_read."
FEW_OFFERS = 5


def vast_key() -> Finding:
    vast = connections.vast()
    rentals = vast.rentals()
    vast.charges(clock.now() - timedelta(hours=1), clock.now())
    if settings.SANDBOX:
        account = "VAST_API_KEY isn't set, so this is the sandbox's account"
    else:
        account = f"The key works at {urlsplit(settings.VAST_URL).hostname}"
    return ok(f"{account}. Instances on it: {len(rentals)}.")


def timers() -> Finding:
    hours = Policy.current().max_unattended_hours
    if hours is None:
        text = "max_unattended_hours is empty, so the workers would go on billing if this server died."
        return warning(text, "Set max_unattended_hours to 3 in the limits.")
    connections.vast().timers()
    return ok(f"The key can read timers, which end a dead server's workers within {plural(hours, 'hour')}.")


def credit() -> Finding:
    usd = connections.vast().credit()
    policy = Policy.current().values
    day = min(policy.max_usd_per_day, 24 * policy.max_usd_per_hour)
    fix = "Add credit in vast.ai's console."
    if usd <= 0:
        return failure(f"The account has no credit ({dollars(usd)}).", fix)
    if usd < day:
        return warning(
            f"The credit of {dollars(usd)} is less than Policy allows for one day ({dollars(day)}).",
            "Add credit, or lower the limits.",
        )
    return ok(f"The account has {dollars(usd)} of credit.")


def offer_yield() -> Finding:
    offers.refresh()
    ranked = offers.ranked()
    fit = [offer for offer in ranked if not offer.excluded]
    text = f"{len(fit)} of the {len(ranked)} offers that the search found may be rented."
    if not ranked:
        text = "No offer passes the offer filter."
    if fit:
        text += f" The best is {fit[0].quote.host.gpu_name} at {dollars(fit[0].quote.price.per_hour)}/h."
    if len(fit) >= FEW_OFFERS:
        return ok(text)
    reasons = [offer.excluded for offer in ranked if offer.excluded]
    if reasons:
        commonest, count = Counter(reason.kind for reason in reasons).most_common(1)[0]
        example = next(reason for reason in reasons if reason.kind is commonest)
        text += f" {count} are excluded for a reason like this: {example}."
    fix = "Loosen the offer filter in the worker's description, or raise max_offer_usd_per_hour."
    if fit:
        return warning(text, fix)
    return failure(text, fix)


def alert_urls(*, send: bool) -> Finding:
    if not settings.ALERT_URLS:
        return _unset("ALERT_URLS isn't set, so alerts show on the site only.", "Set ALERT_URLS to an Apprise URL.")
    problems = delivery.check_addresses(test_from="the checks for going live" if send else "")
    if send or problems:
        return tested_alerts(problems)
    return ok("Apprise understands each address. --send-alert tries them.")


def tested_alerts(problems: list[str]) -> Finding:
    if problems:
        return failure(
            " ".join(problems), "Check ALERT_URLS against Apprise's list. A plain webhook is json://host/path."
        )
    return ok("A test reached each address.")


def heartbeat(*, send: bool) -> Finding:
    if not settings.HEARTBEAT_URL:
        text = "HEARTBEAT_URL isn't set, so nobody would hear of a dead server before the work stopped."
        return _unset(text, "Set HEARTBEAT_URL to a monitor that expects a request every minute.")
    if send and not delivery.ping_heartbeat():
        return failure("HEARTBEAT_URL didn't take the ping.", "Copy the monitor's ping URL again.")
    return ok("The monitor took a ping." if send else "It is set. --send-alert pings it.")


def _unset(text: str, fix: str) -> Finding:
    if settings.SANDBOX:
        return skipped(text)
    return warning(text, fix)
