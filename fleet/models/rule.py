import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from fleet import pools
from fleet.core.values.conditions import Condition
from fleet.core.values.policy import SINGULARS, Repeat, RuleKind, RuleTerms
from fleet.core.values.words import dollars, plural
from fleet.errors import FleetError
from fleet.models import columns
from fleet.models.pool import name_field
from fleet.text import countries, times, zones
from fleet.text.values import listed

UNCONFIRMED_LIFETIME = timedelta(hours=24)
MAX_LISTED = 100
JOINED = re.compile(r" ?(?:\band\b|\bor\b|/) ?")
OF_OFFERS = (*SINGULARS, "where")
SUBJECTS: dict[RuleKind, tuple[str, ...]] = {
    RuleKind.AVOID: OF_OFFERS,
    RuleKind.ONLY: OF_OFFERS,
    RuleKind.PREFER: OF_OFFERS,
    RuleKind.ASK: OF_OFFERS,
    RuleKind.CAP: ("usd_per_hour", "usd_per_day", "usd_total", "instances"),
    RuleKind.FLOOR: ("instances", "jobs_per_hour"),
    RuleKind.EXPECT: ("jobs",),
    RuleKind.DEADLINE: (),
    RuleKind.KEEP: ("vast_id",),
    RuleKind.NO_LAUNCHES: (),
}
ALL_SUBJECTS = tuple(dict.fromkeys(name for names in SUBJECTS.values() for name in names))
# These are about one queue's work, so one that names no pool is a rule of `default`.
FOR_ONE_POOL = ("floor", "expect", "deadline")
MUST_END = (RuleKind.KEEP, RuleKind.NO_LAUNCHES)
COUNTED = {"instances": "instance", "jobs": "job"}
WORDS = {
    "countries": "in {}",
    "gpu_names": "with {}",
    "machine_ids": "on machine {}",
    "host_ids": "from host {}",
    "where": "where {}",
    "usd_total": "{} in all",
    "usd_per_hour": "{}/h",
    "usd_per_day": "{} in any 24 hours",
    "jobs_per_hour": "{:g} jobs/h",
    "instances": "{}",
    "jobs": "{}",
    "vast_id": "instance {}",
}
SENTENCES = {
    RuleKind.AVOID: "Rent nothing {}",
    RuleKind.ONLY: "Rent only {}",
    RuleKind.PREFER: "Prefer offers {}",
    RuleKind.ASK: "Ask before renting {}",
    RuleKind.CAP: "Stay within {}",
    RuleKind.FLOOR: "Keep ready at least {}",
    RuleKind.EXPECT: "Be ready for {}",
    RuleKind.DEADLINE: "Finish this period's jobs by its end",
    RuleKind.KEEP: "Keep {}",
    RuleKind.NO_LAUNCHES: "Rent nothing more",
}


def _dollars(name: str) -> "models.DecimalField[Any, Any]":
    limits = [MinValueValidator(0)]
    return models.DecimalField(
        name, max_digits=12, decimal_places=2, null=True, blank=True, validators=limits, help_text="Cap."
    )


def _only_entry(many: str, otherwise: str | None) -> Any:
    """Another way to give a list of one, and to read it."""

    def get(rule: "Rule") -> Any:
        entries = getattr(rule, many)
        return entries[0] if len(entries) == 1 else otherwise

    def add(rule: "Rule", value: Any) -> None:
        if value not in (None, ""):
            setattr(rule, many, [*getattr(rule, many), value])

    return property(get, add)


class RuleQuerySet(models.QuerySet["Rule"]):
    def standing(self, now: datetime) -> "RuleQuerySet":
        """Drafts and active rules that aren't over."""
        not_over = models.Q(ends_at=None) | models.Q(ends_at__gt=now)
        return self.filter(not_over, status__in=[Rule.Status.DRAFT, Rule.Status.ACTIVE])

    def waiting(self, now: datetime) -> "RuleQuerySet":
        """Those that need a click."""
        return self.standing(now).filter(models.Q(status=Rule.Status.DRAFT) | ~models.Q(ending_reason=""))

    def in_pool(self) -> "RuleQuerySet":
        """The current pool's own, and the account's."""
        unnamed = models.Q(pool="")
        if pools.current() != pools.DEFAULT:
            unnamed &= ~models.Q(kind__in=FOR_ONE_POOL)
        return self.filter(unnamed | models.Q(pool=pools.current()))

    def terms(self, now: datetime) -> tuple[RuleTerms, ...]:
        return tuple(terms for rule in self.in_pool().standing(now).order_by("id") if (terms := rule.terms))


