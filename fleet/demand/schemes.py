"""The kinds of DEMAND_URL. The settings check theirs here before Django is up, so a source is imported when opened."""

from collections.abc import Callable
from dataclasses import dataclass

from fleet.demand import urls
from fleet.demand.source import DemandError


@dataclass(frozen=True)
class Kind:
    title: str
    schemes: tuple[str, ...]  # the first is the one that messages name
    standard: Callable[[str], str]  # checks the URL, and escapes its login
    source: str  # its class, or what picks one
    takes: tuple[str, ...] = ()  # which of `open_source`'s options the class is given
    default_queue: str = ""  # for a URL that takes ?queue= and has none
    keeping_jobs: str = ""  # for a queue that by default loses the job of a worker that vanishes: how to prevent that


KINDS = (
    Kind("Curio", urls.POSTGRES, urls.postgres, "fleet.demand.curio:CurioSource", ("task_types",)),
    Kind("JSON", ("http", "https"), urls.http, "fleet.demand.http:HttpSource", ("session",)),
    Kind(
        "RQ",
        ("rq+redis", "rq+rediss"),
        urls.rq,
        "fleet.demand.rq:RqSource",
        ("most_reruns",),
        default_queue="default",
    ),
    Kind(
        "Celery",
        ("celery+redis", "celery+rediss", "celery+amqp", "celery+amqps"),
        urls.celery,
        "fleet.demand.celery:CelerySource",
        ("most_reruns",),
        default_queue="celery",
    ),
    Kind(
        "a list or a stream",
        ("redis", "rediss"),
        urls.redis,
        "fleet.demand.redis_keys:list_or_stream",
        keeping_jobs="Redis hands it out again only if your own code puts it back or claims it.",
    ),
    Kind(
        "an SQL query",
        tuple(f"sql+{name}" for name in urls.POSTGRES),
        urls.sql,
        "fleet.demand.sql:SqlSource",
        ("query",),
    ),
    Kind(
        "a Prometheus query",
        ("prometheus+http", "prometheus+https"),
        urls.http,
        "fleet.demand.prometheus:PrometheusSource",
        ("query", "session"),
    ),
)


def kind_of(url: str) -> Kind:
    for kind in KINDS:
        if urls.scheme(url) in kind.schemes:
            return kind
    choices = ", ".join(f"{kind.schemes[0]}:// ({kind.title})" for kind in KINDS)
    raise DemandError(f"DEMAND_URL must start with {choices}. docs/demand.md has an example of each.")


def standard(url: str) -> str:
    """Raises DemandError, which never repeats the URL."""
    return kind_of(url).standard(url.strip())


def queues(url: str) -> tuple[str, ...]:
    """Those that a worker should take jobs from, where the URL names any."""
    default = kind_of(url).default_queue
    if default:
        return urls.broker(url).queues(default)
    return ()
