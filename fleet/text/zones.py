"""Time zones as people write them."""

from functools import cache
from zoneinfo import available_timezones


def named(text: str) -> str:
    """The zone's proper name, given that or its city in any letter case. Empty if there is no such zone."""
    return _names().get("_".join(text.casefold().split()), "")


def unknown(text: str) -> str:
    return f"{text!r} is not a time zone. Write one like Europe/Oslo, America/New_York or UTC."


@cache
def _names() -> dict[str, str]:
    zones = sorted(available_timezones() - {"localtime", "Factory"}, reverse=True)
    cities = {zone.rpartition("/")[2].casefold(): zone for zone in zones if not zone.startswith("Etc/")}
    return cities | {zone.casefold(): zone for zone in zones}