class Rule(models.Model):
    """A standing instruction that planner and guard enforce, with or without a model."""

    class Status(models.TextChoices):
        DRAFT = "draft", "waiting for a click"
        ACTIVE = "active", "active"
        REJECTED = "rejected", "rejected"
        LAPSED = "lapsed", "lapsed"
        ENDED = "ended", "ended"

    class Existing(models.TextChoices):
        KEEP = "keep"
        REPLACE = "replace"

    kind = models.CharField(max_length=12, choices=columns.choices(RuleKind))
    pool = name_field(blank=True, help_text="Empty means the whole account.")
    countries = models.JSONField(default=list, blank=True, help_text="Codes, and the names of regions.")
    gpu_names = models.JSONField("GPU models", default=list, blank=True)
    machine_ids = models.JSONField("machines", default=list, blank=True)
    host_ids = models.JSONField("hosts", default=list, blank=True)
    country = _only_entry("countries", "")
    gpu_name = _only_entry("gpu_names", "")
    machine_id = _only_entry("machine_ids", None)
    host_id = _only_entry("host_ids", None)
    where = models.CharField(max_length=500, blank=True, help_text="Conditions on an offer, as they were typed.")
    conditions = models.JSONField(default=list, blank=True, help_text="The same, as they were understood.")
    existing = models.CharField("running workers", max_length=7, choices=Existing, default=Existing.KEEP)
    usd_per_hour = _dollars("$ per hour")
    usd_per_day = _dollars("$ per day")
    usd_total = _dollars("$ in all")
    instances = models.PositiveSmallIntegerField(null=True, blank=True, help_text="Cap or floor.")
    jobs_per_hour = models.FloatField(
        null=True,
        blank=True,
        validators=[columns.finite, MinValueValidator(0), MaxValueValidator(1e9)],
        help_text="Floor.",
    )
    jobs = models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1), MaxValueValidator(10**9)]
    )
    vast_id = models.PositiveBigIntegerField("instance", null=True, blank=True)

    starts_at = models.DateTimeField(blank=True, help_text="Empty means now. A floor is ready by this time.")
    ends_at = models.DateTimeField(null=True, blank=True, help_text="Empty means until somebody ends it.")
    days = models.JSONField(default=list, blank=True, help_text="On which its hours begin. Empty means every day.")
    hours = models.CharField(max_length=40, blank=True, help_text="Like 22:00-06:00. Empty means all day.")
    zone = models.CharField("time zone", max_length=60, blank=True, help_text="Empty means Policy's.")
    reason = models.TextField(max_length=1000, blank=True)
    effect = models.TextField(blank=True, help_text="What it was expected to do when it was written.")

    status = models.CharField(max_length=8, choices=Status, default=Status.ACTIVE, db_index=True)
    ending_reason = models.TextField(blank=True, help_text="Set while the model's wish to end it waits for a click.")
    created_at = models.DateTimeField()
    author = models.TextField(blank=True)
    by_model = models.BooleanField(default=False)
    decided_by = models.TextField(blank=True)
    message_id = models.BigIntegerField("from message", null=True, blank=True, db_index=True)

    objects = RuleQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        moves = ", and replace the other workers" if self.kind == RuleKind.ONLY else ", and replace such workers"
        sentence = SENTENCES[RuleKind(self.kind)].format(self._subject_in_words())
        if self.pool:
            sentence = f"Pool {self.pool}: {sentence}"
        return f"{sentence}{moves if self.existing == self.Existing.REPLACE else ''}{self._repeat_in_words()}"

    def clean(self) -> None:
        days = self.days_in_words
        hours = self.hours.strip()
        for name in (*SINGULARS, "zone"):
            with _blamed_on(name):
                setattr(self, name, _tidied(name, getattr(self, name)))
        with _blamed_on("hours"):
            self.hours = hours and "-".join(f"{end:%H:%M}" for end in times.hours(hours, days))
        with _blamed_on("days"):
            self.days = times.days(days, hours)
        if self.kind in SUBJECTS:
            self._check_terms(RuleKind(self.kind))

    @property
    def days_in_words(self) -> str:
        """Until the rule is cleaned, `days` holds what was typed."""
        if isinstance(self.days, list | tuple):
            return " ".join(map(str, self.days))
        return str(self.days)

    @property
    def subjects(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ALL_SUBJECTS}
        return {name: value for name, value in values.items() if value not in (None, [], "")}

    @property
    def repeats(self) -> bool:
        return bool(self.days or self.hours)

    @property
    def unconfirmed(self) -> bool:
        """The model wrote it, and no person has agreed to it."""
        return self.status == self.Status.DRAFT or (self.by_model and not self.decided_by)

    @property
    def period(self) -> str:
        end = f"until {self.local(self.ends_at)}" if self.ends_at else "with no end"
        return f"from {self.local(self.starts_at)}, {end}"

    def local(self, at: datetime) -> str:
        return f"{at.astimezone(ZoneInfo(self.zone or 'UTC')):%Y-%m-%d %H:%M} {self.zone or 'UTC'}"

    def holds_in(self, pool: str) -> bool:
        """As `RuleQuerySet.in_pool` chooses."""
        if self.pool:
            return self.pool == pool
        return pool == pools.DEFAULT or self.kind not in FOR_ONE_POOL

    @property
    def terms(self) -> RuleTerms | None:
        """What binds planner and guard. Of the drafts, only an avoid rule does, and only for a day."""
        if self.status == self.Status.ACTIVE:
            return self.confirmed_terms()
        if self.status == self.Status.DRAFT and self.kind == RuleKind.AVOID:
            lapses_at = self.created_at + UNCONFIRMED_LIFETIME
            return self.confirmed_terms(confirmed=False, ends_at=min(self.ends_at or lapses_at, lapses_at))
        return None

    def confirmed_terms(self, **changes: Any) -> RuleTerms:
        lists = {name: tuple(getattr(self, name)) for name in SINGULARS}
        lists["countries"] = tuple(code for place in lists["countries"] for code in countries.members(place))
        lists["conditions"] = tuple(Condition(column, sign, tuple(values)) for column, sign, values in self.conditions)
        special = {"kind": RuleKind(self.kind), "confirmed": True, "replaces": self.existing == self.Existing.REPLACE}
        special["takes_backlog"] = self.starts_at <= (self.created_at or self.starts_at)
        return columns.read(RuleTerms, self, **special | lists | {"repeat": self._repeat()} | changes)

    def _repeat(self) -> Repeat | None:
        if not self.repeats:
            return None
        since, until = times.hours(self.hours) if self.hours else (time(), time())
        weekdays = frozenset(map(times.WEEKDAYS.index, self.days or times.WEEKDAYS))
        return Repeat(weekdays=weekdays, since=since, until=until, zone=self.zone or "UTC")

    def _check_terms(self, kind: RuleKind) -> None:
        if self.existing == self.Existing.REPLACE and kind not in (RuleKind.AVOID, RuleKind.ONLY):
            raise ValidationError({"existing": "Only an avoid or only rule can replace running workers."})
        if self.ends_at and self.starts_at and self.ends_at <= self.starts_at:
            raise ValidationError({"ends_at": "The end must come after the start."})
        if kind in MUST_END and not self.ends_at and not (self.repeats and kind is RuleKind.NO_LAUNCHES):
            raise ValidationError({"ends_at": f"A {kind} rule needs an end."})
        if self.usd_total is not None and not self.ends_at:
            raise ValidationError({"ends_at": "A cap on the total needs an end."})
        if self.usd_total is not None and self.repeats:
            raise ValidationError("A cap on the total can't repeat. For certain days or hours, cap usd_per_hour.")
        if kind is RuleKind.DEADLINE and self.days and not self.hours:
            raise ValidationError({"hours": "Say from when to when, like 22:00-07:00. The jobs are due at the end."})
        if kind is RuleKind.DEADLINE and not self.ends_at and not self.hours:
            raise ValidationError({"ends_at": "Say when the jobs are due, or give hours for a deadline that repeats."})
        if kind is RuleKind.EXPECT and self.days and not self.hours:
            raise ValidationError({"hours": "Say when the jobs arrive, like 09:00."})
        # Last, so that a rule whose subject was refused still has its times checked.
        allowed = SUBJECTS[kind]
        if len(self.subjects) != min(len(allowed), 1) or not set(self.subjects) <= set(allowed):
            takes = f"exactly one of: {', '.join(allowed)}" if allowed else "only its times"
            raise ValidationError(f"A rule of kind {kind} takes {takes}.")

    def _subject_in_words(self) -> str:
        for name, value in self.subjects.items():
            if name in SINGULARS:
                *others, last = map(countries.described if name == "countries" else str, value)
                value = f"{', '.join(others)} or {last}" if others else last
            elif name in COUNTED:
                value = plural(value, COUNTED[name])
            elif name.startswith("usd_"):
                value = dollars(value)
            return WORDS[name].format(value)
        return ""

    def _repeat_in_words(self) -> str:
        if not self.repeats:
            return ""
        days = ", ".join(day.capitalize() for day in self.days) if 0 < len(self.days) < 7 else "every day"
        days = {"Mon, Tue, Wed, Thu, Fri": "Mon to Fri"}.get(days, days)
        return f" ({days}{self.hours and f', {self.hours}'}, {self.zone} time)"


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        raise ValidationError({name: str(error)}) from None


