"""A route for each declared operation, the approvals and the log of changes."""

import json
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Query, Router, Schema
from ninja.errors import HttpError
from ninja.pagination import paginate
from pydantic import AwareDatetime

from fleet import models, operations, pools
from fleet.core.values.steps import ActorKind
from fleet.models.change import Interface
from fleet.operations import decisions
from fleetwarden.access.bearer import OPERATOR, actor_of
from fleetwarden.api.actions import Action
from fleetwarden.api.shapes import CONFIRM, NO_REASON, ById, Id, Reason, matching, one_of

router = Router(tags=["operations"])
ApprovalStatus: Any = one_of(models.Approval.Status.values)
ApprovalKind: Any = one_of(models.Approval.Kind.values)

DRY_RUN: Any = Query(False, description="Only say what it would do.")  # type: ignore[type-arg]


class Declaration(Schema):
    name: str
    role: str
    help: str
    arguments: dict[str, Any] = Field(description="A JSON schema.")
    has_inverse: bool


class Outcome(Schema):
    text: str = Field(description="What was done or, in a dry run, what would be.")
    warning: str = Field("", description="What is still under way, or what you should know.")
    actions: list[Action] = Field([], description="The steps that it sent to vast.ai or the queue.")


class Approval(Schema):
    id: int
    kind: ApprovalKind
    subject_id: int | None = Field(description="The id of its action, rule or note change.")
    operation: str
    arguments: dict[str, Any]
    until: datetime | None
    role: str
    title: str
    effect: str
    warning: str
    reason: str
    status: ApprovalStatus = Field(validation_alias="state")
    outcome: str
    author: str
    asked_at: datetime
    expires_at: datetime | None
    decided_by: str
    run_id: int | None
    message_id: int | None


class LoggedChange(Schema):
    id: int
    at: datetime
    operation: str
    subject: str
    text: str
    reason: str
    actor: ActorKind
    author: str
    via: Interface
    status: str = Field(description="`done`, unless it is a step that is still under way or has failed.")
    outcome: str
    until: datetime | None = Field(description="When it is to be taken back by itself.")
    is_undo: bool
    action_id: int | None
    approval_id: int | None
    run_id: int | None
    message_id: int | None


@router.get("/operations", response=list[Declaration])
def list_operations(request: HttpRequest) -> list[dict[str, Any]]:
    return [
        {
            "name": kind.name,
            "role": kind.role,
            "help": kind.help(),
            "arguments": kind.json_schema(),
            "has_inverse": bool(kind.inverse_role),
        }
        for kind in operations.DECLARED.values()
    ]


def _add_route(kind: type[operations.Operation]) -> None:
    def operate(request: HttpRequest, confirm: bool = CONFIRM, dry_run: bool = DRY_RUN) -> operations.Outcome:
        actor = actor_of(request)
        actor.require(kind.role)
        operation = operations.read(kind.name, _arguments(request))
        if dry_run:
            return operations.Outcome(operation.describe_to(actor), " ".join(operation.questions()))
        return operations.perform(operation, actor, confirmed=confirm)

    operate.__name__ = f"do_{kind.name}"
    body = {"requestBody": {"content": {"application/json": {"schema": kind.json_schema()}}}}
    described = {"summary": kind.heading(), "description": f"{kind.help()} It needs the {kind.role} role."}
    router.post(f"/operations/{kind.name}", response=Outcome, openapi_extra=body, **described)(operate)  # type: ignore[arg-type]


def _arguments(request: HttpRequest) -> dict[str, Any]:
    """Not left to ninja, so that a bad argument gets the same words as on the site and in a command."""
    try:
        arguments = json.loads(request.body or "{}")
    except (ValueError, RecursionError):
        raise HttpError(400, "") from None
    if not isinstance(arguments, dict):
        raise HttpError(422, "The body must be a JSON object.")
    if pools.chosen():
        arguments.setdefault("pool", pools.chosen())
    return arguments


for declared in operations.DECLARED.values():
    _add_route(declared)


@router.get("/approvals", response=list[Approval])
@paginate(ById)
def list_approvals(request: HttpRequest, status: ApprovalStatus = "waiting") -> QuerySet[models.Approval]:
    """Whatever waits for a click. Another `status` gives those that were decided."""
    if status == models.Approval.Status.WAITING:
        return models.Approval.objects.waiting()
    return models.Approval.objects.filter(status=status)


@router.get("/approvals/{int:id}", response=Approval)
def get_approval(request: HttpRequest, id: Id) -> models.Approval:
    return decisions.find(id)


@router.post("/approvals/{int:id}/accept", response=Approval, auth=OPERATOR)
def accept_approval(request: HttpRequest, id: Id) -> models.Approval:
    """Answers 409 if it has expired, was decided already, or is refused now."""
    decisions.accept(id, actor_of(request))
    return decisions.find(id)


@router.post("/approvals/{int:id}/reject", response=Approval, auth=OPERATOR)
def reject_approval(request: HttpRequest, id: Id, body: Reason = NO_REASON) -> models.Approval:
    """The model reads the reason."""
    decisions.reject(id, actor_of(request), body.reason)
    return decisions.find(id)


@router.get("/changes", response=list[LoggedChange])
@paginate(ById)
def list_changes(
    request: HttpRequest,
    operation: str | None = None,
    actor: ActorKind | None = None,
    author: str | None = None,
    since: AwareDatetime | None = None,
) -> QuerySet[models.Change]:
    """Who did what, when, why, and through which interface."""
    logged = models.Change.objects.select_related("action")
    return matching(logged, operation=operation, actor=actor, author=author, at__gte=since)
