"""A run in progress: what its steps and its tools share."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from agent import tools
from agent.llm.client import ChatModel
from agent.llm.loop import Ending, Limits, Loop, Outcome
from agent.llm.text import echo_share
from agent.memory import prompt
from agent.models import Run
from agent.run import observation
from agent.tools.base import outcomes, refs
from agent.triggers import news
from conversation import threads
from conversation.models import Kind, Message, Speaker, Thread
from fleet import alerts, clock
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Plan
from fleet.ledger import interim, planning
from fleet.ledger.actors import Actor
from fleet.models import Action, Alert, Policy
from fleet.store.leases import Hold
from fleet.text.redaction import redact

# Past the model's deadline. A step that starts later could meet the task's time-out in the middle of a create.
APPLYING_TIME = timedelta(seconds=35)

Listener = Callable[[Message], None]


@dataclass
class Turn:
    run: Run
    lease: Hold
    deadline: datetime  # for the model
    thread: Thread
    snapshot: Snapshot
    plan: Plan
    listener: Listener
    opening_id: int = 0  # the observation
    cause_id: int | None = None  # the message that the next step answers to: the observation, or a tool call
    applied: bool = False
    wake_up_ids: list[int] = field(default_factory=list)  # those that the observation holds
    answers: list[str] = field(default_factory=list)
    fumbled: bool = False  # the model's last words agree with the plan, but it called nothing

    def observe(self) -> None:
        seen = observation.observe(self.thread, self.snapshot, self.plan)
        opening = threads.append(
            self.thread,
            Speaker.PLANNER,
            Kind.OBSERVATION,
            seen.text,
            clock.now(),
            run_id=self.run.id,
            refs={"gist": seen.gist},
        )
        Alert.objects.filter(id__in=seen.alert_ids, observed_at=None).update(observed_at=clock.now())
        self.opening_id = opening.id
        self.wake_up_ids = seen.wake_up_ids
        self.hear(opening)

    def hear(self, message: Message) -> None:
        if message.kind in (Kind.OBSERVATION, Kind.TOOL_CALL):
            self.cause_id = message.id
        self.listener(message)

    def record_answer(self, reply: Message) -> None:
        self.lease.check()
        self.answers.append(reply.text)
        self.run.reply_id = reply.id
        self.run.save(update_fields=["reply_id"])

    def note(self, speaker: Speaker, text: str, actions: Sequence[Action] = ()) -> None:
        text = redact("\n".join([text, *outcomes(actions)]))
        self.hear(threads.post_note(speaker, text, clock.now(), run_id=self.run.id, refs=refs(actions)))

    def apply(self, plan: Plan, message_id: int | None = None) -> list[Action]:
        """The next run plans whatever there is no time for."""
        return interim.submit_agreed(
            plan, self.actor(ActorKind.PLANNER, message_id), until=self.deadline + APPLYING_TIME
        )

    def replan(self) -> None:
        """The model takes its time, and meanwhile the fleet, the rules and the market move."""
        self.snapshot, self.plan = planning.make_plan()

    def actor(self, kind: ActorKind, message_id: int | None = None) -> Actor:
        return Actor(kind=kind, run_id=self.run.id, message_id=message_id or self.cause_id, lease=self.lease)

    def feedback_behind(self, words: str, *, least_share: float = 0.0) -> int | None:
        """Of the feedback that this run is to answer, the message that these words echo most."""
        shares = {message.id: echo_share(words, message.text) for message in news.unanswered(self.thread)}
        return max((key for key in shares if shares[key] >= least_share), key=shares.__getitem__, default=None)

    def check_lease(self) -> None:
        self.lease.check()

    def count(self, outcome: Outcome) -> None:
        self.run.model_calls += outcome.steps
        self.run.prompt_tokens += outcome.prompt_tokens
        self.run.completion_tokens += outcome.completion_tokens

    @property
    def run_id(self) -> int:
        return self.run.id

    @property
    def seconds_left(self) -> float:
        return (self.deadline - clock.now()).total_seconds()


BROKEN = (Ending.MODEL_ERROR, Ending.NO_USABLE_REPLY)

logger = logging.getLogger(__name__)


def consult(turn: Turn, model: ChatModel) -> bool:
    """Whether the model had its say. Raises LeaseLost."""
    turn.run.model = model.name
    outcome = _converse(turn, model)
    turn.fumbled = is_fumble(outcome)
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
            follow_up=partial(question, turn.plan),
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


HOLDS = re.compile(
    r"(?<!n.t )(?<!not )(?<!to )\b(hold|holding|held|disagree|nothing to do)\b|\b(will|ll|would|should) wait\b"
    r"|\b(won.t|will not|not (yet|now))\b|(\bnot|n.t) (been )?(agree|appl|rent|launch|releas)",
    re.IGNORECASE,
)
AGREES = re.compile(
    r"\b(agree\w*|approve[ds]?|appl(y|ied|ying|y_plan)|proceed\w*|go ahead|(looks|sounds|plan is) (good|fine|right))\b"
    r"|\b(I|we)('ll|'ve| will| have| am| are)? (launch|rent|releas)|^\W*(ok|okay|yes|sure)\W*$",
    re.IGNORECASE,
)
QUESTION = (
    "The plan has not been carried out, because words do nothing. To carry it out, the model must call apply_plan. "
    'To hold it, the model must write "I hold the plan" and why.'
)


def question(shown: Plan, outcome: Outcome) -> str:
    """What to ask a model that left the plan standing without clearly holding it, or ""."""
    if not shown.steps or outcome.moved_money or HOLDS.search(outcome.reply):
        return ""
    # A rule that it has just set may have done away with the plan.
    if planning.within(planning.make_plan()[1], shown).steps:
        return QUESTION
    return ""


def is_fumble(outcome: Outcome) -> bool:
    """Words that are neither count as a hold, which spends nothing and is overruled before work is late."""
    return not outcome.moved_money and bool(AGREES.search(outcome.reply)) and not HOLDS.search(outcome.reply)
