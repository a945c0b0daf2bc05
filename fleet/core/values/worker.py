"""Our record of one instance, from the request to its end."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import TypedDict

from fleet.core.values.market import Host, Price, Quote, RentalStatus
from fleet.core.values.spend import Billed


class Phase(StrEnum):
    REQUESTED = "requested"
    LOADING = "loading"
    WARMING = "warming"
    WORKING = "working"
    DRAINING = "draining"
    STOPPED = "stopped"
    OUTBID = "outbid"  # a bid that has lost its GPUs, and runs again by itself if it wins them back
    GONE = "gone"


BOOTING = frozenset({Phase.REQUESTED, Phase.LOADING, Phase.WARMING})
ACTIVE = BOOTING | {Phase.WORKING}
HALTED = frozenset({Phase.STOPPED, Phase.OUTBID})  # only the disk bills


class Purpose(StrEnum):
    WORK = "work"
    EXTRA = "extra"  # the model's launch past the plan
    PROBE = "probe"  # tests whether launches work again
    CANARY = "canary"  # the first of a new worker version
    REPLACEMENT = "replacement"  # takes over from an old worker once the canary has passed
    TRIAL = "trial"  # a person's "try one worker"
    SURPLUS = "surplus"  # of a release that only saves money, and so can wait for the job in hand
    MAKING_WAY = "making_way"  # of a release for a rollout, a rule or another pool. It can wait too, but is for good.


class Launch(StrEnum):
    NEW = "new"  # no watch has seen it yet
    OPEN = "open"
    WORKED = "worked"
    FAILED = "failed"


class Fault(StrEnum):
    NEVER_STARTED = "never_started"
    EXITED = "exited"
    OFFLINE = "offline"
    TAKES_NO_WORK = "takes_no_work"
    FAILING_JOBS = "failing_jobs"
    CROWDED = "crowded"  # by the number of workers on each GPU, which was our choice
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
class Output:
    """What the queue's counters, or the worker's own, have shown so far."""

    source: str = ""  # "queue" or "check_in"; empty until one of them has counted its jobs
    completed: int = 0  # the counters as last read
    failed: int = 0
    peaks: tuple[int, int] = (0, 0)  # of those two, before they last fell
    counts_failures: bool = False
    failures_in_a_row: int = 0
    own_failures: int = 0  # since jobs last failed on the other machines too
    cordoned_minutes: float = 0.0  # for which it has taken no jobs although we take it to be working
    claimed_rate: float = 0.0  # jobs an hour for each slot, when it last reported any
    excess: float = 0.0  # jobs that it has been believed on, beyond the most that it could plausibly do
    odd_at: datetime | None = None  # when it last reported more than could be believed
    last_job_at: datetime | None = None  # of the watch that counted its last finished job
    listed: bool = False  # the queue has named it at least once
    present: bool = False  # and did so at its last reading
    cordoned: bool = False
    busy: bool = False  # at the last reading it had work, and more was waiting
    most_running: int = 0  # jobs in hand at once
    stalled_minutes: float = 0.0  # since its last job, counting only time when it should have worked
    # Both pairs are halved as they grow, so that earlier good work doesn't hide a worker that turns bad.
    recent_done: float = 0.0
    recent_failed: float = 0.0
    recent_busy_hours: float = 0.0
    recent_busy_jobs: float = 0.0

    @property
    def keeps_failing(self) -> bool:
        return self.failures_in_a_row >= 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Ending:
    """Why a worker that vast.ai no longer lists is taken to have ended for want of us."""

    at: datetime  # at the latest
    last_listed_at: datetime
    timer_was_due: bool = False
    heard_nothing: bool = False  # for so long that it may have destroyed itself


@dataclass(frozen=True, slots=True, kw_only=True)
class Tally:
    """Running state that only the watch's rules read. It is stored as JSON, so every field has a default."""

    accrued_until: datetime | None = None
    agreed_per_hour: float | None = None  # the price at which it was rented
    doubted_per_hour: float | None = None  # a price that only one listing has shown, and that is far off
    download_due: bool = False  # its download is still to be booked
    booting_usd: float = 0.0  # booked as booting today; moved to "failed" if it never works
    job_usd: float = 0.0  # booked as working today, since its last job ended; moved to "failed" if the next one fails
    instead_per_hour: float | None = None  # for a bid: what its work would have cost on the best on-demand offer

    timer_id: int | None = None  # of its timer at vast.ai, as last read
    timer_at: datetime | None = None
    timer_moved: bool = False  # vast.ai has been seen to move it as asked
    ending: Ending | None = None
    billed: Billed | None = None
    traffic_per_hour: float = 0.0  # what the traffic of its jobs is expected to cost

    absences: int = 0  # complete listings that lacked a perhaps-rented instance
    absent_since: datetime | None = None
    status_minutes: float = 0.0  # how long it has been seen in its present status
    excused_minutes: float = 0.0  # time in this phase that doesn't count against its deadline
    output: Output = Output()
    gpu_use: float | None = None  # as the last listing showed them
    gpu_celsius: float | None = None
    strain: float = 0.0  # the evidence that its jobs fail because too many share a GPU

    name_unknown: bool = False  # adopted under a name that the queue hasn't confirmed
    launch: Launch | None = None  # None for an instance whose start we didn't follow
    boot_unseen: bool = False  # nobody watched all of its boot, so its length teaches nothing
    joined_fleet: bool = False  # a trial that passed while runs managed the fleet, and is now a worker like any other
    restarted_at: datetime | None = None
    stop_asked_at: datetime | None = None  # of a bid, whose stop would otherwise be taken for an eviction
    stop_in_doubt: bool = False  # only one listing has shown a stop that we didn't order
    stop_unexplained: bool = False  # a bid that we didn't stop, and that nothing shows to have been outbid
    uncordoned_at: datetime | None = None  # when the watch last told it to take jobs again
    passed_benchmark: bool = False  # a pass mark raised later doesn't apply to it
    judged: bool = False  # its fault has gone into the records
    released_stopped: bool = False  # it was stopped when it was released
    drained: bool = False  # seen to hold no work since its release
    may_finish: bool = False  # it was released only to save money, so its job may outlast max_drain_minutes
    last_job: int = 0  # how many jobs it will have ended, once those that it held at its release are over
    held_job_at: datetime | None = None  # when it was last seen with a job in hand, since its release
    missed_cordon: bool = False  # it has joined the queue since its release, or the queue has dropped its cordon
    replaced: bool = False  # it was released for a successor or to make way, so no run takes it back
    jobs_at_resume: int | None = None  # how many it had done when it was last taken back
    condemned: bool = False  # a destroy has been sent


