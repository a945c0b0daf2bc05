from django.db import models

from fleet import clock
from fleet.core.values.alert_kinds import AlertKind, Severity
from fleet.models import columns
from fleet.models.pool import name_field


class AlertQuerySet(models.QuerySet["Alert"]):
    def open(self) -> "AlertQuerySet":
        return self.filter(resolved_at=None)

    def unseen(self) -> "AlertQuerySet":
        """Open, and neither acknowledged nor snoozed."""
        return self.open().filter(acknowledged_at=None).exclude(snoozed_until__gt=clock.now())

    def worst_first(self) -> "AlertQuerySet":
        ranks = (models.When(severity=severity, then=rank) for rank, severity in enumerate(Severity))
        return self.order_by(models.Case(*ranks).desc(), "-id")


class Alert(models.Model):
    kind = models.CharField(max_length=20, choices=columns.choices(AlertKind))
    pool = name_field(blank=True, help_text="Empty if it is about the account.")
    subject = models.TextField(blank=True)
    severity = models.CharField(max_length=8, choices=columns.choices(Severity))
    text = models.TextField()
    hosts_words = models.TextField(blank=True, help_text="Shown to people, and never to the agent.")
    count = models.IntegerField("times raised", default=1)

    opened_at = models.DateTimeField()
    last_seen_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True, blank=True, db_index=True)
    acknowledged_at = models.DateTimeField(null=True, blank=True)
    acknowledged_by = models.TextField(blank=True)
    snoozed_until = models.DateTimeField(null=True, blank=True)
    observed_at = models.DateTimeField("shown to the agent", null=True, blank=True)

    deliver_at = models.DateTimeField("next delivery", null=True, blank=True, db_index=True)
    delivered_at = models.DateTimeField(null=True, blank=True)
    failed_deliveries = models.IntegerField(default=0)
    reached = models.JSONField(
        default=list, blank=True, help_text="Digests of the addresses that a partly failed delivery did reach."
    )

    objects = AlertQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "pool", "subject"], condition=models.Q(resolved_at=None), name="one_open_alert"
            )
        ]

    @property
    def is_snoozed(self) -> bool:
        return self.snoozed_until is not None and self.snoozed_until > clock.now()

    def __str__(self) -> str:
        return self.kind.replace("_", " ").capitalize().replace("Vast", "vast.ai")
