"""Tells a sick worker from a healthy one."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_high, median_low

from fleet.core.estimates import UNTRIED, worker_rate
from fleet.core.forecast.backlog import FEW_JOBS
from fleet.core.guard.transitions import with_tally
from fleet.core.slots import one_worker_hours
from fleet.core.values.average import PACE_HOURS, blend
from fleet.core.values.market import Hardware, RentalStatus
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import contract_margin, is_overdue, passes_benchmark
from fleet.core.values.worker import ACTIVE, BOOTING, Fault, Launch, Phase, Worker
from fleet.core.watch.sight import Sight

EXITED_MINUTES = 10  # vast.ai restarts a container that exits, so a short spell proves nothing
OFFLINE_MINUTES = 30
START_ERROR_MINUTES = 10
START_ERRORS = {
    "oci runtime create failed": "the container can't be created",
    "pull access denied": "the registry refuses the pull",
    "manifest unknown": "the image doesn't exist",
    "manifest for": "the image doesn't exist",
    "no space left on device": "the disk is full",
}
IMAGE_ERRORS = ("pull access denied", "manifest unknown", "manifest for", "unauthorized", "invalid reference format")
STALL_MINUTES = 30
STALL_JOBS = 6  # or the time that this many jobs take, where jobs are long
CORDONED_MINUTES = 15  # in which the watch has tried to resume it
FAILED_JOBS = 5
SLOW_RATE_SHARE = 0.5
SLOW_COST_FACTOR = 1.75
MEASURED_JOBS = 20

DESCRIPTIONS = {
    Fault.NEVER_STARTED: "never started",
    Fault.EXITED: "exited",
    Fault.OFFLINE: "went offline",
    Fault.TAKES_NO_WORK: "takes no work",
    Fault.FAILING_JOBS: "fails its jobs",
    Fault.CROWDED: "can't run so many workers on each GPU",
    Fault.TOO_SLOW: "is too slow for its price",
    Fault.FAILED_BENCHMARK: "failed its benchmark",
    Fault.CONTRACT_ENDING: "is near the end of its contract",
}
_UNREACHABLE = frozenset({RentalStatus.OFFLINE, RentalStatus.UNKNOWN})


@dataclass(frozen=True, slots=True)
class Pace:
    jobs_per_gpu_hour: float
    usd_per_job: float


class Examination:
    """Each worker is judged beside the others: what ails most of the fleet is not one host's fault."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def fault(self, worker: Worker, sight: Sight, *, seen: bool) -> Fault | None:
        """A fault stands until it can be judged again, and clears if the worker recovers before it is removed."""
        if worker.phase not in ACTIVE or not seen or worker.fault is Fault.CROWDED:
            return worker.fault
        fault: Fault | None = worker.fault
        if sight.can_judge_workers:
            fault = _status_fault(worker) or _boot_fault(worker, sight) or self._work_fault(worker)
        if fault is None and _contract_is_ending(worker, sight):
            return Fault.CONTRACT_ENDING
        return fault

    def without_shared_failures(self, worker: Worker) -> Worker:
        """Failures that all machines had must not count against the one that is the last to recover."""
        output = worker.tally.output
        if output.own_failures and self._excused_by_bad_jobs(worker):
            return with_tally(worker, output=replace(output, own_failures=0))
        return worker

    def may_be_hosts_fault(self, worker: Worker) -> bool:
        """False where the cause is plainly elsewhere, or other machines have the same trouble."""
        untaken = self._snapshot.trend.untaken
        output = worker.tally.output
        given_none = untaken is not None and untaken.jobs <= FEW_JOBS and worker.running == 0
        kept_from_work = worker.fault is Fault.TAKES_NO_WORK and (output.cordoned or given_none)
        # An eviction and a return can both fall between two listings.
        maybe_evicted = worker.fault is Fault.TAKES_NO_WORK and worker.price.is_bid and worker.has_left_queue
        if kept_from_work or maybe_evicted or worker.fault is Fault.CONTRACT_ENDING:
            return False
        peers = [*self._veterans, worker] if worker.unproven else self._veterans
        match worker.fault:
            case Fault.NEVER_STARTED:
                image_error = any(words in worker.status_message.lower() for words in IMAGE_ERRORS)
                return not image_error and not _most([_is_cut_off(other) for other in peers])
            case Fault.FAILING_JOBS:
                return not self.jobs_are_bad
            case Fault.TAKES_NO_WORK:
                stalled = [other.tally.output.stalled_minutes >= STALL_MINUTES / 2 for other in peers]
                return (worker.unproven or len(stalled) > 1) and not _most(stalled)
            case Fault.TOO_SLOW:
                return worker.unproven or self.usual_pace(worker) is not None
            case Fault.EXITED | Fault.OFFLINE:
                return not _most([_is_down(other) for other in peers])
        return True

    @cached_property
    def jobs_are_bad(self) -> bool:
        """Whether jobs fail on most of the machines that have ended any. Newcomers count too."""
        troubled: dict[int, bool] = {}
        for worker in self._snapshot.workers:
            output = worker.tally.output
            if worker.phase is Phase.WORKING and (output.recent_done or output.recent_failed >= 2):
                machine_id = worker.host.machine_id
                troubled[machine_id] = troubled.get(machine_id, False) or has_failures(worker)
        if troubled and all(troubled.values()):
            # In a fleet of one, the other machine is the one before it. Replacing it again would only buy boots.
            suspects = self._snapshot.notes.suspects
            troubled |= {suspect.machine_id: True for suspect in suspects if suspect.fault is Fault.FAILING_JOBS}
        return _most(list(troubled.values()))

    def usual_pace(self, worker: Worker) -> Pace | None:
        """Of those with as many workers on a GPU, since the number is our choice and not the host's."""
        return self._paces.get((worker.workers_per_gpu, None))

    def _work_fault(self, worker: Worker) -> Fault | None:
        if worker.phase is not Phase.WORKING:
            return None
        if _fails_jobs(worker):
            return Fault.FAILING_JOBS
        if worker.tally.output.cordoned_minutes >= CORDONED_MINUTES and not worker.running:
            return Fault.TAKES_NO_WORK
        stalled = worker.tally.output.stalled_minutes
        if stalled >= STALL_MINUTES and stalled / 60 * self._slot_rate(worker) >= STALL_JOBS:
            return Fault.TAKES_NO_WORK
        if self._is_too_slow(worker):
            return Fault.TOO_SLOW
        return None

    def _excused_by_bad_jobs(self, worker: Worker) -> bool:
        """Where only newcomers fail, the image is broken, and they must go."""
        return self.jobs_are_bad and (is_veteran(worker) or any(map(has_failures, self._veterans)))

    def _slot_rate(self, worker: Worker) -> float:
        """Its own measured rate falls as it stalls, so the stall is judged by what it did before."""
        output = worker.tally.output
        hours = worker.busy_hours - output.stalled_minutes / 60
        if worker.busy_jobs >= STALL_JOBS and hours > 0:
            return worker.busy_jobs / hours / worker.slots
        return worker_rate(self._snapshot, worker) / worker.slots

    def _is_too_slow(self, worker: Worker) -> bool:
        """Workers that run now are the standard, because jobs may have been shorter last week."""
        output = worker.tally.output
        own = pace(worker)
        if own is None or output.stalled_minutes >= STALL_MINUTES / 3 or self._excused_by_bad_jobs(worker):
            return False
        standard = self.usual_pace(worker) or self._lone_pace(worker)
        if standard is None or own.usd_per_job < standard.usd_per_job:
            return False
        gpu_hours = worker.host.num_gpus * output.recent_busy_hours
        return any(
            usual is not None
            and usual.jobs_per_gpu_hour * gpu_hours >= MEASURED_JOBS
            and own.jobs_per_gpu_hour < SLOW_RATE_SHARE * usual.jobs_per_gpu_hour
            and own.usd_per_job > SLOW_COST_FACTOR * usual.usd_per_job
            for usual in (standard, self._paces.get((worker.workers_per_gpu, worker.host.hardware)))
        )

    def _lone_pace(self, worker: Worker) -> Pace | None:
        """What was expected of a worker that has no peer. If the one before was slow too, we expect too much."""
        snapshot = self._snapshot
        host = worker.host
        if len(self._veterans) > 1 or (snapshot.trend.slow_gpu_rate is not None and worker.fault is None):
            return None
        own = snapshot.machines.get(host.machine_id, UNTRIED)
        kinds = snapshot.classes
        jobs = max(sum(kind.busy_jobs for kind in kinds.values()) - own.busy_jobs, 0)
        hours = sum(one_worker_hours(snapshot, hardware.gpu_name, kind) for hardware, kind in kinds.items())
        hours = max(hours - one_worker_hours(snapshot, host.gpu_name, own), 0.0)
        rate = blend(jobs, hours, snapshot.policy.expected_jobs_per_hour, PACE_HOURS)
        return Pace(rate, snapshot.trend.launch_usd_per_job or worker.price.per_hour / rate / max(host.num_gpus, 1))

    @cached_property
    def _veterans(self) -> list[Worker]:
        return [worker for worker in self._snapshot.workers if is_veteran(worker)]

    @cached_property
    def _paces(self) -> dict[tuple[int, Hardware | None], Pace | None]:
        """By the number of workers on a GPU: of each class, and under None of all."""
        groups = defaultdict(list)
        for worker in self._veterans:
            for hardware in (worker.host.hardware, None):
                groups[worker.workers_per_gpu, hardware].append(worker)
        return {group: _typical(workers) for group, workers in groups.items()}