class TallyChanges(TypedDict, total=False):
    """The fields that `transitions.with_tally` may set. mypy holds these to Tally, and each call to these."""

    accrued_until: datetime | None
    doubted_per_hour: float | None
    download_due: bool
    instead_per_hour: float | None
    timer_id: int | None
    timer_at: datetime | None
    timer_moved: bool
    ending: Ending | None
    traffic_per_hour: float
    absences: int
    absent_since: datetime | None
    output: Output
    strain: float
    name_unknown: bool
    launch: Launch | None
    boot_unseen: bool
    joined_fleet: bool
    restarted_at: datetime | None
    stop_asked_at: datetime | None
    stop_in_doubt: bool
    stop_unexplained: bool
    uncordoned_at: datetime | None
    passed_benchmark: bool
    judged: bool
    released_stopped: bool
    drained: bool
    may_finish: bool
    last_job: int
    held_job_at: datetime | None
    missed_cordon: bool
    replaced: bool
    jobs_at_resume: int | None
    condemned: bool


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
    workers_per_gpu: int = 1  # as it was launched, whatever Policy says since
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
    evictions: int = 0
    fault: Fault | None = None
    check_in: CheckIn | None = None
    tally: Tally = field(default_factory=Tally)

    @property
    def quote(self) -> Quote:
        """Its host and price as an offer, for the rules."""
        return Quote(id=self.offer_id or 0, host=self.host, price=self.price)

    @property
    def slots(self) -> int:
        """Its places for jobs."""
        return max(self.host.num_gpus, 1) * self.workers_per_gpu

    @property
    def in_doubt(self) -> bool:
        return self.instance_id is None

    @property
    def unmatched(self) -> bool:
        """Adopted, but nobody can tell what it works on. Only a person may release it."""
        return self.adopted and (not self.name or self.tally.name_unknown)

    @property
    def unproven(self) -> bool:
        """We launched it, and are waiting to see whether that worked."""
        return self.tally.launch in (Launch.NEW, Launch.OPEN) and self.phase in ACTIVE

    @property
    def on_trial(self) -> bool:
        """A person's trial that hasn't reached its first job or a fault."""
        return self.purpose is Purpose.TRIAL and self.unproven

    @property
    def only_a_trial(self) -> bool:
        return self.purpose is Purpose.TRIAL and not self.tally.joined_fleet

    @property
    def watched_in_every_mode(self) -> bool:
        """Somebody asked for that drain or that trial, and expects it to end."""
        return self.phase is Phase.DRAINING or self.only_a_trial

    @property
    def boot_minutes(self) -> float | None:
        """From the request to being ready. None unless we watched all of that, since then it teaches nothing."""
        if self.ready_at is None or self.tally.launch is None or self.tally.boot_unseen:
            return None
        return max((self.ready_at - self.requested_at).total_seconds() / 60, 0.0)

    @property
    def restarted(self) -> bool:
        return self.tally.restarted_at is not None

    @property
    def reported_phase(self) -> str:
        """What its last check-in said, unless that was before a restart."""
        if self.check_in is None or (self.tally.restarted_at and self.check_in.at <= self.tally.restarted_at):
            return ""
        return self.check_in.phase

    @property
    def is_stopped(self) -> bool:
        """A stopped worker that is released becomes DRAINING, but its container is still stopped."""
        if self.phase is Phase.DRAINING:
            return self.tally.released_stopped or self.status is RentalStatus.STOPPED
        return self.phase in HALTED

    @property
    def resumable(self) -> bool:
        ended = self.has_left_queue or self.status is RentalStatus.EXITED
        return (
            self.phase is Phase.DRAINING
            and self.fault is None
            and not (self.tally.condemned or self.is_stopped)
            and not ended
        )

    @property
    def is_spare(self) -> bool:
        """It was released only because the work didn't need it, so a run may take it back."""
        return self.resumable and self.tally.may_finish and not self.tally.replaced

    @property
    def has_left_queue(self) -> bool:
        return self.tally.output.listed and not self.tally.output.present

    @property
    def title(self) -> str:
        """How sentences name it."""
        if self.instance_id is None:
            return f"Launch {self.label}"
        return f"Instance {self.instance_id}"
