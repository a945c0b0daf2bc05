"""What only Curio has: its cluster, its provers and its Snark Market. `fleet.core.curio` decides by these values."""

from dataclasses import dataclass, field
from datetime import date, datetime

from fleet.core.values.average import Average
from fleet.core.values.market import Host

SNARK_MARKET_TASK = "PSProve"

# The market's rules.
DEADLINE_MINUTES = 45
CHALLENGES_PER_SLOT = 50  # unpaid proofs that earn the right to hold one more job or ask
FETCHED_JOBS = 8  # that Curio asks for beyond those in hand, each taking a slot

SATURATED_SHARE = 0.9
MEASURE_HOURS = 0.1
BACKLOG_HOURS = 0.3  # of its depth, that the market may have saved up while we had too few provers


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskType:
    """One of the kinds of work that a reading adds up."""

    name: str
    pending: int = 0
    upcoming: int = 0
    done_last_hour: int = 0
    workers: tuple[str, ...] = ()  # the names of those that run it


@dataclass(frozen=True, slots=True, kw_only=True)
class Storage:
    """Curio's storage paths, which a node that can't reach them strikes from the sector index."""

    paths: int = 0
    silent: int = 0  # paths whose own node has stopped sending heartbeats
    unreached: int = 0  # paths that failed their last check by another node
    unreached_minutes: float = 0.0  # since the earliest of those began to fail


@dataclass(frozen=True, slots=True, kw_only=True)
class Cluster:
    """What only a Curio cluster says."""

    task_types: tuple[TaskType, ...] = ()
    fetcher: str = ""  # the worker that fetches the Snark Market's jobs for all the others
    nodes: tuple[str, ...] = ()  # all that are up, whatever they run
    relays: tuple[str, ...] = ()  # workers that run at home, and only send their proofs to a rented GPU
    seals: bool = False  # a node seals or keeps sectors
    storage: Storage | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SalesDay:
    day: date  # in UTC
    paid: int = 0  # proofs
    fil: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Sales:
    """What all of the queue's workers have sold on the Snark Market. Counters restart at midnight UTC."""

    challenges: int = 0  # the unpaid proofs that earn work slots
    by_worker: tuple[tuple[str, int], ...] = ()  # proofs, paid or not
    ask_fil: float = 0.0  # the least that the seller takes for a proof
    days: tuple[SalesDay, ...] | None = None  # yesterday and today
    fil_per_proof: float | None = None  # of the latest payments
    paid_seconds_ago: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MarketRecord:
    """Rates are proofs an hour, of the whole cluster. It is stored as JSON, so every field has a default."""

    # Since a prover that sells last came up, the latest minutes counting most.
    watched_hours: float = 0.0
    paid: Average = field(default_factory=Average)
    unpaid: Average = field(default_factory=Average)
    waiting: Average = field(default_factory=Average)  # the share of the time in which jobs waited

    depth: Average = field(default_factory=Average)  # what was sold while provers had time for more
    depth_at: datetime | None = None  # when they last had
    known_depth: float = 0.0  # as it stood then
    excess: float = 0.0  # proofs sold beyond that since
    price: Average = field(default_factory=Average)  # dollars a proof, over many hours
    seen_at: datetime | None = None  # when a prover that sells was last up
    seen_usd: float | None = None  # what a proof then paid
    cushion_usd: float = 0.0  # the last worker stays until its losses have used this up
    poor_looks: int = 0  # probes in a row that found nothing worth staying for

    @property
    def measured(self) -> bool:
        return self.waiting.weight >= MEASURE_HOURS

    @property
    def saturated(self) -> bool:
        return self.waiting.amount >= SATURATED_SHARE * self.waiting.weight

    @property
    def has_deepened(self) -> bool:
        return self.excess > BACKLOG_HOURS * self.known_depth

    @property
    def usual_usd(self) -> float:
        return _rate(self.price)

    @property
    def paid_per_hour(self) -> float:
        return _rate(self.paid)

    @property
    def jobs_per_hour(self) -> float:
        return self.paid_per_hour + _rate(self.unpaid)

    @property
    def unpaid_share(self) -> float:
        if self.jobs_per_hour:
            return 1 - self.paid_per_hour / self.jobs_per_hour
        return 0.0

    @property
    def depth_per_hour(self) -> float:
        return _rate(self.depth)


def _rate(average: Average) -> float:
    if average.weight:
        return max(average.amount / average.weight, 0.0)
    return 0.0


def gpus_with_ram(host: Host, ram_gb_per_proof: float) -> int:
    """Left alone, Curio starts a proof on every GPU, and the container is killed when they outgrow its RAM."""
    if ram_gb_per_proof <= 0 or host.cpu_ram_gb <= 0:
        return max(host.num_gpus, 1)
    return max(min(host.num_gpus, int(host.cpu_ram_gb / ram_gb_per_proof)), 1)


def prover_environment(host: Host, ram_gb_per_proof: float) -> dict[str, str]:
    """Holds Curio to that many proofs at once. Other programs ignore it."""
    gpus = gpus_with_ram(host, ram_gb_per_proof)
    if gpus < host.num_gpus:
        return {"HARMONY_OVERRIDE_GPUS": str(gpus)}
    return {}
