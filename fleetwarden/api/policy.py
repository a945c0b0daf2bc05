from datetime import datetime
from typing import Annotated, Any

from django.db import models as db
from django.http import HttpRequest
from ninja import Field, Router, Schema
from ninja.pagination import paginate
from pydantic import ConfigDict, SkipValidation, create_model

from fleet import models, operations, pools
from fleet.controls import policy
from fleet.models.policy import SECRET_FIELDS, SHARING_FIELDS
from fleet.operations import decisions
from fleetwarden.access.bearer import ADMIN, OPERATOR, actor_of
from fleetwarden.api.errors import checking_input, found
from fleetwarden.api.shapes import CONFIRM, ById, Id, one_of

router = Router(tags=["policy"])
# By an approval's status.
PROPOSAL_STATUSES = {
    "waiting": "proposed",
    "accepted": "accepted",
    "rejected": "rejected",
    "withdrawn": "withdrawn",
    "expired": "expired",
    "failed": "expired",
}
ProposalStatus: Any = one_of(dict.fromkeys(PROPOSAL_STATUSES.values()))

TYPES = {db.BooleanField: bool, db.IntegerField: int, db.FloatField: float, db.DecimalField: float}


def _declared(name: str, *, or_text: bool = False, **options: Any) -> Any:
    field = policy.FIELDS[name]
    kind: Any = TYPES.get(type(field), str)
    if field.choices:
        kind = one_of(dict(field.get_choices(include_blank=field.blank)))
    if or_text and kind in (int, float, bool):
        kind = Annotated[kind | str, SkipValidation]  # `policy.change` says better what is wrong with a value
    return kind | None if field.null else kind, Field(description=str(field.help_text), **options)


# The secret fields can be set, but no token reads them back.
Policy: Any = create_model(
    "Policy",
    __base__=Schema,
    **{name: _declared(name) for name in policy.FIELDS if name not in (*SECRET_FIELDS, *SHARING_FIELDS)},
)
PolicyUpdate: Any = create_model(
    "PolicyUpdate",
    __config__=ConfigDict(strict=True, extra="allow"),  # `policy.change` refuses an unknown name, and suggests one
    **{name: _declared(name, or_text=True, default=None) for name in policy.FIELDS},
)


class FieldChange(Schema):
    field: str
    before: str
    after: str


class PolicyChange(Schema):
    id: int
    at: datetime
    author: str
    changes: list[FieldChange]

    @staticmethod
    def resolve_changes(change: models.PolicyChange) -> list[dict[str, str]]:
        return [{"field": name, "before": before, "after": after} for name, (before, after) in change.changes.items()]


@router.get("/policy", response=Policy)
def get_policy(request: HttpRequest) -> models.Policy:
    """Without the registry login, the start script and the environment."""
    return models.Policy.current()


@router.patch("/policy", response=Policy, auth=ADMIN)
def change_policy(request: HttpRequest, body: PolicyUpdate, confirm: bool = CONFIRM) -> models.Policy:
    """Sets the fields given, all or none. A number or a truth may be text, as a person would type it."""
    with checking_input():
        values = {name: value for name, value in body if name in body.model_fields_set}
        operations.perform(operations.read("set_policy", values), actor_of(request), confirmed=confirm)
    return models.Policy.current()


@router.get("/policy/changes", response=list[PolicyChange])
@paginate(ById)
def list_policy_changes(request: HttpRequest) -> db.QuerySet[models.PolicyChange]:
    return models.PolicyChange.objects.all()


@router.post("/pause", response=Policy, auth=OPERATOR)
def pause(request: HttpRequest) -> models.Policy:
    """Stops the runs. Instances go on working and billing, and only an admin can choose another mode."""
    operations.perform(operations.read("pause", {"pool": pools.chosen()}), actor_of(request))
    return models.Policy.current()


class PolicyProposal(Schema):
    id: int
    field: str
    old: str
    value: str
    reason: str
    warning: str = Field(description="Set when it may be a slip, such as a limit raised tenfold.")
    status: ProposalStatus
    outcome: str
    asked_at: datetime
    author: str
    decided_by: str

    @staticmethod
    def resolve_field(approval: models.Approval) -> str:
        return ", ".join(approval.basis)

    @staticmethod
    def resolve_old(approval: models.Approval) -> str:
        return ", ".join(approval.basis.values())

    @staticmethod
    def resolve_value(approval: models.Approval) -> str:
        return ", ".join(approval.arguments[name] for name in approval.basis)

    @staticmethod
    def resolve_status(approval: models.Approval) -> str:
        return PROPOSAL_STATUSES[approval.state]


def _proposals() -> db.QuerySet[models.Approval]:
    return models.Approval.objects.filter(operation="set_policy")


@router.get("/policy/proposals", response=list[PolicyProposal])
@paginate(ById)
def list_policy_proposals(request: HttpRequest, status: ProposalStatus | None = None) -> db.QuerySet[models.Approval]:
    """The changes that a model has asked for."""
    stored = [name for name, shown in PROPOSAL_STATUSES.items() if status in (None, shown)]
    return _proposals().filter(status__in=stored)


@router.post("/policy/proposals/{int:id}/accept", response=PolicyProposal, auth=ADMIN)
def accept_policy_proposal(request: HttpRequest, id: Id) -> models.Approval:
    """It expires instead if the field has been changed since."""
    decisions.accept(found(_proposals(), id).id, actor_of(request))
    return decisions.find(id)


@router.post("/policy/proposals/{int:id}/reject", response=PolicyProposal, auth=ADMIN)
def reject_policy_proposal(request: HttpRequest, id: Id) -> models.Approval:
    decisions.reject(found(_proposals(), id).id, actor_of(request))
    return decisions.find(id)
