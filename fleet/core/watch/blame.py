"""Writes each launch's outcome and each fault into the records, and bans the machines that earned it.

A machine is blamed only for what other machines don't share. Until one has shown that, it is a suspect: runs leave it
alone for some hours, and its record stays clean.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from fleet.core.guard import rollout
from fleet.core.guard.breaker import after_failure, after_success, owner
from fleet.core.guard.transitions import with_tally
from fleet.core.values.market import Hardware
from fleet.core.values.policy import Mode
from fleet.core.values.records import Attempt, Ban, Suspect, TrackRecord
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import ACTIVE, HALTED, Fault, Launch, Phase, Purpose, Worker
from fleet.core.watch.faults import DESCRIPTIONS, Examination, has_failures, is_veteran

FIRST_BAN = timedelta(days=7)
SHORT_BAN = timedelta(days=1)  # hosts that go offline do come back, and prices do fall
LONGEST_BAN = timedelta(days=90)
IDLE_PROOF = timedelta(minutes=30)  # a worker that is given no jobs counts as a success after this long
SUSPICION_LASTS = timedelta(hours=12)
SAME_JOBS_WITHIN = timedelta(minutes=30)  # later successes may only show that the bad jobs are over
WITNESS_JOBS = 2  # beyond those in hand, which may be older than the trouble
MOST_WITNESSES = 5


def with_outcomes(snapshot: Snapshot, examination: Examination, now: datetime) -> Snapshot:
    records = _Records(snapshot, now)
    workers = [
        records.note_launch(worker) if worker.tally.launch is Launch.NEW else worker for worker in snapshot.workers
    ]
    # Successes go first: they clear the failures of the same watch of being our fault.
    workers = [records.note_success(worker) if _has_worked(worker, now) else worker for worker in workers]
    for index, worker in enumerate(workers):
        if worker.fault and not worker.tally.judged and worker.fault is not Fault.CONTRACT_ENDING:
            suspected = examination.may_be_hosts_fault(worker)
            workers[index] = records.note_fault(worker, worker.fault, workers, suspected=suspected)
        elif price_rose(worker) and worker.price.per_hour > snapshot.policy.max_offer_usd_per_hour:
            records.ban(worker.host.machine_id, "its price rose past our limit after we rented it", SHORT_BAN)
    records.settle_suspects(workers, jobs_are_bad=examination.jobs_are_bad)
    return records.closed(tuple(workers))


def price_rose(worker: Worker) -> bool:
    agreed = worker.tally.agreed_per_hour
    return agreed is not None and worker.price.per_hour > agreed * 1.01


def _has_worked(worker: Worker, now: datetime) -> bool:
    if worker.phase is not Phase.WORKING or not worker.unproven or worker.fault:
        return False
    output = worker.tally.output
    if worker.jobs or not output.source:
        return True
    untroubled = not output.stalled_minutes and not output.recent_failed
    return untroubled and now - (worker.idle_since or now) >= IDLE_PROOF


class _Records:
    """The track records, bans and suspects, as one watch changes them."""

    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self._snapshot = snapshot
        self._now = now
        self._machines = dict(snapshot.machines)
        self._classes = dict(snapshot.classes)
        self._bans = dict(snapshot.bans)
        self._health = snapshot.health
        self._suspects = [each for each in snapshot.notes.suspects if abs(now - each.at) < SUSPICION_LASTS]
        self._worked: list[Worker] = []
        self._failed: list[tuple[Worker, str]] = []

    def note_launch(self, worker: Worker) -> Worker:
        host = worker.host
        attempt = Attempt(
            label=worker.label,
            machine_id=host.machine_id,
            owner=owner(host),
            hardware=host.hardware,
            version=worker.version,
        )
        self._health = replace(self._health, attempts=(*self._health.attempts, attempt))
        return with_tally(worker, launch=Launch.OPEN)

    def note_success(self, worker: Worker) -> Worker:
        self._health = after_success(self._health, worker.label, worker.version)
        self._worked.append(worker)
        counts: dict[str, float] = {"launches": 1}
        if worker.boot_minutes is not None:
            counts |= {"boots": 1, "boot_minutes": worker.boot_minutes}
        self._count(worker.host.machine_id, worker.host.hardware, **counts)
        managed = self._snapshot.policy.mode in (Mode.AUTO, Mode.APPROVE)
        return with_tally(worker, launch=Launch.WORKED, joined_fleet=managed and worker.purpose is Purpose.TRIAL)

    def note_fault(self, worker: Worker, fault: Fault, fleet: list[Worker], *, suspected: bool) -> Worker:
        halted = self._health.halted_at is not None
        if fault is not Fault.OFFLINE or worker.unproven:
            self._failed.append((worker, DESCRIPTIONS[fault]))
        blamed = False
        if suspected and not (halted and worker.unproven):
            blamed = self._blame_or_suspect(worker, fault, fleet)
        if not worker.unproven:
            return with_tally(worker, judged=True)
        self._health = after_failure(self._health, worker, self._now, blamed=blamed)
        if not halted and self._health.halted_at:
            self._take_back_blame()
        return with_tally(worker, judged=True, launch=Launch.FAILED)

    def settle_suspects(self, fleet: list[Worker], *, jobs_are_bad: bool) -> None:
        """Blames each suspect that failed where a worker of its time has since succeeded."""
        if not self._suspects:
            return
        sound = {worker.label: worker.jobs for worker in fleet if _is_sound(worker)}
        troubled = {worker.label for worker in fleet if has_failures(worker)}
        unsettled = []
        for suspect in self._suspects:
            failed_jobs = suspect.fault is Fault.FAILING_JOBS
            if failed_jobs:
                left = tuple(each for each in suspect.witnesses if not jobs_are_bad and each[0] not in troubled)
                suspect = replace(suspect, witnesses=left)
            is_timely = not failed_jobs or abs(self._now - suspect.at) <= SAME_JOBS_WITHIN
            if is_timely and any(sound.get(label, -1) >= jobs for label, jobs in suspect.witnesses):
                self._blame(suspect)
            else:
                unsettled.append(suspect)
        self._suspects = unsettled

    def ban(self, machine_id: int, reason: str, length: timedelta) -> None:
        standing = self._bans.get(machine_id)
        if machine_id and not (standing and standing.holds(self._now + length / 2)):
            self._bans[machine_id] = Ban(reason=reason, until=self._now + length)

    def closed(self, workers: tuple[Worker, ...]) -> Snapshot:
        health = self._health
        if health.attempts:
            stopped = {worker.label for worker in workers if worker.phase in HALTED}
            health = replace(health, attempts=tuple(a for a in health.attempts if a.failed or a.label not in stopped))
        snapshot = replace(
            self._snapshot,
            workers=workers,
            machines=self._machines,
            classes=self._classes,
            bans=self._bans,
            health=health,
            notes=replace(self._snapshot.notes, suspects=tuple(self._suspects)),
        )
        if snapshot.rollout is None:
            return snapshot
        return replace(snapshot, rollout=rollout.advanced(snapshot, self._worked, self._failed))

    def _blame_or_suspect(self, worker: Worker, fault: Fault, fleet: list[Worker]) -> bool:
        """Returns whether its machine was blamed at once."""
        peers = [other for other in fleet if _is_peer(other, worker)]
        suspect = Suspect(
            machine_id=worker.host.machine_id,
            hardware=worker.host.hardware,
            version=worker.version,
            fault=fault,
            reason=f"{worker.title.lower()} {DESCRIPTIONS[fault]}",
            at=self._now,
            unproven=worker.tally.launch is not Launch.WORKED,
            witnesses=_witnesses(fault, peers),
        )
        if self._is_machines_own(worker, fault, peers):
            self._blame(suspect)
            return True
        self._suspects.append(suspect)
        return False

    def _is_machines_own(self, worker: Worker, fault: Fault, peers: list[Worker]) -> bool:
        """Whether other machines have already shown that the fault is this one's."""
        if fault is Fault.FAILING_JOBS:
            return False
        if fault is Fault.OFFLINE or any(map(is_veteran, peers)):
            return True
        if worker.unproven:
            return worker.version == self._health.proven_version
        return fault is not Fault.EXITED

    def _blame(self, suspect: Suspect) -> None:
        self._count(suspect.machine_id, suspect.hardware, launches=1 if suspect.unproven else 0, failures=1)
        first = SHORT_BAN if suspect.fault is Fault.OFFLINE else FIRST_BAN
        length = min(first * 2 ** min(self._machines[suspect.machine_id].failures - 1, 7), LONGEST_BAN)
        self.ban(suspect.machine_id, suspect.reason, length)

    def _take_back_blame(self) -> None:
        """The failures that led to a halt were probably our image's, so good machines must not stay banned for them."""
        self._suspects = [suspect for suspect in self._suspects if not suspect.unproven]
        for attempt in self._health.attempts:
            if not attempt.blamed:
                continue
            ban = self._bans.get(attempt.machine_id)
            if ban and ban.until is not None:
                del self._bans[attempt.machine_id]
            if attempt.machine_id in self._machines:
                self._count(attempt.machine_id, attempt.hardware, launches=-1, failures=-1)
        attempts = tuple(replace(attempt, blamed=False) for attempt in self._health.attempts)
        self._health = replace(self._health, attempts=attempts)

    def _count(self, machine_id: int, hardware: Hardware, **counts: float) -> None:
        self._machines[machine_id] = _counted(self._machines.get(machine_id), counts)
        self._classes[hardware] = _counted(self._classes.get(hardware), counts)


def _is_peer(other: Worker, worker: Worker) -> bool:
    elsewhere = other.host.machine_id != worker.host.machine_id
    return elsewhere and other.version == worker.version and other.phase in ACTIVE and not other.fault


def _is_sound(worker: Worker) -> bool:
    return is_veteran(worker) and not worker.fault and not has_failures(worker)


def _witnesses(fault: Fault, peers: list[Worker]) -> tuple[tuple[str, int], ...]:
    """Any other boot that succeeds blames the host. Failed jobs do so only if a peer finishes its own."""
    if fault is not Fault.FAILING_JOBS:
        return tuple((peer.label, 0) for peer in peers[:MOST_WITNESSES])
    working = [peer for peer in peers if peer.phase is Phase.WORKING]
    return tuple((peer.label, peer.jobs + (peer.running or 0) + WITNESS_JOBS) for peer in working[:MOST_WITNESSES])


def _counted(record: TrackRecord | None, counts: dict[str, float]) -> TrackRecord:
    record = record or TrackRecord()
    totals: dict[str, Any] = {name: max(getattr(record, name) + count, 0) for name, count in counts.items()}
    return replace(record, **totals)
