"""What vast.ai sells and what it says about a rented instance, in our units."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from functools import lru_cache

# A search every ten minutes, all day, stays inside vast.ai's 20,000 rows a day.
SEARCH_ROWS = 100
QUOTE_LIFETIME = timedelta(minutes=10)
GB_PER_TB = 1024  # as vast.ai prices traffic
RAM_TIERS_GB = (512, 384, 256, 128, 64, 0)


@dataclass(frozen=True, slots=True)
class Hardware:
    """A class of hosts that should be equally fast. RAM is part of it, as RAM alone moves a prover's rate fourfold."""

    gpu_name: str = ""
    ram_tier_gb: int = 0  # for each GPU

    @property
    def name(self) -> str:
        return f"{self.gpu_name} / {self.ram_tier_gb}+ GB"


@dataclass(frozen=True, slots=True, kw_only=True)
class Host:
    """The share of one machine that an offer covers."""

    machine_id: int
    host_id: int = 0
    gpu_name: str = ""
    num_gpus: int = 1
    gpu_ids: tuple[int, ...] = ()
    gpu_ram_gb: float = 0.0
    cpu_ram_gb: float = 0.0
    cpu_cores: float = 0.0
    cuda: float = 0.0  # what the driver supports, which says nothing of the card
    compute_capability: float = 0.0  # the card's generation; zero when unknown
    cpu_arch: str = ""  # empty when unknown, like the next
    gpu_arch: str = ""
    verified: bool = False
    datacenter: bool = False  # vast.ai has certified the place, so it is no private home
    reliability: float = 0.0
    country: str = ""  # two upper-case letters, or empty when unknown
    location: str = ""
    download_mbps: float = 0.0

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.gpu_name, ram_tier(self.ram_gb_per_gpu))

    @property
    def ram_gb_per_gpu(self) -> float:
        return self.cpu_ram_gb / max(self.num_gpus, 1)


@lru_cache(maxsize=4096)
def ram_tier(ram_gb: float) -> int:
    # A "256 GB" machine reports a little less.
    return next(tier for tier in RAM_TIERS_GB if ram_gb * 1.07 >= tier)


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    gpu_per_hour: float  # for all of the offer's GPUs
    disk_per_hour: float = 0.0  # for the disk size that we ask for
    download_per_gb: float = 0.0
    upload_per_gb: float = 0.0
    on_demand_per_hour: float | None = None  # only for a bid: what the same GPUs cost without one

    @property
    def is_bid(self) -> bool:
        return self.on_demand_per_hour is not None

    @property
    def bid(self) -> float | None:
        if self.is_bid:
            return self.gpu_per_hour
        return None

    @property
    def per_hour(self) -> float:
        return self.gpu_per_hour + self.disk_per_hour

    @property
    def dearest_per_tb(self) -> float:
        return max(self.download_per_gb, self.upload_per_gb) * GB_PER_TB

    @property
    def on_demand(self) -> "Price":
        if self.on_demand_per_hour is None:
            return self
        return replace(self, gpu_per_hour=self.on_demand_per_hour, on_demand_per_hour=None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Quote:
    """An offer, as a search returned it."""

    id: int
    host: Host
    price: Price
    disk_gb: float = 0.0  # room available
    ends_at: datetime | None = None
    min_bid: float | None = None  # the lowest bid that would run now, for all of its GPUs and without the disk

    def at_bid(self, usd_per_hour: float) -> "Quote":
        """The same offer, rented interruptibly."""
        on_demand = self.price.on_demand_per_hour or self.price.gpu_per_hour
        return replace(self, price=replace(self.price, gpu_per_hour=usd_per_hour, on_demand_per_hour=on_demand))


@dataclass(frozen=True, slots=True)
class Bound:
    field: str  # of Host, or usd_per_hour
    comparison: str  # <, <=, > or >=
    value: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Where:
    """The values that a search allows and forbids, by the name of Host's field."""

    only: Mapping[str, frozenset[str | int]] = field(default_factory=dict)
    never: Mapping[str, frozenset[str | int]] = field(default_factory=dict)
    bounds: tuple[Bound, ...] = ()


class RentalStatus(StrEnum):
    LOADING = "loading"  # provisioning, or pulling the image
    RUNNING = "running"
    STOPPED = "stopped"  # halted on purpose: only the disk bills
    EXITED = "exited"  # halted although it should run
    OFFLINE = "offline"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True, kw_only=True)
class Rental:
    """An instance as vast.ai lists it, without the secrets that its row holds."""

    id: int
    label: str = ""
    status: RentalStatus = RentalStatus.UNKNOWN
    status_message: str = ""
    host: Host | None = None  # None where an odd row didn't say
    price: Price | None = None
    started_at: datetime | None = None
    ends_at: datetime | None = None
    ssh_host: str = ""
    ssh_port: int | None = None
    is_bid: bool = False
    gpu_use: float | None = field(default=None, compare=False)  # the share of its GPUs' time, a minute or two ago
    gpu_celsius: float | None = field(default=None, compare=False)
    outbid: bool = field(default=False, compare=False)  # there is evidence that its stop was an eviction


@dataclass(frozen=True, slots=True, kw_only=True)
class Charge:
    """What vast.ai has billed for one instance over a period."""

    instance_id: int
    label: str
    start: datetime
    end: datetime
    usd: float
    download_usd: float = 0.0  # parts of `usd`
    upload_usd: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Timer:
    """A job at vast.ai that destroys an instance."""

    id: int
    instance_id: int
    fires_at: datetime | None  # by vast.ai's clock; None if its row doesn't say when, or if it has expired
