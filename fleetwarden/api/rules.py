from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate
from pydantic import AfterValidator, AwareDatetime, StrictFloat, StrictInt

from fleet import models
from fleet.controls import rules
from fleet.core.values.policy import RuleKind
from fleetwarden.access.bearer import OPERATOR, actor_of, name_of
from fleetwarden.api.errors import checking_input, found
from fleetwarden.api.shapes import ById, Id, Reason, matching, one_of

router = Router(tags=["rules"])
RuleStatus: Any = one_of(models.Rule.Status.values)

Moment = Annotated[
    AwareDatetime,
    Field(gt=datetime(2000, 1, 1, tzinfo=UTC), lt=datetime(3000, 1, 1, tzinfo=UTC)),
    AfterValidator(lambda moment: moment.astimezone(UTC)),
]


class Rule(Schema):
    id: int
    text: str = Field(description="The rule in words.")
    kind: RuleKind
    status: RuleStatus
    country: str
    gpu_name: str
    machine_id: int | None
    host_id: int | None
    usd_per_hour: float | None
    instances: int | None
    jobs_per_hour: float | None
    starts_at: datetime
    ends_at: datetime | None
    reason: str
    ending_reason: str = Field(description="Set while the model asks to end the rule.")
    author: str
    decided_by: str
    message_id: int | None
    created_at: datetime

    @staticmethod
    def resolve_text(rule: models.Rule) -> str:
        return str(rule)


class NewRule(Reason):
    """Takes one subject. avoid: country, gpu_name, machine_id or host_id. cap: usd_per_hour or instances.
    floor: instances or jobs_per_hour."""

    kind: RuleKind
    country: str = ""
    gpu_name: str = ""
    machine_id: StrictInt | None = None
    host_id: StrictInt | None = None
    usd_per_hour: Decimal | None = None
    instances: StrictInt | None = None
    jobs_per_hour: StrictFloat | None = None
    starts_at: Moment | None = Field(None, description="With an offset or Z. Null means now.")
    ends_at: Moment | None = Field(None, description="Null means until somebody ends it.")


@router.get("/rules", response=list[Rule])
@paginate(ById)
def list_rules(request: HttpRequest, status: RuleStatus | None = None) -> QuerySet[models.Rule]:
    return matching(models.Rule.objects.all(), status=status)


@router.post("/rules", response={201: Rule}, auth=OPERATOR)
def add_rule(request: HttpRequest, body: NewRule) -> Status[models.Rule]:
    """It applies at once. If a standing rule says the same, that one is returned."""
    with checking_input():
        return Status(201, rules.add(models.Rule(**body.model_dump()), actor_of(request)))


@router.get("/rules/{int:id}", response=Rule)
def get_rule(request: HttpRequest, id: Id) -> models.Rule:
    return found(models.Rule.objects.all(), id)


@router.post("/rules/{int:id}/confirm", response=Rule, auth=OPERATOR)
def confirm_rule(request: HttpRequest, id: Id) -> models.Rule:
    """Makes the model's draft a rule."""
    return rules.confirm(get_rule(request, id).id, name_of(request), ending=False)


@router.post("/rules/{int:id}/reject", response=Rule, auth=OPERATOR)
def reject_rule(request: HttpRequest, id: Id) -> models.Rule:
    """Refuses the model's draft."""
    return rules.reject(get_rule(request, id).id, name_of(request), ending=False)


@router.post("/rules/{int:id}/end", response=Rule, auth=OPERATOR)
def end_rule(request: HttpRequest, id: Id) -> models.Rule:
    return rules.end(get_rule(request, id).id, actor_of(request))


@router.post("/rules/{int:id}/keep", response=Rule, auth=OPERATOR)
def keep_rule(request: HttpRequest, id: Id) -> models.Rule:
    """Refuses the model's request to end the rule."""
    return rules.reject(get_rule(request, id).id, name_of(request), ending=True)
