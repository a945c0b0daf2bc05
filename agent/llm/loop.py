"""The tool loop: a thread, tools and limits. Each request is built afresh from the database."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

from agent.llm.calls import FOR_MODEL, Dispatcher
from agent.llm.client import ChatModel
from agent.llm.errors import ContextOverflow, ModelError, Unavailable
from agent.llm.replies import Call, Reply
from agent.llm.tools import Tool
from conversation import requests, threads, tokens, wire
from conversation.calibration import LEAST_RATIO
from conversation.models import Kind, Message, Speaker, Thread
from conversation.threads import ConversationError
from conversation.window import Prompt, Window
from conversation.wire import ChatMessage, Echo
from fleet import clock
from fleet.store.leases import LeaseLost
from fleet.text.redaction import redact

MAX_UNUSABLE_REPLIES = 3  # in a row
ASK_AGAIN = (
    "Your reply was empty, cut off, or had a tool call in its text or reasoning, so nothing was done. "
    "Make a real tool call, or answer briefly in your own words."
)
# Of history. A request with less can hardly be made smaller, and a server's own error has likelier causes.
LEAST_OVERFLOW_TOKENS = 1000
LEAST_CRASHING_TOKENS = 3000
LAST_STEP = "This is the model's last reply in this run, so it must answer in words and call no tool."
SUMMARY_PROMPT = Path(__file__).parent.parent / "prompts" / "summary.md"
TOKENS_PER_WORD = 3  # as the window estimates them, for text full of ids and dates

logger = logging.getLogger(__name__)


class Ending(StrEnum):
    REPLIED = "replied"
    SETTLED = "settled"  # its calls did all that was wanted, and nobody waits for words
    STEP_LIMIT = "step_limit"
    TOKEN_LIMIT = "token_limit"
    TIME_LIMIT = "time_limit"
    NO_USABLE_REPLY = "no_usable_reply"
    MODEL_ERROR = "model_error"
    RESET = "reset"
    LEASE_LOST = "lease_lost"


@dataclass(frozen=True)
class Limits:
    context_tokens: int
    steps: int = 10  # replies
    calls: int = 20
    tokens: int = 400_000  # prompts and replies together, summaries included
    seconds: float = 180


@dataclass
class Outcome:
    ending: Ending = Ending.REPLIED
    detail: str = ""  # why it ended, unless the model simply replied
    warning: str = ""
    reply: str = ""
    steps: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    tools_run: tuple[str, ...] = ()


class Stop(Exception):
    def __init__(self, ending: Ending, detail: str) -> None:
        super().__init__(detail)
        self.ending = ending


class Exchange:
    """What the loop tells its caller, and asks of it. As it stands here, it wants one answer in words."""

    def hear(self, message: Message) -> None:
        """Each message that the loop has stored."""

    def record_answer(self, reply: Message) -> None:
        """The model has answered in words."""

    def follow_up(self) -> str:
        """One more thing to ask a model that has answered."""
        return ""

    def is_routine(self) -> bool:
        """Whether only the plan is in question."""
        return False

    def is_settled(self) -> bool:
        """Whether the calls so far leave nothing to say, which saves a request."""
        return False

    def has_audience(self) -> bool:
        """Whether what the model says now is meant for a person."""
        return True


class Loop:
    """Append an observation to the thread, then `run()` once.

    Pass an `outcome` to fill, and you know the tokens spent even if `run()` raises.
    """

    def __init__(
        self,
        thread: Thread,
        model: ChatModel,
        system: str,
        tools: Sequence[Tool[Any]],
        limits: Limits,
        *,
        run_id: int | None = None,
        exchange: Exchange | None = None,
        outcome: Outcome | None = None,
        unanswered: Sequence[Message] = (),
        earlier_calls: Sequence[Message] = (),
    ) -> None:
        self.exchange = exchange or Exchange()
        self.thread = thread
        self.model = model
        self.limits = limits
        self.run_id = run_id
        self.deadline = clock.now() + timedelta(seconds=limits.seconds)
        self.dispatcher = Dispatcher(thread, tools, earlier_calls)
        self.schemas = [tool.schema() for tool in tools]
        self.routine_schemas = [tool.schema() for tool in tools if not tool.on_request]
        summariser = partial(summarise, self._ask_for_summary)
        self.window = Window(
            thread,
            model.name,
            redact(system),
            self.schemas,
            limits.context_tokens,
            summariser,
            clock.now,
            run_id,
            unanswered,
        )
        self.outcome = outcome or Outcome()
        self.calls = 0
        self.unusable = 0
        self.has_followed_up = False
        self.a_call_failed = False

    def run(self) -> Outcome:
        try:
            while not self._step():
                pass
        except Stop as stop:
            self._end(stop.ending, stop)
        except ModelError as error:
            self._end(Ending.MODEL_ERROR, error)
        except ConversationError as error:
            self._end(Ending.TOKEN_LIMIT, error)
        except LeaseLost as error:
            self._end(Ending.LEASE_LOST, error)
        self.outcome.tools_run = tuple(self.dispatcher.ran)
        return self.outcome

    def _step(self) -> bool:
        """One reply and its calls. True once the model has answered and no feedback is waiting."""
        self._check_may_go_on()
        if self.outcome.steps >= self.limits.steps:
            raise Stop(Ending.STEP_LIMIT, f"The model used all {self.limits.steps} of its steps.")
        if self.outcome.steps == self.limits.steps - 1 and self.calls and not self.outcome.reply:
            self._tell_model(LAST_STEP)
        prompt, reply = self._ask()
        self.outcome.steps += 1
        calls = self.dispatcher.distinct(reply.calls)
        if calls:
            usable = any(map(self.dispatcher.is_valid, calls))
        else:
            usable = reply.is_answer
        if usable:
            requests.mark_feedback_read(prompt, clock.now(), self.run_id)
        said = self._take(reply, calls)
        if reply.cut_off:
            self.model.allow_longer_replies(self._tokens_left() - prompt.tokens)
        self._count_unusable(usable)
        if calls:
            return self._settled()
        if not (usable and said):
            self._tell_model(ASK_AGAIN)
            return False
        self.outcome.reply = said.text
        self.exchange.record_answer(said)
        self._check_not_reset()
        if self.outcome.steps >= self.limits.steps:
            return True
        return not (threads.unread_feedback(self.thread).exists() or self._followed_up())

    def _count_unusable(self, usable: bool) -> None:
        if usable:
            self.unusable = 0
            return
        self.unusable += 1
        if self.unusable >= MAX_UNUSABLE_REPLIES:
            raise Stop(Ending.NO_USABLE_REPLY, f"The model gave {self.unusable} unusable replies in a row.")

    def _settled(self) -> bool:
        if self.a_call_failed or threads.unread_feedback(self.thread).exists() or not self.exchange.is_settled():
            return False
        self.outcome.ending = Ending.SETTLED
        return True

    def _followed_up(self) -> bool:
        if self.has_followed_up:
            return False
        question = self.exchange.follow_up()
        if question:
            self.has_followed_up = True
            self._tell_model(question)
        return bool(question)

    def _ask(self) -> tuple[Prompt, Reply]:
        schemas = self.routine_schemas if self.exchange.is_routine() else self.schemas
        self.window = replace(self.window, tools=schemas)
        prompt = self.window.prompt()
        try:
            return prompt, self._send(prompt)
        except ModelError as error:
            if not self._was_too_long(prompt, error):
                raise
            self.outcome.warning = f"The model's context may be smaller than context_tokens. {error}"
            prompt = self.window.prompt_after_overflow(prompt)
            return prompt, self._send(prompt)

    def _was_too_long(self, refused: Prompt, error: ModelError) -> bool:
        """If the words are none that we know, the server is asked whether it takes the request without its history.

        Summarising on suspicion would lose the conversation to a mistyped model name.
        """
        if isinstance(error, ContextOverflow):
            return True
        least = LEAST_CRASHING_TOKENS if isinstance(error, Unavailable) else LEAST_OVERFLOW_TOKENS
        if not error.may_be_overflow or refused.size.history < least:
            return False
        opening = [message for message in refused.shown if message.pk == refused.view.observation]
        probe = wire.render(refused.system, opening, refused.view)
        try:
            reply = self.model.complete(probe, refused.tools, self.deadline)
        except ModelError:
            return False
        self._count(reply, refused.size.preamble)  # and nothing that it says or calls is used
        return True

    def _send(self, prompt: Prompt) -> Reply:
        if prompt.view.summary == prompt.view.through:
            self.exchange.hear(prompt.shown[0])
        self._check_may_go_on()
        if prompt.tokens > self._tokens_left():
            raise Stop(Ending.TOKEN_LIMIT, f"Another step would pass the run's limit of {self.limits.tokens:,} tokens.")
        request = requests.record(prompt, clock.now(), self.run_id)
        reply = self.model.complete(prompt.messages, prompt.tools, self.deadline)
        requests.record_answer(request, prompt, reply.prompt_tokens, reply.reasoning_mode, reply.bare_calls)
        self._count(reply, prompt.tokens)
        if reply.prompt_tokens and reply.prompt_tokens < LEAST_RATIO * prompt.size.total:
            self.outcome.warning = (
                f"The server counted {reply.prompt_tokens:,} of about {prompt.tokens:,} prompt tokens, so it may be "
                "dropping messages. Raise its context size or lower context_tokens."
            )
        return reply

    def _ask_for_summary(self, messages: list[ChatMessage]) -> Reply:
        # Half of the time at most, so that a slow summary leaves the run a chance.
        reply = self.model.complete(messages, [], clock.now() + (self.deadline - clock.now()) / 2)
        self._count(reply, sum(map(tokens.of_message, messages)))
        return reply

    def _count(self, reply: Reply, estimated_prompt: int) -> None:
        written = "".join([reply.text, reply.reasoning, *(call.arguments for call in reply.calls)])
        self.outcome.prompt_tokens += reply.prompt_tokens or estimated_prompt
        self.outcome.completion_tokens += reply.completion_tokens or tokens.estimate(written)

    def _take(self, reply: Reply, calls: Sequence[Call]) -> Message | None:
        """Makes the reply's calls, and returns its text as stored. The reasoning goes with the first message."""
        reasoning = redact(reply.reasoning)
        echo = reply.echo
        said = None
        if reply.text or (reasoning and not calls):
            fields: dict[str, Any] = {"author": self.model.name, "reasoning": reasoning, "echo": echo}
            if not self.exchange.has_audience():
                fields["refs"] = FOR_MODEL
            said = self._store(Speaker.MODEL, Kind.REPLY, reply.text, **fields)
            reasoning = ""
            echo = _without_details(echo)
        self.a_call_failed = False
        for call in calls:
            self._call(call, reasoning, echo | call.echo)
            reasoning = ""
            echo = _without_details(echo)
        return said

    def _call(self, call: Call, reasoning: str, echo: Echo) -> None:
        self._check_may_go_on()
        self.calls += 1
        if self.calls > self.limits.calls:
            raise Stop(Ending.STEP_LIMIT, f"The model used all {self.limits.calls} of its tool calls.")
        name = redact(call.name)
        fields: dict[str, Any] = {"author": self.model.name, "tool_name": name, "reasoning": reasoning, "echo": echo}
        stored = self._store(Speaker.MODEL, Kind.TOOL_CALL, call.arguments, **fields)
        result = self.dispatcher.dispatch(call)
        self.a_call_failed |= result.failed
        fields = {"call": stored, "tool_name": name, "refs": dict(result.refs), "failed": result.failed}
        self._store(Speaker.SYSTEM, Kind.TOOL_RESULT, result.text, **fields)

    def _tell_model(self, text: str) -> None:
        self._store(Speaker.SYSTEM, Kind.NOTE, text, refs=FOR_MODEL)

    def _tokens_left(self) -> int:
        return self.limits.tokens - self.outcome.prompt_tokens - self.outcome.completion_tokens

    def _store(self, speaker: Speaker, kind: Kind, text: str, **fields: Any) -> Message:
        message = threads.append(self.thread, speaker, kind, redact(text), clock.now(), run_id=self.run_id, **fields)
        self.exchange.hear(message)
        return message

    def _check_may_go_on(self) -> None:
        self._check_not_reset()
        if clock.now() >= self.deadline:
            raise Stop(Ending.TIME_LIMIT, f"The model used all {self.limits.seconds:.0f} s of its time.")

    def _check_not_reset(self) -> None:
        if threads.is_archived(self.thread):
            raise Stop(Ending.RESET, "The conversation was reset during the run.")

    def _end(self, ending: Ending, cause: Exception) -> None:
        self.outcome.ending = ending
        self.outcome.detail = str(cause)


def _without_details(echo: Echo) -> Echo:
    if "reasoning_field" in echo:
        return Echo(reasoning_field=echo["reasoning_field"])
    return Echo()


def summarise(ask: Callable[[list[ChatMessage]], Reply], transcript: str, tokens: int) -> str:
    """Returns "" unless the model wrote a whole summary; a digest then serves."""
    system = SUMMARY_PROMPT.read_text(encoding="utf-8").format(words=tokens // TOKENS_PER_WORD)
    request = f"{transcript}\n\nThe transcript ends here. Write the summary."
    try:
        reply = ask([{"role": "system", "content": system}, {"role": "user", "content": request}])
    except ModelError as error:
        logger.warning("The conversation couldn't be summarised. %s", error)
        return ""
    if reply.is_answer and not (reply.calls or reply.copied_headings):
        return redact(reply.text)
    return ""
