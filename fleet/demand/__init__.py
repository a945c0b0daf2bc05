"""The work queues that a fleet can follow."""

import requests

from fleet.demand.curio import CurioSource
from fleet.demand.http import HttpSource
from fleet.demand.source import DemandError, DemandSource, split_url


def open_source(url: str, *, task_types: tuple[str, ...] = (), session: requests.Session | None = None) -> DemandSource:
    """Connects to nothing yet. Raises DemandError for a URL that no source takes."""
    scheme = split_url(url).scheme
    if scheme in ("postgres", "postgresql"):
        return CurioSource(url, task_types)
    if scheme in ("http", "https"):
        return HttpSource(url, session)
    raise DemandError("DEMAND_URL must start with postgresql:// for Curio's database, or http(s):// for another queue.")
