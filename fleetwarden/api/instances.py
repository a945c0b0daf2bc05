from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema
from ninja.pagination import paginate

from fleet import models
from fleet.core.values.worker import Phase, Purpose
from fleet.reports import freshness
from fleet.store import costs
from fleetwarden.api.errors import found
from fleetwarden.api.shapes import ById, Id, InPool, matching, of_chosen_pool

router = Router(tags=["fleet"])


class Host(Schema):
    machine_id: int
    host_id: int
    gpu_name: str
    num_gpus: int
    gpu_ram_gb: float
    cpu_ram_gb: float
    cpu_cores: float
    country: str
    location: str


class Instance(InPool):
    id: int
    vast_id: int | None = Field(validation_alias="instance_id", description="Null until vast.ai confirms the rental.")
    label: str
    worker_name: str = Field(validation_alias="name")
    worker_version: str = Field(validation_alias="version")
    owner: models.Instance.Owner
    purpose: Purpose
    phase: Phase
    phase_since: datetime
    stale: bool = Field(description="The last listing failed or is old. `/status` has its time.")
    fault: str = Field(description="Why it was found sick. Empty if it wasn't.")
    vast_status: str = Field(validation_alias="status")
    vast_status_message: str = Field(validation_alias="status_message")
    host: Host
    workers_per_gpu: int = Field(description="As it was launched.")
    usd_per_hour: float = Field(validation_alias="price.per_hour", description="While it runs, with its disk.")
    usd_per_hour_now: float = Field(description="Its disk alone while it is stopped or outbid, and 0 once it is gone.")
    is_bid: bool = Field(description="Whether it is interruptible. Its `usd_per_hour` is then our bid and the disk.")
    on_demand_usd_per_hour: float | None = Field(description="For a bid that we placed, the price without one.")
    evictions: int
    spent_usd: float
    requested_at: datetime
    ready_at: datetime | None
    contract_ends_at: datetime | None = Field(validation_alias="ends_at")
    running_jobs: int | None = Field(validation_alias="running")
    completed_jobs: int = Field(validation_alias="jobs")
    failed_jobs: int
    jobs_per_hour: float | None = Field(description="Measured while work was waiting.")
    usd_per_job: float | None

    @staticmethod
    def resolve_usd_per_hour_now(instance: models.Instance) -> float:
        if instance.phase == Phase.GONE:
            return 0.0
        return costs.hourly_usd(instance)


@router.get("/instances", response=list[Instance])
@paginate(ById)
def list_instances(
    request: HttpRequest, phase: Phase | None = None, vast_id: Id | None = None
) -> QuerySet[models.Instance]:
    """With no filter, the instances that are on the account now. `phase=gone` gives the past ones."""
    rows = of_chosen_pool(models.Instance.objects.all())
    if phase is None and vast_id is None:
        return freshness.marked(rows & models.Instance.objects.live())
    return matching(freshness.marked(rows), phase=phase, instance_id=vast_id)


@router.get("/instances/{int:id}", response=Instance)
def get_instance(request: HttpRequest, id: Id) -> models.Instance:
    return found(freshness.marked(models.Instance.objects.all()), id)
