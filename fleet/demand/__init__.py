"""The work queues that a fleet can follow. `schemes` lists them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from fleet.demand import schemes
from fleet.demand.source import DemandSource as DemandSource
from fleet.workers.scripts.slot import USUAL_RERUNS

if TYPE_CHECKING:
    import requests


def open_source(
    url: str,
    *,
    task_types: tuple[str, ...] = (),
    session: "requests.Session | None" = None,
    query: str = "",
    retry_lost_jobs: bool | None = None,
) -> DemandSource:
    """Connects to nothing yet. Raises DemandError for a URL that no source takes.

    Each reading passes `retry_lost_jobs` on to the RQ and Celery presets' workers, unless it is None.
    """
    kind = schemes.kind_of(url)
    most_reruns = {True: USUAL_RERUNS, False: 0, None: None}[retry_lost_jobs]
    options = {"task_types": task_types, "session": session, "query": query, "most_reruns": most_reruns}
    source: DemandSource = resolve_name(kind.source)(schemes.standard(url), *(options[name] for name in kind.takes))
    return source
