from django.db import models

from fleet import pools
from fleet.core.values.market import Quote
from fleet.core.values.steps import ActorKind, Step, StepKind
from fleet.core.values.worker import Purpose
from fleet.models import columns
from fleet.models.instance import Instance
from fleet.models.pool import name_field


class Action(models.Model):
    """The ledger: one step that somebody asked for, and what became of it."""

    class Status(models.TextChoices):
        REFUSED = "refused", "refused"
        OBSERVED = "observed", "observed"
        PROPOSED = "proposed", "proposed"
        REJECTED = "rejected", "rejected"
        EXPIRED = "expired", "expired"
        SENDING = "sending", "sending"
        DOUBTFUL = "doubtful", "doubtful"
        DONE = "done", "done"
        FAILED = "failed", "failed"

    OPEN = (Status.SENDING, Status.DOUBTFUL)
    IN_VAIN = (Status.REFUSED, Status.FAILED)
    CAME_TO_NOTHING = (*IN_VAIN, Status.EXPIRED)

    created_at = models.DateTimeField(db_index=True)
    kind = models.CharField(max_length=8, choices=columns.choices(StepKind))
    purpose = models.CharField(max_length=16, choices=columns.choices(Purpose), default=Purpose.WORK.value)
    reason = models.TextField()
    pool = name_field(default=pools.current)
    instance = models.ForeignKey(Instance, models.PROTECT, null=True, blank=True, related_name="actions")
    offer_id = models.BigIntegerField("offer", null=True, blank=True, db_index=True)
    offered = models.JSONField(null=True, blank=True, help_text="The offer as it stood when the step was judged.")
    usd_per_hour = columns.money_field("price ($/h)", null=True, blank=True)

    actor = models.CharField(max_length=8, choices=columns.choices(ActorKind))
    author = models.TextField("person", blank=True)
    run_id = models.BigIntegerField("run", null=True, blank=True, db_index=True)
    message_id = models.BigIntegerField("message", null=True, blank=True, db_index=True)
    rule_id = models.BigIntegerField("for rule", null=True, blank=True)

    status = models.CharField(max_length=8, choices=Status)
    outcome = models.TextField(blank=True)
    decided_by = models.TextField(blank=True, help_text="Who approved or rejected the proposal.")
    updated_at = models.DateTimeField(db_index=True, help_text="When the status last changed.")
    sent_at = models.DateTimeField(null=True, blank=True, help_text="When an executor last claimed it.")
    attempts = models.IntegerField(default=0)

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["status", "id"]),
            models.Index(fields=["kind", "id"]),
            models.Index(fields=["actor", "id"]),
            models.Index(fields=["purpose", "updated_at"]),
        ]

    def __str__(self) -> str:
        return f"{self.kind.capitalize()} {self.target}"

    @property
    def target(self) -> str:
        if self.instance and self.instance.instance_id:
            return f"instance {self.instance.instance_id}"
        if self.offer_id:
            return f"offer {self.offer_id}"
        if self.instance:
            return self.instance.label
        return "an unknown instance"

    @property
    def summary(self) -> str:
        return f"{self}: {self.status}. {self.outcome}".strip()

    @property
    def quote(self) -> Quote | None:
        if self.offered:
            return columns.from_stored(Quote, self.offered)
        return None

    @property
    def is_bid(self) -> bool:
        """Whether it launches a bid, or acts on one."""
        quote = self.quote
        if quote:
            return quote.price.is_bid
        return bool(self.instance and self.instance.is_bid)

    @property
    def step(self) -> Step:
        if self.instance and self.kind != StepKind.LAUNCH:
            label = self.instance.label
        else:
            label = ""
        return Step(
            kind=StepKind(self.kind),
            reason=self.reason,
            quote=self.quote,
            label=label,
            purpose=Purpose(self.purpose),
            rule_id=self.rule_id,
        )
