import shlex
from collections import defaultdict

from django.db import models

from fleet import pools
from fleet.core.values.market import Rental, RentalStatus
from fleet.core.values.worker import CheckIn, Fault, Phase, Purpose, Tally, Worker
from fleet.models import columns, formats
from fleet.models.pool import name_field

NESTED = ("host", "price", "adopted", "check_in", "tally")
STORED_AS_JSON = {"tally": Tally, "check_in": CheckIn}


class InstanceQuerySet(models.QuerySet["Instance"]):
    def live(self) -> "InstanceQuerySet":
        # Naming the phases lets the index skip the gone ones, which are nearly all.
        return self.filter(phase__in=[phase for phase in Phase if phase != Phase.GONE])

    def managed(self) -> "InstanceQuerySet":
        return self.exclude(owner=Instance.Owner.FOREIGN)

    def in_pool(self) -> "InstanceQuerySet":
        return self.filter(pool=pools.current())

    def pool_of(self, label: str) -> str | None:
        return self.filter(label=label).values_list("pool", flat=True).first()

    def workers_by_pool(self) -> defaultdict[str, list[Worker]]:
        workers = defaultdict(list)
        for row in columns.rows(self.live().managed()):
            workers[row["pool"]].append(_worker(row))
        return workers

    def workers(self) -> tuple[Worker, ...]:
        return tuple(map(_worker, columns.rows(self.live().managed())))


class Instance(columns.HostColumns):
    """An instance on the account, now or in the past. The core sees the managed ones as Workers."""

    class Owner(models.TextChoices):
        OURS = "ours", "rented here"
        ADOPTED = "adopted", "adopted"
        FOREIGN = "foreign", "not ours"

    label = models.TextField(unique=True)
    pool = name_field(default=pools.current, blank=True, help_text="Empty if it isn't ours.")
    owner = models.CharField(max_length=8, choices=Owner, default=Owner.OURS)
    instance_id = models.BigIntegerField("vast.ai id", null=True, blank=True, db_index=True)
    offer_id = models.BigIntegerField("offer", null=True, blank=True)
    name = models.TextField("worker name", blank=True)
    purpose = models.CharField(max_length=16, choices=columns.choices(Purpose), default=Purpose.WORK.value)
    version = models.CharField("worker version", max_length=16, blank=True)
    workers_per_gpu = models.IntegerField("workers per GPU", default=1)

    phase = models.CharField(max_length=10, choices=columns.choices(Phase))
    phase_since = models.DateTimeField()
    requested_at = models.DateTimeField()
    ready_at = models.DateTimeField(null=True, blank=True)
    ends_at = models.DateTimeField("contract ends", null=True, blank=True)
    fault = models.CharField(max_length=20, choices=columns.choices(Fault), blank=True)

    status = models.CharField("vast.ai status", max_length=10, choices=columns.choices(RentalStatus), blank=True)
    status_message = models.TextField(blank=True)
    vast_label = models.TextField("label at vast.ai", blank=True)
    ssh_host = models.TextField(blank=True)
    ssh_port = models.IntegerField(null=True, blank=True)

    running = models.IntegerField("jobs in hand", null=True, blank=True)
    idle_since = models.DateTimeField(null=True, blank=True)
    jobs = models.BigIntegerField(default=0)
    failed_jobs = models.BigIntegerField(default=0)
    busy_hours = models.FloatField(default=0)
    busy_jobs = models.BigIntegerField(default=0)
    spent_usd = columns.money_field("spent ($)")
    evictions = models.IntegerField(default=0)
    charged_usd = columns.money_field("charged by vast.ai ($)", null=True, blank=True)
    charge_difference = columns.money_field("charged above our count ($)")

    check_in = models.JSONField(null=True, blank=True)
    tally = models.JSONField(default=dict, blank=True)

    objects = InstanceQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["phase", "phase_since"]), models.Index(fields=["phase", "id"])]

    def __str__(self) -> str:
        if self.instance_id:
            return f"Instance {self.instance_id}"
        return self.label

    @property
    def worker(self) -> Worker:
        return _worker(vars(self))

    def set_worker(self, worker: Worker) -> None:
        """Leaves `check_in` alone: only the worker itself writes it."""
        columns.write(self, worker, skip=NESTED)
        self.set_terms(worker.host, worker.price)
        self.owner = self.Owner.ADOPTED if worker.adopted else self.Owner.OURS
        self.status = worker.status or ""
        self.fault = worker.fault or ""
        self.tally = columns.to_json(worker.tally)

    @property
    def is_bid(self) -> bool:
        return self.on_demand_per_hour is not None

    @property
    def on_demand_usd_per_hour(self) -> float | None:
        """With its disk. None unless it is a bid that we placed: vast.ai's list doesn't give that price."""
        discounted = self.is_bid and self.on_demand_per_hour != self.gpu_per_hour
        if discounted:
            return self.price.on_demand.per_hour
        return None

    @property
    def rental(self) -> Rental:
        """What the last listing said."""
        return columns.read(
            Rental,
            self,
            id=self.instance_id,
            label=self.vast_label,
            status=RentalStatus(self.status or RentalStatus.UNKNOWN),
            started_at=self.requested_at,
            gpu_use=None,
            outbid=self.phase == Phase.OUTBID,
        )

    @property
    def jobs_per_hour(self) -> float | None:
        """Measured while work was waiting."""
        if self.busy_hours:
            return self.busy_jobs / self.busy_hours
        return None

    @property
    def usd_per_job(self) -> float | None:
        if self.jobs:
            return float(self.spent_usd) / self.jobs
        return None

    @property
    def gpu_use(self) -> float | None:
        return self._gpu_reading("gpu_use")

    @property
    def gpu_celsius(self) -> float | None:
        return self._gpu_reading("gpu_celsius")

    def _gpu_reading(self, name: str) -> float | None:
        if self.phase == Phase.GONE:
            return None
        reading: float | None = self.tally.get(name)
        return reading

    @property
    def ssh_command(self) -> str:
        if not (self.ssh_host and self.ssh_port) or self.phase == Phase.GONE:
            return ""
        return shlex.join(["ssh", "-p", str(self.ssh_port), f"root@{self.ssh_host}"])


def _worker(row: columns.Row) -> Worker:
    row = {**row, **{name: formats.upgraded(kind, row[name]) for name, kind in STORED_AS_JSON.items()}}
    optional = {name: row[name] or None for name in ("status", "fault", "check_in")}
    adopted = row["owner"] == Instance.Owner.ADOPTED
    return columns.from_json(Worker, {**row, **optional, "host": row, "price": row, "adopted": adopted})


class InstanceEvent(models.Model):
    """One line of an instance's timeline: it entered `phase`, or something happened to it there."""

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="events")
    at = models.DateTimeField()
    phase = models.CharField(max_length=10, choices=columns.choices(Phase))
    text = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.text or self.phase


class LogLine(models.Model):
    """A line that a worker pushed when it checked in."""

    instance = models.ForeignKey(Instance, models.CASCADE, related_name="log_lines")
    at = models.DateTimeField(db_index=True)
    text = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.text
