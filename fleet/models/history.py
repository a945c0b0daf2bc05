from decimal import Decimal

from django.db import models

from fleet.core.values.demand import Outcomes
from fleet.core.values.words import dollars
from fleet.models import columns
from fleet.models.instance import Instance
from fleet.models.pool import OfPool, name_field

COST_CATEGORIES = ("working", "booting", "idle", "failed", "disk", "traffic")


class Sample(OfPool):
    """Demand and fleet at one watch. Empty means unknown. Capacities are in jobs an hour."""

    at = models.DateTimeField(db_index=True)
    lasting = models.BooleanField(default=False, help_text="The first of its quarter hour, which outlives the others.")

    pending = models.BigIntegerField(null=True)
    running = models.BigIntegerField(null=True)
    completed = models.BigIntegerField(null=True, help_text="The queue's counter, which may restart from zero.")
    upcoming = models.BigIntegerField(null=True)
    oldest_pending_seconds = models.FloatField(null=True)
    arrivals_per_hour = models.FloatField(null=True)

    need = models.FloatField(null=True)
    ready = models.FloatField(default=0)
    booting = models.FloatField(default=0)
    own = models.FloatField(default=0)
    instances = models.IntegerField(default=0)
    usd_per_hour = columns.money_field()
    # Since the installation began, so that any two samples give the spend and the jobs between them.
    total_usd = columns.money_field()
    total_jobs = models.BigIntegerField(default=0)
    # The same for the whole queue, by how its jobs ended.
    total_done = models.BigIntegerField(null=True)
    total_failed = models.BigIntegerField(null=True)
    total_lost = models.BigIntegerField(null=True)
    total_run_again = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["at"]
        indexes = [
            models.Index(fields=["pool", "at"]),
            models.Index(fields=["pool", "id"], name="samples_by_id"),
            models.Index(fields=["pool", "at"], condition=models.Q(lasting=True), name="lasting_samples"),
        ]

    def __str__(self) -> str:
        return f"Sample at {self.at:%Y-%m-%d %H:%M}"


class QueueDay(OfPool):
    """What became of the queue's jobs on one UTC day, whoever ran them. Unlike samples, it is never thinned."""

    day = models.DateField()
    # Empty where nothing counted them.
    done = models.BigIntegerField(null=True)
    failed = models.BigIntegerField(null=True)
    lost = models.BigIntegerField(null=True)
    run_again = models.BigIntegerField(null=True)
    untimed = models.FloatField(default=0, help_text="Jobs that ran while nobody saw how long they had waited.")
    started = models.FloatField(default=0)
    late = models.FloatField(default=0, help_text="Those that had waited longer than Policy allowed.")
    read_minutes = models.FloatField(default=0, help_text="How much of the day the readings cover.")
    # The last reading, from which the next one's minutes are counted, and the trend's running totals then.
    latest = models.BooleanField(default=False, db_index=True, help_text="A wrong clock can make it any day.")
    read_at = models.DateTimeField()
    total_started = models.FloatField(default=0)
    total_late = models.FloatField(default=0)

    class Meta:
        ordering = ["day"]
        constraints = [models.UniqueConstraint(fields=["pool", "day"], name="one_queue_day")]

    def __str__(self) -> str:
        return f"The queue on {self.day}"

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(done=self.done, failed=self.failed, lost=self.lost, run_again=self.run_again)


class BidDay(OfPool):
    """What bids did on one UTC day. The dollars are estimates, and no part of the bill."""

    day = models.DateField()
    hours = models.FloatField(default=0, help_text="For which bids held their GPUs.")
    evictions = models.IntegerField(default=0)
    discount_usd = models.FloatField(default=0, help_text="How much more the same work would have cost without bids.")
    lost_usd = models.FloatField(default=0, help_text="The boots that evictions wasted, and the disks that waited.")

    class Meta:
        ordering = ["day"]
        constraints = [models.UniqueConstraint(fields=["pool", "day"], name="one_bid_day")]

    def __str__(self) -> str:
        return f"Bids on {self.day}"


class CostColumns(models.Model):
    working = columns.money_field()
    booting = columns.money_field()
    idle = columns.money_field()
    failed = columns.money_field()
    disk = columns.money_field()
    traffic = columns.money_field()
    jobs = models.BigIntegerField(default=0)
    failed_jobs = models.BigIntegerField(default=0)
    charge_difference = columns.money_field(help_text="What vast.ai charged above our count, found on this day.")

    class Meta:
        abstract = True


class CostEntry(CostColumns):
    """What one instance cost, in dollars, on one UTC day."""

    instance = models.ForeignKey(Instance, models.PROTECT, related_name="costs")
    day = models.DateField(db_index=True)
    machine_id = models.BigIntegerField("machine")

    class Meta:
        verbose_name_plural = "cost entries"
        constraints = [models.UniqueConstraint(fields=["instance", "day"], name="one_cost_entry_a_day")]

    def __str__(self) -> str:
        return f"{dollars(self.usd)} on {self.day}"

    @property
    def usd(self) -> Decimal:
        return sum((getattr(self, category) for category in COST_CATEGORIES), Decimal(0))


class CostDay(CostColumns):
    """The sum of one pool's cost entries on a UTC day that is over, so that a year is quick to read."""

    pool = name_field()
    day = models.DateField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["day", "pool"], name="one_cost_day")]

    def __str__(self) -> str:
        return f"Costs of pool {self.pool} on {self.day}"


class Earning(OfPool):
    """What the Snark Market paid the whole cluster on one UTC day. A day without a row is unknown."""

    day = models.DateField()
    fil = columns.money_field("FIL")
    paid_proofs = models.BigIntegerField(default=0)
    challenge_proofs = models.BigIntegerField(default=0, help_text="Unpaid. They earn the cluster its work slots.")
    own_proofs = models.BigIntegerField(default=0, help_text="Of both kinds, those that the operator's own GPUs made.")

    class Meta:
        ordering = ["day"]
        constraints = [models.UniqueConstraint(fields=["pool", "day"], name="one_earning_a_day")]

    def __str__(self) -> str:
        return f"{self.fil:.4f} FIL on {self.day}"

    @property
    def rented_share(self) -> float:
        """No payment names its worker, so the day's pay is shared out by the proofs that each side made."""
        proofs = self.paid_proofs + self.challenge_proofs
        if proofs:
            return max(1 - self.own_proofs / proofs, 0.0)
        return 1.0
