"""Taking back what the model itself did or proposed, as the log of changes has it."""

from collections.abc import Container
from dataclasses import replace

from pydantic import Field

from agent.llm.text import fitted
from agent.llm.tools import Arguments, Result
from agent.tools.base import OUTCOME_TOKENS, Caller, refs, tool
from conversation.models import Kind, Message
from fleet import clock
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError
from fleet.models import Approval, Change
from fleet.operations import DECLARED, undoing

REASON = "An operator asked to undo it."
NOTHING = (
    "Nothing was undone, because the operator's last message led to no change of yours. "
    "To undo an older change, name the tool that made it."
)
MOST_LOOKED_AT = 100
OPERATIONS_OF_TOOL: dict[str, Container[str]] = {
    "set_rule": ("add_rule",),
    "end_rule": ("end_rule",),
    "propose_policy": ("set_policy",),
    "propose": DECLARED,
    "wake": ("add_wake_up", "cancel_wake_up"),
    "remember": ("add_note", "edit_note"),
    "forget": ("edit_note",),
    "launch_instance": ("rent",),
    "release_instance": ("release",),
    "replace_instance": ("release",),
}

Deed = Change | Approval


class Which(Arguments):
    tool: str = Field("", description="Only the last run's calls of this tool")


@tool(moves_money=True)
def undo(caller: Caller, given: Which) -> Result:
    """When an operator asks, take back what you did for their last message."""
    if caller.run_id is not None and caller.feedback_behind("") is None:
        raise FleetError("Nothing is undone unless an operator has just asked for it.")
    if given.tool and given.tool not in OPERATIONS_OF_TOOL:
        raise FleetError(f"Only calls of these tools can be undone: {', '.join(OPERATIONS_OF_TOOL)}.")
    deeds = _last_deeds(caller, given.tool)
    if not deeds:
        return Result(NOTHING)
    made = [deed for deed in deeds if isinstance(deed, Change)]
    proposed = [deed for deed in deeds if isinstance(deed, Approval)]
    outcome = undoing.take_back(made, proposed, replace(caller.actor(ActorKind.MODEL), reason=REASON))
    text = "\n".join(fitted(str(outcome).splitlines(), OUTCOME_TOKENS))
    return Result(text, {**outcome.refs, **refs(outcome.actions)})


def _last_deeds(caller: Caller, tool_name: str) -> list[Deed]:
    """Those for the operator's last message, or else those of a run since. Older ones only if their tool is named."""
    actor = caller.actor(ActorKind.MODEL)
    deeds: list[Deed] = [*undoing.own_changes(actor)[:MOST_LOOKED_AT], *undoing.own_proposals(actor)[:MOST_LOOKED_AT]]
    if tool_name:
        deeds = [deed for deed in deeds if deed.operation in OPERATIONS_OF_TOOL[tool_name]]
    if tool_name == "propose":
        deeds = [deed for deed in deeds if isinstance(deed, Approval) and deed.kind == Approval.Kind.OPERATION]
    if caller.run_id is None:  # an outside assistant, whose last call is meant
        last = max((deed.request_id for deed in deeds), default=None)
        return [deed for deed in deeds if deed.request_id == last]
    answered = 0 if tool_name else _last_answering_run(caller)
    runs = {deed.run_id for deed in deeds if deed.run_id and answered <= deed.run_id < caller.run_id}
    meant = answered if answered in runs else max(runs, default=0)
    return [deed for deed in deeds if deed.run_id == meant]


def _last_answering_run(caller: Caller) -> int:
    lately = Message.objects.filter(kind=Kind.FEEDBACK, created_at__gt=clock.now() - undoing.WITHIN)
    read = lately.filter(read_in_run__isnull=False).exclude(read_in_run=caller.run_id).order_by("-id")
    return read.values_list("read_in_run", flat=True).first() or 0
