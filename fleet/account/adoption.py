"""Instances that we didn't rent: shown, left alone, and adopted when a person asks."""

import re
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from django.db import transaction

from fleet import clock, pools, store
from fleet.account import timers
from fleet.core.guard import transitions
from fleet.core.pools import all_workers
from fleet.core.values.market import Host, Price, Rental, RentalStatus
from fleet.core.values.snapshot import Snapshot, Update
from fleet.core.values.worker import Phase
from fleet.errors import FleetError
from fleet.models import FleetState, Instance
from fleet.models.instance import InstanceQuerySet
from fleet.models.state import OUR_KIND_OF_LABEL
from fleet.text.redaction import redact

MAX_NAME_CHARS = 200
# An installation that rents later than this after our first watch is another that lives, not an earlier one.
HANDOVER = timedelta(hours=1)
PHASES = {RentalStatus.LOADING: Phase.LOADING, RentalStatus.STOPPED: Phase.STOPPED, RentalStatus.EXITED: Phase.STOPPED}


def list_others(rentals: Sequence[Rental], updates: Sequence[Update]) -> None:
    """Mirrors the rest of a complete listing. Call under the lock."""
    managed = {worker.instance_id for update in updates for worker in (*update.snapshot.workers, *update.gone)}
    ours = tuple(update.snapshot.label_prefix for update in updates)
    others = [r for r in rentals if r.id not in managed and not r.label.startswith(ours)]
    rows = Instance.objects.in_bulk([f"vast-{rental.id}" for rental in others], field_name="label")
    for rental in others:
        _mirror(rows.get(f"vast-{rental.id}"), rental)
    left = foreign().exclude(instance_id__in=[rental.id for rental in others])
    left.update(phase=Phase.GONE, phase_since=clock.now())


def foreign() -> InstanceQuerySet:
    return Instance.objects.live().filter(owner=Instance.Owner.FOREIGN)


def earlier_workers() -> InstanceQuerySet:
    """The live instances that an earlier installation rented, as before a data folder was lost."""
    labelled = foreign().filter(vast_label__regex=OUR_KIND_OF_LABEL)
    began_at = FleetState.current().first_watched_at or clock.now()
    for prefix in {"-".join(label.split("-")[:2]) for label in labelled.values_list("vast_label", flat=True)}:
        rented_since = Instance.objects.filter(owner=Instance.Owner.FOREIGN, requested_at__gt=began_at + HANDOVER)
        if rented_since.filter(vast_label__startswith=prefix).exists():
            labelled = labelled.exclude(vast_label__startswith=prefix)
    return labelled.order_by("instance_id")


def suggested_name(instance: Instance, snapshot: Snapshot) -> str:
    """The one free worker in the queue that bears the instance's label or id, or "" if there isn't exactly one."""
    names = free_names(snapshot)
    if instance.vast_label in names or _bears_its_label(instance, snapshot):
        return instance.vast_label
    bearing_id = [name for name in names if str(instance.instance_id) in re.findall(r"\d+", name)]
    if len(bearing_id) == 1:
        return bearing_id[0]
    return ""


def free_names(snapshot: Snapshot) -> list[str]:
    """Workers in the queue that no instance is mapped to."""
    taken = {worker.name for worker in all_workers(snapshot)}
    listed = (snapshot.demand.workers if snapshot.demand else None) or ()
    return [worker.name for worker in listed if worker.name not in taken]


def adopt(instance: Instance, name: str = "") -> Instance:
    """Also maps an adopted instance to another name. With none given, it takes the suggested one."""
    with store.locked(), pools.use(Instance.objects.pool_of(instance.label) or None):
        instance.refresh_from_db()
        check_adoptable(instance)
        snapshot = store.load()
        name = name.strip() or instance.name or suggested_name(instance, snapshot)
        _check_name(name, instance, snapshot)
        known = snapshot.worker(instance.label)
        if known:
            adopted = transitions.renamed(known, name)
        else:
            adopted = transitions.adopted(instance.rental, name, clock.now())
        store.save_worker(known, adopted)
        if re.match(OUR_KIND_OF_LABEL, instance.vast_label):
            transaction.on_commit(partial(timers.tend_one, instance.label))  # it came with a timer
    instance.refresh_from_db()
    return instance


def _bears_its_label(instance: Instance, snapshot: Snapshot) -> bool:
    """Every installation names its workers after their labels, whether or not the queue lists them yet."""
    taken = any(worker.name == instance.vast_label for worker in snapshot.workers)
    return bool(re.match(OUR_KIND_OF_LABEL, instance.vast_label)) and not taken


def check_adoptable(instance: Instance) -> None:
    if instance.phase == Phase.GONE:
        raise FleetError(f"{instance} is gone.")
    if instance.owner == Instance.Owner.OURS:
        raise FleetError(f"{instance} was rented here.")


def _check_name(name: str, instance: Instance, snapshot: Snapshot) -> None:
    if len(name) > MAX_NAME_CHARS or not name.isprintable():
        raise FleetError(f"A worker's name is one line of at most {MAX_NAME_CHARS} characters.")
    for worker in all_workers(snapshot):
        if name and worker.name == name and worker.label != instance.label:
            raise FleetError(f"Instance {worker.instance_id} is already mapped to the worker {name}.")


def _mirror(row: Instance | None, rental: Rental) -> None:
    now = clock.now()
    phase = PHASES.get(rental.status, Phase.WORKING)
    if row is None:
        row = Instance(label=f"vast-{rental.id}", instance_id=rental.id, requested_at=rental.started_at or now)
        row.set_terms(Host(machine_id=0), Price(gpu_per_hour=0))
    elif row.owner != Instance.Owner.FOREIGN:
        return  # adopted and then destroyed, after this listing was read
    if row.phase != phase:
        row.phase = phase
        row.phase_since = now
    row.set_terms(rental.host or row.host, transitions.listed_price(rental, row.price))
    row.owner = Instance.Owner.FOREIGN
    row.pool = ""
    row.status = rental.status
    row.ends_at = rental.ends_at
    row.status_message = rental.status_message
    row.vast_label = redact(rental.label)
    row.ssh_host = rental.ssh_host
    row.ssh_port = rental.ssh_port
    row.save()
