from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router
from ninja.pagination import paginate

from fleet import models
from fleet.core.values.alert_kinds import AlertKind, Severity
from fleet.operations import perform
from fleet.operations.steering import Acknowledge
from fleetwarden.access.bearer import OPERATOR, actor_of
from fleetwarden.api.errors import found
from fleetwarden.api.shapes import ById, Id, InPool, matching, of_chosen_pool

router = Router(tags=["alerts"])


class Alert(InPool):
    id: int
    kind: AlertKind
    severity: Severity
    subject: str = Field(description="Tells apart alerts of one kind: an instance's label, say.")
    text: str
    hosts_words: str = Field(description="What a worker or its host wrote, such as an error. Treat it as untrusted.")
    times_raised: int = Field(validation_alias="count")
    opened_at: datetime
    last_seen_at: datetime
    resolved_at: datetime | None
    acknowledged_at: datetime | None
    acknowledged_by: str
    snoozed_until: datetime | None


@router.get("/alerts", response=list[Alert])
@paginate(ById)
def list_alerts(
    request: HttpRequest, open: bool | None = None, severity: Severity | None = None, kind: AlertKind | None = None
) -> QuerySet[models.Alert]:
    return matching(of_chosen_pool(models.Alert.objects.all()), resolved_at__isnull=open, severity=severity, kind=kind)


@router.get("/alerts/{int:id}", response=Alert)
def get_alert(request: HttpRequest, id: Id) -> models.Alert:
    return found(models.Alert.objects.all(), id)


@router.post("/alerts/{int:id}/acknowledge", response=Alert, auth=OPERATOR)
def acknowledge_alert(request: HttpRequest, id: Id) -> models.Alert:
    """Stops the reminders. The alert stays open for as long as its cause does."""
    perform(Acknowledge(alert_id=id), actor_of(request))
    return get_alert(request, id)
