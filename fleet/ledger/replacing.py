"""Replacing one worker: a successor is rented if the work needs one, and the old worker drains."""

from contextlib import suppress
from dataclasses import replace as changed
from datetime import timedelta

from fleet import clock, pools, store
from fleet.account import offers
from fleet.core.forecast import need
from fleet.core.planner import ranking
from fleet.core.planner.draft import Draft
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Disposition, Step, StepKind
from fleet.core.values.worker import Purpose, Worker
from fleet.errors import FleetError
from fleet.ledger import actions
from fleet.ledger.actors import Actor
from fleet.models import Action, Change, Instance

TRIES = 3


def replace(instance: Instance, actor: Actor, reason: str) -> list[Action]:
    """The launches that were tried, and then the release. In approve mode, the release alone waits for a click.

    Where the limits leave no room for both workers, the planner rents the successor once the old one has gone.
    """
    with pools.use(instance.pool):
        return _replace(instance, actor, reason)


def _replace(instance: Instance, actor: Actor, reason: str) -> list[Action]:
    refresh_offers()
    step = Step(kind=StepKind.RELEASE, label=instance.label, reason=reason, purpose=Purpose.REPLACEMENT)
    snapshot = store.load()
    if actions.judge(snapshot, step, actor).disposition is not Disposition.SEND or not is_needed(snapshot, step.label):
        return [actions.submit(step, actor)]
    # The planner picks the offer, so it is no launch of the model's own.
    if actor.kind is ActorKind.PERSON:
        renter = actor
    else:
        renter = changed(actor, kind=ActorKind.PLANNER)
    launches = rent_successor(instance.label, renter)
    if launches and launches[-1].status in (*Action.IN_VAIN, Action.Status.PROPOSED):
        return launches
    return [*launches, actions.submit(step, actor)]


def is_needed(snapshot: Snapshot, label: str) -> bool:
    worker = snapshot.worker(label)
    return worker is not None and not need.can_spare(snapshot, worker, clock.now())


def rent_successor(label: str, actor: Actor) -> list[Action]:
    """Call `refresh_offers` first. It rents nothing while the limits leave no room."""
    tried: list[Action] = []
    while len(tried) < TRIES and all(action.status in Action.IN_VAIN for action in tried):
        snapshot = store.load()
        now = clock.now()
        worker = snapshot.worker(label)
        if worker is None or _has_successor(worker):
            break
        draft = Draft(snapshot, now)
        used = {action.offer_id for action in tried}
        quotes = [q for q in draft.quotes if q.host.machine_id != worker.host.machine_id and q.id not in used]
        offer = draft.first_admissible(
            ranking.appraised(snapshot, quotes, need.gap(need.without(snapshot, worker), now))
        )
        if offer is None:
            break
        draft.launch(offer, f"It takes over from {worker.title.lower()}.")
        tried.append(actions.submit(changed(draft.steps[0], successor_of=label), actor))
    return tried


def _has_successor(worker: Worker) -> bool:
    """So that a second click rents no second one."""
    lately = Change.objects.filter(at__gt=clock.now() - timedelta(minutes=10), details__successor_of=worker.label)
    return lately.exclude(action__status__in=Action.IN_VAIN).exists()


def refresh_offers() -> None:
    with suppress(FleetError):  # the guard refuses if that leaves no offer
        offers.refresh()
