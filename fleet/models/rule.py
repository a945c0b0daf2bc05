from datetime import UTC, datetime, timedelta

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.models import columns
from fleet.text import countries

UNCONFIRMED_LIFETIME = timedelta(hours=24)
SUBJECTS = {
    RuleKind.AVOID: ("country", "gpu_name", "machine_id", "host_id"),
    RuleKind.CAP: ("usd_per_hour", "instances"),
    RuleKind.FLOOR: ("instances", "jobs_per_hour"),
}
ALL_SUBJECTS = tuple(dict.fromkeys(name for names in SUBJECTS.values() for name in names))


class RuleQuerySet(models.QuerySet["Rule"]):
    def standing(self, now: datetime) -> "RuleQuerySet":
        """Drafts and active rules that aren't over."""
        not_over = models.Q(ends_at=None) | models.Q(ends_at__gt=now)
        return self.filter(not_over, status__in=[Rule.Status.DRAFT, Rule.Status.ACTIVE])

    def waiting(self, now: datetime) -> "RuleQuerySet":
        """Those that need a click."""
        return self.standing(now).filter(models.Q(status=Rule.Status.DRAFT) | ~models.Q(ending_reason=""))


class Rule(models.Model):
    """A standing instruction that planner and guard enforce, with or without a model."""

    class Status(models.TextChoices):
        DRAFT = "draft", "waiting for a click"
        ACTIVE = "active", "active"
        REJECTED = "rejected", "rejected"
        LAPSED = "lapsed", "lapsed"
        ENDED = "ended", "ended"

    kind = models.CharField(
        max_length=5,
        choices=columns.choices(RuleKind),
        help_text="avoid rents none of something, cap sets a ceiling under Policy's, floor keeps capacity ready.",
    )
    country = models.CharField(
        max_length=60,
        blank=True,
        validators=[RegexValidator(r"^\s*[A-Za-z]{2}\s*$", "Write a country as its two-letter code, like NO.")],
        help_text="Avoid. A two-letter code, like NO.",
    )
    gpu_name = models.CharField("GPU model", max_length=60, blank=True, help_text="Avoid. Like RTX 3090.")
    machine_id = models.PositiveBigIntegerField("machine", null=True, blank=True, help_text="Avoid. vast.ai's id.")
    host_id = models.PositiveBigIntegerField("host", null=True, blank=True, help_text="Avoid. vast.ai's id.")
    usd_per_hour = models.DecimalField(
        "$ per hour",
        max_digits=12,
        decimal_places=2,
        null=True,
        blank=True,
        validators=[MinValueValidator(0)],
        help_text="Cap.",
    )
    instances = models.PositiveSmallIntegerField(null=True, blank=True, help_text="Cap or floor.")
    jobs_per_hour = models.FloatField(
        null=True,
        blank=True,
        validators=[columns.finite, MinValueValidator(0), MaxValueValidator(1e9)],
        help_text="Floor.",
    )
    starts_at = models.DateTimeField(blank=True, help_text="Empty means now. A floor is ready by this time.")
    ends_at = models.DateTimeField(null=True, blank=True, help_text="Empty means until somebody ends it.")
    reason = models.TextField(max_length=1000, blank=True)

    status = models.CharField(max_length=8, choices=Status, default=Status.ACTIVE, db_index=True)
    ending_reason = models.TextField(blank=True, help_text="Set while the model's wish to end it waits for a click.")
    created_at = models.DateTimeField()
    author = models.TextField(blank=True)
    decided_by = models.TextField(blank=True)
    message_id = models.BigIntegerField("from message", null=True, blank=True, db_index=True)

    objects = RuleQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        if self.kind == RuleKind.AVOID:
            return f"Rent nothing {self._avoided()}"
        return f"{'Stay within' if self.kind == RuleKind.CAP else 'Keep ready at least'} {self._amount()}"

    def clean(self) -> None:
        self.country = self.country.strip().upper()
        self.country = "GB" if self.country == "UK" else self.country
        if len(self.country) == 2 and self.country not in countries.names():
            raise ValidationError({"country": f"{self.country} is no country's code, so the rule would avoid nothing."})
        self.gpu_name = " ".join(self.gpu_name.replace("_", " ").split())
        if self.kind not in SUBJECTS:
            return
        allowed = SUBJECTS[RuleKind(self.kind)]
        given = [name for name in ALL_SUBJECTS if getattr(self, name) not in (None, "")]
        if len(given) != 1 or given[0] not in allowed:
            raise ValidationError(f"A rule of kind {self.kind} takes exactly one of: {', '.join(allowed)}.")
        if self.ends_at and self.starts_at and self.ends_at <= self.starts_at:
            raise ValidationError({"ends_at": "The end must come after the start."})

    @property
    def period(self) -> str:
        end = f"until {self.ends_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if self.ends_at else "with no end"
        return f"from {self.starts_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC, {end}"

    @property
    def terms(self) -> RuleTerms | None:
        """What binds planner and guard. Of the drafts, only an avoid rule does, and only for a day."""
        if self.status == self.Status.ACTIVE:
            return columns.read(RuleTerms, self, kind=RuleKind(self.kind), confirmed=True)
        if self.status == self.Status.DRAFT and self.kind == RuleKind.AVOID:
            lapses_at = self.created_at + UNCONFIRMED_LIFETIME
            ends_at = min(self.ends_at or lapses_at, lapses_at)
            return columns.read(RuleTerms, self, kind=RuleKind.AVOID, confirmed=False, ends_at=ends_at)
        return None

    def _avoided(self) -> str:
        if self.country:
            return f"in {countries.described(self.country)}"
        if self.gpu_name:
            return f"with {self.gpu_name}"
        return f"on machine {self.machine_id}" if self.machine_id is not None else f"from host {self.host_id}"

    def _amount(self) -> str:
        if self.usd_per_hour is not None:
            return f"${self.usd_per_hour:.2f}/h"
        if self.jobs_per_hour is not None:
            return f"{self.jobs_per_hour:g} jobs/h"
        return f"{self.instances} instance{'' if self.instances == 1 else 's'}"
