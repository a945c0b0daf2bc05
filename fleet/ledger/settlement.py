"""Bringing open actions to an end, whatever became of the process that opened them."""

from datetime import timedelta

from fleet import clock, store
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Phase
from fleet.ledger import executors
from fleet.ledger.actors import Actor
from fleet.models import Action

Status = Action.Status

# Longer than an executor can be busy with one call and its time-outs.
ABANDONED_AFTER = timedelta(minutes=3)
# Leaves the watch time to end before the next is due. The rest is sent then.
SENDING_TIME = timedelta(seconds=45)
SAFE_TO_REPEAT = (StepKind.DESTROY, StepKind.RELEASE, StepKind.RESUME)


def open_actions() -> list[Action]:
    return list(Action.objects.filter(status__in=Action.OPEN).prefetch_related("instance").order_by("id"))


def drop_unsent_launches() -> None:
    """Frees the money that they reserved. Call under the lock, which an executor needs for its claim."""
    for action in Action.objects.filter(status=Status.SENDING, attempts=0):
        if action.kind == StepKind.LAUNCH and action.instance and _is_abandoned(action):
            executors.conclude(action, Status.FAILED, "It was never sent, because its process ended first.")
            store.retire(action.instance.label)


def settle() -> None:
    """Call under the lock, after a reading has been stored."""
    for action in open_actions():
        assert action.instance is not None
        if action.kind == StepKind.LAUNCH:
            _settle_launch(action)
        elif action.instance.phase == Phase.GONE:
            executors.conclude(action, Status.DONE, "The instance is gone.")
        elif action.kind not in SAFE_TO_REPEAT and _is_abandoned(action):
            executors.conclude(action, Status.FAILED, "Its outcome was lost. The instance's page shows its state.")


def send_open(actor: Actor) -> None:
    """Sends what nobody has, and repeats what is safe to repeat. One that keeps failing doesn't starve the others."""
    until = clock.now() + SENDING_TIME
    due = [action for action in open_actions() if action.kind in SAFE_TO_REPEAT and not _is_in_flight(action)]
    for action in sorted(due, key=lambda action: (action.attempts, SAFE_TO_REPEAT.index(StepKind(action.kind)))):
        if clock.now() > until:
            break
        actor.renew_lease()
        executors.send(action, actor)


def _settle_launch(action: Action) -> None:
    assert action.instance is not None
    if action.instance.instance_id:
        executors.conclude(action, Status.DONE, executors.rented_as(action.instance.instance_id, action.instance))
    elif action.instance.phase == Phase.GONE:
        executors.conclude(action, Status.FAILED, "Nothing was rented: the instance never appeared in vast.ai's list.")
    elif action.status == Status.SENDING and _is_abandoned(action):
        executors.conclude(action, Status.DOUBTFUL, "It may have been rented, but vast.ai's answer was lost.")


def _is_abandoned(action: Action) -> bool:
    return abs(clock.now() - (action.sent_at or action.updated_at)) > ABANDONED_AFTER


def _is_in_flight(action: Action) -> bool:
    return action.status == Status.SENDING and action.attempts > 0 and not _is_abandoned(action)
