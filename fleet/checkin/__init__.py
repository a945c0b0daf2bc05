"""Workers may report their phase, benchmark, counters and log, and learn whether to drain."""

from django.conf import settings

from fleet.checkin import tokens

PATH = "checkin/"


def environment(label: str) -> dict[str, str]:
    """What a launch adds to the worker's variables. Without PUBLIC_URL it would have nowhere to call."""
    if not settings.PUBLIC_URL:
        return {}
    return {
        "FLEET_CHECKIN_URL": f"{settings.PUBLIC_URL.rstrip('/')}/{PATH}",
        "FLEET_CHECKIN_TOKEN": tokens.issue(label),
    }
