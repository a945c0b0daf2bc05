"""What is kept of the past: an instance's timeline, and the thinning of what grows by the minute."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from fleet import alerts, clock
from fleet.core.guard.unattended import SILENCE
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import ACTIVE, Ending, Launch, Phase, Worker
from fleet.core.watch import findings
from fleet.models import Instance, InstanceEvent, LogLine, Offer, Sample

EVERY_SAMPLE_FOR = timedelta(days=14)
LASTING_SAMPLES_FOR = timedelta(days=400)
OFFERS_FOR = timedelta(days=2)
LOG_LINES_FOR = timedelta(days=14)

UNHEARD = "Check that the workers can reach PUBLIC_URL."


def thin(now: datetime | None = None) -> None:
    now = now or clock.now()
    Sample.of_all_pools.filter(lasting=False, at__lt=now - EVERY_SAMPLE_FOR).delete()
    Sample.of_all_pools.filter(at__lt=now - LASTING_SAMPLES_FOR).delete()
    Offer.of_all_pools.filter(seen_at__lt=now - OFFERS_FOR).delete()
    LogLine.objects.filter(at__lt=now - LOG_LINES_FOR).delete()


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
    ended = set()
    for before, after in changes:
        if after.tally.ending and _has_just_gone(before, after):
            ended.add(after.tally.ending.last_listed_at)
        if before is None:
            text = f"{after.title} carries our label but wasn't in our books. It is tracked from now on."
            with alerts.contained("Announcing an instance"):
                alerts.raise_alert(Concern(kind=AlertKind.INSTANCE_FOUND, subject=after.label, text=text))
        elif before.on_trial and not after.on_trial:
            with alerts.contained("Announcing an instance"):
                _announce_trial(snapshot, after)
    for last_listed_at in ended:
        with alerts.contained("Announcing an instance"):
            _announce_endings(last_listed_at)


def _has_just_gone(before: Worker | None, after: Worker) -> bool:
    return before is not None and before.phase is not Phase.GONE and after.phase is Phase.GONE


def _announce_endings(last_listed_at: datetime) -> None:
    """One alert for all that ended in one absence, though it may take several watches to confirm them."""
    alike: dict[Ending, list[Worker]] = defaultdict(list)
    for row in Instance.objects.filter(phase=Phase.GONE, phase_since__gte=last_listed_at).managed().order_by("id"):
        worker = row.worker
        if worker.tally.ending and worker.tally.ending.last_listed_at == last_listed_at:
            alike[worker.tally.ending].append(worker)
    since = f"{last_listed_at:%d %b %H:%M} UTC"
    away = any(ending.timer_was_due or ending.at - last_listed_at >= SILENCE for ending in alike)
    if away:
        cause = f"From {since}, Fleetwarden was off, or couldn't reach vast.ai's timers."
    else:
        cause = UNHEARD
    text = " ".join([cause, *map(findings.ending, alike.values()), "No machine is blamed."])
    alerts.raise_alert(Concern(kind=AlertKind.WORKERS_ENDED, subject=since, text=text))


def _announce_trial(snapshot: Snapshot, worker: Worker) -> None:
    text = findings.trial_result(snapshot, worker, clock.now())
    if text:
        if worker.tally.launch is Launch.WORKED:
            severity = Severity.INFO
        else:
            severity = Severity.WARNING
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
    if after.tally.ending and _has_just_gone(before, after):
        yield clock.now(), findings.ending([after])
    if after.jobs and not before.jobs:
        yield clock.now(), "Finished its first job."
    if after.evictions > before.evictions:
        yield clock.now(), "Another renter took its GPUs."
    if before.phase is Phase.OUTBID and after.phase in ACTIVE:
        yield clock.now(), "It won its GPUs back."
    if after.fault and after.fault != before.fault:
        yield clock.now(), f"Found sick: {after.fault.replace('_', ' ')}."
