"""Offers, and the track records of machines and hardware classes."""

from datetime import datetime

from django.db import models

from fleet.core.values.market import Hardware, Host, Quote
from fleet.core.values.records import Ban, TrackRecord
from fleet.models import columns
from fleet.models.pool import InPool, OfPool


class RecordColumns(OfPool):
    launches = models.IntegerField(default=0)
    failures = models.IntegerField(default=0)
    boots = models.IntegerField(default=0)
    boot_minutes = models.FloatField(default=0)
    busy_gpu_hours = models.FloatField(default=0)
    shared_hours = models.JSONField(default=list, blank=True)
    busy_jobs = models.BigIntegerField(default=0)
    jobs = models.BigIntegerField(default=0)
    spent_usd = columns.money_field("spent ($)")
    bid_hours = models.FloatField("hours held by bids", default=0)
    evictions = models.IntegerField(default=0)

    class Meta:
        abstract = True

    @property
    def record(self) -> TrackRecord:
        return columns.from_json(TrackRecord, vars(self))

    @property
    def jobs_per_gpu_hour(self) -> float | None:
        if self.busy_gpu_hours:
            return self.busy_jobs / self.busy_gpu_hours
        return None

    @property
    def mean_boot_minutes(self) -> float | None:
        if self.boots:
            return self.boot_minutes / self.boots
        return None

    @property
    def evictions_per_hour(self) -> float | None:
        if self.bid_hours:
            return self.evictions / self.bid_hours
        return None

    @property
    def usd_per_job(self) -> float | None:
        if self.jobs:
            return float(self.spent_usd) / self.jobs
        return None


class MachineQuerySet(models.QuerySet["Machine"]):
    def banned(self, now: datetime) -> "MachineQuerySet":
        return self.exclude(ban_reason="").filter(models.Q(banned_until=None) | models.Q(banned_until__gt=now))


MachineManager = InPool.from_queryset(MachineQuerySet)


class Machine(RecordColumns):
    """What one pool has learned about one physical machine, under vast.ai's id for it."""

    row = models.BigAutoField(primary_key=True)
    id = models.BigIntegerField()
    hardware_class = models.TextField(blank=True)
    gpu_name = models.TextField("GPU", blank=True)
    location = models.TextField(blank=True)
    country = models.CharField(max_length=2, blank=True)
    ban_reason = models.TextField(blank=True)
    banned_until = models.DateTimeField(null=True, blank=True, help_text="Empty for a person's ban.")

    objects = MachineManager()  # type: ignore[misc]

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["pool", "id"], name="one_machine_a_pool")]

    def __str__(self) -> str:
        return f"Machine {self.id}"

    @staticmethod
    def description(host: Host) -> dict[str, str]:
        """The columns that say what and where a machine is."""
        return {
            "hardware_class": host.hardware.name,
            "gpu_name": host.gpu_name,
            "location": host.location,
            "country": host.country,
        }

    @property
    def ban(self) -> Ban | None:
        """The latest ban, which may have expired."""
        if self.ban_reason:
            return Ban(reason=self.ban_reason, until=self.banned_until)
        return None

    def set_ban(self, ban: Ban | None) -> None:
        self.ban_reason, self.banned_until = (ban.reason, ban.until) if ban else ("", None)


class HardwareClass(RecordColumns):
    name = models.TextField()
    gpu_name = models.TextField("GPU", blank=True)
    ram_tier_gb = models.IntegerField("RAM for each GPU (GB)", default=0)

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "hardware classes"
        constraints = [models.UniqueConstraint(fields=["pool", "name"], name="one_class_a_pool")]

    def __str__(self) -> str:
        return self.name

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.gpu_name, self.ram_tier_gb)


class OfferQuerySet(models.QuerySet["Offer"]):
    def current(self) -> "OfferQuerySet":
        """Those of the latest search that are still offered."""
        return self.filter(position__gte=0)

    def quotes(self) -> tuple[Quote, ...]:
        return tuple(map(_quote, columns.rows(self.current())))


OfferManager = InPool.from_queryset(OfferQuerySet)


class Offer(columns.HostColumns, OfPool):
    """The offer cache that planner, tools and pages share."""

    row = models.BigAutoField(primary_key=True)
    id = models.BigIntegerField()
    disk_gb = models.FloatField("free disk (GB)", default=0)
    ends_at = models.DateTimeField("contract ends", null=True, blank=True)
    min_bid = columns.money_field("lowest bid ($/h)", null=True, blank=True)
    seen_at = models.DateTimeField(db_index=True)
    position = models.IntegerField(
        null=True, blank=True, db_index=True, help_text="In the latest search. Empty once it is no longer offered."
    )

    objects = OfferManager()  # type: ignore[misc]

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["pool", "id"], name="one_offer_a_pool")]

    def __str__(self) -> str:
        return f"Offer {self.id}"

    @property
    def quote(self) -> Quote:
        return _quote(vars(self))

    def set_quote(self, quote: Quote) -> None:
        columns.write(self, quote, skip=("host", "price"))
        self.set_terms(quote.host, quote.price)


def _quote(row: columns.Row) -> Quote:
    return columns.from_json(Quote, {**row, "host": row, "price": row})