def _tidied(name: str, value: Any) -> Any:
    """The stored form of what a person or a model wrote. Raises FleetError."""
    if name == "zone":
        if not (zone := zones.named(value or "UTC")):
            raise FleetError(zones.unknown(value))
        return zone
    texts = value if isinstance(value, list | tuple) else [value]
    items = [" ".join(item.replace("_", " ").split()) for text in texts for item in listed(str(text))]
    items = [
        part for item in items for part in ([item] if countries.coded(item) != item else JOINED.split(item)) if part
    ]
    if len(items) > MAX_LISTED or any(len(item) > 60 or not item.isprintable() for item in items):
        raise FleetError(f"Give at most {MAX_LISTED} entries, of at most 60 plain characters each.")
    if name == "countries":
        items = [countries.coded(item) for item in items]
        if unknown := [item for item in items if not countries.is_place(item)]:
            raise FleetError(countries.unknown(unknown[0]))
    if name.endswith("_ids"):
        words = [word.lstrip("#") for item in items for word in item.split()]
        if odd := [word for word in words if not word.isdecimal() or int(word) >= 2**63]:
            raise FleetError(f"{odd[0]} is not an id. Give vast.ai's numbers, separated by commas.")
        return list(dict.fromkeys(map(int, words)))
    return list(dict.fromkeys(items))
