from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema
from ninja.pagination import paginate
from pydantic import BaseModel, ConfigDict

from fleet import clock, models, store
from fleet.reports.status import Capacity, Jobs, Queue, Status, status
from fleetwarden.api.shapes import ById

router = Router(tags=["status"])


class QueueWorker(BaseModel):
    # Not a Schema, which reads each field of each of hundreds of workers through a wrapper.
    model_config = ConfigDict(from_attributes=True)

    name: str
    running: int | None
    completed: int | None
    failed: int | None
    cordoned: bool | None


class Demand(Schema):
    queue: Queue
    jobs: Jobs
    capacity: Capacity
    workers: list[QueueWorker] | None = Field(description="As the queue lists them, the operator's own included.")


class Sample(Schema):
    """Demand and fleet at one watch. Null is unknown."""

    id: int
    at: datetime
    pending: int | None
    running: int | None
    upcoming: int | None
    oldest_pending_seconds: float | None
    arrivals_per_hour: float | None
    need: float | None = Field(description="In jobs an hour, as are ready, booting and own.")
    ready: float
    booting: float
    own: float
    instances: int
    usd_per_hour: float
    total_usd: float = Field(description="Since the installation began, as is total_jobs.")
    total_jobs: int


@router.get("/status", response=Status)
def get_status(request: HttpRequest) -> Status:
    """Fleet, demand, spend and open alerts as the last watch left them. `status --json` prints the same."""
    return status()


@router.get("/demand", response=Demand)
def get_demand(request: HttpRequest) -> dict[str, object]:
    snapshot = store.load()
    current = status(snapshot)
    reading = snapshot.known_demand(clock.now())
    workers = reading.workers if reading else None
    return {"queue": current.demand, "jobs": current.jobs, "capacity": current.capacity, "workers": workers}


@router.get("/demand/samples", response=list[Sample])
@paginate(ById)
def list_samples(request: HttpRequest) -> QuerySet[models.Sample]:
    return models.Sample.objects.all()
