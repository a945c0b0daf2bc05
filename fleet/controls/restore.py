"""Making a database from the past safe to run on."""

from fleet import clock, pools, store
from fleet.account import offers
from fleet.controls import policy
from fleet.core.values.policy import Mode
from fleet.core.values.steps import StepKind
from fleet.ledger import proposals
from fleet.models import Action, FleetState, Lease, Pool


def after_restore() -> None:
    """The next watch finds the instances rented since, and rebuilds the spend from vast.ai's charges."""
    now = clock.now()
    with store.locked():
        proposals.void("The database was restored from a backup.")
        policy.change({"mode": Mode.PAUSED}, "restore", logged_as="pause")
        unsettled = Action.objects.filter(status__in=Action.OPEN)
        unsettled.filter(kind=StepKind.LAUNCH).update(attempts=1)
        unsettled.update(
            status=Action.Status.DOUBTFUL, outcome="It may have been sent after the backup was taken.", updated_at=now
        )
        Lease.objects.all().delete()
        FleetState.change(restored_at=now, housekept_at=None)
        for name in Pool.names():
            with pools.use(name):
                offers.forget()
                FleetState.change(listed_at=None, demand=None)
