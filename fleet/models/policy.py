"""Policy, with all that is known about each of its fields, and the record of its changes."""

import copy
import hashlib
import json
import re
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from enum import Enum, StrEnum, auto
from typing import Any, TypeVar

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import DatabaseError, models

from fleet import pools
from fleet.core.values.policy import MOST_WORKERS_PER_GPU, Mode, PolicyValues
from fleet.models import columns, policy_checks
from fleet.models.pool import Pool, name_field
from fleet.text import redaction, zones
from fleet.text.values import listed

DEFAULTS = PolicyValues()
MIN_CONTEXT_TOKENS = 7000
HIDDEN = "(hidden)"  # shown in a secret's place
# Curio fetches about 144 GB of proving parameters, and the image comes on top.
CURIO_SIZES: dict[str, Any] = {"download_gb": 150.0, "disk_gb": 200}

Declared = TypeVar("Declared", bound="models.Field[Any, Any]")


class Group(StrEnum):
    """The sections of Policy's form and of its page in the manual."""

    MODE = "Mode"
    MONEY = "Money"
    BIDS = "Bids"
    EARNINGS = "Earnings"
    SIZE = "Fleet size"
    SHARING = "Sharing between pools"
    WORK = "Work"
    WORKER = "Worker"
    FILTER = "Offer filter"
    MODEL = "Model"


class Trait(Enum):
    LIMIT = auto()  # a person is asked before it is removed or raised tenfold
    SECRET = auto()  # only admins see it, and the history says no more than that it changed
    REPLACES_WORKERS = auto()  # a running worker can't get its new value
    CHANGES_SEARCH = auto()  # the offers that were found with its old value no longer serve


Mark = Group | Trait
_MARKS: dict["models.Field[Any, Any]", tuple[Mark, ...]] = {}


def _declared(field: Declared, *marks: Mark) -> Declared:
    """Gives a field its group and its traits."""
    _MARKS[field] = marks
    return field


def _fields_with(mark: Mark) -> tuple[str, ...]:
    return tuple(field.name for field, marks in _MARKS.items() if mark in marks)


def _dollars(
    name: str, default: float | None, help_text: str, *marks: Mark, places: int = 2
) -> "models.DecimalField[Any, Any]":
    field: models.DecimalField[Any, Any] = models.DecimalField(
        name,
        max_digits=12,
        decimal_places=places,
        default=None if default is None else Decimal(str(default)),
        null=default is None,
        blank=default is None,
        validators=[MinValueValidator(0)],
        help_text=help_text,
    )
    return _declared(field, *marks)


def _whole(
    name: str, default: int, low: int, high: int, help_text: str, *marks: Mark
) -> "models.IntegerField[int, int]":
    limits = [MinValueValidator(low), MaxValueValidator(high)]
    return _declared(models.IntegerField(name, default=default, validators=limits, help_text=help_text), *marks)


def _number(
    name: str, default: float | None, low: float, high: float, help_text: str, *marks: Mark
) -> "models.FloatField[Any, Any]":
    limits: list[Any] = [columns.finite, MinValueValidator(low), MaxValueValidator(high)]
    optional = default is None
    field: models.FloatField[Any, Any] = models.FloatField(
        name, default=default, null=optional, blank=optional, validators=limits, help_text=help_text
    )
    return _declared(field, *marks)


