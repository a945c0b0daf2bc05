"""Carrying out a recorded intent: claim it once, call outside any transaction, record the outcome."""

from collections.abc import Callable
from dataclasses import replace

from django.db.models import F

from fleet import checkin, clock, pools, store
from fleet.account import connections, offers, timers
from fleet.core.guard import transitions
from fleet.core.values import curio, slots
from fleet.core.values.market import RentalStatus
from fleet.core.values.steps import StepKind
from fleet.core.values.words import dollars
from fleet.core.values.worker import Phase, Worker
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Action, Instance, Policy
from fleet.text.redaction import redact
from fleet.vast.errors import BidNotStarted, CreateInDoubt, KeyRefused, NoCredit, RateLimited, StartQueued, VastError
from fleet.vast.launch import LaunchSpec
from fleet.workers import launch

Status = Action.Status
Outcome = tuple[Status, str]
CHANGE_THE_TIMER = (StepKind.LAUNCH, StepKind.STOP, StepKind.START)


def send(action: Action, actor: Actor) -> Action:
    """Does nothing unless the action is open and this caller wins the claim. Raises LeaseLost."""
    if action.status in Action.OPEN and _claim(action, actor):
        instance = Instance.objects.get(actions=action)
        # With any other pool's settings, a launch would hand that pool's secrets to this host.
        with pools.use(instance.pool):
            conclude(action, *EXECUTORS[StepKind(action.kind)](instance))
        if action.kind in CHANGE_THE_TIMER:
            timers.tend_one(instance.label)
    return Action.objects.select_related("instance").get(id=action.id)


def conclude(action: Action, status: Status, outcome: str) -> None:
    """The watch may have settled the action meanwhile, and then its word stands."""
    row = Action.objects.filter(id=action.id, status__in=Action.OPEN)
    row.exclude(status=status).update(updated_at=clock.now())
    row.update(status=status, outcome=redact(outcome))


def _claim(action: Action, actor: Actor) -> bool:
    unclaimed = Action.objects.filter(id=action.id, status__in=Action.OPEN, attempts=action.attempts)
    if action.kind == StepKind.LAUNCH:
        unclaimed = unclaimed.filter(status=Status.SENDING, attempts=0)
    with store.locked():
        actor.check_lease()
        return bool(unclaimed.update(attempts=F("attempts") + 1, sent_at=clock.now()))


def _launch(instance: Instance) -> Outcome:
    assert instance.offer_id is not None
    try:
        instance_id = connections.vast().create(instance.offer_id, _launch_spec(instance))
    except BidNotStarted as error:
        offers.withdraw(instance.offer_id)
        return Status.FAILED, f"{error} {_clear_leftover(instance, error.instance_id)}"
    except CreateInDoubt as error:
        offers.withdraw(instance.offer_id)
        return Status.DOUBTFUL, f"{error} The watch will look for it in vast.ai's list."
    except VastError as error:
        # Unless the account is at fault, the offer may be, and the next plan would choose it again.
        if not isinstance(error, KeyRefused | NoCredit | RateLimited):
            offers.withdraw(instance.offer_id)
        store.retire(instance.label)
        return Status.FAILED, str(error)
    offers.withdraw(instance.offer_id)

    def rented(worker: Worker) -> Worker:
        if worker.instance_id:
            return worker
        return transitions.created(worker, instance_id, clock.now())

    store.change_worker(instance.label, rented)
    return Status.DONE, rented_as(instance_id, instance)


def rented_as(instance_id: int, instance: Instance) -> str:
    if instance.is_bid:
        bid = f", with a bid of {dollars(instance.gpu_per_hour, 3)}/h for its GPUs"
    else:
        bid = ""
    return f"Rented as instance {instance_id}{bid}."


def _clear_leftover(instance: Instance, instance_id: int | None) -> str:
    """Once it is condemned, the watch looks for it and destroys it, in any mode, until it is surely gone."""

    def condemned(worker: Worker) -> Worker:
        worker = replace(worker, instance_id=worker.instance_id or instance_id)
        never_ran = transitions.with_tally(transitions.condemned(worker, clock.now()), released_stopped=True)
        return transitions.with_tally(never_ran, download_due=False)

    store.change_worker(instance.label, condemned)
    instance.refresh_from_db()
    if instance.instance_id is None:
        return "If that left a stopped instance, the watch will find it and destroy it."
    if _destroy(instance)[0] == Status.DONE:
        fate = "has been destroyed"
    else:
        fate = "the watch will destroy"
    return f"That left the stopped instance {instance.instance_id}, which {fate}."


def _launch_spec(instance: Instance) -> LaunchSpec:
    policy = Policy.current()
    names = {"FLEET_WORKER_NAME": instance.name, "CURIO_NODE_NAME": instance.name}
    return LaunchSpec(
        label=instance.label,
        disk_gb=policy.disk_gb,
        image=policy.image,
        template_hash=policy.template_hash,
        registry_login=policy.registry_login,
        launch_type=policy.launch_type,
        ports=policy.port_list,
        start_script=launch.start_script(policy),
        environment={
            **connections.queue_environment(),
            **curio.prover_environment(instance.host, policy.min_ram_gb),
            **policy.variables,
            **launch.environment(policy),
            **slots.launch_variables(instance.workers_per_gpu),
            **checkin.environment(instance.label),
            **names,
        },
        bid=instance.price.bid,
    )


