"""Tools that move money. Each only hands steps to the guard, whose refusal comes back as the result."""

from collections.abc import Sequence

from agent.llm.tools import Arguments, Result
from agent.tools.base import Caller, Id, outcomes, refs, tool
from fleet.controls import operations
from fleet.core.values.steps import ActorKind, StepKind
from fleet.ledger import planning, replacing
from fleet.models import Action

NO_REASON = "The model gave no reason."


class Reasoned(Arguments):
    reason: str


class Launch(Arguments):
    offer_id: Id
    reason: str


class Release(Arguments):
    instance_id: Id
    reason: str


@tool(moves_money=True)
def apply_plan(caller: Caller, given: Reasoned) -> Result:
    """Carry out the plan in the observation."""
    _, fresh = planning.make_plan()
    agreed = planning.within(fresh, caller.plan)
    actions = caller.apply(agreed)
    caller.applied = bool(caller.plan.steps)
    if len(agreed.steps) < len(caller.plan.steps):
        left = f"{len(agreed.steps)} of its {len(caller.plan.steps)} steps are still called for"
        return _result(actions, f"Things have changed since the plan was made: {left}. {fresh.reason}")
    late = len(agreed.steps) - len(actions)
    if late:
        return _result(actions, f"No time was left for {late} of the steps. The next run will plan them again.")
    if actions:
        return _result(actions)
    return Result("The plan changes nothing.")


@tool(moves_money=True)
def launch_instance(caller: Caller, given: Launch) -> Result:
    """Rent one offer from get_offers, apart from the plan."""
    reason = given.reason.strip() or NO_REASON
    return _result([operations.rent(given.offer_id, caller.actor(ActorKind.MODEL), reason, may_bid=True)])


@tool(moves_money=True)
def release_instance(caller: Caller, given: Release) -> Result:
    """Let an instance finish its jobs, then destroy it."""
    instance = operations.find_instance(given.instance_id)
    reason = given.reason.strip() or NO_REASON
    return _result([operations.act_on(instance, StepKind.RELEASE, caller.actor(ActorKind.MODEL), reason)])


@tool(moves_money=True)
def replace_instance(caller: Caller, given: Release) -> Result:
    """Release a sick instance, and rent a successor if the work needs one."""
    instance = operations.find_instance(given.instance_id)
    actions = replacing.replace(instance, caller.actor(ActorKind.MODEL), given.reason.strip() or NO_REASON)
    last = actions[-1]
    if last.kind == StepKind.LAUNCH:
        return _result(actions, f"No successor could be rented, so {str(instance).lower()} stays.")
    if len(actions) > 1 or last.status in (*Action.IN_VAIN, Action.Status.OBSERVED):
        return _result(actions)
    if last.status == Action.Status.PROPOSED:
        return _result(actions, "Approving the release also rents a successor, if the work needs one.")
    return _result(actions, "No successor was rented now. The planner rents one if the work needs it and limits allow.")


def _result(actions: Sequence[Action], *preface: str) -> Result:
    in_vain = [action.status in Action.IN_VAIN for action in actions]
    return Result("\n".join([*preface, *outcomes(actions)]), refs(actions), failed=bool(actions) and all(in_vain))
