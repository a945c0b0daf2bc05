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
ONE_CALL = timedelta(seconds=45)
REASON = "An operator asked to undo it."
NOTHING = (
    "Nothing was undone, because the operator's last message led to no change that can be taken back. "
    "To undo an older change, name the tool that made it."
)
OPPOSITES = {StepKind.LAUNCH: StepKind.RELEASE, StepKind.RESUME: StepKind.RELEASE, StepKind.RELEASE: StepKind.RESUME}


class Which(Arguments):
    tool: str = Field("", description="Only the last run's calls of this tool")


def _set_rule(caller: Caller, pk: int, result: Message) -> Result:
    rule = rules.end(pk, caller.actor(ActorKind.MODEL), REASON)
    return Result(ruling.ended(rule), {"rules": [pk]})


def _end_rule(caller: Caller, pk: int, result: Message) -> Result:
    if (rule := Rule.objects.get(id=pk)).status == Rule.Status.ENDED:
        raise FleetError(f"Rule {pk} ({rule}) has ended. To bring it back, call set_rule.")
    return Result(f"Rule {pk} ({rules.withdraw_ending(pk)}) stays, and its end no longer waits for a click.")


def _policy(caller: Caller, pk: int, result: Message) -> Result:
    proposal = PolicyProposal.objects.get(id=pk)
    if proposal.status != PolicyProposal.Status.ACCEPTED:
        return Result(f"This proposal is withdrawn: {policy_proposals.withdraw(pk)}.")
    back = policy_proposals.propose(proposal.field, proposal.old, REASON, caller.actor(ActorKind.MODEL))
    return Result(
        f"The change was already accepted, so its reversal waits for an admin: {back}.", {"policy_proposals": [back.id]}
    )


def _step(caller: Caller, pk: int, result: Message) -> Result:
    action = Action.objects.select_related("instance").get(id=pk)
    if action.status == Action.Status.PROPOSED:
        return Result(f"This proposal is withdrawn: {proposals.withdraw(pk)}.")
    if action.instance is None or action.status not in (Action.Status.DONE, *Action.OPEN):
        return Result(f"{action} was {action.status}, so there is nothing to undo.")
    if action.instance.phase == Phase.GONE:
        raise FleetError(f"{action.instance} is gone, and can't be brought back.")
    opposite = operations.act_on(
        action.instance, OPPOSITES[StepKind(action.kind)], caller.actor(ActorKind.MODEL), REASON
    )
    return Result(opposite.summary, refs([opposite]))


def _wake_up(caller: Caller, pk: int, result: Message) -> Result:
    for each in map(wakeups.find, result.refs["wake_ups"]):
        if not each.is_active:  # so that the one that took its place isn't lost as well
            raise FleetError(f"{each} ({each.when}) is {each.status}. To set it again, call wake.")
    return Result(f"{wakeups.cancel(pk, '')} is cancelled.")


def _note(caller: Caller, pk: int, result: Message) -> Result:
    note = knowledge.find(pk)
    if note.is_a_persons or note.changes.exists() or note.created_at < result.created_at - ONE_CALL:
        raise FleetError(f"{note} is older than that call. To restore its earlier text or pin, call remember.")
    return Result(f"{knowledge.retire(pk)} is retired.")


def _forgetting(caller: Caller, pk: int, result: Message) -> Result:
    return Result(f"{knowledge.restore(pk)} is back.")


# By tool: what its result refers to, and what takes one of those back.
UNDOING: dict[str, tuple[str, Callable[[Caller, int, Message], Result]]] = {
    "set_rule": ("rules", _set_rule),
    "end_rule": ("rules", _end_rule),
    "propose_policy": ("policy_proposals", _policy),
    "wake": ("wake_ups", _wake_up),
    "remember": ("notes", _note),
    "forget": ("notes", _forgetting),
    **dict.fromkeys(("apply_plan", "launch_instance", "release_instance", "replace_instance"), ("actions", _step)),
}


@tool(moves_money=True)
def undo(caller: Caller, given: Which) -> Result:
    """When an operator asks, take back what you did for their last message."""
    if caller.run_id is not None and caller.feedback_behind("") is None:
        raise FleetError("Nothing is undone unless an operator has just asked for it.")
    if given.tool and given.tool not in UNDOING:
        raise FleetError(f"Only calls of these tools can be undone: {', '.join(UNDOING)}.")
    lines, referred = [], dict[str, list[int]]()
    # Steps come last, since a rule that is being undone could forbid their opposites.
    for message in sorted(_last_changes(caller, given.tool), key=lambda each: "actions" in each.refs):
        name, take_back = UNDOING[message.tool_name]
        for pk in message.refs.get(name, ()):
            try:
                result = take_back(caller, pk, message)
            except FleetError as error:
                result = Result(f"This was not undone: {error}")
            lines.append(result.text)
            for kind, ids in result.refs.items():
                referred.setdefault(kind, []).extend(ids)
    return Result("\n".join(fitted(list(dict.fromkeys(lines)), OUTCOME_TOKENS)) or NOTHING, referred)


def _last_changes(caller: Caller, tool_name: str) -> list[Message]:
    """Those for the operator's last message, or else those of a run since. Older ones only if their tool is named."""
    earlier = Message.objects.filter(id__lt=caller.opening_id, created_at__gt=clock.now() - WITHIN).order_by("-id")
    names = [name for name in UNDOING if tool_name in ("", name)]
    if caller.run_id is None:  # an outside assistant, each of whose calls left a note
        own = earlier.filter(kind=Kind.NOTE, author=caller.actor(ActorKind.MODEL).name).exclude(
            tool_name__in=("", "undo")
        )
        last = (own.filter(tool_name=tool_name) if tool_name else own).first()
        return [last] if last and last.tool_name in names else []
    results = list(earlier.filter(kind=Kind.TOOL_RESULT, tool_name__in=names)[:100])
    feedback = earlier.filter(kind=Kind.FEEDBACK, read_in_run__isnull=False).exclude(read_in_run=caller.run_id)
    answered = 0 if tool_name else feedback.values_list("read_in_run", flat=True).first() or 0
    runs = [each.run_id for each in results if (each.run_id or 0) >= answered]
    meant = answered if answered in runs else next(iter(runs), None)
    return [each for each in results if each.run_id == meant]