def pace(worker: Worker) -> Pace | None:
    """Measured only while work was waiting: an idle worker is not a slow one."""
    output = worker.tally.output
    if output.recent_busy_hours < PACE_HOURS or not output.recent_busy_jobs:
        return None
    rate = output.recent_busy_jobs / output.recent_busy_hours
    return Pace(rate / max(worker.host.num_gpus, 1), worker.price.per_hour / rate)


def _typical(workers: list[Worker]) -> Pace | None:
    """Of two workers, the better one sets the standard."""
    paces = [measured for measured in map(pace, workers) if measured]
    if len(paces) < 2:
        return None
    return Pace(median_high(each.jobs_per_gpu_hour for each in paces), median_low(each.usd_per_job for each in paces))


def start_error(worker: Worker) -> str:
    """The known container error that its status shows, in our own words."""
    message = worker.status_message.lower()
    return next((meaning for words, meaning in START_ERRORS.items() if words in message), "")


def _status_fault(worker: Worker) -> Fault | None:
    minutes = worker.tally.status_minutes
    if worker.status is RentalStatus.EXITED and minutes >= EXITED_MINUTES:
        return Fault.EXITED
    if worker.status in _UNREACHABLE and minutes >= OFFLINE_MINUTES:
        return Fault.OFFLINE
    if worker.reported_phase == "failed":
        if worker.ready_at is None:
            return Fault.NEVER_STARTED
        return Fault.EXITED
    return None


