"""DEMAND_URL as people write it."""

import re

from fleet.demand.source import DemandError, split_url
from fleet.errors import FleetError
from fleet.text import postgres_url

POSTGRES = ("postgresql", "postgres", "yugabyte", "yugabytedb")
# SQLAlchemy names its driver in the scheme.
SQL_DRIVER = re.compile(r"(postgres(?:ql)?)\+\w+$")


def scheme(url: str) -> str:
    written, found, _ = url.strip().partition("://")
    return SQL_DRIVER.sub(r"\1", written.lower()) if found else ""


def postgres(url: str) -> str:
    try:
        return postgres_url.standard("DEMAND_URL", url)
    except FleetError as error:
        raise DemandError(str(error)) from None


def http(url: str) -> str:
    _require_host(url)
    return f"{scheme(url)}://{url.partition('://')[2]}"


def _require_host(url: str) -> None:
    parts = split_url(url)
    try:
        sound = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"\s", url):
        raise DemandError("DEMAND_URL needs a host name, a port from 1 to 65535 if any, and no spaces.")
