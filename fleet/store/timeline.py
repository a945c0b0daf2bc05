"""What happened to each instance, and the turns that a person is told about."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from fleet import alerts, clock
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import ACTIVE, Launch, Phase, Worker
from fleet.core.watch import findings
from fleet.models import Instance, InstanceEvent


@dataclass(frozen=True)
class Stay:
    phase: str
    since: datetime
    duration: timedelta


def record(changes: Iterable[tuple[Instance, Worker | None, Worker]]) -> None:
    events: list[InstanceEvent] = []
    for row, before, after in changes:
        events += (InstanceEvent(instance=row, phase=after.phase, at=at, text=t) for at, t in _events(before, after))
    InstanceEvent.objects.bulk_create(events)


def announce(snapshot: Snapshot, changes: Iterable[tuple[Worker | None, Worker]]) -> None:
    for before, after in changes:
        if before is None:
            text = f"{after.title} carries our label but wasn't in our books. It is tracked from now on."
            with alerts.contained("Announcing an instance"):
                alerts.raise_alert(Concern(kind=AlertKind.INSTANCE_FOUND, subject=after.label, text=text))
        elif before.on_trial and not after.on_trial:
            with alerts.contained("Announcing an instance"):
                _announce_trial(snapshot, after)


def _announce_trial(snapshot: Snapshot, worker: Worker) -> None:
    if text := findings.trial_result(snapshot, worker, clock.now()):
        severity = Severity.INFO if worker.tally.launch is Launch.WORKED else Severity.WARNING
        alerts.raise_alert(Concern(kind=AlertKind.TRIAL_ENDED, subject=worker.label, text=text, severity=severity))


def stays(instance: Instance) -> list[Stay]:
    """The time spent in each phase, in order."""
    starts: list[InstanceEvent] = []
    for event in instance.events.all():
        if not starts or starts[-1].phase != event.phase:
            starts.append(event)
    ends = [*(event.at for event in starts[1:]), clock.now()]
    return [Stay(e.phase, e.at, end - e.at) for e, end in zip(starts, ends, strict=False) if e.phase != Phase.GONE]


def _events(before: Worker | None, after: Worker) -> Iterator[tuple[datetime, str]]:
    if before is None or before.phase != after.phase:
        yield after.phase_since, "Adopted." if before is None and after.adopted else ""
    if before is None:
        return
    if after.instance_id and not before.instance_id:
        yield clock.now(), f"vast.ai rented it as instance {after.instance_id}."
    if after.jobs and not before.jobs:
        yield clock.now(), "Finished its first job."
    if after.evictions > before.evictions:
        yield clock.now(), "Another renter took its GPUs."
    if before.phase is Phase.OUTBID and after.phase in ACTIVE:
        yield clock.now(), "It won its GPUs back."
    if after.fault and after.fault != before.fault:
        yield clock.now(), f"Found sick: {after.fault.replace('_', ' ')}."
