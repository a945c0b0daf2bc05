"""Track records and bans of machines and hardware classes."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from django.db.models import F, FloatField, QuerySet
from django.db.models.functions import Cast

from fleet import clock, pools
from fleet.core.values.market import Hardware, Host
from fleet.core.values.records import Ban, TrackRecord
from fleet.core.values.snapshot import Snapshot
from fleet.models import HardwareClass, Machine, Pool, columns
from fleet.models.market import MachineQuerySet

RECORD_COLUMNS = list(columns.field_names(TrackRecord))
DESCRIPTION_COLUMNS = list(Machine.description(Host(machine_id=0)))
# With fewer jobs than this, a machine's cost per job is mostly its boot.
ENOUGH_JOBS = 20
USD_PER_JOB = Cast("spent_usd", FloatField()) / F("jobs")


class Known(NamedTuple):
    """What one pool has learned, under the names that a snapshot has for it."""

    machines: dict[int, TrackRecord]
    bans: dict[int, Ban]
    classes: dict[Hardware, TrackRecord]


def load(machine_ids: Mapping[str, Collection[int]], now: datetime) -> dict[str, Known]:
    """For each of these pools: the records of its listed and its banned machines, and those of all its classes."""
    known = {name: Known({}, {}, {}) for name in machine_ids}
    of_pools = MachineQuerySet(Machine).filter(pool__in=known)
    listed = of_pools.filter(id__in=columns.among(set().union(*machine_ids.values())))
    for row in columns.rows((listed | of_pools.banned(now)).order_by("id")):
        ban = Ban(reason=row["ban_reason"], until=row["banned_until"])
        is_banned = bool(ban.reason) and ban.holds(now)
        if is_banned:
            known[row["pool"]].bans[row["id"]] = ban
        if is_banned or row["id"] in machine_ids[row["pool"]]:
            known[row["pool"]].machines[row["id"]] = columns.from_json(TrackRecord, row)
    for hardware_class in HardwareClass.of_all_pools.filter(pool__in=known):
        known[hardware_class.pool].classes[hardware_class.hardware] = hardware_class.record
    return known


def save(before: Snapshot, after: Snapshot, hosts: Iterable[Host]) -> None:
    _save_records(before, after, {host.machine_id: host for host in hosts})
    _save_classes(before, after)
    for machine_id in {*before.bans, *after.bans}:
        if before.bans.get(machine_id) != after.bans.get(machine_id):
            set_ban(machine_id, after.bans.get(machine_id))


def set_ban(machine_id: int, ban: Ban | None) -> Machine:
    machine = Machine.objects.get_or_create(id=machine_id)[0]
    machine.set_ban(ban)
    machine.save(update_fields=["ban_reason", "banned_until"])
    return machine


def set_ban_in_all_pools(machine_id: int, ban: Ban | None) -> Machine:
    """A person's word. The watch bans for one pool only, since one image can fail where another works."""
    for name in Pool.all_names():
        with pools.use(name):
            set_ban(machine_id, ban)
    return Machine.objects.get(id=machine_id)


def best(count: int) -> list[Machine]:
    return list(_proven().order_by(USD_PER_JOB, "id")[:count])


def worst(count: int) -> list[Machine]:
    """Those that failed most, then the dearest of those that aren't among the best."""
    failing = list(Machine.objects.filter(failures__gt=0).order_by("-failures", "jobs", "id")[:count])
    named = [machine.id for machine in (*failing, *best(count))]
    return [*failing, *_proven().exclude(id__in=named).order_by(USD_PER_JOB.desc(), "id")[: count - len(failing)]]


def banned() -> QuerySet[Machine]:
    return Machine.objects.banned(clock.now())


def _proven() -> QuerySet[Machine]:
    return Machine.objects.filter(jobs__gte=ENOUGH_JOBS)


def _save_classes(before: Snapshot, after: Snapshot) -> None:
    rows = []
    for hardware, record in after.classes.items():
        if record != before.classes.get(hardware):
            row = HardwareClass(name=hardware.name, gpu_name=hardware.gpu_name, ram_tier_gb=hardware.ram_tier_gb)
            columns.write(row, record)
            rows.append(row)
    HardwareClass.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["pool", "name"], update_fields=RECORD_COLUMNS
    )


def _save_records(before: Snapshot, after: Snapshot, hosts: dict[int, Host]) -> None:
    described = []
    undescribed = []  # whose stored description must not be blanked
    for machine_id, record in after.machines.items():
        if record == before.machines.get(machine_id):
            continue
        if machine_id in hosts:
            row = Machine(id=machine_id, **Machine.description(hosts[machine_id]))
            described.append(row)
        else:
            row = Machine(id=machine_id)
            undescribed.append(row)
        columns.write(row, record)
    for rows, fields in ((described, RECORD_COLUMNS + DESCRIPTION_COLUMNS), (undescribed, RECORD_COLUMNS)):
        Machine.objects.bulk_create(rows, update_conflicts=True, unique_fields=["pool", "id"], update_fields=fields)
