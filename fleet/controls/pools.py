"""Adding a pool, and archiving one. Its settings are changed like any others, through `policy.change`."""

import re
from collections.abc import Mapping
from typing import Any

from django.conf import settings

from fleet import clock, pools, store
from fleet.account import connections, gpus
from fleet.controls import policy, rules
from fleet.core.values.records import Ban
from fleet.errors import FleetError
from fleet.ledger import changes, proposals
from fleet.ledger.actors import Actor, person
from fleet.models import Action, Instance, Machine, Policy, Pool, PoolState, Rule
from fleet.store import machines
from fleet.text.values import listed

# A model writes these for "no pool in particular".
NOT_NAMES = ("all", "any", "none", "null", "nil", "pool", "string", "undefined", "unknown")
MOST_POOLS = 20
SANDBOX_IMAGE = "sandbox/{}:1"


def add(typed: str, values: Mapping[str, Any], by: str | Actor) -> Pool:
    """It starts from the fields' defaults, so it gets no secret of another pool's. Raises FleetError.

    An archived pool comes back with its settings and its history.
    """
    actor = person(by)
    name = typed.strip().lower()
    policy.check_are_the_pools(values, name)
    gpus.known(listed(str(values.get("gpu_names") or "")))  # before the lock, since it may ask vast.ai
    with store.locked():
        _check_name(name)
        pool, is_new = Pool.objects.update_or_create(name=name, defaults={"archived_at": None})
        PoolState.objects.get_or_create(pool=pool)
        if is_new and settings.SANDBOX:
            values = {"image": SANDBOX_IMAGE.format(name), **values}
        bans = list(Machine.objects.banned(clock.now()).filter(banned_until=None))
        changes.record(actor, "add_pool", f"pool {name}", f"Added the pool {name}.", name=name)
        with pools.use(name):
            for machine in bans:
                machines.set_ban(machine.id, Ban(reason=machine.ban_reason))
            policy.change(values, actor)
            others = [other for other in Policy.of_each_pool() if other.pool != name]
            connections.check_queue_is_its_own(Policy.current(), others)
    pool.refresh_from_db()
    return pool


def archive(typed: str, by: str | Actor) -> Pool:
    """Its rules end and its reserve is freed. What it has spent goes on counting. Raises FleetError."""
    actor = person(by)
    with store.locked():
        name = check_archivable(typed)
        for rule in Rule.objects.standing(clock.now()).filter(pool=name):
            rules.end(rule.id, actor, f"Pool {name} was archived.")
        proposals.void(f"Pool {name} was archived.", pool=name)
        pool = Pool.objects.get(name=name)
        pool.settings["reserved_share"] = 0
        pool.archived_at = clock.now()
        pool.save()
        changes.record(actor, "archive_pool", f"pool {name}", f"Archived the pool {name}.", name=name)
    return pool


def check_archivable(typed: str) -> str:
    """Returns its name."""
    name = Pool.named(typed)
    if name == pools.DEFAULT:
        raise FleetError(f"The pool {name} can't be archived. To keep it empty, give it a cap rule of 0 instances.")
    count = Instance.objects.live().filter(pool=name).count()
    if count:
        raise FleetError(
            f"Pool {name} still has instances ({count}). Empty it with `rule add cap instances=0 --pool {name}`, "
            "and archive it once they have gone."
        )
    if Action.objects.filter(pool=name, status__in=Action.OPEN).exists():
        raise FleetError(f"An action of pool {name} is still under way. Try again after the next watch.")
    return name


def missing_queue(name: str) -> str:
    """What a person has yet to do before the pool can see its work."""
    with pools.use(name):
        if pools.demand_url() or pools.queue_is_simulated():
            return ""
        return f"Nothing is rented for its work until you set {pools.variable('DEMAND_URL')} and restart the server."


def _check_name(name: str) -> None:
    if not re.fullmatch(pools.NAME, name):
        raise FleetError("A pool's name starts with a letter, and has up to 24 letters, digits, dashes or underscores.")
    if name in NOT_NAMES:
        raise FleetError(f"{name!r} could be taken to mean no pool in particular. Choose another name.")
    in_use = Pool.names()
    if name in in_use:
        raise FleetError(f"There already is a pool {name}. Change it with `policy --pool {name}`.")
    if len(in_use) >= MOST_POOLS:
        raise FleetError(f"There can be {MOST_POOLS} pools at most, since they share vast.ai's search quota.")
    setting = pools.variable("DEMAND_URL", name)
    for other in Pool.all_names():
        if other != name and pools.variable("DEMAND_URL", other) == setting:
            raise FleetError(f"Pool {other} already reads {setting}. Choose another name.")
