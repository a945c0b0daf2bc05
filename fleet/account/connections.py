"""The clients for this installation: the real services, or the sandbox behind the same protocols."""

from django.conf import settings

from fleet.account.pacing import SharedPacer
from fleet.demand import open_source, schemes
from fleet.demand.source import DemandSource
from fleet.models import Policy
from fleet.sandbox import adapter
from fleet.vast.client import VastClient


def vast() -> VastClient:
    if settings.SANDBOX:
        return VastClient(adapter.VAST_ORIGIN, adapter.KEY, session=adapter.session())
    return VastClient(settings.VAST_URL, settings.VAST_API_KEY, pacer=SharedPacer())


def demand_source() -> DemandSource:
    if settings.SANDBOX and not settings.DEMAND_URL:
        return open_source(adapter.QUEUE_URL, task_types=(), session=adapter.session())
    return open_source(settings.DEMAND_URL, task_types=Policy.current().task_type_list, query=settings.DEMAND_QUERY)


def queue_environment() -> dict[str, str]:
    """What a launch tells the worker about the queue. DEMAND_URL's address and login never leave this server."""
    queues = schemes.queues(settings.DEMAND_URL) if settings.DEMAND_URL else ()
    if queues:
        return {"FLEET_QUEUES": ",".join(queues)}
    return {}
