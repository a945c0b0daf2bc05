from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from fleet import models, operations, pools, store
from fleet.core.values.steps import ActorKind, StepKind
from fleet.core.values.worker import Purpose
from fleet.errors import Refused
from fleet.ledger import billing, proposals
from fleet.operations.base import outcome_of
from fleetwarden.access.bearer import OPERATOR, actor_of, name_of
from fleetwarden.api.errors import found
from fleetwarden.api.instances import Host
from fleetwarden.api.shapes import NO_REASON, ById, Error, Id, InPool, Reason, matching, of_chosen_pool, one_of

router = Router(tags=["actions"])
ActionStatus: Any = one_of(models.Action.Status.values)


class Action(InPool):
    id: int
    kind: StepKind
    purpose: Purpose
    status: ActionStatus
    reason: str
    outcome: str
    instance_id: int | None = Field(description="Our id for it, not vast.ai's.")
    offer_id: int | None
    offer_host: Host | None
    usd_per_hour: float | None
    is_bid: bool = Field(description="Whether it launches an interruptible rental, or acts on one.")
    actor: ActorKind
    author: str
    decided_by: str
    run_id: int | None
    message_id: int | None
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None = Field(description="Set while it is proposed.")

    @staticmethod
    def resolve_offer_host(action: models.Action) -> object:
        quote = action.quote
        if quote:
            return quote.host
        return None

    @staticmethod
    def resolve_expires_at(action: models.Action) -> datetime | None:
        if action.status == models.Action.Status.PROPOSED:
            return proposals.expires_at(action)
        return None


class ActionError(Error):
    action: Action | None = Field(None, description="The ledger's record, if the step got that far.")


class NewAction(Reason):
    kind: Literal["release", "resume", "destroy", "stop", "start"]
    instance_id: Id = Field(strict=True, description="Our id for it, not vast.ai's.")


class Drain(Schema):
    actions: list[Action]
    billing: str = Field(description="What still bills, in words. A `fleet_drained` alert tells when nothing does.")


@router.get("/actions", response=list[Action])
@paginate(ById)
def list_actions(
    request: HttpRequest,
    status: ActionStatus | None = None,
    kind: StepKind | None = None,
    instance_id: Id | None = None,
    run_id: Id | None = None,
) -> QuerySet[models.Action]:
    """The ledger. `status=proposed` gives what waits for approval."""
    return matching(
        of_chosen_pool(models.Action.objects.all()), status=status, kind=kind, instance=instance_id, run_id=run_id
    )


@router.post("/actions", response={201: Action, 409: ActionError}, auth=OPERATOR)
def act_on_instance(request: HttpRequest, body: NewAction) -> Status[object]:
    """Acts in any mode, within the limits."""
    instance = found(models.Instance.objects.all(), body.instance_id)
    step = operations.read(body.kind, {"instance": instance.label, "reason": body.reason})
    return _answer(201, lambda: operations.perform(step, actor_of(request)))


@router.get("/actions/{int:id}", response=Action)
def get_action(request: HttpRequest, id: Id) -> models.Action:
    return found(models.Action.objects.all(), id)


@router.post("/actions/{int:id}/approve", response={200: Action, 409: ActionError}, auth=OPERATOR)
def approve_action(request: HttpRequest, id: Id) -> Status[object]:
    """Judges the proposal again at the current price, and carries it out."""
    return _answer(200, lambda: outcome_of(proposals.approve(get_action(request, id).id, actor_of(request))))


@router.post("/actions/{int:id}/reject", response=Action, auth=OPERATOR)
def reject_action(request: HttpRequest, id: Id, body: Reason = NO_REASON) -> models.Action:
    """The model reads the reason."""
    return proposals.reject(get_action(request, id).id, name_of(request), body.reason)


@router.post("/drain-all", response=Drain, auth=OPERATOR)
def drain_all(request: HttpRequest) -> dict[str, object]:
    """Pauses, and releases every instance of ours."""
    operation = operations.read("drain_all", {"pool": pools.chosen()})
    released = list(operations.perform(operation, actor_of(request)).actions)
    sentences = [billing.still_billing(store.load()), *billing.left_earlier(released)]
    return {"actions": released, "billing": " ".join(sentences)}


def _answer(status: int, take_step: Callable[[], operations.Outcome]) -> Status[object]:
    """A refusal here carries the ledger's record."""
    try:
        return Status(status, take_step().row)
    except Refused as error:
        return Status(409, {"error": str(error), "action": error.record})
