from datetime import datetime
from typing import Annotated, Any

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Status
from ninja.pagination import paginate
from pydantic import SkipValidation

from fleet import models, operations
from fleet.controls import rules
from fleet.core.values.policy import RuleKind
from fleet.operations.steering import EndRule
from fleet.text import redaction
from fleetwarden.access.bearer import OPERATOR, actor_of
from fleetwarden.api.errors import checking_input, found
from fleetwarden.api.shapes import ById, Id, InPool, Reason, matching, of_chosen_pool, one_of

router = Router(tags=["rules"])
RuleStatus: Any = one_of(models.Rule.Status.values)
Existing: Any = one_of(models.Rule.Existing.values)

# The operation reads these, as it does for a command or a tool, and says better what is wrong with one.
Whole = Annotated[int | str | None, SkipValidation]
Amount = Annotated[float | str | None, SkipValidation]
Moment = Annotated[datetime | str | None, SkipValidation]
Names = Annotated[list[str] | str, SkipValidation]
Ids = Annotated[list[int] | str, SkipValidation]


class Rule(InPool):
    id: int
    text: str = Field(description="The rule in words.")
    kind: RuleKind
    status: RuleStatus
    countries: list[str]
    gpu_names: list[str]
    machine_ids: list[int]
    host_ids: list[int]
    country: str = Field(description="This and the next three are set when their list has one entry.")
    gpu_name: str
    machine_id: int | None
    host_id: int | None
    where: str
    existing: Existing
    usd_per_hour: float | None
    usd_per_day: float | None
    usd_total: float | None
    instances: int | None
    jobs_per_hour: float | None
    jobs: int | None
    vast_id: int | None
    starts_at: datetime
    ends_at: datetime | None
    days: list[str]
    hours: str
    zone: str
    reason: str
    effect: str = Field(description="What it was expected to do when it was written, and what it conflicts with.")
    notice: str = Field("", description="Says so if a secret was removed from the reason.")
    ending_reason: str = Field(description="Set while the model asks to end the rule.")
    author: str
    decided_by: str
    message_id: int | None
    created_at: datetime

    @staticmethod
    def resolve_text(rule: models.Rule) -> str:
        return str(rule)


class NewRule(Reason):
    """Takes one subject. avoid, only and prefer: where, countries, gpu_names, machine_ids or host_ids, or the singular
    of one. cap: usd_per_hour, usd_per_day, usd_total or instances. floor: instances or jobs_per_hour. expect: jobs.
    keep: vast_id. no_launches and deadline take none. keep, no_launches and usd_total need an end, and deadline an
    end or hours.
    A value may be text, as a person would type it."""

    kind: RuleKind
    pool: str = Field("", description="Empty means the whole account, or `default` for a rule about the work.")
    countries: Names = Field([], description="Codes, names, EU, EEA or continents.")
    gpu_names: Names = []
    machine_ids: Ids = []
    host_ids: Ids = []
    country: str = ""
    gpu_name: str = ""
    machine_id: Whole = None
    host_id: Whole = None
    where: str = Field("", description="Conditions on the columns of table offers, like `usd_per_gpu_hour>0.30`.")
    existing: Existing = Field("keep", description="replace moves the running workers off, the new before the old.")
    usd_per_hour: Amount = None
    usd_per_day: Amount = None
    usd_total: Amount = None
    instances: Whole = None
    jobs_per_hour: Amount = None
    jobs: Whole = None
    vast_id: Whole = None
    starts_at: Moment = Field(None, description="Like 2026-01-31T14:00Z, fri 9am or 2h. Null means now.")
    ends_at: Moment = Field(None, description="Null means until somebody ends it.")
    days: Names = Field([], description="mon to sun, for a rule that repeats. Its hours begin on these days.")
    hours: str = Field("", description="Like 22:00-06:00, for a rule that repeats.")
    zone: str = Field("", description="Of days, hours and times with no offset. Empty means Policy's time_zone.")


@router.get("/rules", response=list[Rule])
@paginate(ById)
def list_rules(request: HttpRequest, status: RuleStatus | None = None) -> QuerySet[models.Rule]:
    return matching(of_chosen_pool(models.Rule.objects.all()), status=status)


@router.post("/rules", response={201: Rule}, auth=OPERATOR)
def add_rule(request: HttpRequest, body: NewRule) -> Status[models.Rule]:
    """It applies at once. If a standing rule says the same, that one is returned."""
    with checking_input():
        rule = operations.perform(operations.read("add_rule", dict(body)), actor_of(request)).row
    rule.notice = redaction.notice(body.reason)
    return Status(201, rule)


@router.get("/rules/{int:id}", response=Rule)
def get_rule(request: HttpRequest, id: Id) -> models.Rule:
    return found(models.Rule.objects.all(), id)


@router.post("/rules/{int:id}/confirm", response=Rule, auth=OPERATOR)
def confirm_rule(request: HttpRequest, id: Id) -> models.Rule:
    """Makes the model's draft a rule."""
    return rules.confirm(get_rule(request, id).id, actor_of(request), ending=False)


@router.post("/rules/{int:id}/reject", response=Rule, auth=OPERATOR)
def reject_rule(request: HttpRequest, id: Id) -> models.Rule:
    """Refuses the model's draft."""
    return rules.reject(get_rule(request, id).id, actor_of(request), ending=False)


@router.post("/rules/{int:id}/end", response=Rule, auth=OPERATOR)
def end_rule(request: HttpRequest, id: Id) -> models.Rule:
    operations.perform(EndRule(rule_id=id), actor_of(request))
    return get_rule(request, id)


@router.post("/rules/{int:id}/keep", response=Rule, auth=OPERATOR)
def keep_rule(request: HttpRequest, id: Id) -> models.Rule:
    """Refuses the model's request to end the rule."""
    return rules.reject(get_rule(request, id).id, actor_of(request), ending=True)
