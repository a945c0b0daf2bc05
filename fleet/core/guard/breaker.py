"""Whether launches work. Three failures in a row suggest a broken image, so launching halts before it costs more."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby

from fleet.core.values.market import Host, Quote
from fleet.core.values.records import Attempt, LaunchHealth
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Launch, Phase, Worker

FAILURES_TO_HALT = 3
FIRST_PROBE_AFTER = timedelta(minutes=30)
LONGEST_PROBE_INTERVAL = timedelta(hours=8)
# Hosts that failed longer ago may be probed again, or a small market would run out of untried ones.
FAILURES_REMEMBERED = 20


def owner(host: Host) -> int:
    """Who runs the machine. Where vast.ai doesn't say, each machine stands for itself."""
    return host.host_id or -host.machine_id


def launches_allowed(snapshot: Snapshot, now: datetime) -> int | None:
    """None when launching is free. While launches are failing, only as many as will show whose fault that is."""
    health = snapshot.health
    version = snapshot.policy.worker_version
    if health.halted_at is None:
        return _allowed_under_suspicion(snapshot)
    if any(worker.version == version and worker.unproven for worker in snapshot.workers):
        return 0
    if version != health.failed_version or health.next_probe_at is None:
        return 1
    wait = health.next_probe_at - now
    # A wait longer than any that we set means that the clock was put back.
    if timedelta(0) < wait <= LONGEST_PROBE_INTERVAL:
        return 0
    return 1


def halt_reason(snapshot: Snapshot, now: datetime) -> str:
    """Why `launches_allowed` is 0, or "" when it isn't."""
    health = snapshot.health
    if launches_allowed(snapshot, now) != 0:
        return ""
    if health.halted_at is None:
        return "The latest launches failed. New ones wait until those under way show whether the image is at fault."
    halted = f"Launching is halted, because {FAILURES_TO_HALT} launches in a row failed on different hosts."
    if health.next_probe_at and health.next_probe_at > now:
        return f"{halted} The next test launch is due at {health.next_probe_at:%d %b %H:%M} UTC."
    return f"{halted} A test launch is under way."


def probe_exclusion(snapshot: Snapshot, quote: Quote) -> str:
    health = snapshot.health
    if health.halted_at and any(attempt.owner == owner(quote.host) for attempt in health.attempts):
        return "launching is halted, and a test launch needs a host that hasn't been tried"
    for suspect in snapshot.notes.suspects:
        if suspect.machine_id == quote.host.machine_id and suspect.version == snapshot.policy.worker_version:
            return "the last worker on its machine failed, and only another machine can show why"
    return ""


def after_success(health: LaunchHealth, label: str, version: str) -> LaunchHealth:
    """A launch that works clears every launch before it of being our fault."""
    labels = [attempt.label for attempt in health.attempts]
    if label not in labels:
        return health
    later = health.attempts[labels.index(label) + 1 :]
    if health.halted_at and _has_streak(later):
        return replace(health, attempts=later)
    return LaunchHealth(attempts=later, proven_version=version)


def after_failure(health: LaunchHealth, worker: Worker, now: datetime, *, blamed: bool) -> LaunchHealth:
    failure = next((attempt for attempt in health.attempts if attempt.label == worker.label), None)
    if failure is None:
        return health
    failed = replace(failure, failed=True, in_loading=worker.phase is Phase.LOADING, blamed=blamed)
    attempts = _bounded(tuple(failed if attempt is failure else attempt for attempt in health.attempts))
    health = replace(health, attempts=attempts)
    if health.halted_at is None and _has_streak(attempts):
        return _next_probe(replace(health, halted_at=now), failure.version, 0, now)
    if health.halted_at and worker.requested_at >= health.halted_at:
        if failure.version == health.failed_version:
            failed_probes = health.failed_probes + 1
        else:
            failed_probes = 0
        return _next_probe(health, failure.version, failed_probes, now)
    return health


def _has_streak(attempts: tuple[Attempt, ...]) -> bool:
    runs = (run for failed, run in groupby(attempts, lambda attempt: attempt.failed) if failed)
    return any(len({attempt.owner for attempt in run}) >= FAILURES_TO_HALT for run in runs)


def _next_probe(health: LaunchHealth, version: str, failed_probes: int, now: datetime) -> LaunchHealth:
    interval = min(FIRST_PROBE_AFTER * 2 ** min(failed_probes, 10), LONGEST_PROBE_INTERVAL)
    return replace(health, failed_version=version, failed_probes=failed_probes, next_probe_at=now + interval)


def _bounded(attempts: tuple[Attempt, ...]) -> tuple[Attempt, ...]:
    forgotten = [attempt for attempt in attempts if attempt.failed][:-FAILURES_REMEMBERED]
    return tuple(attempt for attempt in attempts if attempt not in forgotten)


def _allowed_under_suspicion(snapshot: Snapshot) -> int | None:
    """Replacing each failure at once would buy a second round of a broken image before the first is known."""
    health = snapshot.health
    version = snapshot.policy.worker_version
    failures = _unexplained_failures(snapshot)
    tolerated = FAILURES_TO_HALT - 2 if version == health.proven_version else 0
    if failures <= tolerated:
        return None
    under_way = sum(not attempt.failed and attempt.version == version for attempt in health.attempts)
    under_way += sum(worker.tally.launch is Launch.NEW for worker in snapshot.workers)
    if not under_way:
        return max(FAILURES_TO_HALT - failures, 1)
    return max(FAILURES_TO_HALT - failures - under_way, 0)


def _unexplained_failures(snapshot: Snapshot) -> int:
    """A later launch whose container runs shows that a proven image still starts, long before its first job does.

    Without that, two duds among a burst's many launches would hold up the rest for a whole boot.
    """
    running = {worker.label for worker in snapshot.workers if worker.phase is Phase.WARMING and not worker.fault}
    proven = snapshot.health.proven_version == snapshot.policy.worker_version
    failures = 0
    image_starts = False
    for attempt in reversed(snapshot.health.attempts):
        if attempt.version == snapshot.policy.worker_version:
            if proven and attempt.label in running:
                image_starts = True
            if attempt.failed and not (attempt.in_loading and image_starts):
                failures += 1
    return failures
