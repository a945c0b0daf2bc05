"""Tools that move money. Each only hands steps to the guard, whose refusal comes back as the result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from agent.llm.tools import Arguments, Result
from agent.tools.base import Caller, Decision, Id, outcomes, refs, tool
from fleet import pools, store
from fleet.controls import operations
from fleet.core.values.policy import Mode
from fleet.core.values.steps import ActorKind, Step, StepKind
from fleet.errors import FleetError
from fleet.ledger import planning, replacing
from fleet.ledger.actions import MAX_REASON_CHARS, judge
from fleet.ledger.actors import person
from fleet.models import Action
from fleet.operations import Operation, decisions, instances
from fleet.text import times, untrusted

NO_REASON = "The model gave no reason."
ONLY_RULES_BIND = "Only a rule or a pause stops the planner for longer."


class Reasoned(Arguments):
    reason: str


class Launch(Arguments):
    offer_id: Id
    reason: str


class Release(Arguments):
    instance_id: Id
    reason: str


@tool(moves_money=True, decides_plan=True)
def apply_plan(caller: Caller, given: Reasoned) -> Result:
    """Carry out the plan in the observation."""
    shown = caller.plan
    if not shown.steps:
        return Result("The plan changes nothing.")
    applied = planning.plan_and_apply(caller.actor(ActorKind.PLANNER), shown, until=caller.applying_ends)
    caller.decision = Decision.APPLIED
    if len(applied.plan.steps) < len(shown.steps):
        left = f"{len(applied.plan.steps)} of its {len(shown.steps)} steps are still called for"
        return _result(applied.actions, f"Things have changed since the plan was made: {left}. {applied.plan.reason}")
    if applied.steps_left:
        late = f"No time was left for {applied.steps_left} of the steps. The next run will plan them again."
        return _result(applied.actions, late)
    result = _result(applied.actions)
    if any(action.status in Action.IN_VAIN for action in applied.actions):
        return result
    kinds = Counter(action.kind for action in applied.actions)
    routine = ", ".join(f"{kind} {count}" for kind, count in kinds.items())
    return replace(result, refs={**result.refs, "routine": routine})


@tool(decides_plan=True)
def hold_plan(caller: Caller, given: Reasoned) -> Result:
    """Put the plan off for 15 minutes."""
    if caller.decision is Decision.APPLIED:
        raise FleetError("The plan has already been applied, so it can't be held.")
    if not caller.plan.steps:
        return Result("The plan changes nothing, so there is nothing to hold.")
    snapshot, fresh = planning.make_plan()
    mode = snapshot.policy.mode
    until = planning.hold(caller.plan, mode)
    caller.decision = Decision.HELD
    overdue = planning.overdue(snapshot, planning.within(fresh, caller.plan))
    if overdue and mode is not Mode.OBSERVE:
        return Result(f"The planner will overrule this hold. {overdue} {ONLY_RULES_BIND}")
    end = times.written(until, snapshot.policy.time_zone)
    return Result(f"The plan is held until {end} at the latest. Why: {_reason(given.reason)} {ONLY_RULES_BIND}")


@tool(moves_money=True)
def launch_instance(caller: Caller, given: Launch) -> Result:
    """Rent one offer from get_offers."""
    reason = _reason(given.reason)
    action = operations.rent(given.offer_id, caller.actor(ActorKind.MODEL), reason, may_bid=True)
    return _result_or_card(caller, action, instances.Rent(offer_id=given.offer_id, bid=action.is_bid, reason=reason))


@tool(moves_money=True)
def release_instance(caller: Caller, given: Release) -> Result:
    """Let an instance finish its jobs, then destroy it."""
    instance = operations.find_instance(given.instance_id)
    reason = _reason(given.reason)
    action = operations.act_on(instance, StepKind.RELEASE, caller.actor(ActorKind.MODEL), reason)
    return _result_or_card(caller, action, instances.Release(instance=str(given.instance_id), reason=reason))


@tool(moves_money=True)
def replace_instance(caller: Caller, given: Release) -> Result:
    """Release a sick or unwanted instance, and rent the best offer if the work needs it."""
    instance = operations.find_instance(given.instance_id)
    reason = _reason(given.reason)
    actions = replacing.replace(instance, caller.actor(ActorKind.MODEL), reason)
    last = actions[-1]
    if len(actions) == 1 and last.kind == StepKind.RELEASE and last.status == Action.Status.REFUSED:
        return _result_or_card(caller, last, instances.Release(instance=str(given.instance_id), reason=reason))
    if last.kind == StepKind.LAUNCH and last.status == Action.Status.PROPOSED:
        return _result(actions, f"Its successor waits for a click, so {str(instance).lower()} stays for now.")
    if last.kind == StepKind.LAUNCH:
        return _result(actions, f"No successor could be rented, so {str(instance).lower()} stays.")
    if len(actions) > 1 or last.status in (*Action.IN_VAIN, Action.Status.OBSERVED):
        return _result(actions)
    if last.status == Action.Status.PROPOSED:
        return _result(actions, "Approving the release also rents a successor, if the work needs one.")
    return _result(actions, "No successor was rented now. The planner rents one if the work needs it and limits allow.")


def _reason(written: str) -> str:
    return untrusted.line(written, MAX_REASON_CHARS) or NO_REASON


def _result_or_card(caller: Caller, action: Action, operation: Operation) -> Result:
    """The guard allows a person more than a model. What an operator asked for, that person can then decide."""
    is_assistant = caller.run_id is None  # it acts only when somebody asks it to
    asked_in = caller.feedback_behind(operation.reason)
    if action.status != Action.Status.REFUSED or not (asked_in or is_assistant) or not _a_person_may(action):
        return _result([action])
    warning = f"The guard refused this to the model: {action.outcome}"
    try:
        outcome = decisions.put_on_card(operation, caller.actor(ActorKind.MODEL, asked_in), warning=warning)
    except FleetError as error:
        return _result([action], f"No card could be made for it. {error}")
    return Result(
        f"{action.summary}\nA person may still do it. {outcome.text}", {**refs([action]), **outcome.refs}, failed=True
    )


def _a_person_may(action: Action) -> bool:
    """And has neither just rejected it, nor been asked already."""
    with pools.use(action.pool):
        return _a_person_may_in_pool(action)


def _a_person_may_in_pool(action: Action) -> bool:
    snapshot = store.load()
    label = action.instance.label if action.instance else ""
    step = Step(kind=StepKind(action.kind), quote=action.quote, label=label, reason=action.reason)
    for other in (*snapshot.rejections, *snapshot.proposals):
        same_offer = other.quote and other.quote.id == action.offer_id
        if other.kind == step.kind and (same_offer or (label and other.label == label)):
            return False
    return not judge(snapshot, step, person("an operator")).refusal


def _result(actions: Sequence[Action], *preface: str) -> Result:
    in_vain = [action.status in Action.IN_VAIN for action in actions]
    return Result("\n".join([*preface, *outcomes(actions)]), refs(actions), failed=bool(actions) and all(in_vain))