def _boot_fault(worker: Worker, sight: Sight) -> Fault | None:
    if passes_benchmark(worker, sight.policy) is False:
        return Fault.FAILED_BENCHMARK
    if worker.phase not in BOOTING:
        return None
    stuck = worker.status is RentalStatus.LOADING and worker.tally.status_minutes >= START_ERROR_MINUTES
    if stuck and start_error(worker):
        return Fault.NEVER_STARTED
    if is_overdue(worker, sight.policy, sight.now):
        return Fault.NEVER_STARTED
    return None


def _contract_is_ending(worker: Worker, sight: Sight) -> bool:
    """One that still runs after its end shows that our clock is wrong, or that the host has extended it."""
    if worker.ends_at is None or worker.ends_at <= sight.now:
        return False
    return worker.ends_at - sight.now <= contract_margin(sight.policy)


def _is_down(worker: Worker) -> bool:
    return worker.status is not RentalStatus.RUNNING or worker.reported_phase == "failed"


def _is_cut_off(worker: Worker) -> bool:
    """It runs, but the queue doesn't list it."""
    return worker.status is RentalStatus.RUNNING and (worker.has_left_queue or worker.fault is Fault.NEVER_STARTED)


def has_failures(worker: Worker) -> bool:
    """Enough of them to show that another worker isn't alone with its own."""
    output = worker.tally.output
    return output.keeps_failing or (output.recent_failed >= 2 and 3 * output.recent_failed > output.recent_done)


def is_veteran(worker: Worker) -> bool:
    return worker.phase is Phase.WORKING and worker.tally.launch in (Launch.WORKED, None)


def _fails_jobs(worker: Worker) -> bool:
    output = worker.tally.output
    return min(output.recent_failed, output.own_failures) >= FAILED_JOBS and output.recent_failed > output.recent_done


def _most(flags: list[bool]) -> bool:
    return sum(flags) >= 2 and 2 * sum(flags) > len(flags)
