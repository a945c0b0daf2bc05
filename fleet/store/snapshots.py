"""The core's snapshot, out of the database and back into it."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.db import connection, transaction
from django.db.models import Q, QuerySet
from pydantic import ValidationError

from fleet import clock, pools
from fleet.core import pools as core_pools
from fleet.core.guard import transitions
from fleet.core.rules import schedule
from fleet.core.values.demand import Demand
from fleet.core.values.policy import RuleTerms
from fleet.core.values.records import LaunchHealth, Rollout, WatchNotes
from fleet.core.values.snapshot import Snapshot, Update
from fleet.core.values.spend import Spend
from fleet.core.values.steps import StepKind
from fleet.core.values.timeouts import REJECTION_STANDS
from fleet.core.values.trend import Trend
from fleet.core.values.worker import Phase, Purpose, Worker
from fleet.errors import FleetError
from fleet.models import Action, FleetState, Instance, Offer, Policy, Pool, Rule, columns
from fleet.models.state import configured_kind
from fleet.store import costs, history, machines
from fleet.workers import flaws

logger = logging.getLogger(__name__)

# A check-in or a comparison with the charges may have written these since the rows were read.
NOT_THE_CORES = {"id", "check_in", "charged_usd", "charge_difference", "vast_label", "ssh_host", "ssh_port"}
WORKER_COLUMNS = [field.name for field in Instance._meta.fields if field.name not in NOT_THE_CORES]
# A process that freezes, or a machine that loses power, would otherwise keep the lock from every other for hours.
LONGEST_SILENCE_IN_LOCK = "60s"


def check_kind() -> None:
    stamped = FleetState.current().kind
    configured = configured_kind()
    if stamped != configured:
        fix = "Set VAST_API_KEY" if stamped == "live" else "Unset VAST_API_KEY"
        raise FleetError(f"This database holds {stamped} data, not {configured} data. {fix}, or use another database.")


@contextmanager
def locked() -> Iterator[Policy]:
    """The one transaction at a time in which commitments may change. Keep the network out of it."""
    outermost = not connection.in_atomic_block
    with transaction.atomic():
        if outermost and connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                limit = "SELECT set_config('idle_in_transaction_session_timeout', %s, true)"
                cursor.execute(limit, [LONGEST_SILENCE_IN_LOCK])
        policy = Policy.objects.select_for_update().filter(pk=1).first() or Policy.current()
        yield policy.in_current_pool()


def load(*, also_machines: Iterable[int] = ()) -> Snapshot:
    """The current pool's, with its siblings."""
    in_use, archived = _without_markets()
    siblings = archived | in_use
    (own,) = _with_markets([siblings.pop(pools.current())], also_machines, with_offers=True)
    return replace(own, siblings=tuple(siblings.values()), **_of_account())


def load_all(*, also_machines: Iterable[int] = (), with_offers: bool = True) -> list[Snapshot]:
    """Of the pools in use, `default` first. A report needs no offers, which take long to read."""
    in_use, archived = _without_markets()
    of_account = _of_account()
    snapshots = [replace(each, **of_account) for each in _with_markets(in_use.values(), also_machines, with_offers)]
    return list(core_pools.joined([*snapshots, *archived.values()])[: len(snapshots)])


def with_offers(snapshot: Snapshot) -> Snapshot:
    """For a report that turns out to need them."""
    if snapshot.quotes:
        return snapshot
    return _with_markets([snapshot], (), with_offers=True)[0]


def with_new_offers(snapshot: Snapshot) -> Snapshot:
    """After a search. It spares reading the whole fleet again."""
    with pools.use(snapshot.pool):
        searched = replace(snapshot, quoted_at=FleetState.current().quoted_at)
    return _with_markets([searched], (), with_offers=True)[0]


def load_account() -> Snapshot:
    """The workers and the spend of all pools as one, with no offers or records. It can't be saved."""
    in_use, archived = _without_markets()
    siblings = archived | in_use
    first = siblings.pop(pools.DEFAULT)
    return as_account(replace(first, siblings=tuple(siblings.values()), others_usd_per_hour=_others_usd_per_hour()))


def as_account(snapshot: Snapshot) -> Snapshot:
    if not snapshot.siblings:
        return snapshot
    return replace(core_pools.whole(snapshot, clock.now()), pool="")


