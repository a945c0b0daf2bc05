"""Our count of the spend, against what vast.ai has charged."""

from collections import defaultdict
from datetime import timedelta
from decimal import Decimal

from django.db.models import Min, Q, QuerySet

from fleet import clock, store
from fleet.account import connections
from fleet.core.values import spend
from fleet.core.values.market import Charge
from fleet.core.values.worker import Phase
from fleet.models import FleetState, Instance, columns
from fleet.store import costs

# vast.ai's last charges for an instance arrive within minutes. This also spans a night with the server off.
FOLLOWED_AFTER_THE_END = timedelta(days=2)


def compare() -> None:
    """Goes by each instance's total, because a row of charges can span days."""
    since = _followed().aggregate(first=Min("requested_at"))["first"]
    if since is None:
        return
    charged: dict[int | None, Decimal] = defaultdict(Decimal)
    for charge in connections.vast().charges(since - timedelta(days=1), clock.now()):
        charged[charge.instance_id] += columns.money(charge.usd)
    with store.locked():
        _note({row: charged[row.instance_id] for row in _followed() if row.instance_id in charged})
        FleetState.change(charges_compared_at=clock.now())


def rebuild_spend() -> None:
    """A restored database has missed what was spent since its backup."""
    now, vast = clock.now(), connections.vast()
    day = vast.charges(now - timedelta(days=1), now)
    month = vast.charges(spend.month_start(now), now)
    with store.locked():
        snapshot = store.load()
        ours = _only_ours((*day, *month), snapshot.label_prefix)
        day, month = (tuple(charge for charge in charges if charge in ours) for charges in (day, month))
        rebuilt = spend.with_charges(snapshot.spend, day, month, now)
        FleetState.change(spend=columns.to_json(rebuilt), restored_at=None)


def _only_ours(charges: tuple[Charge, ...], label_prefix: str) -> set[Charge]:
    adopted = set(Instance.objects.filter(owner=Instance.Owner.ADOPTED).values_list("instance_id", flat=True))
    return {charge for charge in charges if charge.label.startswith(label_prefix) or charge.instance_id in adopted}


def _followed() -> QuerySet[Instance]:
    lately_gone = Q(phase=Phase.GONE, phase_since__gt=clock.now() - FOLLOWED_AFTER_THE_END)
    return (Instance.objects.live() | Instance.objects.filter(lately_gone)).managed().exclude(instance_id=None)


def _note(charges: dict[Instance, Decimal]) -> None:
    changed, found = [], {}
    for instance, charged in charges.items():
        difference = charged - instance.spent_usd
        if (charged, difference) == (instance.charged_usd, instance.charge_difference):
            continue
        # The first comparison of an adopted instance holds all that it cost before it was ours.
        if instance.owner == Instance.Owner.OURS or instance.charged_usd is not None:
            found[instance] = difference - instance.charge_difference
        instance.charged_usd, instance.charge_difference = charged, difference
        changed.append(instance)
    costs.book_differences(found)
    columns.update(Instance, changed, ["charged_usd", "charge_difference"])