class Policy(models.Model):
    """The operator's limits and the worker's settings. Only a person changes it.

    The one row holds the account's fields, and those of the pool `default`. Another pool's are laid over it when it is
    read, and go back to that pool's row when it is saved.
    """

    pool = pools.DEFAULT

    class Preset(models.TextChoices):
        NONE = "", "none: the image starts the worker"
        RQ = "rq", "RQ"
        CELERY = "celery", "Celery"
        REDIS = "redis", "Redis list or stream"
        SQL = "sql", "SQL query"
        PROMETHEUS = "prometheus", "Prometheus query"
        HTTP = "http", "HTTP endpoint"
        GENERIC = "generic", "Generic queue"
        CURIO = "curio", "Curio prover"
        CUZK = "cuzk", "Curio's cuzk daemon"

    class LaunchType(models.TextChoices):
        SSH = "ssh", "SSH through vast.ai's proxy"
        SSH_DIRECT = "ssh_direct", "direct SSH"
        ARGS = "args", "the image's own entry point, no SSH"

    mode = _declared(
        models.CharField(
            max_length=10,
            choices=columns.choices(Mode),
            default=Mode.OBSERVE.value,
            help_text="In observe the agent records what it would do, in approve it asks first, and in auto it acts. "
            "In paused it doesn't run. A new sandbox starts in auto.",
        ),
        Group.MODE,
    )
    time_zone = _declared(
        models.CharField(
            max_length=60,
            default=DEFAULTS.time_zone,
            help_text="Your time zone, like Europe/Oslo. The agent and repeating rules use it. Limits stay in UTC.",
        ),
        Group.MODE,
    )

    max_usd_per_hour = _dollars(
        "limit per hour ($)",
        DEFAULTS.max_usd_per_hour,
        "The most that the whole fleet may cost in an hour, disks included.",
        Group.MONEY,
        Trait.LIMIT,
    )
    max_usd_per_day = _dollars(
        "limit per day ($)",
        DEFAULTS.max_usd_per_day,
        "The most that may be spent in any 24 hours.",
        Group.MONEY,
        Trait.LIMIT,
    )
    max_usd_per_month = _dollars(
        "limit per month ($)",
        None,
        "The most that may be spent in a calendar month (UTC). Empty means no limit.",
        Group.MONEY,
        Trait.LIMIT,
    )
    max_usd_per_job = _dollars(
        "limit per job ($)",
        None,
        "No worker is rented whose jobs would each cost more than this. Empty means no limit.",
        Group.MONEY,
        Trait.LIMIT,
        places=4,
    )
    max_offer_usd_per_hour = _dollars(
        "dearest offer ($/h)",
        DEFAULTS.max_offer_usd_per_hour,
        "The most that one instance may cost in an hour, with its GPUs and its disk.",
        Group.MONEY,
        Trait.LIMIT,
        Trait.CHANGES_SEARCH,
        places=3,
    )
    max_usd_per_tb = _dollars(
        "dearest traffic ($/TB)",
        DEFAULTS.max_usd_per_tb,
        "The most that a host may charge for a terabyte, up or down.",
        Group.MONEY,
        Trait.LIMIT,
        Trait.CHANGES_SEARCH,
    )
    max_unattended_hours = _declared(
        models.IntegerField(
            "longest time unattended (hours)",
            null=True,
            blank=True,
            default=DEFAULTS.max_unattended_hours,
            validators=[MinValueValidator(3), MaxValueValidator(23)],
            help_text="If this server dies, the workers that it rented end within this time. Empty turns that off.",
        ),
        Group.MONEY,
        Trait.LIMIT,
    )

    use_bids = _declared(
        models.BooleanField(
            "bid for interruptible instances",
            default=DEFAULTS.use_bids,
            help_text="Rent by bid where that is cheaper. Another renter can evict a bid without notice, "
            "which kills the job in hand, so turn this on only if your queue runs a lost job again.",
        ),
        Group.BIDS,
        Trait.CHANGES_SEARCH,
    )

    usd_earned_per_job = _dollars(
        "earnings per job ($)", None, "What one job earns you. It is used to show the profit.", Group.EARNINGS, places=4
    )
    usd_per_fil = _dollars(
        "price of FIL ($)",
        None,
        "The price of one FIL, for valuing what Curio's Snark Market pays.",
        Group.EARNINGS,
        places=4,
    )

    min_instances = _whole(
        "fewest instances",
        DEFAULTS.min_instances,
        0,
        10_000,
        "How many instances stay rented even with no work.",
        Group.SIZE,
    )
    max_instances = _whole(
        "most instances",
        DEFAULTS.max_instances,
        0,
        10_000,
        "The most instances that may be rented at one time. Booting, stopped and unconfirmed ones count too.",
        Group.SIZE,
        Trait.LIMIT,
    )
    max_launches_per_run = _whole(
        "launches per run",
        DEFAULTS.max_launches_per_run,
        1,
        30,
        "The most instances that one plan may rent.",
        Group.SIZE,
    )
    max_blind_minutes = _whole(
        "longest time blind (minutes)",
        DEFAULTS.max_blind_minutes,
        10,
        10_080,
        "When the queue can't be read for this long, the fleet shrinks to the fewest instances allowed.",
        Group.SIZE,
    )

    priority = _whole(
        "priority",
        DEFAULTS.priority,
        -100,
        100,
        "What no pool has reserved goes first to the pool with the higher priority. Equals share it.",
        Group.SHARING,
    )
    reserved_share = _number(
        "reserved share",
        DEFAULTS.reserved_share,
        0,
        1,
        "The part of each of the account's limits, from 0 to 1, that no other pool may use.",
        Group.SHARING,
    )

    max_wait_minutes = _whole(
        "longest wait (minutes)",
        DEFAULTS.max_wait_minutes,
        1,
        43_200,
        "A job is on time if it starts within this. A longer wait makes a cheaper fleet.",
        Group.WORK,
    )
    max_drain_minutes = _whole(
        "longest drain (minutes)",
        DEFAULTS.max_drain_minutes,
        1,
        1440,
        "How long a released worker has for the jobs in hand. One that the planner released may take longer.",
        Group.WORK,
    )
    max_idle_minutes = _declared(
        models.IntegerField(
            "longest idling (minutes)",
            default=None,
            null=True,
            blank=True,
            validators=[MinValueValidator(1), MaxValueValidator(10_080)],
            help_text="A worker that has had no job for this long is released, and none is kept in reserve. The next "
            "jobs may then wait for a boot. Empty lets the planner choose what costs least.",
        ),
        Group.WORK,
    )
    retry_lost_jobs = _declared(
        models.BooleanField(
            "run lost jobs again",
            default=DEFAULTS.retry_lost_jobs,
            help_text="An RQ or Celery job whose host vanishes runs again, up to three times. "
            "Turn this off for jobs that must never run twice. They then count as lost.",
        ),
        Group.WORK,
    )
    expected_jobs_per_hour = _number(
        "expected rate (jobs/h)",
        DEFAULTS.expected_jobs_per_hour,
        0.01,
        1e7,
        "How many jobs one GPU with one worker finishes in an hour. This is a first guess, which measurements replace.",
        Group.WORK,
    )
    min_benchmark_jobs_per_hour = _number(
        "benchmark pass mark (jobs/h)",
        None,
        0,
        1e7,
        "A worker that reports a lower benchmark per GPU is released. Empty lets every worker pass.",
        Group.WORK,
    )
    task_types = _declared(
        models.TextField(
            "Curio task types",
            blank=True,
            help_text="The Curio tasks that count as work, separated by commas. "
            "Empty means PSProve, PoRep and UpdateProve.",
        ),
        Group.WORK,
    )

    preset = _declared(
        models.CharField(
            max_length=20,
            blank=True,
            choices=Preset,
            help_text="The kind of worker. Each launch gets Fleetwarden's latest start script for it.",
        ),
        Group.WORKER,
        Trait.REPLACES_WORKERS,
    )
    image = _declared(
        models.CharField(max_length=1024, blank=True, help_text="The worker's Docker image. Use a fixed tag."),
        Group.WORKER,
        Trait.REPLACES_WORKERS,
    )
    template_hash = _declared(
        models.CharField(
            "vast.ai template",
            max_length=128,
            blank=True,
            help_text="The hash of a vast.ai template to start from. An image overrides the template's.",
        ),
        Group.WORKER,
        Trait.REPLACES_WORKERS,
    )
    registry_login = _declared(
        models.CharField(
            max_length=1024,
            blank=True,
            help_text="For a private image: -u USER -p TOKEN REGISTRY. Hosts can read it, so use a pull-only token.",
        ),
        Group.WORKER,
        Trait.SECRET,
        Trait.REPLACES_WORKERS,
    )
    launch_type = _declared(
        models.CharField(
            max_length=12,
            choices=LaunchType,
            default=LaunchType.SSH,
            help_text="Whether vast.ai adds SSH to the container, or runs it as it is (args).",
        ),
        Group.WORKER,
        Trait.REPLACES_WORKERS,
    )
    ports = _declared(
        models.TextField(blank=True, help_text="Ports to open, separated by commas: 8000, 9000/udp."),
        Group.WORKER,
        Trait.REPLACES_WORKERS,
    )
    start_script = _declared(
        models.TextField(
            blank=True, help_text="A script of your own, which runs in place of the preset's. Hosts can read it."
        ),
        Group.WORKER,
        Trait.SECRET,
        Trait.REPLACES_WORKERS,
    )
    environment = _declared(
        models.TextField(
            blank=True,
            help_text="The worker's variables, one NAME=VALUE to a line. "
            "Quote a value that holds a #. Hosts can read them.",
        ),
        Group.WORKER,
        Trait.SECRET,
        Trait.REPLACES_WORKERS,
    )
    image_variables = _declared(
        models.TextField(
            "variables that the image sets",
            blank=True,
            help_text="Variables that the preset needs and the image already sets, separated by commas. "
            "Nothing is rented while one is neither here nor in the environment.",
        ),
        Group.WORKER,
    )
    workers_per_gpu = _whole(
        "workers per GPU",
        DEFAULTS.workers_per_gpu,
        1,
        MOST_WORKERS_PER_GPU,
        "How many jobs run on each GPU at once. A running instance keeps the number that it started with. "
        "Curio ignores this field and the next.",
        Group.WORKER,
    )
    vram_per_worker_gb = _number(
        "VRAM per worker (GB)",
        None,
        0.1,
        1000,
        "The most GPU memory that one job needs. With it, Fleetwarden finds the best number of workers per GPU "
        "for each kind of hardware, up to what fits. Empty keeps to workers per GPU.",
        Group.WORKER,
        Trait.CHANGES_SEARCH,
    )
    disk_gb = _whole(
        "disk (GB)",
        DEFAULTS.disk_gb,
        8,
        100_000,
        "Each instance's disk. It is billed for as long as the instance exists.",
        Group.WORKER,
        Trait.REPLACES_WORKERS,
        Trait.CHANGES_SEARCH,
    )
    provisioning_minutes = _whole(
        "provisioning (minutes)",
        DEFAULTS.provisioning_minutes,
        0,
        1440,
        "How long vast.ai takes to start a container. This is a first guess, which measurements replace.",
        Group.WORKER,
    )
    download_gb = _number(
        "download (GB)",
        DEFAULTS.download_gb,
        0,
        100_000,
        "The image and data that a new worker fetches. A larger download is given more time.",
        Group.WORKER,
    )
    warmup_minutes = _whole(
        "warm-up (minutes)",
        DEFAULTS.warmup_minutes,
        0,
        1440,
        "How long a worker takes from the end of its download to its first job.",
        Group.WORKER,
    )

    min_ram_gb = _number(
        "least RAM (GB)",
        DEFAULTS.min_ram_gb,
        0,
        100_000,
        "The least RAM that an instance must get for itself.",
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    min_vram_gb = _number(
        "least VRAM (GB)",
        DEFAULTS.min_vram_gb,
        0,
        10_000,
        "The least memory that each GPU must have.",
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    min_cpu_cores = _number(
        "fewest cores",
        DEFAULTS.min_cpu_cores,
        0,
        10_000,
        "The fewest CPU cores that an instance must get for itself.",
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    min_download_mbps = _number(
        "least bandwidth (Mbit/s)",
        DEFAULTS.min_download_mbps,
        0,
        1e6,
        "The least download speed that a host must have.",
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    min_cuda = _number(
        "oldest CUDA",
        DEFAULTS.min_cuda,
        0,
        100,
        "The oldest CUDA version that your image runs on.",
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    min_compute_capability = _number(
        "oldest GPU generation",
        DEFAULTS.min_compute_capability,
        0,
        100,
        "The lowest CUDA compute capability that your image runs on. A T4 has 7.5, and an RTX 4090 has 8.9.",
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    max_compute_capability = _number(
        "newest GPU generation",
        None,
        0,
        100,
        "The highest CUDA compute capability that your image runs on. An RTX 5090 has 12. Empty allows any.",
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    cpu_arch = _declared(
        models.CharField(
            "CPU architecture",
            max_length=10,
            blank=True,
            choices=[("amd64", "amd64"), ("arm64", "arm64")],
            default=DEFAULTS.cpu_arch,
            help_text="What your image is built for, amd64 or arm64. Empty allows both.",
        ),
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    gpu_arch = _declared(
        models.CharField(
            "GPU maker",
            max_length=10,
            blank=True,
            choices=[("nvidia", "nvidia"), ("amd", "amd")],
            default=DEFAULTS.gpu_arch,
            help_text="Whose GPUs your image can use, nvidia or amd. Empty allows both.",
        ),
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    min_reliability = _number(
        "least reliability",
        DEFAULTS.min_reliability,
        0,
        1,
        "The lowest reliability score, from 0 to 1, that vast.ai may have given a host.",
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    max_gpus_per_instance = _declared(
        models.IntegerField(
            "most GPUs per instance",
            null=True,
            blank=True,
            validators=[MinValueValidator(1), MaxValueValidator(64)],
            help_text="Set it to 1 if a worker uses one GPU however many there are. Empty allows any number.",
        ),
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    max_instances_per_host = _declared(
        models.IntegerField(
            "most instances per host",
            null=True,
            blank=True,
            validators=[MinValueValidator(1), MaxValueValidator(1000)],
            help_text="So that one owner's outage takes only so many. Running ones stay. Empty allows any number.",
        ),
        Group.FILTER,
    )
    verified_only = _declared(
        models.BooleanField(
            "verified hosts only",
            default=DEFAULTS.verified_only,
            help_text="Rent only machines that vast.ai has verified.",
        ),
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )
    gpu_names = _declared(
        models.TextField(
            "GPU models",
            blank=True,
            help_text="The GPUs that may be rented, like RTX 4090, RTX 5090. Empty allows any.",
        ),
        Group.FILTER,
        Trait.CHANGES_SEARCH,
    )

    context_tokens = _whole(
        "context (tokens)",
        30_000,
        MIN_CONTEXT_TOKENS,
        1_000_000,
        "The most tokens in one request to the model, including the system prompt and the tools.",
        Group.MODEL,
    )
    tokens_per_day = _whole(
        "tokens per day",
        2_000_000,
        0,
        1_000_000_000,
        "Once the model has used this many in 24 hours, it only answers messages, and the planner runs the fleet.",
        Group.MODEL,
    )
    diagnosis_tokens_per_day = _whole(
        "tokens for reading logs, per day",
        200_000,
        0,
        1_000_000_000,
        "How many tokens a day the model may use, unasked, to examine errors in workers' logs. 0 turns that off.",
        Group.MODEL,
    )
    usd_per_million_prompt_tokens = _dollars(
        "price of a million prompt tokens ($)",
        None,
        "What your provider charges for what the model reads. With it, the site shows what the model costs.",
        Group.MODEL,
        places=4,
    )
    usd_per_million_reply_tokens = _dollars(
        "price of a million reply tokens ($)",
        None,
        "What your provider charges for what the model writes. If only one price is given, it stands for both.",
        Group.MODEL,
        places=4,
    )

    class Meta:
        verbose_name_plural = "policy"
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_policy")]
        permissions = [
            ("view_fleet", "Can see the fleet and the conversation"),
            ("operate_fleet", "Can give feedback, approve, write rules and act on instances"),
            ("administer_fleet", "Can change Policy"),
        ]

    def __str__(self) -> str:
        return "Policy"

    def save(self, **options: Any) -> None:
        if self.pool != pools.DEFAULT:
            Pool.objects.filter(name=self.pool).update(settings={name: getattr(self, name) for name in POOL_FIELDS})
            options["update_fields"] = ACCOUNT_FIELDS
        super().save(**options)

    @classmethod
    def current(cls) -> "Policy":
        start = {"mode": Mode.AUTO.value, "image": "sandbox/prover:1"} if settings.SANDBOX else CURIO_SIZES
        return cls.objects.get_or_create(pk=1, defaults=start)[0].in_current_pool()

    @classmethod
    def of_each_pool(cls) -> list["Policy"]:
        """Of those in use, `default` first."""
        with pools.use(pools.DEFAULT):
            first = cls.current()
        return [first, *map(first.in_pool, Pool.objects.filter(archived_at=None))]

    @classmethod
    def longest_drain(cls) -> timedelta:
        return timedelta(minutes=max(policy.max_drain_minutes for policy in cls.of_each_pool()))

    def in_current_pool(self) -> "Policy":
        if pools.current() == self.pool:
            return self
        return self.in_pool(Pool.objects.get(name=pools.current()))

    def in_pool(self, pool: Pool) -> "Policy":
        policy = copy.copy(self)
        policy.pool = pool.name
        for field in self._meta.fields:
            if field.name in POOL_FIELDS:
                setattr(policy, field.name, field.to_python(pool.settings.get(field.name, field.get_default())))
        return policy

    @classmethod
    def learn_secrets(cls) -> None:
        """Each request, task and command starts with this, because another process may have changed Policy."""
        with suppress(DatabaseError):  # what follows meets the same fault, and reports it
            for policy in cls.objects.only(*SECRET_FIELDS):
                redaction.learn(policy.secrets)
                for pool in Pool.objects.all():
                    redaction.learn(policy.in_pool(pool).secrets)

    def clean(self) -> None:
        # Browsers send CRLF, which breaks a shell script.
        self.start_script = self.start_script.replace("\r\n", "\n")
        self.environment = self.environment.replace("\r\n", "\n")
        self.time_zone = zones.named(self.time_zone) or self.time_zone
        problems = policy_checks.problems(self)
        if problems:
            raise ValidationError(problems)

    @property
    def values(self) -> PolicyValues:
        gpu_names = tuple(name.replace("_", " ") for name in listed(self.gpu_names))
        if self.shares_gpus:
            return columns.read(PolicyValues, self, mode=Mode(self.mode), gpu_names=gpu_names)
        alone = {"workers_per_gpu": 1, "vram_per_worker_gb": None}
        return columns.read(PolicyValues, self, mode=Mode(self.mode), gpu_names=gpu_names, **alone)

    @property
    def shares_gpus(self) -> bool:
        """Whether the worker can be told to run several jobs on a GPU."""
        return self.preset not in (self.Preset.CURIO, self.Preset.CUZK) and "FLEET_SLOTS" not in self.variable_names

    @property
    def worker_version(self) -> str:
        """Changes with anything that a running worker would have to be replaced to get.

        A preset counts by its name, so a fix to its script outdates no worker.
        """
        values = {name: getattr(self, name) for name in WORKER_FIELDS if name != "preset"}
        values["start_script"] = self.start_script or self.preset
        worker = json.dumps(list(values.values()))
        return hashlib.sha256(worker.encode()).hexdigest()[:8]

    @property
    def can_launch(self) -> bool:
        return bool(self.image or self.template_hash)

    @property
    def variables(self) -> dict[str, str]:
        return policy_checks.variables(self.environment)

    @property
    def variable_names(self) -> set[str]:
        """Those that a worker gets a value for, from Policy or from its image."""
        return {name for name, value in self.variables.items() if value}.union(
            *map(str.split, listed(self.image_variables))
        )

    @property
    def port_list(self) -> tuple[str, ...]:
        return listed(self.ports)

    @property
    def task_type_list(self) -> tuple[str, ...]:
        return listed(self.task_types)

    @property
    def secrets(self) -> list[str]:
        passwords = re.findall(r"(?:^|\s)(?:-p|--password)[\s=]+['\"]?(\S+?)['\"]?(?!\S)", self.registry_login)
        return [*redaction.secrets_among(self.variables), self.registry_login, *passwords]


GROUPS = {group: _fields_with(group) for group in Group}
ACCOUNT_FIELDS = (
    *GROUPS[Group.MODE],
    "max_usd_per_hour",
    "max_usd_per_day",
    "max_usd_per_month",
    "max_unattended_hours",
    "max_instances",
    "usd_per_fil",
    *GROUPS[Group.MODEL],
)
POOL_FIELDS = frozenset(field.name for field in _MARKS) - set(ACCOUNT_FIELDS)
SHARING_FIELDS = GROUPS[Group.SHARING]
LIMIT_FIELDS = _fields_with(Trait.LIMIT)
SECRET_FIELDS = _fields_with(Trait.SECRET)
SEARCH_FIELDS = frozenset(_fields_with(Trait.CHANGES_SEARCH))
# `worker_version` hashes these in this order, so reordering them would outdate every running worker.
WORKER_FIELDS = _fields_with(Trait.REPLACES_WORKERS)


class PolicyChange(models.Model):
    at = models.DateTimeField(db_index=True)
    author = models.TextField()
    changes = models.JSONField(help_text="Each field's name, with its value before and after.")
    pool = name_field(blank=True, help_text="Set when there were several, and a field of this one was changed.")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        text = "; ".join(f"{name}: {before} → {after}" for name, (before, after) in self.changes.items())
        if self.pool:
            return f"Pool {self.pool}: {text}"
        return text
