"""Plans between runs. Where jobs may wait only minutes, neither the next run nor a slow model can be waited for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from fleet import clock
from fleet.core import planner
from fleet.core.values.policy import Mode
from fleet.core.values.steps import ActorKind, Plan
from fleet.core.values.timeouts import LONGEST_PLAN_PERIOD, plan_period
from fleet.ledger import planning
from fleet.ledger.actors import Actor
from fleet.models import Action, Policy
from fleet.store import leases

LEASE = "plan"
LEASE_DURATION = timedelta(minutes=2)
APPLYING_TIME = timedelta(seconds=25)  # the next watch plans the rest
LONGEST_WAIT = timedelta(seconds=30)


def is_needed() -> bool:
    policy = Policy.current().values
    return policy.mode in (Mode.AUTO, Mode.APPROVE) and plan_period(policy) < LONGEST_PLAN_PERIOD


def plan(*, held: bool = False) -> list[Action]:
    """Call after a watch. While the model holds a plan, only one that can't wait is applied."""
    if not is_needed():
        return []
    with leases.held(LEASE, LEASE_DURATION) as lease:
        if lease is None:
            return []
        snapshot, fresh = planning.make_plan()
        if held and not planner.overdue(snapshot, fresh, clock.now()):
            return []
        return planning.submit_steps(
            fresh, Actor(kind=ActorKind.PLANNER, lease=lease), until=clock.now() + APPLYING_TIME
        )


def submit_agreed(agreed: Plan, actor: Actor, *, until: datetime | None = None) -> list[Action]:
    """A run's plan, less what has been done about it meanwhile."""
    if not agreed.steps or not is_needed():
        return planning.submit_steps(agreed, actor, until=until)
    with _turn() as ours:
        if ours:
            return planning.submit_steps(planning.within(planning.make_plan()[1], agreed), actor, until=until)
        return []


@contextmanager
def _turn() -> Iterator[bool]:
    give_up_at = clock.now() + LONGEST_WAIT
    while leases.is_held(LEASE) and clock.now() < give_up_at:
        clock.sleep(0.1)
    with leases.held(LEASE, LEASE_DURATION) as lease:
        yield lease is not None
