"""The work queues that a fleet can follow. `schemes` lists them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from fleet.demand import schemes
from fleet.demand.source import DemandSource as DemandSource

if TYPE_CHECKING:
    import requests


def open_source(
    url: str, *, task_types: tuple[str, ...] = (), session: "requests.Session | None" = None, query: str = ""
) -> DemandSource:
    """Connects to nothing yet. Raises DemandError for a URL that no source takes."""
    kind = schemes.kind_of(url)
    options = {"task_types": task_types, "session": session, "query": query}
    source: DemandSource = resolve_name(kind.source)(schemes.standard(url), *(options[name] for name in kind.takes))
    return source
