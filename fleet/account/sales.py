"""Copies what the Snark Market paid into our own books, which outlast an outage of Curio's database."""

from datetime import date, timedelta

from django.db.models import F, Max
from django.db.models.functions import Greatest

from fleet import store
from fleet.account import connections
from fleet.core.values.curio import SalesDay
from fleet.core.values.snapshot import Snapshot
from fleet.demand.curio import CurioSource
from fleet.models import Earning, columns

FIRST_LOOK_BACK = timedelta(days=90)


def book(snapshot: Snapshot) -> None:
    """It may call the queue, so call it outside a transaction."""
    demand = snapshot.demand
    if demand is None or (sales := demand.sales) is None or not sales.days:
        return
    last_booked = Earning.objects.aggregate(day=Max("day"))["day"]
    if not (last_booked or demand.self_limited or any(day.paid for day in sales.days)):
        return
    days = {day.day: day for day in (*_missed(last_booked, sales.days[0].day), *sales.days)}
    rented = {worker.name for worker in snapshot.workers}
    own = sum(
        proofs for name, proofs in sales.by_worker if name not in rented and not name.startswith(snapshot.label_prefix)
    )
    with store.locked():
        Earning.objects.bulk_create(
            [Earning(day=day.day, fil=columns.money(day.fil), paid_proofs=day.paid) for day in days.values()],
            update_conflicts=True,
            unique_fields=["day"],
            update_fields=["fil", "paid_proofs"],
        )
        # A node's counter restarts with the node.
        Earning.objects.filter(day=sales.days[-1].day).update(
            challenge_proofs=sales.challenges, own_proofs=Greatest(F("own_proofs"), own)
        )


def _missed(last_booked: date | None, first_read: date) -> list[SalesDay]:
    """The days before those of a reading, which only Curio can be asked for."""
    first = last_booked or first_read - FIRST_LOOK_BACK
    if first >= first_read or not isinstance(source := connections.demand_source(), CurioSource):
        return []
    paid = {day.day: day for day in source.sales_since(first)}
    first = last_booked or min(paid, default=first_read)
    days = (first + timedelta(days=count) for count in range((first_read - first).days))
    return [paid.get(day, SalesDay(day=day)) for day in days]
