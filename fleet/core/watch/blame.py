"""Writes each launch's outcome and each fault into the records, and bans the machines that earned it."""

from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core.guard import rollout
from fleet.core.guard.breaker import after_failure, after_success, owner
from fleet.core.guard.transitions import noted
from fleet.core.values.launches import Attempt
from fleet.core.values.policy import Mode
from fleet.core.values.records import Ban, TrackRecord
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import HALTED, Fault, Launch, Phase, Purpose, Worker
from fleet.core.watch.faults import DESCRIPTIONS, Examination

FIRST_BAN = timedelta(days=7)
SHORT_BAN = timedelta(days=1)  # hosts that go offline do come back, and prices do fall
LONGEST_BAN = timedelta(days=90)
IDLE_PROOF = timedelta(minutes=30)  # with no work to give it, staying up this long has to do


def judged(snapshot: Snapshot, examination: Examination, now: datetime) -> Snapshot:
    docket = _Docket(snapshot, now)
    workers = [docket.enrol(worker) if worker.tally.launch is Launch.NEW else worker for worker in snapshot.workers]
    # Successes go first: they clear the failures of the same watch of being our fault.
    workers = [docket.acquit(worker) if _has_worked(worker, now) else worker for worker in workers]
    for index, worker in enumerate(workers):
        if worker.fault and not worker.tally.judged and worker.fault is not Fault.CONTRACT_ENDING:
            workers[index] = docket.convict(worker, worker.fault, hosts_fault=examination.is_hosts_fault(worker))
        elif price_rose(worker) and worker.price.per_hour > snapshot.policy.max_offer_usd_per_hour:
            docket.ban(worker.host.machine_id, "its price rose past our limit after we rented it", SHORT_BAN)
    return docket.closed(tuple(workers))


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


class _Docket:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self._snapshot, self._now = snapshot, now
        self._machines, self._classes = dict(snapshot.machines), dict(snapshot.classes)
        self._bans = dict(snapshot.bans)
        self._health = snapshot.health
        self._worked: list[Worker] = []
        self._failed: list[tuple[Worker, str]] = []

    def enrol(self, worker: Worker) -> Worker:
        host = worker.host
        attempt = Attempt(
            label=worker.label,
            machine_id=host.machine_id,
            owner=owner(host),
            hardware_class=host.hardware_class,
            version=worker.version,
        )
        self._health = replace(self._health, attempts=(*self._health.attempts, attempt))
        return noted(worker, launch=Launch.OPEN)

    def acquit(self, worker: Worker) -> Worker:
        self._health = after_success(self._health, worker.label, worker.version)
        self._worked.append(worker)
        counts: dict[str, float] = {"launches": 1}
        if worker.boot_minutes is not None:
            counts |= {"boots": 1, "boot_minutes": worker.boot_minutes}
        self._count(worker.host.machine_id, worker.host.hardware_class, **counts)
        managed = self._snapshot.policy.mode in (Mode.AUTO, Mode.APPROVE)
        return noted(worker, launch=Launch.WORKED, joined_fleet=managed and worker.purpose is Purpose.TRIAL)

    def convict(self, worker: Worker, fault: Fault, *, hosts_fault: bool) -> Worker:
        halted = self._health.halted_at is not None
        if fault is not Fault.OFFLINE or worker.unproven:
            self._failed.append((worker, DESCRIPTIONS[fault]))
        if hosts_fault and not (halted and worker.unproven):
            self._charge(worker, fault)
        if not worker.unproven:
            return noted(worker, judged=True)
        self._health = after_failure(self._health, worker, self._now)
        if not halted and self._health.halted_at:
            self._pardon()
        return noted(worker, judged=True, launch=Launch.FAILED)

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
        )
        if snapshot.rollout is None:
            return snapshot
        return replace(snapshot, rollout=rollout.advanced(snapshot, self._worked, self._failed))

    def _charge(self, worker: Worker, fault: Fault) -> None:
        machine_id = worker.host.machine_id
        uncounted = worker.tally.launch is not Launch.WORKED
        self._count(machine_id, worker.host.hardware_class, launches=int(uncounted), failures=1)
        first = SHORT_BAN if fault is Fault.OFFLINE else FIRST_BAN
        length = min(first * 2 ** min(self._machines[machine_id].failures - 1, 7), LONGEST_BAN)
        self.ban(machine_id, f"{worker.title.lower()} {DESCRIPTIONS[fault]}", length)

    def _pardon(self) -> None:
        """The failures that led to a halt were probably ours."""
        for attempt in self._health.attempts:
            if not attempt.blamed:
                continue
            if (ban := self._bans.get(attempt.machine_id)) and ban.until is not None:
                del self._bans[attempt.machine_id]
            if attempt.machine_id in self._machines:
                self._count(attempt.machine_id, attempt.hardware_class, launches=-1, failures=-1)
        attempts = tuple(replace(attempt, blamed=False) for attempt in self._health.attempts)
        self._health = replace(self._health, attempts=attempts)

    def _count(self, machine_id: int, hardware_class: str, **counts: float) -> None:
        self._machines[machine_id] = _counted(self._machines.get(machine_id), counts)
        self._classes[hardware_class] = _counted(self._classes.get(hardware_class), counts)


def _counted(record: TrackRecord | None, counts: dict[str, float]) -> TrackRecord:
    record = record or TrackRecord()
    return replace(record, **{name: max(getattr(record, name) + count, 0) for name, count in counts.items()})
