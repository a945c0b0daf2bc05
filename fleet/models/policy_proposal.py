from datetime import datetime, timedelta

from django.db import models

LIFETIME = timedelta(hours=24)


class PolicyProposalQuerySet(models.QuerySet["PolicyProposal"]):
    def waiting(self, now: datetime) -> "PolicyProposalQuerySet":
        return self.filter(status=PolicyProposal.Status.PROPOSED, asked_at__gt=now - LIFETIME)


class PolicyProposal(models.Model):
    """A model's wish to change one field of Policy. Only somebody who may change Policy can grant it."""

    class Status(models.TextChoices):
        PROPOSED = "proposed", "waiting for a click"
        ACCEPTED = "accepted", "accepted"
        REJECTED = "rejected", "rejected"
        WITHDRAWN = "withdrawn", "withdrawn"
        EXPIRED = "expired", "expired"

    field = models.CharField(max_length=60)
    old = models.TextField(blank=True)
    value = models.TextField(blank=True)
    reason = models.TextField(blank=True)
    warning = models.TextField(blank=True)

    status = models.CharField(max_length=10, choices=Status, default=Status.PROPOSED, db_index=True)
    outcome = models.TextField(blank=True)
    asked_at = models.DateTimeField()
    author = models.TextField(blank=True)
    decided_by = models.TextField(blank=True)
    message_id = models.BigIntegerField("from message", null=True, blank=True)

    objects = PolicyProposalQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Change Policy's {self.field} from {self.old or 'empty'} to {self.value or 'empty'}"

    def waits(self, now: datetime) -> bool:
        return self.status == self.Status.PROPOSED and now - self.asked_at < LIFETIME
