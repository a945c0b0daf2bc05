"""The work queues that a fleet can follow. `schemes` lists them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fleet.demand import schemes
from fleet.demand.source import DemandError as DemandError
from fleet.demand.source import DemandSource as DemandSource
from fleet.demand.source import split_url as split_url

if TYPE_CHECKING:
    import requests


def open_source(
    url: str, *, task_types: tuple[str, ...] = (), session: "requests.Session | None" = None, query: str = ""
) -> DemandSource:
    """Connects to nothing yet. Raises DemandError for a URL that no source takes."""
    kind, options = schemes.kind_of(url), {"task_types": task_types, "session": session, "query": query}
    source: DemandSource = resolve_name(kind.source)(schemes.standard(url), *(options[name] for name in kind.takes))
    return source


def __getattr__(name: str) -> Any:
    """A source's class, by its name."""
    for kind in schemes.KINDS:
        if kind.source.endswith(f":{name}"):
            return resolve_name(kind.source)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
