"""The functions behind the operations on the fleet. `by` is a person's name, or an Actor."""

from dataclasses import replace
from typing import Any

from fleet import clock, pools, store
from fleet.account import offers
from fleet.controls import policy
from fleet.core.guard import rollout
from fleet.core.planner import ranking
from fleet.core.values.policy import Mode
from fleet.core.values.records import Ban, Rollout
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.words import dollars
from fleet.core.values.worker import Phase, Purpose
from fleet.errors import FleetError, NotFound
from fleet.ledger import actions, changes, executors, settlement, unrecorded
from fleet.ledger.actors import Actor, person
from fleet.models import Action, FleetState, Instance, Machine, Pool, columns
from fleet.store import machines
from fleet.text.redaction import redact


def find_instance(instance_id: int) -> Instance:
    """By vast.ai's id."""
    instance = Instance.objects.filter(instance_id=instance_id).first()
    if instance:
        return instance
    raise NotFound(f"There is no instance {instance_id}.")


def act_on(instance: Instance, kind: StepKind, actor: Actor, reason: str = "") -> Action:
    """Releases, resumes, destroys, stops or starts. The guard refuses an instance that isn't ours."""
    return actions.submit(Step(kind=kind, label=instance.label, reason=reason or f"{actor.name} asked."), actor)


def rent(offer_id: int, actor: Actor, reason: str = "", *, may_bid: bool = False) -> Action:
    """On demand, or with `may_bid` as a bid if the planner ranks it as one."""
    quote = offers.cached(offer_id, may_bid=may_bid)
    step = Step(kind=StepKind.LAUNCH, quote=quote, reason=reason or f"{actor.name} chose the offer.")
    return actions.submit(step, actor)


def try_one_worker(by: str | Actor) -> Action:
    """Rents the best offer in any mode. An alert tells of its first job, or of its failure."""
    trial = next((worker for worker in store.load().workers if worker.on_trial), None)
    if trial:
        raise FleetError(f"{trial.title} is already on trial.")
    offers.refresh()
    snapshot = store.load()
    # On demand: an eviction would end the trial without telling whether the worker works.
    ranked = ranking.ranked(replace(snapshot, policy=replace(snapshot.policy, use_bids=False)), clock.now())
    if not ranked or ranked[0].excluded:
        if ranked:
            why = f"The best one is excluded: {ranked[0].excluded}"
        else:
            why = "No offer passes Policy's offer filter."
        raise FleetError(f"There is no offer to try. {why}")
    reason = f"{person(by).title} asked to try one worker, at an expected {dollars(ranked[0].usd_per_job, 4)} a job."
    reason = f"{reason} {person(by).reason}".strip()
    step = Step(kind=StepKind.LAUNCH, quote=ranked[0].quote, purpose=Purpose.TRIAL, reason=reason)
    return actions.submit(step, person(by))


@unrecorded.releasing_all_on_failure()
def drain_all(by: str | Actor) -> list[Action]:
    """Pauses and releases everything in one transaction, so that the watch can finish it if this process can't."""
    actor = person(by)
    reason = f"{actor.title} asked to drain everything and pause. {actor.reason}".strip()
    with store.locked():
        policy.change({"mode": Mode.PAUSED}, actor, logged_as="drain_all")
        admitted = []
        for snapshot in store.load_all():
            staying = [
                worker for worker in snapshot.workers if worker.phase != Phase.DRAINING or worker.tally.may_finish
            ]
            steps = [Step(kind=StepKind.RELEASE, label=worker.label, reason=reason) for worker in staying]
            admitted += actions.admit(snapshot, steps, actor)
    return _sent(admitted, actor)


@unrecorded.releasing_all_on_failure()
def destroy_all(actor: Actor) -> list[Action]:
    """As `drain_all`, with no time for the jobs in hand."""
    reason = f"{actor.title} asked to destroy everything and pause. {actor.reason}".strip()
    with store.locked():
        policy.change({"mode": Mode.PAUSED}, actor, logged_as="destroy_all")
        admitted = []
        for snapshot in store.load_all():
            # One that is only perhaps rented has no id to destroy. Its release ends it as soon as it shows.
            kinds = {True: StepKind.RELEASE, False: StepKind.DESTROY}
            left = (worker for worker in snapshot.workers if not (worker.in_doubt and worker.phase == Phase.DRAINING))
            steps = [Step(kind=kinds[worker.in_doubt], label=worker.label, reason=reason) for worker in left]
            admitted += actions.admit(snapshot, steps, actor)
    return _sent(admitted, actor)


def _sent(admitted: list[Action], actor: Actor) -> list[Action]:
    until = clock.now() + settlement.SENDING_TIME
    return [executors.send(action, actor) if clock.now() < until else action for action in admitted]


def start_rollout(by: str | Actor = "a program") -> int:
    """Replaces the workers of older versions, a canary first, also after a halt. Returns how many there are."""
    with store.locked() as current:
        started = Rollout(version=current.worker_version, started_at=clock.now())
        outdated = len(rollout.old_workers(store.load(), started))
        if not outdated:
            raise FleetError("Every worker already runs the current image and settings.")
        FleetState.change(rollout=columns.to_json(started))
        text = Pool.naming(f"Started a rollout. Workers to replace: {outdated}.")
        changes.record(person(by), "start_rollout", "rollout", text, pool=pools.chosen())
    return outdated


def cancel_rollout(by: str | Actor = "a program", *, logged_as: str = "cancel_rollout") -> None:
    with store.locked():
        if FleetState.current().rollout:
            FleetState.change(rollout=None)
            text = Pool.naming("Cancelled the rollout.")
            changes.record(person(by), logged_as, "rollout", text, pool=pools.chosen())


def proven_settings() -> dict[str, Any]:
    proven = policy.way_back(store.load().health)
    if proven is None:
        raise FleetError("No earlier settings of the worker are known to have worked.")
    return proven


def go_back(by: str | Actor) -> None:
    """Puts the worker's last settings that worked back into Policy, which also ends a rollout of the others."""
    with store.locked():
        policy.change(proven_settings(), by, logged_as="go_back")
        cancel_rollout(by, logged_as="go_back")  # or undo would start a rollout, and leave the settings


def ban(machine_id: int, by: str | Actor, reason: str = "") -> Machine:
    """For good. Instances that already run on the machine stay, and so do the reasons of a ban that holds."""
    actor = person(by)
    reason = reason[: actions.MAX_REASON_CHARS]
    added = redact(f"Banned by {actor.title}. {reason}".strip())
    with store.locked():
        earlier = machines.banned().filter(id=machine_id).values_list("ban_reason", flat=True).first() or ""
        if added in earlier.split("\n"):
            reasons = earlier
        else:
            reasons = f"{earlier}\n{added}".strip()
        text = f"Banned machine {machine_id} for good."
        changes.record(
            actor, "ban", f"machine {machine_id}", text, reason=reason, machine_id=machine_id, was_banned=bool(earlier)
        )
        return machines.set_ban_in_all_pools(machine_id, Ban(reason=reasons))


def lift_ban(machine_id: int, by: str | Actor = "a program") -> Machine:
    with store.locked():
        text = f"Lifted the ban on machine {machine_id}."
        had_end = Machine.objects.filter(id=machine_id, banned_until__isnull=False).exists()
        changes.record(person(by), "unban", f"machine {machine_id}", text, machine_id=machine_id, had_end=had_end)
        return machines.set_ban_in_all_pools(machine_id, None)