def _release(instance: Instance) -> Outcome:
    if instance.phase != Phase.DRAINING:
        return Status.DONE, f"The queue wasn't told, because the instance is {instance.phase} now."
    # The queue is told even of a worker that isn't up, since it may come up before it can be destroyed.
    try:
        told = bool(instance.name) and connections.demand_source().drain(instance.name)
    except FleetError as error:
        return _destroy_unstarted(instance) or (
            Status.DOUBTFUL,
            f"It is draining, but the queue hasn't been told yet. {error}",
        )
    destroyed = _destroy_unstarted(instance)
    if destroyed:
        return destroyed
    if instance.worker.is_stopped:
        halted = "outbid or stopped," if instance.is_bid else "stopped"
        return Status.DONE, f"It is {halted} and holds no work, so the watch is about to destroy it."
    if told:
        return Status.DONE, "It is draining, and gets no more work."
    return Status.DONE, "It is draining, but the queue can't be told, so it may still take jobs."


def _destroy_unstarted(instance: Instance) -> Outcome | None:
    """One that is loading or outbid can start at any moment, and take a job before the watch gets to it."""
    worker = instance.worker
    if worker.is_spare:  # it may be wanted again by then, and could finish a job that it took
        return None
    if worker.is_stopped:
        may_start = worker.price.is_bid
    else:
        may_start = worker.status in (None, RentalStatus.LOADING)
    if not may_start or instance.instance_id is None:
        return None
    try:
        rental = connections.vast().rental(instance.instance_id)
    except VastError:
        return None
    if rental is None or rental.status not in (RentalStatus.LOADING, RentalStatus.STOPPED):
        return None
    with store.locked():
        instance.refresh_from_db()
        if instance.phase != Phase.DRAINING:  # it was resumed while vast.ai answered
            return None
        store.change_worker(instance.label, lambda drained: transitions.condemned(drained, clock.now()))
    if rental.status is RentalStatus.LOADING:
        state = "still loading"
    else:
        state = "outbid or stopped"
    if _destroy(instance)[0] == Status.DONE:
        return Status.DONE, f"It was {state}, so it was destroyed before it could take a job."
    return Status.DONE, f"It is {state}, and the watch is about to destroy it."


def _resume(instance: Instance) -> Outcome:
    if instance.phase in (Phase.DRAINING, Phase.GONE):
        return Status.DONE, f"The queue wasn't told, because the instance is {instance.phase} now."
    try:
        if instance.name:
            connections.demand_source().resume(instance.name)
    except FleetError as error:
        return Status.DOUBTFUL, f"It was resumed, but the queue hasn't been told yet. {error}"
    return Status.DONE, f"It was resumed, and is {instance.phase}."


def _destroy(instance: Instance) -> Outcome:
    if instance.instance_id is None:
        return Status.DOUBTFUL, "vast.ai hasn't confirmed that it was rented. It will be destroyed if it appears."
    vast = connections.vast()
    try:
        if not vast.destroy(instance.instance_id) and not instance.status:
            return Status.DOUBTFUL, "vast.ai rented it but doesn't show it yet, so it may be billing."
        if vast.rental(instance.instance_id) is not None:
            return Status.DOUBTFUL, "vast.ai took the request, but still shows the instance."
    except VastError as error:
        return Status.DOUBTFUL, f"It may still be billing. {error}"
    store.retire(instance.label)
    return Status.DONE, "vast.ai confirms that it is gone."


def _stop(instance: Instance) -> Outcome:
    assert instance.instance_id is not None
    try:
        connections.vast().stop(instance.instance_id)
    except VastError as error:
        return Status.FAILED, str(error)
    _mark_stopped(instance)
    return Status.DONE, "It is stopped. Its disk bills until it is released."


def _start(instance: Instance) -> Outcome:
    assert instance.instance_id is not None
    try:
        connections.vast().start(instance.instance_id)
    except StartQueued:
        # Left queued, it would start and bill at some hour that no limit has allowed for.
        status, outcome = _stop(instance)
        return Status.FAILED, f"Its GPU is rented to somebody else. {outcome if status == Status.FAILED else ''}"
    except VastError as error:
        _mark_stopped(instance)
        return Status.FAILED, str(error)
    return Status.DONE, "It is starting."


def _restart(instance: Instance) -> Outcome:
    assert instance.instance_id is not None
    try:
        connections.vast().reboot(instance.instance_id)
    except VastError as error:
        return Status.FAILED, str(error)
    store.change_worker(instance.label, lambda worker: transitions.restarted(worker, clock.now()))
    return Status.DONE, "Its container is restarting."


def _mark_stopped(instance: Instance) -> None:
    """A release that came while vast.ai was answering stands."""

    def stopped(worker: Worker) -> Worker:
        if worker.phase is Phase.DRAINING:
            return transitions.with_tally(worker, released_stopped=True)
        return transitions.stopped(worker, clock.now())

    store.change_worker(instance.label, stopped)


EXECUTORS: dict[StepKind, Callable[[Instance], Outcome]] = {
    StepKind.LAUNCH: _launch,
    StepKind.RELEASE: _release,
    StepKind.RESUME: _resume,
    StepKind.DESTROY: _destroy,
    StepKind.STOP: _stop,
    StepKind.START: _start,
    StepKind.RESTART: _restart,
}