def joined(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Each with the others as its siblings. A sibling that isn't among them, such as an archived pool, stays."""
    given = {snapshot.pool for snapshot in snapshots}
    others = [sibling for sibling in snapshots[0].siblings if sibling.pool not in given]
    return list(core_pools.joined([*snapshots, *others])[: len(snapshots)])


def _with_markets(snapshots: Collection[Snapshot], also_machines: Iterable[int], with_offers: bool) -> list[Snapshot]:
    """Adds what a pool needs for its own decisions, and its siblings don't."""
    also_machines = set(also_machines)
    quotes = {}
    machine_ids = {}
    for snapshot in snapshots:
        with pools.use(snapshot.pool):
            quotes[snapshot.pool] = Offer.objects.quotes() if with_offers else ()
        machine_ids[snapshot.pool] = also_machines.union(
            (worker.host.machine_id for worker in snapshot.workers),
            (quote.host.machine_id for quote in quotes[snapshot.pool]),
            (suspect.machine_id for suspect in snapshot.notes.suspects),
        )
    known = machines.load(machine_ids, clock.now())
    return [replace(each, quotes=quotes[each.pool], **known[each.pool]._asdict()) for each in snapshots]


def _of_account() -> dict[str, Any]:
    lately = _models_steps()
    return {
        "extra_launches": lately[Purpose.EXTRA],
        "replacements": lately[Purpose.REPLACEMENT],
        "others_usd_per_hour": _others_usd_per_hour(),
    }


def _without_markets() -> tuple[dict[str, Snapshot], dict[str, Snapshot]]:
    """Of the pools in use, and of the archived ones, whose spend still counts."""
    rows = list(Pool.objects.all())  # first, so that one that is being added has its state
    states = FleetState.of_each_pool()
    workers = Instance.objects.order_by("requested_at", "id").workers_by_pool()
    asked = (Action.objects.filter(status=Action.Status.PROPOSED) | rejected_lately()).prefetch_related("instance")
    with pools.use(pools.DEFAULT):
        first = Policy.current()
    lead = states[pools.DEFAULT].clock_lead
    standing = list(Rule.objects.standing(clock.now() - lead).order_by("id"))
    snapshots = {}
    for policy in (first, *map(first.in_pool, rows)):
        name = policy.pool
        with pools.use(name):
            own = [action for action in asked if action.pool == name]
            snapshots[name] = _without_market(policy, states[name], workers[name], own, _rules(standing, name, lead))
    archived = {row.name: _archived(snapshots.pop(row.name)) for row in rows if row.archived_at}
    return snapshots, archived


def _archived(snapshot: Snapshot) -> Snapshot:
    """It holds no room, and claims no label: nothing would watch an instance that turned up with one."""
    policy = replace(snapshot.policy, reserved_share=0.0, min_instances=0)
    return replace(snapshot, policy=policy, label_prefix="", rules=(), notes=replace(snapshot.notes, want=None))


def _without_market(
    policy: Policy, state: FleetState, workers: list[Worker], asked: list[Action], rules: tuple[RuleTerms, ...]
) -> Snapshot:
    return Snapshot(
        pool=policy.pool,
        policy=policy.values,
        worker_flaws=flaws.of(policy),
        label_prefix=pools.label_prefix(state.label_prefix),
        rules=rules,
        workers=tuple(workers),
        proposals=tuple(action.step for action in reversed(asked) if action.status == Action.Status.PROPOSED),
        rejections=tuple(action.step for action in asked if action.status == Action.Status.REJECTED),
        quoted_at=state.quoted_at,
        listed_at=state.listed_at,
        demand=columns.from_stored(Demand, state.demand) if state.demand else None,
        demand_at=state.demand_at,
        credit=None if state.credit is None else float(state.credit),
        trend=_trend(state),
        spend=columns.from_stored(Spend, state.spend),
        health=columns.from_stored(LaunchHealth, state.health),
        notes=columns.from_stored(WatchNotes, state.notes),
        rollout=columns.from_stored(Rollout, state.rollout) if state.rollout else None,
    )


def save(before: Snapshot, update: Update) -> None:
    """Stores what the core made of `before`, which must have been loaded under the same lock."""
    assert before.pool, "The account's snapshot belongs to no pool."
    with pools.use(before.pool):
        _save(before, update)


def _save(before: Snapshot, update: Update) -> None:
    after = update.snapshot
    workers = (*update.snapshot.workers, *update.gone)
    previous = {worker.label: worker for worker in before.workers}
    changes = [(previous.get(worker.label), worker) for worker in workers]
    rows = _save_workers(changes)
    costs.book(update, rows)
    costs.book_bids(before.notes.bids, after.notes.bids)
    history.announce(after, changes)
    machines.save(before, after, [worker.host for worker in workers])
    FleetState.change(
        listed_at=after.listed_at,
        demand=columns.to_json(after.demand),
        demand_at=after.demand_at,
        credit=None if after.credit is None else columns.money(after.credit),
        trend=columns.to_json(after.trend),
        spend=columns.to_json(after.spend),
        health=columns.to_json(after.health),
        notes=columns.to_json(after.notes),
        rollout=columns.to_json(after.rollout),
    )


def save_worker(before: Worker | None, after: Worker) -> Instance:
    """Into the current pool."""
    return _save_workers([(before, after)])[after.label]


def change_worker(label: str, change: Callable[[Worker], Worker]) -> None:
    """Does nothing to a worker that has gone meanwhile."""
    change_workers([label], change)


def change_workers(labels: Collection[str], change: Callable[[Worker], Worker]) -> None:
    """Of any pools, as they are now. Those that have gone meanwhile are left out."""
    with locked():
        for name, workers in Instance.objects.filter(label__in=labels).workers_by_pool().items():
            with pools.use(name):
                _save_workers([(worker, change(worker)) for worker in workers])


def retire(label: str) -> None:
    """For an instance that vast.ai has confirmed gone, or that was surely never rented."""
    with locked(), pools.use(Instance.objects.pool_of(label)):
        snapshot = load()
        if snapshot.worker(label):
            save(snapshot, transitions.retired(snapshot, label, clock.now()))


def rejected_lately() -> QuerySet[Action]:
    return Action.objects.filter(status=Action.Status.REJECTED, updated_at__gt=clock.now() - REJECTION_STANDS)


def _rules(standing: list[Rule], pool: str, lead: timedelta) -> tuple[RuleTerms, ...]:
    """People give real times, so a clock that is ahead must not end a rule."""
    real_now = clock.now() - lead
    terms = (rule.terms for rule in standing if rule.holds_in(pool))
    rules = schedule.expanded(tuple(filter(None, terms)), real_now, real_now)
    if not lead:
        return rules
    return tuple(replace(r, starts_at=r.starts_at + lead, ends_at=r.ends_at and r.ends_at + lead) for r in rules)


def _trend(state: FleetState) -> Trend:
    """The limits don't depend on it, and it can be learned again. No other value is ever given up."""
    try:
        return columns.from_stored(Trend, state.trend)
    except ValidationError:
        logger.exception("What was learned about the demand can't be read, so it is learned anew.")
        return Trend()


def _others_usd_per_hour() -> float:
    others = Instance.objects.live().filter(owner=Instance.Owner.FOREIGN).order_by()
    prices = others.values_list("phase", "gpu_per_hour", "disk_per_hour")
    return float(sum(disk if phase == Phase.STOPPED else gpus + disk for phase, gpus, disk in prices))


def _models_steps() -> Counter[str]:
    """Those of the last 24 hours that are limited in number, by purpose."""
    taken = Q(status__in=[*Action.OPEN, Action.Status.DONE, Action.Status.PROPOSED])
    limited = Q(purpose=Purpose.EXTRA) | Q(purpose=Purpose.REPLACEMENT, kind=StepKind.RELEASE)
    actions = Action.objects.filter(taken, limited, updated_at__gt=clock.now() - timedelta(days=1))
    return Counter(actions.order_by().values_list("purpose", flat=True))


def _save_workers(changes: list[tuple[Worker | None, Worker]]) -> dict[str, Instance]:
    # A label can come back: an instance given up for never rented may still appear.
    ids = dict(Instance.objects.filter(label__in=[after.label for _, after in changes]).values_list("label", "id"))
    rows = {}
    changed = []
    changed_columns: set[str] = set()
    for before, after in changes:
        row = rows[after.label] = Instance(id=ids.get(after.label), label=after.label)
        if after == before:
            continue
        row.set_worker(after)
        if row.id is None:
            row.save()
        else:
            changed.append(row)
            changed_columns.update(_columns_that_differ(before, after))
    columns.update(changed, [name for name in WORKER_COLUMNS if name in changed_columns])
    history.record((rows[after.label], before, after) for before, after in changes if after != before)
    return rows


def _columns_that_differ(before: Worker | None, after: Worker) -> list[str]:
    """Most watches change a few counters, and writing every column of a large fleet takes five times as long."""
    if before is None or (before.host, before.price, before.adopted) != (after.host, after.price, after.adopted):
        return WORKER_COLUMNS
    return [name for name in columns.field_names(Worker) if getattr(before, name) != getattr(after, name)]
