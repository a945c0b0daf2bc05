"""What has been learned about demand, and which readings are in doubt. `forecast.learning` keeps it up to date."""

import math
from dataclasses import dataclass, field
from datetime import datetime

from fleet.core.values.average import Average
from fleet.core.values.curio import MarketRecord
from fleet.core.values.demand import OutcomeRecord
from fleet.core.values.slots import SlotRecord
from fleet.core.values.spend import JobTraffic

SLOTS_PER_HOUR = 2
HISTORY_SLOTS = 7 * 24 * SLOTS_PER_HOUR
SWING_HOURS = 6

Cohorts = tuple[tuple[float, float], ...]  # (Unix time of arrival, jobs), oldest first


@dataclass(frozen=True, slots=True, kw_only=True)
class Promise:
    """The jobs that the queue called upcoming at one time, and how many have come since. It is stored as JSON."""

    at: datetime
    jobs: int = 0
    arrived: float = 0.0
    overdue: int = 0  # of the promise before this one


@dataclass(frozen=True, slots=True, kw_only=True)
class Period:
    """Of a deadline rule, or of an expect rule if it has `jobs`. It is stored as JSON."""

    starts_at: datetime
    ends_at: datetime
    rule_id: int = 0
    jobs: int | None = None
    takes_backlog: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Doubt:
    """A surprising reading, which waits for the next to bear it out."""

    at: datetime
    text: str  # what changed
    completed: int | None = None
    ceiling: float = 0.0  # the jobs an hour that the fleet may grow to meanwhile


@dataclass(frozen=True, slots=True, kw_only=True)
class Oddity:
    """The last reading that proved wrong."""

    at: datetime
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Stillness:
    """A run of readings that show work, and are all the same."""

    figures: tuple[float | None, ...]
    minutes: float = 0.0
    frozen: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Untaken:
    """Jobs that stay pending beside idle workers."""

    jobs: int
    since: datetime
    minutes: float = 0.0  # for which workers have idled beside them
    machines: tuple[int, ...] = ()  # the first few that did
    overtaken: bool = False  # other jobs got done meanwhile
    proven_at: datetime | None = None  # when it was last plain that no worker is given them

    @property
    def set_aside(self) -> int:
        if self.proven_at:
            return self.jobs
        return 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Unlisted:
    """Rates are jobs an hour. It is stored as JSON, so every field has a default."""

    done: Average = field(default_factory=Average)  # by all but the rented workers that count their own jobs
    guessed: Average = field(default_factory=Average)  # for the other rented ones, over the same time
    alone: Average = field(default_factory=Average)  # done while no rented worker could have
    overdue_jobs: float = 0.0  # that own workers should have finished since the last one
    own_rate: float = 0.0
    speed_share: float = 1.0  # the rented workers' real speed over the guess


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    """The last good reading, which a failed one doesn't erase."""

    at: datetime
    pending: int
    running: int | None = None
    completed: int | None = None
    peak: int = 0  # of `completed`, before it last fell
    failed: int | None = None
    oldest_pending_seconds: float | None = None
    upcoming: int = 0
    workers: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Trend:
    """It is stored as JSON, so every field has a default."""

    traffic: JobTraffic = field(default_factory=JobTraffic)  # from vast.ai's charges
    last: Totals | None = None
    arrivals_per_hour: float | None = None
    arrivals: Average = field(default_factory=Average)
    history: tuple[float, ...] = ()  # arrivals in each half-hour, the current one last
    cohorts: Cohorts = ()
    own_speed: Average = field(default_factory=Average)  # of one of the operator's own workers
    unlisted: Unlisted = field(default_factory=Unlisted)
    late: Average = field(default_factory=Average)  # the share of jobs that started late
    total_finished: float = 0.0  # jobs that succeeded, counted or guessed
    outcomes: OutcomeRecord = field(default_factory=OutcomeRecord)
    total_started: float = 0.0  # jobs whose wait is known, ever. The difference between two days gives that day's.
    total_late: float = 0.0  # those of them that had waited longer than allowed
    helped_at: datetime | None = None  # when the backlog last shrank with none of our workers up
    slack_since: datetime | None = None  # from then on, jobs have started almost at once
    most_work: float | None = None  # jobs an hour for rented workers, at the last day's busiest
    boot_ratio: float = 1.0  # real boot times over nominal ones
    launch_usd_per_job: float | None = None  # what a job costs on the workers that we have lately rented
    start_usd_per_rate: float | None = None  # what their starts cost, for each job an hour
    failure_share: float | None = None  # of launches
    best_gpu_rate: float | None = None  # of the fastest hardware class measured; like the next, with one worker a GPU
    gpu_rates: dict[str, float] = field(default_factory=dict)  # by GPU model
    slots: SlotRecord = field(default_factory=SlotRecord)
    snark_market: MarketRecord | None = None
    done_per_hour: float = 0.0  # between the last two readings
    one_gpu_version: str | None = None  # the worker version that uses one GPU however many there are
    slow_gpu_rate: float | None = None  # of the last worker found slow, until one does much better
    doubt: Doubt | None = None
    oddity: Oddity | None = None
    stillness: Stillness | None = None
    untaken: Untaken | None = None
    promise: Promise | None = None
    periods: tuple[Period, ...] = ()  # that have begun in the past week

    def mean_arrivals(self, hours: float) -> float:
        """Jobs an hour, over as much of the last `hours` as we have seen."""
        if self.last is None or len(self.history) < 2 or round(hours * SLOTS_PER_HOUR) < 1:
            return self.arrivals_per_hour or 0.0
        slots = self.history[-round(hours * SLOTS_PER_HOUR) - 1 :]
        current = self.last.at.timestamp() / 3600 * SLOTS_PER_HOUR % 1
        return sum(slots) / (len(slots) - 1 + current) * SLOTS_PER_HOUR

    def swing(self) -> float:
        """The standard deviation of the last few hours' arrivals."""
        hours = self.hourly_arrivals(SWING_HOURS)
        mean = sum(hours) / max(len(hours), 1)
        return math.sqrt(sum((jobs - mean) ** 2 for jobs in hours) / max(len(hours), 1))

    def hourly_arrivals(self, most_hours: int = HISTORY_SLOTS) -> list[float]:
        """In each whole hour that we remember, the latest last."""
        slots = self.history[-most_hours * SLOTS_PER_HOUR - 1 : -1]
        starts = range(len(slots) % SLOTS_PER_HOUR, len(slots), SLOTS_PER_HOUR)
        return [sum(slots[start : start + SLOTS_PER_HOUR]) for start in starts]
