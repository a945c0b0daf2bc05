"""The operator's limits and standing rules, as plain values."""

from dataclasses import dataclass
from datetime import datetime, time
from enum import StrEnum

from fleet.core.values.conditions import Condition

DEFAULT_POOL = "default"
MOST_WORKERS_PER_GPU = 16
SINGULARS = {"countries": "country", "gpu_names": "gpu_name", "machine_ids": "machine_id", "host_ids": "host_id"}


class Mode(StrEnum):
    OBSERVE = "observe"
    APPROVE = "approve"
    AUTO = "auto"
    PAUSED = "paused"


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyValues:
    """The fields of Policy that decisions read, under the same names. The defaults are Policy's."""

    mode: Mode = Mode.AUTO
    max_usd_per_hour: float = 15.0
    max_usd_per_day: float = 250.0
    max_usd_per_month: float | None = None
    max_usd_per_job: float | None = None
    max_offer_usd_per_hour: float = 2.0
    max_usd_per_tb: float = 40.0
    max_unattended_hours: int | None = 3
    min_instances: int = 0
    max_instances: int = 30
    max_launches_per_run: int = 5
    max_blind_minutes: int = 180
    max_idle_minutes: int | None = None
    use_bids: bool = False
    time_zone: str = "UTC"
    usd_earned_per_job: float | None = None
    usd_per_fil: float | None = None

    priority: int = 0  # what no pool has reserved goes to the highest first
    reserved_share: float = 0.0  # of each of the account's limits, which no other pool may use

    max_wait_minutes: int = 120
    max_drain_minutes: int = 30
    retry_lost_jobs: bool = True
    expected_jobs_per_hour: float = 60.0
    min_benchmark_jobs_per_hour: float | None = None  # per GPU

    shares_gpus: bool = True  # False for a worker that can't be told how many jobs to run on a GPU
    workers_per_gpu: int = 1
    vram_per_worker_gb: float | None = None  # with it, the best number of workers is found by measuring
    disk_gb: int = 150
    download_gb: float = 80.0
    warmup_minutes: int = 30  # from the end of the download to the first job
    provisioning_minutes: int = 12  # from the request to the start of the container
    worker_version: str = ""

    min_ram_gb: float = 240.0
    min_vram_gb: float = 12.5
    min_cpu_cores: float = 25.0
    min_download_mbps: float = 100.0
    min_cuda: float = 13.0
    min_compute_capability: float = 7.5
    max_compute_capability: float | None = None
    cpu_arch: str = "amd64"  # empty allows any, like the next
    gpu_arch: str = "nvidia"
    min_reliability: float = 0.9
    max_gpus_per_instance: int | None = None
    max_instances_per_host: int | None = None
    verified_only: bool = True
    gpu_names: tuple[str, ...] = ()  # empty allows any


class RuleKind(StrEnum):
    AVOID = "avoid"
    ONLY = "only"
    PREFER = "prefer"
    ASK = "ask"
    CAP = "cap"
    FLOOR = "floor"
    EXPECT = "expect"
    DEADLINE = "deadline"
    KEEP = "keep"
    NO_LAUNCHES = "no_launches"


@dataclass(frozen=True, slots=True, kw_only=True)
class Repeat:
    """Hours on a wall clock. They belong to the day on which they begin, and `until` may be on the next day."""

    weekdays: frozenset[int]  # Monday is 0
    since: time
    until: time
    zone: str


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleTerms:
    """A rule that binds now or later. At most one subject is set."""

    id: int = 0
    kind: RuleKind
    pool: str = ""  # empty for the account: it binds every pool, and a cap binds their sum
    starts_at: datetime
    ends_at: datetime | None = None
    repeat: Repeat | None = None  # a snapshot holds the rule once for each coming period instead
    confirmed: bool = True  # only an avoid rule binds unconfirmed, and it yields when work would be late

    # avoid, only and prefer
    conditions: tuple[Condition, ...] = ()  # on the columns of an offer; all must hold
    countries: tuple[str, ...] = ()  # codes
    gpu_names: tuple[str, ...] = ()
    machine_ids: tuple[int, ...] = ()
    host_ids: tuple[int, ...] = ()
    replaces: bool = False  # the running workers that it rules out

    usd_per_hour: float | None = None  # cap
    usd_per_day: float | None = None  # cap
    usd_total: float | None = None  # cap, from its start to its end
    instances: int | None = None  # cap or floor
    jobs_per_hour: float | None = None  # floor
    jobs: int | None = None  # expect
    vast_id: int | None = None  # keep
    takes_backlog: bool = True  # deadline: it is also for the jobs that came before its start

    def binds(self, at: datetime) -> bool:
        return self.starts_at <= at and (self.ends_at is None or at < self.ends_at)

    def overlaps(self, start: datetime, end: datetime | None) -> bool:
        return (end is None or self.starts_at <= end) and (self.ends_at is None or start < self.ends_at)
