"""The log of changes: who did what, when, why, and through which interface."""

from django.db import models

from fleet.core.values.steps import ActorKind
from fleet.models import columns
from fleet.models.action import Action
from fleet.models.approval import Approval


class Interface(models.TextChoices):
    SITE = "site", "the site"
    API = "api", "the API"
    COMMAND = "command", "a command"
    CONVERSATION = "conversation", "the conversation"
    MCP = "mcp", "MCP"
    FILE = "file", "a file"
    PYTHON = "python", "Python"
    AUTOMATIC = "automatic", "automatic"
    UNKNOWN = "unknown", "not recorded"  # it is older than the log


class Change(models.Model):
    at = models.DateTimeField(db_index=True)
    operation = models.CharField(max_length=30)
    subject = models.TextField(help_text="The thing that was changed, like `rule 7`.")
    text = models.TextField()
    details = models.JSONField(default=dict, blank=True, help_text="What the operation's inverse needs to know.")
    reason = models.TextField(blank=True)

    actor = models.CharField(max_length=8, choices=columns.choices(ActorKind))
    author = models.TextField()
    via = models.CharField("through", max_length=12, choices=Interface)
    run_id = models.BigIntegerField("run", null=True, blank=True, db_index=True)
    message_id = models.BigIntegerField("from message", null=True, blank=True)
    request_id = models.CharField(
        max_length=16, blank=True, db_index=True, help_text="Shared by one request's changes."
    )
    action = models.ForeignKey(Action, models.CASCADE, null=True, blank=True, related_name="+")
    approval = models.ForeignKey(Approval, models.PROTECT, null=True, blank=True, related_name="changes")

    until = models.DateTimeField(null=True, blank=True, db_index=True, help_text="When it is to be taken back.")
    is_undo = models.BooleanField(default=False, help_text="It takes back an earlier change.")

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=[name, "id"]) for name in ("subject", "author", "operation", "actor")]

    def __str__(self) -> str:
        return self.text

    @property
    def pool(self) -> str:
        """Of a change to one pool's settings or rollout. Empty if there was only one."""
        return str(self.details.get("pool", ""))

    @property
    def status(self) -> str:
        """A step is logged when it is sent, so it may still be under way, or have failed."""
        if self.action:
            return self.action.status
        return Action.Status.DONE

    @property
    def outcome(self) -> str:
        if self.action:
            return self.action.outcome
        return ""
