"""A run in progress, and its exchange with the model."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from agent import tools
from agent.llm.client import MAX_REPLY_TOKENS, ChatModel
from agent.llm.loop import Ending, Exchange, Limits, Loop, Outcome
from agent.llm.text import echo_share
from agent.memory import prompt
from agent.models import Run
from agent.run import observation
from agent.tools.base import Decision, outcomes, refs
from agent.triggers import news
from conversation import threads
from conversation.models import Kind, Message, Speaker, Thread
from fleet import alerts, clock
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Plan
from fleet.ledger import planning
from fleet.ledger.actors import Actor
from fleet.models import Action, Alert, Policy
from fleet.store.leases import Hold
from fleet.text.redaction import redact

# Past the model's deadline. A step that starts later could meet the task's time-out in the middle of a create.
APPLYING_TIME = timedelta(seconds=35)
BROKEN = (Ending.MODEL_ERROR, Ending.NO_USABLE_REPLY)
UNDECIDED = (
    "Words neither carry out the plan nor hold it. The model must now call apply_plan or hold_plan. "
    "If it calls neither, the planner applies the plan."
)
MOST_EARLIER_CALLS = 100

logger = logging.getLogger(__name__)

Listener = Callable[[Message], None]


@dataclass
class Turn(Exchange):
    run: Run
    lease: Hold
    deadline: datetime  # for the model
    thread: Thread
    snapshot: Snapshot
    plan: Plan
    listener: Listener
    wants_words: bool = False  # even if no message or wake-up waits for them
    review: Sequence[str] = ()  # what the daily review is to look at
    opening_id: int = 0  # the observation
    cause_id: int | None = None  # the message that the next step answers to: the observation, or a tool call
    decision: Decision | None = None
    has_reported: bool = False  # the model has put a card or an alert before a person
    wake_up_ids: list[int] = field(default_factory=list)  # those that the observation holds
    answers: list[str] = field(default_factory=list)

    def observe(self) -> None:
        seen = observation.observe(self.thread, self.snapshot, self.plan, self.review)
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
        if message.refs.get("approvals") or message.refs.get("alerts"):
            self.has_reported = True
        self.listener(message)

    def record_answer(self, reply: Message) -> None:
        self.lease.check()
        self.answers.append(reply.text)
        self.run.reply_id = reply.id
        self.run.save(update_fields=["reply_id"])

    def follow_up(self) -> str:
        if self.decision is None and self.standing_plan()[1].steps:
            return UNDECIDED
        return ""

    def is_routine(self) -> bool:
        return not (self.wants_words or self.wake_up_ids or self.review or self.answers or news.has_open_feedback())

    def is_settled(self) -> bool:
        if self.decision is None or news.unanswered(self.thread):
            return False
        return bool(self.answers) or not (self.wants_words or self.wake_up_ids)

    def has_audience(self) -> bool:
        return self.has_reported or not self.may_only_propose

    def note(self, speaker: Speaker, text: str, actions: Sequence[Action] = ()) -> None:
        text = redact("\n".join([text, *outcomes(actions)]))
        self.hear(threads.post_note(speaker, text, clock.now(), run_id=self.run.id, refs=refs(actions)))

    def standing_plan(self) -> tuple[Snapshot, Plan]:
        """What is left of the plan that was shown. While the model thinks, the fleet, the rules and the market move."""
        if not self.plan.steps:
            return self.snapshot, self.plan
        snapshot, fresh = planning.make_plan()
        return snapshot, planning.within(fresh, self.plan)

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
    def may_only_propose(self) -> bool:
        """In the daily review nobody has asked for anything, unless a message has come in meanwhile."""
        return bool(self.review) and not news.unanswered(self.thread)

    @property
    def applying_ends(self) -> datetime:
        return self.deadline + APPLYING_TIME

    @property
    def run_id(self) -> int:
        return self.run.id

    @property
    def seconds_left(self) -> float:
        return (self.deadline - clock.now()).total_seconds()


def consult(turn: Turn, model: ChatModel) -> Outcome:
    """Sets the run's `model_failed`, and keeps the alert that says so. Raises LeaseLost."""
    run = turn.run
    run.model = model.name
    outcome = _converse(turn, model)
    turn.lease.check()  # after a freeze, another run has taken over
    run.error = redact(f"{outcome.detail} {outcome.warning}".strip())
    if run.error:
        turn.note(Speaker.SYSTEM, run.error)
    # A model that reaches a limit before it has answered has failed, whatever tools it called.
    finished = outcome.reply or outcome.ending in (Ending.SETTLED, Ending.RESET)
    run.model_failed = outcome.ending in BROKEN or not finished
    if run.model_failed:
        text = f"The model is failing, so the planner runs the fleet alone and your messages wait. {outcome.detail}"
        alerts.raise_alert(Concern(kind=AlertKind.MODEL_UNREACHABLE, text=text))
    elif outcome.steps:
        alerts.resolve(AlertKind.MODEL_UNREACHABLE)
    return outcome


def _converse(turn: Turn, model: ChatModel) -> Outcome:
    limits = Limits(Policy.current().context_tokens, seconds=turn.seconds_left)
    outcome = Outcome()
    try:
        model.reply_tokens = _last_reply_limit(model.name)
        unanswered = news.unanswered(turn.thread)
        Loop(
            turn.thread,
            model,
            prompt.system(),
            tools.for_turn(turn),
            limits,
            run_id=turn.run.id,
            exchange=turn,
            outcome=outcome,
            unanswered=unanswered,
            earlier_calls=_calls_made_for(unanswered),
        ).run()
    except Exception as error:
        # Whatever broke, the planner must still get its turn.
        logger.exception("The conversation with the model broke.")
        outcome.ending = Ending.MODEL_ERROR
        outcome.detail = f"The conversation broke ({type(error).__name__}). The server's log has the cause."
    finally:
        turn.count(outcome)
        if model.reply_tokens > MAX_REPLY_TOKENS:
            turn.run.reply_limit = model.reply_tokens
    return outcome


def _last_reply_limit(model: str) -> int:
    """So that a model that thinks at length doesn't lose the first reply of every run."""
    lately = Run.objects.filter(started_at__gt=clock.now() - timedelta(days=1), model=model, model_calls__gt=0)
    return lately.order_by("-started_at", "-id").values_list("reply_limit", flat=True).first() or MAX_REPLY_TOKENS


def _calls_made_for(unanswered: Sequence[Message]) -> list[Message]:
    """The calls that worked since the oldest of these messages was read."""
    if not unanswered:
        return []
    oldest = unanswered[-1]
    calls = Message.objects.filter(thread=oldest.thread_id, kind=Kind.TOOL_CALL, id__gt=oldest.read_after or 0)
    return list(calls.filter(result__failed=False).select_related("result").order_by("id")[:MOST_EARLIER_CALLS])
