"""Our record of one instance, from the request to its end."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from fleet.core.market import Host, Price, RentalStatus


class Phase(StrEnum):
    REQUESTED = "requested"
    LOADING = "loading"
    WARMING = "warming"
    WORKING = "working"
    DRAINING = "draining"
    STOPPED = "stopped"
    GONE = "gone"


BOOTING = frozenset({Phase.REQUESTED, Phase.LOADING, Phase.WARMING})


class Purpose(StrEnum):
    WORK = "work"
    EXTRA = "extra"  # the model's launch past the plan
    PROBE = "probe"  # tests whether launches work again
    CANARY = "canary"  # the first of a new worker version
    TRIAL = "trial"  # a person's "try one worker"


class Fault(StrEnum):
    NEVER_STARTED = "never_started"
    EXITED = "exited"
    OFFLINE = "offline"
    TAKES_NO_WORK = "takes_no_work"
    FAILING_JOBS = "failing_jobs"
    TOO_SLOW = "too_slow"
    FAILED_BENCHMARK = "failed_benchmark"
    CONTRACT_ENDING = "contract_ending"


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckIn:
    """What the worker last said about itself."""

    at: datetime
    phase: str = ""  # "warming", "working" or "failed"
    benchmark_jobs_per_hour: float | None = None  # for the whole instance
    running: int | None = None
    completed: int | None = None
    failed: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Tally:
    """Running state that only the watch's rules read. It is stored as JSON, so every field has a default."""

    accrued_until: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Worker:
    label: str  # unique: the label we rented it under, or "vast-<id>" for one that we didn't label
    name: str  # in the queue; empty for an adopted instance that matches no worker
    host: Host
    price: Price
    requested_at: datetime
    phase: Phase
    phase_since: datetime
    instance_id: int | None = None  # None while it is only perhaps rented
    offer_id: int | None = None
    adopted: bool = False
    purpose: Purpose = Purpose.WORK
    version: str = ""
    status: RentalStatus | None = None  # None until a listing has shown it
    status_message: str = ""
    ends_at: datetime | None = None
    ready_at: datetime | None = None
    running: int | None = None  # jobs in hand; None is unknown, never idle
    idle_since: datetime | None = None
    jobs: int = 0
    failed_jobs: int = 0
    busy_hours: float = 0.0  # time with work always waiting: only that shows its speed
    busy_jobs: int = 0
    spent_usd: float = 0.0
    fault: Fault | None = None
    check_in: CheckIn | None = None
    tally: Tally = field(default_factory=Tally)
