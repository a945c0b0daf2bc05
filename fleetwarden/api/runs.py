from datetime import datetime

from django.db.models import Max, QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from agent import models
from agent.operations import RunNow
from conversation import models as conversation
from fleet.core.values.steps import StepKind
from fleet.operations import perform
from fleetwarden.access.bearer import OPERATOR, actor_of
from fleetwarden.api.conversation import Message
from fleetwarden.api.errors import found
from fleetwarden.api.shapes import ById, Id, matching

router = Router(tags=["runs"])


class PlanStep(Schema):
    kind: StepKind
    target: str
    reason: str


class Run(Schema):
    id: int
    started_at: datetime
    ended_at: datetime | None
    trigger: models.Run.Trigger
    mode: str
    ending: models.Run.Ending
    plan: list[PlanStep]
    plan_reason: str
    model: str
    model_calls: int
    prompt_tokens: int
    completion_tokens: int
    error: str
    reply_id: int | None = Field(description="The message in which the model answered in words.")


class QueuedRun(Schema):
    after: int = Field(description="The run will be the first in /runs?after=THIS.")


@router.get("/runs", response=list[Run])
@paginate(ById)
def list_runs(request: HttpRequest, ending: models.Run.Ending | None = None) -> QuerySet[models.Run]:
    return matching(models.Run.objects.all(), ending=ending)


@router.post("/runs", response={202: QueuedRun}, auth=OPERATOR)
def start_run(request: HttpRequest) -> Status[QueuedRun]:
    """Queues a run for the cluster. Refused while the fleet is paused or a run is under way."""
    latest = models.Run.objects.aggregate(id=Max("id", default=0))["id"]
    perform(RunNow(), actor_of(request))
    return Status(202, QueuedRun(after=latest))


@router.get("/runs/{int:id}", response=Run)
def get_run(request: HttpRequest, id: Id) -> models.Run:
    return found(models.Run.objects.all(), id)


@router.get("/runs/{int:id}/messages", response=list[Message])
@paginate(ById)
def list_run_messages(request: HttpRequest, id: Id) -> QuerySet[conversation.Message]:
    return conversation.Message.objects.filter(run_id=found(models.Run.objects.all(), id).id)
