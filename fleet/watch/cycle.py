"""The watch: every minute, whatever the model is doing. It only sequences."""

import logging
from datetime import timedelta

from fleet import alerts, clock, store
from fleet.account import charges
from fleet.alerts import delivery
from fleet.controls import rules
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind
from fleet.core.watch import concerns, enforce
from fleet.errors import FleetError
from fleet.ledger import actions, proposals, settlement
from fleet.ledger.actors import Actor
from fleet.models import FleetState
from fleet.store import leases, retention
from fleet.watch import readings, troubles

logger = logging.getLogger(__name__)

LEASE = "watch"
LEASE_DURATION = timedelta(minutes=3)
HOUSEKEEPING_EVERY = timedelta(hours=1)


def watch() -> bool:
    """Returns False if another process has the watch."""
    try:
        with leases.held(LEASE, LEASE_DURATION) as lease:
            if lease is None:
                return False
            _watch(Actor(kind=ActorKind.WATCH, lease=lease))
    except leases.LeaseLost as error:
        logger.warning("%s", error)
        return False
    delivery.deliver_alerts()
    delivery.ping_heartbeat()
    return True


def _watch(actor: Actor) -> None:
    report = readings.read(actor.renew_lease)
    with store.locked():
        actor.renew_lease()
        settlement.drop_unsent_launches()
        rules.close_finished()
        snapshot = readings.record(report)
        settlement.settle()
        proposals.expire(snapshot)
        _raise_alerts(snapshot)
        _enforce(snapshot, actor)
    settlement.send_open(actor)
    _keep_house(vast_answers=report.reading.rentals is not None)


def _enforce(snapshot: Snapshot, actor: Actor) -> None:
    if steps := enforce.enforce(snapshot, clock.now()):
        under_way = {(action.kind, action.step.label) for action in settlement.open_actions()}
        actions.admit(snapshot, (step for step in steps if (step.kind, step.label) not in under_way), actor)


def _raise_alerts(snapshot: Snapshot) -> None:
    holding = [*concerns.concerns(snapshot, clock.now()), *troubles.troubles(snapshot)]
    alerts.sync(holding, {*concerns.KINDS, *troubles.KINDS})


def _keep_house(*, vast_answers: bool) -> None:
    state = FleetState.current()
    if due := state.housekept_at is None or abs(clock.now() - state.housekept_at) >= HOUSEKEEPING_EVERY:
        retention.thin()
        FleetState.change(housekept_at=clock.now())
    if not vast_answers:
        return
    try:
        if state.restored_at:
            charges.rebuild_spend()
        if due:
            charges.compare()
    except FleetError as error:
        logger.warning("vast.ai's charges can't be read. %s", error)
