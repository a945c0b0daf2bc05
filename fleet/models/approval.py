"""Whatever waits for a person's click, and what became of it."""

from datetime import datetime

from django.db import models

from fleet import clock
from fleet.core.values.steps import ActorKind
from fleet.models import columns


class ApprovalQuerySet(models.QuerySet["Approval"]):
    def waiting(self) -> "ApprovalQuerySet":
        """Oldest first. One whose time is up doesn't wait, even if no watch has closed it yet."""
        in_time = models.Q(expires_at=None) | models.Q(expires_at__gt=clock.now())
        return self.filter(in_time, status=Approval.Status.WAITING).order_by("id")


class Approval(models.Model):
    class Kind(models.TextChoices):
        """What `subject_id` names. Only an operation has no row of its own."""

        OPERATION = "operation", "an operation"
        STEP = "step", "a launch or release"
        RULE = "rule", "a new rule"
        RULE_ENDING = "rule_ending", "the end of a rule"
        NOTE_CHANGE = "note_change", "a change to a note"

    class Status(models.TextChoices):
        WAITING = "waiting"
        ACCEPTED = "accepted"
        FAILED = "failed"  # it was accepted, and couldn't be done
        REJECTED = "rejected"
        WITHDRAWN = "withdrawn"
        EXPIRED = "expired"

    kind = models.CharField(max_length=12, choices=Kind)
    subject_id = models.BigIntegerField(null=True, blank=True)
    operation = models.CharField(max_length=30, help_text="The operation that accepting it amounts to.")
    arguments = models.JSONField(default=dict, blank=True)
    basis = models.JSONField(default=dict, blank=True, help_text="What its card showed. It expires if that changes.")
    until = models.DateTimeField(null=True, blank=True, help_text="When the operation is taken back by itself.")
    role = models.CharField(max_length=8, default="operator", help_text="The lowest role that may decide it.")

    title = models.TextField()
    effect = models.TextField(blank=True, help_text="What accepting it does.")
    joint_effect = models.TextField(blank=True, help_text="What it does together with the others that wait.")
    warning = models.TextField(blank=True)
    reason = models.TextField(blank=True)

    asked_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True, blank=True)
    actor = models.CharField(max_length=8, choices=columns.choices(ActorKind))
    author = models.TextField()
    run_id = models.BigIntegerField("run", null=True, blank=True, db_index=True)
    message_id = models.BigIntegerField("from message", null=True, blank=True)
    request_id = models.CharField(max_length=16, blank=True)

    status = models.CharField(max_length=10, choices=Status, default=Status.WAITING)
    outcome = models.TextField(blank=True)
    decided_by = models.TextField(blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["status", "id"]), models.Index(fields=["kind", "subject_id"])]

    def __str__(self) -> str:
        return self.title

    @property
    def waits(self) -> bool:
        return self.state == self.Status.WAITING

    @property
    def state(self) -> str:
        if self.status == self.Status.WAITING and _has_passed(self.expires_at):
            return self.Status.EXPIRED
        return self.status


def _has_passed(at: datetime | None) -> bool:
    return at is not None and at <= clock.now()
