"""A run in progress: what its steps and its tools share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from agent.llm.loop import Outcome
from agent.llm.text import echo_share
from agent.models import Run
from agent.run import observation
from agent.tools.base import outcomes, refs
from agent.triggers import news
from conversation import threads
from conversation.models import Kind, Message, Speaker, Thread
from fleet import clock
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import ActorKind, Plan
from fleet.ledger import interim, planning
from fleet.ledger.actors import Actor
from fleet.models import Action, Alert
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
        return interim.apply(plan, self.actor(ActorKind.PLANNER, message_id), until=self.deadline + APPLYING_TIME)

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
