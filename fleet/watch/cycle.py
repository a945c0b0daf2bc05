"""The watch: every minute, whatever the model is doing. It only sequences."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta

from fleet import alerts, clock, pools, store
from fleet.account import charges, timers
from fleet.alerts import delivery
from fleet.controls import rules
from fleet.core import planner
from fleet.core.planner import completion_text
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind
from fleet.core.watch import concerns, enforce
from fleet.errors import FleetError
from fleet.ledger import actions, changes, proposals, settlement, unrecorded
from fleet.ledger.actors import Actor
from fleet.models import FleetState, Policy
from fleet.operations import decisions, images, undoing
from fleet.store import costs, history, leases
from fleet.watch import clock_steps, readings, service_concerns, storage_failure
from fleet.watch.storage_failure import enforcing_without_storage

logger = logging.getLogger(__name__)

LEASE = "watch"
LEASE_DURATION = timedelta(minutes=3)
HOUSEKEEPING_EVERY = timedelta(hours=1)
CHARGES_EVERY = timedelta(minutes=10)


@pools.use("")
def watch() -> bool:
    """Returns False if another process has the watch. Raises StorageFailing, once it has done what it could."""
    started_at = clock.now()
    Policy.learn_secrets()
    last_watch = None
    try:
        with enforcing_without_storage(), leases.held(LEASE, LEASE_DURATION) as lease:
            if lease is None:
                return False
            last_watch = FleetState.current().watched_at
            _watch(Actor(kind=ActorKind.WATCH, lease=lease), last_watch)
    except leases.LeaseLost as error:
        logger.warning("%s", error)
        return False
    except Exception:
        timers.tend()  # or the timers would end the workers, although this server is up
        raise
    # Outside the lease, so that the next watch never waits for the timers.
    timers.tend(since_last_watch=started_at - (last_watch or started_at))
    with alerts.contained("Announcing that storage works again"):
        storage_failure.note_recovery()
    with alerts.contained("Sending alerts", atomic=False):
        delivery.deliver_alerts()
    with alerts.contained("Sending the heartbeat", atomic=False):
        delivery.ping_heartbeat()
    with alerts.contained("Raising alerts"):
        alerts.resolve(AlertKind.PART_FAILING, unseen_since=started_at)
    return True


def _watch(actor: Actor, last_watch: datetime | None) -> None:
    """The reading and the enforcement are committed first. Every later part may fail alone."""
    report = readings.read(actor.renew_lease)
    try:
        with store.locked():
            actor.renew_lease()
            settlement.drop_unsent_launches()
            entries = readings.enter(report)
            settlement.settle()
            for snapshot in store.joined([entry.update.snapshot for entry in entries]):
                _enforce(snapshot, actor)
    except (leases.LeaseLost, *unrecorded.FAILURES):
        raise
    except Exception as error:
        storage_failure.enforce_after_fault(error)
        return
    snapshots = readings.follow_up(report, entries)
    with alerts.contained("Closing rules that have ended"), store.locked():
        rules.close_finished()
        decisions.close_expired()
    for entry, snapshot in zip(entries, snapshots, strict=True):
        with alerts.contained("Logging bans"):
            _log_bans(entry.before, snapshot, actor)
    with alerts.contained("Taking back timed changes", atomic=False):
        undoing.end_timed_changes()
    for snapshot in snapshots:
        with pools.use(snapshot.pool), alerts.contained("Judging a new image", atomic=False):
            images.judge_trial()
        with alerts.contained("Closing stale proposals"), store.locked():
            proposals.expire(snapshot)
    _raise_alerts(snapshots)
    settlement.send_open(actor)
    for snapshot in snapshots:
        with pools.use(snapshot.pool), alerts.contained("Recording the earnings", atomic=False):
            charges.book_sales(snapshot)
    with alerts.contained("Housekeeping", atomic=False):
        _keep_house(last_watch, vast_answers=report.reading.rentals is not None)


def _enforce(snapshot: Snapshot, actor: Actor) -> None:
    wanted_back: Collection[str] = ()
    if any(worker.is_spare for worker in snapshot.workers):
        with alerts.contained("Looking for workers to take back"):  # enforcement must not depend on a forecast
            wanted_back = planner.wanted_back(snapshot, clock.now())
    steps = enforce.enforce(snapshot, clock.now(), wanted_back)
    if steps:
        under_way = {(action.kind, action.step.label) for action in settlement.open_actions()}
        actions.admit(snapshot, (step for step in steps if (step.kind, step.label) not in under_way), actor)


def _log_bans(before: Snapshot, after: Snapshot, actor: Actor) -> None:
    for machine_id, ban in after.bans.items():
        if ban != before.bans.get(machine_id):
            if ban.until:
                end = f"until {ban.until:%Y-%m-%d %H:%M} UTC"
            else:
                end = "for good"
            changes.record(
                actor,
                "ban",
                f"machine {machine_id}",
                f"Banned machine {machine_id} {end}.",
                reason=ban.reason,
                machine_id=machine_id,
            )
    for machine_id, ban in before.bans.items():
        if machine_id not in after.bans and ban.holds(clock.now()):
            text = f"Lifted the ban on machine {machine_id}."
            changes.record(
                actor,
                "unban",
                f"machine {machine_id}",
                text,
                reason="Other machines failed in the same way.",
                machine_id=machine_id,
            )


def _raise_alerts(snapshots: Sequence[Snapshot]) -> None:
    """An outage is announced even if the fleet can't be judged. What a failed source had raised stays open."""
    sources: dict[str, tuple[Collection[AlertKind], Callable[[Snapshot], Iterable[Concern]]]] = {
        "Checking the fleet for alerts": (concerns.KINDS, lambda snapshot: concerns.concerns(snapshot, clock.now())),
        "Forecasting the backlog": (completion_text.KINDS, lambda each: completion_text.concerns(each, clock.now())),
        "Checking the services": (service_concerns.KINDS, service_concerns.concerns),
    }
    holding: list[Concern] = []
    unjudged: set[AlertKind] = set()
    for snapshot in snapshots:
        for part, (kinds, find) in sources.items():
            is_judged = False
            with pools.use(snapshot.pool), alerts.contained(part):
                holding += map(alerts.placed, find(snapshot))
                is_judged = True
            if not is_judged:
                unjudged.update(kinds)
    with alerts.contained("Raising alerts"), store.locked():
        alerts.sync(holding, {*concerns.KINDS, *service_concerns.KINDS} - unjudged)


def _keep_house(last_watch: datetime | None, *, vast_answers: bool) -> None:
    state = FleetState.current()
    due = state.housekept_at is None or abs(clock.now() - state.housekept_at) >= HOUSEKEEPING_EVERY
    if due:
        now = clock_steps.trusted_now()
        history.thin(now)
        with store.locked():
            costs.close_days(now.date())
        FleetState.change(housekept_at=clock.now())
    if not vast_answers:
        return
    try:
        if state.restored_at:
            charges.rebuild_spend()
        if due or last_watch is None or _turn_of_charges(last_watch) != _turn_of_charges(clock.now()):
            charges.compare()
    except FleetError as error:
        logger.warning("vast.ai's charges can't be read. %s", error)


def _turn_of_charges(at: datetime) -> float:
    return at.timestamp() // CHARGES_EVERY.total_seconds()
