"""Putting a run to the model, and keeping the alert that says when that fails."""

import logging
from functools import partial

from agent import tools
from agent.llm.client import ChatModel
from agent.llm.loop import Ending, Limits, Loop, Outcome
from agent.memory import prompt
from agent.run import holds
from agent.run.turn import Turn
from agent.triggers import news
from conversation.models import Speaker
from fleet import alerts
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.models import Policy
from fleet.text.redaction import redact

BROKEN = (Ending.MODEL_ERROR, Ending.NO_USABLE_REPLY)

logger = logging.getLogger(__name__)


def consult(turn: Turn, model: ChatModel) -> bool:
    """Whether the model had its say. Raises LeaseLost."""
    turn.run.model = model.name
    outcome = _converse(turn, model)
    turn.fumbled = holds.is_fumble(outcome)
    turn.lease.check()  # after a freeze, another run has taken over
    turn.run.error = redact(f"{outcome.detail} {outcome.warning}".strip())
    if turn.run.error:
        turn.note(Speaker.SYSTEM, turn.run.error)
    # A model that reaches a limit before it has answered in words has failed, whatever tools it called.
    if outcome.ending in BROKEN or not (outcome.reply or outcome.ending is Ending.RESET):
        text = f"The model is failing, so the planner runs the fleet alone and your messages wait. {outcome.detail}"
        alerts.raise_alert(Concern(kind=AlertKind.MODEL_UNREACHABLE, text=text))
        return False
    if outcome.steps:
        alerts.resolve(AlertKind.MODEL_UNREACHABLE)
    return True


def _converse(turn: Turn, model: ChatModel) -> Outcome:
    limits = Limits(Policy.current().context_tokens, seconds=turn.seconds_left)
    outcome = Outcome()
    try:
        Loop(
            turn.thread,
            model,
            prompt.system(),
            tools.for_turn(turn),
            limits,
            run_id=turn.run.id,
            on_message=turn.hear,
            on_answer=turn.record_answer,
            outcome=outcome,
            follow_up=partial(holds.question, turn.plan),
            unanswered=news.unanswered(turn.thread),
        ).run()
    except Exception as error:
        # Whatever broke, the planner must still get its turn.
        logger.exception("The conversation with the model broke.")
        outcome.ending = Ending.MODEL_ERROR
        outcome.detail = f"The conversation broke ({type(error).__name__}). The server's log has the cause."
    finally:
        turn.count(outcome)
    return outcome
