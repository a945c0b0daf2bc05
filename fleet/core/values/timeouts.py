"""How long each phase may last."""

from datetime import datetime, timedelta

from fleet.core.values.market import Host
from fleet.core.values.policy import PolicyValues
from fleet.core.values.worker import Phase, Worker

DOUBT_MINUTES = 15
STOPPED_MINUTES = 72 * 60
OUTBID_MINUTES = 3 * 60
SLOWEST_MBPS = 20.0
CONTRACT_NOTICE_MINUTES = 20  # on top of the drain
REJECTION_STANDS = timedelta(minutes=30)
PLANS_PER_WAIT = 12
LONGEST_PLAN_PERIOD = timedelta(minutes=5)


def plan_period(policy: PolicyValues) -> timedelta:
    """How often the wait needs a plan: from every watch to every scheduled run."""
    return min(timedelta(minutes=max(policy.max_wait_minutes // PLANS_PER_WAIT, 1)), LONGEST_PLAN_PERIOD)


def download_minutes(host: Host, policy: PolicyValues) -> float:
    """At the advertised bandwidth, which real downloads seldom reach."""
    mbps = max(host.download_mbps or policy.min_download_mbps, SLOWEST_MBPS)
    return policy.download_gb * 8000 / mbps / 60


def expected_warmup_minutes(host: Host, policy: PolicyValues) -> float:
    """From the container's start to the first job."""
    return download_minutes(host, policy) + policy.warmup_minutes


def contract_margin(policy: PolicyValues) -> timedelta:
    """How long before the end of its contract the watch releases a worker."""
    return timedelta(minutes=policy.max_drain_minutes + CONTRACT_NOTICE_MINUTES)


def hours_under_contract(ends_at: datetime, policy: PolicyValues, now: datetime) -> float:
    return (ends_at - contract_margin(policy) - now).total_seconds() / 3600


def allowance_minutes(phase: Phase, host: Host, policy: PolicyValues) -> float | None:
    """`download_gb` may come with the image or after it, so both phases of a boot allow for it."""
    match phase:
        case Phase.REQUESTED:
            return DOUBT_MINUTES
        case Phase.LOADING:
            return max(40, 3 * policy.provisioning_minutes) + 2 * download_minutes(host, policy)
        case Phase.WARMING:
            return 15 + 1.5 * policy.warmup_minutes + 3 * download_minutes(host, policy)
        case Phase.DRAINING:
            return policy.max_drain_minutes
        case Phase.STOPPED:
            return STOPPED_MINUTES
        case Phase.OUTBID:
            return OUTBID_MINUTES
    return None


def deadline(worker: Worker, policy: PolicyValues) -> datetime | None:
    """When its present phase must end. Time during which the watch couldn't judge it moves the deadline."""
    allowance = allowance_minutes(worker.phase, worker.host, policy)
    if allowance is None or (worker.unmatched and worker.phase is not Phase.DRAINING):
        return None
    return worker.phase_since + timedelta(minutes=allowance + worker.tally.excused_minutes)


def is_overdue(worker: Worker, policy: PolicyValues, now: datetime) -> bool:
    due = deadline(worker, policy)
    return due is not None and now >= due


def passes_benchmark(worker: Worker, policy: PolicyValues) -> bool | None:
    """None until it has reported a rate. With no pass mark, any rate passes."""
    if worker.check_in is None or worker.check_in.benchmark_jobs_per_hour is None:
        return None
    if worker.tally.passed_benchmark:
        return True
    return worker.check_in.benchmark_jobs_per_hour >= (policy.min_benchmark_jobs_per_hour or 0) * worker.host.num_gpus
