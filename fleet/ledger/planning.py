"""The planner, on the stored fleet."""

from collections import Counter
from dataclasses import replace
from datetime import datetime

from fleet import clock, store
from fleet.account import offers
from fleet.core import planner
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import Plan
from fleet.errors import FleetError
from fleet.ledger import actions
from fleet.ledger.actors import Actor
from fleet.models import Action, FleetState
from fleet.text.redaction import redact


def make_plan() -> tuple[Snapshot, Plan]:
    """Searches offers only when a launch is in question."""
    snapshot = store.load()
    trouble = ""
    if planner.wants_search(snapshot, clock.now()):
        try:
            offers.refresh(force=planner.offers_are_spent(snapshot))
            snapshot = store.load()
        except FleetError as error:
            trouble = f" The search for offers failed: {error}"
    plan = planner.plan(snapshot, clock.now())
    plan = replace(plan, reason=plan.reason + trouble, blocked=plan.blocked and plan.blocked + trouble)
    _note_block(plan.blocked)
    return snapshot, plan


def submit_steps(plan: Plan, actor: Actor, *, until: datetime | None = None) -> list[Action]:
    """Begins no step after `until`, so that a task's time-out doesn't cut a create short. The rest is replanned."""
    return [actions.submit(step, actor) for step in plan.steps if until is None or clock.now() < until]


def within(plan: Plan, agreed: Plan) -> Plan:
    """The part of a fresh plan that an earlier one covers: no more launches, and no other workers."""
    room = Counter(step.key for step in agreed.steps)
    steps = []
    for step in plan.steps:
        if room[step.key]:
            room[step.key] -= 1
            steps.append(step)
    return replace(plan, steps=tuple(steps))


def _note_block(blocked: str) -> None:
    """For the watch, which raises an alert if it lasts."""
    state = FleetState.current()
    if state.blocked_by != blocked:
        since = (state.blocked_since or clock.now()) if blocked else None
        FleetState.change(blocked_since=since, blocked_by=redact(blocked))
