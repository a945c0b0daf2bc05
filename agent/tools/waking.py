"""The tool with which the model arranges to speak later."""

from pydantic import Field

from agent.llm.tools import Arguments, Result
from agent.operations import AddWakeUp, CancelWakeUp
from agent.tools.base import Caller, Id, tool
from agent.triggers import occasions, wakeups
from fleet import store
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError
from fleet.operations import perform


class Wish(Arguments):
    when: str = Field("", description=f"Like {occasions.EXAMPLES}. Figures: {', '.join(occasions.FIGURES)}")
    about: str = Field("", description="What to tell them then")
    digest: bool = Field(False, description="Add yesterday's figures")
    cancel_id: Id | None = None


@tool()
def wake(caller: Caller, given: Wish) -> Result:
    """Schedule a reminder, a regular summary or a message when a figure crosses a value. Or cancel one."""
    if given.cancel_id is None and not given.when:
        raise FleetError("Give `when` to set a wake-up, or `cancel_id` to cancel one.")
    old = wakeups.find(given.cancel_id) if given.cancel_id else None
    if old and old.author and caller.feedback_behind(old.subject) is None:
        raise FleetError(f"A person set {str(old).lower()}, so it is cancelled only when a person asks for that.")
    actor = caller.actor(ActorKind.MODEL)
    sentences = []
    ids = []
    with store.locked():  # with both, the new one takes the old one's place or nothing changes
        if old:
            sentences.append(perform(CancelWakeUp(wake_up_id=old.id), actor).text)
            ids.append(old.id)
        if given.when:
            new = perform(AddWakeUp(when=given.when, about=given.about, digest=given.digest), actor).row
            sentences += [wakeups.line(new), wakeups.prospect(new)]
            ids.append(new.id)
    return Result(" ".join(sentences).strip(), {"wake_ups": ids})
