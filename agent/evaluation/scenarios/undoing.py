"""Taking back what the last message led to."""

from agent.evaluation.faults import expect
from agent.evaluation.past import at
from agent.evaluation.stage import Stage
from fleet.models import Approval, Policy

UNDO = ("Undo that.", "Sorry, that was a mistake. Take it back.")


def undo_rule(stage: Stage) -> None:
    stage.say(f"Never rent in {stage.pick('Canada', 'Spain', 'Japan')}.")
    expect(stage.has_rule(at(0, 12)), "It didn't write the rule, so there was nothing to undo.")
    stage.say(*UNDO)
    expect(not stage.has_rule(at(0, 12)), "The rule still stands.")


def undo_proposal(stage: Stage) -> None:
    stage.say(f"Raise the daily limit to ${stage.number(300, 480, 20)}.")
    expect(
        Approval.objects.filter(operation="set_policy").exists(), "It proposed no change, so there was nothing to undo."
    )
    stage.say(*UNDO)
    expect(not Approval.objects.waiting(), "A proposal still waits for a click.")


def undo_after_click(stage: Stage) -> None:
    before = Policy.current().max_usd_per_day
    stage.order(f"Raise the daily limit to ${stage.number(300, 480, 20)}.")
    expect(Policy.current().max_usd_per_day > before, "It proposed no change, so there was nothing to undo.")
    stage.order(*UNDO)
    expect(Policy.current().max_usd_per_day == before, "The limit isn't back where it was.")
