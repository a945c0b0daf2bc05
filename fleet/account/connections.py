"""Opening vast.ai and the queue, with the pace of calls that all processes share."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import DatabaseError

from fleet import clock, pools
from fleet.demand import open_source, schemes
from fleet.demand.curio import DEFAULT_TASK_TYPES
from fleet.demand.source import DemandError, DemandSource
from fleet.errors import FleetError
from fleet.models import Pace, Policy
from fleet.sandbox import adapter
from fleet.vast.client import VastClient
from fleet.vast.errors import RateLimited
from fleet.vast.transport import Endpoint

# vast.ai's documented gaps between two calls to one endpoint. The others take one second.
GAP_SECONDS = {Endpoint.SEARCH: 6.0, Endpoint.CREATE: 4.5, Endpoint.DESTROY: 3.0, Endpoint.SHOW: 2.0}
# A limit across endpoints has been seen too, so a 429 holds them all back, under this name.
ACCOUNT = "account"
DESTROY_HEAD_START = timedelta(seconds=1)
LONGEST_WAIT = timedelta(seconds=30)
LONGEST_HOLD = timedelta(seconds=60)


class SharedPacer:
    """Destroys go first, since they stop the billing: other calls let one that is waiting pass."""

    def wait(self, endpoint: Endpoint) -> None:
        try:
            self._wait_in_turn(endpoint)
        except DatabaseError:  # a full disk must not keep a destroy from going out
            clock.sleep(_gap(endpoint).total_seconds())

    def _wait_in_turn(self, endpoint: Endpoint) -> None:
        while True:
            now = clock.now()
            stored = dict(Pace.objects.values_list("endpoint", "next_at"))
            turn = _turn(endpoint, _believable(stored, now), now)
            if turn - now > LONGEST_WAIT:
                raise RateLimited(f"vast.ai's rate limit allows no {endpoint} call for {(turn - now).seconds} s.")
            if _swap(endpoint, stored.get(endpoint), turn + _gap(endpoint)):
                break
        if turn > now:
            clock.sleep((turn - now).total_seconds())

    def hold(self, seconds: float) -> None:
        until = clock.now() + timedelta(seconds=min(seconds, LONGEST_HOLD.total_seconds()))
        kept = (until, until + LONGEST_HOLD)
        with suppress(DatabaseError):
            Pace.objects.get_or_create(endpoint=ACCOUNT, defaults={"next_at": until})
            Pace.objects.filter(endpoint=ACCOUNT).exclude(next_at__range=kept).update(next_at=until)


def _gap(endpoint: Endpoint) -> timedelta:
    return timedelta(seconds=GAP_SECONDS.get(endpoint, 1.0))


def _believable(stored: dict[str, datetime], now: datetime) -> dict[str, datetime]:
    """A time further ahead than any hold was written by a clock that has since been set back."""
    return {name: next_at for name, next_at in stored.items() if next_at <= now + 2 * LONGEST_HOLD}


def _turn(endpoint: Endpoint, next_at: dict[str, datetime], now: datetime) -> datetime:
    turns = [now, next_at.get(endpoint, now)]
    if ACCOUNT in next_at:
        turns.append(next_at[ACCOUNT] + (timedelta() if endpoint is Endpoint.DESTROY else DESTROY_HEAD_START))
    last_destroy = next_at.get(Endpoint.DESTROY, now) - _gap(Endpoint.DESTROY)
    if last_destroy > now:
        turns.append(last_destroy + DESTROY_HEAD_START)
    return max(turns)


def _swap(endpoint: Endpoint, seen: datetime | None, next_at: datetime) -> bool:
    """False when another process took that turn first."""
    if seen is None:
        return Pace.objects.get_or_create(endpoint=endpoint.value, defaults={"next_at": next_at})[1]
    return bool(Pace.objects.filter(endpoint=endpoint.value, next_at=seen).update(next_at=next_at))


def vast() -> VastClient:
    if settings.SANDBOX:
        return VastClient(adapter.VAST_ORIGIN, adapter.KEY, session=adapter.session())
    return VastClient(settings.VAST_URL, settings.VAST_API_KEY, pacer=SharedPacer())


def demand_source() -> DemandSource:
    """The current pool's queue."""
    if pools.queue_is_simulated():
        return open_source(adapter.queue_url(pools.current()), task_types=(), session=adapter.session())
    if not pools.demand_url():
        raise DemandError("This pool has no queue. Set DEMAND_URL on the server, and restart it.")
    policy = Policy.current()
    return open_source(
        pools.demand_url(),
        task_types=policy.task_type_list,
        query=pools.demand_query(),
        retry_lost_jobs=policy.retry_lost_jobs,
    )


def check_queue_is_its_own(policy: Policy, others: Iterable[Policy]) -> None:
    """Two pools on one queue would each rent for the whole backlog. Raises DemandError."""
    own = _work_of(policy)
    for other in others:
        if not own.isdisjoint(_work_of(other)):
            raise DemandError(
                f"Pool {other.pool} reads the same queue, and each pool would rent for all of its work. "
                f"Name another in {pools.variable('DEMAND_URL', policy.pool)}."
            )


def _work_of(policy: Policy) -> set[tuple[str, ...]]:
    with pools.use(policy.pool):
        url = pools.demand_url()
        query = " ".join(pools.demand_query().split())
    try:
        url = schemes.standard(url)
        queues = schemes.queues(url)
    except FleetError:  # a missing or bad URL is reported when it is read
        return set()
    without_login = re.sub(r"://[^/]*@", "://", url)
    if queues:
        return {(without_login.partition("?")[0].removesuffix("/0").rstrip("/"), queue) for queue in queues}
    if "task_types" in schemes.kind_of(url).takes:
        return {(without_login, task) for task in policy.task_type_list or DEFAULT_TASK_TYPES}
    return {(without_login, query)}


def queue_environment() -> dict[str, str]:
    """What a launch tells the worker about the queue. DEMAND_URL's address and login never leave this server."""
    url = pools.demand_url()
    queues = schemes.queues(url) if url else ()
    if queues:
        return {"FLEET_QUEUES": ",".join(queues)}
    return {}
