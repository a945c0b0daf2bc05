"""The planner, on the stored fleet: making a plan, holding it, and the one path on which it is carried out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fleet import clock, pools, store
from fleet.account import offers
from fleet.core import planner
from fleet.core.pools import in_planning_order, with_drafted
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Plan, Step, StepKind
from fleet.core.values.timeouts import LONGEST_PLAN_PERIOD, plan_period
from fleet.core.values.worker import Phase
from fleet.errors import FleetError
from fleet.ledger import actions
from fleet.ledger.actors import Actor
from fleet.models import Action, FleetState, Instance, Policy
from fleet.store import leases
from fleet.text.redaction import redact

LEASE = "plan"
LEASE_DURATION = timedelta(minutes=2)  # for each step
BETWEEN_RUNS_TIME = timedelta(seconds=25)  # the next watch plans the rest
# Runs start up to half a minute off their time, which must not add a whole period to a hold.
HOLD_LASTS = planner.HOLD - timedelta(minutes=1)


class Busy(FleetError):
    """Another process is carrying out a plan."""


@dataclass(frozen=True)
class Applied:
    plan: Plan  # the steps that were called for
    actions: list[Action]
    held: bool = False

    @property
    def steps_left(self) -> int:
        """Those for which there was no time."""
        return len(self.plan.steps) - len(self.actions)


def make_plan() -> tuple[Snapshot, Plan]:
    """One plan for all pools, with the current pool's snapshot. Each sees the launches that were drafted before it."""
    snapshots = store.load_all()
    if len(snapshots) == 1:
        return _plan_for_pool(snapshots[0], ())
    plans = {}
    steps: list[Step] = []
    for snapshot in in_planning_order(snapshots):
        with pools.use(snapshot.pool):
            plan = _plan_for_pool(snapshot, [step for step in steps if step.kind is StepKind.LAUNCH])[1]
        plans[snapshot.pool] = plan
        steps += (replace(step, pool=snapshot.pool) for step in plan.steps)
    return store.load(), _as_one(plans, steps)


def overdue(snapshot: Snapshot, plan: Plan) -> str:
    """Why a held plan can't wait any longer, if one pool's part of it can't."""
    if not any(step.pool for step in plan.steps):
        return planner.overdue(snapshot, plan, clock.now())
    for each in store.load_all():
        own = tuple(replace(step, pool="") for step in plan.steps if step.pool == each.pool)
        if own:
            why = planner.overdue(each, replace(plan, steps=own), clock.now())
            if why:
                return f"Pool {each.pool}: {why}"
    return ""


def _as_one(plans: Mapping[str, Plan], steps: Sequence[Step]) -> Plan:
    busy_first = sorted(plans, key=lambda name: not plans[name].steps)
    return Plan(
        steps=tuple(steps),
        reason=" ".join(f"Pool {name}: {plans[name].reason}" for name in busy_first),
        blocked=" ".join(f"Pool {name}: {plan.blocked}" for name, plan in plans.items() if plan.blocked),
        limited_by=next((plan.limited_by for plan in plans.values() if plan.limited_by), ""),
    )


def _plan_for_pool(snapshot: Snapshot, drafted: Sequence[Step]) -> tuple[Snapshot, Plan]:
    """Searches offers only when a launch is in question."""
    snapshot = with_drafted(snapshot, drafted)
    trouble = ""
    if planner.wants_search(snapshot, clock.now()):
        try:
            offers.refresh(force=planner.offers_are_spent(snapshot), snapshot=snapshot)
            snapshot = with_drafted(store.load(), drafted)
        except FleetError as error:
            trouble = f" The search for offers failed: {error}"
    plan = planner.plan(snapshot, clock.now())
    plan = replace(plan, reason=plan.reason + trouble, blocked=plan.blocked and plan.blocked + trouble)
    _note_block(plan.blocked)
    return snapshot, plan


def plan_and_apply(actor: Actor, agreed: Plan | None = None, *, until: datetime | None = None) -> Applied:
    """Plans afresh and submits the steps, under one lease, so that two callers can't each rent what is needed once.

    With `agreed`, it does no more than that plan covers. Without, a hold stands until the plan is overdue.
    No step begins after `until`, so that a task's time-out doesn't cut a create short. Raises Busy and LeaseLost.
    """
    if agreed is not None and not agreed.steps:
        return Applied(agreed, [])
    with leases.held(LEASE, LEASE_DURATION) as lease:
        if lease is None:
            raise Busy("The planner is carrying out a plan at this very moment.")
        snapshot, plan = make_plan()
        if agreed is not None:
            plan = within(plan, agreed)
        elif plan.steps and _held_steps(snapshot.policy.mode) and not overdue(snapshot, plan):
            return Applied(replace(plan, steps=()), [], held=True)
        if plan.steps:
            end_hold()
        actor = replace(actor, lease=actor.lease or lease)
        submitted = []
        for step in plan.steps:
            if until and clock.now() >= until:
                break
            lease.renew()
            submitted.append(actions.submit(step, actor))
        return Applied(plan, submitted)


def plan_between_runs() -> None:
    """After a watch. Where jobs may wait only minutes, neither the next run nor a slow model can be waited for."""
    policies = [policy.values for policy in Policy.of_each_pool()]
    if policies[0].mode not in (Mode.AUTO, Mode.APPROVE):
        return
    if min(map(plan_period, policies)) < LONGEST_PLAN_PERIOD:
        with suppress(Busy):
            plan_and_apply(Actor(kind=ActorKind.PLANNER), until=clock.now() + BETWEEN_RUNS_TIME)
    elif Instance.objects.filter(phase=Phase.DRAINING).exists() and not _held_steps(policies[0].mode):
        _take_back()


def _take_back() -> None:
    """A warm worker that the work wants again would otherwise idle, at its full price, until the next run."""
    until = clock.now() + BETWEEN_RUNS_TIME
    with leases.held(LEASE, LEASE_DURATION) as lease:
        if lease is None:
            return
        for snapshot in store.load_all(with_offers=False):
            for step in planner.resumes(snapshot, clock.now()):
                if clock.now() >= until:
                    return
                actions.submit(step, Actor(kind=ActorKind.PLANNER, lease=lease))


def hold(plan: Plan, mode: Mode) -> datetime:
    """Returns the hold's end. A change of mode ends it too."""
    until = clock.now() + HOLD_LASTS
    FleetState.change(held_until=until, held_plan={"mode": mode, "steps": _kinds(plan)})
    return until


def end_hold() -> None:
    FleetState.change(held_until=None, held_plan=None)


def is_held(plan: Plan, mode: Mode) -> bool:
    """Offers come and go between runs, so plans are compared by what they do and not by where."""
    return _kinds(plan) <= _held_steps(mode)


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
        since = None
        if blocked:
            since = state.blocked_since or clock.now()
        FleetState.change(blocked_since=since, blocked_by=redact(blocked))


def _kinds(plan: Plan) -> Counter[str]:
    return Counter(f"{step.kind} {step.pool}".strip() for step in plan.steps)


def _held_steps(mode: Mode) -> Counter[str]:
    state = FleetState.current()
    now = clock.now()
    # An end that is further off than a hold lasts was written by a clock that has since been set back.
    stands = state.held_until and now < state.held_until <= now + planner.HOLD
    if stands and state.held_plan and state.held_plan["mode"] == mode:
        return Counter(state.held_plan["steps"])
    return Counter()
