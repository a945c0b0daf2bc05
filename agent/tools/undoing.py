"""Taking back what the model did in an earlier run. Each part goes the way of any other request of the model's."""

from collections.abc import Callable
from datetime import timedelta

from pydantic import Field

from agent.llm.text import fitted
from agent.llm.tools import Arguments, Result
from agent.memory import knowledge
from agent.tools import ruling
from agent.tools.base import OUTCOME_TOKENS, Caller, refs, tool
from agent.triggers import wakeups
from conversation.models import Kind, Message
from fleet import clock
from fleet.controls import operations, policy_proposals, rules
from fleet.core.values.steps import ActorKind, StepKind
from fleet.core.values.worker import Phase
from fleet.errors import FleetError
from fleet.ledger import proposals
from fleet.models import Action, PolicyProposal, Rule

WITHIN = timedelta(days=1)
REASON = "An operator asked to undo it."
OPPOSITES = {StepKind.LAUNCH: StepKind.RELEASE, StepKind.RESUME: StepKind.RELEASE, StepKind.RELEASE: StepKind.RESUME}


class Which(Arguments):
    tool: str = Field("", description="Only the last run's calls of this tool")


def _set_rule(caller: Caller, pk: int) -> Result:
    rule = rules.end(pk, caller.actor(ActorKind.MODEL), REASON)
    return Result(ruling.ended(rule), {"rules": [pk]})


def _end_rule(caller: Caller, pk: int) -> Result:
    if (rule := Rule.objects.get(id=pk)).status == Rule.Status.ENDED:
        raise FleetError(f"Rule {pk} ({rule}) has ended. Only set_rule can bring it back.")
    return Result(f"Rule {pk} ({rules.withdraw_ending(pk)}) stays, and its end no longer waits for a click.")


def _policy(caller: Caller, pk: int) -> Result:
    proposal = PolicyProposal.objects.get(id=pk)
    if proposal.status != PolicyProposal.Status.ACCEPTED:
        return Result(f"Withdrawn: {policy_proposals.withdraw(pk)}.")
    back = policy_proposals.propose(proposal.field, proposal.old, REASON, caller.actor(ActorKind.MODEL))
    return Result(f"It was accepted, so this now waits for an admin: {back}.", {"policy_proposals": [back.id]})


def _step(caller: Caller, pk: int) -> Result:
    action = Action.objects.select_related("instance").get(id=pk)
    if action.status == Action.Status.PROPOSED:
        return Result(f"Withdrawn: {proposals.withdraw(pk)}.")
    if action.instance is None or action.status not in (Action.Status.DONE, *Action.OPEN):
        return Result(f"{action} was {action.status}, so there is nothing to undo.")
    if action.instance.phase == Phase.GONE:
        raise FleetError(f"{action.instance} is gone, and can't be brought back.")
    opposite = operations.act_on(
        action.instance, OPPOSITES[StepKind(action.kind)], caller.actor(ActorKind.MODEL), REASON
    )
    return Result(opposite.summary, refs([opposite]))


def _wake_up(caller: Caller, pk: int) -> Result:
    if not (wake_up := wakeups.find(pk)).is_active:
        raise FleetError(f"{wake_up} is {wake_up.status}. Only wake can set it again.")
    return Result(f"{wakeups.cancel(pk, '')} is cancelled.")


def _note(caller: Caller, pk: int) -> Result:
    if (note := knowledge.find(pk)).is_a_persons or note.changes.exists():
        raise FleetError(f"{note} was edited. Use remember to give it its earlier text.")
    return Result(f"{knowledge.retire(pk)} is retired.")


# By tool: what its result refers to, and what takes one of those back.
UNDOING: dict[str, tuple[str, Callable[[Caller, int], Result]]] = {
    "set_rule": ("rules", _set_rule),
    "end_rule": ("rules", _end_rule),
    "propose_policy": ("policy_proposals", _policy),
    "wake": ("wake_ups", _wake_up),
    "remember": ("notes", _note),
    **dict.fromkeys(("apply_plan", "launch_instance", "release_instance", "replace_instance"), ("actions", _step)),
}


@tool(moves_money=True)
def undo(caller: Caller, given: Which) -> Result:
    """When an operator asks, take back what you did for their last message, as far as that can be done."""
    if caller.run_id is not None and caller.feedback_behind("") is None:
        raise FleetError("Nothing is undone unless an operator has just asked for it.")
    lines, referred = [], dict[str, list[int]]()
    for message in _last_changes(caller, given.tool):
        name, take_back = UNDOING[message.tool_name]
        for pk in message.refs.get(name, ()):
            try:
                result = take_back(caller, pk)
            except FleetError as error:
                result = Result(f"Not undone: {error}")
            lines.append(result.text)
            for kind, ids in result.refs.items():
                referred.setdefault(kind, []).extend(ids)
    return Result("\n".join(fitted(lines, OUTCOME_TOKENS)) or "You changed nothing in the last 24 hours.", referred)


def _last_changes(caller: Caller, tool_name: str) -> list[Message]:
    """The run that answered the operator before is likelier to be meant than a scheduled one that came after it."""
    earlier = Message.objects.filter(id__lt=caller.opening_id, created_at__gt=clock.now() - WITHIN).order_by("-id")
    names = [name for name in UNDOING if tool_name in ("", name)]
    if caller.run_id is None:  # an outside assistant, each of whose calls left a note
        own = earlier.filter(kind=Kind.NOTE, author=caller.actor(ActorKind.MODEL).name, tool_name__in=names)
        return [each for each in own[:100] if each.refs][:1]
    results = [each for each in earlier.filter(kind=Kind.TOOL_RESULT, tool_name__in=names)[:100] if each.refs]
    feedback = earlier.filter(kind=Kind.FEEDBACK, read_in_run__isnull=False).exclude(read_in_run=caller.run_id)
    answered = feedback.values_list("read_in_run", flat=True)[:1]
    runs = [each.run_id for each in results]
    meant = next((run for run in answered if run in runs), runs[0] if runs else None)
    return [each for each in results if each.run_id == meant]
