"""Which pool the code works on. Like the clock, it is set around a piece of work, and not handed down through it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.conf import settings

from fleet.core.values.policy import DEFAULT_POOL

DEFAULT = DEFAULT_POOL
NAME = "[a-z][a-z0-9_-]{0,23}"
QUEUE_SETTING = re.compile(r"\bDEMAND_(?:URL|QUERY)\b")

_chosen: ContextVar[str] = ContextVar("pool", default="")


def chosen() -> str:
    """Empty if none was named. Lists and money then cover the account."""
    return _chosen.get()


def current() -> str:
    """For wherever one pool is needed."""
    return _chosen.get() or DEFAULT


@contextmanager
def use(name: str | None) -> Iterator[None]:
    """Inside it, Policy, the state, the queue, offers and history are this pool's. None changes nothing."""
    token = _chosen.set(_chosen.get() if name is None else name)
    try:
        yield
    finally:
        _chosen.reset(token)


def variable(setting: str, name: str | None = None) -> str:
    """Pool `render` reads DEMAND_URL_RENDER in place of DEMAND_URL."""
    name = name or current()
    if name == DEFAULT:
        return setting
    return f"{setting}_{name.upper().replace('-', '_')}"


def demand_url() -> str:
    return _setting("DEMAND_URL")


def demand_query() -> str:
    return _setting("DEMAND_QUERY")


def queue_is_simulated() -> bool:
    return bool(settings.SANDBOX) and not demand_url()


def in_own_terms(text: str) -> str:
    """A message about the queue, with the names of this pool's variables."""
    return QUEUE_SETTING.sub(lambda found: variable(found[0]), text)


def label_prefix(installation: str) -> str:
    """A label names its pool, so that a restored database can place what it finds."""
    if current() == DEFAULT:
        return installation
    return f"{installation}{current()}-"


def of_label(label: str, names: Iterable[str]) -> str:
    """`default`, unless the label names one of these."""
    named = re.fullmatch(rf"fw-[0-9a-f]{{6}}-({NAME})-[0-9a-f]{{8}}", label)
    if named and named[1] in names:
        return named[1]
    return DEFAULT


def _setting(name: str) -> str:
    if current() == DEFAULT:
        return str(getattr(settings, name))
    return str(settings.POOL_QUEUES.get(variable(name), ""))
