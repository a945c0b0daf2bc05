from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Status
from ninja.pagination import paginate

from agent import models
from agent.operations import AddWakeUp, CancelWakeUp
from agent.triggers import figures, occasions, wakeups
from fleet.operations import perform
from fleetwarden.access.bearer import OPERATOR, actor_of
from fleetwarden.api.errors import checking_input
from fleetwarden.api.shapes import Body, ById, Id, InPool, matching, one_of

router = Router(tags=["wake-ups"])

State = one_of(models.WakeUp.Status.values)


class WakeUp(InPool):
    id: int
    when: str
    about: str
    digest: bool
    then: str = Field(description="The operation that is done then, if any.")
    until: str = Field(description="When that is taken back.")
    status: State  # type: ignore[valid-type]
    author: str = Field(description="Empty for the model.")
    created_at: datetime
    next_at: datetime | None
    woke_at: datetime | None
    cancelled_by: str


class SavedWakeUp(WakeUp):
    notice: str = Field("", description="When it is next due, and anything that could keep you from hearing it.")


class NewWakeUp(Body):
    when: str = Field(description=f"Like {occasions.EXAMPLES}. Figures: {', '.join(figures.FIGURES)}.")
    about: str = Field("", description=f"What to tell you, in at most {models.MAX_ABOUT_CHARS} characters.")
    digest: bool = Field(False, description="Adds yesterday's cost, jobs and lateness.")
    then: str = Field("", description=AddWakeUp.model_fields["then"].description)
    until: str = Field("", description=AddWakeUp.model_fields["until"].description)


@router.get("/wakeups", response=list[WakeUp])
@paginate(ById)
def list_wake_ups(request: HttpRequest, status: State | None = None) -> QuerySet[models.WakeUp]:  # type: ignore[valid-type]
    return matching(models.WakeUp.objects.all(), status=status)


@router.post("/wakeups", response={201: SavedWakeUp}, auth=OPERATOR)
def add_wake_up(request: HttpRequest, body: NewWakeUp) -> Status[models.WakeUp]:
    """If an active wake-up says the same, that one is returned."""
    with checking_input():
        outcome = perform(AddWakeUp(**body.model_dump()), actor_of(request))
    wake_up = outcome.row
    wake_up.notice = outcome.warning
    return Status(201, wake_up)


@router.post("/wakeups/{int:id}/cancel", response=WakeUp, auth=OPERATOR)
def cancel_wake_up(request: HttpRequest, id: Id) -> models.WakeUp:
    perform(CancelWakeUp(wake_up_id=id), actor_of(request))
    return wakeups.find(id)
