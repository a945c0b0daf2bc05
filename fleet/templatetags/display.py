"""How figures, times and states look on every page. None is shown as a dash, never as zero."""

import math
from datetime import datetime, timedelta
from decimal import Decimal

from django import template
from django.conf import settings
from django.utils import timezone
from django.utils.html import format_html

from fleet import clock, links
from fleet.core.values.words import NOISE, dollars, plural

register = template.Library()
register.simple_tag(links.link, name="link")
register.simple_tag(links.operation_url, name="operation_url")

Number = float | Decimal | None
DASH = "\N{EN DASH}"
NEARLY_FULL = 85
LEAST_SUM = 0.0001  # dollars. A bill is below it for a minute, but the cost of one job may always be.
TONES = {
    "good": ("working", "done", "active", "auto", "resolved", "accepted"),
    "busy": ("requested", "loading", "warming", "sending", "approve", "observe", "observed", "info"),
    "warn": (
        "draining",
        "stopped",
        "outbid",
        "proposed",
        "doubtful",
        "draft",
        "waiting",
        "warning",
        "paused",
        "refused",
    ),
    "bad": ("failed", "critical", "banned"),
}
TONE_OF = {state: tone for tone, states in TONES.items() for state in states}


@register.simple_tag
def simulated() -> str:
    """What the sandbox simulates here. Empty on a live account."""
    if not settings.SANDBOX:
        return ""
    if settings.DEMAND_URL:
        return "market"
    return "market and queue"


@register.filter
def usd(amount: Number, places: int = 2) -> str:
    if amount is None:
        return DASH
    if places <= 2 and NOISE <= amount < LEAST_SUM:
        return f"<{dollars(LEAST_SUM, 4)}"
    return dollars(amount, places).replace("-", "\N{MINUS SIGN}")


register.filter(plural)


@register.filter
def figure(number: Number, places: int = 0) -> str:
    if number is None:
        return DASH
    return f"{number:,.{places}f}"


@register.filter
def percent(share: float | None) -> str:
    """Rounded down, so that 100% means all."""
    if share is None:
        return DASH
    return f"{math.floor(round(share * 1000, 6)) / 10:g}%"


@register.filter
def duration(span: timedelta | None) -> str:
    if span is None:
        return DASH
    seconds = abs(round(span.total_seconds()))
    hours, minutes = divmod(seconds // 60, 60)
    if hours > 365 * 24:
        return "over a year"
    if hours >= 48:
        return plural(hours // 24, "day")
    if hours:
        if minutes:
            return f"{hours} h {minutes} min"
        return f"{hours} h"
    if minutes:
        return f"{minutes} min"
    return f"{seconds} s"


@register.filter
def seconds(count: float | None, unit: int = 1) -> str:
    # timedelta overflows on an estimate that amounts to never.
    return duration(None if count is None else timedelta(seconds=min(count * unit, 1e10)))


@register.filter
def minutes(count: float | None) -> str:
    return seconds(count, 60)


@register.filter
def hours(count: float | None) -> str:
    return seconds(count, 3600)


@register.filter
def when(at: datetime | None) -> str:
    """In the viewer's zone."""
    if at is None:
        return DASH
    local = timezone.localtime(at)
    if local.year == timezone.localtime(clock.now()).year:
        year = ""
    else:
        year = f" {local.year}"
    return _time(local, f"{local.day} {local:%b}{year} {local:%H:%M}")


@register.filter
def ago(at: datetime | None) -> str:
    """Also for a time to come: "in 3 min"."""
    if at is None:
        return DASH
    span = clock.now() - at
    return _time(timezone.localtime(at), f"{duration(span)} ago" if span >= timedelta(0) else f"in {duration(span)}")


@register.filter
def badge(state: str, tone: str = "") -> str:
    return format_html('<span class="badge {}">{}</span>', tone or TONE_OF.get(state, ""), state.replace("_", " "))


@register.inclusion_tag("admin/parts/meter.html")
def meter(used: float, limit: float) -> dict[str, object]:
    percent = min(round(100 * used / limit), 100) if limit else 100
    tone = ""
    if used > limit:
        tone = "bad"
    elif percent >= NEARLY_FULL:
        tone = "warn"
    return {"percent": percent, "tone": tone}


def _time(local: datetime, text: str) -> str:
    return format_html('<time datetime="{}" title="{}">{}</time>', local.isoformat(), f"{local:%F %T %Z}", text)
