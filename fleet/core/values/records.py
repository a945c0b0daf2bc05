"""What one watch leaves for the next: the records of machines, launches and bids, and the limits that cut the fleet."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from fleet.core.values.market import Hardware
from fleet.core.values.slots import GpuUse, Setback
from fleet.core.values.worker import Fault


@dataclass(frozen=True, slots=True, kw_only=True)
class TrackRecord:
    launches: int = 0  # those whose outcome is known
    failures: int = 0
    boots: int = 0
    boot_minutes: float = 0.0  # summed over `boots`
    busy_gpu_hours: float = 0.0
    shared_hours: tuple[tuple[int, float], ...] = ()  # of those, by the number of workers on a GPU, where that isn't 1
    busy_jobs: int = 0
    jobs: int = 0
    spent_usd: float = 0.0
    bid_hours: float = 0.0  # for which our bids have held GPUs there
    evictions: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Ban:
    reason: str
    until: datetime | None = None  # None is a person's ban, which never expires

    def holds(self, now: datetime) -> bool:
        return self.until is None or now < self.until


@dataclass(frozen=True, slots=True, kw_only=True)
class BidRecord:
    """It is stored as JSON, so every field has a default."""

    chances: tuple[float, ...] = ()  # that the market evicts at each of `forecast.evictions.RATES`
    learned_at: datetime | None = None

    hours: float = 0.0  # for which bids have held their GPUs
    evictions: int = 0
    waited_hours: float = 0.0  # for outbid workers
    returns: int = 0
    discount_usd: float = 0.0  # against the offers that would have been rented on demand
    lost_usd: float = 0.0  # the boots and downloads that evictions threw away, and the disks that waited

    @property
    def saved_usd(self) -> float:
        return self.discount_usd - self.lost_usd


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """A launch that has failed, or whose outcome is still open."""

    label: str
    machine_id: int
    owner: int
    hardware: Hardware = field(default_factory=Hardware)
    version: str = ""
    failed: bool = False
    in_loading: bool = False  # it failed before its container started
    blamed: bool = False  # its machine was banned and its records charged for the failure


@dataclass(frozen=True, slots=True, kw_only=True)
class LaunchHealth:
    """It is stored as JSON, so every field has a default."""

    halted_at: datetime | None = None
    attempts: tuple[Attempt, ...] = ()  # in launch order, since the latest launch that worked
    proven_version: str | None = None
    failed_version: str = ""
    failed_probes: int = 0
    next_probe_at: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Suspect:
    """A machine whose worker failed while no other could show whose fault that was."""

    machine_id: int
    hardware: Hardware
    version: str
    fault: Fault
    reason: str  # for its ban
    at: datetime
    unproven: bool = False  # its launch is not in the records yet
    witnesses: tuple[tuple[str, int], ...] = ()  # its peers, and the count of jobs at which each shows its fault


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout:
    version: str
    started_at: datetime
    halted: str = ""  # why, once a new worker has failed
    hosts_words: str = ""  # that worker's status message
    passed: int = 0  # new workers that have proved themselves
    keep_old: int | None = None  # old workers beyond this number have been replaced
    old_at_launch: int | None = None  # how many there were when the replacement under way was rented


class Limit(StrEnum):
    HOUR = "hour"
    DAY = "day"
    MONTH = "month"


@dataclass(frozen=True, slots=True, kw_only=True)
class Cutback:
    """A limit that has forced workers out. Until it lapses or is raised, they aren't rented straight back."""

    limit: Limit
    usd: float  # the limit's value at the time
    until: datetime
    size: int  # the workers that were kept


@dataclass(frozen=True, slots=True, kw_only=True)
class Want:
    """The fleet that a pool would rent now if no other pool held the room."""

    size: int  # with the workers that it has
    usd_per_hour: float  # of its cheapest offer, with traffic
    download_usd: float = 0.0
    stay_hours: float = 0.0  # the shortest that is worth the start


@dataclass(frozen=True, slots=True, kw_only=True)
class WatchNotes:
    """It is stored as JSON, so every field has a default."""

    watched_at: datetime | None = None
    blind_since: datetime | None = None  # the first of an unbroken run of failed demand reads
    empty_since: datetime | None = None  # the first of an unbroken run of reads that showed no work
    retired: tuple[tuple[int, datetime], ...] = ()  # instance ids that a lagging listing may still show
    unwanted: tuple[str, ...] = ()  # labels released before any listing showed them, in case one turns up late
    barred_versions: tuple[str, ...] = ()  # of workers that joined a Curio cluster that keeps sectors
    cutbacks: tuple[Cutback, ...] = ()
    shared_cutbacks: tuple[Cutback, ...] = ()  # where it was the sum of the pools that didn't fit
    want: Want | None = None
    suspects: tuple[Suspect, ...] = ()
    setbacks: tuple[Setback, ...] = ()
    gpu_use: GpuUse = field(default_factory=GpuUse)
    bids: BidRecord = field(default_factory=BidRecord)
