"""What vast.ai has charged and the Snark Market has paid, and how each enters the books."""

from collections import defaultdict
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

from django.db.models import F, Max, Min, Q, QuerySet, Sum
from django.db.models.functions import Greatest

from fleet import clock, pools, store
from fleet.account import connections
from fleet.core.money import accrual
from fleet.core.money.charges import Bill, with_bills
from fleet.core.values import spend
from fleet.core.values.curio import SalesDay
from fleet.core.values.market import Charge
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase, Worker
from fleet.demand.curio import CurioSource
from fleet.errors import FleetError
from fleet.models import CostEntry, Earning, FleetState, Instance, Policy, Pool, columns
from fleet.store import costs

# vast.ai's last charges for an instance arrive within minutes. This also spans a night with the server off.
FOLLOWED_AFTER_THE_END = timedelta(days=2)

FIRST_LOOK_BACK = timedelta(days=90)


def compare() -> None:
    """Goes by each instance's total, because a row of charges can span days. Raises FleetError."""
    since = _followed().aggregate(first=Min("requested_at"))["first"]
    if since is None:
        return
    try:
        listed = connections.vast().charges(since - timedelta(days=1), clock.now())
    except FleetError:
        FleetState.objects.filter(charges_failing_since=None).update(charges_failing_since=clock.now())
        raise
    by_instance: dict[int | None, list[Charge]] = defaultdict(list)
    for charge in listed:
        by_instance[charge.instance_id].append(charge)
    with store.locked():
        charged = {row: by_instance[row.instance_id] for row in _followed() if row.instance_id in by_instance}
        news = {row: charges for row, charges in charged.items() if _total(charges) != row.charged_usd}
        counted = _count(news)
        _note({row: _total(charges) for row, charges in charged.items()}, counted)
        FleetState.change(charges_compared_at=clock.now(), charges_failing_since=None)


def rebuild_spend() -> None:
    """A restored database has missed what was spent since its backup."""
    now = clock.now()
    vast = connections.vast()
    day = vast.charges(now - timedelta(days=1), now)
    month = vast.charges(spend.month_start(now), now)
    with store.locked():
        owners = _pools_of((*day, *month))
        for name in Pool.all_names():
            own_day = [charge for charge in day if owners.get(charge) == name]
            own_month = [charge for charge in month if owners.get(charge) == name]
            with pools.use(name):
                rebuilt = spend.with_charges(store.load().spend, own_day, own_month, now)
                FleetState.change(spend=columns.to_json(rebuilt))
        FleetState.change(restored_at=None)


def _pools_of(charges: tuple[Charge, ...]) -> dict[Charge, str]:
    """Of those that are ours."""
    adopted = dict(Instance.objects.filter(owner=Instance.Owner.ADOPTED).values_list("instance_id", "pool"))
    prefix = FleetState.current().label_prefix
    names = Pool.all_names()
    return {
        charge: adopted.get(charge.instance_id) or pools.of_label(charge.label, names)
        for charge in charges
        if charge.label.startswith(prefix) or charge.instance_id in adopted
    }


def _followed() -> QuerySet[Instance]:
    lately_gone = Q(phase=Phase.GONE, phase_since__gt=clock.now() - FOLLOWED_AFTER_THE_END)
    return (Instance.objects.live() | Instance.objects.filter(lately_gone)).managed().exclude(instance_id=None)


def _total(charges: list[Charge]) -> Decimal:
    return sum((columns.money(charge.usd) for charge in charges), Decimal(0))


def _count(charged: dict[Instance, list[Charge]]) -> dict[str, Worker]:
    """Books what we had missed, also for instances that have gone. Returns the workers as they are then, by label."""
    if not charged:
        return {}
    entries = CostEntry.objects.filter(instance__in=columns.among(row.id for row in charged)).order_by()
    booked = dict(entries.values_list("instance").annotate(Sum("traffic")))
    bills = {
        row.label: Bill(
            usd=float(_total(charges)),
            download_usd=sum(charge.download_usd for charge in charges),
            upload_usd=sum(charge.upload_usd for charge in charges),
            booked_traffic_usd=float(booked.get(row.id, 0)),
        )
        for row, charges in charged.items()
    }
    gone: dict[str, list[Worker]] = {row.pool: [] for row in charged}
    for row in charged:
        if row.phase == Phase.GONE:
            gone[row.pool].append(row.worker)
    machine_ids = [row.machine_id for row in charged if row.phase == Phase.GONE]
    snapshots = {each.pool: each for each in store.load_all(also_machines=machine_ids, with_offers=False)}
    counted: dict[str, Worker] = {}
    for name, its_gone in gone.items():
        with pools.use(name):
            live = snapshots.get(name) or store.load(also_machines=machine_ids)  # an archived pool is billed late too
        before = replace(live, workers=(*live.workers, *its_gone))
        update = with_bills(before, bills, clock.now())
        store.save(before, update)
        counted |= {worker.label: worker for worker in update.snapshot.workers}
    return counted


def _note(charges: dict[Instance, Decimal], counted: dict[str, Worker]) -> None:
    """`counted` has the workers that are newer than their rows."""
    changed = []
    found = {}
    download_gb = {policy.pool: policy.download_gb for policy in Policy.of_each_pool()}
    for instance, charged in charges.items():
        worker = counted.get(instance.label) or instance.worker
        difference = charged - columns.money(worker.spent_usd)
        if difference > 0 and instance.phase != Phase.GONE:
            difference = max(difference - _reserved(worker, download_gb[instance.pool]), Decimal(0))
        if (charged, difference) == (instance.charged_usd, instance.charge_difference):
            continue
        # The first comparison of an adopted instance holds all that it cost before it was ours.
        if instance.owner == Instance.Owner.OURS or instance.charged_usd is not None:
            found[instance] = difference - instance.charge_difference
        instance.charged_usd = charged
        instance.charge_difference = difference
        changed.append(instance)
    costs.book_differences(found)
    columns.update(changed, ["charged_usd", "charge_difference"])


def _reserved(worker: Worker, download_gb: float) -> Decimal:
    """vast.ai bills a booting worker's download before we book it, which is no surprise and must raise no alert."""
    return columns.money(accrual.unaccrued_usd(worker, download_gb, clock.now()))


def book_sales(snapshot: Snapshot) -> None:
    """It may call the queue, so call it outside a transaction."""
    demand = snapshot.demand
    if demand is None or (sales := demand.sales) is None or not sales.days:
        return
    last_booked = Earning.objects.aggregate(day=Max("day"))["day"]
    if not (last_booked or demand.self_limited or any(day.paid for day in sales.days)):
        return
    days = {day.day: day for day in (*_missed(last_booked, sales.days[0].day), *sales.days)}
    own = sum(proofs for name, proofs in sales.by_worker if not snapshot.is_rented(name))
    with store.locked():
        Earning.objects.bulk_create(
            [Earning(day=day.day, fil=columns.money(day.fil), paid_proofs=day.paid) for day in days.values()],
            update_conflicts=True,
            unique_fields=["pool", "day"],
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
